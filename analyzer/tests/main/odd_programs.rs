//! Programs that a fork or a stop could harm. `odd.c` checks from the inside that none has.

use crate::support::*;

fn built() -> Folder {
    let folder = Folder::new();
    folder.build("gcc", "odd.c", &["-DUSABLE"]);
    folder
}

fn start<'a>(folder: &'a Folder, command: &[&str]) -> Running<'a> {
    folder.start_command(&mut folder.command("env", command))
}

#[test]
fn a_signal_that_is_on_its_way_arrives_whenever_heapstats_ends() {
    let folder = built();
    for (signal, options) in [(libc::SIGINT, &[][..]), (libc::SIGKILL, &["--fork"])] {
        let program = start(&folder, &["./program", "signals-itself"]);
        // Each request is slowed down, so the program stops for a signal before it is asked to.
        let slowly = ["-D", "-f", "-o", "calls", "-e", "trace=ptrace", "-e", "inject=ptrace:delay_exit=200000"];
        let mut command = folder.command("env", &["--default-signal=INT", "strace"]);
        let mut dump =
            folder.spawn(command.args(slowly).args([HEAPSTATS, "dump", &program.child.id().to_string()]).args(options));
        wait_until("the stop", || {
            std::fs::read_to_string(folder.join("calls")).is_ok_and(|calls| calls.contains("GETREGSET"))
        });
        dump.signal(signal);
        dump.child.wait().unwrap();
        program.finish();
        std::fs::remove_file(folder.join("calls")).unwrap();
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn no_call_is_dispatched_to_the_program() {
    let folder = built();
    let program = start(&folder, &["./program", "dispatches"]);
    program.check(&program.dump_by_fork());
    folder.run("./program", &["before-6.4", HEAPSTATS, "dump", "--fork", &program.child.id().to_string(), "-o", "old"]);
    program.check("old");
    program.finish();
}

#[test]
fn a_fork_is_not_the_first_process_of_a_new_namespace() {
    let folder = built();
    let program = start(&folder, &["unshare", "-r", "./program", "new-pids"]);
    program.check(&program.dump_by_fork());
    program.finish();

    let mut program = start(&folder, &["unshare", "-r", HEAPSTATS, "run", "--passive", "./program", "new-pids"]);
    let dump = program.dump();
    program.check(&dump);
    await_end_of_dump(program.child.id());
    program.finish();
}

#[test]
fn the_kernels_own_threads_are_left_alone() {
    let folder = built();
    let program = start(&folder, &["./program", "polled-ring"]);
    let pid = program.child.id().to_string();
    let mut kernels = None;
    wait_until("the ring's thread", || {
        let mut tids = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().map(|task| task.file_name());
        kernels = tids.find(|tid| status_field(tid.display(), "Name").starts_with("iou-sqp"));
        kernels.is_some()
    });
    folder.run("strace", &["-f", "-o", "calls", "-e", "trace=ptrace", HEAPSTATS, "dump", "--fork", &pid, "-o", "heap"]);
    let was_stopped = |tid: &str| folder.read("calls").contains(&format!("PTRACE_SEIZE, {tid},"));
    assert!(was_stopped(&pid) && !was_stopped(kernels.unwrap().to_str().unwrap()));
    program.check("heap");
    program.finish();
}

#[test]
fn a_program_that_executes_another_is_left_no_child_and_no_signal() {
    let folder = built();
    let has_executed = |program: &Running| {
        std::fs::read(format!("/proc/{}/cmdline", program.child.id())).unwrap().ends_with(b"executed\0")
    };
    let program = start(&folder, &["./program", "executes"]);
    // It executes as soon as it has a fork, but a busy machine may not let it run in time.
    wait_until("an exec during a dump", || {
        folder.output(&["dump", "--fork", &program.child.id().to_string(), "-o", "heap"]);
        has_executed(&program)
    });
    program.finish();

    let mut program = start(&folder, &[HEAPSTATS, "run", "./program", "executes"]);
    program.dump();
    wait_until("the exec", || has_executed(&program));
    wait_until("the worker to be reaped", || program.children().is_empty());
    program.finish();
}

#[test]
fn a_busy_program_keeps_its_huge_pages() {
    let folder = built();
    let mut program = start(&folder, &[HEAPSTATS, "run", "./program", "huge-pages"]);
    let pid = program.child.id();
    let huge_kibibytes = || {
        let sizes = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
        let mut words = sizes.split_whitespace().skip_while(|&word| word != "AnonHugePages:");
        words.nth(1).unwrap().parse::<u64>().unwrap()
    };
    let before = huge_kibibytes();
    assert!(before > 0, "transparent huge pages are turned off");
    program.dump();
    await_end_of_dump(pid);
    // The kernel may be short of a few.
    assert!(huge_kibibytes() > before / 2, "{} of {before}", huge_kibibytes());
    // Only root may give another process such advice.
    // SAFETY: takes no pointers.
    if unsafe { libc::geteuid() } == 0 {
        program.dump_by_fork();
        assert!(huge_kibibytes() > before / 2, "{} of {before}", huge_kibibytes());
    }
    program.finish();
}
