//! The line at which a pile grows: the stack that was seen to add to its container, or else the one that made its objects.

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
            stack.site.iter().for_each(|site| by_site.entry(Arc::as_ptr(site)).or_default().push((stack, *writes)));
        }
        let sum = |stacks: &[(&Stack, u64)]| stacks.iter().map(|&(_, writes)| writes).sum::<u64>();
        let all: u64 = by_site.values().map(|stacks| sum(stacks)).sum();
        by_site.sort_by_cached_key(|_, stacks| Reverse(sum(stacks)));
        let mut sites = Vec::from_iter(by_site.into_values().take(MOST_LINES));
        sites.retain(|stacks| 100 * sum(stacks) >= LEAST_PERCENT * all);
        sites.iter_mut().for_each(|stacks| stacks.sort_by_key(|&(_, writes)| Reverse(writes)));
        let line = |stacks: &Vec<(&Stack, u64)>| {
            let is_all = 100 * sum(stacks) > (100 - LEAST_PERCENT) * all;
            let share =
                if is_all { String::new() } else { format!(", for {} of it", words::percent(sum(stacks), all)) };
            format!("grows at {}{share}", calls(stacks))
        };
        Some((GrowsAt::new(sites.first()?[0].0.places(), true), sites.iter().map(line).collect()))
    }
}

/// The site of `stacks`, and those callers of the first that most of their writes have.
fn calls<'a>(stacks: &[(&'a Stack, u64)]) -> String {
    let outward = |stack: &'a Stack| {
        let is_site = move |place: &Arc<Place>| stack.site.as_ref().is_some_and(|site| Arc::ptr_eq(site, place));
        let places = stack.places().skip_while(move |place| !is_site(place));
        places.filter(move |place| is_site(place) || place.is_telling() && place.is_named())
    };
    let is_common = |&(depth, place): &(usize, &Arc<Place>)| {
        let has_it = |stack| outward(stack).nth(depth).is_some_and(|it| Arc::ptr_eq(it, place));
        stacks.iter().map(|&(stack, writes)| if has_it(stack) { writes as i64 } else { -(writes as i64) }).sum::<i64>()
            >= 0
    };
    let shown = outward(stacks[0].0).enumerate().take(1 + MOST_CALLERS).take_while(is_common);
    let leads = ["", ", called from "].into_iter().chain(std::iter::repeat(", from "));
    leads.zip(shown).map(|(lead, (_, place))| format!("{lead}{}{}", place.short_name(), place.source(true))).collect()
}
