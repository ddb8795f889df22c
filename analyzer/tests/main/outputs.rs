//! Reports, plots and exports of images that are made up for the purpose.

use crate::support::*;
use heapstats_format::*;
use std::collections::BTreeSet;

pub const HOSTILE_NAMES: [&str; 14] = [
    "</script><img src=x onerror=alert(1)>",
    "[u8; 4]",
    "ends in 42",
    "# comment",
    "kernel_[k]",
    "\x1b[2J\nline\u{202e}",
    "=cmd|' /C calc'!A0",
    "\"quoted\", with (unbalanced\\",
    "BEGIN_SAMPLE",
    "größe 大",
    "a::very::long::Name<WhichDiffersOnlyInTheMiddle1OfIt, AndThenGoesOnAndOnAndOn>",
    "a::very::long::Name<WhichDiffersOnlyInTheMiddle2OfIt, AndThenGoesOnAndOnAndOn>",
    "a",
    "a2",
];

/// Each name is a root, a label and a type with `copies` objects of 1,000 bytes.
pub fn image(names: &[&str], copies: u32, time_ms: u64) -> Vec<u8> {
    image_with_facts(names, copies, time_ms, &Facts::default())
}

pub fn image_with_facts(names: &[&str], copies: u32, time_ms: u64, facts: &Facts) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    let mut catalog =
        Catalog { info: Info { program: names[0].into(), pid: 7, time_ms, ..Info::default() }, ..Catalog::default() };
    for (index, &name) in (0..).zip(names) {
        let objects = index * copies..(index + 1) * copies;
        for id in objects.clone() {
            writer.object(Object { id: id.into(), size: 1000, type_id: TypeId(index), fill: None }, []).unwrap();
        }
        let edges = objects.map(|id| Edge { target: ObjectId(id), label: LabelId(index) }).collect();
        catalog.roots.push(Root { name: name.into(), kind: "static".into(), edges, ..Root::default() });
        catalog.types.push(Type::named(name));
        catalog.labels.push(Label::new(name, Strength::Owning));
    }
    writer.finish_with_facts(&catalog, facts).unwrap()
}

#[test]
fn names_stay_text_everywhere() {
    let folder = Folder::new();
    folder.write("heap", image(&HOSTILE_NAMES, 2, 0));
    let text = folder.heapstats(&["heap", "--top", "20"]);
    assert!(!text.contains(['\x1b', '\u{202e}']), "{text}");

    let svg = folder.read("retained.7.svg");
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let svg = roxmltree::Document::parse_with_options(&svg, options).unwrap();
    assert!(!svg.descendants().any(|node| node.has_tag_name("img")));
    let titles: Vec<_> =
        svg.descendants().filter(|node| node.has_tag_name("title")).filter_map(|node| node.text()).collect();
    assert_eq!(titles.iter().filter(|title| title.contains("(2,000 bytes")).count(), 3 * HOSTILE_NAMES.len());
    assert_eq!(titles.len(), 3 * HOSTILE_NAMES.len() + 1);
    assert!(titles.iter().any(|title| title.starts_with("kernel_[k]")));

    let profile = folder.read("sizes_per_type.7.hp");
    let bands: BTreeSet<_> = profile.lines().filter_map(|line| line.strip_suffix(" 2000")).collect();
    assert_eq!(bands.len(), HOSTILE_NAMES.len());
    for plot in ["sizes_per_type.7", "blocks_per_type.7"] {
        folder.run("hp2ps", &["-c", &format!("{plot}.hp")]);
        let drawn =
            folder.run("gs", &["-q", "-dBATCH", "-dNOPAUSE", "-sDEVICE=txtwrite", "-o", "-", &format!("{plot}.ps")]);
        assert!(drawn.contains("ends_in_42"), "{drawn}");
    }

    let table = folder.heapstats(&["export", "--format", "objects", "heap"]);
    let rows: Vec<_> = csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 2 * HOSTILE_NAMES.len());
    assert_eq!(rows[12], vec!["12", "'=cmd|' /C calc'!A0", "1000", "1000", ""]);
}

#[test]
fn a_series_is_ordered_by_time() {
    let folder = Folder::new();
    folder.write("dump.9", image(&["Early"], 1, 5_000));
    folder.write("dump.10", image(&["Late"], 3, 7_500));
    assert_eq!(folder.json(&["dump.10", "dump.9", "dump.10"])["bytes"], 3000);
    let samples = "BEGIN_SAMPLE 0.000\nEarly 1\nEND_SAMPLE 0.000\nBEGIN_SAMPLE 2.500\nLate 3\nEND_SAMPLE 2.500\n";
    assert!(folder.read("blocks_per_type.7.hp").ends_with(&format!("\"blocks\"\n{samples}")));
}

#[test]
fn the_output_is_the_same_for_any_number_of_threads() {
    let folder = Folder::new();
    let (mut random, mut writer) = (fastrand::Rng::with_seed(1), Writer::new(Vec::new()).unwrap());
    let mut edge = || Edge { target: ObjectId(random.u32(..300_000)), label: LabelId(random.u32(..5)) };
    for id in 0..300_000 {
        writer
            .object(Object { id, size: id % 90, type_id: TypeId(id as u32 % 2), fill: None }, [edge(), edge()])
            .unwrap();
    }
    let catalog = Catalog {
        types: vec![Type::default(), Type::named("Known")],
        labels: Strength::ALL.map(|strength| Label::new(format!(".{strength:?}"), strength)).into(),
        roots: (0..90).map(|n| Root { name: format!("root{n}"), edges: vec![edge()], ..Root::default() }).collect(),
        info: Info { pid: 7, ..Info::default() },
        ..Catalog::default()
    };
    folder.write("heap", writer.finish(&catalog).unwrap());
    let outputs = ["1", "2", "5"].map(|threads| {
        let report = folder.heapstats(&["heap", "--json", "--threads", threads]);
        [report, folder.read("retained.7.svg"), folder.read("sizes_per_type.7.hp")]
    });
    assert!(outputs[0] == outputs[1] && outputs[0] == outputs[2]);
}

#[test]
fn bad_files_are_named_as_what_they_are() {
    let (folder, good) = (Folder::new(), image(&["Thing"], 50, 0));
    let changed = |at: usize| [&good[..at], &[good[at] + 1], &good[at + 1..]].concat();
    let cases = [
        (good[..good.len() - 3].to_vec(), "truncated"),
        (changed(40), "corrupt"),
        (changed(8), "too new"),
        (b"hello, world".to_vec(), "not a heap"),
        (Vec::new(), "empty"),
    ];
    for (bytes, expected) in cases {
        folder.write("heap", bytes);
        folder.refuses(&["heap"], expected);
        assert_eq!(folder.names(), ["heap"]);
    }
    folder.refuses(&["absent"], "absent: cannot open");
    folder.refuses(&["."], "folder");
}

#[test]
fn an_image_that_does_not_fit_in_memory_says_so() {
    let (folder, mut writer) = (Folder::new(), Writer::new(Vec::new()).unwrap());
    for id in 0..10_000_000 {
        writer.object(Object { id, size: 8, type_id: TypeId(0), fill: None }, []).unwrap();
    }
    folder.write("heap", writer.finish(&Catalog { types: vec![Type::named("a")], ..Catalog::default() }).unwrap());
    folder.refuses_within(48, &["heap", "--threads", "1"], "out of memory, with no room for another");
    assert_eq!(folder.names(), ["heap"]);
}

#[test]
fn compressed_and_piped_images_read_the_same() {
    let folder = Folder::new();
    folder.write("heap", image(&["Thing"], 50_000, 0));
    folder.write("packed", zstd::encode_all(&*image(&["Thing"], 50_000, 0), 1).unwrap());
    let plain = folder.heapstats(&["heap"]);
    assert_eq!(folder.heapstats(&["packed"]), plain);
    assert_eq!(folder.run("sh", &["-c", "gzip < heap | \"$0\" -", HEAPSTATS]), plain);
    let script = "set -o pipefail; \"$0\" export --format objects heap | head -1";
    assert_eq!(folder.run("bash", &["-c", script, HEAPSTATS]), "id,type,shallow,retained,dominator\n");
}

#[test]
fn an_empty_heap_has_a_report_and_a_picture() {
    let folder = Folder::new();
    folder.write("heap", image(&["Thing"], 0, 0));
    assert_eq!(folder.report("heap")["objects"], 0);
    roxmltree::Document::parse(&folder.read("plots/retained.7.svg")).unwrap();
}
