//! The walk that follows the leads into chunks, and proposes a part for each object there.

use super::extents::{Chunk, Part, choose_parts};
use super::{Lead, LeadKind};
use crate::allocators::BlockId;
use crate::process::Address;
use crate::runtimes::dwarf::likeness::Judge;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Action, Plans, Step, Ty};
use crate::runtimes::dwarf::tracers;
use crate::runtimes::dwarf::walk::{Fit, Form, Site, Source, Trust, Walk};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// What the first walk hands to the second.
struct Survey<'a> {
    leads: Vec<Lead<'a>>,
    chunks: FxHashMap<BlockId, Chunk>,
    /// The other blocks that have been scanned, and whose references into chunks are among the leads.
    scanned: Vec<BlockId>,
}

/// The parts that the second walk has proposed.
pub struct Proposals {
    chunks: FxHashMap<BlockId, Chunk>,
    /// Each part's id, and whether it may go on past its size, by its start and its size.
    parts: FxHashMap<(Address, u64), (BlockId, bool)>,
}

/// The parts that should be carved out of blocks, by the leads of a `walk` that has run. They are in order of address.
///
/// The names and edges that the survey finds on its way go to a scratch graph.
pub fn find_parts(walk: &mut Walk) -> Vec<Range<Address>> {
    let Some(survey) = Survey::prepare(walk) else { return Vec::new() };
    let mut scratch = crate::runtimes::dwarf::empty_graph();
    let source = Source::Static(scratch.root(String::new(), "", "", None));
    let mut second = Walk::new(walk.program, Plans::new(walk.plans.info, walk.plans.arena), scratch);
    // The leads are in terms of the first walk's plans.
    std::mem::swap(&mut walk.plans, &mut second.plans);
    let parts = survey.run(&mut second, Site { source, path: Path::EMPTY, trust: Trust::Certain });
    walk.plans = second.plans;
    walk.plans.paths.forget_labels();
    parts
}

impl<'a> Survey<'a> {
    /// Takes the leads of a `walk` that has run, if any of them is to more than bytes inside a chunk.
    fn prepare(walk: &mut Walk<'a>) -> Option<Self> {
        let (mut leads, blocks) = (std::mem::take(&mut walk.arenas.leads), walk.program.blocks);
        leads.retain(|lead| walk.may_be_chunk(lead.chunk));
        let mut is_solid = |lead: &&Lead| match lead.kind {
            LeadKind::Pointer { address, ty, .. } => {
                address != blocks.range(lead.chunk).start && !walk.plans.plan(ty).is_byte
            }
            LeadKind::Container(_) => true,
        };
        let suspects: FxHashSet<BlockId> = leads.iter().filter(&mut is_solid).map(|lead| lead.chunk).collect();
        if suspects.is_empty() {
            return None;
        }
        // A chunk may have been scanned as an array of its header, and then its words are not what they seemed.
        let mut arrays = FxHashSet::default();
        for lead in &leads {
            if !arrays.contains(&lead.chunk) && is_to_element(walk, lead) {
                arrays.insert(lead.chunk);
            }
        }
        let is_misread = |source| suspects.contains(&source) && !arrays.contains(&source);
        leads.retain(|lead| !matches!(lead.source, Source::Block(source) if is_misread(source)));
        let (mut chunks, mut scanned) = (FxHashMap::default(), Vec::new());
        for block in blocks.ids() {
            if walk.may_be_chunk(block) {
                chunks.insert(block, Chunk { element_size: element_size(walk, block) });
            } else if !walk.coverage.is_untouched(block) {
                scanned.push(block);
            }
        }
        Some(Self { leads, chunks, scanned })
    }

    /// Has a fresh `walk` follow the leads from `site`, and returns the parts that should be carved.
    fn run(self, walk: &mut Walk<'a>, site: Site) -> Vec<Range<Address>> {
        let program = walk.program;
        self.scanned.into_iter().for_each(|block| walk.coverage.add_whole(block));
        walk.arenas.survey = Some(Proposals { chunks: self.chunks, parts: FxHashMap::default() });
        for lead in self.leads {
            match lead.kind {
                LeadKind::Pointer { address, ty, count } => tracers::follow_lead(walk, address, ty, count, site),
                LeadKind::Container(container) => _ = container.0.follow(walk, &container.2, &container.1, site),
            }
            walk.run();
        }
        Judge::default().decide(walk);
        let Some(Proposals { chunks, parts }) = walk.arenas.survey.take() else { return Vec::new() };
        // A part that got no name was only asked about.
        let named = parts.into_iter().filter(|&(_, (part, _))| walk.rank(part).has(Fit::Bytes));
        let parts = named.map(|((start, size), (part, is_open))| Part {
            range: start..start + size,
            is_open,
            is_solid: walk.rank(part).has(Fit::Interior),
            is_owned: walk.is_exact(part),
        });
        let chosen = choose_parts(parts.collect(), &chunks, program.blocks);
        program.blocks.forget_proposed_parts();
        chosen
    }
}

/// Whether `lead` bears out that its chunk is the array that it has been taken for: it is to a later element.
fn is_to_element(walk: &mut Walk, lead: &Lead) -> bool {
    let LeadKind::Pointer { address, ty, .. } = lead.kind else { return false };
    let Some(array) = walk.names.named(walk.type_id(lead.chunk)).filter(|named| named.form == Form::Array) else {
        return false;
    };
    let (info, offset) = (walk.plans.info, address - walk.program.blocks.range(lead.chunk).start);
    let [element, target] = [array.ty, ty].map(|ty| walk.plans.die(ty));
    offset > 0
        && offset.is_multiple_of(walk.plans.plan(array.ty).size)
        && info.record_name(element).is_some_and(|name| info.record_name(target) == Some(name))
}

/// The size of the elements of `block`, if it has been taken for an array of structs.
fn element_size(walk: &mut Walk, block: BlockId) -> Option<u64> {
    let named = walk.names.named(walk.type_id(block))?;
    let plan = walk.plans.plan(named.ty);
    let stride = |step: &Step| if let Action::Repeat { stride, .. } = step.action { Some(stride) } else { None };
    match named.form {
        Form::Array => Some(plan.size),
        Form::Plain => plan.tail.map(|(_, element, _)| walk.plans.plan(element).size).or(plan
            .steps
            .iter()
            .max_by_key(|step| step.size)
            .and_then(stride)),
        _ => None,
    }
}

impl Walk<'_> {
    /// Whether this walk is a survey.
    #[inline]
    pub fn is_surveying(&self) -> bool {
        self.arenas.survey.is_some()
    }

    /// The part of `size` bytes at `address` in `block`, if this walk is a survey and that is a chunk.
    ///
    /// A part that `is_open` may go on past that size, as a string or a flexible array does.
    #[inline]
    pub fn part_at(&mut self, block: BlockId, address: Address, size: u64, is_open: bool) -> Option<BlockId> {
        let (survey, blocks) = (self.arenas.survey.as_mut()?, self.program.blocks);
        let range = blocks.range(block);
        if size == 0
            || size > range.end - address
            || address == range.start && blocks.fits(block, size)
            || !survey.chunks.contains_key(&block)
        {
            return None;
        }
        let known = survey.parts.len();
        let proposed = survey
            .parts
            .entry((address, size))
            .or_insert_with(|| (blocks.propose_part(address..address + size), false));
        proposed.1 |= is_open;
        let part = proposed.0;
        if survey.parts.len() > known {
            self.add_block();
        }
        Some(part)
    }

    /// The part for `count` values of `ty` at `address` in `block`, if they make sense there.
    pub fn part_for(
        &mut self,
        block: BlockId,
        address: Address,
        ty: Ty,
        count: Option<u64>,
        size: u64,
    ) -> Option<BlockId> {
        let plan = self.plans.plan(ty);
        let is_pointer = self.plans.info.pointee(self.plans.die(ty)).is_some();
        // One value at the start of an array of its kind says nothing of an arena.
        let is_array =
            address == self.program.blocks.range(block).start && count.is_none() && (is_pointer || plan.is_byte);
        let first = self.program.memory.bytes(address, plan.size).filter(|_| !is_array)?;
        // What a stale pointer leads to may have been overwritten.
        if size == plan.size {
            self.fitting(plan.steps, first, tracers::Look::NEAR)?;
        }
        self.part_at(block, address, size, count.is_none() && (plan.is_byte || plan.tail.is_some()))
    }
}
