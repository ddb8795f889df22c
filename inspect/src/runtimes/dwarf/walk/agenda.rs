//! The blocks that are still to be scanned, and the order in which they are.

use super::{Trust, Walk};
use crate::allocators::BlockId;
use crate::runtimes::dwarf::plan::Ty;
use crate::runtimes::dwarf::tracers::Tracer;

/// Deeper than this, a job waits in a queue instead of on the call stack.
const DEEPEST: u32 = 24;
/// How many jobs ahead what is known of their blocks is loaded into the cache.
const JOBS_AHEAD: usize = 8;

/// Jobs run in this order, so that a block gets its type from the surest reference to it.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Priority {
    #[default]
    Owned,
    PerhapsOwned,
    Pointed,
    PerhapsPointed,
    Interior,
}

impl Priority {
    const ALL: [Self; 5] = [Self::Owned, Self::PerhapsOwned, Self::Pointed, Self::PerhapsPointed, Self::Interior];
}

/// A block whose contents are still to be scanned.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub tracer: &'a dyn Tracer,
    pub block: BlockId,
    pub shown_as: Ty,
    pub trust: Trust,
    /// Whatever else the tracer needs to scan the block.
    pub words: [u64; 4],
}

/// The jobs that wait, and the one that runs.
#[derive(Default)]
pub struct Agenda<'a> {
    /// By whether they follow from an inference, and by priority.
    queues: [[Vec<Job<'a>>; Priority::ALL.len()]; 2],
    running: Priority,
    /// Whether the running job has its type from an inference.
    pub(super) is_inferring: bool,
    /// How many jobs are on the call stack.
    depth: u32,
}

impl<'a> Walk<'a> {
    #[inline]
    pub(super) fn runs_at_once(&self, priority: Priority) -> bool {
        priority <= self.agenda.running && self.agenda.depth < DEEPEST
    }

    /// Does `job` now if nothing surer is waiting, or else queues it.
    #[inline]
    pub fn schedule(&mut self, priority: Priority, job: Job<'a>) {
        if self.runs_at_once(priority) {
            self.agenda.depth += 1;
            job.tracer.scan(self, &job);
            self.agenda.depth -= 1;
        } else {
            self.agenda.queues[usize::from(self.agenda.is_inferring)][priority as usize].push(job);
        }
    }

    /// Does the jobs for blocks that are certainly owned.
    pub fn run_certain(&mut self) {
        while !self.agenda.queues[0][Priority::Owned as usize].is_empty() || self.scan_waiting() {
            self.agenda.queues[0][Priority::Owned as usize].pop().inspect(|job| job.tracer.scan(self, job));
        }
    }

    /// Does all jobs: the proved ones before the inferred ones, and each of those in order of priority.
    pub fn run(&mut self) {
        let was_inferring = self.agenda.is_inferring;
        loop {
            let next = self.most_urgent();
            // The values that wait belong to the jobs that have been running.
            if next != Some((self.agenda.is_inferring, self.agenda.running)) && self.scan_waiting() {
                continue;
            }
            let Some((is_inferred, priority)) = next else { break };
            (self.agenda.running, self.agenda.is_inferring) = (priority, is_inferred);
            let queue = &mut self.agenda.queues[usize::from(is_inferred)][priority as usize];
            let (job, later) = (queue.pop(), queue.len().checked_sub(JOBS_AHEAD).map(|later| queue[later].block));
            if let Some(later) = later {
                self.prefetch_state(later);
                self.program.blocks.prefetch(later);
            }
            job.inspect(|job| job.tracer.scan(self, job));
        }
        self.agenda.is_inferring = was_inferring;
    }

    /// Whether the most urgent job follows from an inference, and its priority.
    #[inline]
    fn most_urgent(&self) -> Option<(bool, Priority)> {
        let mut all = [false, true].into_iter().flat_map(|is_inferred| Priority::ALL.map(|it| (is_inferred, it)));
        all.find(|&(is_inferred, priority)| !self.agenda.queues[usize::from(is_inferred)][priority as usize].is_empty())
    }
}
