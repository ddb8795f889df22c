//! Keeps a dump from taking the last of the memory, which would make the kernel kill the program with it.
//!
//! The `headroom` is what the machine and the `cgroup`s have left. A dump takes a part of that. A [`Guard`] watches the
//! rest throughout, and ends the dump while there is still time. The next [`Attempt`] then asks for less.
//!
//! Nothing here allocates or locks, since it also runs inside the program.

pub mod cgroup;
mod headroom;
mod threshold;

pub use headroom::{Headroom, Limit, resident};
pub use threshold::Threshold;

use crate::sys::{self, Deadline};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

/// With less headroom than this, a running program could take the rest before a dump has given way.
pub const LEAST_TO_RUN: u64 = 96 << 20;
/// How long an attempt may hold a program still. A pod's probes put up with as much by default.
pub const LONGEST_HOLD: Duration = Duration::from_secs(20);
/// The most bytes that a program is taken to grow by in a microsecond.
const FASTEST_GROWTH: u64 = 10_000;
/// The shortest and the longest time between two looks at the headroom.
const INTERVALS: [Duration; 2] = [Duration::from_micros(500), Duration::from_millis(50)];

/// Why a dump gives way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    /// The headroom is nearly used up.
    Headroom,
    /// The dump cannot keep to the limit that the user has set.
    Limit,
    /// The dump takes too long in the memory that it has.
    Time,
    /// The program that was being read in place has ended.
    Program,
    /// The file for what does not fit in memory has failed, with this `errno`.
    Disk(i32),
}

impl Shortage {
    /// The shortage as a number that is not 0.
    pub fn code(self) -> i32 {
        match self {
            Self::Headroom => -1,
            Self::Limit => -2,
            Self::Time => -3,
            Self::Program => -4,
            Self::Disk(errno) => errno.max(1),
        }
    }

    /// The shortage that has this [`code`](Self::code), if one has.
    pub fn from_code(code: i32) -> Option<Self> {
        [Self::Headroom, Self::Limit, Self::Time, Self::Program, Self::Disk(code)]
            .into_iter()
            .find(|it| it.code() == code)
    }
}

/// How much one try at a dump asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    /// Whether the program stands still until the image is written, so that it takes no memory meanwhile.
    pub holds: bool,
    /// Whether debug info is read.
    pub is_typed: bool,
}

impl Attempt {
    /// The attempt that asks for the most, and disturbs the program the least.
    pub const FIRST: Self = Self { holds: false, is_typed: true };

    /// The attempt to make after this one has given way, if any may succeed.
    pub fn after(self, shortage: Shortage) -> Option<Self> {
        match shortage {
            Shortage::Headroom if !self.holds => Some(Self { holds: true, ..self }),
            Shortage::Headroom | Shortage::Time if self.is_typed => Some(Self { is_typed: false, ..self }),
            _ => None,
        }
    }
}

/// The watch over one attempt's headroom.
pub struct Guard {
    headroom: Headroom,
    /// The headroom that the dump leaves to others.
    spare: u64,
    /// The headroom below which the dump gives way.
    floor: u64,
    /// Whether the headroom has been below `spare` since that was last asked.
    was_low: AtomicBool,
    /// 1 once the watch is to end.
    is_over: AtomicU32,
    /// The code of a shortage that has been met, or 0.
    shortage: AtomicI32,
}

impl Guard {
    /// A guard for a dump that starts with `free` bytes of `headroom`.
    pub fn new(headroom: Headroom, free: u64) -> Self {
        let spare = if free < LEAST_TO_RUN { free / 3 } else { (free / 2).min(256 << 20).max(free / 4) };
        let floor = if free < LEAST_TO_RUN { spare / 2 } else { (spare / 4 * 3).min(512 << 20) };
        let (was_low, is_over, shortage) = Default::default();
        Self { headroom, spare, floor, was_low, is_over, shortage }
    }

    /// Whether the dump has started with enough headroom for the program to run meanwhile.
    pub fn lets_program_run(&self) -> bool {
        self.spare >= LEAST_TO_RUN / 2
    }

    /// Makes this guard give way before another one that has the same headroom.
    pub fn giving_way_first(self) -> Self {
        Self { floor: self.floor + self.floor / 6, ..self }
    }

    /// The bytes that the dump may take besides those that it has. It is negative if the dump should give some back.
    pub fn room(&self) -> i64 {
        self.headroom.bytes() as i64 - self.spare as i64
    }

    /// How far the [`room`](Self::room) may fall below zero before the dump must give way.
    pub fn overdraft(&self) -> u64 {
        self.spare - self.floor
    }

    /// Whether the [`room`](Self::room) has been seen below zero since this was last asked.
    pub fn take_warning(&self) -> bool {
        self.was_low.swap(false, SeqCst)
    }

    /// Watches until there is a shortage, which the caller must end at once; or until the watch is [`end`](Self::end)ed.
    pub fn watch(&self) -> Option<Shortage> {
        while self.is_over.load(SeqCst) == 0 {
            let headroom = self.headroom.bytes();
            let Some(margin) = headroom.checked_sub(self.floor) else {
                self.note(Shortage::Headroom);
                break;
            };
            self.was_low.fetch_or(headroom < self.spare, SeqCst);
            let nap = Duration::from_micros(margin / FASTEST_GROWTH).clamp(INTERVALS[0], INTERVALS[1]);
            sys::wait_while(&self.is_over, 0, Some(Deadline::after(nap)));
        }
        Shortage::from_code(self.shortage.load(SeqCst))
    }

    /// Whether there has been a shortage.
    pub fn has_given_way(&self) -> bool {
        self.shortage.load(SeqCst) != 0
    }

    /// Keeps the first `shortage` that there is.
    fn note(&self, shortage: Shortage) {
        let _ = self.shortage.compare_exchange(0, shortage.code(), SeqCst, SeqCst);
    }

    /// Ends the watch.
    pub fn end(&self) {
        self.is_over.store(1, SeqCst);
        sys::wake_all(&self.is_over);
    }

    /// Hands a `shortage` to the thread that watches, and sleeps until that has ended this process.
    pub fn give_way(&self, shortage: Shortage) -> ! {
        self.note(shortage);
        self.end();
        loop {
            sys::sleep(Duration::from_secs(60));
        }
    }
}
