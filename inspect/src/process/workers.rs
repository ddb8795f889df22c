//! The threads that an inspection may use for its passes over all blocks.

use std::num::NonZeroUsize;
use std::sync::mpsc::sync_channel;

/// How many results each thread may be ahead.
const LEAD: usize = 6;

/// How many threads share a pass. The default is only the calling one, which is all that a fork of the program has.
#[derive(Clone, Copy, Default)]
pub struct Workers {
    started: usize,
}

impl Workers {
    /// So many threads.
    pub fn new(count: NonZeroUsize) -> Self {
        Self { started: if count.get() > 1 { count.get() } else { 0 } }
    }

    /// Makes a result of each of the `tasks` on any thread, and has this one `consume` them in order.
    pub fn in_order<Task: Sync, Made: Send, Error>(
        self,
        tasks: &[Task],
        make: impl Fn(&Task) -> Made + Sync,
        mut consume: impl FnMut(Made) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (count, make) = (self.started.min(tasks.len()), &make);
        if count < 2 {
            return tasks.iter().map(make).try_for_each(consume);
        }
        std::thread::scope(|scope| {
            let start = |first: usize| {
                let (sender, receiver) = sync_channel(LEAD);
                let work = move || tasks[first..].iter().step_by(count).try_for_each(|task| sender.send(make(task)));
                // The tasks of a thread that cannot be started are left to this one.
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
                receiver
            };
            let receivers: Vec<_> = (0..count).map(start).collect();
            let mut turns = tasks.iter().zip(receivers.iter().cycle());
            turns.try_for_each(|(task, receiver)| consume(receiver.recv().unwrap_or_else(|_| make(task))))
        })
    }

    /// Like [`Self::in_order`], for a `consume` that cannot fail.
    pub fn for_each<Task: Sync, Made: Send>(
        self,
        tasks: &[Task],
        make: impl Fn(&Task) -> Made + Sync,
        mut consume: impl FnMut(Made),
    ) {
        let Ok(()) = self.in_order(tasks, make, |made| {
            consume(made);
            Ok::<_, std::convert::Infallible>(())
        });
    }
}
