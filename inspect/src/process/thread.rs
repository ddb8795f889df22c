//! A stopped thread and its registers.

use super::{Address, Architecture};

/// One thread of a stopped program.
#[derive(Clone)]
pub struct Thread {
    /// The kernel's id of the thread.
    pub tid: i32,
    /// The thread's name, padded with NULs.
    pub name: [u8; 16],
    /// The thread's registers, unless it did not stop in time.
    pub registers: Option<Registers>,
}

impl Thread {
    pub(crate) fn name(&self) -> String {
        String::from_utf8_lossy(&self.name).trim_end_matches('\0').into()
    }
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
    /// Decodes the register sets that Linux gives through ptrace and in a core's notes. It does not allocate.
    ///
    /// `saved` is the words of `NT_PRSTATUS`'s set, `vectors` those of `NT_PRFPREG`, and `tls` is `NT_ARM_TLS`. Returns
    /// `None` if `saved` is too short.
    pub fn from_kernel(architecture: Architecture, saved: &[u64], vectors: &[u64], tls: Address) -> Option<Self> {
        (architecture.abi().kernel_registers)(saved, vectors, tls)
    }

    /// The registers of a thread that sleeps in a system call, as `/proc/<pid>/task/<tid>/syscall` gives them.
    pub fn of_sleeping_thread(
        architecture: Architecture,
        stack_pointer: Address,
        pc: Address,
        arguments: [u64; 6],
    ) -> Self {
        let mut registers = Self { pc, stack_pointer, ..Self::default() };
        for (number, value) in architecture.abi().system_call_arguments.into_iter().zip(arguments) {
            registers.general[number] = Some(value);
        }
        registers
    }
}
