//! System calls and the switch of stacks, on aarch64.

use std::arch::{asm, naked_asm};
use std::ffi::{c_long, c_void};

/// The number by which a seccomp filter knows this processor.
pub const AUDIT_ARCH: u32 = 0xc000_00b7;
/// The number by which an ELF header names this processor.
pub const ELF_MACHINE: u16 = libc::EM_AARCH64;

/// Enters the kernel. An error comes back as its negated number.
///
/// # Safety
/// The arguments must be what the call expects.
#[inline(always)]
pub unsafe fn system_call(number: c_long, arguments: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller's promise. The kernel changes only the register of the result.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number,
            inlateout("x0") arguments[0] as isize => result,
            in("x1") arguments[1], in("x2") arguments[2],
            in("x3") arguments[3], in("x4") arguments[4], in("x5") arguments[5],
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
        "stp x29, x30, [sp, #-16]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        "ret",
        ".cfi_endproc",
    )
}
