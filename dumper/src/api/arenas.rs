//! The insides of arenas and pools, and names for what debug info cannot name. Each holds until it is taken back.

use super::registry::{self, checked_name, checked_range};
use crate::Error;
use heapstats_inspect::{Declaration, DeclarationKind as Kind};

/// Checks the range and the name, and adds a declaration of `kind` to the registry.
fn declare(kind: Kind, start: usize, size: usize, name: &str) -> Result<(), Error> {
    registry::with(|registry| {
        registry.insert(Declaration { kind, range: checked_range(start, size)?, text: checked_name(name)?.into() })
    })
}

/// Makes a range an object of its own in dumps. If it lies in a block of the heap, that block counts only for the rest.
///
/// ```
/// let chunk = vec![0u8; 4096];
/// heapstats_dumper::declare_block(chunk.as_ptr() as usize, 64, "Token")?;
/// heapstats_dumper::forget_blocks(chunk.as_ptr() as usize, chunk.len())?;
/// # Ok::<(), heapstats_dumper::Error>(())
/// ```
pub fn declare_block(start: usize, size: usize, type_name: &str) -> Result<(), Error> {
    declare(Kind::Block, start, size, type_name)
}

/// Names the type of the block of the heap that `address` is in.
pub fn name_type(address: usize, type_name: &str) -> Result<(), Error> {
    declare(Kind::TypeName, address, 1, type_name)
}

/// Takes back every [`declare_block`] and [`name_type`] that overlaps the range, and returns how many there were.
/// Call it before the memory is freed or used for something else.
pub fn forget_blocks(start: usize, size: usize) -> Result<usize, Error> {
    registry::with(|registry| {
        let range = checked_range(start, size)?;
        let entries = [Kind::Block, Kind::TypeName].map(|kind| registry.overlapping(kind, range.clone())).concat();
        entries
            .iter()
            .try_for_each(|entry| registry.remove(entry.kind, entry.range.start).map(drop))
            .map(|()| entries.len())
    })
}

/// Makes a named root of a range. It holds the block that the range is in; or else, whatever its words point at.
pub fn add_root(start: usize, size: usize, name: &str) -> Result<(), Error> {
    declare(Kind::Root, start, size, name)
}

/// Takes back the [`add_root`] that starts there.
pub fn remove_root(start: usize) -> Result<(), Error> {
    registry::with(|registry| registry.remove(Kind::Root, start as u64).map(drop))
}
