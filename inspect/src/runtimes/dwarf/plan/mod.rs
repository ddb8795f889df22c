//! Each type, compiled once into the flat list of steps that finds its pointers. Scanning never touches DWARF.

mod compile;
pub mod field_words;
mod hinted;
mod layouts;
mod sibling;
mod unions;

pub use sibling::{Sibling, Tags, read_tags};
pub use unions::{Alternative, Union, has_pointers};

use super::paths::{Path, Paths};
use super::tracers::Tracer;
use super::walk::{Body, Operation};
use crate::debuginfo::{DebugInfo, Die, Language, Member};
use crate::hints::Hint;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use typed_arena::Arena;

const DEEPEST: usize = 128;

/// A type, whose plan may not have been compiled yet.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ty(pub u32);

/// How to find the pointers in a value of one type.
pub struct Plan<'a> {
    /// The bytes in a value, or 0 if that is unknown.
    pub size: u64,
    pub language: Language,
    /// In order of offset.
    pub steps: &'a [Step<'a>],
    /// A flexible array member: its offset, its element and its name.
    pub tail: Option<(u64, Ty, Path)>,
    /// Whether this is a C++ class that starts with a vtable pointer, or may.
    pub polymorphic: bool,
    /// Whether this is a character or a byte, which says little of what a block holds.
    pub is_byte: bool,
    /// Whether the bytes that it owns are characters, and never pointers.
    pub is_text: bool,
}

/// One part of a value that may refer to blocks.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub offset: u64,
    pub size: u64,
    /// The part's name in the value.
    pub path: Path,
    /// What to call a container's blocks.
    pub shown_as: Ty,
    pub action: Action<'a>,
}

impl Step<'_> {
    /// The offset just past the step.
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.size)
    }

    /// The step's part of `value`.
    #[inline]
    pub fn bytes_in<'v>(&self, value: &'v [u8]) -> Option<&'v [u8]> {
        value.get(self.offset as usize..)?.get(..self.size as usize)
    }
}

/// What to do with the bytes of a [`Step`].
#[derive(Clone, Copy)]
pub enum Action<'a> {
    /// Guess at bytes that may hide pointers: a `usize`, a buffer, a type that is not described.
    Opaque,
    /// Follow a pointer or a container.
    Trace(&'a dyn Tracer),
    /// Take the steps for each element of an array. Those beyond its `length` are probably stale.
    Repeat { stride: u64, steps: &'a [Step<'a>], length: Option<Sibling> },
    /// Take the steps of the variant that the tag selects, or else of the one without a value. The tag is an offset and
    /// a width.
    Choose { tag: (u64, u64), variants: &'a [Variant<'a>] },
    /// Take the steps of the first case whose conditions hold.
    Cases(&'a [Case<'a>]),
    /// Take the steps of the member that memory bears out.
    OneOf(&'a Union<'a>),
    /// Take the steps for a value that may be gone or never have been there: a union's member, a `MaybeUninit`. The
    /// latter `is_slot`: in an array, it keeps the bytes of a value that has been taken out.
    Perhaps { steps: &'a [Step<'a>], is_slot: bool },
}

/// The steps that apply while the fields beside them have certain values.
pub struct Case<'a> {
    pub conditions: Vec<(Sibling, u64)>,
    pub steps: &'a [Step<'a>],
}

impl Case<'_> {
    /// Whether the conditions hold for the step at `offset` in `value`.
    #[inline]
    pub fn holds(&self, value: &[u8], offset: u64) -> bool {
        self.conditions.iter().all(|&(tag, wanted)| tag.read(value, offset) == Some(wanted))
    }
}

/// One variant of an enum: the value of the tag that selects it, and its steps.
pub type Variant<'a> = (Option<u64>, &'a [Step<'a>]);

/// Owns the plans and their parts, which refer to each other and are read while more are compiled.
#[derive(Default)]
pub struct PlanArena<'a> {
    plans: Arena<Plan<'a>>,
    steps: Arena<Step<'a>>,
    variants: Arena<Variant<'a>>,
    cases: Arena<Case<'a>>,
    unions: Arena<Union<'a>>,
    alternatives: Arena<Alternative<'a>>,
    tracers: Arena<Box<dyn Tracer>>,
    types: Arena<Ty>,
    pub routines: Arena<Body<'a>>,
    pub operations: Arena<Operation<'a>>,
}

impl<'a> PlanArena<'a> {
    pub fn steps(&'a self, steps: Vec<Step<'a>>) -> &'a [Step<'a>] {
        self.steps.alloc_extend(steps)
    }

    pub fn variants(&'a self, variants: Vec<Variant<'a>>) -> &'a [Variant<'a>] {
        self.variants.alloc_extend(variants)
    }
}

/// The types that have been met, and the plans of those that have been needed.
pub struct Plans<'a> {
    pub info: &'a DebugInfo<'a>,
    pub arena: &'a PlanArena<'a>,
    pub paths: Paths<'a>,
    /// A [`Ty`] is a position in this.
    types: IndexMap<Die, Option<&'a Plan<'a>>, FxBuildHasher>,
    elements: FxHashMap<(Ty, bool), &'a [Step<'a>]>,
    alignments: FxHashMap<Ty, u64>,
    /// How many plans are being compiled, each for the one before.
    depth: usize,
    /// The type whose plan is being compiled.
    compiling: Option<Die>,
    /// The hints for fields, each with the name of its struct; and those for static variables.
    field_hints: Vec<(String, &'a Hint)>,
    variable_hints: Vec<&'a Hint>,
}

const UNKNOWN: Plan =
    Plan { size: 0, language: Language::C, steps: &[], tail: None, polymorphic: false, is_byte: false, is_text: false };

impl<'a> Plans<'a> {
    pub fn new(info: &'a DebugInfo<'a>, arena: &'a PlanArena<'a>) -> Self {
        let (types, elements, alignments, field_hints, variable_hints) = Default::default();
        Self {
            info,
            arena,
            paths: Paths::new(),
            types,
            elements,
            alignments,
            depth: 0,
            compiling: None,
            field_hints,
            variable_hints,
        }
    }

    /// The type at `die`.
    pub fn ty(&mut self, die: Die) -> Ty {
        let entry = self.types.entry(die);
        let ty = Ty(entry.index() as u32);
        entry.or_default();
        ty
    }

    /// The types at `dies`, as a list that lasts as long as the plans.
    pub fn list_of(&mut self, dies: impl IntoIterator<Item = Die>) -> &'a [Ty] {
        self.arena.types.alloc_extend(Vec::from_iter(dies.into_iter().map(|die| self.ty(die))))
    }

    /// The action that has `tracer` follow a value.
    pub fn keep_tracer(&self, tracer: Box<dyn Tracer>) -> Action<'a> {
        Action::Trace(&**self.arena.tracers.alloc(tracer))
    }

    /// Bytes in a pointer.
    pub fn word_size(&self) -> u64 {
        self.info.width.bytes()
    }

    /// The entry that describes `ty`.
    pub fn die(&self, ty: Ty) -> Die {
        self.types.keys()[ty.0 as usize]
    }

    /// The plan of `ty`, which is compiled on first use.
    #[inline]
    pub fn plan(&mut self, ty: Ty) -> &'a Plan<'a> {
        self.types[ty.0 as usize].unwrap_or_else(|| self.compile_once(ty))
    }

    /// The plan of the type at `die`.
    pub fn plan_of(&mut self, die: Die) -> &'a Plan<'a> {
        let ty = self.ty(die);
        self.plan(ty)
    }

    pub fn alignment(&mut self, ty: Ty) -> u64 {
        let die = self.die(ty);
        *self.alignments.entry(ty).or_insert_with(|| self.info.alignment_of(die))
    }

    fn compile_once(&mut self, ty: Ty) -> &'a Plan<'a> {
        // What a damaged type that contains itself will find.
        self.types[ty.0 as usize] = Some(&UNKNOWN);
        self.depth += 1;
        let plan = match self.info.resolve(self.die(ty)).filter(|_| self.depth < DEEPEST) {
            Some(entry) if entry.die != self.die(ty) => self.plan_of(entry.die),
            Some(entry) => {
                let outer = self.compiling.replace(entry.die);
                let plan = self.compile(ty, &entry);
                self.compiling = outer;
                self.arena.plans.alloc(plan)
            }
            None => &UNKNOWN,
        };
        self.depth -= 1;
        self.types[ty.0 as usize].insert(plan)
    }

    /// The steps of a container's element: `[keys]` and `[values]` if it is a map's pair, or else `[items]`.
    pub fn element(&mut self, ty: Ty, is_map: bool) -> &'a [Step<'a>] {
        if let Some(known) = self.elements.get(&(ty, is_map)) {
            return known;
        }
        let mut steps = Vec::new();
        for (member, path) in self.element_parts(ty, is_map) {
            let own = self.plan_of(member.type_die).steps;
            steps.extend(self.prefixed(own, member.offset, path));
        }
        steps.sort_by_key(|step| step.offset);
        self.elements.entry((ty, is_map)).or_insert(self.arena.steps(steps))
    }

    /// The parts of a container's element: the key and the value if it is a map's pair, or else all of it.
    fn element_parts(&self, ty: Ty, is_map: bool) -> Vec<(Member<'a>, Path)> {
        let pair = self
            .info
            .resolve(self.die(ty))
            .filter(|pair| is_map && (pair.name.starts_with('(') || pair.base_name() == "pair"));
        let field = |names: [&str; 2]| self.info.find_member(pair.as_ref()?, |member| names.contains(&member.name));
        match (field(["__0", "first"]), field(["__1", "second"])) {
            (Some(key), Some(value)) if self.info.size_of(value.type_die) == Some(0) => vec![(key, Path::ITEMS)],
            (Some(key), Some(value))
                if pair.is_some_and(|pair| {
                    self.info.members(&pair).iter().filter(|member| !member.name.is_empty()).count() == 2
                }) =>
            {
                vec![(key, Path::KEYS), (value, Path::VALUES)]
            }
            _ => vec![(Member { name: "", offset: 0, type_die: self.die(ty) }, Path::ITEMS)],
        }
    }
}
