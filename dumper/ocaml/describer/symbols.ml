(* The OCaml symbols of a 64-bit ELF program. Even a stripped one has them, for Dynlink. *)

let read_all file =
  let bytes offset length =
    seek_in file offset;
    really_input_string file length
  in
  let int text at = Int64.to_int (String.get_int64_le text at) in
  let small text at = Int32.to_int (String.get_int32_le text at) in
  let header = bytes 0 64 in
  let section index = bytes (int header 40 + (64 * index)) 64 in
  let contents section = bytes (int section 24) (int section 32) in
  let symbols table =
    let entries = contents table and names = contents (section (small table 40)) in
    List.init (String.length entries / 24) (fun index ->
      let start = small entries (24 * index) in
      (String.sub names start (String.index_from names start '\000' - start), int entries ((24 * index) + 8)))
  in
  List.init (String.get_uint16_le header 60) section
  |> List.filter (fun section -> List.mem (small section 4) [ 2 (* SHT_SYMTAB *); 11 (* SHT_DYNSYM *) ])
  |> List.concat_map symbols

(* Finds a symbol by its address in the process that has [caml_globals] at [globals]. *)
let load path ~globals =
  let symbols = try read_all (open_in_bin path) with Sys_error _ | End_of_file | Invalid_argument _ | Not_found -> [] in
  let by_address = Hashtbl.create 4096 in
  let is_marker name = List.exists (fun suffix -> String.ends_with ~suffix name) [ "_begin"; "code_end"; "data_end" ] in
  let add bias (name, address) =
    if String.starts_with ~prefix:"caml" name && not (is_marker name) then
      Hashtbl.replace by_address (address + bias) name
  in
  List.assoc_opt "caml_globals" symbols |> Option.iter (fun address -> List.iter (add (globals - address)) symbols);
  Hashtbl.find_opt by_address
