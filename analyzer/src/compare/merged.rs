//! The paths of several dumps as one tree.

use crate::summary::path_tree::{BranchKind, PathTree, way_down};
use rustc_hash::FxHashMap;

/// Figures are by dump.
pub struct Path<'a> {
    /// A holder, a step, or the type that stands in for a step without a name.
    pub name: &'a str,
    pub kind: BranchKind,
    pub parent: usize,
    pub children: Vec<usize>,
    /// The types of the objects that are here, each with its counts.
    pub types: Vec<(&'a str, Vec<u64>)>,
    pub own_bytes: Vec<u64>,
    /// With everything below.
    pub bytes: Vec<u64>,
}

/// Path 0 stands above the holders. A path comes after its parent.
pub struct Merged<'a> {
    pub paths: Vec<Path<'a>>,
}

/// From the first dump to the last.
pub fn change(values: &[u64]) -> i64 {
    values[values.len() - 1] as i64 - values[0] as i64
}

impl<'a> Merged<'a> {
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
                if branch.kind == BranchKind::Type {
                    let position = *by_type.entry((id, &*branch.name)).or_insert_with(|| {
                        path.types.push((&branch.name, zeros()));
                        path.types.len() - 1
                    });
                    path.types[position].1[dump] += branch.count;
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

    /// From a holder down to `id`.
    pub fn ancestry(&self, id: usize) -> Vec<usize> {
        way_down(id, |id| self.paths[id].parent)
    }

    pub fn join(&self, ids: &[usize]) -> String {
        ids.iter().map(|&id| self.paths[id].name).collect::<Vec<_>>().join(" → ")
    }

    pub fn text(&self, id: usize) -> String {
        self.join(&self.ancestry(id))
    }
}
