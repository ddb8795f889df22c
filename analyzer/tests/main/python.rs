//! CPython, against what the interpreter says of itself. `scripts/test-pythons` runs these in every version.

use crate::support::{
    Folder, HEAPSTATS, Running, SECRET, assert_holds_none_of, bytes_below, findings, fixture, named, number,
};
use heapstats_format::{Chunk, Image, Strength};
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};

/// The interpreter under test, which has numpy and its own headers.
pub fn python() -> String {
    std::env::var("HEAPSTATS_TEST_PYTHON").unwrap_or("/usr/bin/python3".into())
}

fn start<'a>(folder: &'a Folder, script: &str, arguments: &[&str]) -> Running<'a> {
    folder.start_command(folder.command(python(), &[]).arg(fixture(&format!("python/{script}"))).args(arguments))
}

fn start_code<'a>(folder: &'a Folder, code: &str) -> Running<'a> {
    folder.write("app.py", code);
    folder.start_command(&mut folder.command(python(), &["app.py"]))
}

/// What the interpreter's `sysconfig` has under `name`.
fn config(folder: &Folder, name: &str) -> String {
    let code = format!("import sysconfig; print(sysconfig.get_config_var('{name}'))");
    folder.run(&python(), &["-c", &code]).trim().into()
}

/// The objects of an image, in order of address.
struct Graph {
    starts: Vec<u64>,
    sizes: Vec<u64>,
    types: Vec<String>,
    /// What each object holds, with the name of each edge.
    edges: Vec<Vec<(usize, String)>>,
}

impl Graph {
    fn read(bytes: &[u8]) -> Self {
        let (image, mut chunk) = (Image::parse(bytes).unwrap(), Chunk::default());
        let mut graph = Self { starts: Vec::new(), sizes: Vec::new(), types: Vec::new(), edges: Vec::new() };
        for encoded in &image.chunks {
            encoded.decode(&mut chunk).unwrap();
            graph.starts.extend(&chunk.ids);
            graph.sizes.extend(&chunk.sizes);
            graph.types.extend(chunk.types.iter().map(|&id| image.catalog.types[id as usize].name.clone()));
            let mut edges = chunk.targets.iter().zip(chunk.labels.iter().map(|&id| &image.catalog.labels[id as usize]));
            for &degree in &chunk.degrees {
                let holding =
                    edges.by_ref().take(degree as usize).filter(|(_, label)| label.strength < Strength::Guessed);
                graph.edges.push(holding.map(|(&target, label)| (target as usize, label.name.clone())).collect());
            }
        }
        // Mappings follow the blocks.
        graph.starts.truncate(1 + graph.starts.windows(2).take_while(|pair| pair[0] < pair[1]).count());
        graph
    }

    /// The object whose `id()` is `address`, unless it is in the interpreter's own data.
    fn at(&self, address: u64) -> Option<usize> {
        let position = self.starts.partition_point(|&start| start <= address).checked_sub(1)?;
        (address - self.starts[position] < self.sizes[position]).then_some(position)
    }
}

/// The variables of `zoo.py` that alone hold what they hold.
const DROPPED: [&str; 16] = [
    "DICTIONARIES",
    "SLOTTED",
    "KEYED",
    "UNIQUE",
    "QUEUE",
    "ORDERED",
    "BATCH",
    "ROWS",
    "POINTS",
    "BUFFER",
    "CLOSURE",
    "GENERATOR",
    "ERROR",
    "cached",
    "with_default",
    "Registry",
];

#[test]
fn classes_references_and_sizes_equal_the_interpreters_own() {
    assert_as_in_the_interpreter(&[], 0);
}

#[test]
fn an_interpreter_in_development_mode_is_read_as_well() {
    assert_as_in_the_interpreter(&["-X", "dev"], 16);
}

/// The class in the `name` of a type, which may go on with a function. A closure is a function to Python.
fn class_of(name: &str) -> &str {
    Some(name.split(' ').next().unwrap()).filter(|&class| class != "closure").unwrap_or("function")
}

/// Compares a dump of `zoo.py` with what an interpreter that has these `options` says itself.
///
/// Each of its blocks starts with a `header` of so many bytes, which are no part of the object's size.
fn assert_as_in_the_interpreter(options: &[&str], header: u64) {
    let folder = Folder::new();
    let mut command = folder.command(python(), options);
    if header > 0 {
        // It would take the place of the allocator that has the headers.
        command.env_remove("PYTHONMALLOC");
    }
    let mut zoo = folder.start_command(command.arg(fixture("python/zoo.py")).arg(SECRET).args(DROPPED));
    let dump = zoo.dump_from_outside();
    zoo.proceed();
    let truth: Value = serde_json::from_str(&folder.read("truth.json")).unwrap();
    let (report, bytes) = (folder.report(&dump), std::fs::read(folder.join(&dump)).unwrap());
    assert_holds_none_of(&bytes, SECRET);
    assert_holds_none_of(&bytes, &SECRET.replace('-', "_"));

    let (graph, mut counts, mut wrong) = (Graph::read(&bytes), HashMap::<&str, u64>::new(), BTreeSet::new());
    for object in truth["objects"].as_array().unwrap() {
        let class = object[1].as_str().unwrap();
        // The interpreter's own data has a few objects, and is no part of the heap.
        let Some(position) = graph.at(number(&object[0]) - header) else { continue };
        *counts.entry(class).or_default() += 1;
        let name = &graph.types[position];
        // A generator has its function after its class. C's classes may leave out their modules.
        if !class.ends_with(class_of(name)) || name.is_empty() {
            wrong.insert(format!("a {class} is called {name:?}"));
        }
        let referents: BTreeSet<_> =
            object[2].as_array().unwrap().iter().filter_map(|id| graph.at(number(id) - header)).collect();
        let edges = &graph.edges[position];
        // These show the collector what a block of theirs refers to, and not that block.
        let is_indirect = ["functools._lru_cache_wrapper", "PyCapsule"].contains(&class);
        for &missing in referents.iter().filter(|&&it| it != position && !edges.iter().any(|(target, _)| *target == it))
        {
            wrong.extend((!is_indirect).then(|| format!("a {class} lacks an edge to a {}", graph.types[missing])));
        }
        // The collector is not told of keys that are strings, and is told of the other fields by C code of any quality.
        let is_exact =
            class.starts_with("__main__.") || ["list", "tuple", "set", "collections.deque", "cell"].contains(&class);
        for (extra, step) in
            edges.iter().filter(|(target, step)| is_exact && !step.is_empty() && !referents.contains(target))
        {
            wrong.insert(format!("a {class} has an edge {step} too many, to a {}", graph.types[*extra]));
        }
    }
    for class in
        ["__main__.Session", "__main__.Slotted", "__main__.Row", "list", "function", "set", "module", "_asyncio.Task"]
    {
        let found = graph
            .types
            .iter()
            .filter(|name| *name == class || class == "function" && name.starts_with("closure "))
            .count() as u64;
        wrong.extend((found != counts[class]).then(|| format!("{found} of {} {class}", counts[class])));
    }
    for name in DROPPED {
        let (found, freed) =
            (named(&report["roots"], &format!("__main__.{name}"), "retained"), number(&truth["freed"][name]));
        wrong
            .extend((found.abs_diff(freed) > freed / 50).then(|| format!("{name} retains {found}, and frees {freed}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn paths_are_in_pythons_words() {
    let folder = Folder::new();
    let zoo = start(&folder, "zoo.py", &[SECRET]);
    folder.heapstats(&["dump", "--core", &zoo.core(), "-o", "from-core"]);
    for dump in [zoo.dump_from_outside(), "from-core".into()] {
        let folded = folder.heapstats(&["export", "--format", "folded", "--top", "1000", &dump]);
        let paths: [&[&str]; 15] = [
            &["__main__.SESSIONS;", "[values]", ".token"],
            &["__main__.DICTIONARIES;", "[items]", ".token"],
            &["__main__.SLOTTED;", ".payload"],
            &["__main__.KEYED;", "[keys]"],
            &["__main__.POINTS;", ".label"],
            &["__main__.Registry;", ".entries"],
            &["__main__.CLOSURE;", ".captured"],
            &["__main__.with_default;", ".memo"],
            &["__main__.cached;"],
            &["generator __main__.produce", ".pending"],
            &["coroutine __main__.fetch", ".body"],
            &["__main__.ERROR;", ".context"],
            &["backlog in __main__.work (thread"],
            &["__main__.QUEUE;", "[items]"],
            &["unreachable", "list"],
        ];
        // Each has 2,000 strings of 80 characters or so.
        let missing: Vec<_> = paths.iter().filter(|path| bytes_below(&folded, path) < 160_000).collect();
        let own: Vec<_> = folded.lines().filter(|line| line.contains("__main__")).collect();
        assert!(missing.is_empty(), "{missing:?} in {dump}:\n{}", own.join("\n"));
        assert!(bytes_below(&folded, &["__main__.RECORDS;", "[attributes]"]) > 16_000);
        assert_eq!(bytes_below(&folded, &["__main__.WEAK;", "__main__.Session"]), 0);
    }
}

#[test]
fn a_cycle_that_waits_for_the_collector_is_no_leak() {
    let folder = Folder::new();
    let code = "import gc\ngc.disable()\nfor n in range(3000):\n a = [bytes(10_000)]; a.append(a)\nprint('ready', flush=True); input()";
    let report = folder.report(&start_code(&folder, code).dump_from_outside());
    assert!(number(&report["unreachable_bytes"]) > 29_000_000, "{report}");
    assert!(!findings(&report).iter().any(|it| it.contains("leak") || it.contains("Py_DECREF")), "{report}");
}

#[test]
fn native_memory_is_in_the_same_graph() {
    let folder = Folder::new();
    let (source, include) = (fixture("python/holder.c"), format!("-I{}", config(&folder, "INCLUDEPY")));
    folder.run("gcc", &["-g", "-O2", "-shared", "-fPIC", &include, source.to_str().unwrap(), "-o", "holder.so"]);
    let dump = start(&folder, "native.py", &[]).dump_from_outside();
    let (report, folded) = (folder.report(&dump), folder.heapstats(&["export", "--format", "folded", &dump]));
    let held = [
        (&["__main__.JOURNAL;", ".entries", "entry"][..], 4000 * 1008),
        (&["subscribers;", "__main__.Listener", ".state"], 300 * 10_033),
        (&["__main__.FRAMES;"], 6_000_000),
        (&["__main__.VIEW;"], 4_000_000),
        (&["__main__.BOXED;"], 1000 * 1041),
        (&["__main__.MAPPED;"], 5 << 20),
    ];
    for (path, bytes) in held {
        let found = bytes_below(&folded, path);
        assert!(found.abs_diff(bytes) < bytes / 50, "{path:?} has {found} of {bytes}:\n{folded:.5000}");
    }
    let first = &report["suspects"][0];
    assert_eq!(first["kind"], "lost-references", "{report}");
    assert!(findings(&report)[0].contains("__main__.Reply") && number(&first["count"]) >= 995, "{first}");
}

#[test]
fn an_embedded_interpreter_is_read() {
    let folder = Folder::new();
    let [include, libraries, version] = ["INCLUDEPY", "LIBDIR", "LDVERSION"].map(|name| config(&folder, name));
    let flags = [
        format!("-I{include}"),
        format!("-L{libraries}"),
        format!("-Wl,-rpath,{libraries}"),
        format!("-lpython{version}"),
    ];
    let mut compile = folder.command("gcc", &["-s", "-o", "server", fixture("python/embedder.c").to_str().unwrap()]);
    crate::support::succeed(compile.args(flags));
    let code = "KEPT = [b'%5000d' % n for n in range(4000)]; print('ready', flush=True); input()";
    let server = folder.start_command(&mut folder.command("./server", &[code]));
    let report = folder.report(&server.dump_from_outside());
    assert!(findings(&report)[0].contains("__main__.KEPT → list → [items]: 4,000 × bytes"), "{report}");
}

#[test]
fn a_diff_under_run_names_what_grew_and_not_the_traffic() {
    let folder = Folder::new();
    let code = "import collections, os
class Entry:
    def __init__(self): self.body = os.urandom(300).hex()
RECENT, HISTORY = collections.deque(maxlen=20_000), {}
while True:
    RECENT.extend(Entry() for _ in range(30_000))
    HISTORY.update((os.urandom(8), Entry()) for _ in range(10_000))
    print('ready', flush=True); input()
";
    folder.write("app.py", code);
    let mut app = folder.start_command(&mut folder.command(HEAPSTATS, &["run", &python(), "app.py"]));
    let before = app.dump();
    app.proceed();
    let diff = folder.heapstats(&["diff", &before, &app.dump()]);
    let first = diff.lines().find(|line| line.contains("__main__.")).unwrap_or_default();
    assert!(first.contains("__main__.HISTORY") && !first.contains("made in"), "{diff}");
}

#[test]
fn a_heap_of_many_arenas_or_segments_is_whole() {
    let folder = Folder::new();
    let code = "LARGE = [bytes(20_000) for _ in range(4000)]; SMALL = [b'%400d' % n for n in range(100_000)]";
    let report = folder
        .report(&start_code(&folder, &format!("{code}; print('ready', flush=True); input()")).dump_from_outside());
    // With its place in the list.
    let overhead = 8 + folder.run(&python(), &["-c", "print(b''.__sizeof__())"]).trim().parse::<u64>().unwrap();
    for (name, bytes) in
        [("__main__.LARGE", 4000 * (20_000 + overhead)), ("__main__.SMALL", 100_000 * (400 + overhead))]
    {
        assert!(named(&report["roots"], name, "retained").abs_diff(bytes) < bytes / 50, "{report}");
    }
}

#[test]
fn duplicates_and_pinned_pools_are_named() {
    let folder = Folder::new();
    let code =
        "COUNTRIES = [('Liechtenstein' * 30).upper() for _ in range(60_000)]\nprint('ready', flush=True); input()";
    let report = folder.report(&start_code(&folder, code).dump_from_outside());
    assert!(findings(&report).iter().any(|it| it.contains("duplicates in __main__.COUNTRIES")), "{report}");

    let code = "SURVIVORS = [b'%300d' % n for n in range(300_000)][::12]\nprint('ready', flush=True); input()";
    let report = folder.report(&start_code(&folder, code).dump_from_outside());
    assert!(findings(&report)[0].contains("pinned") && findings(&report)[0].contains("__main__.SURVIVORS"), "{report}");
}

#[test]
fn an_unknown_version_gets_a_note_and_the_native_report() {
    let folder = Folder::new();
    // From 3.11 on an interpreter states its version in a constant, and from 3.13 on also in `_Py_DebugOffsets`.
    let code = "import ctypes, os
KEPT = [bytes(5000) for _ in range(2000)]
constant, runtime = (ctypes.addressof(ctypes.c_long.in_dll(ctypes.pythonapi, it)) for it in ('Py_Version', '_PyRuntime'))
with open('/proc/self/mem', 'r+b', 0) as memory:
    os.pwrite(memory.fileno(), bytes([99]), runtime + 10 if ctypes.string_at(runtime, 8) == b'xdebugpy' else constant + 2)
print('ready', flush=True); input()";
    folder.write("app.py", code);
    let app = folder.start_command(&mut folder.command("/usr/bin/python3", &["app.py"]));
    let report = folder.heapstats(&[&app.dump_from_outside()]);
    assert!(report.contains("This is CPython 3.99,") && !report.contains("KEPT"), "{report}");
}

#[test]
fn the_workers_of_gunicorn_are_one_service() {
    let folder = Folder::new();
    let code = "import os
PAGES = [os.urandom(1000) for _ in range(20_000)]
def serve(environment, start_response): pass
os.write(1, b'ready\\n')
";
    folder.write("blog.py", code);
    let arguments = ["-m", "gunicorn", "--workers=2", "--bind=unix:socket", "--log-level=error", "blog:serve"];
    let mut master = folder.start_command(&mut folder.command("/usr/bin/python3", &arguments));
    master.await_ready();
    folder.heapstats(&["dump", "--tree", &master.child.id().to_string(), "-o", "service"]);
    let report = folder.json(&["service"]);
    assert!(findings(&report)[0].contains("in 2 processes") && findings(&report)[0].contains("blog.PAGES"), "{report}");
}

#[test]
fn what_a_running_call_is_building_is_that_calls() {
    let folder = Folder::new();
    // The list comes from the interpreter's free list, which keeps a stale pointer to it.
    let code = "def load():
    spare = [[] for _ in range(50)]; del spare
    return [bytes(5000) if n < 4000 else (print('ready', flush=True), input()) for n in range(4001)]
load()";
    let report = folder.report(&start_code(&folder, code).dump_from_outside());
    assert!(findings(&report)[0].contains("call of __main__.") && !findings(&report)[0].contains("shared"), "{report}");
}

#[test]
fn a_reference_that_is_only_hidden_is_not_lost() {
    let folder = Folder::new();
    let report = folder.report(&start(&folder, "hidden.py", &[]).dump_from_outside());
    assert!(!report["suspects"].to_string().contains("DECREF"), "{:#?}", findings(&report));
    for name in ["__main__.TREE", "__main__.RECORDS", "__main__.PACKED"] {
        let retained = named(&report["roots"], name, "retained");
        assert!(retained > 3000 * 1000, "{name} retains {retained}");
    }
}

#[test]
fn no_name_that_is_made_from_data_is_kept() {
    let (folder, word) = (Folder::new(), "correct_horse_battery_");
    std::fs::copy(fixture("python/named_by_data.py"), folder.join("shop.py")).unwrap();
    let code = "import shop; print('ready', flush=True); input()";
    let dump = folder.start_command(&mut folder.command(python(), &["-c", code, word])).dump_from_outside();
    assert_holds_none_of(&std::fs::read(folder.join(&dump)).unwrap(), word);
    assert!(!folder.heapstats(&["export", "--format", "heapsnapshot", &dump]).contains(word));
    let folded = folder.heapstats(&["export", "--format", "folded", "--top", "1000", &dump]);
    let written: [&[&str]; 5] = [
        &["shop.Settings;", ".fallback"],
        &["shop.Level;", ".VERBOSE"],
        &["shop.WRITTEN;", ".attachment"],
        &["shop.WRITTEN;", ".pixels"],
        &["shop.WRITTEN;", ".leftmost"],
    ];
    let own: Vec<_> = folded.lines().filter(|line| line.contains("shop")).collect();
    for path in written {
        assert!(bytes_below(&folded, path) >= 100_000, "{path:?}:\n{}", own.join("\n"));
    }
    // What has lost its name is still held.
    assert!(named(&folder.report(&dump)["roots"], "shop.MADE", "retained") > 7 * 100_000, "{}", own.join("\n"));
}

#[test]
fn a_list_that_is_being_sorted_makes_a_dump_incomplete() {
    let folder = Folder::new();
    let code = "ROWS = [bytes(1000) for _ in range(5000)]
def wait(row): print('ready', flush=True); input(); raise SystemExit
";
    let dump = start_code(&folder, &format!("{code}ROWS.sort(key=wait)")).dump_from_outside();
    folder.refuses(&["check", &dump, "--max-root", "__main__.ROWS=1MiB"], "was being resized or sorted");
    // `sorted` makes a list of its own, and leaves this one as it is.
    let dump = start_code(&folder, &format!("{code}sorted(ROWS, key=wait)")).dump_from_outside();
    assert_eq!(folder.report(&dump)["incomplete"], false);
}

#[test]
fn a_snapshot_that_catches_a_sort_is_taken_again() {
    let folder = Folder::new();
    // The sort goes on until its thread has been stopped once.
    let code = "import resource
ROWS = [bytes(1_000_000)]
def stops(): return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
def wait(row):
    print('ready', flush=True)
    before = stops()
    while stops() == before: pass
ROWS.sort(key=wait)
input()";
    let report = folder.report(&start_code(&folder, code).dump_from_outside());
    assert!(
        report["incomplete"] == false && named(&report["roots"], "__main__.ROWS", "retained") > 1_000_000,
        "{report}"
    );
}

#[test]
fn a_table_that_is_being_resized_passes_no_budget_that_it_exceeds() {
    let folder = Folder::new();
    // The thread that resizes a table frees the old one before it is done. The hook stops there, if that is large.
    // Only a free-threaded build, which has no use for `free`, gets to its end.
    let hook = "#include <malloc.h>\n#include <stdio.h>\n#include <stdlib.h>\nvoid __libc_free(void *);
        void free(void *block) {
            if (malloc_usable_size(block) > 200000 && getenv(\"STOP\")) { puts(\"ready\"); fflush(stdout); getchar(); }
            __libc_free(block);
        }";
    folder.write("hook.c", hook);
    folder.run("gcc", &["-shared", "-fPIC", "hook.c", "-o", "hook.so"]);
    let code = "import os
ROWS = {n: bytes(200) for n in range(20_000)}
os.putenv('STOP', '1')
for n in range(20_000, 100_000): ROWS[n] = None
print('ready', flush=True); input()";
    let mut command = folder.command(python(), &["-c", code]);
    let app = folder.start_command(command.env("LD_PRELOAD", folder.join("hook.so")));
    let output = folder.output(&["check", &app.dump_from_outside(), "--max-root", "__main__.ROWS=3MiB"]);
    let is_incomplete = String::from_utf8_lossy(&output.stderr).contains("was being resized or sorted");
    assert_eq!(output.status.code(), Some(if is_incomplete { 2 } else { 1 }), "{output:?}");
}
