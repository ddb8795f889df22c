//! Records what the probes of a round have found, as the tracers would have.

use super::probe::{Found, Outcome};
use super::routine::{Contents, Effect, Target, Usual};
use crate::allocators::BlockId;
use crate::graph::Aim;
use crate::runtimes::dwarf::contents::Held;
use crate::runtimes::dwarf::journal::Record;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::tracers::{Extent, Values};
use crate::runtimes::dwarf::walk::{Priority, Site, Source, Trust, Walk};
use heapstats_format::Fill;

/// How many findings ahead what is known of their targets is loaded into the cache.
const AHEAD: usize = 16;

impl<'a> Walk<'a> {
    /// Records `all` that a probe has found, and puts aside the values that it leads to.
    pub(super) fn commit(&mut self, all: &[Found<'a>]) {
        for (position, found) in all.iter().enumerate() {
            if let Some(ahead) = all.get(position + AHEAD) {
                self.prefetch_state(ahead.target);
                if ahead.outcome == Outcome::Step {
                    crate::cpu::prefetch(ahead.value, ahead.operation.offset);
                    self.program.memory.prefetch(ahead.address);
                    self.program.blocks.prefetch_address(ahead.address);
                    self.program.blocks.prefetch(ahead.target);
                }
            }
            let &mut Effect { step, paths: [outer, inner], trust, is_inferring, .. } = self.effect(found);
            let site = |path| Site { source: Source::Block(found.source), path, trust };
            self.agenda.is_inferring = is_inferring;
            match (found.outcome, step) {
                (Outcome::Nothing, _) => {}
                (Outcome::Usual, _) if self.commit_usual(found, site(inner)).is_some() => {}
                (_, Some(step)) => {
                    self.take_step(step, found.value, found.operation.bytes_in(found.value), site(outer))
                }
                (_, None) => self.guess(found.operation.bytes_in(found.value), site(outer)),
            }
        }
    }

    #[inline(always)]
    fn effect(&mut self, found: &Found) -> &mut Effect<'a> {
        &mut self.bulk.routines.effects[found.operation.id as usize]
    }

    /// Records the usual reference at `site` that has been `found`. It does nothing for storage that is known already.
    #[inline(always)]
    fn commit_usual(&mut self, found: &Found<'a>, site: Site) -> Option<()> {
        let (block, memory, usual) = (found.target, self.program.memory, self.effect(found).usual.as_ref()?);
        let (claim, (ty, form, fit), scan) = (usual.claim, usual.name, usual.scan);
        let header = match &usual.target {
            &Target::Value { header, .. } => header,
            Target::Bytes { .. } => 0,
            Target::Storage(vector) => {
                let (vector, stride, [length, capacity]) = (*vector, vector.stride(), found.fill.map(u64::from));
                (self.coverage.is_untouched(block) && self.runs_at_once(Priority::Owned)).then_some(())?;
                self.refer(site, block, claim, Aim::Part);
                self.name(block, ty, form, fit);
                self.coverage.add_whole(block);
                let Contents { routine, data_stride } = self.contents(found);
                self.found.journal.add(block, Record::Fill { fill: Fill { length, capacity }, data_stride });
                if self.program.keeps_values {
                    let values = memory.bytes(found.address, length * stride).unwrap_or_default();
                    vector.place(self, Site { source: Source::Block(block), ..site }, values);
                }
                if let Some(routine) = routine.filter(|routine| !routine.is_empty()) {
                    self.put_each_aside(
                        routine,
                        memory.bytes(found.address, length * stride).unwrap_or_default(),
                        block,
                    );
                }
                return Some(());
            }
        };
        self.refer(site, block, claim, Aim::Whole);
        self.name(block, ty, form, fit);
        if let Some((priority, trust)) = scan.filter(|_| !self.coverage.is_whole(block)) {
            let address = found.address + header;
            let is_plain = self.coverage.is_untouched(block) && self.runs_at_once(priority);
            let routine = self.contents(found).routine.filter(|routine| {
                let has_rest = || self.program.blocks.size(block) - header >= 2 * routine.stride() as u64;
                is_plain
                    && (trust == Trust::Certain || !has_rest() && !self.locals.called_closures.contains_key(&block))
            });
            match routine {
                Some(routine) => {
                    self.coverage.add_whole(block);
                    let value = memory.bytes(address, routine.stride() as u64).unwrap_or_default();
                    self.place(Site { source: Source::Block(block), path: Path::EMPTY, trust }, value, ty, Held::Whole);
                    self.put_aside(routine, value, block);
                }
                None => Values { block, address, ty, extent: Extent::Whole }.schedule(self, priority, trust),
            }
        }
        Some(())
    }

    /// What is in the usual target of the operation that has `found` one.
    #[inline(always)]
    fn contents(&mut self, found: &Found) -> Contents<'a> {
        self.effect(found).contents.unwrap_or_else(|| {
            let usual = self.effect(found).usual.expect("only an operation with a usual case finds its contents");
            let contents = self.compile_contents(usual, found.source);
            *self.effect(found).contents.insert(contents)
        })
    }

    #[cold]
    fn compile_contents(&mut self, Usual { target, name: (ty, ..), scan, .. }: Usual, any: BlockId) -> Contents<'a> {
        let site =
            Site { source: Source::Block(any), path: Path::EMPTY, trust: scan.map_or(Trust::Certain, |it| it.1) };
        let Target::Storage(vector) = target else {
            let plan = self.plans.plan(ty);
            let routine = plan.tail.is_none().then(|| self.routine(plan.steps, plan.size as usize, site));
            return Contents { routine, data_stride: 0 };
        };
        let site = Site { path: Path::ITEMS, ..site };
        let routine = match vector.steps(self, ty) {
            Some(steps) => self.routine_for_each(steps, vector.stride() as usize, site),
            None => self.routine_for_words(site),
        };
        Contents { routine: Some(routine), data_stride: vector.data_stride(self) }
    }
}
