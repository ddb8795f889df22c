//! The report of `heapstats why`: what keeps some objects alive.

use super::{Report, notes, sites, table};
use crate::analysis::retention_paths::{Hop, Link, Retention, Weight};
use crate::heap::RetentionPaths;
use crate::notes::Note;
use crate::summary::Filter;
use crate::words::{self, bytes, cell, count};
use serde_json::{Value, json};
use std::io::{self, Write};

/// Branches with less than one part in so many of the objects and of the bytes are summed up, unless `top` is set.
const THIN_SHARE: u64 = 200;
/// The branches that are shown at each fork, unless `top` is set.
const BRANCHES: usize = 6;
/// The roots that are listed for shared objects, unless `top` asks for more.
const SHARERS: usize = 100;

impl super::sealed::Sealed for RetentionPaths<'_> {}

/// Of a filter only [`top`](Filter::top) counts here. It is the number of branches that the text shows at each fork.
impl Report for RetentionPaths<'_> {
    fn write_text(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        let (retention, total) = (&self.retention, self.retention.hops[0].total);
        let (subject, objects) =
            (self.subject.clone() + &self.certainty.suffix(), words::plural(total.count, "object"));
        let bound = if self.is_lower_bound { "at least " } else { "" };
        writeln!(out, "{}", words::line(&format!("{subject}: {bound}{objects}, retaining {}", bytes(total.bytes))))?;
        table::write(out, ["count", "retained", "shortest paths"], tree_rows(&retention.hops, filter.top))?;
        if retention.shared.count > 0 {
            write_sharers(out, retention, filter.top.unwrap_or(0).max(SHARERS))?;
        }
        let references = retention.references.iter().take(filter.top.unwrap_or(2 * BRANCHES));
        let references = references.map(|row| [count(row.count), two_cells(row.source, row.step)]);
        table::write(out, ["references", "held directly by"], references.collect())?;
        sites::write_table(out, "made in", &self.sites, &Filter { top: filter.top, ..Filter::default() }, |_| {
            String::new()
        })?;
        self.notes.iter().try_for_each(|note| writeln!(out, "\nnote: {note}"))
    }

    fn write_json(&self, out: &mut dyn Write, _filter: &Filter) -> io::Result<()> {
        let Retention { hops, shared, sharers, references } = &self.retention;
        let sharers = sharers.iter().map(|path| json!({"root": path[0].name, "path": path_text(path)}));
        let references = references.iter().map(|row| json!({"from": row.source, "step": row.step, "count": row.count}));
        let report = json!({
            "count": hops[0].total.count,
            "retained": hops[0].total.bytes,
            "certainty": self.certainty.keyword(),
            "lower_bound": self.is_lower_bound,
            "paths": json_paths(hops),
            "shared": {"count": shared.count, "retained": shared.bytes},
            "sharers": sharers.collect::<Value>(),
            "references": references.collect::<Value>(),
            "sites": sites::to_json(&self.sites),
            "incomplete": self.notes.iter().any(Note::is_incomplete),
            "notes": notes::to_json(self.notes),
        });
        writeln!(out, "{report:#}")
    }
}

fn two_cells(first: &str, second: &str) -> String {
    format!("{}  {}", cell(first), cell(second)).trim_start().into()
}

fn path_text(path: &[Link]) -> String {
    path.iter().map(|link| if link.step.is_empty() { link.name } else { link.step }).collect::<Vec<_>>().join(" → ")
}

/// Lists the first `limit` roots that would have to let go of the shared objects.
fn write_sharers(out: &mut dyn Write, Retention { shared, sharers, .. }: &Retention, limit: usize) -> io::Result<()> {
    let (objects, roots) = (words::plural(shared.count, "object"), count(sharers.len() as u64));
    writeln!(out, "\nShared: {objects}, retaining {}. These {roots} roots would have to let go:", bytes(shared.bytes))?;
    for path in sharers.iter().take(limit) {
        writeln!(out, "{}", words::line(&format!("  {}", path_text(path))))?;
    }
    if sharers.len() > limit {
        writeln!(out, "  and {} more; --json lists all", count((sharers.len() - limit) as u64))?;
    }
    Ok(())
}

/// One line of the drawn tree.
#[derive(Clone, Copy)]
enum Line {
    Hop(usize),
    /// The thin branches of a fork together.
    Rest {
        branches: u64,
        total: Weight,
    },
}

/// Draws the tree of `hops`, with `top` branches at each fork.
fn tree_rows(hops: &[Hop], top: Option<usize>) -> Vec<[String; 3]> {
    let mut rows = Vec::new();
    // Each line that is still to come, what it starts with, and what the lines below it start with.
    let mut pending = vec![(Line::Hop(0), String::new(), String::new())];
    while let Some((line, lead, indent)) = pending.pop() {
        let id = match line {
            Line::Hop(id) => id,
            Line::Rest { branches, total } => {
                rows.push([count(total.count), bytes(total.bytes), format!("{lead}({} more)", count(branches))]);
                continue;
            }
        };
        let hop = &hops[id];
        if id > 0 {
            let mark = if hop.own.count > 0 { format!("  ◀ {}", count(hop.own.count)) } else { String::new() };
            let text = format!("{lead}{}{mark}", two_cells(hop.link.step, hop.link.name));
            rows.push([count(hop.total.count), bytes(hop.total.bytes), text]);
        }
        let lines = lines_below(hops, id, top);
        for (index, &line) in lines.iter().enumerate().rev() {
            // A path that does not fork goes straight down, so that long ones fit.
            let [lead, more] = match lines.len() {
                _ if id == 0 => ["", ""],
                1 => ["→ ", ""],
                length if index + 1 == length => ["└ ", "  "],
                _ => ["├ ", "│ "],
            };
            pending.push((line, format!("{indent}{lead}"), format!("{indent}{more}")));
        }
    }
    rows
}

/// The lines for the children of the hop `id`.
fn lines_below(hops: &[Hop], id: usize, top: Option<usize>) -> Vec<Line> {
    let whole = hops[0].total;
    let is_thick = |weight: Weight| {
        top.is_some() || weight.count * THIN_SHARE >= whole.count || weight.bytes >= (whole.bytes / THIN_SHARE).max(1)
    };
    let mut lines = Vec::new();
    let (mut branches, mut total) = (0, Weight::default());
    for &child in &hops[id].children {
        if lines.is_empty() || lines.len() < top.unwrap_or(BRANCHES) && is_thick(hops[child].total) {
            lines.push(Line::Hop(child));
        } else {
            branches += 1;
            total += hops[child].total;
        }
    }
    lines.extend((branches > 0).then_some(Line::Rest { branches, total }));
    lines
}

/// A row for each hop that has wanted objects, with its whole path.
fn json_paths(hops: &[Hop]) -> Vec<Value> {
    let mut rows = Vec::new();
    let mut pending = vec![(0, Vec::new())];
    while let Some((id, path)) = pending.pop() {
        let Hop { link, own, children, .. } = &hops[id];
        if own.count > 0 {
            rows.push(json!({"path": path_text(&path), "type": link.name, "count": own.count, "retained": own.bytes}));
        }
        pending.extend(children.iter().rev().map(|&child| (child, [&path[..], &[hops[child].link]].concat())));
    }
    rows
}
