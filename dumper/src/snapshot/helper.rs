//! The process that holds the threads still and forks. It shares the program's memory, and lives only for the pause.
//! If memory is short, that lasts until the worker has ended: a program that stands still takes no memory.
//!
//! It is a process because a thread may not trace its own process, and so that a sandbox that kills it kills only it.

use super::outcome::Failure;
use super::supervisor::Caller;
use super::worker::{self, Job};
use super::{faults, sandbox};
use crate::arch;
use crate::guard::{self, Guard, Headroom, LEAST_TO_RUN, LONGEST_HOLD, Shortage};
use crate::stop::{self, Held, Hold, MOST_SNAPSHOTS, Method, State, by_signal};
use crate::sys::{self, Child, Deadline, RawFile, syscall};
use crate::tracker::gate;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// The worker is the helper's sibling, so that the supervisor can reap it. It sends no signal when it ends.
pub const FORK_FLAGS: i32 = libc::CLONE_PARENT;
/// How long threads get to stop.
const PATIENCE: Duration = Duration::from_millis(500);
/// How long to watch running threads while one of the program's waits in the signal's handler.
const GLANCE_IN_A_HANDLER: Duration = Duration::from_millis(1);
/// The headroom that a worker needs besides the fork itself.
const LEAST_HEADROOM: u64 = 6 << 20;
/// About what a fork takes for each resident page.
const FORK_TIME_PER_PAGE: Duration = Duration::from_nanos(100);

/// For the supervisor: takes a snapshot, and returns the id of the worker that has it.
pub fn snapshot(job: &Job, caller: Option<&Caller>) -> Result<i32, Failure> {
    let _permission = Permission::grant();
    let by_ptrace = sandbox::may_try_ptrace().then(|| attempt(job, caller, Method::Ptrace)).flatten();
    by_ptrace
        .or_else(|| {
            by_signal::install(&job.workspace.threads).ok()?;
            let forked = attempt(job, caller, Method::Signal);
            // The helper may have been killed.
            by_signal::release();
            forked
        })
        .unwrap_or(Err(Failure::CannotStop))
}

/// Returns `None` if the threads cannot be stopped by this method.
fn attempt(job: &Job, caller: Option<&Caller>, method: Method) -> Option<Result<i32, Failure>> {
    let threads = &job.workspace.threads;
    // SAFETY: only a hold refers to slots, and there is none.
    unsafe { threads.clear() };
    if let Some((caller, context)) = caller.and_then(|caller| Some((caller, caller.context?))) {
        threads.add(caller.tid)?.set_stopped(Some(arch::from_context(context, caller.thread_pointer)));
    }
    let is_for_a_signal = caller.is_some_and(|caller| caller.context.is_some());
    let glance = if is_for_a_signal { GLANCE_IN_A_HANDLER } else { stop::GLANCE };
    let paused = is_for_a_signal.then_some(job.started);
    let mut helper =
        Helper { job, method, supervisor: sys::tid(), glance, paused, is_short: false, workers: [0; _], result: None };
    // SAFETY: the stack is the helper's alone, and the supervisor blocks all signals.
    let ran = unsafe { sys::run_and_wait(Child::Process, job.workspace.helper_stack_top(), &mut || helper.run()) };
    gate::open();
    let result = ran.map_or_else(|error| Some(Err(Failure::CannotStart(error))), |()| helper.result);
    let chosen = result.as_ref().and_then(|result| result.as_ref().ok());
    for worker in helper.workers.iter().filter(|&worker| *worker != 0 && Some(worker) != chosen) {
        worker::dismiss(*worker);
    }
    result
}

struct Helper<'a> {
    job: &'a Job<'a>,
    method: Method,
    supervisor: i32,
    /// How long to watch running threads before the stop.
    glance: Duration,
    /// Since when some thread of the program has been waiting for us.
    paused: Option<Instant>,
    /// Whether the program has too little headroom to run beside a worker.
    is_short: bool,
    /// Each fork so far, the latest first, and then zeros. The earlier ones were spoiled by a thread that woke.
    workers: [i32; MOST_SNAPSHOTS],
    result: Option<Result<i32, Failure>>,
}

impl Helper<'_> {
    fn run(&mut self) {
        if sys::leave_descriptors_behind().is_err() {
            return;
        }
        faults::forbid_core_files();
        if !stop::proc_is_ours() {
            self.result = Some(Err(Failure::ForeignProc));
            return;
        }
        let hold = Hold {
            pid: self.job.pid,
            except: self.supervisor,
            method: self.method,
            threads: &self.job.workspace.threads,
            patience: PATIENCE,
            expected_pause: FORK_TIME_PER_PAGE * (guard::resident().all / sys::page_size() as u64) as u32,
            // A filter that punishes ptrace usually punishes that too.
            may_borrow_sockets: self.method == Method::Ptrace && !sandbox::may_have_unknown_filter(),
        };
        let mut headroom = Headroom::own();
        if hold.survey(self.glance).is_err() {
            return;
        }
        self.paused.get_or_insert_with(Instant::now);
        gate::close();
        let Ok(held) = hold.begin() else { return };
        let Ok(forked) = held.take(|| Ok(self.fork(&mut headroom))) else { return };
        if let Ok(&worker) = self.result.insert(forked).as_ref() {
            let slots = hold.threads.slots().iter().enumerate();
            let woken = slots.filter(|(_, slot)| slot.state() == State::Free).map(|(index, _)| index);
            let holds = self.job.attempt.holds || self.is_short;
            self.job.mailbox.holds.store(holds, SeqCst);
            self.job.mailbox.choose(worker, woken);
            if holds {
                self.outlast(worker, &held);
            }
        }
    }

    /// Forks, if the `headroom` allows that. Returns the worker.
    fn fork(&mut self, headroom: &mut Headroom) -> Result<i32, Failure> {
        let mut free = headroom.after_fork_of(self.job.pid);
        if free < LEAST_TO_RUN {
            self.is_short = true;
            headroom.spare_no_commit();
            free = headroom.after_fork_of(self.job.pid);
        }
        if free < LEAST_HEADROOM {
            return Err(Failure::NoRoomToFork(headroom.bytes()));
        }
        // Only a process that shares the program's memory can always open it.
        let memory = RawFile::open(format_args!("/proc/self/mem")).ok();
        // SAFETY: a plain fork. No fork handler runs, which is why the worker keeps away from libc's locks.
        match unsafe { syscall!(SYS_clone, FORK_FLAGS) }.map_err(Failure::CannotStart)? as i32 {
            0 => {
                let guard = Guard::new(std::mem::take(headroom), free);
                worker::run(self.job, self.paused.unwrap_or(self.job.started), memory, guard)
            }
            worker => {
                self.workers.rotate_right(1);
                self.workers[0] = worker;
                Ok(worker)
            }
        }
    }

    /// Keeps the threads `held` until the `worker` has given back its memory.
    ///
    /// If that takes too long they go on: beside the worker, or without it if memory is short.
    fn outlast(&self, worker: i32, held: &Held) {
        gate::open();
        if !held.keep_until(Deadline::after(LONGEST_HOLD), || has_left(worker)) && self.is_short {
            self.job.mailbox.set_shortage(Shortage::Time);
            // SAFETY: takes no pointers, and the supervisor has not reaped the worker.
            let _ = unsafe { syscall!(SYS_kill, worker, libc::SIGKILL) };
            held.keep_until(Deadline::after(PATIENCE), || has_left(worker));
        }
    }
}

/// Whether all threads of the `worker` have ended. Its first one stays listed until it is reaped.
fn has_left(worker: i32) -> bool {
    let mut has_left = true;
    if let Ok(threads) = RawFile::open(format_args!("/proc/{worker}/task")) {
        threads.for_each_number(|tid| has_left &= stop::has_ended(worker, tid));
    }
    has_left
}

/// Lets the helper trace the program until it is dropped, where Yama would allow only an ancestor to.
struct Permission;

impl Permission {
    fn grant() -> Self {
        set_tracer(sys::pid());
        Self
    }
}

impl Drop for Permission {
    fn drop(&mut self) {
        set_tracer(0);
    }
}

fn set_tracer(ancestor: i32) {
    // SAFETY: takes no pointers. Without Yama it fails, and is not needed.
    let _ = unsafe { syscall!(SYS_prctl, libc::PR_SET_PTRACER, ancestor) };
}
