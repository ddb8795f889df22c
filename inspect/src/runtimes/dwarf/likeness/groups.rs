//! Collects the blocks that untyped pointers lead to, by where those pointers are.

use super::inside::Insides;
use super::members::Unions;
use crate::allocators::BlockId;
use crate::graph::RootId;
use crate::process::{Address, Width};
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::walk::{Fit, Site, Source, Trust, Walk};
use heapstats_format::TypeId;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// A pointer may be this far into its block, behind a header.
const LONGEST_HEADER: u64 = 64;
/// A pointer that is less far into its block than this has a tag in its low bits, or is to bytes.
const TAGS: u64 = 8;

/// How a block is referred to, which says how likely it is that the debug info has its type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reference {
    /// By a `void *`, or by a number that is as wide.
    Void,
    /// By a pointer to a type that is not defined, which is often a library's.
    Opaque,
    /// By nothing that has a type.
    None,
}

/// The field that a pointer is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Origin {
    /// The type of the block that has the field, or else the variable.
    pub holder: TypeId,
    pub root: Option<RootId>,
    pub path: Path,
    /// The values of the tags beside it.
    pub tags: [u64; 2],
    pub reference: Reference,
}

/// What the blocks of one group have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kind {
    pub origin: Origin,
    pub size: u64,
    /// How far into a block its pointer is.
    pub offset: u64,
}

impl Kind {
    /// How far into a block a struct would start.
    pub fn start(self) -> u64 {
        self.offset / TAGS * TAGS
    }
}

pub type Groups = IndexMap<Kind, Vec<BlockId>, FxBuildHasher>;

/// What the walk has met, and cannot go on from until it has been judged.
#[derive(Default)]
pub struct Undecided<'a> {
    pub(super) groups: Groups,
    pub(super) insides: Insides,
    pub(super) unions: Unions<'a>,
}

impl Walk<'_> {
    /// Whether `block` may still get a type by its likeness to one.
    #[inline]
    pub(super) fn is_undecided(&self, block: BlockId) -> bool {
        !self.rank(block).has(Fit::Bytes) && self.coverage.is_untouched(block)
    }

    /// Records that a pointer at `site` has no type, and leads to `address` in `block`.
    #[inline]
    pub fn note_untyped(&mut self, site: Site, tags: [u64; 2], reference: Reference, block: BlockId, address: Address) {
        let (holder, root) = match site.source {
            Source::Block(source) => (self.type_id(source), None),
            Source::Static(root) | Source::Local(root) => (TypeId::default(), Some(root)),
        };
        if site.trust < Trust::Slot {
            let origin = Origin { holder, root, path: site.path, tags, reference };
            self.add_to_group(origin, block, address);
            if let Source::Block(source) = site.source {
                self.note_inside(source, origin, block, address);
            }
        }
    }

    /// Records that a number at `site` is a `word` which points into a block, perhaps with a tag.
    pub fn note_number(&mut self, site: Site, word: u64) {
        if let Some((block, address)) = self.program.untagged(word) {
            self.note_untyped(site, [0; 2], Reference::Void, block, address);
        }
    }

    /// Records `block`, unless something has been said of it.
    pub(super) fn note_unreached(&mut self, block: BlockId) {
        let origin = Origin {
            holder: TypeId::default(),
            root: None,
            path: Path::EMPTY,
            tags: [0; 2],
            reference: Reference::None,
        };
        self.add_to_group(origin, block, self.program.blocks.range(block).start);
    }

    /// Records that a pointer from `origin` leads to `address` in `block`.
    #[inline]
    pub fn add_to_group(&mut self, origin: Origin, block: BlockId, address: Address) {
        if !self.is_undecided(block) {
            return;
        }
        let (blocks, range) = (self.program.blocks, self.program.blocks.range(block));
        let (size, offset) = (range.end - range.start, address.wrapping_sub(range.start));
        // Of 32 bits too many numbers look like addresses. And the size of a part is itself only a guess.
        let is_whole = blocks.allocator(block).is_some() && self.program.memory.width == Width::Wide;
        if is_whole && offset <= LONGEST_HEADER {
            self.inference.undecided.groups.entry(Kind { origin, size, offset }).or_default().push(block);
        }
    }
}

/// Which of the first words of `block` point into the heap or into a module, as bits.
pub fn shape(walk: &Walk, block: BlockId) -> u16 {
    let (program, range, mut shape) = (walk.program, walk.program.blocks.range(block), 0);
    program.memory.for_each_word(range.start..range.end.min(range.start + 8 * u64::from(u16::BITS)), |_, word| {
        shape = shape << 1 | u16::from(program.blocks.find(word).is_some() || program.modules.id_at(word).is_some());
    });
    shape
}
