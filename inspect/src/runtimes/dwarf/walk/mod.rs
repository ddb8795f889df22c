//! Runs plans over memory, the surest knowledge first.

mod settle;

use super::coverage::Coverage;
use super::erased::Erased;
use super::infer::Inferred;
use super::paths::Path;
use super::plan::{Action, Plans, Step, Ty, Variant};
use super::tracers::Tracer;
use crate::allocators::BlockId;
use crate::debuginfo::UNKNOWN;
use crate::graph::{GraphBuilder, RootId};
use crate::process::{Address, Width};
use crate::program::Program;
use heapstats_format::{Edge, Fill, Strength, TypeId};
use std::ops::Range;

/// Deeper than this, a job waits in a queue instead of on the call stack.
const DEEPEST: u32 = 24;

/// What an edge starts from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Block(BlockId),
    Static(RootId),
    Local(RootId),
}

/// How far the bytes that are being scanned can be believed to be of their type.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    Certain,
    /// The type may be wrong, so the words that it does not use are scanned too.
    Doubtful,
    /// The value may have been moved away. It owns only what nothing surer claims.
    Stale,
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

/// What a reference says of its target.
#[derive(Clone, Copy)]
pub enum Claim {
    /// The reference is one of at most this many owners.
    Owner(u64),
    /// The reference only points, this firmly.
    Pointer(Strength),
}

/// How well a type describes a block, worst first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Fit {
    Bytes = 1,
    Interior,
    Start,
    Likely,
    Exact,
}

/// How a block's name is made from a type's.
#[derive(Clone, Copy)]
pub enum Form {
    Plain,
    Array,
    /// The type explains only a part.
    Part,
    /// Its type arguments are not known.
    Generic,
}

/// Jobs run in this order, so that a block gets its type from the surest reference to it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Priority {
    Owned,
    PerhapsOwned,
    Pointed,
    Interior,
}

/// A block whose contents are still to be scanned.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub tracer: &'a dyn Tracer,
    pub block: BlockId,
    pub shown_as: Ty,
    pub trust: Trust,
    /// Whatever else the tracer needs to scan the block.
    pub words: [u64; 4],
}

/// What is known of one block.
#[derive(Clone, Copy, Default)]
struct State {
    type_id: TypeId,
    owners: u16,
    fit: u8,
    is_pointed_at: bool,
}

/// A reference whose strength depends on which others there are.
struct Dispute {
    site: Site,
    target: BlockId,
    claim: Claim,
    /// The target is a container's storage.
    is_storage: bool,
}

/// The typed walk over a heap, and all that it has found so far.
pub struct Walk<'a> {
    pub program: Program<'a>,
    pub plans: Plans<'a>,
    pub graph: &'a mut GraphBuilder,
    pub coverage: Coverage<'a>,
    pub inferred: Inferred<'a>,
    pub erased: Erased<'a>,
    /// How many more pointers `evidence` may look through.
    pub lookahead: u32,
    /// Values on a stack that a local refers to.
    pub on_stacks: Vec<(Site, Ty, Address)>,
    width: Width,
    states: Vec<State>,
    edges: Vec<(BlockId, Edge)>,
    fills: Vec<(BlockId, Fill)>,
    disputes: Vec<Dispute>,
    queues: [Vec<Job<'a>>; 4],
    running: Priority,
    depth: u32,
    type_ids: Vec<[Option<TypeId>; 4]>,
}

/// The unsigned number of `width` bytes, at most 8, that is at `offset` in `value`.
#[inline]
pub fn number(value: &[u8], (offset, width): (u64, u64)) -> u64 {
    let bytes = value.get(offset as usize..).and_then(|rest| rest.get(..width as usize));
    bytes.map_or(UNKNOWN, |bytes| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// The steps of the variant that an enum's tag selects.
#[inline]
pub fn variant<'a>(variants: &[Variant<'a>], tag: (u64, u64), value: &[u8]) -> Option<&'a [Step<'a>]> {
    let with = |tag| variants.iter().find(|variant| variant.0 == tag);
    with(Some(number(value, tag))).or_else(|| with(None)).map(|variant| variant.1)
}

impl<'a> Walk<'a> {
    pub fn new(program: Program<'a>, plans: Plans<'a>, graph: &'a mut GraphBuilder) -> Self {
        Self {
            program,
            plans,
            graph,
            coverage: Coverage::new(program.blocks, program.memory.width),
            inferred: Inferred::default(),
            erased: Erased::default(),
            lookahead: 0,
            on_stacks: Vec::new(),
            width: program.memory.width,
            states: vec![State::default(); program.blocks.len()],
            edges: Vec::new(),
            fills: Vec::new(),
            disputes: Vec::new(),
            queues: <_>::default(),
            running: Priority::Owned,
            depth: 0,
            type_ids: Vec::new(),
        }
    }

    /// Bytes in a pointer.
    #[inline]
    pub fn word_size(&self) -> u64 {
        self.width.bytes()
    }

    /// A word of a value. Beyond its end there is nothing to know.
    #[inline]
    pub fn word(&self, value: &[u8], offset: u64) -> u64 {
        value.get(offset as usize..).and_then(|rest| self.width.read(rest)).unwrap_or(UNKNOWN)
    }

    /// Finds the references in one value.
    pub fn scan(&mut self, steps: &[Step<'a>], value: &[u8], site: Site) {
        let mut scanned = 0;
        for step in steps {
            let Some(rest) = value.get(step.offset as usize..).filter(|rest| rest.len() as u64 >= step.size) else {
                continue;
            };
            if site.trust == Trust::Doubtful {
                self.guess_between(value, scanned..step.offset, site);
                scanned = scanned.max(step.offset + step.size);
            }
            let bytes = &rest[..step.size as usize];
            if matches!(step.action, Action::Opaque)
                && step.size == self.word_size()
                && self.program.blocks.find(self.word(bytes, 0)).is_none()
            {
                continue;
            }
            let site = Site { path: self.plans.paths.join(site.path, step.path), ..site };
            match step.action {
                // It gets the whole value, because a pointer's length may be a field beside it.
                Action::Trace(tracer) if tracer.follow(self, value, step, site) => {}
                Action::Trace(_) | Action::Opaque => self.guess(bytes, site),
                Action::Repeat { stride, steps } => self.scan_each(steps, bytes, stride, site),
                Action::Choose { tag, variants } => match variant(variants, tag, bytes) {
                    Some(steps) => self.scan(steps, bytes, site),
                    None => self.guess(bytes, site),
                },
                Action::Perhaps(steps) => {
                    self.scan(steps, bytes, Site { trust: site.trust.max(Trust::Stale), ..site });
                    self.guess(bytes, site);
                }
            }
        }
        if site.trust == Trust::Doubtful {
            self.guess_between(value, scanned..value.len() as u64, site);
        }
    }

    /// Finds the references in an array of `values`, each of `stride` bytes.
    pub fn scan_each(&mut self, steps: &[Step<'a>], values: &[u8], stride: u64, site: Site) {
        match steps {
            [] if site.trust == Trust::Certain => {}
            [] => self.guess(values, site),
            [only @ Step { action: Action::Opaque, .. }] if only.size == stride => self.guess(values, site),
            _ => {
                for (_, run) in self.program.memory.written_values(values, stride) {
                    run.chunks_exact(stride.max(1) as usize).for_each(|value| self.scan(steps, value, site));
                }
            }
        }
    }

    #[inline]
    fn guess_between(&mut self, value: &[u8], range: Range<u64>, site: Site) {
        if let Some(bytes) = value.get(range.start.next_multiple_of(self.word_size()) as usize..range.end as usize) {
            self.guess(bytes, site);
        }
    }

    /// Takes every word that points into a block for a reference.
    #[inline]
    pub fn guess(&mut self, bytes: &[u8], site: Site) {
        let strength = if matches!(site.source, Source::Local(_)) { Strength::Stray } else { Strength::Guessed };
        for (_, run) in self.program.memory.written_values(bytes, self.word_size()) {
            self.width.for_each_word(run, |word| {
                if let Some(target) = self.program.guessed(word) {
                    self.add_edge(site, target, strength, false);
                }
            });
        }
    }

    #[inline]
    fn add_edge(&mut self, site: Site, target: BlockId, strength: Strength, is_storage: bool) {
        // A container that has no name of its own is all that its holder is.
        let is_internal = is_storage && site.path == Path::EMPTY;
        let label = self.plans.paths.label(site.path, strength, is_internal, self.plans.info, self.graph);
        match site.source {
            Source::Block(source) if source == target => {}
            Source::Block(source) => self.edges.push((source, Edge { target: target.into(), label })),
            Source::Static(root) | Source::Local(root) => self.graph.add_root_edge(root, target, label),
        }
    }

    /// Records a reference. One that may be stale, or is only a local's, waits until all others are known.
    #[inline]
    pub fn refer(&mut self, site: Site, target: BlockId, claim: Claim, is_storage: bool) {
        let state = &mut self.states[target.index()];
        let strength = match (claim, site.trust, site.source) {
            (_, Trust::Spare, _) => Strength::Guessed,
            (_, _, Source::Local(_)) | (Claim::Owner(_), Trust::Stale, _) => {
                return self.disputes.push(Dispute { site, target, claim, is_storage });
            }
            (Claim::Owner(_), ..) => {
                state.owners = state.owners.saturating_add(1);
                Strength::Owning
            }
            (Claim::Pointer(strength), trust, _) => {
                state.is_pointed_at |= strength < Strength::Borrowed;
                if trust == Trust::Stale { strength.max(Strength::Raw) } else { strength }
            }
        };
        self.add_edge(site, target, strength, is_storage);
    }

    /// Records that a container holds its first block, and has the job scan it.
    pub fn hold(&mut self, site: Site, tracer: &'a dyn Tracer, block: BlockId, shown_as: Ty, words: [u64; 4]) -> bool {
        self.refer(site, block, Claim::Owner(1), true);
        let (priority, trust) = self.judge(site);
        self.schedule(priority, Job { tracer, block, shown_as, trust, words });
        true
    }

    /// When to scan what a value at `site` owns, and how far to believe it.
    pub fn judge(&self, site: Site) -> (Priority, Trust) {
        match (site.trust, site.source) {
            (Trust::Certain | Trust::Doubtful, _) => (Priority::Owned, Trust::Certain),
            // A static that is not set yet is all zeros, and one that is set is rarely taken again.
            (Trust::Stale, Source::Static(_)) => (Priority::Owned, Trust::Certain),
            (Trust::Stale, _) => (Priority::PerhapsOwned, Trust::Doubtful),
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
                true,
            );
        }
        self.name(block, job.shown_as, Form::Plain, if job.trust == Trust::Certain { Fit::Exact } else { Fit::Likely });
        self.coverage
            .add(block, range)
            .then_some((bytes, Site { source: Source::Block(block), path: Path::EMPTY, trust: job.trust }))
    }

    /// Calls `block` after `ty`, unless it has a name that fits at least as well.
    #[inline]
    pub fn name(&mut self, block: BlockId, ty: Ty, form: Form, fit: Fit) {
        if fit as u8 > self.states[block.index()].fit {
            let known = self.type_ids.get(ty.0 as usize).and_then(|forms| forms[form as usize]);
            let type_id = known.unwrap_or_else(|| self.spell(ty, form));
            let state = &mut self.states[block.index()];
            (state.type_id, state.fit) = (type_id, fit as u8);
        }
    }

    /// Whether an owner has said what the block is.
    pub fn is_exact(&self, block: BlockId) -> bool {
        self.states[block.index()].fit >= Fit::Likely as u8
    }

    /// The id in the graph of the name that `form` makes of `ty`.
    fn spell(&mut self, ty: Ty, form: Form) -> TypeId {
        let name = self.plans.info.type_name(self.plans.die(ty));
        let name = match (form, self.plans.plan(ty).language) {
            (Form::Plain, _) => name,
            (Form::Array, crate::debuginfo::Language::Rust) => format!("[{name}]"),
            (Form::Array, _) => format!("{name}[]"),
            (Form::Generic, _) => format!("{}<?>", name.split('<').next().unwrap_or_default()),
            (Form::Part, _) => format!("{name} and more"),
        };
        self.type_ids.resize(self.type_ids.len().max(ty.0 as usize + 1), [None; 4]);
        let type_id = self.graph.type_id(&name);
        if let Some(value) = self.plans.info.users_type(self.plans.die(ty)) {
            self.graph.mark_users_type(type_id, value.is_future());
        }
        *self.type_ids[ty.0 as usize][form as usize].insert(type_id)
    }

    /// Records how full a container's `block` is.
    pub fn record_fill(&mut self, block: BlockId, length: u64, capacity: u64) {
        self.fills.push((block, Fill { length, capacity }));
    }

    /// Does `job` now if nothing surer is waiting, or else queues it.
    #[inline]
    pub fn schedule(&mut self, priority: Priority, job: Job<'a>) {
        if priority <= self.running && self.depth < DEEPEST {
            self.depth += 1;
            job.tracer.scan(self, &job);
            self.depth -= 1;
        } else {
            self.queues[priority as usize].push(job);
        }
    }

    /// Does the jobs for blocks that are certainly owned.
    pub fn run_certain(&mut self) {
        while let Some(job) = self.queues[Priority::Owned as usize].pop() {
            job.tracer.scan(self, &job);
        }
    }

    /// Does all jobs, in order of priority.
    pub fn run(&mut self) {
        let priorities = [Priority::Owned, Priority::PerhapsOwned, Priority::Pointed, Priority::Interior];
        while let Some((priority, job)) =
            priorities.into_iter().find_map(|priority| Some((priority, self.queues[priority as usize].pop()?)))
        {
            self.running = priority;
            job.tracer.scan(self, &job);
        }
    }
}
