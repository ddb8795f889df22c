//! Tells a leak from a cache that levels off and from a sawtooth, by the dumps and by resident memory between them.

use crate::compare::growth::NOISE;

/// What a process's memory does over time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Course {
    /// Something grows steadily, and has not slowed down.
    Growing,
    /// It has grown, and then stopped.
    Levelled,
    /// It rises and falls.
    Sawtooth,
    /// It stays as it is.
    Flat,
}

impl Course {
    /// The word that JSON has for it: `growing`, `levelled`, `sawtooth` or `flat`.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Growing => "growing",
            Self::Levelled => "levelled",
            Self::Sawtooth => "sawtooth",
            Self::Flat => "flat",
        }
    }
}

/// What resident memory has done in some time.
#[derive(Clone, Copy, Debug)]
pub struct Swing {
    pub lowest: u64,
    pub highest: u64,
    /// The most by which it has fallen from an earlier peak.
    pub fall: u64,
}

impl Swing {
    /// A time that starts with so many `resident` bytes.
    pub fn new(resident: u64) -> Self {
        Self { lowest: resident, highest: resident, fall: 0 }
    }

    /// This time, and then a `later` one.
    pub fn then(self, later: Self) -> Self {
        let fall = self.fall.max(later.fall).max(self.highest.saturating_sub(later.lowest));
        Self { lowest: self.lowest.min(later.lowest), highest: self.highest.max(later.highest), fall }
    }

    /// Whether it has given back most of what it took.
    pub fn is_sawtooth(self) -> bool {
        self.fall >= (4 * NOISE).max((self.highest - self.lowest) / 2)
    }
}

/// Whether resident memory has reached new heights in the later half of these `intervals`, by a fair part of so many `bytes`.
///
/// Dumps that are taken at ever later moments of a sawtooth look like a leak, but its peaks do not.
pub fn peaks_rise(intervals: &[Swing], bytes: u64) -> bool {
    let (earlier, later) = intervals.split_at(intervals.len() / 2);
    let [before, after] = [earlier, later].map(|half| half.iter().map(|swing| swing.highest).max());
    let before = before.or(later.first().map(|swing| swing.lowest));
    after.zip(before).is_some_and(|(after, before)| after >= before + bytes / 8)
}

/// Whether a place that has had these `sizes` at those `times` has kept up its pace towards their end.
pub fn keeps_pace(times: &[f64], sizes: &[u64]) -> bool {
    let last = times.len() - 1;
    let rate = |from: usize| (sizes[last] as f64 - sizes[from] as f64) / (times[last] - times[from]).max(1e-3);
    // A last dump may come just after the one before, and between two bursts.
    let recent = times.iter().rposition(|time| times[last] - time >= (times[last] - times[0]) / 5.0).unwrap_or(0);
    rate(recent) >= rate(0) / 3.0
}

#[test]
fn a_leak_is_told_from_a_cache_and_from_a_sawtooth() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (rate, full, period) = (random.u64(1..50) * NOISE, random.u64(10..130), random.u64(15..95));
        let times = [0, 50, 100, 150, 200];
        // Whether it passes for a leak, and for a sawtooth, if it has such a size in each tenth of a second.
        let judge = |size: &dyn Fn(u64) -> u64| {
            let swing =
                |pair: &[u64]| (pair[0]..=pair[1]).map(|time| Swing::new(size(time))).reduce(Swing::then).unwrap();
            let (swings, sizes) = (Vec::from_iter(times.windows(2).map(swing)), times.map(size));
            let is_leak = keeps_pace(&times.map(|time| time as f64), &sizes)
                && peaks_rise(&swings, sizes[4].abs_diff(sizes[0]).max(8));
            (is_leak, swings.into_iter().reduce(Swing::then).unwrap().is_sawtooth())
        };
        assert_eq!(judge(&|time| rate * time), (true, false), "seed {seed}");
        assert_eq!(judge(&|time| rate * (time / 30 * 30)), (true, false), "seed {seed}");
        assert_eq!(judge(&|time| rate * time.min(full)), (false, false), "seed {seed}");
        assert_eq!(judge(&|time| rate * (time % period)), (false, true), "seed {seed}");
    }
}
