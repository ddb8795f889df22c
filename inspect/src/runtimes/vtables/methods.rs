//! Names the virtual functions of a stripped C++ module after the class whose vtable has them.

use super::class_name;
use crate::process::unwind::function_start;
use crate::process::{Address, Module};
use crate::program::Program;
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

/// Where vtables are, in a module that can be loaded anywhere and in one that cannot.
const SECTIONS: [&str; 2] = [".data.rel.ro", ".rodata"];
/// The most functions of one vtable.
const MOST_SLOTS: u64 = 512;

/// For each of `addresses` in `module`, a name such as `Listener::{virtual 2}`, if its function is of one class alone.
///
/// One that is inherited, or that the linker has merged with another, is in the vtables of several.
pub fn name_methods(program: &Program, module: &Module, addresses: &[Address]) -> Vec<Option<String>> {
    let starts = Vec::from_iter(addresses.iter().map(|&address| function_start(program.process, address)));
    let mut slots = FxHashMap::from_iter(starts.iter().flatten().map(|&start| (start, Vec::new())));
    let file = module.file.as_ref().filter(|_| !slots.is_empty());
    for section in SECTIONS.iter().filter_map(|name| file?.elf().section_by_name(name)) {
        let start = section.address().wrapping_add(module.bias) & !7;
        let words = program.memory.bytes(start, section.size()).unwrap_or_default().as_chunks().0;
        for (address, word) in (start..).step_by(8).zip(words.iter().map(|&word| u64::from_le_bytes(word))) {
            module.range.contains(&word).then(|| slots.get_mut(&word).map(|slots| slots.push(address)));
        }
    }
    let name = |slots: &Vec<Address>| {
        let mut places = slots.iter().filter_map(|&slot| place_of(program, slot));
        let (class, index) = places.next()?;
        places.all(|(other, _)| other == class).then(|| format!("{class}::{{virtual {index}}}"))
    };
    let names = FxHashMap::from_iter(slots.iter().map(|(&start, slots)| (start, name(slots))));
    starts.into_iter().map(|start| names[&start?].clone()).collect()
}

/// The class whose vtable has the word at `slot`, and the number of functions before that.
fn place_of(program: &Program, slot: Address) -> Option<(String, u64)> {
    let is_code =
        |address| program.memory.word(address).and_then(|word| function_start(program.process, word)).is_some();
    let index = (0..MOST_SLOTS).find(|index| !is_code(slot.wrapping_sub(8 * index + 8)))?;
    Some((class_name(program, slot.checked_sub(8 * index).filter(|&vtable| vtable >= 16)?)?, index))
}
