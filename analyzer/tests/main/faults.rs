//! Whatever goes wrong with a dump, the program goes on. A failure is one line, and leaves no file.

use crate::support::*;

fn assert_fails(mut program: Running, cause: &str) {
    let line = program.stderr_line();
    assert!(line.starts_with("heapstats: no dump: ") && line.contains(cause), "{line}");
    wait_until("the worker to be reaped", || program.children().is_empty());
    program.finish();
}

#[test]
fn limits_on_files_processes_and_memory() {
    let folder = Folder::with_traps();
    let cases = [
        ("small-files", "limit on file size"),
        ("no-threads", "limit on processes"),
        ("no-processes", "limit on processes"),
        ("no-fork", "out of memory"),
        ("no-memory", "out of memory"),
        ("no-memory-to-work", "too little memory"),
    ];
    for (mode, cause) in cases {
        let program = folder.start(&["./traps", mode]);
        program.signal(libc::SIGHUP);
        assert_fails(program, cause);
        assert_eq!(folder.names(), ["traps"], "{mode}");
    }
}

#[test]
fn a_full_disk_and_a_folder_that_is_gone() {
    let folder = Folder::with_traps();
    let script = "mkdir disk; mount -t tmpfs -o size=16k none disk; head -c 16384 /dev/zero > disk/filler; \
                  exec \"$0\" run --dir disk ./traps plain";
    let mut program = folder.start_command(&mut folder.command("unshare", &["-rm", "sh", "-ec", script, HEAPSTATS]));
    program.signal(libc::SIGHUP);
    assert!(program.stderr_line().contains("no space left"));
    assert_eq!(folder.run("ls", &["-A", &format!("/proc/{}/cwd/disk", program.child.id())]), "filler\n");
    program.finish();

    let program = folder.start(&["--dir", "gone/dumps", "./traps", "plain"]);
    folder.run("sh", &["-c", "rm -r gone; touch gone"]);
    program.signal(libc::SIGHUP);
    assert_fails(program, "not a directory");
}

#[test]
fn the_worker_is_killed() {
    let folder = Folder::with_traps();
    let program = folder.start(&["./traps", "large"]);
    program.signal(libc::SIGHUP);
    send(program.stop_worker(), libc::SIGKILL);
    assert_fails(program, "was killed");
    assert_eq!(folder.names(), ["traps"]);
}

#[test]
fn the_program_exits_in_the_middle() {
    let folder = Folder::with_traps();
    let program = folder.start(&["./traps", "large"]);
    program.signal(libc::SIGHUP);
    let worker = program.stop_worker();
    program.finish();
    assert_eq!(folder.names(), ["traps"]);
    send(worker, libc::SIGCONT);
    wait_until("the dump", || folder.join("dump.bin").exists());
    assert!(number(&folder.report("dump.bin")["objects"]) > 3_000_000);
}

#[test]
fn a_storm_of_signals() {
    let folder = Folder::with_traps();
    let mut program = folder.start(&["./traps", "busy"]);
    for burst in 0..400 {
        (0..50).for_each(|_| program.signal(libc::SIGHUP));
        std::thread::sleep(std::time::Duration::from_micros(burst * 10));
    }
    program.await_dump();
    wait_until("the last worker", || (0..20).all(|_| program.children().is_empty()));
    folder.names().iter().filter(|name| name.starts_with("heap.dump.")).for_each(|dump| _ = program.check(dump));
    program.finish();
}

#[test]
fn a_heap_that_the_program_has_corrupted() {
    let folder = Folder::with_traps();
    let mut program = folder.start(&["./traps", "corrupt"]);
    let dump = program.dump();
    program.check(&dump);
    program.finish();

    let mut program = folder.start(&["--passive", "./traps", "corrupt"]);
    for dump in [program.dump(), program.dump_from_outside()] {
        assert!(folder.report(&dump)["notes"].to_string().contains("The heap is corrupt"));
    }
    program.finish();
}

#[test]
fn links_planted_at_our_names_are_not_followed() {
    let folder = Folder::with_traps();
    let program = folder.start(&["./traps", "plain"]);
    let pid = program.child.id();
    folder.write("victim", "mine");
    let links = [
        (format!("heap.dump.{pid}.1"), "victim"),
        (format!("heap.dump.{pid}.2"), "absent"),
        (format!(".heapstats.{pid}.tmp"), "victim"),
        ("dump.bin".into(), "victim"),
    ];
    links.iter().for_each(|(name, target)| std::os::unix::fs::symlink(target, folder.join(name)).unwrap());
    program.signal(libc::SIGHUP);
    wait_until("the link", || folder.join("dump.bin").read_link().unwrap().ends_with(format!("heap.dump.{pid}.3")));
    program.check("dump.bin");
    assert!(folder.read("victim") == "mine" && !folder.join("absent").exists());
    program.finish();
}

#[test]
fn dump_by_pid_names_the_limit_that_it_meets() {
    let folder = Folder::with_traps();
    folder.write("meminfo", "MemAvailable: 1000 kB\n");
    let script = "mkdir disk; mount -t tmpfs -o size=16k none disk; head -c 16384 /dev/zero > disk/filler; \
                  exec ./traps large";
    let program = folder.start_command(&mut folder.command("unshare", &["-rm", "sh", "-ec", script]));
    let pid = program.child.id().to_string();
    let beside_program = |script: &str| {
        let arguments = ["-t", &pid, "-U", "-m", "-w", "--preserve-credentials", "sh", "-ec", script, HEAPSTATS, &pid];
        folder.command("nsenter", &arguments).output().unwrap()
    };
    let assert_refused = |limit: &str, options: &str, cause: &str| {
        let output = beside_program(&format!("{limit}\nexec \"$0\" dump $1 {options}"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(cause), "{limit} {options}: {output:?}");
        assert_eq!(beside_program("ls -A . disk").stdout, b".:\ndisk\nmeminfo\ntraps\n\ndisk:\nfiller\n");
    };
    assert_refused("", "-o disk/heap", "No space left");
    assert_refused("ulimit -f 1", "", "File too large");
    assert_refused("ulimit -f 1", "-o heap", "File too large");
    // Too little for the copy, and then too little for what is made of it.
    assert_refused("ulimit -v 100000", "", "out of memory");
    assert_refused("ulimit -d 140000", "", "out of memory");
    assert_refused("", "--debug-dir traps", "traps is no folder");

    // When memory is short, the copy goes into files on a disk. Without one, or with next to no memory, there is no dump.
    let leave_free = |kibibytes: u64| folder.write("meminfo", format!("MemAvailable: {kibibytes} kB\n"));
    assert!(beside_program("mount --bind meminfo /proc/meminfo").status.success());
    assert_refused("", "", "1.0 MiB is free");
    leave_free(120_000);
    assert_refused("ulimit -f 1", "", "its copy is past the limit on file size");
    assert!(beside_program("\"$0\" dump $1 -o heap").status.success());
    assert!(number(&folder.report("heap")["objects"]) > 3_000_000);
    folder.run("rm", &["-r", "heap", "plots"]);
    assert_refused(
        "mount -t tmpfs none /var/tmp; export TMPDIR=disk",
        "-o disk/heap",
        "or set TMPDIR to a folder on a disk",
    );
    program.finish();
}
