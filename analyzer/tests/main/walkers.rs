//! Dumps with nothing tracked: on the signal, by pid, and from a core.

use crate::support::*;
use std::collections::BTreeMap;

/// What libc allocates for the standard streams, for each thread, and in a static program for its loader.
const RUNTIME_BLOCKS: usize = 20;

/// Each block of `workload.c` is in the dump, with its usable size, and next to nothing else is.
fn assert_exact(folder: &Folder, program: &Running, dump: &str, case: &str) {
    let mut found: BTreeMap<u64, u64> =
        folder.objects(dump).into_iter().map(|(id, (_, size, _))| (id, id + size)).collect();
    let held = program.claims.iter().filter_map(|line| line.strip_prefix("block ")?.split_once(' '));
    let held: Vec<[u64; 2]> = held.map(|(start, size)| [start, size].map(|number| number.parse().unwrap())).collect();
    for &[start, size] in &held {
        // mimalloc aligns a block by handing out a part of a larger one.
        let (&first, &end) = found.range(..=start).next_back().unwrap();
        assert!(
            end == start + size && (first == start || case.contains("mimalloc")),
            "{case}: {start:#x} has {size} bytes, not {first:#x}..{end:#x}"
        );
        found.remove(&first);
    }
    assert!(
        held.len() > 20_000 && found.len() <= RUNTIME_BLOCKS,
        "{case}: {} more: {:#x?}",
        found.len(),
        Vec::from_iter(found.iter().take(20))
    );
    let [source, notes] = ["source", "notes"].map(|key| folder.report(dump)[key].to_string());
    assert!(
        ["jemalloc", "mimalloc", "tcmalloc", "musl"].iter().all(|name| source.contains(name) == case.contains(name)),
        "{case}: {source}"
    );
    assert!(!notes.contains("corrupt") && !notes.contains("outside"), "{case}: {notes}");
}

#[test]
fn each_walker_finds_exactly_the_blocks_that_are_held() {
    let folder = Folder::new();
    folder.build("gcc", "workload.c", &[]);
    let [jemalloc, mimalloc] = ["libjemalloc.so.2", "libmimalloc.so.2"].map(library);
    for (seed, (mode, preload)) in
        [("", ""), ("sbrk", ""), ("blocked", ""), ("", &*jemalloc), ("", &*mimalloc)].into_iter().enumerate()
    {
        let mut command = folder.command(HEAPSTATS, &["run", "--passive", "./program", &seed.to_string(), mode]);
        let mut program = folder.start_command(command.env("LD_PRELOAD", preload));
        let mut dumps = vec![program.dump(), program.dump_from_outside()];
        if !preload.is_empty() {
            folder.heapstats(&["dump", "--core", &program.core(), "-o", "from-core"]);
            dumps.push("from-core".into());
        }
        for dump in dumps {
            assert_exact(&folder, &program, &dump, &format!("{mode}{preload}, {dump}"));
        }
        program.finish();
    }
    folder.build("gcc", "workload.c", &["-static"]);
    let program = folder.start_command(&mut folder.command("./program", &["9"]));
    assert_exact(&folder, &program, &program.dump_from_outside(), "static");
}

#[test]
fn long_fast_bins_are_read_at_any_address() {
    let folder = Folder::new();
    for linking in ["-pie", "-no-pie", "-static"] {
        folder.build("gcc", "fast_bins.c", &["-g", "-DUSABLE", linking]);
        let program = folder.start_command(&mut folder.command("./program", &[]));
        let report = program.check(&program.dump_from_outside());
        assert_eq!(report["incomplete"], false, "{linking}: {}", report["notes"]);
    }
}

#[test]
fn allocators_as_they_are_shipped_are_exact_by_pid_and_from_a_core() {
    let folder = Folder::new();
    let (jemalloc, none) = (library("libjemalloc.so.2"), ("", ""));
    let cases: [(&str, &str, &[&str], _); 7] = [
        ("tcmalloc, shared", "gcc", &["-ltcmalloc_minimal"], none),
        ("tcmalloc with its profiler", "gcc", &["-ltcmalloc"], none),
        ("tcmalloc, linked in", "gcc", &["-s", "-l:libtcmalloc_minimal.a", "-lstdc++", "-lm"], none),
        ("musl, static", "musl-gcc", &["-s", "-static"], none),
        ("musl, shared", "musl-gcc", &[], none),
        ("jemalloc with its profiler", "gcc", &[&jemalloc], ("MALLOC_CONF", "prof:true")),
        ("huge pages", "gcc", &[], ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=2")),
    ];
    for (seed, (case, compiler, flags, variable)) in cases.into_iter().enumerate() {
        folder.build(compiler, "workload.c", flags);
        let mut command = folder.command("./program", &[&seed.to_string()]);
        let program = folder.start_command(command.envs((variable != none).then_some(variable)));
        let core = program.core();
        folder.heapstats(&["dump", "--core", &core, "-o", "from-core"]);
        std::fs::remove_file(folder.join(core)).unwrap();
        for dump in [program.dump_from_outside(), "from-core".into()] {
            assert_exact(&folder, &program, &dump, &format!("{case}, {dump}"));
        }
    }
}

/// `scripts/test-other-allocators` installs them, and names each in the form `LOADER:FOLDER:PRELOAD`.
#[test]
#[ignore = "needs other builds of the allocators"]
fn other_builds_of_each_allocator() {
    let folder = Folder::new();
    let sysroot = std::env::var("OLDEST_SYSROOT").unwrap();
    for build in std::env::var("OTHER_ALLOCATORS").unwrap().split_whitespace() {
        let [loader, libraries, preload] = Vec::from_iter(build.split(':'))[..] else { panic!("{build}") };
        // These builds of mimalloc do not stand in for malloc.
        let renames = ["malloc", "calloc", "realloc", "free", "posix_memalign", "malloc_usable_size"]
            .map(|name| format!("-D{name}=mi_{name}"));
        let flags = match preload.contains("mimalloc") {
            true => [&renames[..], &[preload.into()]].concat(),
            false if loader.contains("musl") => Vec::new(),
            false => {
                vec![format!("--sysroot={sysroot}"), format!("-B{sysroot}/usr/lib64"), format!("-L{sysroot}/lib64")]
            }
        };
        let compiler = if loader.contains("musl") { "musl-gcc" } else { "gcc" };
        folder.build(compiler, "workload.c", &Vec::from_iter(flags.iter().map(String::as_str)));
        let is_glibc = compiler == "gcc" && preload.is_empty();
        for mode in ["", "sbrk", "blocked"].into_iter().take(if is_glibc { 3 } else { 1 }) {
            let mut command = folder.command(loader, &["--library-path", libraries, "./program", "5", mode]);
            let program = folder.start_command(command.env("LD_PRELOAD", preload));
            assert_exact(&folder, &program, &program.dump_from_outside(), &format!("{build} {mode}"));
        }
    }
}

#[test]
fn a_busy_heap_is_never_misread_and_a_corrupt_one_says_where() {
    let folder = Folder::new();
    folder.build("gcc", "workload.c", &[]);
    let mut program = folder.start(&["--passive", "./program", "1", "busy"]);
    for round in 0..10 {
        let report = folder.report(&if round % 2 == 0 { program.dump() } else { program.dump_from_outside() });
        // Each thread may have a block or two in its hands.
        let leaked = report["types"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["name"].as_str().unwrap().contains("(unreachable)"));
        let stray = sum(&leaked.cloned().collect(), "count");
        assert!(
            stray <= 12 || report["notes"].to_string().contains("caught in a change"),
            "{stray}: {}",
            report["notes"]
        );
    }
    program.finish();

    let program = folder.start_command(&mut folder.command("./program", &["1", "corrupt"]));
    let (report, victim) =
        (folder.report(&program.dump_from_outside()), program.claims[1].strip_prefix("victim ").unwrap());
    assert!(
        report["notes"].to_string().contains(victim) && number(&report["objects"]) > 10_000,
        "{victim}: {}",
        report["notes"]
    );
}

#[test]
fn typed_programs_weigh_the_same_by_every_way() {
    let folder = Folder::new();
    for (compiler, source, flags) in [("gcc", "typed.c", ["-g", "-DUSABLE"]), ("g++", "typed.cpp", ["-g", "-DUSABLE"])]
    {
        folder.build(compiler, source, &flags);
        let mut program = folder.start(&["--passive", "./program"]);
        folder.heapstats(&["dump", "--core", &program.core(), "-o", "from-core"]);
        for dump in [program.dump(), program.dump_from_outside(), "from-core".into()] {
            program.check(&dump);
        }
        program.finish();
    }
    // A tracker's exact sizes are used from outside too.
    folder.build("gcc", "typed.c", &["-g"]);
    let program = folder.start(&["./program"]);
    assert_eq!(program.check(&program.dump_from_outside())["source"], "tracker");
}

#[test]
fn a_core_is_typed_where_its_debug_info_is() {
    let folder = Folder::new();
    folder.compile("gcc", "typed.c", "full", &["-g", "-DUSABLE"]);
    folder.compile("gcc", "typed.c", "other", &["-O1"]);
    folder.run("strip", &["full", "-o", "program"]);
    let mut program = folder.start_command(&mut folder.command("./program", &[]));
    let core = program.core();
    folder.run(
        "sh",
        &["-ec", "rm program; head -c 20000 $0 > cut; for tool in zstd lz4 xz; do $tool -1 < $0 > $tool; done", &core],
    );
    for packed in ["zstd", "lz4", "xz"] {
        folder.heapstats(&["dump", "--core", packed, "--exe", "full"]);
        program.check("dump.bin");
    }
    folder.run("sh", &["-ec", "mkdir -p copy$PWD; cp full copy$PWD/program; ln -s /usr /lib /lib64 copy"]);
    folder.heapstats(&["dump", "--core", &core, "--sysroot", "copy"]);
    program.check("dump.bin");
    folder.refuses(&["dump", "--core", &core], "is missing");
    folder.refuses(&["dump", "--core", &core, "--exe", "other"], "wrong executable");
    folder.refuses(&["dump", "--core", "cut", "--exe", "full"], "truncated");
    folder.refuses(&["dump", "--core", "full"], "not a 64-bit ELF core");
    folder.refuses(&[&core], "dump --core");
    assert!(program.child.try_wait().unwrap().is_none());
}

fn assert_run_walks(allocator: &str) {
    let folder = Folder::new();
    let mut program = folder.start(&[&folder.build_package("linked_in", allocator)]);
    for dump in [program.dump(), program.dump_from_outside()] {
        assert_eq!(program.check(&dump)["source"], format!("tracker+{allocator}"));
    }
}

#[test]
fn run_walks_a_mimalloc_that_is_linked_in() {
    assert_run_walks("mimalloc");
}

#[test]
#[ignore = "takes minutes to build; scripts/test-other-allocators runs it"]
fn run_walks_a_jemalloc_that_is_linked_in() {
    assert_run_walks("jemalloc");
}

#[test]
fn the_target_outlives_heapstats() {
    let folder = Folder::new();
    folder.build("gcc", "workload.c", &[]);
    let program = folder.start_command(&mut folder.command("./program", &["1", "busy"]));
    let pid = program.child.id().to_string();
    let is_traced = || !std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("TracerPid:\t0\n");
    for delay in 0..8 {
        let mut dumper = folder.spawn(&mut folder.command(HEAPSTATS, &["dump", &pid, "-o", "/dev/null"]));
        while !is_traced() && dumper.child.try_wait().unwrap().is_none() {}
        std::thread::sleep(std::time::Duration::from_millis(3 * delay));
    }
    program.finish();
}

#[test]
fn a_refusal_names_its_cause() {
    let folder = Folder::new();
    let program = folder.spawn(&mut folder.command("sleep", &["100"]));
    let pid = program.child.id().to_string();
    // SAFETY: takes no pointers. This thread lets go when it ends.
    assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SEIZE, program.child.id(), 0usize, 0usize) }, 0);
    folder.refuses(&["dump", &pid], "another tracer");
    folder.refuses(&["dump", "999999999"], "no such process");
    folder.refuses(&["dump", &pid, "-o", "absent/heap"], "cannot write in absent");
}

#[test]
fn a_heap_that_cannot_be_seen_is_named() {
    let folder = Folder::new();
    let script = "held = [b'%2000d' % n for n in range(60_000)][::50]; print('ready', flush=True); input()";
    let python = folder.start_command(&mut folder.command("/usr/bin/python3", &["-c", script]));
    let report = folder.report(&python.dump_from_outside());
    assert!(
        number(&report["arenas"][0]["free"]) > 100_000_000 && report["notes"].to_string().contains("malloc_trim"),
        "{report}"
    );
}

#[test]
fn verbose_says_what_was_found_and_where_typing_stopped() {
    let folder = Folder::new();
    let source = "#include <stdio.h>\n#include <stdlib.h>\nstruct box { long hidden; } *box;\n\
                  int main() { (box = malloc(8))->hidden = (long)calloc(1, 70001); puts(\"ready\"); fflush(0); getchar(); }";
    folder.write("box.c", source);
    let split =
        "gcc -g box.c -o box; objcopy --only-keep-debug box box.debug; objcopy -g --add-gnu-debuglink=box.debug box";
    folder.run("sh", &["-ec", split]);
    let program = folder.start_command(&mut folder.command("./box", &[]));
    let log = |options: &[&str]| {
        let output = folder.output(&[options, &["dump", &program.child.id().to_string()]].concat());
        String::from_utf8(output.stderr).unwrap()
    };
    let (verbose, quiet) = (log(&["-v"]), log(&[]));
    for line in [
        r"/box: debug info is in .*/box\.debug",
        r"allocator glibc: \d+ blocks",
        "allocator jemalloc: not used, because ",
        r"typing stops at box\.hidden, which points at 700\d\d untyped bytes: ",
    ] {
        let line = regex::Regex::new(line).unwrap();
        assert!(line.is_match(&verbose) && !line.is_match(&quiet), "{line}: {verbose}");
    }
}
