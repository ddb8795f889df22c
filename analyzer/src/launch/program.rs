//! The program that `run` is about to become.

use anyhow::{Result, bail};
use heapstats_dumper::internal::preloadable::{self, Obstacle};
use heapstats_dumper::internal::{Alias, handler::first_word, sys};
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The file that running `name` would execute.
pub fn find(name: &OsStr) -> Option<PathBuf> {
    let path = preloadable::find(&CString::new(name.as_encoded_bytes()).ok()?)?;
    Some(OsStr::from_bytes(path.c_str().to_bytes()).into())
}

/// Whether our library can be preloaded into the program at `path`. If not, it is dumped from outside.
///
/// It fails if that would not work either; the signal would then end the program.
pub fn is_preloadable(path: &Path) -> Result<bool> {
    let Some(obstacle) = preloadable::obstacle(libc::AT_FDCWD, &CString::new(path.as_os_str().as_bytes())?) else {
        return Ok(true);
    };
    let advice = match obstacle {
        _ if obstacle.allows_stand_in() => return Ok(false),
        Obstacle::Privileged => {
            "so the loader ignores preloaded libraries; run a copy without those privileges as the user that it needs, \
             or start it as usual and use `heapstats dump PID`"
        }
        _ => "and the tracker is 64-bit; build it for 64 bits",
    };
    bail!("{} {obstacle}, {advice}", path.display())
}

/// Whether SIGPIPE was ignored when we were started, as systemd has it. Rust's runtime forgets that.
static SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn remember() {
        // SAFETY: zeros are a valid `sigaction`, and a null new action only reads the current one.
        let current = unsafe {
            let mut current: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut current);
            current
        };
        SIGPIPE_IGNORED.store(current.sa_sigaction == libc::SIG_IGN, Relaxed);
    }
    remember
};

/// Makes the program ignore SIGPIPE if it would have without us.
pub fn keep_sigpipe(command: &mut Command) {
    if SIGPIPE_IGNORED.load(Relaxed) {
        // SAFETY: the call is async-signal-safe, and ignoring installs no code.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                Ok(())
            });
        }
    }
}

/// Makes the program inherit what it would have without us, in the form that the preload library keeps it in: the dump
/// signal is blocked, and its alias is if the signal was.
pub fn prepare_signals(command: &mut Command, dump_signal: i32) {
    keep_sigpipe(command);
    // SAFETY: zeros are an empty set, and these calls are async-signal-safe.
    unsafe {
        command.pre_exec(move || {
            // Through libc, since an outer `heapstats run` may have preloaded its library into this process.
            let mut inherited = std::mem::zeroed();
            libc::sigprocmask(libc::SIG_BLOCK, std::ptr::null(), &mut inherited);
            let mask = Alias::of(dump_signal).renamed(*first_word(&mut inherited));
            sys::set_signal_mask(libc::SIG_SETMASK, mask | sys::signal_bit(dump_signal));
            Ok(())
        });
    }
}
