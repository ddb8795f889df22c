(** Heap dumps for the [heapstats] command.

    A dump stops the program for one [fork]. The copy writes [heap.dump.<pid>.<n>] into the folder that
    [HEAPSTATS_DIR] names, or else the current one, and links [dump.bin] to it. A dump that fails prints one line on
    standard error, and raises nothing. *)

val dump_heap : unit -> unit
(** Writes a dump. The calling thread waits until the file is whole; all others run on. *)

val install : unit -> unit
(** Makes SIGHUP write a dump. A handler that is already set still runs. Call it again in the child of a
    [Unix.fork].

    @raise Invalid_argument outside the main domain, because a domain that ends waits for its threads. *)
