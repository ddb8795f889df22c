//! Where a heap grew: the piles that have gained the most, weighed by their gains.

use super::comparison::{Comparison, change};
use super::sites::SiteChanges;
use crate::analysis::finding_kind::FindingKind;
use crate::analysis::paths::{CrossReference, Path, PathId, Paths, Role};
use crate::analysis::piles::{MANY, Pile, Scales, Weight};
use crate::evidence::{Evidence, Remark};
use crate::name_key::NameKey;
use crate::sentence::Sentence;
use crate::summary::runtime_heap;
use crate::summary::sites::{GrowsAt, Site, shares};
use crate::summary::wording::Wording;
use crate::words;
use std::cmp::Reverse;

/// A place must have this share of all growth, in percent, to be named.
pub const MIN_PERCENT: u64 = 3;
/// Resident memory changes by this much in a program that does nothing new.
pub const NOISE: u64 = 1 << 20;

/// One place where a program's memory grew. It is displayed as a sentence of at most 200 characters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Growth {
    /// The place: a root or a type, and the fields that lead on from it.
    pub path: String,
    /// By how many bytes it grew. Bytes that came from another place do not count.
    pub bytes: u64,
    /// Where the new bytes were allocated, largest first. It is empty if none was sampled.
    pub sites: Vec<Site>,
    /// The chain that leads to the new objects, and how firm the claim about their holder is.
    pub evidence: Evidence,
    /// The stack that adds to the place, or else the one that has made most of what is new there, if either is known.
    pub grows_at: Option<GrowsAt>,
    /// The paths of the last dump from the objects that are added up to their root. It is empty if the growth is no one pile.
    #[cfg_attr(not(captures), allow(dead_code, reason = "only a watch reads it"))]
    pub(crate) ancestry: Vec<PathId>,
    /// The path of the objects that have grown, unless the place has none.
    pub(crate) objects: Option<NameKey>,
    /// Whether the place is among the mappings of a runtime's own heap.
    pub(super) is_mapped: bool,
    /// The kind of memory that grew, if it is not the heap.
    pub(crate) kind: Option<FindingKind>,
    /// The place's bytes in each of the dumps.
    pub(crate) history: Vec<u64>,
    /// The sentence after its amount: `held by SESSIONS → [values]: 2,000 more Session, mostly in .inbox`.
    pub(super) predicate: Sentence,
}

impl Growth {
    /// Writes the sentence, with `amount` as its first words.
    pub(super) fn write(&self, out: &mut std::fmt::Formatter<'_>, amount: &str) -> std::fmt::Result {
        out.write_str(&words::printable(&self.predicate.text(amount)))
    }
}

impl std::fmt::Display for Growth {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.write(out, &format!("+{} ", words::bytes(self.bytes)))
    }
}

/// The places in the heap that grew from the first dump of `comparison` to the last, largest first. None is below another.
///
/// There is at least one if the heap has grown by more than its garbage.
pub fn find(comparison: &Comparison, sites: &SiteChanges) -> Vec<Growth> {
    let (paths, weights) = (&comparison.paths, weigh(comparison));
    let scales = Scales { paths, weights: &weights, is_change: true };
    // Garbage comes and goes with each collection.
    let live = || paths.tops().iter().filter(|&&top| paths[top].kind.role != Role::Garbage);
    let (gross, net) =
        (live().map(|&top| scales[top].gross).sum::<u64>(), live().map(|&top| scales[top].bytes).sum::<i64>());
    let least = (gross / 100 * MIN_PERCENT).max(1);
    let mut piles = scales.piles(paths.tops(), least);
    let leak = paths.top_with(Role::Leaked).and_then(|top| scales.unreachable(top));
    piles.extend(leak.filter(|leak| leak.bytes >= least as i64));
    let mut found = Vec::from_iter(piles.iter().map(|pile| {
        let rerouted = multiplied_references(comparison, &scales, pile).map(|references| reroute(&scales, references));
        let scales =
            rerouted.as_ref().map_or(Scales { ..scales }, |(paths, weights)| Scales { paths, weights, ..scales });
        let wording = Wording::new(&scales, pile);
        describe(comparison, sites, &wording.measured().extent(paths), &wording, wording.predicate(), true)
    }));
    let unexplained = net - piles.iter().map(|pile| pile.bytes).sum::<i64>();
    if let Some(pile) = scales.scattered(&piles, 0).filter(|pile| pile.bytes > 0 && 2 * unexplained > net.max(0)) {
        let (most, count) = (scales.pile(vec![pile.head()]), pile.paths.iter().map(|&id| scales[id].count).sum());
        let wording = Wording::new(&scales, &most);
        let growth = describe(comparison, sites, &pile.extent(paths), &wording, wording.scattered(count), false);
        found.push(Growth { evidence: Evidence { basis: None, ..growth.evidence.clone() }, ..growth });
    }
    found.sort_by_key(|growth| Reverse(growth.bytes));
    found
}

/// The bytes that the path `id` has gained by touching blocks that were there already, if that is more than noise.
fn touched(comparison: &Comparison, id: PathId) -> i64 {
    let [old, new] = comparison.ends(id);
    let gain = change(&[old, new].map(|it| it.bytes - it.untouched)) - change(&[old.bytes, new.bytes]).max(0);
    if gain >= NOISE as i64 { gain } else { 0 }
}

/// What each path has gained from the first dump of `comparison` to the last.
fn weigh(comparison: &Comparison) -> Vec<Weight> {
    let paths = &comparison.paths;
    let gains = paths.sums(|id, _| change(&comparison.ends(id).map(|it| it.bytes)) + touched(comparison, id));
    let weight = |(id, path): (PathId, &Path)| {
        let ([old, new], bytes) = (comparison.ends(id).map(|it| it.count), gains[id.index()]);
        // The average leaves out the largest object. One session that grows is no reason to blame those that come and go.
        let largest = if path.is_linked { 0 } else { path.own.largest };
        let average = path.bytes.saturating_sub(largest) as f64 / (new as f64 - f64::from(largest > 0));
        let has_multiplied = old > 0 && new >= old + 2 && (new - old) as f64 * average >= bytes as f64 / 2.0;
        let is_spread = has_multiplied || old == 0 && Weight::of(path, 0).is_spread;
        Weight { bytes, gross: 0, count: change(&[old, new]), has_multiplied, is_spread }
    };
    let mut weights = Vec::from_iter(paths.iter().map(weight));
    for (id, path) in paths.iter().rev() {
        let gross = weights[id.index()].gross.max(weights[id.index()].bytes.max(0) as u64);
        weights[id.index()].gross = gross;
        path.parent.inspect(|parent| weights[parent.index()].gross += gross);
    }
    // One object may lead to much that it does not retain. New objects explain only a gain that several of them lead to.
    let scales = Scales { paths, weights: &weights, is_change: true };
    let is_beside_gain = |&id: &PathId| {
        let mut below = scales.heaviest_below(id, scales[id].gross / 2 + 1);
        scales[id].has_multiplied && below.any(|it| paths[it].own.holders < MANY.min(scales[id].count as u64))
    };
    for id in Vec::from_iter(paths.iter().map(|(id, _)| id).filter(is_beside_gain)) {
        weights[id.index()] = Weight { has_multiplied: false, is_spread: false, ..weights[id.index()] };
    }
    weights
}

/// The references to the members of `pile` that have multiplied with them, if those from its own parent have not.
fn multiplied_references<'a>(comparison: &'a Comparison, scales: &Scales, pile: &Pile) -> Option<&'a CrossReference> {
    let (paths, head, first, ids) = (&comparison.paths, pile.head(), &comparison.dumps[0].paths, &comparison.ids[0]);
    let has_multiplied = |old: u64, new: u64| 2 * change(&[old, new]) >= scales[head].count;
    let entries = first.iter().filter(|(id, _)| ids[id.index()] == head).map(|(_, path)| path.own.entries).sum();
    let is_many = scales[head].count >= MANY as i64;
    if !is_many || has_multiplied(entries, paths[head].own.entries) || paths.root_of(head).is_unreachable() {
        return None;
    }
    let earlier = |now: &CrossReference| {
        let is_same = |it: &&CrossReference| {
            (ids[it.source.index()], ids[it.target.index()], &it.step.name) == (now.source, head, &now.step.name)
        };
        first.cross_references.iter().filter(is_same).map(|it| it.count).sum()
    };
    let is_inside = paths.below(pile.paths.iter().copied());
    // The links between peers multiply with them, whoever holds them.
    let is_outside = |source: PathId| !is_inside[source.index()] && paths[source].kind.name != paths[head].kind.name;
    let others = paths.cross_references.iter().filter(|it| it.target == head && is_outside(it.source));
    others.filter(|it| has_multiplied(earlier(it), it.count)).max_by_key(|it| it.count)
}

/// The paths and the weights of `scales`, with the target of `references` and its gain below their source.
fn reroute(scales: &Scales, references: &CrossReference) -> (Paths, Vec<Weight>) {
    let (paths, mut weights) = (scales.paths.rerouted(references), scales.weights.to_vec());
    for (paths, sign) in [(scales.paths, -1), (&paths, 1)] {
        let above = paths.ancestry(references.target).skip(1);
        above.for_each(|id| weights[id.index()].bytes += sign * scales[references.target].bytes);
    }
    (paths, weights)
}

/// The growth of the paths for which `is_inside` is set, which is said by `predicate`. They need not be one pile.
fn describe(
    comparison: &Comparison,
    sites: &SiteChanges,
    is_inside: &[bool],
    wording: &Wording,
    predicate: Sentence,
    is_one_pile: bool,
) -> Growth {
    let inside = || comparison.paths.iter().map(|(id, _)| id).filter(|id| is_inside[id.index()]);
    let sums = |amounts: &Vec<super::comparison::Amount>| {
        inside()
            .map(|id| amounts[id.index()])
            .fold((0, 0), |(bytes, resident), it| (bytes + it.bytes, resident + it.bytes - it.untouched))
    };
    let (sizes, resident): (Vec<u64>, Vec<u64>) = comparison.amounts.iter().map(sums).unzip();
    let (allocated, in_ram) = (change(&sizes).max(0) as u64, change(&resident).max(0) as u64);
    let makers = sites.makers(|id| is_inside[id.index()], allocated);
    let predicate = predicate.origin(shares::origin(&makers.sites, allocated));
    let (bytes, history, predicate) = if in_ram >= allocated + NOISE {
        (in_ram, resident, predicate.caveat("; more of its blocks has been touched"))
    } else if allocated.saturating_sub(in_ram) >= NOISE.max(allocated / 4) {
        (
            in_ram,
            resident,
            predicate.remark().words(format!("; {} more is not resident", words::bytes(allocated - in_ram))),
        )
    } else {
        (allocated, sizes, predicate)
    };
    let (last, own_ids) = (comparison.dumps[comparison.dumps.len() - 1], &comparison.ids[comparison.ids.len() - 1]);
    let own = |id: &PathId| own_ids.iter().position(|own| own == id).map(|index| PathId(index as u32));
    let chain = if is_one_pile { to_outermost_new(comparison, wording.chain(), bytes) } else { &[] };
    let ancestry = Vec::from_iter(chain.iter().rev().map_while(own));
    let (adding, lines) = ancestry.first().and_then(|&head| last.additions.to(|| last.paths.text(head))).unzip();
    let lines = lines.or_else(|| makers.line().filter(|_| last.samples_are_writes()).map(|line| vec![line]));
    let head = wording.chain()[wording.chain().len() - 1];
    let examples = last.examples.of_pile(&comparison.paths, head, bytes);
    let remarks = Vec::from_iter(lines.into_iter().flatten().map(Remark::from).chain(examples));
    Growth {
        path: wording.path_text(),
        bytes,
        evidence: wording.evidence(&makers, &remarks),
        objects: Some(comparison.paths.key(head)),
        grows_at: adding.or_else(|| makers.grows_at()),
        sites: makers.sites,
        ancestry,
        is_mapped: last.runtime_heap.is_some() && runtime_heap::covers(&comparison.paths, is_inside),
        kind: None,
        history,
        predicate,
    }
}

/// `chain` as far as the first path whose new objects explain a gain of so many `bytes`. Adding those is what leaks.
fn to_outermost_new<'a>(comparison: &Comparison, chain: &'a [PathId], bytes: u64) -> &'a [PathId] {
    let explains = |&id: &PathId| {
        let (path, new) = (&comparison.paths[id], change(&comparison.ends(id).map(|it| it.count)));
        let least = if path.step.is_element() { 1 } else { 2 };
        let may_multiply = path.parent.is_some() || path.kind.role == Role::Tasks;
        may_multiply && new >= least && new as u64 * (path.bytes / path.own.count.max(1)) >= bytes / 2
    };
    chain.iter().position(explains).map_or(chain, |index| &chain[..=index])
}
