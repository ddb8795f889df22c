//! Answers the page's questions about one thing, which it names by a key.
//!
//! | key | names |
//! |---|---|
//! | `h3`, `t3`, `f3`, `s3` | a holder, a type, a field, an allocation site |
//! | `b3` | a branch of the paths, which is a frame of the flamegraph |
//! | `o3` | the object at a position of the dominator tree |
//! | `i8000` | the object that has an id, or that an address is inside of |

use super::indexes::{Indexes, largest_first};
use crate::analysis::Analysis;
use crate::analysis::certainty::Certainty;
use crate::analysis::holders::{HolderId, HolderKind};
use crate::analysis::paths::PathId;
use crate::analysis::tree::Position;
use crate::analysis::types::TypeId;
use crate::graph::{Node, OrderedMap};
use crate::heap::Heap;
use crate::report::flames::{BranchKind, Flames};
use crate::sql::Database;
use crate::summary::sites::{Site, shares};
use crate::words;
use heapstats_format::Strength;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::ops::Range;
use std::sync::Arc;

/// Of a long chain of dominators, only so many are listed from each end.
const PATH_ENDS: usize = 20;

/// A heap, with the indexes that keep the page's questions quick.
pub struct Queries {
    pub database: Database,
    indexes: Indexes,
    /// The number of each site, by the address of its place.
    site_numbers: FxHashMap<usize, usize>,
}

/// A name from a dump as the page shows it: printable, and not too long.
pub fn shown(name: &str) -> String {
    words::printable(&words::shorten(name, 300, "…")).into()
}

/// How a type is known, in words.
pub fn known(certainty: Certainty) -> &'static str {
    certainty.warning().unwrap_or(certainty.keyword())
}

/// The rows of those `items` that are in `range`, and the number of all items.
fn list<T>(items: impl ExactSizeIterator<Item = T>, range: &Range<usize>, row: impl Fn(T) -> Value) -> Value {
    let total = items.len();
    json!({"rows": items.take(range.end).skip(range.start).map(row).collect::<Value>(), "total": total})
}

/// Those `facts` that have a text, as `[title, text]`.
fn facts<const N: usize>(facts: [(&str, &str); N]) -> Value {
    facts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(title, text)| json!([title, shown(text)])).collect()
}

impl Queries {
    /// Indexes `heap`.
    pub fn new(heap: Heap) -> Self {
        let indexes = Indexes::new(&heap);
        let site_numbers = heap.summary().sites.iter().map(|site| Arc::as_ptr(&site.place) as usize).zip(0..).collect();
        Self { database: Database::new(heap), indexes, site_numbers }
    }

    /// The heap that the questions are about.
    pub fn heap(&self) -> &Heap {
        self.database.heap()
    }

    fn analysis(&self) -> &Analysis {
        &self.heap().analysis
    }

    /// The picture of the heap's paths.
    pub fn flames(&self) -> &Flames {
        &self.indexes.flames
    }

    /// What the page shows of the thing with that `key`, if there is one. Each list in the answer is cut to `range`.
    pub fn about(&self, key: &str, range: Range<usize>) -> Option<Value> {
        let (kind, number) = key.split_at_checked(1)?;
        let number: u64 = number.parse().ok()?;
        let below = |length: usize| (number < length as u64).then_some(number as usize);
        let (analysis, indexes, range) = (self.analysis(), &self.indexes, &range);
        Some(match kind {
            "h" => self.about_holder(HolderId(below(indexes.by_holder.len())? as u32), range),
            "t" => self.about_type(TypeId(below(indexes.by_type.len())? as u32), range),
            "f" => self.about_field(below(indexes.fields.len())?, range),
            "s" => self.about_site(&self.heap().summary().sites[below(self.heap().summary().sites.len())?], range),
            "b" => self.about_branch(below(indexes.by_branch.len())?, range),
            "o" => {
                let position = Position(below(analysis.tree.len())? as u32);
                self.about_object(analysis.is_object(position).then_some(position)?, range)
            }
            "i" => self.about_object(self.object_at(number)?, range),
            _ => return None,
        })
    }

    /// The object that has this `id`. Where ids are addresses, one inside the object will do.
    pub fn object_at(&self, id: u64) -> Option<Position> {
        let (nodes, (start, node)) = (&self.analysis().nodes, self.heap().id_index().at_or_before(id)?);
        let is_inside = id - start < nodes.size(node) && !nodes.is_collected(node);
        (id == start || is_inside).then(|| self.analysis().tree.position(node))
    }

    fn about_holder(&self, id: HolderId, range: &Range<usize>) -> Value {
        let (analysis, edges) = (self.analysis(), &self.heap().edges);
        let (holder, first_root) = (&analysis.holders[id], analysis.nodes.roots().start);
        let mut answer = json!({
            "row": self.holder_row(id),
            "children": self.object_list(&self.indexes.by_holder[id.0 as usize], range),
            "sites": self.site_list(self.heap().summary().sites_by_holder.get(&holder.name), range),
        });
        match &holder.kind {
            &HolderKind::Root { index, reachable } => {
                let root = &analysis.nodes.catalog.roots[index];
                let thread = self.heap().facts().thread_of_root(index).map_or("", |thread| &thread.name);
                answer["row"]["reachable"] = json!(reachable);
                answer["facts"] = facts([
                    ("Root", &root.kind),
                    ("Type", &root.type_name),
                    ("Where", &root.location),
                    ("Thread", thread),
                ]);
                answer["references"] =
                    list(edges.of(first_root + index as Node), range, |edge| self.edge_row(edge, edges.target(edge)));
            }
            HolderKind::Shared(roots) => {
                answer["sharers"] = list(roots.iter(), range, |&root| self.node_row(first_root + root as Node));
            }
            HolderKind::Unreachable => {}
        }
        answer
    }

    fn about_type(&self, id: TypeId, range: &Range<usize>) -> Value {
        let analysis = self.analysis();
        json!({
            "row": self.type_row(id),
            "facts": facts([("Type", known(analysis.type_certainty(id))), ("Aliases", &analysis.types[id].aliases.join(", "))]),
            "sites": self.site_list(self.heap().summary().sites_by_type.get(analysis.types.name(id)), range),
            "paths": list(self.indexes.branches_by_type[id.index()].iter(), range, |&branch| self.branch_row(branch)),
            "children": self.object_list(&self.indexes.by_type[id.index()], range),
        })
    }

    fn about_field(&self, number: usize, range: &Range<usize>) -> Value {
        let branches = &self.indexes.fields[number];
        json!({
            "row": self.field_row(number),
            "paths": list(branches.iter(), range, |&branch| self.branch_row(branch)),
            "children": self.objects_at(branches, range),
        })
    }

    fn about_site(&self, site: &Site, range: &Range<usize>) -> Value {
        let samples = self.heap().summary().samples.0.iter();
        let made = samples.filter(|sample| sample.stack.site.as_ref().is_some_and(|it| Arc::ptr_eq(it, &site.place)));
        let made = Vec::from_iter(made);
        let mut held = OrderedMap::<usize, u64>::default();
        for (sample, bytes) in made.iter().zip(shares::apportion(&made, site.bytes)) {
            *held.entry(self.branch_of(sample.at)).or_default() += bytes;
        }
        held.sort_by(|_, one, _, other| other.cmp(one));
        let held_row = |(branch, bytes): (usize, u64)| {
            let mut row = self.branch_row(branch);
            row["retained"] = bytes.into();
            row
        };
        let objects = largest_first(self.analysis(), made.iter().map(|sample| sample.position).collect());
        let caller = site.caller.as_ref().map_or("", |caller| &caller.name);
        json!({
            "row": self.site_row(site),
            "facts": facts([("File", &site.place.file), ("Module", &site.place.module), ("Called from", caller)]),
            "paths": list(held.into_iter(), range, held_row),
            "children": self.object_list(&objects, range),
        })
    }

    fn about_branch(&self, id: usize, range: &Range<usize>) -> Value {
        let (branches, samples) = (&self.flames().branches, &self.heap().summary().samples.0);
        let (mut sampled, mut pending) = (Vec::new(), Vec::from_iter((!samples.is_empty()).then_some(id)));
        while let Some(below) = pending.pop() {
            sampled.extend(
                self.indexes.samples_by_branch.get(&below).into_iter().flatten().map(|&number| &samples[number]),
            );
            pending.extend(&branches[below].children);
        }
        json!({
            "row": self.branch_row(id),
            "facts": facts([("Type", branches[id].certainty.map_or("", known))]),
            "sites": self.site_list(Some(&shares::sites(&sampled, branches[id].bytes)), range),
            "children": self.objects_at(&[id], range),
        })
    }

    fn about_object(&self, object: Position, range: &Range<usize>) -> Value {
        let (analysis, edges, summary) = (self.analysis(), &self.heap().edges, self.heap().summary());
        let node = analysis.tree.node(object);
        let (all, nearest) = (self.heap().retainers().of(node), self.indexes.edge_towards_root(self.heap(), object));
        let retainers = nearest.into_iter().chain(all.clone().filter(|&edge| Some(edge) != nearest));
        let retainer_row = |edge| {
            let mut row = self.edge_row(edge, edges.source(edge));
            if analysis.nodes.root_index(edges.source(edge)).is_some() {
                row["mark"] = "root".into();
            } else if Some(edge) == nearest {
                row["mark"] = "way to a root".into();
            }
            row
        };
        let sample = self.indexes.sample_of.get(&object).map(|&number| &summary.samples.0[number]);
        let sites = sample.map(|sample| shares::sites(&[sample], analysis.tree.shallow(object)));
        let branch = self.branch_of(analysis.placement.of(object));
        let mut row = self.object_row(object);
        row["type"] = format!("t{}", analysis.type_of(node).0).into();
        json!({
            "row": row,
            "facts": facts([("Type", known(analysis.object_certainty(object)))]),
            "home": {"key": format!("b{branch}"), "name": shown(&analysis.path_text(object))},
            "sites": self.site_list(sites.as_ref(), range),
            "dominators": self.dominators(object),
            "children": self.object_list(&self.indexes.children(analysis, object), range),
            "retainers": {"rows": retainers.take(range.end).skip(range.start).map(retainer_row).collect::<Value>(), "total": all.len()},
            "references": list(edges.of(node), range, |edge| self.edge_row(edge, edges.target(edge))),
        })
    }

    /// The rows from the holder of `object` down to its dominator. A row without a key stands for the middle of a long chain.
    fn dominators(&self, object: Position) -> Value {
        let analysis = self.analysis();
        let mut chain = Vec::from_iter(analysis.tree.ancestry(object).skip(1));
        chain.pop_if(|top| !analysis.is_object(*top));
        let left_out =
            if chain.len() > 3 * PATH_ENDS { chain.drain(PATH_ENDS..chain.len() - PATH_ENDS).len() } else { 0 };
        let mut rows = Vec::from_iter(chain.iter().rev().map(|&above| self.object_row(above)));
        if left_out > 0 {
            rows.insert(PATH_ENDS, json!({"name": format!("… {} levels …", words::count(left_out as u64))}));
        }
        rows.insert(0, self.holder_row(analysis.holders.of(object)));
        rows.into()
    }

    fn object_list(&self, objects: &[Position], range: &Range<usize>) -> Value {
        list(objects.iter(), range, |&object| self.object_row(object))
    }

    /// The objects at some `branches`. One that has none of its own, as a field or a root, has those that it leads to.
    fn objects_at(&self, branches: &[usize], range: &Range<usize>) -> Value {
        let (mut candidates, mut total, mut pending) = (Vec::new(), 0, branches.to_vec());
        while let Some(id) = pending.pop() {
            match &self.indexes.by_branch[id][..] {
                [] => pending.extend(&self.flames().branches[id].children),
                objects => {
                    total += objects.len();
                    candidates.extend(objects.iter().take(range.end));
                }
            }
        }
        let mut list = self.object_list(&largest_first(self.analysis(), candidates), range);
        list["total"] = total.into();
        list
    }

    fn site_list(&self, sites: Option<&Vec<Site>>, range: &Range<usize>) -> Value {
        list(sites.map_or(&[][..], |sites| sites).iter(), range, |site| self.site_row(site))
    }

    /// The branch that `path` counts towards.
    pub fn branch_of(&self, path: PathId) -> usize {
        self.indexes.branch_of_path[path.index()]
    }

    /// The row of a branch, which is named by its whole path. Its note is the type that the path leaves out.
    pub fn branch_row(&self, id: usize) -> Value {
        let branch = &self.flames().branches[id];
        let name = branch.path.map_or("The whole heap".into(), |path| self.analysis().paths.text(path));
        let mut row = json!({"key": format!("b{id}"), "name": shown(&name), "retained": branch.bytes});
        if branch.kind == BranchKind::Type && !name.ends_with(&branch.name) {
            row["note"] = shown(&branch.name).into();
        }
        if branch.kind == BranchKind::Type && branch.count > 0 {
            (row["count"], row["shallow"]) = (branch.count.into(), branch.own_bytes.into());
        }
        row
    }

    /// The row of each field, those with the largest path first.
    pub fn field_rows(&self) -> impl ExactSizeIterator<Item = Value> {
        (0..self.indexes.fields.len()).map(|number| self.field_row(number))
    }

    fn field_row(&self, number: usize) -> Value {
        let (paths, branches) = (self.flames(), &self.indexes.fields[number]);
        let name = &paths.branches[branches[0]].name;
        let is_outermost = |&&id: &&usize| paths.path(id).iter().filter(|above| above.name == *name).count() == 1;
        let bytes: u64 = branches.iter().filter(is_outermost).map(|&id| paths.branches[id].bytes).sum();
        json!({"key": format!("f{number}"), "name": shown(name), "retained": bytes})
    }

    /// The row of a `site`, with the bytes that it has made of some objects.
    pub fn site_row(&self, site: &Site) -> Value {
        let mut row = json!({"name": shown(&site.place.label()), "retained": site.bytes, "samples": site.samples});
        if let Some(number) = self.site_numbers.get(&(Arc::as_ptr(&site.place) as usize)) {
            row["key"] = format!("s{number}").into();
        }
        row
    }

    /// The row of a type.
    pub fn type_row(&self, id: TypeId) -> Value {
        let (name, totals) = (shown(self.analysis().types.name(id)), self.analysis().totals(id));
        json!({"key": format!("t{}", id.0), "name": name, "shallow": totals.shallow, "retained": totals.retained, "count": totals.count})
    }

    /// The row of a holder.
    pub fn holder_row(&self, id: HolderId) -> Value {
        let (holder, children) = (&self.analysis().holders[id], self.indexes.by_holder[id.0 as usize].len());
        json!({"key": format!("h{}", id.0), "name": shown(&holder.name), "retained": holder.bytes, "children": children})
    }

    fn object_row(&self, object: Position) -> Value {
        let (analysis, tree) = (self.analysis(), &self.analysis().tree);
        json!({
            "key": format!("o{}", object.0),
            "step": shown(&analysis.steps[analysis.steps.to(object)].name),
            "name": shown(analysis.name_of(tree.node(object))),
            "id": words::object_id(self.heap().info(), analysis.nodes.objects.ids.get(tree.node(object))),
            "note": analysis.object_certainty(object).warning().unwrap_or_default(),
            "shallow": tree.shallow(object),
            "retained": tree.retained(object),
            "children": self.indexes.child_count(analysis, object),
        })
    }

    /// The row of an object or a root. A root that holds nothing has no key.
    fn node_row(&self, node: Node) -> Value {
        let analysis = self.analysis();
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
        let (label, holds) = (self.heap().edges.label(&self.analysis().nodes, edge), self.heap().edges.holds(edge));
        let mut row = self.node_row(node);
        row["step"] = shown(&label.name).into();
        if !holds || label.strength > Strength::Raw {
            let remarks = [
                row["note"].as_str().filter(|note| !note.is_empty()),
                Some(words::strength(label.strength)),
                (!holds).then_some("holds nothing"),
            ];
            row["note"] = remarks.into_iter().flatten().collect::<Vec<_>>().join(", ").into();
        }
        row
    }
}
