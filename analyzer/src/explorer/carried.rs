//! The answers that a self-contained page carries: those that its reader is most likely to ask for.

use super::contents::embedded;
use super::queries::Queries;
use serde_json::{Map, Value};
use std::collections::BinaryHeap;

/// The rows of each list in an answer.
const ROWS: usize = 12;
/// The tables whose rows can be selected.
const TABLES: [&str; 7] = ["roots", "types", "fields", "sites", "waste", "pins", "untouched"];

/// The key and the bytes of each row of `list` that has both.
fn rows(list: &Value) -> impl Iterator<Item = (&str, u64)> {
    list["rows"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|row| Some((row["key"].as_str()?, row["retained"].as_u64()?)))
}

/// The answers by key, in about `budget` bytes, about the largest things that the page's `contents` lead to.
pub fn answers(queries: &Queries, contents: &Value, budget: usize) -> Map<String, Value> {
    // Each key has a weight, and the number of levels of the dominator tree that have led to it.
    let mut pending = BinaryHeap::<(u64, String, u64)>::new();
    let (summary, all) = (queries.heap().summary(), |part: &str| contents[part].as_array().into_iter().flatten());
    pending.extend(TABLES.iter().flat_map(|table| rows(&contents[table])).map(|(key, bytes)| (bytes, key.into(), 1)));
    pending.extend(all("picture").filter_map(|branch| Some((branch[3].as_u64()?, branch[5].as_str()?.into(), 1))));
    pending.extend(all("findings").filter_map(|finding| Some((summary.bytes, finding["key"].as_str()?.into(), 1))));
    // A report prints the ids of these.
    let biggest = summary.biggest.iter().filter_map(|object| queries.object_at(object.id));
    pending.extend(biggest.map(|object| (summary.bytes, format!("o{}", object.0), 1)));

    let (mut carried, mut spent) = (Map::new(), 0);
    while let Some((weight, key, depth)) = pending.pop() {
        let Some(answer) = (!carried.contains_key(&key)).then(|| queries.about(&key, 0..ROWS)).flatten() else {
            continue;
        };
        spent += embedded(&answer).len() + key.len() + 4;
        if spent > budget {
            break;
        }
        for (rank, (child, bytes)) in (1..).zip(rows(&answer["children"])) {
            // A long list has many nodes that retain much and say little, so each level counts for less than the one
            // above. The first few of many small objects stand for them all.
            let as_example = if key.starts_with('o') { 0 } else { weight / (2 * rank * rank) };
            pending.push(((bytes / (depth * depth)).max(as_example), child.into(), depth + 1));
        }
        // The first retainer is the way to a root.
        pending.extend(
            rows(&answer["retainers"]).take(1).map(|(retainer, _)| (weight - weight / 8, retainer.into(), depth + 1)),
        );
        carried.insert(key, answer);
    }
    carried
}
