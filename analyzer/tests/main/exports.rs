//! Each export, opened by the tool that it is for.

use crate::outputs::{HOSTILE_NAMES, image};
use crate::support::*;

#[test]
fn pprof_and_graphviz_show_the_names_and_sizes() {
    let folder = Folder::new();
    folder.write("heap", image(&HOSTILE_NAMES, 2, 0));
    folder.heapstats(&["export", "--format", "pprof", "heap", "-o", "profile"]);
    let top = folder.run("go", &["tool", "pprof", "-top", "-unit=B", "profile"]);
    assert!(top.contains("of 28000B total") && top.contains(HOSTILE_NAMES[10]) && top.contains("[u8; 4]"), "{top}");

    folder.heapstats(&["export", "--format", "dot", "heap", "-o", "graph"]);
    let svg = folder.run("dot", &["-Tsvg", "graph"]);
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let svg = roxmltree::Document::parse_with_options(&svg, options).unwrap();
    for name in [HOSTILE_NAMES[0], HOSTILE_NAMES[7]] {
        let texts = svg.descendants().filter(|node| node.has_tag_name("text"));
        assert_eq!(
            texts.filter(|node| node.text().is_some_and(|text| text.trim() == name)).count(),
            3,
            "{}",
            folder.read("graph")
        );
    }
}

#[test]
fn devtools_finds_the_same_retained_sizes_in_an_exported_snapshot() {
    let folder = Folder::new();
    folder.build("rustc", "typed.rs", &["-g"]);
    let dump = folder.start(&["./program"]).dump();
    folder.heapstats(&["export", "--format", "heapsnapshot", &dump, "-o", "snapshot"]);
    let [ours, theirs] = [folder.objects(&dump), folder.devtools_objects("snapshot")].map(|rows| {
        let mut sizes = Vec::from_iter(
            rows.into_values().map(|(_, shallow, retained)| (shallow, retained)).filter(|row| row.0 > 0),
        );
        sizes.sort_unstable();
        sizes
    });
    assert!(ours.len() > 5000 && ours == theirs);
}
