//! What keeps some objects alive, for a terminal and for programs.

use super::table;
use super::text::{NAME_WIDTH, write_sentence};
use crate::analysis::why::{Weight, Why};
use crate::words::{self, bytes, count, shorten};
use serde_json::{Value, json};
use std::io::{self, Write};

/// Branches below this share of the objects and of the bytes are summed up, unless `--top` asks for them.
const THIN: u64 = 200;
const BRANCHES: usize = 6;
const SHARERS: usize = 100;

fn hop_text(step: &str, name: &str) -> String {
    format!("{}  {}", shorten(step, NAME_WIDTH, "…"), shorten(name, NAME_WIDTH, "…")).trim_start().into()
}

fn path_text(path: &[(&str, &str)]) -> String {
    path.iter().map(|&(step, name)| if step.is_empty() { name } else { step }).collect::<Vec<_>>().join(" → ")
}

pub fn write(out: &mut dyn Write, why: &Why, subject: &str, top: Option<usize>) -> io::Result<()> {
    write_sentence(
        out,
        &format!(
            "{subject}: {}, retaining {}",
            words::plural(why.hops[0].weight.count, "object"),
            bytes(why.hops[0].weight.bytes)
        ),
    )?;
    table::write(out, ["count", "retained", "shortest paths"], tree_rows(why, top))?;
    if why.shared.count > 0 {
        let (objects, size) = (words::plural(why.shared.count, "object"), bytes(why.shared.bytes));
        writeln!(
            out,
            "\nShared: {objects}, retaining {size}. These {} roots would have to let go:",
            count(why.sharers.len() as u64)
        )?;
        let shown = top.unwrap_or(0).max(SHARERS);
        why.sharers.iter().take(shown).try_for_each(|path| write_sentence(out, &format!("  {}", path_text(path))))?;
        if why.sharers.len() > shown {
            writeln!(out, "  and {} more; --json lists all", count((why.sharers.len() - shown) as u64))?;
        }
    }
    let references = why.references.iter().take(top.unwrap_or(2 * BRANCHES));
    let references = references.map(|&(name, step, number)| [count(number), hop_text(name, step)]);
    table::write(out, ["references", "held directly by"], references.collect())
}

fn tree_rows(why: &Why, top: Option<usize>) -> Vec<[String; 3]> {
    let (hops, whole, mut rows) = (&why.hops, why.hops[0].weight, Vec::new());
    let is_thick = |weight: Weight| {
        top.is_some() || weight.count * THIN >= whole.count || weight.bytes >= (whole.bytes / THIN).max(1)
    };
    // A hop, or else the sum of the thin ones; what its line starts with; and what the lines below it start with.
    let mut pending = vec![(Ok::<usize, (usize, Weight)>(0), String::new(), String::new())];
    while let Some((entry, lead, indent)) = pending.pop() {
        let id = match entry {
            Ok(id) => id,
            Err((number, weight)) => {
                rows.push([count(weight.count), bytes(weight.bytes), format!("{lead}({} more)", count(number as u64))]);
                continue;
            }
        };
        let hop = &hops[id];
        let mark = if hop.own.count > 0 { format!("  ◀ {}", count(hop.own.count)) } else { String::new() };
        let text = format!("{lead}{}{mark}", hop_text(hop.step, hop.name));
        rows.extend((id > 0).then(|| [count(hop.weight.count), bytes(hop.weight.bytes), text]));
        let (mut entries, mut rest) = (Vec::new(), (0, Weight::default()));
        for &child in &hop.children {
            if entries.is_empty() || entries.len() < top.unwrap_or(BRANCHES) && is_thick(hops[child].weight) {
                entries.push(Ok(child));
            } else {
                rest.0 += 1;
                rest.1 += hops[child].weight;
            }
        }
        entries.extend((rest.0 > 0).then_some(Err(rest)));
        for (position, &entry) in entries.iter().enumerate().rev() {
            // A path that does not fork goes straight down, so that long ones fit.
            let [lead, more] = match (id, entries.len() - position, entries.len()) {
                (0, ..) => ["", ""],
                (_, _, 1) => ["→ ", ""],
                (_, 1, _) => ["└ ", "  "],
                _ => ["├ ", "│ "],
            };
            pending.push((entry, format!("{indent}{lead}"), format!("{indent}{more}")));
        }
    }
    rows
}

pub fn json(why: &Why) -> Value {
    let (mut paths, mut pending) = (Vec::new(), vec![(0, Vec::new())]);
    while let Some((id, path)) = pending.pop() {
        let hop = &why.hops[id];
        if hop.own.count > 0 {
            paths.push(
                json!({"path": path_text(&path), "type": hop.name, "count": hop.own.count, "retained": hop.own.bytes}),
            );
        }
        let longer = |&child: &usize| (child, [&path[..], &[(why.hops[child].step, why.hops[child].name)]].concat());
        pending.extend(hop.children.iter().rev().map(longer));
    }
    let references =
        why.references.iter().map(|(name, step, count)| json!({"from": name, "step": step, "count": count}));
    json!({
        "count": why.hops[0].weight.count,
        "retained": why.hops[0].weight.bytes,
        "paths": paths,
        "shared": {"count": why.shared.count, "retained": why.shared.bytes},
        "sharers": why.sharers.iter().map(|path| json!({"root": path[0].1, "path": path_text(path)})).collect::<Value>(),
        "references": references.collect::<Value>(),
    })
}
