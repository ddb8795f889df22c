//! Every command says what a dump missed, with advice that fits the program.

use crate::outputs::image_with_facts;
use crate::support::*;
use heapstats_format::facts::{Facts, ForeignHeap, Language, Note};
use heapstats_format::{Catalog, Info, Object, ObjectId, Type, TypeId, Writer};

const GAP: &str = "4.0 KiB of the program's memory could not be read";

fn facts(note: Note) -> Facts {
    let mut facts = Facts::default();
    facts.notes.push(note);
    facts
}

/// `holed` is incomplete, and `whole` is a later dump with a harmless note.
fn two_dumps() -> Folder {
    let folder = Folder::new();
    folder.write("holed", image_with_facts(&["Thing"], 5, 1, &facts(Note::UnreadableMemory { bytes: 4096 })));
    folder.write("whole", image_with_facts(&["Thing"], 9, 2, &facts(Note::TypingFailed)));
    folder
}

/// The exit status, standard output and standard error of a command.
fn run(folder: &Folder, command: &str) -> (i32, String, String) {
    let output = folder.output(&Vec::from_iter(command.split(' ')));
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn check_passes_no_incomplete_dump() {
    let folder = two_dumps();
    for command in [
        "holed --max-total 1G",
        "holed --max-total 1",
        "holed whole --max-growth 1G",
        "whole holed --max-unreachable 0",
    ] {
        let (status, verdicts, errors) = run(&folder, &format!("check {command}"));
        assert_eq!((status, &*verdicts), (2, ""), "{command}");
        assert!(errors.contains(GAP) && errors.contains("holed is incomplete"), "{errors}");
    }
    let (status, verdicts, errors) = run(&folder, "check whole --max-total 1G");
    assert!(status == 0 && verdicts.starts_with("ok") && errors.contains("Reading the debug info failed"), "{errors}");
}

#[test]
fn check_passes_no_incomplete_dump_of_the_first_release() {
    let folder = Folder::new();
    let notes = vec!["The heap is corrupt, or was caught in a change: the header of a chunk is broken.".into()];
    let catalog = Catalog { info: Info { notes, ..Info::default() }, ..Catalog::default() };
    folder.write("old", Writer::new(Vec::new()).unwrap().finish(&catalog).unwrap());
    folder.heapstats(&["convert", "old", "-o", "converted"]);
    ["old", "converted"].iter().for_each(|dump| folder.refuses(&["check", dump, "--max-total=1G"], "is incomplete"));
}

#[test]
fn every_command_shows_the_note() {
    let folder = two_dumps();
    for command in ["holed", "holed whole", "why holed Thing", "diff holed whole"] {
        assert!(run(&folder, command).1.contains(GAP), "{command}");
        assert!(run(&folder, &format!("{command} --json")).1.contains(GAP), "{command} --json");
        assert!(run(&folder, &format!("{command} --json")).1.contains("\"incomplete\": true"), "{command} --json");
    }
    let formats = ["folded", "objects", "pprof", "heapsnapshot", "dot"]
        .map(|name| format!("export --format {name} holed -o {name}"));
    let others = ["why holed Absent", "convert holed -o copy", "view holed --html one", "view holed whole --html two"];
    for command in formats.iter().map(String::as_str).chain(others) {
        assert!(run(&folder, command).2.contains(GAP), "{command}");
    }
    assert!(folder.read("one").contains(GAP) && folder.read("two").contains(&format!("holed: {GAP}")));
    assert!(folder.heapstats(&["copy"]).contains(GAP));
    assert!(
        folder.read("retained.7.svg").contains("Incomplete dump.")
            && folder.read("diff.7.svg").contains("Incomplete dump.")
    );
}

#[test]
fn a_diff_says_which_dump_each_note_is_of() {
    let folder = two_dumps();
    let text = folder.heapstats(&["diff", "holed", "whole"]);
    assert!(text.contains(&format!("note: holed: {GAP}")) && text.contains("note: whole: Reading the debug"), "{text}");
    assert_eq!(folder.heapstats(&["diff", "holed", "holed"]).matches(&format!("note: both dumps: {GAP}")).count(), 1);
    let json = folder.json(&["diff", "holed", "whole"]);
    assert!(json["old_notes"].to_string().contains(GAP) && !json["new_notes"].to_string().contains(GAP));
}

#[test]
fn advice_fits_the_program() {
    let folder = Folder::new();
    let cases = [
        (Some(Language::Rust), None, "Cargo.toml"),
        (Some(Language::C), None, "with -g"),
        (None, None, "with -g"),
        (None, Some(ForeignHeap::Jvm), "jcmd"),
        (Some(Language::Rust), Some(ForeignHeap::V8), "writeHeapSnapshot"),
    ];
    for (language, foreign_heap, advice) in cases {
        let mut facts = facts(Note::NoDebugInfo { module: "app".into(), has_line_tables: false, is_wasm: false });
        facts.languages.extend(language);
        facts.foreign_heaps.extend(foreign_heap);
        folder.write("heap", image_with_facts(&["Thing"], 1, 1, &facts));
        let note = folder.report("heap")["notes"][0].to_string();
        assert!(note.contains(advice) && note.contains("Cargo") == advice.contains("Cargo"), "{note}");
    }
}

#[test]
fn only_what_no_collector_frees_is_a_leak() {
    let (folder, mut writer) = (Folder::new(), Writer::new(Vec::new()).unwrap());
    for (type_id, size) in [(0, 9 << 20), (1, 2 << 20)] {
        writer.object(Object { id: u64::from(type_id) << 32, size, type_id: TypeId(type_id), fill: None }, []).unwrap();
    }
    let mut facts = Facts::default();
    facts.collected.push(ObjectId(0)..ObjectId(1));
    let catalog = Catalog { types: vec![Type::named("Garbage"), Type::named("Lost")], ..Catalog::default() };
    folder.write("heap", writer.finish_with_facts(&catalog, &facts).unwrap());
    let findings = &folder.report("heap")["suspects"];
    assert_eq!((&findings[0]["kind"], &findings[0]["bytes"]), (&"garbage".into(), &(9 << 20).into()));
    assert_eq!((&findings[1]["kind"], &findings[1]["bytes"]), (&"leak".into(), &(2 << 20).into()));
    assert!(findings[1]["sentence"].as_str().unwrap().ends_with("1 × Lost") && findings[2].is_null(), "{findings}");
}

#[test]
fn a_root_is_not_taken_for_what_its_name_looks_like() {
    let folder = Folder::new();
    folder.write("heap", image_with_facts(&["shared by nobody"], 2000, 1, &Facts::default()));
    assert!(folder.heapstats(&["heap"]).contains("is held by shared by nobody"));
}

#[test]
fn verbose_logs_before_and_after_the_command() {
    let folder = two_dumps();
    for command in ["-v whole", "whole --verbose", "-v why whole Thing", "why -v whole Thing"] {
        let (status, _, log) = run(&folder, command);
        assert!(status == 0 && log.contains("whole has 9 objects"), "{command}: {log}");
    }
    assert_eq!(run(&folder, "why whole Thing").2, "");
}
