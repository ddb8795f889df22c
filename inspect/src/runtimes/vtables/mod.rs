//! The class of a C++ object, from the vtable that its first word points at.

use super::{Absent, Descriptions, Objects, Runtime, Tracing};
use crate::allocators::BlockRun;
use crate::debuginfo::display::simplify;
use crate::process::{Address, demangle_type};
use crate::program::Program;
use heapstats_format::TypeId;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// It needs no debug info, and names only the blocks that have no type yet.
pub struct Vtables;

/// A block's first word, which points into a module, and the block's size.
type Signature = (Address, u64);

/// The class of the blocks that have each signature.
struct Classes<'a> {
    program: Program<'a>,
    types: FxHashMap<Signature, TypeId>,
}

/// The signature of the block at `range`, if it has one.
#[inline(always)]
fn signature(program: &Program, range: Range<Address>) -> Option<Signature> {
    let word_size = program.memory.width.bytes();
    program.memory.read_ahead(range.start);
    let size = Some(range.end - range.start).filter(|&size| size >= word_size)?;
    let first = program.memory.word(range.start).filter(|word| word & (word_size - 1) == 0)?;
    program.modules.id_at(first).map(|_| (first, size))
}

impl Runtime for Vtables {
    fn name(&self) -> &'static str {
        "C++ vtables"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let Tracing { program, graph, earlier, .. } = tracing;
        let count_run = |run: &BlockRun| {
            let mut untyped = Vec::from_iter(run.ids());
            earlier.iter().for_each(|objects| objects.drop_typed(&mut untyped));
            let mut counts = FxHashMap::<Signature, u64>::default();
            let signatures = untyped.into_iter().filter_map(|block| signature(program, program.blocks.range(block)));
            signatures.for_each(|key| *counts.entry(key).or_default() += 1);
            counts
        };
        let mut counts = FxHashMap::<Signature, u64>::default();
        program.process.workers.for_each(&program.blocks.runs(), count_run, |more| {
            more.into_iter().for_each(|(key, count)| *counts.entry(key).or_default() += count);
        });
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_unstable();
        let mut types = FxHashMap::default();
        for sizes in counts.chunk_by(|a, b| a.0.0 == b.0.0) {
            if let Some(name) = class_name(program, sizes[0].0.0) {
                // A class has one size. A block of a rare other size only reuses the memory of an object.
                let usual = sizes.iter().map(|&(_, count)| count).max().unwrap_or(0);
                let plausible = sizes.iter().filter(|&&(_, count)| count * 10 >= usual);
                types.extend(plausible.map(|&(key, _)| (key, graph.type_id(&simplify(&name)))));
            }
        }
        if types.is_empty() {
            return Err("no block without a type starts with a vtable");
        }
        Ok(Box::new(Classes { program: *program, types }))
    }
}

impl Objects for Classes<'_> {
    fn describe(&self, run: &mut Descriptions) {
        for block in run.run().ids() {
            if !run[block].has_type()
                && let Some(key) = signature(&self.program, run[block].range.clone())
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
