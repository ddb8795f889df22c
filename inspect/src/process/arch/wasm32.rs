//! WebAssembly, which shows no registers and has no thread descriptors. Only the width of its pointers matters.

use super::Abi;
use crate::process::Width;

pub const ABI: Abi = Abi {
    width: Width::Narrow,
    stack_pointer: 0,
    frame_pointer: 0,
    first_vector: 0,
    callee_saved: &[],
    system_call_arguments: [0; 6],
    has_link_register: false,
    red_zone: 0,
    dtv_offset: 0,
    thread_list_offset: 0,
    descriptor_follows_thread_pointer: false,
    thread_descriptor: |_| 0..0,
    main_tls: |_, _, _| 0,
    kernel_registers: |_, _, _| None,
    call_ending_at: |_, _| None,
    reserved_by_prologue: |_| 0,
};
