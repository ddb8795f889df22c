(* Answers the forked copy's questions about types, and writes what it sends as an image.

   [Compiled] finds the compiler's files, [Modules] evaluates them into [Ty]s, [Slots] names the globals, and [Layout]
   says what one block is. *)

(* A layout that the copy knows by its position here. Names enter the catalog only when they are used. *)
type known = { layout : Layout.t; type_id : int Lazy.t; labels : (int Lazy.t * int Lazy.t) array }

let layouts : known array ref = ref [||]
let layout_count = ref 0

let register catalog (layout : Layout.t) =
  let labels (step, _) =
    (lazy (Catalog.label catalog step ~to_closure:false), lazy (Catalog.label catalog step ~to_closure:true))
  in
  let labels = Array.of_list (List.map labels (layout.fields @ [ layout.rest ])) in
  let known = { layout; type_id = lazy (Catalog.type_id catalog layout); labels } in
  if !layout_count = Array.length !layouts then layouts := Array.append !layouts (Array.make (!layout_count + 1) known);
  !layouts.(!layout_count) <- known;
  incr layout_count;
  !layout_count - 1

let answer catalog (layout : Layout.t) =
  let id (_, (ty : Ty.t)) = ty.id in
  let words =
    [ register catalog layout; layout.flags; id layout.rest; List.length layout.fields ] @ List.map id layout.fields
  in
  Protocol.reply (List.length words :: words)

let unit_layout (catalog : Catalog.t) ~units ~symbol_at =
  let name = units.(Protocol.word ()) in
  let symbol = symbol_at (Protocol.word ()) in
  let size = Protocol.word () in
  let holds_heap = Protocol.word () = 1 in
  (* With flambda a unit has more blocks than its own. *)
  let is_own = (not Config.flambda) || symbol = Some ("caml" ^ name) in
  let slots = if size > 0 && is_own then Slots.of_unit name ~size else [] in
  if is_own && holds_heap && List.length slots < size && not (Compiled.is_standard name) then
    catalog.unnamed_modules <- Names.of_unit name :: catalog.unnamed_modules;
  Layout.of_module (Names.of_unit name) slots

let block_layout ~symbol_at =
  let ty = Ty.of_id (Protocol.word ()) in
  let tag = Protocol.word () in
  let size = Protocol.word () in
  let is_first_field = Protocol.word () = 1 in
  let key = Protocol.word () in
  let identifier = Protocol.text () in
  if tag = Obj.closure_tag then Layout.closure (symbol_at key)
  else Layout.of_block ty { tag; size; identifier; first_field = (if is_first_field then Some key else None) }

let receive_object image =
  let id = Protocol.word () in
  let size = Protocol.word () in
  let known = !layouts.(Protocol.word ()) in
  let rec edges () =
    match Protocol.edge () with
    | None -> ()
    | Some { field; to_closure; target } ->
        let labels = known.labels.(min field (Array.length known.labels - 1)) in
        Image.add_edge image ~target ~label:(Lazy.force (if to_closure then snd labels else fst labels));
        edges ()
  in
  edges ();
  Image.add_object image ~id ~size ~type_id:(Lazy.force known.type_id)

let receive_global catalog =
  let { layout; _ } = !layouts.(Protocol.word ()) in
  let index = Protocol.word () in
  let edge = Option.get (Protocol.edge ()) in
  if index < Array.length layout.slots then
    let { Ty.path; held; location = { loc_start = { pos_fname; pos_lnum; _ }; _ } } = layout.slots.(index) in
    let location = if pos_lnum > 0 then Printf.sprintf "%s:%d" pos_fname pos_lnum else "" in
    let type_name = Ty.name (Layout.expand (Lazy.force held)) in
    Catalog.add_root catalog path ~kind:"global" ~type_name ~location Inside edge
  else
    (* It may be another name for a global that has one. *)
    Catalog.add_root catalog (Printf.sprintf "%s.(field %d)" layout.owner index) ~kind:"global" Borrowed edge

(* A stack holds only what no global does. *)
let receive_root catalog =
  let place = Protocol.place () in
  let domain = Printf.sprintf "domain %d" (Protocol.word ()) in
  let name, kind, (step : Layout.step) =
    match place with
    | Stack | Other_stacks -> ("stacks of " ^ domain, "stack", Borrowed)
    | Finalisers -> ("finalisers of " ^ domain, "runtime", Step "")
    | C_roots -> ("C roots", "C root", Step "")
    | Runtime -> ("the runtime and Dynlink", "runtime", Step "")
  in
  Catalog.add_root catalog name ~kind step (Option.get (Protocol.edge ()))

let describe ~pid out =
  let executable = Printf.sprintf "/proc/%d/exe" (Unix.getppid ()) in
  let program = try Unix.readlink executable with Unix.Unix_error _ -> "" in
  let catalog = Catalog.create ~program:(Filename.basename program) ~pid and image = Image.create out in
  let symbol_at = Symbols.load executable ~globals:(Protocol.word ()) in
  let linked : (string * Digest.t option * Digest.t option * string list) list =
    Marshal.from_string (Protocol.text ()) 0
  in
  List.iter (fun (name, interface, _, _) -> Hashtbl.replace Compiled.digests name interface) linked;
  let units = Array.of_list (List.concat_map (fun (_, _, _, defined) -> defined) linked) in
  Compiled.search_around program;
  List.iter (fun layout -> ignore (register catalog layout)) [ Layout.plain ""; Layout.weak; Layout.outside ];
  let rec serve () =
    let message = Protocol.message () in
    (match message with
     | Ask_unit -> answer catalog (unit_layout catalog ~units ~symbol_at)
     | Ask_layout -> answer catalog (block_layout ~symbol_at)
     | Object -> receive_object image
     | Global -> receive_global catalog
     | Root -> receive_root catalog
     | End -> ());
    if message <> End then serve ()
  in
  serve ();
  Image.finish image catalog

let cannot_write cause =
  Printf.eprintf "cannot write to %s: %s; mend that, or choose another folder with HEAPSTATS_DIR\n%!"
    Publish.folder cause;
  Unix._exit 2

let () =
  Gc.set { (Gc.get ()) with space_overhead = 40 };
  Protocol.greet ();
  try
    let pid = Protocol.word () in
    Protocol.reply [ Publish.write ~pid ~number:(Protocol.word ()) (describe ~pid) ]
  with
  | Sys_error cause -> cannot_write (String.uncapitalize_ascii cause)
  | Unix.Unix_error (error, _, _) -> cannot_write (String.uncapitalize_ascii (Unix.error_message error))
