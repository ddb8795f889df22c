//! The tables and pictures of the page. Each has a budget, so that a self-contained page stays under 5 MB.

use super::keys::Key;
use super::moments::Moments;
use super::queries::{Queries, known, shown};
use super::targets::{Statement, Target, Targets};
use super::waste::Table;
use crate::analysis::holders::HolderId;
use crate::name_key::NameKey;
use crate::report::flames::{Branch, BranchKind, Builder, Flames, TOP};
use crate::report::sentences;
use crate::summary::rows::Role;
use crate::summary::sites::{SitesByName, shares};
use crate::summary::{Filter, Finding, Service, Summary};
use crate::words;
use heapstats_format::facts;
use serde_json::{Value, json};
use std::cmp::Reverse;

/// The most bytes of JSON for each kind of part, in a self-contained page about one process.
pub const PICTURE_BYTES: usize = 400_000;
const SMALL_PICTURE_BYTES: usize = 100_000;
const TABLE_BYTES: usize = 300_000;
pub const SMALL_TABLE_BYTES: usize = 60_000;
pub const NOTES_BYTES: usize = 30_000;

/// How much room the parts about one dump have.
#[derive(Clone, Copy)]
pub enum Room {
    /// A server sends them, so tables can be long.
    Served,
    /// They share one file with those about so many dumps in all.
    Among(usize),
}

impl Room {
    fn table(self, bytes: usize) -> usize {
        match self {
            Self::Served => 50 * bytes,
            Self::Among(dumps) => bytes / dumps,
        }
    }

    fn picture(self, bytes: usize) -> usize {
        self.table(bytes).min(bytes)
    }
}

/// `value` as it stands in the page: without `<`, so that nothing in it can end the script element.
pub fn embedded(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}

/// The first `rows` that fit into `budget` bytes, and the number of all rows.
pub fn within(mut budget: usize, rows: impl ExactSizeIterator<Item = Value>) -> Value {
    let total = rows.len();
    let fits = |row: &Value| budget.checked_sub(embedded(row).len() + 1).inspect(|&left| budget = left).is_some();
    json!({"rows": rows.take_while(fits).collect::<Value>(), "total": total})
}

/// All that the page shows of the dump that `queries` are about, before anything is selected.
pub fn of_dump(queries: &Queries, earlier_notes: Vec<String>, room: Room, shows_values: bool) -> Value {
    let summary = queries.heap().summary();
    let mut contents = of_summary(summary, earlier_notes, room, &Targets::Own, shows_values, |_| None);
    let (table, small_table) = (room.table(TABLE_BYTES), room.table(SMALL_TABLE_BYTES));
    contents["picture"] = picture(queries.flames(), Some((&Targets::Own, 0)), room.picture(PICTURE_BYTES));
    contents["advice"] = json!(queries.on_values(shows_values));
    contents["roots"] = within(table, roots(queries));
    contents["types"] = within(table, types(queries));
    contents["fields"] = within(small_table, queries.field_rows());
    contents["sites"] = within(small_table, sites(queries));
    if !summary.samples.0.is_empty() {
        contents["stacks"] =
            picture(&Flames::of_stacks(&summary.samples, summary.bytes), None, room.picture(2 * SMALL_PICTURE_BYTES));
    }
    for (name, table) in [("waste", Table::Waste), ("pins", Table::Pins), ("untouched", Table::Untouched)] {
        contents[name] = within(small_table, queries.waste_rows(table));
    }
    contents
}

/// What a dump and a service have in common. `dump_of` gives the position of the dump that has most of a finding.
fn of_summary(
    summary: &Summary,
    more_notes: Vec<String>,
    room: Room,
    targets: &Targets,
    shows_values: bool,
    dump_of: impl Fn(&Finding) -> Option<usize>,
) -> Value {
    let (all_bytes, whole) = summary.whole();
    let finding = |finding: &Finding| {
        let statement = Statement {
            sentence: finding.sentence_among(all_bytes, &format!(" of {whole}")),
            evidence: &finding.evidence,
            objects: finding.objects.first().copied(),
            kind: Some(finding.kind),
            place: &finding.path,
            dump: dump_of(finding),
        };
        targets.row(statement, summary, shows_values)
    };
    let notes = summary.notes.iter().filter(|note| shows_values || *note.fact() != facts::Note::HasValues);
    let notes = notes.map(|note| (note.to_string(), note.is_warning()));
    let notes = Vec::from_iter(notes.chain(more_notes.into_iter().map(|note| (note, false))));
    let note = |(text, is_warning): &(String, bool)| json!({"name": words::shorten(text, 1000, "…"), "kind": if *is_warning { "Warning" } else { "Note" }});
    json!({
        "program": shown(&summary.info.program),
        "headline": sentences::headline(summary),
        "bytes": summary.bytes,
        "findings": summary.findings.iter().map(finding).collect::<Value>(),
        "notes": within(room.table(NOTES_BYTES), notes.iter().map(note)),
        "resident": resident(summary).map(|tree| picture(&tree, None, room.picture(SMALL_PICTURE_BYTES))),
    })
}

/// The sum of the `service` at the last of the `moments`, and a row for each of its processes.
pub fn of_service(moments: &Moments, service: &Service, targets: &Targets, shows_values: bool) -> Value {
    let position = |pid: u64| moments.dumps().iter().rposition(|dump| dump.info.pid == pid);
    let row = |dump: &Summary| {
        let (all_bytes, whole) = dump.whole();
        let first = dump.findings.first().map(|it| shown(&it.sentence_among(all_bytes, &format!(" of {whole}"))));
        json!({
            "dump": position(dump.info.pid), "name": format!("{} {}", dump.info.pid, shown(&dump.info.program)),
            "resident": dump.resident_bytes(), "proportional": dump.map.as_ref().map(|map| map.total().proportional),
            "retained": dump.bytes, "note": first,
        })
    };
    let dump_of = |finding: &Finding| position(finding.process?);
    let mut contents = of_summary(service.whole(), Vec::new(), Room::Among(1), targets, shows_values, dump_of);
    contents["picture"] =
        picture(&Flames::of_paths(&service.whole().paths).0, Some((targets, 0)), 2 * SMALL_PICTURE_BYTES);
    contents["processes"] = within(2 * SMALL_TABLE_BYTES, service.processes().iter().map(row));
    contents
}

/// The map of resident memory, or the few parts that a dump without one has measured.
fn resident(summary: &Summary) -> Option<Flames> {
    summary.map.as_ref().map(Flames::of_map).or_else(|| {
        let mut builder = Builder::new();
        for &(name, bytes) in &summary.resident.as_ref()?.parts {
            let id = builder.child(TOP, name, BranchKind::Root);
            builder.add(id, 0, bytes);
        }
        Some(builder.finish())
    })
}

/// The function that made most of the thing with this `name` and so many `bytes`, in words.
fn origin(sites: &SitesByName, name: &str, bytes: u64) -> Option<String> {
    shares::origin(sites.get(name)?, bytes).map(|origin| shown(&origin.long))
}

fn roots(queries: &Queries) -> impl ExactSizeIterator<Item = Value> {
    let summary = queries.heap().summary();
    summary.holders.iter().enumerate().map(move |(index, holder)| {
        let mut row = queries.holder_row(HolderId(index as u32));
        if let Role::Root { kind, type_name, location, reachable } = &holder.role {
            let note = format!("{kind} {}", words::without_modules(type_name));
            (row["note"], row["reachable"]) = (shown(note.trim()).into(), json!(reachable));
            row["location"] = shown(words::without_folder(location)).into();
        }
        row["origin"] = json!(origin(&summary.sites_by_holder, &holder.name, holder.retained));
        row
    })
}

fn types(queries: &Queries) -> impl ExactSizeIterator<Item = Value> {
    let (analysis, sites) = (&queries.heap().analysis, &queries.heap().summary().sites_by_type);
    let mut ids = analysis.largest_types();
    ids.sort_by_key(|&id| Reverse(analysis.totals(id).retained));
    ids.into_iter().map(move |id| {
        let (mut row, is_lower_bound) = (queries.type_row(id), analysis.types[id].kind.is_lower_bound);
        let remark = if is_lower_bound { ", at least so many" } else { "" };
        row["kind"] = format!("{}{remark}", known(analysis.type_certainty(id))).into();
        row["origin"] = json!(origin(sites, analysis.types.name(id), analysis.totals(id).shallow));
        if !analysis.types[id].aliases.is_empty() {
            row["note"] = shown(&analysis.types[id].aliases.join(", ")).into();
        }
        row
    })
}

fn sites(queries: &Queries) -> impl ExactSizeIterator<Item = Value> {
    queries.heap().summary().sites.iter().map(|site| {
        let mut row = queries.site_row(site);
        row["location"] =
            json!(site.paths.first().filter(|(_, held)| *held >= site.bytes / 2).map(|(path, _)| shown(path)));
        row
    })
}

/// The branches of `tree` as `[name, kind, parent, bytes, count, key, warning, dump]`, down to the narrowest that fit `budget`.
///
/// A branch has a key if its names lead to one of the `selectable` targets. Those start so many levels down in `tree`.
pub fn picture(tree: &Flames, selectable: Option<(&Targets, usize)>, budget: usize) -> Value {
    let mut tree = tree.drawable();
    let mut min_size = tree.bytes() / 10_000 + 1;
    loop {
        let keys = tree.keys(selectable.map_or(0, |(_, levels)| levels));
        let target = |id: usize| {
            let (branch, find) = (&tree.branches[id], |id: usize| selectable?.0.find(Key::Branch(keys[id])));
            let key = Key::Branch(keys[id]);
            match branch.kind {
                _ if keys[id] == NameKey::default() => find(id),
                // A step is no path, and is in the dump that has what it leads to.
                BranchKind::Step => {
                    let below = branch.children.first().map_or_else(|| find(branch.parent), |&largest| find(largest));
                    below.map(|target| Target { key, ..target })
                }
                _ => branch.path.and_then(|_| find(id)),
            }
        };
        let row = |(id, branch): (usize, &Branch)| {
            let (key, dump) = target(id).map(|it| (it.key.to_string(), it.dump)).unwrap_or_default();
            let warning = branch.certainty.and_then(|certainty| certainty.warning()).unwrap_or_default();
            json!([
                shown(&branch.name),
                kind_code(branch.kind),
                branch.parent,
                branch.bytes,
                branch.count,
                key,
                warning,
                dump
            ])
        };
        let rows: Value = tree.branches.iter().enumerate().map(row).collect();
        if embedded(&rows).len() <= budget {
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
