//! Runs plans over memory, the surest knowledge first.
//!
//! The `agenda` has the blocks that wait. `scan` takes a plan's steps over one value, and `bulk` over many at once. Each
//! pointer gives its target one of the `names`, and becomes an edge, or a dispute that `settle` decides at the end.

mod agenda;
mod bulk;
mod mappings;
mod names;
mod pace;
mod scan;
mod settle;
mod slices;

pub use agenda::{Job, Priority};
pub use bulk::{Body, Operation, Target, Usual};
pub use names::{Fit, Form};
pub use pace::WARMED;
pub use scan::{for_each_part, is_length, number, variant, word};
pub use slices::LEAST_BUFFER;

use super::arenas::Arenas;
use super::contents::Placements;
use super::coverage::Coverage;
use super::erased::Erased;
use super::infer::Answers;
use super::journal::{Journal, Record};
use super::likeness::{Layouts, Undecided};
use super::paths::Path;
use super::plan::{Plans, Ty};
use super::tracers::Tracer;
use crate::allocators::BlockId;
use crate::graph::{Aim, GraphBuilder, RootId};
use crate::process::Address;
use crate::program::Program;
use agenda::Agenda;
use heapstats_format::{Edge, Fill, Strength, TypeId};
use names::{Rank, TypeNames};
use rustc_hash::{FxHashMap, FxHashSet};

/// What an edge starts from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Block(BlockId),
    Static(RootId),
    Local(RootId),
}

/// How far the bytes that are being scanned can be believed to be of their type.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Trust {
    Certain,
    /// The type may be wrong, so the words that it does not use are scanned too.
    Doubtful,
    /// The value may have been moved away. It owns only what nothing surer claims.
    Stale,
    /// In a slot of a queue or a buffer, which keeps the bytes of what has been taken out of it.
    Slot,
    /// Beyond the length of an array: probably stale.
    Spare,
}

/// Where a value is.
#[derive(Clone, Copy)]
pub struct Site {
    pub source: Source,
    pub path: Path,
    pub trust: Trust,
}

impl Site {
    /// Whether the value is in the heap, and may be what an earlier value has left there.
    #[inline]
    pub fn may_be_leftover(self) -> bool {
        self.trust >= Trust::Stale && matches!(self.source, Source::Block(_))
    }

    /// When to scan the block whose start a plain pointer at this site leads to, and how well the pointer's type fits it.
    #[inline]
    pub fn pointed(self) -> (Priority, Fit) {
        match self.may_be_leftover() {
            true => (Priority::PerhapsPointed, Fit::PerhapsStart),
            false => (Priority::Pointed, Fit::Start),
        }
    }
}

/// What a reference says of its target.
#[derive(Clone, Copy)]
pub enum Claim {
    /// The reference is one of at most this many owners.
    Owner(u64),
    /// The reference only points, this firmly.
    Pointer(Strength),
}

/// What is known of one block.
#[derive(Clone, Copy, Default)]
pub struct State {
    type_id: TypeId,
    owners: u16,
    rank: Rank,
    marks: pace::Marks,
}

impl State {
    /// The block's type, which may be the unknown one.
    #[inline]
    pub fn type_id(&self) -> TypeId {
        self.type_id
    }

    /// Whether the block is known only to be bytes.
    #[inline]
    pub fn is_bytes(&self) -> bool {
        self.rank.is(Fit::Bytes)
    }
}

/// A reference whose strength depends on which others there are.
struct Dispute {
    site: Site,
    target: BlockId,
    claim: Claim,
    aim: Aim,
}

/// The typed walk over a heap, and all that it has found so far.
pub struct Walk<'a> {
    /// What the walk reads: the program, and the plans of its types.
    pub program: Program<'a>,
    pub plans: Plans<'a>,
    /// What is known of each block: its name and its owners, and which of its bytes have been scanned.
    states: Vec<State>,
    pub coverage: Coverage<'a>,
    pub names: TypeNames,
    /// What the walk writes: the roots, the types and the labels, and all else that it has found.
    pub graph: GraphBuilder,
    pub found: Found,
    pub placements: Placements,
    /// What is still to be scanned: single blocks, and the values that wait for a round.
    agenda: Agenda<'a>,
    bulk: bulk::Bulk<'a>,
    pace: pace::Pace,
    /// What the walk keeps for the steps that come after it.
    pub locals: Locals,
    pub inference: Inference<'a>,
    pub arenas: Arenas<'a>,
}

/// The references that a walk has found.
#[derive(Default)]
pub struct Found {
    /// The edges and the fills that are certain.
    journal: Journal,
    disputes: Vec<Dispute>,
    slices: Vec<slices::Slice>,
    pub into_mappings: crate::runtimes::mappings::Pointers,
}

/// What is known of the local variables. It decides which of them own what they point at.
#[derive(Default)]
pub struct Locals {
    /// Where each local starts.
    pub starts: FxHashMap<RootId, Address>,
    /// Values on a stack that a local refers to.
    pub on_stacks: Vec<(Site, Ty, Address)>,
    /// The addresses on a stack that a local borrows. A value that is borrowed has not been moved away.
    pub borrowed: FxHashSet<Address>,
    /// The boxed closures that are being called, each with a local of the call. Their values have moved out of the box.
    pub called_closures: FxHashMap<BlockId, RootId>,
}

/// The blocks that wait for a type to be inferred, and what inference has worked out so far.
#[derive(Default)]
pub struct Inference<'a> {
    pub erased: Erased<'a>,
    pub undecided: Undecided<'a>,
    pub answers: Answers<'a>,
    pub layouts: Layouts<'a>,
    /// The blocks that were [open](Walk::open_blocks) when that was last asked.
    open: Option<Vec<BlockId>>,
}

impl<'a> Walk<'a> {
    pub fn new(program: Program<'a>, plans: Plans<'a>, graph: GraphBuilder) -> Self {
        Self {
            program,
            plans,
            states: vec![State::default(); program.blocks.len()],
            coverage: Coverage::new(program.blocks, program.memory.width),
            names: TypeNames::default(),
            graph,
            found: Found::default(),
            placements: Placements::default(),
            agenda: Agenda::default(),
            bulk: <_>::default(),
            pace: <_>::default(),
            locals: Locals::default(),
            inference: Inference::default(),
            arenas: Arenas::default(),
        }
    }

    /// Bytes in a pointer.
    #[inline]
    pub fn word_size(&self) -> u64 {
        self.program.memory.width.bytes()
    }

    /// The [`word`] at `offset` in `value`.
    #[inline]
    pub fn word(&self, value: &[u8], offset: u64) -> u64 {
        word(self.program.memory.width, value, offset)
    }

    #[inline(always)]
    fn add_edge(&mut self, site: Site, target: BlockId, strength: Strength, aim: Aim) {
        // A container that has no name of its own is all that its holder is.
        let aim = if aim == Aim::Part && site.path != Path::EMPTY { Aim::Whole } else { aim };
        let label = self.plans.paths.label(site.path, strength, aim, self.plans.info, &mut self.graph);
        match site.source {
            Source::Block(source) if source == target => {}
            Source::Block(source) => {
                self.found.journal.add(source, Record::Edge(Edge { target: target.into(), label }))
            }
            Source::Static(root) | Source::Local(root) => self.graph.add_root_edge(root, target, label),
        }
    }

    /// Records a reference. One that may be stale, or is only a local's, waits until all others are known.
    #[inline(always)]
    pub fn refer(&mut self, site: Site, target: BlockId, claim: Claim, aim: Aim) {
        let state = &mut self.states[target.index()];
        let strength = match (claim, site.trust, site.source) {
            (_, Trust::Spare, _) => Strength::Stray,
            (_, _, Source::Local(_)) | (Claim::Owner(_), Trust::Stale | Trust::Slot, _) => {
                return self.found.disputes.push(Dispute { site, target, claim, aim });
            }
            (Claim::Owner(_), Trust::Doubtful, Source::Block(source))
                if self.locals.called_closures.contains_key(&source) =>
            {
                return self.found.disputes.push(Dispute { site, target, claim, aim });
            }
            (Claim::Owner(_), ..) => {
                state.owners = state.owners.saturating_add(1);
                Strength::Owning
            }
            (Claim::Pointer(strength), Trust::Slot, _) => strength.max(Strength::Borrowed),
            (Claim::Pointer(strength), trust, _) => {
                state.marks.point_at(strength < Strength::Borrowed);
                if trust == Trust::Stale { strength.max(Strength::Raw) } else { strength }
            }
        };
        self.add_edge(site, target, strength, aim);
    }

    /// Records that a container holds its first block, and has the job scan it.
    pub fn hold(&mut self, site: Site, tracer: &'a dyn Tracer, block: BlockId, shown_as: Ty, words: [u64; 4]) -> bool {
        self.refer(site, block, Claim::Owner(1), Aim::Part);
        let (priority, trust) = self.judge(site);
        self.schedule(priority, Job { tracer, block, shown_as, trust, words });
        true
    }

    /// When to scan what a value at `site` owns, and how far to believe it.
    pub fn judge(&self, site: Site) -> (Priority, Trust) {
        match (site.trust, site.source) {
            (Trust::Certain | Trust::Doubtful, _) => (Priority::Owned, Trust::Certain),
            // A static that is not set yet is all zeros, and one that is set is rarely taken again.
            (Trust::Stale | Trust::Slot, Source::Static(_)) => (Priority::Owned, Trust::Certain),
            (Trust::Stale | Trust::Slot, _) => (Priority::PerhapsOwned, Trust::Doubtful),
            (Trust::Spare, _) => (Priority::Interior, Trust::Doubtful),
        }
    }

    /// Takes up another block of the container whose first block is the job's. Returns its bytes if it is new.
    #[inline]
    pub fn enter_part(&mut self, job: &Job, block: BlockId) -> Option<(&'a [u8], Site)> {
        let range = self.program.blocks.range(block);
        let bytes = self.program.memory.bytes(range.start, range.end - range.start)?;
        if block != job.block {
            self.refer(
                Site { source: Source::Block(job.block), path: Path::EMPTY, trust: Trust::Certain },
                block,
                Claim::Owner(1),
                Aim::Part,
            );
        }
        self.name(block, job.shown_as, Form::Plain, if job.trust == Trust::Certain { Fit::Exact } else { Fit::Likely });
        self.coverage
            .add(block, range)
            .then_some((bytes, Site { source: Source::Block(block), path: Path::EMPTY, trust: job.trust }))
    }

    /// Records how full a container's `block` is.
    pub fn record_fill(&mut self, block: BlockId, length: u64, capacity: u64) {
        self.record(block, Record::Fill { fill: Fill { length, capacity }, data_stride: 0 });
    }

    /// Records something of `block`.
    pub fn record(&mut self, block: BlockId, record: Record) {
        self.found.journal.add(block, record);
    }

    /// The blocks of which more may still be learnt, in order. Any other has a proved type that explains all of it.
    pub fn open_blocks(&mut self) -> Vec<BlockId> {
        let (Self { states, coverage, .. }, blocks) = (&*self, self.program.blocks);
        let is_open = |&block: &BlockId| {
            let rank = states[block.index()].rank;
            let least = if blocks.are_carved() { Fit::Likely } else { Fit::PerhapsStart };
            !(coverage.is_whole(block) && rank.is_proved() && rank.has(least))
        };
        let open = match &self.inference.open {
            Some(earlier) => earlier.iter().copied().filter(is_open).collect(),
            None => self.program.process.workers.collect(&blocks.runs(), |run| run.ids().filter(is_open).collect()),
        };
        self.inference.open.insert(open).clone()
    }

    /// Makes room for what is known of one more block, which is a proposed part.
    pub fn add_block(&mut self) {
        self.states.push(State::default());
        self.coverage.add_block();
    }
}
