//! Finds the strings and buffers that have the same contents as an earlier one.
//!
//! Only the numbers of those blocks leave this file. Their contents and their hashes do not enter the image.

use crate::allocators::BlockId;
use crate::process::{Address, Memory};
use crate::program::Program;
use crate::runtimes::{Data, Descriptions};
use heapstats_format::facts::{Measure, MeasureKind};
use std::hash::BuildHasher;

/// The table forgets old contents rather than grow past so many sets, so the copies that are found are a lower bound.
const MOST_SETS: usize = 1 << 19;
const WAYS: usize = 4;
/// An entry has an address in so many bits, and a part of the hash above them.
const ADDRESS_BITS: u32 = 48;
/// How many candidates ahead their sets are loaded into the cache.
const AHEAD: usize = 24;
/// Of a longer buffer, at first only so many bytes at each end are hashed.
const SAMPLE: usize = 256;
/// Without a length, fewer characters are not surely text, and fewer bytes are not surely a buffer.
const LEAST_TEXT: usize = 8;
const LEAST_BUFFER: usize = 256;

/// The search for copies among a heap's blocks, which must be offered in order.
pub struct Copies<'a> {
    program: Program<'a>,
    /// Where each of the contents so far was first seen, the latest first in each set.
    table: Vec<[u64; WAYS]>,
    found: Measure,
}

/// A string or a buffer, which may be a copy.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    block: BlockId,
    address: Address,
    bytes: &'a [u8],
    hash: u64,
}

impl<'a> Candidate<'a> {
    /// Adds the candidates among the blocks of `run` to `all`: those that the runtimes say are strings or buffers.
    pub fn find_all(program: &Program<'a>, run: &Descriptions, all: &mut Vec<Self>) {
        for (block, description) in run.run().ids().zip(run.all()) {
            if description.has_any_edge() {
                continue;
            }
            program.memory.read_ahead(description.range.start);
            let Some((address, bytes)) = Self::contents(program, block, run) else { continue };
            if is_scratch(bytes) {
                continue;
            }
            let ends =
                bytes.split_at_checked(SAMPLE).and_then(|(first, rest)| Some((first, rest.last_chunk::<SAMPLE>()?)));
            let hash = ends.map_or_else(|| hash(bytes), |ends| hash((ends, bytes.len())));
            all.push(Self { block, address, bytes, hash });
        }
    }

    /// The address and the bytes of what `block` holds, without its spare capacity and its rounding.
    #[inline(always)]
    fn contents(program: &Program<'a>, block: BlockId, run: &Descriptions) -> Option<(Address, &'a [u8])> {
        let (Program { blocks, memory, regions, .. }, data) = (*program, run.data(block));
        if data == Data::Unknown && run[block].has_type() {
            return None;
        }
        let range = run[block].range.clone();
        let size = range.end - range.start;
        // Reading a page that was never touched takes time, and dropping its block saves nothing.
        let is_absent = |used: u64| {
            used > 2 * program.process.page_size
                && regions.areas.residency.usage(range.start..range.start + used).bytes() < used
        };
        if let Data::Exactly { offset, length } = data {
            let address = range.start + offset;
            return Some((address, memory.bytes(address, length).filter(|_| !is_absent(length))?));
        }
        let bytes = memory.bytes(range.start, size).filter(|_| !is_absent(size))?;
        let is_character = |byte: &u8| *byte >= b' ' || byte.is_ascii_whitespace();
        // The last byte rules out nearly every pointer and number.
        let text = bytes.first_chunk::<LEAST_TEXT>().filter(|start| start.iter().rev().all(is_character));
        let length =
            text.and_then(|_| memchr::memchr(0, bytes)).filter(|&length| blocks.fits(block, length as u64 + 1));
        match length {
            Some(length) if bytes[..length].is_ascii() || str::from_utf8(&bytes[..length]).is_ok() => {
                Some((range.start, &bytes[..=length]))
            }
            _ => (data == Data::Bytes && bytes.len() >= LEAST_BUFFER).then_some((range.start, bytes)),
        }
    }
}

/// Whether `bytes` are a buffer whose later half is empty. It waits to be written to, so its like cannot share it.
#[inline]
fn is_scratch(bytes: &[u8]) -> bool {
    bytes.len() >= LEAST_BUFFER && bytes[bytes.len() / 2..].iter().all(|&byte| byte == 0)
}

impl<'a> Copies<'a> {
    pub fn new(program: Program<'a>) -> Self {
        // The table is read at random, so it must fit in memory beside the rest.
        let affordable = (program.process.memory_limit / 8 / size_of::<[u64; WAYS]>() as u64).min(MOST_SETS as u64);
        let sets = program.blocks.len().min(affordable as usize).next_power_of_two();
        Self { program, table: vec![[0; WAYS]; sets], found: Measure::new(MeasureKind::Copy, "") }
    }

    /// The blocks that are copies, each with its size.
    pub fn finish(self) -> Measure {
        self.found
    }

    /// Finds the copies among the next `candidates`.
    pub fn look_up(&mut self, candidates: &[Candidate]) {
        let Self { program, table, found } = self;
        for (position, mut candidate) in candidates.iter().copied().enumerate() {
            candidates.get(position + AHEAD).inspect(|ahead| crate::cpu::prefetch(table, set_of(table, ahead.hash)));
            let mut is_copy = was_seen(table, program.memory, &candidate);
            if is_copy == Some(false) && candidate.bytes.len() > 2 * SAMPLE {
                candidate.hash = hash(candidate.bytes);
                is_copy = was_seen(table, program.memory, &candidate);
            }
            // Buffers of zeros are room for later, and not one value.
            if is_copy == Some(true) && candidate.bytes.iter().any(|&byte| byte != 0) {
                found.add(candidate.block.into(), program.blocks.size(candidate.block));
            }
        }
    }
}

fn hash(value: impl std::hash::Hash) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn set_of(table: &[[u64; WAYS]], hash: u64) -> usize {
    (hash >> 24) as usize & (table.len() - 1)
}

/// Whether the earlier block that has the hash of `candidate` has its bytes too. If there is none, it becomes that block.
#[inline(always)]
fn was_seen(table: &mut [[u64; WAYS]], memory: &Memory, candidate: &Candidate) -> Option<bool> {
    let (tag, set) = (candidate.hash >> ADDRESS_BITS, &mut table[set_of(table, candidate.hash)]);
    let Some(way) = set.iter().position(|&entry| entry != 0 && entry >> ADDRESS_BITS == tag) else {
        *set = [tag << ADDRESS_BITS | (candidate.address % (1 << ADDRESS_BITS)), set[0], set[1], set[2]];
        return None;
    };
    set[..=way].rotate_right(1);
    Some(memory.bytes(set[0] % (1 << ADDRESS_BITS), candidate.bytes.len() as u64) == Some(candidate.bytes))
}
