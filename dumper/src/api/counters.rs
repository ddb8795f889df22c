//! Reads the tracker's counters: how much a thread, the process or a piece of code has allocated and freed.

use crate::tracker::threads::{self, Counts, Slot};
use crate::{Counters, Usage, tracker};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The process's totals at the last [`Counters::reset_process`].
static PROCESS_AT_RESET: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

/// What has been counted between `earlier` and `now`.
fn since(now: Counts, earlier: Counts) -> Counters {
    let [allocated, allocations, freed] = [0, 1, 2].map(|index| now[index].saturating_sub(earlier[index]));
    Counters { allocated, allocations, freed }
}

/// Whether anything is counted: [`Tracked`](crate::Tracked) must be the global allocator.
pub fn is_counting() -> bool {
    // The tracker starts with its first block, and there may not have been one yet.
    tracker::is_tracking() || {
        tracker::probe();
        tracker::is_tracking()
    }
}

/// The calling thread's counters. Panics unless [`is_counting`].
#[track_caller]
fn slot() -> &'static Slot {
    assert!(is_counting(), "nothing is counted; make heapstats_dumper::Tracked the #[global_allocator]");
    threads::own_slot().expect("no memory is left for this thread's counters")
}

/// The sums over all threads, including those that have ended.
fn process_totals() -> Counts {
    let slots = threads::pages(false).flat_map(|page| &page.slots).map(|slot| threads::load(&slot.totals));
    slots.fold([0; 3], |sums, counts| [0, 1, 2].map(|index| sums[index] + counts[index]))
}

impl Counters {
    /// The calling thread's counters, since it started or last reset them.
    ///
    /// # Panics
    /// Unless [`is_counting`], as does every function that reads the counters.
    #[track_caller]
    pub fn of_thread() -> Self {
        since(threads::load(&slot().totals), threads::load(&slot().at_reset))
    }

    /// The counters of all threads, including those that have ended, since the start or the last reset.
    #[track_caller]
    pub fn of_process() -> Self {
        slot();
        since(process_totals(), threads::load(&PROCESS_AT_RESET))
    }

    /// Makes [`Self::of_thread`] start from zero. Measurements, dumps and the process's counters do not notice.
    #[track_caller]
    pub fn reset_thread() {
        threads::store(&slot().at_reset, threads::load(&slot().totals));
    }

    /// Makes [`Self::of_process`] start from zero. Nothing else notices.
    pub fn reset_process() {
        threads::store(&PROCESS_AT_RESET, process_totals());
    }
}

/// A measurement in progress. Those of one thread end in the reverse order of their start.
#[repr(C)]
pub struct Measurement {
    at_start: Counts,
    /// The peak of the enclosing measurement, which is put back at the end.
    outer_peak: u64,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Measurement {
    /// Starts to measure what the calling thread allocates.
    #[track_caller]
    pub fn start() -> Self {
        slot().count_measurement(1);
        let at_start = threads::load(&slot().totals);
        let outer_peak = slot().peak.swap(at_start[0].wrapping_sub(at_start[2]), Relaxed);
        Self { at_start, outer_peak, stays_on_its_thread: PhantomData }
    }

    /// Ends the measurement, and returns what the thread has allocated since its start.
    pub fn finish(self) -> Usage {
        let Counters { allocated, allocations, freed } = since(threads::load(&slot().totals), self.at_start);
        let peak = slot().peak.load(Relaxed).wrapping_sub(self.at_start[0].wrapping_sub(self.at_start[2]));
        Usage { allocated, allocations, freed, peak }
    }
}

impl Drop for Measurement {
    fn drop(&mut self) {
        slot().count_measurement(-1);
        let peak = &slot().peak;
        peak.store((peak.load(Relaxed) as i64).max(self.outer_peak as i64) as u64, Relaxed);
    }
}

/// Runs `work`, and says what it allocated on the calling thread. Measurements nest, and a panic leaves the outer ones right.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: heapstats_dumper::Tracked = heapstats_dumper::Tracked::new(std::alloc::System);
///
/// # fn main() {
/// let (_, usage) = heapstats_dumper::measure(|| std::hint::black_box(vec![0u8; 1000]).len());
/// assert_eq!((usage.allocated, usage.allocations, usage.freed, usage.peak), (1000, 1, 1000, 1000));
/// # }
/// ```
///
/// # Panics
/// Unless [`is_counting`].
#[track_caller]
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    let measurement = Measurement::start();
    (work(), measurement.finish())
}

/// Like [`measure`], for what a future allocates while it is polled, on whichever threads that happens.
pub async fn measure_future<F: Future>(future: F) -> (F::Output, Usage) {
    let (mut future, mut sum) = (std::pin::pin!(future), Usage::default());
    let output = std::future::poll_fn(|context| {
        let (poll, usage) = measure(|| future.as_mut().poll(context));
        sum.peak = sum.peak.max((sum.allocated + usage.peak).saturating_sub(sum.freed));
        (sum.allocated, sum.freed) = (sum.allocated + usage.allocated, sum.freed + usage.freed);
        sum.allocations += usage.allocations;
        poll
    })
    .await;
    (output, sum)
}
