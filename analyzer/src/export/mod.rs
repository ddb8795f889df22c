//! A heap in other tools' formats, and a dump of any kind as one of our own images.

mod dot;
mod elf;
mod heapsnapshot;
mod image;
mod objects;
mod pprof;

use crate::analysis::Analysis;
use crate::error::{Error, ErrorKind, Result};
use crate::heap::{Dump, Heap};
use crate::report::flamegraph;
use crate::report::flames::Flames;
use crate::summary::Filter;
use crate::summary::sites::Samples;
use heapstats_format::CodeRegion;
use heapstats_notation::perf_map;
use std::io::{self, Write};

/// The formats that [`Heap::export`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExportFormat {
    /// Folded stacks, for any flamegraph tool.
    Folded,
    /// CSV with a row for each object: `id,type,shallow,retained,dominator`.
    Objects,
    /// A profile for pprof, with paths for stacks. If the dump has samples, each path is on top of its allocation stacks.
    Pprof,
    /// A V8 snapshot, for the Memory panel of Chrome DevTools. A filter does not apply.
    HeapSnapshot,
    /// The graph of types, for Graphviz.
    Dot,
    /// The program's generated code, as perf's map of symbols.
    PerfMap,
    /// The program's generated code, in Shark's text format.
    Spatch,
    /// The program's generated code, as symbols and line tables for nm, addr2line and gdb.
    Elf,
    /// Like `Objects`, with a last column `certainty`: `proved`, `inferred` or `unknown`.
    ObjectsWithCertainty,
    /// Like `Folded`, by allocation stack. The sizes are estimates.
    FoldedStacks,
    /// Like `Pprof`, with only the allocation stacks. Types and paths are labels.
    PprofStacks,
    /// A SQLite database with the tables of a [`Database`](crate::Database). A filter does not apply.
    Sqlite,
}

impl Heap {
    /// Writes the part of the heap that `filter` lets through to `out`, in another tool's `format`.
    ///
    /// It makes many small writes, so `out` should be buffered. The formats that have objects have their values too, if
    /// the heap was opened with [`values`](crate::OpenOptions::values).
    pub fn export(&self, out: &mut dyn Write, format: ExportFormat, filter: &Filter) -> Result<()> {
        let paths = || Flames::of_paths(&self.analysis.dominator_paths().0).0.filtered(filter);
        let written = match format {
            ExportFormat::Folded => flamegraph::folded(&paths()).try_for_each(|line| writeln!(out, "{line}")),
            ExportFormat::Objects => objects::write(out, self, filter, false),
            ExportFormat::ObjectsWithCertainty => objects::write(out, self, filter, true),
            ExportFormat::Pprof => pprof::write(out, &self.analysis, filter),
            ExportFormat::FoldedStacks => {
                let tree = Flames::of_stacks(&Samples::new(sampled(self)?), self.bytes()).filtered(filter);
                flamegraph::folded(&tree).try_for_each(|line| writeln!(out, "{line}"))
            }
            ExportFormat::PprofStacks => pprof::write_stacks(out, sampled(self)?, filter),
            ExportFormat::HeapSnapshot => return heapsnapshot::write(out, self),
            ExportFormat::Sqlite => return crate::sql::write_file(out, self),
            ExportFormat::Dot => dot::write(out, &paths(), filter.top),
            ExportFormat::PerfMap => write_code(out, generated_code(self)?, perf_map::perf_map_line),
            ExportFormat::Spatch => write_code(out, generated_code(self)?, perf_map::spatch_entry),
            ExportFormat::Elf => return elf::write(out, generated_code(self)?).map_err(Error::output),
        };
        written.map_err(Error::output)
    }
}

impl Dump {
    /// Writes the dump to `out` as a heapstats image, which is compact.
    ///
    /// It has none of the program's data, unless the dump was read with [`values`](crate::OpenOptions::values).
    pub fn write_image(&self, out: &mut dyn Write) -> io::Result<()> {
        image::write(out, &self.graph)
    }
}

/// The analysis of `heap`, if it has allocation stacks.
fn sampled(heap: &Heap) -> Result<&Analysis> {
    if heap.facts().sampling.samples.is_empty() {
        let advice = "start the program with `heapstats run`, without --passive; for a small heap, lower --sample";
        return Err(Error::new(ErrorKind::InvalidRequest, format!("the dump has no allocation stacks; {advice}")));
    }
    Ok(&heap.analysis)
}

fn generated_code(heap: &Heap) -> Result<&[CodeRegion]> {
    match &heap.analysis.nodes.catalog.code[..] {
        [] => {
            let advice = "have the program register it, or pass a list with --symbols";
            Err(Error::new(ErrorKind::InvalidRequest, format!("the dump has no generated code; {advice}")))
        }
        code => Ok(code),
    }
}

fn write_code(out: &mut dyn Write, code: &[CodeRegion], entry: fn(&str, u64, u64) -> String) -> io::Result<()> {
    code.iter().try_for_each(|region| out.write_all(entry(&region.name, region.start, region.size).as_bytes()))
}
