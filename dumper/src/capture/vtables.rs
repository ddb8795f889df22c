//! The class of a C++ object, from the vtable that its first word points at.

use super::{Names, Program};
use crate::process::{Address, demangle_type};
use heapstats_format::TypeId;
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Default)]
pub struct Vtables(FxHashMap<Address, Option<TypeId>>);

impl Vtables {
    #[inline]
    pub fn type_of(&mut self, program: &Program, block: Range<Address>, names: &mut Names) -> Option<TypeId> {
        let vtable = program.memory.word(block.start).filter(|word| block.end - block.start >= 8 && word % 8 == 0)?;
        program.modules.position(vtable)?;
        *self.0.entry(vtable).or_insert_with(|| Some(names.type_id(&class_name(program, vtable)?)))
    }
}

/// By run-time type information, which even a stripped program has, or else by symbol.
pub fn class_name(program: &Program, vtable: Address) -> Option<String> {
    let memory = program.memory;
    let in_module = |address: &Address| program.modules.position(*address).is_some();
    let by_type_info = || {
        let type_info = memory.word(vtable - 8).filter(in_module)?;
        // A `type_info` is itself of a class in `__cxxabiv1`.
        let its_type_info = memory.word(memory.word(type_info).filter(in_module)? - 8)?;
        let name_at =
            |type_info: Address| str::from_utf8(memory.c_string(memory.word(type_info.checked_add(8)?)?, 4096)?).ok();
        name_at(its_type_info).filter(|name| name.contains("__cxxabiv1")).and(name_at(type_info))
    };
    let by_symbol = || {
        let module = program.modules.at(vtable)?;
        let symbol = module.symbol_at(vtable - 8).filter(|symbol| vtable - module.bias >= symbol.range.start + 16)?;
        symbol.name.strip_prefix("_ZTV")?.split(['@', '.']).next()
    };
    memory.word(vtable.checked_sub(16)?)?;
    demangle_type(by_type_info().or_else(by_symbol)?)
}
