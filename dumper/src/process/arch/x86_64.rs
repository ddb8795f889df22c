use crate::process::unwind::Call;
use crate::process::{Address, Registers};
use std::ops::Range;

/// Registers are numbered as in DWARF.
pub const STACK_POINTER: usize = 7;
pub const FRAME_POINTER: usize = 6;
pub const FIRST_VECTOR: usize = 17;
pub const CALLEE_SAVED: &[usize] = &[3, 6, 12, 13, 14, 15];
pub const SYSTEM_CALL_ARGUMENTS: [usize; 6] = [5, 4, 1, 10, 8, 9];
/// Where glibc's descriptor of a thread has its links in the list of threads. The thread's id follows them.
pub const THREAD_LIST_OFFSET: u64 = 704;
/// Leaf functions keep data this far below the stack pointer.
pub const RED_ZONE: u64 = 128;
/// Where the pointer to the table of thread-local blocks is, from the thread pointer.
pub const DTV_OFFSET: u64 = 8;

/// The words of `NT_PRSTATUS`'s register set.
pub type KernelRegisters = [u64; 27];
/// The words of `NT_PRFPREG`.
pub type KernelVectors = [u64; 64];

#[inline(always)]
pub fn thread_pointer() -> Address {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer in the first word that it points at.
    unsafe { std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags, pure)) };
    pointer
}

/// glibc's record of a thread, which holds its `pthread_setspecific` values.
pub fn thread_record(thread_pointer: Address) -> Range<Address> {
    thread_pointer..thread_pointer.saturating_add(2304)
}

/// Where the program's own thread-locals are, given their size and alignment.
pub fn main_tls(thread_pointer: Address, size: u64, alignment: u64) -> Address {
    thread_pointer.wrapping_sub(size.next_multiple_of(alignment))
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

/// `_tls` is `NT_ARM_TLS`, which this processor does not need.
pub fn from_kernel(saved: &KernelRegisters, vectors: &KernelVectors, _tls: Address) -> Registers {
    const BY_NUMBER: [usize; 16] = [RAX, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    let mut registers =
        Registers { pc: saved[16], stack_pointer: saved[19], thread_pointer: saved[21], ..Registers::default() };
    registers.general.iter_mut().zip(BY_NUMBER).for_each(|(slot, index)| *slot = Some(saved[index]));
    registers.vector.insert([0; 64])[..32].copy_from_slice(&vectors[XMM]);
    registers
}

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

/// In ELF headers.
pub const MACHINE: u16 = object::elf::EM_X86_64;

/// The call instruction that `code` ends with, if any. `end` is the address after it.
pub fn call_ending_at(code: &[u8; 8], end: Address) -> Option<Call> {
    if let [.., 0xe8, a, b, c, d] = *code {
        return Some(Call::Direct(end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())));
    }
    // `ff /2`, whose operand takes from one to six bytes.
    let is_indirect = |length: &usize| code[8 - length] == 0xff && code[9 - length] >> 3 & 7 == 2;
    [2, 3, 4, 6, 7].iter().any(is_indirect).then_some(Call::Indirect)
}

/// The bytes that the function which starts with `code` reserves below its saved registers, or 0 if unknown.
pub fn reserved_by_prologue(code: &[u8]) -> u64 {
    let reserved = |instruction: &[u8]| match *instruction {
        // `sub rsp, imm8`, `add rsp, -128` and `sub rsp, imm32`.
        [0x48, 0x83, 0xec, bytes, ..] => Some(bytes.into()),
        [0x48, 0x83, 0xc4, 0x80, ..] => Some(128),
        [0x48, 0x81, 0xec, a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d]).into()),
        _ => None,
    };
    code.windows(7).take(48).find_map(reserved).unwrap_or(0)
}
