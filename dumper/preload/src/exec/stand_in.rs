//! Has the `heapstats` command start a program that cannot take this library. The command then stands in for the program
//! as its parent, takes the dump signal, and dumps it from outside.

use super::list::List;
use heapstats_dumper::internal::{COMMAND_VARIABLE, sandbox, sys};
use std::ffi::CStr;
use std::sync::OnceLock;

/// The path of the command. It is copied, since servers write their titles over the environment.
static COMMAND: OnceLock<sys::Text<1024>> = OnceLock::new();

/// Notes where the command is.
pub fn remember() {
    let value = |entry: &'static CStr| entry.to_bytes().strip_prefix(COMMAND_VARIABLE.as_bytes())?.strip_prefix(b"=");
    if let Some(path) = super::Environment::present().entries().find_map(value) {
        COMMAND.get_or_init(|| sys::Text::join(&[path]));
    }
}

/// The path of the command, if it can start `program` for the calling process.
///
/// After a `chroot` it may be out of reach. A debugger wants the program itself, and a program that may not be executed
/// must fail as it would have.
pub fn command_for(program: &CStr) -> Option<&'static CStr> {
    let command = COMMAND.get()?.c_str();
    let is_safe = sandbox::known_refusal().is_none() && !is_traced();
    (is_safe && [command, program].into_iter().all(sys::may_execute)).then_some(command)
}

fn is_traced() -> bool {
    let mut is_traced = false;
    if let Ok(status) = sys::RawFile::open(format_args!("/proc/thread-self/status")) {
        status.for_each_field(|key, tracer| is_traced |= key == "TracerPid" && tracer != "0");
    }
    is_traced
}

/// Calls `execute` with the arguments that have the command run the file `program` with these `arguments`.
pub fn with_arguments<T>(program: &CStr, arguments: List, execute: impl FnOnce(List) -> T) -> Option<T> {
    let words = [c"heapstats", c"run", c"--stand-in-for", program, c"--"];
    // The kernel gives a program that has no arguments an empty name.
    let name = arguments.entries().next().is_none().then_some(c"");
    List::with(words.into_iter().chain(name).chain(arguments.entries()), execute)
}
