//! The tree of names that flamegraphs draw and diffs match: holder, step, type, step, type.

use super::filter::Filter;
use crate::analysis::Analysis;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    #[default]
    Holder,
    Step,
    Type,
}

#[derive(Clone, Default)]
pub struct Branch {
    pub name: String,
    pub kind: Kind,
    pub parent: usize,
    /// Largest first.
    pub children: Vec<usize>,
    /// Objects of this type here.
    pub count: u64,
    pub own_bytes: u64,
    /// With everything below.
    pub bytes: u64,
}

/// Branch 0 stands above the holders. A branch comes after its parent.
#[derive(Clone)]
pub struct Outline {
    pub branches: Vec<Branch>,
}

/// Builds an outline in which the children of a branch have distinct names.
pub struct Builder<'a> {
    branches: Vec<Branch>,
    by_name: FxHashMap<(usize, &'a str), usize>,
}

impl<'a> Builder<'a> {
    pub fn new() -> Self {
        Self { branches: vec![Branch { name: "all".into(), ..Branch::default() }], by_name: FxHashMap::default() }
    }

    pub fn child(&mut self, parent: usize, name: &'a str, kind: Kind) -> usize {
        *self.by_name.entry((parent, name)).or_insert_with(|| {
            let id = self.branches.len();
            self.branches[parent].children.push(id);
            self.branches.push(Branch { name: name.into(), kind, parent, ..Branch::default() });
            id
        })
    }

    pub fn add(&mut self, id: usize, count: u64, bytes: u64) {
        self.branches[id].count += count;
        self.branches[id].own_bytes += bytes;
    }

    pub fn finish(self) -> Outline {
        let mut branches = self.branches;
        for id in (0..branches.len()).rev() {
            let mut children = std::mem::take(&mut branches[id].children);
            children.sort_by_key(|&child| std::cmp::Reverse(branches[child].bytes));
            branches[id].bytes =
                branches[id].own_bytes + children.iter().map(|&child| branches[child].bytes).sum::<u64>();
            branches[id].children = children;
        }
        Outline { branches }
    }
}

impl Outline {
    pub fn new(analysis: &Analysis) -> Self {
        let (mut builder, mut branch_of) = (Builder::new(), Vec::new());
        for (id, frame) in (0..).zip(&analysis.paths.frames) {
            let branch = match (frame.parent.map(|parent| branch_of[parent as usize]), analysis.frame_names(id)) {
                (None, [_, holder]) => builder.child(0, holder, Kind::Holder),
                (Some(above), ["", type_name]) => builder.child(above, type_name, Kind::Type),
                (Some(above), [step, type_name]) => {
                    let above = builder.child(above, step, Kind::Step);
                    builder.child(above, type_name, Kind::Type)
                }
            };
            builder.add(branch, frame.count, frame.own_bytes);
            branch_of.push(branch);
        }
        builder.finish()
    }

    /// Only the paths through a name in focus. What is too small to show counts towards the branch above it.
    pub fn filtered(&self, filter: &Filter) -> Self {
        let mut in_focus = vec![filter.focus.is_none(); self.branches.len()];
        let mut bytes = vec![0; self.branches.len()];
        for (id, branch) in self.branches.iter().enumerate().skip(1) {
            in_focus[id] = in_focus[branch.parent] || filter.matches(&branch.name);
        }
        for (id, branch) in self.branches.iter().enumerate().skip(1).rev() {
            bytes[id] += if in_focus[id] { branch.own_bytes } else { 0 };
            bytes[branch.parent] += bytes[id];
        }
        let mut holders = self.branches[0].children.clone();
        holders.sort_by_key(|&id| std::cmp::Reverse(bytes[id]));
        let mut shown = vec![true; self.branches.len()];
        holders.iter().skip(filter.top.unwrap_or(usize::MAX)).for_each(|&id| shown[id] = false);
        let (mut builder, mut new_id) = (Builder::new(), vec![0; self.branches.len()]);
        for (id, branch) in self.branches.iter().enumerate().skip(1).filter(|&(id, _)| bytes[id] > 0) {
            shown[id] &= shown[branch.parent] && bytes[id] >= filter.min_size;
            new_id[id] = match (shown[id], branch.parent) {
                (true, parent) => builder.child(new_id[parent], &branch.name, branch.kind),
                (false, 0) => builder.child(0, "(smaller holders)", Kind::Holder),
                (false, parent) => new_id[parent],
            };
            if in_focus[id] {
                builder.add(new_id[id], if shown[id] { branch.count } else { 0 }, branch.own_bytes);
            }
        }
        builder.finish()
    }

    /// The branches from a holder down to `id`.
    pub fn ancestry(&self, id: usize) -> Vec<usize> {
        way_down(id, |id| self.branches[id].parent)
    }

    pub fn path(&self, id: usize) -> Vec<&Branch> {
        self.ancestry(id).into_iter().map(|id| &self.branches[id]).collect()
    }

    /// The text of a path leaves out the type after a step.
    pub fn is_named_in_paths(&self, branch: &Branch) -> bool {
        self.branches[branch.parent].kind != Kind::Step
    }

    /// `SESSIONS → [values] → .inbox: 15,000 × Vec<u8>`.
    pub fn describe(&self, id: usize) -> String {
        let named = self.path(id).into_iter().filter(|branch| self.is_named_in_paths(branch));
        let (text, branch) = (named.map(|branch| &*branch.name).collect::<Vec<_>>().join(" → "), &self.branches[id]);
        match branch.kind {
            Kind::Type => format!("{text}: {} × {}", crate::words::count(branch.count), branch.name),
            _ => text,
        }
    }

    /// Where the bytes of `id` end up: down the largest branches, while those have at least half.
    pub fn heaviest_below(&self, id: usize) -> usize {
        let next = |&id: &usize| {
            let branch = &self.branches[id];
            let passes_on = id == 0 || branch.kind != Kind::Type;
            branch
                .children
                .first()
                .copied()
                .filter(|&child| passes_on || 2 * self.branches[child].bytes >= branch.bytes)
        };
        std::iter::successors(Some(id), next).last().unwrap_or(id)
    }

    /// Without the branches that are too narrow to see even after zooming in a long way.
    pub fn drawable(&self) -> Self {
        const NARROWEST: u64 = 20_000;
        self.filtered(&Filter { min_size: self.branches[0].bytes / NARROWEST, ..Filter::default() })
    }

    /// Every branch but the top, each before its children, the larger first.
    pub fn preorder(&self) -> impl Iterator<Item = usize> {
        let mut stack = vec![0];
        let all = std::iter::from_fn(move || {
            stack.pop().inspect(|&id| stack.extend(self.branches[id].children.iter().rev()))
        });
        all.skip(1)
    }
}

/// The ids on the way from 0, which is left out, down to `id`.
pub fn way_down(id: usize, parent: impl Fn(usize) -> usize) -> Vec<usize> {
    let mut ids: Vec<_> = std::iter::successors(Some(id), |&id| Some(parent(id))).take_while(|&id| id != 0).collect();
    ids.reverse();
    ids
}
