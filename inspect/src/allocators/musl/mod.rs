//! musl's mallocng, from 1.2.1 on. Memory is in *groups* of up to 32 slots, and a group may be in a slot of another.
//!
//! Each group has a record with a bit for each free slot. The records are in pages that start with a secret, which the
//! allocator's static state has too. A slot says where in it the block is, and how much was asked for.

use super::part::require_width;
use super::{Absent, Allocator, EarlierParts, Part, Purge, Survey};
use crate::process::{Address, Mapping, Memory, Module, Process, Width};
use heapstats_format::facts::Note;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// The size of a page of records, and the unit of a mapped group's length.
const PAGE: u64 = 4096;
/// The unit of sizes and offsets, and the size of a group's header.
const UNIT: u64 = 16;
/// The bytes at the end of a slot that are the next one's header.
const SLOT_HEADER: u64 = 4;
/// A page has the secret, the next page and the number of its records, and then those.
const FIRST_RECORD: u64 = 24;
const RECORD: u64 = 40;
const RECORDS: u64 = (PAGE - FIRST_RECORD) / RECORD;
/// From the secret in the static state to the first page's address. The state has the page size, except on x86.
const HEAD_OFFSETS: [u64; 2] = [56, 64];
/// The marks that a header has in place of its count of spare bytes: the count is at the slot's end, the slot has a
/// group in it, or the block starts further in.
const LONG_SPARE: u8 = 5;
const GROUP: u8 = 6;
const MOVED: u8 = 7;

/// The size of each class's slots, in units.
const CLASSES: [u64; 48] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 20, 25, 31, 36, 42, 50, 63, 72, 84, 102, 127, 146, 170, 204, 255, 292,
    340, 409, 511, 584, 682, 818, 1023, 1169, 1364, 1637, 2047, 2340, 2730, 3276, 4095, 4680, 5460, 6552, 8191,
];

/// The walker of musl's malloc.
pub struct Musl;

impl Allocator for Musl {
    fn name(&self) -> &'static str {
        "musl"
    }

    fn find(&self, process: &Process, _: EarlierParts) -> Result<Part, Absent> {
        require_width(process, Width::Wide)?;
        let mut homes = process.modules.iter().filter(|module| module.is_musl() || module.is_program);
        let first = homes.find_map(|home| first_page(process, home)).ok_or("no module has the state of mallocng")?;
        let (mut part, mut territory, mut broken) = (Part::default(), Vec::new(), Vec::new());
        let mut seen = FxHashSet::default();
        let pages = std::iter::successors(Some(first), |page| process.memory.word(page + 8));
        let is_page =
            |page: Address| page.is_multiple_of(PAGE) && page < 1 << 56 && process.word(page) == process.word(first);
        for page in pages.take_while(|&page| is_page(page) && seen.insert(page)) {
            territory.push(page..page + PAGE);
            for group in (0..RECORDS).filter_map(|index| Group::read(process, page + FIRST_RECORD + index * RECORD)) {
                territory.push(group.start..group.end);
                group.add_blocks(&process.memory, &mut part, &mut broken);
            }
        }
        // Each thread may be in the middle of one.
        if let Some(slot) = broken.get(process.threads.len()) {
            part.faults.push(Note::BrokenChunk { allocator: "musl".into(), address: slot.start, end: slot.end });
        }
        Ok(Part { territory: territory.into_iter().collect(), ..part })
    }

    fn purge(&self) -> Option<&'static dyn Purge> {
        Some(&Self)
    }

    fn rounding(&self, _size: u64) -> u64 {
        0
    }

    fn footprint(&self, _: &Memory, block: Range<Address>) -> u64 {
        let needed = block.end - block.start + SLOT_HEADER;
        CLASSES
            .iter()
            .map(|units| units * UNIT)
            .find(|&size| size >= needed)
            .unwrap_or((needed + UNIT).next_multiple_of(PAGE))
    }

    /// The kernel merges each small mapping of the allocator's with whatever is beside it.
    fn owns(&self, _: &Process, part: &Part, mapping: &Mapping) -> bool {
        part.territory.first_gap_in(mapping.range()).is_none()
    }
}

/// musl unmaps a group when its last block is freed, and has no call to give back more. So all its free memory is pinned.
impl Purge for Musl {
    fn survey(&self, process: &Process, area: Range<Address>) -> Survey {
        let has_records = |page: &Address| {
            let mut records = (0..RECORDS).map(|index| page + FIRST_RECORD + index * RECORD);
            process.word(page + 16) == RECORDS && records.any(|record| Group::read(process, record).is_some())
        };
        let pages = process.memory.written(area).flat_map(|piece| piece.step_by(PAGE as usize));
        Survey { tables: pages.filter(has_records).map(|page| page..page + PAGE).collect(), ..Survey::default() }
    }
}

/// The first page of records, if the allocator's state is in `home`.
fn first_page(process: &Process, home: &Module) -> Option<Address> {
    let mut found = None;
    for range in &home.writable {
        process.memory.for_each_word(range.clone(), |address, page| {
            let has_secret =
                |offset: &u64| process.memory.word(address.wrapping_sub(*offset)) == process.memory.word(page);
            let is_page =
                page != 0 && page % PAGE == 0 && process.word(page + 16) == RECORDS && process.word(page) != 0;
            if is_page && HEAD_OFFSETS.iter().any(has_secret) {
                found.get_or_insert(page);
            }
        });
    }
    found
}

/// Slots of one size, behind a header that points at their record.
struct Group {
    start: Address,
    end: Address,
    slots: u64,
    stride: u64,
    /// A bit for each slot that is free.
    free: u32,
}

impl Group {
    /// The group that `record` describes, if that is in use.
    fn read(process: &Process, record: Address) -> Option<Self> {
        let [start, masks, bits] = [16, 24, 32].map(|offset| process.word(record + offset));
        let (slots, class, mapped) = (bits % 32 + 1, bits >> 6 & 63, (bits >> 12).checked_mul(PAGE)?);
        let stride = if slots == 1 && mapped > 0 { mapped - UNIT } else { CLASSES.get(class as usize)? * UNIT };
        let end = start.checked_add(if mapped > 0 { mapped } else { UNIT + slots * stride })?;
        // The source may have left the group's memory out.
        let is_borne_out = process.memory.word(start).is_none_or(|back| back == record);
        let is_sound = start != 0 && end < 1 << 56 && UNIT + slots * stride <= end - start;
        (is_sound && is_borne_out).then_some(Self { start, end, slots, stride, free: (masks | masks >> 32) as u32 })
    }

    /// Adds the block in each slot that is in use to `part`, or else the slot to `broken`.
    fn add_blocks(&self, memory: &Memory, part: &mut Part, broken: &mut Vec<Range<Address>>) {
        for index in (0..self.slots).filter(|index| self.free >> index & 1 == 0) {
            let slot = self.start + UNIT + index * self.stride;
            let range = slot..slot + self.stride - SLOT_HEADER;
            let Some(first) = Header::before(memory, slot) else {
                part.skipped.push(range);
                continue;
            };
            let spare =
                |mark: u8| if mark == LONG_SPARE { Some(memory.word(range.end - 8)? >> 32) } else { Some(mark.into()) };
            match self.contents(memory, index, &range, first) {
                Some((_, GROUP)) => {}
                found => match found
                    .and_then(|(start, mark)| Some((start, (range.end - start).checked_sub(spare(mark)?)?)))
                {
                    Some((start, size)) => part.blocks.push(start, size),
                    None => broken.push(range),
                },
            }
        }
    }

    /// The start and the mark of what is in `slot`, which is at `index` and has the header `first`.
    fn contents(&self, memory: &Memory, index: u64, slot: &Range<Address>, first: Header) -> Option<(Address, u8)> {
        let moved_by = if first.mark == MOVED { first.units * UNIT } else { 0 };
        // The distance has only 16 bits, which an alignment of megabytes overflows.
        let mut starts = (slot.start + moved_by..=slot.end).step_by((UNIT << 16) as usize).take(1 << 12);
        starts.find_map(|start| {
            let header = Header::before(memory, start)?;
            let is_its_own = header.index == index && self.start + UNIT + header.units * UNIT == start;
            (is_its_own && header.mark != MOVED).then_some((start, header.mark))
        })
    }
}

/// The bytes before a block, or before a slot.
#[derive(Clone, Copy)]
struct Header {
    /// The slot's position in its group.
    index: u64,
    /// The bytes of the slot after the block, or one of the marks.
    mark: u8,
    /// The block's distance from the group's first slot.
    units: u64,
}

impl Header {
    fn before(memory: &Memory, address: Address) -> Option<Self> {
        let word = memory.word(address - 8)?;
        let [.., is_far, byte, _, _] = word.to_le_bytes();
        let units = if is_far != 0 && byte >> 5 != MOVED { word & u64::from(u32::MAX) } else { word >> 48 };
        Some(Self { index: u64::from(byte % 32), mark: byte >> 5, units })
    }
}
