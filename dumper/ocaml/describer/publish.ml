(* A dump appears whole or not at all, and replaces nothing. *)

let folder = match Sys.getenv_opt "HEAPSTATS_DIR" with None | Some "" -> "." | Some folder -> folder
let temporary = Filename.concat folder (Printf.sprintf ".heapstats.%d.tmp" (Unix.getpid ()))
let remove_temporary () = try Unix.unlink temporary with Unix.Unix_error _ -> ()

let rec create_folder path =
  if not (Sys.file_exists path) then begin
    create_folder (Filename.dirname path);
    Unix.mkdir path 0o777
  end

let kind_of path = try Some (Unix.lstat path).st_kind with Unix.Unix_error _ -> None

let rec name ~pid number =
  let file = Printf.sprintf "heap.dump.%d.%d" pid number in
  let path = Filename.concat folder file in
  match Unix.link temporary path with
  | () -> (number, file)
  | exception Unix.Unix_error _ when kind_of path <> None -> name ~pid (number + 1)
  | exception Unix.Unix_error _ ->
      (* A file system without hard links. *)
      Unix.rename temporary path;
      (number, file)

(* The link is a convenience: the dump stands without it. *)
let link file =
  let path = Filename.concat folder "dump.bin" in
  try
    if List.mem (kind_of path) [ None; Some S_LNK ] then begin
      Unix.symlink file temporary;
      Unix.rename temporary path
    end
  with Unix.Unix_error _ -> remove_temporary ()

(* Writes [heap.dump.<pid>.<n>] with the first free [n] from [number] on, and returns [n]. *)
let write ~pid ~number fill =
  create_folder folder;
  remove_temporary ();
  let out = Unix.out_channel_of_descr (Unix.openfile temporary [ O_WRONLY; O_CREAT; O_EXCL ] 0o600) in
  let number, file =
    Fun.protect ~finally:remove_temporary (fun () ->
      fill out;
      close_out out;
      name ~pid number)
  in
  link file;
  number
