//! What a program loses while a watchpoint is set, even if nothing writes to its word.
//!
//! The kernel sets the debug registers at each switch of threads, which is slow in a virtual machine. And AMD's processors
//! then copy and fill memory some 30 times more slowly with their string instructions, in the kernel and in `memcpy`.
//! A program that only computes loses nothing. So the meter samples how much of each the program does.

use super::events::{Events, Source};
use super::{processor, threads};
use heapstats_dumper::internal::ProcessMemory;
use std::io;
use std::time::Duration;

/// All time in the kernel may be spent on copies, and so be lost. But a page fault takes this long anyway.
const FAULT: Duration = Duration::from_nanos(1800);
/// The least share of that time that is lost, as it is when a program does nothing but fault.
const LEAST_SHARE: f64 = 0.35;
/// The running time between two samples of a thread, and what each costs it.
const PERIOD: Duration = Duration::from_millis(8);
const SAMPLE_COST: Duration = Duration::from_micros(10);
/// The size of the buffer for the samples of one processor.
const BUFFER_BYTES: usize = 8 << 10;

/// The meter of one process.
pub struct Meter {
    pid: i32,
    events: Events,
    /// The time that the process had spent in the kernel at the last reading, and its number of page faults.
    in_kernel: (Duration, u64),
}

impl Meter {
    /// A meter on these `threads` of process `pid`, and on all that they start. It is off.
    pub fn new(pid: i32, threads: &[i32], processors: &[usize]) -> io::Result<Self> {
        Ok(Self {
            pid,
            events: Events::by_processor(pid, threads, processors, &[BUFFER_BYTES])?,
            in_kernel: Default::default(),
        })
    }

    /// Turns the meter on or off.
    pub fn switch(&mut self, on: bool) -> io::Result<()> {
        match (on, self.is_on()) {
            (true, false) => {
                self.in_kernel = threads::in_kernel(self.pid);
                self.events.open(Source::Running(PERIOD))?;
            }
            (false, true) => _ = self.events.close(Source::Running(PERIOD)),
            _ => {}
        }
        Ok(())
    }

    fn is_on(&self) -> bool {
        !self.events.sources().is_empty()
    }

    /// The time that all threads have lost since the last reading. Their code is in `memory`.
    pub fn read(&mut self, memory: &ProcessMemory) -> Duration {
        let now = if self.is_on() { threads::in_kernel(self.pid) } else { self.in_kernel };
        let before = std::mem::replace(&mut self.in_kernel, now);
        let (time, faults) = (now.0.saturating_sub(before.0), now.1.saturating_sub(before.1));
        let samples = self.events.take(None).into_iter().map(|hit| {
            let mut code = [0; 4];
            memory.read(hit.registers.pc, &mut code);
            if processor::is_string_instruction(code) { PERIOD } else { SAMPLE_COST }
        });
        time.saturating_sub(FAULT.mul_f64(faults as f64)).max(time.mul_f64(LEAST_SHARE)) + samples.sum::<Duration>()
    }
}
