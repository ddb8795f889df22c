//! Each thread's name and the live part of its stack.

use super::{Names, Subject};
use crate::process::unwind::{self, Frame};
use crate::process::{Address, Mapping, Module, Modules, Registers, Stopped, Thread, arch};
use crate::walkers::Heap;
use std::ops::Range;

pub struct Stack {
    /// `thread main`, `thread worker`, `thread 4213`.
    pub thread: String,
    pub registers: Registers,
    /// From the stack pointer up. All of the stack if the thread is running on another one.
    pub live: Range<Address>,
    /// What lies below, full of the words of calls that have returned.
    pub dead: Range<Address>,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

pub fn name(subject: &Stopped, thread: &Thread) -> String {
    let is_main = |thread: &Thread| thread.tid as u64 == subject.info.pid;
    // A thread that was never named has the program's name.
    let inherited = subject.threads.iter().any(|main| is_main(main) && main.name == thread.name);
    match &*thread.name() {
        _ if is_main(thread) => "thread main".into(),
        name if name.is_empty() || inherited => format!("thread {}", thread.tid),
        name => format!("thread {name}"),
    }
}

pub fn stacks(subject: &Stopped, modules: &Modules, heap: &Heap) -> Vec<Stack> {
    let mapping_at = |address| subject.mappings.iter().find(|mapping| mapping.range().contains(&address));
    let stack = |thread: &Thread| {
        let registers = thread.registers?;
        let pointer = registers.stack_pointer;
        // The first thread's stack is the kernel's. Any other ends at its thread record, as does that of the only
        // thread in a child that some other thread forked.
        let initial = mapping_at(pointer).filter(|mapping| mapping.name() == b"[stack]");
        let beside_record = mapping_at(registers.thread_pointer).filter(|mapping| mapping.range().contains(&pointer));
        let home = match initial {
            Some(mapping) => mapping.range(),
            None if beside_record.is_none() && thread.tid as u64 == subject.info.pid => {
                let named = subject.mappings.iter().find(|mapping| mapping.name() == b"[stack]");
                named.or(mapping_at(pointer)).map_or(0..0, Mapping::range)
            }
            None if registers.thread_pointer == 0 => mapping_at(pointer).map_or(0..0, Mapping::range),
            None => {
                mapping_at(registers.thread_pointer).map_or(0..0, |mapping| mapping.start..registers.thread_pointer)
            }
        };
        // A stack that the program allocated is a block like any other.
        let home = if heap.blocks.find(home.end.wrapping_sub(1)).is_some() { 0..0 } else { home };
        let top =
            if home.contains(&pointer) { pointer.saturating_sub(arch::RED_ZONE).max(home.start) } else { home.start };
        let frames = unwind::frames(&subject.memory, modules, &registers);
        Some(Stack { frames, thread: name(subject, thread), registers, live: top..home.end, dead: home.start..top })
    };
    let mut threads: Vec<&Thread> = subject.threads.iter().collect();
    threads.sort_by_key(|thread| (thread.tid as u64 != subject.info.pid, thread.tid));
    threads.into_iter().filter_map(stack).collect()
}

/// Notes the threads that may hold a pointer in a register that could not be read.
pub fn note_missing(subject: &Subject, names: &mut Names) {
    let Subject { stopped, modules, stacks, .. } = subject;
    let unstopped = stopped.threads.iter().filter(|thread| thread.registers.is_none());
    let mut missing: Vec<String> = unstopped.map(|thread| name(stopped, thread)).collect();
    // What glibc's own functions keep in registers while they wait is their callers' too.
    let has_lost = |frame: &Frame| frame.lost_registers && !modules.at(frame.pc).is_some_and(Module::is_glibc);
    missing.extend(stacks.iter().filter(|stack| stack.frames.iter().any(has_lost)).map(|stack| stack.thread.clone()));
    if !missing.is_empty() {
        names.note(format!(
            "The registers of {} are missing. A block that only they point at shows as unreachable.",
            missing.join(", ")
        ));
    }
}
