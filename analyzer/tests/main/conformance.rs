//! Holds every writer of images to `docs/format.md`, with a strict reader that is made from that page alone.

use crate::support::*;
use std::collections::HashMap;

const MAX_TEXT: usize = 65_536;

/// Names that writers have got wrong: every length of UTF-8 sequence, invalid sequences, and lengths around the limit.
fn difficult_names() -> Vec<Vec<u8>> {
    vec![
        "/größe ก 大 語 \u{ffe6} 🦀 \u{10ffff}".into(),
        b"/caf\xe9 \xf0\x9f\xa6 \xed\xa0\x80 \xc0\xaf \xf4\x90\x80\x80 \xe0\x9f\x80 \x80 end".into(),
        format!("/{}", "é".repeat(5000)).into(),
        format!("/{}", "🦀".repeat(20_000)).into(),
    ]
}

/// The rule for names: invalid bytes become U+FFFD, and then the name is cut at the last character that fits.
fn as_written(name: &[u8]) -> String {
    let mut name = String::from_utf8_lossy(name).into_owned();
    while name.len() > MAX_TEXT {
        name.pop();
    }
    name
}

/// The unread rest of a payload, and every text that has been read.
struct Reader<'a> {
    rest: &'a [u8],
    texts: &'a mut Vec<String>,
}

impl<'a> Reader<'a> {
    fn number(&mut self) -> u64 {
        let length = self.rest.iter().position(|&byte| byte < 0x80).unwrap() + 1;
        let digits = self.rest.split_off(..length).unwrap().iter().rev();
        digits.fold(0u128, |sum, &byte| sum << 7 | u128::from(byte & 0x7f)).try_into().unwrap()
    }

    fn below(&mut self, limit: u64) -> u64 {
        let number = self.number();
        assert!(number < limit, "{number} is not below {limit}");
        number
    }

    fn delta(&mut self, base: u64) -> u64 {
        let coded = self.number();
        if coded.is_multiple_of(2) {
            base.wrapping_add(coded / 2)
        } else {
            base.wrapping_sub(coded / 2).wrapping_sub(1)
        }
    }

    fn bytes(&mut self) -> &'a [u8] {
        let length = self.number() as usize;
        self.rest.split_off(..length).unwrap()
    }

    fn text(&mut self) -> String {
        let text = str::from_utf8(self.bytes()).unwrap().to_owned();
        assert!(text.len() <= MAX_TEXT);
        self.texts.push(text.clone());
        text
    }

    /// Reads a field for each letter: `t` a text, `n` a number, `b` bytes.
    fn fields(&mut self, letters: &str) {
        for letter in letters.chars() {
            match letter {
                't' => _ = self.text(),
                'b' => _ = self.bytes(),
                _ => _ = self.number(),
            }
        }
    }

    fn list(&mut self, mut item: impl FnMut(&mut Self)) -> u64 {
        let count = self.number();
        (0..count).for_each(|_| item(self));
        count
    }

    /// A list of the entries that facts are stored in.
    fn entries(&mut self, entry: impl Fn(&mut Reader)) {
        self.list(|from| read_all(from.bytes(), from.texts, &entry));
    }
}

/// Runs `read` on `bytes`, which must leave none over.
fn read_all<T>(bytes: &[u8], texts: &mut Vec<String>, read: impl FnOnce(&mut Reader) -> T) -> T {
    let mut reader = Reader { rest: bytes, texts };
    let result = read(&mut reader);
    assert!(reader.rest.is_empty(), "{} bytes are left over", reader.rest.len());
    result
}

fn crc(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

fn sections(image: &[u8]) -> Vec<(&str, &[u8])> {
    let mut rest = image.strip_prefix(b"\x89HEAP\r\n\x1a\x01\0\0\0").unwrap();
    let mut sections = Vec::new();
    while let Some(header) = rest.split_off(..20) {
        let payload = rest.split_off(..u64::from_le_bytes(header[4..12].try_into().unwrap()) as usize).unwrap();
        assert_eq!(header[12..], [crc(payload), crc(&header[..16])].concat());
        sections.push((str::from_utf8(&header[..4]).unwrap(), payload));
    }
    assert!(rest.is_empty() && sections.last().unwrap().0 == "END.");
    sections
}

/// The lengths of the tables that indexes lead into.
#[derive(Clone, Copy)]
struct Counts {
    objects: u64,
    types: u64,
    labels: u64,
}

/// Checks a run of objects that starts at number `first`, and returns its numbers of objects and of edges.
fn check_objects(from: &mut Reader, first: u64, counts: Counts) -> (u64, u64) {
    let (objects, edges, fills, length) = (from.below(65_537), from.number(), from.number(), from.number());
    let columns = lz4_flex::block::decompress(std::mem::take(&mut from.rest), length as usize).unwrap();
    assert_eq!(columns.len() as u64, length);
    read_all(&columns, from.texts, |from| {
        (0..objects).for_each(|_| from.fields("nn"));
        (0..objects).for_each(|_| _ = from.below(counts.types));
        let degrees: Vec<u64> = (0..objects).map(|_| from.number()).collect();
        assert_eq!(degrees.iter().sum::<u64>(), edges);
        for (mut target, degree) in (first..).zip(degrees) {
            for _ in 0..degree {
                target = from.delta(target);
                assert!(target < counts.objects);
            }
        }
        (0..edges).for_each(|_| _ = from.below(counts.labels));
        let mut filled = 0;
        for _ in 0..fills {
            filled += from.below(objects - filled);
            from.fields("nn");
        }
    });
    (objects, edges)
}

/// Checks a run of values that starts no sooner than at the object `earliest`, and returns the object after its last.
fn check_values(from: &mut Reader, earliest: u64, objects: u64) -> u64 {
    let (first, count, length) = (from.number(), from.number(), from.number());
    assert!(earliest <= first && first + count <= objects);
    let bytes = lz4_flex::block::decompress(std::mem::take(&mut from.rest), length as usize).unwrap();
    read_all(&bytes, from.texts, |from| {
        let names = from.list(|from| from.fields("t"));
        let counts = Vec::from_iter((0..count).map(|_| from.number()));
        for object in (first..).zip(counts).flat_map(|(object, count)| (0..count).map(move |_| object)) {
            let header = from.below(names << 6);
            assert!(header & 48 != 32 && (header & 8 == 0 || from.delta(object) < objects));
            match header & 7 {
                0 => assert!(header & 8 != 0),
                1..=3 => from.fields("n"),
                4 => _ = from.below(names),
                kind => {
                    let length = from.below(if kind == 5 { 2 * 129 } else { 2 * 33 }) / 2;
                    let start = from.rest.split_off(..length as usize).unwrap();
                    assert!(kind == 6 || kind == 5 && str::from_utf8(start).is_ok());
                }
            }
        }
    });
    first + count
}

fn check_note(from: &mut Reader) {
    let kind = from.text();
    assert!(include_str!("../../../docs/format.md").contains(&format!("| `{kind}` |")), "{kind} is not documented");
    from.below(2);
    from.list(|from| {
        from.text();
        match from.below(3) {
            0 => from.fields("n"),
            1 => from.fields("t"),
            _ => _ = from.list(|from| from.fields("t")),
        }
    });
}

/// Checks every byte of `image`, and returns all its texts.
pub fn check(image: &[u8]) -> Vec<String> {
    let sections = sections(image);
    let by_tag: HashMap<&str, &[u8]> = sections.iter().copied().collect();
    let mut texts = Vec::new();
    let [objects, types, labels, roots] =
        ["END.", "TYPE", "LABL", "ROOT"].map(|tag| Reader { rest: by_tag[tag], texts: &mut texts }.number());
    assert!(objects > 0 && by_tag.contains_key("INFO"));
    let is_single = |tag: &&str| !["OBJS", "VALS"].contains(tag);
    let singles = sections.iter().map(|(tag, _)| *tag).filter(is_single).count();
    assert_eq!(by_tag.keys().copied().filter(is_single).count(), singles, "a section is repeated");
    let (mut seen, mut with_values) = ((0, 0), 0);
    for (tag, payload) in sections {
        read_all(payload, &mut texts, |from| match tag {
            "OBJS" => {
                let run = check_objects(from, seen.0, Counts { objects, types, labels });
                seen = (seen.0 + run.0, seen.1 + run.1);
            }
            "VALS" => with_values = check_values(from, with_values, objects),
            "INFO" => {
                from.fields("ttnn");
                from.list(|from| from.fields("t"));
                from.list(|from| from.fields("tn"));
            }
            "TYPE" => _ = from.list(|from| _ = (from.text(), from.below(4))),
            "LABL" => _ = from.list(|from| _ = (from.text(), from.below(6), from.below(2))),
            "ROOT" => {
                _ = from.list(|from| {
                    _ = (from.fields("tttt"), from.list(|from| _ = (from.below(objects), from.below(labels))))
                })
            }
            "CODE" => _ = from.list(|from| _ = (from.fields("tnn"), from.list(|from| from.fields("ntn")))),
            "THRD" => _ = from.list(|from| from.fields("tnnn")),
            "NOTE" => from.entries(check_note),
            "MAPS" => from.entries(|from| from.fields("nntnt")),
            "RSDT" => from.entries(|from| from.fields("tttnnnn")),
            "MEAS" => from.entries(|from| _ = (from.fields("tt"), from.list(|from| from.fields("nnn")))),
            "ARNA" => from.entries(|from| from.fields("nnn")),
            "MODS" => from.entries(|from| from.fields("tnnb")),
            "TIDS" => from.entries(|from| _ = (from.fields("nt"), from.list(|from| _ = from.below(roots)))),
            "FRGN" | "LANG" | "SNAM" => from.entries(|from| from.fields("t")),
            "COLL" => from.entries(|from| assert!(from.number() + from.number() <= objects)),
            "UTYP" => from.entries(|from| _ = (from.below(types), from.below(2))),
            "UROT" => from.entries(|from| _ = from.below(roots)),
            "ULBL" => from.entries(|from| _ = (from.below(labels), from.fields("tt"))),
            "TFCT" => from.entries(|from| {
                _ = (from.below(types), from.below(4), from.list(|from| from.fields("t")), from.fields("t"));
            }),
            "RROL" => from.entries(|from| _ = (from.below(roots), from.fields("t"))),
            "TROL" => from.entries(|from| _ = (from.below(types), from.fields("t"))),
            "LROL" => from.entries(|from| _ = (from.below(labels), from.fields("t"))),
            "SLOC" => from.entries(|from| _ = (from.fields("nnn"), from.list(|from| from.fields("nnnn")))),
            "SSTK" => from.entries(|from| _ = from.list(|from| from.fields("n"))),
            "SMPL" => from.entries(|from| _ = (from.below(objects), from.fields("nn"))),
            "LIBS" => from.entries(|from| {
                _ = (from.fields("nn"), from.list(|from| _ = from.below(types)));
                _ = (from.fields("tt"), from.list(|from| from.fields("nnn")));
            }),
            "MOVE" => from.entries(|_| ()),
            "END." => assert_eq!((from.number(), from.number()), seen),
            other => panic!("the section {other} is not documented"),
        });
    }
    texts
}

/// Checks the image in the file `dump`, and that it has each difficult name, followed by `suffix`, as the rule says.
pub fn assert_has_the_difficult_names(folder: &Folder, dump: &str, suffix: &str) {
    let texts = check(&std::fs::read(folder.join(dump)).unwrap());
    for name in difficult_names() {
        let expected = as_written(&[&name, suffix.as_bytes()].concat());
        let start: String = expected.chars().take(3).collect();
        let similar =
            texts.iter().filter(|text| text.contains(&start)).map(|text| format!("{text:.60}: {}", text.len()));
        assert!(
            texts.contains(&expected),
            "{expected:.60}: {} is not among {:#?}",
            expected.len(),
            Vec::from_iter(similar)
        );
    }
}

/// A source file with a `declaration` for each difficult name, which it gets with its index.
pub fn source_with_difficult_names(declaration: impl Fn(usize, &[u8]) -> Vec<u8>) -> Vec<u8> {
    difficult_names().iter().enumerate().flat_map(|(index, name)| declaration(index, name)).collect()
}

fn c_string(name: &[u8]) -> String {
    format!("\"{}\"", name.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>())
}

#[test]
fn the_rust_writer_and_convert() {
    let (folder, names) = (Folder::new(), difficult_names());
    let names: Vec<_> = names.iter().map(|name| String::from_utf8_lossy(name)).collect();
    folder.write("heap", crate::outputs::image(&Vec::from_iter(names.iter().map(|name| &**name)), 20_000, 1));
    assert_has_the_difficult_names(&folder, "heap", "");

    folder.heapstats(&["export", "--format", "heapsnapshot", "heap", "-o", "snapshot"]);
    folder.heapstats(&["convert", "snapshot", "-o", "converted"]);
    assert_has_the_difficult_names(&folder, "converted", "");
}

#[test]
fn capture() {
    let folder = Folder::new();
    let globals =
        source_with_difficult_names(|index, name| format!("#line 7 {}\nchar *name{index};\n", c_string(name)).into());
    // The large block is sure to be sampled, so that the first dump has the sections of samples.
    let main = r#"int main(void) { name0 = malloc(1 << 24), name1 = malloc(9), name2 = malloc(9), name3 = malloc(9);
                                   puts("ready"), fflush(stdout), getchar(); }"#;
    folder.write("names.c", [b"#include <stdio.h>\n#include <stdlib.h>\n", &globals[..], main.as_bytes()].concat());
    folder.run("gcc", &["-g", "names.c", "-o", "program"]);
    let mut program = folder.start(&["./program"]);
    let dumps = [program.dump(), program.dump_from_outside()];
    dumps.iter().for_each(|dump| assert_has_the_difficult_names(&folder, dump, ":7"));
    assert!(sections(&std::fs::read(folder.join(&dumps[0])).unwrap()).iter().any(|&(tag, _)| tag == "SMPL"));
}

#[test]
fn the_graph_writer_of_the_c_api() {
    let folder = crate::runtimes::with_libraries();
    let objects = source_with_difficult_names(|index, name| {
        // This API refuses a name that is not UTF-8.
        let name = c_string(String::from_utf8_lossy(name).as_bytes());
        format!("failed |= heapstats_graph_object(graph, {index}, 8, {name});\n").into()
    });
    let start = "#include <heapstats.h>\nint main(void) { heapstats_graph *graph; \
                 int failed = heapstats_graph_create(\"heap\", \"names\", &graph);\n";
    folder.write("names.c", [start.as_bytes(), &objects, b"return failed | heapstats_graph_finish(graph); }"].concat());
    crate::runtimes::link(&folder, folder.join("names.c").to_str().unwrap(), "$shared");
    folder.run("./program", &[]);
    assert_has_the_difficult_names(&folder, "heap", "");
}

#[test]
fn the_golden_images() {
    for name in ["version-1.heap", "version-1-facts.heap", "version-1-values.heap"] {
        assert!(check(&std::fs::read(fixture("golden").join(name)).unwrap()).contains(&"Vec<Größe>".into()));
    }
}

#[test]
fn every_kind_of_note_is_documented() {
    for kind in heapstats_format::facts::Note::KINDS {
        assert!(include_str!("../../../docs/format.md").contains(&format!("| `{kind}` |")), "{kind}");
    }
}
