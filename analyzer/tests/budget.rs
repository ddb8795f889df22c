//! A budget in a Rust test, as the docs show it.

use heapstats_analyzer::{Budgets, Summary};
use std::sync::Mutex;

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn serve(requests: usize, lines_kept: usize) {
    for request in 0..requests {
        let mut log = LOG.lock().unwrap();
        log.push(format!("{request:100}"));
        log.truncate(lines_kept);
    }
}

#[test]
fn only_a_leak_is_over_budget() {
    let folder = tempfile::tempdir().unwrap();
    let dump = || heapstats_dumper::Config::new().dir(folder.path()).dump().unwrap();
    for (lines_kept, leaks) in [(100, false), (usize::MAX, true)] {
        serve(1_000, lines_kept);
        let before = dump();
        serve(10_000, lines_kept);
        let after = dump();
        let dumps = [before, after].map(|path| Summary::open(path).unwrap());
        let verdict = &Budgets::new().max_growth(100 << 10).check(&dumps).unwrap()[0];
        assert_eq!([verdict.is_over(), verdict.to_string().contains("budget::LOG")], [leaks; 2], "{verdict}");
    }
}
