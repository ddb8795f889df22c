//! Which member of a union is in use, when no enum says so. Values that have equal tags are judged together.

use super::score::Score;
use super::verdict::{MARGIN, mean_score, winner};
use super::{Judge, SAMPLE, sample};
use crate::runtimes::dwarf::plan::{Ty, Union, read_tags};
use crate::runtimes::dwarf::tracers::{self, Look};
use crate::runtimes::dwarf::walk::{Site, Trust, Walk};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// One of a union's members is surely in use, so their scores weigh this much more than those of guessed types.
const WEIGHT: Score = MARGIN;

/// A union's type, and the values of the tags beside it.
type Key = (Ty, [u64; 2]);

/// The values of unions that wait to be judged.
pub type Unions<'a> = IndexMap<Key, Values<'a>, FxBuildHasher>;

/// The position of the member that a whole sample of values has had in use.
pub type Chosen = FxHashMap<Key, usize>;

/// Some values of one union: where each is, and the bytes of all.
pub struct Values<'a> {
    union: &'a Union<'a>,
    sites: Vec<Site>,
    bytes: Vec<u8>,
}

impl<'a> Walk<'a> {
    /// Keeps the `union` at `offset` in `value` for later, if it points into the heap.
    pub fn choose_member(&mut self, union: &'a Union<'a>, offset: u64, value: &[u8], site: Site) {
        let bytes = &value[offset as usize..][..union.size as usize];
        let mut words = (0..union.size).step_by(self.word_size() as usize).map(|at| self.word(bytes, at));
        if words.any(|word| self.program.guessed(word).is_some()) {
            let values = self.inference.undecided.unions.entry((union.ty, read_tags(union.tags, value, offset)));
            let values = values.or_insert_with(|| Values { union, sites: Vec::new(), bytes: Vec::new() });
            values.sites.push(site);
            values.bytes.extend_from_slice(bytes);
        }
    }
}

impl<'a> Judge<'a> {
    /// Scans all the unions that wait, and those that they lead to.
    pub(super) fn choose_members(&mut self, walk: &mut Walk<'a>) {
        while let Some((key, Values { union, sites, bytes })) = walk.inference.undecided.unions.shift_remove_index(0) {
            let values = Vec::from_iter(bytes.chunks_exact(union.size as usize));
            let known = self.chosen_members.get(&key).copied().filter(|_| values.len() < SAMPLE);
            let common = known.or_else(|| best_member(walk, union, &sample(&values)));
            if let Some(member) = common.filter(|_| values.len() >= SAMPLE) {
                self.chosen_members.insert(key, member);
            }
            for (value, site) in values.into_iter().zip(sites) {
                // Without a tag, each value may have another member in use.
                let common = common.filter(|&member| {
                    let layout = walk.layout(union.members[member].ty);
                    union.tags[0].is_some() && walk.score_value(&layout, value, Look::NEAR).is_some()
                });
                match common.or_else(|| best_member(walk, union, &[value])) {
                    Some(member) => {
                        let site = Site { trust: site.trust.max(Trust::Doubtful), ..site };
                        walk.inferring(|walk| walk.scan(union.members[member].steps, value, site));
                    }
                    None => tracers::follow_untyped(walk, value, union.ty, site),
                }
            }
            walk.run();
        }
    }
}

/// The position of the member of `union` that all of `values` look most like, if one stands out.
fn best_member<'a>(walk: &mut Walk<'a>, union: &Union<'a>, values: &[&[u8]]) -> Option<usize> {
    let mut scores = Vec::new();
    for (position, member) in union.members.iter().enumerate() {
        let layout = walk.layout(member.ty);
        scores.extend(
            mean_score(values, |value| walk.score_value(&layout, value, Look::FAR))
                .map(|mean| (position, mean * WEIGHT)),
        );
    }
    winner(scores, 0.0)
}
