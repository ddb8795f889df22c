//! Every byte belongs to exactly one holder: a root, a set of roots that share it, or nobody.

use super::sharing::Sharing;
use super::tree::{Place, Tree};
use crate::graph::Graph;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The sets of sharing roots beyond the largest so many are reported as one.
const MOST_SHARED_SETS: usize = 1000;
pub const UNREACHABLE: &str = "unreachable";
/// How the name of every shared holder starts.
pub const SHARED: &str = "shared by ";

#[derive(Debug, PartialEq)]
pub enum Kind {
    /// `index` is in the catalog's roots. `reachable` is missing if the root was too small to be traced.
    Root {
        index: usize,
        reachable: Option<u64>,
    },
    /// The catalog's indexes of the roots that share it, as far as they were traced.
    Shared(Vec<usize>),
    Unreachable,
}

pub struct Holder {
    pub name: String,
    pub kind: Kind,
    pub bytes: u64,
}

pub struct Holders {
    /// Those that hold anything, largest first.
    pub list: Vec<Holder>,
    /// Each child of the top that belongs to one of them, in order, with that holder's position in `list`.
    pub heads: Vec<(Place, u32)>,
}

impl Holders {
    pub fn new(graph: &Graph, tree: &Tree, heads: Vec<Place>, sharing: &Sharing) -> Self {
        let root_index = |place: Place| (tree.node[place as usize] as usize).checked_sub(graph.object_count());
        let (mut list, mut owned) = (Vec::new(), Vec::with_capacity(heads.len() + 1));
        let mut group_bytes = vec![None; sharing.group_count()];
        for (&place, &group) in heads.iter().zip(&sharing.group_of).filter(|(_, group)| **group != 0) {
            *group_bytes[group as usize].get_or_insert(0) += tree.retained(place);
        }
        let mut groups: Vec<_> = (0..).zip(group_bytes).filter_map(|(group, bytes)| Some((group, bytes?))).collect();
        groups.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let mut holder_of_group = vec![MOST_SHARED_SETS as u32; sharing.group_count()];
        for &(group, bytes) in groups.iter().take(MOST_SHARED_SETS) {
            let (members, more) = sharing.members(group);
            let roots: Vec<_> = members.iter().filter_map(|&head| root_index(heads[head as usize])).collect();
            holder_of_group[group as usize] = list.len() as u32;
            list.push(Holder {
                name: format!("{SHARED}{}", sharers(graph, &roots, more)),
                kind: Kind::Shared(roots),
                bytes,
            });
        }
        if let Some(rest) = groups.get(MOST_SHARED_SETS..).filter(|rest| !rest.is_empty()) {
            let (name, bytes) = (format!("{SHARED}other sets of roots"), rest.iter().map(|(_, bytes)| bytes).sum());
            list.push(Holder { name, kind: Kind::Shared(Vec::new()), bytes });
        }
        for (head, &place) in (0..).zip(&heads) {
            let Some(index) = root_index(place) else {
                owned.push((place, holder_of_group[sharing.group_of[head as usize] as usize]));
                continue;
            };
            let (bytes, shared) = (tree.retained(place), sharing.reached_bytes.get(&head));
            if shared.is_some() || tree.children(place).next().is_some() {
                let reachable = shared.map_or(Some(bytes), |shared| shared.map(|shared| shared + bytes));
                owned.push((place, list.len() as u32));
                let name = graph.catalog.roots[index].name.clone();
                list.push(Holder { name, kind: Kind::Root { index, reachable }, bytes });
            }
        }
        if tree.children(tree.leaked()).next().is_some() {
            owned.push((tree.leaked(), list.len() as u32));
            list.push(Holder {
                name: UNREACHABLE.into(),
                kind: Kind::Unreachable,
                bytes: tree.retained(tree.leaked()),
            });
        }
        Self::sorted(list, owned)
    }

    fn sorted(list: Vec<Holder>, mut heads: Vec<(Place, u32)>) -> Self {
        let mut list: Vec<_> = list.into_iter().enumerate().collect();
        list.sort_by_key(|(_, holder)| match holder.kind {
            Kind::Root { reachable, .. } => Reverse((holder.bytes, reachable)),
            _ => Reverse((holder.bytes, None)),
        });
        let mut position = vec![0; list.len()];
        (0..).zip(&list).for_each(|(new, &(old, _))| position[old] = new);
        heads.iter_mut().for_each(|(_, holder)| *holder = position[*holder as usize]);
        Self { list: list.into_iter().map(|(_, holder)| holder).collect(), heads }
    }

    /// The position in `list` of the holder of an object's place.
    pub fn of(&self, place: Place) -> usize {
        self.heads[self.heads.partition_point(|&(head, _)| head <= place) - 1].1 as usize
    }

    pub fn bytes(&self, wanted: impl Fn(&Kind) -> bool) -> u64 {
        self.list.iter().filter(|holder| wanted(&holder.kind)).map(|holder| holder.bytes).sum()
    }
}

fn sharers(graph: &Graph, roots: &[usize], more: bool) -> String {
    // An async runtime's workers all hold its tasks, through whichever variables they happen to have in scope.
    let thread = |&index: &usize| graph.facts.thread_of_root(index).map(|thread| thread.name.as_str());
    if let Some(threads) = roots.iter().map(thread).collect::<Option<BTreeSet<_>>>().filter(|_| roots.len() > 3) {
        return match Vec::from_iter(threads)[..] {
            [only] => format!("variables of thread {only}"),
            [first, second] => format!("threads {first} and {second}"),
            _ => "several threads".into(),
        };
    }
    let names: Vec<&str> = roots.iter().take(3).map(|&index| &*graph.catalog.roots[index].name).collect();
    match (&names[..], more) {
        ([], _) => "smaller roots".into(),
        ([first], _) => format!("{first} and smaller roots"),
        ([first, second], false) => format!("{first} and {second}"),
        ([first, second, third], false) if roots.len() == 3 => format!("{first}, {second} and {third}"),
        ([first, second, ..], false) => format!("{first}, {second} and {} more", roots.len() - 2),
        ([first, second, ..], true) => format!("{first}, {second} and more"),
    }
}
