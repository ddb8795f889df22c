//! Every object as a row of CSV.

use crate::analysis::Analysis;
use crate::summary::filter::Filter;
use crate::words;
use anyhow::Result;
use std::io::Write;

/// `dominator` is empty for an object that no other object dominates.
pub fn write(out: &mut dyn Write, analysis: &Analysis, filter: &Filter) -> Result<()> {
    let names: Vec<_> =
        analysis.types.rows.iter().map(|row| filter.matches(&row.name).then(|| inert(&row.name))).collect();
    let tree = &analysis.tree;
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(["id", "type", "shallow", "retained", "dominator"])?;
    for &place in &tree.place_of[..analysis.graph.object_count()] {
        let (name, parent) = (&names[analysis.types.of(place) as usize], tree.parent[place as usize]);
        if let Some(name) = name.as_ref().filter(|_| tree.retained(place) >= filter.min_size) {
            let dominator = analysis.is_object(parent).then(|| analysis.id(parent));
            csv.serialize((analysis.id(place), name, tree.shallow(place), tree.retained(place), dominator))?;
        }
    }
    Ok(csv.flush()?)
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn inert(name: &str) -> String {
    let name = words::printable(name);
    if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name.into() }
}
