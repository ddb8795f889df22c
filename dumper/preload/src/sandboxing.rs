//! The calls by which a program confines itself. Each may also come through `syscall`, as libseccomp's and libcap's do.
//!
//! - A seccomp filter is copied, so that no call of ours ever runs into it.
//! - Namespaces need a process of one thread, and capabilities belong to a thread, so ours ends and starts again.

use heapstats_dumper::internal::sys::seccomp::Filter;
use heapstats_dumper::internal::{Pause, handler, is_owner, sandbox, stderr, sys};
use heapstats_interpose::next;
use libc::c_long;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// How long the kernel may go on counting a thread that has been joined.
const LINGERING: Duration = Duration::from_millis(100);

/// The next `syscall`, or 0. Allocators call it as they start, when `dlsym` would call them back.
static SYSCALL: AtomicUsize = AtomicUsize::new(0);

/// Looks up the functions that this module wraps. The library's constructor calls it.
pub fn start() {
    SYSCALL.store(next::Next::new("syscall\0").address(), Relaxed);
    // SAFETY: no such option exists. Looking the function up now keeps `dlsym` out of the children of forks.
    unsafe { prctl(-1, 0, 0, 0, 0) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
    type Syscall = unsafe extern "C" fn(c_long, usize, usize, usize, usize, usize, usize) -> c_long;
    // SAFETY: that is the function's C signature, with as many arguments as any call has. The caller's promises are
    // passed on.
    unsafe {
        let real = || match std::mem::transmute::<usize, Option<Syscall>>(SYSCALL.load(Relaxed)) {
            Some(real) => real(number, a, b, c, d, e, f),
            None => match sys::cpu::system_call(number, [a, b, c, d, e, f]) {
                error @ -4095..0 => crate::fail(-error as c_int).into(),
                value => value as c_long,
            },
        };
        match number {
            libc::SYS_seccomp | libc::SYS_prctl | libc::SYS_unshare | libc::SYS_setns | libc::SYS_capset => {
                confine(number, [a, b, c], &real)
            }
            _ => real(),
        }
    }
}

/// Defines functions that pass their call on through [`confine`].
macro_rules! confining {
    ($($name:ident($($argument:ident: $type:ty),*) = $number:ident, $first_three:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: this is the function's C signature, and the caller's promises are passed on.
            unsafe {
                let Some(real) = next!($name: fn($($type),*) -> c_int) else { return crate::fail(libc::ENOSYS) };
                confine(libc::$number, $first_three, &|| real($($argument),*).into()) as c_int
            }
        }
    )*};
}

confining! {
    prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) = SYS_prctl, [option as usize, a, b];
    unshare(flags: c_int) = SYS_unshare, [flags as usize, 0, 0];
    setns(namespace: c_int, kind: c_int) = SYS_setns, [0; 3];
    capset(header: *mut c_void, data: *const c_void) = SYS_capset, [0; 3];
}

/// Makes a call through `real`, with whatever it needs before and after.
///
/// # Safety
/// `arguments` must be the first of a valid call.
#[inline(never)]
unsafe fn confine(number: c_long, arguments: [usize; 3], real: &dyn Fn() -> c_long) -> c_long {
    const NEEDS_ONE_THREAD: c_int = libc::CLONE_NEWUSER | libc::CLONE_THREAD | libc::CLONE_SIGHAND | libc::CLONE_VM;
    let [first, second, third] = arguments;
    let is_set_seccomp = number == libc::SYS_prctl && first as c_int == libc::PR_SET_SECCOMP;
    let is_filter = is_set_seccomp && second == libc::SECCOMP_MODE_FILTER as usize
        || number == libc::SYS_seccomp && first as u32 == libc::SECCOMP_SET_MODE_FILTER;
    let is_strict = is_set_seccomp && second == libc::SECCOMP_MODE_STRICT as usize
        || number == libc::SYS_seccomp && first as u32 == libc::SECCOMP_SET_MODE_STRICT && second == 0;
    match number {
        _ if is_strict => add_filter(Filter::make_strict, real),
        _ if is_filter => {
            // SAFETY: the caller's promise.
            let program = unsafe { (third as *const libc::sock_fprog).as_ref() };
            // A null program only asks whether the kernel has seccomp.
            let Some(program) = program.filter(|program| !program.filter.is_null()) else { return real() };
            // SAFETY: as above.
            let instructions = unsafe { std::slice::from_raw_parts(program.filter, program.len.into()) };
            add_filter(|copy| copy.copy(instructions), real)
        }
        libc::SYS_unshare if first as c_int & NEEDS_ONE_THREAD != 0 => without_our_threads(real),
        libc::SYS_setns | libc::SYS_capset => without_our_threads(real),
        _ => real(),
    }
}

fn without_our_threads(real: &dyn Fn() -> c_long) -> c_long {
    let (pause, mut result) = (Pause::begin(), 0);
    let patience = if pause.may_linger() { LINGERING } else { Duration::ZERO };
    sys::Deadline::after(patience).poll(|| {
        result = real();
        !sys::check(result).is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EUSERS)))
    });
    result
}

/// Installs a filter through `real`, and remembers the copy that `fill` makes.
fn add_filter(fill: impl FnOnce(&mut Filter), real: &dyn Fn() -> c_long) -> c_long {
    // Without a copy it is a filter that we have not seen, which stops all dumps.
    let Some(Ok(room)) = is_owner().then(|| sys::map(size_of::<Filter>(), libc::MAP_PRIVATE)) else { return real() };
    // SAFETY: the mapping is new, and zeros are a valid filter.
    let filter = unsafe { &mut *room.cast::<Filter>() };
    fill(filter);
    // Afterwards our thread may not even be able to end, nor a handler to return.
    let _pause = sandbox::punished_call(filter).map(|_| Pause::begin());
    let can_return = !filter.punishes(libc::SYS_rt_sigreturn, &[]);
    let ignoring = (!can_return && !handler::program_handles()).then(handler::Ignoring::begin).flatten();
    let result = real();
    if result < 0 {
        // SAFETY: nothing refers to the copy any more.
        unsafe { sys::unmap(room, size_of::<Filter>()) };
        return result;
    }
    filter.remember();
    if ignoring.map(std::mem::forget).is_some() {
        stderr::say(format_args!(
            "the program's seccomp filter allows no signal handler, so the dump signal is ignored; use `heapstats dump PID`"
        ));
    }
    result
}
