(* Types with their parameters filled in. Equal types are one value. *)

type t = { id : int; depth : int; shape : shape; is_vague : bool  (** Some part of it is [Unknown]. *) }

and shape =
  | Unknown
  | Tuple of t list
  | Named of declaration * t list
  | Cases of string * (string * t Lazy.t) list  (** A polymorphic variant, with the cases that have an argument. *)
  | Part of t * t  (** A container, and the real type of one of its blocks. *)
  | Module of string * slot list Lazy.t

and declaration = {
  stamp : int;
  name : string;
  home : string;  (** The unit that defines it. *)
  define : t list -> definition;
}

and definition =
  | Same_as of t
  | Blocks of constructor list  (** By tag. A record has one, without a name. *)
  | Unboxed of t
  | Floats
  | Primitive  (** Abstract, extensible, or built in. *)

and constructor = { constructor : string; fields : (string * t) list }

(* A field of a module's block. *)
and slot = { path : string; held : t Lazy.t; location : Location.t }

let by_id = Hashtbl.create 1024

let fresh depth shape =
  let id = (2 * Hashtbl.length by_id) + match shape with Module _ -> 1 | _ -> 0 in
  let is_vague =
    match shape with
    | Unknown -> true
    | Tuple parts | Named (_, parts) -> List.exists (fun part -> part.is_vague) parts
    | Part (_, real) -> real.is_vague
    | Cases _ | Module _ -> false
  in
  Hashtbl.add by_id id { id; depth; shape; is_vague };
  Hashtbl.find by_id id

let unknown = fresh 0 Unknown
let of_id = Hashtbl.find by_id
let known = Hashtbl.create 1024

(* Polymorphic recursion makes types without end. *)
let deepest = 14

let intern head parts shape =
  let depth = 1 + List.fold_left (fun most part -> max most part.depth) 0 parts in
  let key = (head, List.map (fun part -> part.id) parts) in
  if depth > deepest then unknown
  else begin
    if not (Hashtbl.mem known key) then Hashtbl.add known key (fresh depth shape);
    Hashtbl.find known key
  end

let tuple parts = intern (-1) parts (Tuple parts)
let named declaration arguments = intern declaration.stamp arguments (Named (declaration, arguments))
let part container real =
  if real == unknown || real == container then real else intern (-2) [ container; real ] (Part (container, real))
let stamps = ref 0

let stamp () =
  incr stamps;
  !stamps

let declare ~name ~home define = { stamp = stamp (); name; home; define }

let rec spell depth ty =
  let inner part =
    match part.shape with Tuple _ when depth > 1 -> "(" ^ spell (depth - 1) part ^ ")" | _ -> spell (depth - 1) part
  in
  match ty.shape with
  | Unknown -> "_"
  | (Tuple _ | Named (_, _ :: _)) when depth <= 0 -> "…"
  | Tuple parts -> String.concat " * " (List.map inner parts)
  | Named ({ name; _ }, []) | Cases (name, _) -> name
  | Named ({ name; _ }, [ only ]) -> inner only ^ " " ^ name
  | Named ({ name; _ }, arguments) -> "(" ^ String.concat ", " (List.map (spell (depth - 1)) arguments) ^ ") " ^ name
  | Part (container, _) -> spell depth container
  | Module _ -> "module"

let name = spell 4
