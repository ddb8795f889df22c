//! `heapstats run` on programs that nothing can be preloaded into.

use crate::support::*;
use std::os::unix::process::ExitStatusExt;

#[test]
fn static_and_musl_programs_weigh_the_same() {
    let folder = Folder::new();
    for (compiler, linking, source) in
        [("musl-gcc", "-static", "musl"), ("musl-gcc", "-pie", "musl"), ("gcc", "-static", "glibc")]
    {
        folder.build(compiler, "typed.c", &["-g", "-DUSABLE", linking]);
        let mut program = folder.start(&["./program"]);
        for dump in [program.dump(), program.dump_from_outside()] {
            assert_eq!(program.check(&dump)["source"], source);
        }
        program.finish();
    }
}

#[test]
fn the_parent_stands_in_for_the_program() {
    let folder = Folder::new();
    let source = "#include <signal.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\nvoid *kept;\n\
                  int main() { kept = realloc(kept, 99); signal(SIGUSR1, _exit); printf(\"%d\\nready\\n\", getpid()); fflush(0); pause(); }";
    folder.write("wait.c", source);
    folder.run("musl-gcc", &["-static", "wait.c", "-o", "wait"]);
    for (signal, code) in [(libc::SIGUSR1, Some(libc::SIGUSR1)), (libc::SIGTERM, None), (libc::SIGKILL, None)] {
        let mut program = folder.start(&["./wait"]);
        program.signal(signal);
        let status = program.child.wait().unwrap();
        assert_eq!((status.code(), status.signal()), (code, code.is_none().then_some(signal)));
        let state = || std::fs::read_to_string(format!("/proc/{}/stat", program.claims[0])).unwrap_or(") Z".into());
        wait_until("the program's end", || state().contains(") Z"));
    }

    let program = folder.start(&["--every", "100ms", "--keep", "2", "./wait"]);
    let dump = |number| folder.join(format!("heap.dump.{}.{number}", program.child.id()));
    wait_until("the dumps to be pruned", || (4..1000).any(|number| dump(number).exists()) && !dump(1).exists());
    let mut program = folder.start(&["--above", "1KiB", "./wait"]);
    assert_eq!(folder.report(&program.await_dump())["source"], "musl");
}

/// What `inherits.c` has printed after `name`.
fn inherited<'a>(program: &'a Running, name: &str) -> &'a str {
    program.claims.iter().find_map(|line| line.strip_prefix(name)).unwrap().trim()
}

#[test]
fn a_program_that_another_one_starts_is_dumped_and_lives() {
    let folder = Folder::new();
    folder.write("script", "#!/bin/sh\nexec ./program $(seq 2000)\n");
    folder.run("chmod", &["+x", "script"]);
    let spawn = "import os; os.posix_spawn('./program', ['name', 'word'], os.environ); os.wait()";
    // Each with the name and the count of the arguments, and whether the program takes the first process's place.
    let starters: [(&[&str], _, _); 6] = [
        (&["./script"], "./program 2001", true),
        (&["env", "-i", "./program", "--help"], "./program 2", true),
        (&["env", "PATH=.", "/usr/bin/nice", "program"], "program 1", true),
        (&["bash", "-c", "exec -a -name ./program"], "-name 1", true),
        (&["sh", "-c", "./program; true"], "./program 1", false),
        (&["/usr/bin/python3", "-c", spawn], "name 2", false),
    ];
    for (compiler, linking) in [("gcc", "-static"), ("musl-gcc", "-pie")] {
        folder.build(compiler, "inherits.c", &[linking]);
        for (command, arguments, is_first) in starters {
            let program = folder.start(command);
            assert_eq!([inherited(&program, "arguments"), inherited(&program, "blocked")], [arguments, ""]);
            let started = status_field(inherited(&program, "pid"), "PPid");
            assert_eq!(started == program.child.id().to_string(), is_first, "{command:?}");
            send(started.parse().unwrap(), libc::SIGHUP);
            let dump = format!("heap.dump.{started}.1");
            wait_until(&dump, || folder.join(&dump).exists());
            assert!(named(&folder.report(&dump)["roots"], "kept", "retained") >= 123_456, "{command:?}");
            program.finish();
        }
    }
}

#[test]
fn the_program_inherits_what_it_would_have_in_its_parents_place() {
    let folder = Folder::new();
    folder.build("musl-gcc", "inherits.c", &["-static"]);
    // heapstats itself could not start with this library.
    folder.write("libc.so.6", "");
    let activate = ["-c", "LISTEN_PID=$$ WATCHDOG_PID=1 exec env --block-signal=HUP \"$@\"", "sh", HEAPSTATS, "run"];
    for (starter, libraries) in [(&["./program"][..], ""), (&["env", "LD_LIBRARY_PATH=.", "./program"], ".")] {
        let program = folder.start_command(folder.command("sh", &activate).args(starter).env_remove("LD_LIBRARY_PATH"));
        let found = ["LISTEN_PID", "WATCHDOG_PID", "LD_LIBRARY_PATH", "blocked"].map(|name| inherited(&program, name));
        assert_eq!(found, [inherited(&program, "pid"), "1", libraries, "1"]);
        program.finish();
    }
}

#[test]
fn the_parent_reaps_the_children_of_a_script() {
    let folder = Folder::new();
    folder.build("musl-gcc", "inherits.c", &["-static"]);
    let program = folder.start(&["sh", "-c", "sleep 200 > /dev/null 2>&1 & echo sleeper $!; exec ./program"]);
    send(inherited(&program, "sleeper").parse().unwrap(), libc::SIGKILL);
    wait_until("the child to be reaped", || program.children().len() == 1);
    program.finish();
}

#[test]
fn local_variables_are_found_through_the_frames_of_musl() {
    let folder = Folder::new();
    for flags in [["-static", "-O2"], ["-static", "-O0"], ["-pie", "-O2"], ["-pie", "-O0"]] {
        folder.build("musl-gcc", "locals.c", &[&flags[..], &["-g"]].concat());
        let report = folder.weigh(&["./program"]);
        assert!(report["roots"][0]["name"].as_str().unwrap().contains("server"), "{flags:?}: {}", report["roots"]);
    }
    folder.write("bump.c", "#include <stdio.h>\n#include <stdlib.h>\nint main() { printf(\"%p\\nready\\n\", malloc(9)); fflush(0); getchar(); }");
    folder.run("musl-gcc", &["-static", "bump.c", "-o", "bump"]);
    let program = folder.start_command(&mut folder.command("./bump", &[]));
    folder.refuses(&["dump", &program.child.id().to_string()], "never calls `free`");
}

#[test]
fn a_name_stands_for_one_process_and_its_workers() {
    let (folder, name) = (crate::growing::built(&[]), format!("p{}-of-a-long-name", std::process::id()));
    std::fs::rename(folder.join("program"), folder.join(&name)).unwrap();
    let start = || folder.start_command(&mut folder.command(format!("./{name}"), &["workers", "1e5"]));
    let master = start();
    folder.heapstats(&["dump", &name]);
    assert!(folder.join(format!("heap.dump.{}.1", master.child.id())).exists());
    let other = start();
    folder.refuses(&["dump", &name], &format!(" {}  ", other.child.id()));
    folder.refuses(&["watch", &name], "several processes are called");
}
