//! Types and ownership. Starts at the variables that the debug info describes, and follows their types through memory.
//!
//! `plan` compiles each type once into the steps that find its pointers. `holders` know the pointers and containers
//! that those steps meet. `walk` runs them, from the `variables` first, then from what `infer` can type by itself.
//! No word is explained away on a guess: whatever is in doubt is also scanned conservatively.

mod cover;
mod erased;
mod findings;
mod holders;
mod infer;
mod paths;
mod plan;
mod variables;
mod walk;

use super::{Names, Program, Regions, Subject};
use crate::debuginfo::DebugInfo;
use crate::process::{Module, Ranges, Width};
pub use findings::Findings;
use walk::Walk;

/// Notes what is missing. The allocator's own variables would only lead into its free memory.
pub fn read_debug_info(subject: &Subject, program: &Program, regions: &Regions, names: &mut Names) -> DebugInfo {
    let wanted =
        |position, module: &Module| !module.is_glibc() && regions.malloc_library != Some(position) && !module.is_ours();
    let info = DebugInfo::new(program.modules, &subject.stopped.files, program.memory.width, wanted);
    info.problems.iter().for_each(|problem| names.note(problem.clone()));
    if let Some((position, module)) = program.modules.0.iter().enumerate().find(|(_, module)| module.is_program)
        && info.problems.is_empty()
        && !info.index.modules_with_types.contains(&position)
    {
        let has = if info.index.modules_with_lines.contains(&position) {
            "only line tables"
        } else {
            "no debug info of its own"
        };
        let remedy = match program.memory.width {
            Width::Narrow => {
                "Compile and link it with -g, or with -gseparate-dwarf; and name its .wasm file with --exe."
            }
            Width::Wide => {
                "Build it with `debug = true` and no `strip` in Cargo.toml's [profile.release], or with -g; or \
                            name the folder of its debug file with --debug-dir."
            }
        };
        names.note(format!("{} has {has}, so its objects have no types or field names. {remedy}", module.name));
    }
    info
}

/// Adds the variables as roots, and claims their memory.
pub fn follow(program: &Program, info: &DebugInfo, claimed: &mut Ranges, names: &mut Names) -> Findings {
    if info.index.modules_with_types.is_empty() && info.index.statics.is_empty() {
        return Findings::default();
    }
    let mut walk = Walk::new(program, info, names);
    variables::scan_statics(&mut walk, claimed);
    walk.run_certain();
    variables::scan_locals(&mut walk);
    walk.run();
    walk.type_erased_blocks();
    infer::type_the_rest(&mut walk);
    walk.finish()
}
