//! Which one struct a group of blocks is, if any stands out from those that might be.

use super::groups::{Kind, Reference};
use super::layout::Layout;
use super::makers::Makers;
use super::score::{DEPTH, Score};
use super::{Judge, MOST_TRIALS, SAMPLE, is_nearly_all, sample};
use crate::allocators::BlockId;
use crate::debuginfo::{DebugInfo, Definition, Language, Usage};
use crate::runtimes::dwarf::plan::Ty;
use crate::runtimes::dwarf::walk::Walk;
use gimli::constants::{DW_TAG_array_type, DW_TAG_union_type};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

/// A mean score from which pointers alone convince. Blocks that may be a library's need twice as much.
pub(super) const STRONG: Score = 2.9;
/// The least mean score for a large group that is all of one size.
const WEAK: Score = 0.5;
/// A candidate that is at most this far behind the best one cannot be told from it by memory.
pub(super) const MARGIN: Score = 2.5;
/// One that is at most this far behind is still in the way, if the code speaks for it.
const WIDE_MARGIN: Score = 8.0;
/// What a candidate loses if the allocator would have given it a smaller block.
const LOOSE_FIT: Score = 3.0;
/// The code speaks for a candidate that shares so many functions with its holder, and so many times any other's.
const LEAST_FUNCTIONS: usize = 6;
const LEAD: usize = 3;
/// Among more of the user's types than this, one may fit weakly by chance.
const FEW_CANDIDATES: usize = 8;
const SMALL_SAMPLE: usize = 4;
/// A group may take so many scores for each of its blocks. Those that need more share one budget, the largest first.
/// So the cost grows with the heap, and not with the number of fields times that of structs.
const SCORES_PER_BLOCK: usize = 256;
const SCORES_FOR_SMALL_GROUPS: usize = 6_000_000;
/// Comparing a candidate with its rivals costs as much as so many scores.
const SCORES_PER_RIVAL: usize = 4;
/// How far apart two sizes of small blocks are.
const NEXT_SIZE: u64 = 16;
/// A struct that has its string behind it is at most this large.
const LARGEST_HEADER: u64 = 256;

/// The sizes that a candidate may have, and the room for one that has a flexible array.
type Sizes = (Vec<RangeInclusive<u64>>, Option<u64>);

/// What is known of the program's structs, whatever the group.
#[derive(Default)]
pub struct Candidates<'a> {
    /// The lists that have been needed.
    lists: FxHashMap<Sizes, Rc<[Rc<Layout<'a>>]>>,
    /// How many scores have been worked out for groups that are small beside their number of candidates.
    spent: usize,
    /// The structs that end in a flexible array, with their sizes.
    with_tails: Option<Vec<(Ty, u64)>>,
    /// The sizes that blocks have.
    block_sizes: Option<BTreeSet<u64>>,
}

/// A candidate that nearly all of a sample can be, and its mean score.
pub(super) struct Scored<'a> {
    pub layout: Rc<Layout<'a>>,
    pub mean: Score,
}

/// The mean of the scores of `sample`, if nearly all of it has one.
pub(super) fn mean_score<T>(sample: &[T], mut score: impl FnMut(&T) -> Option<Score>) -> Option<Score> {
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

/// Whether a program may allocate a `definition` and pass it on as a `void *`. Reserved names are a library's insides.
pub(super) fn is_candidate(info: &DebugInfo, definition: &Definition) -> bool {
    let language = info.language(definition.die);
    let is_reserved = language == Language::Cpp
        && definition.name.starts_with('_')
        && !definition.name[1..].starts_with(char::is_lowercase);
    language != Language::Rust && definition.size > 0 && !is_reserved
}

fn is_users(walk: &Walk, layout: &Layout) -> bool {
    walk.plans.info.entry(walk.plans.die(layout.ty)).is_some_and(|entry| walk.plans.info.is_users(&entry))
}

/// Whether the pointers in a `sample` of so many blocks of one `kind` are enough for a `winner`.
fn is_strong(winner: &Scored, kind: Kind, sample: usize, has_few_rivals: bool) -> bool {
    // Among many structs, one will fit a single block by chance, above all one that may have any size.
    let may_be_chance = sample < SMALL_SAMPLE && !has_few_rivals;
    let is_doubtful = may_be_chance || kind.origin.reference != Reference::Void;
    winner.layout.has_pointers()
        && !(may_be_chance && winner.layout.tail.is_some())
        && winner.mean >= if is_doubtful { 2.0 * STRONG } else { STRONG }
}

impl<'a> Judge<'a> {
    /// The struct that `blocks`, which are of one `kind`, are. If none stands out, the error has those that they may be.
    ///
    /// Blocks that were picked from a group for looking alike come with the types that fit the `whole` group. Those stay
    /// in the way of any other, and weak evidence does not count.
    pub(super) fn verdict(
        &mut self,
        walk: &mut Walk<'a>,
        kind: Kind,
        blocks: &[BlockId],
        whole: Option<&[Ty]>,
    ) -> Result<Ty, Vec<Ty>> {
        let sample = Some(sample(blocks)).filter(|_| self.trials <= MOST_TRIALS).ok_or(Vec::new())?;
        let candidates = self.candidates(walk, kind, sample[0]);
        let scores = candidates.len() * (sample.len() + SCORES_PER_RIVAL);
        if scores > SCORES_PER_BLOCK * blocks.len() {
            self.candidates.spent += scores;
            if self.candidates.spent > SCORES_FOR_SMALL_GROUPS {
                return Err(Vec::new());
            }
        }
        let mut scored = Vec::new();
        for layout in &*candidates {
            let mean = mean_score(&sample, |&block| self.score_block(walk, layout, block, kind.start(), DEPTH));
            let loss = if sample.len() > 1 && self.is_loose(walk, layout, kind) { LOOSE_FIT } else { 0.0 };
            scored.extend(mean.map(|mean| Scored { layout: layout.clone(), mean: mean - loss }));
        }
        scored.sort_by(|a, b| b.mean.total_cmp(&a.mean));
        let best = scored.first().filter(|best| best.mean >= WEAK).ok_or(Vec::new())?.mean;
        // A struct with a flexible array is a candidate at any size, so it needs evidence of its own to be in the way.
        let has_only_room = |candidate: &Scored| candidate.layout.tail.is_some() && candidate.mean < WEAK;
        scored.retain(|candidate| candidate.mean >= best - WIDE_MARGIN && !has_only_room(candidate));
        let close = best - MARGIN.max(best / 8.0);

        let known = self.found.get(&kind.origin).map_or(&[][..], |known| known);
        let is_known = |candidate: &&Scored| candidate.mean >= close.max(WEAK) && known.contains(&candidate.layout.ty);
        let again = scored.iter().find(is_known);
        let level = Vec::from_iter(scored.iter().filter(|candidate| candidate.mean >= close.max(WEAK)));
        let made = self.makers.get_or_insert_with(|| Makers::new(walk)).choice(walk, blocks, &level);
        if let Some(chosen) = made.or(again) {
            return Ok(chosen.layout.ty);
        }
        let is_level = |it: &Scored| it.mean >= close || whole.is_some_and(|whole| whole.contains(&it.layout.ty));
        let verdict = self.winner(walk, kind, &scored, is_level).filter(|winner| {
            let has_few_rivals = candidates.iter().filter(|layout| is_users(walk, layout)).count() <= FEW_CANDIDATES;
            is_strong(winner, kind, sample.len(), has_few_rivals)
                || whole.is_none() && self.is_enough(walk, winner, kind, blocks.len(), has_few_rivals)
        });
        log_verdict(walk, kind, blocks.len(), verdict, &scored);
        let fitting = scored.iter().filter(|candidate| candidate.mean >= WEAK).map(|candidate| candidate.layout.ty);
        verdict.map(|winner| winner.layout.ty).ok_or_else(|| fitting.collect())
    }

    /// The one of `scored` that stands out, by memory or by the code. Memory cannot tell apart those that `is_level`.
    fn winner<'s>(
        &self,
        walk: &Walk<'a>,
        kind: Kind,
        scored: &'s [Scored<'a>],
        is_level: impl Fn(&Scored) -> bool,
    ) -> Option<&'s Scored<'a>> {
        if let [only] = scored {
            return Some(only);
        }
        let is_pointed_to = |candidate: &&Scored| {
            self.usage(walk).is_none_or(|usage| usage.is_pointed_to(candidate.layout.record_name))
        };
        let rivals = scored.iter().filter(is_pointed_to);
        let mut rivals =
            Vec::from_iter(rivals.map(|candidate| (self.shared_functions(walk, kind, candidate), candidate)));
        rivals.sort_by_key(|&(shared, _)| Reverse(shared));
        match rivals[..] {
            [(most, favoured), (next, _), ..] if most >= LEAST_FUNCTIONS.max(next * LEAD) => {
                let (name, mean) = (&favoured.layout.name, favoured.mean);
                log::debug!("{most} functions speak for {name}, whose score is {mean:.1}; {next} for any other");
                rivals = vec![(most, favoured)]
            }
            _ => {}
        }
        rivals.retain(|(_, candidate)| is_level(candidate));
        <[_; 1]>::try_from(rivals).ok().map(|[(_, only)]| only)
    }

    /// Whether a `winner` without strong evidence may stand for all the `count` blocks of one `kind`.
    fn is_enough(&self, walk: &Walk<'a>, winner: &Scored, kind: Kind, count: usize, has_few_rivals: bool) -> bool {
        let weight = winner.mean * (count.min(SAMPLE) as Score).sqrt();
        let is_typical = self.is_one_size(kind, count) || winner.mean >= STRONG || winner.layout.tail.is_some();
        kind.origin.reference == Reference::Void
            && winner.mean >= WEAK
            && weight >= STRONG
            && is_users(walk, &winner.layout)
            && (is_typical && has_few_rivals || self.shared_functions(walk, kind, winner) >= LEAST_FUNCTIONS)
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

    /// The structs that a block of this `kind`, such as `example`, has the size for.
    fn candidates(&mut self, walk: &mut Walk<'a>, kind: Kind, example: BlockId) -> Rc<[Rc<Layout<'a>>]> {
        let (info, blocks) = (walk.plans.info, walk.program.blocks);
        let (least, most) = blocks.requested_sizes(example).into_inner();
        let (start, room) = (blocks.range(example).start + kind.start(), most.saturating_sub(kind.start()));
        let mut sizes = vec![least.saturating_sub(kind.start())..=room];
        walk.program.memory.for_each_word(start..start + room.min(LARGEST_HEADER), |address, word| {
            if (address + 8..start + room.min(LARGEST_HEADER)).contains(&word) {
                sizes.push((word - start).saturating_sub(15).max(address + 8 - start)..=word - start);
            }
        });
        // A struct with a flexible array fits any size, so it would be taken for too many of a library's blocks.
        let key = (sizes, (kind.origin.reference == Reference::Void).then_some(room));
        if let Some(list) = self.candidates.lists.get(&key) {
            return list.clone();
        }
        let sized = (key.0.iter().cloned())
            .flat_map(|sizes| info.index.sized(sizes))
            .filter(|definition| is_candidate(info, definition));
        let is_struct =
            |definition: &&Definition| info.resolve(definition.die).is_some_and(|entry| entry.tag != DW_TAG_union_type);
        let mut types: Vec<Ty> = sized.filter(is_struct).map(|definition| walk.plans.ty(definition.die)).collect();
        let with_tails = self.candidates.with_tails.get_or_insert_with(|| with_tails(walk));
        types.extend(with_tails.iter().filter(|&&(_, size)| Some(size) <= key.1).map(|&(ty, _)| ty));
        types.sort_unstable_by_key(|ty| ty.0);
        types.dedup();
        // An object with a vtable says what it is, and has been named already.
        let list =
            types.into_iter().map(|ty| self.layouts.of(walk, ty)).filter(|layout| !layout.is_polymorphic).collect();
        self.candidates.lists.entry(key).or_insert(list).clone()
    }

    /// Whether the allocator has a smaller size of block than that of `kind` in which a struct would have fitted.
    fn is_loose(&mut self, walk: &Walk, layout: &Layout, kind: Kind) -> bool {
        let blocks = walk.program.blocks;
        let sizes = self.candidates.block_sizes.get_or_insert_with(|| {
            let whole = blocks.ids().filter(|&block| blocks.allocator(block).is_some());
            whole.map(|block| blocks.size(block)).collect::<rustc_hash::FxHashSet<_>>().into_iter().collect()
        });
        let request = kind.start() + layout.size;
        let is_rounded = request < kind.size && kind.size - request <= (kind.size / 4).max(31);
        is_rounded && layout.tail.is_none() && sizes.range(request..kind.size).next().is_some()
    }
}

/// The structs whose last member is an array of no length, or of one element.
fn with_tails(walk: &mut Walk) -> Vec<(Ty, u64)> {
    let info = walk.plans.info;
    let has_tail = |definition: &&Definition| {
        let last = info.resolve(definition.die).and_then(|record| info.resolve(info.members(&record).pop()?.type_die));
        last.is_some_and(|last| last.tag == DW_TAG_array_type && info.length_of(&last).is_none_or(|length| length <= 1))
    };
    let plain = info
        .index
        .definitions
        .iter()
        .filter(|definition| is_candidate(info, definition) && !definition.name.contains('<'));
    plain.filter(has_tail).map(|definition| (walk.plans.ty(definition.die), definition.size)).collect()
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
