//! The whole heap: the parts of all allocators, joined.

use super::declared::{Declaration, Declared};
use super::{Allocator, BlockId, BlockList, Blocks, EarlierParts, Listing, Part, tracker};
use crate::process::{Address, Mapping, Memory, ModuleId, Process, Ranges, SMALLEST_PAGE};
use heapstats_format::facts::Note;
use std::ops::Range;

/// The live blocks of a program, and what their allocators say of the rest of its memory.
pub struct Heap {
    pub blocks: Blocks,
    pub declared: Declared,
    /// Each allocator that was found, with its part. The blocks of the parts have moved into [`Self::blocks`].
    parts: Vec<(&'static dyn Allocator, Part)>,
}

impl Heap {
    /// Asks each of `allocators` for its part of the heap of `process`.
    pub fn find(process: &Process, allocators: &[&'static dyn Allocator]) -> Self {
        let (mut found, mut parts) = (Vec::new(), Vec::new());
        for &allocator in allocators {
            match allocator.find(process, EarlierParts(&parts)) {
                Ok(part) => {
                    match part.listing {
                        Listing::LeftToTracker => log::info!("allocator {}: left to the tracker", allocator.name()),
                        _ => log::info!("allocator {}: {} blocks", allocator.name(), part.blocks.len()),
                    }
                    found.push(allocator);
                    parts.push(part);
                }
                Err(reason) => log::info!("allocator {}: not used, because {reason}", allocator.name()),
            }
        }
        let mut blocks = BlockList::default();
        for (position, part) in parts.iter_mut().enumerate() {
            let mut more = std::mem::take(&mut part.blocks);
            more.set_allocator(position);
            // Copy the shorter list.
            if blocks.len() < more.len() {
                std::mem::swap(&mut blocks, &mut more);
            }
            blocks.append(more);
        }
        let mut declarations = tracker::declarations(process);
        declarations.extend(process.code.iter().map(Declaration::of_code));
        let declared = Declared::cut_out(declarations, &mut blocks);
        Self { blocks: Blocks::new(blocks, found.clone()), declared, parts: found.into_iter().zip(parts).collect() }
    }

    /// The part of each allocator that was found.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().map(|(_, part)| part)
    }

    /// Each allocator that was found, with its part.
    pub fn allocators(&self) -> impl Iterator<Item = (&'static dyn Allocator, &Part)> {
        self.parts.iter().map(|(allocator, part)| (*allocator, part))
    }

    /// The names of the allocators whose blocks were listed.
    pub fn sources(&self) -> Vec<&'static str> {
        let listed = self.parts.iter().filter(|(_, part)| part.listing != Listing::LeftToTracker);
        listed.map(|(allocator, _)| allocator.name()).collect()
    }

    /// What made no sense to the allocators.
    pub fn faults(&self) -> impl Iterator<Item = &Note> {
        self.parts().flat_map(|part| &part.faults)
    }

    /// The shared library that is the program's malloc and nothing else.
    pub fn malloc_library(&self) -> Option<ModuleId> {
        self.parts().find_map(|part| part.library)
    }

    /// The memory of all allocators, used or free.
    pub fn territory(&self) -> Ranges {
        self.parts().flat_map(|part| part.territory.iter()).collect()
    }

    /// The allocator that has all of the anonymous `mapping`.
    pub fn owner(&self, process: &Process, mapping: &Mapping) -> Option<&'static dyn Allocator> {
        let owner = self.parts.iter().find(|(allocator, part)| allocator.owns(process, part, mapping));
        owner.map(|&(allocator, _)| allocator)
    }

    /// The memory that an allocator has mapped for `block` alone, if one has.
    #[inline(always)]
    pub fn dedicated_memory(
        &self,
        memory: &Memory,
        block: BlockId,
    ) -> Option<(&'static dyn Allocator, Range<Address>)> {
        let start = self.blocks.range(block).start;
        // Few blocks are the last to start in their page, so few headers are read.
        let next = Some(block.index() + 1).filter(|&next| next < self.blocks.len()).map(BlockId::at);
        let is_alone = next.is_none_or(|next| self.blocks.range(next).start / SMALLEST_PAGE != start / SMALLEST_PAGE);
        let mut allocators = self.parts.iter().map(|&(allocator, _)| allocator);
        (is_alone || self.declared.ranges.contains(start)).then_some(())?;
        allocators.find_map(|allocator| Some((allocator, allocator.dedicated_memory(memory, start)?)))
    }

    /// The bytes that the `block` at `range` takes up, with its header and rounding. `owner` has its mapping.
    #[inline(always)]
    pub fn footprint(
        &self,
        memory: &Memory,
        block: BlockId,
        range: Range<Address>,
        owner: Option<&dyn Allocator>,
    ) -> u64 {
        let length = |range: Range<Address>| range.end - range.start;
        if self.declared.ranges.contains(range.start) {
            return length(range);
        }
        // A tracker knows what was asked for, and only the allocator behind it knows what that became.
        if let Some(owner) = owner {
            return owner.footprint(memory, range);
        }
        match (self.blocks.allocator(block), self.dedicated_memory(memory, block)) {
            (Some(_), Some((_, dedicated))) => length(dedicated),
            (Some(own), None) => own.footprint(memory, range),
            (None, _) => length(range),
        }
    }
}
