//! The System V ABI of x86-64, with glibc.

use super::{Abi, Call};
use crate::process::{Address, Registers, Width};

pub const ABI: Abi = Abi {
    width: Width::Wide,
    stack_pointer: 7,
    frame_pointer: 6,
    first_vector: 17,
    callee_saved: &[3, 6, 12, 13, 14, 15],
    system_call_arguments: [5, 4, 1, 10, 8, 9],
    has_link_register: false,
    red_zone: 128,
    dtv_offset: 8,
    thread_list_offset: 704,
    descriptor_follows_thread_pointer: true,
    thread_descriptor: |thread_pointer| thread_pointer..thread_pointer.saturating_add(2304),
    main_tls: |thread_pointer, size, alignment| thread_pointer.wrapping_sub(size.next_multiple_of(alignment)),
    kernel_registers,
    call_ending_at,
    reserved_by_prologue,
};

/// `saved` is a `user_regs_struct`, which has the thread pointer too. `vectors` is what `fxsave` writes.
fn kernel_registers(saved: &[u64], vectors: &[u64], _tls: Address) -> Option<Registers> {
    const BY_NUMBER: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    let saved: &[u64; 27] = saved.first_chunk()?;
    let general = std::array::from_fn(|number| BY_NUMBER.get(number).map(|&index| saved[index]));
    let vector = vectors.get(20..52).map(|xmm| std::array::from_fn(|index| xmm.get(index).copied().unwrap_or(0)));
    Some(Registers { pc: saved[16], stack_pointer: saved[19], thread_pointer: saved[21], general, vector })
}

fn call_ending_at(code: &[u8; 8], end: Address) -> Option<Call> {
    if let [.., 0xe8, a, b, c, d] = *code {
        return Some(Call::Direct(end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())));
    }
    // `ff /2`, whose operand takes from one to six bytes.
    let is_indirect = |length: &usize| code[8 - length] == 0xff && code[9 - length] >> 3 & 7 == 2;
    [2, 3, 4, 6, 7].iter().any(is_indirect).then_some(Call::Indirect)
}

fn reserved_by_prologue(code: &[u8]) -> u64 {
    let reserved = |instruction: &[u8]| match *instruction {
        // `sub rsp, imm8`, `add rsp, -128` and `sub rsp, imm32`.
        [0x48, 0x83, 0xec, bytes, ..] => Some(bytes.into()),
        [0x48, 0x83, 0xc4, 0x80, ..] => Some(128),
        [0x48, 0x81, 0xec, a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d]).into()),
        _ => None,
    };
    code.windows(7).take(48).find_map(reserved).unwrap_or(0)
}
