//! The stacks of the sampled blocks that are live, by the blocks' addresses.
//!
//! The pages form a tree. In each page an address may take the keys of one bucket, and if those are taken its hash leads
//! on to one child. Only the thread that has a block touches its key, so one compare-and-swap claims a record, and one
//! store frees it.

use super::BEACON;
use crate::sys;
use heapstats_inspect::tracker_layout::samples::{self as layout, BUCKETS, FRAMES, WAYS};
use std::mem::offset_of;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};

const CHILDREN: usize = 4;
/// The most pages on the way to a record, for which a hash has enough bits.
const DEPTH: u32 = 20;
/// The key of a record that nobody has.
const FREE: u64 = 0;
/// The key of a record that a thread has, but that belongs to no block.
const CLAIMED: u64 = 1;

/// The first page of the tree.
static ROOT: AtomicPtr<Page> = AtomicPtr::new(std::ptr::null_mut());

/// One sample. `heapstats_inspect::tracker_layout` describes the fields.
#[repr(C)]
struct Record {
    size: AtomicU64,
    interval: AtomicU64,
    depth: AtomicU64,
    frames: [AtomicU64; FRAMES],
}

/// One node of the tree. All are also in a list that starts at the beacon.
#[repr(C)]
pub struct Page {
    keys: [[AtomicU64; WAYS]; BUCKETS],
    records: [[Record; BUCKETS]; WAYS],
    next: AtomicPtr<Page>,
    children: [AtomicPtr<Page>; CHILDREN],
}

const _: () = {
    assert!(size_of::<Record>() as u64 == layout::RECORD_SIZE && offset_of!(Page, records) as u64 == layout::RECORDS);
    assert!(size_of::<Page>() as u64 == layout::PAGE_SIZE && offset_of!(Page, next) as u64 == layout::NEXT);
};

/// A record that belongs to no block any more. Dropping it frees it for another.
pub struct Detached {
    key: &'static AtomicU64,
    record: &'static Record,
}

/// The page that `link` leads to. With `grow`, a missing one is mapped.
fn follow(link: &AtomicPtr<Page>, grow: bool) -> Option<&'static Page> {
    // SAFETY: a page is zeroed when it is mapped, and never unmapped once it is published.
    let as_page = |page: *mut Page| unsafe { &*page };
    let enlist = |page| {
        let link = |next| {
            as_page(page).next.store(next, Release);
            Some(page)
        };
        let _ = BEACON.samples.fetch_update(AcqRel, Acquire, link);
    };
    sys::existing_or_new(link, grow, enlist).map(as_page)
}

/// The first of the places for the sample of `block` whose key is `wanted`. With `grow`, pages are added for that.
fn find(block: *mut u8, grow: bool, wanted: impl Fn(&AtomicU64) -> bool) -> Option<Detached> {
    let (mut link, mut hash) = (&ROOT, (block as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let bucket = (hash >> (64 - BUCKETS.ilog2())) as usize;
    hash <<= BUCKETS.ilog2();
    for _ in 0..DEPTH {
        let page = follow(link, grow)?;
        if let Some(way) = page.keys[bucket].iter().position(&wanted) {
            return Some(Detached { key: &page.keys[bucket][way], record: &page.records[way][bucket] });
        }
        link = &page.children[(hash >> (64 - CHILDREN.ilog2())) as usize];
        hash <<= CHILDREN.ilog2();
    }
    None
}

/// Takes the sample of `block` from it, if it has one.
pub fn detach(block: *mut u8) -> Option<Detached> {
    let found = find(block, false, |key| key.load(Acquire) == !(block as u64));
    found.inspect(|sample| sample.key.store(CLAIMED, Release))
}

/// Keeps a sample of `block`, unless memory has run out. `fill` writes the frames, and returns how many they are.
pub fn insert(block: *mut u8, size: usize, interval: u64, fill: impl FnOnce(&[AtomicU64]) -> usize) -> bool {
    let claim =
        |key: &AtomicU64| key.load(Relaxed) == FREE && key.compare_exchange(FREE, CLAIMED, AcqRel, Relaxed).is_ok();
    // An earlier block at this address has left its sample, if it was freed by a call that the tracker does not see.
    let Some(sample) = detach(block).or_else(|| find(block, true, claim)) else { return false };
    sample.record.size.store(size as u64, Relaxed);
    sample.record.interval.store(interval, Relaxed);
    sample.record.depth.store(fill(&sample.record.frames) as u64, Relaxed);
    std::mem::ManuallyDrop::new(sample).key.store(!(block as u64), Release);
    true
}

/// All the pages.
pub fn pages() -> impl Iterator<Item = &'static Page> {
    std::iter::successors(follow(&BEACON.samples, false), |page| follow(&page.next, false))
}

impl Detached {
    /// The size of the block that it belonged to.
    pub fn size(&self) -> usize {
        self.record.size.load(Relaxed) as usize
    }

    /// Like [`insert`], with the stack of this sample.
    pub fn copy_to(&self, block: *mut u8, size: usize) -> bool {
        insert(block, size, self.record.interval.load(Relaxed), |frames| {
            let depth = self.record.depth.load(Relaxed) as usize;
            let pairs = frames.iter().zip(&self.record.frames).take(depth);
            pairs.for_each(|(copy, frame)| copy.store(frame.load(Relaxed), Relaxed));
            depth
        })
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.key.store(FREE, Release);
    }
}

#[test]
fn threads_find_their_own_samples_and_records_are_used_again() {
    let churn = |thread: u64| {
        let (mut random, mut live) = (fastrand::Rng::with_seed(thread), std::collections::HashMap::new());
        for round in 0..100_000 {
            let block = (random.u64(1..2000) * 64 + thread * 16) as *mut u8;
            match live.remove(&block) {
                Some(size) => assert_eq!(detach(block).map(|sample| sample.size()), Some(size)),
                None => assert!(insert(block, round, 1, |_| 0) && live.insert(block, round).is_none()),
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || churn(thread))));
    assert!((4..=21).contains(&pages().count()), "{} pages for about 4,000 samples", pages().count());
}
