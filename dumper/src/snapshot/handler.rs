//! Decides whether a dump signal asks for a dump or is the program's own, and keeps the program's action for the latter.
//!
//! Our handler stands in front of that action. It gets the signals that the `listener` does not: all of them, if the
//! program has the library in place of `heapstats run`.

use super::alias::Alias;
use super::{hangup, listener};
use crate::arch;
use crate::sys::{self, seccomp, signal_bit, syscall};
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};

/// libc's `sigaction`.
pub type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

static SIGNAL: AtomicI32 = AtomicI32::new(0);
static SIGACTION: OnceLock<Sigaction> = OnceLock::new();
/// Whether the user wants the program to get each signal that has asked for a dump.
static PASSES_ON: AtomicBool = AtomicBool::new(false);

/// What the program believes is installed for the dump signal, and for its alias.
static ACTION: Action = Action::default();
static ACTION_OF_ALIAS: Action = Action::default();
static EVER_HANDLED: AtomicBool = AtomicBool::new(false);
/// Whether the program takes the signal by `sigwait` or from a `signalfd`.
static IS_AWAITED: AtomicBool = AtomicBool::new(false);
/// Whether this process has sent itself a hang-up that was first taken for a request.
static IS_HANGING_UP: AtomicBool = AtomicBool::new(false);
/// Whether some thread has an alternate stack that the kernel's own frame for a signal might overflow.
static HAS_TINY_STACK: AtomicBool = AtomicBool::new(false);

/// A `sigaction` that a handler can read.
struct Action {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

impl Action {
    const fn default() -> Self {
        Self { handler: AtomicUsize::new(libc::SIG_DFL), flags: AtomicI32::new(0), mask: AtomicU64::new(0) }
    }

    /// The program's action for `signal`, which is the dump signal or its alias.
    fn of(signal: c_int) -> &'static Self {
        if signal == SIGNAL.load(SeqCst) { &ACTION } else { &ACTION_OF_ALIAS }
    }
}

/// The dump signal, once installed.
pub fn signal() -> Option<c_int> {
    Some(SIGNAL.load(SeqCst)).filter(|&signal| signal != 0)
}

/// Makes `signal` ask for a dump. `sigaction` is the real one. Allocates nothing.
pub(crate) fn install(signal: c_int, sigaction: Sigaction) {
    super::prepare();
    arch::note_if_first_thread();
    let _ = SIGACTION.set(sigaction);
    if let Some(old) = self::signal().filter(|&old| old != signal) {
        really_set(old, Some(&program_action(old)));
    }
    let current = really_set(signal, None);
    SIGNAL.store(signal, SeqCst);
    if !is_ours(&current) {
        set_program_action(signal, &current);
    }
    let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: only reads this thread's alternate stack into `stack`.
    let _ = unsafe { syscall!(SYS_sigaltstack, 0, &raw mut stack) };
    note_alternate_stack(&stack);
}

/// Like [`install`], and keeps the signal from the program's threads. It is for the preload library.
pub(crate) fn install_with_listener(signal: c_int, sigaction: Sigaction) {
    install(signal, sigaction);
    let alias = Alias::of(signal);
    alias.install();
    set_program_action(alias.number, &really_set(alias.number, None));
    listener::start();
}

/// Sets whether the program also gets the signals that ask for a dump, if it has a use for them.
pub(crate) fn set_passes_on(passes_on: bool) {
    PASSES_ON.store(passes_on, SeqCst);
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

/// The action that the program believes is installed for `signal`, which is the dump signal or its alias.
pub fn program_action(signal: c_int) -> libc::sigaction {
    let Action { handler, flags, mask } = Action::of(signal);
    action_of(handler.load(SeqCst), flags.load(SeqCst), mask.load(SeqCst))
}

fn program_handles() -> bool {
    ACTION.handler.load(SeqCst) > libc::SIG_IGN
}

/// Whether the program believes that it ignores the dump signal.
pub fn program_ignores() -> bool {
    ACTION.handler.load(SeqCst) == libc::SIG_IGN
}

/// Whether the program has a handler for the dump signal, or waits for it.
pub fn program_has_a_use() -> bool {
    program_handles() || IS_AWAITED.load(SeqCst)
}

/// Whether a handler of the program's runs after each request for a dump.
pub fn runs_program_handler() -> bool {
    PASSES_ON.load(SeqCst) && program_handles()
}

/// Notes that the program takes the dump signal without a handler, by `sigwait` or from a `signalfd`.
pub fn note_awaited() {
    IS_AWAITED.store(true, SeqCst);
}

/// Takes note of the program's wish for `signal`, which is the dump signal or its alias.
pub fn set_program_action(signal: c_int, action: &libc::sigaction) {
    let Action { handler, flags, mask } = Action::of(signal);
    handler.store(action.sa_sigaction, SeqCst);
    flags.store(action.sa_flags, SeqCst);
    mask.store(*first_word(&mut { action.sa_mask }), SeqCst);
    EVER_HANDLED.fetch_or(program_handles(), SeqCst);
    stand_in_front();
}

/// Installs our handler so that the program's, called from it, runs with the flags and the mask that it asked for.
fn stand_in_front() {
    let flags = match (program_handles(), HAS_TINY_STACK.load(SeqCst)) {
        (true, _) => ACTION.flags.load(SeqCst) & !libc::SA_RESETHAND,
        (false, true) => libc::SA_RESTART,
        (false, false) => libc::SA_RESTART | libc::SA_ONSTACK,
    };
    let (signal, alias, mask) = (SIGNAL.load(SeqCst), Alias::installed(), ACTION.mask.load(SeqCst));
    let deferred = if flags & libc::SA_NODEFER == 0 { signal_bit(signal) } else { 0 };
    let mask = alias.map_or(mask, |alias| alias.renamed(mask | deferred));
    let action = action_of(on_signal as *const () as usize, flags | libc::SA_SIGINFO, mask);
    for signal in [signal].into_iter().chain(alias.map(|alias| alias.number)) {
        really_set(signal, Some(&action));
    }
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

/// Blocks or unblocks the dump signal in this thread, past any interposed function.
pub fn set_blocked(blocked: bool) {
    if let Some(signal) = signal() {
        sys::set_signal_mask(if blocked { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK }, signal_bit(signal));
    }
}

/// Lets `signal` do to the process what it would have done without us.
pub(super) fn die_of(signal: c_int) {
    let ours = really_set(signal, Some(&action_of(libc::SIG_DFL, 0, 0)));
    // A sandbox keeps our handler in place, and the signal would only come back to it.
    if seccomp::punishes(libc::SYS_rt_sigaction, &[signal as usize]) || is_ours(&really_set(signal, None)) {
        sys::exit(128 + signal);
    }
    let mask = sys::set_signal_mask(libc::SIG_UNBLOCK, signal_bit(signal));
    if let pid @ 1.. = sys::pid() {
        // SAFETY: these calls take no pointers. The first keeps the signal from the listener.
        let _ = unsafe { syscall!(SYS_tgkill, pid, sys::tid(), signal).or_else(|_| syscall!(SYS_kill, pid, signal)) };
    }
    // Some signals end no process, and none ends process 1.
    sys::set_signal_mask(libc::SIG_SETMASK, mask);
    really_set(signal, Some(&ours));
}

/// Sends a hang-up that was first taken for a request to the program, if that has a use for it. Returns whether it has.
pub(super) fn hand_over_hangup() -> bool {
    let has_a_use = program_has_a_use();
    if let (true, pid @ 1..) = (has_a_use, sys::pid()) {
        IS_HANGING_UP.store(true, SeqCst);
        // SAFETY: takes no pointers.
        let _ = unsafe { syscall!(SYS_kill, pid, libc::SIGHUP) };
    }
    has_a_use
}

/// Answers a dump signal that the listener has taken.
pub(super) fn answer_for_listener(info: &libc::siginfo_t) {
    // The program may have installed a handler past libc.
    let current = really_set(info.si_signo, None);
    if !is_ours(&current) && current.sa_sigaction > libc::SIG_IGN {
        set_program_action(info.si_signo, &current);
    }
    let is_ignored = program_ignores() || current.sa_sigaction == libc::SIG_IGN;
    if answer(info, None) && (!is_ignored || IS_AWAITED.load(SeqCst)) {
        Alias::of(info.si_signo).forward(info);
    }
}

/// Keeps its own frame small, since it may be on a small stack.
extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let mut handler = libc::SIG_IGN;
    // SAFETY: the kernel passes valid pointers. A handler of either form can be called with three arguments.
    unsafe {
        let (here, alternate) = (context as u64, (*context.cast::<libc::ucontext_t>()).uc_stack);
        let is_on_alternate = here.wrapping_sub(alternate.ss_sp as u64) < alternate.ss_size as u64;
        let mut answer = || handler = answer_in_handler(&mut *info, &mut *context.cast());
        if arch::is_in_thread_stack(here) && !is_on_alternate {
            answer()
        } else {
            sys::on_own_stack(&mut answer)
        }
        if handler > libc::SIG_IGN {
            std::mem::transmute::<usize, Handler>(handler)((*info).si_signo, info, context);
        }
    }
}

/// Answers the dump signal or its alias. Returns the handler of the program's to run next, if any.
#[inline(never)]
fn answer_in_handler(info: &mut libc::siginfo_t, context: &mut libc::ucontext_t) -> usize {
    let alias = Alias::installed();
    if let Some(alias) = alias.filter(|alias| alias.number == info.si_signo) {
        alias.restore(info);
        return take_effect(info.si_signo);
    }
    let is_for_program = answer(info, Some(context));
    let mask = first_word(&mut context.uc_sigmask);
    // This thread may have unblocked the signal past libc. The next one is the listener's again.
    if listener::is_on_duty() && super::is_owner() {
        *mask |= signal_bit(info.si_signo);
    }
    match alias {
        _ if !is_for_program => {}
        Some(alias) if *mask & signal_bit(alias.number) != 0 => alias.forward(info),
        _ => return take_effect(info.si_signo),
    }
    libc::SIG_IGN
}

/// Dumps, if the signal that has come with `info` asks for that. Returns whether the program is to get the signal.
///
/// `context` is where the signal has interrupted the program, if it has.
fn answer(info: &libc::siginfo_t, context: Option<&libc::ucontext_t>) -> bool {
    // SAFETY: every signal has these bytes. They are a process's id if `is_sent`.
    let sender = unsafe { info.si_pid() };
    let is_sent = [libc::SI_USER, libc::SI_QUEUE, libc::SI_TKILL].contains(&info.si_code);
    let is_from_itself = is_sent && sender == sys::pid();
    let from_shell = info.si_signo == libc::SIGHUP && info.si_code == libc::SI_USER && hangup::is_from_shell(sender);
    let is_hangup = info.si_code == libc::SI_KERNEL
        || from_shell && hangup::terminal_is_gone()
        || is_from_itself && IS_HANGING_UP.swap(false, SeqCst);
    // A handler that has tidied up raises the signal again in order to die of it.
    let is_raised_again = is_from_itself && ACTION.handler.load(SeqCst) == libc::SIG_DFL && EVER_HANDLED.load(SeqCst);
    if is_hangup || is_raised_again {
        return true;
    }
    // A server tells itself or its workers to reload, or has a timer.
    let is_programs_own = !is_sent || super::is_same_program(sender);
    let passes_on = (PASSES_ON.load(SeqCst) || is_programs_own) && program_has_a_use();
    let may_be_hangup = from_shell && !passes_on && (!program_ignores() || program_has_a_use());
    // Threads that go on after a dump race for a signal, where the kernel would have chosen the main one.
    let is_settled_first = may_be_hangup && context.is_none() && program_has_a_use();
    if is_settled_first && hangup::terminal_goes(sender) {
        return true;
    }
    let may_be_hangup = may_be_hangup && !is_settled_first;
    // The supervisor finds out while the program runs on, but only that of a dump which starts now.
    let is_left_to_supervisor = !super::is_running() && super::sandbox::known_refusal().is_none();
    if is_left_to_supervisor {
        hangup::set_suspect(may_be_hangup.then_some(sender));
    }
    super::request(context);
    passes_on || may_be_hangup && !is_left_to_supervisor && hangup::terminal_goes(sender)
}

/// Does with `signal` what the program's action says. Returns that action's handler, for the caller to run.
fn take_effect(signal: c_int) -> usize {
    let action = program_action(signal);
    if action.sa_sigaction == libc::SIG_DFL {
        die_of(signal);
    } else if action.sa_sigaction > libc::SIG_IGN && action.sa_flags & libc::SA_RESETHAND != 0 {
        set_program_action(signal, &action_of(libc::SIG_DFL, 0, 0));
    }
    action.sa_sigaction
}
