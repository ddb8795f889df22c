//! Go, against what its runtime says of itself. `scripts/test-gos` runs these in every version.

use crate::support::*;
use regex::bytes::Regex;
use serde_json::Value;

/// What 2,000 of the zoo's sessions take, with their tokens.
const SESSIONS: u64 = 2000 * (32 + 208);
/// The bytes of each leak in `waste`.
const WASTED: u64 = 400 << 16;

/// Builds the package `fixtures/go/NAME` with the `go` command under test, into a program of that name.
pub fn build(folder: &Folder, name: &str, flags: &[&str]) {
    let installed = fixture("../target/go/bin/go").into();
    let mut go = folder.command(std::env::var_os("HEAPSTATS_TEST_GO").unwrap_or(installed), &["build"]);
    go.current_dir(fixture("go")).env("CC", "gcc").env("CGO_ENABLED", if name == "native" { "1" } else { "0" });
    succeed(go.args(flags).args(["-buildvcs=false", "-o"]).arg(folder.join(name)).arg(format!("./{name}")));
}

pub fn start<'a>(folder: &'a Folder, name: &str, arguments: &[&str]) -> Running<'a> {
    folder.start_command(&mut folder.command(format!("./{name}"), arguments))
}

/// The number that the `program` has printed after `name`.
fn figure(program: &Running, name: &str) -> u64 {
    program.claims.iter().find_map(|claim| claim.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

#[track_caller]
fn assert_near(found: u64, wanted: u64, percent: u64, context: impl std::fmt::Display) {
    assert!(found.abs_diff(wanted) <= wanted * percent / 100, "{found} for {wanted}: {context}");
}

/// The bytes of the objects in a report, as `HeapAlloc` counts them: without the stacks.
fn heap_bytes(report: &Value) -> u64 {
    number(&report["bytes"]) - named(&report["types"], "goroutine stack", "shallow")
}

/// The resident bytes of this `kind`.
fn resident(report: &Value, kind: &str) -> u64 {
    let parts = report["resident_map"]["parts"].as_array().unwrap().iter();
    parts.filter(|part| part["kind"] == kind).map(|part| number(&part["bytes"])).sum()
}

/// Checks that a finding has the zoo's goroutines that wait to send, with their stacks.
fn assert_names_the_senders(report: &Value) {
    let words = "is held by 100 goroutines in main.fetch, blocked on a channel send, in [being sent]";
    let position = findings(report).iter().position(|finding| finding.contains(words));
    let finding = &report["suspects"][position.unwrap_or_else(|| panic!("{:#?}", findings(report)))];
    assert_eq!((number(&finding["bytes"]), number(&finding["count"])), (100 * 65_536, 100));
    let bytes = number(&finding["trace"][0]["bytes"]);
    assert!((100 * (65_536 + 2048)..100 * (65_536 + 10_000)).contains(&bytes), "{bytes}");
}

/// The 24 of a zoo that Go 1.24 has built.
fn minor_version(folder: &Folder) -> u32 {
    let version = folder.run("grep", &["-aoEm1", r"go1\.[0-9]+", "zoo"]);
    version.lines().next().unwrap()["go1.".len()..].parse().unwrap()
}

/// Whether the zoo's debug info names what a closure has captured.
fn describes_closures(folder: &Folder) -> bool {
    minor_version(folder) >= 23
}

fn folded(folder: &Folder, dump: &str) -> String {
    folder.heapstats(&["export", "--format", "folded", "--top", "1000", dump])
}

#[test]
fn sizes_equal_the_runtimes_own() {
    let folder = Folder::new();
    for flags in [&[][..], &["-buildmode=pie"]] {
        build(&folder, "zoo", flags);
        let mut zoo = start(&folder, "zoo", &[SECRET]);
        let dump = zoo.dump_from_outside();
        zoo.proceed();
        assert_holds_none_of(&std::fs::read(folder.join(&dump)).unwrap(), SECRET);
        let report = folder.json(&[&dump, "--top", "1000"]);
        let live = heap_bytes(&report) - number(&report["unreachable_bytes"]);
        assert_near(live, figure(&zoo, "heap"), 1, "the live heap");
        let percent = if describes_closures(&folder) { 99 } else { 95 };
        assert!(number(&report["typed_bytes"]) > live / 100 * percent, "{}", report["types"]);

        let freed: Vec<_> = zoo.claims.iter().filter_map(|it| it.strip_prefix("freed ")?.rsplit_once(' ')).collect();
        assert!(freed.len() > 20);
        for (name, bytes) in freed {
            assert_near(named(&report["roots"], name, "retained"), bytes.parse().unwrap(), 1, name);
        }
    }
}

#[test]
fn paths_are_in_gos_words() {
    let folder = Folder::new();
    build(&folder, "zoo", &[]);
    let mut zoo = start(&folder, "zoo", &[SECRET]);
    let captured = if describes_closures(&folder) { ".captured" } else { "" };
    let mut paths: Vec<Vec<&str>> = vec![
        vec!["main.byName;", "map[string]*main.Session", "[values]", "main.Session"],
        vec!["main.byKey;", "[keys]", "main.Session"],
        vec!["main.wide;", "[values]", ".session", "main.Session"],
        vec!["main.rows;", "[]main.Row", "[items].cells[items]", "main.Session"],
        vec!["main.huge;", ".rows[items].cells[items]", "main.Session"],
        vec!["main.anything;", "[items]", "main.Session", ".token"],
        vec!["main.closers;", "[items]", "main.Session"],
        vec!["main.queue;", "[buffered]", "main.Session"],
        vec!["main.callbacks;", "closure main.counter.func1", captured],
        vec!["main.methods;", "method value main.(*Session).Close", "main.Session"],
        vec!["main.concurrent;", "sync.Map", "main.Session"],
        vec!["main.scope;", "context.valueCtx", "main.Session"],
        vec!["main.current;", "main.Session"],
        vec!["main.boxed;", "main.Session"],
        vec!["main.tree;", "main.Tree[*main.Session]", ".value", "main.Session"],
        vec!["main.linked;", "main.Session"],
        vec!["main.registry;", ".entries", "[values]", "main.Session"],
        vec!["local in main.main", "main.Session"],
        vec!["goroutines in main.work, blocked on a mutex;", ".backlog", "main.Session"],
        vec!["goroutines in main.postpone, blocked in a select;"],
        vec!["timers;", "closure main.startGoroutines.func1"],
        vec!["finalizers;", ".value", "main.Session"],
    ];
    paths.extend((minor_version(&folder) >= 24).then(|| vec!["cleanups;"]));
    folder.heapstats(&["dump", "--core", &zoo.core(), "-o", "from-core"]);
    for dump in [zoo.dump_from_outside(), "from-core".into()] {
        let folded = folded(&folder, &dump);
        let missing: Vec<_> = paths.iter().filter(|path| bytes_below(&folded, path) < SESSIONS * 4 / 5).collect();
        assert!(missing.is_empty(), "{missing:?} in {dump}:\n{folded}");
        // Only a field of each account is pointed at.
        assert_eq!(bytes_below(&folded, &["main.interior;", ";main.Account;.history"]), 2000 * 208);
        assert_names_the_senders(&folder.report(&dump));
    }
    zoo.proceed();
    let dump = zoo.dump_from_outside();
    let (report, folded) = (folder.json(&[&dump, "--top", "1000"]), folded(&folder, &dump));
    assert!(named(&report["roots"], "main.pool", "retained") >= SESSIONS, "{}", report["shared"]);
    assert!(bytes_below(&folded, &["main.pool;", "sync.Pool", "main.Session"]) >= SESSIONS, "{folded}");
}

#[test]
fn a_stripped_program_has_sizes_goroutines_and_some_types() {
    let folder = Folder::new();
    for (flags, root) in [("-ldflags=-s -w", "variable at 0x"), ("-ldflags=-w", "main.closers;")] {
        build(&folder, "zoo", &[flags]);
        let zoo = start(&folder, "zoo", &[SECRET]);
        let dump = zoo.dump_from_outside();
        let (report, folded) = (folder.report(&dump), folded(&folder, &dump));
        assert_near(heap_bytes(&report) - number(&report["unreachable_bytes"]), figure(&zoo, "heap"), 1, flags);
        assert_names_the_senders(&report);
        assert!(report["notes"].to_string().contains("-ldflags"), "{report}");
        let paths = [[root, "[]main.Closer", "main.Session"], ["", "[values]", ".token"]];
        assert!(paths.iter().all(|path| bytes_below(&folded, path) >= SESSIONS * 4 / 5), "{folded}");
    }
}

#[test]
fn a_collection_in_progress_changes_nothing() {
    let folder = Folder::new();
    build(&folder, "busy", &[]);
    let busy = folder.start_command(folder.command("nice", &["./busy"]).env("GOMAXPROCS", "2"));
    let pid = busy.child.id().to_string();
    let ways: [&[&str]; 3] = [&["-o", "first"], &["-o", "second"], &["-o", "forked", "--fork"]];
    ways.iter().for_each(|way| _ = folder.heapstats(&[&["dump", &pid], *way].concat()));
    drop(busy);
    let growth = folder.json(&["diff", "first", "second"])["growth"].clone();
    assert!(
        growth.as_array().unwrap().iter().all(|it| !it["sentence"].to_string().contains("unreachable")),
        "{growth}"
    );
    folder.heapstats(&["check", "first", "second", "--max-unreachable", "1KiB", "--max-growth", "1MiB"]);
    for way in ways {
        let report = folder.report(way[1]);
        assert_eq!(named(&report["roots"], "main.kept", "retained"), ((1 << 16) - 1) * (48 + 24));
        let roots = report["roots"].as_array().unwrap().iter();
        let goroutines = roots.filter(|root| root["name"].as_str().unwrap().starts_with("goroutines in main."));
        let held: u64 = goroutines.map(|root| number(&root["retained"])).sum();
        assert!(held + number(&report["shared_bytes"]) >= 3 * ((1 << 14) - 1) * (48 + 24), "{report}");
        assert!(!findings(&report).iter().any(|it| it.contains("leak")), "{report}");
        assert_eq!(report["garbage_bytes"], report["unreachable_bytes"]);
    }
}

#[test]
fn waste_is_named() {
    let folder = Folder::new();
    build(&folder, "waste", &[]);
    let cases = [
        ("substrings", "pinned-buffers", "[items].id: 400 × string"),
        ("subslices", "pinned-buffers", "[items].header: 400 × []byte"),
        ("duplicates", "duplicates", "[items].country"),
        ("capacity", "spare-capacity", "[items].events"),
        ("emptied", "spare-capacity", "main.index"),
        ("pinned", "free-memory", "main.Ticket"),
    ];
    for (way, kind, words) in cases {
        let report = folder.report(&start(&folder, "waste", &[way]).dump_from_outside());
        let finding = report["suspects"].as_array().unwrap().iter().find(|finding| finding["kind"] == kind);
        let finding = finding.filter(|it| it["sentence"].as_str().unwrap().contains(words));
        let finding = finding.unwrap_or_else(|| panic!("{way}: {:#?}", findings(&report)));
        assert_near(number(&finding["bytes"]), WASTED, if way == "emptied" { 50 } else { 10 }, finding);
    }
}

#[test]
fn garbage_idle_spans_and_stacks_equal_the_runtimes_figures() {
    let folder = Folder::new();
    build(&folder, "waste", &[]);
    for way in ["garbage", "idle", "stacks"] {
        let program = start(&folder, "waste", &[way]);
        let report = folder.report(&program.dump_from_outside());
        let (found, wanted) = match way {
            "garbage" => (number(&report["unreachable_bytes"]), figure(&program, "heap")),
            "idle" => (resident(&report, "free-returnable"), figure(&program, "idle")),
            _ => (named(&report["types"], "goroutine stack", "shallow"), figure(&program, "stacks")),
        };
        assert_near(found, wanted, 5, &report);
        assert!(findings(&report)[0].contains(if way == "stacks" {
            "200 goroutines in main.recurse"
        } else if way == "idle" {
            "debug.FreeOSMemory()"
        } else {
            way
        }));
        assert!(!findings(&report).iter().any(|it| it.contains("leak")), "{report}");
    }
}

#[test]
fn a_diff_counts_the_new_goroutines() {
    let folder = Folder::new();
    build(&folder, "waste", &[]);
    let mut program = start(&folder, "waste", &["stacks"]);
    std::fs::rename(folder.join(program.dump_from_outside()), folder.join("before")).unwrap();
    program.proceed();
    let diff = folder.heapstats(&["diff", "before", &program.dump_from_outside()]);
    assert!(
        diff.starts_with("+25 MiB held by 200 more goroutines in main.recurse, blocked in an empty select"),
        "{diff}"
    );
}

#[test]
fn the_memory_of_cgo_is_in_the_same_graph() {
    let folder = Folder::new();
    build(&folder, "native", &[]);
    let dump = start(&folder, "native", &[]).dump_from_outside();
    let (report, folded) = (folder.report(&dump), folded(&folder, &dump));
    let held = [
        (&["main.store;", ".journal", ".entries", "entry"][..], 4000 * 1008),
        (&["c_entries;", "entry"], 2000 * 1008),
        (&["main.images;", ".pixels"], 300 * 10_000),
        (&["cgo.handles;", "main.Listener", ".state"], 300 * 8192),
        (&["main.mapped;"], 6 << 20),
    ];
    for (path, bytes) in held {
        assert_near(bytes_below(&folded, path), bytes, 2, format!("{path:?} in\n{folded}"));
    }
    let leak = report["suspects"].as_array().unwrap().iter().find(|finding| finding["kind"] == "leak");
    assert_near(number(&leak.unwrap()["bytes"]), 1000 * 5001, 2, &report);
}

#[test]
fn under_run_the_dump_signal_does_not_end_the_program() {
    let folder = Folder::new();
    build(&folder, "native", &[]);
    let mut program = folder.start(&["./native"]);
    for _ in 0..2 {
        assert!(named(&folder.report(&program.dump())["roots"], "main.store", "retained") > 4000 * 1008);
    }
    program.finish();
}

#[test]
fn the_dump_signal_does_not_end_a_program_behind_a_script() {
    let folder = Folder::new();
    build(&folder, "native", &[]);
    let mut program = folder.start(&["sh", "-c", "exec ./native"]);
    for dump in [program.dump(), program.dump_from_outside()] {
        assert!(named(&folder.report(&dump)["roots"], "main.store", "retained") > 4000 * 1008);
    }
    program.finish();
}

#[test]
fn an_older_release_is_refused_and_a_newer_one_gets_a_note() {
    let folder = Folder::new();
    build(&folder, "waste", &[]);
    let (program, version) = (std::fs::read(folder.join("waste")).unwrap(), Regex::new(r"go1\.2\d").unwrap());
    let start_as = |release: &[u8]| {
        folder.write("waste", version.replace_all(&program, release));
        start(&folder, "waste", &["garbage"])
    };
    folder.refuses(&["dump", &start_as(b"go1.21").child.id().to_string()], "use Go 1.22");
    let report = folder.report(&start_as(b"go1.99").dump_from_outside());
    assert!(report["notes"].to_string().contains("This is go1.99"), "{report}");
}

#[test]
fn small_objects_that_were_never_touched_are_not_resident() {
    let folder = Folder::new();
    build(&folder, "waste", &[]);
    let program = folder.start_command(folder.command("./waste", &["untouched"]).env("GODEBUG", "disablethp=1"));
    let status = std::fs::read_to_string(format!("/proc/{}/status", program.child.id())).unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB")).unwrap();
    let in_ram = kibibytes.trim().parse::<u64>().unwrap() << 10;
    let report = folder.report(&program.dump_from_outside());
    assert!(heap_bytes(&report) > 3 * in_ram, "{in_ram}");
    assert!(sum(&report["suspects"], "bytes") < in_ram, "{in_ram}: {:#?}", findings(&report));
    assert_near(sum(&report["untouched"], "bytes"), 50_000 * 2048, 5, &report["untouched"]);
}
