//! `heapstats watch --above`, inside the control group of a program that grows until the kernel kills it.

use crate::groups::Group;
use crate::growing::{assert_line, built};
use crate::support::*;
use crate::watch::script;
use crate::{go, python};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;

#[test]
fn a_watch_that_stays_leaves_its_report_and_its_memory_before_the_kill() {
    let (folder, group) = (built(&["-g"]), Group::new(160));
    let mut program = group.start(&folder, &["sh", "-c", "echo ready; exec ./program stack 5e6 100 >counts"]);
    let pid = program.child.id().to_string();
    wait_until("the ballast", || group.used_mebibytes() >= 100);
    let said = succeed(&mut group.command(&folder, &[HEAPSTATS, "watch", &pid, "--above", "85%", "--every", "1s"]));
    assert!(said.contains("left its own to the program") && program.child.try_wait().unwrap().is_none(), "{said}");
    assert_eq!(group.kills(), 0);
    let report: Value = serde_json::from_str(&folder.read(&format!("watch.{pid}.json"))).unwrap();
    assert_line(&report, "programs/growing.c", "stack", "addition");
    assert!(folder.read(&format!("watch.{pid}.txt")).contains("held by stack"));
    // The first dump is the early one, and the last is from past the threshold, less what the watch itself has.
    let resident =
        Vec::from_iter(report["timeline"].as_array().unwrap().iter().map(|it| number(&it["resident"]) >> 20));
    assert!(resident.len() == 4 && resident[0] < 110 && resident[3] > 120, "{resident:?}");
}

/// The limit in MiB.
const LIMIT: u64 = 256;

/// Runs `command` until it is killed, in a group of its own. Returns how many requests it had kept, and the watch's report.
fn run_out(folder: &Folder, command: &[&str], is_watched: bool) -> (u64, Option<Value>) {
    let group = Group::new(LIMIT);
    let mut program = group.start(folder, command);
    let pid = program.child.id().to_string();
    let watcher =
        is_watched.then(|| folder.spawn(&mut group.command(folder, &[HEAPSTATS, "watch", &pid, "--above", "90%"])));
    let counts = BufReader::new(program.child.stdout.take().unwrap()).lines();
    let kept = counts.last().unwrap().unwrap().parse().unwrap();
    assert_eq!((program.child.wait().unwrap().signal(), group.kills()), (Some(libc::SIGKILL), 1), "{command:?}");
    let report = watcher.map(|mut watcher| {
        assert!(watcher.child.wait().unwrap().success(), "{command:?}");
        serde_json::from_str(&folder.read(&format!("watch.{pid}.json"))).unwrap()
    });
    (kept, report)
}

#[test]
#[ignore = "takes 20 minutes and 10 GiB; scripts/test-limits runs it"]
fn no_kill_is_lost_or_brought_forward() {
    let (folder, python, script) = (built(&["-g"]), python::python(), script());
    folder.compile("g++", "growing.cpp", "cpp", &["-g"]);
    folder.compile("rustc", "growing.rs", "rust", &["-g"]);
    go::build(&folder, "growing", &[]);
    let programs: [(&[&str], _, _, _); 5] = [
        (&["./program"], "programs/growing.c", "threads", "stack"),
        (&["./cpp"], "programs/growing.cpp", "unordered", ".sessions"),
        (&["./rust"], "programs/growing.rs", "vec", ".log"),
        (&["./growing"], "go/growing/main.go", "slice", ".log"),
        (&[&python, &script], "python/growing.py", "dict", "SESSIONS"),
    ];
    let check = |(command, source, mode, holder): (&[&str], &str, &str, &str), percent: u64, start: u64| {
        let [rate, ballast] = [(LIMIT << 20) * percent / 100 / 60, LIMIT * start / 100].map(|it| it.to_string());
        let command = [command, &[mode, &rate, &ballast]].concat();
        let ((kept, report), (alone, _)) = std::thread::scope(|scope| {
            let control = scope.spawn(|| run_out(&folder, &command, false));
            (run_out(&folder, &command, true), control.join().unwrap())
        });
        let report = report.unwrap();
        let first = &report["growing"][0];
        println!("| {source} | {percent}% | {kept} of {alone} | {} | {} |", first["path"], first["grows_by"]);
        assert!(first["path"].as_str().is_some_and(|path| path.contains(holder)), "{command:?}: {}", report["verdict"]);
        assert_line(&report, source, mode, "addition");
        // Each request is 4,000 bytes. The kernel charges in batches, and Go's heap grows in steps.
        assert!(alone.saturating_sub(kept) * 4000 <= (LIMIT << 20) / 200, "{command:?}");
    };
    std::thread::scope(|scope| {
        for program in programs {
            // The percent of the limit by which it grows in a minute, and with which it starts.
            for (percent, start) in [(1, 80), (5, 65), (10, 55), (20, 40)] {
                scope.spawn(move || check(program, percent, start));
            }
        }
    });
}
