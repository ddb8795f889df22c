(* What a block of a given type, tag and size is called, and what its fields are. A block that does not fit its type, as
   after [Obj.magic], is named by its tag and size. *)

(* The field's target is a part of this block, a step of its own, or held weakly. *)
type step = Inside | Step of string | Borrowed | Weak

type t = {
  name : string;
  has_source_type : bool;
  fields : (step * Ty.t) list;
  rest : step * Ty.t;
  flags : int;
  slots : Ty.slot array;  (** A module's. *)
  owner : string;  (** A module's path. *)
}

(* As in lib/describer.h. *)
let untyped = 1
let ask_by_first_field = 2
let ask_last_field = 4
let vague = 8
let unnamed = (Step "", Ty.unknown)
let plain name = { name; has_source_type = true; fields = []; rest = unnamed; flags = 0; slots = [||]; owner = "" }
let weak = { (plain "weak array or ephemeron") with rest = (Weak, Ty.unknown) }
let outside = plain "data of a bigarray"

type block = { tag : int; size : int; first_field : int option; identifier : string }

let by_shape block =
  let shape name = { (plain name) with has_source_type = false } in
  let layout =
    match block.tag with
    | tag when tag = Obj.string_tag -> plain "string"
    | tag when tag = Obj.double_tag -> plain "float"
    | tag when tag = Obj.double_array_tag -> plain "float array"
    | tag when tag = Obj.custom_tag ->
        let known = [ ("_i", "int32"); ("_j", "int64"); ("_n", "nativeint"); ("_chan", "channel") ] in
        if String.starts_with ~prefix:"_bigarr" block.identifier then
          { (plain "Bigarray.Genarray.t") with rest = (Inside, Ty.unknown) }
        else plain (Option.value (List.assoc_opt block.identifier known) ~default:("custom block " ^ block.identifier))
    | tag when tag = Obj.lazy_tag || tag = Obj.forward_tag -> { (plain "_ lazy_t") with rest = (Inside, Ty.unknown) }
    | tag when tag = Obj.object_tag -> shape "object or exception"
    | tag when tag = Obj.abstract_tag -> shape "abstract block"
    | 245 when Sys.ocaml_version >= "5" -> plain "continuation"
    | tag when block.size > 32 -> shape (Printf.sprintf "tag %d, over 32 fields" tag)
    | tag -> shape (Printf.sprintf "tag %d, %d field%s" tag block.size (if block.size = 1 then "" else "s"))
  in
  { layout with flags = untyped }

let closure symbol =
  match symbol with
  | Some symbol when String.starts_with ~prefix:"caml_curry" symbol -> { (plain "closure") with flags = ask_last_field }
  | Some symbol -> plain ("closure " ^ Names.of_function symbol)
  | None -> plain "closure"

let of_module owner slots =
  let field (slot : Ty.slot) = (Borrowed, Lazy.force slot.held) in
  let fields = List.map field slots in
  { (plain "module") with fields; rest = (Borrowed, Ty.unknown); slots = Array.of_list slots; owner }

(* What the standard library's containers call their elements. All their other fields are their own parts. *)
let element_step (declaration : Ty.declaration) ~constructor field =
  let { Ty.home; _ } = declaration in
  match ((if String.starts_with ~prefix:"Stdlib" home then Names.of_unit home else ""), constructor, field) with
  | "Hashtbl", "Cons", "key" | "Map", "Node", "v" -> Some (Step "[keys]")
  | "Hashtbl", "Cons", "data" | "Map", "Node", "d" -> Some (Step "[values]")
  | "Set", "Node", "v" | "Queue", "Cons", "content" -> Some (Step "[items]")
  | ("Hashtbl" | "Map" | "Set" | "Queue" | "Stack" | "Buffer"), _, _ -> None
  | ("Stdlib" | "Atomic"), _, ("contents" | "v") -> Some Inside
  | _ -> Some (Step (String.concat "." ("" :: List.filter (( <> ) "") [ constructor; field ])))

let expanded = Hashtbl.create 1024

(* Past abbreviations, so that each type has one name. *)
let rec expand (ty : Ty.t) =
  if not (Hashtbl.mem expanded ty.id) then begin
    (* What an abbreviation for itself will find. *)
    Hashtbl.add expanded ty.id Ty.unknown;
    Hashtbl.replace expanded ty.id
      (match ty.shape with
       | Tuple parts -> Ty.tuple (List.map expand parts)
       | Named (declaration, arguments) -> (
           let arguments = List.map expand arguments in
           match declaration.define arguments with Same_as other -> expand other | _ -> Ty.named declaration arguments)
       | _ -> ty)
  end;
  Hashtbl.find expanded ty.id

let rec describe ?container ?(fuel = 20) (ty : Ty.t) block =
  let ty = expand ty in
  let whole = Option.value container ~default:ty in
  let named = plain (Ty.name whole) and is_ordinary = block.tag < Obj.lazy_tag - 2 in
  let with_fields ?(tag = 0) fields =
    if block.tag = tag && min block.size 1024 = min (List.length fields) 1024 then Some { named with fields } else None
  in
  let as_type other = if fuel = 0 then None else describe ~fuel:(fuel - 1) other block in
  match ty.shape with
  | Unknown -> None
  | Part (container, real) -> describe ~container real block
  | Module (path, slots) ->
      if List.length (Lazy.force slots) = block.size then Some (of_module path (Lazy.force slots)) else None
  | Tuple parts -> with_fields (List.mapi (fun index part -> (Step ("." ^ string_of_int index), part)) parts)
  | Cases _ when block.first_field = None ->
      Option.map (fun own -> { own with flags = ask_by_first_field }) (with_fields [ unnamed; unnamed ])
  | Cases (_, cases) -> (
      match List.find_opt (fun (label, _) -> Some (Btype.hash_variant label) = block.first_field) cases with
      | Some (label, argument) -> with_fields [ unnamed; (Step (".`" ^ label), Lazy.force argument) ]
      | None -> Some named)
  | Named ({ home = ""; name = "list"; _ }, [ item ]) ->
      with_fields [ (Step "[items]", item); (Inside, Ty.part whole ty) ]
  | Named ({ home = ""; name = "option"; _ }, [ item ]) -> with_fields [ (Inside, item) ]
  | Named ({ home = ""; name = "array"; _ }, [ item ]) when block.tag = 0 ->
      let rest = if Option.is_some container then (Inside, Ty.part whole item) else (Step "[items]", item) in
      Some { named with rest }
  | Named ({ home = ""; name = "lazy_t"; _ }, [ result ]) ->
      (* The collector removes the block of a value that has been forced. *)
      if block.tag = Obj.forward_tag then Some { named with rest = (Inside, result) }
      else if block.tag = Obj.lazy_tag then Some named
      else as_type result
  | Named ({ home = ""; name = "string" | "bytes"; _ }, _) -> if block.tag = Obj.string_tag then Some named else None
  | Named ({ home = ""; name = "int" | "char" | "bool" | "unit" | "function"; _ }, _) -> None
  | Named (declaration, arguments) -> (
      match declaration.define arguments with
      | Unboxed inner -> as_type inner
      | Floats -> if block.tag = Obj.double_array_tag then Some named else None
      | Blocks constructors when is_ordinary ->
          let fields ({ constructor; fields } : Ty.constructor) =
            let field (name, held) =
              match element_step declaration ~constructor name with
              | Some step -> (step, held)
              | None -> (Inside, Ty.part whole held)
            in
            with_fields ~tag:block.tag (List.map field fields)
          in
          Option.bind (List.nth_opt constructors block.tag) fields
      | Primitive when declaration.name <> "Obj.t" -> Some { named with rest = (by_shape block).rest }
      | _ -> None)

let of_block ty block =
  match describe ty block with
  | Some layout when (expand ty).is_vague -> { layout with flags = layout.flags lor vague }
  | Some layout -> layout
  | None -> by_shape block
