//! The typed pointers that lead into mappings, and not to blocks.

use super::{Site, Source, Trust, Walk};
use crate::graph::Aim;
use crate::process::Address;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::mappings::{Field, Pointer, Referrer};
use heapstats_format::Strength;

impl Walk<'_> {
    /// Records a pointer of that `strength` at `site`, if `address` is in a mapping that may be an object.
    ///
    /// `length` is the bytes that are known to follow the address, or 0.
    #[inline]
    pub fn refer_to_mapping(&mut self, site: Site, address: Address, length: u64, strength: Strength) {
        let Some(area) = self.program.regions.areas.unowned_at(address) else { return };
        if site.trust == Trust::Spare || self.is_surveying() {
            return;
        }
        let strength = match (site.source, site.trust) {
            (Source::Local(_), _) | (_, Trust::Slot) => strength.max(Strength::Borrowed),
            (_, Trust::Stale) => strength.max(Strength::Raw),
            _ => strength,
        };
        let label = self.plans.paths.label(site.path, strength, Aim::Whole, self.plans.info, &mut self.graph);
        let (referrer, field) = match site.source {
            Source::Block(block) => (Referrer::Block(block), Field::OfType(self.type_id(block), label)),
            Source::Static(root) | Source::Local(root) => (Referrer::Root(root), Field::OfRoot(root, label)),
        };
        let is_nameless = site.path == Path::EMPTY && matches!(site.source, Source::Block(_));
        let is_unsure = strength == Strength::Stray || strength == Strength::Guessed && is_nameless;
        let field = if is_unsure { Field::Unsure } else { field };
        self.found.into_mappings.add(Pointer { referrer, field, label, address, length }, area);
    }
}
