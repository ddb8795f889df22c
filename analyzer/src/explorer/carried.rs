//! The answers that a self-contained page carries: those that its reader is most likely to ask for.

use super::contents::embedded;
use super::keys::Key;
use super::queries::{Queries, Wanted};
use serde_json::{Map, Value};
use std::collections::BinaryHeap;

/// The rows of each list in an answer.
const ROWS: usize = 12;

/// The key and the bytes of each row of `list` that has both.
fn rows(list: &Value) -> impl Iterator<Item = (&str, u64)> {
    list["rows"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|row| Some((row["key"].as_str()?, row["retained"].as_u64()?)))
}

/// Adds each key that `part` of the page leads to in the dump at `position`, with its bytes, to `found`.
///
/// What has no size, as a finding or a line of its evidence, counts as having `all` bytes.
fn targets(part: &Value, position: usize, all: u64, found: &mut impl FnMut(u64, &str)) {
    let (key, dump, bytes) = match part {
        Value::Array(branch) if branch.first().is_some_and(Value::is_string) => (&part[5], &part[7], &part[3]),
        _ => (&part["key"], &part["dump"], part.get("retained").unwrap_or(&part["change"])),
    };
    let is_here = dump.as_u64().is_none_or(|dump| dump == position as u64);
    key.as_str().filter(|_| is_here).inspect(|key| found(bytes.as_i64().map_or(all, i64::unsigned_abs), key));
    let inner = part.as_array().into_iter().flatten().chain(part.as_object().into_iter().flat_map(Map::values));
    inner.for_each(|inner| targets(inner, position, all, found));
}

/// The answers by key, in about `budget` bytes, about the largest things that some `parts` of the page lead to.
///
/// `queries` are about the dump at that `position`.
pub fn answers(
    queries: &Queries,
    position: usize,
    parts: [&Value; 2],
    budget: usize,
    shows_values: bool,
) -> Map<String, Value> {
    // Each key has a weight, and the number of levels of the dominator tree that have led to it.
    let mut pending = BinaryHeap::<(u64, String, u64)>::new();
    let (summary, wanted) = (queries.heap().summary(), Wanted { rows: 0..ROWS, shows_values });
    parts.iter().for_each(|part| {
        targets(part, position, summary.bytes, &mut |bytes, key| pending.push((bytes, key.into(), 1)))
    });
    // A report prints the ids of these.
    let biggest = summary.biggest.iter().filter_map(|object| queries.object_at(object.id));
    pending.extend(biggest.map(|object| (summary.bytes, Key::Object(object.0.into()).to_string(), 1)));

    let (mut carried, mut spent) = (Map::new(), 0);
    while let Some((weight, key, depth)) = pending.pop() {
        let Some(answer) = (!carried.contains_key(&key)).then(|| queries.about(Key::parse(&key)?, &wanted)).flatten()
        else {
            continue;
        };
        spent += embedded(&answer).len() + key.len() + 4;
        if spent > budget {
            break;
        }
        for (rank, (child, bytes)) in (1..).zip(rows(&answer["children"])) {
            // A long list has many nodes that retain much and say little, so each level counts for less than the one
            // above. The first few of many small objects stand for them all.
            let as_example = if key.starts_with(['o', 'i']) { 0 } else { weight / (2 * rank * rank) };
            pending.push(((bytes / (depth * depth)).max(as_example), child.into(), depth + 1));
        }
        pending
            .extend(rows(&answer["fields"]).map(|(target, bytes)| (bytes / (depth * depth), target.into(), depth + 1)));
        // The first retainer is the way to a root.
        pending.extend(
            rows(&answer["retainers"]).take(1).map(|(retainer, _)| (weight - weight / 8, retainer.into(), depth + 1)),
        );
        carried.insert(key, answer);
    }
    carried
}
