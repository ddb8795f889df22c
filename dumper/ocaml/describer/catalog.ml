(* The image's names while they are found: each once. *)

type root = { name : string; kind : string; type_name : string; location : string; mutable edges : (int * int) list }

(* A name and the numbers that follow it in the image, with its position. *)
type names = (string * int list, int) Hashtbl.t

type t = {
  program : string;
  pid : int;
  time_ms : int;
  mutable unnamed_modules : string list;  (** Those whose globals could not all be named. *)
  types : names;
  labels : names;
  roots : (string, root) Hashtbl.t;
}

let create ~program ~pid =
  let time_ms = int_of_float (Unix.gettimeofday () *. 1000.) in
  let empty () = Hashtbl.create 256 in
  { program; pid; time_ms; unnamed_modules = []; types = empty (); labels = empty (); roots = empty () }

let intern (names : names) key =
  if not (Hashtbl.mem names key) then Hashtbl.add names key (Hashtbl.length names);
  Hashtbl.find names key

let in_order (names : names) =
  Hashtbl.fold (fun key position all -> (position, key) :: all) names []
  |> List.sort (Fun.flip compare)
  |> List.rev_map snd

let type_id catalog (layout : Layout.t) =
  let shape_only = 2 in
  intern catalog.types (layout.name, [ (if layout.has_source_type then 0 else shape_only) ])

(* A closure is never a mere part, because its name says so much. *)
let label catalog (step : Layout.step) ~to_closure =
  let owning = 0 and borrowed = 2 and weak = 5 and internal = 1 in
  intern catalog.labels
    (match step with
     | Inside -> ("", [ owning; (if to_closure then 0 else internal) ])
     | Step name -> (name, [ owning; 0 ])
     | Borrowed -> ("", [ borrowed; 0 ])
     | Weak -> ("", [ weak; 0 ]))

let add_root catalog ?(type_name = "") ?(location = "") name ~kind step (edge : Protocol.edge) =
  if not (Hashtbl.mem catalog.roots name) then
    Hashtbl.add catalog.roots name { name; kind; type_name; location; edges = [] };
  let root = Hashtbl.find catalog.roots name in
  root.edges <- (edge.target, label catalog step ~to_closure:edge.to_closure) :: root.edges
