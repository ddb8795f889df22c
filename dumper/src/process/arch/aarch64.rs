use crate::process::{Address, Registers};
use std::ops::Range;

pub const STACK_POINTER: usize = 31;
pub const FRAME_POINTER: usize = 29;
pub const FIRST_VECTOR: usize = 64;
pub const CALLEE_SAVED: &[usize] = &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29];
pub const RED_ZONE: u64 = 0;
pub const DTV_OFFSET: u64 = 0;

pub type KernelRegisters = [u64; 34];
pub type KernelVectors = [u64; 66];

#[inline(always)]
pub fn thread_pointer() -> Address {
    let pointer;
    // SAFETY: reads a register.
    unsafe { std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags, pure)) };
    pointer
}

pub fn thread_record(thread_pointer: Address) -> Range<Address> {
    thread_pointer.saturating_sub(1856)..thread_pointer.saturating_add(16)
}

pub fn main_tls(thread_pointer: Address, _size: u64, alignment: u64) -> Address {
    thread_pointer.wrapping_add(16u64.next_multiple_of(alignment))
}

pub fn from_context(context: &libc::ucontext_t, thread_pointer: Address) -> Registers {
    /// The first record after the general registers holds the vector ones, behind a header of 16 bytes.
    const VECTORS: usize = 288 + 16;
    let saved = &context.uc_mcontext;
    // SAFETY: the context has 4 KiB of records there.
    let vector = unsafe { std::ptr::from_ref(saved).byte_add(VECTORS).cast::<[u64; 64]>().read() };
    let general = std::array::from_fn(|number| saved.regs.get(number).copied().unwrap_or(saved.sp));
    Registers { general, pc: saved.pc, thread_pointer, vector }
}

pub fn from_kernel(saved: &KernelRegisters, vectors: &KernelVectors, tls: Address) -> Registers {
    let (general, vector) = (std::array::from_fn(|number| saved[number]), std::array::from_fn(|word| vectors[word]));
    Registers { general, pc: saved[32], thread_pointer: tls, vector }
}

/// Here the kernel has overwritten the call's first argument by the time that the thread stops.
pub fn restart_interrupted_call(_: &mut KernelRegisters) -> bool {
    false
}

#[unsafe(naked)]
pub extern "C" fn return_from_signal() {
    std::arch::naked_asm!("mov x8, #139", "svc #0")
}

/// In ELF headers.
pub const MACHINE: u16 = object::elf::EM_AARCH64;
