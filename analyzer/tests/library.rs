//! This test program is itself the subject: it links the dumper and dumps its own heap.

#[allow(dead_code)]
#[path = "main/support.rs"]
mod support;

use heapstats_dumper::{Config, Signal, Tracked};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use support::*;

/// An allocator whose blocks are no more aligned than they must be.
struct Misaligned;

// SAFETY: each block is the tail of one of `System`'s, shifted by its alignment.
unsafe impl GlobalAlloc for Misaligned {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let padded = Layout::from_size_align(layout.size() + layout.align(), layout.align()).unwrap();
        // SAFETY: the layout is not empty.
        unsafe { System.alloc(padded).wrapping_add(layout.align()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let padded = Layout::from_size_align(layout.size() + layout.align(), layout.align()).unwrap();
        // SAFETY: undoes `alloc`.
        unsafe { System.dealloc(block.sub(layout.align()), padded) }
    }
}

#[global_allocator]
static ALLOCATOR: Tracked<Misaligned> = Tracked::new(Misaligned);
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[test]
fn dumps_from_code_and_on_a_signal() {
    let folder = Folder::new();
    let mut lines = LINES.lock().unwrap();
    lines.reserve_exact(1000);
    lines.extend((0..1000).map(|_| "x".repeat(333)));
    let held =
        |dump: &std::path::Path| named(&folder.report(dump.to_str().unwrap())["roots"], "library::LINES", "retained");

    let first = Config::new().dir(folder.join("new")).dump().unwrap();
    assert_eq!(held(&first), 1000 * (24 + 333));

    lines[0] = "y".repeat(1333);
    Config::new().dir(folder.join(".")).signal(Signal::USR1).install().unwrap();
    // SAFETY: takes no pointers.
    unsafe { libc::raise(libc::SIGUSR1) };
    let second = folder.join(format!("heap.dump.{}.2", std::process::id()));
    wait_until("the dump", || second.exists());
    assert_eq!(held(&second), 1000 * (24 + 333) + 1000);

    assert_eq!(heapstats_dumper::dump().unwrap(), folder.join(format!("heap.dump.{}.3", std::process::id())));
    let error = Config::new().dir(second.join("below")).dump().unwrap_err().to_string();
    assert!(error.contains("cannot write to"), "{error}");
}
