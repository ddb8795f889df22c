//! The report on one object: what it is, where it is, and its references in both directions.

use super::{Report, table};
use crate::heap::{Object, Reference, Retainer};
use crate::summary::Filter;
use crate::summary::sites::Samples;
use crate::words::{self, bytes, cell};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::io::{self, Write};

/// The references that are listed in each direction, unless `top` is set.
const REFERENCES: usize = 20;

/// One reference, by what is at its other end.
struct Row<'h> {
    step: &'h str,
    /// The object's id, or nothing for a root.
    id: String,
    /// The object's type, or the root's name.
    name: &'h str,
    /// Where the root is in the source.
    location: &'h str,
    retained: u64,
    holds: bool,
}

impl<'h> Row<'h> {
    fn new(reference: Reference<'h>, end: Retainer<'h>) -> Self {
        let (id, name, location, retained) = match end {
            Retainer::Object(object) => (id_of(object), name_of(object), "", object.retained_bytes()),
            Retainer::Root(root) => (String::new(), root.name(), root.location().unwrap_or(""), root.retained_bytes()),
        };
        Self { step: reference.name().unwrap_or(""), id, name, location, retained, holds: reference.holds() }
    }

    fn cells(&self) -> [String; 3] {
        let remark = if self.holds { "" } else { "(does not hold)" };
        let parts = [self.step, self.name, self.location, remark].into_iter().filter(|part| !part.is_empty());
        [bytes(self.retained), self.id.clone(), Vec::from_iter(parts.map(cell)).join("  ")]
    }

    fn to_json(&self) -> Value {
        let [step, id, name, location] = [self.step, &self.id, self.name, self.location].map(unless_empty);
        json!({"step": step, "id": id, "name": name, "location": location, "retained": self.retained, "holds": self.holds})
    }
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn id_of(object: Object) -> String {
    words::object_id(object.heap.info(), object.address())
}

fn name_of(object: Object<'_>) -> &str {
    object.heap.analysis.name_of(object.id().0)
}

/// Where the type of `object` is declared, or nothing.
fn declaration(object: Object<'_>) -> &str {
    &object.heap.analysis.types[object.object_type().id()].kind.location
}

/// The calls that allocated `object`, innermost first, if it was sampled.
fn stack(object: Object) -> Vec<String> {
    let sample = Samples::new(&object.heap.analysis).0.into_iter().find(|it| it.position == object.position());
    sample.iter().flat_map(|sample| sample.stack.places()).map(|place| place.label()).collect()
}

/// The first references to `object` and the largest from it, each list with the number of all.
fn references<'h>(object: Object<'h>, filter: &Filter) -> [(usize, Vec<Row<'h>>); 2] {
    let (most, mut outgoing) = (filter.top.unwrap_or(REFERENCES), Vec::from_iter(object.references()));
    outgoing.sort_by_cached_key(|reference| Reverse(reference.target().retained_bytes()));
    [
        (object.retainers().len(), object.retainers().take(most).map(|it| Row::new(it, it.source())).collect()),
        (outgoing.len(), outgoing.iter().take(most).map(|&it| Row::new(it, Retainer::Object(it.target()))).collect()),
    ]
}

impl super::sealed::Sealed for Object<'_> {}

/// Of a filter only [`top`](Filter::top) counts here. It is the number of references in each direction.
impl Report for Object<'_> {
    fn write_text(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        let [own, retained] = [self.shallow_bytes(), self.retained_bytes()].map(bytes);
        let name = cell(name_of(*self)) + &self.certainty().suffix();
        writeln!(out, "{name} {}: {own}, retaining {retained}", id_of(*self))?;
        for (lead, text) in
            [("at", &*self.path()), ("declared at", declaration(*self)), ("made in", &stack(*self).join(" ← "))]
        {
            unless_empty(text).map(|text| writeln!(out, "{}", words::line(&format!("  {lead} {text}")))).transpose()?;
        }
        for (title, (count, rows)) in ["referred to by", "refers to"].into_iter().zip(references(*self, filter)) {
            let more =
                (count > rows.len()).then(|| format!("… and {} more", words::count((count - rows.len()) as u64)));
            let more = more.map(|text| [String::new(), String::new(), text]);
            table::write(out, ["retained", "id", title], rows.iter().map(Row::cells).chain(more).collect())?;
        }
        Ok(())
    }

    fn write_json(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        let [retainers, references] = references(*self, filter)
            .map(|(count, rows)| json!({"count": count, "first": rows.iter().map(Row::to_json).collect::<Value>()}));
        let report = json!({
            "id": id_of(*self),
            "type": name_of(*self),
            "certainty": self.certainty().keyword(),
            "location": unless_empty(declaration(*self)),
            "shallow": self.shallow_bytes(),
            "retained": self.retained_bytes(),
            "path": self.path(),
            "calls": stack(*self),
            "retainers": retainers,
            "references": references,
        });
        writeln!(out, "{report:#}")
    }
}
