//! What tells one object from its like: the key under which it is held, and a few of its values.

use super::Analysis;
use super::tree::Position;
use crate::graph::Node;
use heapstats_format::values::{Field, ITEMS, KEYS, VALUES, Value};

/// The most fields in a preview, and the most that are looked at for it.
const SHOWN_FIELDS: usize = 3;
const SEEN_FIELDS: usize = 64;
/// The most characters of one value in a preview that has several, and of a whole preview.
const VALUE_WIDTH: usize = 48;
const WIDTH: usize = 100;
/// What the entries of a table that is written by hand call their key.
const KEY_FIELD: &str = ".key";
/// A preview leaves out a field that has one of these in its name. Findings have previews, and are often passed on.
const SECRET_WORDS: [&str; 8] =
    ["passw", "passphrase", "secret", "token", "credential", "cookie", "apikey", "privatekey"];

fn is_named_like_a_secret(field: &Field) -> bool {
    let letters: String =
        field.name.chars().filter(char::is_ascii_alphabetic).map(|it| it.to_ascii_lowercase()).collect();
    SECRET_WORDS.iter().any(|word| letters.contains(word))
}

/// Whether `field` is the key of its entry, or a part of that.
fn is_key(field: &Field) -> bool {
    field.name.starts_with(KEYS) || field.name == KEY_FIELD
}

/// `text` in at most `width` characters, cut at its end.
fn cut(mut text: String, width: usize) -> String {
    if let Some((end, _)) = text.char_indices().nth(width) {
        text.replace_range(end.., "…");
    }
    text
}

/// The name of `field` within its key, its value or its element.
fn inner_name<'v>(field: &Field<'v>) -> &'v str {
    let name = [ITEMS, KEYS, VALUES].iter().find_map(|prefix| field.name.strip_prefix(prefix));
    name.filter(|rest| !rest.starts_with(|it: char| it.is_alphanumeric() || it == '_'))
        .unwrap_or(field.name)
        .trim_start_matches('.')
}

impl Analysis {
    /// The value of the object `node`, or its most telling fields: `{name: "acme", id: 17}`.
    pub fn preview(&self, node: Node) -> Option<String> {
        self.preview_within(node, 1).map(|text| cut(text, WIDTH))
    }

    /// The same, through at most so many `hops` to objects that have no value of their own.
    fn preview_within(&self, node: Node, hops: u32) -> Option<String> {
        let (entries, own): (Vec<_>, Vec<_>) =
            self.nodes.values.of(node).take(SEEN_FIELDS).partition(|it| it.entry.is_some());
        self.record(&own, hops).or_else(|| {
            let entry = |fields: &[Field]| {
                let (keys, others): (Vec<_>, Vec<_>) = fields.iter().partition(|field| field.name.starts_with(KEYS));
                let [key, value] =
                    [keys, others].map(|fields| self.record(&fields, hops).map(|it| cut(it, VALUE_WIDTH)));
                key.map(|key| format!("{key}: {}", value.as_deref().unwrap_or("…"))).or(value)
            };
            let mut all = entries.chunk_by(|one, other| one.entry == other.entry);
            let shown = Vec::from_iter(all.by_ref().take(SHOWN_FIELDS).filter_map(entry));
            (!shown.is_empty()).then(|| format!("[{}{}]", shown.join(", "), all.next().map_or("", |_| ", …")))
        })
    }

    /// The value of the one of `fields` that has no name, or else those that tell the most.
    fn record(&self, fields: &[Field], hops: u32) -> Option<String> {
        let values = &self.nodes.values;
        if let [only] = fields
            && inner_name(only).is_empty()
        {
            let behind = || self.preview_within(only.target?.0, hops.checked_sub(1)?);
            return values.in_field(only).map(|value| value.to_string()).or_else(behind);
        }
        let harmless = fields.iter().filter(|field| !is_named_like_a_secret(field));
        let mut known = Vec::from_iter(harmless.filter_map(|field| Some((inner_name(field), values.in_field(field)?))));
        if let Some((_, own)) = known.first().filter(|(name, _)| name.is_empty() && known.len() == 1) {
            return Some(own.to_string());
        }
        // A name tells more than a number, and the record's own fields more than those of a lock or a time in it.
        let rank = |value: &Value| match *value {
            Value::Text { start, .. } if !start.is_empty() => 0,
            Value::Integer(number) if number != 0 => 1,
            _ => 2,
        };
        known.sort_by_key(|(name, value)| (!name.is_empty(), rank(value), name.matches('.').count()));
        let field = |(name, value): &(&str, Value)| {
            format!("{name}{}{}", if name.is_empty() { "" } else { ": " }, cut(value.to_string(), VALUE_WIDTH))
        };
        let shown = Vec::from_iter(known.iter().take(SHOWN_FIELDS).map(field));
        (!shown.is_empty())
            .then(|| format!("{{{}{}}}", shown.join(", "), if known.len() > shown.len() { ", …" } else { "" }))
    }

    /// The key among the fields of one `entry`.
    pub fn key_among(&self, entry: &[Field]) -> Option<String> {
        let key = entry.iter().filter(|field| is_key(field));
        let key = key.map(|&field| Field { name: if field.name == KEY_FIELD { KEYS } else { field.name }, ..field });
        self.record(&Vec::from_iter(key), 1).map(|text| cut(text, WIDTH))
    }

    /// The field that holds `object`, and the others of its entry or its record.
    fn holding_field(&self, object: Position) -> Option<(Field<'_>, Vec<Field<'_>>)> {
        let is_part = |&&position: &&Position| self.is_object(position) && self.is_part(position);
        // A runtime may list an entry in its container, though the reference is in a part of that.
        let owners = std::iter::successors(Some(self.before(object)), |it| {
            Some(it).filter(is_part).map(|&it| self.tree.parent(it))
        });
        let mut sources = owners.take(3).chain([self.tree.parent(object)]).filter(|&it| self.is_object(it));
        sources.find_map(|source| {
            let found = self.nodes.values.of(self.tree.node(source)).around(self.tree.node(object))?;
            // The link to the next node is not under this node's key.
            (found.0.entry.is_some() || self.types.of(source) != self.types.of(object)).then_some(found)
        })
    }

    /// The key of the entry whose value is `object`, or has it in a field.
    pub fn key_of(&self, object: Position) -> Option<String> {
        let (_, entry) = self.holding_field(object).filter(|(field, _)| !is_key(field))?;
        self.key_among(&entry)
    }

    /// The preview of the element that `object` is. One that lies in its container's storage is known by its other fields.
    pub fn preview_of_element(&self, object: Position) -> Option<String> {
        let in_place =
            self.holding_field(object).filter(|(field, _)| field.entry.is_some() && !inner_name(field).is_empty());
        let beside = in_place.and_then(|(own, entry)| {
            self.record(&Vec::from_iter(entry.into_iter().filter(|it| is_key(it) == is_key(&own))), 0)
        });
        // A box or a counter has nothing but what it leads to.
        let inside = || {
            let mut children = self.tree.children(object).filter(|&child| self.is_object(child));
            children.next().filter(|_| children.next().is_none()).and_then(|only| self.preview(self.tree.node(only)))
        };
        beside.map(|text| cut(text, WIDTH)).or_else(|| self.preview(self.tree.node(object))).or_else(inside)
    }
}
