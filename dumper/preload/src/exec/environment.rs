//! The environment that an `exec` passes on, and mended copies of it on the stack.

use crate::own_library;
use heapstats_dumper::internal::{PRELOAD_PREFIX, preloadable, sandbox, sys};
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

const PRELOAD: &[u8] = b"LD_PRELOAD=";
/// An environment that is larger than these is passed on as it is.
const MOST_ENTRIES: usize = 1024;
const LONGEST_PRELOAD: usize = 2048;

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

fn settings() -> impl Iterator<Item = &'static CStr> {
    let entries = SETTINGS.get().map_or(&[][..], sys::Text::bytes).split_inclusive(|&byte| byte == 0);
    entries.filter_map(|entry| CStr::from_bytes_with_nul(entry).ok())
}

/// Whether this library can be put back into `given`. After a `chroot` its file may be out of reach.
pub fn can_restore(given: Environment) -> bool {
    let preload_length = PRELOAD.len() + own_library::path().count_bytes() + given.preload().len() + 2;
    let fits = given.entries().count() + settings().count() + 3 <= MOST_ENTRIES && preload_length < LONGEST_PRELOAD;
    fits && sys::RawFile::open_at(libc::AT_FDCWD, own_library::path()).is_ok()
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
}

impl Changes {
    pub const NONE: Self = Self { restore: false, drop_library: false, forbid_dumps: false };
}

/// A list of `NAME=value` strings that ends with a null pointer, as `execve` takes it. Null is an empty one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Environment(*const *const c_char);

impl Environment {
    /// The calling process's own.
    pub fn present() -> Self {
        unsafe extern "C" {
            static environ: *const *const c_char;
        }
        // SAFETY: reads the variable just as `execv` would.
        Self(unsafe { environ })
    }

    fn entries<'a>(self) -> impl Iterator<Item = &'a CStr> {
        // SAFETY: the list comes from libc or from a caller of `exec`, and is used only during that call.
        (0..).map_while(move |index| unsafe {
            Some(CStr::from_ptr(self.0.as_ref().and_then(|_| self.0.add(index).read().as_ref())?))
        })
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

    fn missing_settings(self) -> impl Iterator<Item = &'static CStr> {
        fn name(entry: &CStr) -> Option<&[u8]> {
            entry.to_bytes().split(|&byte| byte == b'=').next()
        }
        settings().filter(move |setting| self.entries().all(|entry| name(entry) != name(setting)))
    }

    /// Whether it lacks this library, or a setting that the first process started with.
    pub fn lacks_something(self) -> bool {
        !self.has_library() || self.missing_settings().next().is_some()
    }

    /// Calls `execute` with a changed copy.
    #[inline(never)]
    pub fn changed(self, changes: Changes, execute: &dyn Fn(Self) -> c_int) -> c_int {
        let ours = (changes.restore && !self.has_library()).then(|| own_library::path().to_bytes());
        let kept = self.libraries().filter(|library| !(changes.drop_library && is_ours(library)));
        let mut preload = sys::Text::<LONGEST_PRELOAD>::join(&[PRELOAD]);
        for (index, library) in ours.into_iter().chain(kept).enumerate() {
            preload.push(if index == 0 { b"" } else { b":" });
            preload.push(library);
        }
        // First, because `getenv` takes the first.
        let refusal = changes.forbid_dumps.then_some(sandbox::INHERITED);
        let others = self.entries().filter(|entry| !entry.to_bytes().starts_with(PRELOAD));
        let restored = self.missing_settings().filter(|_| changes.restore).map(|setting| setting as &CStr);
        let new_preload = Some(preload.c_str()).filter(|entry| entry.to_bytes() != PRELOAD);
        let mut entries = refusal.into_iter().chain(others).chain(restored).chain(new_preload);
        let mut copy = [std::ptr::null(); MOST_ENTRIES];
        copy[..MOST_ENTRIES - 1].iter_mut().zip(&mut entries).for_each(|(slot, entry)| *slot = entry.as_ptr());
        let is_whole = entries.next().is_none() && preload.bytes().len() < LONGEST_PRELOAD - 1;
        execute(if is_whole { Self(copy.as_ptr()) } else { self })
    }
}

fn is_ours(library: &[u8]) -> bool {
    library == own_library::path().to_bytes() || preloadable::base_name(library).starts_with(PRELOAD_PREFIX.as_bytes())
}
