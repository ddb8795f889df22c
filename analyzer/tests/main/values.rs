//! The values of objects: they are right in each language, and appear only where they were asked for.

use crate::support::*;
use crate::{conformance, go, java, python, watch};
use heapstats_analyzer::{Heap, OpenOptions};
use heapstats_format::Image;
use serde_json::{Value, json};
use std::io::Read;
use std::process::Command;

/// A value that would be markup, or a command to a terminal.
const MOTTO: &str = "</script><b>größe\x1b[2J'\"";
/// Some of the data of the `tenants` programs: a field, a key, a name, an element and a duplicate.
const DATA: [&str; 5] = [SECRET, "initech", "Company 17", "of tenant-", "Mozilla/5.0"];

fn with_data(command: &mut Command) -> &mut Command {
    command.env("PASSWORD", SECRET).env("MOTTO", MOTTO).env("LC_ALL", "C.UTF-8")
}

/// Starts a `tenants` program, and dumps it with its values into the file `name`.
pub fn dump<'a>(folder: &'a Folder, command: &mut Command, name: &str) -> Running<'a> {
    let program = folder.start_command(with_data(command));
    folder.heapstats(&["dump", "--values", &program.child.id().to_string(), "-o", name]);
    program
}

#[track_caller]
fn assert_has_no_data(bytes: &[u8], what: &str) {
    assert_eq!(DATA.iter().find(|it| memchr::memmem::find(bytes, it.as_bytes()).is_some()), None, "in {what}");
}

fn has_values(folder: &Folder, image: &str) -> bool {
    let bytes = std::fs::read(folder.join(image)).unwrap();
    conformance::check(&bytes);
    let has_values = !Image::parse(&bytes).unwrap().values.is_empty();
    (!has_values).then(|| (assert_holds_none_of(&bytes, SECRET), assert_has_no_data(&bytes, image)));
    has_values
}

/// All lines of evidence in a `report`.
fn evidence(report: &Value) -> Vec<&str> {
    let findings = report["suspects"].as_array().unwrap().iter();
    findings.flat_map(|it| it["evidence"].as_array().unwrap()).map(|line| line.as_str().unwrap()).collect()
}

/// The field of the `shown` object that is called `name`.
fn field<'v>(shown: &'v Value, name: &str) -> &'v Value {
    let found = shown["fields"].as_array().unwrap().iter().find(|field| field["step"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {shown:#}"))
}

/// Follows the first finding about a `tenants` program to its large tenant, which must have these `more` values.
fn assert_leads_to_the_tenant(folder: &Folder, dump: &str, more: Value) {
    let report = folder.json(&[dump, "--values", "-o", "asked"]);
    let lines = evidence(&report);
    let largest = lines.iter().find(|line| line.contains("and the other 59 average") && line.contains("\"initech\""));
    let id = largest.unwrap_or_else(|| panic!("{lines:#?}")).split(": ").nth(1).unwrap().split(' ').next().unwrap();
    assert!(lines.iter().any(|line| line.contains("look like \"Mozilla/5.0 ")), "{lines:#?}");
    // A field that is named like a secret is shown only to one who asks for its object.
    assert!(!report.to_string().contains(SECRET), "{lines:#?}");

    let mut tenant = folder.json(&["show", dump, id]);
    if tenant["type"] == "entry" {
        tenant = folder.json(&["show", dump, field(&tenant, ".value")["id"].as_str().unwrap()]);
    }
    let (id, common) =
        (tenant["id"].as_str().unwrap(), json!({"name": "Company 17", "password": SECRET, "motto": MOTTO}));
    for (name, value) in common.as_object().unwrap().iter().chain(more.as_object().unwrap()) {
        assert_eq!(&field(&tenant, &format!(".{name}"))["value"], value, "{name}");
    }
    assert_eq!(tenant["key"], "\"initech\"");
    assert!((16_000_000..number(&tenant["retained"])).contains(&number(&field(&tenant, ".inbox")["retained"])));
    let text = folder.heapstats(&["show", dump, id]);
    assert!(text.contains(r#""</script><b>größe\u{1b}[2J'\"""#) && !text.contains('\x1b'), "{text}");

    let sql = "SELECT key_of(id) AS key, value FROM fields WHERE field = '.name' AND value LIKE 'Company %'";
    let rows = folder.json(&["query", dump, sql]);
    let key = |id| if id == 17 { "\"initech\"".into() } else { format!("\"tenant-{id}\"") };
    let is_there = |id| rows.as_array().unwrap().contains(&json!({"key": key(id), "value": format!("Company {id}")}));
    assert!(rows.as_array().unwrap().len() == 60 && (0..60).all(is_there), "{rows}");
}

/// Checks that no file which is made from `dump` has its values, unless they are asked for.
fn assert_files_have_no_data(folder: &Folder, dump: &str) {
    folder.heapstats(&["convert", dump, "-o", "converted"]);
    folder.heapstats(&["convert", dump, "--values", "-o", "whole"]);
    assert_eq!(["converted", "whole"].map(|image| has_values(folder, image)), [false, true]);
    std::fs::create_dir(folder.join("files")).unwrap();
    for format in ["folded", "pprof", "objects", "sqlite", "heapsnapshot"] {
        folder.heapstats(&["export", "--format", format, dump, "-o", &format!("files/{format}")]);
    }
    folder.heapstats(&["view", dump, "--html", "files/page.html"]);
    folder.heapstats(&[dump, "-o", "files"]);
    folder.heapstats(&["diff", "converted", dump, "-o", "files"]);
    let files = Vec::from_iter(std::fs::read_dir(folder.join("files")).unwrap().map(|it| it.unwrap().path()));
    assert!(files.len() >= 10, "{files:?}");
    for path in files {
        let mut bytes = std::fs::read(&path).unwrap();
        if path.ends_with("pprof") {
            flate2::read::GzDecoder::new(&*std::mem::take(&mut bytes)).read_to_end(&mut bytes).unwrap();
        }
        assert_has_no_data(&bytes, &path.display().to_string());
    }
}

/// Checks the `tenants` program that `command` starts. Its tenant has these `more` values.
fn check_image(folder: &Folder, command: &mut Command, more: Value) {
    dump(folder, command, "heap").dump_as("plain");
    assert_eq!(["plain", "heap"].map(|image| has_values(folder, image)), [false, true]);
    assert_leads_to_the_tenant(folder, "heap", more);
    // The values change nothing else.
    assert_eq!(findings(&folder.report("plain")), findings(&folder.report("heap")));
}

/// Checks a runtime's own dump of the `tenants` program.
fn check_runtime_dump(folder: &Folder, dump: &str, more: Value) {
    assert_leads_to_the_tenant(folder, dump, more.clone());
    assert_files_have_no_data(folder, dump);
    assert_leads_to_the_tenant(folder, "whole", more);
    for command in [&[dump, "--json"][..], &["why", dump, ".inbox"], &["check", dump, "--max-total", "1MiB"]] {
        assert_has_no_data(&folder.output(command).stdout, command[0]);
    }
}

fn numbers_and(more: Value) -> Value {
    let mut all = json!({"id": 17, "balance": -1017, "load": 17.25, "active": "true"});
    all.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    all
}

#[test]
fn in_rust() {
    let folder = Folder::new();
    folder.build("rustc", "tenants.rs", &["-g"]);
    check_image(
        &folder,
        &mut folder.command("./program", &[]),
        numbers_and(json!({"plan": "Paid", "plan.seats": 250})),
    );
    assert_files_have_no_data(&folder, "heap");
}

#[test]
fn in_c() {
    let folder = Folder::new();
    folder.build("gcc", "tenants.c", &["-g"]);
    check_image(&folder, &mut folder.command("./program", &[]), numbers_and(json!({"plan": "PAID", "mood": -2})));
}

#[test]
fn in_cpp() {
    for (compiler, library) in [("g++", "-std=c++17"), ("clang++", "-stdlib=libc++")] {
        let folder = Folder::new();
        folder.build(compiler, "tenants.cpp", &["-g", "-std=c++17", library]);
        check_image(&folder, &mut folder.command("./program", &[]), numbers_and(json!({"plan": "paid"})));
    }
}

#[test]
fn in_go() {
    let folder = Folder::new();
    go::build(&folder, "tenants", &[]);
    check_image(&folder, &mut folder.command("./tenants", &[]), numbers_and(json!({})));
}

#[test]
fn in_python() {
    let folder = Folder::new();
    let mut command = folder.command(python::python(), &[fixture("python/tenants.py").to_str().unwrap()]);
    check_image(&folder, &mut command, numbers_and(json!({"active": "True"})));
}

#[test]
fn in_node() {
    let folder = Folder::new();
    succeed(with_data(&mut folder.command("node", &[fixture("programs/tenants.mjs").to_str().unwrap(), "snapshot"])));
    check_runtime_dump(&folder, "snapshot", numbers_and(json!({})));
    // What its hidden class refers to is no field of an object.
    let id = folder.json(&["query", "snapshot", "SELECT id FROM objects WHERE type = 'Settings'"])[0]["id"].to_string();
    let text = folder.heapstats(&["show", "snapshot", &id]);
    assert!(
        text.contains("null") && text.contains("\"one and another, joined\"") && !text.contains("[items]"),
        "{text}"
    );
}

#[test]
fn in_java() {
    let folder = java::compiled("Tenants.java");
    let program = folder.start_command(with_data(&mut folder.command("java", &["-Xmx512m", "Tenants"])));
    folder.run("jcmd", &[&program.child.id().to_string(), "GC.heap_dump", folder.join("hprof").to_str().unwrap()]);
    check_runtime_dump(&folder, "hprof", numbers_and(json!({})));
}

#[test]
fn each_way_to_dump_has_values_only_on_request() {
    let folder = Folder::new();
    folder.build("gcc", "tenants.c", &["-g"]);
    let start = |options: &[&str]| {
        folder.start_command(with_data(&mut folder.command(HEAPSTATS, &[&["run"], options, &["./program"]].concat())))
    };
    let (mut asked, mut plain) = (start(&["--values"]), start(&[]));
    let (signalled, core, pid) = (asked.dump(), plain.core(), plain.child.id().to_string());
    assert!(!has_values(&folder, &plain.dump()) && !has_values(&folder, &asked.dump_from_outside()));
    folder.heapstats(&["dump", "--core", &core, "-o", "bare"]);
    folder.heapstats(&["dump", "--values", "--core", &core, "-o", "of-core"]);
    folder.heapstats(&["dump", "--values", "--fork", &pid, "-o", "of-fork"]);
    assert!(!has_values(&folder, "bare"));
    for image in [&signalled, "of-core", "of-fork"] {
        assert_leads_to_the_tenant(&folder, image, json!({"id": 17}));
    }
}

#[test]
fn a_watch_says_what_the_new_keys_look_like() {
    let folder = Folder::new();
    let program = folder.start_command(&mut folder.command(python::python(), &[&watch::script(), "dict"]));
    let pid = program.child.id().to_string();
    let answer = folder.json(&["watch", &pid, "--values", "--every", "700ms", "--for", "60s"]);
    assert!(answer["growing"][0]["evidence"].to_string().contains("the keys look like"), "{answer:#}");
}

#[test]
fn every_command_says_that_an_image_has_values_and_files_get_them_on_request() {
    let folder = Folder::new();
    folder.build("gcc", "tenants.c", &["-g"]);
    dump(&folder, &mut folder.command("./program", &[]), "heap").dump_as("plain");
    let id = folder.json(&["query", "heap", "SELECT id FROM fields WHERE value = 'Company 17'"])[0]["id"].to_string();
    let commands: [&[&str]; 9] = [
        &["heap"],
        &["diff", "plain", "heap"],
        &["why", "heap", "tenant"],
        &["show", "heap", &id],
        &["query", "heap", "SELECT 1"],
        &["check", "heap", "--max-total", "1GiB"],
        &["convert", "heap", "-o", "copy"],
        &["export", "--format", "folded", "heap"],
        &["view", "heap", "--html", "page.html"],
    ];
    for command in commands {
        let output = folder.output(command);
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.success() && said.contains("has values from the program's memory"),
            "{command:?}: {said}"
        );
    }
    for format in ["objects", "sqlite", "heapsnapshot"] {
        folder.heapstats(&["export", "--format", format, "--values", "heap", "-o", format]);
        assert!(memchr::memmem::find(&std::fs::read(folder.join(format)).unwrap(), b"initech").is_some(), "{format}");
        assert_eq!(folder.run("stat", &["--format=%a", format]), "600\n");
    }
    folder.refuses(&["export", "--format", "folded", "--values", "heap"], "--values needs --format objects");

    // Without values there is the structure, and the way to get them.
    let text = folder.heapstats(&["show", "plain", &id]);
    assert!(text.contains(".inbox") && text.contains("give --values to `heapstats dump`"), "{text}");
    folder.refuses(&["query", "plain", "SELECT * FROM fields"], "give --values");
    folder.refuses(&["show", "heap", "0x1"], "0x1");
}

#[test]
fn the_library_has_the_values_and_writes_them_only_on_request() {
    let folder = Folder::new();
    folder.build("gcc", "tenants.c", &["-g"]);
    dump(&folder, &mut folder.command("./program", &[]), "heap");
    let heap = Heap::open(folder.join("heap")).unwrap();
    let tenant = heap.objects().find(|object| object.key().as_deref() == Some("\"initech\"")).unwrap();
    let name = tenant.fields().find(|field| field.name() == Some(".name")).unwrap();
    assert_eq!(name.value(), Some(heapstats_analyzer::Value::text("Company 17")));
    for is_asked in [false, true] {
        let options = OpenOptions::new().values(is_asked);
        let (mut page, mut image) = (Vec::new(), Vec::new());
        heapstats_analyzer::Explorer::open(&[folder.join("heap")], &options).unwrap().write_page(&mut page).unwrap();
        options.read(folder.join("heap")).unwrap().write_image(&mut image).unwrap();
        folder.write("image", image);
        assert_eq!([memchr::memmem::find(&page, b"initech").is_some(), has_values(&folder, "image")], [is_asked; 2]);
    }
}
