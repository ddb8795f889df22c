//! Reads the counters that the tracker keeps for each thread.

use super::layout::threads::{AT_START, NEXT, SLOT_SIZE, THREAD_POINTER, TOTALS};
use crate::process::{Address, Process, Thread};
use heapstats_format::ThreadCounters;

/// The counters of each live thread, and then the sum of those of all others, from the tracker's `pages`.
pub fn read(process: &Process, pages: &[Address]) -> Vec<ThreadCounters> {
    let counts = |address: Address| [0, 8, 16].map(|field| process.word(address + field));
    let (mut threads, mut ended) = (Vec::new(), [0u64; 3]);
    let slots = pages.iter().flat_map(|&page| (page..page + NEXT).step_by(SLOT_SIZE as usize));
    for slot in slots.take_while(|slot| process.word(slot + THREAD_POINTER) != 0) {
        let thread_pointer = process.word(slot + THREAD_POINTER);
        let owns = |thread: &&Thread| thread.registers.is_some_and(|own| own.thread_pointer == thread_pointer);
        let (owner, totals) = (process.threads.iter().find(owns), counts(slot + TOTALS));
        let before = if owner.is_some() { counts(slot + AT_START) } else { totals };
        ended = [0, 1, 2].map(|index| ended[index].wrapping_add(before[index]));
        let own = [0, 1, 2].map(|index| totals[index].wrapping_sub(before[index]));
        threads.extend(owner.map(|thread| (format!("thread {}", process.thread_name(thread)), own)));
    }
    threads.extend((ended != [0; 3]).then(|| ("threads that have ended".into(), ended)));
    let counters = |(name, [allocated, allocations, freed]): (String, [u64; 3])| ThreadCounters {
        name,
        allocated,
        allocations,
        freed,
    };
    threads.into_iter().map(counters).collect()
}
