//! An inspection gives back all that it has allocated, mapped or opened. Needs gcc and gdb.
//!
//! This is the only test of its program, so that nothing else changes the process meanwhile.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use heapstats_format::Image;
use heapstats_inspect::{FileLocator, Inspection, core_file};
use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The system's allocator, which keeps [`LIVE_BYTES`].
struct Counting;

// SAFETY: every call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The bytes that this process has allocated, and the numbers of its mapped files, descriptors and threads.
fn resources() -> [usize; 4] {
    let entries = |folder| fs::read_dir(folder).unwrap().count();
    let mapped_files = fs::read_to_string("/proc/self/maps").unwrap().matches(" /").count();
    [LIVE_BYTES.load(Relaxed), mapped_files, entries("/proc/self/fd"), entries("/proc/self/task")]
}

#[test]
fn an_inspection_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/programs/typed.c");
    // Compressed, because such debug info has to be unpacked into memory.
    let script = "gcc -O2 -g -gz -pthread \"$0\" -o program; ulimit -f 1000000
                  timeout 100 gdb -batch -ex 'catch syscall write' -ex run -ex 'gcore core' ./program </dev/null";
    let output = Command::new("sh").args(["-ec", script]).arg(source).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let before = resources();
    {
        let core = fs::read(folder.path().join("core")).unwrap();
        let inspection = Inspection::new(core_file::read(core.into(), &[], FileLocator::default()).unwrap());
        let mut image = Vec::new();
        inspection.trace().write(&mut image).unwrap();
        let (during, types) = (resources(), Image::parse(&image).unwrap().catalog.types.len());
        assert!(during[0] > before[0] && during[1] > before[1] && types > 5, "{before:?}, {during:?}, {types} types");
    }
    assert_eq!(resources(), before);
}
