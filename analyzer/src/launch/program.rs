//! The program that `run` is about to become.

use anyhow::{Result, bail};
use heapstats_dumper::internal::preloadable::{self, Obstacle};
use std::ffi::{CString, OsStr};
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const FROM_OUTSIDE: &str = "or start it as usual and use `heapstats dump PID`";

/// Fails if the loader would ignore the preloaded library; the signal would then end the program.
pub fn check_preloadable(name: &OsStr) -> Result<()> {
    let Some(path) = preloadable::find(&CString::new(name.as_encoded_bytes())?) else { return Ok(()) };
    let Some(obstacle) = preloadable::obstacle(libc::AT_FDCWD, path.c_str()) else { return Ok(()) };
    let advice = match obstacle {
        Obstacle::Privileged => format!(
            "so the loader ignores preloaded libraries; run a copy without those privileges as the user that it needs, \
             {FROM_OUTSIDE}"
        ),
        Obstacle::Static => format!("so nothing can be preloaded into it; link it dynamically, {FROM_OUTSIDE}"),
        Obstacle::ThirtyTwoBit => "and the tracker is 64-bit; build it for 64 bits".into(),
        Obstacle::Musl => "and the tracker needs glibc; build it against glibc".into(),
    };
    bail!("{path} {obstacle}, {advice}")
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

/// Makes the program inherit what it would have without us, and holds the dump signal back until it can be handled.
pub fn prepare_signals(command: &mut std::process::Command, dump_signal: i32) {
    // SAFETY: zeros are an empty set, these calls are async-signal-safe, and ignoring installs no code.
    unsafe {
        command.pre_exec(move || {
            if SIGPIPE_IGNORED.load(Relaxed) {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            }
            let mut held = std::mem::zeroed();
            libc::sigaddset(&mut held, dump_signal);
            libc::sigprocmask(libc::SIG_BLOCK, &held, std::ptr::null_mut());
            Ok(())
        });
    }
}
