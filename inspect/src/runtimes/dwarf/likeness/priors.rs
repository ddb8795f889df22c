//! What speaks for each struct that a group of blocks may be, beside their bytes; and for leaving them untyped.

use super::groups::{Kind, Reference};
use super::layout::Layout;
use super::makers::Makers;
use super::score::Score;
use super::verdict::{MARGIN, mean_score, winner};
use super::{Judge, MOST_TRIALS, SAMPLE, sample};
use crate::allocators::BlockId;
use crate::debuginfo::Usage;
use crate::runtimes::dwarf::plan::Ty;
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::walk::Walk;
use std::rc::Rc;

/// The prior of a struct to which the function that made the blocks has a pointer.
const MADE_AS: Score = 6.0 * MARGIN;
/// That of a struct which has been found behind the same field.
const FOUND_BEFORE: Score = 4.0 * MARGIN;
/// That of the one struct which the code handles together with the blocks' holder.
const HANDLED_WITH_HOLDER: Score = 2.0 * MARGIN;
/// That of a struct to which no code has a pointer, if there is code for a rival.
const NEVER_POINTED_TO: Score = -4.0 * MARGIN;
/// What a struct loses if the allocator would have given it a smaller block.
const LOOSE_FIT: Score = 3.0;

/// A mean score from which pointers alone convince. Blocks that may be a library's need twice as much.
pub(super) const STRONG: Score = 2.9;
/// The least mean score that says anything for a struct.
const WEAK: Score = 0.5;
/// The leaves of a struct are not independent, so from this score on it is their ratio that tells two structs apart.
const SATURATION: Score = 8.0 * MARGIN;
/// The code speaks for a struct that shares so many functions with its holder, and so many times any other's.
const LEAST_FUNCTIONS: usize = 6;
const LEAD: usize = 3;
/// Among more of the user's types than this, one may fit weakly by chance.
const FEW_CANDIDATES: usize = 8;
const SMALL_SAMPLE: usize = 4;
/// A group may take so many scores for each of its blocks. Those that need more share one budget, the largest first.
/// So the cost grows with the heap, and not with the number of fields times that of structs.
const SCORES_PER_BLOCK: usize = 256;
const SCORES_FOR_SMALL_GROUPS: usize = 6_000_000;
/// Working out the prior of a struct costs as much as so many scores.
const SCORES_PER_PRIOR: usize = 4;
/// How far apart two sizes of small blocks are.
const NEXT_SIZE: u64 = 16;

/// A struct that nearly all of a sample can be, and its mean score.
pub(super) struct Scored<'a> {
    pub layout: Rc<Layout<'a>>,
    pub mean: Score,
}

/// Some blocks that are judged together.
#[derive(Clone, Copy)]
pub(super) struct Group<'g> {
    pub kind: Kind,
    pub blocks: &'g [BlockId],
    /// If they were picked from a larger group for looking alike, the types that fit all of that.
    pub whole: Option<&'g [Ty]>,
}

/// `score`, damped so that above [`SATURATION`] it grows about as its logarithm does.
fn damped(score: Score) -> Score {
    if score > SATURATION { SATURATION + (score - SATURATION) / (score / SATURATION).sqrt() } else { score }
}

fn is_users(walk: &Walk, layout: &Layout) -> bool {
    walk.plans.info.entry(walk.plans.die(layout.ty)).is_some_and(|entry| walk.plans.info.is_users(&entry))
}

impl<'a> Judge<'a> {
    /// The struct that the blocks of `group` are. If none stands out, the error has those that they may be.
    pub(super) fn verdict(&mut self, walk: &mut Walk<'a>, group: Group) -> Result<Ty, Vec<Ty>> {
        let candidates = self.candidates(walk, group.kind, group.blocks[0]);
        let scored = self.score_all(walk, group, &candidates);
        scored.first().filter(|best| best.mean >= WEAK).ok_or(Vec::new())?;
        let totals = Vec::from_iter(
            scored.iter().zip(self.priors(walk, group, &scored)).map(|(it, prior)| (it, it.mean + prior)),
        );
        let best = totals.iter().max_by(|a, b| a.1.total_cmp(&b.1)).ok_or(Vec::new())?.0;
        let has_few_rivals = candidates.iter().filter(|layout| is_users(walk, layout)).count() <= FEW_CANDIDATES;
        let verdict = winner(totals, self.prior_of_untyped(walk, group, best, has_few_rivals));
        let verdict = verdict.filter(|winner| winner.mean >= WEAK);
        log_verdict(walk, group.kind, group.blocks.len(), verdict, &scored);
        let fitting = scored.iter().filter(|candidate| candidate.mean >= WEAK).map(|candidate| candidate.layout.ty);
        verdict.map(|winner| winner.layout.ty).ok_or_else(|| fitting.collect())
    }

    /// Those of `candidates` that a sample of `group` may be, the best first. There are none once the budget is spent.
    fn score_all(
        &mut self,
        walk: &mut Walk<'a>,
        Group { kind, blocks, .. }: Group,
        candidates: &[Rc<Layout<'a>>],
    ) -> Vec<Scored<'a>> {
        let (sample, mut scored) = (sample(blocks), Vec::new());
        let cost = candidates.len() * (sample.len() + SCORES_PER_PRIOR);
        let is_small = cost > SCORES_PER_BLOCK * blocks.len();
        self.candidates.spent += if is_small { cost } else { 0 };
        if self.trials > MOST_TRIALS || is_small && self.candidates.spent > SCORES_FOR_SMALL_GROUPS {
            return scored;
        }
        for layout in candidates {
            let mean = mean_score(&sample, |&block| {
                self.trials += 1;
                walk.score_block(layout, block, kind.start(), Look::FAR)
            });
            let loss = if sample.len() > 1 && self.is_loose(walk, layout, kind) { LOOSE_FIT } else { 0.0 };
            scored.extend(mean.map(|mean| Scored { layout: layout.clone(), mean: damped(mean - loss) }));
        }
        scored.sort_by(|a, b| b.mean.total_cmp(&a.mean));
        let least = scored.first().map_or(0.0, |best| best.mean - HANDLED_WITH_HOLDER - MARGIN);
        // A struct with a flexible array is a candidate at any size, so it needs evidence of its own to be in the way.
        scored.retain(|it| it.mean >= least && (it.layout.tail.is_none() || it.mean >= WEAK));
        scored
    }

    /// The prior of each of `scored`, which has the best first.
    fn priors(&mut self, walk: &Walk<'a>, group: Group, scored: &[Scored<'a>]) -> Vec<Score> {
        let best = scored[0].mean;
        // A maker, or an earlier verdict, chooses only among the structs that the bytes cannot tell apart.
        let level = Vec::from_iter(scored.iter().filter(|it| it.mean >= (best - MARGIN).max(WEAK)));
        let made = self.makers.get_or_insert_with(|| Makers::new(walk)).choice(walk, group.blocks, &level);
        let known = self.found.get(&group.kind.origin).map_or(&[][..], |known| known);
        let again = level.iter().copied().find(|it| known.contains(&it.layout.ty));
        // Reading all functions takes time, and only helps to choose among several.
        let usage = (scored.len() > 1).then(|| self.usage(walk)).flatten();
        let is_pointed_to = |it: &Scored| usage.is_some_and(|usage| usage.is_pointed_to(it.layout.record_name));
        let rivals = Vec::from_iter(scored.iter().filter(|it| is_pointed_to(it)));
        let handled = self.handled_with_holder(walk, group.kind, &rivals);
        let prior = |it: &Scored| {
            let is = |chosen: Option<&Scored>| chosen.is_some_and(|chosen| chosen.layout.ty == it.layout.ty);
            let reasons = [
                (is(made), MADE_AS),
                (is(again), FOUND_BEFORE),
                (is(handled), HANDLED_WITH_HOLDER),
                (!rivals.is_empty() && !is_pointed_to(it), NEVER_POINTED_TO),
                // What fits the whole group stays in the way of what fits only some blocks of it.
                (group.whole.is_some_and(|whole| whole.contains(&it.layout.ty)), best - it.mean),
            ];
            reasons.into_iter().filter(|&(holds, _)| holds).map(|(_, prior)| prior).sum()
        };
        scored.iter().map(prior).collect()
    }

    /// The prior of leaving `group` untyped, where `best` is the likeliest struct.
    fn prior_of_untyped(&self, walk: &Walk<'a>, group: Group, best: &Scored, has_few_rivals: bool) -> Score {
        let (kind, count, has_tail) = (group.kind, group.blocks.len(), best.layout.tail.is_some());
        // Among many structs, one will fit a single block by chance, above all one that may have any size.
        let may_be_chance = count < SMALL_SAMPLE && !has_few_rivals;
        let is_behind_void = kind.origin.reference == Reference::Void;
        let usual = match () {
            () if !best.layout.has_pointers() || may_be_chance && has_tail => best.mean,
            () if may_be_chance || !is_behind_void => 2.0 * STRONG - MARGIN,
            () => STRONG - MARGIN,
        };
        // A weak score adds up over many blocks, if the user's `void *` is expected to lead to such a struct.
        let over_many = STRONG / (count.min(SAMPLE) as Score).sqrt() - MARGIN;
        let is_typical = self.is_one_size(kind, count) || best.mean >= STRONG || has_tail;
        let is_expected = || is_typical && has_few_rivals || self.shared_functions(walk, kind, best) >= LEAST_FUNCTIONS;
        let adds_up = best.mean < usual + MARGIN && is_behind_void && group.whole.is_none();
        if adds_up && is_users(walk, &best.layout) && is_expected() { usual.min(over_many) } else { usual }
    }

    /// The one of `rivals` that far more functions than any other have a pointer to, beside one to the holder of `kind`.
    fn handled_with_holder<'s>(
        &self,
        walk: &Walk<'a>,
        kind: Kind,
        rivals: &[&'s Scored<'a>],
    ) -> Option<&'s Scored<'a>> {
        let mut counts = Vec::from_iter(rivals.iter().map(|&it| (self.shared_functions(walk, kind, it), it)));
        counts.sort_by_key(|&(shared, _)| std::cmp::Reverse(shared));
        let [(most, favoured), (next, _), ..] = counts[..] else { return None };
        (most >= LEAST_FUNCTIONS.max(next * LEAD)).then_some(favoured)
    }

    fn usage(&self, walk: &Walk<'a>) -> Option<&Usage<'a>> {
        self.usage.get_or_init(|| Usage::read(walk.plans.info)).as_ref()
    }

    /// How many functions have pointers both to a `candidate` and to the struct that holds the blocks of `kind`.
    fn shared_functions(&self, walk: &Walk<'a>, kind: Kind, candidate: &Scored) -> usize {
        let Some(holder) = walk.names.named(kind.origin.holder) else { return 0 };
        let records = [candidate.layout.ty, holder.ty].map(|ty| walk.plans.die(ty));
        self.usage(walk).map_or(0, |usage| usage.functions_with_both(walk.plans.info, records))
    }

    /// Whether the `count` blocks of one `kind` far outnumber those of the sizes next to theirs, as a struct's do.
    fn is_one_size(&self, kind: Kind, count: usize) -> bool {
        let near = kind.size.saturating_sub(NEXT_SIZE)..=kind.size + NEXT_SIZE;
        let mut sizes = self.sizes.get(&kind.origin).into_iter().flat_map(|sizes| sizes.range(near.clone()));
        sizes.all(|(&size, &others)| size == kind.size || others * LEAD <= count)
    }
}

fn log_verdict(walk: &Walk, kind: Kind, count: usize, verdict: Option<&Scored>, scored: &[Scored]) {
    let level = if count >= SAMPLE { log::Level::Info } else { log::Level::Debug };
    if log::log_enabled!(level) {
        let place = match kind.origin.reference {
            Reference::None => "that nothing typed leads to".into(),
            _ => format!("at {}{}", walk.graph.type_name(kind.origin.holder), walk.plans.paths.text(kind.origin.path)),
        };
        let verdict =
            verdict.map_or("stay untyped".into(), |winner| format!("are inferred to be {}", winner.layout.name));
        let scores = Vec::from_iter(scored.iter().take(4).map(|each| format!("{} {:.1}", each.layout.name, each.mean)));
        log::log!(level, "{count} blocks of {} bytes {place} {verdict}; best scores: {}", kind.size, scores.join(", "));
    }
}
