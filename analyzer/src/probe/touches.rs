//! A sample of the writes to new memory, which stand for allocations.
//!
//! A page's first write is often to a buffer that is soon freed, and another object takes its place. So the bytes around
//! each write are kept, and it counts only for an object whose bytes are still those.

use heapstats_dumper::internal::ProcessMemory;
use heapstats_inspect::{Address, CallStack, Touch};
use std::ops::Range;

/// At least one page fault in so many is sampled.
const LONGEST_PERIOD: u64 = 4095;

/// One write, and the bytes around it just afterwards.
pub struct Write {
    address: Address,
    pub stack: CallStack,
    window: Vec<u8>,
}

impl Write {
    /// The write at `address` that `stack` has just made in `memory`.
    pub fn new(memory: &ProcessMemory, address: Address, stack: CallStack) -> Self {
        Self { address, stack, window: window(memory, address) }
    }

    /// The bytes around the address that are still as they were after the write.
    fn unchanged(&self, memory: &ProcessMemory) -> Range<Address> {
        let (now, middle) = (window(memory, self.address), Touch::WINDOW[0] as usize);
        let same = || self.window.iter().zip(&now).map(|(then, now)| then == now);
        let before = same().take(middle).rev().take_while(|&is_same| is_same).count() as u64;
        let after = same().skip(middle).take_while(|&is_same| is_same).count() as u64;
        self.address.saturating_sub(before)..self.address.saturating_add(after)
    }

    /// Whether the bytes on both sides of the address have changed. It reads no more, since a session misses hits meanwhile.
    fn is_overwritten(&self, memory: &ProcessMemory) -> bool {
        [0, 1].into_iter().all(|back| {
            let mut now = [0];
            memory.read(self.address.saturating_sub(back), &mut now);
            now[0] != self.window[(Touch::WINDOW[0] - back) as usize]
        })
    }

    /// The write as a dump takes it, where its stack has that `position`.
    pub fn touch(&self, memory: &ProcessMemory, position: u32) -> Touch {
        Touch { address: self.address, unchanged: self.unchanged(memory), stack: position }
    }
}

/// The bytes around `address`, with zeros for those that are not mapped.
fn window(memory: &ProcessMemory, address: Address) -> Vec<u8> {
    let [before, after] = Touch::WINDOW;
    let mut bytes = vec![0; (before + after) as usize];
    // A read that starts in an unmapped page must go on at the start of the next.
    let (start, page) = (address.saturating_sub(before), heapstats_dumper::internal::sys::page_size() as u64);
    let (first, rest) = bytes.split_at_mut((start.next_multiple_of(page) - start) as usize % (before + after) as usize);
    memory.read(start, first);
    memory.read(start + first.len() as u64, rest);
    bytes
}

/// The writes from one dump to the next.
pub struct Batch {
    pub writes: Vec<Write>,
    /// One page fault in so many is sampled.
    pub period: u64,
    /// By how many bytes the process has grown meanwhile.
    pub grown_bytes: u64,
}

impl Batch {
    /// The most writes in a batch.
    const MOST: usize = 128;

    /// An empty batch, which starts by sampling one fault in so many.
    pub fn new(period: u64) -> Self {
        Self { writes: Vec::new(), period, grown_bytes: 0 }
    }

    /// Adds `write`. A full batch drops what has been overwritten, or else every second write, and doubles its period.
    pub fn add(&mut self, memory: &ProcessMemory, write: Write) {
        self.writes.push(write);
        if self.writes.len() >= Self::MOST {
            self.writes.retain(|write| !write.is_overwritten(memory));
            if self.writes.len() > Self::MOST / 4 * 3 {
                self.writes = std::mem::take(&mut self.writes).into_iter().step_by(2).collect();
                self.slow_down();
            }
        }
    }

    /// Doubles the period. An odd one does not keep step with blocks whose size is a power of two.
    pub fn slow_down(&mut self) {
        self.period = (2 * self.period + 1).min(LONGEST_PERIOD);
    }
}
