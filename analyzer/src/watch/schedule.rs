//! When the next dump is due.

use crate::compare::growth::NOISE;
use heapstats_dumper::internal::{Limit, Threshold};
use std::time::Duration;

/// The dumps that it takes to call something a leak. Their intervals grow after so many.
pub const DUMPS_TO_TELL: usize = 5;
/// The most dumps that a watch that stays takes for the line alone, beyond its plan.
const LOOKS: u32 = 3;
/// No two dumps of a schedule are closer than this.
const SHORTEST_GAP: Duration = Duration::from_millis(250);
/// A program stands still for at most one part in so many of the time.
const PAUSE_SHARE: u32 = 20;

/// The use of memory at which a watch that stays takes its dump.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Above {
    /// So many bytes: of the whole control group, or without one of the processes that are watched.
    Bytes(u64),
    /// So many percent of the control group's limit, or of the machine's memory.
    Percent(f64),
}

/// The state of the process that is followed.
pub struct Moment {
    /// How many dumps of it there have been, and the time since the last.
    pub dumps: usize,
    pub since_dump: Duration,
    /// The time between the last two, and for how long the last one stopped it.
    pub last_interval: Duration,
    pub last_pause: Duration,
    /// Its resident bytes at the last dump, and now.
    pub resident: [u64; 2],
    /// The bytes in use that count towards a threshold, and how many were when the last dump was over.
    pub used: u64,
    pub used_after_dump: u64,
    /// How long it is until the limit, if memory grows.
    pub time_left: Option<Duration>,
}

/// The dumps of one watch.
pub struct Schedule {
    /// The least time between two dumps, while there is no hurry.
    pub gap: Duration,
    stay: Option<Stay>,
}

/// The dumps of a watch that stays: an early one, two or more on the way, which find the container, and one at each threshold.
struct Stay {
    wanted: u64,
    limit: u64,
    threshold: Threshold,
    /// The marks on the way, the next one last.
    marks: Vec<u64>,
    /// How many marks have been added to the plan.
    looks: u32,
}

/// The change of so many `resident` bytes that is worth a dump.
pub fn enough(resident: u64) -> u64 {
    NOISE.max(resident / 200)
}

impl Schedule {
    /// Dumps that are at least `gap` apart. With `above` they go by the memory in use, which has that `limit`.
    pub fn new(gap: Duration, above: Option<Above>, limit: Limit) -> Self {
        let wanted = above.map(|above| match above {
            Above::Bytes(bytes) => bytes,
            Above::Percent(percent) => (limit.bytes as f64 * percent / 100.0) as u64,
        });
        let stay = wanted.map(|wanted| Stay {
            wanted,
            limit: limit.bytes,
            threshold: Threshold(wanted),
            marks: Vec::new(),
            looks: 0,
        });
        Self { gap, stay }
    }

    /// Plans the dumps of a watch that stays, from so many `used` bytes on.
    pub fn plan(&mut self, used: u64) {
        let Some(Stay { wanted, limit, threshold, marks, looks }) = &mut self.stay else { return };
        // Past the threshold already, there must still be something to compare.
        let further = (limit.saturating_sub(used) / 2).min(used / 4);
        *threshold = Threshold(if used + NOISE < *wanted { *wanted } else { used + further });
        *marks = [2, 1].map(|thirds| used + (threshold.0 - used) / 3 * thirds).into();
        *looks = 0;
    }

    /// Notes a dump at so many `used` bytes that has shown no growth. If it was the last before the limit, there will be more.
    pub fn try_again(&mut self, used: u64) {
        if self.stay.as_ref().is_some_and(|stay| stay.threshold.0 >= stay.limit && used + 8 * NOISE < stay.limit) {
            self.plan(used);
        }
    }

    /// Has one more dump taken on the way to the next threshold or to the limit, if there is room beyond `used` bytes.
    pub fn look_again(&mut self, used: u64) {
        let Some(Stay { limit, threshold, marks, looks, .. }) = &mut self.stay else { return };
        let room = threshold.0.min(*limit).saturating_sub(used);
        if marks.is_empty() && room > 8 * NOISE && *looks < LOOKS {
            marks.push(used + room / 3);
            *looks += 1;
        }
    }

    /// Whether the dump that is wanted of a watch that stays has been taken.
    pub fn is_past_threshold(&self) -> bool {
        self.stay.as_ref().is_some_and(|stay| stay.threshold.0 > stay.wanted)
    }

    /// Has the dumps come closer together, since a process has ended too soon.
    pub fn hurry(&mut self) {
        self.gap = (self.gap / 2).max(SHORTEST_GAP);
    }

    /// The bytes in use at which a watch that stays is to dump.
    pub fn threshold(&self) -> Option<Threshold> {
        self.stay.as_ref().map(|stay| stay.threshold)
    }

    /// Whether a dump is due at this moment. If so, it is taken to be made.
    pub fn is_due(&mut self, now: &Moment) -> bool {
        let later = now.dumps.saturating_sub(DUMPS_TO_TELL + 1) as i32;
        let calm = self.gap.mul_f64(1.5f64.powi(later.min(12))).max(now.last_pause * PAUSE_SHARE);
        let gap = now.time_left.map_or(calm, |left| calm.min((left / 8).max(SHORTEST_GAP)));
        if let Some(stay) = &mut self.stay {
            // What a dump has left in this process may pass a mark by itself, and another dump would show nothing new.
            if now.dumps > 0 && now.used < now.used_after_dump + NOISE {
                return false;
            }
            let is_marked =
                now.since_dump >= gap.min(self.gap / 2) && stay.marks.pop_if(|mark| now.used >= *mark).is_some();
            return stay.threshold.pass(now.used) || is_marked || now.dumps == 0;
        }
        let [then, resident] = now.resident;
        // A pile that has stopped shows only in a dump, and so does one that grows into free memory.
        let is_overdue = now.since_dump >= 2 * now.last_interval.max(gap);
        now.dumps == 0 || now.since_dump >= gap && (resident.abs_diff(then) >= enough(then) || is_overdue)
    }
}

#[test]
fn a_watch_that_stays_dumps_on_until_it_has_an_answer() {
    // The MiB in use at each dump, if use leaps from `start` by 60, and growth shows from `shows` on. Each dump leaves `own` more in use.
    let dumps = |start: u64, shows: u64, own: u64| {
        let limit = Limit { bytes: 1000 << 20, free: 0, is_machine: false };
        let (mut schedule, mut taken) = (Schedule::new(Duration::ZERO, Some(Above::Percent(90.0)), limit), Vec::new());
        schedule.plan(start << 20);
        for used in [start].into_iter().chain(start + 60..1000) {
            let [since_dump, last_interval, last_pause] = [Duration::ZERO; 3];
            let (dumps, resident, time_left) = (taken.len(), [0; 2], None);
            if schedule.is_due(&Moment {
                dumps,
                since_dump,
                last_interval,
                last_pause,
                resident,
                used: used << 20,
                used_after_dump: taken.last().map_or(0, |last| (last + own) << 20),
                time_left,
            }) {
                taken.push(used);
                if used < shows {
                    schedule.try_again(used << 20);
                    (used < 850).then(|| schedule.look_again(used << 20));
                }
            }
        }
        taken
    };
    assert_eq!(dumps(850, 0, 0), [850, 910, 911]);
    assert_eq!(dumps(850, 0, 5), [850, 910, 916]);
    assert_eq!(dumps(850, 930, 0), [850, 910, 925, 940, 956]);
    assert_eq!(dumps(600, 0, 0), [600, 700, 800, 901]);
    assert_eq!(dumps(600, 850, 0), [600, 700, 800, 834, 856, 901]);
}
