//! Fills in a snapshot's code and constants from the modules' files, so that no dump need carry them.

use crate::process::{Mapping, Modules, Snapshot};

/// Adds the parts of modules that the memory of `snapshot` lacks. It must have the page with each module's headers.
///
/// Returns the mappings that are still missing, because their module's file was not found.
pub fn add_to(snapshot: &mut Snapshot) -> Vec<Mapping> {
    let (modules, present) = (Modules::find(snapshot), snapshot.memory.readable());
    let (mut regions, mut missing) = (Vec::new(), Vec::new());
    let is_lacking =
        |mapping: &&Mapping| mapping.readable && mapping.is_file() && present.first_gap_in(mapping.range()).is_some();
    for mapping in snapshot.mappings.iter().filter(is_lacking) {
        let Some(module) = modules.at(mapping.start) else { continue };
        match module.file.as_ref().map(|file| file.bytes()).filter(|bytes| mapping.offset <= bytes.len() as u64) {
            Some(bytes) => {
                let end = mapping.offset.saturating_add(mapping.end - mapping.start).min(bytes.len() as u64);
                regions.push((mapping.start, bytes.slice(mapping.offset as usize..end as usize)));
            }
            None => missing.push(mapping.clone()),
        }
    }
    snapshot.memory.extend(regions);
    missing
}
