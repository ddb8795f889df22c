//! Pointers that do not say what they lead to, or say it only by a name.

use super::{Kind, Pointer, Target};
use crate::allocators::BlockId;
use crate::graph::Aim;
use crate::process::Address;
use crate::runtimes::dwarf::likeness::Reference;
use crate::runtimes::dwarf::plan::Ty;
use crate::runtimes::dwarf::walk::{Claim, Site, Trust, Walk};
use heapstats_format::Strength;

impl Pointer {
    /// Records a reference to `address` in `block`, whose type is left for inference. `tags` are the values beside it.
    pub(super) fn follow_untyped(
        &self,
        walk: &mut Walk,
        block: BlockId,
        address: Address,
        tags: [u64; 2],
        site: Site,
    ) -> bool {
        let is_start = address == walk.program.blocks.range(block).start;
        let claim = match self.kind {
            Kind::Plain(strength) => Claim::Pointer(strength),
            _ if !is_start && site.trust >= Trust::Stale => return false,
            Kind::Weak => Claim::Pointer(Strength::Borrowed),
            Kind::Unique => Claim::Owner(1),
            Kind::Counted => Claim::Owner(walk.program.memory.word(address).unwrap_or(0)),
        };
        let aim =
            if matches!((self.kind, self.target), (Kind::Plain(_), Target::Void)) { Aim::Untyped } else { Aim::Whole };
        walk.refer(site, walk.program.blocks.find_untyped(address).unwrap_or(block), claim, aim);
        if self.kind == Kind::Plain(Strength::Raw) && is_start && site.trust != Trust::Spare && !walk.is_surveying() {
            walk.inference.erased.waiting.push(block);
        }
        match self.target {
            Target::Void => walk.note_untyped(site, tags, Reference::Void, block, address),
            Target::Opaque | Target::Fitting(_) => walk.note_untyped(site, tags, Reference::Opaque, block, address),
            _ => {}
        }
        true
    }
}

/// Takes each word of `value` for a `void *`.
pub fn follow_untyped(walk: &mut Walk, value: &[u8], shown_as: Ty, site: Site) {
    let pointer = Pointer::new(Kind::Plain(Strength::Raw), Target::Void, 0);
    value
        .chunks_exact(walk.word_size() as usize)
        .for_each(|word| _ = pointer.follow_from(walk, word, shown_as, None, site));
}

/// Follows a pointer to `count` values of `ty` at `address` once more, in a survey.
pub fn follow_lead(walk: &mut Walk, address: Address, ty: Ty, count: Option<u64>, site: Site) {
    let target = if count.is_some() { Target::Slice(ty, 8) } else { Target::One(ty) };
    let value = [address, count.unwrap_or(0)].map(u64::to_le_bytes);
    Pointer::new(Kind::Plain(Strength::Owning), target, 0).follow_from(walk, value.as_flattened(), ty, None, site);
}
