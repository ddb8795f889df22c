//! Dumps of a program that is close to its control group's limit. The kernel must kill nothing, and the disk get no data.
//!
//! `scripts/test-cgroup-v2` runs these tests on the second version of groups.

use crate::groups::{AS_ROOT, Group};
use crate::support::*;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// A folder on a disk with `crowded.c` built, as `program`.
fn built(flags: &[&str]) -> Folder {
    let folder = Folder::on_disk();
    folder.build("gcc", "crowded.c", &[&["-g"], flags].concat());
    folder
}

fn pid(program: &Running) -> String {
    program.child.id().to_string()
}

/// Runs a `command` that must succeed, and returns what it says on standard error.
fn said_by(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_dump_above_a_share_of_the_limit_is_whole_and_typed() {
    for (flags, size) in [(&["-DCHUNK=64"][..], "55"), (&["-DCHUNK=64", "-static"], "58")] {
        let (folder, group) = (built(flags), Group::new(80));
        let mut program = group.start(&folder, &[HEAPSTATS, "run", "--above", "70%", "./program", size, "0"]);
        let report = folder.report(&program.await_dump());
        // It was still growing.
        let records = named(&report["types"], "record", "count");
        assert!(records > 45 << 14 && named(&report["roots"], "newest", "retained") == 56 * records, "{report:#}");
        group.finish(program);
    }
}

#[test]
fn a_program_that_writes_to_all_its_pages_gets_its_dump() {
    // There is room to begin beside the running program, but none for a second copy of its pages.
    let (folder, group) = (built(&[]), Group::new(230));
    let mut program = group.start(&folder, &[HEAPSTATS, "run", "./program", "110", "0"]);
    let dump = program.dump();
    program.check(&dump);
    group.finish(program);
}

#[test]
fn a_dump_gives_way_to_a_program_that_grows() {
    let folder = built(&["-DUSABLE"]);
    for options in [None, Some(&[][..]), Some(&["--fork"])] {
        let group = Group::new(240);
        let run: &[&str] = if options.is_none() { &[HEAPSTATS, "run", "--passive"] } else { &[] };
        let mut program = group.start(&folder, &[run, &["./program", "64", "148"]].concat());
        let (mut dump, mut started) = (None, 0);
        // A dump is so short that it may be over before it has been seen. Then another is started.
        wait_until("a dump to take what the program is about to need", || {
            dump = options.map(|options| {
                let mut command =
                    group.command(&folder, &[&[HEAPSTATS, "dump", &pid(&program), "-o", "heap"], options].concat());
                command.stderr(Stdio::piped()).spawn().unwrap()
            });
            if dump.is_none() {
                program.signal(libc::SIGHUP);
            }
            started += 1;
            let (image, mut is_seen) = (folder.join(format!("heap.dump.{}.{started}", pid(&program))), false);
            wait_until("the dump", || {
                is_seen = group.used_mebibytes() > 110;
                is_seen || dump.as_mut().map_or(image.exists(), |dump| dump.try_wait().unwrap().is_some())
            });
            if !is_seen && dump.is_none() {
                program.await_dump();
                await_end_of_dump(pid(&program));
            }
            is_seen
        });
        program.signal(libc::SIGUSR1);
        program.await_ready();
        match dump.map(|dump| dump.wait_with_output().unwrap()) {
            None => drop(program.await_dump()),
            // The program may have taken the last of it just when the second attempt began.
            Some(output) => assert!(output.status.success() || output.status.code() == Some(2), "{output:?}"),
        }
        group.finish(program);
    }
}

#[test]
fn dumps_at_the_same_time_do_not_count_on_the_same_memory() {
    let (folder, group) = (built(&["-DUSABLE"]), Group::new(300));
    let programs = [(); 3].map(|()| group.start(&folder, &["./program", "56", "0"]));
    std::thread::scope(|scope| {
        for pid in programs.iter().map(pid) {
            let mut command = group.command(&folder, &[HEAPSTATS, "dump", &pid, "-o", &pid]);
            scope.spawn(move || assert!(matches!(command.output().unwrap().status.code(), Some(0 | 2))));
        }
    });
    let dumped = Vec::from_iter(programs.iter().filter(|program| folder.join(pid(program)).exists()));
    assert!(!dumped.is_empty());
    dumped.into_iter().for_each(|program| drop(program.check(&pid(program))));
    programs.into_iter().for_each(|program| group.finish(program));
}

#[test]
fn there_is_no_fork_where_it_would_not_fit_or_the_limit_is_hidden() {
    let (folder, group, beside) = (built(&["-DUSABLE"]), Group::new(48), Group::new(1024));
    let program = group.start(&folder, &["./program", "42", "0"]);
    let dump = [HEAPSTATS, "dump", "--fork", &pid(&program), "-o", "heap"];
    // A container has a cgroup namespace, and mounts only its own group.
    let own_group = format!(
        "mount --bind {} /sys/fs/cgroup$(test -d /sys/fs/cgroup/memory && echo /memory)",
        beside.folder.display()
    );
    let in_container = |mounts: &str| {
        let script = format!("{AS_ROOT}; exec $root unshare -Cm sh -ec '{mounts}; exec \"$@\"' sh \"$@\"");
        beside.command(&folder, &[&["sh", "-ec", &script, "sh"], &dump[..]].concat())
    };
    for mut command in [beside.command(&folder, &dump), in_container(":"), in_container(&own_group)] {
        let said = said_by(&mut command);
        assert!(said.contains("a fork would leave the process too little memory"), "{command:?}: {said}");
        succeed(folder.command("sh", &["-c", &format!("{AS_ROOT}; $root chown $(id -u) heap")]).stderr(Stdio::null()));
        program.check("heap");
    }
    group.finish(program);

    // This program's own mounts do not show its group either.
    let hide =
        format!("{AS_ROOT}; exec $root unshare -m sh -ec 'mount -t tmpfs none /sys/fs/cgroup; exec ./program 1 0'");
    let program = group.start(&folder, &["sh", "-ec", &hide.replace("$root ", "$root env SECRET=x ")]);
    let inner = group.read("cgroup.procs").lines().last().unwrap().to_owned();
    let script = format!(
        "{AS_ROOT}; exec $root unshare -Cm sh -ec '{own_group}; exec \"$0\" dump --fork {inner} -o hidden' \"$0\""
    );
    assert!(
        said_by(&mut beside.command(&folder, &["sh", "-ec", &script, HEAPSTATS])).contains("cannot be seen from here")
    );
    group.finish(program);
}

#[test]
fn a_fork_gives_way_when_the_program_writes_to_its_pages() {
    let (folder, group) = (built(&["-DUSABLE"]), Group::new(220));
    let program = group.start(&folder, &["./program", "110", "0"]);
    // The first write of a part of the copy to disk is held up, so that the program gets to all its pages first.
    let slowly = ["-f", "--seccomp-bpf", "-o/dev/null", "-etrace=pwrite64", "-einject=pwrite64:delay_enter=2s:when=1"];
    let dump = [HEAPSTATS, "dump", "--fork", &pid(&program), "--max-memory", "64MiB", "-o", "heap"];
    let said = said_by(&mut folder.command("strace", &[&slowly[..], &dump].concat()));
    assert!(said.contains("a fork would leave the process too little memory"), "{said}");
    program.check("heap");
    assert_eq!(program.children(), [""; 0]);
    group.finish(program);
}

#[test]
fn what_does_not_fit_in_memory_reaches_the_disk_only_encrypted() {
    let folder = built(&["-DUSABLE"]);
    let program = folder.start_command(folder.command("./program", &["80", "0"]).env("SECRET", SECRET));
    for (options, is_short) in [(&[][..], false), (&["--max-memory", "48MiB"], true)] {
        let mut command = folder.command(HEAPSTATS, &[&["dump", &pid(&program), "-o", "-"], options].concat());
        // Nothing is read from this pipe, which is full before the image is whole.
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        std::io::Write::write_all(&mut writer, &[0; 65536]).unwrap();
        let mut dump = command.stdout(writer).stderr(Stdio::null()).spawn().unwrap();
        drop(command);
        let process = PathBuf::from(format!("/proc/{}", dump.id()));
        wait_until("the image", || std::fs::read_to_string(process.join("wchan")).unwrap().contains("pipe_write"));
        let files = std::fs::read_dir(process.join("fd")).unwrap().map(|entry| entry.unwrap().path());
        let nameless =
            files.filter(|file| file.read_link().is_ok_and(|it| it.to_string_lossy().ends_with("(deleted)")));
        let on_disk: Vec<u8> = nameless.flat_map(|file| std::fs::read(file).unwrap()).collect();
        assert_eq!(on_disk.iter().filter(|&&byte| byte != 0).count() > 30 << 20, is_short);
        assert!(on_disk.is_empty() != is_short && memchr::memmem::find(&on_disk, &SECRET.as_bytes()[..8]).is_none());
        let mut image = Vec::new();
        std::io::Read::read_to_end(&mut reader, &mut image).unwrap();
        assert!(dump.wait().unwrap().success());
        folder.write("heap", &image[65536..]);
        program.check("heap");
    }
    program.finish();
}

#[test]
fn more_threads_than_descriptors() {
    let folder = built(&["-DUSABLE"]);
    let program = folder.start_command(folder.command("./program", &["40", "0", "1100"]).env("SECRET", SECRET));
    folder.run("prlimit", &["--nofile=64", HEAPSTATS, "dump", &pid(&program), "--max-memory", "56MiB", "-o", "heap"]);
    program.check("heap");
    program.finish();
}

/// The kernel's limit on mapped memory is lowered for the whole machine.
#[test]
#[ignore = "scripts/test-cgroup-v2 runs it, in a machine of its own"]
fn under_strict_overcommit_the_program_can_still_map() {
    let folder = built(&["-DUSABLE"]);
    let set = |name: &str, value: u64| std::fs::write(format!("/proc/sys/vm/{name}"), value.to_string()).unwrap();
    for options in [None, Some(&[][..]), Some(&["--fork"])] {
        let run: &[&str] = if options.is_none() { &[HEAPSTATS, "run", "--passive"] } else { &[] };
        let mut program = folder
            .start_command(folder.command("env", &[run, &["./program", "40", "170"]].concat()).env("SECRET", SECRET));
        let committed = || {
            let figures = std::fs::read_to_string("/proc/meminfo").unwrap();
            let line = figures.lines().find_map(|line| line.strip_prefix("Committed_AS:")).unwrap();
            line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
        };
        let before = committed();
        set("overcommit_kbytes", before + (200 << 10));
        set("overcommit_memory", 2);
        let dump = options.map(|options| {
            folder.command(HEAPSTATS, &[&["dump", &pid(&program), "-o", "heap"], options].concat()).spawn().unwrap()
        });
        if dump.is_none() {
            program.signal(libc::SIGHUP);
        }
        wait_until("the dump to map memory", || committed() > before + (35 << 10));
        program.signal(libc::SIGUSR1);
        program.await_ready();
        let name = dump.map_or_else(
            || program.await_dump(),
            |mut dump| {
                assert!(dump.wait().unwrap().success());
                "heap".into()
            },
        );
        set("overcommit_memory", 0);
        program.check(&name);
        program.finish();
    }
}
