//! Reads the calling thread's stack, and never a page that cannot be read.
//!
//! Nothing says where a stack ends: it may be a coroutine's, and hand-written code may have wrong tables. So the kernel
//! is asked about each page, once for each thread.

use crate::sys::syscall;
use heapstats_inspect::Address;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The smallest size of a page.
const PAGE: u64 = 4096;
/// A larger frame is taken for a mistake.
const LARGEST_FRAME: u64 = 8 << 20;
/// The bits of a remembered range that count its pages. The others are the number of its first page.
const COUNT_BITS: u32 = 20;

/// The part of a stack that is known to be readable, from the innermost frame up.
pub struct Stack<'a> {
    readable: Range<Address>,
    /// What an earlier backtrace found readable.
    known: Range<Address>,
    remembered: &'a AtomicU64,
}

/// The readable words of one frame.
pub struct Words(Range<Address>);

impl<'a> Stack<'a> {
    /// The stack that the calling thread has at `stack_pointer`. Its extent is kept in `remembered` for the next time.
    pub fn new(stack_pointer: Address, remembered: &'a AtomicU64) -> Self {
        let (page, word) = (stack_pointer / PAGE * PAGE, remembered.load(Relaxed));
        let first = (word >> COUNT_BITS) * PAGE;
        let known = first..first + word % (1 << COUNT_BITS) * PAGE;
        let readable = match crate::arch::top_of_first_stack(stack_pointer) {
            Some(top) => page..top,
            None if known.contains(&page) => known.clone(),
            None => page..page + PAGE,
        };
        Self { readable, known, remembered }
    }

    /// The words of the `frame` that starts where the last one ended, if all can be read.
    #[inline]
    pub fn words(&mut self, frame: Range<Address>) -> Option<Words> {
        let is_sound = (1..LARGEST_FRAME).contains(&frame.end.wrapping_sub(frame.start)) && frame.end.is_multiple_of(8);
        (is_sound && (frame.end <= self.readable.end || self.extend_to(frame.end))).then_some(Words(frame))
    }

    #[cold]
    fn extend_to(&mut self, end: Address) -> bool {
        while self.readable.end < end {
            if self.known.contains(&self.readable.end) {
                self.readable.end = self.known.end;
            } else if is_readable(self.readable.end) {
                self.readable.end += PAGE;
            } else {
                return false;
            }
        }
        let pages = ((self.readable.end - self.readable.start) / PAGE).min((1 << COUNT_BITS) - 1);
        self.remembered.store((self.readable.start / PAGE) << COUNT_BITS | pages, Relaxed);
        true
    }
}

impl Words {
    /// The word that is so many `words` below the frame's top, if that is in the frame.
    #[inline]
    pub fn below_top(&self, words: u16) -> Option<u64> {
        let address = self.0.end.wrapping_sub(8 * u64::from(words));
        // SAFETY: the address is aligned, and in a page that can be read.
        self.0.contains(&address).then(|| unsafe { (address as *const u64).read_volatile() })
    }
}

/// Whether the word at `address` can be read.
///
/// `rt_sigprocmask` reads its set before it rejects the operation, and sandboxes allow it, since threads start with it.
fn is_readable(address: Address) -> bool {
    // SAFETY: there is no such operation, so the call changes nothing.
    let result = unsafe { syscall!(SYS_rt_sigprocmask, -1isize, address, 0, 8) };
    result.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

#[test]
fn a_frame_that_reaches_a_guard_page_is_not_read() {
    let (page, remembered) = (crate::sys::page_size() as u64, AtomicU64::new(0));
    let start = crate::sys::map(4 * page as usize, libc::MAP_PRIVATE).unwrap() as u64;
    // SAFETY: the page is one of those just mapped.
    assert_eq!(unsafe { libc::mprotect((start + 2 * page) as _, page as usize, libc::PROT_NONE) }, 0);
    for _ in 0..2 {
        let mut stack = Stack::new(start + 64, &remembered);
        let words = stack.words(start + 64..start + 2 * page).unwrap();
        assert_eq!([0, 1, u16::MAX].map(|index| words.below_top(index)), [None, Some(0), None]);
        for top in [2 * page, 2 * page + 8, 4 * page] {
            assert!(stack.words(start + 2 * page..start + top).is_none());
        }
    }
}
