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
