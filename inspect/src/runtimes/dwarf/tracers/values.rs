//! Scans what a pointer leads to: one value, an array, or a struct with a flexible tail.

use super::Tracer;
use crate::allocators::BlockId;
use crate::process::Address;
use crate::runtimes::dwarf::contents::Held;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Step, Ty, has_pointers};
use crate::runtimes::dwarf::walk::{Fit, Form, Job, Priority, Site, Source, Trust, WARMED, Walk, is_length};

/// The most bytes that may be before a value which has the rest of its block to itself.
const LONGEST_HEADER: u64 = 64;

/// So many values of one type in a block.
#[derive(Clone, Copy)]
pub struct Values {
    pub block: BlockId,
    pub address: Address,
    pub ty: Ty,
    pub extent: Extent,
}

/// How many values there are.
#[derive(Clone, Copy)]
pub enum Extent {
    One,
    /// One, and whatever else is in the block has no pointers of interest.
    Whole,
    Exactly(u64),
    /// As many as fit and make sense. Those beyond the length, if it is known, are probably stale.
    Filling(Option<u64>),
}

/// Does the jobs of [`Values`]. No plan has it.
struct Scanner;

impl Values {
    /// Has the values scanned, unless they have been.
    #[inline(always)]
    pub fn schedule(self, walk: &mut Walk, priority: Priority, trust: Trust) {
        let size = walk.plans.plan(self.ty).size;
        let [kind, count] = match self.extent {
            Extent::One => [0, 1],
            Extent::Whole => [1, 1],
            Extent::Exactly(count) => [2, count],
            Extent::Filling(length) => [3, length.unwrap_or(u64::MAX)],
        };
        let end = if kind == 3 {
            walk.program.blocks.range(self.block).end
        } else {
            self.address.saturating_add(size.saturating_mul(count))
        };
        let is_new = !walk.coverage.contains(self.block, self.address..end);
        if is_new && !(kind == 1 && walk.is_queued_already(self.block, self.ty, priority, trust)) {
            walk.schedule(
                priority,
                Job {
                    tracer: &Scanner,
                    block: self.block,
                    shown_as: self.ty,
                    trust,
                    words: [self.address, kind, count, 0],
                },
            );
        }
    }
}

impl Tracer for Scanner {
    fn follow<'a>(&'a self, _: &mut Walk<'a>, _: &[u8], _: &Step, _: Site) -> bool {
        false
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let ([address, kind, count, _], plan) = (job.words, walk.plans.plan(job.shown_as));
        let whole = walk.program.blocks.range(job.block);
        let Some(room) = walk.program.memory.bytes(address, whole.end - address) else { return };
        let site = Site { source: Source::Block(job.block), path: Path::EMPTY, trust: job.trust };
        match (kind, room.get(..plan.size as usize)) {
            (0 | 1, Some(value))
                if match kind {
                    1 => walk.coverage.add_all(job.block),
                    _ => walk.coverage.add(job.block, address..address + plan.size),
                } =>
            {
                walk.place(site, value, job.shown_as, Held::Whole);
                walk.scan_value(plan.steps, value, site);
                // A small type fits a block of any small size, by rounding. If it is wrong, the rest is no padding.
                if kind == 1 && job.trust != Trust::Certain && room.len() >= 2 * value.len() {
                    let rest = room.get(plan.size.next_multiple_of(walk.word_size()) as usize..).unwrap_or_default();
                    walk.guess(rest, Site { trust: Trust::Spare, ..site });
                }
                // Further into a block, what follows a value is another one, and not its tail.
                if let Some((offset, element, path)) = plan.tail.filter(|_| address - whole.start <= LONGEST_HEADER)
                    && has_pointers(walk.plans.plan(element).steps)
                {
                    scan_array(walk, element, address + offset.max(plan.size), None, Site { path, ..site });
                }
            }
            (2, _)
                if walk.coverage.add(job.block, address..address.saturating_add(plan.size.saturating_mul(count))) =>
            {
                let values = &room[..room.len().min(plan.size.saturating_mul(count) as usize)];
                walk.place(site, values, job.shown_as, Held::At(Path::ITEMS));
                walk.scan_values(plan.steps, values, plan.size, Site { path: Path::ITEMS, ..site });
            }
            (3, _) => scan_array(walk, job.shown_as, address, Some(count).filter(|&count| count != u64::MAX), site),
            _ => {}
        }
    }
}

/// Scans the array from `start` to the end of its block. Elements that make no sense are left to the conservative scan.
fn scan_array(walk: &mut Walk, element: Ty, start: Address, length: Option<u64>, site: Site) {
    let (Source::Block(block), plan) = (site.source, walk.plans.plan(element)) else { return };
    let room = walk.program.blocks.range(block).end.saturating_sub(start);
    let Some(bytes) = walk.program.memory.bytes(start, room).filter(|_| !plan.steps.is_empty()) else { return };
    let length = length.filter(|&length| is_length(length, bytes, plan.size));
    let site = Site { path: walk.plans.paths.join(site.path, Path::ITEMS), ..site };
    // Rust leaves values behind when it moves them, and a raw pointer does not say which.
    let is_unsure = plan.language != crate::debuginfo::Language::C && length.is_none();
    let runs = walk.program.memory.written_values(bytes, plan.size);
    for (index, value) in
        runs.flat_map(|(offset, run)| (offset / plan.size..).zip(run.chunks_exact(plan.size as usize)))
    {
        let (address, is_spare) = (start + index * plan.size, length.is_some_and(|length| index >= length));
        if (index * plan.size) % (WARMED as u64) < plan.size {
            walk.warm(&bytes[(index * plan.size) as usize..]);
        }
        if value.iter().all(|&byte| byte == 0) || walk.fitting(plan.steps, value, super::Look::NEAR).is_none() {
            continue;
        }
        if walk.coverage.add(block, address..address + plan.size) {
            let trust = if is_spare {
                Trust::Spare
            } else if is_unsure {
                Trust::Stale
            } else {
                Trust::Doubtful
            };
            walk.place(Site { trust, ..site }, value, element, Held::At(Path::ITEMS));
            walk.scan_value(plan.steps, value, Site { trust, ..site });
            if trust != Trust::Doubtful {
                walk.guess(value, Site { trust, ..site });
            }
        }
    }
    walk.coverage.add(block, start..start + 1.min(room));
}

/// Names and scans a `block` that no pointer has typed, and that has a `ty` at `offset`.
pub fn scan_as(walk: &mut Walk, block: BlockId, offset: u64, ty: Ty, fit: Fit) {
    walk.name(block, ty, Form::Plain, fit);
    let address = walk.program.blocks.range(block).start + offset;
    Values { block, address, ty, extent: Extent::One }.schedule(walk, Priority::Interior, Trust::Doubtful);
}
