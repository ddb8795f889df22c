//! Makes an error, with its cause, of the three signals by which a full disk or a limit would end the command.
//!
//! A program that is being dumped goes on whenever this process ends, so ending from a handler is safe.

use std::ffi::c_int;

const NO_MEMORY: &str = "heapstats: out of memory. A dump needs about as much again as the program has resident; raise \
                         the limit (ulimit -v, -d), or start the program with `heapstats run`\n";
const NO_PAGE: &str = "heapstats: a mapped file failed: there is no space left on its disk, or it was cut short; choose a \
                       folder with room for -o and TMPDIR, and try again\n";

/// Installs the handlers, for the rest of this process's life.
pub fn report_as_errors() {
    // SAFETY: the handlers make only calls that are safe in one.
    unsafe {
        // A write past `ulimit -f` then fails like any other.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::signal(libc::SIGBUS, on_bus_error as *const () as libc::sighandler_t);
        libc::signal(libc::SIGABRT, on_abort as *const () as libc::sighandler_t);
    }
}

extern "C" fn on_bus_error(_: c_int) {
    fail(NO_PAGE)
}

/// Rust aborts when an allocation fails. After any other abort this returns, and the process dies as it would have.
extern "C" fn on_abort(_: c_int) {
    if std::io::Error::last_os_error().kind() == std::io::ErrorKind::OutOfMemory {
        fail(NO_MEMORY)
    }
}

fn fail(message: &str) -> ! {
    // SAFETY: the pointer and the length are those of the message.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(2)
    }
}
