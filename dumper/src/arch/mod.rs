//! The registers and the thread pointer of the processor that this code runs on. Each processor's file defines the same
//! names.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;

pub use native::*;

/// The registers from which the callers of a running function are found.
#[derive(Clone, Copy)]
pub struct FrameRegisters {
    /// The address after some instruction of the function.
    pub pc: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
}

mod stacks;
mod thread_words;
pub use stacks::{is_in_thread_stack, note_if_first_thread, top_of_first_stack};
pub use thread_words::{THREAD_WORDS, thread_words};
