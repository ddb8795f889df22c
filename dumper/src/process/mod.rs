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
pub mod thread_list;
pub mod tls;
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

/// The registers of a stopped thread.
///
/// A thread that sleeps in a system call may be left alone. Then the kernel tells only its program counter, its stack
/// pointer and the call's arguments, and the other registers are unknown.
#[derive(Clone, Copy, Default)]
pub struct Registers {
    /// The address of the next instruction.
    pub pc: Address,
    /// The lowest address of the stack that is in use, apart from the red zone.
    pub stack_pointer: Address,
    /// The address that the thread's thread-locals are found from. If it is 0, it is looked for in memory.
    pub thread_pointer: Address,
    /// The general registers by DWARF number, each `None` if it is unknown.
    pub general: [Option<u64>; 32],
    /// The vector registers, two words each, if they are known. Compilers move pointers through these too.
    pub vector: Option<[u64; 64]>,
}

impl Registers {
    /// The registers of a thread that sleeps in a system call, as `/proc/<pid>/task/<tid>/syscall` gives them.
    pub fn of_sleeping_thread(stack_pointer: Address, pc: Address, arguments: [u64; 6]) -> Self {
        let mut registers = Self { pc, stack_pointer, ..Self::default() };
        for (number, value) in arch::SYSTEM_CALL_ARGUMENTS.into_iter().zip(arguments) {
            registers.general[number] = Some(value);
        }
        registers
    }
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
