//! Programs that weigh themselves, with debug info in every form in which it is shipped.

use crate::support::*;
use serde_json::Value;

fn assert_typed(report: &Value, percent: u64) {
    assert!(number(&report["typed_bytes"]) * 100 >= number(&report["bytes"]) * percent, "{:#}", report["types"]);
}

#[test]
fn rust_standard_library() {
    let folder = Folder::new();
    let settings: [&[&str]; 4] =
        [&[], &["-Copt-level=0"], &["-Clto", "-Cdwarf-version=5"], &["-Csplit-debuginfo=packed"]];
    for flags in settings {
        folder.build("rustc", "typed.rs", &[&["-g"], flags].concat());
        let report = folder.weigh(&["./program"]);
        assert_typed(&report, 99);
        let roots = report["roots"].as_array().unwrap();
        let lazy = roots.iter().find(|root| root["name"] == "typed::LAZY").unwrap();
        assert_eq!(lazy["type"], "LazyLock<Vec<typed::Item>, fn() -> Vec<typed::Item>>");
        let source = std::fs::read_to_string(fixture("programs/typed.rs")).unwrap();
        let line = source.lines().position(|line| line.starts_with("static LAZY")).unwrap() + 1;
        assert!(lazy["location"].as_str().unwrap().ends_with(&format!("typed.rs:{line}")), "{lazy}");
        assert_eq!(report["spare"][0], serde_json::json!({"path": "typed::ROOMY", "bytes": 800_000}));
        assert_eq!(report["suspects"][0]["kind"], "cycles");
    }
}

#[test]
fn a_large_heap_is_typed_alike_by_one_thread_and_by_several() {
    let folder = Folder::new();
    for (compiler, source, flags) in [("rustc", "bulk.rs", &["-g"][..]), ("g++", "bulk.cpp", &["-g", "-std=c++17"])] {
        folder.build(compiler, source, flags);
        let mut program = folder.start(&["./program"]);
        // A dump by signal has no threads.
        let dumps = [program.dump(), program.dump_from_outside()];
        let [alone, shared] = dumps.each_ref().map(|dump| program.check(dump));
        assert_typed(&shared, 99);
        assert_eq!(alone["spare"], shared["spare"]);
        assert!(folder.objects(&dumps[0]) == folder.objects(&dumps[1]), "{source}");
        program.finish();
    }
}

#[test]
fn other_people_s_containers_and_tokio_tasks() {
    let folder = Folder::new();
    assert_typed(&folder.weigh(&[&folder.build_package("crates", "")]), 85);
}

#[test]
fn types_are_the_same_when_malloc_has_rounded_the_sizes() {
    let folder = Folder::new();
    folder.compile("rustc", "typed.rs", "rust", &["-g"]);
    folder.compile("g++", "typed.cpp", "cpp", &["-g", "-std=c++17"]);
    for (path, percent) in [("./rust", 99), ("./cpp", 90), (&*folder.build_package("crates", ""), 85)] {
        let program = folder.start_command(&mut folder.command(path, &[]));
        let counts = Vec::from_iter(program.claims.iter().filter(|claim| claim.starts_with("type ")).cloned());
        assert_typed(&folder.check(&counts, &program.dump_from_outside()), percent);
    }
}

#[test]
fn cpp_standard_library() {
    let folder = Folder::new();
    let settings: [(&str, &[&str]); 7] = [
        ("clang++", &["-stdlib=libc++"]),
        ("g++", &[]),
        ("g++", &["-O0", "-gdwarf-4", "-fdebug-types-section"]),
        ("g++", &["-flto", "-no-pie"]),
        ("g++", &["-gsplit-dwarf"]),
        ("clang++", &[]),
        ("clang++", &["-gsplit-dwarf", "-gdwarf-4"]),
    ];
    for (compiler, flags) in settings {
        folder.build(compiler, "typed.cpp", &[&["-g", "-std=c++17"], flags].concat());
        assert_typed(&folder.weigh(&["./program"]), 90);
    }
}

#[test]
fn c_with_its_debug_info_anywhere() {
    let folder = Folder::new();
    std::fs::create_dir(folder.join("far")).unwrap();
    let split = "objcopy --only-keep-debug program kept; strip program";
    let scripts = [
        "true".into(),
        "objcopy --compress-debug-sections=zlib program".into(),
        "objcopy --compress-debug-sections=zstd program".into(),
        "cp program other; dwz -m common program other".into(),
        format!("{split}; objcopy --add-gnu-debuglink=kept program"),
        format!("{split}; mkdir -p far/.build-id/01; mv kept far/.build-id/01/23456789.debug"),
    ];
    for script in scripts {
        folder.build("gcc", "typed.c", &["-g", "-Wl,--build-id=0x0123456789"]);
        folder.run("sh", &["-ec", &script]);
        assert_eq!(folder.weigh(&["--debug-dir", "far", "./program"])["notes"], serde_json::json!([]), "{script}");
    }
}

#[test]
fn a_program_that_is_replaced_while_it_runs() {
    let folder = Folder::new();
    folder.build("clang", "typed.c", &["-g"]);
    let mut program = folder.start(&["./program"]);
    folder.run("sh", &["-c", "rm program; cp /bin/true program"]);
    let dump = program.dump();
    program.check(&dump);
}

#[test]
fn missing_debug_info_is_named() {
    let folder = Folder::new();
    let cases = [
        ("gcc", "typed.c", "-g0", "no debug info"),
        ("rustc", "typed.rs", "-Cdebuginfo=0", "no debug info"),
        ("rustc", "typed.rs", "-Cdebuginfo=line-tables-only", "only line tables"),
    ];
    for (compiler, source, flag, expected) in cases {
        folder.build(compiler, source, &[flag]);
        let notes = folder.report(&folder.start(&["./program"]).dump())["notes"].to_string();
        let advice = if compiler == "rustc" { "debug = true" } else { "with -g" };
        assert!(notes.contains(expected) && notes.contains(advice), "{notes}");
    }
}

#[test]
fn broken_debug_info_never_costs_the_dump() {
    use object::{Object, ObjectSection};
    let folder = Folder::new();
    folder.build("g++", "typed.cpp", &["-g", "-std=c++17"]);
    let (intact, bytes) =
        (std::fs::read(folder.join("program")).unwrap(), folder.weigh(&["./program"])["bytes"].clone());
    for (seed, name) in (0..24).zip([".debug_info", ".debug_abbrev", ".debug_info", ".debug_str"].into_iter().cycle()) {
        let section = object::File::parse(&*intact).unwrap().section_by_name(name).unwrap().file_range().unwrap();
        let (mut random, mut broken) = (fastrand::Rng::with_seed(seed), intact.clone());
        (0..1 << (seed / 2)).for_each(|_| broken[(section.0 + random.u64(..section.1)) as usize] = random.u8(..));
        folder.write("broken", broken);
        // Another process writes the copy, so that no thread here has it open while it starts.
        folder.run("install", &["broken", "program"]);
        let mut program = folder.start(&["./program"]);
        assert_eq!(folder.report(&program.dump())["bytes"], bytes, "seed {seed}");
        program.finish();
    }
}
