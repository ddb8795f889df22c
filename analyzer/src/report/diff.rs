//! The report of `heapstats diff`. Its first line names what grew.

use super::flames::Flames;
use super::{Picture, Report, flamegraph, json, notes, sentences, sites, table};
use crate::analysis::certainty::Certainty;
use crate::analysis::finding_kind::FindingKind;
use crate::compare::diff::{Change, Diff};
use crate::summary::Filter;
use crate::words::{self, bytes, signed_bytes};
use serde_json::{Value, json};
use std::io::{self, Write};

/// The rows of each table for what grew and for what shrank, unless the filter says how many.
const GROWN_ROWS: usize = 8;
const SHRUNK_ROWS: usize = 3;
/// A part of resident memory that has changed by less gets no row in the text.
const LEAST_RESIDENT_CHANGE: i64 = 256 << 10;

impl super::sealed::Sealed for Diff<'_> {}

impl Report for Diff<'_> {
    fn write_text(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        sentences::write(out, &sentences::growth(self, filter))?;
        writeln!(out, "\n{}", sentences::diff_headline(self))?;
        let moved =
            Vec::from_iter(self.resident().iter().filter(|row| row.bytes().abs() >= LEAST_RESIDENT_CHANGE).cloned());
        table::write(out, ["change", "old", "new", "", "resident memory"], table_rows(&moved, filter))?;
        table::write(out, ["change", "old", "new", "", "root"], table_rows(self.roots(), filter))?;
        table::write(out, ["change", "old", "new", "objects", "path"], table_rows(self.paths(), filter))?;
        table::write(out, ["change", "old", "new", "objects", "type"], table_rows(self.types(), filter))?;
        sites::write_table(out, "more made in", &self.sites(), filter, |_| String::new())?;
        notes::of_diff(self).iter().try_for_each(|note| writeln!(out, "\nnote: {}", words::printable(note)))
    }

    fn write_json(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        let rows = |rows: &[Change]| -> Value {
            let rows = passing(rows, filter).take(filter.top.unwrap_or(usize::MAX));
            rows.map(json_row).collect()
        };
        let growth = self.growth().iter().map(|growth| {
            let row = json!({"kind": growth.kind.map_or("growth", FindingKind::keyword), "path": growth.path, "bytes": growth.bytes,
                "sentence": growth.to_string(), "sites": sites::to_json(&growth.sites)});
            json::with_evidence(row, &growth.evidence)
        });
        let report = json!({
            "bytes": self.bytes(),
            "old_bytes": self.old.bytes,
            "new_bytes": self.new.bytes,
            "resident_bytes": self.resident_bytes(),
            "resident": rows(self.resident()),
            "allocated_bytes_per_second": self.new.allocation_rate(self.old),
            "incomplete": self.old.is_incomplete() || self.new.is_incomplete(),
            "old_notes": notes::to_json(&self.old.notes),
            "new_notes": notes::to_json(&self.new.notes),
            "read_differently": notes::on_reading(self.old, self.new),
            "growth": growth.collect::<Value>(),
            "roots": rows(self.roots()),
            "paths": rows(self.paths()),
            "types": rows(self.types()),
            "sites": sites::list_to_json(&self.sites(), filter, |_, _| {}),
        });
        writeln!(out, "{report:#}")
    }

    fn pictures(&self, filter: &Filter) -> io::Result<Vec<Picture>> {
        // The two halves are the picture's only holders, and both must stay.
        let tree = Flames::of_changes(&self.comparison).filtered(&Filter { top: None, ..filter.clone() });
        let title = format!("What changed in the memory of {}", self.new.info.program);
        let subtitle = sentences::subtitle(sentences::diff_headline(self), &[self.old, self.new]);
        Ok(vec![Picture::new(self.new, "diff", "svg", |out| {
            flamegraph::write_differential(out, &tree, &title, &subtitle)
        })?])
    }
}

fn json_row(change: &Change) -> Value {
    let mut row = json!({"name": change.name, "old": change.old, "new": change.new, "objects": change.objects});
    if let Some(certainty) = change.certainty {
        row["certainty"] = certainty.keyword().into();
    }
    row
}

fn passing<'a>(rows: &'a [Change], filter: &Filter) -> impl DoubleEndedIterator<Item = &'a Change> {
    rows.iter().filter(|row| filter.passes(&row.name, row.bytes().unsigned_abs()))
}

/// The rows that grew most, and then those that shrank most.
fn table_rows(rows: &[Change], filter: &Filter) -> Vec<[String; 5]> {
    let grown = passing(rows, filter).filter(|row| row.bytes() > 0).take(filter.top.unwrap_or(GROWN_ROWS));
    let shrunk = passing(rows, filter).rev().filter(|row| row.bytes() < 0).take(filter.top.unwrap_or(SHRUNK_ROWS));
    let cells = |row: &Change| {
        let objects = row.objects.map(words::signed_count).unwrap_or_default();
        let name = words::cell(&row.name) + &row.certainty.map(Certainty::suffix).unwrap_or_default();
        [signed_bytes(row.bytes()), bytes(row.old), bytes(row.new), objects, name]
    };
    grown.chain(shrunk).map(cells).collect()
}
