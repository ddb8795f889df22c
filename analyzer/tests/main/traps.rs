//! The program goes on as if nothing had happened. `traps.c` checks that from the inside.

use crate::support::*;

#[test]
fn the_program_notices_nothing() {
    let folder = Folder::with_traps();
    let modes =
        "plain handler ignore blocked sigwait signalfd waiting subreaper no-descriptors main-exits children unreadable";
    for mode in modes.split(' ') {
        eprintln!("{mode}");
        let mut program = folder.start(&["./traps", mode]);
        let dump = program.dump();
        program.check(&dump);
        wait_until("the worker to be reaped", || program.children().is_empty());
        program.finish();
    }
}

#[test]
fn snapshots_of_busy_threads_are_consistent() {
    let folder = Folder::with_traps();
    for mode in ["busy", "ptrace-denied", "ptrace-fatal"] {
        let mut program = folder.start(&["./traps", mode]);
        for _ in 0..15 {
            let dump = program.dump();
            let report = program.check(&dump);
            // A thread may be inside calloc or free with one block, but never without its table.
            assert!(number(&report["unreachable_bytes"]) <= 12_000, "{mode}: {report:#}");
            assert!(!report["notes"].to_string().contains("did not stop"), "{mode}: {}", report["notes"]);
        }
        program.finish();
    }
}

#[test]
fn signals_during_a_dump_become_one_more() {
    let folder = Folder::with_traps();
    let mut program = folder.start(&["./traps", "large"]);
    program.signal(libc::SIGHUP);
    let pid = program.stop_worker();
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd"))
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.path().read_link().ok());
    assert!(
        !descriptors.into_iter().any(|target| target.to_string_lossy().starts_with("pipe:")),
        "the worker keeps our pipes open"
    );
    for _ in 0..20 {
        program.signal(libc::SIGHUP);
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    send(pid, libc::SIGCONT);
    program.await_dump();
    program.await_dump();
    await_end_of_dump(program.child.id());
    assert_eq!(folder.names().iter().filter(|name| name.starts_with("heap.dump.")).count(), 2);
    program.finish();
}
