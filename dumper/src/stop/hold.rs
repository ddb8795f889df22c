//! The order of things: look at the threads, stop those that can be stopped, take the snapshot, and check the sleepers.

use super::harm::{self, Harm};
use super::sleep::{Activity, Task};
use super::threads::{self, Slot, State, Threads};
use super::{OWN_WAIT, by_ptrace, by_signal};
use crate::sys::{self, Deadline};
use std::io;
use std::time::{Duration, Instant};

/// How long to watch running threads before a stop, if no thread has to wait meanwhile.
pub const GLANCE: Duration = Duration::from_millis(20);
/// How much processor time a thread that makes transfers gets to fall asleep again, before it is taken to be computing.
const TRANSFER_GAP: Duration = Duration::from_millis(20);
/// The longest wait for that, on a machine so busy that the thread hardly runs.
const LONGEST_TRANSFER_GAP: Duration = Duration::from_millis(200);
/// The longest wait, before anything is stopped, for a busy event loop to show that it is busy.
const LONGEST_GRACE: Duration = Duration::from_millis(20);
/// Snapshots to take at most, if sleepers keep waking.
pub const MOST_SNAPSHOTS: usize = 8;
/// Past this pause, a snapshot is only taken again if a thread that spoiled it can be stopped.
const SHORT_PAUSE: Duration = Duration::from_millis(50);
/// Past that pause, snapshots to take at most.
const MOST_LONG_SNAPSHOTS: usize = 3;

/// How threads are stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// With ptrace, from another process. It works whatever signals the threads block.
    Ptrace,
    /// With a signal, from a process that shares their memory. See [`by_signal::install`].
    Signal,
}

/// A plan to hold the threads of one process.
pub struct Hold<'a> {
    /// The process.
    pub pid: i32,
    /// A thread that is ours and goes on running, or 0.
    pub except: i32,
    /// How its threads are stopped.
    pub method: Method,
    /// The table that gets the threads' states and registers.
    pub threads: &'a Threads,
    /// How long threads get to stop. One that is stuck in the kernel never does.
    pub patience: Duration,
    /// About how long a snapshot will take.
    pub expected_pause: Duration,
    /// Whether the process's sockets may be borrowed, to read their timeouts.
    pub may_borrow_sockets: bool,
}

impl Hold<'_> {
    /// Calls `snapshot` while no thread runs, and lets the threads go. Returns its last result, and the pause.
    ///
    /// It is called again if a sleeper woke meanwhile. A thread that ran during the last call has no registers.
    /// Call [`survey`](Self::survey) first.
    pub fn during<T>(&self, snapshot: impl FnMut() -> io::Result<T>) -> io::Result<(T, Duration)> {
        let held = self.begin()?;
        Ok((held.take(snapshot)?, held.end()))
    }

    /// Stops the threads, until the result is dropped. Call [`survey`](Self::survey) first.
    pub fn begin(&self) -> io::Result<Held<'_>> {
        let held = Held { hold: self, since: Instant::now() };
        self.stop_all().map(|()| held)
    }

    /// Calls `snapshot` as [`during`](Self::during) does, for threads that have been held since `started`.
    fn take<T>(&self, started: Instant, mut snapshot: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut taken = snapshot()?;
        for count in 1..MOST_SNAPSHOTS {
            let is_long = started.elapsed() > SHORT_PAUSE;
            if !self.free_the_woken() || is_long && count >= MOST_LONG_SNAPSHOTS {
                break;
            }
            if is_long && self.slots(State::Free).all(|slot| self.is_transferring(slot)) {
                break;
            }
            self.stop_all()?;
            drop(taken);
            taken = snapshot()?;
        }
        self.free_the_woken();
        Ok(taken)
    }

    fn slots(&self, state: State) -> impl Iterator<Item = &Slot> {
        self.threads.slots().iter().filter(move |slot| slot.state() == state)
    }

    fn task(&self, slot: &Slot) -> Task {
        Task { pid: self.pid, tid: slot.tid }
    }

    /// Finds the sleepers, while all threads still run.
    ///
    /// A running thread is watched for up to `glance`, to see whether it is in the middle of a long write.
    pub fn survey(&self, glance: Duration) -> io::Result<()> {
        self.threads.add_new(self.pid, self.except)?;
        Deadline::after(glance).poll(|| {
            for slot in self.slots(State::Free).filter(|slot| !slot.was_seen_asleep.get()) {
                slot.was_seen_asleep.set(self.examine(slot, &[Harm::SpoilsWait, Harm::CutsTransfer]));
            }
            self.slots(State::Free).all(|slot| slot.was_seen_asleep.get())
        });
        for slot in self.slots(State::Free).filter(|slot| !slot.was_seen_asleep.get()) {
            slot.transfers.set(slot.transfers.get() || self.task(slot).writes_at_length());
        }
        if self.slots(State::Asleep).any(Slot::waits) {
            sys::sleep((self.expected_pause / 4).min(LONGEST_GRACE));
        }
        Ok(())
    }

    /// Has one thread that the survey would leave in a wait stopped all the same. Its timeout then starts again.
    pub fn stop_one_sleeper(&self) {
        self.slots(State::Asleep).find(|slot| slot.waits()).inspect(|slot| slot.set_state(State::Free));
    }

    /// During a snapshot, stops the threads that were left in a wait too. Their timeouts then start again.
    pub fn stop_all_sleepers(&self) -> io::Result<()> {
        self.slots(State::Asleep).filter(|slot| slot.waits()).for_each(|slot| slot.set_state(State::Free));
        self.stop_all()
    }

    /// Marks a thread as `Asleep` if a stop would do one of `harms` to its call. Returns false if it is running.
    ///
    /// Our own listener, in a program that `heapstats run` has started, is marked as `Gone`.
    fn examine(&self, slot: &Slot, harms: &[Harm]) -> bool {
        let task = self.task(slot);
        let earlier_writes = slot.transfers.get().then(|| task.finished_writes()).flatten();
        let call = match task.activity() {
            Activity::Running => return false,
            Activity::Unknown => return true,
            Activity::Sleeping(call) => call,
        };
        if call.number == libc::SYS_rt_sigtimedwait && call.arguments[4] == OWN_WAIT {
            slot.set_state(State::Gone);
            return true;
        }
        let Some(harm) = harm::of(&call, task, self).filter(|harm| harms.contains(harm)) else { return true };
        slot.transfers.set(harm == Harm::CutsTransfer);
        let Some(sleep) = task.watch(call, harm, earlier_writes) else { return false };
        slot.sleep.set(Some(sleep));
        slot.set_state(State::Asleep);
        true
    }

    /// Marks each sleeper that has woken as `Free`. Returns whether there was one.
    fn free_the_woken(&self) -> bool {
        let has_woken = |slot: &&Slot| slot.sleep.get().is_none_or(|sleep| !self.task(slot).is_still_in(&sleep));
        self.slots(State::Asleep).filter(has_woken).map(|slot| slot.set_state(State::Free)).count() > 0
    }

    /// Whether a free thread is in a transfer, which leaves it `Asleep`. One that was in one before gets more time.
    fn leave_in_transfer(&self, slot: &Slot) -> bool {
        let is_settled = || self.examine(slot, &[Harm::CutsTransfer]);
        if !is_settled() && slot.transfers.get() {
            let (task, since) = (self.task(slot), Instant::now());
            let processor_time = || task.processor_time().unwrap_or_else(|| since.elapsed());
            let enough = processor_time() + TRANSFER_GAP;
            Deadline::after(LONGEST_TRANSFER_GAP).poll(|| is_settled() || processor_time() > enough);
        }
        slot.state() != State::Free
    }

    /// Like `leave_in_transfer`, but the thread stays `Free`: it ran during the snapshot.
    fn is_transferring(&self, slot: &Slot) -> bool {
        let is_transferring = self.leave_in_transfer(slot);
        slot.set_state(State::Free);
        is_transferring
    }

    /// Stops every thread that is not left asleep.
    ///
    /// A wait that has begun since the survey is interrupted too, since starting it again loses next to no time.
    fn stop_all(&self) -> io::Result<()> {
        let deadline = Deadline::after(self.patience);
        // A thread that was still running may have started another, or woken a sleeper.
        loop {
            self.threads.add_new(self.pid, self.except)?;
            self.free_the_woken();
            let mut has_asked = false;
            for slot in self.slots(State::Free).filter(|slot| !self.leave_in_transfer(slot)) {
                self.ask(slot)?;
                has_asked = true;
            }
            deadline.poll(|| self.slots(State::Asked).all(|slot| self.has_answered(slot)));
            if !has_asked || deadline.left().is_none() {
                return Ok(());
            }
        }
    }

    fn ask(&self, slot: &Slot) -> io::Result<()> {
        slot.set_state(State::Asked);
        let asked = match self.method {
            Method::Ptrace => by_ptrace::ask(slot),
            Method::Signal => by_signal::ask(self.pid, slot),
        };
        match asked {
            Err(_) if threads::has_ended(self.pid, slot.tid) => slot.set_state(State::Gone),
            asked => asked?,
        }
        Ok(())
    }

    fn has_answered(&self, slot: &Slot) -> bool {
        match self.method {
            Method::Ptrace => by_ptrace::collect(slot),
            Method::Signal => by_signal::collect(slot),
        }
        if slot.state() == State::Asked && threads::has_ended(self.pid, slot.tid) {
            slot.set_state(State::Gone);
        }
        slot.state() != State::Asked
    }
}

/// The stopped threads of a process. They go on when this is dropped.
pub struct Held<'a> {
    hold: &'a Hold<'a>,
    since: Instant,
}

impl Held<'_> {
    /// Calls `snapshot`, and again if a sleeper woke meanwhile. Returns its last result.
    pub fn take<T>(&self, snapshot: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.hold.take(self.since, snapshot)
    }

    /// Stops each sleeper that wakes, until the work `is_over`. Returns false if the `deadline` comes first.
    pub fn keep_until(&self, deadline: Deadline, mut is_over: impl FnMut() -> bool) -> bool {
        deadline.poll(|| {
            // It fails for a process that has ended, which stands still too.
            let _ = self.hold.stop_all();
            is_over()
        })
    }

    /// Lets the threads go, and returns for how long they were held.
    pub fn end(self) -> Duration {
        let since = self.since;
        drop(self);
        since.elapsed()
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        match self.hold.method {
            Method::Ptrace => self.hold.threads.slots().iter().for_each(by_ptrace::release),
            Method::Signal => by_signal::release(),
        }
    }
}
