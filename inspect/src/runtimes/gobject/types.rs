//! GObject's registry of types. Each type has a node, which knows its own address, and its name only as a *quark*: a
//! position in GLib's table of interned strings.

use crate::allocators::{BlockId, BlockRun};
use crate::process::Address;
use crate::program::Program;
use rustc_hash::FxHashMap;

/// The offsets in a `TypeNode`. Its list of ancestors starts with the node itself.
const NODE_DATA: u64 = 32;
const NODE_QUARK: u64 = 40;
const NODE_ANCESTORS: u64 = 72;
/// The offsets in its `InstanceData`. The sizes of an instance and of its private part have 16 bits each.
const DATA_INITIALISER: u64 = 32;
const DATA_CLASS: u64 = 56;
const DATA_SIZES: u64 = 64;
/// The fundamental types are registered first, so that `GObject` is among so many quarks.
const FIRST_QUARKS: u64 = 256;
const LONGEST_NAME: usize = 256;

/// A type that may have instances. Each of them starts with the address of its class.
pub struct Class {
    pub name: String,
    /// The bytes of an instance, and those of the private part that lies before it.
    pub size: u64,
    pub private_size: u64,
    /// The function that has set the class up, which tells whose the type is.
    pub initialiser: Address,
}

/// The classes of `program` by their addresses, unless it has no table of quarks.
pub fn classes(program: &Program) -> Option<FxHashMap<Address, Class>> {
    let (quarks, word) =
        (quarks(program)?, |base: Address, offset: u64| program.process.word(base.wrapping_add(offset)));
    let class = |block: BlockId| {
        let node = Some(program.blocks.range(block).start).filter(|&node| word(node, NODE_ANCESTORS) == node)?;
        let (data, quark) = (word(node, NODE_DATA), u64::from(word(node, NODE_QUARK) as u32));
        let address = Some(word(data, DATA_CLASS)).filter(|&class| word(class, 0) == node)?;
        let name = String::from_utf8_lossy(program.memory.c_string(word(quarks, 8 * quark), LONGEST_NAME)?).into();
        let (sizes, initialiser) = (word(data, DATA_SIZES), word(data, DATA_INITIALISER));
        Some((address, Class { name, size: sizes & 0xffff, private_size: sizes >> 16 & 0xffff, initialiser }))
    };
    let in_run = |run: &BlockRun| run.ids().filter_map(class).collect();
    Some(program.process.workers.collect(&program.blocks.runs(), in_run).into_iter().collect())
}

/// The address of the table of quarks. A variable of GLib's points at it, and its first entry is null.
fn quarks(program: &Program) -> Option<Address> {
    let (memory, mut tables) = (program.memory, Vec::new());
    let glib = program.modules.iter().find(|module| module.name.starts_with("libglib-2.0"))?;
    glib.writable.iter().for_each(|range| program.guess(range.clone(), |_, word, _| tables.push(word)));
    tables.into_iter().find(|&table| {
        let mut names =
            (1..FIRST_QUARKS).map_while(|quark| memory.c_string(memory.word(table + 8 * quark)?, LONGEST_NAME));
        memory.word(table) == Some(0) && names.any(|name| name == b"GObject")
    })
}
