//! Runs a watch for a terminal: shows what it waits for, takes Ctrl-C, and writes the reports of one that stays.

use super::{Arguments, SizeOrPercent};
use crate::arguments::process;
use crate::cli::{options, present};
use crate::input::FileKind;
use crate::output::{self, Outputs, StatusLine};
use crate::{Above, Answer, Filter, Report, Status, Watch};
use anyhow::Result;
use heapstats_notation::units;
use std::ffi::{OsString, c_int};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

/// For how long a watch that stays waits for a process of the given name. A sidecar may start before its neighbour.
const START_OF_NEIGHBOUR: Duration = Duration::from_secs(60);

/// When the user has asked for the answer so far, in milliseconds since 1970; or 0.
static ASKED_AT: AtomicU64 = AtomicU64::new(0);

/// Watches the process, and prints the answer.
pub fn run(arguments: Arguments) -> Result<()> {
    let patience = if arguments.above.is_some() { START_OF_NEIGHBOUR } else { Duration::ZERO };
    let pid = process::choose(arguments.process.as_deref(), patience)?;
    output::create_folder(&arguments.output)?;
    output::check_writable(&arguments.output)?;
    options::return_freed_memory_eagerly();
    end_gently_on_signals();
    // If memory runs out all the same, the kernel should take this process and spare the program.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let (outputs, mut line) = (Outputs::new(arguments.hints.iter()).private(), StatusLine::new());
    let answer = watch_of(pid, &arguments).run(|status| {
        matches!(status, Status::Dumped(_) | Status::Missed(_)).then(options::return_freed_memory);
        match status {
            Status::Waiting(text) => line.show(text),
            Status::Missed(error) => line.print(format_args!("note: {error}")),
            Status::Dumped(answer) if arguments.above.is_some() => match save(&outputs, answer, &arguments.output) {
                Ok(saved) => line.print(saved),
                Err(error) => line.print(format_args!("heapstats: {error:#}")),
            },
            Status::Dumped(_) => line.renew(),
        }
        if ASKED_AT.load(SeqCst) != 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    drop(line);
    let answer = answer?;
    present::print(&outputs, &answer, &Filter::default(), arguments.json)?;
    let dumps = arguments.output.join(format!("heap.dump.{}.*", answer.pid()));
    output::advise(format_args!(
        "to look around, run `heapstats view {}`",
        dumps.strip_prefix(".").unwrap_or(&dumps).display()
    ));
    Ok(())
}

/// The watch of process `pid` that `arguments` ask for.
fn watch_of(pid: i32, arguments: &Arguments) -> Watch {
    let watch = Watch::new(pid).folder(&arguments.output).command("/proc/self/exe");
    let watch = watch.tree(arguments.tree).runtime_dumps(arguments.runtime_dumps).values(arguments.values);
    let watch =
        arguments.every.into_iter().fold(arguments.time_limit.into_iter().fold(watch, Watch::time_limit), Watch::every);
    let above = arguments.above.map(|above| match above {
        SizeOrPercent::Size(bytes) => Above::Bytes(bytes),
        SizeOrPercent::Percent(percent) => Above::Percent(percent),
    });
    let values = [
        ("--max-memory", arguments.max_memory.map(|bytes| bytes.to_string().into())),
        ("--debug-dir", arguments.debug_dir.clone()),
        ("--hints", arguments.hints.clone().map(OsString::from)),
    ];
    let words = values.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).flatten();
    words
        .chain(arguments.fork.then(|| "--fork".into()))
        .fold(above.into_iter().fold(watch, Watch::above), Watch::dump_option)
}

/// Writes `answer` into `folder`, as text and as JSON. Returns a line for the log.
fn save(outputs: &Outputs, answer: &Answer, folder: &Path) -> Result<String> {
    let [text, json] = ["txt", "json"].map(|extension| folder.join(format!("watch.{}.{extension}", answer.pid())));
    outputs.write(Some(&text), FileKind::Unknown, |out| Ok(answer.write_text(out, &Filter::default())?))?;
    outputs.write(Some(&json), FileKind::Unknown, |out| Ok(answer.write_json(out, &Filter::default())?))?;
    let first = answer.growing().first().map(|trend| format!(": {trend}")).unwrap_or_default();
    Ok(format!("wrote {}{first}", text.display()))
}

/// Has Ctrl-C or `SIGTERM` ask for the answer so far. Another one ends the process, unless it follows at once: `timeout`
/// and `sudo` pass on a signal that the whole group has got.
fn end_gently_on_signals() {
    extern "C" fn ask(signal: c_int) {
        let now = units::milliseconds(SystemTime::now());
        if ASKED_AT.compare_exchange(0, now, SeqCst, SeqCst).is_err_and(|first| now > first + 300) {
            heapstats_dumper::internal::sys::exit(128 + signal);
        }
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler only reads the clock and sets a number, or ends the process.
        unsafe { libc::signal(signal, ask as *const () as libc::sighandler_t) };
    }
}
