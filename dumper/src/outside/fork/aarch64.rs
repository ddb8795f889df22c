//! The instructions and registers for a system call on aarch64.

use super::Call;
use super::padding::{MASK, entry};
use super::tracee::Tracee;
use crate::arch::KernelRegisters;
use heapstats_inspect::Address;

/// Whether a system call leaves all vector registers as they were. It clears the wide part of SVE's.
pub const CALLS_KEEP_VECTORS: bool = false;
/// The position of the program counter among [`KernelRegisters`].
pub const PC: usize = 32;
/// The position of a call's result.
pub const RESULT: usize = 0;
const NUMBER: usize = 8;

const SVC: u32 = 0xd400_0001;

/// Whether `thread` is at a system call, to which the kernel winds an interrupted one back, or just after one.
pub fn is_in_call(thread: &Tracee, registers: &KernelRegisters) -> bool {
    thread.word(registers[PC].wrapping_sub(4)).is_ok_and(|pair| pair as u32 == SVC || (pair >> 32) as u32 == SVC)
}

/// The `registers` with which a thread makes `call` at `entry`.
pub fn for_call(mut registers: KernelRegisters, entry: Address, call: Call) -> KernelRegisters {
    (registers[PC], registers[NUMBER]) = (entry, call.number as u64);
    registers[..4].copy_from_slice(&call.arguments);
    registers
}

/// Instructions for the padding at `padding`: the call, and then the way back to `saved`. None changes the flags.
///
/// If the call `forks`, the child exits. There are none if the way back is too far for a branch.
pub fn assemble(padding: Address, saved: &KernelRegisters, forks: bool) -> Option<Vec<u8>> {
    // movz, and three times movk
    let load = |register: usize, value: u64| {
        let part = move |index: u32| index << 21 | u32::from((value >> (16 * index)) as u16) << 5 | register as u32;
        (0..4).map(move |index| part(index) | if index == 0 { 0xd280_0000 } else { 0xf280_0000 })
    };
    let mut code = vec![SVC];
    if forks {
        // cbnz x0, past the exit
        code.push(0xb500_0000 | 6 << 5);
        code.extend(load(NUMBER, libc::SYS_exit_group as u64).chain([SVC]));
    }
    let arguments = [libc::SIG_SETMASK as u64, padding + MASK, 0, 8];
    code.extend(arguments.into_iter().enumerate().flat_map(|(register, value)| load(register, value)));
    code.extend(load(NUMBER, libc::SYS_rt_sigprocmask as u64).chain([SVC]));
    code.extend([0, 1, 2, 3, NUMBER].into_iter().flat_map(|register| load(register, saved[register])));
    let distance = saved[PC].wrapping_sub(entry(padding) + 4 * code.len() as u64) as i64 / 4;
    // b
    code.push(0x1400_0000 | distance as u32 & 0x03ff_ffff);
    (-(1 << 25)..1 << 25).contains(&distance).then(|| code.into_iter().flat_map(u32::to_le_bytes).collect())
}
