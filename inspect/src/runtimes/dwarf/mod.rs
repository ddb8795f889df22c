//! Types and ownership. Starts at the variables that the debug info describes, and follows their types through memory.
//!
//! `plan` compiles each type once into the steps that find its pointers. `tracers` know the pointers and containers
//! that those steps meet. `walk` runs them, from the `variables` first, then from what `infer` can type by itself.
//! No word is explained away on a guess: whatever is in doubt is also scanned conservatively.

mod coverage;
mod erased;
mod findings;
mod frontier;
mod infer;
mod paths;
mod plan;
mod tracers;
mod variables;
mod walk;

use super::{Absent, Objects, Runtime, Tracing};
use crate::debuginfo::{DebugInfo, Storage};
use crate::process::{Architecture, Module};
use crate::program::Program;
use findings::Findings;
use heapstats_format::facts::Note;
use plan::{PlanArena, Plans};
use walk::Walk;

/// C, C++ and Rust, as their DWARF describes them.
pub struct Dwarf;

impl Runtime for Dwarf {
    fn name(&self) -> &'static str {
        "DWARF"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let program = tracing.program;
        if !program.process.reads_debug_info {
            return Err("debug info is not to be read");
        }
        // The allocator's own variables would only lead into its free memory.
        let malloc_library = program.heap.malloc_library();
        let wanted = |id, module: &Module| !module.is_glibc() && !module.is_ours() && malloc_library != Some(id);
        let (storage, arena) = (Storage::default(), PlanArena::default());
        let info = DebugInfo::new(program.process, &storage, wanted);
        tracing.graph.facts.notes.extend(info.problems.iter().cloned().chain(missing_types(&program, &info)));
        if info.index.modules_with_types.is_empty() && info.index.statics.is_empty() {
            return Err("no module's debug info describes a type or a variable");
        }
        let mut walk = Walk::new(program, Plans::new(&info, &arena), tracing.graph);
        variables::scan_statics(&mut walk, &mut tracing.claimed);
        walk.run_certain();
        variables::scan_locals(&mut walk);
        walk.run();
        walk.type_erased_blocks();
        infer::type_the_rest(&mut walk);
        let findings = walk.finish();
        frontier::log(&findings, program.blocks, tracing.graph);
        Ok(Box::new(findings))
    }
}

/// A note if the executable describes no types of its own, and no other note says why.
fn missing_types(program: &Program, info: &DebugInfo) -> Option<Note> {
    let id = program.modules.id_where(|module| module.is_program)?;
    (info.problems.is_empty() && !info.index.modules_with_types.contains(&id)).then(|| Note::NoDebugInfo {
        module: program.modules[id].name.clone(),
        has_line_tables: info.index.modules_with_lines.contains(&id),
        is_wasm: program.process.architecture == Architecture::Wasm32,
    })
}
