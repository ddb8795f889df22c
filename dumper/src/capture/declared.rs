//! Names, roots and edges for what the program has declared.

use super::{Names, Program, edge};
use crate::process::{Address, BlockId, Ranges};
use crate::runtime::registry::{Entry, Kind};
use crate::walkers::declared::Declared;
use heapstats_format::{CodeRegion, Strength, TypeId};
use rustc_hash::FxHashMap;

const REST: &str = "(rest of an arena's chunk)";

/// Adds the roots, and claims their memory. Returns the type of each block that the program has named, and whether it is code.
pub fn add(
    declared: &Declared,
    program: &Program,
    claimed: &mut Ranges,
    names: &mut Names,
) -> FxHashMap<BlockId, (TypeId, bool)> {
    let (blocks, mut named) = (program.blocks, FxHashMap::default());
    let hold = |names: &mut Names, root: &str, kind: &str, block: BlockId, strength: Strength| {
        let (root, label) = (names.root(root.into(), kind, ""), names.label("", strength));
        names.add_edge(root, edge(block, label));
    };
    let chunk_names: FxHashMap<Address, &str> =
        declared.of_kind(Kind::TypeName).map(|entry| (entry.range.start, entry.name())).collect();
    for (chunk, pieces) in &declared.rests {
        for block in pieces.iter().filter_map(|&piece| blocks.find(piece)) {
            named.insert(block, (names.type_id(chunk_names.get(chunk).unwrap_or(&REST)), false));
            // Nothing need point at a gap between two blocks.
            hold(names, "unused parts of arenas", "arena", block, Strength::Stray);
        }
    }
    for entry in &declared.entries {
        match (entry.kind, blocks.find(entry.range.start)) {
            (Kind::Root, Some(block)) => hold(names, entry.name(), "declared", block, Strength::Owning),
            (Kind::Root, None) => {
                claimed.claim(entry.range.clone());
                program.guess(entry.range.clone(), |_, _, block| {
                    hold(names, entry.name(), "declared", block, Strength::Owning)
                });
            }
            (Kind::TypeName, Some(block)) => _ = named.entry(block).or_insert((names.type_id(entry.name()), false)),
            (Kind::Block | Kind::Code, Some(block)) => {
                named.insert(block, (names.type_id(entry.name()), entry.kind == Kind::Code));
                // A buffer in the program's data is no root as well.
                claimed.claim(entry.range.clone());
                if entry.kind == Kind::Code {
                    hold(names, CodeRegion::ROOT, "code", block, Strength::Owning);
                }
            }
            (_, None) => {}
        }
    }
    names.catalog.code = declared.of_kind(Kind::Code).map(Entry::to_code).collect();
    named
}
