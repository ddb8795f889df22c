//! The threads that an inspection may use for its passes over all blocks.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// How many results for each thread may wait for their turn.
const LEAD: usize = 8;

/// How many threads share a pass. The default is only the calling one, which is all that a fork of the program has.
#[derive(Clone, Copy, Default)]
pub struct Workers {
    /// The threads beside the calling one.
    helpers: usize,
}

/// The tasks of a pass that have been begun, and whose results have not been consumed.
struct Progress<Made> {
    /// The position of the first of those.
    first: usize,
    results: VecDeque<Option<Made>>,
    /// Whether a thread has left the pass early, by an error or a panic.
    is_abandoned: bool,
    waiting: usize,
}

/// What the threads of a pass share.
struct Pass<Made> {
    progress: Mutex<Progress<Made>>,
    changed: Condvar,
    tasks: usize,
    lead: usize,
}

/// Tells the other threads when this one leaves a pass, unless it is forgotten.
struct Leaving<'a, Made>(&'a Pass<Made>);

impl<Made> Drop for Leaving<'_, Made> {
    fn drop(&mut self) {
        self.0.lock().is_abandoned = true;
        self.0.changed.notify_all();
    }
}

impl<Made> Pass<Made> {
    fn lock(&self) -> MutexGuard<'_, Progress<Made>> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self, progress: &Progress<Made>) {
        if progress.waiting > 0 {
            self.changed.notify_all();
        }
    }

    /// Does tasks by `make`, or else waits, until the progress `is_enough` or the pass is abandoned.
    fn work_until(
        &self,
        is_enough: impl Fn(&Progress<Made>) -> bool,
        mut make: impl FnMut(usize) -> Made,
    ) -> MutexGuard<'_, Progress<Made>> {
        let mut progress = self.lock();
        while !is_enough(&progress) && !progress.is_abandoned {
            let task = progress.first + progress.results.len();
            if task < self.tasks && progress.results.len() < self.lead {
                progress.results.push_back(None);
                drop(progress);
                let made = make(task);
                progress = self.lock();
                let position = task - progress.first;
                progress.results[position] = Some(made);
                self.wake(&progress);
            } else {
                progress.waiting += 1;
                progress = self.changed.wait(progress).unwrap_or_else(PoisonError::into_inner);
                progress.waiting -= 1;
            }
        }
        progress
    }
}

impl Workers {
    /// So many threads, with the calling one.
    pub fn new(count: NonZeroUsize) -> Self {
        Self { helpers: count.get() - 1 }
    }

    /// Makes a result of each of the `tasks` on any thread, and has this one `consume` them in order.
    ///
    /// Each thread has a `Scratch` of its own, which it keeps from one task to the next.
    pub fn in_order<Scratch: Default, Task: Sync, Made: Send, Error>(
        self,
        tasks: &[Task],
        make: impl Fn(&mut Scratch, &Task) -> Made + Sync,
        mut consume: impl FnMut(Made) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (helpers, mut scratch) = (self.helpers.min(tasks.len().saturating_sub(1)), Scratch::default());
        match helpers {
            0 => tasks.iter().try_for_each(|task| consume(make(&mut scratch, task))),
            _ => Self::with_helpers(helpers, tasks, make, consume, scratch),
        }
    }

    /// If this were inlined, its caller might look up a thread-local before it knows that it needs one. A fork has none.
    #[inline(never)]
    fn with_helpers<Scratch: Default, Task: Sync, Made: Send, Error>(
        helpers: usize,
        tasks: &[Task],
        make: impl Fn(&mut Scratch, &Task) -> Made + Sync,
        mut consume: impl FnMut(Made) -> Result<(), Error>,
        mut scratch: Scratch,
    ) -> Result<(), Error> {
        let progress = Mutex::new(Progress { first: 0, results: VecDeque::new(), is_abandoned: false, waiting: 0 });
        let pass = &Pass { progress, changed: Condvar::new(), tasks: tasks.len(), lead: LEAD * (helpers + 1) };
        let help = || {
            let (leaving, mut scratch) = (Leaving(pass), Scratch::default());
            let are_all_begun = |progress: &Progress<Made>| progress.first + progress.results.len() == tasks.len();
            drop(pass.work_until(are_all_begun, |task| make(&mut scratch, &tasks[task])));
            std::mem::forget(leaving);
        };
        std::thread::scope(|scope| {
            // The tasks of a thread that cannot be started are left to the others.
            (0..helpers).for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, help));
            let _leaving = Leaving(pass);
            for _ in tasks {
                let is_ready = |progress: &Progress<Made>| progress.results.front().is_some_and(Option::is_some);
                let mut progress = pass.work_until(is_ready, |task| make(&mut scratch, &tasks[task]));
                // Without it a helper has panicked, and the scope passes that on.
                let Some(made) = progress.results.front_mut().and_then(Option::take) else { break };
                progress.results.pop_front();
                progress.first += 1;
                pass.wake(&progress);
                drop(progress);
                consume(made)?;
            }
            Ok(())
        })
    }

    /// Like [`Self::in_order`], for tasks that need no scratch and a `consume` that cannot fail.
    pub fn for_each<Task: Sync, Made: Send>(
        self,
        tasks: &[Task],
        make: impl Fn(&Task) -> Made + Sync,
        mut consume: impl FnMut(Made),
    ) {
        let consume = |made| {
            consume(made);
            Ok::<_, std::convert::Infallible>(())
        };
        let Ok(()) = self.in_order(tasks, |(): &mut (), task| make(task), consume);
    }

    /// All that `find` gives for each of the `tasks`, in their order.
    pub fn collect<Task: Sync, Found: Send>(
        self,
        tasks: &[Task],
        find: impl Fn(&Task) -> Vec<Found> + Sync,
    ) -> Vec<Found> {
        let mut all = Vec::new();
        self.for_each(tasks, find, |found| all.extend(found));
        all
    }
}

#[test]
fn results_come_in_order_and_an_error_or_a_panic_ends_the_pass() {
    let tasks = Vec::from_iter(0..2000u64);
    for threads in [1, 2, 3, 16] {
        let workers = Workers::new(NonZeroUsize::new(threads).unwrap());
        let slow_at_times = |&task: &u64| {
            (0..task % 97 * 50).for_each(|step| _ = std::hint::black_box(step));
            vec![task]
        };
        assert_eq!(workers.collect(&tasks, slow_at_times), tasks);
        let fail_at_100 = |task| if task < 100 { Ok(()) } else { Err(task) };
        assert_eq!(workers.in_order(&tasks, |(): &mut (), &task| task, fail_at_100), Err(100));
        assert!(std::panic::catch_unwind(|| workers.for_each(&tasks, |&task| assert!(task != 500), drop)).is_err());
    }
}
