//! The dune library, with Debian's OCaml 4 and conda-forge's OCaml 5. `Obj.reachable_words` is the scale.

use crate::conformance;
use crate::groups::Group;
use crate::support::*;
use std::process::Command;

const SOURCES: [&str; 5] = ["list.ml", "map.ml", "hashtbl.ml", "format.ml", "scanf.ml"];

/// Runs a program with one of the two first on its PATH. `scripts/test-ocaml-5` puts version 5 there.
fn with_compiler(folder: &Folder, version: u32, program: &str, arguments: &[&str]) -> Command {
    let mut command = folder.command(program, arguments);
    if version == 5 {
        let home = fixture("../target/ocaml-5").canonicalize().expect("scripts/test-ocaml-5 installs OCaml 5");
        command.env("PATH", format!("{}/bin:{}", home.display(), std::env::var("PATH").unwrap()));
        command.env("OCAMLLIB", home.join("lib/ocaml")).env("OCAMLPATH", home.join("lib/ocaml"));
    }
    command
}

/// Installs the library as opam would, and builds the programs against that.
fn build(version: u32) -> Folder {
    let folder = Folder::new();
    // A line directive puts a name into the location of a global.
    let globals = conformance::source_with_difficult_names(|index, name| {
        [b"# 7 \"", name, format!("\"\nlet name{index} = Bytes.create 9\n").as_bytes()].concat()
    });
    folder.write("names.ml", [&globals[..], b"# 1 \"names.ml\"\nlet () = Heapstats.dump_heap ()\n"].concat());
    folder.write("dune", "(executable (name names) (libraries heapstats) (flags -w -a))");
    let script = "cp -r \"$0\" library; cp -r \"$1\" programs; mkdir programs/names; mv names.ml dune programs/names; rm -rf */_build; ocamlopt -version; \
                  (cd library; dune build @install; dune install --prefix \"$PWD/..\" --libdir \"$PWD/../lib\"); \
                  export OCAMLPATH=$PWD/lib:$OCAMLPATH; cd programs; dune build";
    let [library, programs] = ["../dumper/ocaml", "ocaml"].map(|path| fixture(path).display().to_string());
    let printed = succeed(&mut with_compiler(&folder, version, "sh", &["-ec", script, &library, &programs]));
    assert!(printed.starts_with(&version.to_string()), "{printed}");
    folder
}

fn globals_weigh_what_the_runtime_says(folder: &Folder) {
    let mut program =
        folder.start_command(folder.command("programs/_build/default/weighed.exe", &[]).env("SECRET", SECRET));
    for _ in 0..2 {
        let dump = program.dump();
        let report = program.check(&dump);
        let sentence = report["suspects"][0]["sentence"].as_str().unwrap();
        let expected = "is held by Cache.table → [values]: 3,000 × Cache.entry, in .payload";
        assert!(sentence.ends_with(expected), "{sentence}");
        assert_eq!(named(&report["types"], "closure Weighed.recall", "count"), 200);
        assert!((1_000_000..1_005_000).contains(&named(&report["roots"], "Weighed.slice", "retained")));
        assert!(named(&report["roots"], "C roots", "retained") >= 200 * 136);
        assert!(named(&report["roots"], "Weighed.secrets", "retained") > 200 * SECRET.len() as u64);
        assert_eq!(report["notes"], serde_json::json!([]));
    }
    assert_holds_none_of(&std::fs::read(folder.join("dump.bin")).unwrap(), SECRET);
    program.finish();
}

fn a_dump_near_the_limit_kills_nothing(folder: &Folder) {
    // There is room to begin beside the running program, but none for a second copy of its pages.
    let group = Group::new(216);
    let mut program = group.start(folder, &["programs/_build/default/crowded.exe"]);
    let report = folder.report(&program.dump());
    assert_eq!(named(&report["roots"], "Crowded.counters", "retained"), (200_001 + 200_000 * 63) * 8);
    group.finish(program);
}

fn its_images_conform(folder: &Folder) {
    folder.run("programs/_build/default/names/names.exe", &[]);
    conformance::assert_has_the_difficult_names(folder, "dump.bin", ":7");
}

fn away_from_its_build(folder: &Folder) {
    folder.run("strip", &["programs/_build/default/weighed.exe", "-o", "moved"]);
    let mut program = folder.start_command(&mut folder.command("./moved", &[]));
    let dump = program.dump();
    conformance::check(&std::fs::read(folder.join(&dump)).unwrap());
    let report = folder.report(&dump);
    assert!(
        named(&report["types"], "tag 0, 3 fields", "count") > 3000 && report["notes"].to_string().contains("Cache")
    );
    assert_eq!(named(&report["types"], "closure Weighed.recall", "count"), 200);

    let mut program =
        folder.start_command(folder.command("./moved", &[]).env("HEAPSTATS_DEBUG_DIR", "programs/_build/default"));
    let dump = program.dump();
    program.check(&dump);

    let mut program = folder.start_command(folder.command("./moved", &[]).env("HEAPSTATS_DIR", "moved/dumps"));
    program.signal(libc::SIGHUP);
    assert!(program.stderr_line().starts_with("heapstats: no dump: cannot write to moved/dumps: not a directory"));
    program.finish();

    // Nobody reads the complaint of this `dump_heap`.
    let mut command = folder.command("programs/_build/default/type_checker.exe", &[]);
    succeed(command.env("HEAPSTATS_DIR", "moved/dumps").stderr(std::io::pipe().unwrap().1));
    folder.run("sh", &["-c", "ulimit -f 0; programs/_build/default/type_checker.exe 2>log"]);
}

fn the_type_checker_is_typed(folder: &Folder, version: u32) {
    let printed = succeed(&mut with_compiler(folder, version, "programs/_build/default/type_checker.exe", &SOURCES));
    let (live, report) = (printed.split(' ').next().unwrap().parse::<u64>().unwrap(), folder.report("dump.bin"));
    // OCaml 5 counts static data as reachable, and not as live.
    assert!(number(&report["bytes"]).abs_diff(live) < live / 10, "{live}: {}", report["bytes"]);
    assert!(number(&report["typed_bytes"]) * 10 > number(&report["bytes"]) * 9);
}

fn the_ephemerons_of_an_ended_domain_are_found(folder: &Folder) {
    let data = folder.run("programs/_build/default/orphans.exe", &[]);
    folder.check(&[format!("path unreachable;(weakly held);string {data}")], "dump.bin");
}

#[test]
fn version_4() {
    let folder = build(4);
    globals_weigh_what_the_runtime_says(&folder);
    away_from_its_build(&folder);
    crate::job_control::assert_dies_with_its_terminal(
        &folder,
        "mkfifo input; programs/_build/default/weighed.exe <> input",
    );
    its_images_conform(&folder);
    a_dump_near_the_limit_kills_nothing(&folder);
    the_type_checker_is_typed(&folder, 4);
}

#[test]
#[ignore = "needs conda-forge; scripts/test-ocaml-5 runs it"]
fn version_5() {
    let folder = build(5);
    globals_weigh_what_the_runtime_says(&folder);
    its_images_conform(&folder);
    a_dump_near_the_limit_kills_nothing(&folder);
    the_type_checker_is_typed(&folder, 5);
    the_ephemerons_of_an_ended_domain_are_found(&folder);

    let mut program = folder.start_command(&mut folder.command("programs/_build/default/parallel.exe", &[]));
    let suspended: u64 = program.claims.pop().unwrap().parse().unwrap();
    for _ in 0..5 {
        let dump = program.dump();
        assert!(named(&program.check(&dump)["roots"], "Parallel.paused", "retained").abs_diff(suspended) < 1000);
    }
    program.finish();
}
