//! System calls and the switch of stacks, on x86-64.

use std::arch::{asm, naked_asm};
use std::ffi::{c_long, c_void};

/// The number by which a seccomp filter knows this processor.
pub const AUDIT_ARCH: u32 = 0xc000_003e;
/// The number by which an ELF header names this processor.
pub const ELF_MACHINE: u16 = libc::EM_X86_64;

/// Enters the kernel. An error comes back as its negated number.
///
/// # Safety
/// The arguments must be what the call expects.
#[inline(always)]
pub unsafe fn system_call(number: c_long, arguments: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller's promise. The kernel changes only the three registers that are named as outputs.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Calls `function(argument)` on the stack that ends at `top`.
///
/// # Safety
/// The stack must be unused, large enough, and aligned to 16 bytes.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(argument: *mut c_void, function: extern "C" fn(*mut c_void), top: *mut u8) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}
