//! The registers of aarch64, as the kernel saves them for a signal handler and for ptrace.

use heapstats_inspect::{Address, Architecture, Registers};

/// The processor that this code runs on.
pub const NATIVE: Architecture = Architecture::Aarch64;

/// The words of `NT_PRSTATUS`'s register set.
pub type KernelRegisters = [u64; 34];
/// The words of `NT_PRFPREG`.
pub type KernelVectors = [u64; 66];

/// The words at the thread pointer that all threads must agree on. Here glibc keeps its secrets in variables instead.
pub const COMMON_THREAD_WORDS: &[usize] = &[];

/// The address from which the calling thread's thread-locals are found.
#[inline(always)]
pub fn thread_pointer() -> Address {
    let pointer;
    // SAFETY: reads a register.
    unsafe { std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags, pure)) };
    pointer
}

/// The registers of the function that this one is inlined into.
#[inline(always)]
pub fn frame_registers() -> super::FrameRegisters {
    let (pc, stack_pointer, frame_pointer);
    // SAFETY: reads registers. Without `nostack`, the function has set up its frame by then.
    unsafe {
        std::arch::asm!("mov x9, x29", "mov x10, sp", "adr x11, .", out("x9") frame_pointer, out("x10") stack_pointer, out("x11") pc, options(nomem, preserves_flags))
    };
    super::FrameRegisters { pc, stack_pointer, frame_pointer }
}

/// The registers of the thread that a signal interrupted.
pub fn from_context(context: &libc::ucontext_t, thread_pointer: Address) -> Registers {
    /// The first record after the general registers holds the vector ones, behind a header of 16 bytes.
    const VECTORS: usize = 288 + 16;
    let saved = &context.uc_mcontext;
    // SAFETY: the context has 4 KiB of records there.
    let vector = unsafe { std::ptr::from_ref(saved).byte_add(VECTORS).cast::<[u64; 64]>().read() };
    let general = std::array::from_fn(|number| saved.regs.get(number).copied());
    Registers { pc: saved.pc, stack_pointer: saved.sp, thread_pointer, general, vector: Some(vector) }
}

/// Restarts no call, and returns false: the kernel has overwritten its first argument by the time that the thread stops.
pub fn restart_interrupted_call(_: &mut KernelRegisters) -> bool {
    false
}

/// What a handler returns to when libc did not install it.
#[unsafe(naked)]
pub extern "C" fn return_from_signal() {
    std::arch::naked_asm!("mov x8, #139", "svc #0")
}
