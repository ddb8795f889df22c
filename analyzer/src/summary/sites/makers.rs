//! Who made one pile: its stacks together, as one site where they have one in common, and as a short tree of calls.

use super::roles::Role;
use super::shares::{self, Site};
use super::stacks::{Place, Stack};
use super::{GrowsAt, Sample, additions};
use crate::graph::OrderedMap;
use crate::sentence::LEFT_OUT;
use crate::words;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::sync::Arc;

/// The shares of a pile, in percent, that one function may have made nearly all of, or most of.
const NEARLY_ALL: u64 = 90;
const MOST: u64 = 60;
/// A branch of the tree has at least one part in so many of the pile.
const THINNEST: u64 = 20;
/// The most branches that a tree keeps.
const MOST_BRANCHES: usize = 24;

/// The code that has made some objects.
#[derive(Clone, Debug, Default)]
pub struct Makers {
    /// Largest first.
    pub sites: Vec<Site>,
    main: Option<Main>,
    /// The merged stacks from the outermost call in, the heaviest first. A branch comes after the one that it forks from.
    branches: Vec<Branch>,
    bytes: u64,
}

/// The function that has made the most of a pile.
#[derive(Clone, Debug)]
struct Main {
    /// Its largest site, and the stacks of that, each with its bytes; the heaviest first.
    site: Arc<Place>,
    stacks: Vec<(Arc<Stack>, u64)>,
    /// The bytes that all its sites have made.
    bytes: u64,
}

/// Some calls that all the stacks of a part of the pile have in a row.
#[derive(Clone, Debug)]
struct Branch {
    parent: Option<usize>,
    text: String,
    bytes: u64,
}

/// One stack of a pile: the functions that the tree shows, outermost first; its site; and its bytes.
struct Calls<'a> {
    places: Vec<&'a Arc<Place>>,
    site: Option<&'a Arc<Place>>,
    bytes: u64,
}

impl Makers {
    /// The makers of a pile that has so many `bytes` and these `samples`. The `others` are those of the rest of the heap.
    pub fn new<'a, 'o>(samples: &[&'a Sample], others: impl Iterator<Item = &'o Sample>, bytes: u64) -> Self {
        let mut stacks = OrderedMap::<*const Stack, (&Stack, u64)>::default();
        for (sample, bytes) in samples.iter().zip(shares::apportion(samples, bytes)) {
            stacks.entry(Arc::as_ptr(&sample.stack)).or_insert((&sample.stack, 0)).1 += bytes;
        }
        let stacks = Vec::from_iter(stacks.into_values());
        let common = common_caller(&stacks, others, bytes);
        let site_of = |stack: &'a Stack| outward(stack).find(|it| Some(&*it.name) == common).or(stack.site.as_ref());
        let calls = |&(stack, bytes): &(&'a Stack, u64)| {
            let (site, mut seen) = (site_of(stack), FxHashSet::default());
            let is_site = |place: &Arc<Place>| site.is_some_and(|site| Arc::ptr_eq(site, place));
            let shown = stack.places().rev().filter(|place| place.is_telling() && place.is_named() || is_site(place));
            // A recursion would fork at each depth.
            Calls { places: shown.filter(|place| seen.insert(&place.name)).collect(), site, bytes }
        };
        let branches = merge(stacks.iter().map(calls).collect(), bytes);
        let sites = shares::sites_by(samples, bytes, |sample| site_of(&sample.stack));
        let main = shares::main_site(&sites, bytes).map(|(main, bytes)| {
            let is_main = |sample: &&&'a Sample| site_of(&sample.stack).is_some_and(|it| Arc::ptr_eq(it, &main.place));
            let mut own = OrderedMap::<*const Stack, (Arc<Stack>, u64)>::default();
            for Sample { stack, bytes, .. } in samples.iter().filter(is_main) {
                own.entry(Arc::as_ptr(stack)).or_insert((stack.clone(), 0)).1 += bytes;
            }
            own.sort_by_key(|_, &(_, bytes)| Reverse(bytes));
            Main { site: main.place.clone(), stacks: own.into_values().collect(), bytes }
        });
        Self { sites, main, branches, bytes }
    }

    /// The heaviest stack of the function that has made the most of the objects, from that function outwards.
    pub fn grows_at(&self) -> Option<GrowsAt> {
        let Main { site, stacks, .. } = self.main.as_ref()?;
        Some(GrowsAt::new(stacks.first()?.0.places().skip_while(|place| !Arc::ptr_eq(place, site)), false))
    }

    /// The line of evidence on that function: `made at parse (input.c:88), called from serve (main.c:12)`.
    pub fn line(&self) -> Option<String> {
        let Main { site, stacks, bytes } = self.main.as_ref()?;
        let stacks = Vec::from_iter(stacks.iter().map(|(stack, bytes)| (&**stack, *bytes)));
        Some(format!("made at {}{}", additions::calls(site, &stacks), additions::share(*bytes, self.bytes)))
    }

    /// The tree in at most so many `lines`, each with its share: ` 60% ├ CopyPlan → copy_node`.
    pub fn tree(&self, lines: usize) -> Vec<String> {
        let shown = &self.branches[..self.branches.len().min(lines)];
        let forks = |parent: Option<usize>| (0..shown.len()).rev().filter(move |&at| shown[at].parent == parent);
        let (mut pending, mut text) = (Vec::from_iter(forks(None).map(|at| (at, String::new()))), Vec::new());
        while let Some((at, indent)) = pending.pop() {
            let Branch { parent, text: calls, bytes } = &shown[at];
            let [lead, more] = match parent {
                None => ["", ""],
                Some(_) if forks(*parent).next() == Some(at) => ["└ ", "  "],
                Some(_) => ["├ ", "│ "],
            };
            text.push(format!("{:>4} {indent}{lead}{calls}", words::percent(*bytes, self.bytes)));
            pending.extend(forks(Some(at)).map(|fork| (fork, format!("{indent}{more}"))));
        }
        text
    }
}

/// The named frames of `stack` that may stand for its site, from that on outwards. A library that calls the user's code
/// has not made what that allocates.
fn outward(stack: &Stack) -> impl Iterator<Item = &Arc<Place>> {
    let site = stack.site.as_ref();
    let outer = stack.places().skip_while(move |place| site.is_some_and(|site| !Arc::ptr_eq(site, place)));
    let outer = outer.filter(|place| place.is_telling());
    let own = outer.take_while(move |place| place.role == Role::User || site.is_some_and(|it| it.role != Role::User));
    own.filter(|place| place.is_named() && !place.is_main())
}

/// The innermost function that the `stacks` of a pile have in common and the `others` lack, if their sites differ.
fn common_caller<'a, 'o>(
    stacks: &[(&'a Stack, u64)],
    others: impl Iterator<Item = &'o Sample>,
    bytes: u64,
) -> Option<&'a str> {
    // By function: the bytes that it is the site of, those that pass through it, and those times their depth.
    let mut functions = OrderedMap::<&str, (&Place, [u64; 3])>::default();
    for &(stack, bytes) in stacks {
        let mut seen = FxHashSet::default();
        for (depth, place) in (0..).zip(outward(stack).filter(|place| seen.insert(&place.name))) {
            let [own, through, depths] = &mut functions.entry(&place.name).or_insert((place, [0; 3])).1;
            (*own, *through) = (*own + if depth == 0 { bytes } else { 0 }, *through + bytes);
            *depths = depths.saturating_add(bytes.saturating_mul(depth));
        }
    }
    let has = |part: u64, percent: u64| part >= bytes / 100 * percent;
    let (first, [own, ..]) = *functions.values().max_by_key(|(_, [own, ..])| *own)?;
    if has(own, if first.line > 0 { MOST } else { NEARLY_ALL }) {
        return None;
    }
    let mut counts = FxHashMap::<*const Stack, (&Stack, u64)>::default();
    others.for_each(|sample| counts.entry(Arc::as_ptr(&sample.stack)).or_insert((&sample.stack, 0)).1 += 1);
    // What the pile's own sites have made elsewhere is more of the same, and no sign that their caller is common to all.
    let site = |stack: &Stack| stack.site.as_ref().map(Arc::as_ptr);
    let sites = FxHashSet::from_iter(stacks.iter().map(|&(stack, _)| site(stack)));
    counts.retain(|_, (stack, _)| !sites.contains(&site(stack)));
    let count = |wanted: &dyn Fn(&Stack) -> bool| counts.values().filter(|it| wanted(it.0)).map(|it| it.1).sum::<u64>();
    let sets_apart =
        |name: &str| 2 * count(&|stack| stack.places().any(|place| place.name == name)) <= count(&|_| true);
    functions.sort_by_cached_key(|_, (_, [_, through, depths])| (*depths as f64 * 16.0 / *through as f64) as u64);
    let with =
        |percent| functions.iter().find(|(name, (_, [_, through, _]))| has(*through, percent) && sets_apart(name));
    with(NEARLY_ALL).or_else(|| with(MOST)).map(|(&name, _)| name)
}

/// The branches of the tree of all `calls`, which are of a pile of so many `bytes`.
fn merge(calls: Vec<Calls>, bytes: u64) -> Vec<Branch> {
    let sum = |calls: &[&Calls]| calls.iter().map(|it| it.bytes).sum::<u64>();
    let (mut branches, mut waiting) = (Vec::new(), Vec::new());
    // The stacks that go on after so many calls, by their next function. Thin branches are left out.
    let forks = |calls: &[&'_ Calls<'_>], depth: usize| {
        let mut by_name = OrderedMap::<&str, Vec<usize>>::default();
        for (at, place) in calls.iter().enumerate().filter_map(|(at, it)| Some((at, it.places.get(depth)?))) {
            by_name.entry(&place.name).or_default().push(at);
        }
        let is_thick = |fork: &Vec<usize>| fork.iter().map(|&at| calls[at].bytes).sum::<u64>() > bytes / THINNEST;
        Vec::from_iter(by_name.into_values().filter(is_thick))
    };
    let all = Vec::from_iter(&calls);
    waiting
        .extend(forks(&all, 0).into_iter().map(|fork| (None, 0, Vec::from_iter(fork.into_iter().map(|at| all[at])))));
    while let Some(next) =
        (0..waiting.len()).min_by_key(|&at| Reverse(sum(&waiting[at].2))).filter(|_| branches.len() < MOST_BRANCHES)
    {
        let (parent, start, mut calls) = waiting.remove(next);
        let (whole, mut end) = (sum(&calls), start + 1);
        let rest = loop {
            let rest = forks(&calls, end).into_iter().map(|fork| Vec::from_iter(fork.into_iter().map(|at| calls[at])));
            match <[_; 1]>::try_from(Vec::from_iter(rest)) {
                Ok([only]) if sum(&only) >= whole / 100 * NEARLY_ALL => (calls, end) = (only, end + 1),
                other => break other.map_or_else(|rest| rest, Vec::from),
            }
        };
        waiting.extend(rest.into_iter().map(|fork| (Some(branches.len()), end, fork)));
        let heaviest = calls.iter().max_by_key(|it| it.bytes);
        branches.extend(heaviest.map(|it| Branch {
            parent,
            text: spell(&it.places[start..end], it.site, parent.is_some()),
            bytes: whole,
        }));
    }
    branches
}

/// A chain of calls. It shows its last two, the `site` with its caller and its callee, and the first if it is a fork.
fn spell(places: &[&Arc<Place>], site: Option<&Arc<Place>>, is_fork: bool) -> String {
    let at_site = places.iter().position(|place| site.is_some_and(|site| site.name == place.name));
    let is_shown =
        |at: usize| at_site.is_some_and(|site| site.abs_diff(at) <= 1) || at + 2 >= places.len() || is_fork && at == 0;
    let text = |(at, place): (usize, &&Arc<Place>)| match is_shown(at) {
        true if Some(at) == at_site => place.short_name() + &place.source(false),
        true => place.short_name(),
        false => LEFT_OUT.into(),
    };
    let mut texts = Vec::from_iter(places.iter().enumerate().map(text));
    texts.dedup();
    texts.join(" → ")
}
