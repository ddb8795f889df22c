//! The one rule by which a type is inferred: a proposal must lead all others by a margin.
//!
//! Whatever knows something of a block proposes a type with a *prior*: a vtable, a link that a struct embeds, the counts
//! of an `Rc`, the function that made it. The block's bytes add their score. Staying untyped is a proposal too.

use super::is_nearly_all;
use super::score::Score;
use crate::allocators::BlockId;
use crate::runtimes::dwarf::plan::Ty;
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::walk::Walk;

/// A proposal that is at most this far behind the best one cannot be told from it.
pub const MARGIN: Score = 2.5;

/// A type that a block may have.
#[derive(Clone, Copy, PartialEq)]
pub struct Proposal {
    pub ty: Ty,
    /// How far into the block the value starts.
    pub start: u64,
    /// What speaks for the type before the block's bytes are looked at, in the units of a score.
    pub prior: Score,
}

impl Proposal {
    /// The proposal that a block starts with a `ty`.
    pub fn new(ty: Ty, prior: Score) -> Self {
        Self { ty, start: 0, prior }
    }

    /// The same, with a prior that no bytes can outweigh.
    pub fn proved(ty: Ty) -> Self {
        Self::new(ty, Score::INFINITY)
    }
}

/// Those of the `totals` that cannot be told from the best one. There are none unless that leads staying `untyped`.
pub fn leaders<T>(mut totals: Vec<(T, Score)>, untyped: Score) -> Vec<T> {
    let best = totals.iter().map(|&(_, total)| total).fold(Score::NEG_INFINITY, Score::max);
    totals.retain(|&(_, total)| best >= untyped + MARGIN && total >= best - MARGIN);
    totals.into_iter().map(|(what, _)| what).collect()
}

/// The one of `totals` that leads all others, and staying `untyped`, by the margin.
pub fn winner<T>(totals: Vec<(T, Score)>, untyped: Score) -> Option<T> {
    <[T; 1]>::try_from(leaders(totals, untyped)).ok().map(|[only]| only)
}

/// The mean of the scores of `sample`, if nearly all of it has one.
pub fn mean_score<T>(sample: &[T], mut score: impl FnMut(&T) -> Option<Score>) -> Option<Score> {
    let (mut sum, mut possible) = (0.0, sample.len());
    for value in sample {
        match score(value) {
            Some(score) => sum += score,
            None if is_nearly_all(possible - 1, sample.len()) => possible -= 1,
            None => return None,
        }
    }
    Some(sum / possible as Score)
}

impl Walk<'_> {
    /// The one of `proposals` that `block` is.
    pub fn verdict(
        &mut self,
        proposals: impl IntoIterator<Item = Proposal>,
        block: BlockId,
        look: Look,
    ) -> Option<Proposal> {
        winner(self.totals(proposals, block, look), 0.0)
    }

    /// Those of `proposals` that `block` may be, and that cannot be told apart.
    pub fn leaders(
        &mut self,
        proposals: impl IntoIterator<Item = Proposal>,
        block: BlockId,
        look: Look,
    ) -> Vec<Proposal> {
        leaders(self.totals(proposals, block, look), 0.0)
    }

    /// Each of `proposals` that is possible for `block`, with its prior and its score added up.
    fn totals(
        &mut self,
        proposals: impl IntoIterator<Item = Proposal>,
        block: BlockId,
        look: Look,
    ) -> Vec<(Proposal, Score)> {
        let total = |proposal @ Proposal { ty, start, prior }| {
            let score = prior.is_finite().then(|| {
                let layout = self.layout(ty);
                self.score_block(&layout, block, start, look)
            });
            Some((proposal, prior + score.unwrap_or(Some(0.0))?))
        };
        proposals.into_iter().filter_map(total).collect()
    }
}

#[test]
fn a_winner_leads_its_rivals_and_staying_untyped() {
    let of = |scores: &[Score], untyped| winner((0..).zip(scores.iter().copied()).collect(), untyped);
    assert_eq!(
        [of(&[1.0, 6.0], 0.0), of(&[4.0, 6.0], 0.0), of(&[1.0, 6.0], 4.0), of(&[], 0.0)],
        [Some(1), None, None, None]
    );
    assert_eq!(of(&[Score::INFINITY, 900.0], 0.0), Some(0));
}
