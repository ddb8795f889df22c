//! Finds piles: the places on the paths where one becomes many, and the many have the bytes.
//!
//! There is one rule of descent. It goes down from the roots for as long as a few objects have the bytes, and stops at
//! the first collection whose members share them. A collection whose members each hold a far larger one, like the
//! shards of a table, is only on the way. A dump weighs each path by its bytes, and a comparison by what it has gained.

use super::paths::{Figures, Path, PathId, Paths, Role};
use super::populations::SMALLEST_PART;
use crate::graph::OrderedMap;
use std::cmp::Reverse;

/// The fewest members that a pile has for each object that holds them.
pub const MANY: u64 = 4;
/// A collection is only on the way if each of its members holds so many times its own number.
const FAR_MORE: u64 = 8;

/// What one path weighs.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    /// The bytes here and below, or their change.
    pub bytes: i64,
    /// What the descent goes by: those bytes, or more if a loss below the path hides a gain.
    pub gross: u64,
    /// The number of objects here, or its change.
    pub count: i64,
    /// Whether two dumps show that the new objects here explain the new bytes.
    pub has_multiplied: bool,
    /// Whether the objects share the bytes, so that none of them has much of it.
    pub is_spread: bool,
}

impl Weight {
    /// The weight of `path`, if so many of its `bytes` count.
    pub fn of(path: &Path, bytes: u64) -> Self {
        // The first node of a list retains all the others.
        let is_spread = path.is_linked || 3 * path.own.largest <= path.bytes;
        Self { bytes: bytes as i64, gross: bytes, count: path.own.count as i64, has_multiplied: false, is_spread }
    }

    fn members(&self) -> u64 {
        (if self.is_spread { self.count } else { self.count.min(1) }).max(0) as u64
    }
}

/// Some objects that a finding is about, with all below them.
#[derive(Clone)]
pub struct Pile {
    /// The paths of the members, the heaviest first.
    pub paths: Vec<PathId>,
    /// The weight of those paths, and of the container's own storage if it has nothing else.
    pub bytes: i64,
    /// The container whose storage counts.
    pub container: Option<PathId>,
    /// Whether only the objects at the paths count, and nothing below them.
    pub is_shallow: bool,
    /// Whether the paths are far apart, and were joined since they have one population of objects.
    pub is_population: bool,
}

impl Pile {
    /// The heaviest of the paths.
    pub fn head(&self) -> PathId {
        self.paths[0]
    }

    /// For each of `paths`, whether its own objects belong to the pile.
    pub fn extent(&self, paths: &Paths) -> Vec<bool> {
        let mut is_inside = paths.below(self.paths.iter().copied().filter(|_| !self.is_shallow));
        self.paths.iter().chain(&self.container).for_each(|id| is_inside[id.index()] = true);
        is_inside
    }
}

/// A tree of paths, with a weight for each.
pub struct Scales<'a> {
    /// The paths.
    pub paths: &'a Paths,
    /// The weight of each.
    pub weights: &'a [Weight],
    /// Whether the weights are changes from one dump to another.
    pub is_change: bool,
}

/// The weight of each of `paths`, by the bytes that `counted` gives for the objects at one path.
pub fn weigh(paths: &Paths, counted: impl Fn(&Figures) -> u64) -> Vec<Weight> {
    let bytes = paths.sums(|_, path| counted(&path.own));
    paths.iter().zip(bytes).map(|((_, path), bytes)| Weight::of(path, bytes)).collect()
}

impl std::ops::Index<PathId> for Scales<'_> {
    type Output = Weight;

    fn index(&self, id: PathId) -> &Weight {
        &self.weights[id.index()]
    }
}

impl<'a> Scales<'a> {
    /// The scales for the `weights` of one dump's `paths`.
    pub fn of_dump(paths: &'a Paths, weights: &'a [Weight]) -> Self {
        Self { paths, weights, is_change: false }
    }

    /// The pile that is all the objects at `paths`.
    pub fn pile(&self, paths: Vec<PathId>) -> Pile {
        let bytes = paths.iter().map(|&id| self[id].bytes).sum();
        Pile { bytes, paths, container: None, is_shallow: false, is_population: false }
    }

    /// The piles that weigh at least `least` below those of `tops` that are reachable, the heaviest first.
    ///
    /// Bytes that end up in a few large objects, or in too many different ones, make a pile of the last object above them.
    pub fn piles(&self, tops: &[PathId], least: u64) -> Vec<Pile> {
        let small = self.descend(tops, least.div_ceil(SMALLEST_PART));
        let mut found = self.join_populations(self.descend(tops, least), &small);
        found.retain(|pile| pile.bytes >= least as i64);
        found.sort_by_key(|pile| (Reverse(pile.bytes), pile.head()));
        found
    }

    /// The piles that the rule of descent finds, the heaviest first.
    fn descend(&self, tops: &[PathId], least: u64) -> Vec<Pile> {
        let (mut found, mut pending) = (Vec::new(), Vec::new());
        for &top in tops.iter().filter(|&&top| !self.paths[top].kind.is_unreachable()) {
            self.sort_out(vec![top], least, &mut found, &mut pending);
        }
        while let Some(id) = pending.pop() {
            let (groups, first) = (self.groups_below(id, least), found.len());
            let (own, is_end) = (self.own(id), groups.is_empty());
            groups.into_iter().for_each(|group| self.sort_out(group, least, &mut found, &mut pending));
            let is_content =
                |pile: &&mut Pile| pile.container.is_none() && self.paths[pile.head()].step.container() == Some("");
            if let Some(pile) = found[first..].iter_mut().find(is_content) {
                (pile.bytes, pile.container) = (pile.bytes + own, Some(id));
            } else if is_end && !matches!(self.paths[id].kind.role, Role::Region | Role::Scope) {
                found.push(self.pile(vec![id]));
            } else if own >= least as i64 {
                found.push(Pile { bytes: own, is_shallow: true, ..self.pile(vec![id]) });
            }
        }
        found.retain(|pile| pile.bytes >= least as i64);
        found.sort_by_key(|pile| (Reverse(pile.bytes), pile.head()));
        found
    }

    /// All that is below the unreachable `top`, as one pile. Its head is where the most of it is entered.
    pub fn unreachable(&self, top: PathId) -> Option<Pile> {
        let mut entries = self.paths[top].children.clone();
        let is_cycle = |id: PathId| self.paths[id].step.enters_cycle();
        // Cycles of several types may be most of a leak, though none of them is its largest part.
        let in_cycles: i64 = entries.iter().filter(|&&id| is_cycle(id)).map(|&id| self[id].bytes).sum();
        let is_first = |id| is_cycle(id) && 2 * in_cycles > self[top].bytes;
        entries.sort_by_key(|&id| (!is_first(id), Reverse(self[id].bytes), &self.paths[id].kind.name));
        (!entries.is_empty()).then(|| Pile { bytes: self[top].bytes, ..self.pile(entries) })
    }

    /// The objects of the one type that has the most own bytes outside the `explained` piles, wherever they are.
    ///
    /// The type must have `least` objects.
    pub fn scattered(&self, explained: &[Pile], least: i64) -> Option<Pile> {
        let unreachable = self.paths.tops().iter().copied().filter(|&top| self.paths[top].kind.is_unreachable());
        let mut is_explained =
            self.paths.below(explained.iter().flat_map(|pile| pile.paths.clone()).chain(unreachable));
        explained.iter().filter_map(|pile| pile.container).for_each(|id| is_explained[id.index()] = true);
        let mut by_type = OrderedMap::<&str, Vec<(i64, PathId)>>::default();
        for (id, path) in self.paths.iter().filter(|(id, _)| !is_explained[id.index()]) {
            by_type.entry(&path.kind.name).or_default().push((self.own(id), id));
        }
        let bytes = |paths: &[(i64, PathId)]| paths.iter().map(|(own, _)| own).sum::<i64>();
        let numerous =
            by_type.into_values().filter(|paths| paths.iter().map(|&(_, id)| self[id].count).sum::<i64>() >= least);
        let mut most = numerous.min_by_key(|paths| Reverse(bytes(paths)))?;
        most.sort_by_key(|&(own, _)| Reverse(own));
        Some(Pile { bytes: bytes(&most), is_shallow: true, ..self.pile(most.iter().map(|&(_, id)| id).collect()) })
    }

    /// The paths below `id` down which the most weight goes, for as long as they have at least `least` of it.
    pub fn heaviest_below(&self, id: PathId, least: u64) -> impl Iterator<Item = PathId> {
        let next = move |&id: &PathId| {
            let heaviest = self.paths[id].children.iter().copied().min_by_key(|&child| Reverse(self[child].gross));
            heaviest.filter(|&child| self[child].gross >= least.max(1))
        };
        std::iter::successors(Some(id), next).skip(1)
    }

    fn gross(&self, paths: &[PathId]) -> u64 {
        paths.iter().map(|&id| self[id].gross).sum()
    }

    /// The children of `id` that one field or one container leads to, in groups that weigh at least `least`.
    fn groups_below(&self, id: PathId, least: u64) -> Vec<Vec<PathId>> {
        let (path, mut groups) = (&self.paths[id], OrderedMap::<_, Vec<PathId>>::default());
        for &child in &path.children {
            let step = &self.paths[child].step;
            // The words of a region are unrelated variables.
            let apart = (path.kind.role == Role::Region).then_some(child);
            groups.entry((step.container().ok_or(&*step.name), apart)).or_default().push(child);
        }
        let mut groups = Vec::from_iter(groups.into_values().filter(|group| self.gross(group) >= least));
        groups.iter_mut().for_each(|group| group.sort_by_key(|&child| Reverse(self[child].gross)));
        // One of the user's fields is a better name than the sizes of some untyped blocks that each have a part of it.
        let is_vague = |group: &Vec<PathId>| {
            let head = &self.paths[group[0]];
            head.is_untyped() && head.step.name.is_empty() && self[group[0]].gross < self[id].gross / 10 * 9
        };
        if path.is_untyped()
            && groups.iter().all(is_vague)
            && self.paths.ancestry(id).any(|it| self.paths[it].step.is_users())
        {
            groups.clear();
        }
        groups
    }

    /// Adds `group` to the piles that are `found` if it is one. Otherwise its heavy paths are `pending`.
    fn sort_out(&self, mut group: Vec<PathId>, least: u64, found: &mut Vec<Pile>, pending: &mut Vec<PathId>) {
        // One member that has much of the weight is a question of its own.
        let all = self.gross(&group);
        let is_outlier =
            |&mut id: &mut PathId| self[id].gross >= least.max(all / 3) && !self.shares_weight(id, all / 3);
        pending.extend(group.extract_if(.., is_outlier));
        let Some(&head) = group.first().filter(|_| self.gross(&group) >= least) else { return };
        let alike = group.iter().filter(|&&id| self.paths[id].step.name == self.paths[head].step.name);
        let members: u64 = alike.map(|&id| self[id].members()).sum();
        let is_many = self[head].has_multiplied || members >= MANY * self.paths[head].own.holders.max(1);
        let pile = self.pile(group);
        if is_many && 2 * pile.bytes >= self.gross(&pile.paths) as i64 || self[head].gross < least {
            found.push(self.contents(pile));
        } else {
            pending.extend(pile.paths.into_iter().filter(|&id| self[id].gross >= least));
        }
    }

    /// The elements in `pile` if its members are only the linked chunks of a library's container, or else the pile itself.
    fn contents(&self, pile: Pile) -> Pile {
        let chunks = &self.paths[pile.head()];
        let is_chunked = pile.paths.len() == 1 && chunks.is_linked && !chunks.kind.is_users && chunks.kind.is_known;
        let groups =
            if is_chunked { self.groups_below(pile.head(), self[pile.head()].gross / 2 + 1) } else { Vec::new() };
        let are_elements = |group: &Vec<PathId>| {
            self.paths[group[0]].step.is_element() && self[group[0]].count >= self[pile.head()].count
        };
        let Some(paths) = groups.into_iter().find(are_elements) else { return pile };
        Pile {
            container: Some(pile.head()),
            bytes: self.own(pile.head()) + self.pile(paths.clone()).bytes,
            ..self.pile(paths)
        }
    }

    /// The weight of the objects at `id`, without what is below them.
    fn own(&self, id: PathId) -> i64 {
        self[id].bytes - self.paths[id].children.iter().map(|&child| self[child].bytes).sum::<i64>()
    }

    /// Whether the objects at `id` share its weight, and do not only lead to a far larger collection that has `least` of it.
    fn shares_weight(&self, id: PathId, least: u64) -> bool {
        if self[id].has_multiplied {
            return true;
        }
        let (mut members, mut is_untyped) = (self[id].members(), self.paths[id].is_untyped());
        members >= MANY
            && self.heaviest_below(id, least).all(|below| {
                let path = &self.paths[below];
                // Only those members count that the bytes are below.
                members = members.min(path.own.holders);
                let is_larger = self[below].members() / path.own.holders.max(1) >= FAR_MORE * members;
                // The untyped inside of typed objects says less than they do.
                is_untyped &= path.is_untyped();
                let is_clearer = is_untyped || !path.is_untyped();
                members >= MANY && !self[below].has_multiplied && !(is_larger && is_clearer)
            })
    }
}
