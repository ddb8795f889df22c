//! The struct that a `void *` leads to inside an arena's chunk, where no size gives it away.
//!
//! Such a struct is often the context of the pointer's holder, and points back at it. Only those that do are found.

use super::candidates::is_candidate;
use super::groups::{Origin, Reference};
use super::layout::{Layout, Leaf};
use super::priors::STRONG;
use super::score::Score;
use super::verdict::{MARGIN, winner};
use super::{Judge, MOST_TRIALS, sample};
use crate::allocators::BlockId;
use crate::process::Address;
use crate::runtimes::dwarf::arenas::LEAST_CHUNK;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::Ty;
use crate::runtimes::dwarf::tracers::{self, Look};
use crate::runtimes::dwarf::walk::{Fit, Site, Source, Trust, Walk};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::rc::Rc;

/// The prior of leaving one value untyped, which has no size to bear a struct out.
const UNTYPED: Score = 2.0 * STRONG - MARGIN;

/// A `void *` in the `holder` block that leads to `address`.
#[derive(Clone, Copy)]
pub struct Inside {
    holder: BlockId,
    address: Address,
}

/// The pointers into chunks that wait to be judged, by their field.
pub type Insides = IndexMap<Path, Vec<Inside>, FxBuildHasher>;

/// The structs that have a pointer to each struct, by the latter's name.
pub type Pointing<'a> = FxHashMap<&'a str, Vec<Ty>>;

impl Walk<'_> {
    /// Records that a pointer in `holder`, from `origin`, leads to `address` in `block`, if that may be a chunk.
    #[inline]
    pub(super) fn note_inside(&mut self, holder: BlockId, origin: Origin, block: BlockId, address: Address) {
        let blocks = self.program.blocks;
        let is_in_chunk = || address != blocks.range(block).start && blocks.size(block) >= LEAST_CHUNK;
        if origin.reference == Reference::Void
            && address.is_multiple_of(8)
            && holder != block
            && (blocks.is_part(block) || is_in_chunk())
            && !self.rank(block).has(Fit::PerhapsStart)
            && self.word_size() == 8
        {
            self.inference.undecided.insides.entry(origin.path).or_default().push(Inside { holder, address });
        }
    }
}

impl<'a> Judge<'a> {
    /// Follows each waiting pointer into a chunk whose target is clearly one struct.
    pub(super) fn decide_insides(&mut self, walk: &mut Walk<'a>) {
        for (path, insides) in std::mem::take(&mut walk.inference.undecided.insides) {
            let holders = walk.plans.paths.declarers(path).filter_map(|record| walk.plans.info.record_name(record));
            let holders = Vec::from_iter(holders);
            let candidates = self.pointing_at(walk, &holders);
            let mut winners = Vec::<Rc<Layout>>::new();
            for inside in sample(&insides) {
                let winner = self.clear_winner(walk, &candidates, &holders, inside);
                winners.extend(winner.filter(|winner| winners.iter().all(|known| known.ty != winner.ty)));
            }
            for inside in insides.into_iter().filter(|_| !winners.is_empty()) {
                if let Some(winner) = self.clear_winner(walk, &winners, &holders, inside) {
                    let site = Site { source: Source::Block(inside.holder), path, trust: Trust::Doubtful };
                    walk.inferring(|walk| tracers::follow_lead(walk, inside.address, winner.ty, None, site));
                }
            }
            walk.run();
        }
    }

    /// The structs that have a pointer to one of the structs that are called `holders`.
    fn pointing_at(&mut self, walk: &mut Walk<'a>, holders: &[&str]) -> Vec<Rc<Layout<'a>>> {
        if holders.is_empty() || self.trials > MOST_TRIALS {
            return Vec::new();
        }
        let pointing = self.pointing.get_or_insert_with(|| index_pointers(walk));
        let mut types = Vec::from_iter(holders.iter().filter_map(|&name| pointing.get(name)).flatten().copied());
        types.sort_unstable_by_key(|ty| ty.0);
        types.dedup();
        types.into_iter().map(|ty| walk.layout(ty)).collect()
    }

    /// The one of `candidates` that the target of `inside` convincingly is, and that points back at its holder.
    fn clear_winner(
        &mut self,
        walk: &mut Walk<'a>,
        candidates: &[Rc<Layout<'a>>],
        holders: &[&str],
        inside: Inside,
    ) -> Option<Rc<Layout<'a>>> {
        let blocks = walk.program.blocks;
        let room = blocks.range(blocks.find(inside.address)?).end - inside.address;
        let mut scored = Vec::new();
        for layout in candidates.iter().filter(|layout| layout.size <= room) {
            let value = walk.program.memory.bytes(inside.address, layout.size)?;
            let points_back = layout.leaves.iter().any(|(offset, leaf)| {
                let Leaf::Pointer(Some(target)) = leaf else { return false };
                blocks.range(inside.holder).contains(&walk.word(value, *offset))
                    && walk.plans.info.record_name(walk.plans.die(*target)).is_some_and(|name| holders.contains(&name))
            });
            if points_back {
                self.trials += 1;
                scored.extend(walk.score_value(layout, value, Look::FAR).map(|score| (layout, score)));
            }
        }
        winner(scored, UNTYPED).cloned()
    }
}

/// Lists the structs that point at each struct. Templates are left out: they are many, and seldom a context.
fn index_pointers<'a>(walk: &mut Walk<'a>) -> Pointing<'a> {
    let (info, mut pointing) = (walk.plans.info, Pointing::default());
    let plain = info.index.definitions.iter().filter(|it| is_candidate(info, it) && !it.name.contains('<'));
    for record in plain.filter_map(|definition| info.resolve(definition.die)) {
        let targets = info.members(&record).into_iter().filter_map(|member| info.pointee(member.type_die));
        for name in targets.filter_map(|target| info.record_name(target)) {
            pointing.entry(name).or_default().push(walk.plans.ty(record.die));
        }
    }
    pointing
}
