//! Where dumps go, held without the heap so that it does not show up in them.

use crate::environment;
use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::time::SystemTime;

/// The folders that a dump needs, and what it keeps there.
#[derive(Clone)]
pub struct Folders {
    pub dumps: FixedPath,
    pub debug: FixedPath,
    /// The file of hints, which is read anew for each dump. It is empty if there is none.
    pub hints: FixedPath,
    /// How many dumps stay, and since when they have been this process's: an earlier one may have had its id.
    pub keep: Option<(NonZeroU32, SystemTime)>,
    /// Whether an image gets the values of its objects.
    pub keeps_values: bool,
}

static INSTALLED: AtomicPtr<Folders> = AtomicPtr::new(std::ptr::null_mut());

impl Folders {
    pub const EMPTY: Self = Self {
        dumps: FixedPath::EMPTY,
        debug: FixedPath::EMPTY,
        hints: FixedPath::EMPTY,
        keep: None,
        keeps_values: false,
    };

    /// The folders that `heapstats run` has named in the environment.
    pub fn from_environment() -> Self {
        let path = |name| environment::variable(name).and_then(FixedPath::new).unwrap_or(FixedPath::EMPTY);
        let keep = environment::parsed(c"HEAPSTATS_KEEP", str::parse).map(|keep| (keep, SystemTime::now()));
        Self {
            dumps: path(c"HEAPSTATS_DIR"),
            debug: path(c"HEAPSTATS_DEBUG_DIR"),
            hints: path(c"HEAPSTATS_HINTS"),
            keep,
            keeps_values: environment::parsed(c"HEAPSTATS_VALUES", environment::parse_switch) == Some(true),
        }
    }

    /// Makes these the folders of dumps by signal and by schedule.
    pub fn install(&'static self) {
        INSTALLED.store(std::ptr::from_ref(self).cast_mut(), SeqCst);
    }

    /// The folders of dumps by signal and by schedule, once there are any.
    pub fn installed() -> Option<&'static Self> {
        // SAFETY: only ever set from a `&'static`.
        unsafe { INSTALLED.load(SeqCst).as_ref() }
    }
}

/// A path in a buffer of its own.
#[derive(Clone)]
pub struct FixedPath {
    length: usize,
    bytes: [u8; 2048],
}

impl FixedPath {
    const EMPTY: Self = Self { length: 0, bytes: [0; 2048] };

    /// Copies `path`, unless it is too long.
    pub fn new(path: &[u8]) -> Option<Self> {
        let mut fixed = Self { length: path.len(), ..Self::EMPTY };
        fixed.bytes.get_mut(..path.len())?.copy_from_slice(path);
        Some(fixed)
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.bytes[..self.length]))
    }
}
