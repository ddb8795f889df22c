//! Answers the page's questions about one holder, type or object. Whatever would take long is done once, beforehand.
//!
//! The page names those by a key: `h3` is a holder, `t3` a type, and `o3` the object at a position of the tree.

use crate::analysis::Analysis;
use crate::analysis::holders::{HolderId, HolderKind};
use crate::analysis::tree::Position;
use crate::analysis::types::TypeId;
use crate::graph::Node;
use crate::sql::Database;
use crate::words;
use heapstats_format::Strength;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::ops::Range;

/// The children of an object that has more than so many are sorted beforehand.
const MANY_CHILDREN: usize = 2000;
/// Only so many of the largest objects of each type are listed.
const OBJECTS_PER_TYPE: usize = 500;
/// Only so many of an object's nearest dominators are listed.
const MAX_PATH: usize = 60;

/// A heap, with the indexes that keep the page's questions quick. Each list of objects is the largest first.
pub struct Queries {
    pub database: Database,
    /// The children of each object that has many.
    many_children: FxHashMap<Position, Vec<Position>>,
    /// The objects directly below each holder.
    by_holder: Vec<Vec<Position>>,
    /// The largest objects of each type.
    by_type: Vec<Vec<Position>>,
}

/// A name from a dump as the page shows it: printable, and not too long.
pub fn shown(name: &str) -> String {
    words::printable(&words::shorten(name, 300, "…")).into()
}

/// The rows of those `items` that are in `range`, and the number of all items.
fn list<T>(items: impl ExactSizeIterator<Item = T>, range: &Range<usize>, row: impl Fn(T) -> Value) -> Value {
    let total = items.len();
    json!({"rows": items.take(range.end).skip(range.start).map(row).collect::<Value>(), "total": total})
}

fn largest_first(analysis: &Analysis, mut objects: Vec<Position>) -> Vec<Position> {
    objects.par_sort_by_cached_key(|&object| Reverse(analysis.tree.retained(object)));
    objects
}

fn objects(analysis: &Analysis) -> impl Iterator<Item = Position> {
    analysis.tree.subtree(Position::TOP).filter(|&position| analysis.is_object(position))
}

fn index_many_children(analysis: &Analysis) -> FxHashMap<Position, Vec<Position>> {
    let tree = &analysis.tree;
    let parents = objects(analysis).filter(|&object| tree.children(object).nth(MANY_CHILDREN).is_some());
    parents.map(|parent| (parent, largest_first(analysis, tree.children(parent).collect()))).collect()
}

fn index_by_holder(analysis: &Analysis) -> Vec<Vec<Position>> {
    let mut by_holder = vec![Vec::new(); analysis.holders.list().len()];
    for &(head, holder) in analysis.holders.heads() {
        by_holder[holder.0 as usize].extend(analysis.top_objects(head));
    }
    by_holder.into_iter().map(|objects| largest_first(analysis, objects)).collect()
}

fn index_by_type(analysis: &Analysis) -> Vec<Vec<Position>> {
    let keep_largest = |objects: &mut Vec<Position>| {
        objects.sort_by_key(|&object| Reverse(analysis.tree.retained(object)));
        objects.truncate(OBJECTS_PER_TYPE);
    };
    let mut by_type = vec![Vec::new(); analysis.types.ids().len()];
    for position in analysis.tree.subtree(Position::TOP) {
        let Some(id) = analysis.types.of(position) else { continue };
        let objects = &mut by_type[id.index()];
        objects.push(position);
        if objects.len() == 4 * OBJECTS_PER_TYPE {
            keep_largest(objects);
        }
    }
    by_type.iter_mut().for_each(keep_largest);
    by_type
}

impl Queries {
    /// Indexes `heap`.
    pub fn new(database: Database) -> Self {
        let heap = database.heap();
        let analysis = &heap.analysis;
        let index = || (index_many_children(analysis), index_by_holder(analysis), index_by_type(analysis));
        let (_, (many_children, by_holder, by_type)) = rayon::join(|| heap.retainers(), index);
        Self { database, many_children, by_holder, by_type }
    }

    /// The key of each type, by its name.
    pub fn type_keys(&self) -> FxHashMap<&str, String> {
        let types = &self.database.heap().analysis.types;
        types.ids().map(|id| (types.name(id), format!("t{}", id.0))).collect()
    }

    /// What the page shows of the thing with that `key`, if there is one. Each list in the answer is cut to `range`.
    pub fn about(&self, key: &str, range: Range<usize>) -> Option<Value> {
        let (kind, index) = key.split_at_checked(1)?;
        let index: u32 = index.parse().ok()?;
        let analysis = &self.database.heap().analysis;
        let is_below = |length: usize| (index as usize) < length;
        match kind {
            "h" if is_below(self.by_holder.len()) => Some(self.about_holder(HolderId(index), &range)),
            "t" if is_below(self.by_type.len()) => Some(self.about_type(TypeId(index), &range)),
            "o" if is_below(analysis.tree.len()) && analysis.is_object(Position(index)) => {
                Some(self.about_object(Position(index), &range))
            }
            _ => None,
        }
    }

    fn about_holder(&self, id: HolderId, range: &Range<usize>) -> Value {
        let analysis = &self.database.heap().analysis;
        let sharers = if let HolderKind::Shared(roots) = &analysis.holders[id].kind { &roots[..] } else { &[] };
        json!({
            "row": self.holder_row(id),
            "children": self.object_list(&self.by_holder[id.0 as usize], range),
            "retainers": list(sharers.iter(), range, |&root| self.node_row(analysis.nodes.roots().start + root as Node)),
        })
    }

    fn about_type(&self, id: TypeId, range: &Range<usize>) -> Value {
        let (name, totals) = (self.database.heap().analysis.types.name(id), self.database.heap().analysis.totals(id));
        let key = format!("t{}", id.0);
        let row = json!({"key": key, "name": shown(name), "shallow": totals.shallow, "retained": totals.retained, "count": totals.count});
        json!({"row": row, "children": self.object_list(&self.by_type[id.index()], range)})
    }

    fn about_object(&self, object: Position, range: &Range<usize>) -> Value {
        let (analysis, edges) = (&self.database.heap().analysis, &self.database.heap().edges);
        let children = match self.many_children.get(&object) {
            Some(children) => self.object_list(children, range),
            None => self.object_list(&largest_first(analysis, analysis.tree.children(object).collect()), range),
        };
        let dominators = analysis.tree.ancestry(object).skip(1).filter(|&above| analysis.is_object(above));
        let mut path: Vec<Value> = dominators.take(MAX_PATH + 1).map(|above| self.object_row(above)).collect();
        if let Some(gap) = path.get_mut(MAX_PATH) {
            *gap = json!({"name": "…"});
        }
        path.push(self.holder_row(analysis.holders.of(object)));
        path.reverse();
        let node = analysis.tree.node(object);
        json!({
            "row": self.object_row(object),
            "path": path,
            "children": children,
            "retainers": list(self.database.heap().retainers().of(node), range, |edge| self.edge_row(edge, edges.source(edge))),
            "references": list(edges.of(node), range, |edge| self.edge_row(edge, edges.target(edge))),
        })
    }

    fn object_list(&self, objects: &[Position], range: &Range<usize>) -> Value {
        list(objects.iter(), range, |&object| self.object_row(object))
    }

    fn holder_row(&self, id: HolderId) -> Value {
        let holder = &self.database.heap().analysis.holders[id];
        let opens = !self.by_holder[id.0 as usize].is_empty();
        json!({"key": format!("h{}", id.0), "name": shown(&holder.name), "retained": holder.bytes, "opens": opens})
    }

    fn object_row(&self, object: Position) -> Value {
        let (analysis, tree) = (&self.database.heap().analysis, &self.database.heap().analysis.tree);
        json!({
            "key": format!("o{}", object.0),
            "step": shown(analysis.steps.name(analysis.steps.to(object))),
            "name": shown(analysis.name_of(tree.node(object))),
            "id": words::object_id(self.database.heap().info(), analysis.nodes.objects.ids.get(tree.node(object))),
            "note": analysis.object_certainty(object).warning().unwrap_or_default(),
            "shallow": tree.shallow(object),
            "retained": tree.retained(object),
            "opens": tree.descendant_count(object) > 0,
        })
    }

    /// The row of an object or a root. A root that holds nothing has no key.
    fn node_row(&self, node: Node) -> Value {
        let analysis = &self.database.heap().analysis;
        let position = analysis.tree.position(node);
        if analysis.is_object(position) {
            return self.object_row(position);
        }
        analysis
            .holders
            .of_root(position)
            .map_or_else(|| json!({"name": shown(analysis.name_of(node))}), |id| self.holder_row(id))
    }

    /// The row of the `node` at one end of `edge`, with what is known of the edge.
    fn edge_row(&self, edge: usize, node: Node) -> Value {
        let (label, holds) = (
            self.database.heap().edges.label(&self.database.heap().analysis.nodes, edge),
            self.database.heap().edges.holds(edge),
        );
        let mut row = self.node_row(node);
        row["step"] = shown(&label.name).into();
        if !holds || label.strength > Strength::Raw {
            let strength = format!("{:?}", label.strength).to_lowercase();
            let remarks = [
                row["note"].as_str().filter(|note| !note.is_empty()),
                Some(&strength),
                (!holds).then_some("holds nothing"),
            ];
            row["note"] = remarks.into_iter().flatten().collect::<Vec<_>>().join(", ").into();
        }
        row
    }
}
