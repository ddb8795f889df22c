(* Writes an image, as docs/format.md specifies it. *)

let rec number out value =
  if value lsr 7 = 0 then Buffer.add_uint8 out value
  else begin
    Buffer.add_uint8 out (value land 0x7f lor 0x80);
    number out (value lsr 7)
  end

let delta out ~base value = number out (((value - base) lsl 1) lxor ((value - base) asr 62))

(* Identifiers and paths may be in Latin-1. *)
let text out name =
  let rec is_utf_8 at due =
    if at = String.length name then due = 0
    else
      match Char.code name.[at] with
      | byte when due > 0 -> byte lsr 6 = 2 && is_utf_8 (at + 1) (due - 1)
      | byte when byte < 0x80 -> is_utf_8 (at + 1) 0
      | byte -> byte >= 0xc2 && byte < 0xe8 && byte <> 0xe0 && is_utf_8 (at + 1) (if byte < 0xe0 then 1 else 2)
  in
  let ascii = String.map (fun byte -> if byte > '\127' then '?' else byte) in
  let name =
    if String.length name > 4096 then ascii (String.sub name 0 4096) else if is_utf_8 0 0 then name else ascii name
  in
  number out (String.length name);
  Buffer.add_string out name

let list out write items =
  number out (List.length items);
  List.iter (write out) items

let crc_table =
  let rec shift bits crc = if bits = 0 then crc else shift (bits - 1) ((crc lsr 1) lxor (0xedb88320 * (crc land 1))) in
  Array.init 256 (shift 8)

let add_crc out bytes =
  let step crc byte = crc_table.((crc lxor Char.code byte) land 255) lxor (crc lsr 8) in
  Buffer.add_int32_le out (Int32.of_int (lnot (String.fold_left step 0xffff_ffff bytes)))

(* An LZ4 block: each run of literals is followed by the latest earlier place that had the same four bytes. *)
let compress out bytes =
  let latest = Array.make 65536 0 and length = String.length bytes in
  let rec more count =
    Buffer.add_uint8 out (min count 255);
    if count >= 255 then more (count - 255)
  in
  let literals ~from ~until ~matched =
    Buffer.add_uint8 out ((min (until - from) 15 lsl 4) lor min matched 15);
    if until - from >= 15 then more (until - from - 15);
    Buffer.add_substring out bytes from (until - from)
  in
  let four at = Int32.to_int (String.get_int32_le bytes at) in
  (* The format wants the last bytes as literals. *)
  let rec scan from at =
    if at + 12 >= length then literals ~from ~until:length ~matched:0
    else
      let hash = (four at * 2654435761) lsr 16 land 0xffff in
      let earlier = latest.(hash) in
      latest.(hash) <- at;
      if earlier < at && at - earlier < 65536 && four earlier = four at then begin
        let rec extend count =
          if at + count + 5 < length && bytes.[earlier + count] = bytes.[at + count] then extend (count + 1) else count
        in
        let count = extend 4 in
        literals ~from ~until:at ~matched:(count - 4);
        Buffer.add_uint16_le out (at - earlier);
        if count >= 19 then more (count - 19);
        scan (at + count) (at + count)
      end
      else scan from (at + 1)
  in
  scan 0 0

(* The columns of the chunk that is being written. *)
type t = {
  file : out_channel;
  columns : Buffer.t array;
  mutable objects : int;
  mutable edges : int;
  mutable written : int * int;  (** The objects and edges of earlier chunks. *)
  mutable last_id : int;
  mutable last_target : int;
  mutable degree : int;
}

let ids, sizes, types, degrees, targets, labels = (0, 1, 2, 3, 4, 5)

let create file =
  output_string file "\x89HEAP\r\n\x1a\001\000\000\000";
  let columns = Array.init 6 (fun _ -> Buffer.create 65536) in
  { file; columns; objects = 0; edges = 0; written = (0, 0); last_id = 0; last_target = 0; degree = 0 }

let section image tag fill =
  let payload = Buffer.create 4096 and header = Buffer.create 20 in
  fill payload;
  Buffer.add_string header tag;
  Buffer.add_int64_le header (Int64.of_int (Buffer.length payload));
  add_crc header (Buffer.contents payload);
  add_crc header (Buffer.contents header);
  List.iter (Buffer.output_buffer image.file) [ header; payload ]

let end_chunk image =
  let columns = String.concat "" (Array.to_list (Array.map Buffer.contents image.columns)) in
  section image "OBJS" (fun out ->
    let objects, edges = image.written in
    List.iter (number out) [ image.objects - objects; image.edges - edges; 0; String.length columns ];
    compress out columns);
  Array.iter Buffer.clear image.columns;
  image.written <- (image.objects, image.edges);
  image.last_id <- 0

(* An edge of the object that is added next. *)
let add_edge image ~target ~label =
  delta image.columns.(targets) ~base:(if image.degree = 0 then image.objects else image.last_target) target;
  number image.columns.(labels) label;
  image.last_target <- target;
  image.degree <- image.degree + 1

let add_object image ~id ~size ~type_id =
  delta image.columns.(ids) ~base:image.last_id id;
  number image.columns.(sizes) size;
  number image.columns.(types) type_id;
  number image.columns.(degrees) image.degree;
  image.last_id <- id;
  image.objects <- image.objects + 1;
  image.edges <- image.edges + image.degree;
  image.degree <- 0;
  if image.objects - fst image.written = 65536 || image.edges - snd image.written >= 1 lsl 20 then end_chunk image

let finish image (catalog : Catalog.t) =
  if image.objects > fst image.written then end_chunk image;
  let pair out (first, second) = List.iter (number out) [ first; second ] in
  let named out (name, numbers) =
    text out name;
    List.iter (number out) numbers
  in
  section image "INFO" (fun out ->
    List.iter (text out) [ "ocaml"; catalog.program ];
    pair out (catalog.pid, catalog.time_ms);
    list out text catalog.notes;
    list out named [ ("collected", [ 1 ]) ]);
  section image "TYPE" (fun out -> list out named (Catalog.in_order catalog.types));
  section image "LABL" (fun out -> list out named (Catalog.in_order catalog.labels));
  let root out (root : Catalog.root) =
    List.iter (text out) [ root.name; root.kind; root.type_name; root.location ];
    list out pair (List.sort_uniq compare root.edges)
  in
  let roots = List.sort compare (List.of_seq (Hashtbl.to_seq_values catalog.roots)) in
  section image "ROOT" (fun out -> list out root roots);
  section image "END." (fun out -> pair out (image.objects, image.edges))
