//! Dumps by pid of a heap that is too large for a long pause or a second copy: `--fork` and `--max-memory`.

use crate::support::*;
use std::process::Stdio;

fn built() -> Folder {
    let folder = Folder::new();
    folder.build("gcc", "large.c", &["-g"]);
    folder
}

fn start<'a>(folder: &'a Folder, arguments: &[&str]) -> Running<'a> {
    let _ = std::fs::remove_file(folder.join("socket"));
    folder.start_command(&mut folder.command("./program", arguments))
}

/// The children of `program` that still have memory.
fn living_children(program: &Running) -> Vec<String> {
    program.children().into_iter().filter(|status| status.contains("\nVmRSS:")).collect()
}

#[test]
fn a_fork_has_the_whole_heap_whatever_the_thread_was_doing() {
    let folder = built();
    for mode in ["read", "spin", "sleep"].into_iter().filter(|&mode| mode != "spin" || cfg!(target_arch = "x86_64")) {
        let program = start(&folder, &["20000", mode]);
        let plain = program.check(&program.dump_from_outside());
        for _ in 0..3 {
            let forked = program.check(&program.dump_by_fork());
            assert_eq!((&forked["bytes"], &forked["objects"]), (&plain["bytes"], &plain["objects"]), "{mode}");
            let resident = [&forked, &plain].map(|report| number(&report["figures"]["resident"]));
            assert!(resident[0].abs_diff(resident[1]) < resident[1] / 20, "{mode}: {resident:?}");
            assert_eq!(program.children(), [""; 0], "{mode}");
        }
        program.finish();
    }
}

#[test]
fn the_program_goes_on_whenever_heapstats_is_killed() {
    let folder = built();
    for mode in ["read", "spin"] {
        let program = start(&folder, &["100", mode]);
        let pid = program.child.id().to_string();
        let traced = |options: &[&str]| {
            let command = [
                &["-f", "-o", "calls", "-e", "trace=ptrace"],
                options,
                &[HEAPSTATS, "dump", "--fork", &pid, "-o", "heap"],
            ];
            folder.command("strace", &command.concat()).output().unwrap().status
        };
        assert!(traced(&[]).success());
        let calls = folder.read("calls");
        let calls = Vec::from_iter(calls.lines().filter(|line| line.contains(" ptrace(")));
        // Writing the padding changes nothing that runs, so one word in eight will do.
        let moments =
            (1..).zip(&calls).filter(|(count, call)| !call.contains("TEXT") || call.contains("POKE") && count % 8 == 0);
        assert!(moments.clone().count() > 30, "{calls:?}");
        for (count, _) in moments {
            traced(&["-e", &format!("inject=ptrace:signal=KILL:when={count}")]);
            wait_until("the fork's end", || living_children(&program).is_empty());
        }
        program.check(&program.dump_by_fork());
        program.finish();
    }
}

#[test]
fn a_fork_has_no_descriptors_and_an_interrupt_leaves_nothing() {
    let folder = built();
    let program = start(&folder, &["20000"]);
    // Each read of the fork is slowed down, so that it is seen.
    let script =
        "exec strace -D -f -o /dev/null -e trace=pread64 -e inject=pread64:delay_enter=20000 \"$0\" dump --fork $1";
    let mut command = folder.command("sh", &["-c", script, HEAPSTATS, &program.child.id().to_string()]);
    let mut dump = command.stderr(Stdio::null()).spawn().unwrap();
    let mut status = None;
    wait_until("the fork", || {
        status = program.children().into_iter().find(|status| status.contains("heapstats-copy"));
        status.is_some()
    });
    let fork = status.unwrap().lines().find_map(|line| Some(line.strip_prefix("Pid:\t")?.to_owned())).unwrap();
    assert_eq!(std::fs::read_dir(format!("/proc/{fork}/fd")).unwrap().count(), 0);
    send(dump.id() as i32, libc::SIGTERM);
    assert!(!dump.wait().unwrap().success());
    assert_eq!((program.children(), folder.names()), (vec![], vec!["program".into(), "socket".into()]));
    program.finish();
}

#[test]
fn a_fork_is_refused_where_a_filter_would_kill() {
    let folder = Folder::new();
    folder.compile("gcc", "confined.c", "confined", &["-DUSABLE"]);
    for mode in ["no-clone", "clone-traps", "no-wait", "no-clone-unseen", "least", "strict"] {
        let program = folder.start_command(&mut folder.command("./confined", &[mode]));
        folder.refuses(&["dump", "--fork", &program.child.id().to_string()], "seccomp filter");
        program.check(&program.dump_from_outside());
        program.finish();
    }
    // Whether a harmless filter can be read depends on who runs the tests.
    let program = folder.start_command(&mut folder.command("./confined", &["no-uname"]));
    let output = folder.output(&["dump", "--fork", &program.child.id().to_string()]);
    assert!(output.status.success() || String::from_utf8_lossy(&output.stderr).contains("CAP_SYS_ADMIN"), "{output:?}");
    program.finish();
}

#[test]
fn a_limit_on_memory_is_kept_and_changes_no_result() {
    let folder = Folder::new();
    folder.build("gcc", "large.c", &["-g0"]);
    let program = start(&folder, &["1200000"]);
    let pid = program.child.id().to_string();
    let dump = |options: &[&str]| {
        let command = [&["-f", "%M", "-o", "peak", HEAPSTATS, "dump", &pid, "-o", "heap"], options].concat();
        let said = String::from_utf8(folder.command("time", &command).output().unwrap().stderr).unwrap();
        assert!(said.contains("was stopped for"), "{options:?}: {said}");
        (folder.read("peak").trim().parse::<u64>().unwrap() << 10, program.check("heap"))
    };
    let (unlimited, report) = dump(&["--max-memory", "8GiB"]);
    for (options, limit) in
        [(&["--fork", "--max-memory", "80MiB"][..], 80 << 20), (&["--max-memory", "140MiB"], 140 << 20)]
    {
        let (peak, small) = dump(options);
        assert!(unlimited > 200 << 20 && peak <= limit, "{options:?}: {peak}, and {unlimited} without a limit");
        assert_eq!((&small["types"], &small["edges"]), (&report["types"], &report["edges"]));
    }

    folder.refuses(
        &["dump", &pid, "--max-memory", "1MiB"],
        "and --max-memory is 1.0 MiB; raise it. The process was not stopped",
    );
    assert_eq!(folder.names(), ["heap", "peak", "plots", "program", "socket"]);
    program.finish();
}
