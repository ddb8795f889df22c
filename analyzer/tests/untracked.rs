//! This test program links the dumper, and has the default allocator.

#[allow(dead_code)]
#[path = "main/support.rs"]
mod support;

use std::sync::Mutex;
use support::*;

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[test]
fn a_dump_walks_malloc_while_other_threads_use_it() {
    let folder = Folder::new();
    LINES.lock().unwrap().reserve_exact(1001);
    LINES.lock().unwrap().extend((0..1000).map(|_| "x".repeat(1000)));
    for seed in 0..2 {
        let mut random = fastrand::Rng::with_seed(seed);
        std::thread::spawn(move || {
            loop {
                std::hint::black_box(Vec::<u8>::with_capacity(random.usize(1..5000)));
            }
        });
    }
    for _ in 0..5 {
        let dump = heapstats_dumper::Config::new().dir(folder.join(".")).dump().unwrap();
        let report = folder.report(dump.to_str().unwrap());
        assert_eq!(report["source"], "glibc");
        // malloc hands out a free chunk whole if only 16 bytes would be left.
        let least = 1001 * 24 + 1000 * 1000;
        assert!(
            (least..least + 1001 * 16).contains(&named(&report["roots"], "untracked::LINES", "reachable")),
            "{report}"
        );
    }
}
