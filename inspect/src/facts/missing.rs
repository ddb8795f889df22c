//! Notes on what a dump could not see.

use crate::process::unwind::Frame;
use crate::process::{Module, Process, Ranges};
use crate::program::Program;
use heapstats_format::facts::Note;

/// What the source of the memory and the allocators have missed, and which registers and bytes are unknown.
pub fn notes(program: &Program) -> Vec<Note> {
    let mut notes = program.process.notes.clone();
    notes.extend(program.heap.faults().chain(program.heap.parts().flat_map(|part| &part.notes)).cloned());
    notes.extend(unreadable_memory(program));
    notes.extend(missing_registers(program));
    notes
}

/// A note on the first file that there was no room to map.
pub fn unmapped_file(process: &Process) -> Option<Note> {
    process.files.unmapped.get().map(|path| Note::FileNotMapped { file: path.display().to_string() })
}

fn unreadable_memory(program: &Program) -> Option<Note> {
    let Program { process, heap, blocks, .. } = program;
    let mut lost = Ranges::from_iter(process.unreadable.iter().cloned());
    let readable = process.memory.readable();
    for skipped in heap.parts().flat_map(|part| &part.skipped) {
        readable.gaps_in(skipped.clone()).into_iter().for_each(|hole| lost.insert(hole));
    }
    // A source that does not know what it has dropped still shows it by the holes in blocks.
    for hole in readable.gaps_in(0..u64::MAX).into_iter().filter(|_| process.may_lack_mappings) {
        let allocated = blocks.within(hole.clone()).filter(|&block| blocks.allocator(block).is_some());
        for block in allocated.map(|block| blocks.range(block)) {
            lost.insert(block.start.max(hole.start)..block.end.min(hole.end));
        }
    }
    lost.iter().for_each(|range| log::info!("cannot read {:#x}..{:#x}", range.start, range.end));
    Some(lost.bytes()).filter(|&bytes| bytes > 0).map(|bytes| Note::UnreadableMemory { bytes })
}

/// A note on the threads that may hold a pointer in a register that could not be read.
fn missing_registers(program: &Program) -> Option<Note> {
    let Program { process, modules, stacks, .. } = program;
    let unstopped = process.threads.iter().filter(|thread| thread.registers.is_none());
    let mut threads: Vec<String> = unstopped.map(|thread| process.thread_name(thread)).collect();
    // What glibc's own functions keep in registers while they wait is their callers' too.
    let has_lost = |frame: &Frame| frame.lost_registers && !modules.at(frame.pc).is_some_and(Module::is_glibc);
    threads
        .extend(stacks.iter().filter(|stack| stack.frames.iter().any(has_lost)).map(|stack| stack.thread.name.clone()));
    threads.sort();
    threads.dedup();
    (!threads.is_empty()).then_some(Note::RegistersMissing { threads })
}
