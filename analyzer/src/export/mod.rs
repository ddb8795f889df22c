//! The analysed heap in other tools' formats.

mod dot;
mod heapsnapshot;
pub mod image;
mod objects;
mod pprof;

use crate::analysis::Analysis;
use crate::report::flamegraph;
use crate::summary::filter::Filter;
use crate::summary::outline::Outline;
use anyhow::Result;
use std::io::Write;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Folded stacks, for any flamegraph tool
    Folded,
    /// CSV: id,type,shallow,retained,dominator
    Objects,
    /// A profile for pprof, with paths for stacks
    Pprof,
    /// A V8 snapshot, for the Memory panel of Chrome DevTools
    Heapsnapshot,
    /// The type graph, for Graphviz
    Dot,
}

pub fn write(out: &mut dyn Write, format: Format, analysis: &Analysis, filter: &Filter) -> Result<()> {
    let outline = || Outline::new(analysis).filtered(filter);
    match format {
        Format::Folded => Ok(flamegraph::folded(&outline()).try_for_each(|line| writeln!(out, "{line}"))?),
        Format::Objects => objects::write(out, analysis, filter),
        Format::Pprof => Ok(pprof::write(out, &outline(), &analysis.graph.catalog.info)?),
        Format::Heapsnapshot => heapsnapshot::write(out, analysis),
        Format::Dot => Ok(dot::write(out, &outline(), filter.top)?),
    }
}
