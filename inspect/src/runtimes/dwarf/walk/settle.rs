//! Once every value has been scanned: who owns the blocks that are in dispute, and what no type has explained.

use super::{Claim, Dispute, Fit, Site, Source, Trust, Walk};
use crate::allocators::BlockId;
use crate::graph::{Aim, GraphBuilder};
use crate::process::Address;
use crate::runtimes::dwarf::Findings;
use crate::runtimes::dwarf::paths::Path;
use heapstats_format::Strength;
use heapstats_format::facts::ThreadId;
use rustc_hash::{FxHashMap, FxHashSet};

/// How many bytes at the start of a chunk are searched for its size.
const LONGEST_HEADER: u64 = 64;
/// So many blocks make one task.
const TASK: usize = 1 << 13;

/// When a value that may be stale claims its place among the owners of a block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// It is in the heap or in a static.
    Stored,
    /// It is a local that is borrowed, and so has not been moved away.
    Borrowed,
    /// It is any other local.
    Local,
    /// Its [`Claimant`] has claimed the block already.
    Repeated,
}

/// Locals that are likely to be one value, and so should have one place among a block's owners.
#[derive(PartialEq, Eq, Hash)]
enum Claimant {
    /// Those that start at this address, which is borrowed.
    Value(Address),
    /// The others of a thread. A value leaves a copy in each frame that it moves through.
    Thread(Option<ThreadId>),
}

impl<'a> Walk<'a> {
    /// The turn of `dispute`, given what has been `claimed` in the disputes before it.
    fn turn_of(&self, dispute: &Dispute, claimed: &mut FxHashSet<(Claimant, BlockId)>) -> Turn {
        let local = match dispute.site.source {
            Source::Local(root) => Some(root),
            Source::Block(block) => self.locals.called_closures.get(&block).copied(),
            Source::Static(_) => None,
        };
        let Some(local) = local else { return Turn::Stored };
        if !matches!(dispute.claim, Claim::Owner(2..)) {
            return Turn::Local;
        }
        let (claimant, turn) = match self.locals.starts.get(&local).filter(|start| self.locals.borrowed.contains(start))
        {
            Some(&start) => (Claimant::Value(start), Turn::Borrowed),
            None => (Claimant::Thread(self.graph.thread_of(local)), Turn::Local),
        };
        if claimed.insert((claimant, dispute.target)) { turn } else { Turn::Repeated }
    }

    /// Gives each block's free owner's places to the stale values that claim them, the heap's before the locals'.
    /// Of locals that merely point, the outermost holds, if nothing else does.
    fn settle_disputes(&mut self) {
        let mut disputes = std::mem::take(&mut self.found.disputes);
        let mut claimed = FxHashSet::default();
        disputes.sort_by_cached_key(|dispute| {
            (matches!(dispute.claim, Claim::Pointer(_)), self.turn_of(dispute, &mut claimed))
        });
        let pointers = disputes.partition_point(|dispute| matches!(dispute.claim, Claim::Owner(_)));
        // Locals were scanned from the innermost frame out, and from the last thread to the first.
        disputes[pointers..].reverse();
        let (mut counted, mut held_by_local) = (FxHashSet::default(), FxHashSet::default());
        for Dispute { site, target, claim, aim } in disputes {
            let state = &mut self.states[target.index()];
            let strength = match claim {
                Claim::Owner(2..) if !counted.insert((site.source, target)) => continue,
                Claim::Owner(most) if u64::from(state.owners) < most => {
                    state.owners = state.owners.saturating_add(1);
                    if aim == Aim::Part {
                        self.coverage.add_whole(target);
                    }
                    Strength::Owning
                }
                Claim::Owner(_) => Strength::Stray,
                Claim::Pointer(_) if !held_by_local.insert(target) => Strength::Stray,
                Claim::Pointer(_) if state.marks.is_pointed_at() => Strength::Borrowed,
                Claim::Pointer(strength) => strength.max(Strength::Raw),
            };
            self.add_edge(site, target, strength, aim);
        }
    }

    /// `retain`, `drain` and `extend` keep a vector's length short while they work. A thread that points beyond the
    /// length may be in the middle of one, and then the elements there are alive.
    fn rescue_vectors_in_use(&mut self) {
        let program = self.program;
        let mut pointed = Vec::new();
        for stack in program.stacks {
            program.guess(stack.live.clone(), |_, word, block| pointed.push((block, word)));
            pointed.extend(
                stack.registers.general.iter().flatten().filter_map(|&word| Some((program.blocks.find(word)?, word))),
            );
        }
        pointed.sort_unstable_by_key(|&(block, word)| (block, std::cmp::Reverse(word)));
        pointed.dedup_by_key(|(block, _)| *block);
        let contents = self.found.journal.contents(&Vec::from_iter(pointed.iter().map(|&(block, _)| block)));
        for ((block, word), (fill, _)) in pointed.into_iter().zip(contents) {
            let (range, Some(fill)) = (program.blocks.range(block), fill) else { continue };
            let spare = range.start + (range.end - range.start) / fill.capacity.max(1) * fill.length..range.end;
            if spare.contains(&word) {
                let site = Site { source: Source::Block(block), path: Path::ITEMS, trust: Trust::Spare };
                program.guess(spare, |_, _, target| self.add_edge(site, target, Strength::Stray, Aim::Whole));
            }
        }
    }

    /// Guesses at the words that no type has explained, in those of the `open` blocks that have a type.
    fn guess_at_gaps(&mut self, open: &[BlockId]) {
        let Self { program, coverage, states, .. } = &*self;
        // A buffer that has not been written to yet still has the pointers of the block that was there before.
        let strength = |block: BlockId| match coverage.is_untouched(block) {
            true => states[block.index()].is_bytes().then_some(Strength::Stray),
            false => Some(Strength::Guessed),
        };
        let find = |blocks: &&[BlockId]| {
            let mut found = Vec::new();
            for (block, strength) in blocks.iter().filter_map(|&block| Some((block, strength(block)?))) {
                let mut add = |_, word| found.extend(program.may_be_reference(word).then_some((block, word, strength)));
                coverage.for_each_gap(block, |gap| program.memory.for_each_word(gap, &mut add));
            }
            found
        };
        let found = program.process.workers.collect(&Vec::from_iter(open.chunks(TASK)), find);
        for (source, word, strength) in found {
            let site = Site { source: Source::Block(source), path: Path::EMPTY, trust: Trust::Doubtful };
            match self.program.guessed(word) {
                Some(target) => self.add_guess(site, word, target, strength),
                None => self.refer_to_mapping(site, word, 0, strength),
            }
        }
        let buffers = open.iter().filter(|block| self.states[block.index()].is_bytes());
        buffers.for_each(|&block| self.coverage.add_whole(block));
    }

    /// Gives what is left of each carved chunk to its header: a part at its start that knows where it ends.
    fn join_rests_to_headers(&mut self) {
        let blocks = self.program.blocks;
        for (rest, chunk) in blocks.rests() {
            let Some(first) = blocks.find(chunk.start).filter(|&first| blocks.is_part(first)) else { continue };
            let (header, size, mut knows_end) = (blocks.range(first), chunk.end - chunk.start, false);
            let is_size = |number: u64| number <= size && size - number <= size / 8;
            self.program.memory.for_each_word(
                header.start..header.end.min(header.start + LONGEST_HEADER),
                |_, word| {
                    knows_end |= is_size(word) || is_size(word.wrapping_sub(chunk.start));
                },
            );
            if knows_end {
                let site = Site { source: Source::Block(first), path: Path::EMPTY, trust: Trust::Doubtful };
                self.add_edge(site, rest, Strength::Guessed, Aim::Whole);
            }
        }
    }

    /// Marks the types that may have more objects than were found: those that plain pointers lead to in arenas, and
    /// the inferred ones for which there are untyped blocks of the same size, at least one for each hundred.
    fn mark_lower_bounds(&mut self, open: &[BlockId]) {
        let (blocks, mut counts, mut marked) = (self.program.blocks, FxHashMap::default(), FxHashSet::default());
        for &block in open {
            let (rank, type_id) = (self.rank(block), self.type_id(block));
            if blocks.is_part(block) && rank.has(Fit::PerhapsStart) && !rank.has(Fit::Likely) {
                marked.insert(type_id);
            } else if !rank.is_proved() && !rank.is(Fit::Bytes) {
                *counts.entry((type_id, blocks.size(block))).or_insert(0u64) += 1;
            }
        }
        let untyped = |size| counts.get(&(GraphBuilder::UNKNOWN_TYPE, size)).copied().unwrap_or(0);
        let short = counts.iter().filter(|&(&(_, size), &count)| count > 1 && untyped(size) * 100 >= count);
        marked.extend(short.map(|(&(type_id, _), _)| type_id).filter(|&type_id| type_id != GraphBuilder::UNKNOWN_TYPE));
        marked.into_iter().for_each(|type_id| self.graph.type_facts(type_id).is_lower_bound = true);
    }

    /// Settles what is in dispute, and guesses at the words that no type has explained. Hands over the pointers
    /// `into_mappings`.
    pub fn finish(
        mut self,
        graph: &mut crate::graph::GraphBuilder,
        into_mappings: &mut crate::runtimes::mappings::Pointers,
    ) -> Findings {
        self.settle_disputes();
        self.rescue_vectors_in_use();
        let open = self.open_blocks();
        self.guess_at_gaps(&open);
        self.join_rests_to_headers();
        self.mark_lower_bounds(&open);
        let outside_slices = self.measure_slices();
        self.graph.add_measure(outside_slices);
        let contents = self.compile_placements();
        (*graph, *into_mappings) = (self.graph, self.found.into_mappings);
        Findings::new(self.states, self.coverage, self.found.journal, contents)
    }
}
