//! A diff for a terminal and for programs. The first line names what grew.

use super::table;
use super::text::{NAME_WIDTH, rate_text, write_sentence};
use crate::compare::diff::{Change, Diff};
use crate::summary::filter::Filter;
use crate::words::{self, bytes, signed_bytes};
use serde_json::{Value, json};
use std::io::{self, Write};

const MOST_SENTENCES: usize = 3;
const ROWS: usize = 8;
const FREED_ROWS: usize = 3;

pub fn sentences(diff: &Diff, filter: &Filter) -> Vec<String> {
    let grown = diff.growth.iter().filter(|growth| growth.bytes as u64 >= filter.min_size);
    let sentences = grown.map(|growth| growth.sentence(&signed_bytes(growth.bytes)));
    sentences.filter(|sentence| filter.matches(sentence)).take(MOST_SENTENCES).collect()
}

pub fn headline(diff: &Diff) -> String {
    let rate = rate_text(diff.new, diff.old);
    let objects = words::signed_count(diff.new.objects as i64 - diff.old.objects as i64);
    format!(
        "{} → {} ({}, {objects} objects){rate}",
        bytes(diff.old.bytes),
        bytes(diff.new.bytes),
        signed_bytes(diff.bytes())
    )
}

fn passing<'a>(rows: &'a [Change], filter: &Filter) -> impl DoubleEndedIterator<Item = &'a Change> {
    rows.iter().filter(|row| row.bytes().unsigned_abs() >= filter.min_size && filter.matches(&row.name))
}

pub fn write(out: &mut dyn Write, diff: &Diff, filter: &Filter) -> io::Result<()> {
    let sentences = sentences(diff, filter);
    sentences.iter().try_for_each(|sentence| write_sentence(out, sentence))?;
    writeln!(out, "{}\n{}", if sentences.is_empty() { "Nothing grew.\n" } else { "" }, headline(diff))?;
    for (noun, rows) in [("root", &diff.roots), ("path", &diff.paths), ("type", &diff.types)] {
        let grown = passing(rows, filter).filter(|row| row.bytes() > 0).take(filter.top.unwrap_or(ROWS));
        let freed = passing(rows, filter).rev().filter(|row| row.bytes() < 0).take(filter.top.unwrap_or(FREED_ROWS));
        let cells = |row: &Change| {
            let objects = row.objects.map(words::signed_count).unwrap_or_default();
            [
                signed_bytes(row.bytes()),
                bytes(row.old),
                bytes(row.new),
                objects,
                words::shorten(&row.name, NAME_WIDTH, "…").into(),
            ]
        };
        let objects = if noun == "root" { "" } else { "objects" };
        table::write(out, ["change", "old", "new", objects, noun], grown.chain(freed).map(cells).collect())?;
    }
    let mut notes: Vec<_> = [&diff.old.facts, &diff.new.facts].map(crate::notes::sentences).concat();
    notes.sort();
    notes.dedup();
    notes.into_iter().try_for_each(|note| writeln!(out, "\nnote: {}", words::printable(&note)))
}

pub fn json(diff: &Diff, filter: &Filter) -> Value {
    let rows = |rows: &[Change]| -> Value {
        let rows = passing(rows, filter).take(filter.top.unwrap_or(usize::MAX));
        rows.map(|row| json!({"name": row.name, "old": row.old, "new": row.new, "objects": row.objects})).collect()
    };
    let growth = diff.growth.iter().map(
        |growth| json!({"path": growth.path, "bytes": growth.bytes, "sentence": growth.sentence(&signed_bytes(growth.bytes))}),
    );
    json!({
        "bytes": diff.bytes(),
        "old_bytes": diff.old.bytes,
        "new_bytes": diff.new.bytes,
        "allocated_bytes_per_second": diff.new.allocation_rate(diff.old),
        "growth": growth.collect::<Value>(),
        "roots": rows(&diff.roots),
        "paths": rows(&diff.paths),
        "types": rows(&diff.types),
    })
}
