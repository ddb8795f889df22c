//! The parsers, and all that works on their results, for `fixtures/fuzz`. An error is a good answer; a panic is not.

use crate::analysis::{Analysis, Options};
use crate::compare::timeline::Timeline;
use crate::progress::Progress;
use crate::report::{flamegraph, json, text};
use crate::summary::{Summary, filter::Filter};
use anyhow::Result;
use std::path::Path;

/// Loads a dump, and reports on it.
pub fn report(path: &Path) -> Result<()> {
    let (filter, out) = (Filter::default(), &mut std::io::sink());
    let options = Options { summary_only: true, ..Options::default() };
    let analysis = Analysis::new(crate::load::load(path, None)?, options, &Progress::silent());
    let timeline = Timeline::new(vec![Summary::new(&analysis, path, &filter)])?;
    let summary = timeline.last();
    assert_eq!(summary.holders.iter().map(|holder| holder.retained).sum::<u64>(), summary.bytes);
    text::write(out, &timeline, &filter)?;
    json::write(out, &json::report(&timeline, &filter))?;
    Ok(flamegraph::write(out, &summary.outline, "", "")?)
}

/// Reads a perf map or a .spatch.
pub fn symbols(path: &Path) -> Result<()> {
    crate::load::symbols::read(path).map(drop)
}
