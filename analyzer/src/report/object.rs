//! The report on one object: what it is, where it is, what refers to it, and its fields with their values.

use super::{Report, table};
use crate::advice;
use crate::heap::{Field, Object, Reference, Retainer};
use crate::summary::Filter;
use crate::summary::sites::Samples;
use crate::words::{self, bytes, cell};
use heapstats_format::values;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::io::{self, Write};

/// The references that are listed in each direction, and the entries of a container, unless `top` is set.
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

/// The first references to `object`, and the number of all.
fn retainers<'h>(object: Object<'h>, most: usize) -> (usize, Vec<Row<'h>>) {
    (object.retainers().len(), object.retainers().take(most).map(|it| Row::new(it, it.source())).collect())
}

/// The largest references from `object`, and the number of all.
fn references<'h>(object: Object<'h>, most: usize) -> (usize, Vec<Row<'h>>) {
    let mut all = Vec::from_iter(object.references());
    all.sort_by_cached_key(|reference| Reverse(reference.target().retained_bytes()));
    (all.len(), all.iter().take(most).map(|&it| Row::new(it, Retainer::Object(it.target()))).collect())
}

/// The rows for some `fields`, with their names, types and values each in a column.
fn field_rows(fields: &[Field]) -> Vec<[String; 3]> {
    const WIDEST: usize = 40;
    let type_of = |field: &Field| field.target().map(|it| words::shorten_type(name_of(it), WIDEST)).unwrap_or_default();
    let names = Vec::from_iter(fields.iter().map(|field| [cell(&field.label()), type_of(field)]));
    let [label_width, type_width] =
        [0, 1].map(|at| names.iter().map(|it| it[at].chars().count()).max().unwrap_or(0).min(WIDEST));
    let row = |(field, [label, name]): (&Field, [String; 2])| {
        let remark = if field.holds() { "" } else { "  (does not hold)" };
        let text = format!("{label:label_width$}  {name:type_width$}  {}", field.preview().unwrap_or_default());
        let (retained, id) = field.target().map(|it| (bytes(it.retained_bytes()), id_of(it))).unwrap_or_default();
        [retained, id, text.trim_end().to_owned() + remark]
    };
    fields.iter().zip(names).map(row).collect()
}

/// The row that says how many more there are, if there are any.
fn more(count: usize) -> Option<[String; 3]> {
    (count > 0).then(|| [String::new(), String::new(), format!("… and {} more", words::count(count as u64))])
}

/// `object` with the keys `value` and `is_cut`. Bytes are in hexadecimal.
fn with_value(mut object: Value, value: Option<values::Value>) -> Value {
    object["value"] = match value {
        None => Value::Null,
        Some(values::Value::Integer(number)) => {
            serde_json::Number::from_i128(number).map_or(number.to_string().into(), Value::Number)
        }
        Some(values::Value::Float(number)) => {
            if number.is_finite() {
                number.into()
            } else {
                number.to_string().into()
            }
        }
        Some(values::Value::Word(text) | values::Value::Text { start: text, .. }) => text.into(),
        Some(values::Value::Bytes { start, .. }) => words::hexadecimal(start).into(),
    };
    object["is_cut"] = value.is_some_and(|value| value.is_cut()).into();
    object
}

fn field_to_json(field: &Field) -> Value {
    let (id, name, retained) =
        (field.target().map(id_of), field.target().map(name_of), field.target().map(|it| it.retained_bytes()));
    let row = json!({"step": field.name(), "key": field.key(), "id": id, "name": name, "retained": retained, "holds": field.holds()});
    with_value(row, field.value())
}

impl super::sealed::Sealed for Object<'_> {}

/// Of a filter only [`top`](Filter::top) counts here. It is the number of references in each direction, and of entries.
impl Report for Object<'_> {
    fn write_text(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        let [own, retained] = [self.shallow_bytes(), self.retained_bytes()].map(bytes);
        let name = cell(name_of(*self)) + &self.certainty().suffix();
        writeln!(out, "{name} {}: {own}, retaining {retained}", id_of(*self))?;
        let (key, value) = (self.key().unwrap_or_default(), self.value().map(|it| it.to_string()).unwrap_or_default());
        let (path, calls) = (self.path(), stack(*self).join(" ← "));
        let lines = [
            ("value", &*value),
            ("at", &path),
            ("under the key", &key),
            ("declared at", declaration(*self)),
            ("made in", &calls),
        ];
        for (lead, text) in lines.into_iter().filter(|(_, text)| !text.is_empty()) {
            writeln!(out, "{}", words::line(&format!("  {lead} {text}")))?;
        }
        let most = filter.top.unwrap_or(REFERENCES);
        let ((fields, left_out), (count, rows)) = (Field::largest(self.entries(), most), retainers(*self, most));
        table::write(
            out,
            ["retained", "id", "field"],
            field_rows(&fields).into_iter().chain(more(left_out)).collect(),
        )?;
        table::write(
            out,
            ["retained", "id", "referred to by"],
            rows.iter().map(Row::cells).chain(more(count - rows.len())).collect(),
        )?;
        if !self.heap.has_values() {
            writeln!(out, "\nThe dump has no values; {}.", advice::on_values(self.heap.info(), self.heap.facts()))?;
        }
        self.heap.notes().iter().try_for_each(|note| writeln!(out, "\nnote: {note}"))
    }

    fn write_json(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        let most = filter.top.unwrap_or(REFERENCES);
        let (fields, left_out) = Field::largest(self.entries(), most);
        let [retainers, references] = [retainers(*self, most), references(*self, most)]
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
            "has_values": self.heap.has_values(),
            "key": self.key(),
            "fields": fields.iter().map(field_to_json).collect::<Value>(),
            "fields_left_out": left_out,
            "notes": super::notes::to_json(self.heap.notes()),
        });
        writeln!(out, "{:#}", with_value(report, self.value()))
    }
}
