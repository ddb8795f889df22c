//! Carries the dump signal across `exec`.
//!
//! - A signal that the program ignores stays ignored, although a handler of ours stood in its place.
//! - The process that `heapstats run` started keeps this library, whatever it does to its environment.
//! - A program that cannot take the library gets the `heapstats` command as its `stand_in`.
//! - Any other loss of the library is said in one line, since the signal would then end the program.
//!
//! All this may run in the child of a `vfork`, so it allocates nothing.

mod environment;
mod functions;
mod list;
mod stand_in;

use crate::signals::masks::Unveiled;
use environment::{Changes, Environment};
use heapstats_dumper::internal::preloadable::{self, Obstacle};
use heapstats_dumper::internal::{Absent, Pause, handler, is_owner, sandbox, stderr, sys};
use list::List;
use std::ffi::{CStr, OsStr, c_int};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64, Ordering::SeqCst};

/// The process that `heapstats run` started, and its standard error.
static FIRST_PROCESS: AtomicI32 = AtomicI32::new(0);
static FIRST_STDERR: AtomicU64 = AtomicU64::new(0);
/// Whether a child has said that it loses the library. Forks share it, so that a busy server says it once.
static HAS_WARNED: AtomicPtr<AtomicBool> = AtomicPtr::new(std::ptr::null_mut());
static HAS_WARNED_ALONE: AtomicBool = AtomicBool::new(false);

/// Prepares the wrappers of `exec` and its relatives. The library's constructor calls it.
pub fn start() {
    extern "C" fn share_the_warning() {
        if HAS_WARNED.load(SeqCst).is_null()
            && !HAS_WARNED_ALONE.load(SeqCst)
            && let Ok(page) = sys::map(1, libc::MAP_SHARED)
        {
            HAS_WARNED.store(page.cast(), SeqCst);
        }
    }
    if let Some((pid, stderr)) = heapstats_dumper::internal::first_process() {
        FIRST_PROCESS.store(pid, SeqCst);
        FIRST_STDERR.store(stderr, SeqCst);
    }
    environment::remember(is_first_process());
    stand_in::remember();
    functions::look_up();
    // SAFETY: the fork handler makes one system call.
    unsafe { libc::pthread_atfork(Some(share_the_warning), None, None) };
}

fn is_first_process() -> bool {
    FIRST_PROCESS.load(SeqCst) == sys::pid()
}

/// The program that is about to be executed.
#[derive(Clone, Copy)]
enum Target<'a> {
    /// A path, from the descriptor of a folder if it is relative. An empty one means the descriptor's own file.
    Path(c_int, &'a CStr),
    /// A name to look for in `PATH`.
    Name(&'a CStr),
}

/// Whether the new program takes the place of the calling process, or runs in a child of it.
#[derive(Clone, Copy, PartialEq)]
enum Launch {
    Replace,
    Spawn,
}

/// What is executed.
#[derive(Clone, Copy)]
struct Program<'a> {
    /// The absolute path of the file to execute in place of the one that the caller has named, if any.
    instead: Option<&'a CStr>,
    arguments: List,
    environment: Environment,
}

/// Calls `execute` with the `given` program, or with what it takes to carry the dump signal across.
fn launch(target: Target, launch: Launch, given: Program, execute: impl Fn(Program) -> c_int) -> c_int {
    let Some(Plan { changes, keeps_library, stand_in }) = plan(target, launch, given.environment) else {
        return execute(given);
    };
    // The new program would be left with the process that writes a dump as a child, and get a `SIGCHLD` for it.
    let _quiet = (launch == Launch::Replace && is_owner()).then(|| (Absent::begin(), Pause::begin()));
    let _ignoring = handler::program_ignores().then(handler::Ignoring::begin);
    if let Some(StandIn { command, program }) = &stand_in {
        let _held = Held::back();
        let through_command = |environment| {
            let execute = |arguments| execute(Program { instead: Some(command), arguments, environment });
            stand_in::with_arguments(program.c_str(), given.arguments, execute)
        };
        if let Some(status) = given.environment.changed(Changes { hide_from_loader: true, ..changes }, &through_command)
        {
            return status;
        }
    }
    let _mask = (keeps_library.then(Held::back), (!keeps_library).then(Unveiled::begin));
    let with_changes =
        || given.environment.changed(changes, &|environment| Some(execute(Program { environment, ..given })));
    (changes != Changes::NONE).then(with_changes).flatten().unwrap_or_else(|| execute(given))
}

struct Plan {
    changes: Changes,
    keeps_library: bool,
    stand_in: Option<StandIn>,
}

/// The path of the `heapstats` command, and that of the program which it is to stand in for.
struct StandIn {
    command: &'static CStr,
    program: sys::Text<1024>,
}

/// Decides what to change, and warns of a loss. There is no plan for an attempt that will fail, as in a search.
#[inline(never)]
fn plan(target: Target, launch: Launch, given: Environment) -> Option<Plan> {
    let found;
    let (folder, path) = match target {
        Target::Path(descriptor, path) if path.is_empty() => {
            found = sys::Text::new(format_args!("/proc/self/fd/{descriptor}"));
            (libc::AT_FDCWD, found.c_str())
        }
        Target::Path(folder, path) => (folder, path),
        Target::Name(name) => {
            found = preloadable::find(name)?;
            (libc::AT_FDCWD, found.c_str())
        }
    };
    if !preloadable::is_program(folder, path) {
        return None;
    }
    let (obstacle, has_library) = (preloadable::obstacle(folder, path), given.has_library());
    let is_first = launch == Launch::Replace && is_first_process();
    let cannot_bear_library = matches!(obstacle, Some(Obstacle::Musl | Obstacle::ThirtyTwoBit | Obstacle::Go));
    // The command might not have the descriptor from which the file is found.
    let is_named = matches!(target, Target::Name(_) | Target::Path(libc::AT_FDCWD, _));
    let wants_stand_in = obstacle.is_some_and(Obstacle::allows_stand_in) && (has_library || is_first) && is_named;
    let command = wants_stand_in.then(|| stand_in::command_for(path)).flatten();
    let stand_in = command.map(|command| StandIn { command, program: sys::Text::join(&[path.to_bytes()]) });
    let stand_in = stand_in.filter(|stand_in| stand_in.program.c_str() == path);
    let is_dumped = obstacle.is_none() || stand_in.is_some();
    let restore = is_first && is_dumped && given.lacks_something() && environment::can_restore(given);
    let keeps_library = obstacle.is_none() && (has_library || restore);
    match obstacle {
        Some(obstacle) if !is_dumped => warn(path, &obstacle, is_first),
        None if !keeps_library => warn(path, &"is started without heapstats in LD_PRELOAD", is_first),
        _ => {}
    }
    let changes = Changes {
        restore,
        drop_library: cannot_bear_library && (has_library || restore),
        forbid_dumps: keeps_library && sys::seccomp::known_filters().find_map(sandbox::punished_call).is_some(),
        hide_from_loader: false,
    };
    Some(Plan { changes, keeps_library, stand_in })
}

#[inline(never)]
fn warn(path: &CStr, reason: &dyn Display, is_first: bool) {
    // SAFETY: the page is never unmapped.
    let has_warned = unsafe { HAS_WARNED.load(SeqCst).as_ref() }.unwrap_or(&HAS_WARNED_ALONE);
    // Any other file may be one that the program reads its child's answer from.
    let reaches_the_user = stderr::identity().is_ok_and(|identity| identity == FIRST_STDERR.load(SeqCst));
    if is_first || reaches_the_user && !has_warned.swap(true, SeqCst) {
        let name = OsStr::from_bytes(path.to_bytes()).display();
        stderr::say(format_args!(
            "{name} {reason}, so the dump signal will not dump it, and may end it; use `heapstats dump PID`"
        ));
    }
}

/// Blocks the dump signal in this thread until it is dropped. It would end a new program that is not ready for it yet.
struct Held(u64);

impl Held {
    fn back() -> Self {
        Self(sys::set_signal_mask(libc::SIG_BLOCK, handler::signal().map_or(0, sys::signal_bit)))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        sys::set_signal_mask(libc::SIG_SETMASK, self.0);
    }
}
