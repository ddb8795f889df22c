//! The paths of several dumps as one tree.

use crate::analysis::certainty::Certainty;
use crate::sentence::{self, PathItem};
use crate::summary::path_tree::{BranchKind, PathTree, way_down};
use rustc_hash::FxHashMap;

/// One path in all the dumps. Each figure is a list with an entry for each dump.
pub struct Path<'a> {
    /// A holder, a step, or the type that stands in for a step without a name.
    pub name: &'a str,
    /// Which of those it is.
    pub kind: BranchKind,
    /// The index of the path that this one extends.
    pub parent: usize,
    /// The indexes of the paths that extend this one.
    pub children: Vec<usize>,
    /// The objects that are here, by type.
    pub types: Vec<Objects<'a>>,
    /// The bytes here, without those below.
    pub own_bytes: Vec<u64>,
    /// The bytes here and below.
    pub bytes: Vec<u64>,
    /// The most that one object here retains in the last dump, or 0 if the objects make a list or a tree.
    pub largest_bytes: u64,
}

impl Path<'_> {
    /// Whether the path ends in a block that has neither a type nor a step to name it.
    pub fn is_untyped_block(&self) -> bool {
        self.kind == BranchKind::Type && self.types.iter().all(|objects| objects.certainty == Certainty::Unknown)
    }
}

/// The objects of one type at one [`Path`].
pub struct Objects<'a> {
    /// The name of the type.
    pub name: &'a str,
    /// How that type is known, over all the dumps.
    pub certainty: Certainty,
    /// How many there are.
    pub counts: Vec<u64>,
    /// Their bytes, with all below them.
    pub bytes: Vec<u64>,
}

/// The paths that any of several dumps has.
pub struct Merged<'a> {
    /// Each path comes after its parent. The first stands above the holders.
    pub paths: Vec<Path<'a>>,
}

/// The last of `values`, less the first.
pub fn change(values: &[u64]) -> i64 {
    values[values.len() - 1] as i64 - values[0] as i64
}

impl<'a> Merged<'a> {
    /// Merges `trees` by name.
    pub fn new(trees: &[&'a PathTree]) -> Self {
        let zeros = || vec![0; trees.len()];
        let new = |name, kind, parent| Path {
            name,
            kind,
            parent,
            children: vec![],
            types: vec![],
            own_bytes: zeros(),
            bytes: zeros(),
            largest_bytes: 0,
        };
        let (mut paths, mut by_name, mut by_type) =
            (vec![new("all", BranchKind::Root, 0)], FxHashMap::default(), FxHashMap::default());
        for (dump, tree) in trees.iter().enumerate() {
            let mut path_of = vec![0];
            for branch in &tree.branches[1..] {
                let mut id = path_of[branch.parent];
                if tree.is_named_in_paths(branch) {
                    let parent = id;
                    id = *by_name.entry((parent, &*branch.name)).or_insert(paths.len());
                    if id == paths.len() {
                        paths[parent].children.push(id);
                        paths.push(new(&branch.name, branch.kind, parent));
                    }
                }
                let path = &mut paths[id];
                path.own_bytes[dump] += branch.own_bytes;
                if dump == trees.len() - 1 {
                    path.largest_bytes = path.largest_bytes.max(branch.largest_bytes);
                }
                if branch.kind == BranchKind::Type {
                    let position = *by_type.entry((id, &*branch.name)).or_insert_with(|| {
                        path.types.push(Objects {
                            name: &branch.name,
                            certainty: Certainty::Unknown,
                            counts: zeros(),
                            bytes: zeros(),
                        });
                        path.types.len() - 1
                    });
                    let objects = &mut path.types[position];
                    objects.certainty = branch.certainty.into_iter().fold(objects.certainty, Certainty::and);
                    objects.counts[dump] += branch.count;
                    objects.bytes[dump] += branch.bytes;
                }
                path_of.push(id);
            }
            for id in (0..paths.len()).rev() {
                paths[id].bytes[dump] += paths[id].own_bytes[dump];
                let (parent, bytes) = (paths[id].parent, paths[id].bytes[dump]);
                paths[parent].bytes[dump] += if id > 0 { bytes } else { 0 };
            }
        }
        Self { paths }
    }

    /// The indexes of the paths from a holder down to `id`.
    pub fn ancestry(&self, id: usize) -> Vec<usize> {
        way_down(id, |id| self.paths[id].parent)
    }

    /// The last item of each of the paths `ids`.
    pub fn items(&self, ids: &[usize]) -> Vec<PathItem> {
        let item = |path: &Path| match path.kind {
            BranchKind::Step => PathItem::Step(path.name.into()),
            _ if path.is_untyped_block() => PathItem::Untyped(path.name.into()),
            _ => PathItem::Name(path.name.into()),
        };
        ids.iter().map(|&id| item(&self.paths[id])).collect()
    }

    /// The whole text of the path `id`.
    pub fn text(&self, id: usize) -> String {
        sentence::path_text(&self.items(&self.ancestry(id)))
    }
}
