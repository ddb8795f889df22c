//! The report of `heapstats why`: what keeps some objects alive.

use super::{Report, notes, sites, table};
use crate::analysis::paths::PathId;
use crate::analysis::retention_paths::{Retention, Wanted};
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
        let (retention, total) = (&self.retention, self.retention.total());
        let (subject, objects) =
            (self.subject.clone() + &self.certainty.suffix(), words::plural(total.count, "object"));
        let bound = if self.is_lower_bound { "at least " } else { "" };
        writeln!(out, "{}", words::line(&format!("{subject}: {bound}{objects}, retaining {}", bytes(total.bytes))))?;
        table::write(out, ["count", "retained", "paths"], tree_rows(retention, filter.top))?;
        if retention.shared.count > 0 {
            write_sharers(out, retention, filter.top.unwrap_or(0).max(SHARERS))?;
        }
        let references = retention.references.iter().take(filter.top.unwrap_or(2 * BRANCHES));
        let references = references.map(|row| [count(row.count), two_cells(row.source, row.step)]);
        table::write(out, ["references", "held directly by"], references.collect())?;
        sites::write_table(
            out,
            "made in",
            &self.makers.sites,
            &Filter { top: filter.top, ..Filter::default() },
            |_| String::new(),
        )?;
        let calls = self.makers.tree(filter.top.unwrap_or(2 * BRANCHES));
        if !calls.is_empty() {
            writeln!(out, "\nThe calls that made them:")?;
            calls.iter().try_for_each(|line| writeln!(out, "{}", words::line(&format!("  {line}"))))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "\nnote: {note}"))
    }

    fn write_json(&self, out: &mut dyn Write, _filter: &Filter) -> io::Result<()> {
        let Retention { shared, sharers, references, .. } = &self.retention;
        let sharers = sharers.iter().map(|path| json!({"root": path[0], "path": path.join(" → ")}));
        let references = references.iter().map(|row| json!({"from": row.source, "step": row.step, "count": row.count}));
        let report = json!({
            "count": self.retention.total().count,
            "retained": self.retention.total().bytes,
            "certainty": self.certainty.keyword(),
            "lower_bound": self.is_lower_bound,
            "paths": json_paths(&self.retention),
            "shared": {"count": shared.count, "retained": shared.bytes},
            "sharers": sharers.collect::<Value>(),
            "references": references.collect::<Value>(),
            "sites": sites::to_json(&self.makers.sites),
            "calls": self.makers.tree(usize::MAX),
            "incomplete": self.notes.iter().any(Note::is_incomplete),
            "notes": notes::to_json(self.notes),
        });
        writeln!(out, "{report:#}")
    }
}

fn two_cells(first: &str, second: &str) -> String {
    format!("{}  {}", cell(first), cell(second)).trim_start().into()
}

/// Lists the first `limit` roots that would have to let go of the shared objects.
fn write_sharers(out: &mut dyn Write, Retention { shared, sharers, .. }: &Retention, limit: usize) -> io::Result<()> {
    let (objects, roots) = (words::plural(shared.count, "object"), count(sharers.len() as u64));
    writeln!(out, "\nShared: {objects}, retaining {}. These {roots} roots would have to let go:", bytes(shared.bytes))?;
    for path in sharers.iter().take(limit) {
        writeln!(out, "{}", words::line(&format!("  {}", path.join(" → "))))?;
    }
    if sharers.len() > limit {
        writeln!(out, "  and {} more; --json lists all", count((sharers.len() - limit) as u64))?;
    }
    Ok(())
}

/// One line of the drawn tree.
#[derive(Clone, Copy)]
enum Line {
    Path(PathId),
    /// The thin branches of a fork together.
    Rest {
        branches: u64,
        total: Wanted,
    },
}

/// Draws the paths that lead to the wanted objects, with `top` branches at each fork.
fn tree_rows(retention: &Retention, top: Option<usize>) -> Vec<[String; 3]> {
    let mut rows = Vec::new();
    // Each line that is still to come, what it starts with, and what the lines below it start with.
    let roots = lines_for(retention, retention.paths.tops(), top).into_iter().rev();
    let mut pending = Vec::from_iter(roots.map(|line| (line, String::new(), String::new())));
    while let Some((line, lead, indent)) = pending.pop() {
        let id = match line {
            Line::Path(id) => id,
            Line::Rest { branches, total } => {
                rows.push([count(total.count), bytes(total.bytes), format!("{lead}({} more)", count(branches))]);
                continue;
            }
        };
        let (path, total) = (&retention.paths[id], retention.totals[id.index()]);
        let mark = |(&name, own): (&&str, &Wanted)| match *name == *path.kind.name {
            true => format!("  ◀ {}", count(own.count)),
            false => format!("  ◀ {} × {}", count(own.count), cell(name)),
        };
        let marks = String::from_iter(retention.own.get(&id).into_iter().flatten().map(mark));
        rows.push([
            count(total.count),
            bytes(total.bytes),
            format!("{lead}{}{marks}", two_cells(&path.step_text(), &path.name_with_library())),
        ]);
        let lines = lines_for(retention, &path.children, top);
        for (index, &line) in lines.iter().enumerate().rev() {
            // A path that does not fork goes straight down, so that long ones fit.
            let [lead, more] = match lines.len() {
                1 => ["→ ", ""],
                length if index + 1 == length => ["└ ", "  "],
                _ => ["├ ", "│ "],
            };
            pending.push((line, format!("{indent}{lead}"), format!("{indent}{more}")));
        }
    }
    rows
}

/// The lines for those of the paths `ids` that lead to wanted objects.
fn lines_for(retention: &Retention, ids: &[PathId], top: Option<usize>) -> Vec<Line> {
    let whole = retention.total();
    let is_thick = |part: Wanted| {
        top.is_some() || part.count * THIN_SHARE >= whole.count || part.bytes >= (whole.bytes / THIN_SHARE).max(1)
    };
    let mut lines = Vec::new();
    let (mut branches, mut total) = (0, Wanted::default());
    for id in retention.heaviest(ids) {
        if lines.is_empty() || lines.len() < top.unwrap_or(BRANCHES) && is_thick(retention.totals[id.index()]) {
            lines.push(Line::Path(id));
        } else {
            branches += 1;
            total += retention.totals[id.index()];
        }
    }
    lines.extend((branches > 0).then_some(Line::Rest { branches, total }));
    lines
}

/// A row for each type of wanted object at each path, with every step of that path.
fn json_paths(retention: &Retention) -> Vec<Value> {
    let (mut rows, mut pending) = (Vec::new(), retention.heaviest(retention.paths.tops()));
    pending.reverse();
    while let Some(id) = pending.pop() {
        for (name, own) in retention.own.get(&id).into_iter().flatten() {
            rows.push(json!({"path": retention.paths.whole_text(id), "type": name, "count": own.count, "retained": own.bytes}));
        }
        pending.extend(retention.heaviest(&retention.paths[id].children).into_iter().rev());
    }
    rows
}
