//! Keeps the walk over a large, tangled heap from waiting for memory at each pointer, and from queueing a block twice.

use super::{Priority, Trust, Walk};
use crate::allocators::BlockId;
use crate::process::Address;
use crate::program::Program;
use crate::runtimes::dwarf::plan::Ty;

/// What is known of fewer blocks than this stays in the cache.
const LEAST_BLOCKS: usize = 1 << 17;
/// So many bytes are warmed at once.
pub const WARMED: usize = 256;
/// A target that is so near to the last one is likely to be in the cache.
const NEAR: u64 = 1024;

/// Whether a raw pointer leads to a block, and which job waits to scan all of it as the type that it has now.
#[derive(Clone, Copy, Default)]
pub struct Marks(u8);

impl Marks {
    const POINTED_AT: u8 = 1 << 7;

    pub fn is_pointed_at(self) -> bool {
        self.0 & Self::POINTED_AT != 0
    }

    #[inline]
    pub fn point_at(&mut self, is_firm: bool) {
        self.0 |= u8::from(is_firm) * Self::POINTED_AT;
    }

    /// Records the `job`, a small number of which 0 is none. Returns whether it is another than before.
    #[inline]
    pub fn set_job(&mut self, job: u8) -> bool {
        let new = self.0 & Self::POINTED_AT | job;
        std::mem::replace(&mut self.0, new) != new
    }
}

/// What the walk has lately begun to load.
#[derive(Default)]
pub struct Pace {
    /// The last few addresses that it has been told to [expect](Walk::expect), and how many there have been.
    addresses: [Address; 4],
    count: usize,
    last_warmed: Address,
}

impl Walk<'_> {
    /// Starts loading what is known of `block` into the cache.
    #[inline(always)]
    pub(super) fn prefetch_state(&self, block: BlockId) {
        crate::cpu::prefetch(&self.states, block.index());
        self.coverage.prefetch(block);
    }

    /// Starts loading the node of a container at `address`, and over the next few calls what is known of its block.
    #[inline]
    pub fn expect(&mut self, address: Address) {
        let (Program { blocks, memory, .. }, Pace { addresses, count, .. }) = (self.program, &mut self.pace);
        memory.prefetch(address);
        blocks.prefetch_address(address);
        *count += 1;
        if let Some(block) = blocks.near(std::mem::replace(&mut addresses[*count % addresses.len()], address)) {
            blocks.prefetch(block);
            self.prefetch_state(block);
        }
    }

    /// Loads what is known of the targets of the first words of `bytes`. Unlike those of a scan, these loads overlap.
    #[inline]
    pub fn warm(&mut self, bytes: &[u8]) {
        if self.states.len() < LEAST_BLOCKS {
            return;
        }
        let (Program { blocks, memory, .. }, mut loaded) = (self.program, 0u64);
        for &word in bytes[..bytes.len().min(WARMED)].as_chunks().0 {
            let address = u64::from_le_bytes(word);
            if blocks.may_have(address)
                && std::mem::replace(&mut self.pace.last_warmed, address).abs_diff(address) > NEAR
                && let Some(block) = blocks.near(address)
            {
                let first_byte = memory.bytes_from(address).first().copied().unwrap_or(0);
                let known = u64::from(self.states[block.index()].owners) + u64::from(self.coverage.is_untouched(block));
                loaded = loaded.wrapping_add(blocks.size(block) + known + u64::from(first_byte));
            }
        }
        std::hint::black_box(loaded);
    }

    /// Whether the job that scans all of `block` as a `ty` would wait, and an equal one waits already.
    #[inline]
    pub fn is_queued_already(&mut self, block: BlockId, ty: Ty, priority: Priority, trust: Trust) -> bool {
        let has_type = || self.names.named(self.type_id(block)).is_some_and(|named| named.ty == ty);
        let job = 1 + (priority as u8 | (trust as u8) << 3 | u8::from(self.agenda.is_inferring) << 6);
        !self.runs_at_once(priority) && has_type() && !self.states[block.index()].marks.set_job(job)
    }
}
