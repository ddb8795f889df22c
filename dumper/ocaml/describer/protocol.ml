(* The other end of lib/describer.h: words of 64 bits, on standard input and output. *)

type message = Ask_unit | Ask_layout | Global | Root | Object | End
type place = Stack | Other_stacks | Finalisers | C_roots | Runtime
type edge = { field : int; to_closure : bool; target : int }

let buffer = Bytes.create 65536
let next = ref 0
let filled = ref 0

let rec await count =
  if !filled - !next < count then begin
    Bytes.blit buffer !next buffer 0 (!filled - !next);
    filled := !filled - !next;
    next := 0;
    match Unix.read Unix.stdin buffer !filled (Bytes.length buffer - !filled) with
    | 0 -> raise End_of_file
    | more ->
        filled := !filled + more;
        await count
  end

let word () =
  await 8;
  next := !next + 8;
  Int64.to_int (Bytes.get_int64_le buffer (!next - 8))

let text () =
  String.init (word ()) (fun _ ->
    await 1;
    incr next;
    Bytes.get buffer (!next - 1))

let message () = [| Ask_unit; Ask_layout; Global; Root; Object; End |].(word ())
let place () = [| Stack; Other_stacks; Finalisers; C_roots; Runtime |].(word ())

(* Nothing at the end of an object's edges. *)
let edge () =
  match word () with
  | 0 -> None
  | word -> Some { field = (word lsr 33) - 1; to_closure = (word lsr 32) land 1 = 1; target = word land 0xffff_ffff }

let greet () =
  print_char '\n';
  flush stdout

let reply words =
  let out = Buffer.create 64 in
  List.iter (fun word -> Buffer.add_int64_le out (Int64.of_int word)) words;
  Buffer.output_buffer stdout out;
  flush stdout
