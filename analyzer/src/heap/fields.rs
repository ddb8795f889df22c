//! What is in one object: its fields and its entries, with their values if the dump has any.

use super::{Heap, Object, ObjectId};
use crate::analysis::tree::Position;
use crate::graph::{Node, Reach};
use heapstats_format::values::{self, KEYS, VALUES, Value};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::sync::Arc;

/// A key that retains more than this is a field of its own, beside its value.
const LARGE_KEY: u64 = 1 << 10;

/// One field of an [`Object`], or of one of its entries. It has a value, a target, or both.
#[derive(Clone)]
pub struct Field<'h> {
    heap: &'h Heap,
    recorded: values::Field<'h>,
    place: Place<'h>,
    holds: bool,
}

/// Where a [`Field`] comes from.
#[derive(Clone, PartialEq)]
enum Place<'h> {
    /// The values of its object's record.
    Record,
    /// The values of a container's entry, which has all these fields.
    Entry(Arc<[values::Field<'h>]>),
    /// An edge, of which the values say nothing.
    Edge,
}

impl<'h> Field<'h> {
    /// The field's name, such as `.inbox` or `[values].id`, if that is known.
    pub fn name(&self) -> Option<&'h str> {
        Some(self.recorded.name).filter(|name| !name.is_empty())
    }

    /// The value in the field, or that of the string or the number which it refers to.
    pub fn value(&self) -> Option<Value<'h>> {
        self.heap.analysis.nodes.values.in_field(&self.recorded)
    }

    /// The object that the field refers to.
    pub fn target(&self) -> Option<Object<'h>> {
        self.recorded.target.map(|target| self.heap.object(ObjectId(target.0)))
    }

    /// The key of the field's entry, as reports write it, if it is the value of a map or a part of one.
    pub fn key(&self) -> Option<String> {
        let Place::Entry(entry) = &self.place else { return None };
        self.recorded.name.starts_with(VALUES).then(|| self.heap.analysis.key_among(entry))?
    }

    /// Whether the field's reference counts for retained sizes.
    pub fn holds(&self) -> bool {
        self.holds
    }

    /// Of `all` an object's [entries](Object::entries): its own fields, then those of the `most` entries that retain most.
    /// Also returns the number of fields that are left out.
    pub(crate) fn largest(all: impl Iterator<Item = Vec<Self>>, most: usize) -> (Vec<Self>, usize) {
        let (mut fields, mut entries, mut count) = (Vec::new(), Vec::<(u64, Vec<Field>)>::new(), 0);
        let keep_largest = |entries: &mut Vec<(u64, _)>| {
            entries.sort_by_key(|&(bytes, _)| Reverse(bytes));
            entries.truncate(most);
        };
        for entry in all {
            count += entry.len();
            if entry[0].place == Place::Record {
                fields.extend(entry);
                continue;
            }
            entries.push((entry.iter().filter_map(Field::target).map(|it| it.retained_bytes()).sum(), entry));
            (entries.len() / 2 > most.max(1000)).then(|| keep_largest(&mut entries));
        }
        keep_largest(&mut entries);
        fields.extend(entries.into_iter().flat_map(|(_, entry)| entry));
        let left_out = count - fields.len();
        (fields, left_out)
    }

    /// The field's name, with its key in it: `["acme"].inbox`.
    pub(crate) fn label(&self) -> String {
        self.key().map_or(self.recorded.name.into(), |key| format!("[{key}]{}", &self.recorded.name[VALUES.len()..]))
    }

    /// The field's value as reports write it, or else a preview of its target.
    pub(crate) fn preview(&self) -> Option<String> {
        self.value().map(|value| value.to_string()).or_else(|| self.target()?.preview())
    }
}

impl Heap {
    /// Whether the dump has the values of its objects. An image has them only if it was taken with `--values`.
    pub fn has_values(&self) -> bool {
        self.analysis.nodes.values.reach >= Reach::Questions
    }
}

impl<'h> Object<'h> {
    /// The object's own value, if it is a string, a buffer or a number, and the dump [has values](Heap::has_values).
    pub fn value(&self) -> Option<Value<'h>> {
        self.heap.analysis.nodes.values.own(self.id().0)
    }

    /// That value as reports write it, or else a few of the object's fields: `{name: "acme", id: 17}`.
    pub fn preview(&self) -> Option<String> {
        self.heap.analysis.preview(self.id().0)
    }

    /// The key under which a map holds the object, as reports write it.
    pub fn key(&self) -> Option<String> {
        self.heap.analysis.key_of(self.position())
    }

    /// The object's fields, and then its entries, also those in its storage. Without values those are its references.
    pub fn fields(&self) -> impl Iterator<Item = Field<'h>> + use<'h> {
        self.entries().flatten()
    }

    /// The object's fields, with those of each entry together, and any other alone.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Vec<Field<'h>>> + use<'h> {
        let (heap, object, mut seen) = (self.heap, self.position(), FxHashSet::default());
        let all = parts(heap, object).flat_map(move |part| {
            let (node, is_part) = (heap.analysis.tree.node(part), part != object);
            recorded(heap, node, is_part).chain(references(heap, node, is_part).map(|field| vec![field]))
        });
        // A reference is listed once, though the values, the edges and a part may all have it.
        let mut is_new = move |entry: &Vec<Field>| {
            let targets = entry.iter().filter_map(|field| field.recorded.target);
            targets.fold(entry[0].place != Place::Edge, |is_new, target| seen.insert(target) | is_new)
        };
        all.filter(move |entry| is_new(entry)).filter_map(move |mut entry| {
            let has_value = entry.iter().any(|field| field.recorded.name.starts_with(VALUES));
            let is_said = |field: &Field| {
                let is_small = field.target().is_none_or(|key| key.retained_bytes() <= LARGE_KEY);
                has_value && field.recorded.name.starts_with(KEYS) && is_small
            };
            // A part is listed by what is in it, if that is anything.
            let is_opened = |field: &Field| {
                let is_part =
                    |it: Object| is_storage(heap, it.position()) && heap.analysis.tree.is_below(it.position(), object);
                field.place == Place::Edge && field.target().is_some_and(|it| is_part(it) && has_contents(it))
            };
            entry.retain(|field| !is_said(field) && !is_opened(field));
            (!entry.is_empty()).then_some(entry)
        })
    }
}

/// Whether the `part` of an object refers to anything, or has entries.
fn has_contents(part: Object) -> bool {
    part.references().len() > 0 || recorded(part.heap, part.id().0, true).next().is_some()
}

/// Whether `object` is a part of its dominator, and may have some of the contents of that.
fn is_storage(Heap { analysis, .. }: &Heap, object: Position) -> bool {
    analysis.is_part(object) && !analysis.types.of(object).is_some_and(|id| analysis.types[id].is_layout)
}

/// `object`, and then its parts and theirs, such as the tables and the nodes of a map.
fn parts(heap: &Heap, object: Position) -> impl Iterator<Item = Position> {
    let (tree, mut next) = (&heap.analysis.tree, Position(object.0 + 1));
    let below = std::iter::from_fn(move || {
        while next < tree.end(object) && !is_storage(heap, next) {
            next = tree.end(next);
        }
        Some(next).filter(|&it| it < tree.end(object)).inspect(|it| next = Position(it.0 + 1))
    });
    [object].into_iter().chain(below)
}

/// The fields that the values of `node` have, entry by entry. Of one that `is_part` only the entries count.
fn recorded(heap: &Heap, node: Node, is_part: bool) -> impl Iterator<Item = Vec<Field<'_>>> {
    let is_in_entry = move |field: &values::Field| field.entry.is_some() || is_part && field.name.starts_with('[');
    let is_own_value = |field: &values::Field| field.name.is_empty() && field.target.is_none();
    let fields = heap.analysis.nodes.values.of(node).filter(move |it| is_in_entry(it) || !is_part && !is_own_value(it));
    let (mut fields, edges) = (fields.peekable(), &heap.edges);
    let not_held =
        FxHashSet::from_iter(edges.of(node).filter(|&edge| !edges.holds(edge)).map(|edge| edges.target(edge)));
    std::iter::from_fn(move || {
        let first = fields.next()?;
        let others = std::iter::from_fn(|| fields.next_if(|next| is_in_entry(&first) && next.entry == first.entry));
        let all: Arc<[_]> = [first].into_iter().chain(others).collect();
        let place = if is_in_entry(&first) { Place::Entry(all.clone()) } else { Place::Record };
        let holds = |field: &values::Field| field.target.is_none_or(|target| !not_held.contains(&target.0));
        Some(
            all.iter()
                .map(|field| Field { heap, recorded: *field, place: place.clone(), holds: holds(field) })
                .collect(),
        )
    })
}

/// The edges of `node` as fields. Those of one that `is_part` to further parts do not count.
fn references(heap: &Heap, node: Node, is_part: bool) -> impl Iterator<Item = Field<'_>> {
    let labelled = heap.edges.of(node).map(|edge| (edge, heap.edges.label(&heap.analysis.nodes, edge)));
    labelled.filter(move |(_, label)| !(is_part && label.internal)).map(move |(edge, label)| {
        let target = Some(heapstats_format::ObjectId(heap.edges.target(edge)));
        let recorded = values::Field { name: &label.name, entry: None, value: None, target };
        Field { heap, recorded, place: Place::Edge, holds: heap.edges.holds(edge) }
    })
}
