//! The class of a C++ object, from the vtable that its first word points at.

use super::{Names, Program};
use crate::debuginfo::display::simplify;
use crate::process::{Address, BlockId, demangle_type};
use heapstats_format::TypeId;
use rustc_hash::FxHashMap;

/// The type of the blocks of one size that start with one word.
pub struct Vtables(FxHashMap<(Address, u64), TypeId>);

/// A block's first word, if that points into a module, and its size.
#[inline]
pub fn signature(program: &Program, block: BlockId) -> Option<(Address, u64)> {
    let range = program.blocks.range(block);
    let size = program.memory.width.bytes();
    let first = program.memory.word(range.start).filter(|word| range.end - range.start >= size && word % size == 0)?;
    program.modules.position(first).map(|_| (first, range.end - range.start))
}

impl Vtables {
    pub fn new(program: &Program, blocks: impl Iterator<Item = BlockId>, names: &mut Names) -> Self {
        let mut counts = FxHashMap::<(Address, u64), u64>::default();
        blocks.filter_map(|block| signature(program, block)).for_each(|key| *counts.entry(key).or_default() += 1);
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_unstable();
        let mut types = FxHashMap::default();
        for sizes in counts.chunk_by(|a, b| a.0.0 == b.0.0) {
            if let Some(name) = class_name(program, sizes[0].0.0) {
                // A class has one size. A block of a rare other size only reuses the memory of an object.
                let usual = sizes.iter().map(|&(_, count)| count).max().unwrap_or(0);
                let plausible = sizes.iter().filter(|&&(_, count)| count * 10 >= usual);
                types.extend(plausible.map(|&(key, _)| (key, names.type_id(&simplify(&name)))));
            }
        }
        Self(types)
    }

    #[inline]
    pub fn type_of(&self, program: &Program, block: BlockId) -> Option<TypeId> {
        if self.0.is_empty() { None } else { self.0.get(&signature(program, block)?).copied() }
    }
}

/// By run-time type information, which even a stripped program has, or else by symbol.
pub fn class_name(program: &Program, vtable: Address) -> Option<String> {
    let (memory, word) = (program.memory, program.memory.width.bytes());
    let in_module = |address: &Address| program.modules.position(*address).is_some();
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
