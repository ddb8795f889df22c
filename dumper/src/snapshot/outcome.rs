//! How a dump ended, and the words for each way in which it can fail before the worker has anything to say.

use super::sandbox::Refusal;
use crate::guard::Shortage;
use crate::sys::{Cause, Text};
use std::{fmt, io};

/// How a dump ended. Zeros are a valid one: a failure without words.
pub struct Outcome {
    pub succeeded: bool,
    /// The number in the file's name.
    pub sequence: u32,
    /// The file's path, or what went wrong.
    pub text: Text<2560>,
}

impl Outcome {
    /// The outcome of a dump that has failed, with `message` as its cause.
    pub fn failure(message: fmt::Arguments) -> Self {
        Self { succeeded: false, sequence: 0, text: Text::new(message) }
    }
}

/// Why there is no dump. Its text gives the cause, and the next step.
pub enum Failure {
    Sandbox(Refusal),
    CannotStart(io::Error),
    ForeignProc,
    CannotStop,
    Killed,
    KilledBySandbox,
    OutOfMemory,
    /// Even a fork does not fit, with these bytes of headroom.
    NoRoomToFork(u64),
    GaveWay(Shortage),
    Crashed,
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const FROM_OUTSIDE: &str = "use `heapstats dump PID`";
        const MORE_ROOM: &str = "dump it earlier, or use `heapstats dump PID` from outside its control group";
        match self {
            Self::Sandbox(Refusal::Punishes(call)) => {
                write!(out, "the program's seccomp filter would kill it for calling {call}; {FROM_OUTSIDE}")
            }
            Self::Sandbox(Refusal::Inherited) => {
                write!(out, "the program has inherited a seccomp filter that would kill it; {FROM_OUTSIDE}")
            }
            Self::Sandbox(Refusal::Unseen) => write!(
                out,
                "the program has added a seccomp filter, which might kill it; {FROM_OUTSIDE}, or set \
                 HEAPSTATS_SECCOMP=trust if the filter allows threads and forks"
            ),
            Self::Sandbox(Refusal::Sanitizer) => {
                write!(out, "the program's sanitizer would not survive it; build the program without -fsanitize")
            }
            Self::CannotStart(error) => {
                write!(
                    out,
                    "cannot start a copy of the process: {}; free some memory or raise the limits",
                    Cause(error)
                )
            }
            Self::ForeignProc => out.write_str(crate::stop::FOREIGN_PROC),
            Self::CannotStop => write!(out, "a sandbox forbids stopping the threads; {FROM_OUTSIDE}"),
            Self::Killed => {
                out.write_str("the dumping process was killed, perhaps for lack of memory; free some and try again")
            }
            Self::KilledBySandbox => {
                write!(out, "the program's seccomp filter killed the dumping process; {FROM_OUTSIDE}")
            }
            Self::OutOfMemory => {
                out.write_str("too little memory for the dumping process; free some or raise `ulimit -v`")
            }
            Self::NoRoomToFork(free) => {
                write!(
                    out,
                    "only {} MiB is free, which is too little for a copy of the process; {MORE_ROOM}",
                    free >> 20
                )
            }
            Self::GaveWay(Shortage::Disk(errno)) => write!(
                out,
                "memory is short, and the file for the rest has failed: {}; choose a disk with room with --dir",
                Cause(&io::Error::from_raw_os_error(*errno))
            ),
            Self::GaveWay(Shortage::Time) => write!(out, "it took too long in the memory that is free; {MORE_ROOM}"),
            Self::GaveWay(_) => write!(
                out,
                "memory ran short, so it gave way to the program; choose a disk with room with --dir, {MORE_ROOM}"
            ),
            Self::Crashed => out.write_str("the dumping process crashed; please report this to heapstats"),
        }
    }
}
