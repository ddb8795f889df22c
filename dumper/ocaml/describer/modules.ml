(* Evaluates the module language, to find what a path in a type stands for. Where there is an implementation it ignores
   signatures, so that it sees through abstract types. *)

open Types

type t = { identity : int; find : space -> string -> entity option; apply : name:string -> t -> t }
and space = [ `Value | `Type | `Module | `Module_type ]

and entity =
  | Value of Ty.t Lazy.t
  | Type of Ty.declaration
  | Module of t Lazy.t
  | Module_type of scope * module_type option

(* Identifiers are unique within a file, so one table serves a whole structure, whatever the order of its items. *)
and scope = { bound : entity Ident.Tbl.t; outer : scope option; prefix : string; home : string }

let rec unknown = { identity = 0; find = (fun _ _ -> None); apply = (fun ~name:_ _ -> unknown) }
let inside scope prefix = { scope with bound = Ident.Tbl.create 16; outer = Some scope; prefix }
let structure find = { unknown with identity = Ty.stamp (); find }
let as_module = function Some (Module found) -> (try Lazy.force found with Lazy.Undefined -> unknown) | _ -> unknown

let rec bound scope ident =
  match (Ident.Tbl.find_opt scope.bound ident, scope.outer) with
  | None, Some outer -> bound outer ident
  | found, _ -> found

let functor_of body =
  let results = Hashtbl.create 4 in
  let apply ~name argument =
    if not (Hashtbl.mem results (argument.identity, name)) then
      Hashtbl.add results (argument.identity, name) (body ~name argument);
    Hashtbl.find results (argument.identity, name)
  in
  { unknown with identity = Ty.stamp (); apply }

let with_parameter scope name parameter argument =
  let scope = inside scope name in
  Option.iter (fun ident -> Ident.Tbl.add scope.bound ident (Module (lazy argument))) parameter;
  scope

let built_in = Hashtbl.create 16

let primitive name =
  if not (Hashtbl.mem built_in name) then Hashtbl.add built_in name (Ty.declare ~name ~home:"" (fun _ -> Primitive));
  Hashtbl.find built_in name

let key_of = function
  | Sig_value (ident, _, _) -> Some (`Value, ident)
  | Sig_type (ident, _, _, _) -> Some (`Type, ident)
  | Sig_module (ident, _, _, _, _) -> Some (`Module, ident)
  | Sig_modtype (ident, _, _) -> Some (`Module_type, ident)
  | _ -> None

(* The last item of each name. *)
let exports scope signature =
  let by_name = Hashtbl.create 16 in
  let add (space, ident) = Hashtbl.replace by_name (space, Ident.name ident) ident in
  List.iter add (List.filter_map key_of signature);
  structure (fun space name -> Option.bind (Hashtbl.find_opt by_name (space, name)) (bound scope))

(* Each name that a [let] binds, with its type. *)
let variables bindings =
  let found = ref [] in
  let visit (type kind) (iterator : Tast_iterator.iterator) (pattern : kind Typedtree.general_pattern) =
    (* Children come first, so the innermost pattern that binds a name is the first to have it. *)
    Tast_iterator.default_iterator.pat iterator pattern;
    let is_new ident = not (List.exists (fun (known, _) -> Ident.same known ident) !found) in
    let add ident = if is_new ident then found := (ident, pattern.pat_type) :: !found in
    List.iter add (Typedtree.pat_bound_idents pattern)
  in
  let iterator = { Tast_iterator.default_iterator with pat = visit } in
  List.iter (fun (binding : Typedtree.value_binding) -> iterator.pat iterator binding.vb_pat) bindings;
  !found

(* A tree is large, and [Slots] drops it when it is done. *)
type unit_info = { contents : t; top : scope; mutable files : Compiled.t }

let units = Hashtbl.create 256

let rec unit_named name =
  if not (Hashtbl.mem units name) then begin
    let files = Compiled.load name and prefix = if name = "Stdlib" then "" else Names.of_unit name in
    let top = { bound = Ident.Tbl.create 64; outer = None; prefix; home = name } in
    let contents =
      match files with
      | { implementation = Some tree; _ } -> of_structure top tree
      | { interface = Some signature; _ } -> of_signature top signature
      | _ -> unknown
    in
    Hashtbl.add units name { contents; top; files }
  end;
  Hashtbl.find units name

and lookup scope space (path : Path.t) =
  match path with
  | Pident ident when Ident.is_predef ident -> Some (Type (primitive (Ident.name ident)))
  | Pident ident when Ident.global ident -> Some (Module (lazy (unit_named (Ident.name ident)).contents))
  | Pident ident -> bound scope ident
  | Pdot (outer, name) -> (module_at scope outer).find space name
  | Papply (maker, argument) ->
      Some (Module (lazy ((module_at scope maker).apply ~name:(spell path) (module_at scope argument))))
  | _ -> None

and module_at scope path = as_module (lookup scope `Module path)

and spell (path : Path.t) =
  match path with
  | Pdot (Pident unit, name) when Ident.name unit = "Stdlib" -> name
  | Pdot (outer, name) -> Names.join (spell outer) name
  | Papply (maker, argument) -> spell maker ^ "(" ^ spell argument ^ ")"
  | _ -> Names.of_unit (Path.name path)

(* [variables] has the types of the parameters, by the id of their expression. *)
and ty ?(fuel = 40) ?(name = "polymorphic variant") scope variables expression =
  let inner = ty ~fuel:(fuel - 1) scope variables in
  match Compat.desc expression with
  | _ when List.mem_assoc (Compat.id expression) variables -> List.assoc (Compat.id expression) variables
  | _ when fuel = 0 -> Ty.unknown
  | Tarrow _ -> Ty.named (primitive "function") []
  | Tobject _ -> Ty.named (primitive "object") []
  | Tpackage _ -> Ty.named (primitive "first-class module") []
  | Tpoly (body, _) -> inner body
  | Ttuple _ -> Ty.tuple (List.rev (Btype.fold_type_expr (fun parts part -> inner part :: parts) [] expression))
  | Tconstr (path, arguments, _) -> (
      match lookup scope `Type path with
      | Some (Type declaration) -> Ty.named declaration (List.map inner arguments)
      | _ -> Ty.named (primitive (spell path)) (List.map inner arguments))
  | Tvariant row ->
      let rec self = lazy (Ty.fresh 1 (Cases (name, List.filter_map case (Compat.cases row))))
      and case = function
        | label, Rpresent (Some argument) ->
            Some (label, lazy (ty scope ((Compat.id expression, Lazy.force self) :: variables) argument))
        | _ -> None
      in
      Lazy.force self
  | _ -> Ty.unknown

and define scope name declaration arguments : Ty.definition =
  let bind parameters =
    if List.compare_lengths parameters arguments = 0 then List.combine (List.map Compat.id parameters) arguments else []
  in
  let variables = bind declaration.type_params in
  let labelled variables = List.map (fun label -> (Ident.name label.ld_id, ty scope variables label.ld_type)) in
  let constructor case : Ty.constructor =
    (* A GADT's constructor has parameters of its own. *)
    let variables =
      match Option.map Compat.desc case.cd_res with Some (Tconstr (_, own, _)) -> bind own | _ -> variables
    in
    match case.cd_args with
    | Cstr_record labels -> { constructor = Ident.name case.cd_id; fields = labelled variables labels }
    | Cstr_tuple parts ->
        let field index part = ((if List.length parts = 1 then "" else string_of_int index), ty scope variables part) in
        { constructor = Ident.name case.cd_id; fields = List.mapi field parts }
  in
  match (declaration.type_kind, declaration.type_manifest) with
  | Type_record (_, Record_float), _ -> Floats
  | Type_record ([ only ], Record_unboxed _), _ -> Unboxed (ty scope variables only.ld_type)
  | Type_variant ([ only ], Variant_unboxed), _ -> Unboxed (snd (List.hd (constructor only).fields))
  | _, Some other when (match Compat.desc other with Tconstr _ -> true | _ -> false) && is_defined scope other ->
      Same_as (ty scope variables other)
  | Type_record (labels, _), _ -> Blocks [ { constructor = ""; fields = labelled variables labels } ]
  | Type_variant (cases, _), _ ->
      Blocks (List.filter (fun case -> List.length case.Ty.fields > 0) (List.map constructor cases))
  | _, Some other -> Same_as (ty ~name scope variables other)
  | _ -> Primitive

and is_defined scope expression =
  match Compat.desc expression with Tconstr (path, _, _) -> Option.is_some (lookup scope `Type path) | _ -> false

and declare scope ident declaration =
  let name = Names.join scope.prefix (Ident.name ident) and definitions = Hashtbl.create 1 in
  let define arguments =
    let key = List.map (fun argument -> argument.Ty.id) arguments in
    if not (Hashtbl.mem definitions key) then Hashtbl.add definitions key (define scope name declaration arguments);
    Hashtbl.find definitions key
  in
  Type (Ty.declare ~name ~home:scope.home define)

and entity_of scope = function
  | Sig_value (_, value, _) -> Some (Value (lazy (ty scope [] value.val_type)))
  | Sig_type (ident, declaration, _, _) -> Some (declare scope ident declaration)
  | Sig_module (ident, _, { md_type; _ }, _, _) ->
      Some (Module (lazy (of_module_type scope (Names.join scope.prefix (Ident.name ident)) md_type)))
  | Sig_modtype (_, declaration, _) -> Some (Module_type (scope, declaration.mtd_type))
  | _ -> None

(* Prefers what [real] has under each name. *)
and bind_all ?(real = lazy unknown) scope signature =
  let bind item =
    match (key_of item, entity_of scope item) with
    | Some (space, ident), Some described ->
        Ident.Tbl.replace scope.bound ident
          (match (described, (Lazy.force real).find space (Ident.name ident)) with
           | Value own, Some (Value found) ->
               Value (lazy (if Lazy.force found == Ty.unknown then Lazy.force own else Lazy.force found))
           | _, found -> Option.value found ~default:described)
    | _ -> ()
  in
  List.iter bind signature

and of_signature scope signature =
  bind_all scope signature;
  let contents = exports scope signature in
  let has name = Option.is_some (contents.find `Value name) in
  let is_abstract = function
    | Sig_type (ident, { type_manifest = None; _ }, _, _) -> Ident.name ident = "t"
    | _ -> false
  in
  (* With only an interface, these are still known by their functions. *)
  let kinds = [ ("min_binding_opt", "Map", "key"); ("min_elt_opt", "Set", "elt"); ("replace_seq", "Hashtbl", "key") ] in
  match List.find_opt (fun (sign, _, key) -> has sign && Option.is_some (contents.find `Type key)) kinds with
  | Some (_, library, key) when List.exists is_abstract signature && scope.home <> "Stdlib__" ^ library ->
      let maker = as_module ((unit_named ("Stdlib__" ^ library)).contents.find `Module "Make") in
      let made = maker.apply ~name:scope.prefix (structure (fun _ _ -> contents.find `Type key)) in
      bind_all ~real:(lazy made) scope (List.filter is_abstract signature);
      contents
  | _ -> contents

and of_module_type scope name = function
  | Mty_signature signature -> of_signature (inside scope name) signature
  | Mty_alias path -> module_at scope path
  | Mty_ident path -> (
      match lookup scope `Module_type path with
      | Some (Module_type (scope, Some definition)) -> of_module_type scope name definition
      | _ -> unknown)
  | Mty_functor (parameter, result) ->
      let parameter = match parameter with Named (ident, _) -> ident | Unit -> None in
      functor_of (fun ~name argument -> of_module_type (with_parameter scope name parameter argument) name result)

and of_expression scope name (expression : Typedtree.module_expr) =
  let found =
    match expression.mod_desc with
    | Tmod_ident (path, _) -> module_at scope path
    | Tmod_structure tree -> of_structure (inside scope name) tree
    | Tmod_constraint (inner, _, _, _) -> of_expression scope name inner
    | Tmod_apply (maker, argument, _) ->
        (of_expression scope name maker).apply ~name (of_expression scope name argument)
    | Tmod_functor (parameter, body) ->
        let parameter = match parameter with Named (ident, _, _) -> ident | Unit -> None in
        functor_of (fun ~name argument -> of_expression (with_parameter scope name parameter argument) name body)
    | _ -> unknown
  in
  if found == unknown then of_module_type scope name expression.mod_type else found

and of_structure scope (tree : Typedtree.structure) =
  let bind = Ident.Tbl.replace scope.bound in
  let bind_module (binding : Typedtree.module_binding) =
    let contents ident = lazy (of_expression scope (Names.join scope.prefix (Ident.name ident)) binding.mb_expr) in
    Option.iter (fun ident -> bind ident (Module (contents ident))) binding.mb_id
  in
  let bind_item (item : Typedtree.structure_item) =
    match item.str_desc with
    | Tstr_value (_, bindings) ->
        List.iter (fun (ident, expression) -> bind ident (Value (lazy (ty scope [] expression)))) (variables bindings)
    | Tstr_type (_, declarations) ->
        let bind_type (own : Typedtree.type_declaration) = bind own.typ_id (declare scope own.typ_id own.typ_type) in
        List.iter bind_type declarations
    | Tstr_module binding -> bind_module binding
    | Tstr_recmodule bindings -> List.iter bind_module bindings
    | Tstr_modtype { mtd_id; mtd_type; _ } ->
        bind mtd_id (Module_type (scope, Option.map (fun (own : Typedtree.module_type) -> own.mty_type) mtd_type))
    | Tstr_include { incl_mod = source; incl_type = items; _ }
    | Tstr_open { open_expr = source; open_bound_items = items; _ } ->
        bind_all ~real:(lazy (of_expression scope scope.prefix source)) scope items
    | _ -> ()
  in
  bind_all scope tree.str_type;
  List.iter bind_item tree.str_items;
  exports scope tree.str_type
