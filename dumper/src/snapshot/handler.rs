//! The dump signal's handler, which stands in front of whatever the program wants done with that signal.

use super::sys;
use crate::Signal;
use crate::settings::{self, Folders};
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};

/// libc's `sigaction`.
pub type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
/// Called first with each signal's context. If it returns true, the signal is no longer this handler's business.
pub type Filter = fn(&mut libc::ucontext_t) -> bool;

static SIGNAL: AtomicI32 = AtomicI32::new(0);
static SIGACTION: OnceLock<Sigaction> = OnceLock::new();
static FILTER: OnceLock<Filter> = OnceLock::new();

/// What the program believes is installed.
static HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
static FLAGS: AtomicI32 = AtomicI32::new(0);
static MASK: AtomicU64 = AtomicU64::new(0);
static EVER_HANDLED: AtomicBool = AtomicBool::new(false);

/// The dump signal, once installed.
pub fn signal() -> Option<c_int> {
    Some(SIGNAL.load(SeqCst)).filter(|&signal| signal != 0)
}

/// False in a child that was made without libc's `fork`.
pub fn is_installing_process() -> bool {
    super::OWNER.load(SeqCst) == sys::pid() as u32
}

/// For the preload library's constructor. Allocates nothing.
pub fn install_from_environment(sigaction: Sigaction, filter: Filter) {
    static FOLDERS: OnceLock<Folders> = OnceLock::new();
    super::set_folders(FOLDERS.get_or_init(Folders::from_environment));
    let _ = FILTER.set(filter);
    let named = settings::variable(c"HEAPSTATS_SIGNAL").and_then(|name| Signal::parse(str::from_utf8(name).ok()?));
    install(named.unwrap_or(Signal::HUP).0, sigaction);
    super::schedule::start(settings::schedule_from_environment());
}

pub(crate) fn install(signal: c_int, sigaction: Sigaction) {
    super::prepare();
    let _ = SIGACTION.set(sigaction);
    if let Some(old) = self::signal().filter(|&old| old != signal) {
        really_set(old, Some(&program_action()));
    }
    let current = really_set(signal, None);
    SIGNAL.store(signal, SeqCst);
    if current.sa_sigaction != on_signal as *const () as usize {
        set_program_action(&current);
    }
}

/// Returns the old action.
fn really_set(signal: c_int, action: Option<&libc::sigaction>) -> libc::sigaction {
    let mut old = action_of(libc::SIG_DFL, 0, 0);
    if let Some(sigaction) = SIGACTION.get() {
        // SAFETY: both actions outlive the call, and a handler in the new one is ours or the program's own.
        unsafe {
            sigaction(signal, action.map_or(null_mut(), |action| std::ptr::from_ref(action).cast_mut()), &mut old)
        };
    }
    old
}

/// The first word of a signal set, which is all that the kernel uses.
pub fn first_word(set: &mut libc::sigset_t) -> &mut u64 {
    // SAFETY: a signal set is an array of words.
    unsafe { &mut *std::ptr::from_mut(set).cast() }
}

/// A `sigaction` from its parts.
pub fn action_of(handler: usize, flags: c_int, mask: u64) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    (action.sa_sigaction, action.sa_flags, *first_word(&mut action.sa_mask)) = (handler, flags, mask);
    action
}

/// What the program believes is installed.
pub fn program_action() -> libc::sigaction {
    action_of(HANDLER.load(SeqCst), FLAGS.load(SeqCst), MASK.load(SeqCst))
}

/// Whether the program has a handler of its own.
pub fn program_handles() -> bool {
    HANDLER.load(SeqCst) > libc::SIG_IGN
}

/// Takes note of the program's wish. Its handler will run with the flags and the mask that it asked for.
pub fn set_program_action(action: &libc::sigaction) {
    let mask = *first_word(&mut { action.sa_mask });
    HANDLER.store(action.sa_sigaction, SeqCst);
    FLAGS.store(action.sa_flags, SeqCst);
    MASK.store(mask, SeqCst);
    EVER_HANDLED.fetch_or(program_handles(), SeqCst);
    let flags =
        if program_handles() { action.sa_flags & !libc::SA_RESETHAND } else { libc::SA_RESTART | libc::SA_ONSTACK };
    really_set(SIGNAL.load(SeqCst), Some(&action_of(on_signal as *const () as usize, flags | libc::SA_SIGINFO, mask)));
}

/// For a signal that the program has taken without a handler, by `sigwait` or from a `signalfd`.
pub fn dump_now() {
    super::request(None);
}

/// Changes this thread's mask, past any interposed function.
pub fn set_blocked(blocked: bool) {
    if let Some(signal) = signal() {
        sys::set_signal_mask(if blocked { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK }, sys::signal_bit(signal));
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid pointers. A handler of either form can be called with three arguments.
    unsafe {
        if FILTER.get().is_some_and(|filter| filter(&mut *context.cast())) {
            return;
        }
        let handler = HANDLER.load(SeqCst);
        // A terminal that hangs up asks for no dump. Nor does a handler that has tidied up and now raises the
        // signal again in order to die of it.
        let from_terminal = (*info).si_code == libc::SI_KERNEL;
        let raised_again = handler == libc::SIG_DFL && EVER_HANDLED.load(SeqCst) && (*info).si_pid() == sys::pid();
        if !from_terminal && !raised_again {
            super::request(Some(&*context.cast()));
        } else if handler == libc::SIG_DFL && ![libc::SIGWINCH, libc::SIGURG].contains(&signal) {
            really_set(signal, Some(&program_action()));
            libc::raise(signal);
        }
        if handler > libc::SIG_IGN {
            if FLAGS.load(SeqCst) & libc::SA_RESETHAND != 0 {
                set_program_action(&action_of(libc::SIG_DFL, 0, 0));
            }
            std::mem::transmute::<usize, extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(handler)(
                signal, info, context,
            );
        }
    }
}
