use crate::process::unwind::Call;
use crate::process::{Address, Registers};
use std::ops::Range;

pub const STACK_POINTER: usize = 31;
pub const FRAME_POINTER: usize = 29;
pub const FIRST_VECTOR: usize = 64;
pub const CALLEE_SAVED: &[usize] = &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29];
pub const SYSTEM_CALL_ARGUMENTS: [usize; 6] = [0, 1, 2, 3, 4, 5];
pub const THREAD_LIST_OFFSET: u64 = 192;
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
    let general = std::array::from_fn(|number| saved.regs.get(number).copied());
    Registers { pc: saved.pc, stack_pointer: saved.sp, thread_pointer, general, vector: Some(vector) }
}

pub fn from_kernel(saved: &KernelRegisters, vectors: &KernelVectors, tls: Address) -> Registers {
    let general = std::array::from_fn(|number| Some(saved[number]));
    let vector = vectors.first_chunk().copied();
    Registers { pc: saved[32], stack_pointer: saved[STACK_POINTER], thread_pointer: tls, general, vector }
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

/// The call instruction that `code` ends with, if any. `end` is the address after it.
pub fn call_ending_at(code: &[u8; 8], end: Address) -> Option<Call> {
    let instruction = u32::from_le_bytes([code[4], code[5], code[6], code[7]]);
    if instruction >> 26 == 0b10_0101 {
        // `bl`, with a signed distance of 26 bits that counts instructions.
        let distance = i64::from((instruction << 6) as i32 >> 4);
        return Some(Call::Direct(end.wrapping_sub(4).wrapping_add_signed(distance)));
    }
    // `blr`.
    (instruction & 0xffff_fc1f == 0xd63f_0000).then_some(Call::Indirect)
}

/// The bytes that the function which starts with `code` reserves below its saved registers, or 0 if unknown.
pub fn reserved_by_prologue(_code: &[u8]) -> u64 {
    0
}
