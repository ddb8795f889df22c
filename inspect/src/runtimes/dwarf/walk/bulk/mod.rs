//! Scans the many alike values of a large heap in rounds, on every core, without waiting for memory at each pointer.
//!
//! Once the walk has scanned many values, it puts those that it finds in blocks aside. Each has a `routine`: its steps,
//! as data that any thread can read. In a round the threads `probe` the waiting values, which only reads memory and looks
//! up blocks. The walk then `commits` what they have found, in a fixed order, and that gives the next round its values.
//!
//! A routine knows only the usual case of a pointer or a vector, whose target is just what its type says. Whatever else
//! a step meets is handed back to its tracer. So the result is the same as without rounds, but that values are
//! scanned in another order; and it does not depend on the number of threads.

mod commits;
mod probe;
mod routine;

pub use routine::{Body, Operation, Target, Usual};

use super::{Site, Source, Trust, Walk};
use crate::allocators::BlockId;
use crate::runtimes::dwarf::plan::Step;
use routine::{Routine, Routines};

/// So many values are scanned at once, which is all of a small heap.
const SCANNED_AT_ONCE: usize = 1 << 15;
/// When so many values wait, they are scanned. While that goes on, it takes many more to start it anew.
const ENOUGH_WAITING: usize = 1 << 16;
const TOO_MANY_WAITING: usize = 1 << 20;
/// Blocks that are less far apart than this are near each other, and scattered values are sorted no more finely.
const NEAR: usize = 1 << 10;
/// Scattered values are sorted when there is one for each so many blocks.
const BLOCKS_PER_SCATTERED: usize = 16;
/// An array waits in pieces of about so many bytes.
const PIECE: usize = 8 << 10;
/// The weight of the values in one task, and the tasks in one round.
const TASK: usize = 48 << 10;
const ROUND: usize = 128;

/// Some values of one kind in a block.
#[derive(Clone, Copy)]
struct Values<'a> {
    bytes: &'a [u8],
    routine: Routine<'a>,
    source: BlockId,
}

/// The values that wait for a round, and what is known of their kinds.
pub struct Bulk<'a> {
    waiting: Vec<Values<'a>>,
    /// The values that lie far from those that were put aside before them. They wait until there are many, and are
    /// then sorted, since even a load that is started early takes long at a random address.
    scattered: Vec<Values<'a>>,
    /// The block of the last value that was put aside.
    last: BlockId,
    /// The number of waiting values at which they are scanned.
    enough: usize,
    /// How many more values are scanned at once.
    countdown: usize,
    routines: Routines<'a>,
}

impl Default for Bulk<'_> {
    fn default() -> Self {
        let (waiting, scattered, routines) = <_>::default();
        Self { waiting, scattered, last: BlockId::at(0), enough: ENOUGH_WAITING, countdown: SCANNED_AT_ONCE, routines }
    }
}

impl<'a> Walk<'a> {
    /// Like [`Self::scan`], for a `value` in a block. It may be scanned only by the next [`Self::run`].
    #[inline]
    pub fn scan_value(&mut self, steps: &'a [Step<'a>], value: &'a [u8], site: Site) {
        match self.may_wait(site, 1) {
            Some(source) => {
                let routine = self.routine(steps, value.len(), site);
                self.put_aside(routine, value, source);
                self.scan_if_enough();
            }
            None => {
                if steps.len() > 2 {
                    self.warm(value);
                }
                self.scan(steps, value, site)
            }
        }
    }

    /// Like [`Self::scan_each`], for `values` in a block. They may be scanned only by the next [`Self::run`].
    pub fn scan_values(&mut self, steps: &'a [Step<'a>], values: &'a [u8], stride: u64, site: Site) {
        match self.may_wait(site, values.len() / stride.max(1) as usize) {
            Some(source) => {
                let routine = self.routine_for_each(steps, stride as usize, site);
                self.put_each_aside(routine, values, source);
                self.scan_if_enough();
            }
            None => self.scan_each(steps, values, stride, site),
        }
    }

    /// The block of `site`, if `count` values there may wait for a round. Their references must not be in dispute.
    #[inline]
    fn may_wait(&mut self, site: Site, count: usize) -> Option<BlockId> {
        self.bulk.countdown = self.bulk.countdown.saturating_sub(count);
        let Source::Block(source) = site.source else { return None };
        let is_plain = site.trust <= Trust::Doubtful && !self.locals.called_closures.contains_key(&source);
        (self.bulk.countdown == 0 && is_plain && !self.is_surveying()).then_some(source)
    }

    #[inline(always)]
    fn put_aside(&mut self, routine: Routine<'a>, bytes: &'a [u8], source: BlockId) {
        if !routine.is_empty() {
            let Bulk { waiting, scattered, last, .. } = &mut self.bulk;
            let is_near = std::mem::replace(last, source).index().abs_diff(source.index()) < NEAR;
            if is_near { waiting } else { scattered }.push(Values { bytes, routine, source });
        }
    }

    #[inline(always)]
    fn put_each_aside(&mut self, routine: Routine<'a>, values: &'a [u8], source: BlockId) {
        if values.len() <= PIECE {
            return self.put_aside(routine, values, source);
        }
        for (_, run) in self.program.memory.written_values(values, routine.stride() as u64) {
            run.chunks(PIECE.next_multiple_of(routine.stride())).for_each(|it| self.put_aside(routine, it, source));
        }
    }

    #[inline]
    fn scan_if_enough(&mut self) {
        if self.bulk.waiting.len() >= self.bulk.enough || self.bulk.scattered.len() >= self.enough_scattered() {
            self.run_rounds(self.enough_scattered());
        }
    }

    #[inline]
    fn enough_scattered(&self) -> usize {
        (self.states.len() / BLOCKS_PER_SCATTERED).max(self.bulk.enough)
    }

    /// Scans all values that wait, and those that they lead to. Returns whether there were any.
    pub(super) fn scan_waiting(&mut self) -> bool {
        let has_any = !self.bulk.waiting.is_empty() || !self.bulk.scattered.is_empty();
        has_any.then(|| self.run_rounds(1)).is_some()
    }

    /// Scans the values that wait and those that they lead to, until fewer than `least` scattered ones are left.
    fn run_rounds(&mut self, least: usize) {
        let (enough, was_inferring, program) = (self.bulk.enough, self.agenda.is_inferring, self.program);
        let (mut round, mut ends, mut found) = (Vec::new(), Vec::new(), Vec::new());
        let most = self.enough_scattered();
        while !self.bulk.waiting.is_empty() || self.bulk.scattered.len() >= least {
            if self.bulk.waiting.is_empty() || self.bulk.scattered.len() >= most {
                self.sort_scattered();
            }
            self.take_round(&mut round, &mut ends);
            self.bulk.enough = self.bulk.waiting.len() + self.bulk.scattered.len() + most + TOO_MANY_WAITING;
            // Along a list each round has one value, and should cost no more than that.
            if ends.len() == 1 {
                probe::all(&program, &round, &mut found);
                self.commit(&found);
                continue;
            }
            let starts = [0].into_iter().chain(ends.iter().copied());
            let tasks = Vec::from_iter(starts.zip(&ends).map(|(start, &end)| &round[start..end]));
            let probe = |values: &&[Values<'a>]| {
                let mut found = Vec::new();
                probe::all(&program, values, &mut found);
                found
            };
            program.process.workers.for_each(&tasks, probe, |found| self.commit(&found));
        }
        (self.bulk.enough, self.agenda.is_inferring) = (enough, was_inferring);
    }

    /// Moves the scattered values to those that wait, in the order of their blocks if there are many.
    fn sort_scattered(&mut self) {
        let (Bulk { waiting, scattered, .. }, places) = (&mut self.bulk, self.states.len() / NEAR + 1);
        let first = waiting.len();
        waiting.extend_from_slice(scattered);
        if scattered.len() >= places {
            let mut next = vec![0; places];
            scattered.iter().for_each(|values| next[values.source.index() / NEAR] += 1);
            next.iter_mut().fold(first, |start, count| start + std::mem::replace(count, start));
            for values in &*scattered {
                let next = &mut next[values.source.index() / NEAR];
                waiting[*next] = *values;
                *next += 1;
            }
        }
        scattered.clear();
    }

    /// Moves the latest of the waiting values to `round`, which keeps their number low. `ends` divides them into tasks.
    fn take_round(&mut self, round: &mut Vec<Values<'a>>, ends: &mut Vec<usize>) {
        let weight = |values: &Values| values.bytes.len() + size_of::<Values>();
        let (waiting, mut sum) = (&mut self.bulk.waiting, 0);
        let taken = waiting.iter().rev().take_while(|values| {
            sum += weight(values);
            sum - weight(values) < TASK * ROUND
        });
        let first = waiting.len() - taken.count();
        round.clear();
        round.extend(waiting.drain(first..));
        ends.clear();
        sum = 0;
        for (end, values) in (1..).zip(&*round) {
            sum += weight(values);
            if sum >= TASK || end == round.len() {
                ends.push(end);
                sum = 0;
            }
        }
    }
}
