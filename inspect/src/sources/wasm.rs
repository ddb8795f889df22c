//! A WebAssembly program: a `Dump` of its memory, and its module.

use super::wasm_dump::Dump;
use crate::allocators::{ALLOCATORS, Heap};
use crate::process::wasm::File;
use crate::process::{
    Address, Architecture, FileLocator, Memory, Module, Modules, Process, Ranges, Registers, Snapshot,
};
use crate::program::Stack;
use crate::{Error, Inspection};
use heapstats_format::facts::{Note, Thread, ThreadId};
use heapstats_format::{Info, figure};
use std::ops::Range;
use std::path::Path;

/// Finds the heap and the stack in `dump`. `module` is the program's `.wasm` file, without which nothing has a type.
///
/// `time_ms` is when the dump's file was written, for a dump that does not say when it was taken.
pub fn inspect(dump: &Dump, module: Option<&Path>, time_ms: u64) -> Result<Inspection, Error> {
    let mut snapshot =
        Snapshot::new(Architecture::Wasm32, Memory::new(vec![(0, dump.memory.clone())], Ranges::default()));
    snapshot.listed_blocks = dump.blocks.clone();
    // Where the module's data ends is known only once the heap is.
    let process = Process::with_modules(snapshot, Modules::new(Vec::new()));
    let heap = Heap::find(&process, ALLOCATORS);
    if heap.sources().is_empty() {
        return Err(Error::NoWasmHeap);
    }
    let (mut snapshot, _) = process.into_parts();
    let file = module.map(|path| open(path, &snapshot.memory)).transpose()?;
    let heap_start = dump.stack.map(|[.., start]| start).or(heap.territory().iter().next().map(|range| range.start));
    let heap_start = heap_start.unwrap_or(0);
    let (whole, pointer) = match dump.stack {
        Some([end, pointer, start, _]) => (end..start, pointer),
        // Any part of it may be in use.
        None => file
            .as_ref()
            .and_then(|file| find_stack(file, &snapshot.memory, &heap))
            .map_or((0..0, 0), |stack| (stack.clone(), stack.start)),
    };
    let stack = Stack {
        id: ThreadId(0),
        thread: Thread::new(0, "main"),
        registers: Registers::default(),
        frames: file.as_ref().map(|file| file.frames(dump.calls.iter().copied(), pointer)).unwrap_or_default(),
        dead: whole.start..pointer,
        live: pointer..whole.end,
    };
    let name =
        module.unwrap_or(dump.name.as_ref()).file_name().map_or("The module".into(), |name| name.to_string_lossy());
    let mut module = Module::of_wasm(name.into(), 0..heap_start, file);
    module.writable = vec![0..whole.start, whole.end..heap_start];
    snapshot.info = info(dump, &heap, heap_start, whole.end - whole.start, time_ms);
    snapshot.notes = notes(dump);
    Ok(Inspection::from_parts(Process::with_modules(snapshot, Modules::new(vec![module])), heap, vec![stack]))
}

/// Opens the module at `path`, if it is the one that ran in `memory`.
fn open(path: &Path, memory: &Memory) -> Result<File, Error> {
    let file = File::open(path, &FileLocator::default()).ok_or_else(|| Error::NotAWasmModule(path.into()))?;
    // Modules rarely have a build id. But their data starts with constants.
    let differs = |&(start, bytes): &(Address, &[u8])| {
        let same = bytes.iter().zip(memory.bytes_from(start)).filter(|(wanted, found)| wanted == found).count();
        same < bytes.len() / 10 * 9
    };
    if file.data().first().is_some_and(differs) {
        return Err(Error::WrongWasmModule(path.into()));
    }
    Ok(file)
}

/// The stack in a plain copy of the memory.
///
/// The module says only where it starts. Unless it comes first, it ends in the longest run of zeros after the data.
fn find_stack(file: &File, memory: &Memory, heap: &Heap) -> Option<Range<Address>> {
    let top = file.stack_top()?;
    let ends = file
        .data()
        .iter()
        .map(|(start, bytes)| start + bytes.len() as u64)
        .chain(heap.parts().flat_map(|part| &part.state).map(|state| state.end));
    let data_end = ends.max().filter(|&end| end <= top);
    let Some(data_end) = data_end else { return Some(0..top) };
    let (mut longest, mut run_start) = (data_end..data_end, data_end);
    memory.for_each_word(data_end..top, |address, word| {
        if word != 0 {
            run_start = address;
        } else if address - run_start > longest.end - longest.start {
            longest = run_start..address;
        }
    });
    Some(longest.end..top)
}

fn info(dump: &Dump, heap: &Heap, heap_start: Address, stack_size: u64, time_ms: u64) -> Info {
    let size = dump.memory.len() as u64;
    let in_chunks = heap.blocks.ids().map(|block| (heap.blocks.size(block) + 4).next_multiple_of(8).max(16)).sum();
    let figures = [
        (figure::WASM, 1),
        (figure::RESIDENT, size),
        (figure::RESIDENT_MALLOC, size.saturating_sub(heap_start)),
        (figure::RESIDENT_STACKS, stack_size),
        (figure::ALLOCATED, in_chunks),
    ];
    let time_ms = if dump.time_ms > 0 { dump.time_ms } else { time_ms };
    Info {
        pid: dump.pid,
        time_ms,
        figures: figures.map(|(name, value)| (name.into(), value)).into(),
        ..Info::default()
    }
}

fn notes(dump: &Dump) -> Vec<Note> {
    let failed =
        (dump.failed > 0).then_some(Note::AllocationFailed { bytes: dump.failed, memory: dump.memory.len() as u64 });
    let cut = (dump.lost_pages > 0).then_some(Note::WasmMemoryCut { bytes: dump.lost_pages * 4096 });
    [failed, Some(Note::WasmHiddenRoots), cut].into_iter().flatten().collect()
}
