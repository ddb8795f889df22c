//! The page, with its style, scripts and data inside it. Each part has a budget, and together they stay under 5 MB.

use super::queries::{Queries, shown};
use crate::compare::diff::{Change, Diff};
use crate::compare::timeline::{self, Timeline};
use crate::report::{chart, notes, sentences};
use crate::summary::Filter;
use crate::summary::Summary;
use crate::summary::path_tree::{BranchKind, PathTree};
use crate::summary::rows::Role;
use crate::words;
use serde_json::{Map, Value, json};
use std::collections::BinaryHeap;
use std::io;

const SCRIPTS: [&str; 6] = [
    include_str!("web/basics.js"),
    include_str!("web/flame.js"),
    include_str!("web/tables.js"),
    include_str!("web/tree.js"),
    include_str!("web/details.js"),
    include_str!("web/main.js"),
];
/// The most bytes of JSON for each part of a self-contained page.
const PICTURE_BYTES: usize = 500_000;
const TABLE_BYTES: usize = 400_000;
const CHANGES_BYTES: usize = 80_000;
const ANSWERS_BYTES: usize = 2_300_000;
/// The rows of each list in an answer that the page carries.
const CARRIED_ROWS: usize = 12;
const MAX_NOTES: usize = 20;

/// Where the page gets its answers about single objects.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// It asks the server that it came from.
    Served,
    /// It carries those about the largest objects.
    SelfContained,
}

/// `value` as it stands in the page: without `<`, so that nothing in it can end the script element.
fn embedded(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}

/// The first `rows` that fit into `budget` bytes, and the number of all rows.
fn within(mut budget: usize, rows: impl ExactSizeIterator<Item = Value>) -> Value {
    let total = rows.len();
    let fits = |row: &Value| budget.checked_sub(embedded(row).len() + 1).inspect(|&left| budget = left).is_some();
    json!({"rows": rows.take_while(fits).collect::<Value>(), "total": total})
}

/// Returns the page in HTML. `queries` is about the last dump of `timeline`.
pub fn render(timeline: &Timeline, queries: &Queries, mode: Mode) -> io::Result<String> {
    let (last, no_filter) = (timeline.last(), Filter::default());
    let table_bytes = if mode == Mode::Served { 50 * TABLE_BYTES } else { TABLE_BYTES };
    let notes = last.notes.iter().map(ToString::to_string).chain(notes::of_earlier_dumps(timeline));
    let mut data = json!({
        "program": shown(&last.info.program),
        "file": shown(&last.file.name),
        "headline": sentences::headline(last),
        "bytes": last.bytes,
        "suspects": last.findings.iter().map(|suspect| json!({"sentence": shown(&suspect.sentence), "path": shown(&suspect.path)})).collect::<Value>(),
        "notes": notes.take(MAX_NOTES).map(|note| words::shorten(&note, 1000, "…").into_owned()).collect::<Value>(),
        "picture": picture(&last.paths),
        "roots": within(table_bytes, roots(last)),
        "types": within(table_bytes, types(last, queries)),
    });
    if timeline.dumps.len() > 1 {
        let diff = Diff::new(&timeline.dumps[0], last);
        data["diff"] = json!({
            "headline": format!("{} → {}: {}", shown(&diff.old.file.name), shown(&last.file.name), sentences::diff_headline(&diff)),
            "sentences": sentences::growth(&diff, &no_filter).iter().map(|sentence| shown(sentence)).collect::<Value>(),
            "notes": notes::of_diff(&diff).iter().take(MAX_NOTES).map(|note| shown(note)).collect::<Value>(),
            "picture": picture(&diff.picture()),
            "roots": changes(diff.roots()), "paths": changes(diff.paths()), "types": changes(diff.types()),
        });
    }
    if timeline.dumps.len() > 1 && timeline::different_processes(&timeline.dumps).is_none() {
        let mut svg = Vec::new();
        chart::write(&mut svg, timeline, &no_filter)?;
        let sentences: Value = sentences::trends(timeline, &no_filter).iter().map(|sentence| shown(sentence)).collect();
        data["timeline"] = json!({"sentences": sentences, "chart": String::from_utf8_lossy(&svg)});
    }
    if mode == Mode::SelfContained {
        data["answers"] = carried(queries, [&data["roots"], &data["types"]]).into();
    }
    let (style, script, data) = (include_str!("web/style.css"), SCRIPTS.concat(), embedded(&data));
    let connect = if mode == Mode::Served { "'self'" } else { "'none'" };
    Ok(format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; connect-src {connect}">
<title>heapstats</title><link rel="icon" href="data:,"><style>{style}</style></head>
<body><noscript>The explorer needs JavaScript.</noscript>
<script type="application/json" id="data">{data}</script>
<script>"use strict";{script}</script></body></html>
"#
    ))
}

fn roots(summary: &Summary) -> impl ExactSizeIterator<Item = Value> {
    summary.holders.iter().enumerate().map(|(index, holder)| {
        let mut row = json!({"key": format!("h{index}"), "name": shown(&holder.name), "retained": holder.retained, "opens": holder.retained > 0});
        if let Role::Root { kind, type_name, location, reachable } = &holder.role {
            (row["note"], row["reachable"]) = (shown(format!("{kind} {type_name}").trim()).into(), json!(reachable));
            row["location"] = shown(words::without_folder(location)).into();
        }
        row
    })
}

fn types(summary: &Summary, queries: &Queries) -> impl ExactSizeIterator<Item = Value> {
    let (keys, mut rows) = (queries.type_keys(), Vec::from_iter(&summary.types));
    rows.sort_by_key(|row| std::cmp::Reverse(row.totals.retained));
    rows.into_iter().map(move |row| {
        let remarks = [row.certainty.warning(), row.is_lower_bound.then_some("at least so many")];
        json!({
            "key": keys[&*row.name], "name": shown(&row.name), "count": row.totals.count,
            "shallow": row.totals.shallow, "retained": row.totals.retained,
            "note": remarks.into_iter().flatten().collect::<Vec<_>>().join(", "),
        })
    })
}

fn changes(rows: &[Change]) -> Value {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| std::cmp::Reverse(row.bytes().abs()));
    let row = |row: &Change| json!({"name": shown(&row.name), "change": row.bytes(), "old": row.old, "new": row.new, "objects": row.objects});
    within(CHANGES_BYTES, rows.into_iter().map(row))
}

/// The branches of `tree` as `[name, kind, parent, bytes, count]`, down to the narrowest that fit into the budget.
fn picture(tree: &PathTree) -> Value {
    let mut tree = tree.drawable();
    let mut min_size = tree.branches[0].bytes / 10_000 + 1;
    loop {
        let rows = tree.branches.iter();
        let rows: Value =
            rows.map(|row| json!([shown(&row.name), kind_code(row.kind), row.parent, row.bytes, row.count])).collect();
        if embedded(&rows).len() <= PICTURE_BYTES {
            return rows;
        }
        tree = tree.filtered(&Filter { min_size, ..Filter::default() });
        min_size = min_size.saturating_mul(2);
    }
}

/// The number by which the page's script knows a kind of branch.
fn kind_code(kind: BranchKind) -> u8 {
    match kind {
        BranchKind::Root | BranchKind::Shared => 0,
        BranchKind::Step => 1,
        BranchKind::Type => 2,
        BranchKind::Unreachable => 3,
        BranchKind::Freed => 4,
    }
}

/// The answers about whatever retains most, by key, as far as the rows of `tables` lead to it.
fn carried(queries: &Queries, tables: [&Value; 2]) -> Map<String, Value> {
    let keys = |list: &Value| -> Vec<(u64, String)> {
        let rows = list["rows"].as_array().into_iter().flatten();
        rows.filter_map(|row| Some((row["retained"].as_u64()?, row["key"].as_str()?.into()))).collect()
    };
    // A long list has many nodes that retain much and say little, so each level counts for less than the one above.
    let mut pending: BinaryHeap<_> = tables.into_iter().flat_map(keys).map(|(bytes, key)| (bytes, key, 1)).collect();
    let (mut carried, mut spent) = (Map::new(), 0);
    while let Some((_, key, depth)) = pending.pop().filter(|_| spent < ANSWERS_BYTES) {
        if let Some(answer) = (!carried.contains_key(&key)).then(|| queries.about(&key, 0..CARRIED_ROWS)).flatten() {
            pending.extend(
                keys(&answer["children"]).into_iter().map(|(bytes, key)| (bytes / (depth * depth), key, depth + 1)),
            );
            spent += embedded(&answer).len() + key.len() + 4;
            carried.insert(key, answer);
        }
    }
    carried
}
