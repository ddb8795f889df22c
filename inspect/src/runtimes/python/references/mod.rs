//! What each object refers to. One [`Walker`] reads the `instances`, `containers`, `frames` and `greenlets` of a run
//! of blocks, and gives some of them `titles`.
//!
//! A container refers straight to its elements. Its tables are parts of it, and refer to nothing.

mod containers;
mod frames;
mod greenlets;
mod instances;
mod step;
mod titles;
mod walker;

pub use frames::{Frame, Function};
pub use step::{Counted, Step};
pub use titles::Title;
pub use walker::{Context, Found, Reference, StepId, Walker};

use super::census::Census;
use super::classes::{Class, Kind};
use super::layout::flags;
use super::parts::Part;
use super::reader::Reader;
use crate::allocators::{BlockId, BlockRun};
use crate::graph::Interner;
use crate::process::Address;
use crate::program::Program;
use heapstats_format::Fill;

/// The count of a block that has none to explain.
pub const UNCOUNTED: u32 = u32::MAX;

/// The references of all objects.
#[derive(Default)]
pub struct References {
    pub steps: Interner<Step>,
    /// In order of source.
    list: Vec<Reference>,
    /// Where the references of each block end.
    ends: Vec<u32>,
    /// By block, how many references it [says](Census::count_of) that it has, or else [`UNCOUNTED`].
    pub counts: Vec<u32>,
    pub parts: Vec<Part>,
    /// The parts that have far more room than they use.
    pub fills: Vec<(Part, Fill)>,
    /// The objects that are named after a function, each with its position in `titles`.
    pub titled: Vec<(BlockId, usize)>,
    pub titles: Interner<Title>,
    /// The pointers from objects into mappings.
    pub into_mappings: Vec<(BlockId, StepId, Address)>,
    /// The containers that were being resized or sorted.
    pub in_change: Vec<BlockId>,
}

impl References {
    /// Reads every object of the context's census.
    pub fn find(context: &Context) -> Self {
        let (mut all, Context { program, reader, census, .. }) = (Self::default(), *context);
        let walk = |run: &BlockRun| {
            let mut walker = Walker::new(context);
            walker.found.references.reserve(2 * run.ids().len());
            let read = |block| {
                let object = census.object(block).inspect(|&object| walker.object(object));
                let count = object.and_then(|object| census.count_of(reader, object));
                (walker.found.references.len() as u32, count.unwrap_or(UNCOUNTED))
            };
            (run.ids().map(read).collect::<(Vec<_>, Vec<_>)>(), walker.found)
        };
        all.ends.reserve_exact(program.blocks.len());
        all.counts.reserve_exact(program.blocks.len());
        program.process.workers.for_each(&program.blocks.runs(), walk, |((ends, counts), found)| {
            // So many references are more than an image can have, and it is refused.
            let earlier = u32::try_from(all.list.len()).unwrap_or(u32::MAX);
            all.ends.extend(ends.into_iter().map(|end| earlier.saturating_add(end)));
            all.counts.extend(counts);
            let references = all.adopt(found);
            all.list.extend(references);
        });
        all
    }

    /// Takes over what a walker has `found`, and returns its references with the steps' numbers in `self`.
    pub fn adopt(&mut self, found: Found) -> Vec<Reference> {
        let Found { steps, mut references, parts, fills, titled, titles, into_mappings, in_change } = found;
        let steps: Vec<_> = steps.into_iter().map(|step| StepId(self.steps.insert_full(step).0 as u32)).collect();
        let names: Vec<_> = titles.into_iter().map(|name| self.titles.insert_full(name).0).collect();
        references.iter_mut().for_each(|reference| reference.step = steps[reference.step.index()]);
        self.parts.extend(parts);
        self.fills.extend(fills);
        self.in_change.extend(in_change);
        self.titled.extend(titled.into_iter().map(|(block, name)| (block, names[name])));
        self.into_mappings.extend(into_mappings.into_iter().map(|(from, step, to)| (from, steps[step.index()], to)));
        references
    }

    /// The references from all objects.
    pub fn all(&self) -> &[Reference] {
        &self.list
    }

    /// The references from all but the blocks in `left_out`, which must be in order.
    pub fn all_but<'a>(&'a self, left_out: &'a [BlockId]) -> impl Iterator<Item = &'a [Reference]> {
        let starts = [0].into_iter().chain(left_out.iter().map(|&block| self.places(block).end));
        let ends = left_out.iter().map(|&block| self.places(block).start).chain([self.list.len()]);
        starts.zip(ends).map(|(start, end)| &self.list[start..end])
    }

    /// The references from `block`.
    #[inline]
    pub fn of(&self, block: BlockId) -> &[Reference] {
        &self.list[self.places(block)]
    }

    #[inline]
    fn places(&self, block: BlockId) -> std::ops::Range<usize> {
        block.index().checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[block.index()] as usize
    }
}

/// For each block that is the `__dict__` of an object, or in 3.10 the frame of a generator, one more than that object's
/// position. The zeros for the others take no memory.
pub struct Owners(Vec<u32>);

impl Owners {
    /// Asks each object of the `census` that may have such a block.
    pub fn find(program: Program, reader: Reader, census: &Census) -> Self {
        let has_frame = |class: &Class| class.kind == Kind::Generator && reader.layout.minor == 10;
        let may_own =
            |class: &Class| has_frame(class) || class.dict_offset != 0 || class.flags & flags::MANAGED_DICT != 0;
        let may_own = Vec::from_iter(census.classes.iter().map(may_own));
        let pairs = |run: &BlockRun| {
            let pairs = census.objects_in(run, &may_own).filter_map(|owner| {
                let address = match census.class(owner.class) {
                    class if has_frame(class) => reader.word(owner.address, reader.layout.generator_frame),
                    class => reader.attributes(owner.address, class).dictionary,
                };
                Some((census.object_at(address)?.block, owner.block))
            });
            pairs.collect::<Vec<_>>()
        };
        let mut owners = vec![0; program.blocks.len()];
        program.process.workers.for_each(&program.blocks.runs(), pairs, |pairs| {
            pairs.into_iter().for_each(|(dictionary, owner)| owners[dictionary.index()] = owner.index() as u32 + 1);
        });
        Self(owners)
    }

    /// The object whose `__dict__` or frame `block` is.
    #[inline]
    pub fn of(&self, block: BlockId) -> Option<BlockId> {
        self.0[block.index()].checked_sub(1).map(|owner| BlockId::at(owner as usize))
    }
}
