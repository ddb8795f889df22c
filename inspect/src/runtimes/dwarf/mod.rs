//! Types and ownership. Starts at the variables that the debug info describes, and follows their types through memory.
//!
//! `plan` compiles each type once into the steps that find its pointers. `tracers` know the pointers and containers
//! that those steps meet. `walk` runs them, from the `variables` first. Then come the blocks that say what they are
//! (`infer`, `erased`, `trait_objects`), and those that only have a `likeness` to a type. `arenas` finds objects inside
//! large blocks. The edges go into a `journal`, from which the `findings` describe the blocks;
//! `contents` has what is needed to read their values too.
//! No word is explained away on a guess: whatever is in doubt is also scanned conservatively.

mod arenas;
mod audit;
mod contents;
mod coverage;
mod erased;
mod extensions;
mod findings;
mod frontier;
mod infer;
mod journal;
mod likeness;
mod paths;
mod plan;
mod threads;
mod tracers;
mod trait_objects;
mod variables;
mod walk;

pub use audit::Audit;

use super::{Absent, Objects, Runtime, Tracing};
use crate::debuginfo::{DebugInfo, Language, Storage};
use crate::graph::GraphBuilder;
use crate::process::{Architecture, Module, ModuleId, Ranges};
use crate::program::Program;
use findings::Findings;
use heapstats_format::Info;
use heapstats_format::facts::Note;
use likeness::Judge;
use plan::{PlanArena, Plans};
use std::cell::OnceCell;
use walk::Walk;

/// C, C++ and Rust, as their DWARF describes them.
pub struct Dwarf;

/// The debug info, which is read only once however often a heap is traced.
#[derive(Default)]
pub struct Kept<'a> {
    storage: Storage<'a>,
    info: OnceCell<DebugInfo<'a>>,
    plans: PlanArena<'a>,
}

impl Runtime for Dwarf {
    fn name(&self) -> &'static str {
        "DWARF"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let program = tracing.program;
        if !program.process.reads_debug_info {
            return Err("debug info is not to be read");
        }
        let Kept { storage, info, plans: arena } = tracing.kept;
        let info = info.get_or_init(|| load(program, storage, tracing.managed.modules()));
        let missing_types = missing_types(&program, info, tracing.managed.modules());
        tracing.graph.facts.notes.extend(info.problems.iter().cloned().chain(missing_types));
        for module in &info.index.modules_with_types {
            tracing.graph.library(module.position()).into_iter().for_each(|library| library.has_types = true);
        }
        let mut plans = Plans::new(info, arena);
        for (hint, reason) in plans.accept_hints(&program.hints.list) {
            tracing.graph.note(Note::HintUnused { file: program.hints.file.clone(), line: hint.line, reason });
        }
        if info.index.modules_with_types.is_empty() && info.index.statics.is_empty() {
            return Err("no module's debug info describes a type or a variable");
        }
        tracing.start_functions = threads::start_functions(&program, info);
        let mut walk = Walk::new(program, plans, std::mem::replace(tracing.graph, empty_graph()));
        walk.found.into_mappings = std::mem::take(&mut tracing.into_mappings);
        extensions::scan(&mut walk, &tracing.managed);
        walk_from_roots(&mut walk, &mut tracing.claimed);
        infer_all(&mut walk);
        tracing.parts.ranges = arenas::find_parts(&mut walk);
        if !tracing.parts.ranges.is_empty() {
            return Err("it has found objects inside blocks");
        }
        let findings = walk.finish(tracing.graph, &mut tracing.into_mappings);
        tracing.managed.add_typed_edges(extensions::edges(&findings, &tracing.managed));
        frontier::log(&findings, program.blocks, tracing.graph);
        Ok(Box::new(findings))
    }
}

/// Measures how right inference is on the heap of `program`.
pub fn audit(program: Program) -> Audit {
    let (storage, arena) = (Storage::default(), PlanArena::default());
    let info = load(program, &storage, &[]);
    let mut truth = Walk::new(program, Plans::new(&info, &arena), empty_graph());
    walk_from_roots(&mut truth, &mut program.regions.no_roots.clone());
    infer::type_by_tables(&mut truth);
    audit::compare(&truth, Walk::new(program, Plans::new(&info, &arena), empty_graph()))
}

/// A graph for a walk whose names and edges are not kept.
fn empty_graph() -> GraphBuilder {
    GraphBuilder::new(Info::default())
}

/// Reads the debug info of the modules that may have the user's types, which the `explained` ones do not.
fn load<'a>(program: Program<'a>, storage: &'a Storage<'a>, explained: &[ModuleId]) -> DebugInfo<'a> {
    // The allocator's own variables would only lead into its free memory.
    let malloc_library = program.heap.malloc_library();
    let is_system = |module: &Module| module.is_glibc() || module.name.starts_with("libm.so");
    let wanted = |id, module: &Module| {
        !is_system(module) && !module.is_ours() && malloc_library != Some(id) && !explained.contains(&id)
    };
    DebugInfo::new(program.process, storage, wanted)
}

/// Makes roots of the variables, claims their memory, and types all that they lead to.
fn walk_from_roots(walk: &mut Walk, claimed: &mut Ranges) {
    variables::scan_statics(walk, claimed);
    walk.run_certain();
    variables::scan_locals(walk);
    walk.run();
}

/// Types what it can of the blocks that no typed pointer leads to, the surest first.
fn infer_all(walk: &mut Walk) {
    let mut judge = Judge::default();
    walk.type_erased_blocks();
    infer::type_by_tables(walk);
    trait_objects::type_their_blocks(walk);
    judge.decide(walk);
    infer::type_counted_blocks(walk);
    let info = walk.plans.info;
    if info.speaks(Language::C) || info.speaks(Language::Cpp) {
        judge.decide_the_rest(walk);
    }
    walk.type_erased_blocks();
    // What has been typed since may have unions, which hold nothing until they have been judged.
    judge.decide(walk);
}

/// A note if the executable describes no types of its own, and no other note says why.
fn missing_types(program: &Program, info: &DebugInfo, explained: &[ModuleId]) -> Option<Note> {
    let id = program.modules.id_where(|module| module.is_program).filter(|id| !explained.contains(id))?;
    (info.problems.is_empty() && !info.index.modules_with_types.contains(&id)).then(|| Note::NoDebugInfo {
        module: program.modules[id].name.clone(),
        has_line_tables: info.index.modules_with_lines.contains(&id),
        is_wasm: program.process.architecture == Architecture::Wasm32,
    })
}
