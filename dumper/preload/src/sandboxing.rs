//! The calls by which a program confines itself. Each may also come through `syscall`, as libseccomp's and libcap's do.
//!
//! - A seccomp filter is copied, so that no call of ours ever runs into it.
//! - Namespaces need a process of one thread, and privileges belong to a thread. So ours end, and start again with what
//!   the calling thread has left.

use heapstats_dumper::internal::sys::seccomp::Filter;
use heapstats_dumper::internal::{Absent, Pause, handler, is_owner, sandbox, stderr, sys};
use heapstats_interpose::next::Next;
use libc::c_long;
use std::ffi::{c_char, c_int, c_void};
use std::time::Duration;

/// How long the kernel may go on counting a thread that has been joined.
const LINGERING: Duration = Duration::from_millis(100);

/// The calls that change whom a thread runs as. libc repeats them in each thread that it knows of.
const CHANGE_USER: [c_long; 7] = {
    use libc::*;
    [SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setgroups]
};
/// The options of `prctl` that take a privilege from a thread.
const DROP_PRIVILEGE: [c_int; 3] = [libc::PR_SET_NO_NEW_PRIVS, libc::PR_CAPBSET_DROP, libc::PR_SET_SECUREBITS];

/// Whether the system call `number` must go through [`confine`].
pub fn may_confine(number: c_long) -> bool {
    use libc::*;
    let others = [SYS_seccomp, SYS_prctl, SYS_unshare, SYS_setns, SYS_capset, SYS_landlock_restrict_self];
    CHANGE_USER.contains(&number) || others.contains(&number)
}

/// Defines functions that pass their call on through [`confine`], and `start`.
macro_rules! confining {
    ($($name:ident($($argument:ident: $type:ty),*) = $number:ident, $first_three:expr;)*) => {
        mod real {
            $(
                #[allow(non_upper_case_globals, reason = "each is named after its function")]
                pub static $name: super::Next = super::Next::new(concat!(stringify!($name), "\0"));
            )*
        }

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
                // SAFETY: this is the function's C signature, and the caller's promises are passed on.
                unsafe {
                    let real = std::mem::transmute::<usize, Option<unsafe extern "C" fn($($type),*) -> c_int>>(real::$name.address());
                    let Some(real) = real else { return crate::fail(libc::ENOSYS) };
                    confine(libc::$number, $first_three, &|| real($($argument),*).into()) as c_int
                }
            }
        )*

        /// Finds the real functions, to keep `dlsym` out of the children of forks. The library's constructor calls it.
        pub fn start() {
            $(real::$name.address();)*
        }
    };
}

confining! {
    prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) = SYS_prctl, [option as usize, a, b];
    unshare(flags: c_int) = SYS_unshare, [flags as usize, 0, 0];
    setns(namespace: c_int, kind: c_int) = SYS_setns, [0; 3];
    capset(header: *mut c_void, data: *const c_void) = SYS_capset, [0; 3];
    setuid(user: u32) = SYS_setuid, [0; 3];
    seteuid(user: u32) = SYS_setresuid, [0; 3];
    setreuid(own: u32, effective: u32) = SYS_setreuid, [0; 3];
    setresuid(own: u32, effective: u32, saved: u32) = SYS_setresuid, [0; 3];
    setgid(group: u32) = SYS_setgid, [0; 3];
    setegid(group: u32) = SYS_setresgid, [0; 3];
    setregid(own: u32, effective: u32) = SYS_setregid, [0; 3];
    setresgid(own: u32, effective: u32, saved: u32) = SYS_setresgid, [0; 3];
    setgroups(count: usize, groups: *const u32) = SYS_setgroups, [0; 3];
    initgroups(user: *const c_char, group: u32) = SYS_setgroups, [0; 3];
}

/// Makes a call through `real`, with whatever it needs before and after.
///
/// # Safety
/// `arguments` must be the first of a valid call.
#[inline(never)]
pub unsafe fn confine(number: c_long, arguments: [usize; 3], real: &dyn Fn() -> c_long) -> c_long {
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
        // No thread can be started after this, and the one that we have forks outside the new namespace.
        libc::SYS_unshare if first as c_int == libc::CLONE_NEWPID => real(),
        libc::SYS_unshare | libc::SYS_landlock_restrict_self => without_listener(real),
        libc::SYS_prctl if DROP_PRIVILEGE.contains(&(first as c_int)) => without_listener(real),
        _ if CHANGE_USER.contains(&number) => without_listener(real),
        _ => real(),
    }
}

fn without_listener(real: &dyn Fn() -> c_long) -> c_long {
    let _absent = Absent::begin();
    real()
}

fn without_our_threads(real: &dyn Fn() -> c_long) -> c_long {
    let (absent, pause, mut result) = (Absent::begin(), Pause::begin(), 0);
    let patience = if absent.is_some() || pause.may_linger() { LINGERING } else { Duration::ZERO };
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
    // Afterwards our threads may not even be able to end, nor this one to change its mask, nor a handler to return.
    let _absent = Absent::begin();
    handler::set_blocked(false);
    let _pause = sandbox::punished_call(filter).map(|_| Pause::begin());
    let can_return = !filter.punishes(libc::SYS_rt_sigreturn, &[]);
    let ignoring = (!can_return && !handler::runs_program_handler()).then(handler::Ignoring::begin).flatten();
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
