//! Each type, compiled once into the flat list of steps that finds its pointers. Scanning never touches DWARF.

mod compile;

use super::holders::Holder;
use super::paths::{Path, Paths};
use crate::debuginfo::{DebugInfo, Die, Language, Member};
use rustc_hash::FxHashMap;

const DEEPEST: usize = 128;

/// A type, whose plan may not have been compiled yet.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ty(pub u32);

pub struct Plan {
    /// 0 if unknown.
    pub size: u64,
    pub language: Language,
    /// In order of offset.
    pub steps: &'static [Step],
    /// A flexible array member: its offset, its element and its name.
    pub tail: Option<(u64, Ty, Path)>,
    /// A C++ object that starts with a vtable pointer, or may.
    pub polymorphic: bool,
    /// A character or a byte, which says little of what a block holds.
    pub is_byte: bool,
    /// Its bytes are characters, never pointers.
    pub is_text: bool,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub offset: u64,
    pub size: u64,
    pub path: Path,
    /// What to call a container's blocks.
    pub shown_as: Ty,
    pub action: Action,
}

#[derive(Clone, Copy)]
pub enum Action {
    /// Bytes that may hide pointers: a `usize`, a buffer, a type that is not described.
    Opaque,
    Hold(&'static dyn Holder),
    /// Steps for each element.
    Repeat {
        stride: u64,
        steps: &'static [Step],
    },
    /// An enum, or an optional: the steps of the variant that the tag selects, or else of the one without a value.
    Choose {
        tag: (u64, u64),
        variants: &'static [Variant],
    },
    /// Steps for a value that may be gone or never have been there: a union's member, a `MaybeUninit`.
    Perhaps(&'static [Step]),
}

/// The value of the tag that selects it, and its steps.
pub type Variant = (Option<u64>, &'static [Step]);

pub struct Plans<'a> {
    pub info: &'a DebugInfo,
    pub paths: Paths,
    types: Vec<(Die, Option<&'static Plan>)>,
    by_die: FxHashMap<Die, Ty>,
    entries: FxHashMap<(Ty, bool), &'static [Step]>,
    alignments: FxHashMap<Ty, u64>,
    depth: usize,
}

const UNKNOWN: Plan =
    Plan { size: 0, language: Language::C, steps: &[], tail: None, polymorphic: false, is_byte: false, is_text: false };

impl<'a> Plans<'a> {
    pub fn new(info: &'a DebugInfo) -> Self {
        Self {
            info,
            paths: Paths::new(),
            types: Vec::new(),
            by_die: <_>::default(),
            entries: <_>::default(),
            alignments: <_>::default(),
            depth: 0,
        }
    }

    pub fn ty(&mut self, die: Die) -> Ty {
        *self.by_die.entry(die).or_insert_with(|| {
            self.types.push((die, None));
            Ty(self.types.len() as u32 - 1)
        })
    }

    /// Bytes in a pointer.
    pub fn word_size(&self) -> u64 {
        self.info.width.bytes()
    }

    pub fn die(&self, ty: Ty) -> Die {
        self.types[ty.0 as usize].0
    }

    #[inline]
    pub fn plan(&mut self, ty: Ty) -> &'static Plan {
        self.types[ty.0 as usize].1.unwrap_or_else(|| self.compile_once(ty))
    }

    pub fn plan_of(&mut self, die: Die) -> &'static Plan {
        let ty = self.ty(die);
        self.plan(ty)
    }

    pub fn alignment(&mut self, ty: Ty) -> u64 {
        let die = self.die(ty);
        *self.alignments.entry(ty).or_insert_with(|| self.info.alignment_of(die))
    }

    fn compile_once(&mut self, ty: Ty) -> &'static Plan {
        // What a damaged type that contains itself will find.
        self.types[ty.0 as usize].1 = Some(&UNKNOWN);
        self.depth += 1;
        let plan = match self.info.resolve(self.die(ty)).filter(|_| self.depth < DEEPEST) {
            Some(entry) if entry.die != self.die(ty) => self.plan_of(entry.die),
            Some(entry) => Box::leak(Box::new(self.compile(ty, &entry))),
            None => &UNKNOWN,
        };
        self.depth -= 1;
        self.types[ty.0 as usize].1.insert(plan)
    }

    /// The steps of a container's element: `[keys]` and `[values]` if it is a map's pair, or else `[items]`.
    pub fn element(&mut self, ty: Ty, is_map: bool) -> &'static [Step] {
        if let Some(known) = self.entries.get(&(ty, is_map)) {
            return known;
        }
        let pair = self
            .info
            .resolve(self.die(ty))
            .filter(|pair| is_map && (pair.name.starts_with('(') || pair.base_name() == "pair"));
        let field = |names: [&str; 2]| self.info.find_member(pair.as_ref()?, |member| names.contains(&member.name));
        let parts = match (field(["__0", "first"]), field(["__1", "second"])) {
            (Some(key), Some(value)) if self.info.size_of(value.type_die) == Some(0) => vec![(key, Path::ITEMS)],
            (Some(key), Some(value))
                if pair.is_some_and(|pair| {
                    self.info.members(&pair).iter().filter(|member| !member.name.is_empty()).count() == 2
                }) =>
            {
                vec![(key, Path::KEYS), (value, Path::VALUES)]
            }
            _ => vec![(Member { name: "", offset: 0, type_die: self.die(ty) }, Path::ITEMS)],
        };
        let mut steps = Vec::new();
        for (member, path) in parts {
            let own = self.plan_of(member.type_die).steps;
            steps.extend(self.prefixed(own, member.offset, path));
        }
        steps.sort_by_key(|step| step.offset);
        self.entries.entry((ty, is_map)).or_insert(steps.leak())
    }
}
