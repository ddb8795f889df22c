//! Types that the debug info does not lead to by itself: behind `void *`, in unions and arenas, and in libraries.

use crate::support::*;
use serde_json::Value;

fn row<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["types"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name}"))
}

/// The bytes in the stacks of a dump's flamegraph that start at `root` and have `frame` in them.
fn bytes_below(folder: &Folder, dump: &str, root: &str, frame: &str) -> u64 {
    let folded = folder.heapstats(&["export", "--format", "folded", dump]);
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    let wanted = stacks.filter(|(stack, _)| stack.starts_with(&format!("{root};")) && stack.contains(frame));
    wanted.map(|(_, bytes)| bytes.parse::<u64>().unwrap()).sum()
}

#[test]
fn void_pointers_unions_and_tags() {
    let folder = Folder::new();
    for (compiler, flag, is_tracked) in [("gcc", "-g", true), ("clang", "-gdwarf-4", true), ("gcc", "-DUSABLE", false)]
    {
        folder.build(compiler, "untyped.c", &["-g", flag]);
        let mut program = match is_tracked {
            true => folder.start(&["./program"]),
            false => folder.start_command(&mut folder.command("./program", &[])),
        };
        let dump = if is_tracked { program.dump() } else { program.dump_from_outside() };
        let report = program.check(&dump);
        assert_eq!(row(&report, "peer")["certainty"], "inferred");
        assert_eq!(row(&report, "low")["certainty"], "proved");
        for (tagging, member, other) in
            [("named", "text", "matrix"), ("numbered", "text", "matrix"), ("numbered", "matrix", "text")]
        {
            let below =
                |frame: &str| bytes_below(&folder, &dump, &format!("{tagging}_{member}"), &format!(".as.{frame}"));
            assert!(below(member) >= 500 * 64 && below(other) == 0, "{compiler}: {tagging}_{member}");
        }
        assert!(bytes_below(&folder, &dump, "names", "char[]") >= 500 * 600);
        assert!(folder.heapstats(&["why", &dump, "peer_t"]).contains("peers"));
    }
}

#[test]
fn inference_is_right_when_the_roots_are_hidden() {
    let folder = Folder::new();
    folder.build("gcc", "untyped.c", &["-g"]);
    let program = folder.start(&["./program"]);
    let audit: Value =
        serde_json::from_str(&folder.heapstats(&["dump", "--audit-inference", &program.child.id().to_string()]))
            .unwrap();
    let (right, checked) = (number(&audit["right_bytes"]), number(&audit["checked_bytes"]));
    assert!(checked > 100_000 && right * 100 >= checked * 99, "{audit}");
}

const HINTS: &str = "\
# The twins differ only in their names.
slot.value = order* if shape == ROUND
struct slot.value = invoice* if shape == FLAT and code == -1
slot.either = .second
slot.orders = order*[used]
slot.pages = page[]
registry = order*
";

#[test]
fn hints_say_what_cannot_be_inferred() {
    let folder = Folder::new();
    folder.build("gcc", "hinted.c", &["-g"]);
    folder.write("hints", format!("\u{feff}{}", HINTS.replace('\n', "\r\n")));
    let mut program = folder.start(&["--hints", "hints", "./program"]);
    let (dump, pid) = (program.dump(), program.child.id().to_string());
    assert_eq!(program.check(&dump)["notes"], serde_json::json!([]));
    folder.heapstats(&["dump", &pid, "--hints", "hints", "-o", "hinted"]);
    program.check("hinted");
    let types = &folder.report(&program.dump_from_outside())["types"];
    assert_eq!(named(types, "order", "count") + named(types, "invoice", "count"), 0, "{types:#}");

    folder.write("stale", "slot.value = order*\nslot.gone = order*\nslot.pages = leaf[]\nnobody = order*\n");
    folder.heapstats(&["dump", &pid, "--hints", "stale", "-o", "noted"]);
    let notes = folder.report("noted")["notes"].as_array().unwrap().clone();
    assert_eq!(notes.len(), 3, "{notes:?}");
    for (note, (line, name)) in notes.iter().zip([(2, "gone"), (3, "leaf"), (4, "nobody")]) {
        assert!(
            [format!("stale:{line} "), name.into()].iter().all(|part| note.as_str().unwrap().contains(part)),
            "{note}"
        );
    }
    folder.write("broken", "slot.value = order*\n\nslot.pages is page[]\n");
    folder.refuses(&["dump", &pid, "--hints", "broken"], "broken: line 3: expected");
    folder.refuses(&["run", "--hints", "broken", "true"], "broken: line 3: expected");
    folder.refuses(&["dump", &pid, "--hints", "hints", "-o", "hints"], "hints");
}

#[test]
fn objects_inside_arenas_slabs_and_pools() {
    let folder = Folder::new();
    for compiler in ["g++", "clang++"] {
        folder.build(compiler, "arenas.cpp", &["-g", "-std=c++17"]);
        let carved = folder.weigh(&["./program"]);
        folder.run("strip", &["program"]);
        let mut stripped = folder.start(&["./program"]);
        let whole = folder.report(&stripped.dump());
        assert_eq!(carved["bytes"], whole["bytes"]);
        assert!(number(&carved["objects"]) > number(&whole["objects"]) + 100_000);
    }
}

#[test]
fn a_context_inside_a_pool_and_blocks_that_the_allocator_has_rounded() {
    let folder = Folder::new();
    folder.build("gcc", "contexts.c", &["-g", "-DUSABLE"]);
    let program = folder.start_command(&mut folder.command("./program", &[]));
    let report = program.check(&program.dump_from_outside());
    assert_eq!(row(&report, "request")["certainty"], "inferred");
    let first = report["suspects"][0]["sentence"].as_str().unwrap();
    assert!(
        first.contains("cycle → .connections → [items].data: at least 300 × request")
            && first.ends_with("in .body → .bytes"),
        "{first}"
    );
}

#[test]
fn abseil_boost_and_json() {
    let folder = Folder::new();
    let libraries = folder.run("pkg-config", &["--cflags", "--libs", "absl_flat_hash_map"]);
    let libraries = Vec::from_iter(libraries.split_whitespace());
    for compiler in ["g++", "clang++"] {
        folder.build(compiler, "libraries.cpp", &[&["-g", "-O0", "-DNDEBUG", "-std=c++17"], &libraries[..]].concat());
        let mut program = folder.start(&["./program"]);
        let dump = program.dump();
        let report = program.check(&dump);
        assert!(number(&report["typed_bytes"]) * 100 >= number(&report["bytes"]) * 95, "{:#}", report["types"]);
        assert!(bytes_below(&folder, &dump, "document", "string") >= 1000 * 200);
        assert_eq!(bytes_below(&folder, &dump, "document", "binary"), 0);
    }
}

#[test]
fn protocol_buffers_in_an_arena_and_outside() {
    let folder = Folder::new();
    succeed(folder.command("protoc", &["--cpp_out=.", "messages.proto", "-I"]).arg(fixture("protobuf")));
    let mut compiler = folder.command("g++", &["-g", "-I.", "-o", "program", "messages.pb.cc"]);
    succeed(compiler.arg(fixture("protobuf/messages.cpp")).arg("-lprotobuf"));
    let mut program = folder.start(&["./program"]);
    let dump = program.dump();
    program.check(&dump);
    for root in ["in_arena", "on_heap"] {
        assert!(bytes_below(&folder, &dump, root, "string") >= 2 * 5000 * 200, "{root}");
    }
}

#[test]
fn an_opaque_type_leads_to_its_definition_in_another_language() {
    let folder = Folder::new();
    folder.compile("g++", "foreign.cpp", "libforeign.so", &["-g", "-shared", "-fPIC"]);
    folder.build("rustc", "foreign.rs", &["-g", "-L.", "-lforeign", "-Clink-arg=-Wl,-rpath,$ORIGIN"]);
    assert_eq!(row(&folder.weigh(&["./program"]), "library::Row")["certainty"], "proved");
}

#[test]
fn a_leaked_cycle_finished_tasks_and_a_bump_arena() {
    let folder = Folder::new();
    let report = folder.weigh(&[&folder.build_package("leftovers", "")]);
    assert!(named(&report["roots"], "leftovers::FINISHED", "retained") >= 300 * 50_000, "{:#}", report["roots"]);
    assert!(named(&report["roots"], "leftovers::TERMS", "retained") >= 3000 * 800, "{:#}", report["roots"]);
    assert_eq!(row(&report, "leftovers::Pane")["certainty"], "inferred");
}

#[test]
fn state_is_named_though_no_variable_leads_to_its_owner() {
    let folder = Folder::new();
    folder.build("rustc", "unseen.rs", &["-g", "-Copt-level=0"]);
    for holding in ["lent", "boxed", "counted"] {
        let report = folder.report(&folder.start(&["./program", holding]).dump());
        let first = report["suspects"][0]["sentence"].as_str().unwrap();
        assert!(first.contains("unseen::App → .rows"), "{holding}: {first}");
        assert_eq!(row(&report, "unseen::App")["certainty"], "inferred", "{holding}");
    }
}

#[test]
fn a_reference_to_a_first_field_makes_no_array() {
    let folder = Folder::new();
    folder.build("rustc", "unseen.rs", &["-g", "-Copt-level=0"]);
    let report = folder.report(&folder.start(&["./program", "first field"]).dump());
    assert_eq!(named(&report["types"], "[unseen::Counters]", "count"), 0);
    assert_eq!(row(&report, "unseen::Counters and more")["count"], 1);
}

#[test]
fn a_pointer_that_may_be_stale_types_only_what_no_other_does() {
    let folder = Folder::new();
    folder.build("rustc", "dangling.rs", &["-g"]);
    // The larger heap is scanned in rounds.
    for count in [1000, 50_000] {
        let report = folder.report(&folder.start(&["./program", &count.to_string()]).dump());
        let counts = ["Entry", "Page", "Waiter"].map(|it| named(&report["types"], &format!("dangling::{it}"), "count"));
        assert_eq!(counts, [count, count, 1]);
    }
}

#[test]
fn objects_with_a_common_header_are_no_arrays_of_it() {
    let folder = Folder::new();
    folder.build("gcc", "headers.c", &["-g"]);
    let report = folder.report(&folder.start(&["./program"]).dump());
    let counts =
        ["object[]", "object and more", "spare[]", "spare and more"].map(|name| named(&report["types"], name, "count"));
    assert_eq!(counts, [0, 2000, 0, 1000], "{:#}", report["types"]);
}

#[test]
fn variables_of_coroutines_and_lambdas_have_the_names_in_the_source() {
    let folder = Folder::new();
    folder.build("g++", "frames.cpp", &["-g", "-std=c++20"]);
    let dump = folder.start(&["./program"]).dump();
    let folded = folder.heapstats(&["export", "--format", "folded", &dump]);
    for (root, frame, least) in
        [("reader", ";coroutine read_lines;.seen;", 4_000_000), ("callback", ";.lines;", 2_000_000)]
    {
        assert!(bytes_below(&folder, &dump, root, frame) >= least, "{folded}");
    }
}

#[test]
fn thousands_of_small_groups_leave_time_for_a_large_one() {
    let (folder, count) = (Folder::new(), 3000);
    let small = |n| {
        format!(
            "struct s{n} {{ struct s{n} *next; long a, b, c; }}; struct {{ void *data; }} g{n};\n\
             void f{n}(void) {{ struct s{n} *it = calloc(1, sizeof *it); it->a = 1; g{n}.data = it; }}\n"
        )
    };
    let source = format!(
        "#include <stdio.h>\n#include <stdlib.h>\n{}\
         struct job {{ int (*run)(const char *); const char *name; double weight; FILE *log; }}; void *jobs[2000];\n\
         int main(void) {{ {} for (int n = 0; n < 2000; n++) {{ struct job *it = jobs[n] = malloc(sizeof *it);\n\
         *it = (struct job){{puts, \"a job\", 1.5, stdout}}; }} puts(\"ready\"); fflush(stdout); getchar(); }}",
        String::from_iter((0..count).map(small)),
        String::from_iter((0..count).map(|n| format!("f{n}(); "))),
    );
    folder.write("many.c", source);
    folder.run("gcc", &["-g", "many.c", "-o", "program"]);
    let program = folder.start_command(&mut folder.command("./program", &[]));
    let report = folder.report(&program.dump_from_outside());
    assert_eq!(named(&report["types"], "job", "count"), 2000);
    // Nothing tells the small structs apart.
    assert!((0..count).all(|n| named(&report["types"], &format!("s{n}"), "count") == 0));
}
