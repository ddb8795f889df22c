//! The environment that an `exec` passes on, and mended copies of it.

use super::list::List;
use crate::own_library;
use heapstats_dumper::internal::{HIDDEN_PREFIX, PRELOAD_PREFIX, preloadable, sandbox, sys};
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

const PRELOAD: &[u8] = b"LD_PRELOAD=";
/// An environment whose variables for the loader take more bytes than this is passed on as it is.
const LOADER_BYTES: usize = 4096;

/// The `HEAPSTATS_` entries that the first process started with, each followed by a NUL.
/// They are copied, since servers write their titles over the originals.
static SETTINGS: OnceLock<sys::Text<6144>> = OnceLock::new();

/// Keeps a copy of the `HEAPSTATS_` variables, if this is the process that `heapstats run` started.
pub fn remember(is_first_process: bool) {
    if is_first_process {
        SETTINGS.get_or_init(|| {
            let mut settings = sys::Text::join(&[]);
            let entries = Environment::present().entries().map(CStr::to_bytes_with_nul);
            entries.filter(|entry| entry.starts_with(b"HEAPSTATS_")).for_each(|entry| settings.push(entry));
            settings
        });
    }
}

fn settings<'a>() -> impl Iterator<Item = &'a CStr> + Clone {
    strings(SETTINGS.get().map_or(&[][..], sys::Text::bytes))
}

/// The strings in `bytes`, each of which is followed by a NUL.
fn strings(bytes: &[u8]) -> impl Iterator<Item = &CStr> + Clone {
    bytes.split_inclusive(|&byte| byte == 0).filter_map(|entry| CStr::from_bytes_with_nul(entry).ok())
}

/// Whether this library can be put back into `given`. After a `chroot` its file may be out of reach.
pub fn can_restore(given: Environment) -> bool {
    let preload_length = PRELOAD.len() + own_library::path().count_bytes() + given.preload().len() + 2;
    preload_length < LOADER_BYTES - 1 && sys::RawFile::open_at(libc::AT_FDCWD, own_library::path()).is_ok()
}

/// What to change in an environment.
#[derive(Clone, Copy, PartialEq)]
pub struct Changes {
    /// Put back this library, and each setting that is missing.
    pub restore: bool,
    /// Take out this library, which the new program cannot load or cannot bear.
    pub drop_library: bool,
    /// Tell the new program that it inherits a seccomp filter that forbids dumps.
    pub forbid_dumps: bool,
    /// Rename the variables for the loader, since the `heapstats` command comes first. It gives them their names back.
    pub hide_from_loader: bool,
}

impl Changes {
    pub const NONE: Self = Self { restore: false, drop_library: false, forbid_dumps: false, hide_from_loader: false };
}

/// A list of `NAME=value` strings, as `execve` takes it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Environment(List);

impl Environment {
    /// The calling process's own.
    pub fn present() -> Self {
        unsafe extern "C" {
            static environ: *const *const c_char;
        }
        // SAFETY: reads the variable just as `execv` would.
        Self(List(unsafe { environ }))
    }

    /// Its `NAME=value` strings.
    pub fn entries<'a>(self) -> impl Iterator<Item = &'a CStr> + Clone {
        self.0.entries()
    }

    /// The value of `LD_PRELOAD`. The loader takes the last.
    fn preload<'a>(self) -> &'a [u8] {
        self.entries().filter_map(|entry| entry.to_bytes().strip_prefix(PRELOAD)).last().unwrap_or_default()
    }

    fn libraries<'a>(self) -> impl Iterator<Item = &'a [u8]> {
        self.preload().split(|byte| b" :".contains(byte)).filter(|library| !library.is_empty())
    }

    /// Whether it preloads this library, or another build of it.
    pub fn has_library(self) -> bool {
        self.libraries().any(is_ours)
    }

    fn missing_settings<'a>(self) -> impl Iterator<Item = &'a CStr> + Clone {
        fn name(entry: &CStr) -> Option<&[u8]> {
            entry.to_bytes().split(|&byte| byte == b'=').next()
        }
        settings().filter(move |setting| self.entries().all(|entry| name(entry) != name(setting)))
    }

    /// Whether it lacks this library, or a setting that the first process started with.
    pub fn lacks_something(self) -> bool {
        !self.has_library() || self.missing_settings().next().is_some()
    }

    /// Calls `execute` with a changed copy, if there is room for one.
    #[inline(never)]
    pub fn changed(self, changes: Changes, execute: &dyn Fn(Self) -> Option<c_int>) -> Option<c_int> {
        let prefix = if changes.hide_from_loader { HIDDEN_PREFIX.as_bytes() } else { b"" };
        let is_rewritten =
            |entry: &CStr| entry.to_bytes().starts_with(if prefix.is_empty() { PRELOAD } else { b"LD_" });
        let mut rewritten = sys::Text::<LOADER_BYTES>::join(&[]);
        for entry in self.entries().filter(|entry| is_rewritten(entry) && !entry.to_bytes().starts_with(PRELOAD)) {
            [prefix, entry.to_bytes_with_nul()].into_iter().for_each(|part| rewritten.push(part));
        }
        let ours = (changes.restore && !self.has_library()).then(|| own_library::path().to_bytes());
        let libraries = ours.into_iter().chain(self.libraries());
        let mut before = [prefix, PRELOAD];
        for library in libraries.filter(|library| !(changes.drop_library && is_ours(library))) {
            before.into_iter().chain([library]).for_each(|part| rewritten.push(part));
            before = [b"", b":"];
        }
        rewritten.push(if before[1] == PRELOAD { b"" } else { b"\0" });
        if rewritten.bytes().len() >= LOADER_BYTES - 1 {
            return None;
        }
        // First, because `getenv` takes the first.
        let refusal = changes.forbid_dumps.then_some(sandbox::INHERITED);
        let others = self.entries().filter(|entry| !is_rewritten(entry));
        let restored = self.missing_settings().filter(|_| changes.restore);
        let entries = refusal.into_iter().chain(others).chain(restored).chain(strings(rewritten.bytes()));
        List::with(entries, |list| execute(Self(list)))?
    }
}

fn is_ours(library: &[u8]) -> bool {
    library == own_library::path().to_bytes() || preloadable::base_name(library).starts_with(PRELOAD_PREFIX.as_bytes())
}
