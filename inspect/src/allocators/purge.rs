//! What becomes of an allocator's free memory when the program asks it to give back all that it can.
//!
//! The rules need no walk's result, so they hold whether the live blocks were walked or tracked.

use crate::process::{Address, Process, Ranges};
use std::ops::Range;

/// The free memory between two live blocks of one allocator.
pub struct Gap {
    pub range: Range<Address>,
    /// The block before it, with its rounding. There is none at the start of a mapping.
    pub before: Option<Range<Address>>,
    /// The block after it, with its rounding. There is none at the end of a mapping.
    pub after: Option<Range<Address>>,
}

/// What a purge does with some free pages.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// It gives them back, and so would the allocator by itself in time.
    Returned,
    /// It gives them back. The allocator by itself never would, while the blocks beside them live.
    ReturnedOnlyOnRequest,
    /// It leaves them, though no live block is in the way.
    Kept,
}

/// What an allocator's own records say of one area.
#[derive(Clone, Default)]
pub struct Survey {
    /// The allocator's tables. They are neither blocks nor free.
    pub tables: Ranges,
    /// The free pages that a purge gives back, where that does not follow from the blocks beside them.
    pub returnable: Ranges,
    /// The blocks that are the stacks of a runtime's own threads.
    pub stacks: Ranges,
}

/// The rules of one allocator's trim or purge.
pub trait Purge: Sync {
    /// Visits the parts of `gap` that the blocks beside it do not pin, each with its fate.
    fn unpinned(&self, _process: &Process, _gap: &Gap, _visit: &mut dyn FnMut(Range<Address>, Fate)) {}

    /// Visits the parts of `gap` that are in threads' caches, if the allocator's headers tell them.
    fn cached(&self, _process: &Process, _gap: &Gap, _visit: &mut dyn FnMut(Range<Address>)) {}

    /// Reads the allocator's records about `area`.
    fn survey(&self, _process: &Process, _area: Range<Address>) -> Survey {
        Survey::default()
    }
}

impl Gap {
    /// The whole pages of the gap outside the slabs of its two blocks, for an allocator that returns only empty slabs.
    pub(super) fn outside_slabs(
        &self,
        page: u64,
        slab_of: impl Fn(&Range<Address>) -> Range<Address>,
    ) -> Range<Address> {
        let start = self.before.iter().map(|block| slab_of(block).end).fold(self.range.start, u64::max);
        let end = self.after.iter().map(|block| slab_of(block).start).fold(self.range.end, u64::min);
        whole_pages(start..end, page)
    }
}

/// The pages that lie wholly in `range`.
pub(super) fn whole_pages(range: Range<Address>, page: u64) -> Range<Address> {
    let start = range.start.next_multiple_of(page);
    start..(range.end / page * page).max(start)
}
