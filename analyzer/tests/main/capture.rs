//! Programs that weigh themselves, without debug info.

use crate::support::*;
use std::os::unix::fs::PermissionsExt;

fn under_each_allocator(folder: &Folder, arguments: &[&str]) {
    for preload in [String::new(), library("libjemalloc.so.2"), library("libmimalloc.so.2")] {
        assert!(preload.is_empty() || std::fs::exists(&preload).unwrap(), "{preload} is missing");
        let mut program =
            folder.start_command(folder.command(HEAPSTATS, &["run"]).args(arguments).env("LD_PRELOAD", preload));
        let dump = program.dump();
        program.check(&dump);
        program.finish();
    }
}

#[test]
fn every_allocation_function_and_kind_of_root() {
    let folder = Folder::new();
    folder.compile("gcc", "plugin.c", "plugin.so", &["-shared", "-fPIC"]);
    for flags in [&[][..], &["-no-pie"]] {
        folder.compile("gcc", "every_root.c", "program", flags);
        under_each_allocator(&folder, &["./program", "./plugin.so"]);
    }
}

#[test]
fn a_number_that_falls_inside_a_block_takes_it_from_no_pointer() {
    let folder = Folder::new();
    for flags in [&["-no-pie"][..], &["-no-pie", "-g"]] {
        folder.build("gcc", "numbers.c", flags);
        let mut program = folder.start(&["./program"]);
        let dump = program.dump();
        program.check(&dump);
    }
}

#[test]
fn half_of_an_old_pointer_on_the_stack_holds_nothing() {
    let folder = Folder::new();
    folder.build("gcc", "numbers.c", &["-no-pie"]);
    folder.weigh(&["./program", "half"]);
}

/// The kernel leaves the space between a program's segments free.
#[test]
fn a_library_that_lies_within_the_program() {
    let folder = Folder::new();
    folder.compile("gcc", "plugin.c", "plugin.so", &["-shared", "-fPIC", "-Wl,-Ttext-segment=0x500000"]);
    folder.build("gcc", "every_root.c", &["-no-pie", "-Wl,-z,max-page-size=0x200000"]);
    let mut program = folder.start(&["./program", "./plugin.so"]);
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", program.child.id())).unwrap();
    assert!(maps.find("/plugin.so") < maps.rfind("/program"), "{maps}");
    for dump in [program.dump(), program.dump_from_outside()] {
        program.check(&dump);
    }
}

#[test]
fn classes_are_named_by_their_vtables() {
    let folder = Folder::new();
    // Debian's mimalloc aborts instead of throwing.
    for flags in [&["-DNO_BAD_ALLOC", "-fno-rtti"][..], &["-DNO_BAD_ALLOC", "-s", "-rdynamic"]] {
        folder.compile("g++", "classes.cpp", "program", flags);
        under_each_allocator(&folder, &["./program"]);
    }
    folder.compile("g++", "classes.cpp", "program", &[]);
    folder.start(&["./program"]).finish();
}

#[test]
fn dumps_are_private_and_replace_nothing() {
    let folder = Folder::new();
    folder.compile("gcc", "traps.c", "program", &[]);
    let mut program = folder.start(&["--signal", "USR2", "--", "./program", "plain"]);
    program.signal(libc::SIGUSR2);
    let first = program.await_dump();
    assert_eq!(folder.join(&first).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    wait_until("the link", || folder.join("dump.bin").read_link().is_ok_and(|target| target.as_os_str() == &*first));

    std::fs::remove_file(folder.join("dump.bin")).unwrap();
    folder.write("dump.bin", "mine");
    std::os::unix::fs::symlink("dump.bin", folder.join(format!("heap.dump.{}.2", program.child.id()))).unwrap();
    program.signal(libc::SIGUSR2);
    let third = [program.await_dump(), program.await_dump()].into_iter().next_back().unwrap();
    program.check(&third);
    assert_eq!(folder.read("dump.bin"), "mine");
}

#[test]
fn a_program_behind_a_script_is_dumped() {
    let folder = Folder::new();
    folder.compile("gcc", "traps.c", "program", &[]);
    let mut program = folder.start(&["sh", "-c", "ls | sort > listing; exec nohup ./program plain"]);
    let dump = program.dump();
    program.check(&dump);
    program.finish();
}

#[test]
fn what_cannot_be_preloaded_is_refused_with_advice() {
    let folder = Folder::new();
    folder.compile("gcc", "traps.c", "static", &["-static"]);
    folder.refuses(&["run", "./absent"], "cannot run ./absent");
    folder.refuses(&["run", "--debug-dir", "static", "true"], "static is no folder");
    folder.refuses(&["run", "--signal", "KILL", "true"], "cannot be the dump signal");
    // Only root can make a setuid program of another user's; anyone else finds one in the system.
    folder.compile("gcc", "traps.c", "setuid", &[]);
    let ours = std::os::unix::fs::chown(folder.join("setuid"), Some(65534), None).is_ok();
    std::fs::set_permissions(folder.join("setuid"), PermissionsExt::from_mode(0o4755)).unwrap();
    folder.refuses(&["run", if ours { "./setuid" } else { "passwd" }], "setuid");
}
