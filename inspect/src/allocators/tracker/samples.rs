//! Reads the allocation stacks that the tracker has sampled.

use super::layout::samples::{
    ADDRESS_BITS, BUCKETS, FRAMES, NEXT, PAGE_SIZE, RECORD_SIZE, RECORDS, STEP_CACHE_SIZE, WAYS,
};
use super::layout::{MARK, beacon};
use crate::process::{Address, Process};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A live block whose allocation was sampled.
pub struct SampledBlock {
    /// The block's first address.
    pub start: Address,
    /// The bytes that the program asked for.
    pub size: u64,
    /// The mean bytes between samples when this one was taken.
    pub interval: u64,
    /// The stack, innermost first, as [`layout::samples`](super::layout::samples) describes its frames.
    pub frames: Vec<u64>,
}

impl SampledBlock {
    /// An address inside each call on the stack, innermost first.
    pub fn calls(&self) -> impl Iterator<Item = Address> {
        self.frames.iter().map(|frame| (frame % (1 << ADDRESS_BITS)).saturating_sub(1))
    }
}

/// A field that only the beacon of a tracker with samples has. It is 0 for any other.
fn field(process: &Process, beacon: Address, offset: u64) -> u64 {
    if process.word(beacon) == MARK { process.word(beacon + offset) } else { 0 }
}

fn pages(process: &Process, beacon: Address) -> impl Iterator<Item = Address> {
    super::linked_pages(&process.memory, field(process, beacon, beacon::SAMPLES), NEXT)
}

/// The memory in which the tracker at `beacon` keeps its samples and unwinds stacks.
pub fn state(process: &Process, beacon: Address) -> impl Iterator<Item = Range<Address>> {
    let cache = Some(field(process, beacon, beacon::STEP_CACHE)).filter(|cache| (1..1 << 56).contains(cache));
    pages(process, beacon).map(|page| page..page + PAGE_SIZE).chain(cache.map(|cache| cache..cache + STEP_CACHE_SIZE))
}

/// The address of each record that is in use, by that of its block.
pub fn records(process: &Process, beacon: Address) -> FxHashMap<Address, Address> {
    let mut records = FxHashMap::default();
    for page in pages(process, beacon) {
        process.memory.for_each_word(page..page + RECORDS, |address, key| {
            let index = (address - page) / 8;
            let position = index % WAYS as u64 * BUCKETS as u64 + index / WAYS as u64;
            if !key >> 56 == 0 {
                records.insert(!key, page + RECORDS + position * RECORD_SIZE);
            }
        });
    }
    records
}

/// The sample of the block at `start`, from its `record`.
pub fn read(process: &Process, start: Address, record: Address) -> SampledBlock {
    let word = |index: u64| process.word(record + 8 * index);
    let frames = (0..word(2).min(FRAMES as u64)).map(|index| word(3 + index)).collect();
    SampledBlock { start, size: word(0), interval: word(1), frames }
}
