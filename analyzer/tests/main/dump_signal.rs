//! The dump signal only dumps, unless the user asks for more. A signal that the program sends itself is its own.

use crate::runtimes::{link, with_libraries};
use crate::support::*;
use std::os::unix::process::ExitStatusExt;

fn with(source: &str) -> Folder {
    let folder = Folder::new();
    folder.build("gcc", source, &[]);
    folder
}

fn await_exit(program: &mut Running) -> std::process::ExitStatus {
    wait_until("the program's end", || program.child.try_wait().unwrap().is_some());
    program.child.wait().unwrap()
}

#[test]
fn no_sleep_is_cut_short() {
    let folder = with("sleeper.c");
    let ways = "sleep pause poll select epoll_wait sem_timedwait read write sigsuspend ppoll pselect epoll_pwait \
                ppoll-by-number pselect-by-number past-libc unblocked unblocked-by-number";
    for way in ways.split(' ').chain(["sleep in-child"]) {
        let mut program = folder.start(&Vec::from_iter(["./program"].into_iter().chain(way.split(' '))));
        let pid: i32 = program.claims[0].parse().unwrap();
        for number in 1..=2 {
            wait_until("its sleep", || status_field(pid, "State").starts_with('S'));
            send(pid, libc::SIGHUP);
            wait_until("a dump", || {
                assert_eq!(program.child.try_wait().unwrap(), None, "{way}");
                folder.join(format!("heap.dump.{pid}.{number}")).exists()
            });
        }
        send(pid, libc::SIGUSR1);
        assert_eq!(await_exit(&mut program).code(), Some(0), "{way}");
    }
}

#[test]
fn a_jvm_lives() {
    let folder = Folder::new();
    let main = "System.out.println(\"ready\"); System.in.read();";
    folder.write(
        "Idle.java",
        format!("class Idle {{ public static void main(String[] words) throws Exception {{ {main} }} }}"),
    );
    // A JVM leaves a signal alone that it finds ignored.
    let command = ["--default-signal=HUP", HEAPSTATS, "run", "java", "-Xmx64m", "Idle.java"];
    let mut program = folder.start_command(&mut folder.command("env", &command));
    program.dump();
    program.finish();
}

#[test]
fn on_request_the_program_gets_the_signal_too() {
    let folder = Folder::with_traps();
    for mode in ["plain", "handler", "sigwait", "signalfd"] {
        let mut program = folder.start(&["--pass-signal", "./traps", mode]);
        let dump = program.dump();
        program.check(&dump);
        program.finish();
    }
}

#[test]
fn behind_the_library_or_a_parent_a_handler_runs_only_on_request() {
    let folder = with_libraries();
    link(&folder, "programs/own_signal.c", "-DLINKED $shared");
    folder.compile("gcc", "own_signal.c", "static", &["-static"]);
    for command in [&["./program", "handler"][..], &[HEAPSTATS, "run", "env", "./static", "handler"]] {
        let mut program = folder.start_command(&mut folder.command("env", command));
        program.dump();
        program.dump();
        assert!(!folder.join("heard").exists());

        let mut program = folder.start_command(folder.command("env", command).env("HEAPSTATS_PASS_SIGNAL", "1"));
        program.signal(libc::SIGHUP);
        assert!(await_exit(&mut program).success());
        wait_until("the dump", || folder.join(format!("heap.dump.{}.1", program.child.id())).exists());
        std::fs::remove_file(folder.join("heard")).unwrap();
    }
}

#[test]
fn a_signal_that_the_program_sends_itself_arrives() {
    let folder = with("own_signal.c");
    for sender in ["kill", "raise", "pthread_kill", "parent"] {
        for way in ["handler", "sigwait", "signalfd", "sigsuspend", "late"] {
            let mut program = folder.spawn(&mut folder.command(HEAPSTATS, &["run", "./program", way, sender]));
            assert!(await_exit(&mut program).success(), "{way} {sender}: {}", program.stderr_line());
            std::fs::remove_file(folder.join("heard")).unwrap();
        }
    }
    let mut program = folder.start(&["./program", "dies", "raise"]);
    assert_eq!(await_exit(&mut program).signal(), Some(libc::SIGHUP));
}

#[test]
fn a_child_that_has_no_listener_does_not_block_the_signal() {
    let folder = with("own_signal.c");
    for maker in ["in-_Fork", "in-syscall", "in-clone"] {
        let mut program = folder.start(&["--pass-signal", "./program", "handler", maker]);
        send(program.claims[0].parse().unwrap(), libc::SIGHUP);
        assert!(await_exit(&mut program).success(), "{maker}");
        std::fs::remove_file(folder.join("heard")).unwrap();
    }
}

#[test]
fn a_program_without_the_library_inherits_the_mask_that_its_parent_believes_in() {
    let folder = Folder::new();
    for (option, blocked) in [("--default-signal=HUP", 0), ("--block-signal=HUP", 1)] {
        let grep = "['/bin/grep', 'SigBlk', '/proc/self/status']";
        let spawn = format!("import os; os.posix_spawn('/bin/grep', {grep}, {{}}); os.wait()");
        let fork = format!("import os; os.fork() or os.execve('/bin/grep', {grep}, {{}}); os.wait()");
        for script in [spawn, fork] {
            let printed = folder.run("env", &[option, HEAPSTATS, "run", "/usr/bin/python3", "-c", &script]);
            assert_eq!(printed, format!("SigBlk:\t{blocked:016x}\n"), "{script}");
        }
    }
}
