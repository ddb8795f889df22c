//! The registers of x86-64, as the kernel saves them for a signal handler and for ptrace.

use heapstats_inspect::{Address, Architecture, Registers};
use std::ops::Range;

/// The processor that this code runs on.
pub const NATIVE: Architecture = Architecture::X86_64;

/// The words of `NT_PRSTATUS`'s register set.
pub type KernelRegisters = [u64; 27];
/// The words of `NT_PRFPREG`.
pub type KernelVectors = [u64; 64];

/// The words at the thread pointer that all threads must agree on: the stack's canary, and the key of glibc's mangled
/// pointers. Before glibc 2.31 even `clock_gettime` calls through one.
pub const COMMON_THREAD_WORDS: &[usize] = &[5, 6];

/// The address from which the calling thread's thread-locals are found.
#[inline(always)]
pub fn thread_pointer() -> Address {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer in the first word that it points at.
    unsafe { std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags, pure)) };
    pointer
}

/// The registers of the function that this one is inlined into.
#[inline(always)]
pub fn frame_registers() -> super::FrameRegisters {
    let (pc, stack_pointer, frame_pointer);
    // SAFETY: reads registers. Without `nostack`, the function has set up its frame by then.
    unsafe {
        std::arch::asm!("mov rax, rbp", "mov rcx, rsp", "lea rdx, [rip]", out("rax") frame_pointer, out("rcx") stack_pointer, out("rdx") pc, options(nomem, preserves_flags))
    };
    super::FrameRegisters { pc, stack_pointer, frame_pointer }
}

/// The registers of the thread that a signal interrupted.
pub fn from_context(context: &libc::ucontext_t, thread_pointer: Address) -> Registers {
    use libc::*;
    let saved = &context.uc_mcontext.gregs;
    let mut registers = Registers {
        pc: saved[REG_RIP as usize] as u64,
        stack_pointer: saved[REG_RSP as usize] as u64,
        thread_pointer,
        ..Registers::default()
    };
    let by_number =
        [REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP].into_iter().chain(REG_R8..=REG_R15);
    registers.general.iter_mut().zip(by_number).for_each(|(slot, index)| *slot = Some(saved[index as usize] as u64));
    // SAFETY: the kernel leaves null here, or a pointer to the 512 bytes that `fxsave` writes.
    if let Some(vectors) = unsafe { context.uc_mcontext.fpregs.cast::<KernelVectors>().as_ref() } {
        registers.vector.insert([0; 64])[..32].copy_from_slice(&vectors[XMM]);
    }
    registers
}

const XMM: Range<usize> = 20..52;
const RAX: usize = 10;
const ORIGINAL_RAX: usize = 15;

/// `epoll_wait` and a few others fail with `EINTR` after any stop. Asks the kernel to restart them instead, unless
/// a handler runs. Returns whether that changed `saved`.
pub fn restart_interrupted_call(saved: &mut KernelRegisters) -> bool {
    const RESTART_UNLESS_HANDLED: i64 = -514;
    let call = saved[ORIGINAL_RAX] as i64;
    let interrupted = call >= 0 && call != libc::SYS_close && saved[RAX] as i64 == -i64::from(libc::EINTR);
    if interrupted {
        saved[RAX] = RESTART_UNLESS_HANDLED as u64;
    }
    interrupted
}

/// What a handler returns to when libc did not install it.
#[unsafe(naked)]
pub extern "C" fn return_from_signal() {
    std::arch::naked_asm!("mov rax, 15", "syscall")
}
