//! Who made the memory: the sampled allocation stacks, joined to the paths and the types of their objects.
//!
//! `stacks` names the frames and gives them `roles`, and `choice` picks each stack's site. `shares` divides exact sizes
//! among sites. `makers` looks at the stacks of one pile together, and `additions` at those that were seen to add to it.

mod additions;
mod choice;
mod makers;
mod roles;
pub mod shares;
pub mod stacks;

pub use additions::{Additions, Frame, GrowsAt};
pub use makers::Makers;
pub use shares::Site;

use crate::analysis::Analysis;
use crate::analysis::paths::PathId;
use crate::analysis::tree::Position;
use crate::graph::OrderedMap;
use rustc_hash::FxHashMap;
use stacks::Stack;
use std::hash::Hash;
use std::sync::Arc;

/// What pictures and profiles call the bytes that no sample stands for.
pub const NOT_SAMPLED: &str = "(not sampled)";

/// Objects are taken for unrelated piles if their paths part within so many steps of the root.
const PILE_DEPTH: usize = 3;

/// The sites of some groups of objects, by the name of each group.
pub type SitesByName = FxHashMap<String, Vec<Site>>;

/// One object whose allocation stack is known.
#[derive(Clone)]
pub struct Sample {
    /// The object's address.
    pub address: u64,
    /// Its own bytes, or as many of them as the sample stands for.
    pub size: u64,
    /// The bytes that the sample stands for, which are at least `size`.
    pub bytes: u64,
    /// The object's path, and the text of that.
    pub at: PathId,
    pub path: Arc<str>,
    /// The name of its type, as paths have it.
    pub type_name: Arc<str>,
    pub stack: Arc<Stack>,
    /// Its position in the dump's dominator tree.
    pub position: Position,
    /// Whether the site alone says too little: it has no name, or it makes objects for several callers.
    needs_caller: bool,
}

impl Sample {
    /// The same sample, for an object of another `size` that stands for so many `bytes`.
    pub fn with_bytes(&self, size: u64, bytes: u64) -> Self {
        Self { size: size.min(bytes), bytes, ..self.clone() }
    }
}

/// The samples of one dump, in the order of the image. There are none if the program took none.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<Sample>);

impl Samples {
    /// Joins the samples in the facts of `analysis` to their objects.
    pub fn new(analysis: &Analysis) -> Self {
        Self::with_additions(analysis).0
    }

    /// The same, and the stacks that were seen to add to containers.
    pub fn with_additions(analysis: &Analysis) -> (Self, Additions) {
        let Analysis { nodes, tree, paths, placement, .. } = analysis;
        let (mut stacks, mut piles) = (stacks::all(&nodes.facts), FxHashMap::default());
        let with_pile = |sample: &heapstats_format::facts::Sample| {
            let top_of_pile = |&at: &PathId| paths.chain(at).into_iter().take(PILE_DEPTH).next_back().unwrap_or(at);
            (
                sample.stack as usize,
                *piles.entry(placement.of(tree.position(sample.object.0))).or_insert_with_key(top_of_pile),
            )
        };
        choice::choose_sites(&mut stacks, &nodes.facts.sampling.samples.iter().map(with_pile).collect());
        let stacks = Vec::from_iter(stacks.into_iter().map(Arc::new));
        // Each site's caller, or `None` if it has several.
        let mut callers = FxHashMap::<&str, Option<&str>>::default();
        for (site, caller) in stacks.iter().filter_map(|stack| stack.site.as_ref().zip(stack.caller.as_ref())) {
            let only = callers.entry(&site.name).or_insert(Some(&caller.name));
            only.take_if(|only| *only != caller.name);
        }
        let (mut path_texts, mut type_names) = (FxHashMap::default(), FxHashMap::default());
        let sample = |sample: &heapstats_format::facts::Sample| {
            let (node, stack) = (sample.object.0, stacks[sample.stack as usize].clone());
            let (position, type_id) = (tree.position(node), analysis.type_of(node));
            let path =
                path_texts.entry(placement.of(position)).or_insert_with_key(|&id| Arc::<str>::from(paths.text(id)));
            let type_name = type_names.entry(type_id).or_insert_with(|| Arc::<str>::from(analysis.name_of(node)));
            let is_vague = |site: &Arc<stacks::Place>| !site.is_named() || callers.get(&*site.name) == Some(&None);
            Sample {
                address: nodes.objects.ids.get(node),
                size: nodes.size(node).min(sample.bytes),
                bytes: sample.bytes,
                at: placement.of(position),
                path: path.clone(),
                type_name: type_name.clone(),
                needs_caller: stack.site.as_ref().is_some_and(is_vague),
                stack,
                position,
            }
        };
        (Self(nodes.facts.sampling.samples.iter().map(sample).collect()), Additions::new(&nodes.facts, &stacks))
    }

    /// The sites of the whole heap, which has so many `bytes`; largest first.
    pub fn sites(&self, bytes: u64) -> Vec<Site> {
        shares::sites(&Vec::from_iter(&self.0), bytes)
    }

    /// The makers of the objects that are `wanted`, which have so many `bytes`.
    pub fn makers(&self, bytes: u64, wanted: impl Fn(&Sample) -> bool) -> Makers {
        let (inside, others): (Vec<_>, Vec<_>) = self.0.iter().partition(|sample| wanted(sample));
        Makers::new(&inside, others.into_iter(), bytes)
    }

    /// The sites of each type's own bytes, by its name.
    pub fn sites_by_type(&self, analysis: &Analysis) -> SitesByName {
        let type_of = |sample: &Sample| analysis.type_of(analysis.tree.node(sample.position));
        self.sites_by(type_of, |id| (analysis.types.name(id), analysis.totals(id).shallow))
    }

    /// The sites of what each holder retains, by its name.
    pub fn sites_by_holder(&self, Analysis { holders, .. }: &Analysis) -> SitesByName {
        self.sites_by(|sample| holders.of(sample.position), |id| (&holders[id].name, holders[id].bytes))
    }

    /// The sites of each group of objects that have one `key`. `describe` gives a group's name and bytes.
    fn sites_by<'a, K: Hash + Eq>(
        &self,
        key: impl Fn(&Sample) -> K,
        describe: impl Fn(K) -> (&'a str, u64),
    ) -> SitesByName {
        let mut groups = OrderedMap::<K, Vec<&Sample>>::default();
        self.0.iter().for_each(|sample| groups.entry(key(sample)).or_default().push(sample));
        let mut by_name = FxHashMap::<&str, Option<Vec<Site>>>::default();
        for ((name, bytes), samples) in groups.into_iter().map(|(key, samples)| (describe(key), samples)) {
            // A name that two groups have cannot say which is meant.
            by_name
                .entry(name)
                .and_modify(|sites| *sites = None)
                .or_insert_with(|| Some(shares::sites(&samples, bytes)));
        }
        by_name.into_iter().filter_map(|(name, sites)| Some((name.into(), sites?))).collect()
    }

    /// Each sample with its share of a heap that has so many `bytes`, and the bytes that none stands for.
    pub fn weighted(&self, bytes: u64) -> (impl Iterator<Item = (&Sample, u64)>, u64) {
        let shares = shares::apportion(&Vec::from_iter(&self.0), bytes);
        let rest = bytes - shares.iter().sum::<u64>();
        (self.0.iter().zip(shares), rest)
    }
}
