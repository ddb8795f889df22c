//! Snapshots from Node, against the engine of Chrome DevTools.

use crate::support::*;
use serde_json::{Map, Value};

#[test]
fn every_object_is_as_in_devtools() {
    let folder = Folder::new();
    folder.node("programs/leaky.mjs", &["snapshot"]);
    let (ours, theirs) = (folder.objects("snapshot"), folder.devtools_objects("snapshot"));
    let wrong: Vec<_> =
        theirs.iter().filter(|(id, row)| ours[id] != **row).map(|(id, row)| (id, row, &ours[id])).collect();
    assert!(theirs.len() > 100_000 && wrong.is_empty(), "{}: {:#?}", wrong.len(), &wrong[..wrong.len().min(10)]);
    assert_eq!(number(&folder.report("snapshot")["bytes"]), theirs.values().map(|row| row.1).sum::<u64>());

    folder.heapstats(&["convert", "snapshot", "-o", "image"]);
    assert!(folder.objects("image") == ours);
    assert!(folder.read("snapshot").contains("secret-7-7"));
    assert!(!folder.heapstats(&["export", "--format", "heapsnapshot", "image"]).contains("secret-7-7"));
}

#[test]
fn a_leak_is_found_between_two_snapshots() {
    let folder = Folder::new();
    folder.node("programs/leaky.mjs", &["heap9", "heap10"]);
    let diff = folder.heapstats(&["diff", "heap9", "heap10"]);
    assert!(diff.lines().next().unwrap().contains(".service → .sessions → [items]: 1,000 more Session"), "{diff}");
    folder.run("touch", &["heap9"]);
    assert_eq!(named(&folder.json(&["heap10", "heap9"])["types"], "Session", "count"), 2000);
    folder.run("cp", &["heap10", "after"]);
    folder.run("cp", &["heap9", "before"]);
    folder.run("touch", &["-d", "1 hour ago", "after"]);
    assert_eq!(named(&folder.json(&["before", "after"])["types"], "Session", "count"), 2000);
}

#[test]
fn a_snapshot_reads_the_same_however_it_was_saved() {
    let folder = Folder::new();
    folder.run("node", &["-e", "v8.writeHeapSnapshot('plain')"]);
    let (text, report) = (folder.read("plain"), folder.heapstats(&["plain", "--json"]));
    let parsed: Map<String, Value> = serde_json::from_str(&text).unwrap();
    let pretty = serde_json::to_string_pretty(&Map::from_iter(parsed.into_iter().rev())).unwrap();
    let utf16 = |order: fn(u16) -> [u8; 2]| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(order));
    let forms = [
        format!("\u{feff}{text}").into(),
        pretty.replace('\n', "\r\n").into(),
        zstd::encode_all(text.as_bytes(), 1).unwrap(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for (index, bytes) in forms.into_iter().enumerate() {
        folder.write("other", bytes);
        assert!(folder.heapstats(&["other", "--json"]) == report, "form {index}");
    }
    assert!(folder.run("sh", &["-c", "gzip -1 < plain | \"$0\" - --json", HEAPSTATS]) == report);
    for tenth in 1..10 {
        folder.write("cut", &text.as_bytes()[..text.len() * tenth / 10]);
        folder.refuses(&["cut"], "truncated");
    }
}

#[test]
fn mistaken_files_are_named() {
    let folder = Folder::new();
    folder.run("node", &["--cpu-prof", "--cpu-prof-name=cpu", "--heap-prof", "--heap-prof-name=heap", "-e", "0"]);
    folder.write("profile", "JOB \"a\"\n");
    folder.write("json", "{\"name\": 1}");
    for (file, expected) in
        [("cpu", ".cpuprofile"), ("heap", ".heapprofile"), ("profile", ".hp profile"), ("json", "not a V8")]
    {
        folder.refuses(&[file], expected);
    }
}
