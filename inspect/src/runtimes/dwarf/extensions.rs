//! The objects of a managed runtime that native code has defined. Their structs give types to the memory under them.

use super::findings::Findings;
use super::paths::Path;
use super::plan::Ty;
use super::tracers;
use super::walk::{Fit, Site, Source, Trust, Walk};
use crate::allocators::BlockId;
use crate::debuginfo::name_key;
use crate::runtimes::managed::{Extension, Managed, NativeStructs};
use heapstats_format::Edge;

/// Keeps the walk out of the managed blocks, but for the native fields of the extensions' objects.
///
/// Also starts it at the native structs that the runtime points at.
pub fn scan(walk: &mut Walk, managed: &Managed) {
    let program = walk.program;
    managed.blocks().for_each(|block| walk.coverage.add_whole(block));
    for extension in managed.extensions() {
        let Some(ty) = struct_of(walk, extension) else { continue };
        let steps = walk.plans.plan(ty).steps;
        let steps = &steps[steps.partition_point(|step| step.end() <= extension.header)..];
        for &(block, address) in &extension.objects {
            let site = Site { source: Source::Block(block), path: Path::EMPTY, trust: Trust::Certain };
            program.memory.bytes(address, extension.size).inspect(|bytes| walk.scan(steps, bytes, site));
        }
    }
    for NativeStructs { name, blocks } in managed.native_structs() {
        let definitions = walk.plans.info.index.named(name_key(name)).iter().filter(|it| it.name == name);
        let types = Vec::from_iter(definitions.map(|definition| walk.plans.ty(definition.die)));
        for &block in blocks {
            if let Some(&ty) = types.iter().find(|&&ty| program.blocks.fits(block, walk.plans.plan(ty).size)) {
                tracers::scan_as(walk, block, 0, ty, Fit::Exact);
            }
        }
    }
}

/// The edges that the walk has found from the extensions' objects.
pub fn edges(findings: &Findings, managed: &Managed) -> Vec<(BlockId, Edge)> {
    if managed.extensions().is_empty() { Vec::new() } else { findings.edges(|block| managed.has(block)) }
}

/// The one struct that has the size and the name of `extension`, and starts with the runtime's header.
fn struct_of(walk: &mut Walk, extension: &Extension) -> Option<Ty> {
    let (info, plain) = (walk.plans.info, |name: &str| name.to_lowercase().replace('_', ""));
    let mut candidates = info.index.sized(extension.size..=extension.size).iter().filter(|definition| {
        let has_header = |record| info.members(&record).first().is_some_and(|it| extension.bases.contains(&it.name));
        plain(definition.name).contains(&plain(&extension.name)) && info.resolve(definition.die).is_some_and(has_header)
    });
    let first = candidates.next()?;
    candidates.all(|other| other.name == first.name).then(|| walk.plans.ty(first.die))
}
