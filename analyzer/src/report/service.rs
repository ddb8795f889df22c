//! The report on several processes: their sum, and a line for each.

use super::{Picture, Report, json, sentences, table, tables, timeline};
use crate::compare::timeline::Timeline;
use crate::summary::{Filter, Service, Summary};
use crate::words::{self, bytes};
use serde_json::{Value, json};
use std::io::{self, Write};

impl super::sealed::Sealed for Service {}

impl Report for Service {
    fn write_text(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        let whole = self.whole();
        let processes = words::count(self.processes().len() as u64);
        let headline = format!("{processes} processes, with each page counted once: {}", sentences::headline(whole));
        timeline::write_answer(out, &headline, whole, filter)?;
        let row = |dump: &Summary| {
            let [resident, share] =
                [dump.resident_bytes(), proportional(dump)].map(|size| size.map_or("?".into(), bytes));
            [resident, share, bytes(dump.bytes), dump.info.pid.to_string(), words::cell(&dump.info.program)]
        };
        table::write(
            out,
            ["resident", "PSS", "objects", "pid", "program"],
            self.processes().iter().map(row).collect(),
        )?;
        for note in whole.notes.iter().filter(|note| !note.is_warning()) {
            writeln!(out, "\nnote: {note}")?;
        }
        tables::write(out, whole, filter)
    }

    fn write_json(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        let row = |dump: &Summary| {
            json!({
                "pid": dump.info.pid, "program": dump.info.program, "file": dump.file.name, "bytes": dump.bytes,
                "resident": dump.resident_bytes(), "proportional": proportional(dump), "suspects": json::findings(dump),
            })
        };
        let mut report = json::of_dump(self.whole(), filter);
        report["processes"] = self.processes().iter().map(row).collect::<Value>();
        writeln!(out, "{report:#}")
    }

    fn pictures(&self, filter: &Filter) -> io::Result<Vec<Picture>> {
        Timeline { dumps: vec![self.whole().clone()] }.pictures(filter)
    }
}

/// The resident bytes of `dump`, with each page divided among the processes that have it.
fn proportional(dump: &Summary) -> Option<u64> {
    dump.map.as_ref().map(|map| map.total().proportional)
}
