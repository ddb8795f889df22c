//! Infers the type of a small object that no typed pointer leads to as a whole.
//!
//! A struct with pointers is allocated by its descriptor, so the program has that. It may be the only one that has the
//! object's size and its map of pointers, and the field that a pointer leads to.

use super::super::types::{Shape, Ty};
use super::super::views::Form;
use super::Walk;
use super::claim::Target;
use crate::allocators::BlockId;
use crate::golang::{Descriptor, WORD};
use rustc_hash::FxHashMap;

/// How deeply a field may be nested.
const MOST_LEVELS: u32 = 32;

/// All that is known of an object without a type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Traits {
    size: u64,
    pointer_map: u64,
    /// The offset and the type of a value in it.
    part: Option<(u64, Ty)>,
}

impl<'w> Walk<'w> {
    /// Infers what types it can, and follows them. An object comes before those that were found through it.
    pub(super) fn infer_types(&mut self) {
        let mut by_map = FxHashMap::<u64, Vec<Descriptor>>::default();
        for descriptor in self.go.descriptors.structs().filter(|it| it.has_pointers() && it.size <= 64 * WORD) {
            let mut map = 0;
            descriptor.for_each_pointer(0..descriptor.size, &mut |offset| map |= 1 << (offset / WORD));
            by_map.entry(map).or_default().push(descriptor);
        }
        let mut verdicts = FxHashMap::default();
        for block in std::mem::take(&mut self.nameless) {
            let Some((target, traits)) = self.traits_of(block) else { continue };
            let candidates = by_map.get(&traits.pointer_map).map_or(&[][..], Vec::as_slice);
            let verdict = *verdicts.entry(traits).or_insert_with(|| self.only_match(target, traits, candidates));
            match verdict {
                Some(ty) if self.types.get(ty).name == "runtime.hchan" => self.claim_channel(target),
                Some(ty) => self.claim(target, target.start, (ty, Form::Inferred), Some(1)),
                None => {}
            }
            self.run();
        }
    }

    /// The traits of `block`, unless it has got a type meanwhile.
    fn traits_of(&self, block: BlockId) -> Option<(Target<'w>, Traits)> {
        let view = &self.found.views[self.found.states[block.index()].view];
        let target = self.target(self.program.blocks.range(block).start).filter(|_| !view.is_whole)?;
        // What a slice leads into is most likely an array.
        let part = match self.largest_parts.get(&block) {
            Some(&(_, _, form)) if form != Form::One => return None,
            part => part.map(|&(offset, ty, _)| (offset, ty)),
        };
        let pointer_map = self.spans.small_pointer_map(self.go, target.span, target.slot);
        Some((target, Traits { size: target.span.object_size, pointer_map, part }))
    }

    /// The one among the `candidates` that has these `traits`, which are those of `target`.
    fn only_match(&mut self, target: Target, traits: Traits, candidates: &[Descriptor]) -> Option<Ty> {
        if traits.part.is_none() && may_be_array(target, traits.pointer_map) {
            return None;
        }
        let mut found = None;
        for descriptor in candidates.iter().filter(|it| target.fits(it.size)) {
            let ty = self.types.of_descriptor(descriptor.address);
            if traits.part.is_none_or(|part| self.has_part(ty, part)) && found.replace(ty).is_some() {
                return None;
            }
        }
        found
    }

    /// Whether a value of `outer` has one of `inner` at `offset`.
    fn has_part(&mut self, mut outer: Ty, (mut offset, inner): (u64, Ty)) -> bool {
        for _ in 0..MOST_LEVELS {
            let this = self.types.get(outer);
            (outer, offset) = match (&this.shape, this.fields().iter().rfind(|field| field.offset <= offset)) {
                _ if outer == inner => return offset == 0,
                (&Shape::Array(element), _) => (element, offset % self.types.get(element).size.max(1)),
                (_, Some(field)) => (field.ty, offset - field.offset),
                _ => return false,
            };
        }
        false
    }
}

/// Whether `target` may be some other thing than a struct: an array of smaller values, or a boxed string or slice.
fn may_be_array(target: Target, pointer_map: u64) -> bool {
    let used = u64::from(u64::BITS - pointer_map.leading_zeros());
    let repeats = |stride: u64| pointer_map >> stride == pointer_map & ((1 << (used - stride)) - 1);
    let is_array = |stride: u64| repeats(stride) && target.fits(used.next_multiple_of(stride) * WORD);
    target.span.object_size <= 3 * WORD || (1..used).any(is_array)
}
