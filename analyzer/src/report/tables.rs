//! The tables of the text report.

use super::{sites, table};
use crate::summary::resident::arena_rows;
use crate::summary::resident_map;
use crate::summary::rows::{HolderRow, Role};
use crate::summary::{Filter, Summary};
use crate::words::{self, bytes, cell, count};
use std::io::{self, Write};

/// The rows of the two main tables, and of the others, unless the filter says how many.
const ROWS: usize = 10;
const FEW_ROWS: usize = 5;
/// Roots' names are padded to one width, up to this one.
const MAX_PADDED_WIDTH: usize = 44;

/// Writes each table that has any rows.
pub fn write(out: &mut dyn Write, summary: &Summary, filter: &Filter) -> io::Result<()> {
    table::write(out, ["resident", "count", "used for"], resident(summary, filter))?;
    table::write(out, ["retained", "reachable", "root"], holders(summary, filter))?;
    table::write(out, ["shallow", "retained", "count", "type"], types(summary, filter))?;
    sites::write_all(out, summary, filter)?;
    table::write(out, ["retained", "id", "biggest objects"], biggest_objects(summary, filter))?;
    table::write(out, ["spare", "of", "unused capacity"], spare_capacity(summary, filter))?;
    table::write(out, ["saving", "count", "kind", "waste"], waste(summary, filter))?;
    table::write(out, ["untouched", "of", "allocated, but not resident"], untouched(summary, filter))?;
    table::write(out, ["free", "in blocks", "kept by malloc"], arenas(summary, filter))?;
    table::write(out, ["allocated", "live", "allocations", "thread"], threads(summary, filter))
}

/// The parts of resident memory that have a hundredth of it, and the rest as one.
fn resident(summary: &Summary, filter: &Filter) -> Vec<[String; 3]> {
    let Some(map) = &summary.map else { return Vec::new() };
    let total = map.total().resident;
    let parts: Vec<_> = map.by_name().into_iter().map(|part| (resident_map::title(&part), part)).collect();
    let mut shown = filter.rows(&parts, ROWS, |(title, part)| (title, part.resident));
    shown.retain(|(_, part)| filter.top.is_some() || part.resident > total / 100);
    let counted = |number| if number > 0 { count(number) } else { String::new() };
    let mut rows: Vec<_> =
        shown.iter().map(|(title, part)| [bytes(part.resident), counted(part.count), cell(title)]).collect();
    if shown.len() < parts.len() && filter.focus.is_none() {
        let rest = total - shown.iter().map(|(_, part)| part.resident).sum::<u64>();
        rows.push([bytes(rest), String::new(), format!("{} more", count((parts.len() - shown.len()) as u64))]);
    }
    rows
}

fn waste(summary: &Summary, filter: &Filter) -> Vec<[String; 4]> {
    let shown = filter.rows(&summary.waste, FEW_ROWS, |row| (&row.path, row.bytes)).into_iter();
    let large = shown.filter(|row| row.bytes >= summary.bytes / 200);
    large
        .map(|row| [bytes(row.bytes), count(row.count), row.kind.keyword().replace('-', " "), cell(&row.path)])
        .collect()
}

fn untouched(summary: &Summary, filter: &Filter) -> Vec<[String; 3]> {
    let shown = filter.rows(&summary.untouched, FEW_ROWS, |row| (&row.path, row.bytes)).into_iter();
    let large = shown.filter(|row| row.bytes > summary.bytes / 50);
    large.map(|row| [bytes(row.bytes), bytes(row.all_bytes), cell(&row.path)]).collect()
}

fn holders(summary: &Summary, filter: &Filter) -> Vec<[String; 3]> {
    let shown = filter.rows(&summary.holders, ROWS, |holder| (&holder.name, holder.retained));
    let roots = shown.iter().filter(|holder| matches!(holder.role, Role::Root { .. }));
    let width = roots.map(|holder| holder.name.chars().count()).max().unwrap_or(0).min(MAX_PADDED_WIDTH);
    let row = |holder: &&HolderRow| {
        let name = cell(&holder.name);
        let Role::Root { kind, type_name, location, reachable } = &holder.role else {
            return [bytes(holder.retained), String::new(), name];
        };
        let what = format!("{kind} {}", words::shorten_type(type_name, 60));
        let description = format!("{name:width$}  {}  {}", what.trim_end(), words::without_folder(location));
        [bytes(holder.retained), reachable.map_or("?".into(), bytes), description]
    };
    let mut rows: Vec<_> = shown.iter().map(row).collect();
    let hidden = summary.holders.len() - shown.len();
    if hidden > 0 && filter.focus.is_none() {
        let rest = summary.bytes - shown.iter().map(|holder| holder.retained).sum::<u64>();
        rows.push([bytes(rest), String::new(), format!("{} more", count(hidden as u64))]);
    }
    rows
}

fn types(summary: &Summary, filter: &Filter) -> Vec<[String; 4]> {
    let shown = filter.rows(&summary.types, ROWS, |row| (&row.name, row.totals.retained)).into_iter();
    let rows = shown.map(|row| {
        let count = words::count_at_least(row.totals.count, row.is_lower_bound);
        let made = summary.sites_by_type.get(&row.name).map(|made| sites::remark(made, row.totals.shallow));
        let library = row.library.as_ref().map(|library| format!(" of {}", cell(library))).unwrap_or_default();
        let name = cell(&row.name) + &library + &row.certainty.suffix() + &made.unwrap_or_default();
        [bytes(row.totals.shallow), bytes(row.totals.retained), count, name]
    });
    rows.collect()
}

fn biggest_objects(summary: &Summary, filter: &Filter) -> Vec<[String; 3]> {
    let large = summary.biggest.iter().filter(|object| object.retained >= filter.min_size);
    let rows = large.take(filter.top.unwrap_or(FEW_ROWS)).map(|object| {
        let description =
            format!("{}{}  at {}", cell(&object.type_name), object.certainty.suffix(), cell(&object.path));
        [bytes(object.retained), words::object_id(&summary.info, object.id), description]
    });
    rows.collect()
}

fn spare_capacity(summary: &Summary, filter: &Filter) -> Vec<[String; 3]> {
    let shown = filter.rows(&summary.spare, FEW_ROWS, |row| (&row.path, row.bytes)).into_iter();
    let large = shown.filter(|row| row.bytes >= summary.bytes / 200);
    large.map(|row| [bytes(row.bytes), bytes(row.capacity_bytes), cell(&row.path)]).collect()
}

fn arenas(summary: &Summary, filter: &Filter) -> Vec<[String; 3]> {
    let large = arena_rows(&summary.facts).into_iter().filter(|arena| arena.free >= (summary.bytes / 50).max(1 << 20));
    large.take(filter.top.unwrap_or(FEW_ROWS)).map(|arena| [bytes(arena.free), bytes(arena.used), arena.name]).collect()
}

fn threads(summary: &Summary, filter: &Filter) -> Vec<[String; 4]> {
    let shown = filter.rows(&summary.threads, FEW_ROWS, |thread| (&thread.name, thread.allocated)).into_iter();
    let rows = shown.map(|thread| {
        let live = words::signed_bytes(thread.allocated.wrapping_sub(thread.freed) as i64);
        [bytes(thread.allocated), live.trim_start_matches('+').into(), count(thread.allocations), cell(&thread.name)]
    });
    rows.collect()
}
