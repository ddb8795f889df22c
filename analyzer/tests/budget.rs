//! `heapstats check` in a Rust test, as the docs show it.

use std::process::Command;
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
    for (lines_kept, status) in [(100, 0), (usize::MAX, 1)] {
        serve(1_000, lines_kept);
        let before = dump();
        serve(10_000, lines_kept);
        let mut check = Command::new(env!("CARGO_BIN_EXE_heapstats"));
        let output = check.args(["check", "--max-growth", "100KiB"]).args([before, dump()]).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stdout).contains("budget::LOG"), status == 1, "{output:?}");
    }
}
