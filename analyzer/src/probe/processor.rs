//! What a sample from the kernel is like on the processor that this code runs on.

use heapstats_inspect::Registers;

/// Whether a watchpoint reports a write once that is done. On aarch64 it does so before.
pub const REPORTS_AFTER_WRITE: bool = cfg!(target_arch = "x86_64");
/// The number of watchpoints that every such processor has.
pub const WATCHPOINTS: usize = 4;

/// The general registers and the program counter, as the bits of `sample_regs_user`.
pub const REGISTERS: u64 = if cfg!(target_arch = "x86_64") { 0xff_01ff } else { (1 << 33) - 1 };

/// Decodes the `values` of those registers.
pub fn registers(values: &[u64]) -> Option<Registers> {
    /// The position among the values of each register of x86-64, by its DWARF number.
    const BY_NUMBER: [usize; 16] = [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16];
    let is_x86 = cfg!(target_arch = "x86_64");
    let position = |number| if is_x86 { BY_NUMBER.get(number).copied() } else { Some(number) };
    let [stack_pointer, pc] = if is_x86 { [7, 8] } else { [31, 32] }.map(|at| values.get(at).copied());
    let general = std::array::from_fn(|number| values.get(position(number)?).copied());
    Some(Registers { pc: pc?, stack_pointer: stack_pointer?, thread_pointer: 0, general, vector: Some([0; 64]) })
}

/// Whether `code` starts with an instruction that copies or fills a range of memory: `rep movs` or `rep stos`, of any width.
pub fn is_string_instruction(code: [u8; 4]) -> bool {
    let after_prefix = if code[1] & 0xf0 == 0x40 { code[2] } else { code[1] };
    cfg!(target_arch = "x86_64") && code[0] == 0xf3 && matches!(after_prefix, 0xa4 | 0xa5 | 0xaa | 0xab)
}
