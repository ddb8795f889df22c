//! The C API by its examples, and generated code in perf, nm, addr2line and gdb.

use crate::support::*;
use std::path::Path;

/// A folder with the C libraries installed below `prefix`.
pub fn with_libraries() -> Folder {
    let (folder, built) = (Folder::new(), Path::new(HEAPSTATS).parent().unwrap());
    // With a test among the targets, the dependencies have the features that they are already built with.
    let mut build = folder.command(env!("CARGO"), &["build", "--locked", "--workspace", "--lib", "--test", "main"]);
    // ring's build script watches these. Cargo would compile it again, and replace the command that other tests run.
    let is_about_package =
        |name: &String| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|it| name.starts_with(it));
    for name in std::env::vars().map(|(name, _)| name).filter(is_about_package) {
        build.env_remove(name);
    }
    succeed(build.args(built.ends_with("release").then_some("--release")).current_dir(fixture("..")));
    folder.run(fixture("../scripts/install-c-library").to_str().unwrap(), &["prefix", built.to_str().unwrap()]);
    folder
}

/// `libraries` may use `$shared`, which is what pkg-config says.
pub fn link(folder: &Folder, source: &str, libraries: &str) {
    let script = format!(
        "export PKG_CONFIG_PATH=prefix/lib/pkgconfig; shared=$(pkg-config --libs heapstats)
         gcc -O2 -g -Wall -Wextra -Werror $(pkg-config --cflags heapstats) \"$0\" -o program {libraries} -pthread -Wl,-rpath,$PWD/prefix/lib"
    );
    folder.run("sh", &["-ec", &script, fixture(source).to_str().unwrap()]);
}

#[test]
fn counters_arenas_and_misuse_shared_and_static() {
    let folder = with_libraries();
    for libraries in ["$shared", "prefix/lib/libheapstats.a -ldl -lm"] {
        link(&folder, "../dumper/c/examples/counters.c", libraries);
        assert_eq!(
            folder.run("./program", &[]),
            "5500 bytes in 10 allocations, 5 of them large; 5500 freed, peak 1000\n"
        );

        link(&folder, "../dumper/c/examples/arena.c", libraries);
        let report = folder.report(folder.run("./program", &[]).trim());
        assert_eq!(
            ["Token", "TokenChunk"].map(|name| named(&report["types"], name, "shallow")),
            [640_000, (1 << 20) - 640_000]
        );
        assert_eq!(named(&report["roots"], "keyword table", "retained"), 640_000);
        assert!(number(&report["bytes"]) < (1 << 20) + 4096 && report["unreachable_bytes"] == 0, "{report:#}");
        assert_eq!(named(&report["threads"], "thread main", "allocated"), number(&report["bytes"]));

        link(&folder, "programs/misuse.c", libraries);
        folder.run("timeout", &["60", "./program"]);
    }
}

#[test]
fn an_interpreter_writes_its_own_graph() {
    let folder = with_libraries();
    link(&folder, "../dumper/c/examples/interpreter.c", "$shared");
    folder.run("./program", &Vec::from_iter("heap 9 drop gc nil 1000 cons 2000 cons =queue 500 drop 70".split(' ')));
    let report = folder.report("heap");
    assert_eq!(["queue", "stack"].map(|root| named(&report["roots"], root, "retained")), [3000 + 4 * 40, 70 + 40]);
    assert_eq!(report["unreachable_bytes"], 500 + 40);
    let why = folder.heapstats(&["why", "heap", "string"]);
    assert!(why.matches(".car  string  ◀ 1").count() == 2 && why.contains("2  pair  .car"), "{why}");
}

/// Runs the program under perf, which must name its function, and with the jitdump its line.
fn assert_perf_sees_it(folder: &Folder) {
    let perf = |arguments: &str| {
        succeed(
            folder
                .command("perf", &Vec::from_iter(arguments.split(' ')))
                .env("JITDUMPDIR", ".")
                .env("HOME", folder.join(".")),
        )
    };
    let hottest = |report: String| report.lines().find(|line| line.contains('%')).unwrap_or_default().to_owned();
    perf("record -q --no-inherit -e cpu-clock:u -k mono -o plain ./program");
    assert!(hottest(perf("report -q -i plain --sort symbol")).contains("spin (lambda)"));
    perf("inject --jit -i plain -o injected");
    let line = hottest(perf("report -q -i injected --sort srcline"));
    assert!(line.contains("spin.lisp:2"), "{line}");
    for pid in folder.names().iter().filter_map(|name| name.strip_prefix("jit-")?.strip_suffix(".dump")) {
        std::fs::remove_file(format!("/tmp/perf-{pid}.map")).unwrap();
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn generated_code_is_named_in_dumps_and_in_every_tool() {
    let folder = with_libraries();
    link(&folder, "../dumper/c/examples/jit.c", "$shared");
    assert_perf_sees_it(&folder);
    let folded = folder.heapstats(&["export", "--format", "folded", "dump.bin"]);
    for stack in [
        "generated code;spin (lambda) 64\n",
        "spin (lambda);block up to 64 KiB 50000\n",
        "in spin (lambda);block up to 8 KiB 7000\n",
    ] {
        assert!(folded.contains(stack), "{stack}: {folded}");
    }
    let map = folder.heapstats(&["export", "--format", "perf-map", "dump.bin"]);
    let start = u64::from_str_radix(map.strip_suffix(" 40 spin (lambda)\n").unwrap(), 16).unwrap();
    let spatch = folder.heapstats(&["export", "--format", "spatch", "dump.bin"]);
    assert_eq!(spatch, format!("{{\nspin_(lambda)\n{start:#x}\n{:#x}\n}}\n", start + 64));
    folder.heapstats(&["export", "--format", "elf", "dump.bin", "-o", "code"]);
    let inside = format!("{:#x}", start + 6);
    assert_eq!(folder.run("nm", &["-S", "code"]), format!("{start:016x} {:016x} T spin (lambda)\n", 64));
    assert_eq!(folder.run("addr2line", &["-fse", "code", &inside]), "spin (lambda)\nspin.lisp:2\n");
    assert!(
        folder
            .run("gdb", &["-batch", "-ex", &format!("info line *{inside}"), "code"])
            .starts_with("Line 2 of \"spin.lisp\"")
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_jit_for_oprofile_works_unchanged() {
    let folder = with_libraries();
    link(&folder, "programs/oprofile_jit.c", "-Lprefix/lib -lopagent");
    assert_perf_sees_it(&folder);
}

#[test]
fn a_list_of_symbols_names_code_that_nobody_registered() {
    let folder = Folder::new();
    folder.write("heap", crate::outputs::image(&["Thing"], 1, 1));
    folder.write("map", "\u{feff}7000 80 stale\r\n\r\n0x7000 40 first one\r\n8000 10 second\r\n");
    folder.write(
        "spatch",
        folder.heapstats(&["export", "--format", "spatch", "heap", "--symbols", "map"]).replace("}\n", "}\n\n"),
    );
    assert_eq!(
        folder.heapstats(&["export", "--format", "perf-map", "heap", "--symbols", "spatch"]),
        "7000 40 first_one\n8000 10 second\n"
    );
    let report = folder.json(&["heap", "--symbols", "map"]);
    assert_eq!(
        [named(&report["roots"], "generated code", "retained"), named(&report["types"], "second", "shallow")],
        [0x50, 0x10]
    );
    folder.write("cut", "{\nname\n0x10\n");
    folder.refuses(&["heap", "--symbols", "cut"], "line 1");
    folder.refuses(&["export", "--format", "elf", "heap"], "no generated code");
}

#[test]
fn a_list_of_symbols_names_code_in_a_running_process() {
    let folder = Folder::with_traps();
    let program = folder.start_command(&mut folder.command("./traps", &["plain"]));
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", program.child.id())).unwrap();
    let (start, _) = maps.lines().find(|line| line.ends_with("[stack]")).unwrap().split_once('-').unwrap();
    folder.write("map", format!("{start} 40 trampoline\n"));
    folder.heapstats(&["dump", &program.child.id().to_string(), "--symbols", "map"]);
    assert_eq!(named(&folder.report("dump.bin")["types"], "trampoline", "shallow"), 0x40);
    program.finish();
}
