//! Closures, frames, greenlets and goroutines go by their function, and `why` finds them by it.

use crate::support::*;
use serde_json::Value;

/// The place in the fixture `file` of the first line that has `text`: `leaks.py:12`.
fn line_of(file: &str, text: &str) -> String {
    let index = std::fs::read_to_string(fixture(file)).unwrap().lines().position(|line| line.contains(text)).unwrap();
    format!("{}:{}", file.rsplit('/').next().unwrap(), index + 1)
}

/// Checks that the step or the type in the trace of `finding` that has `name` is at that `location`.
#[track_caller]
fn assert_at(finding: &Value, name: &str, location: &str) {
    let has_name = |step: &&Value| ["step", "type"].iter().any(|key| step[key].as_str().unwrap().contains(name));
    let found = finding["trace"].as_array().unwrap().iter().find(has_name).and_then(|step| step["location"].as_str());
    assert!(found.is_some_and(|found| found.ends_with(location)), "{name} at {location}: {finding:#}");
}

#[test]
fn python_s_closures_and_variables_have_their_lines() {
    let folder = Folder::new();
    let dump = folder.leak_in_python("closures").dump_from_outside();
    let report = folder.report(&dump);
    let finding = assert_first(&report, &["500 × closure __main__.subscribe.<locals>.on_change, in .page"]);
    assert_at(finding, "on_change", &line_of("python/leaks.py", "def on_change"));
    assert_at(finding, "KEPT", &line_of("python/leaks.py", "KEPT = []"));
    for subject in ["on_change", ".page"] {
        let text = folder.heapstats(&["why", &dump, subject]);
        assert!(text.contains("500 objects") && text.contains("__main__.KEPT"), "{subject}: {text}");
    }
    folder.refuses(&["why", &dump, "on_nothing"], "on_nothing");
}

#[test]
fn a_suspended_greenlet_owns_its_locals() {
    let folder = Folder::new();
    let report = folder.report(&folder.leak_in_python("greenlets").dump_from_outside());
    let finding = assert_first(&report, &["held by __main__.KEPT", "500 × greenlet in __main__.publish", ".report"]);
    assert_at(finding, "greenlet in", &line_of("python/leaks.py", "def publish"));
}

#[test]
fn the_interpreter_s_own_tables_have_names() {
    let folder = Folder::new();
    let report = folder.report(&folder.leak_in_python("at_exit").dump_from_outside());
    assert_first(&report, &["held by callbacks of atexit", "500 × method __main__.Report.close, in .__self__ → .rows"]);
    assert!(named(&report["roots"], "interned strings", "retained") > 100_000, "{:#}", report["roots"]);
}

#[test]
fn bytes_in_a_far_larger_block_have_spare_capacity() {
    let folder = Folder::new();
    let report = folder.report(&folder.leak_in_python("roomy").dump_from_outside());
    let spare = report["suspects"].as_array().unwrap().iter().find(|it| it["kind"] == "spare-capacity");
    let spare = number(&spare.unwrap_or_else(|| panic!("{:#?}", findings(&report)))["bytes"]);
    assert!(spare.abs_diff(500 * (20_000 - 24)) <= 500 * 32, "{spare}");
}

#[test]
fn go_s_closures_have_their_lines_and_its_goroutines_their_starter() {
    let folder = Folder::new();
    crate::go::build(&folder, "leaks", &[]);
    let report = |mistake| folder.report(&crate::go::start(&folder, "leaks", &[mistake]).dump_as(mistake));
    let closures = report("closures");
    let finding = assert_first(&closures, &["main.hooks", "500 × ", "main.subscribe.func1"]);
    assert_at(finding, "func1", &line_of("go/leaks/main.go", "hooks = append"));
    let sleepers = report("sleepers");
    let finding = assert_first(&sleepers, &["4,000 goroutines from main.sleepers in time.Sleep"]);
    assert_at(finding, "goroutines", &line_of("go/leaks/main.go", "go time.Sleep"));
    assert!(folder.heapstats(&["why", "sleepers", "main.sleepers"]).contains("goroutines from main.sleepers"));
}

#[test]
fn a_lambda_goes_by_the_function_that_has_it() {
    let folder = Folder::new();
    folder.build("g++", "leaks.cpp", &["-g"]);
    let dump = folder.start(&["./program", "lambdas"]).dump();
    assert_first(&folder.report(&dump), &["held by hooks", "2,000 × subscribe::{lambda}, in .page"]);
    assert!(folder.heapstats(&["why", &dump, "subscribe"]).contains("2,000 objects"));
}

#[test]
fn why_takes_a_generic_type_without_its_arguments_and_a_field_with_its_type() {
    let folder = Folder::new();
    let mut service = folder.start(&[&folder.build_package("leaks", ""), "channel"]);
    service.proceed();
    let dump = service.dump();
    let why = |subject| folder.heapstats(&["why", &dump, subject]);
    assert!(why("Chan").contains("Chan<leaks::AuditRecord"), "{}", why("Chan"));
    assert!(why("Service.index").contains("leaks::SERVICE"), "{}", why("Service.index"));
    folder.refuses(&["why", &dump, "Vec"], "Vec");
    folder.refuses(&["why", &dump, "AuditRecord.index"], "AuditRecord.index");
}

#[test]
fn in_node_a_class_outside_node_modules_is_the_user_s() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.join("node_modules/store")).unwrap();
    let library = "class Entry { constructor(value) { this.value = value; } }
        const entries = [];
        exports.put = (value) => entries.push(new Entry(value));";
    folder.write("node_modules/store/index.js", library);
    let program = "class Order { lines = new Array(2500).fill(0.5); }
        for (let count = 0; count < 1000; count++) require('store').put(new Order());
        require('v8').writeHeapSnapshot('heap');";
    folder.write("shop.js", program);
    folder.run("node", &["shop.js"]);
    assert_first(&folder.report("heap"), &["1,000 × Entry, with 1,000 × Order"]);
}
