//! For the other crates of this workspace, which are released together. Not a stable interface.

pub use crate::api::code::{code_at, replace_code};
pub use crate::api::counters::Measurement;
pub use crate::arena::Arena;
pub use crate::config::install_from_environment;
pub use crate::guard::cgroup::parse_size_or_share;
pub use crate::guard::{Headroom, Limit, Threshold};
pub use crate::outside::modules::snapshot_of_modules;
pub use crate::outside::refusals::check as check_process;
pub use crate::outside::{attach, job_control};
pub use crate::pager::{Allocator as PagingAllocator, Writer as PagingWriter};
pub use crate::procfs::{ProcessMemory, descendants, is_in_container, kibibytes, parents, status, thread_status};
pub use crate::snapshot::alias::Alias;
pub use crate::snapshot::listener::{Absent, do_without_listener};
pub use crate::snapshot::schedule::Pause;
pub use crate::snapshot::{dump_into, handler, is_owner, publish, sandbox, stderr};
pub use crate::stop::take_registers;
pub use crate::tracker::threads::{Mode, in_mode};
pub use crate::tracker::{forget, is_tracking, record, set_interposed, track_realloc};

/// In the name of a preload library that stands in front of no allocator.
pub const PASSIVE: &str = "passive-";
/// In the name of one that a program loads itself, and that does nothing until it is called.
pub const IDLE: &str = "idle-";
/// The start of the name of every preload library.
pub const PRELOAD_PREFIX: &str = "libheapstats-preload-";

/// The variable that has the path of the `heapstats` command, for a program that is to be dumped from outside.
pub const COMMAND_VARIABLE: &str = "HEAPSTATS_COMMAND";
/// What comes before the name of a variable that is meant for such a program's loader, and not for the command's.
pub const HIDDEN_PREFIX: &str = "HEAPSTATS_FOR_PROGRAM_";

/// Whether the loader will put our library into a program.
pub mod preloadable {
    pub use crate::preloadable::*;
}

/// System calls that neither lock nor allocate.
pub mod sys {
    pub use crate::sys::*;
}

/// The variable by which the process that `heapstats run` starts, and its standard error, are known from then on.
pub fn first_process_variable() -> (&'static str, String) {
    ("HEAPSTATS_RUN", format!("{}:{}", sys::pid(), stderr::identity().unwrap_or(0)))
}

/// Reads [`first_process_variable`].
pub fn first_process() -> Option<(i32, u64)> {
    let (pid, stderr) = str::from_utf8(crate::environment::variable(c"HEAPSTATS_RUN")?).ok()?.split_once(':')?;
    Some((pid.parse().ok()?, stderr.parse().ok()?))
}

/// The large mappings that heapstats has made in this process.
pub fn own_mappings() -> impl Iterator<Item = std::ops::Range<u64>> {
    use crate::snapshot::{listener, schedule, workspace::Workspace};
    let workspace = Workspace::existing().into_iter().flat_map(|it| it.ranges());
    crate::tracker::own_mappings().chain(workspace).chain(schedule::stack()).chain(listener::memory())
}
