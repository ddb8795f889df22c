//! One stretch of time with events on the program. It ends when it has cost the program as much as it may.

use super::events::{BUFFER_BYTES, Events, Hit, Source};
use super::meter::Meter;
use super::stops::{Change, Stops};
use super::touches::{Batch, Write};
use super::words::Word;
use super::{Obstacle, processor, threads};
use heapstats_dumper::internal::{ProcessMemory, job_control};
use heapstats_inspect::{Address, CallStack, StackReader};
use std::ops::Range;
use std::time::{Duration, Instant};

/// The share of the program's time that it may lose.
pub const SHARE: f64 = 0.01;
/// The most of that time that may be saved up, in seconds.
pub const MOST_SAVED: f64 = 0.04;
/// What the program loses at a hit and at a stop, in seconds.
const HIT_COST: f64 = 15e-6;
const STOP_COST: f64 = 300e-6;
/// What it loses for each event that is put on a thread, or that a new one inherits.
const EVENT_COST: f64 = 10e-6;
/// The share of all its running time that is reckoned for a guard. That has a wide margin, since guards can be done without.
const GUARD_COST: f64 = 0.25;
/// The meter charges in steps of so many seconds.
const STEP: f64 = 0.01;
/// The most descriptors for one source, and the most threads that are stopped at their hits.
const MOST_DESCRIPTORS: usize = 2048;
const MOST_STOPPED: usize = 256;
/// How often the limits are looked at, and how often traced threads are, which nothing wakes this thread for.
const TICK: Duration = Duration::from_millis(20);
const TRACER_TICK: Duration = Duration::from_micros(400);
/// The most time from a write to its hit.
const LAG: Duration = Duration::from_micros(30);
/// How long a thread that was stopped in the middle of an allocation gets to fill its object.
const FILLING: Duration = Duration::from_micros(50);
/// How long a guard waits for another write, and for how many page faults.
const QUIET: (Duration, u64) = (Duration::from_millis(400), 512);

/// A watchpoint on a word of new memory, which finds the last to write there. That has filled the object that stays.
struct Guard {
    source: Source,
    last: Option<Write>,
    hits: u64,
    /// The time and the number of page faults at the last write.
    since: (Instant, u64),
}

/// What sessions add to.
pub struct Findings<'a> {
    pub words: &'a mut [Word],
    pub batch: &'a mut Batch,
    /// The seconds that the program may still lose.
    pub allowance: f64,
    /// Whether it has lately used that up.
    pub is_costly: bool,
}

/// The events on one process, and where their hits go.
pub struct Session<'a, 'f> {
    pid: i32,
    memory: &'a ProcessMemory,
    reader: &'a StackReader,
    found: &'a mut Findings<'f>,
    events: Events,
    meter: Meter,
    guards: Vec<Guard>,
    /// Whether there are watchpoints to be had.
    has_watchpoints: bool,
    /// About how many page faults there have been, and the address of the latest.
    faults: u64,
    frontier: Option<Address>,
    /// The writes to new memory whose bytes are still to be read, with their source.
    unseen: Vec<(Source, Address, Option<CallStack>)>,
}

impl<'a, 'f> Session<'a, 'f> {
    /// Observes process `pid` until the allowance is spent, or until it `is_over`. The calling thread must then end.
    pub fn run(
        pid: i32,
        memory: &'a ProcessMemory,
        reader: &'a StackReader,
        found: &'a mut Findings<'f>,
        is_over: &dyn Fn() -> bool,
    ) -> Result<(), Obstacle> {
        let (events, meter, mut stops) = prepare(pid, reader)?;
        let has_watchpoints = stops.is_none() || processor::REPORTS_AFTER_WRITE;
        let mut session = Self {
            pid,
            memory,
            reader,
            found,
            events,
            meter,
            guards: Vec::new(),
            has_watchpoints,
            faults: 0,
            frontier: None,
            unseen: Vec::new(),
        };
        let outcome = session.observe(&mut stops, is_over);
        Vec::from(session.events.sources()).into_iter().for_each(|source| session.close(source));
        // A signal that is on its way is taken out, though it would do nothing.
        stops.iter_mut().for_each(|stops| while stops.next(|_, _, _| {}) {});
        outcome
    }

    fn observe(&mut self, stops: &mut Option<Stops>, is_over: &dyn Fn() -> bool) -> Result<(), Obstacle> {
        self.pace_faults()?;
        let mut obstacle = self.watch_words().err();
        let pid = self.pid;
        let running = || Duration::from_nanos(threads::all(pid).iter().map(|thread| thread.running).sum());
        let (mut looked, mut ran) = (Instant::now(), running());
        while self.found.allowance > 0.0 && !is_over() && !job_control::is_put_off() {
            self.meter.switch(self.watchpoints() > 0).map_err(Obstacle::Events)?;
            match stops {
                Some(stops) => self.serve(stops),
                None => self.collect(),
            }
            self.see_writes();
            self.pace_faults()?;
            obstacle = obstacle.or_else(|| self.watch_words().err());
            self.move_guards();
            if looked.elapsed() >= TICK {
                let earlier = std::mem::replace(&mut ran, running());
                let guarded = ran.saturating_sub(earlier).min(looked.elapsed()) * u32::from(!self.guards.is_empty());
                let margin = (guarded.as_secs_f64() * GUARD_COST).min(self.found.allowance - STEP);
                let armed = self.meter.read(self.memory).as_secs_f64().max(margin);
                let cost = armed + std::mem::take(&mut self.events.installed) as f64 * EVENT_COST;
                self.found.allowance =
                    (self.found.allowance + looked.elapsed().as_secs_f64() * SHARE - cost).min(MOST_SAVED);
                looked = Instant::now();
                if stops.as_ref().is_some_and(|stops| !stops.is_harmless()) {
                    break;
                }
            }
        }
        obstacle.map_or(Ok(()), Err)
    }

    /// Samples page faults at the batch's period, but not while the allowance is low. That is kept for a container's words.
    fn pace_faults(&mut self) -> Result<(), Obstacle> {
        let open = self.events.sources().iter().copied().find(|source| matches!(source, Source::Faults(_)));
        // Where that can keep a watchpoint on, it must outlast a step of the meter.
        let kept = if self.is_waiting() && !self.found.is_costly { STEP } else { 0.0 };
        let is_affordable = self.found.allowance >= kept + MOST_SAVED / if open.is_some() { 8.0 } else { 4.0 };
        if open.is_some() && !is_affordable {
            self.found.batch.slow_down();
        }
        let wanted = is_affordable.then_some(Source::Faults(self.found.batch.period));
        if open != wanted {
            open.into_iter().for_each(|source| self.close(source));
            wanted.into_iter().try_for_each(|source| self.events.open(source)).map_err(Obstacle::Events)?;
        }
        Ok(())
    }

    /// Whether a word of the container needs more hits.
    fn is_waiting(&self) -> bool {
        !self.found.words.iter().all(Word::has_enough)
    }

    /// The number of watchpoints that are set.
    fn watchpoints(&self) -> usize {
        self.events.sources().iter().filter(|source| matches!(source, Source::Writes(..))).count()
    }

    /// Keeps watchpoints on those of the container's words that need more hits. If they are too many, they take turns.
    fn watch_words(&mut self) -> Result<(), Obstacle> {
        let is_set = |this: &Self, word: &Word| this.events.sources().contains(&source_of(word));
        let is_crowded = self.found.words.iter().filter(|word| !word.has_enough()).count() > processor::WATCHPOINTS;
        let is_done = |word: &&Word| word.has_enough() || is_crowded && is_set(self, word) && word.has_had_turn();
        Vec::from_iter(self.found.words.iter().filter(is_done).map(source_of))
            .into_iter()
            .for_each(|it| self.close(it));
        while self.has_watchpoints && self.watchpoints() < processor::WATCHPOINTS {
            let waiting =
                self.found.words.iter().enumerate().filter(|(_, word)| !word.has_enough() && !is_set(self, word));
            let Some((next, _)) = waiting.min_by_key(|(_, word)| word.turns) else { break };
            let word = &mut self.found.words[next];
            self.events.open(source_of(word)).map_err(Obstacle::Watchpoints)?;
            note_value(self.memory, word, true);
        }
        Ok(())
    }

    /// Stops reporting `source`, and keeps what it has shown.
    fn close(&mut self, source: Source) {
        if !self.events.sources().contains(&source) {
            return;
        }
        let hits = self.events.close(source);
        if let Some(word) = self.found.words.iter_mut().find(|word| source_of(word) == source) {
            log::info!("the watchpoint at {:#x} was taken off after {hits} hits", word.address);
            note_value(self.memory, word, false);
            word.settle();
        }
        // If a hit was lost, it may have been the last.
        let guards = self.guards.extract_if(.., |guard| guard.source == source).filter(|guard| guard.hits == hits);
        guards.filter_map(|guard| guard.last).for_each(|write| self.found.batch.add(self.memory, write));
    }

    /// Takes the quiet guards off, and sets one just behind the latest page fault, if a watchpoint is free.
    fn move_guards(&mut self) {
        // They get only what the faults and the container's words leave over. The meter charges those in large steps.
        let is_waiting = self.is_waiting();
        let spare = self.found.allowance - MOST_SAVED * if is_waiting { 0.75 } else { 0.3 };
        let costly = self.guards.iter().map(|guard| guard.source).filter(|_| spare < 0.0);
        Vec::from_iter(costly).into_iter().for_each(|source| self.close(source));
        let has_room = !is_waiting || self.found.allowance >= MOST_SAVED;
        let is_affordable = self.has_watchpoints && has_room && (spare > MOST_SAVED / 8.0 || !self.guards.is_empty());
        let Some(frontier) = self.frontier.take().filter(|_| is_affordable) else { return };
        let is_quiet = |guard: &&Guard| guard.since.0.elapsed() > QUIET.0 || self.faults - guard.since.1 > QUIET.1;
        let quiet = self.guards.iter().filter(is_quiet).map(|guard| guard.source);
        Vec::from_iter(quiet).into_iter().for_each(|source| self.close(source));
        let source = Source::Writes(frontier.saturating_sub(fastrand::u64(..4096)) & !7, 8);
        if self.watchpoints() < processor::WATCHPOINTS && !self.events.sources().contains(&source) {
            self.has_watchpoints = self.events.open(source).is_ok();
            self.guards.extend(self.has_watchpoints.then(|| Guard {
                source,
                last: None,
                hits: 0,
                since: (Instant::now(), self.faults),
            }));
        }
    }

    /// Waits for hits that stop no thread, and takes them in.
    fn collect(&mut self) {
        let is_unread = self.found.words.iter().any(Word::is_unread);
        self.events.wait(if is_unread { Duration::ZERO } else { TICK });
        let hits = self.events.take(None);
        let values = Vec::from_iter(self.found.words.iter().map(|word| value_of(self.memory, word)));
        let since = Instant::now();
        // A reading counts only if no hit follows it at once, whose write it may have seen.
        while since.elapsed() < LAG {
            std::hint::spin_loop();
        }
        let later = self.events.take(None);
        self.take_in(hits, None);
        for (word, value) in self.found.words.iter_mut().zip(values) {
            if word.is_unread() && later.iter().all(|hit| hit.source != source_of(word)) {
                word.read(value, true, &|range| read_words(self.memory, range));
            }
        }
        self.take_in(later, None);
    }

    /// Waits for traced threads to stop, takes in their hits, and lets them go on.
    fn serve(&mut self, stops: &mut Stops) {
        let (has_hit, since) = (self.events.wait(TRACER_TICK), Instant::now());
        let mut handle = |stops: &Stops, tid, change| {
            self.found.allowance -= STOP_COST;
            match change {
                Change::Hit(thread_pointer) => {
                    let hits = self.events.take(Some(tid));
                    self.take_in(hits, Some(thread_pointer));
                    let unread = self.found.words.iter_mut().filter(|word| word.is_unread());
                    unread.for_each(|word| note_value(self.memory, word, true));
                }
                // A new thread has all signals blocked until it has started, and then takes its parent's mask.
                Change::Started if stops.has_thread(tid) => _ = self.events.add_thread(tid),
                Change::Ended => self.events.remove_thread(tid),
                _ => {}
            }
        };
        // The thread stops a moment after its hit.
        while !stops.next(&mut handle) && has_hit && since.elapsed() < TRACER_TICK {
            std::thread::yield_now();
        }
        (0..MOST_STOPPED).take_while(|_| stops.next(&mut handle)).count();
        if !self.unseen.is_empty() {
            std::thread::sleep(FILLING);
        }
    }

    /// Takes in `hits`. If their thread stands still at the last of them, it has that `thread_pointer`.
    fn take_in(&mut self, hits: Vec<Hit>, thread_pointer: Option<Address>) {
        self.found.allowance -= hits.len() as f64 * HIT_COST;
        let (memory, reader) = (self.memory, self.reader);
        for (index, hit) in hits.iter().enumerate() {
            let stack = || -> Option<CallStack> {
                let mut stack = reader.native_calls(&hit.registers, &hit.stack);
                if let Some(thread_pointer) = thread_pointer {
                    (index + 1 == hits.len()).then_some(())?;
                    reader.add_interpreted_calls(&mut stack, thread_pointer, &|address| read_word(memory, address));
                }
                Some(stack)
            };
            if let Some(word) = self.found.words.iter_mut().find(|word| source_of(word) == hit.source) {
                word.hit(hit.registers.pc, stack());
                word.has_lost_writes |= hit.has_filled_buffer;
            } else {
                let is_overwritten = hits[index + 1..].iter().any(|later| later.address == hit.address);
                self.unseen.push((hit.source, hit.address, (!is_overwritten).then(stack).flatten()));
            }
        }
    }

    /// Reads the bytes around the writes to new memory that have been taken in.
    fn see_writes(&mut self) {
        for (source, address, stack) in std::mem::take(&mut self.unseen) {
            let write = stack.map(|stack| Write::new(self.memory, address, stack));
            if let Some(guard) = self.guards.iter_mut().find(|guard| guard.source == source) {
                (guard.last, guard.hits, guard.since) = (write, guard.hits + 1, (Instant::now(), self.faults));
            } else if let Source::Faults(period) = source {
                (self.faults, self.frontier) = (self.faults + period, Some(address));
                write.into_iter().for_each(|write| self.found.batch.add(self.memory, write));
            }
        }
    }
}

/// Prepares the events on process `pid`. If it has an interpreter, the calling thread then traces it.
fn prepare(pid: i32, reader: &StackReader) -> Result<(Events, Meter, Option<Stops>), Obstacle> {
    let threads = threads::all(pid).into_iter().map(|thread| thread.tid);
    let processors = threads::processors(pid);
    let busiest = Vec::from_iter(threads.clone().take(MOST_DESCRIPTORS / processors.len().max(1)));
    let meter = Meter::new(pid, &busiest, &processors).map_err(Obstacle::Events)?;
    if !reader.has_interpreter() {
        let events = Events::by_processor(pid, &busiest, &processors, &BUFFER_BYTES).map_err(Obstacle::Events)?;
        return Ok((events, meter, None));
    }
    let mut stops = Stops::new(pid).ok_or(Obstacle::NoSignal)?;
    let mut events = Events::by_thread(stops.signal);
    let stoppable = Vec::from_iter(threads.filter(|&tid| stops.can_stop(tid)).take(MOST_STOPPED));
    for (index, tid) in stoppable.into_iter().enumerate() {
        // Any other thread may have ended, or find the locked memory used up.
        match events.add_thread(tid).and_then(|()| stops.seize(tid)) {
            Err(error) if index == 0 && error.raw_os_error() != Some(libc::ESRCH) => {
                return Err(Obstacle::Events(error));
            }
            Err(_) => events.remove_thread(tid),
            Ok(()) => {}
        }
    }
    Ok((events, meter, Some(stops)))
}

fn source_of(word: &Word) -> Source {
    Source::Writes(word.address, word.bytes())
}

/// The present value of `word`.
pub fn value_of(memory: &ProcessMemory, word: &Word) -> u64 {
    read_word(memory, word.address) & u64::MAX >> (64 - 8 * word.bytes())
}

/// Tells `word` its present value.
fn note_value(memory: &ProcessMemory, word: &mut Word, is_exact: bool) {
    word.read(value_of(memory, word), is_exact, &|range| read_words(memory, range));
}

/// The words in `range`, with 0 for those that cannot be read.
fn read_words(memory: &ProcessMemory, range: Range<Address>) -> Vec<u64> {
    let mut words = vec![0u64; (range.end - range.start) as usize / 8];
    memory.read(range.start, bytemuck::cast_slice_mut(&mut words));
    words
}

/// The word at `address`, or 0.
pub fn read_word(memory: &ProcessMemory, address: Address) -> u64 {
    read_words(memory, address..address.saturating_add(8)).pop().unwrap_or(0)
}
