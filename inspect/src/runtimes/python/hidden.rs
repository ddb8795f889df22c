//! A last search for the references that an object counts and that were not found.
//!
//! C code may keep a pointer at any offset, as numpy's records do; or with a tag, or inside a buffer, or to an object's
//! characters. A reference is called lost only if no such word in the whole process can be it.

use super::census::{Census, Object, TAG_BITS};
use super::classes::{Class, Kind};
use super::counts::{Balance, native_areas};
use super::references::References;
use crate::allocators::{BlockId, BlockRun};
use crate::process::Address;
use crate::program::Program;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// The search reads every byte that is not understood. It is left out if less is at stake than these bytes, or than one
/// part in so many of the resident memory. No finding is about so little.
const LEAST_AT_STAKE: u64 = 512 << 10;
const LEAST_SHARE: u64 = 200;
/// The bits of a word that are an address. A tag may be in the others.
const ADDRESS_MASK: u64 = (1 << 48) - 1;

/// A word that may be a reference to `target`.
pub struct Hidden {
    /// The block that it is in, if it is in one.
    pub place: Option<BlockId>,
    pub target: BlockId,
}

/// What is known of the words in some memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// The meaning of each is known.
    Understood,
    /// They are C code's, and the aligned ones that point at an object have been counted.
    Native,
    /// They were taken for plain data, and none has been counted.
    Buffer,
}

impl Place {
    fn of(class: &Class) -> Self {
        match class.kind {
            Kind::Bytes => Self::Buffer,
            Kind::Plain if class.item_size != 0 && class.item_size != 8 => Self::Buffer,
            Kind::Plain | Kind::Greenlet if class.fields.iter().any(|field| field.name.is_none()) => Self::Native,
            _ => Self::Understood,
        }
    }

    /// Whether the `word` at `address`, which points into the block of `object`, may be an uncounted reference to it.
    fn hides(self, address: Address, word: u64, object: Address) -> bool {
        match self {
            // Before the object are the collector's links.
            Self::Native if address.is_multiple_of(8) => word & !TAG_BITS != object && word & ADDRESS_MASK >= object,
            // Among so many more words, too many numbers would point somewhere into a large object.
            _ => word & ADDRESS_MASK & !TAG_BITS == object,
        }
    }
}

/// What the search needs to know of the heap.
pub struct Search<'a> {
    pub program: Program<'a>,
    pub census: &'a Census<'a>,
    pub references: &'a References,
    /// By block, whether it belongs to a module's root.
    pub is_fixed: &'a [bool],
}

impl Search<'_> {
    /// Finds the words that can be the `missing` references of the objects in surplus, and makes the balance of each
    /// object `Open` that has enough of them. Returns nothing if the search is left out.
    ///
    /// `kind_of` tells the blocks that are no objects.
    pub fn run(
        &self,
        balances: &mut [Balance],
        mut missing: Vec<u32>,
        kind_of: impl Fn(BlockId) -> Place + Sync,
    ) -> Option<Vec<Hidden>> {
        let Self { program, census, .. } = *self;
        let surplus = program.blocks.ids().filter(|block| balances[block.index()] == Balance::Surplus);
        let surplus: Vec<Object> = surplus.filter_map(|block| census.object(block)).collect();
        if !self.is_much_at_stake(&surplus) {
            return None;
        }
        let near = surplus.first()?.address..program.blocks.range(surplus.last()?.block).end;
        let scan = |range: Range<Address>, kind: Place, place: Option<BlockId>, found: &mut Vec<Hidden>| {
            for_each_word_near(program, range, &near, |address, word| {
                let target = program.blocks.find(word & ADDRESS_MASK).filter(|&it| Some(it) != place);
                let object =
                    target.filter(|it| balances[it.index()] == Balance::Surplus).and_then(|it| census.object(it));
                let object = object.filter(|object| kind.hides(address, word, object.address));
                found.extend(object.map(|object| Hidden { place, target: object.block }));
            });
        };
        let scan_run = |run: &BlockRun| {
            let mut found = Vec::new();
            for block in run.ids() {
                let kind = census.object(block).map_or_else(|| kind_of(block), |it| Place::of(census.class(it.class)));
                if kind != Place::Understood {
                    scan(program.blocks.range(block), kind, Some(block), &mut found);
                }
            }
            found
        };
        let mut found = Vec::new();
        program.process.workers.for_each(&program.blocks.runs(), scan_run, |more| found.extend(more));
        native_areas(program).for_each(|range| scan(range, Place::Native, None, &mut found));
        for Hidden { target, .. } in &found {
            let missing = &mut missing[target.index()];
            *missing = missing.saturating_sub(1);
            if *missing == 0 {
                balances[target.index()] = Balance::Open;
            }
        }
        Some(found)
    }

    /// Whether the objects in `surplus` lead to enough bytes for a search, apart from the program's fixed structure.
    fn is_much_at_stake(&self, surplus: &[Object]) -> bool {
        let resident: u64 = self.program.process.mappings.iter().map(|mapping| mapping.resident).sum();
        let least = LEAST_AT_STAKE.max(resident / LEAST_SHARE);
        let mut pending: Vec<BlockId> = surplus.iter().map(|object| object.block).collect();
        let (mut seen, mut bytes) = (FxHashSet::default(), 0);
        while let Some(block) = pending.pop().filter(|_| bytes < least) {
            let kind = self.census.object(block).map(|object| self.census.class(object.class).kind);
            if !self.is_fixed[block.index()] && kind != Some(Kind::Class) && seen.insert(block) {
                bytes += self.program.blocks.size(block);
                pending.extend(self.references.of(block).iter().map(|reference| reference.target));
            }
        }
        log::debug!("{} objects count more references than were found, and lead to {bytes} bytes", surplus.len());
        bytes >= least
    }
}

/// Visits each 8 bytes of `range`, at any offset, that without a tag in their high bits are an address in `near`.
fn for_each_word_near(
    program: Program,
    range: Range<Address>,
    near: &Range<Address>,
    mut visit: impl FnMut(Address, u64),
) {
    let word = |bytes: &[u8]| bytes.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
    let is_near = |word: u64| (word & ADDRESS_MASK).wrapping_sub(near.start) < near.end - near.start;
    for Range { start, end } in program.memory.written(range) {
        let bytes = program.memory.bytes(start, end - start).unwrap_or_default();
        for (address, word) in (start..).zip(bytes.windows(8).map(word)) {
            if is_near(word) {
                visit(address, word);
            }
        }
    }
}

/// For each block that is no object and has one of the `hidden` words, the first object that leads to it.
pub fn owners(
    program: Program,
    census: &Census,
    references: &References,
    hidden: &[Hidden],
) -> FxHashMap<BlockId, BlockId> {
    let mut places: FxHashSet<BlockId> = hidden.iter().filter_map(|it| it.place).collect();
    places.retain(|&place| census.object(place).is_none());
    let mut owners = FxHashMap::default();
    for block in program.blocks.ids().take(if places.is_empty() { 0 } else { usize::MAX }) {
        let owned = references
            .of(block)
            .iter()
            .filter(|it| references.steps[it.step.index()].is_firm() && places.remove(&it.target));
        owners.extend(owned.map(|reference| (reference.target, block)));
    }
    owners
}
