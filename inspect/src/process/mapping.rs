//! One range of a program's address space.

use super::Address;
use std::ops::Range;
use std::path::PathBuf;

/// How the paths of shared memory start: anonymous, named, `memfd_create`, System V, POSIX, and huge pages.
const SHARED_MEMORY: [&str; 7] =
    ["/dev/zero", "[anon_shmem:", "/memfd:", "/SYSV", "/dev/shm/", "/dev/hugepages/", "/anon_hugepage"];

/// A range of address space, as `/proc/<pid>/smaps` describes it.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    /// The first address.
    pub start: Address,
    /// The address after the last.
    pub end: Address,
    /// Whether the program may read it now.
    pub readable: bool,
    /// Whether the program may write to it now.
    pub writable: bool,
    /// Whether the program may run it now.
    pub executable: bool,
    /// Whether it is `MAP_SHARED`.
    pub shared: bool,
    /// Where it starts in its file.
    pub offset: u64,
    /// The mapped file, or the kernel's name such as `[stack]`. Empty for most anonymous mappings.
    pub path: PathBuf,
    /// Resident bytes that no file backs, and those that are swapped out.
    pub resident: u64,
    /// All its bytes that are in RAM, with those of a file: the kernel's `Rss`.
    pub rss: u64,
    /// The same, with each page divided among the processes that have it: the kernel's `Pss`.
    pub pss: u64,
    /// Its bytes that are swapped out.
    pub swap: u64,
    /// The kernel's two-letter flags, separated by spaces.
    pub flags: String,
}

impl Mapping {
    /// The addresses that the mapping covers.
    pub fn range(&self) -> Range<Address> {
        self.start..self.end
    }

    /// Whether the kernel lists `flag` among the mapping's `VmFlags`.
    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|found| found == flag)
    }

    /// Whether the mapping is a device's or the kernel's own, where reading could have effects.
    pub fn is_device(&self) -> bool {
        self.has_flag("io") || self.has_flag("pf") || self.name().starts_with(b"[v")
    }

    /// Whether the mapping has a path. Shared memory has one too. That of private huge pages does not count.
    pub fn is_file(&self) -> bool {
        // Not `is_absolute`, which on Windows also wants a drive.
        self.name().starts_with(b"/") && (self.shared || !self.name().starts_with(b"/anon_hugepage"))
    }

    /// Whether the mapping is private memory that no file backs.
    pub fn is_anonymous(&self) -> bool {
        !self.shared && !self.is_file()
    }

    /// Whether the mapping is of memory that processes can share, and that no file on a disk backs.
    pub fn is_shared_memory(&self) -> bool {
        SHARED_MEMORY.iter().any(|start| self.name().starts_with(start.as_bytes()))
    }

    /// Whether the program may have stored a pointer in the mapping, whatever its permissions are now.
    pub fn may_hold_pointers(&self) -> bool {
        let is_written_file = self.writable && self.is_file() && !self.name().starts_with(b"/dev/");
        match self.shared {
            _ if self.is_device() => false,
            true => self.readable && (self.is_shared_memory() || is_written_file),
            false => self.resident > 0 || self.is_anonymous() && self.writable,
        }
    }

    /// The bytes of [`Self::path`].
    pub fn name(&self) -> &[u8] {
        self.path.as_os_str().as_encoded_bytes()
    }
}
