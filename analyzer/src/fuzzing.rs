//! The parsers, and all that works on their results, for `fixtures/fuzz`. An error is a good answer; a panic is not.

use crate::{Filter, OpenOptions, Report, Summary, Timeline};
use anyhow::Result;
use std::path::Path;

/// Loads the dump at `path`, and reports on it in every form.
pub fn report(path: &Path) -> Result<()> {
    let heap = OpenOptions::new().values(true).open(path)?;
    heap.objects().flat_map(|object| object.fields()).for_each(|field| _ = (field.label(), field.preview()));
    let summary = Summary::open(path)?;
    assert_eq!(summary.holders.iter().map(|holder| holder.retained).sum::<u64>(), summary.bytes);
    let (timeline, filter) = (Timeline::new(vec![summary])?, Filter::default());
    timeline.write_text(&mut std::io::sink(), &filter)?;
    timeline.write_json(&mut std::io::sink(), &filter)?;
    Ok(timeline.pictures(&filter).map(drop)?)
}

/// Reads the perf map or the `.spatch` at `path`.
pub fn symbols(path: &Path) -> Result<()> {
    crate::load::symbols::read(path).map(drop)
}
