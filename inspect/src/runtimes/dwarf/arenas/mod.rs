//! Finds the objects inside the chunks of arenas, slabs and pools.
//!
//! The walk keeps a *lead* for each pointer or container that goes into a large block which it does not fill. If there
//! are any, a second walk, the `survey`, follows them. It proposes a part for each object that it meets in such a
//! block, and `extents` decides which of those are carved. The whole heap is then traced again, with the parts as blocks.

mod extents;
mod survey;

pub use survey::find_parts;

use super::plan::{Action, Step, Ty};
use super::tracers::Tracer;
use super::walk::{Fit, Site, Source, Trust, Walk};
use crate::allocators::BlockId;
use crate::process::Address;

/// The size of the smallest chunk.
pub const LEAST_CHUNK: u64 = 256;
/// A pointer to bytes that is less far into a block than this is only past a header.
const LONGEST_HEADER: u64 = 64;

/// What one walk knows of arenas.
#[derive(Default)]
pub struct Arenas<'a> {
    leads: Vec<Lead<'a>>,
    /// It is there only in the second walk.
    survey: Option<survey::Proposals>,
}

/// A reference into a block that may be a chunk.
struct Lead<'a> {
    source: Source,
    chunk: BlockId,
    kind: LeadKind<'a>,
}

enum LeadKind<'a> {
    /// A pointer to so many values.
    Pointer { address: Address, ty: Ty, count: Option<u64> },
    /// A container's step, and its bytes.
    Container(Box<(&'a dyn Tracer, Step<'a>, Vec<u8>)>),
}

impl<'a> Walk<'a> {
    /// Whether all that is known of `block` allows it to be a chunk.
    #[inline]
    fn may_be_chunk(&self, block: BlockId) -> bool {
        let blocks = self.program.blocks;
        blocks.size(block) >= LEAST_CHUNK
            && blocks.allocator(block).is_some()
            && (!self.rank(block).has(Fit::PerhapsStart)
                || self.names.named(self.type_id(block)).is_some_and(|named| named.is_room))
    }

    #[inline]
    fn keeps_leads(&self, site: Site) -> bool {
        site.trust < Trust::Slot && self.arenas.survey.is_none() && !self.program.blocks.have_parts_of_arenas()
    }

    /// Records that a pointer at `site` leads to values at `address`, which do not fill their `block`.
    #[inline]
    pub fn suspect_pointer(&mut self, site: Site, block: BlockId, address: Address, ty: Ty, count: Option<u64>) {
        let is_string =
            self.plans.plan(ty).is_byte && address - self.program.blocks.range(block).start < LONGEST_HEADER;
        if !is_string && self.keeps_leads(site) && self.may_be_chunk(block) {
            self.arenas.leads.push(Lead {
                source: site.source,
                chunk: block,
                kind: LeadKind::Pointer { address, ty, count },
            });
        }
    }

    /// Records that the `bytes` of a container at `site` made no sense, if its storage may be in a chunk.
    #[inline]
    pub fn suspect_container(&mut self, tracer: &'a dyn Tracer, step: &Step, bytes: &[u8], site: Site) {
        let words = (0..step.size).step_by(self.word_size() as usize).map(|at| self.word(bytes, at));
        let mut targets =
            words.filter_map(|word| self.program.blocks.find(word)).filter(|&block| self.may_be_chunk(block));
        if let Some(chunk) = self.keeps_leads(site).then(|| targets.next()).flatten() {
            let kind = LeadKind::Container(Box::new((
                tracer,
                Step {
                    offset: 0,
                    size: step.size,
                    path: step.path,
                    shown_as: step.shown_as,
                    action: Action::Trace(tracer),
                },
                bytes.to_vec(),
            )));
            self.arenas.leads.push(Lead { source: site.source, chunk, kind });
        }
    }
}
