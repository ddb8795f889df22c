//! The report for a terminal: the answer first, then the tables behind it.

use super::table;
use crate::compare::timeline::{Timeline, Trend};
use crate::summary::filter::Filter;
use crate::summary::{Holder, Role, Summary};
use crate::words::{self, bytes, count, shorten};
use heapstats_format::{Facts, Info, figure};
use std::io::{self, Write};

const ROWS: usize = 10;
const FEW_ROWS: usize = 5;
pub const NAME_WIDTH: usize = 100;

pub fn write(out: &mut dyn Write, timeline: &Timeline, filter: &Filter) -> io::Result<()> {
    let summary = timeline.last();
    writeln!(out, "{}\n", headline(summary))?;
    let (warnings, notes): (Vec<_>, Vec<_>) =
        summary.facts.notes.iter().partition(|note| crate::notes::is_warning(note));
    let worded = |note| crate::notes::sentence(note, &summary.facts);
    warnings.into_iter().try_for_each(|note| writeln!(out, "warning: {}\n", words::printable(&worded(note))))?;
    for suspect in summary.suspects.iter().filter(|suspect| filter.matches(&suspect.sentence)) {
        write_sentence(out, &suspect.sentence)?;
    }
    if summary.suspects.is_empty() {
        writeln!(out, "Nothing stands out.")?;
    }
    if timeline.dumps.len() > 1 {
        writeln!(out)?;
        trend_sentences(timeline, filter).iter().try_for_each(|sentence| write_sentence(out, sentence))?;
    }
    notes.into_iter().try_for_each(|note| writeln!(out, "\nnote: {}", words::printable(&worded(note))))?;
    write_tables(out, summary, filter)
}

pub fn write_sentence(out: &mut dyn Write, sentence: &str) -> io::Result<()> {
    writeln!(out, "{}", words::printable(&shorten(sentence, 4 * NAME_WIDTH, "…")))
}

/// The series as a whole, and then what grows.
pub fn trend_sentences(timeline: &Timeline, filter: &Filter) -> Vec<String> {
    let trends =
        timeline.trends().iter().map(Trend::sentence).filter(|sentence| filter.matches(sentence)).collect::<Vec<_>>();
    let verdict = match (trends.is_empty(), timeline.dumps.len()) {
        (true, _) => "Nothing grows steadily.",
        (false, 2) => "Growing:",
        (false, _) => "Growing steadily:",
    };
    let (first, last) = (bytes(timeline.dumps[0].bytes), bytes(timeline.last().bytes));
    let span = words::duration(timeline.seconds()[timeline.dumps.len() - 1]);
    let rate = rate_text(timeline.last(), &timeline.dumps[0]);
    [vec![format!("{first} → {last} over {} dumps in {span}{rate}. {verdict}", timeline.dumps.len())], trends].concat()
}

pub fn rate_text(later: &Summary, earlier: &Summary) -> String {
    later.allocation_rate(earlier).map(|rate| format!(", allocating {} per second", bytes(rate))).unwrap_or_default()
}

pub fn headline(summary: &Summary) -> String {
    let (objects, typed) =
        (words::plural(summary.objects, "object"), words::percent(summary.typed_bytes, summary.bytes));
    let line = format!("{} in {objects}, {typed} typed", bytes(summary.bytes));
    let Some(resident) = summary.info.figure(figure::RESIDENT) else { return line };
    let parts = resident_parts(summary, resident).into_iter().filter(|&(_, size)| size > resident / 100);
    let parts: Vec<_> = parts.map(|(name, size)| format!("{} {name}", bytes(size))).collect();
    let what = if summary.info.is_wasm() { "memory" } else { "resident" };
    format!("{line}  ({what} {}: {})", bytes(resident), parts.join(", "))
}

/// Where the process's resident memory is. The parts add up to it.
pub fn resident_parts(summary: &Summary, resident: u64) -> Vec<(&'static str, u64)> {
    let measured = |name| summary.info.figure(name).unwrap_or(0);
    // Blocks that were never touched are not resident.
    let heap = summary.bytes.min(measured(figure::RESIDENT_MALLOC));
    let rounded = measured(figure::ALLOCATED).clamp(heap, measured(figure::RESIDENT_MALLOC));
    let parts = [
        ("heap", heap),
        ("malloc overhead", rounded - heap),
        ("free in malloc", measured(figure::RESIDENT_MALLOC) - rounded),
        ("stacks", measured(figure::RESIDENT_STACKS)),
        ("other mappings", measured(figure::RESIDENT_MAPPINGS)),
        ("tracker", measured(figure::RESIDENT_TRACKER)),
        (if summary.info.is_wasm() { "static data" } else { "files and code" }, u64::MAX),
    ];
    let mut left = resident;
    let take = |(name, size): (&'static str, u64)| {
        let size = size.min(left);
        left -= size;
        (name, size)
    };
    parts.map(take).into()
}

/// Each of glibc's arenas, with its resident bytes in blocks and those that are free. The most free first.
pub fn arenas(facts: &Facts) -> Vec<(String, u64, u64)> {
    let name = |number| if number == 0 { "main arena".into() } else { format!("arena {number}") };
    let mut arenas: Vec<_> = facts.arenas.iter().map(|arena| (name(arena.number), arena.used, arena.free)).collect();
    arenas.sort_by_key(|&(_, _, free)| std::cmp::Reverse(free));
    arenas
}

fn write_tables(out: &mut dyn Write, summary: &Summary, filter: &Filter) -> io::Result<()> {
    let name = |name: &str| shorten(name, NAME_WIDTH, "…").into_owned();
    table::write(out, ["retained", "reachable", "root"], holder_rows(summary, filter))?;

    let types = filter.rows(&summary.types, ROWS, |row| (&row.name, row.retained)).into_iter();
    let types = types.map(|row| [bytes(row.shallow), bytes(row.retained), count(row.count), name(&row.name)]);
    table::write(out, ["shallow", "retained", "count", "type"], types.collect())?;

    let biggest = summary.biggest.iter().filter(|object| object.retained >= filter.min_size);
    let biggest = biggest.take(filter.top.unwrap_or(FEW_ROWS)).map(|object| {
        let place = format!("{}  at {}", name(&object.type_name), name(&object.path));
        [bytes(object.retained), id_text(&summary.info, object.id), place]
    });
    table::write(out, ["retained", "id", "biggest objects"], biggest.collect())?;

    let spare = filter.rows(&summary.spare, FEW_ROWS, |row| (&row.path, row.bytes)).into_iter();
    let spare = spare.filter(|row| row.bytes >= summary.bytes / 200);
    let spare = spare.map(|row| [bytes(row.bytes), bytes(row.capacity_bytes), name(&row.path)]);
    table::write(out, ["spare", "of", "unused capacity"], spare.collect())?;

    let arenas = arenas(&summary.facts).into_iter().filter(|&(_, _, free)| free >= (summary.bytes / 50).max(1 << 20));
    let arenas = arenas.take(filter.top.unwrap_or(FEW_ROWS)).map(|(name, used, free)| [bytes(free), bytes(used), name]);
    table::write(out, ["free", "in blocks", "kept by malloc"], arenas.collect())?;

    let threads =
        filter.rows(&summary.threads, FEW_ROWS, |thread| (&thread.name, thread.allocated)).into_iter().map(|thread| {
            let live = words::signed_bytes(thread.allocated.wrapping_sub(thread.freed) as i64);
            [
                bytes(thread.allocated),
                live.trim_start_matches('+').into(),
                count(thread.allocations),
                name(&thread.name),
            ]
        });
    table::write(out, ["allocated", "live", "allocations", "thread"], threads.collect())
}

/// As the program's own tools show it.
pub fn id_text(info: &Info, id: u64) -> String {
    if info.source == "v8" { format!("@{id}") } else { format!("{id:#x}") }
}

fn holder_rows(summary: &Summary, filter: &Filter) -> Vec<[String; 3]> {
    let shown = filter.rows(&summary.holders, ROWS, |holder| (&holder.name, holder.retained));
    let is_root = |holder: &&&Holder| matches!(holder.role, Role::Root { .. });
    let width = shown.iter().filter(is_root).map(|holder| holder.name.chars().count()).max().unwrap_or(0).min(44);
    let row = |holder: &&Holder| {
        let name = shorten(&holder.name, NAME_WIDTH, "…");
        let Role::Root { kind, type_name, location, reachable } = &holder.role else {
            return [bytes(holder.retained), String::new(), name.into()];
        };
        let what = format!("{kind} {}", shorten(&words::without_modules(type_name), 60, "…"));
        let file = location.rsplit('/').next().unwrap_or_default();
        [
            bytes(holder.retained),
            reachable.map_or("?".into(), bytes),
            format!("{name:width$}  {}  {file}", what.trim_end()),
        ]
    };
    let mut rows: Vec<_> = shown.iter().map(row).collect();
    if shown.len() < summary.holders.len() && filter.focus.is_none() {
        let rest = summary.bytes - shown.iter().map(|holder| holder.retained).sum::<u64>();
        rows.push([
            bytes(rest),
            String::new(),
            format!("{} more", count((summary.holders.len() - shown.len()) as u64)),
        ]);
    }
    rows
}
