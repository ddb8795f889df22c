(* Writes an image, as docs/format.md specifies it. *)

let rec number out value =
  if value lsr 7 = 0 then Buffer.add_uint8 out value
  else begin
    Buffer.add_uint8 out (value land 0x7f lor 0x80);
    number out (value lsr 7)
  end

let delta out ~base value = number out (((value - base) lsl 1) lxor ((value - base) asr 62))

let max_text = 65536

(* The length of the UTF-8 sequence that starts with [byte], and the range of its second byte. 0 if none does. *)
let sequence_of byte =
  match byte with
  | '\x00' .. '\x7f' -> (1, '\x80', '\xbf')
  | '\xc2' .. '\xdf' -> (2, '\x80', '\xbf')
  | '\xe0' -> (3, '\xa0', '\xbf')
  | '\xed' -> (3, '\x80', '\x9f')
  | '\xe1' .. '\xef' -> (3, '\x80', '\xbf')
  | '\xf0' -> (4, '\x90', '\xbf')
  | '\xf1' .. '\xf3' -> (4, '\x80', '\xbf')
  | '\xf4' -> (4, '\x80', '\x8f')
  | _ -> (0, '\x80', '\xbf')

(* The character at [at], or U+FFFD if it is invalid, and how many bytes of [name] it stands for.
   [String.get_utf_8_uchar] would do, but OCaml 4.13 lacks it. *)
let character name at =
  let length, low, high = sequence_of name.[at] in
  let rec valid_bytes count low high =
    let fits = count < length && at + count < String.length name && low <= name.[at + count] && name.[at + count] <= high in
    if fits then valid_bytes (count + 1) '\x80' '\xbf' else count
  in
  let count = valid_bytes 1 low high in
  ((if count = length then String.sub name at count else "\u{fffd}"), count)

(* Identifiers and paths may be in Latin-1, or in no encoding at all. *)
let text out name =
  let valid = Buffer.create (String.length name) in
  let rec copy at =
    if at < String.length name then
      let bytes, count = character name at in
      if Buffer.length valid + String.length bytes <= max_text then begin
        Buffer.add_string valid bytes;
        copy (at + count)
      end
  in
  copy 0;
  number out (Buffer.length valid);
  Buffer.add_buffer out valid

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

(* A section of facts is a list of entries, each after its length. *)
let facts image tag write entries =
  let entry out item =
    let bytes = Buffer.create 64 in
    write bytes item;
    number out (Buffer.length bytes);
    Buffer.add_buffer out bytes
  in
  section image tag (fun out -> list out entry entries)

let interfaces_missing out modules =
  let no_flags = 0 and list_of_texts = 2 in
  let field out name =
    text out name;
    number out list_of_texts;
    list out text modules
  in
  text out "ocaml-interfaces-missing";
  number out no_flags;
  list out field [ "modules" ]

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
    list out text [];
    list out named [ ("collected", [ 1 ]) ]);
  section image "TYPE" (fun out -> list out named (Catalog.in_order catalog.types));
  section image "LABL" (fun out -> list out named (Catalog.in_order catalog.labels));
  let root out (root : Catalog.root) =
    List.iter (text out) [ root.name; root.kind; root.type_name; root.location ];
    list out pair (List.sort_uniq compare root.edges)
  in
  let roots = List.sort compare (List.of_seq (Hashtbl.to_seq_values catalog.roots)) in
  section image "ROOT" (fun out -> list out root roots);
  facts image "LANG" text [ "ocaml" ];
  facts image "COLL" pair [ (0, image.objects) ];
  if catalog.unnamed_modules <> [] then facts image "NOTE" interfaces_missing [ catalog.unnamed_modules ];
  section image "END." (fun out -> pair out (image.objects, image.edges))
