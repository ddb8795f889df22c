(* What is in each field of a module's block.

   A unit's block has what its interface exports, then its other names, then the names inside its own submodules. Only
   the implementation says what those others are. *)

open Types
open Typedtree

let at_run_time = function
  | Sig_value (_, { val_kind = Val_prim _; _ }, _) | Sig_module (_, Mp_absent, _, _, _) -> None
  | Sig_value (ident, _, _) -> Some (`Value, ident)
  | Sig_module (ident, _, _, _, _) -> Some (`Module, ident)
  | Sig_typext (ident, _, _, _) -> Some (`Constructor, ident)
  | Sig_class (ident, _, _, _) -> Some (`Class, ident)
  | _ -> None

let location_of = function
  | Sig_value (_, value, _) -> value.val_loc
  | Sig_module (_, _, declaration, _, _) -> declaration.md_loc
  | _ -> Location.none

let value_type = function Some (Modules.Value held) -> Lazy.force held | _ -> Ty.unknown
let primitive name = Ty.named (Modules.primitive name) []

(* A module with this type, whose names mean what they mean in [contents]. *)
let rec module_type scope path contents = function
  | Mty_signature signature ->
      Ty.fresh 0 (Module (path, lazy (of_signature scope path (Lazy.force contents) signature)))
  | Mty_ident name -> (
      match Modules.lookup scope `Module_type name with
      | Some (Module_type (scope, Some definition)) -> module_type scope path contents definition
      | _ -> Ty.unknown)
  | _ -> Ty.unknown

and of_signature scope prefix (contents : Modules.t) signature =
  let scope = Modules.inside scope prefix in
  Modules.bind_all ~real:(lazy contents) scope signature;
  let slot item = Option.map (fun (_, ident) -> of_item scope prefix ident item) (at_run_time item) in
  List.filter_map slot signature

and of_item scope prefix ident item : Ty.slot =
  let path = Names.join prefix (Ident.name ident) in
  let held () =
    match item with
    | Sig_value _ -> value_type (Modules.bound scope ident)
    | Sig_module (_, _, { md_type; _ }, _, _) ->
        module_type scope path (lazy (Modules.as_module (Modules.bound scope ident))) md_type
    | Sig_typext _ -> primitive "extension_constructor"
    | _ -> primitive "class"
  in
  { path; held = Lazy.from_fun held; location = location_of item }

(* A name that a structure defines. *)
type defined = { space : [ `Value | `Module | `Constructor | `Class ]; name : string; slot : Ty.slot }

let defined_by scope prefix item =
  let define ?(location = item.str_loc) space ident held =
    { space; name = Ident.name ident; slot = { path = Names.join prefix (Ident.name ident); held; location } }
  in
  let of_binding binding =
    let held ident =
      let contents = lazy (Modules.as_module (Modules.bound scope ident)) in
      lazy (module_type scope (Names.join prefix (Ident.name ident)) contents binding.mb_expr.mod_type)
    in
    Option.map (fun ident -> define `Module ident (held ident)) binding.mb_id
  in
  let constructor extension = define `Constructor extension.ext_id (lazy (primitive "extension_constructor")) in
  match item.str_desc with
  | Tstr_value (_, bindings) ->
      let variable ident = define `Value ident (lazy (value_type (Modules.bound scope ident))) in
      List.map variable (let_bound_idents bindings)
  | Tstr_typext extension -> List.map constructor extension.tyext_constructors
  | Tstr_exception extension -> [ constructor extension.tyexn_constructor ]
  | Tstr_module ({ mb_presence = Mp_present; _ } as binding) -> Option.to_list (of_binding binding)
  | Tstr_recmodule bindings -> List.filter_map of_binding bindings
  | Tstr_class classes -> List.map (fun (own, _) -> define `Class own.ci_id_class (lazy (primitive "class"))) classes
  | Tstr_include { incl_type = items; _ } | Tstr_open { open_bound_items = items; _ } ->
      let of_included item (space, ident) =
        { space; name = Ident.name ident; slot = of_item scope prefix ident item }
      in
      List.filter_map (fun item -> Option.map (of_included item) (at_run_time item)) items
  | _ -> []

(* The names in a structure that is written out in [item]. Later compilers count a plain [include struct] too. *)
let rec nested_in ~plain_includes scope prefix item =
  let within prefix tree =
    let scope = Modules.inside scope prefix in
    ignore (Modules.of_structure scope tree);
    let names item = defined_by scope prefix item @ nested_in ~plain_includes scope prefix item in
    List.concat_map names tree.str_items
  in
  let constrained = function
    | Tmod_constraint ({ mod_desc = Tmod_structure tree; _ }, _, _, _) -> Some tree
    | _ -> None
  in
  let either = function Tmod_structure tree -> Some tree | other -> constrained other in
  let all prefix = Option.fold ~none:[] ~some:(within prefix) in
  match item.str_desc with
  | Tstr_open { open_expr = { mod_desc = Tmod_structure tree; _ }; _ } -> within prefix tree
  | Tstr_include { incl_mod; _ } -> all prefix ((if plain_includes then either else constrained) incl_mod.mod_desc)
  | Tstr_module { mb_id; mb_presence = Mp_present; mb_expr; _ } ->
      all (Names.join prefix (Option.fold ~none:"_" ~some:Ident.name mb_id)) (either mb_expr.mod_desc)
  | _ -> []

let hidden scope prefix ~exported ~count tree =
  let remove latest_first (space, ident) =
    let is_it own = own.space = space && own.name = Ident.name ident in
    match List.find_opt is_it latest_first with
    | Some found -> List.filter (( != ) found) latest_first
    | None -> latest_first
  in
  let own = List.concat_map (defined_by scope prefix) tree.str_items in
  let left = List.rev (List.fold_left remove (List.rev own) (List.filter_map at_run_time exported)) in
  let attempt plain_includes =
    let all = left @ List.concat_map (nested_in ~plain_includes scope prefix) tree.str_items in
    if List.length all = count then Some (List.map (fun own -> own.slot) all) else None
  in
  List.find_map attempt [ false; true ]

(* The first slots of the unit's block, which has [size]: all, unless a file is missing or of another build. *)
let of_unit name ~size =
  let ({ Modules.contents; top; files } as unit) = Modules.unit_named name and prefix = Names.of_unit name in
  unit.files <- { interface = None; implementation = None };
  let exported = Option.value files.interface ~default:[] in
  let first = of_signature top prefix contents exported in
  let rest = Option.bind files.implementation (hidden top prefix ~exported ~count:(size - List.length first)) in
  match rest with
  | Some rest when Option.is_some files.interface -> first @ rest
  | _ -> if List.length first <= size then first else []
