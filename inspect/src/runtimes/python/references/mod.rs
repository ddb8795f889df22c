//! What each object refers to. One [`Walker`] reads the `instances`, `containers` and `frames` of a run of blocks.
//!
//! A container refers straight to its elements. Its tables are parts of it, and refer to nothing.

mod containers;
mod frames;
mod instances;
mod step;
mod walker;

pub use frames::Frame;
pub use step::{Counted, Step};
pub use walker::{Context, Found, Part, Reference, StepId, Walker};

use super::census::Census;
use super::classes::Kind;
use super::reader::Reader;
use crate::allocators::{BlockId, BlockRun};
use crate::graph::Interner;
use crate::process::Address;
use crate::program::Program;

/// The references of all objects.
#[derive(Default)]
pub struct References {
    pub steps: Interner<Step>,
    /// In order of source.
    list: Vec<Reference>,
    /// Where the references of each block end.
    ends: Vec<usize>,
    pub parts: Vec<Part>,
    /// The generators and coroutines that have not ended, each with the position of its name in `task_names`.
    pub tasks: Vec<(BlockId, usize)>,
    /// Each name, and whether the function is the user's.
    pub task_names: Interner<(String, bool)>,
    /// The pointers from objects into mappings.
    pub into_mappings: Vec<(BlockId, StepId, Address)>,
    /// The containers that were being resized or sorted.
    pub in_change: Vec<BlockId>,
}

impl References {
    /// Reads every object of the context's census.
    pub fn find(context: &Context) -> Self {
        let mut all = Self::default();
        let walk = |run: &BlockRun| {
            let mut walker = Walker::new(context);
            let mut read = |block| {
                context.census.object(block).into_iter().for_each(|object| walker.object(object));
                walker.found.references.len()
            };
            (run.ids().map(&mut read).collect::<Vec<_>>(), walker.found)
        };
        context.program.process.workers.for_each(&context.program.blocks.runs(), walk, |(ends, found)| {
            let earlier = all.list.len();
            all.ends.extend(ends.into_iter().map(|end| earlier + end));
            let references = all.adopt(found);
            all.list.extend(references);
        });
        all
    }

    /// Takes over what a walker has `found`, and returns its references with the steps' numbers in `self`.
    pub fn adopt(&mut self, found: Found) -> Vec<Reference> {
        let Found { steps, mut references, parts, tasks, task_names, into_mappings, in_change } = found;
        let steps: Vec<_> = steps.into_iter().map(|step| StepId(self.steps.insert_full(step).0 as u32)).collect();
        let names: Vec<_> = task_names.into_iter().map(|name| self.task_names.insert_full(name).0).collect();
        references.iter_mut().for_each(|reference| reference.step = steps[reference.step.index()]);
        self.parts.extend(parts);
        self.in_change.extend(in_change);
        self.tasks.extend(tasks.into_iter().map(|(block, name)| (block, names[name])));
        self.into_mappings.extend(into_mappings.into_iter().map(|(from, step, to)| (from, steps[step.index()], to)));
        references
    }

    /// The references from all objects.
    pub fn all(&self) -> &[Reference] {
        &self.list
    }

    /// The references from `block`.
    #[inline]
    pub fn of(&self, block: BlockId) -> &[Reference] {
        let start = block.index().checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.list[start..self.ends[block.index()]]
    }
}

/// For each block that is the `__dict__` of an object, or in 3.10 the frame of a generator, that object.
pub fn owners(program: Program, reader: Reader, census: &Census) -> Vec<Option<BlockId>> {
    let mut owners = vec![None; program.blocks.len()];
    let pairs = |run: &BlockRun| {
        let objects = run.ids().filter_map(|block| census.object(block));
        let pairs = objects.filter_map(|owner| {
            let address = match census.class(owner.class) {
                class if class.kind == Kind::Generator && reader.layout.minor == 10 => {
                    reader.word(owner.address, reader.layout.generator_frame)
                }
                class => reader.attributes(owner.address, class).dictionary,
            };
            Some((census.object_at(Some(address).filter(|&address| address != 0)?)?.block, owner.block))
        });
        pairs.collect::<Vec<_>>()
    };
    program.process.workers.for_each(&program.blocks.runs(), pairs, |pairs| {
        pairs.into_iter().for_each(|(dictionary, owner)| owners[dictionary.index()] = Some(owner));
    });
    owners
}
