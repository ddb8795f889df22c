//! Decides whether the program's seccomp filters would let a dump live.
//!
//! A filter that the preload library saw being installed is run on the calls that a dump needs. One that was there at
//! the start, such as a container's, is trusted. Any other is unknown, and the dump is refused.

use crate::environment;
use crate::sys::seccomp::{self, Filter};
use crate::sys::{Child, RawFile, syscall};
use libc::c_long;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst};

/// The value of `HEAPSTATS_SECCOMP` by which a program tells the next that it inherits a filter that forbids dumps.
pub const INHERITED: &std::ffi::CStr = c"HEAPSTATS_SECCOMP=forbids";

/// Why a dump would endanger the program.
#[derive(Clone, Copy)]
pub enum Refusal {
    /// A known filter punishes this call.
    Punishes(&'static str),
    /// A filter from before the last `exec` punishes some call.
    Inherited,
    /// There is a filter that was not seen.
    Unseen,
    /// The program's sanitizer must know of every thread.
    Sanitizer,
}

/// The calls that a dump cannot do without, with their first arguments. Any other call may fail.
const NEEDED: [(&str, c_long, &[usize]); 13] = {
    const fn mapping(sharing: i32) -> [usize; 5] {
        let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        [0, 4096, (libc::PROT_READ | libc::PROT_WRITE) as usize, flags as usize, usize::MAX]
    }
    [
        ("clone", libc::SYS_clone, &[super::supervisor::FLAGS as usize]),
        ("clone", libc::SYS_clone, &[Child::Process.flags() as usize]),
        ("clone", libc::SYS_clone, &[super::helper::FORK_FLAGS as usize]),
        ("getpid", libc::SYS_getpid, &[]),
        ("gettid", libc::SYS_gettid, &[]),
        ("rt_sigprocmask", libc::SYS_rt_sigprocmask, &[libc::SIG_SETMASK as usize]),
        ("mmap", libc::SYS_mmap, &mapping(libc::MAP_PRIVATE)),
        ("mmap", libc::SYS_mmap, &mapping(libc::MAP_SHARED)),
        ("futex", libc::SYS_futex, &[1, libc::FUTEX_WAIT as usize]),
        ("futex", libc::SYS_futex, &[1, libc::FUTEX_WAKE as usize]),
        ("wait4", libc::SYS_wait4, &[]),
        ("openat", libc::SYS_openat, &[libc::AT_FDCWD as usize, 1, libc::O_CLOEXEC as usize]),
        ("exit", libc::SYS_exit, &[]),
    ]
};

/// What is known of the filters that were not seen.
#[derive(PartialEq)]
enum Unseen {
    AreFeared,
    AreTrusted,
    ForbidDumps,
}

static UNSEEN: AtomicU8 = AtomicU8::new(Unseen::AreFeared as u8);
static HAS_SANITIZER: AtomicBool = AtomicBool::new(false);
/// The number of filters that were there at the start.
static ACCEPTED: AtomicUsize = AtomicUsize::new(0);
/// Whether a process that a filter kills dies alone. Before Linux 5.16 it took along all that shared its memory.
static HELPER_DIES_ALONE: AtomicBool = AtomicBool::new(false);

/// Trusts the filters that the calling thread has now. Call it outside a signal handler.
pub(crate) fn accept_present_filters() {
    let unseen = match environment::variable(c"HEAPSTATS_SECCOMP") {
        Some(b"trust") => Unseen::AreTrusted,
        Some(b"forbids") => Unseen::ForbidDumps,
        _ => Unseen::AreFeared,
    };
    let count = count_filters().unwrap_or(0);
    ACCEPTED.store(count, SeqCst);
    if count > 0 || unseen == Unseen::AreTrusted {
        HELPER_DIES_ALONE.store(kernel_version() >= [5, 16], SeqCst);
    }
    UNSEEN.store(unseen as u8, SeqCst);
}

/// Refuses every dump from now on.
pub fn note_sanitizer() {
    HAS_SANITIZER.store(true, SeqCst);
}

/// The first call that a dump needs and `filter` punishes.
pub fn punished_call(filter: &Filter) -> Option<&'static str> {
    NEEDED.iter().find(|(_, number, arguments)| filter.punishes(*number, arguments)).map(|&(name, ..)| name)
}

/// What is known to forbid a dump, without a system call.
pub fn known_refusal() -> Option<Refusal> {
    let inherited = (UNSEEN.load(SeqCst) == Unseen::ForbidDumps as u8).then_some(Refusal::Inherited);
    let sanitizer = HAS_SANITIZER.load(SeqCst).then_some(Refusal::Sanitizer);
    seccomp::known_filters().find_map(punished_call).map(Refusal::Punishes).or(inherited).or(sanitizer)
}

/// Fails if a dump that the calling thread starts might get the program killed.
pub(super) fn check() -> Result<(), Refusal> {
    if let Some(refusal) = known_refusal() {
        return Err(refusal);
    }
    let has_unseen = || match ACCEPTED.load(SeqCst) + seccomp::known_filters().count() {
        // SAFETY: takes no pointers.
        0 => unsafe { syscall!(SYS_prctl, libc::PR_GET_SECCOMP) }.is_ok_and(|mode| mode != 0),
        explained => count_filters().is_some_and(|count| count > explained),
    };
    if UNSEEN.load(SeqCst) == Unseen::AreFeared as u8 && has_unseen() { Err(Refusal::Unseen) } else { Ok(()) }
}

/// Whether a filter whose answers are unknown may be in force.
pub(super) fn may_have_unknown_filter() -> bool {
    ACCEPTED.load(SeqCst) > 0 || UNSEEN.load(SeqCst) == Unseen::AreTrusted as u8
}

/// Whether the helper may try a call that filters often punish, such as ptrace, at no risk to the program.
pub(super) fn may_try_ptrace() -> bool {
    !may_have_unknown_filter() || HELPER_DIES_ALONE.load(SeqCst)
}

/// The number of filters on the calling thread. Before Linux 5.9 any number shows as 1.
fn count_filters() -> Option<usize> {
    let mut count = None;
    RawFile::open(format_args!("/proc/thread-self/status")).ok()?.for_each_field(|key, value| match key {
        "Seccomp" => count = Some(usize::from(value != "0")),
        "Seccomp_filters" => count = count.max(value.parse().ok()),
        _ => {}
    });
    count
}

fn kernel_version() -> [u32; 2] {
    let mut buffer = [0; 32];
    let release = RawFile::open(format_args!("/proc/sys/kernel/osrelease")).map(|file| file.read(&mut buffer));
    let mut numbers = str::from_utf8(release.unwrap_or_default()).unwrap_or_default().split(|c: char| !c.is_numeric());
    [(); 2].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0))
}
