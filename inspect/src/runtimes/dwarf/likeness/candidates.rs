//! The structs that the blocks of a group have the size for.

use super::Judge;
use super::groups::{Kind, Reference};
use super::layout::Layout;
use crate::allocators::BlockId;
use crate::debuginfo::{DebugInfo, Definition, Language};
use crate::runtimes::dwarf::plan::Ty;
use crate::runtimes::dwarf::walk::Walk;
use gimli::constants::{DW_TAG_array_type, DW_TAG_union_type};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

/// A struct that has its string behind it is at most this large.
const LARGEST_HEADER: u64 = 256;

/// The sizes that a candidate may have, and the room for one that has a flexible array.
type Sizes = (Vec<RangeInclusive<u64>>, Option<u64>);

/// What is known of the program's structs, whatever the group.
#[derive(Default)]
pub struct Candidates<'a> {
    /// The lists that have been needed.
    lists: FxHashMap<Sizes, Rc<[Rc<Layout<'a>>]>>,
    /// How many scores have been worked out for groups that are small beside their number of candidates.
    pub spent: usize,
    /// The structs that end in a flexible array, with their sizes.
    with_tails: Option<Vec<(Ty, u64)>>,
    /// The sizes that blocks have.
    block_sizes: Option<BTreeSet<u64>>,
}

/// Whether a program may allocate a `definition` and pass it on as a `void *`. Reserved names are a library's insides.
pub(super) fn is_candidate(info: &DebugInfo, definition: &Definition) -> bool {
    let language = info.language(definition.die);
    let is_reserved = language == Language::Cpp
        && definition.name.starts_with('_')
        && !definition.name[1..].starts_with(char::is_lowercase);
    language != Language::Rust && definition.size > 0 && !is_reserved
}

impl<'a> Judge<'a> {
    /// The structs that a block of this `kind`, such as `example`, has the size for.
    pub(super) fn candidates(&mut self, walk: &mut Walk<'a>, kind: Kind, example: BlockId) -> Rc<[Rc<Layout<'a>>]> {
        let (info, blocks) = (walk.plans.info, walk.program.blocks);
        let (least, most) = blocks.requested_sizes(example).into_inner();
        let (start, room) = (blocks.range(example).start + kind.start(), most.saturating_sub(kind.start()));
        let mut sizes = vec![least.saturating_sub(kind.start())..=room];
        walk.program.memory.for_each_word(start..start + room.min(LARGEST_HEADER), |address, word| {
            if (address + 8..start + room.min(LARGEST_HEADER)).contains(&word) {
                sizes.push((word - start).saturating_sub(15).max(address + 8 - start)..=word - start);
            }
        });
        // A struct with a flexible array fits any size, so it would be taken for too many of a library's blocks.
        let key = (sizes, (kind.origin.reference == Reference::Void).then_some(room));
        if let Some(list) = self.candidates.lists.get(&key) {
            return list.clone();
        }
        let sized = (key.0.iter().cloned())
            .flat_map(|sizes| info.index.sized(sizes))
            .filter(|definition| is_candidate(info, definition));
        let is_struct =
            |definition: &&Definition| info.resolve(definition.die).is_some_and(|entry| entry.tag != DW_TAG_union_type);
        let mut types: Vec<Ty> = sized.filter(is_struct).map(|definition| walk.plans.ty(definition.die)).collect();
        let with_tails = self.candidates.with_tails.get_or_insert_with(|| with_tails(walk));
        types.extend(with_tails.iter().filter(|&&(_, size)| Some(size) <= key.1).map(|&(ty, _)| ty));
        types.sort_unstable_by_key(|ty| ty.0);
        types.dedup();
        // An object with a vtable says what it is, and has been named already.
        let list = types.into_iter().map(|ty| walk.layout(ty)).filter(|layout| !layout.is_polymorphic).collect();
        self.candidates.lists.entry(key).or_insert(list).clone()
    }

    /// Whether the allocator has a smaller size of block than that of `kind` in which a struct would have fitted.
    pub(super) fn is_loose(&mut self, walk: &Walk, layout: &Layout, kind: Kind) -> bool {
        let blocks = walk.program.blocks;
        let sizes = self.candidates.block_sizes.get_or_insert_with(|| {
            let whole = blocks.ids().filter(|&block| blocks.allocator(block).is_some());
            whole.map(|block| blocks.size(block)).collect::<rustc_hash::FxHashSet<_>>().into_iter().collect()
        });
        let request = kind.start() + layout.size;
        let is_rounded = request < kind.size && kind.size - request <= (kind.size / 4).max(31);
        is_rounded && layout.tail.is_none() && sizes.range(request..kind.size).next().is_some()
    }
}

/// The structs whose last member is an array of no length, or of one element.
fn with_tails(walk: &mut Walk) -> Vec<(Ty, u64)> {
    let info = walk.plans.info;
    let has_tail = |definition: &&Definition| {
        let last = info.resolve(definition.die).and_then(|record| info.resolve(info.members(&record).pop()?.type_die));
        last.is_some_and(|last| last.tag == DW_TAG_array_type && info.length_of(&last).is_none_or(|length| length <= 1))
    };
    let plain = info
        .index
        .definitions
        .iter()
        .filter(|definition| is_candidate(info, definition) && !definition.name.contains('<'));
    plain.filter(has_tail).map(|definition| (walk.plans.ty(definition.die), definition.size)).collect()
}
