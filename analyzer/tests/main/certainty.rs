//! Every output tells a type that is proved from one that is inferred.

use crate::sketch::Sketch;
use crate::support::*;
use heapstats_analyzer::{Certainty, Heap};
use serde_json::{Value, json};

const KIB: u64 = 1 << 10;

/// Writes an image with 10 proved keys, `inferred` more and as many values that are inferred, and one untyped block.
fn save(folder: &Folder, name: &str, inferred: u64) {
    let mut sketch = Sketch::new(7, inferred);
    let root = sketch.root("app::STORE", "static");
    let table = sketch.hang(root, "", "app::Table", 64);
    (0..10).for_each(|_| _ = sketch.hang(table, ".keys", "app::Key", KIB));
    for _ in 0..inferred {
        sketch.hang(table, ".keys", "app::Key?", KIB);
        sketch.hang(table, ".values", "app::Value?", 100 * KIB);
    }
    sketch.hang(table, ".extra", "", 48);
    let facts = sketch.facts_of("app::Value?");
    facts.is_lower_bound = true;
    facts.aliases.push("value_t".into());
    sketch.save(folder, name);
}

#[test]
fn proved_and_inferred_objects_of_one_name_share_a_row() {
    let folder = Folder::new();
    save(&folder, "heap", 30);
    let report = folder.report("heap");
    let columns =
        |row: &Value| json!(["name", "count", "certainty", "inferred_bytes", "lower_bound"].map(|key| &row[key]));
    let expected = [
        json!(["app::Value", 30, "inferred", 3000 * KIB, true]),
        json!(["app::Key", 40, "mixed", 30 * KIB, false]),
        json!(["app::Table", 1, "proved", 0, false]),
        json!(["48-byte block (app::STORE)", 1, "unknown", 0, false]),
    ];
    assert_eq!(Vec::from_iter(report["types"].as_array().unwrap().iter().map(columns)), expected);
    assert_eq!(
        (number(&report["inferred_bytes"]), &report["suspects"][0]["certainty"]),
        (3030 * KIB, &json!("inferred"))
    );

    folder.heapstats(&["convert", "heap", "-o", "copy"]);
    assert_eq!(folder.report("copy"), report);
    let [original, copy] = ["heap", "copy"].map(|name| Heap::open(folder.join(name)).unwrap());
    assert_eq!(original.facts(), copy.facts());
}

#[test]
fn sentences_and_tables_say_what_is_inferred() {
    let folder = Folder::new();
    save(&folder, "old", 10);
    save(&folder, "new", 30);
    let says = |arguments: &[&str], phrases: &[&str]| {
        let text = String::from_utf8(folder.output(arguments).stdout).unwrap();
        phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "{phrase}: {text}"));
        assert!(!text.contains("Table (inferred)"), "{text}");
    };
    says(&["new"], &["99% by inference", ".values: at least 30 × app::Value (inferred)\n"]);
    says(&["new"], &["at least 30  app::Value (inferred)\n", " 40  app::Key (partly inferred)\n", "(inferred)  at "]);
    says(&["diff", "old", "new"], &["20 more app::Value (inferred)\n", "+20  app::Key (partly inferred)\n"]);
    says(&["old", "new"], &["20 more app::Value (inferred)\n"]);
    says(&["why", "new", "value_t"], &["app::Value (inferred): at least 30 objects"]);
    says(&["check", "new", "--max-type", "value_t=1MiB"], &["OVER", "30 × app::Value (inferred)"]);
    says(&["view", "new", "--html", "page.html"], &[]);
    assert!(folder.read("page.html").contains(r#""kind":"inferred, at least so many""#));
    folder.refuses(&["why", "new", "value_"], "try one of: value_t");
}

#[test]
fn each_object_has_a_certainty_of_its_own() {
    let folder = Folder::new();
    save(&folder, "heap", 2);
    let truth = [&[Certainty::Proved; 11][..], &[Certainty::Inferred; 4], &[Certainty::Unknown]].concat();
    let heap = Heap::open(folder.join("heap")).unwrap();
    assert_eq!(Vec::from_iter(heap.objects().map(|object| object.certainty())), truth);
    assert_eq!(heap.find_types("value_t").unwrap()[0].aliases(), ["value_t"]);

    let table = folder.heapstats(&["export", "--format", "objects", "--certainty", "heap"]);
    let (others, last): (Vec<_>, Vec<_>) = table.lines().map(|line| line.rsplit_once(',').unwrap()).unzip();
    assert_eq!(last, Vec::from_iter(["certainty"].into_iter().chain(truth.iter().map(|it| it.keyword()))));
    assert_eq!(others, Vec::from_iter(folder.heapstats(&["export", "--format", "objects", "heap"]).lines()));
    folder.refuses(&["export", "--format", "folded", "--certainty", "heap"], "needs --format objects");
}
