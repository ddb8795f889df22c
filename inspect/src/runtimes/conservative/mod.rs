//! The last runtime, which needs to know nothing: every word that points into a block is taken for a reference.
//!
//! It scans the blocks that no other runtime has given edges, and the `roots` that none has claimed.

mod roots;

use super::{Absent, Description, Objects, Runtime, Tracing};
use crate::allocators::BlockId;
use crate::process::Width;
use crate::program::Program;
use heapstats_format::{Edge, LabelId, Strength};
use rustc_hash::FxHashSet;

/// A packed struct may have a pointer at any offset. That is so rare, and most bytes are in buffers, that only blocks
/// up to this size are searched for one.
const LARGEST_PACKED: u64 = 256;

/// The conservative scan, as a runtime. It is present in every program.
pub struct Conservative;

struct Untyped<'a> {
    program: Program<'a>,
    /// The blocks that hold thread-locals, whose words belong to roots.
    scanned_as_roots: FxHashSet<BlockId>,
    guessed: LabelId,
}

impl Runtime for Conservative {
    fn name(&self) -> &'static str {
        "conservative scan"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let scanned_as_roots = roots::add_all(tracing);
        let guessed = tracing.graph.label("", Strength::Guessed);
        Ok(Box::new(Untyped { program: tracing.program, scanned_as_roots, guessed }))
    }
}

impl Objects for Untyped<'_> {
    fn describe(&self, block: BlockId, description: &mut Description) {
        let (program, range) = (&self.program, self.program.blocks.range(block));
        if self.scanned_as_roots.contains(&block) {
            description.edges.clear();
        } else if !description.has_edges {
            let mut add = |target: BlockId| description.edges.push(Edge { target: target.into(), label: self.guessed });
            program.guess_with_mappings(range.clone(), &mut add, |word| description.into_mappings.push(word));
            if range.end - range.start <= LARGEST_PACKED && program.memory.width == Width::Wide {
                program.guess_packed(range, add);
            }
        }
    }
}
