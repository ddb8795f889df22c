external remember_start : unit -> unit = "heapstats_ocaml_remember_start"
external dump_heap : unit -> unit = "heapstats_ocaml_dump"

(* False if this process has caught the signal already. *)
external catch_signal : unit -> bool = "heapstats_ocaml_catch_signal"

(* Never returns, and runs no OCaml code, so none of the program's finalisers or handlers runs in its thread. *)
external serve : unit -> unit = "heapstats_ocaml_serve"

let () = remember_start ()

(* An OCaml handler would not run while every thread waits, and would make system calls fail with EINTR. *)
let install () = if catch_signal () then ignore (Thread.create serve ())
