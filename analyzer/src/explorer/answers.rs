//! What the page asks about one holder (`h3`), type (`t3`) or object (`o3`). Whatever would take long is done once.

use crate::analysis::Analysis;
use crate::analysis::holders::Kind;
use crate::analysis::tree::Place;
use crate::graph::{Node, Retainers};
use crate::report::text::id_text;
use crate::words;
use heapstats_format::Strength;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::ops::Range;

/// The children of an object with more than so many are sorted beforehand.
const WIDE: usize = 2000;
const INSTANCES: usize = 500;
const LONGEST_PATH: usize = 60;

pub struct Answers<'a> {
    analysis: &'a Analysis,
    retainers: Retainers,
    /// Each list is the largest first.
    wide: FxHashMap<Place, Vec<Place>>,
    by_holder: Vec<Vec<Place>>,
    by_type: Vec<Vec<Place>>,
}

/// A name for the page.
pub fn shown(name: &str) -> String {
    words::printable(&words::shorten(name, 300, "…")).into()
}

/// The part of a list that was asked for, and the list's length.
fn list<T: Copy>(items: &[T], range: &Range<usize>, row: impl Fn(T) -> Value) -> Value {
    json!({"rows": items.iter().take(range.end).skip(range.start).copied().map(row).collect::<Value>(), "total": items.len()})
}

impl<'a> Answers<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        let tree = &analysis.tree;
        let sorted = |mut places: Vec<Place>| {
            places.par_sort_by_cached_key(|&place| Reverse(tree.retained(place)));
            places
        };
        let index = || {
            let is_wide = |&place: &Place| analysis.is_object(place) && tree.children(place).nth(WIDE).is_some();
            let wide =
                (0..tree.len() as Place).filter(is_wide).map(|place| (place, sorted(tree.children(place).collect())));
            let mut by_holder = vec![Vec::new(); analysis.holders.list.len()];
            for &(head, holder) in &analysis.holders.heads {
                match analysis.is_object(head) {
                    true => by_holder[holder as usize].push(head),
                    false => by_holder[holder as usize].extend(tree.children(head)),
                }
            }
            let mut by_type = vec![Vec::new(); analysis.types.rows.len()];
            let largest = |mut places: Vec<Place>| {
                places.sort_by_key(|&place| Reverse(tree.retained(place)));
                places.truncate(INSTANCES);
                places
            };
            for place in (0..tree.len() as Place).filter(|&place| analysis.is_object(place)) {
                let places = &mut by_type[analysis.types.of(place) as usize];
                places.push(place);
                if places.len() == 4 * INSTANCES {
                    *places = largest(std::mem::take(places));
                }
            }
            (wide.collect(), by_holder.into_iter().map(sorted).collect(), by_type.into_iter().map(largest).collect())
        };
        let (retainers, (wide, by_holder, by_type)) = rayon::join(|| Retainers::new(&analysis.graph), index);
        Self { analysis, retainers, wide, by_holder, by_type }
    }

    /// By name.
    pub fn type_keys(&self) -> FxHashMap<&str, String> {
        self.analysis.types.rows.iter().enumerate().map(|(index, row)| (&*row.name, format!("t{index}"))).collect()
    }

    /// Each list in the answer is cut to `range`.
    pub fn about(&self, key: &str, range: Range<usize>) -> Option<Value> {
        let (kind, index) = key.split_at_checked(1)?;
        let (analysis, index) = (self.analysis, index.parse::<u32>().ok()? as usize);
        let children = |places: &[Place]| list(places, &range, |place| self.object_row(place));
        match kind {
            "h" => {
                let holder = analysis.holders.list.get(index)?;
                let sharers = if let Kind::Shared(roots) = &holder.kind { &roots[..] } else { &[] };
                let retainers =
                    list(sharers, &range, |root| self.node_row((analysis.graph.object_count() + root) as Node));
                Some(
                    json!({"row": self.holder_row(index), "children": children(&self.by_holder[index]), "retainers": retainers}),
                )
            }
            "t" => {
                let row = analysis.types.rows.get(index)?;
                let row = json!({"key": key, "name": shown(&row.name), "shallow": row.shallow, "retained": row.retained, "count": row.count});
                Some(json!({"row": row, "children": children(&self.by_type[index])}))
            }
            "o" if index < analysis.tree.len() && analysis.is_object(index as Place) => {
                Some(self.about_object(index as Place, &range))
            }
            _ => None,
        }
    }

    fn about_object(&self, place: Place, range: &Range<usize>) -> Value {
        let (analysis, graph, tree) = (self.analysis, &self.analysis.graph, &self.analysis.tree);
        let mut few = Vec::new();
        let children = self.wide.get(&place).unwrap_or_else(|| {
            few.extend(tree.children(place));
            few.sort_by_key(|&child| Reverse(tree.retained(child)));
            &few
        });
        let above = tree.ancestry(place).skip(1).filter(|&above| analysis.is_object(above));
        let mut path: Vec<Value> = above.take(LONGEST_PATH + 1).map(|above| self.object_row(above)).collect();
        if let Some(gap) = path.get_mut(LONGEST_PATH) {
            *gap = json!({"name": "…"});
        }
        path.push(self.holder_row(analysis.holders.of(place)));
        path.reverse();
        let over = |edge: usize, node: Node| {
            let (mut row, label) = (self.node_row(node), graph.label(edge));
            row["step"] = shown(&label.name).into();
            if !graph.holds(edge) || label.strength > Strength::Raw {
                let strength = format!("{:?}", label.strength).to_lowercase();
                row["note"] = if graph.holds(edge) { strength } else { format!("{strength}, holds nothing") }.into();
            }
            row
        };
        let (node, edges) = (tree.node[place as usize], graph.edges(tree.node[place as usize]));
        let references: Value =
            edges.clone().take(range.end).skip(range.start).map(|edge| over(edge, graph.target(edge))).collect();
        json!({
            "row": self.object_row(place),
            "path": path,
            "children": list(children, range, |child| self.object_row(child)),
            "retainers": list(self.retainers.of(node), range, |edge| over(edge as usize, graph.source(edge as usize))),
            "references": {"rows": references, "total": edges.len()},
        })
    }

    fn holder_row(&self, index: usize) -> Value {
        let holder = &self.analysis.holders.list[index];
        json!({"key": format!("h{index}"), "name": shown(&holder.name), "retained": holder.bytes, "opens": !self.by_holder[index].is_empty()})
    }

    fn object_row(&self, place: Place) -> Value {
        let (analysis, tree) = (self.analysis, &self.analysis.tree);
        json!({
            "key": format!("o{place}"),
            "step": shown(&analysis.steps.names[analysis.steps.to(place) as usize]),
            "name": shown(&analysis.types.at(place).short_name),
            "id": id_text(&analysis.graph.catalog.info, analysis.id(place)),
            "shallow": tree.shallow(place),
            "retained": tree.retained(place),
            "opens": tree.children(place).next().is_some(),
        })
    }

    fn node_row(&self, node: Node) -> Value {
        let (place, heads) = (self.analysis.tree.place_of[node as usize], &self.analysis.holders.heads);
        match heads.binary_search_by_key(&place, |&(head, _)| head) {
            _ if self.analysis.is_object(place) => self.object_row(place),
            Ok(head) => self.holder_row(heads[head].1 as usize),
            Err(_) => json!({"name": shown(self.analysis.name_of(node))}),
        }
    }
}
