(* Finds each unit's .cmi and .cmt. One whose interface is not the one that was linked is another build's. *)

type t = { interface : Types.signature option; implementation : Typedtree.structure option }

let folders_in variable = String.split_on_char ':' (Option.value (Sys.getenv_opt variable) ~default:"")

(* dune's build context, if the program is in one. *)
let rec context folder =
  let parent = Filename.dirname folder in
  if parent = folder then [] else if Filename.basename parent = "_build" then [ folder ] else context parent

let files = Hashtbl.create 4096
let seen = Hashtbl.create 256

let rec index depth folder =
  let identity = try Some (Unix.stat folder) with Unix.Unix_error _ -> None in
  match identity with
  | Some { st_kind = S_DIR; st_dev; st_ino; _ } when depth >= 0 && not (Hashtbl.mem seen (st_dev, st_ino, depth > 0)) ->
      Hashtbl.add seen (st_dev, st_ino, depth > 0) ();
      let add name =
        let path = Filename.concat folder name in
        match Filename.extension name with
        | ".cmi" | ".cmt" | ".cmti" -> Hashtbl.add files (String.capitalize_ascii name) path
        | "" | ".objs" | ".eobjs" -> index (depth - 1) path
        | _ -> ()
      in
      Array.iter add (try Sys.readdir folder with Sys_error _ -> [||])
  | _ -> ()

(* Each program of a project may have a [Main] with the same, empty, interface: the nearest is the right one. *)
let search_around program =
  let folder = Filename.dirname program and deep = 12 in
  let own = Filename.concat folder ("." ^ Filename.remove_extension (Filename.basename program) ^ ".eobjs") in
  List.iter (index deep) (folders_in "HEAPSTATS_DEBUG_DIR" @ [ own ]);
  index (if context folder = [] then 0 else deep) folder;
  let switch =
    List.map (fun prefix -> Filename.concat prefix "lib") (List.filter (( <> ) "") (folders_in "OPAM_SWITCH_PREFIX"))
  in
  List.iter (index deep) (context folder @ [ Built_with.standard_library ] @ folders_in "OCAMLPATH" @ switch);
  (* Where opam has the other libraries. *)
  if Filename.basename (Filename.dirname (Filename.dirname Built_with.standard_library)) <> "usr" then
    index 3 (Filename.dirname Built_with.standard_library)

let digests : (string, Digest.t option) Hashtbl.t = Hashtbl.create 512

let first name extension read =
  let wanted = Option.join (Hashtbl.find_opt digests name) in
  let attempt path =
    try
      let imports, contents = read path in
      if wanted = None || List.assoc_opt name imports = Some wanted then contents () else None
    with _ -> None
  in
  List.find_map attempt (List.rev (Hashtbl.find_all files (name ^ extension)))

let read_interface path =
  let cmi = Cmi_format.read_cmi path in
  (cmi.cmi_crcs, fun () -> Some cmi.cmi_sign)

let read_annotations use path =
  let cmt = Cmt_format.read_cmt path in
  let own = Option.map (fun digest -> (cmt.cmt_modname, Some digest)) cmt.cmt_interface_digest in
  (Option.to_list own @ cmt.cmt_imports, fun () -> use path cmt)

let saved_tree _ (cmt : Cmt_format.cmt_infos) = match cmt.cmt_annots with Implementation tree -> Some tree | _ -> None

(* For a program's module that has an interface, dune writes a .cmt only on request. But the source is in the build
   folder, and the .cmti says how it was compiled. *)
let check_again path (cmti : Cmt_format.cmt_infos) =
  let in_context file = if Filename.is_relative file then Filename.concat (List.hd (context path)) file else file in
  let rec following flag = function
    | first :: value :: rest when first = flag -> value :: following flag rest
    | _ :: rest -> following flag rest
    | [] -> []
  in
  let arguments = Array.to_list cmti.cmt_args in
  Clflags.include_dirs := Built_with.standard_library :: List.rev_map in_context (following "-I" arguments);
  Clflags.open_modules := List.rev (following "-open" arguments);
  Clflags.recursive_types := List.mem "-rectypes" arguments;
  Location.formatter_for_warnings := Format.make_formatter (fun _ _ _ -> ()) ignore;
  Compmisc.init_path ();
  let source = in_context (Filename.remove_extension (Option.get cmti.cmt_sourcefile) ^ ".ml") in
  Some (Compat.type_check (Compmisc.initial_env ()) (Pparse.parse_implementation ~tool_name:"heapstats" source))

let load name =
  let saved = first name ".cmt" (read_annotations saved_tree) in
  let implementation = if Option.is_some saved then saved else first name ".cmti" (read_annotations check_again) in
  { interface = first name ".cmi" read_interface; implementation }

(* Whether the unit came with the compiler, so that the user can do nothing about its files. *)
let is_standard name =
  List.exists (String.starts_with ~prefix:Built_with.standard_library) (Hashtbl.find_all files (name ^ ".cmi"))
