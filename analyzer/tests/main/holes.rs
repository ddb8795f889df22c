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

/// The size of a program header.
const HEADER: usize = 56;

/// `core`, which has its program headers at `table`, with its segments in order of size, as Linux 6.12 writes them.
fn smallest_first(core: &[u8], table: std::ops::Range<usize>) -> Vec<u8> {
    let field = |header: &[u8], offset: usize| usize::from_le_bytes(*header[offset..].first_chunk().unwrap());
    let (mut sorted, mut headers) = (core[..table.end].to_vec(), Vec::from_iter(core[table.clone()].chunks(HEADER)));
    // The notes come first.
    headers[1..].sort_by_key(|header| field(header, 32));
    for (place, header) in table.step_by(HEADER).zip(headers) {
        sorted.resize(sorted.len().next_multiple_of(4096), 0);
        let moved = [&header[..8], &sorted.len().to_le_bytes(), &header[16..]].concat();
        sorted[place..][..HEADER].copy_from_slice(&moved);
        sorted.extend(&core[field(header, 8)..][..field(header, 32)]);
    }
    sorted
}

#[test]
fn a_core_with_a_damaged_header_is_refused_or_loses_nothing() {
    /// Where a program header has its type, flags, offset, address, and sizes in the file and in memory.
    const FIELDS: [usize; 6] = [0, 4, 8, 16, 32, 40];
    let folder = Folder::new();
    folder.build("gcc", "fast_bins.c", &["-static"]);
    let program = folder.start_command(&mut folder.command("./program", &[]));
    let mut core = std::fs::read(folder.join(program.core())).unwrap();
    let passed = |core: &[u8]| {
        folder.write("core", core);
        let _ = std::fs::remove_file(folder.join("image"));
        for command in [&["dump", "--core", "core", "-o", "image"][..], &["check", "image", "--max-total=1G"]] {
            let output = folder.output(command);
            if !output.status.success() {
                assert_eq!(output.status.code(), Some(2), "{output:?}");
                return Err(String::from_utf8(output.stderr).unwrap());
            }
        }
        let report = folder.json(&["image"]);
        Ok([named(&report["types"], "24-byte block (cells)", "count"), number(&report["unreachable_bytes"])])
    };
    let whole = passed(&core).unwrap();
    assert!(whole[0] > 40_000);
    let (first, count) = (u64::from_le_bytes(core[32..40].try_into().unwrap()) as usize, usize::from(core[56]));
    assert_eq!(passed(&smallest_first(&core, first..first + count * HEADER)), Ok(whole));
    let fields = (0..count).flat_map(|index| FIELDS.map(|field| first + index * HEADER + field));
    let mut wrong = Vec::new();
    // The last field is the number of headers.
    for (field, bit) in
        fields.flat_map(|field| [0, 1, 12, 17, 22].map(|bit| (field, bit))).chain((0..4).map(|bit| (56, bit)))
    {
        core[field + bit / 8] ^= 1 << (bit % 8);
        wrong.extend(passed(&core).ok().filter(|&found| found != whole).map(|found| (field, bit, found)));
        core[field + bit / 8] ^= 1 << (bit % 8);
    }
    assert!(wrong.is_empty(), "{whole:?} became {wrong:?}");
}
