//! The class of a C++ object, from the vtable that its first word points at.
//!
//! A program's own allocator may put a header before each object. A sample of the blocks shows how long that is.

mod methods;

pub use methods::name_methods;

use super::{Absent, Descriptions, Objects, Runtime, Tracing};
use crate::allocators::{BlockId, BlockRun};
use crate::debuginfo::display::simplify;
use crate::process::{Address, demangle_type};
use crate::program::{LONGEST_HEADER, Program};
use heapstats_format::TypeId;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

/// It needs no debug info, and names only the blocks that have no type yet.
pub struct Vtables;

/// So many blocks are searched for a vtable behind a header.
const SAMPLE: usize = 2048;

/// An object's first word, which points into a module, and the size of its block.
type Signature = (Address, u64);
/// For each signature, the number of its blocks, and one of them.
type Counts = FxHashMap<Signature, (u64, BlockId)>;

/// The class of the blocks that have each signature.
struct Classes<'a> {
    program: Program<'a>,
    header: Option<u64>,
    types: FxHashMap<Signature, TypeId>,
}

/// The length of the header that the program's own allocator puts before its objects, if any with a vtable have one.
pub fn header_length(program: &Program) -> Option<u64> {
    let word = program.memory.width.bytes();
    let mut counts = BTreeMap::<u64, usize>::new();
    for block in program.blocks.sample(SAMPLE) {
        let range = program.blocks.range(block);
        for length in (word..=LONGEST_HEADER.min(range.end - range.start)).step_by(word as usize) {
            let found = vtable_in(program, block, range.clone(), Some(length));
            if found.is_some_and(|(offset, vtable)| offset == length && class_name(program, vtable).is_some()) {
                *counts.entry(length).or_default() += 1;
            }
        }
    }
    counts
        .into_iter()
        .filter(|&(_, count)| count > 1)
        .min_by_key(|&(_, count)| Reverse(count))
        .map(|(length, _)| length)
}

/// The offset and the value of the word that may be the vtable of the object in `block`, which is at `range`.
///
/// That is the first word, or else the one behind a `header` of that length.
#[inline(always)]
pub fn vtable_in(
    program: &Program,
    block: BlockId,
    range: Range<Address>,
    header: Option<u64>,
) -> Option<(u64, Address)> {
    let word_size = program.memory.width.bytes();
    program.memory.read_ahead(range.start);
    let at = |offset: u64| {
        let word =
            (offset + word_size <= range.end - range.start).then(|| program.memory.word(range.start + offset))??;
        (word & (word_size - 1) == 0 && program.modules.id_at(word).is_some()).then_some((offset, word))
    };
    at(0).or_else(|| at(header?).filter(|&(length, _)| program.has_header(block, length)))
}

/// The signature of `block`, which is at `range`, if it has one.
#[inline(always)]
fn signature(program: &Program, block: BlockId, range: Range<Address>, header: Option<u64>) -> Option<Signature> {
    vtable_in(program, block, range.clone(), header).map(|(_, vtable)| (vtable, range.end - range.start))
}

impl Runtime for Vtables {
    fn name(&self) -> &'static str {
        "C++ vtables"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let Tracing { program, graph, earlier, .. } = tracing;
        let header = header_length(program);
        let count_run = |run: &BlockRun| {
            let mut untyped = Vec::from_iter(run.ids());
            earlier.iter().for_each(|objects| objects.drop_typed(&mut untyped));
            let mut counts = Counts::default();
            for block in untyped {
                let key = signature(program, block, program.blocks.range(block), header);
                key.inspect(|&key| counts.entry(key).or_insert((0, block)).0 += 1);
            }
            counts
        };
        let mut counts = Counts::default();
        program.process.workers.for_each(&program.blocks.runs(), count_run, |more| {
            more.into_iter().for_each(|(key, (count, block))| counts.entry(key).or_insert((0, block)).0 += count);
        });
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_unstable();
        let mut types = FxHashMap::default();
        for sizes in counts.chunk_by(|a, b| a.0.0 == b.0.0) {
            if let Some(name) = class_name(program, sizes[0].0.0) {
                // A class has one size, but for the allocator's rounding. A block of a rare other size only reuses the memory
                // of an object.
                let (most, usual) =
                    sizes.iter().map(|&((_, size), (count, _))| (count, size)).max().unwrap_or_default();
                let plausible = sizes
                    .iter()
                    .filter(|&&(_, (count, block))| count * 10 >= most || program.blocks.fits(block, usual));
                types.extend(plausible.map(|&(key, _)| (key, graph.type_id(&simplify(&name)))));
            }
        }
        if types.is_empty() {
            return Err("no block without a type starts with a vtable");
        }
        Ok(Box::new(Classes { program: *program, header, types }))
    }
}

impl Objects for Classes<'_> {
    fn describe(&self, run: &mut Descriptions) {
        for block in run.run().ids() {
            if !run[block].has_type()
                && let Some(key) = signature(&self.program, block, run[block].range.clone(), self.header)
            {
                self.types.get(&key).inspect(|&&type_id| run[block].set_type(type_id));
            }
        }
    }
}

/// The class that `vtable` belongs to: by run-time type information, which even a stripped program has, or else by symbol.
pub fn class_name(program: &Program, vtable: Address) -> Option<String> {
    let (memory, word) = (program.memory, program.memory.width.bytes());
    let in_module = |address: &Address| program.modules.id_at(*address).is_some();
    let by_type_info = || {
        let type_info = memory.word(vtable - word).filter(in_module)?;
        // A `type_info` is itself of a class in `__cxxabiv1`.
        let its_type_info = memory.word(memory.word(type_info).filter(in_module)?.wrapping_sub(word))?;
        let name_at = |type_info: Address| {
            str::from_utf8(memory.c_string(memory.word(type_info.checked_add(word)?)?, 4096)?).ok()
        };
        name_at(its_type_info).filter(|name| name.contains("__cxxabiv1")).and(name_at(type_info))
    };
    let by_symbol = || {
        let module = program.modules.at(vtable)?;
        let symbol =
            module.symbol_at(vtable - word).filter(|symbol| vtable - module.bias >= symbol.range.start + 2 * word)?;
        symbol.name.strip_prefix("_ZTV")?.split(['@', '.']).next()
    };
    memory.word(vtable.checked_sub(2 * word)?)?;
    demangle_type(by_type_info().or_else(by_symbol)?)
}
