//! The tables and pictures of the page. Each has a budget, so that a self-contained page stays under 5 MB.

use super::Explorer;
use super::queries::{Queries, known, shown};
use crate::analysis::holders::HolderId;
use crate::analysis::measures::Tally;
use crate::analysis::paths::PathId;
use crate::analysis::waste;
use crate::compare::diff::{Change, Diff};
use crate::compare::timeline::Timeline;
use crate::report::flames::{Branch, BranchKind, Builder, Flames, TOP};
use crate::report::sentences::Statement;
use crate::report::{chart, notes, sentences};
use crate::summary::rows::Role;
use crate::summary::sites::{SitesByName, shares};
use crate::summary::{Filter, Finding, Service, Summary};
use crate::words;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::io;

/// The most bytes of JSON for each kind of part, in a self-contained page about one process.
const PICTURE_BYTES: usize = 400_000;
const SMALL_PICTURE_BYTES: usize = 100_000;
const TABLE_BYTES: usize = 300_000;
const SMALL_TABLE_BYTES: usize = 60_000;
const NOTES_BYTES: usize = 30_000;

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
fn within(mut budget: usize, rows: impl ExactSizeIterator<Item = Value>) -> Value {
    let total = rows.len();
    let fits = |row: &Value| budget.checked_sub(embedded(row).len() + 1).inspect(|&left| budget = left).is_some();
    json!({"rows": rows.take_while(fits).collect::<Value>(), "total": total})
}

/// All that the page shows of the dump that `queries` are about, before anything is selected.
pub fn of_dump(queries: &Queries, earlier_notes: Vec<String>, room: Room) -> Value {
    let (analysis, summary) = (&queries.heap().analysis, queries.heap().summary());
    let measures = &analysis.measures;
    let key_of = |finding: &Finding| finding.objects.map(|path| format!("b{}", queries.branch_of(path)));
    let mut contents = of_summary(summary, earlier_notes, room, |finding| json!({"key": key_of(finding)}));
    let (table, small_table) = (room.table(TABLE_BYTES), room.table(SMALL_TABLE_BYTES));
    contents["picture"] = picture(queries.flames(), Some((queries.flames(), 0)), room.picture(PICTURE_BYTES));
    contents["roots"] = within(table, roots(queries));
    contents["types"] = within(table, types(queries));
    contents["fields"] = within(small_table, queries.field_rows());
    contents["sites"] = within(small_table, sites(queries));
    if !summary.samples.0.is_empty() {
        contents["stacks"] =
            picture(&Flames::of_stacks(&summary.samples, summary.bytes), None, room.picture(2 * SMALL_PICTURE_BYTES));
    }
    let wasted = waste::find(analysis).into_iter();
    let wasted = wasted.map(|waste| (waste.path, waste.tally, waste.kind.keyword().replace('-', " ")));
    contents["waste"] = within(small_table, tallies(queries, wasted));
    let pins =
        measures.pins.iter().flat_map(|(allocator, pins)| pins.iter().map(move |(id, tally)| (id, tally, allocator)));
    contents["pins"] = within(small_table, tallies(queries, pins));
    contents["untouched"] =
        within(small_table, tallies(queries, measures.untouched.iter().map(|(id, tally)| (id, tally, ""))));
    contents
}

/// What a dump and a service have in common. `target` says where each finding leads.
fn of_summary(summary: &Summary, more_notes: Vec<String>, room: Room, target: impl Fn(&Finding) -> Value) -> Value {
    let finding = |finding: &Finding| {
        let mut row = target(finding);
        row["name"] = shown(&finding.sentence).into();
        row["evidence"] = json!(finding.evidence.lines);
        row
    };
    let notes = summary.notes.iter().map(|note| (note.to_string(), note.is_warning()));
    let notes = Vec::from_iter(notes.chain(more_notes.into_iter().map(|note| (note, false))));
    let note = |(text, is_warning): &(String, bool)| json!({"name": words::shorten(text, 1000, "…"), "kind": if *is_warning { "Warning" } else { "Note" }});
    json!({
        "program": shown(&summary.info.program),
        "file": shown(&summary.file.name),
        "headline": sentences::headline(summary),
        "bytes": summary.bytes,
        "findings": summary.findings.iter().map(finding).collect::<Value>(),
        "notes": within(room.table(NOTES_BYTES), notes.iter().map(note)),
        "resident": resident(summary).map(|tree| picture(&tree, None, room.picture(SMALL_PICTURE_BYTES))),
    })
}

/// The sum of a `service`, and a row for each of its processes.
pub fn of_service(explorer: &Explorer, service: &Service) -> Value {
    let position = |dump: &Summary| explorer.dumps().iter().rposition(|other| other.path() == dump.path());
    // A finding leads to the process that has the most of it.
    let target = |sum: &Finding| {
        let all = service.processes().iter().flat_map(|dump| dump.findings.iter().map(move |finding| (dump, finding)));
        let same = all.filter(|(_, finding)| finding.kind == sum.kind && finding.key == sum.key);
        json!({"dump": same.min_by_key(|(_, finding)| Reverse(finding.bytes)).and_then(|(dump, _)| position(dump))})
    };
    let row = |dump: &Summary| {
        json!({
            "dump": position(dump), "name": format!("{} {}", dump.info.pid, shown(&dump.info.program)),
            "resident": dump.resident_bytes(), "proportional": dump.map.as_ref().map(|map| map.total().proportional),
            "retained": dump.bytes, "note": dump.findings.first().map(|finding| shown(&finding.sentence)),
        })
    };
    let mut contents = of_summary(service.whole(), Vec::new(), Room::Among(1), target);
    contents["picture"] = picture(&Flames::of_paths(&service.whole().paths).0, None, 2 * SMALL_PICTURE_BYTES);
    contents["processes"] = within(2 * SMALL_TABLE_BYTES, service.processes().iter().map(row));
    contents
}

/// What has changed from the first dump of `timeline` to the last, which `queries` are about.
pub fn diff(timeline: &Timeline, queries: &Queries) -> Value {
    let diff = Diff::new(&timeline.dumps[0], timeline.last());
    let (old, new) = (shown(&diff.old.file.name), shown(&diff.new.file.name));
    json!({
        "headline": format!("{old} → {new}: {}", sentences::diff_headline(&diff)),
        "sentences": sentences::growth(&diff, &Filter::default()).iter().map(statement).collect::<Value>(),
        "notes": within(NOTES_BYTES, notes::of_diff(&diff).iter().map(|note| json!({"name": shown(note), "kind": "Note"}))),
        "picture": picture(&Flames::of_changes(&diff.comparison), Some((queries.flames(), 1)), PICTURE_BYTES),
        "roots": changes(diff.roots()), "paths": changes(diff.paths()), "types": changes(diff.types()),
    })
}

fn statement(statement: &Statement) -> Value {
    json!({"name": shown(&statement.sentence), "evidence": statement.lines})
}

/// The trends of a `timeline`, and its chart.
pub fn timeline(timeline: &Timeline) -> io::Result<Value> {
    let (mut svg, no_filter) = (Vec::new(), Filter::default());
    chart::write(&mut svg, timeline, &no_filter)?;
    let sentences: Value = sentences::trends(timeline, &no_filter).iter().map(statement).collect();
    Ok(json!({"sentences": sentences, "chart": String::from_utf8_lossy(&svg)}))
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

/// A row for each of the `measured` paths that has any bytes, largest first. Each comes with a word for its kind.
fn tallies(
    queries: &Queries,
    measured: impl Iterator<Item = (PathId, Tally, impl AsRef<str>)>,
) -> impl ExactSizeIterator<Item = Value> {
    let mut measured = Vec::from_iter(measured.filter(|(_, tally, _)| tally.bytes > 0));
    measured.sort_by_key(|(_, tally, _)| Reverse(tally.bytes));
    measured.into_iter().map(|(path, tally, kind)| {
        let mut row = queries.branch_row(queries.branch_of(path));
        (row["retained"], row["count"], row["kind"]) =
            (tally.bytes.into(), json!(Some(tally.objects).filter(|&count| count > 0)), shown(kind.as_ref()).into());
        row
    })
}

fn changes(rows: &[Change]) -> Value {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| Reverse(row.bytes().abs()));
    let row = |row: &Change| json!({"name": shown(&row.name), "change": row.bytes(), "old": row.old, "new": row.new, "objects": row.objects});
    within(SMALL_TABLE_BYTES, rows.into_iter().map(row))
}

/// The branches of `tree` as `[name, kind, parent, bytes, count, key, warning]`, down to the narrowest that fit `budget`.
///
/// A branch has a key if the same names lead to one of the `selectable` paths, which start so many levels down in `tree`.
fn picture(tree: &Flames, selectable: Option<(&Flames, usize)>, budget: usize) -> Value {
    let all = selectable.iter().flat_map(|(paths, _)| paths.branches.iter().enumerate().skip(1));
    let by_name: FxHashMap<_, _> = all.map(|(id, branch)| ((branch.parent, &*branch.name), id)).collect();
    let mut tree = tree.drawable();
    let mut min_size = tree.bytes() / 10_000 + 1;
    loop {
        let mut twins: Vec<Option<usize>> = Vec::new();
        for (id, branch) in tree.branches.iter().enumerate() {
            twins.push(selectable.and_then(|(_, levels)| match tree.ancestry(id).len() <= levels {
                true => Some(TOP),
                false => by_name.get(&(twins[branch.parent]?, &*branch.name)).copied(),
            }));
        }
        let row = |(branch, twin): (&Branch, Option<usize>)| {
            let key = twin.map(|id| format!("b{id}")).unwrap_or_default();
            let warning = branch.certainty.and_then(|certainty| certainty.warning()).unwrap_or_default();
            json!([
                shown(&branch.name),
                kind_code(branch.kind),
                branch.parent,
                branch.bytes,
                branch.count,
                key,
                warning
            ])
        };
        let rows: Value = tree.branches.iter().zip(twins).map(row).collect();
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
