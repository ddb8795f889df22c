//! The process that `dump` or `watch` is meant for: by its id, by its name, or not given.

use crate::{output, words};
use anyhow::{Result, bail};
use heapstats_dumper::internal::{is_in_container, kibibytes, parents, status};
use std::cmp::Reverse;
use std::time::{Duration, Instant};

/// The most processes that are listed.
const MOST_LISTED: usize = 10;
/// The most bytes of its name that the kernel keeps for a process.
const NAME_BYTES: usize = 15;
const OTHER_CONTAINER: &str = ". To see another container's processes, start this one with --pid container:NAME, \
    kubectl debug --target NAME, or shareProcessNamespace: true";

/// A process that has memory of its own.
struct Candidate {
    pid: i32,
    parent: i32,
    /// Its arguments are left out, since they may be secret.
    name: String,
    resident: u64,
}

/// The processes that can be seen, largest first.
fn candidates() -> Vec<Candidate> {
    let candidate = |(pid, parent)| {
        Some(Candidate { pid, parent, name: status(pid, "Name")?, resident: kibibytes(&status(pid, "VmRSS")?)? })
    };
    let mut all = Vec::from_iter(parents().into_iter().filter_map(candidate));
    all.sort_by_key(|it| Reverse(it.resident));
    all
}

/// The processes called `name`, without those that one of that name has started, as a master does its workers.
fn called(name: &str) -> Vec<Candidate> {
    let mut all = candidates();
    all.retain(|it| it.name.as_bytes() == &name.as_bytes()[..name.len().min(NAME_BYTES)]);
    let pids = Vec::from_iter(all.iter().map(|it| it.pid));
    all.retain(|it| !pids.contains(&it.parent));
    all
}

fn list(processes: &[Candidate]) {
    (!processes.is_empty()).then(|| output::advise("     pid   resident  name"));
    for Candidate { pid, name, resident, .. } in processes.iter().take(MOST_LISTED) {
        output::advise(format_args!("{pid:>8}  {:>9}  {name}", words::bytes(*resident)));
    }
}

/// The id of the process that is `given`. One that is named has that much `patience` to appear.
///
/// If it is not clear which is meant, this lists the likely ones and fails.
pub fn choose(given: Option<&str>, patience: Duration) -> Result<i32> {
    let deadline = Instant::now() + patience;
    let problem = loop {
        let Some(name) = given else { break "no process was named".into() };
        if let Ok(pid) = name.parse() {
            return Ok(pid);
        }
        match &called(name)[..] {
            [only] => return Ok(only.pid),
            [] if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(200)),
            [] => break format!("no process is called {name}"),
            several => {
                list(several);
                bail!("several processes are called {name}; give the pid of one");
            }
        }
    };
    let all = candidates();
    list(&all);
    let advice = if all.is_empty() { "no other process can be seen" } else { "give the pid or the name of one" };
    bail!("{problem}; {advice}{}", if is_in_container() { OTHER_CONTAINER } else { "" })
}
