//! Answers the page's questions about one thing, which it names by a [`Key`].

use super::indexes::{Indexes, edge_towards_root, largest_first};
use super::keys::Key;
use super::waste::{self, Table};
use crate::advice;
use crate::analysis::Analysis;
use crate::analysis::certainty::Certainty;
use crate::analysis::holders::{HolderId, HolderKind};
use crate::analysis::paths::PathId;
use crate::analysis::tree::Position;
use crate::analysis::types::TypeId;
use crate::graph::{Node, OrderedMap};
use crate::heap::{Field, Heap, ObjectId};
use crate::name_key::NameKey;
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
/// Of a container only so many first entries are read, so that a click stays quick.
const COMPARED_ENTRIES: usize = 10_000;

/// A heap, with the indexes that keep the page's questions quick.
pub struct Queries {
    pub database: Database,
    indexes: Indexes,
    /// The number of each site, by the address of its place.
    site_numbers: FxHashMap<usize, usize>,
    waste: OrderedMap<Key, waste::Row>,
}

/// How much of an answer is wanted.
pub struct Wanted {
    /// The rows of each of its lists.
    pub rows: Range<usize>,
    /// Whether it may have values from the program's memory.
    pub shows_values: bool,
}

/// A name from a dump as the page shows it: printable, and not too long.
pub fn shown(name: &str) -> String {
    words::printable(&words::shorten(name, 300, "…")).into()
}

/// How a type is known, in words.
pub fn known(certainty: Certainty) -> &'static str {
    certainty.warning().unwrap_or(certainty.keyword())
}

/// The rows of those `items` that are `wanted`, and the number of all items.
fn list<T>(items: impl ExactSizeIterator<Item = T>, wanted: &Wanted, row: impl Fn(T) -> Value) -> Value {
    let total = items.len();
    json!({"rows": items.take(wanted.rows.end).skip(wanted.rows.start).map(row).collect::<Value>(), "total": total})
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
        let waste = waste::rows(&heap.analysis, |path| indexes.branch_keys[indexes.branch_of_path[path.index()]]);
        Self { database: Database::new(heap), indexes, site_numbers, waste }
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

    /// What the page shows of the thing with that `key`, if there is one.
    pub fn about(&self, key: Key, wanted: &Wanted) -> Option<Value> {
        let below = |number: u64, length: usize| (number < length as u64).then_some(number as usize);
        let (analysis, indexes, sites) = (self.analysis(), &self.indexes, &self.heap().summary().sites);
        Some(match key {
            Key::Holder(id) => self.about_holder(HolderId(below(id, indexes.by_holder.len())? as u32), wanted),
            Key::Type(id) => self.about_type(TypeId(below(id, indexes.by_type.len())? as u32), wanted),
            Key::Field(number) => self.about_field(below(number, indexes.fields.len())?, wanted),
            Key::Site(number) => self.about_site(&sites[below(number, sites.len())?], wanted),
            Key::Object(position) => {
                let position = Position(below(position, analysis.tree.len())? as u32);
                self.about_object(analysis.is_object(position).then_some(position)?, wanted)
            }
            Key::Id(id) => self.about_object(self.object_at(id)?, wanted),
            Key::Branch(names) => self.about_branch(indexes.branch_keys.get_index_of(&names)?, wanted),
            Key::Waste(_) => self.about_waste(key, self.waste.get(&key)?, wanted),
            Key::HolderCalled(name) => {
                let id = analysis.holders.list().iter().position(|holder| NameKey::of(&holder.name) == name)?;
                self.about_holder(HolderId(id as u32), wanted)
            }
            Key::TypeCalled(name) => {
                let has_name = |&id: &TypeId| {
                    [analysis.types.name(id), &analysis.types[id].kind.name].map(NameKey::of).contains(&name)
                };
                self.about_type(analysis.largest_types().into_iter().find(has_name)?, wanted)
            }
            Key::SiteCalled(name) => {
                self.about_site(sites.iter().find(|it| NameKey::of(&it.place.label()) == name)?, wanted)
            }
        })
    }

    /// The object that has this `id`. Where ids are addresses, one inside the object will do.
    pub fn object_at(&self, id: u64) -> Option<Position> {
        let (nodes, (start, node)) = (&self.analysis().nodes, self.heap().id_index().at_or_before(id)?);
        let is_inside = id - start < nodes.size(node) && !nodes.is_collected(node);
        (id == start || is_inside).then(|| self.analysis().tree.position(node))
    }

    fn about_holder(&self, id: HolderId, wanted: &Wanted) -> Value {
        let (analysis, edges) = (self.analysis(), &self.heap().edges);
        let (holder, first_root) = (&analysis.holders[id], analysis.nodes.roots().start);
        let mut answer = json!({
            "row": self.holder_row(id),
            "children": self.object_list(&self.indexes.by_holder[id.0 as usize], wanted),
            "sites": self.site_list(self.heap().summary().sites_by_holder.get(&holder.name), wanted),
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
                answer["references"] = list(edges.of(first_root + index as Node), wanted, |edge| {
                    self.edge_row(edge, edges.target(edge), wanted)
                });
            }
            HolderKind::Shared(roots) => {
                answer["sharers"] =
                    list(roots.iter(), wanted, |&root| self.node_row(first_root + root as Node, wanted));
            }
            HolderKind::Unreachable => {}
        }
        answer
    }

    fn about_type(&self, id: TypeId, wanted: &Wanted) -> Value {
        let analysis = self.analysis();
        json!({
            "row": self.type_row(id),
            "facts": facts([("Type", known(analysis.type_certainty(id))), ("Aliases", &analysis.types[id].aliases.join(", "))]),
            "sites": self.site_list(self.heap().summary().sites_by_type.get(analysis.types.name(id)), wanted),
            "paths": list(self.indexes.branches_by_type[id.index()].iter(), wanted, |&branch| self.branch_row(branch)),
            "children": self.object_list(&self.indexes.by_type[id.index()], wanted),
        })
    }

    fn about_field(&self, number: usize, wanted: &Wanted) -> Value {
        let branches = &self.indexes.fields[number];
        json!({
            "row": self.field_row(number),
            "paths": list(branches.iter(), wanted, |&branch| self.branch_row(branch)),
            "children": self.objects_at(branches, wanted),
        })
    }

    fn about_site(&self, site: &Site, wanted: &Wanted) -> Value {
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
            "paths": list(held.into_iter(), wanted, held_row),
            "children": self.object_list(&objects, wanted),
        })
    }

    fn about_branch(&self, id: usize, wanted: &Wanted) -> Value {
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
            "sites": self.site_list(Some(&shares::sites(&sampled, branches[id].bytes)), wanted),
            "children": self.objects_at(&[id], wanted),
        })
    }

    /// Like the answer about its path, but with only the objects that waste, those that waste most first.
    fn about_waste(&self, key: Key, waste: &waste::Row, wanted: &Wanted) -> Value {
        let branch = self.branch_of(waste.path);
        let (mut answer, objects) = (self.about_branch(branch, wanted), waste.objects(self.analysis()));
        let row = |(node, bytes): (Node, u64)| {
            let mut row = self.node_row(node, wanted);
            row["retained"] = bytes.into();
            row
        };
        let kind = match waste.table {
            Some(Table::Pins) => &format!("free memory of {}, which these objects pin", waste.title),
            Some(Table::Untouched) => "allocated, but not resident",
            _ => &waste.title,
        };
        (answer["home"], answer["row"]) = (answer["row"].take(), self.waste_row(key, waste));
        (answer["facts"], answer["children"]) = (facts([("Kind", kind)]), list(objects.into_iter(), wanted, row));
        answer
    }

    fn about_object(&self, object: Position, wanted: &Wanted) -> Value {
        let (heap, analysis, edges) = (self.heap(), self.analysis(), &self.heap().edges);
        let node = analysis.tree.node(object);
        let (all, nearest) = (heap.retainers().of(node), edge_towards_root(heap, object));
        let retainers = nearest.into_iter().chain(all.clone().filter(|&edge| Some(edge) != nearest));
        let retainer_row = |edge| {
            let mut row = self.edge_row(edge, edges.source(edge), wanted);
            if analysis.nodes.root_index(edges.source(edge)).is_some() && edges.holds(edge) {
                row["mark"] = "root".into();
            } else if Some(edge) == nearest {
                row["mark"] = "way to a root".into();
            }
            row
        };
        let retainers = retainers.take(wanted.rows.end).skip(wanted.rows.start).map(retainer_row);
        let sample = self.indexes.sample_of.get(&object).map(|&number| &heap.summary().samples.0[number]);
        let sites = sample.map(|sample| shares::sites(&[sample], analysis.tree.shallow(object)));
        let branch = self.branch_of(analysis.placement.of(object));
        let mut row = self.object_row(object, wanted);
        row["type"] = Key::Type(analysis.type_of(node).0.into()).to_string().into();
        let certainty = ("Type", known(analysis.object_certainty(object)));
        let mut answer = json!({
            "row": row,
            "facts": facts([certainty]),
            "home": {"key": self.branch_key(branch), "name": shown(&analysis.path_text(object))},
            "sites": self.site_list(sites.as_ref(), wanted),
            "dominators": self.dominators(object, wanted),
            "children": self.object_list(&self.indexes.children(analysis, object), wanted),
            "retainers": {"rows": retainers.collect::<Value>(), "total": all.len()},
        });
        if wanted.shows_values && heap.has_values() {
            let mut entries = heap.object(ObjectId(node)).entries();
            let (fields, left_out) = Field::largest(entries.by_ref().take(COMPARED_ENTRIES), wanted.rows.end);
            if entries.next().is_some() {
                let first = words::count(COMPARED_ENTRIES as u64);
                let remark = format!("Only the first {first} are listed. `heapstats show` compares all.");
                answer["facts"] = facts([certainty, ("Entries", &remark)]);
            }
            answer["fields"] = list(fields.iter(), wanted, |field| self.value_row(field));
            answer["fields"]["total"] = (fields.len() + left_out).into();
        } else {
            answer["references"] = list(edges.of(node), wanted, |edge| self.edge_row(edge, edges.target(edge), wanted));
        }
        answer
    }

    /// Why the page shows no values, if it shows none, and how to get them.
    pub fn on_values(&self, shows_values: bool) -> Option<String> {
        match self.heap().has_values() {
            true => (!shows_values).then(|| "This page has no values; `view --html --values` puts them in.".into()),
            false => {
                Some(format!("The dump has no values; {}.", advice::on_values(self.heap().info(), self.heap().facts())))
            }
        }
    }

    /// The row of one `field` of an object.
    fn value_row(&self, field: &Field) -> Value {
        let mut row = field.target().map_or(json!({"name": ""}), |target| self.bare_row(target.position()));
        (row["step"], row["value"]) = (shown(&field.label()).into(), json!(field.preview().map(|it| shown(&it))));
        if !field.holds() {
            row["note"] = "holds nothing".into();
        }
        row
    }

    /// The rows from the holder of `object` down to its dominator. A row without a key stands for the middle of a long chain.
    fn dominators(&self, object: Position, wanted: &Wanted) -> Value {
        let analysis = self.analysis();
        let mut chain = Vec::from_iter(analysis.tree.ancestry(object).skip(1));
        chain.pop_if(|top| !analysis.is_object(*top));
        let left_out =
            if chain.len() > 3 * PATH_ENDS { chain.drain(PATH_ENDS..chain.len() - PATH_ENDS).len() } else { 0 };
        let mut rows = Vec::from_iter(chain.iter().rev().map(|&above| self.object_row(above, wanted)));
        if left_out > 0 {
            rows.insert(PATH_ENDS, json!({"name": format!("… {} levels …", words::count(left_out as u64))}));
        }
        rows.insert(0, self.holder_row(analysis.holders.of(object)));
        rows.into()
    }

    fn object_list(&self, objects: &[Position], wanted: &Wanted) -> Value {
        list(objects.iter(), wanted, |&object| self.object_row(object, wanted))
    }

    /// The objects at some `branches`. One that has none of its own, as a field or a root, has those that it leads to.
    fn objects_at(&self, branches: &[usize], wanted: &Wanted) -> Value {
        let (mut candidates, mut total, mut pending) = (Vec::new(), 0, branches.to_vec());
        while let Some(id) = pending.pop() {
            match &self.indexes.by_branch[id][..] {
                [] => pending.extend(&self.flames().branches[id].children),
                objects => {
                    total += objects.len();
                    candidates.extend(objects.iter().take(wanted.rows.end));
                }
            }
        }
        let mut list = self.object_list(&largest_first(self.analysis(), candidates), wanted);
        list["total"] = total.into();
        list
    }

    fn site_list(&self, sites: Option<&Vec<Site>>, wanted: &Wanted) -> Value {
        list(sites.map_or(&[][..], |sites| sites).iter(), wanted, |site| self.site_row(site))
    }

    /// The branch that `path` counts towards.
    fn branch_of(&self, path: PathId) -> usize {
        self.indexes.branch_of_path[path.index()]
    }

    fn branch_key(&self, id: usize) -> String {
        Key::Branch(self.indexes.branch_keys[id]).to_string()
    }

    /// The rows of one `table` of waste, largest first.
    pub fn waste_rows(&self, table: Table) -> impl ExactSizeIterator<Item = Value> {
        let listed = Vec::from_iter(self.waste.iter().filter(|(_, waste)| waste.table == Some(table)));
        listed.into_iter().map(|(&key, waste)| self.waste_row(key, waste))
    }

    fn waste_row(&self, key: Key, waste: &waste::Row) -> Value {
        let (path, count) =
            (self.branch_row(self.branch_of(waste.path)), Some(waste.tally.objects).filter(|&it| it > 0));
        json!({
            "key": key.to_string(), "name": path["name"], "note": path["note"], "kind": shown(&waste.title),
            "retained": waste.tally.bytes, "count": count,
        })
    }

    /// The row of a branch, which is named by its whole path. Its note is the type that the path leaves out.
    fn branch_row(&self, id: usize) -> Value {
        let branch = &self.flames().branches[id];
        let name = branch.path.map_or("The whole heap".into(), |path| self.analysis().paths.text(path));
        let mut row = json!({"key": self.branch_key(id), "name": shown(&name), "retained": branch.bytes});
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
        json!({"key": Key::Field(number as u64).to_string(), "name": shown(name), "retained": bytes})
    }

    /// The row of a `site`, with the bytes that it has made of some objects.
    pub fn site_row(&self, site: &Site) -> Value {
        let mut row = json!({"name": shown(&site.place.label()), "retained": site.bytes, "samples": site.samples});
        if let Some(number) = self.site_numbers.get(&(Arc::as_ptr(&site.place) as usize)) {
            row["key"] = Key::Site(*number as u64).to_string().into();
        }
        row
    }

    /// The row of a type.
    pub fn type_row(&self, id: TypeId) -> Value {
        let (name, totals) = (shown(self.analysis().types.name(id)), self.analysis().totals(id));
        json!({"key": Key::Type(id.0.into()).to_string(), "name": name, "shallow": totals.shallow, "retained": totals.retained, "count": totals.count})
    }

    /// The row of a holder.
    pub fn holder_row(&self, id: HolderId) -> Value {
        let (holder, children) = (&self.analysis().holders[id], self.indexes.by_holder[id.0 as usize].len());
        json!({"key": Key::Holder(id.0.into()).to_string(), "name": shown(&holder.name), "retained": holder.bytes, "children": children})
    }

    /// The row of an object, with its key and a few of its values if those are `wanted`.
    fn object_row(&self, object: Position, wanted: &Wanted) -> Value {
        let (analysis, mut row) = (self.analysis(), self.bare_row(object));
        if wanted.shows_values {
            analysis.key_of(object).inspect(|key| row["under"] = shown(key).into());
            analysis.preview_of_element(object).inspect(|preview| row["value"] = shown(preview).into());
        }
        row
    }

    fn bare_row(&self, object: Position) -> Value {
        let (analysis, tree) = (self.analysis(), &self.analysis().tree);
        json!({
            "key": Key::Object(object.0.into()).to_string(),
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
    fn node_row(&self, node: Node, wanted: &Wanted) -> Value {
        let analysis = self.analysis();
        let position = analysis.tree.position(node);
        if analysis.is_object(position) {
            return self.object_row(position, wanted);
        }
        analysis
            .holders
            .of_root(position)
            .map_or_else(|| json!({"name": shown(analysis.name_of(node))}), |id| self.holder_row(id))
    }

    /// The row of the `node` at one end of `edge`, with what is known of the edge.
    fn edge_row(&self, edge: usize, node: Node, wanted: &Wanted) -> Value {
        let (label, holds) = (self.heap().edges.label(&self.analysis().nodes, edge), self.heap().edges.holds(edge));
        let mut row = self.node_row(node, wanted);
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
