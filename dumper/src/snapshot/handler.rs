//! The dump signal's handler, which stands in front of whatever the program wants done with that signal.

use super::hangup;
use crate::sys::{self, seccomp, syscall};
use std::ffi::{c_int, c_void};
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
/// Whether some thread has an alternate stack that the kernel's own frame for a signal might overflow.
static HAS_TINY_STACK: AtomicBool = AtomicBool::new(false);

/// The dump signal, once installed.
pub fn signal() -> Option<c_int> {
    Some(SIGNAL.load(SeqCst)).filter(|&signal| signal != 0)
}

/// Makes `signal` ask for a dump. `sigaction` is the real one. Allocates nothing.
pub(crate) fn install(signal: c_int, sigaction: Sigaction, filter: Option<Filter>) {
    super::prepare();
    let _ = SIGACTION.set(sigaction);
    filter.inspect(|&filter| _ = FILTER.set(filter));
    if let Some(old) = self::signal().filter(|&old| old != signal) {
        really_set(old, Some(&program_action()));
    }
    let current = really_set(signal, None);
    SIGNAL.store(signal, SeqCst);
    if !is_ours(&current) {
        set_program_action(&current);
    }
    let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: only reads this thread's alternate stack into `stack`.
    let _ = unsafe { syscall!(SYS_sigaltstack, 0, &raw mut stack) };
    note_alternate_stack(&stack);
}

/// Keeps the handler off alternate stacks if this one is too small for it.
///
/// Otherwise it uses them, since the stack that a signal finds may be a goroutine's, which has no room.
pub fn note_alternate_stack(stack: &libc::stack_t) {
    const AT_MINSIGSTKSZ: libc::c_ulong = 51;
    // SAFETY: takes no pointers.
    let frame = unsafe { libc::getauxval(AT_MINSIGSTKSZ) } as usize;
    // The kernel's figure counts registers that few programs may use, so the classic size is taken to be enough.
    let enough = if frame == 0 { libc::SIGSTKSZ } else { libc::SIGSTKSZ.min(frame + 1024) };
    let is_tiny = stack.ss_flags & libc::SS_DISABLE == 0 && stack.ss_size < enough;
    if is_tiny
        && !HAS_TINY_STACK.swap(true, SeqCst)
        && signal().is_some_and(|signal| is_ours(&really_set(signal, None)))
    {
        stand_in_front();
    }
}

fn is_ours(action: &libc::sigaction) -> bool {
    action.sa_sigaction == on_signal as *const () as usize
}

/// Sets the action that the kernel takes, and returns the old one.
fn really_set(signal: c_int, action: Option<&libc::sigaction>) -> libc::sigaction {
    let mut old = action_of(libc::SIG_DFL, 0, 0);
    if let Some(sigaction) = SIGACTION.get().filter(|_| !seccomp::punishes(libc::SYS_rt_sigaction, &[signal as usize]))
    {
        // SAFETY: both actions outlive the call, and a handler in the new one is ours or the program's own.
        unsafe { sigaction(signal, action.map_or(std::ptr::null(), std::ptr::from_ref), &mut old) };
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

/// The action that the program believes is installed.
pub fn program_action() -> libc::sigaction {
    action_of(HANDLER.load(SeqCst), FLAGS.load(SeqCst), MASK.load(SeqCst))
}

/// Whether the program has a handler of its own.
pub fn program_handles() -> bool {
    HANDLER.load(SeqCst) > libc::SIG_IGN
}

/// Whether the program believes that it ignores the signal.
pub fn program_ignores() -> bool {
    HANDLER.load(SeqCst) == libc::SIG_IGN
}

/// Takes note of the program's wish. Its handler will run with the flags and the mask that it asked for.
pub fn set_program_action(action: &libc::sigaction) {
    HANDLER.store(action.sa_sigaction, SeqCst);
    FLAGS.store(action.sa_flags, SeqCst);
    MASK.store(*first_word(&mut { action.sa_mask }), SeqCst);
    EVER_HANDLED.fetch_or(program_handles(), SeqCst);
    stand_in_front();
}

fn stand_in_front() {
    let flags = match (program_handles(), HAS_TINY_STACK.load(SeqCst)) {
        (true, _) => FLAGS.load(SeqCst) & !libc::SA_RESETHAND,
        (false, true) => libc::SA_RESTART,
        (false, false) => libc::SA_RESTART | libc::SA_ONSTACK,
    };
    let action = action_of(on_signal as *const () as usize, flags | libc::SA_SIGINFO, MASK.load(SeqCst));
    really_set(SIGNAL.load(SeqCst), Some(&action));
}

/// A time in which the kernel ignores the dump signal. Our handler is back when this is dropped.
pub struct Ignoring(());

impl Ignoring {
    /// Begins to ignore the signal, unless the handler that is installed is not ours.
    pub fn begin() -> Option<Self> {
        let signal = signal().filter(|&signal| is_ours(&really_set(signal, None)))?;
        really_set(signal, Some(&action_of(libc::SIG_IGN, 0, 0)));
        Some(Self(()))
    }
}

impl Drop for Ignoring {
    fn drop(&mut self) {
        let _errno = sys::KeptErrno::new();
        stand_in_front();
    }
}

/// Takes a dump for a signal that the program has received without a handler, by `sigwait` or from a `signalfd`.
pub fn dump_now() {
    super::request(None);
}

/// Blocks or unblocks the dump signal in this thread, past any interposed function.
pub fn set_blocked(blocked: bool) {
    if let Some(signal) = signal() {
        sys::set_signal_mask(if blocked { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK }, sys::signal_bit(signal));
    }
}

/// Lets `signal` do to the process what it would have done without us.
pub(super) fn die_of(signal: c_int) {
    really_set(signal, Some(&action_of(libc::SIG_DFL, 0, 0)));
    if let pid @ 1.. = sys::pid() {
        // SAFETY: takes no pointers.
        let _ = unsafe { syscall!(SYS_kill, pid, signal) };
    }
}

/// Keeps its own frame small, since it may be on a small stack.
extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let (mut handler, typed_context) = (HANDLER.load(SeqCst), context.cast::<libc::ucontext_t>());
    // SAFETY: the kernel passes valid pointers. A handler of either form can be called with three arguments.
    unsafe {
        let stack = (*typed_context).uc_stack;
        sys::with_enough_stack(&stack, &mut || handler = answer(signal, &*info, &mut *typed_context));
        if handler > libc::SIG_IGN {
            std::mem::transmute::<usize, Handler>(handler)(signal, info, context);
        }
    }
}

/// Dumps, or lets the signal take its course. Returns the handler of the program's to run next, if any.
#[inline(never)]
fn answer(signal: c_int, info: &libc::siginfo_t, context: &mut libc::ucontext_t) -> usize {
    if FILTER.get().is_some_and(|filter| filter(context)) {
        return libc::SIG_IGN;
    }
    let handler = HANDLER.load(SeqCst);
    // SAFETY: every signal that can ask for a dump has this field.
    let sender = unsafe { info.si_pid() };
    let from_shell = signal == libc::SIGHUP && info.si_code == libc::SI_USER && hangup::is_from_shell(sender);
    let is_hangup = info.si_code == libc::SI_KERNEL || from_shell && hangup::terminal_is_gone();
    // A handler that has tidied up raises the signal again in order to die of it.
    let raised_again = handler == libc::SIG_DFL && EVER_HANDLED.load(SeqCst) && sender == sys::pid();
    if !is_hangup && !raised_again {
        hangup::set_suspected(from_shell && handler == libc::SIG_DFL && !super::is_running());
        super::request(Some(context));
    } else if handler == libc::SIG_DFL && ![libc::SIGWINCH, libc::SIGURG].contains(&signal) {
        die_of(signal);
    }
    if handler > libc::SIG_IGN && FLAGS.load(SeqCst) & libc::SA_RESETHAND != 0 {
        set_program_action(&action_of(libc::SIG_DFL, 0, 0));
    }
    handler
}
