//! Takes the steps of a plan over the bytes of a value.

use super::{Site, Source, Trust, WARMED, Walk};
use crate::allocators::BlockId;
use crate::debuginfo::{Language, UNKNOWN};
use crate::graph::Aim;
use crate::process::Width;
use crate::runtimes::dwarf::plan::{Action, Case, Step};
use heapstats_format::Strength;
use std::ops::Range;

/// The word of that `width` at `offset` in `value`. Beyond its end there is nothing to know.
#[inline(always)]
pub fn word(width: Width, value: &[u8], offset: u64) -> u64 {
    value.get(offset as usize..).and_then(|rest| width.read(rest)).unwrap_or(UNKNOWN)
}

/// The unsigned number of `width` bytes, at most 8, that is at `offset` in `value`.
#[inline]
pub fn number(value: &[u8], (offset, width): (u64, u64)) -> u64 {
    let bytes = value.get(offset as usize..).and_then(|rest| rest.get(..width as usize));
    bytes.map_or(UNKNOWN, |bytes| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// Visits each of `steps` that lies in a value of `size` bytes, with its range. If the value is doubtful, it also visits
/// the words, each of `word` bytes, that lie between them.
#[inline(always)]
pub fn for_each_part<'s, 'a>(
    steps: &'s [Step<'a>],
    size: usize,
    trust: Trust,
    word: u64,
    mut visit: impl FnMut(Option<&'s Step<'a>>, Range<usize>),
) {
    let mut scanned = 0u64;
    let steps = steps.iter().filter(|step| step.end() <= size as u64);
    for step in steps.map(Some).chain([None]) {
        let (start, end) = step.map_or((size as u64, 0), |step| (step.offset, step.end()));
        // Most steps follow each other without a gap.
        if trust == Trust::Doubtful && scanned + word <= start {
            visit(None, scanned.next_multiple_of(word) as usize..start as usize);
        }
        if step.is_some() {
            visit(step, start as usize..end as usize);
        }
        scanned = scanned.max(end);
    }
}

/// What goes with the one of an enum's `variants` that its tag selects.
#[inline]
pub fn variant<T: Copy>(variants: &[(Option<u64>, T)], tag: (u64, u64), value: &[u8]) -> Option<T> {
    let with = |tag| variants.iter().find(|variant| variant.0 == tag);
    with(Some(number(value, tag))).or_else(|| with(None)).map(|variant| variant.1)
}

/// Whether `length` can be that of the array of `values`. A hash table's count is none: its empty slots give it away.
pub fn is_length(length: u64, values: &[u8], stride: u64) -> bool {
    let used = length.checked_mul(stride).and_then(|size| values.get(..size as usize));
    used.is_some_and(|used| used.chunks_exact(stride.max(1) as usize).all(|value| value.iter().any(|&byte| byte != 0)))
}

impl<'a> Walk<'a> {
    /// Finds the references in one value.
    pub fn scan(&mut self, steps: &[Step<'a>], value: &[u8], site: Site) {
        for_each_part(steps, value.len(), site.trust, self.word_size(), |step, range| match step {
            Some(step) => self.take_step(step, value, &value[range], site),
            None => self.guess(&value[range], site),
        });
    }

    /// Takes one `step`, whose `bytes` are a part of `value`. Its length or its tag may be a field beside it.
    #[inline]
    pub(super) fn take_step(&mut self, step: &Step<'a>, value: &[u8], bytes: &[u8], site: Site) {
        let is_number = matches!(step.action, Action::Opaque) && step.size == self.word_size();
        if is_number && !self.program.may_be_reference(self.word(bytes, 0)) {
            return;
        }
        let site = Site { path: self.plans.paths.join(site.path, step.path), ..site };
        match step.action {
            Action::Trace(tracer) if tracer.follow(self, value, step, site) => {}
            Action::Trace(tracer) => {
                self.suspect_container(tracer, step, bytes, site);
                self.guess(bytes, site);
            }
            Action::Opaque => {
                if is_number && self.plans.plan(step.shown_as).language != Language::Rust {
                    self.note_number(site, self.word(bytes, 0));
                }
                self.guess(bytes, site);
            }
            Action::Repeat { stride, steps, length } => {
                let length = length.and_then(|length| length.read(value, step.offset));
                let length = length.filter(|&length| is_length(length, bytes, stride));
                let (used, spare) = bytes.split_at(length.map_or(bytes.len(), |length| (length * stride) as usize));
                self.scan_each(steps, used, stride, site);
                self.scan_each(steps, spare, stride, Site { trust: Trust::Spare, ..site });
            }
            Action::Choose { tag, variants } => match variant(variants, tag, bytes) {
                Some(steps) => self.scan(steps, bytes, site),
                None => self.guess(bytes, site),
            },
            Action::Cases(cases) => self.take_case(cases, step, value, site),
            Action::OneOf(union) => self.choose_member(union, step.offset, value, site),
            Action::Perhaps { steps, is_slot } => {
                let is_slot = is_slot && self.plans.paths.has_elements(site.path);
                let least = if is_slot { Trust::Slot } else { Trust::Stale };
                self.scan(steps, bytes, Site { trust: site.trust.max(least), ..site });
                self.guess(bytes, site);
            }
        }
    }

    /// Takes the steps of the first of the `cases` of `step` whose conditions hold in `value`.
    fn take_case(&mut self, cases: &[Case<'a>], step: &Step, value: &[u8], site: Site) {
        for inner in cases.iter().find(|case| case.holds(value, step.offset)).map_or(&[][..], |case| case.steps) {
            let inner = Step { offset: step.offset.saturating_add(inner.offset), ..*inner };
            if let Some(bytes) = inner.bytes_in(value) {
                self.take_step(&inner, value, bytes, site);
            }
        }
    }

    /// Finds the references in an array of `values`, each of `stride` bytes.
    pub fn scan_each(&mut self, steps: &[Step<'a>], values: &[u8], stride: u64, site: Site) {
        if Self::are_words(steps, stride, site.trust) {
            return self.guess(values, site);
        }
        if steps.is_empty() {
            return;
        }
        for (_, run) in self.program.memory.written_values(values, stride) {
            for part in run.chunks(WARMED.next_multiple_of(stride.max(1) as usize)) {
                self.warm(part);
                part.chunks_exact(stride.max(1) as usize).for_each(|value| self.scan(steps, value, site));
            }
        }
    }

    /// Whether an array whose values have these `steps` and that `stride` is only words to guess at.
    #[inline]
    pub(super) fn are_words(steps: &[Step], stride: u64, trust: Trust) -> bool {
        match steps {
            [] => trust != Trust::Certain,
            [only @ Step { action: Action::Opaque, .. }] => only.size == stride,
            _ => false,
        }
    }

    /// Adds the edge of an untyped `word` that points into `target`, with at most that `strength`.
    #[inline(always)]
    pub(super) fn add_guess(&mut self, site: Site, word: u64, target: BlockId, strength: Strength) {
        let strength = if self.program.may_be_number(word, target) { Strength::Stray } else { strength };
        self.add_edge(site, target, strength, Aim::Whole);
    }

    /// Takes every word that points into a block for a reference.
    #[inline]
    pub fn guess(&mut self, bytes: &[u8], site: Site) {
        let is_stale = matches!(site.source, Source::Local(_)) || site.trust == Trust::Spare;
        let strength = if is_stale { Strength::Stray } else { Strength::Guessed };
        self.program.memory.written_values(bytes, self.word_size()).for_each(|(_, run)| {
            self.program.memory.width.for_each_word(run, |word| {
                if let Some(target) = self.program.may_lead_to_block(word).then(|| self.program.guessed(word)).flatten()
                {
                    self.add_guess(site, word, target, strength);
                } else if self.program.regions.areas.may_hold_mapping(word) {
                    self.refer_to_mapping(site, word, 0, strength);
                }
            });
        });
    }
}
