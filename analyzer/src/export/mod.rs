//! The analysed heap in other tools' formats.

mod dot;
mod elf;
mod heapsnapshot;
pub mod image;
mod objects;
mod pprof;

use crate::analysis::Analysis;
use crate::report::flamegraph;
use crate::summary::filter::Filter;
use crate::summary::outline::Outline;
use anyhow::{Result, bail};
use heapstats_notation::perf_map;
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
    /// Generated code, as perf's map of symbols
    PerfMap,
    /// Generated code, in Shark's text format
    Spatch,
    /// Generated code, as symbols and line tables for nm, addr2line and gdb
    Elf,
}

impl Format {
    pub fn is_text(self) -> bool {
        !matches!(self, Self::Pprof | Self::Elf)
    }
}

pub fn write(out: &mut dyn Write, format: Format, analysis: &Analysis, filter: &Filter) -> Result<()> {
    let outline = || Outline::new(analysis).filtered(filter);
    let code = &analysis.graph.catalog.code;
    match format {
        Format::PerfMap | Format::Spatch | Format::Elf if code.is_empty() => {
            bail!("the dump has no generated code; have the program register it, or pass a list with --symbols")
        }
        Format::PerfMap => Ok(code.iter().try_for_each(|region| {
            out.write_all(perf_map::perf_map_line(&region.name, region.start, region.size).as_bytes())
        })?),
        Format::Spatch => Ok(code.iter().try_for_each(|region| {
            out.write_all(perf_map::spatch_entry(&region.name, region.start, region.size).as_bytes())
        })?),
        Format::Elf => elf::write(out, code),
        Format::Folded => Ok(flamegraph::folded(&outline()).try_for_each(|line| writeln!(out, "{line}"))?),
        Format::Objects => objects::write(out, analysis, filter),
        Format::Pprof => Ok(pprof::write(out, &outline(), &analysis.graph.catalog.info)?),
        Format::Heapsnapshot => heapsnapshot::write(out, analysis),
        Format::Dot => Ok(dot::write(out, &outline(), filter.top)?),
    }
}
