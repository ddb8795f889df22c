//! Programs that confine themselves, or that are confined: seccomp, namespaces, locked memory and small stacks.

use crate::runtimes::{link, with_libraries};
use crate::support::*;
use std::os::unix::process::ExitStatusExt;

fn with_confined() -> Folder {
    let folder = Folder::new();
    folder.compile("gcc", "confined.c", "confined", &[]);
    folder
}

fn assert_dumps(mut program: Running) {
    let dump = program.dump();
    program.check(&dump);
    program.finish();
}

fn assert_no_dump(folder: &Folder) {
    assert!(!folder.names().iter().any(|name| name.contains("dump")), "{:?}", folder.names());
}

#[test]
fn a_filter_that_would_kill_costs_only_the_dump() {
    let folder = with_confined();
    let cases: [(&[&str], _); 10] = [
        (&["no-clone"], "would kill it for calling clone"),
        (&["clone-traps"], "would kill it for calling clone"),
        (&["no-clone-by-number"], "would kill it for calling clone"),
        (&["no-wait"], "would kill it for calling wait4"),
        (&["least"], "would kill it"),
        (&["strict"], "would kill it"),
        (&["no-handlers"], "the dump signal is ignored"),
        (&["no-clone-unseen"], "might kill it"),
        (&["no-linking"], "killed the dumping process"),
        (&["no-clone", "./confined", "plain"], "inherited a seccomp filter"),
    ];
    for (mode, cause) in cases {
        let mut program = folder.start(&[&["./confined"], mode].concat());
        program.signal(libc::SIGHUP);
        let line = program.stderr_line();
        assert!(line.contains(cause) && line.contains("heapstats dump PID"), "{mode:?}: {line}");
        program.finish();
        assert_no_dump(&folder);
    }
}

#[test]
fn a_schedule_ends_at_a_filter_that_would_kill() {
    let folder = with_confined();
    for mode in ["no-clone-by-number", "no-clone-unseen"] {
        let mut program = folder.start(&["--every", "1s", "./confined", mode]);
        assert!(program.stderr_line().contains("seccomp filter"), "{mode}");
        program.finish();
        assert_no_dump(&folder);
    }
}

#[test]
fn a_filter_that_spares_what_a_dump_needs_does_not_stop_it() {
    let folder = with_confined();
    for mode in [
        &["no-uname"][..],
        &["no-prctl"],
        &["no-uname", "./confined", "plain"],
        &["no-ptrace", "./confined", "no-uname"],
    ] {
        let mut program = folder.start(&[&["./confined"], mode].concat());
        program.claims.dedup();
        assert_dumps(program);
    }
}

#[test]
fn the_library_fears_a_filter_unless_it_is_told_not_to() {
    let folder = with_libraries();
    link(&folder, "programs/stress.c", "-DLINKED $shared");
    folder.compile("gcc", "plugin.c", "plugin.so", &["-shared", "-fPIC"]);
    let start = |trust| {
        let mut command = folder.command("./program", &["1", "no-ptrace"]);
        folder.start_command(command.env("SECRET", "x").env("HEAPSTATS_SECCOMP", trust))
    };
    let mut program = start("");
    program.signal(libc::SIGHUP);
    assert!(program.stderr_line().contains("HEAPSTATS_SECCOMP=trust"));
    program.finish();
    assert_dumps(start("trust"));
}

#[test]
fn a_small_alternate_stack_does_not_overflow() {
    let folder = with_confined();
    for mode in ["tiny-stack", "small-stack", "small-stack-in-use"] {
        assert_dumps(folder.start(&["./confined", mode]));
        assert_dumps(folder.start(&["--pass-signal", "./confined", mode]));
    }
}

#[test]
fn a_coroutines_stack_does_not_overflow() {
    let folder = with_libraries();
    folder.compile("gcc", "coroutine.c", "coroutine", &["-Wl,-z,now"]);
    for bytes in ["1536", "4096"] {
        assert_dumps(folder.start(&["./coroutine", bytes]));
    }
    // The library's handler runs there, below the kernel's frame. That has room for registers that are rarely in use.
    // SAFETY: takes no pointers.
    let frame = unsafe { libc::getauxval(libc::AT_MINSIGSTKSZ) };
    link(&folder, "programs/coroutine.c", "-DLINKED -Wl,-z,now $shared");
    assert_dumps(folder.start_command(&mut folder.command("./program", &[&(frame + 1024).to_string()])));
}

#[test]
fn no_thread_keeps_a_privilege_that_the_program_gives_up() {
    let folder = with_confined();
    // SAFETY: takes no pointers.
    let as_root: &[&str] = if unsafe { libc::geteuid() } == 0 { &[] } else { &["unshare", "-r"] };
    let command = [as_root, &[HEAPSTATS, "run", "./confined", "drops-privileges"]].concat();
    let program = folder.start_command(&mut folder.command("env", &command));
    let tasks = std::fs::read_dir(format!("/proc/{}/task", program.child.id())).unwrap();
    let privileges = Vec::from_iter(tasks.flatten().map(|task| {
        let keys = ["Uid", "Gid", "CapEff", "CapBnd", "NoNewPrivs"];
        let fields = keys.map(|key| status_field(task.path().strip_prefix("/proc").unwrap().display(), key));
        (fields, task.path().join("ns/mnt").read_link().unwrap())
    }));
    assert!(privileges.len() == 2 && privileges[0] == privileges[1], "{privileges:?}");
    program.finish();
}

#[test]
fn a_program_ends_with_its_last_thread() {
    let folder = with_confined();
    for (mode, end) in [("ends-its-thread", (Some(7), None)), ("kills-its-thread", (None, Some(libc::SIGSYS)))] {
        let mut program =
            folder.start_command(&mut folder.command("prlimit", &["--core=0", HEAPSTATS, "run", "./confined", mode]));
        std::io::Write::write_all(program.child.stdin.as_mut().unwrap(), b"\n").unwrap();
        wait_until("the program's end", || program.child.try_wait().unwrap().is_some());
        assert_eq!(program.child.wait().map(|status| (status.code(), status.signal())).unwrap(), end);
    }
}

/// In a user namespace even root is held to the limit.
#[test]
fn our_tables_do_not_count_as_locked_memory() {
    let folder = with_confined();
    let limited = ["--memlock=8388608", "unshare", "-r", HEAPSTATS, "run"];
    let start = |arguments: &[&str]| folder.start_command(folder.command("prlimit", &limited).args(arguments));
    assert_dumps(start(&["./confined", "locked"]));
    assert_dumps(start(&["--every", "1h", "./confined", "locked"]));
    start(&["--passive", "./confined", "locked"]).finish();
    start(&["./confined", "too-large-to-lock"]).finish();
}

#[test]
fn a_schedule_steps_aside_for_a_new_namespace() {
    let folder = with_confined();
    for command in [&["unshare", "-U", "true"][..], &["unshare", "-rpfm", "true"]] {
        let output = folder.output(&[&["run", "--every", "10s", "--"], command].concat());
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
    let mut program = folder.start(&["--every", "200ms", "./confined", "new-user"]);
    let dump = [program.await_dump(), program.await_dump()];
    program.check(&dump[1]);
    program.finish();
}

#[test]
fn the_proc_of_another_namespace_is_refused() {
    let folder = with_confined();
    let script = "echo ready; read line; kill -HUP $$; echo ready; read line";
    let mut program =
        folder.start_command(&mut folder.command("unshare", &["-rpf", HEAPSTATS, "run", "sh", "-c", script]));
    program.proceed();
    assert!(program.stderr_line().contains("another pid namespace"));
    program.finish();
    let output = folder.command("unshare", &["-rpf", HEAPSTATS, "dump", "2"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("another pid namespace"), "{output:?}");
    assert_no_dump(&folder);
}

#[test]
fn a_program_with_a_sanitizer_runs() {
    let folder = Folder::new();
    folder.compile("gcc", "confined.c", "address", &["-fsanitize=address"]);
    let mut program = folder.start(&["./address", "plain"]);
    let dump = program.dump();
    program.check(&dump);
    program.finish();
}
