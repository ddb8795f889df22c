//! The analysed heap in other tools' formats.

pub mod image;
mod objects;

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
}

pub fn write(out: &mut dyn Write, format: Format, analysis: &Analysis, filter: &Filter) -> Result<()> {
    let outline = || Outline::new(analysis).filtered(filter);
    match format {
        Format::Folded => Ok(flamegraph::folded(&outline()).try_for_each(|line| writeln!(out, "{line}"))?),
        Format::Objects => objects::write(out, analysis, filter),
    }
}
