//! How heapstats' library lays out what it keeps in a program. The library checks its own types against these numbers
//! when it is compiled.
//!
//! One release may read another's tracker, so any change here needs a new [`MARK`]. Offsets are in bytes.

use crate::process::{Address, Memory};
use std::ops::Range;

/// The first word of a beacon: the static, in each copy of the library, that leads to all the rest.
pub const MARK: u64 = u64::from_le_bytes(*b"\x89shadow2");
/// The mark of a tracker that takes no samples. Its beacon ends before [`beacon::SAMPLES`], and [`leaf::SAMPLED`] is a
/// size like any other.
pub const MARK_WITHOUT_SAMPLES: u64 = u64::from_le_bytes(*b"\x89shadow1");

/// The start and size of each block in a shadow table that has no samples, and the memory of its leaves.
pub fn read_shadow_table(memory: &Memory, first_leaf: Address) -> (Vec<(Address, u64)>, Vec<Range<Address>>) {
    let (blocks, leaves) = super::shadow::read(memory, first_leaf, |_| None);
    (blocks.iter().collect(), leaves)
}

/// The fields of a beacon.
pub mod beacon {
    /// The beacon's own address.
    pub const ITSELF: u64 = 8;
    /// The first leaf of the shadow table.
    pub const LEAVES: u64 = 16;
    /// The address of the `malloc` that the library stands in front of, or 0.
    pub const INTERPOSED: u64 = 24;
    /// 1 if some block could not be recorded.
    pub const INCOMPLETE: u64 = 32;
    /// The address of the counts of threads that are inside `realloc`.
    pub const GATE: u64 = 40;
    /// The first page of the threads' counters.
    pub const THREADS: u64 = 48;
    /// The first page of declarations.
    pub const DECLARATIONS: u64 = 56;
    /// The first page of samples.
    pub const SAMPLES: u64 = 64;
    /// The address of the unwinder's cache, which has [`STEP_CACHE_SIZE`](super::samples::STEP_CACHE_SIZE) bytes.
    pub const STEP_CACHE: u64 = 72;
    /// The size of a beacon.
    pub const SIZE: u64 = 80;
}

/// A leaf of the shadow table, which has one entry of one byte for each granule of the address space.
///
/// An entry with the [`START`](leaf::START) bit marks the start of a block, and its other bits are the block's size.
pub mod leaf {
    /// The bytes that one entry stands for.
    pub const GRANULE: usize = 16;
    /// The entries in a leaf, which covers 128 MiB.
    pub const ENTRIES: usize = (1 << 27) / GRANULE;
    /// The bit of an entry at which a block starts.
    pub const START: u8 = 0x80;
    /// The entry of a block that has a sample, in which its size is.
    pub const SAMPLED: u8 = 0xfe;
    /// The entry of a block whose size is in the next seven entries, seven bits in each.
    pub const LARGE: u8 = 0xff;
    /// The field with the address that the first entry stands for.
    pub const BASE: u64 = ENTRIES as u64 + 8;
    /// The field with the next leaf's address.
    pub const NEXT: u64 = BASE + 8;
    /// The size of a leaf.
    pub const SIZE: u64 = NEXT + 8;

    /// The size of a large block, from its entry and the seven after it.
    #[inline(always)]
    pub fn large_size(entries: [u8; 8]) -> u64 {
        match u64::from_le_bytes(entries) >> 8 {
            digits @ ..0x1_0000 => digits & 0x7f | digits >> 8 << 7,
            _ => entries[1..].iter().rfold(0, |size, &digit| size << 7 | u64::from(digit)),
        }
    }
}

/// The counts of threads that are inside `realloc`. Each is 32 bits at the start of a cache line.
pub mod gate {
    /// How many counts there are.
    pub const COUNTERS: usize = 128;
    /// The distance from one count to the next.
    pub const STRIDE: usize = 64;
}

/// A page of slots, each with one thread's counters: bytes allocated, allocations, and bytes freed.
pub mod threads {
    /// The slots in a page.
    pub const SLOTS: usize = 511;
    /// The size of a slot.
    pub const SLOT_SIZE: u64 = 128;
    /// A slot's counters, which only grow.
    pub const TOTALS: u64 = 0;
    /// The thread pointer that a slot belongs to, or 0.
    pub const THREAD_POINTER: u64 = 32;
    /// A slot's counters when its present thread began.
    pub const AT_START: u64 = 40;
    /// The page's field with the next page's address.
    pub const NEXT: u64 = SLOTS as u64 * SLOT_SIZE;
    /// The size of a page.
    pub const PAGE_SIZE: u64 = NEXT + SLOT_SIZE;
}

/// A page of samples: a key for each, and then the records.
///
/// A key is the block's address with every bit flipped, so that a scan does not take it for a pointer. It counts only
/// while the block's entry is [`SAMPLED`](leaf::SAMPLED). A record is the block's size, the mean bytes between samples,
/// the number of frames, and the frames, innermost first. A frame is a return address, below the
/// [`fingerprint`](crate::backtrace::fingerprint) of its module.
pub mod samples {
    /// The keys that a block's address may take in one page. They share a cache line.
    pub const WAYS: usize = 8;
    /// The groups of such keys in a page.
    pub const BUCKETS: usize = 128;
    /// The most frames in a record.
    pub const FRAMES: usize = 125;
    /// The bits of a frame that are its address.
    pub const ADDRESS_BITS: u32 = 48;
    /// The size of a record.
    pub const RECORD_SIZE: u64 = 8 * (3 + FRAMES as u64);
    /// The first record. Those of each bucket's first way come first, so that a few samples touch little memory.
    pub const RECORDS: u64 = 8 * (BUCKETS * WAYS) as u64;
    /// The page's field with the next page's address.
    pub const NEXT: u64 = RECORDS + RECORD_SIZE * (BUCKETS * WAYS) as u64;
    /// The size of a page.
    pub const PAGE_SIZE: u64 = NEXT + 40;
    /// The size of the unwinder's cache.
    pub const STEP_CACHE_SIZE: u64 = 64 << 10;
}

/// A page of declarations. A record is five words: the kind or 0, the start, the length, and the text's address and length.
pub mod declarations {
    /// The records in a page.
    pub const RECORDS: usize = 4096;
    /// The page's field with the next page's address.
    pub const NEXT: u64 = RECORDS as u64 * 40;
    /// Addresses are kept with this bit flipped, so that a scan does not take them for pointers.
    pub const DISGUISE: u64 = 1 << 63;
}
