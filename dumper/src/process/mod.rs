//! A stopped program as the capture engine sees it: memory, threads and loaded modules.
//! Every read is checked, since the program may have corrupted anything.

pub mod arch;
mod blocks;
pub mod files;
mod memory;
mod modules;
pub mod procfs;
mod ranges;
mod symbols;
pub mod tls;
pub mod tracee;
pub mod unwind;
pub mod wasm;
mod width;

pub use blocks::{BlockId, Blocks, Rounding};
pub use files::{Elf, Locator};
pub use memory::Memory;
pub use modules::{Module, Modules};
pub use ranges::Ranges;
pub use symbols::{demangle, demangle_type};
pub use width::Width;

use std::ops::Range;

pub type Address = u64;

pub struct Stopped<'a> {
    pub info: heapstats_format::Info,
    pub memory: Memory<'a>,
    pub mappings: Vec<Mapping>,
    pub threads: Vec<Thread>,
    /// Our own memory in the program, which is no root.
    pub ours: Vec<Range<Address>>,
    pub files: Locator,
}

#[derive(Clone, Copy)]
pub struct Registers {
    /// By DWARF register number.
    pub general: [u64; 32],
    pub pc: Address,
    pub thread_pointer: Address,
    /// Compilers move pointers through these too.
    pub vector: [u64; 64],
}

pub struct Thread {
    pub tid: i32,
    /// Ends at the first NUL.
    pub name: [u8; 16],
    /// Missing if the thread did not stop in time.
    pub registers: Option<Registers>,
}

impl Thread {
    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.name).trim_end_matches('\0').into()
    }
}

/// A range of address space, as `/proc/<pid>/smaps` describes it.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub start: Address,
    pub end: Address,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub offset: u64,
    pub path: std::path::PathBuf,
    /// Resident bytes that no file backs, and those that are swapped out.
    pub resident: u64,
    /// The kernel's two-letter flags, separated by spaces.
    pub flags: String,
}

impl Mapping {
    pub fn range(&self) -> Range<Address> {
        self.start..self.end
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|found| found == flag)
    }

    /// Readable, and not a device, where reading could have effects.
    pub fn is_plain_memory(&self) -> bool {
        self.readable && !self.has_flag("io") && !self.has_flag("pf") && !self.name().starts_with(b"[v")
    }

    pub fn is_anonymous(&self) -> bool {
        !self.shared && !self.path.is_absolute()
    }

    pub fn name(&self) -> &[u8] {
        self.path.as_os_str().as_encoded_bytes()
    }
}
