//! CPython's linked lists: its interpreters, their threads, and the frames of each thread's calls.

use super::layout::Layout;
use super::reader::Reader;
use crate::process::{Address, InterpretedCall};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// The values of a frame's `owner`. Any higher one marks a frame that the interpreter has for its own use.
pub const OWNED_BY_GENERATOR: u8 = 1;
pub const OWNED_BY_OBJECT: u8 = 2;

/// Walks the lists, in a snapshot or in a running process.
#[derive(Clone, Copy)]
pub struct Lists<'a, Read> {
    pub layout: &'a Layout,
    /// Gives the word at an address, or 0.
    pub read: Read,
}

impl<'a> Reader<'a> {
    /// The lists in this memory.
    pub fn lists(self) -> Lists<'a, impl Fn(Address) -> u64 + Copy> {
        Lists { layout: self.layout, read: move |address| self.word(address, 0) }
    }
}

impl<Read: Fn(Address) -> u64 + Copy> Lists<'_, Read> {
    fn word(self, base: Address, offset: u64) -> u64 {
        (self.read)(base.wrapping_add(offset))
    }

    /// The `PyInterpreterState` of each interpreter of the `_PyRuntime` at `runtime`.
    pub fn interpreters(self, runtime: Address) -> impl Iterator<Item = Address> {
        self.chain(self.word(runtime, self.layout.runtime_interpreters), self.layout.interpreter_next)
    }

    /// The `PyThreadState` of each thread of the `_PyRuntime` at `runtime`.
    pub fn states(self, runtime: Address) -> impl Iterator<Item = Address> {
        let layout = self.layout;
        self.interpreters(runtime).flat_map(move |interpreter| {
            let threads = self.chain(self.word(interpreter, layout.interpreter_threads), layout.thread_next);
            threads.take_while(move |&thread| self.word(thread, layout.thread_interpreter) == interpreter)
        })
    }

    /// The frames of the calls of Python code in the thread that has `state`, innermost first.
    pub fn frames(self, state: Address) -> impl Iterator<Item = Address> {
        let layout = self.layout;
        let innermost = match (layout.minor, self.word(state, layout.thread_frame)) {
            (11 | 12, c_frame) => self.word(c_frame, layout.c_frame_frame),
            (_, frame) => frame,
        };
        self.chain(innermost, layout.frame_caller).filter(move |&frame| self.is_call(frame))
    }

    /// Whether `frame` is of a call of Python code, and not one that the interpreter has for its own use.
    pub fn is_call(self, frame: Address) -> bool {
        self.layout.minor == 10 || self.word(frame, self.layout.frame_owner) as u8 <= OWNED_BY_OBJECT
    }

    /// The code object of the outermost call of each thread of the `_PyRuntime` at `runtime`.
    pub fn outermost_code(self, runtime: Address) -> Vec<Address> {
        self.states(runtime).filter_map(|state| self.frames(state).last()).map(|frame| self.code(frame)).collect()
    }

    /// The calls of the thread that has its `descriptor` at these addresses, innermost first.
    pub fn calls(self, runtime: Address, descriptor: Range<Address>) -> impl Iterator<Item = InterpretedCall> {
        let own = self.states(runtime).filter(move |&it| descriptor.contains(&self.word(it, self.layout.thread_id)));
        own.flat_map(move |state| self.frames(state))
            .map(move |frame| (self.code(frame), self.word(frame, self.layout.frame_instruction)))
    }

    fn code(self, frame: Address) -> Address {
        self.word(frame, self.layout.frame_code) & !3
    }

    /// The records from `first` on, each of which has the address of the next at the offset `link`.
    pub fn chain(self, first: Address, link: u64) -> impl Iterator<Item = Address> {
        let mut seen = FxHashSet::default();
        let records = std::iter::successors(Some(first), move |&record| Some(self.word(record, link)));
        records.take_while(move |&record| record != 0 && seen.insert(record))
    }
}
