//! `heapstats run` for a program that nothing can be preloaded into, because it is static, uses musl or is written in Go.
//!
//! This process stays as the program's parent. It passes signals and the exit status on, and has `dumps` taken by pid.

mod dumps;
mod environment;
mod signals;

pub use dumps::Settings;

use super::program;
use crate::arguments::run::Arguments;
use crate::subprocess::stand_in::NAME_PREFIX;
use anyhow::{Context, Result};
use heapstats_dumper::internal::{Threshold, kibibytes, status};
use std::convert::Infallible;
use std::process::Command;
use std::time::{Duration, Instant};

/// The longest time between two looks at the time and the program's memory, if there is a schedule.
const TICK: Duration = Duration::from_millis(50);

/// Runs `command` until it ends, and then ends in the same way. `dump_signal` takes a dump.
pub fn run(mut command: Command, arguments: &Arguments, dump_signal: i32, settings: Settings) -> Result<Infallible> {
    let mut blocked = signals::Blocked::all();
    if arguments.stand_in_for.is_some() {
        blocked.note_alias_of(dump_signal);
    }
    environment::prepare_child(&mut command);
    program::keep_sigpipe(&mut command);
    blocked.prepare_child(&mut command);
    let name = command.get_program().to_owned();
    let child = command.spawn().with_context(|| format!("cannot run {}; check its name and PATH", name.display()))?;
    let pid = child.id() as i32;
    signals::step_aside(&format!("{NAME_PREFIX}{pid}"));
    let dumper = dumps::Dumper::start(pid, settings);
    let (mut due, mut threshold) =
        (arguments.every.and_then(|every| Instant::now().checked_add(every)), arguments.above.map(Threshold));
    let mut tick = TICK;
    loop {
        match blocked.wait((due.is_some() || threshold.is_some()).then_some(tick)) {
            Some(signal) if signal.number == dump_signal && !signal.is_from_kernel => {
                dumper.request(arguments.pass_signal.then_some(dump_signal));
            }
            Some(signal) => signal.pass_on(pid),
            None => {}
        }
        if let Some(status) = signals::reap_children(pid) {
            dumper.finish();
            signals::end_like(status);
        }
        if due.is_some_and(|due| due <= Instant::now()) {
            due = arguments.every.and_then(|every| Instant::now().checked_add(every));
            dumper.request(None);
        }
        if let Some(threshold) = &mut threshold
            && let Some(resident) = status(pid, "VmRSS").and_then(|size| kibibytes(&size))
        {
            tick = threshold.time_to_look(resident).min(TICK);
            if threshold.pass(resident) {
                dumper.request(None);
            }
        }
    }
}
