//! The parts of reports that say who made the memory.

use super::flames::Flames;
use super::{Picture, flamegraph, sentences, table};
use crate::summary::sites::{Site, shares};
use crate::summary::{Filter, Summary};
use crate::words::{self, bytes, cell};
use serde_json::{Value, json};
use std::io::{self, Write};

/// The rows of a table of sites, and the sites that JSON has for each of its rows, unless the filter says how many.
const ROWS: usize = 8;

/// Writes a table of `sites`, with `heading` above their names. `remark` gives what follows each.
pub fn write_table(
    out: &mut dyn Write,
    heading: &str,
    sites: &[Site],
    filter: &Filter,
    remark: impl Fn(&Site) -> String,
) -> io::Result<()> {
    let row = |site: &Site| [bytes(site.bytes), words::count(site.samples), cell(&site.place.label()) + &remark(site)];
    table::write(
        out,
        ["about", "samples", heading],
        passing(sites, filter).take(filter.top.unwrap_or(ROWS)).map(row).collect(),
    )
}

/// Writes the table of the sites of a whole dump, each with the path that holds most of what it made.
pub fn write_all(out: &mut dyn Write, summary: &Summary, filter: &Filter) -> io::Result<()> {
    write_table(out, "made in", &summary.sites, filter, |site| match site.paths.first() {
        Some((path, held)) if *held >= site.bytes / 2 => format!("  at {}", cell(path)),
        _ => String::new(),
    })
}

/// `  made in load (main.c:7)`, to follow the name of something that has so many `bytes`; or nothing.
pub fn remark(sites: &[Site], bytes: u64) -> String {
    shares::origin(sites, bytes).map(|origin| format!("  {}", origin.long)).unwrap_or_default()
}

/// The largest of `sites`, as JSON.
pub fn to_json(sites: &[Site]) -> Value {
    sites.iter().take(ROWS).map(site_to_json).collect()
}

/// Those of `sites` that `filter` lets through, as JSON. `more` may add keys to each.
pub fn list_to_json(sites: &[Site], filter: &Filter, more: impl Fn(&Site, &mut Value)) -> Value {
    let row = |site| {
        let mut row = site_to_json(site);
        more(site, &mut row);
        row
    };
    passing(sites, filter).take(filter.top.unwrap_or(usize::MAX)).map(row).collect()
}

/// Adds the sites to the JSON `report` on `summary`: a list of all, and those of each root and type.
pub fn add_to_json(report: &mut Value, summary: &Summary, filter: &Filter) {
    report["sites"] = list_to_json(&summary.sites, filter, |site, row| {
        let paths = site.paths.iter().take(ROWS);
        row["paths"] = paths.map(|(path, bytes)| json!({"path": &**path, "bytes": bytes})).collect();
    });
    for (key, sites) in [("roots", &summary.sites_by_holder), ("types", &summary.sites_by_type)] {
        for row in report[key].as_array_mut().into_iter().flatten() {
            row["sites"] = to_json(row["name"].as_str().and_then(|name| sites.get(name)).map_or(&[], |sites| sites));
        }
    }
}

/// The flamegraph of `summary` by allocation stack, if it has samples.
pub fn picture(summary: &Summary, filter: &Filter) -> io::Result<Option<Picture>> {
    let title = format!("What allocated the memory of {}", summary.info.program);
    let subtitle = format!("Estimated from {}", words::plural(summary.samples.0.len() as u64, "sample"));
    let draw = |out: &mut dyn Write| {
        let tree = Flames::of_stacks(&summary.samples, summary.bytes).filtered(&Filter { top: None, ..filter.clone() });
        flamegraph::write(out, &tree, &title, &sentences::subtitle(subtitle, &[summary]))
    };
    (!summary.samples.0.is_empty()).then(|| Picture::new(summary, "allocated", "svg", draw)).transpose()
}

fn passing<'a>(sites: &'a [Site], filter: &Filter) -> impl Iterator<Item = &'a Site> {
    sites.iter().filter(|site| filter.passes(&site.place.label(), site.bytes))
}

fn site_to_json(site: &Site) -> Value {
    let (source, module) = (site.source(), site.module());
    json!({
        "name": site.place.label(), "bytes": site.bytes, "samples": site.samples, "function": site.function(),
        "file": source.map(|(file, _)| file), "line": source.map(|(_, line)| line).filter(|&line| line > 0),
        "module": module.map(|(name, _)| name), "offset": module.map(|(_, address)| address),
        "build_id": Some(&site.place.build_id).filter(|id| !id.is_empty()),
        "caller": site.caller.as_ref().map(|caller| &caller.name),
    })
}
