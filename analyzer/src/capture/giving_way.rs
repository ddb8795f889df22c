//! What `heapstats dump` does when memory runs short: it starts again and asks for less, or else it ends.
//!
//! Either gives all its memory back at once, whatever its threads are doing, and lets the dumped process go on.

use crate::output;
use heapstats_dumper::internal::attach::Attempt;
use heapstats_dumper::internal::sys;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// The variable by which the command tells its next start what to ask for.
const VARIABLE: &str = "HEAPSTATS_ATTEMPT";

/// The attempt that this start of the command makes.
pub fn attempt() -> Attempt {
    let told = std::env::var(VARIABLE).unwrap_or_default();
    Attempt { holds: told.contains("holds"), is_typed: !told.contains("untyped") }
}

/// Makes the `next` attempt, unless there is none or there is output already. Otherwise fails for that `reason`.
pub fn give_way(reason: &str, next: Option<Attempt>) -> ! {
    let is_undone = output::abandon();
    if let Some(Attempt { holds, is_typed }) = next.filter(|_| is_undone) {
        let told = [("holds ", holds), ("untyped", !is_typed)].map(|(word, is_so)| if is_so { word } else { "" });
        let mut command = Command::new("/proc/self/exe");
        let _ = command.arg0("heapstats").args(std::env::args_os().skip(1)).env(VARIABLE, told.concat()).exec();
    }
    output::advise(format_args!("heapstats: {reason}"));
    sys::exit(2)
}
