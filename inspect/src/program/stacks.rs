//! The live part of each thread's stack.

use crate::allocators::{Heap, Survey};
use crate::process::unwind::{self, Frame};
use crate::process::{Address, Mapping, Process, Registers, Thread};
use heapstats_format::facts::{self, ThreadId};
use std::ops::Range;

/// The stack of one thread whose registers are known.
pub struct Stack {
    /// The thread's position among the stacks, which is also its position in the image.
    pub id: ThreadId,
    pub thread: facts::Thread,
    pub registers: Registers,
    /// The part from the stack pointer up. It is all of the stack if the thread is running on another one.
    pub live: Range<Address>,
    /// The part below, which is full of the words of calls that have returned.
    pub dead: Range<Address>,
    /// The calls in progress, innermost first.
    pub frames: Vec<Frame>,
}

impl Stack {
    /// The stacks of a native program, the main thread's first.
    pub fn find_all(process: &Process, heap: &Heap) -> Vec<Self> {
        let mut threads: Vec<_> =
            process.threads.iter().filter_map(|thread| Some((thread, thread.registers?))).collect();
        threads.sort_by_key(|(thread, _)| (!process.is_main(thread), thread.tid));
        let stack = |(id, (thread, registers)): (u32, (&Thread, Registers))| {
            // A stack that the program allocated is a block like any other, and so is a goroutine's.
            let is_block = |whole: &Range<Address>| {
                let is_runtime_s = |survey: &Survey| survey.stacks.overlaps(whole.clone());
                heap.blocks.find(whole.end.wrapping_sub(1)).is_some()
                    || heap.parts().flat_map(|part| &part.survey).any(is_runtime_s)
            };
            let whole = extent(process, thread, &registers).filter(|whole| !is_block(whole));
            let (whole, pointer) = (whole.unwrap_or(0..0), registers.stack_pointer);
            let lowest_used = if whole.contains(&pointer) { pointer.saturating_sub(process.abi().red_zone) } else { 0 };
            let top = lowest_used.max(whole.start);
            Self {
                id: ThreadId(id),
                thread: facts::Thread::new(thread.tid as u64, process.thread_name(thread)),
                registers,
                live: top..whole.end,
                dead: whole.start..top,
                frames: unwind::frames(process, &registers),
            }
        };
        (0..).zip(threads).map(stack).collect()
    }

    /// The name of the root for this thread's copy of `variable`.
    pub fn root_name(&self, variable: &str) -> String {
        format!("{variable} (thread {})", self.thread.name)
    }
}

/// All of a thread's stack.
///
/// The first thread's is the kernel's. Any other ends at its thread's descriptor, as does that of the only thread in a
/// child that some other thread forked.
fn extent(process: &Process, thread: &Thread, registers: &Registers) -> Option<Range<Address>> {
    let is_initial = |mapping: &&Mapping| mapping.name() == b"[stack]";
    let (current, descriptor) =
        (process.mapping_at(registers.stack_pointer), process.mapping_at(registers.thread_pointer));
    let is_beside_descriptor = descriptor.is_some_and(|mapping| mapping.range().contains(&registers.stack_pointer));
    match current.filter(is_initial) {
        Some(initial) => Some(initial.range()),
        None if !is_beside_descriptor && process.is_main(thread) => {
            process.mappings.iter().find(is_initial).or(current).map(Mapping::range)
        }
        None if registers.thread_pointer == 0 => current.map(Mapping::range),
        None => descriptor.map(|mapping| mapping.start..registers.thread_pointer),
    }
}
