//! What differs between the processors that a program may have run on. Each has a file that defines one [`Abi`].

mod aarch64;
mod wasm32;
mod x86_64;

use super::{Address, Registers, Width};
use std::ops::Range;

/// The processor that the inspected program ran on, which need not be the one that this code runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// x86-64 under Linux.
    X86_64,
    /// 64-bit Arm under Linux.
    Aarch64,
    /// WebAssembly with 32-bit pointers.
    Wasm32,
}

impl Architecture {
    /// The architecture that an ELF header's `e_machine` names, if it is one that can be inspected.
    pub fn of_elf_machine(machine: u16) -> Option<Self> {
        match machine {
            object::elf::EM_X86_64 => Some(Self::X86_64),
            object::elf::EM_AARCH64 => Some(Self::Aarch64),
            _ => None,
        }
    }

    pub(crate) fn abi(self) -> &'static Abi {
        match self {
            Self::X86_64 => &x86_64::ABI,
            Self::Aarch64 => &aarch64::ABI,
            Self::Wasm32 => &wasm32::ABI,
        }
    }
}

/// One architecture's conventions for registers, stacks and thread-locals. Registers are numbered as in DWARF.
pub(crate) struct Abi {
    pub width: Width,
    pub stack_pointer: usize,
    pub frame_pointer: usize,
    pub first_vector: usize,
    pub callee_saved: &'static [usize],
    pub system_call_arguments: [usize; 6],
    /// Whether a call leaves its return address in a register, and not on the stack.
    pub has_link_register: bool,
    /// How far below the stack pointer a leaf function may keep data.
    pub red_zone: u64,
    /// Where the pointer to the table of thread-local blocks is, from the thread pointer.
    pub dtv_offset: u64,
    /// Where glibc's descriptor of a thread has its links in the list of threads. The thread's id follows them.
    pub thread_list_offset: u64,
    /// Whether the thread pointer is the start of that descriptor, which then points at itself. If not, it is the end.
    pub descriptor_follows_thread_pointer: bool,
    /// The addresses of that descriptor, given the thread pointer. It holds the values of `pthread_setspecific`.
    pub thread_descriptor: fn(Address) -> Range<Address>,
    /// Where the executable's own thread-locals start, given the thread pointer and their size and alignment.
    pub main_tls: fn(Address, u64, u64) -> Address,
    /// See [`Registers::from_kernel`].
    pub kernel_registers: fn(&[u64], &[u64], Address) -> Option<Registers>,
    /// The call instruction that some code ends with, if any, given the address after that code.
    pub call_ending_at: fn(&[u8; 8], Address) -> Option<Call>,
    /// The bytes that the function which starts with some code reserves below its saved registers, or 0 if unknown.
    pub reserved_by_prologue: fn(&[u8]) -> u64,
}

/// A call instruction.
#[derive(PartialEq)]
pub(crate) enum Call {
    /// A call of the function at this address.
    Direct(Address),
    /// A call through a register or through memory.
    Indirect,
}
