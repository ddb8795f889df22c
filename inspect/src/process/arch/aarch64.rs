//! The procedure call standard of 64-bit Arm, with glibc.

use super::{Abi, Call};
use crate::process::{Address, Registers, Width};

pub const ABI: Abi = Abi {
    width: Width::Wide,
    stack_pointer: 31,
    frame_pointer: 29,
    first_vector: 64,
    callee_saved: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29],
    system_call_arguments: [0, 1, 2, 3, 4, 5],
    has_link_register: true,
    red_zone: 0,
    dtv_offset: 0,
    thread_list_offset: 192,
    descriptor_follows_thread_pointer: false,
    thread_descriptor: |thread_pointer| thread_pointer.saturating_sub(1856)..thread_pointer.saturating_add(16),
    main_tls: |thread_pointer, _, alignment| thread_pointer.wrapping_add(16u64.next_multiple_of(alignment)),
    kernel_registers,
    call_ending_at,
    reserved_by_prologue: |_| 0,
};

/// `saved` is a `user_pt_regs`, and `vectors` a `user_fpsimd_state`.
fn kernel_registers(saved: &[u64], vectors: &[u64], tls: Address) -> Option<Registers> {
    let saved: &[u64; 34] = saved.first_chunk()?;
    let general = std::array::from_fn(|number| Some(saved[number]));
    let vector = vectors.first_chunk().copied();
    Some(Registers { pc: saved[32], stack_pointer: saved[31], thread_pointer: tls, general, vector })
}

fn call_ending_at(code: &[u8; 8], end: Address) -> Option<Call> {
    let instruction = u32::from_le_bytes([code[4], code[5], code[6], code[7]]);
    if instruction >> 26 == 0b10_0101 {
        // `bl`, with a signed distance of 26 bits that counts instructions.
        let distance = i64::from((instruction << 6) as i32 >> 4);
        return Some(Call::Direct(end.wrapping_sub(4).wrapping_add_signed(distance)));
    }
    // `blr`.
    (instruction & 0xffff_fc1f == 0xd63f_0000).then_some(Call::Indirect)
}
