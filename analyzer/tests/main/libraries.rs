//! Memory that has no debug info, or that a library's own allocator or pool has: what it is, and who made it.

use crate::support::*;
use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

/// The number of objects that `library_leaks.c` makes for each mistake.
const COUNT: u64 = 6000;
/// The flags for a program that is stripped, and exports its functions.
const AS_SHIPPED: [&str; 3] = ["-s", "-rdynamic", "-fno-optimize-sibling-calls"];

/// A folder with `library_leaks.c`, which is built with this `debug` flag.
fn with_library_leaks(debug: &str) -> Folder {
    let folder = Folder::new();
    let flags = folder.run("pkg-config", &["--cflags", "--libs", "gobject-2.0", "libxml-2.0", "libcrypto"]);
    folder.build("gcc", "library_leaks.c", &Vec::from_iter(flags.split_whitespace().chain([debug])));
    folder
}

fn by_pid(folder: &Folder, mistake: &str) -> (Value, Vec<String>) {
    let program = folder.start_command(&mut folder.command("./program", &[mistake]));
    (folder.report(&program.dump_as(mistake)), program.claims.clone())
}

fn has_note(report: &Value, words: &str) -> bool {
    report["notes"].as_array().unwrap().iter().any(|note| note.as_str().unwrap().contains(words))
}

#[test]
fn libxml2_s_elements_are_not_counted_as_attributes() {
    let (report, claims) = by_pid(&with_library_leaks("-g"), "elements");
    for (name, made) in ["_xmlAttr", "_xmlNode"].into_iter().zip(claims) {
        let (found, made) = (named(&report["types"], name, "count"), made.parse::<u64>().unwrap());
        assert!(found <= made && found >= made * 99 / 100, "{found} × {name} for {made}");
    }
    assert_first(&report, &["unreachable", "_xmlNode"]);
}

#[test]
fn gobject_s_instances_and_handlers_are_named_with_and_without_debug_info() {
    for debug in ["-g", "-g0"] {
        let (report, _) = by_pid(&with_library_leaks(debug), "handlers");
        assert_first(&report, &["window", "6,000 × signal handler on_resize", "6,000 × Viewer"]);
        // Up to 2.74, GLib cuts the instances from small pages. Each slot is an object, and no page is an array.
        let types =
            report["types"].as_array().unwrap().iter().filter(|row| row["name"].as_str().unwrap().contains("Viewer"));
        assert_eq!(Vec::from_iter(types.map(|row| number(&row["count"]))), [COUNT + 1], "{debug}");
    }
}

#[test]
fn the_user_s_frame_is_the_site_however_deep_it_lies() {
    let folder = with_library_leaks("-g");
    let dump = folder.start(&["./program", "certificates"]).dump();
    let report = folder.report(&dump);
    assert_first(&report, &["unreachable", "-byte block of libcrypto", ", made in trusts (library_leaks.c:"]);
    assert!(has_note(&report, "libcrypto has no debug info"), "{}", report["notes"]);
    let deepest = folder.json(&["query", &dump, "SELECT max(depth) AS depth FROM frames WHERE function = 'trusts'"]);
    assert!(number(&deepest[0]["depth"]) > 8, "{deepest}");
}

#[test]
fn a_stripped_program_s_pile_is_made_by_the_caller_that_its_stacks_have_in_common() {
    let folder = Folder::new();
    folder.build("gcc", "regions.c", &AS_SHIPPED);
    let mut program = folder.start(&["./program"]);
    let before = program.dump();
    program.proceed();
    let after = program.dump();
    // The plans are in two tables, and no one of the variables that point into the regions is their holder.
    let report = folder.report(&after);
    let finding =
        assert_first(&report, &["is in 6,000 × 3000-byte block", ", made in PrepareQuery; the holder is not known"]);
    assert!(number(&finding["bytes"]).abs_diff(6000 * 5000) < 200_000, "{finding:#}");
    let diff = folder.heapstats(&["diff", &before, &after]);
    let first = diff.lines().next().unwrap();
    assert!(first.contains("in 3,000 more 3000-byte block") && first.contains("made in PrepareQuery"), "{diff}");
    assert!(diff.contains("made in FetchRow") && !diff.contains("made in Obtain"), "{diff}");

    for tree in [finding["evidence"].to_string(), folder.heapstats(&["why", &after, "PrepareQuery"])] {
        assert!(
            ["PrepareQuery", " ParseQuery → ", " PlanQuery → ", "├", "└"].iter().all(|call| tree.contains(call)),
            "{tree}"
        );
    }
    let sql = "SELECT sum(bytes) AS bytes FROM frames WHERE function = 'PrepareQuery'";
    let made = number(&folder.json(&["query", &after, sql])[0]["bytes"]);
    assert!(made.abs_diff(6000 * 5000) < 6000 * 5000 / 3, "{made}");
}

#[test]
fn by_pid_a_stripped_program_has_exact_sizes_and_a_note_on_stacks() {
    let folder = Folder::new();
    folder.build("gcc", "regions.c", &AS_SHIPPED);
    let (report, _) = by_pid(&folder, "plans");
    assert_first(&report, &["3,000 × 3000-byte block"]);
    assert!(has_note(&report, "start it with `heapstats run`"), "{}", report["notes"]);
    let sampled = folder.report(&folder.start(&["./program"]).dump());
    assert!(!has_note(&sampled, "heapstats run"), "{}", sampled["notes"]);
}

#[test]
fn an_allocator_that_is_recognised_and_not_read_makes_the_dump_incomplete() {
    let folder = Folder::new();
    folder.build("gcc", "regions.c", &["-DWITH_UNKNOWN_MALLOC"]);
    let (report, _) = by_pid(&folder, "plans");
    assert!(has_note(&report, "this build of tcmalloc could not be read"), "{}", report["notes"]);
    assert_eq!(report["incomplete"], true);
}

#[test]
fn a_vtable_is_found_behind_an_allocator_s_header_and_a_member_s_is_not_taken_for_it() {
    for flags in [&["-g"][..], &AS_SHIPPED] {
        let folder = Folder::new();
        folder.build("g++", "leaks.cpp", flags);
        let (report, _) = by_pid(&folder, "headers");
        assert_first(&report, &["statements", " × Statement"]);
        assert_eq!(["Statement", "Timer"].map(|name| named(&report["types"], name, "count")), [2000, 0], "{flags:?}");
    }
}

#[test]
fn pyarrow_s_mimalloc_is_read_in_every_dump() {
    let folder = Folder::new();
    let mut python = folder.leak_in_python("arrow");
    let dumps = ["1", "2", "3", "4"].map(|name| (python.dump_as(name), python.proceed()).0);
    for pair in dumps.windows(2) {
        let grown = folder.json(&["diff", &pair[0], &pair[1]])["bytes"].as_i64().unwrap();
        assert!(grown.abs_diff(2 * 8_000_000) < 1 << 20, "{grown}, {pair:?}");
    }
    assert_first(&folder.report("4"), &["__main__.KEPT"]);
}

#[test]
fn a_jvm_s_own_mapping_holds_none_of_malloc_s_blocks() {
    let folder = crate::java::compiled("Leaks.java");
    let report = folder.report(&folder.start(&["java", "-Xmx256m", "Leaks", "deflaters"]).dump_from_outside());
    let finding = assert_first(&report, &["block of libz", "made in Java_java_util_zip_Deflater_init"]);
    assert_eq!(finding["basis"], Value::Null, "{finding:#}");
}

/// Connects to the socket `name` of an Envoy, and asks for `path`.
fn request(folder: &Folder, name: &str, path: &str, last_header: &str) -> BufReader<UnixStream> {
    let mut socket = UnixStream::connect(folder.join(name)).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nHost: here\r\n{last_header}\r\n").unwrap();
    let mut answer = BufReader::new(socket);
    answer.read_line(&mut String::new()).unwrap();
    answer
}

#[test]
fn google_s_tcmalloc_is_read_as_envoy_counts_it_and_its_connections_are_one_pile() {
    let folder = Folder::new();
    let envoy =
        folder.run(&python_with_libraries(), &["-c", "import envoy; print(envoy.__path__[0], end='/_bin/envoy')"]);
    let configuration = fixture("programs/envoy.yaml");
    let arguments = ["-c", configuration.to_str().unwrap(), "--disable-hot-restart", "--concurrency", "2", "-l", "off"];
    // Its caches are by processor if it can register for restartable sequences, and else by thread.
    for (name, tunables) in [("threads", "glibc.pthread.rseq=1"), ("processors", "glibc.pthread.rseq=0")] {
        let server = folder.spawn(folder.command(&envoy, &arguments).env("GLIBC_TUNABLES", tunables));
        wait_until("Envoy", || UnixStream::connect(folder.join("socket")).is_ok());
        let mut idle = Vec::from_iter((0..900).map(|_| request(&folder, "socket", "/", "")));
        idle.truncate(800);
        let mut figures = String::new();
        request(&folder, "admin", "/memory", "Connection: close\r\n").read_to_string(&mut figures).unwrap();
        let allocated: u64 =
            figures.split_once("\"allocated\": \"").unwrap().1.split('"').next().unwrap().parse().unwrap();

        let report = folder.report(&server.dump_as(name));
        // It may not have closed all of the others when it gave its figure.
        assert!(number(&report["bytes"]).abs_diff(allocated) < allocated / 10, "{} for {allocated}", report["bytes"]);
        assert_eq!(report["incomplete"], false, "{}", report["notes"]);
        // A connection is several objects that point at each other, and any of them may stand for it.
        let is_pile = |it: &&Value| it["sentence"].as_str().unwrap().contains("Connection");
        let pile = report["suspects"].as_array().unwrap().iter().find(is_pile);
        assert!(pile.is_some_and(|pile| number(&pile["count"]) >= 700), "{:#?}", findings(&report));
    }
}
