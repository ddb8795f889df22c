//! Collects the values of a run of objects, and keeps to the limits on them.

use super::{FIRST_ENTRIES, MAX_FIELDS, Value, ValueRun, header};
use crate::ObjectId;
use crate::wire::{delta, put, put_text};
use rustc_hash::FxHashMap;

/// Once a run has so many bytes, it takes no more fields.
const MAX_RUN_BYTES: usize = 1 << 30;

/// Collects the fields of one object after another. What is beyond the limits is left out.
pub struct Recorder {
    first: ObjectId,
    /// The position of each name and word, and all of them as they are stored.
    positions: FxHashMap<Box<str>, u64>,
    names: Vec<u8>,
    /// The number of fields of each object that has ended.
    counts: Vec<u64>,
    fields: Vec<u8>,
    /// The fields and the entries of the current object so far.
    count: u64,
    entries: u32,
    /// What the current entry has, or else the object outside its entries.
    record: Record,
}

#[derive(Clone, Copy, Default)]
struct Record {
    is_entry: bool,
    fields: usize,
    has_target: bool,
}

impl Recorder {
    /// The number of objects in a run that is still quick to decode for one of them.
    pub const RUN: usize = 1 << 12;

    /// Starts with the fields of the object `first`.
    pub fn new(first: ObjectId) -> Self {
        let (positions, names, counts, fields, record) = Default::default();
        Self { first, positions, names, counts, fields, count: 0, entries: 0, record }
    }

    fn position(&mut self, name: &str) -> u64 {
        self.positions.get(name).copied().unwrap_or_else(|| {
            put_text(&mut self.names, name);
            let position = self.positions.len() as u64;
            *self.positions.entry(name.into()).or_insert(position)
        })
    }

    /// Adds the object's own value, as a string or a boxed number has one.
    pub fn own(&mut self, value: Value) {
        self.field("", Some(value), None);
    }

    /// Adds the field `name`, unless it has neither a `value` nor a `target`.
    pub fn field(&mut self, name: &str, value: Option<Value>, target: Option<ObjectId>) {
        let value = value.filter(|it| !matches!(it, Value::Integer(number) if number.unsigned_abs() >> 64 != 0));
        if value.is_none() && target.is_none() || self.record.fields == MAX_FIELDS || self.fields.len() > MAX_RUN_BYTES
        {
            return;
        }
        let sized = |kind, bytes: &'_ [u8], is_cut| (kind, Some((bytes.len() as u64) << 1 | u64::from(is_cut)));
        let ((kind, number), bytes) = match value {
            None => ((header::NOTHING, None), &[][..]),
            Some(Value::Integer(number @ 0..)) => ((header::NATURAL, Some(number as u64)), &[][..]),
            Some(Value::Integer(number)) => ((header::NEGATIVE, Some(-number as u64)), &[][..]),
            // The last bytes of a round number are zeros.
            Some(Value::Float(number)) => ((header::FLOAT, Some(number.to_bits().swap_bytes())), &[][..]),
            Some(Value::Word(word)) => ((header::WORD, Some(self.position(word))), &[][..]),
            Some(Value::Text { start, is_cut }) => (sized(header::TEXT, start.as_bytes(), is_cut), start.as_bytes()),
            Some(Value::Bytes { start, is_cut }) => (sized(header::BYTES, start, is_cut), start),
        };
        let flags = [
            (self.record.is_entry && self.record.fields == 0, header::STARTS_ENTRY),
            (self.record.is_entry, header::IS_IN_ENTRY),
            (target.is_some(), header::HAS_TARGET),
        ];
        let flags: u64 = flags.into_iter().map(|(is_set, flag)| u64::from(is_set) * flag).sum();
        let (name, object) = (self.position(name), u64::from(self.first.0) + self.counts.len() as u64);
        let target_delta = target.map(|target| delta(object, target.0.into()));
        let numbers = [Some(name << header::NAME_SHIFT | flags | kind), target_delta, number];
        numbers.into_iter().flatten().for_each(|number| put(&mut self.fields, number));
        self.fields.extend_from_slice(bytes);
        self.count += 1;
        self.record.fields += 1;
        self.record.has_target |= target.is_some();
    }

    /// Adds an entry of a container, whose fields `fill` adds.
    pub fn entry(&mut self, fill: impl FnOnce(&mut Self)) {
        let before = (self.fields.len(), self.count);
        let outer = std::mem::replace(&mut self.record, Record { is_entry: true, ..Record::default() });
        fill(self);
        let Record { fields, has_target, .. } = std::mem::replace(&mut self.record, outer);
        if fields > 0 && self.wants_any_entry() || fields > 1 && has_target {
            self.entries = self.entries.saturating_add(1);
        } else {
            self.fields.truncate(before.0);
            self.count = before.1;
        }
    }

    /// Whether the next entry of this object is kept even if it is only a number, or only a reference.
    pub fn wants_any_entry(&self) -> bool {
        self.entries < FIRST_ENTRIES
    }

    /// Ends the current object. The fields that follow are the next one's.
    pub fn end_object(&mut self) {
        self.counts.push(std::mem::take(&mut self.count));
        (self.entries, self.record) = Default::default();
    }

    /// The values of the objects that have ended.
    pub fn finish(self) -> ValueRun<'static> {
        let mut bytes = Vec::with_capacity(self.names.len() + self.counts.len() + self.fields.len() + 64);
        put(&mut bytes, self.positions.len() as u64);
        bytes.extend(self.names);
        self.counts.iter().for_each(|&count| put(&mut bytes, count));
        bytes.extend(self.fields);
        ValueRun::compress(self.first, self.counts.len() as u32, &bytes)
    }
}
