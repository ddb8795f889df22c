//! Dump after dump of `stress.c`, in each way that there is. `scripts/stress` makes the series long.

use crate::runtimes::{link, with_libraries};
use crate::support::*;

fn setting(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn built() -> Folder {
    let folder = Folder::new();
    folder.build("gcc", "stress.c", &["-g"]);
    folder
}

fn stress(folder: Folder, command: &[&str], mode: &[&str], mut dump: impl FnMut(&Folder, &mut Running) -> String) {
    let seed = setting("STRESS_SEED", 1).to_string();
    folder.compile("gcc", "plugin.c", "plugin.so", &["-shared", "-fPIC"]);
    let limits = ["--as=4000000000", "--fsize=1000000000", "--core=0", "--"];
    let arguments = [&limits, command, &["./program", &seed], mode].concat();
    let mut program =
        folder.start_command(folder.command("prlimit", &arguments).env("SECRET", SECRET).env("MALLOC_ARENA_MAX", "4"));
    for _ in 0..setting("STRESS_DUMPS", 8) {
        let name = dump(&folder, &mut program);
        program.check(&name);
        assert_holds_none_of(&std::fs::read(folder.join(&name)).unwrap(), SECRET);
        std::fs::remove_file(folder.join(name)).unwrap();
    }
    wait_until("a moment without children", || program.children().is_empty());
    program.finish();
}

#[test]
fn tracked() {
    stress(built(), &[HEAPSTATS, "run"], &[], |_, program| program.dump());
}

#[test]
fn passive() {
    stress(built(), &[HEAPSTATS, "run", "--passive"], &[], |_, program| program.dump());
}

#[test]
fn without_ptrace() {
    stress(built(), &[HEAPSTATS, "run"], &["no-ptrace"], |_, program| program.dump());
}

#[test]
fn linked_in() {
    let folder = with_libraries();
    link(&folder, "programs/stress.c", "-DLINKED $shared");
    stress(folder, &[], &[], |_, program| program.dump());
}

#[test]
fn from_outside() {
    stress(built(), &[], &[], |_, program| program.dump_from_outside());
}

/// gdb interrupts the same calls as a signal does.
#[test]
fn from_cores() {
    stress(built(), &[], &["no-ptrace"], |folder, program| {
        folder.heapstats(&["dump", "--core", &program.core(), "-o", "from-core"]);
        "from-core".into()
    });
}
