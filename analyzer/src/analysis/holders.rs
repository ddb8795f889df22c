//! Every byte belongs to exactly one holder: a root, a set of roots that share it, or nobody.

use super::sharing::Sharing;
use super::tree::{Position, Tree};
use crate::graph::{BitSet, Nodes, RankIndex};
use heapstats_format::Root;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Only so many sets of sharing roots are listed. The smaller ones are reported as one.
const MAX_SHARED_SETS: usize = 1000;
/// Only so many roots of one set are listed.
const MAX_SHARERS: usize = 1000;
/// The name of the holder of what no root reaches.
pub const UNREACHABLE: &str = "unreachable";

/// A position in the list of [`Holders`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HolderId(pub u32);

/// What holds a part of the heap.
#[derive(Debug, PartialEq)]
pub enum HolderKind {
    /// One root alone, or beside the roots of its engine.
    Root {
        /// The root's position in the catalog.
        index: usize,
        /// All that the root holds, alone or with others. It is missing if the root was too small to be traced.
        reachable: Option<u64>,
    },
    /// Several roots together: their positions in the catalog, as far as they were traced, and at most a thousand.
    Shared(Vec<usize>),
    /// Nothing.
    Unreachable,
}

/// One part of the heap, and what holds it.
pub struct Holder {
    /// A root's name, `shared by …`, or `unreachable`.
    pub name: String,
    /// What holds the part.
    pub kind: HolderKind,
    /// The size of the part.
    pub bytes: u64,
}

/// The holders that hold anything, largest first.
pub struct Holders {
    list: Vec<Holder>,
    heads: Vec<(Position, HolderId)>,
    /// Numbers the positions of the heads.
    numbers: RankIndex,
}

impl Holders {
    /// Assigns each child of the top of `tree` to a holder.
    pub fn new(nodes: &Nodes, tree: &Tree, sharing: &Sharing) -> Self {
        let mut holders = Self {
            list: Vec::new(),
            heads: Vec::with_capacity(sharing.heads.len() + 1),
            numbers: RankIndex::default(),
        };
        let has_engine = nodes.catalog.roots.iter().any(|root| root.kind == Root::ENGINE);
        let owner = |group| (has_engine && group != 0).then(|| owner(nodes, tree, sharing, group)).flatten();
        let owners = Vec::from_iter((0..sharing.group_count() as u32).map(owner));
        let holder_of_group = holders.add_shared_sets(nodes, tree, sharing, &owners);
        let (mut holder_of_root, mut owned) = (FxHashMap::default(), Vec::new());
        for (head, &position) in (0..).zip(&sharing.heads) {
            let Some(index) = nodes.root_index(tree.node(position)) else {
                let group = sharing.group_of[head as usize] as usize;
                owned.extend(owners[group].map(|root| (holders.heads.len(), root)));
                holders.heads.push((position, holder_of_group[group]));
                continue;
            };
            let bytes = tree.retained(position);
            let shared = sharing.reached_bytes.get(&head);
            if shared.is_some() || tree.descendant_count(position) > 0 {
                let reachable = shared.map_or(Some(bytes), |shared| shared.map(|shared| shared + bytes));
                let id = holders.add(&nodes.catalog.roots[index].name, HolderKind::Root { index, reachable }, bytes);
                holders.heads.push((position, id));
                holder_of_root.insert(index, id);
            }
        }
        for (head, root) in owned {
            let (position, id) = (holders.heads[head].0, holder_of_root[&root]);
            holders.heads[head].1 = id;
            holders.list[id.0 as usize].bytes += tree.retained(position);
        }
        if tree.descendant_count(tree.unreachable()) > 0 {
            let id = holders.add(UNREACHABLE, HolderKind::Unreachable, tree.retained(tree.unreachable()));
            holders.heads.push((tree.unreachable(), id));
        }
        holders.sorted(tree)
    }

    fn add(&mut self, name: &str, kind: HolderKind, bytes: u64) -> HolderId {
        self.list.push(Holder { name: name.into(), kind, bytes });
        HolderId(self.list.len() as u32 - 1)
    }

    /// Adds a holder for each group of sharing roots that has none of the `owners`, and returns the holder of each group.
    fn add_shared_sets(
        &mut self,
        nodes: &Nodes,
        tree: &Tree,
        sharing: &Sharing,
        owners: &[Option<usize>],
    ) -> Vec<HolderId> {
        let mut group_bytes = vec![None; sharing.group_count()];
        for (&position, &group) in sharing.heads.iter().zip(&sharing.group_of).filter(|(_, group)| **group != 0) {
            *group_bytes[group as usize].get_or_insert(0) += tree.retained(position);
        }
        let mut groups: Vec<_> = (0..).zip(group_bytes).filter_map(|(group, bytes)| Some((group, bytes?))).collect();
        groups.retain(|&(group, _)| owners[group as usize].is_none());
        groups.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let mut holder_of_group = vec![HolderId(MAX_SHARED_SETS as u32); sharing.group_count()];
        for &(group, bytes) in groups.iter().take(MAX_SHARED_SETS) {
            let (members, has_more) = sharing.members(group);
            let mut roots: Vec<_> = members.iter().filter_map(|&root| nodes.root_index(tree.node(root))).collect();
            let name = format!("shared by {}", describe_roots(nodes, &roots, has_more));
            roots.truncate(MAX_SHARERS);
            roots.shrink_to_fit();
            holder_of_group[group as usize] = self.add(&name, HolderKind::Shared(roots), bytes);
        }
        if let Some(rest) = groups.get(MAX_SHARED_SETS..).filter(|rest| !rest.is_empty()) {
            let bytes = rest.iter().map(|(_, bytes)| bytes).sum();
            self.add("shared by other sets of roots", HolderKind::Shared(Vec::new()), bytes);
        }
        holder_of_group
    }

    fn sorted(self, tree: &Tree) -> Self {
        let Self { list, mut heads, .. } = self;
        let mut list: Vec<_> = list.into_iter().enumerate().collect();
        list.sort_by_key(|(_, holder)| match holder.kind {
            HolderKind::Root { reachable, .. } => Reverse((holder.bytes, reachable)),
            _ => Reverse((holder.bytes, None)),
        });
        let mut new_id = vec![HolderId(0); list.len()];
        (0..).zip(&list).for_each(|(new, &(old, _))| new_id[old] = HolderId(new));
        heads.iter_mut().for_each(|(_, holder)| *holder = new_id[holder.0 as usize]);
        let mut positions = BitSet::new(tree.len() + 1);
        heads.iter().for_each(|&(head, _)| positions.insert_if(head.0, true));
        Self { list: list.into_iter().map(|(_, holder)| holder).collect(), heads, numbers: RankIndex::new(positions) }
    }

    /// The holders, largest first. A [`HolderId`] is a position in this list.
    pub fn list(&self) -> &[Holder] {
        &self.list
    }

    /// Each child of the top of the tree that belongs to a holder, in preorder, with that holder.
    pub fn heads(&self) -> &[(Position, HolderId)] {
        &self.heads
    }

    /// Those of the [`Self::heads`] that any position in `range` lies below.
    pub fn heads_over(&self, range: std::ops::Range<Position>) -> &[(Position, HolderId)] {
        &self.heads
            [self.numbers.of(range.start.0 + 1).saturating_sub(1) as usize..self.numbers.of(range.end.0) as usize]
    }

    /// The holder of the object at `position`.
    #[inline]
    pub fn of(&self, position: Position) -> HolderId {
        self.heads[self.numbers.of(position.0 + 1) as usize - 1].1
    }

    /// The holder that the root at `position` is, if that root holds anything.
    pub fn of_root(&self, position: Position) -> Option<HolderId> {
        self.numbers.contains(position.0).then(|| self.of(position))
    }

    /// The bytes of all holders whose kind is `wanted`.
    pub fn bytes(&self, wanted: impl Fn(&HolderKind) -> bool) -> u64 {
        self.list.iter().filter(|holder| wanted(&holder.kind)).map(|holder| holder.bytes).sum()
    }
}

impl std::ops::Index<HolderId> for Holders {
    type Output = Holder;

    fn index(&self, id: HolderId) -> &Holder {
        &self.list[id.0 as usize]
    }
}

/// The position in the catalog of the only root of the program's in a `group`, if all the others are its engine's.
fn owner(nodes: &Nodes, tree: &Tree, sharing: &Sharing, group: u32) -> Option<usize> {
    let (members, has_more) = sharing.members(group);
    let roots = members.iter().filter_map(|&root| nodes.root_index(tree.node(root)));
    let mut programs = roots.filter(|&root| nodes.catalog.roots[root].kind != Root::ENGINE);
    programs.next().filter(|_| !has_more && programs.next().is_none())
}

/// A few words for a set of `roots`. `has_more` says that roots which were not traced belong to it too.
fn describe_roots(nodes: &Nodes, roots: &[usize], has_more: bool) -> String {
    // An async runtime's workers all hold its tasks, through whichever variables they happen to have in scope.
    let thread = |&index: &usize| nodes.facts.thread_of_root(index).map(|thread| thread.name.as_str());
    if let Some(threads) = roots.iter().map(thread).collect::<Option<BTreeSet<_>>>().filter(|_| roots.len() > 3) {
        return match Vec::from_iter(threads)[..] {
            [only] => format!("variables of thread {only}"),
            [first, second] => format!("threads {first} and {second}"),
            _ => "several threads".into(),
        };
    }
    let names: Vec<&str> = roots.iter().take(3).map(|&index| &*nodes.catalog.roots[index].name).collect();
    match (&names[..], has_more) {
        ([], _) => "smaller roots".into(),
        ([first], _) => format!("{first} and smaller roots"),
        ([first, second], false) => format!("{first} and {second}"),
        ([first, second, third], false) if roots.len() == 3 => format!("{first}, {second} and {third}"),
        ([first, second, ..], false) => format!("{first}, {second} and {} more", roots.len() - 2),
        ([first, second, ..], true) => format!("{first}, {second} and more"),
    }
}
