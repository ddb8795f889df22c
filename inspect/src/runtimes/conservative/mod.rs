//! The last runtime, which needs to know nothing: every word that points into a block is taken for a reference.
//!
//! It scans the `words` of the blocks that no other runtime has given edges, and the `roots` that none has claimed.

mod roots;
mod words;

use super::{Absent, Descriptions, Objects, Runtime, Tracing};
use crate::allocators::BlockId;
use crate::program::Program;
use heapstats_format::Strength;

/// The conservative scan, as a runtime. It is present in every program.
pub struct Conservative;

struct Untyped<'a> {
    program: Program<'a>,
    /// The blocks that hold thread-locals, whose words belong to roots. They are in order.
    scanned_as_roots: Vec<BlockId>,
    labels: words::Labels,
}

impl Runtime for Conservative {
    fn name(&self) -> &'static str {
        "conservative scan"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let mut scanned_as_roots = Vec::from_iter(roots::add_all(tracing));
        scanned_as_roots.sort_unstable();
        let [guessed, stray] = [Strength::Guessed, Strength::Stray].map(|strength| tracing.graph.label("", strength));
        let labels = words::Labels { guessed, stray };
        Ok(Box::new(Untyped { program: tracing.program, scanned_as_roots, labels }))
    }
}

impl Objects for Untyped<'_> {
    fn describe(&self, run: &mut Descriptions) {
        run.run().among(&self.scanned_as_roots, |&block| block).iter().for_each(|&block| run.clear_edges(block));
        words::describe(&self.program, self.labels, run);
    }
}
