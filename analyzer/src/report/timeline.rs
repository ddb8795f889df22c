//! The main report: on what grows, if a timeline has several dumps, and on its last dump.

use super::flames::Flames;
use super::sentences::Statement;
use super::{Picture, Report, chart, flamegraph, hp, json, notes, sentences, tables};
use crate::compare::timeline::Timeline;
use crate::summary::{Filter, Summary};
use crate::words;
use std::io::{self, Write};

impl super::sealed::Sealed for Timeline {}

impl Report for Timeline {
    fn write_text(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        let last = self.last();
        if self.dumps.len() > 1 {
            sentences::write(out, &sentences::trends(self, filter))?;
            writeln!(out)?;
        }
        write_answer(out, &sentences::headline(last), last, filter)?;
        let others = last.notes.iter().filter(|note| !note.is_warning());
        for note in others.map(ToString::to_string).chain(notes::of_earlier_dumps(self)) {
            writeln!(out, "\nnote: {}", words::printable(&note))?;
        }
        tables::write(out, last, filter)
    }

    fn write_json(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()> {
        let trends = if self.dumps.len() > 1 { self.trends() } else { Vec::new() };
        writeln!(out, "{:#}", json::of_timeline(self, &trends, filter))
    }

    fn pictures(&self, filter: &Filter) -> io::Result<Vec<Picture>> {
        let last = self.last();
        let program = &last.info.program;
        let title = format!("What holds the memory of {program}");
        let subtitle = sentences::subtitle(sentences::headline(last), &[last]);
        let start = jiff::Timestamp::from_millisecond(self.dumps[0].file.time_ms as i64).unwrap_or_default();
        let date = start.strftime("%Y-%m-%d %H:%M UTC").to_string();
        let profile =
            |name, series, unit| Picture::new(last, name, "hp", |out| hp::write(out, series, program, &date, unit));
        let (types, blocks, roots) = (self.by_type(filter), self.blocks_by_type(filter), self.by_root(filter));
        let mut pictures = vec![
            Picture::new(last, "retained", "svg", |out| {
                flamegraph::write(out, &Flames::of_paths(&last.paths).0.filtered(filter), &title, &subtitle)
            })?,
            profile("sizes_per_type", &types, "bytes")?,
            profile("blocks_per_type", &blocks, "blocks")?,
        ];
        let kinds = self.by_kind_of_memory(filter);
        if let Some(map) = &last.map {
            let (tree, title) = (Flames::of_map(map).filtered(filter), format!("What is resident in {program}"));
            pictures
                .push(Picture::new(last, "resident", "svg", |out| flamegraph::write(out, &tree, &title, &subtitle))?);
        }
        pictures.extend(kinds.as_ref().map(|kinds| profile("resident", kinds, "bytes")).transpose()?);
        pictures.extend(super::sites::picture(last, filter)?);
        if self.dumps.len() > 1 {
            pictures.push(profile("sizes_per_root", &roots, "bytes")?);
            pictures.push(Picture::new(last, "timeline", "svg", |out| chart::write(out, self, filter).map(drop))?);
        }
        Ok(pictures)
    }
}

/// Writes the start of a report on `summary`: its `headline`, its warnings and its findings.
pub fn write_answer(out: &mut dyn Write, headline: &str, summary: &Summary, filter: &Filter) -> io::Result<()> {
    writeln!(out, "{headline}\n")?;
    for warning in summary.notes.iter().filter(|note| note.is_warning()) {
        writeln!(out, "warning: {warning}\n")?;
    }
    let shown = summary.findings.iter().filter(|finding| filter.matches(&finding.sentence));
    sentences::write(out, &Vec::from_iter(shown.map(|finding| Statement::new(finding, &finding.evidence))))?;
    if summary.findings.is_empty() {
        writeln!(out, "Nothing stands out.")?;
    }
    Ok(())
}
