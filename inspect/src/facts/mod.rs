//! The facts that an image has beside its graph. They are typed data: the analyzer words them, and gives the advice.
//!
//! `resident` says where the resident memory is, `copies` which blocks have the same contents, `missing` what the dump
//! could not see, and `signs` what else the program is made of. `anchors` helps `heapstats watch` to find a container.

pub mod anchors;
pub mod copies;
mod missing;
mod resident;
pub mod signs;

use crate::allocators::Blocks;
use crate::graph::GraphBuilder;
use crate::program::Program;
use crate::runtimes::Traced;
use heapstats_format::facts::{Library, Module};
use heapstats_notation::libraries;

/// Records what is known before the runtimes run: the program, its threads and modules, and what was missed.
pub fn add_before_tracing(program: &Program, graph: &mut GraphBuilder) {
    let Program { process, heap, .. } = program;
    graph.info.program = process.modules.program().map(|module| module.name.clone()).unwrap_or_default();
    graph.info.source = heap.sources().join("+");
    graph.counters = heap.parts().flat_map(|part| part.counters.clone()).collect();
    graph.facts.threads = program.stacks.iter().map(|stack| stack.thread.clone()).collect();
    let modules = process.modules.iter();
    graph.facts.modules =
        modules.map(|module| Module::new(&module.name, module.range.clone(), &*module.build_id)).collect();
    let shared = process.modules.with_ids().filter(|(_, module)| !module.is_program && !module.is_standard);
    graph.facts.libraries = shared
        .map(|(id, module)| Library::new(id.position(), libraries::title(&module.path.to_string_lossy())))
        .collect();
    graph.facts.foreign_heaps = signs::foreign_heaps(process, heap);
    graph.facts.languages = signs::languages(process);
    graph.facts.notes = missing::notes(program);
}

/// Records where the resident memory is, and the files that the runtimes could not map.
///
/// `blocks` are those that become objects, and `traced` is what the runtimes have found.
pub fn add_after_tracing(program: &Program, blocks: &Blocks, traced: &Traced, graph: &mut GraphBuilder) {
    graph.facts.notes.extend(missing::unmapped_file(program.process));
    if !program.process.mappings.is_empty() {
        resident::record(program, blocks, traced, graph);
    }
}
