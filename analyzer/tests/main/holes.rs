//! Memory that is hard to read costs no block, and what cannot be read at all is counted in a note.

use crate::support::*;
use std::time::{Duration, Instant};

/// The blocks of `holes.c` that are of the type `node`.
const NODES: u64 = 20_000;

fn with_holes() -> Folder {
    let folder = Folder::new();
    folder.build("gcc", "holes.c", &["-g"]);
    folder
}

/// Checks the claims of `holes.c` in `mode`, by signal and by pid, with the tracker and without. Nothing may be missing.
fn assert_whole(folder: &Folder, mode: &str) {
    for options in [&[][..], &["--passive"]] {
        let mut program = folder.start(&[options, &["./program", mode]].concat());
        for dump in [program.dump(), program.dump_from_outside()] {
            let report = program.check(&dump);
            assert_eq!(report["incomplete"], false, "{mode} {options:?} {dump}: {}", report["notes"]);
        }
        program.finish();
    }
}

#[test]
fn a_page_that_is_protected_or_kept_from_a_fork_is_read_all_the_same() {
    let folder = with_holes();
    for mode in ["guard", "guard-headers", "dontfork", "dontfork-headers", "wipeonfork-headers", "dontdump-headers"] {
        assert_whole(&folder, mode);
    }
}

#[test]
fn the_walk_goes_on_past_a_page_that_a_core_lacks() {
    let folder = with_holes();
    // SAFETY: takes no pointers.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    for (mode, most_lost) in [("dontdump", 0), ("dontdump-headers", page / 112 + 2)] {
        let program = folder.start_command(&mut folder.command("./program", &[mode]));
        folder.heapstats(&["dump", "--core", &program.core(), "-o", "from-core"]);
        let report = folder.report("from-core");
        let found = named(&report["types"], "node", "count");
        assert!((NODES - most_lost..=NODES).contains(&found), "{mode}: {found} nodes");
        let gap = format!("{}.0 KiB of the program's memory could not be read", page >> 10);
        assert!(report["notes"].to_string().contains(&gap), "{mode}: {}", report["notes"]);
        folder.refuses(&["check", "from-core", "--max-total=1G"], "is incomplete");
    }
}

#[test]
fn a_pointer_keeps_its_block_in_any_kind_of_mapping() {
    assert_whole(&with_holes(), "tables");
}

#[test]
fn memory_that_is_only_reserved_takes_no_time() {
    let (folder, started) = (with_holes(), Instant::now());
    assert_whole(&folder, "reserved");
    // To read the terabyte once would take several minutes.
    assert!(started.elapsed() < Duration::from_secs(60), "{:?}", started.elapsed());
}
