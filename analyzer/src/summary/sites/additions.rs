//! The line at which a pile grows: the stack that was seen to add to its container, or else the one that made its objects.

use super::roles::Role;
use super::stacks::{Place, Stack};
use crate::graph::OrderedMap;
use crate::words;
use heapstats_format::Facts;
use std::cmp::Reverse;
use std::sync::Arc;

/// The most lines that the evidence names for one pile, and the least share of its additions that each has, in percent.
const MOST_LINES: usize = 2;
const LEAST_PERCENT: u64 = 20;
/// The most callers that it names for each.
const MOST_CALLERS: usize = 2;

/// One call of a stack.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The name of the function, if a symbol or the debug info has it.
    pub function: Option<String>,
    /// The path of the source file, if that is known.
    pub file: Option<String>,
    /// The line in it, from 1, if that is known.
    pub line: Option<u32>,
}

/// The stack at which some memory grows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GrowsAt {
    /// Its calls, innermost first.
    pub frames: Vec<Frame>,
    /// Whether it was seen to add to the container. If not, it has made the new objects, and other code may keep them.
    pub is_addition: bool,
}

impl GrowsAt {
    pub(super) fn new<'a>(places: impl Iterator<Item = &'a Arc<Place>>, is_addition: bool) -> Self {
        let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let frame = |place: &Arc<Place>| Frame {
            function: known(&place.function),
            file: known(&place.file),
            line: Some(place.line).filter(|&line| line > 0),
        };
        Self { frames: places.map(frame).collect(), is_addition }
    }
}

/// The stacks that were seen to add to containers. Each has the path of its pile, and its number of writes.
#[derive(Clone, Default)]
pub struct Additions(Vec<(String, Arc<Stack>, u64)>);

impl Additions {
    /// The additions among `facts`, whose `stacks` have been named.
    pub(super) fn new(facts: &Facts, stacks: &[Arc<Stack>]) -> Self {
        let all = facts.watching.additions.iter();
        Self(all.map(|it| (it.pile.clone(), stacks[it.stack as usize].clone(), it.writes.into())).collect())
    }

    /// The stack that adds most to the pile at the path that `pile` gives, and the lines of evidence on its additions.
    pub fn to(&self, pile: impl FnOnce() -> String) -> Option<(GrowsAt, Vec<String>)> {
        let pile = (!self.0.is_empty()).then(pile)?;
        let mut by_site = OrderedMap::<*const Place, Vec<(&Stack, u64)>>::default();
        for (_, stack, writes) in self.0.iter().filter(|(path, ..)| *path == pile) {
            // The runtime's own bookkeeping is no line to change.
            stack
                .site
                .iter()
                .filter(|site| site.is_telling())
                .for_each(|site| by_site.entry(Arc::as_ptr(site)).or_default().push((stack, *writes)));
        }
        let sum = |stacks: &[(&Stack, u64)]| stacks.iter().map(|&(_, writes)| writes).sum::<u64>();
        let all: u64 = by_site.values().map(|stacks| sum(stacks)).sum();
        by_site.sort_by_cached_key(|_, stacks| Reverse(sum(stacks)));
        let mut sites = Vec::from_iter(by_site.into_values().take(MOST_LINES));
        sites.retain(|stacks| 100 * sum(stacks) >= LEAST_PERCENT * all);
        sites.iter_mut().for_each(|stacks| stacks.sort_by_key(|&(_, writes)| Reverse(writes)));
        let line = |stacks: &Vec<(&Stack, u64)>| {
            Some(format!("grows at {}{}", calls(stacks[0].0.site.as_ref()?, stacks), share(sum(stacks), all)))
        };
        Some((GrowsAt::new(sites.first()?[0].0.places(), true), sites.iter().filter_map(line).collect()))
    }
}

/// The words for a line that accounts for a `part` of `all`: `, for 45% of it`. There are none if that is nearly all.
pub(super) fn share(part: u64, all: u64) -> String {
    let is_all = 100 * u128::from(part) > u128::from(100 - LEAST_PERCENT) * u128::from(all);
    if is_all { String::new() } else { format!(", for {} of it", words::percent(part, all)) }
}

/// `site`, and those of its callers in the first of `stacks` that most of their weight has.
pub(super) fn calls<'a>(site: &'a Arc<Place>, stacks: &[(&'a Stack, u64)]) -> String {
    let outward = |stack: &'a Stack| {
        let callers = stack.places().skip_while(|place| !Arc::ptr_eq(place, site));
        let mut places =
            Vec::from_iter([site].into_iter().chain(callers.filter(|it| it.is_telling() && it.is_named())));
        // Of a library's calls to itself, the first says enough.
        let folder = |place: &'a Place| {
            let package = place.file.rsplit_once("/src/").or(place.file.rsplit_once('/'));
            package.map(|(folder, _)| folder).filter(|_| place.role != Role::User)
        };
        places.dedup_by(|outer, inner| {
            outer.name == inner.name || folder(outer).is_some() && folder(outer) == folder(inner)
        });
        places
    };
    let all = Vec::from_iter(stacks.iter().map(|&(stack, weight)| (outward(stack), weight as i64)));
    let is_common = |&(depth, place): &(usize, &&Arc<Place>)| {
        let has_it = |places: &[&Arc<Place>]| places.get(depth).is_some_and(|it| it.name == place.name);
        all.iter().map(|(places, weight)| if has_it(places) { *weight } else { -weight }).sum::<i64>() >= 0
    };
    let shown =
        all.iter().take(1).flat_map(|(places, _)| places).enumerate().take(1 + MOST_CALLERS).take_while(is_common);
    let leads = ["", ", called from "].into_iter().chain(std::iter::repeat(", from "));
    leads.zip(shown).map(|(lead, (_, place))| format!("{lead}{}{}", place.short_name(), place.source(true))).collect()
}
