//! The blocks that a program has listed itself, as the wrappers of malloc that `heapstats emscripten` links in do.

use super::{Absent, Allocator, EarlierParts, Listing, Part};
use crate::process::Process;

/// It has exact sizes, but misses what libc allocates for itself.
pub struct ListedBlocks;

impl Allocator for ListedBlocks {
    fn name(&self) -> &'static str {
        "tracker"
    }

    fn find(&self, process: &Process, _: EarlierParts) -> Result<Part, Absent> {
        if process.listed_blocks.is_empty() {
            return Err("the dump has no list of blocks from Emscripten");
        }
        Ok(Part {
            listing: Listing::Tracked,
            blocks: process.listed_blocks.iter().copied().collect(),
            ..Part::default()
        })
    }

    fn rounding(&self, _size: u64) -> u64 {
        0
    }
}
