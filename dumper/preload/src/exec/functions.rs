//! Every function of libc that executes a program. They call each other past any interposition, so each is needed.

use super::{Environment, Launch, List, Program, Target, launch};
use crate::signals::masks::Unveiled;
use heapstats_dumper::internal::{handler, sys};
use heapstats_interpose::next::Next;
use std::ffi::{CStr, c_char, c_int, c_void};

type Path = *const c_char;
type Opaque = *mut c_void;

/// Defines functions that pass their call on through [`launch`], and `look_up`.
///
/// `$file` is the argument that names the file, if one does.
macro_rules! launchers {
    ($($real:ident = $name:ident($($argument:ident: $type:ty),*):
        $arguments:ident, $environment:ident, $launch:ident, $target:expr $(, $file:ident)?;)*) => {
        $(
            static $real: Next = Next::new(concat!(stringify!($name), "\0"));

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
                // SAFETY: this is the function's C signature, and the caller's promises are passed on.
                unsafe {
                    let real = std::mem::transmute::<usize, Option<unsafe extern "C" fn($($type),*) -> c_int>>($real.address());
                    let Some(real) = real else { return crate::fail(libc::ENOSYS) };
                    let given = Program { instead: None, arguments: $arguments, environment: $environment };
                    launch($target, Launch::$launch, given, |program| {
                        let ($arguments, $environment) = (program.arguments, program.environment);
                        $(let $file = program.instead.map_or($file, CStr::as_ptr);)?
                        real($($argument),*)
                    })
                }
            }
        )*

        /// Finds the real functions now, since the child of a `fork` or a signal handler must not call `dlsym`.
        pub fn look_up() {
            [$(&$real),*].into_iter().for_each(|function| _ = function.address());
        }
    };
}

launchers! {
    EXECVE = execve(path: Path, arguments: List, environment: Environment):
        arguments, environment, Replace, Target::Path(libc::AT_FDCWD, text(path)), path;
    EXECVPE = execvpe(name: Path, arguments: List, environment: Environment):
        arguments, environment, Replace, Target::Name(text(name)), name;
    FEXECVE = fexecve(file: c_int, arguments: List, environment: Environment):
        arguments, environment, Replace, Target::Path(file, c"");
    EXECVEAT = execveat(folder: c_int, path: Path, arguments: List, environment: Environment, flags: c_int):
        arguments, environment, Replace, Target::Path(folder, text(path)), path;
    SPAWN = posix_spawn(pid: Opaque, path: Path, actions: Opaque, how: Opaque, arguments: List, environment: Environment):
        arguments, environment, Spawn, Target::Path(libc::AT_FDCWD, text(path)), path;
    SPAWNP = posix_spawnp(pid: Opaque, name: Path, actions: Opaque, how: Opaque, arguments: List, environment: Environment):
        arguments, environment, Spawn, Target::Name(text(name)), name;
}

/// # Safety
/// `path` is null, or a C string that outlives the result.
unsafe fn text<'a>(path: Path) -> &'a CStr {
    // SAFETY: the caller's promise.
    if path.is_null() { c"" } else { unsafe { CStr::from_ptr(path) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: Path, arguments: List) -> c_int {
    // SAFETY: the caller's promises are passed on.
    unsafe { execve(path, arguments, Environment::present()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: Path, arguments: List) -> c_int {
    // SAFETY: the caller's promises are passed on.
    unsafe { execvpe(name, arguments, Environment::present()) }
}

/// `execle`, once its arguments are an array. The environment follows the null pointer that ends them.
unsafe extern "C" fn execute_with_trailing_environment(path: Path, arguments: List) -> c_int {
    // SAFETY: the caller of `execle` has passed the null pointer and the environment.
    unsafe {
        let count = (0..).take_while(|&index| !arguments.0.add(index).read().is_null()).count();
        execve(path, arguments, arguments.0.add(count + 1).cast::<Environment>().read())
    }
}

/// Defines a function that takes a path and a list of pointers, which stable Rust cannot declare. It stores those in
/// registers just below those on the stack, and calls `$with_array` with the path and that array.
macro_rules! with_list {
    ($($name:ident => $with_array:ident;)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() -> c_int {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "pop rax",
                "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp",
                "push rax",
                "call {}@PLT",
                "pop rcx",
                "add rsp, 40",
                "push rcx",
                "ret",
                sym $with_array,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "stp x6, x7, [sp, #-16]!", "stp x4, x5, [sp, #-16]!", "stp x2, x3, [sp, #-16]!",
                "stp x30, x1, [sp, #-16]!",
                "add x1, sp, #8",
                "bl {}",
                "ldr x30, [sp], #64",
                "ret",
                sym $with_array,
            );
        }
    )*};
}

with_list! {
    execl => execv;
    execlp => execvp;
    execle => execute_with_trailing_environment;
}

/// Runs a shell command through `run`. If the program ignores the dump signal, the shell is first told to do the same.
///
/// To ignore it here, as before an `exec`, would lose every request for a dump until `system` returns.
unsafe fn with_shell<T>(command: Path, run: impl FnOnce(Path) -> T) -> T {
    // SAFETY: the command is null or a C string. The block has room for the prefix, the command and its NUL.
    unsafe {
        let plan = super::plan(Target::Path(libc::AT_FDCWD, c"/bin/sh"), Launch::Spawn, Environment::present());
        let _mask = plan.is_some_and(|plan| !plan.keeps_library).then(Unveiled::begin);
        let Some(signal) = handler::signal().filter(|_| handler::program_ignores() && !command.is_null()) else {
            return run(command);
        };
        let prefix = sys::Text::<20>::new(format_args!("trap '' {signal}; "));
        let longer = libc::malloc(prefix.bytes().len() + libc::strlen(command) + 1).cast::<c_char>();
        if longer.is_null() {
            return run(command);
        }
        libc::strcpy(libc::stpcpy(longer, prefix.c_str().as_ptr()), command);
        let result = run(longer);
        libc::free(longer.cast());
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: Path) -> c_int {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        let real = heapstats_interpose::next!(system: fn(Path) -> c_int);
        real.map_or(-1, |real| with_shell(command, |command| real(command)))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: Path, mode: Path) -> Opaque {
    // SAFETY: this is the function's C signature, and the caller's promises are passed on.
    unsafe {
        let real = heapstats_interpose::next!(popen: fn(Path, Path) -> Opaque);
        real.map_or(std::ptr::null_mut(), |real| with_shell(command, |command| real(command, mode)))
    }
}
