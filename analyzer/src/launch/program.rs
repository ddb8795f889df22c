//! The program that `run` is about to become.

use anyhow::{Result, bail};
use object::{Object, ObjectSection};
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const LINK_INSTEAD: &str = "or start it as usual and use `heapstats dump PID`";

/// Fails if the loader would ignore the preloaded library; the signal would then end the program.
pub fn check_preloadable(name: &OsStr) -> Result<()> {
    let Some(path) = find(name) else { return Ok(()) };
    let (shown, found) = (path.display(), path.metadata()?);
    let Ok(us) = Path::new("/proc/self").metadata() else { return Ok(()) };
    let changes_user = found.mode() & libc::S_ISUID != 0 && found.uid() != us.uid();
    let changes_group = found.mode() & libc::S_ISGID != 0 && found.gid() != us.gid();
    if changes_user || changes_group || us.uid() != 0 && has_capabilities(&path) {
        bail!(
            "{shown} is setuid, setgid or has file capabilities, so the loader ignores preloaded libraries; run a copy \
             without those privileges as the user that it needs, {LINK_INSTEAD}"
        );
    }
    let Ok(file) = std::fs::File::open(&path) else { return Ok(()) };
    let cache = object::ReadCache::new(file);
    // Anything else, such as a script, is for the kernel to judge.
    let Ok(elf) = object::File::parse(&cache) else { return Ok(()) };
    let is_loader = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"));
    match elf.section_by_name(".interp").and_then(|section| section.data().ok()) {
        _ if !elf.is_64() => bail!("{shown} is a 32-bit program, and the tracker is 64-bit; build it for 64 bits"),
        None if elf.sections().count() > 1 && !is_loader => {
            bail!(
                "{shown} is statically linked, so nothing can be preloaded into it; link it dynamically, {LINK_INSTEAD}"
            )
        }
        Some(loader) if memchr::memmem::find(loader, b"ld-musl").is_some() => {
            bail!("{shown} uses musl, and the tracker needs glibc; build it against glibc")
        }
        _ => Ok(()),
    }
}

fn find(name: &OsStr) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(name.into()).filter(runnable);
    }
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(runnable)
}

fn has_capabilities(path: &Path) -> bool {
    let Ok(path) = std::ffi::CString::new(path.as_os_str().as_encoded_bytes()) else { return false };
    // SAFETY: both strings end in NUL, and a size of 0 asks for the length alone.
    unsafe { libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0) > 0 }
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
