//! Collects the references of one object after another.

use super::frames::Function;
use super::{Counted, Owners, Step, Title};
use crate::allocators::BlockId;
use crate::graph::Interner;
use crate::process::Address;
use crate::program::Program;
use crate::runtimes::python::census::{Census, ClassId, TAG_BITS};
use crate::runtimes::python::modules::Modules;
use crate::runtimes::python::parts::{Part, PartKind};
use crate::runtimes::python::reader::Reader;
use crate::runtimes::python::vocabulary::Vocabulary;
use heapstats_format::{Fill, Strength};
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;
use std::rc::Rc;

/// What all walkers read.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub program: Program<'a>,
    pub reader: Reader<'a>,
    pub census: &'a Census<'a>,
    pub modules: &'a Modules,
    pub vocabulary: &'a Vocabulary,
    pub owners: &'a Owners,
}

/// The position of a [`Step`] in a list of them.
#[derive(Clone, Copy)]
pub struct StepId(pub(super) u32);

impl StepId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One reference to a block.
#[derive(Clone, Copy)]
pub struct Reference {
    pub target: BlockId,
    pub step: StepId,
}

/// What one walker has found. The fields are as in [`References`](super::References).
#[derive(Default)]
pub struct Found {
    pub(super) steps: Interner<Step>,
    pub(super) references: Vec<Reference>,
    pub(super) parts: Vec<Part>,
    pub(super) fills: Vec<(Part, Fill)>,
    pub(super) titled: Vec<(BlockId, usize)>,
    pub(super) titles: Interner<Title>,
    pub(super) into_mappings: Vec<(BlockId, StepId, Address)>,
    pub(super) in_change: Vec<BlockId>,
}

/// What a step is made from, which is quicker to look up than its text.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    /// A class, and an offset in its instances.
    Field(Address, u64),
    /// A class or a module, and the `str` that names an attribute.
    Attribute(Address, Address),
}

/// The steps that need no name from the program.
#[derive(Clone, Copy)]
pub(super) struct CommonSteps {
    pub items: StepId,
    pub keys: StepId,
    pub values: StepId,
    pub class: StepId,
    pub dictionary: StepId,
    pub weak: StepId,
    pub likely: StepId,
    pub part: StepId,
    /// To the start of a native block, and to any other place in one.
    pub native: StepId,
    pub guessed: StepId,
    /// From a word that may be a plain number.
    pub stray: StepId,
}

/// Reads objects, and adds what they refer to to what it has found.
pub struct Walker<'a> {
    pub(super) context: &'a Context<'a>,
    pub(super) reader: Reader<'a>,
    pub(super) common: CommonSteps,
    pub(super) functions: FxHashMap<Address, Rc<Function>>,
    /// The position among the found titles, by a code object and the class of what is named after that.
    pub(super) titles: FxHashMap<(Address, ClassId), usize>,
    steps: FxHashMap<Origin, StepId>,
    pub found: Found,
}

impl<'a> Walker<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let mut found = Found::default();
        let mut add = |step| StepId(found.steps.insert_full(step).0 as u32);
        let uncounted = |step: Step, strength| step.counted(Counted::No).holding(strength);
        let common = CommonSteps {
            items: add(Step::element("[items]")),
            keys: add(Step::element("[keys]")),
            values: add(Step::element("[values]")),
            class: add(uncounted(Step::field("__class__", None), Strength::Borrowed)),
            dictionary: add(Step::internal(Counted::Yes)),
            weak: add(uncounted(Step::element(""), Strength::Weak)),
            likely: add(Step::element("").counted(Counted::Likely)),
            part: add(Step::internal(Counted::No)),
            native: add(uncounted(Step::element(""), Strength::Raw)),
            guessed: add(uncounted(Step::element(""), Strength::Guessed)),
            stray: add(uncounted(Step::element(""), Strength::Stray)),
        };
        let (functions, titles, steps) = <_>::default();
        Self { context, reader: context.reader, common, functions, titles, steps, found }
    }

    /// The number of `step`.
    pub fn step(&mut self, step: Step) -> StepId {
        StepId(self.found.steps.insert_full(step).0 as u32)
    }

    /// The number of the step that comes from `origin`, which `make` gives the first time.
    #[inline]
    pub(super) fn step_from(&mut self, origin: Origin, make: impl FnOnce() -> Step) -> StepId {
        self.steps.get(&origin).copied().unwrap_or_else(|| {
            let step = self.step(make());
            *self.steps.entry(origin).or_insert(step)
        })
    }

    /// Adds a reference to the object at `address`, if one is there.
    #[inline]
    pub fn refer(&mut self, step: StepId, address: Address) {
        if let Some(object) = self.context.census.object_at(address) {
            self.found.references.push(Reference { target: object.block, step });
        }
    }

    /// How many references have been found so far.
    pub fn count(&self) -> usize {
        self.found.references.len()
    }

    /// Makes the block that has `address` a part of `owner`, of that `kind`, unless it is the owner's own.
    #[inline]
    pub(super) fn part(&mut self, owner: BlockId, address: Address, kind: PartKind) -> Option<Part> {
        self.sized_part(owner, address, u64::MAX, kind)
    }

    /// Like [`Self::part`], for one that ends `length` bytes after `address`.
    #[inline(always)]
    pub(super) fn sized_part(&mut self, owner: BlockId, address: Address, length: u64, kind: PartKind) -> Option<Part> {
        let blocks = self.context.program.blocks;
        let block = blocks.find(address).filter(|&block| block != owner)?;
        let size = (address - blocks.range(block).start).saturating_add(length);
        let size = u32::try_from(size).ok().filter(|_| blocks.fits(block, size)).and_then(NonZeroU32::new);
        self.found.references.push(Reference { target: block, step: self.common.part });
        self.found.parts.push(Part { block, owner, kind, size });
        Some(Part { block, owner, kind, size })
    }

    /// Adds what a `word` of `owner` whose meaning is not known points at: an object, a native block or a mapping.
    #[inline]
    pub(super) fn unknown_word(&mut self, owner: BlockId, word: u64) {
        let Context { program, census, .. } = self.context;
        let Some(target) = program.blocks.find(word) else {
            if word != 0 && program.regions.areas.may_hold_mapping(word) {
                self.found.into_mappings.push((owner, self.common.native, word));
            }
            return;
        };
        let step = match census.object(target) {
            // The low bits may be a tag, as in the text of an `Element`.
            Some(object) if object.address == word & !TAG_BITS => self.common.likely,
            // A pointer into an object's characters is valid only while another one holds the object.
            Some(_) => return,
            None if program.blocks.range(target).start == word => self.common.native,
            None if self.reader.requested(program.blocks.range(target)).is_some_and(|it| it.start == word) => {
                self.common.native
            }
            None if program.may_be_number(word, target) => self.common.stray,
            None => self.common.guessed,
        };
        self.found.references.push(Reference { target, step });
    }
}
