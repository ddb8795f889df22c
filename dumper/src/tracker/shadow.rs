//! The shadow table: one byte for every 16 bytes of address space, mapped as the heap spreads.
//!
//! A byte with its high bit set marks the start of a block and holds its size. `LARGE` says that the size is in the
//! next seven bytes, seven bits in each; the block is long enough to own them, and without the high bit they need
//! no clearing. `SAMPLED` says that the size is in the block's sample. Blocks that are not 16-aligned use the same scheme
//! in a plane of their own for each remainder.

use super::{BEACON, samples};
use crate::sys;
use heapstats_inspect::Address;
use heapstats_inspect::tracker_layout::leaf::{
    self as layout, ENTRIES as LEAF_ENTRIES, GRANULE, LARGE, SAMPLED, START, large_size,
};
use std::mem::offset_of;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*, compiler_fence};

/// The table covers the addresses that have at most this many bits.
const ADDRESS_BITS: u32 = 48;
/// The low bits of an address, which select an entry within one leaf.
const LEAF_BITS: u32 = (LEAF_ENTRIES * GRANULE).ilog2();
/// The largest size that fits into a block's first entry.
const LARGEST_SMALL: usize = (SAMPLED - START - 1) as usize;
/// The largest size that takes only two digits, and so is quick to write.
pub const LARGEST_QUICK: usize = (1 << 14) - 1;
/// The bits that are clear in an address whose entry is in the [`ALIGNED`] directory.
const NOT_ALIGNED: usize = (usize::MAX << ADDRESS_BITS) | (GRANULE - 1);

/// The entries for one aligned stretch of address space. All leaves are in a list that starts at the beacon.
#[repr(C)]
pub struct Leaf {
    /// One byte for each granule, and room for the size of a block that starts in the last.
    entries: [u8; LEAF_ENTRIES + 8],
    /// The address that the first entry stands for.
    base: usize,
    next: *mut Leaf,
}

const _: () = assert!(offset_of!(Leaf, base) as u64 == layout::BASE && offset_of!(Leaf, next) as u64 == layout::NEXT);

/// The leaf for each stretch of address space, or null where there has been no block.
type Directory = [AtomicPtr<Leaf>; 1 << (ADDRESS_BITS - LEAF_BITS)];

/// The directory for blocks that are aligned to a granule.
static ALIGNED: Directory = [const { AtomicPtr::new(null_mut()) }; _];
/// A directory for each other remainder of an address. It is mapped when it is first needed.
static UNALIGNED: [AtomicPtr<Directory>; GRANULE] = [const { AtomicPtr::new(null_mut()) }; _];

/// The bits that keep an address from having a quick entry. Setting all of them sends every block down the slow paths,
/// which spares the fast ones a test of their own for a hook.
static NOT_QUICK: AtomicUsize = AtomicUsize::new(NOT_ALIGNED);

/// The entry of one block, which only the calling thread has.
#[derive(Clone, Copy)]
pub struct Entry(*mut u8);

/// What the table knew of a block.
pub struct Forgotten {
    pub size: usize,
    /// The block's sample, if it had one.
    pub sample: Option<samples::Detached>,
}

/// Sets whether [`quick_entry`] finds any block.
pub fn allow_quick_entries(is_allowed: bool) {
    NOT_QUICK.store(if is_allowed { NOT_ALIGNED } else { usize::MAX }, SeqCst);
}

/// The entry of an aligned block whose leaf exists. It makes no call, so it inlines well.
#[inline(always)]
pub fn quick_entry(block: *mut u8) -> Option<Entry> {
    let address = block as usize;
    if address & NOT_QUICK.load(Relaxed) != 0 {
        return None;
    }
    // SAFETY: the mask always has the bits above those that the directory covers.
    let leaf = unsafe { ALIGNED.get_unchecked(address >> LEAF_BITS) }.load(Acquire);
    (!leaf.is_null()).then(|| Entry(leaf.cast::<u8>().wrapping_add(address / GRANULE % LEAF_ENTRIES)))
}

/// The entry of any address. With `create` its leaf is mapped if need be, and only a lack of memory gives `None`.
fn entry(address: usize, create: bool) -> Option<Entry> {
    let directory = match address % GRANULE {
        0 => &ALIGNED,
        // SAFETY: a directory is zeroed when it is mapped, and never unmapped once it is published.
        plane => unsafe { &*sys::existing_or_new(&UNALIGNED[plane], create, |_| {})? },
    };
    let leaf = sys::existing_or_new(directory.get(address >> LEAF_BITS)?, create, |leaf| {
        // SAFETY: only the thread that published the leaf writes these fields, before the list leads to them.
        unsafe {
            (*leaf).base = (address >> LEAF_BITS << LEAF_BITS) + address % GRANULE;
            let link = |next| {
                (*leaf).next = next;
                Some(leaf)
            };
            let _ = BEACON.leaves.fetch_update(AcqRel, Acquire, link);
        }
    })?;
    Some(Entry(leaf.cast::<u8>().wrapping_add(address / GRANULE % LEAF_ENTRIES)))
}

impl Entry {
    /// Marks the entry as the start of a block of `size` bytes.
    #[inline(always)]
    pub fn write(self, size: usize) {
        let large = |digits: u64| (u64::from(LARGE) | digits).to_le();
        // SAFETY: the entry is inside a leaf, and belongs to a block that only the calling thread has. So do the seven
        // after it if the block is large. One store, so that a snapshot sees all of it or nothing.
        unsafe {
            if size <= LARGEST_SMALL {
                self.0.write(START | size as u8);
            } else if size <= LARGEST_QUICK {
                self.0.cast::<u64>().write_unaligned(large(size_digits(size, 2)));
            } else {
                self.0.cast::<u64>().write_unaligned(large(size_digits(size, 7)));
            }
        }
    }

    /// Clears the entry and returns the size that it had, unless it is sampled or starts no block.
    #[inline(always)]
    pub fn clear_quickly(self) -> Option<usize> {
        // SAFETY: as in `write`.
        unsafe {
            // Read first: a wide load would have to wait for the narrow store.
            let size = match usize::from(self.0.read()).wrapping_sub(START.into()) {
                small @ ..=LARGEST_SMALL => small,
                _ if self.0.read() == LARGE => large_size(self.0.cast::<[u8; 8]>().read()) as usize,
                _ => return None,
            };
            self.0.write(0);
            Some(size)
        }
    }

    /// Sets the entry's own byte, and returns the one before. A snapshot sees that in the order of the source.
    fn replace(self, byte: u8) -> u8 {
        compiler_fence(SeqCst);
        // SAFETY: as in `write`.
        let before = unsafe { self.0.replace(byte) };
        compiler_fence(SeqCst);
        before
    }
}

/// The low `digits` digits of `size` in base 128, one to a byte, from the second byte on.
#[inline(always)]
fn size_digits(size: usize, digits: u32) -> u64 {
    (0..digits).fold(0, |word, digit| word | (size as u64 >> (7 * digit) & 0x7f) << (8 * digit + 8))
}

/// Records a block of `size` bytes.
#[inline]
pub fn record(block: *mut u8, size: usize) {
    match quick_entry(block).or_else(|| entry(block as usize, true)) {
        Some(entry) => entry.write(size),
        None => BEACON.incomplete.store(1, Relaxed),
    }
}

/// Marks a recorded block as one whose sample is in `samples`.
pub fn mark_sampled(block: *mut u8) {
    if let Some(entry) = entry(block as usize, false) {
        entry.replace(SAMPLED);
    }
}

/// Forgets a block that is about to be freed, if it is known.
#[inline]
pub fn forget(block: *mut u8) -> Option<Forgotten> {
    let entry = quick_entry(block).or_else(|| entry(block as usize, false))?;
    if let Some(size) = entry.clear_quickly() {
        return Some(Forgotten { size, sample: None });
    }
    let sample = (entry.replace(0) == SAMPLED).then(|| samples::detach(block))??;
    Some(Forgotten { size: sample.size(), sample: Some(sample) })
}

/// The memory of this table's directories. They are large and point only at leaves, so a dump does not scan them.
pub fn directories() -> impl Iterator<Item = Range<Address>> {
    let directories =
        UNALIGNED.iter().map(|directory| directory.load(Acquire) as Address).chain([&raw const ALIGNED as Address]);
    directories
        .filter(|&directory| directory != 0)
        .map(|directory| directory..directory + size_of::<Directory>() as u64)
}

/// The memory of this table's leaves.
pub fn leaves() -> impl Iterator<Item = Range<Address>> {
    // SAFETY: a leaf is never unmapped, and its link is written before the list leads to it.
    let next = |&leaf: &*mut Leaf| (!leaf.is_null()).then(|| unsafe { (*leaf).next });
    let leaves = std::iter::successors(Some(BEACON.leaves.load(Acquire)), next).filter(|leaf| !leaf.is_null());
    leaves.map(|leaf| leaf as Address..leaf.wrapping_add(1) as Address)
}

#[test]
fn the_table_agrees_with_a_map() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut live = std::collections::BTreeMap::<u64, u64>::new();
    // Around the end of a leaf, at any alignment. The table never touches the blocks themselves.
    let base = (5 << LEAF_BITS) - 100_000;
    for _ in 0..200_000 {
        let size = [random.u64(0..20), random.u64(120..135), random.u64(0..20_000)][random.usize(..3)];
        let address = (base + random.u64(0..200_000)) & !([15, 15, 7, 0][random.usize(..4)]);
        match live.range(..address + size.max(1)).next_back().map(|(&start, &size)| (start, size.max(1))) {
            Some((start, length)) if start + length > address => {
                assert_eq!(forget(start as *mut u8).map(|block| block.size as u64), live.remove(&start));
            }
            _ => {
                record(address as *mut u8, size as usize);
                live.insert(address, size);
            }
        }
    }
    record((1usize << 40) as *mut u8, 77 << 33);
    live.insert(1 << 40, 77 << 33);
    // SAFETY: the list is of whole leaves, and no other test uses the table.
    let leaves = unsafe {
        let leaves = std::iter::successors(BEACON.leaves.load(Acquire).as_ref(), |leaf| leaf.next.as_ref());
        leaves
            .map(|leaf| std::ptr::from_ref(leaf).cast::<u8>())
            .map(|leaf| (leaf as Address, std::slice::from_raw_parts(leaf, size_of::<Leaf>()).into()))
    };
    let memory = heapstats_inspect::Memory::new(leaves.collect(), <_>::default());
    let (mut found, _) =
        heapstats_inspect::tracker_layout::read_shadow_table(&memory, BEACON.leaves.load(Acquire) as Address);
    found.sort_unstable();
    assert_eq!(found, live.into_iter().collect::<Vec<_>>());
}
