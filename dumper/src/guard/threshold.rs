//! The schedule of dumps by size, which `run --above` and `watch --above` have in common.

use std::time::Duration;

/// The shortest and the longest time between two looks at the memory in use.
const INTERVALS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(200)];

/// The bytes in use past which the next dump is taken.
#[derive(Clone, Copy)]
pub struct Threshold(pub u64);

impl Threshold {
    /// Whether so many `used` bytes have passed the threshold. If so, it moves to a quarter above them.
    pub fn pass(&mut self, used: u64) -> bool {
        let has_passed = used > self.0;
        if has_passed {
            self.0 = used + used / 4;
        }
        has_passed
    }

    /// How long to wait before looking again, when so many bytes are `used`.
    ///
    /// Near a memory limit, what the program takes after it has passed is missing for the dump. It is taken to grow
    /// by a byte in a nanosecond at most.
    pub fn time_to_look(self, used: u64) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(used)).clamp(INTERVALS[0], INTERVALS[1])
    }
}
