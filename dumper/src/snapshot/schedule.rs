//! Dumps by the clock and by size, from a thread that exists only if they are asked for.
//!
//! It is a real thread, so that it gives up privileges together with the program. It sends no signal, which would
//! interrupt the program's calls and run its handler.

use super::{sandbox, stderr};
use crate::guard::{self, Threshold};
use crate::sys::{self, Deadline, syscall};
use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long a pause waits for a dump to be written.
const LONGEST_DUMP: Duration = Duration::from_secs(60);

/// The thread's stack, which must also hold the program's thread-locals. It is ours, so that we know where it is.
type Stack = [u8; 8 << 20];
/// The low end of that stack is lent to the thread that reads the resident size.
const SPARE_STACK: usize = 64 << 10;

/// When to dump without being asked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Schedule {
    /// The time between dumps.
    pub every: Option<Duration>,
    /// The resident bytes past which to dump.
    pub above: Option<u64>,
}

/// The schedule, and when it began.
static SCHEDULE: OnceLock<(Schedule, Instant)> = OnceLock::new();
static STACK: AtomicPtr<Stack> = AtomicPtr::new(std::ptr::null_mut());
/// The thread's handle, or 0.
static THREAD: AtomicU64 = AtomicU64::new(0);
/// 1 while the thread is asked to end.
static PAUSED: AtomicU32 = AtomicU32::new(0);
/// Milliseconds from the schedule's beginning to the last dump. Like the next two, it outlasts a pause.
static LAST_DUMP: AtomicU64 = AtomicU64::new(0);
/// The resident bytes past which to dump next.
static THRESHOLD: AtomicU64 = AtomicU64::new(u64::MAX);
/// The kernel's figure for the peak of resident bytes at the start. It may be that of the program before `exec`.
static INHERITED_PEAK: AtomicU64 = AtomicU64::new(0);

/// Starts the thread. Only a process's first schedule counts.
pub(crate) fn start(schedule: Schedule) {
    if schedule == Schedule::default() || SCHEDULE.set((schedule, Instant::now())).is_err() {
        return;
    }
    if let Some(refusal) = sandbox::known_refusal() {
        return stderr::report_failure(&super::Failure::Sandbox(refusal));
    }
    THRESHOLD.store(schedule.above.unwrap_or(u64::MAX), SeqCst);
    INHERITED_PEAK.store(peak_resident(), SeqCst);
    start_thread();
}

/// Forgets the parent's thread, in the child of the program's own fork.
pub(super) fn reset() {
    THREAD.store(0, SeqCst);
}

/// The addresses of the thread's stack, if it has one.
pub fn stack() -> Option<Range<u64>> {
    Some(STACK.load(SeqCst) as u64).filter(|&start| start != 0).map(|start| start..start + size_of::<Stack>() as u64)
}

fn start_thread() {
    let (mut thread, _blocked, _errno) = (0, sys::SignalsBlocked::new(), sys::KeptErrno::new());
    sys::set_signal_mask(libc::SIG_UNBLOCK, sys::signal_bit(sys::SETUID_SIGNAL));
    PAUSED.store(0, SeqCst);
    // SAFETY: the attributes are initialised before they are used, no thread has the stack, and `watch` uses no argument.
    let status = sys::existing_or_new(&STACK, true, |_| {}).map_or(libc::ENOMEM, |stack| unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstack(&mut attributes, stack.cast(), size_of::<Stack>());
        libc::pthread_create(&mut thread, &attributes, watch, std::ptr::null_mut())
    });
    match status {
        0 => THREAD.store(thread, SeqCst),
        // A process whose children go into a new pid namespace can have no more threads. It only waits for them.
        libc::EINVAL => {}
        _ => stderr::say(format_args!("cannot start a thread, so only the signal will dump; raise `ulimit -u`")),
    }
}

/// A time in which heapstats has no thread in the program. The schedule goes on when this is dropped.
pub struct Pause {
    had_thread: bool,
}

impl Pause {
    /// Ends the schedule's thread, and waits for a dump that is being written.
    pub fn begin() -> Self {
        if !super::is_owner() {
            return Self { had_thread: false };
        }
        let thread = THREAD.swap(0, SeqCst);
        if thread != 0 {
            PAUSED.store(1, SeqCst);
            sys::wake_all(&PAUSED);
            // SAFETY: the thread is ours, and only whoever took its handle joins it.
            unsafe { libc::pthread_join(thread, std::ptr::null_mut()) };
        }
        if super::is_running() {
            Deadline::after(LONGEST_DUMP).poll(|| !super::is_running());
        }
        Self { had_thread: thread != 0 }
    }

    /// Whether a thread of ours may have ended so recently that the kernel still counts it.
    pub fn may_linger(&self) -> bool {
        self.had_thread || super::workspace::Workspace::existing().is_some()
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        match sandbox::known_refusal() {
            _ if !self.had_thread => {}
            Some(refusal) => stderr::report_failure(&super::Failure::Sandbox(refusal)),
            None => start_thread(),
        }
    }
}

extern "C" fn watch(_: *mut c_void) -> *mut c_void {
    // SAFETY: the name ends in NUL.
    let _ = unsafe { syscall!(SYS_prctl, libc::PR_SET_NAME, c"heapstats".as_ptr()) };
    let Some(&(Schedule { every, above }, beginning)) = SCHEDULE.get() else { return std::ptr::null_mut() };
    let since_last = || beginning.elapsed().saturating_sub(Duration::from_millis(LAST_DUMP.load(SeqCst)));
    let set_last =
        |ago: Duration| LAST_DUMP.fetch_max(beginning.elapsed().saturating_sub(ago).as_millis() as u64, SeqCst);
    while PAUSED.load(SeqCst) == 0 && !super::listener::is_only_company() {
        if super::is_running() {
            // A dump that takes longer than the interval is not followed by another at once.
            set_last(every.unwrap_or_default() / 2);
        } else if above.is_some() && has_passed_threshold() || every.is_some_and(|every| since_last() >= every) {
            set_last(Duration::ZERO);
            // One line is enough, since a filter is never taken away.
            if let Err(refusal) = sandbox::check() {
                stderr::report_failure(&super::Failure::Sandbox(refusal));
                break;
            }
            super::request(None);
        }
        let by_size = Threshold(THRESHOLD.load(SeqCst)).time_to_look(peak_resident());
        let nap =
            every.map_or(by_size, |every| every.saturating_sub(since_last())).clamp(Duration::from_millis(1), by_size);
        sys::wait_while(&PAUSED, 0, Some(Deadline::after(nap)));
    }
    std::ptr::null_mut()
}

/// Whether resident memory has passed the threshold, which then moves on.
fn has_passed_threshold() -> bool {
    let (peak, mut threshold) = (peak_resident(), Threshold(THRESHOLD.load(SeqCst)));
    let is_inherited = peak > threshold.0 && peak <= INHERITED_PEAK.load(SeqCst);
    let has_passed = threshold.pass(if is_inherited { present_resident() } else { peak });
    THRESHOLD.store(threshold.0, SeqCst);
    has_passed
}

/// The most bytes that have been resident. It takes no descriptor, but `fork` and `exec` hand the figure down.
fn peak_resident() -> u64 {
    // SAFETY: zeros are a valid `rusage`, and it outlives the call.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        let _ = syscall!(SYS_getrusage, libc::RUSAGE_SELF, &raw mut usage);
        usage.ru_maxrss as u64 * 1024
    }
}

fn present_resident() -> u64 {
    let spare_stack = STACK.load(SeqCst).cast::<u8>().wrapping_add(SPARE_STACK);
    // SAFETY: this thread is far from that end of its stack, and blocks all signals that the program can send.
    unsafe { sys::with_own_descriptors(spare_stack, guard::resident) }.map_or(0, |resident| resident.all)
}
