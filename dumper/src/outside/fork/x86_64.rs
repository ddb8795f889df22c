//! The instructions and registers for a system call on x86-64.

use super::Call;
use super::padding::MASK;
use super::tracee::Tracee;
use crate::arch::KernelRegisters;
use heapstats_inspect::Address;

/// Whether a system call leaves all vector registers as they were.
pub const CALLS_KEEP_VECTORS: bool = true;
/// The position of the program counter among [`KernelRegisters`].
pub const PC: usize = 16;
/// The position of a call's result.
pub const RESULT: usize = RAX.0;
const ORIGINAL_RAX: usize = 15;

/// A register's position among [`KernelRegisters`], and its number in instructions.
type Register = (usize, u8);
const RAX: Register = (10, 0);
const RCX: Register = (11, 1);
const R11: Register = (6, 11);
/// `rdi`, `rsi`, `rdx` and `r10`.
const ARGUMENTS: [Register; 4] = [(14, 7), (13, 6), (12, 2), (7, 10)];

const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// Whether a thread with these `registers` has been stopped in a system call.
pub fn is_in_call(_: &Tracee, registers: &KernelRegisters) -> bool {
    registers[ORIGINAL_RAX] as i64 >= 0
}

/// The `registers` with which a thread makes `call` at `entry`.
pub fn for_call(mut registers: KernelRegisters, entry: Address, call: Call) -> KernelRegisters {
    (registers[PC], registers[RAX.0], registers[ORIGINAL_RAX]) = (entry, call.number as u64, u64::MAX);
    ARGUMENTS.iter().zip(call.arguments).for_each(|(register, value)| registers[register.0] = value);
    registers
}

/// Instructions for the padding at `padding`: the call, and then the way back to `saved`. None changes the flags.
///
/// If the call `forks`, the child exits.
pub fn assemble(padding: Address, saved: &KernelRegisters, forks: bool) -> Option<Vec<u8>> {
    // movabs register, value
    let load = |(_, number): Register, value: u64| {
        [&[0x48 | number >> 3, 0xb8 | number & 7], &value.to_le_bytes()[..]].concat()
    };
    let mut saved = *saved;
    // What the kernel does for an interrupted call when no handler runs.
    if let (0.., error @ (-514..=-512 | -516)) = (saved[ORIGINAL_RAX] as i64, saved[RAX.0] as i64) {
        saved[RAX.0] = if error == -516 { libc::SYS_restart_syscall as u64 } else { saved[ORIGINAL_RAX] };
        saved[PC] -= SYSCALL.len() as u64;
    }
    let mut code = SYSCALL.to_vec();
    if forks {
        let exit = [load(RAX, libc::SYS_exit_group as u64), SYSCALL.into()].concat();
        // mov rcx, rax; jrcxz exit; jmp past it
        code.extend([0x48, 0x89, 0xc1, 0xe3, 2, 0xeb, exit.len() as u8]);
        code.extend(exit);
    }
    code.extend(load(RAX, libc::SYS_rt_sigprocmask as u64));
    let arguments = [libc::SIG_SETMASK as u64, padding + MASK, 0, 8];
    code.extend(ARGUMENTS.into_iter().zip(arguments).flat_map(|(register, value)| load(register, value)));
    code.extend(SYSCALL);
    code.extend([RAX, RCX, R11].into_iter().chain(ARGUMENTS).flat_map(|register| load(register, saved[register.0])));
    // jmp [rip]
    code.extend([0xff, 0x25, 0, 0, 0, 0]);
    code.extend(saved[PC].to_le_bytes());
    Some(code)
}
