//! How much of an array its slices use, and which large arrays only small slices keep alive.

use super::super::types::Ty;
use super::super::views::Form;
use super::claim::Target;
use super::{Reference, Walk};
use crate::process::Ranges;
use heapstats_format::facts::{Measure, MeasureKind};

/// A smaller array is not worth copying a slice out of.
const LEAST_BUFFER: u64 = 1 << 10;
/// An array is pinned if its slices cover at most one part in so many of it.
const SMALL_SHARE: u64 = 4;
/// So many bytes after the last slice show whether an array has ever been filled further.
const PROBE: u64 = 64;

/// What the slices of one block say of it, in 32 bits.
#[derive(Clone, Copy, Default)]
pub struct Use(u32);

impl Use {
    /// Whether some slice could grow in place.
    const HAS_ROOM: u32 = 1 << 31;
    /// Whether some slice covers much of the block.
    const IS_COVERED: u32 = 1 << 30;
    /// The other bits are where the last slice ends. A block for which they do not suffice counts as full.
    const MOST_BYTES: u32 = Self::IS_COVERED - 1;

    /// The bytes from the start of the block's contents to the end of its last slice, if they are known.
    pub fn bytes(self) -> Option<u64> {
        Some(self.0 & Self::MOST_BYTES).filter(|&bytes| bytes < Self::MOST_BYTES).map(u64::from)
    }

    /// Whether the bytes after those are spare capacity, and not rounding.
    pub fn has_room(self) -> bool {
        self.0 & Self::HAS_ROOM != 0
    }

    /// Adds a slice that ends after so many `bytes`.
    #[inline]
    pub(super) fn add(&mut self, bytes: u64, has_room: bool) {
        let bytes = (bytes.min(Self::MOST_BYTES.into()) as u32).max(self.0 & Self::MOST_BYTES);
        self.0 = self.0 & !Self::MOST_BYTES | bytes | if has_room { Self::HAS_ROOM } else { 0 };
    }
}

impl Walk<'_> {
    /// Records that `reference` is a string or a slice in `target`, with elements of that type and form.
    #[inline]
    pub(super) fn claim_slice(&mut self, target: Target, reference: Reference, (ty, form): (Ty, Form)) {
        let Reference { address, length, capacity, .. } = reference;
        self.claim(target, address, (ty, form), capacity);
        let view = self.view(ty, form, true);
        let bytes = length.map_or(u64::MAX, |length| length.saturating_mul(self.found.views[view].stride));
        let end = address.saturating_add(bytes).min(target.end);
        let used = &mut self.found.states[target.block.index()].used;
        used.add(end.saturating_sub(target.start), length < capacity);
        let size = target.end - target.start;
        if bytes > size / SMALL_SHARE {
            used.0 |= Use::IS_COVERED;
        } else if size >= LEAST_BUFFER && used.0 & Use::IS_COVERED == 0 {
            self.slices.push((target.block, address..end));
        }
    }

    /// Records the bytes of each pinned array that no slice covers.
    pub(super) fn measure_slices(&mut self) {
        let (mut slices, mut measure) =
            (std::mem::take(&mut self.slices), Measure::new(MeasureKind::OutsideSlices, ""));
        slices.sort_unstable_by_key(|(block, range)| (*block, range.start));
        for slices in slices.chunk_by(|a, b| a.0 == b.0) {
            let (block, first) = (slices[0].0, slices[0].1.start);
            let (state, range) = (self.found.states[block.index()], self.program.blocks.range(block));
            let is_array = matches!(self.found.views[state.view].form, Form::Array | Form::Text);
            let covered = Ranges::from_iter(slices.iter().map(|(_, range)| range.clone()));
            // New memory is all zeros. What has only those after its slices is waiting to be appended to.
            let last = covered.iter().last().map_or(first, |last| last.end);
            let after = self.program.memory.bytes(last, PROBE.min(range.end - last)).unwrap_or_default();
            let has_been_cut = first > range.start + 8 || after.iter().any(|&byte| byte != 0);
            let is_little = (1..=(range.end - range.start) / SMALL_SHARE).contains(&covered.bytes());
            if is_array && state.used.0 & Use::IS_COVERED == 0 && is_little && has_been_cut {
                measure.add(block.into(), range.end - range.start - covered.bytes());
                // The same bytes are not to count as spare capacity too.
                self.found.states[block.index()].used.0 &= !Use::HAS_ROOM;
            }
        }
        self.graph.add_measure(measure);
    }
}
