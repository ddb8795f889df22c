//! The steps for one kind of value at one kind of site, as data that any thread can read.

use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Action, Step, Ty};
use crate::runtimes::dwarf::tracers::Vector;
use crate::runtimes::dwarf::walk::{Claim, Fit, Form, Priority, Site, Trust, Walk, for_each_part};
use rustc_hash::FxHashMap;

/// Enums and arrays that lie deeper in each other are left to their steps, and so is a longer array inside a value.
const DEEPEST: u32 = 4;
const LONGEST_ARRAY: u64 = 1 << 10;

/// The operations on each of some values.
#[derive(Clone, Copy)]
pub struct Routine<'a>(&'a Body<'a>);

/// What a [`Routine`] refers to.
pub struct Body<'a> {
    /// The size of a value. If it is 0, the values are only words, and the one operation takes them all.
    pub(super) stride: usize,
    pub(super) operations: &'a [Operation<'a>],
}

impl<'a> Routine<'a> {
    #[inline]
    pub(super) fn body(self) -> &'a Body<'a> {
        self.0
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.operations.is_empty()
    }

    /// The bytes at whose multiples some values may be divided.
    #[inline]
    pub fn stride(self) -> usize {
        if self.0.stride == 0 { size_of::<u64>() } else { self.0.stride }
    }
}

/// What to do with the `size` bytes at `offset` in a value.
pub struct Operation<'a> {
    pub(super) offset: usize,
    pub(super) size: usize,
    /// The position of its [`Effect`].
    pub(super) id: u32,
    pub(super) kind: Kind<'a>,
}

impl Operation<'_> {
    /// Its part of `value`.
    #[inline(always)]
    pub(super) fn bytes_in<'v>(&self, value: &'v [u8]) -> &'v [u8] {
        let rest = value.get(self.offset..).unwrap_or_default();
        &rest[..rest.len().min(self.size)]
    }
}

/// How an [`Operation`] reads its bytes.
pub(super) enum Kind<'a> {
    /// There is nothing to do unless one of the words may be a reference.
    Words,
    /// They are a pointer or a vector.
    Usual(Target),
    /// They are an enum, whose tag is at an offset and has a width.
    Choose { tag: (u64, u64), variants: Vec<(Option<u64>, Routine<'a>)> },
    /// They are an array of such values.
    Repeat(Routine<'a>),
    /// Only their step knows. If it `ignores_zeros`, there is nothing to do for bytes that are all zero.
    Other { ignores_zeros: bool },
}

/// How a pointer or a vector leads to its target, in the usual case.
#[derive(Clone, Copy)]
pub enum Target {
    /// The word at `offset`, under `mask`, is the start of a block that was allocated for `size` bytes. The value is
    /// after a `header`, which starts with the number of its owners if there is one.
    Value { offset: u64, mask: u64, header: u64, size: u64 },
    /// That word is the start of a block of bytes, which has from 2 to `longest` of them.
    Bytes { offset: u64, mask: u64, longest: u64 },
    /// The vector's storage is a block of its own, which its elements start.
    Storage(Vector),
}

/// What a tracer does in its usual case.
#[derive(Clone, Copy)]
pub struct Usual {
    pub target: Target,
    pub claim: Claim,
    /// What the target is called.
    pub name: (Ty, Form, Fit),
    /// When the value that a pointer leads to is scanned, and how far it is believed, if it is scanned.
    pub scan: Option<(Priority, Trust)>,
}

/// What the walk does with what an [`Operation`] has found.
#[derive(Clone, Copy)]
pub(super) struct Effect<'a> {
    /// The step that the operation stands for. Words between steps have none.
    pub step: Option<&'a Step<'a>>,
    /// The path of the value, and that of the step.
    pub paths: [Path; 2],
    pub trust: Trust,
    pub is_inferring: bool,
    pub usual: Option<Usual>,
    /// The routine for what is in the usual target, once one has been met.
    pub contents: Option<Contents<'a>>,
}

/// What is in the usual target of a pointer or a vector.
#[derive(Clone, Copy)]
pub(super) struct Contents<'a> {
    /// A value that goes on past its type's size has none.
    pub routine: Option<Routine<'a>>,
    /// The size of a vector's elements if they are plain data, and otherwise 0.
    pub data_stride: u64,
}

/// The address and the number of some steps, the size of their value, and the kind of site.
type Key = (usize, usize, usize, Path, Trust, bool);

/// The routines that have been needed, and the effects of their operations.
#[derive(Default)]
pub(super) struct Routines<'a> {
    known: FxHashMap<Key, Routine<'a>>,
    last: Option<(Key, Routine<'a>)>,
    pub effects: Vec<Effect<'a>>,
}

impl<'a> Walk<'a> {
    /// The routine that does what [`Self::scan`] does for a value of `size` bytes at such a `site`.
    #[inline]
    pub(super) fn routine(&mut self, steps: &'a [Step<'a>], size: usize, site: Site) -> Routine<'a> {
        let key = (steps.as_ptr().addr(), steps.len(), size, site.path, site.trust, self.agenda.is_inferring);
        if let Some((_, routine)) = self.bulk.routines.last.filter(|&(last, _)| last == key) {
            return routine;
        }
        let known = self.bulk.routines.known.get(&key).copied();
        let routine = known.unwrap_or_else(|| self.compile(steps, size, site, DEEPEST));
        if known.is_none() {
            self.bulk.routines.known.insert(key, routine);
        }
        self.bulk.routines.last.insert((key, routine)).1
    }

    /// The routine that does what [`Self::scan_each`] does.
    pub(super) fn routine_for_each(&mut self, steps: &'a [Step<'a>], stride: usize, site: Site) -> Routine<'a> {
        match Self::are_words(steps, stride as u64, site.trust) {
            true => self.routine_for_words(site),
            false => self.routine(steps, stride.max(1), site),
        }
    }

    /// The routine that does what [`Self::guess`] does.
    pub(super) fn routine_for_words(&mut self, site: Site) -> Routine<'a> {
        let key = (0, 0, 0, site.path, site.trust, self.agenda.is_inferring);
        self.bulk.routines.known.get(&key).copied().unwrap_or_else(|| {
            let all = self.operation(None, 0..usize::MAX, site, 0);
            let routine = self.keep(0, vec![all]);
            *self.bulk.routines.known.entry(key).or_insert(routine)
        })
    }

    fn keep(&self, stride: usize, operations: Vec<Operation<'a>>) -> Routine<'a> {
        let arena = self.plans.arena;
        Routine(arena.routines.alloc(Body { stride, operations: arena.operations.alloc_extend(operations) }))
    }

    #[cold]
    fn compile(&mut self, steps: &'a [Step<'a>], size: usize, site: Site, depth: u32) -> Routine<'a> {
        let mut operations = Vec::new();
        for_each_part(steps, size, site.trust, self.word_size(), |step, range| {
            operations.push(self.operation(step, range, site, depth))
        });
        self.keep(size, operations)
    }

    /// The operation for the `range` of a value at `site` that a `step` has, or that lies between steps.
    fn operation(
        &mut self,
        step: Option<&'a Step<'a>>,
        range: std::ops::Range<usize>,
        site: Site,
        depth: u32,
    ) -> Operation<'a> {
        let inner = Site { path: step.map_or(site.path, |step| self.plans.paths.join(site.path, step.path)), ..site };
        let mut usual = None;
        let kind = match step.map(|step| (step, step.action)) {
            None | Some((_, Action::Opaque)) => Kind::Words,
            Some((step, Action::Trace(tracer))) => {
                usual = tracer.usual(self, step, inner);
                usual.map_or(Kind::Other { ignores_zeros: true }, |usual| Kind::Usual(usual.target))
            }
            Some((_, Action::Choose { tag, variants })) if depth > 0 => {
                let compiled =
                    variants.iter().map(|&(value, steps)| (value, self.compile(steps, range.len(), inner, depth - 1)));
                Kind::Choose { tag, variants: compiled.collect() }
            }
            Some((step, Action::Repeat { stride: stride @ 1.., steps, length: None }))
                if depth > 0 && step.size <= LONGEST_ARRAY && !Self::are_words(steps, stride, site.trust) =>
            {
                Kind::Repeat(self.compile(steps, stride as usize, inner, depth - 1))
            }
            Some((_, action)) => Kind::Other { ignores_zeros: !matches!(action, Action::Cases(_)) },
        };
        let (paths, is_inferring, effects) =
            ([site.path, inner.path], self.agenda.is_inferring, &mut self.bulk.routines.effects);
        effects.push(Effect { step, paths, trust: site.trust, is_inferring, usual, contents: None });
        Operation { offset: range.start, size: range.len(), id: effects.len() as u32 - 1, kind }
    }
}
