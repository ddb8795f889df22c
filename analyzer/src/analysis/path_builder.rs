//! Builds a tree of [`Paths`] by name, and folds its lists and trees.
//!
//! Something that is met twice on a path may be a coincidence, and folding it would join two chains. So a type or a field
//! counts as recursion only when it comes for the fourth time. The few paths that were made before that was known are
//! merged when the tree is added to another builder.

use super::paths::{CrossReference, Domination, Figures, Kind, Path, PathId, Paths, Role};
use super::steps::Step;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

/// How often a type or a field must have been met on a path for the next one to be recursion.
const REPEATS: usize = 3;

/// A tree of paths while it is made.
#[derive(Default)]
pub struct PathBuilder {
    paths: Paths,
    /// The path that a step and a type lead to from a parent. Recursion leads to a path that is no child of it.
    targets: FxHashMap<(PathId, Arc<str>, Arc<str>), PathId>,
    tops: FxHashMap<(Arc<str>, Role), PathId>,
}

impl PathBuilder {
    /// Starts a tree that will have all of `trees` added to it.
    pub fn for_trees<'a>(trees: impl IntoIterator<Item = &'a Paths>) -> Self {
        let links = trees.into_iter().flat_map(|tree| tree.links.iter().cloned()).collect();
        Self { paths: Paths { links, ..Paths::default() }, ..Self::default() }
    }

    /// The paths so far. Their totals are not added up yet.
    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    /// The path `id`, to add objects to.
    #[inline]
    pub fn path_mut(&mut self, id: PathId) -> &mut Path {
        &mut self.paths.list[id.index()]
    }

    /// The top for roots of this `kind`, which may be new.
    pub fn top(&mut self, kind: &Arc<Kind>) -> PathId {
        let key = (kind.name.clone(), kind.role);
        self.tops.get(&key).copied().unwrap_or_else(|| {
            let id = self.add(None, &Arc::default(), kind);
            *self.tops.entry(key).or_insert(id)
        })
    }

    /// The path of the objects of this `kind` that `step` leads to from `parent`, which may be new.
    ///
    /// Also returns whether that is the path's own step from its own parent, so that the objects are its entries.
    pub fn follow(&mut self, parent: PathId, step: &Arc<Step>, kind: &Arc<Kind>) -> (PathId, bool) {
        let (mut above, mut way) = (parent, step.clone());
        // The nodes of a list lie side by side below its head, whatever their types and their order are.
        while let Some(head) = self.paths[above].parent.filter(|_| self.is_link(above, &way)) {
            (above, way) = (head, self.paths[above].step.clone());
        }
        let key = (above, way.name.clone(), kind.name.clone());
        let id = self.targets.get(&key).copied().unwrap_or_else(|| {
            let id = self.recursion(above, &way, kind).unwrap_or_else(|| self.add(Some(above), &way, kind));
            *self.targets.entry(key).or_insert(id)
        });
        let path = self.path_mut(id);
        let is_entry = path.parent == Some(parent) && path.step.name == step.name;
        path.is_linked |= !is_entry;
        (id, is_entry)
    }

    /// Whether `step` is a list's link. It is one from the moment that it is taken again and again to get to `parent`.
    fn is_link(&mut self, parent: PathId, step: &Step) -> bool {
        let run = self.paths.ancestry(parent).take(REPEATS).take_while(|&id| self.paths[id].step.name == step.name);
        if step.is_field() && !step.is_element() && run.count() == REPEATS {
            self.paths.links.insert(step.name.clone());
        }
        self.paths.links.contains(&step.name)
    }

    /// The path at or above `parent` that objects of this `kind` fold into, if they are its recursion.
    fn recursion(&mut self, parent: PathId, step: &Step, kind: &Kind) -> Option<PathId> {
        let is_same = |&id: &PathId| {
            let path = &self.paths[id];
            let has_same_use = !kind.is_generic || step.name.is_empty() || path.step.name == step.name;
            path.parent.is_some() && path.kind.name == kind.name && has_same_use
        };
        // Below a type that says what its objects are, a generic one has a new use.
        let above = self.paths.ancestry(parent).take_while(|&id| !kind.is_generic || !self.paths[id].kind.is_telling());
        // A library's field from one of its types to the same can only be the link of a container.
        let is_chunk = kind.is_telling() && !kind.is_users && step.short_name.is_empty() && step.is_field();
        // Where a cycle is entered is a matter of chance.
        let is_link = is_chunk || self.paths[parent].step.enters_cycle();
        let is_recursive =
            |&(times, id): &(usize, PathId)| times == REPEATS || self.paths[id].is_recursive || is_link && id == parent;
        let (_, id) = (1..).zip(above.filter(is_same)).find(is_recursive)?;
        self.path_mut(id).is_recursive = true;
        Some(id)
    }

    fn add(&mut self, parent: Option<PathId>, step: &Arc<Step>, kind: &Arc<Kind>) -> PathId {
        self.paths.list.push(Path {
            parent,
            children: Vec::new(),
            step: step.clone(),
            kind: kind.clone(),
            type_id: None,
            library: None,
            is_linked: false,
            is_recursive: false,
            own: Figures::default(),
            objects: 0,
            bytes: 0,
        });
        PathId(self.paths.list.len() as u32 - 1)
    }

    /// Adds the paths of `tree` without their objects, and returns the id that each has here.
    ///
    /// One that has fewer than `least` bytes is left out, and gets the id of the path above it. A top always stays.
    pub fn add_paths(&mut self, tree: &Paths, least: u64) -> Vec<PathId> {
        let mut ids: Vec<PathId> = Vec::with_capacity(tree.list.len());
        for path in &tree.list {
            let id = match path.parent.map(|parent| ids[parent.index()]) {
                None => self.top(&path.kind),
                Some(parent) if path.bytes < least => {
                    ids.push(parent);
                    continue;
                }
                Some(parent) => self.follow(parent, &path.step, &path.kind).0,
            };
            let ours = self.path_mut(id);
            ours.type_id = ours.type_id.or(path.type_id);
            ours.library = path.library.clone().or(ours.library.take());
            ours.is_linked |= path.is_linked;
            ours.is_recursive |= path.is_recursive;
            ids.push(id);
        }
        ids
    }

    /// Like [`Self::add_paths`], and adds the objects too. `figures` says what to add for each path.
    pub fn add_tree(&mut self, tree: &Paths, least: u64, figures: impl Fn(&Path) -> Figures) -> Vec<PathId> {
        let ids = self.add_paths(tree, least);
        for (path, &id) in tree.list.iter().zip(&ids) {
            let (all, ours) = (figures(path), self.path_mut(id));
            let Figures { objects, bytes, untouched, elsewhere, .. } = all;
            ours.own.add(&match path.parent.map(|parent| ids[parent.index()]) {
                Some(_) if path.bytes < least => Figures { objects, bytes, untouched, elsewhere, ..Figures::default() },
                parent if parent == ours.parent && path.step.name == ours.step.name => all,
                _ => Figures { entries: 0, holders: 0, guessed: 0, ..all },
            });
        }
        let (id, is_kept) = (|old: PathId| ids[old.index()], |old: PathId| tree[old].bytes >= least);
        let kept = tree.cross_references.iter().filter(|it| is_kept(it.source) && is_kept(it.target));
        let moved = kept.map(|it| CrossReference { source: id(it.source), target: id(it.target), ..it.clone() });
        self.paths.cross_references.extend(moved);
        let moved =
            tree.dominations.iter().map(|it| Domination { path: id(it.path), dominator: it.dominator.map(id), ..*it });
        self.paths.dominations.extend(moved.filter(|it| it.dominator != Some(it.path)));
        ids
    }

    /// Adds up the bytes and the objects below each path, and sorts its children.
    pub fn finish(self) -> Paths {
        let mut paths = self.paths;
        let (bytes, objects) = (paths.sums(|_, path| path.own.bytes), paths.sums(|_, path| path.own.objects));
        let mut ids = Vec::from_iter(paths.iter().map(|(id, _)| id));
        ids.sort_by_key(|id| Reverse(bytes[id.index()]));
        for id in ids {
            // References come from an object's parts too, such as the nodes of a map. Those are one holder.
            let owners = paths[id].parent.map_or(1, |parent| paths[parent].own.count.max(1));
            let path = &mut paths.list[id.index()];
            path.own.holders = path.own.holders.min(owners);
            (path.bytes, path.objects) = (bytes[id.index()], objects[id.index()]);
            match path.parent {
                Some(parent) => paths.list[parent.index()].children.push(id),
                None => paths.tops.push(id),
            }
        }
        paths
    }
}
