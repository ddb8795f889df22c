//! GObject's instances by the names of their `types`, and their signal handlers by their callbacks. It needs no debug info.

mod types;

use super::managed::NativeStructs;
use super::{Absent, Descriptions, Objects, Runtime, Tracing};
use crate::allocators::{BlockId, BlockRun};
use crate::graph::Aim;
use crate::process::{Address, Width, demangle};
use crate::program::Program;
use heapstats_format::{Edge, Strength, TypeId};
use heapstats_notation::libraries;
use rustc_hash::FxHashMap;
use types::Class;

/// The size of GLib's record of a signal handler, and the offsets of its closure and its instance.
const HANDLER_SIZE: u64 = 56;
const HANDLER_CLOSURE: u64 = 40;
const HANDLER_INSTANCE: u64 = 48;
/// The offsets in a `GCClosure`.
const CLOSURE_DATA: u64 = 16;
const CLOSURE_NOTIFIERS: u64 = 24;
const CLOSURE_CALLBACK: u64 = 32;

/// GObject, as a runtime.
pub struct GObject;

/// What has been found. Each list is in order of block.
#[derive(Default)]
struct Found {
    types: Vec<(BlockId, TypeId)>,
    /// All the edges of the handlers and their closures.
    inner_edges: Vec<(BlockId, Edge)>,
    /// The edges from instances to their handlers. GLib keeps those in one table of its own.
    to_handlers: Vec<(BlockId, Edge)>,
}

impl Runtime for GObject {
    fn name(&self) -> &'static str {
        "GObject"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let (program, mut found) = (tracing.program, Found::default());
        let has_library = program.modules.iter().any(|module| module.name.starts_with("libgobject-2.0"));
        if !has_library || program.memory.width != Width::Wide {
            return Err("its library is not loaded");
        }
        let classes = types::classes(&program).ok_or("the names of its types were not found")?;
        let instances = instances(&program, &classes);
        let mut by_class = Vec::from_iter(instances.iter().map(|&(block, _, class)| (class, block)));
        by_class.sort_unstable();
        for same in by_class.chunk_by(|one, other| one.0 == other.0) {
            let class = &classes[&same[0].0];
            let id = tracing.graph.type_id(&class.name);
            if is_users_code(&program, class.initialiser) {
                tracing.graph.mark_users_type(id, false);
            }
            found.types.extend(same.iter().map(|&(_, block)| (block, id)));
            // By convention the struct's tag is the type's name after an underscore.
            let blocks = same.iter().map(|&(_, block)| block).filter(|_| class.private_size == 0).collect();
            tracing.managed.add_native_structs([NativeStructs { name: format!("_{}", class.name), blocks }]);
        }
        found.add_handlers(tracing, &instances.into_iter().map(|(block, address, _)| (address, block)).collect());
        found.types.sort_by_key(|&(block, _)| block);
        [&mut found.inner_edges, &mut found.to_handlers].into_iter().for_each(|it| it.sort_by_key(|&(block, _)| block));
        Ok(Box::new(found))
    }
}

fn is_users_code(program: &Program, address: Address) -> bool {
    program
        .modules
        .at(address)
        .is_some_and(|it| it.is_program || libraries::of_path(&it.path.to_string_lossy()).is_none())
}

/// The block, the address and the class of each instance of one of `classes`.
fn instances(program: &Program, classes: &FxHashMap<Address, Class>) -> Vec<(BlockId, Address, Address)> {
    let mut offsets = Vec::from_iter(classes.values().map(|class| class.private_size).chain([0]));
    offsets.sort_unstable();
    offsets.dedup();
    let instance = |block: BlockId| {
        let range = program.blocks.range(block);
        offsets.iter().take_while(|&&offset| offset + 16 <= range.end - range.start).find_map(|&offset| {
            let (address, class) = (range.start + offset, program.process.word(range.start + offset));
            let Class { size, private_size, .. } = classes.get(&class)?;
            // A pool's slot is known by the pointers to it, which lead past the private part.
            let is_placed = offset == *private_size || offset == 0 && program.blocks.is_part(block);
            let is_alive = program.process.word(address + 8) as u32 != 0;
            (is_placed && is_alive && program.blocks.fits(block, private_size + size))
                .then_some((block, address, class))
        })
    };
    program.process.workers.collect(&program.blocks.runs(), |run| run.ids().filter_map(instance).collect())
}

impl Found {
    /// Adds the signal handlers that are connected to the `instances`, whose blocks are given by their addresses.
    fn add_handlers(&mut self, Tracing { program, graph, .. }: &mut Tracing, instances: &FxHashMap<Address, BlockId>) {
        let (blocks, word) = (program.blocks, |address: Address| program.process.word(address));
        let handler = |block: BlockId| {
            let start = blocks.fits(block, HANDLER_SIZE).then(|| blocks.range(block).start)?;
            let (instance, closure) = (*instances.get(&word(start + HANDLER_INSTANCE))?, word(start + HANDLER_CLOSURE));
            // The record starts with its number, and the closure with its count of references.
            let is_alive = (1..1 << 32).contains(&word(start)) && word(closure) as u16 != 0;
            let callback = program.modules.at(word(closure.checked_add(CLOSURE_CALLBACK)?));
            Some((block, instance, blocks.find(closure)?, closure)).filter(|_| is_alive && callback.is_some())
        };
        let in_run = |run: &BlockRun| run.ids().filter_map(handler).collect();
        let (part, closure_type) = (graph.label_with("", Strength::Owning, Aim::Part, None), graph.type_id("GClosure"));
        let (each, data) = (graph.label("[signal handlers]", Strength::Owning), graph.label(".data", Strength::Raw));
        let mut by_callback = FxHashMap::default();
        for (block, instance, closure_block, closure) in program.process.workers.collect(&blocks.runs(), in_run) {
            let id = *by_callback.entry(word(closure + CLOSURE_CALLBACK)).or_insert_with_key(|&callback| {
                graph.type_id(&format!("signal handler {}", function_name(program, callback)))
            });
            self.types.extend([(block, id), (closure_block, closure_type)]);
            self.to_handlers.push((instance, Edge { target: block.into(), label: each }));
            self.inner_edges.push((block, Edge { target: closure_block.into(), label: part }));
            for (offset, label) in [(CLOSURE_DATA, data), (CLOSURE_NOTIFIERS, part)] {
                let edge = |target: BlockId| (closure_block, Edge { target: target.into(), label });
                self.inner_edges.extend(blocks.find(word(closure + offset)).map(edge));
            }
        }
    }
}

/// The name of the function at `address`, or else its module and its offset there.
fn function_name(program: &Program, address: Address) -> String {
    let Some(module) = program.modules.at(address) else { return String::new() };
    let by_offset = || format!("{}+{:#x}", module.name, address.wrapping_sub(module.bias));
    module.symbol_at(address).map_or_else(by_offset, |symbol| demangle(symbol.name))
}

impl Objects for Found {
    fn describe(&self, run: &mut Descriptions) {
        run.run().among(&self.types, |&(block, _)| block).iter().for_each(|&(block, id)| run[block].set_type(id));
        for edges in run.run().among(&self.inner_edges, |&(block, _)| block).chunk_by(|one, other| one.0 == other.0) {
            run.set_edges(edges[0].0, edges.iter().map(|&(_, edge)| edge));
        }
    }

    fn add_edges(&self, run: &mut Descriptions) {
        for &(block, edge) in run.run().among(&self.to_handlers, |&(block, _)| block) {
            run.add_edges(block, |all| all.push(edge));
        }
    }
}
