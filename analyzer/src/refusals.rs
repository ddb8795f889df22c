//! What to do about each error of the capture engine, which gives only the cause.

use crate::notes;
use heapstats_format::Facts;
use heapstats_inspect::Error;

/// `error`, followed by the next step.
pub fn explain(error: Error) -> anyhow::Error {
    let next_step = match &error {
        Error::NotACore => "take one with `gcore PID`",
        Error::TruncatedCore => {
            "copy it again, or raise `ulimit -c` (for systemd, ProcessSizeMax and ExternalSizeMax) and take another"
        }
        Error::CorruptCoreHeaders => "copy it again, or take another",
        Error::CorruptCoreNotes => "take another",
        Error::UnknownProcessor(_) => "only cores from x86-64 and aarch64 can be read",
        Error::ExecutableNotFound { .. } => "pass that with --exe",
        Error::NotAnExecutable(_) | Error::NotAWasmModule(_) => "check --exe",
        Error::WrongExecutable { .. } => "pass that build",
        Error::WrongWasmModule(_) => "pass that build with --exe",
        Error::FileNotMapped(_) | Error::NoRoomForWasmMemory(_) => "raise the limit (ulimit -d, -v)",
        Error::NoWasmHeap => {
            "save all of the module's memory; or, for another malloc, link with the option that `heapstats \
             emscripten` prints"
        }
        Error::NewerWasmDump => "upgrade this one",
        Error::CorruptWasmDump => "copy it again, as binary",
        Error::NoHeap { foreign_heaps, languages } => {
            let mut facts = Facts::default();
            (facts.foreign_heaps, facts.languages) = (foreign_heaps.clone(), languages.clone());
            return anyhow::anyhow!("{error}. {}", notes::foreign_heap_advice(&facts));
        }
    };
    anyhow::anyhow!("{error}; {next_step}")
}
