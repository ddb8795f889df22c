//! Dump after dump of `stress.c` and `event_loop.c`, in each way that there is. `scripts/stress` makes the series long.

use crate::runtimes::{link, with_libraries};
use crate::support::*;
use std::time::{Duration, Instant};

/// The number in the environment variable `name`, which `scripts/stress` sets.
pub fn setting(name: &str, default: u32) -> u32 {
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

#[test]
fn by_fork() {
    stress(built(), &[], &[], |_, program| program.dump_by_fork());
}

/// Kills one watch of `program` at some instant, and lets another end. Returns the name of that one's last dump.
fn watch_twice(program: &Running, random: &mut fastrand::Rng) -> String {
    let (folder, pid) = (program.folder, program.child.id().to_string());
    let killed = folder.spawn(&mut folder.command(HEAPSTATS, &["watch", &pid, "--every", "50ms", "-o", "killed"]));
    std::thread::sleep(Duration::from_micros(random.u64(..400_000)));
    drop(killed);
    // Its dump may outlive it by a moment, and a process has only one tracer.
    crate::watch::await_release(program);
    folder.heapstats(&["watch", &pid, "--for", "400ms", "-o", "watched"]);
    let dumps = std::fs::read_dir(folder.join("watched")).unwrap().map(|entry| entry.unwrap().path());
    std::fs::rename(dumps.max().unwrap(), folder.join("last")).unwrap();
    ["killed", "watched"].into_iter().for_each(|name| _ = std::fs::remove_dir_all(folder.join(name)));
    "last".into()
}

#[test]
fn watched() {
    let mut random = fastrand::Rng::with_seed(setting("STRESS_SEED", 1).into());
    stress(built(), &[], &[], |_, program| watch_twice(program, &mut random));
}

/// gdb interrupts the same calls as a signal does.
#[test]
fn from_cores() {
    stress(built(), &[], &["no-ptrace"], |folder, program| {
        folder.heapstats(&["dump", "--core", &program.core(), "-o", "from-core"]);
        "from-core".into()
    });
}

/// Dumps for longer than any call of `event_loop.c` may take. Threads that sleep through a dump keep their memory.
fn stress_event_loop(command: &[&str], mut dump: impl FnMut(&mut Running) -> String) {
    let folder = Folder::new();
    folder.build("gcc", "event_loop.c", &["-g"]);
    let mut program = folder.start_command(&mut folder.command("env", &[command, &["./program"]].concat()));
    let held: u64 = program.claims[0].strip_prefix("held ").unwrap().parse().unwrap();
    let (started, mut dumps, mut exact) = (Instant::now(), 0, 0);
    while dumps < setting("STRESS_DUMPS", 8) || started.elapsed() < Duration::from_secs(4) {
        let name = dump(&mut program);
        let roots = folder.report(&name)["roots"].take();
        let of_threads =
            roots.as_array().unwrap().iter().filter(|root| root["name"].as_str().unwrap().starts_with("held"));
        // Rounded sizes are a little larger.
        exact += u32::from((held..held + 200).contains(&sum(&of_threads.cloned().collect(), "retained")));
        dumps += 1;
        std::fs::remove_file(folder.join(name)).unwrap();
    }
    // A thread that was writing all through a dump has no registers, and so no thread-locals by name.
    assert!(exact * 4 >= dumps * 3, "{exact} of {dumps}");
    program.finish();
}

#[test]
fn event_loop_by_schedule() {
    stress_event_loop(&[HEAPSTATS, "run", "--every", "100ms"], |program| program.await_dump());
}

#[test]
fn event_loop_by_signal() {
    stress_event_loop(&[HEAPSTATS, "run"], |program| program.dump());
}

#[test]
fn event_loop_from_outside() {
    stress_event_loop(&[], |program| program.dump_from_outside());
}

#[test]
fn event_loop_by_fork() {
    stress_event_loop(&[], |program| program.dump_by_fork());
}

#[test]
fn event_loop_watched() {
    let mut random = fastrand::Rng::with_seed(setting("STRESS_SEED", 1).into());
    stress_event_loop(&[], |program| watch_twice(program, &mut random));
}
