//! Gives a stream of small amounts to only a few of the blocks that they belong to, and keeps every large sum right.

/// The mean bytes between two samples.
const SPACING: f64 = 4096.0;

/// Saves up amounts, and pays them out at irregular steps, so that no pattern in a heap is favoured.
#[derive(Default)]
pub struct Sampler {
    saved: f64,
    threshold: f64,
    /// The state of a linear congruential generator.
    random: u64,
}

impl Sampler {
    /// Takes the `bytes` of one block, and returns what to record for it: nothing, or a whole number of steps.
    #[inline]
    pub fn take(&mut self, bytes: f64) -> u64 {
        if bytes >= SPACING {
            return bytes as u64;
        }
        self.saved += bytes;
        let mut due = 0;
        while self.saved > self.threshold {
            self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            // One sample at a random place in each step: every byte has the same chance.
            self.saved -= SPACING;
            self.threshold = (self.random >> 11) as f64 / (1u64 << 53) as f64 * SPACING;
            due += SPACING as u64;
        }
        due
    }
}

#[test]
fn interleaved_blocks_each_get_their_share() {
    for amounts in [[8.0, 8.0], [24.0, 1000.0], [2048.0, 2048.0], [0.5, 3000.0], [100.0, 70_000.0]] {
        let (mut sampler, mut sums) = (Sampler::default(), [0; 2]);
        const ROUNDS: usize = 400_000;
        (0..2 * ROUNDS).for_each(|turn| sums[turn % 2] += sampler.take(amounts[turn % 2]));
        for (sum, amount) in sums.into_iter().zip(amounts) {
            let truth = amount * ROUNDS as f64;
            assert!((sum as f64 - truth).abs() < 4.0 * (truth * SPACING).sqrt(), "{amounts:?}: {sums:?}");
        }
    }
}
