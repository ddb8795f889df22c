(* Names as the source has them. *)

let without prefix name =
  let length = String.length prefix in
  if String.starts_with ~prefix name then String.sub name length (String.length name - length) else name

let join outer inner = if outer = "" then inner else outer ^ "." ^ inner

(* dune spells [Shop.Cart] as [Shop__Cart]. *)
let dotted name =
  let out = Buffer.create 32 and length = String.length name in
  let rec copy at =
    if at + 2 < length && name.[at] = '_' && name.[at + 1] = '_' then begin
      Buffer.add_char out '.';
      copy (at + 2)
    end
    else if at < length then begin
      Buffer.add_char out name.[at];
      copy (at + 1)
    end
  in
  copy 0;
  Buffer.contents out

let of_unit name = dotted (without "Stdlib__" (without "Dune__exe__" name))

(* [camlCache__find_271] or [camlCache.find_271]. Only its number tells one [fun] from another. *)
let of_function symbol =
  let name = of_unit (String.map (function '$' -> '.' | other -> other) (without "caml" symbol)) in
  match String.rindex_opt name '_' with
  | Some stamp when not (String.ends_with ~suffix:".fun" (String.sub name 0 stamp)) -> String.sub name 0 stamp
  | _ -> name
