//! A WebAssembly program: a `Dump` of its memory, and its module.

use super::Captured;
use super::wasm_dump::Dump;
use crate::Error;
use crate::capture::{Stack, Subject};
use crate::process::wasm::File;
use crate::process::{Address, Locator, Memory, Module, Registers, Stopped, Width};
use crate::walkers::{self, Heap};
use heapstats_format::units::bytes;
use heapstats_format::{Info, figure};
use std::ops::Range;
use std::path::Path;

const HIDDEN: &str = "WebAssembly keeps most local variables outside its memory, where no dump can see them; nor can it \
    see the addresses that JavaScript holds. A block that only they refer to shows as unreachable, and need not be leaked.";

/// `time_ms` is when the dump's file was written.
pub fn capture<'a>(dump: &'a Dump, module: Option<&Path>, time_ms: u64) -> Result<Captured<'a>, Error> {
    let mut memory = Memory::new(vec![(0, &*dump.memory)]);
    memory.width = Width::Narrow;
    let heap = walkers::find_in_wasm(&memory, &dump.blocks).ok_or_else(|| {
        Error::failed(
            "it has no heap of dlmalloc with 32-bit pointers. Save all of the module's memory (HEAPU8); or, for another \
             malloc, link with the option that `heapstats emscripten` prints",
        )
    })?;
    let file = module.map(|path| open(path, &memory)).transpose()?;
    let heap_start =
        dump.stack.map(|[.., start]| start).or(heap.other_territory.iter().next().map(|range| range.start));
    let heap_start = heap_start.unwrap_or(0);
    let (whole, pointer) = match dump.stack {
        Some([end, pointer, start, _]) => (end..start, pointer),
        // Any part of it may be in use.
        None => file
            .as_ref()
            .and_then(|file| find_stack(file, &memory, &heap))
            .map_or((0..0, 0), |stack| (stack.clone(), stack.start)),
    };
    let stack = Stack {
        thread: "thread main".into(),
        registers: Registers::default(),
        frames: file.as_ref().map(|file| file.frames(dump.calls.iter().copied(), pointer)).unwrap_or_default(),
        dead: whole.start..pointer,
        live: pointer..whole.end,
    };
    let name =
        module.unwrap_or(dump.name.as_ref()).file_name().map_or("The module".into(), |name| name.to_string_lossy());
    let mut module = Module::of_wasm(name.into(), 0..heap_start, file);
    module.writable = vec![0..whole.start, whole.end..heap_start];
    let info = info(dump, &heap, heap_start, whole.end - whole.start, time_ms);
    let stopped = Stopped {
        info,
        memory,
        mappings: Vec::new(),
        threads: Vec::new(),
        ours: Vec::new(),
        files: Locator::default(),
    };
    Ok(Captured(Subject::of_wasm(stopped, module, heap, stack)))
}

fn open(path: &Path, memory: &Memory) -> Result<File, Error> {
    let shown = path.display();
    let file =
        File::open(path).ok_or_else(|| Error::failed(format!("{shown} is not a WebAssembly module; check --exe")))?;
    // Modules rarely have a build id. But their data starts with constants.
    let differs = |&(start, bytes): &(Address, &[u8])| {
        let same = bytes.iter().zip(memory.from(start)).filter(|(wanted, found)| wanted == found).count();
        same < bytes.len() / 10 * 9
    };
    if file.data.first().is_some_and(differs) {
        return Err(Error::failed(format!(
            "{shown} is not the module that ran: its constants differ; pass that build with --exe"
        )));
    }
    Ok(file)
}

/// The module says only where the stack starts. Unless it comes first, it ends in the longest run of zeros after the data.
fn find_stack(file: &File, memory: &Memory, heap: &Heap) -> Option<Range<Address>> {
    let top = file.stack_top?;
    let ends = file
        .data
        .iter()
        .map(|(start, bytes)| start + bytes.len() as u64)
        .chain(heap.state.iter().map(|state| state.end));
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
    let in_chunks = (0..heap.blocks.len() as u32).map(|block| heap.blocks.range(block));
    let in_chunks = in_chunks.map(|block| (block.end - block.start + 4).next_multiple_of(8).max(16)).sum();
    let figures = [
        (figure::WASM, 1),
        (figure::RESIDENT, size),
        (figure::RESIDENT_MALLOC, size.saturating_sub(heap_start)),
        (figure::RESIDENT_STACKS, stack_size),
        (figure::ALLOCATED, in_chunks),
    ];
    let mut notes = vec![HIDDEN.to_owned()];
    if dump.failed > 0 {
        notes.insert(0, format!("An allocation of {} failed, in a memory of {}.", bytes(dump.failed), bytes(size)));
    }
    if dump.lost_pages > 0 {
        let lost = bytes(dump.lost_pages * 4096);
        notes.push(format!("JavaScript had no room for the last {lost} of the dump, so what that holds looks unreachable. Dump earlier."));
    }
    let time_ms = if dump.time_ms > 0 { dump.time_ms } else { time_ms };
    Info {
        pid: dump.pid,
        time_ms,
        notes,
        figures: figures.map(|(name, value)| (name.into(), value)).into(),
        ..Info::default()
    }
}
