//! The goroutines that have not ended. Their records are objects in the heap, which point at themselves.

use super::{Executable, Spans, rounding};
use crate::process::Address;
use std::ops::Range;

/// A flag in the status, which is set while the collector scans the stack.
const IS_SCANNED: u64 = 0x1000;

/// What a goroutine is doing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Status {
    /// A thread runs its code, so its record does not say where it is.
    Running,
    /// It waits for a thread.
    Runnable,
    InSystemCall,
    Waiting,
    /// Its stack is being copied, so pointers may lead into either copy.
    Moving,
}

/// One goroutine.
pub struct Goroutine {
    /// The address of its `g`.
    pub record: Address,
    /// Its number in a traceback. The main goroutine's is 1.
    pub id: u64,
    pub status: Status,
    /// All of its stack, used or not.
    pub stack: Range<Address>,
}

impl Goroutine {
    /// All goroutines, in order of their stacks.
    pub fn all(go: &Executable, spans: &Spans) -> Vec<Self> {
        let mut found = Vec::new();
        for span in spans.list.iter().filter(|span| span.has_pointers) {
            if span.object_size.checked_sub(go.layout.goroutine_size).is_some_and(|it| it <= rounding(span.object_size))
            {
                found.extend(span.objects(go).filter_map(|start| Self::read(go, spans, span.contents(start).start)));
            }
        }
        found.sort_unstable_by_key(|goroutine| goroutine.stack.start);
        found.dedup_by(|later, earlier| later.stack.start < earlier.stack.end);
        found
    }

    fn read(go: &Executable, spans: &Spans, record: Address) -> Option<Self> {
        let layout = &go.layout.goroutine;
        if go.word(record, layout.itself) != record {
            return None;
        }
        let status = match go.number::<4>(record, layout.status) & !IS_SCANNED {
            // It is a thread's own, has not started, or has ended.
            0 | 6 | 11 => return None,
            1 | 9 => Status::Runnable,
            2 => Status::Running,
            3 => Status::InSystemCall,
            8 => Status::Moving,
            _ => Status::Waiting,
        };
        let stack = go.word(record, layout.stack_start)..go.word(record, layout.stack_end);
        let room = spans.at(stack.start)?.rest();
        let is_stack = room.start <= stack.start && stack.start < stack.end && stack.end <= room.end;
        is_stack.then(|| Self { record, id: go.word(record, layout.id), status, stack })
    }
}
