//! Puts Go's objects into the graph. The collector says which words are edges, and the views what they are called.

use super::views::{Form, View, ViewId};
use super::walk::{Findings, Use};
use crate::allocators::BlockId;
use crate::golang::{Executable, Span, Spans, WORD};
use crate::process::Address;
use crate::program::Program;
use crate::runtimes::{Data, Descriptions, Objects};
use crate::values::Reading;
use heapstats_format::values::Recorder;
use heapstats_format::{Edge, Fill, LabelId};
use std::ops::Range;

/// The objects of Go's heap, and the stacks of its goroutines.
pub struct GoObjects<'a> {
    program: Program<'a>,
    go: Executable<'a>,
    spans: Spans,
    found: Findings,
    /// By block, whether it is among [`Findings::of_scheduler`].
    is_scheduler_s: Vec<u64>,
    /// Whether there are blocks outside Go's heap.
    has_c_heap: bool,
}

impl<'a> GoObjects<'a> {
    pub fn new(program: Program<'a>, go: Executable<'a>, spans: Spans, found: Findings) -> Self {
        let mut is_scheduler_s = vec![0; program.blocks.len().div_ceil(64)];
        found.of_scheduler.iter().for_each(|block| is_scheduler_s[block.index() / 64] |= 1 << (block.index() % 64));
        let in_arenas: usize = spans.arenas.iter().map(|arena| program.blocks.within(arena).count()).sum();
        Self { program, go, has_c_heap: in_arenas < program.blocks.len(), spans, found, is_scheduler_s }
    }

    #[inline]
    fn describe_block(&self, block: BlockId, run: &mut Descriptions) {
        let (slot, state) = (run[block].range.start, self.found.states[block.index()]);
        let view = &self.found.views[state.view];
        let Some(span) = self.spans.at(slot) else {
            if view.is_whole {
                run[block].set_type(view.type_id);
            }
            return;
        };
        run[block].is_collected = true;
        if span.is_manual() {
            let (type_id, edges) = self.found.stacks.get(&block).map_or((view.type_id, &[][..]), |it| (it.0, &it.1));
            run[block].set_type(type_id);
            return run.set_edges(block, edges.iter().copied());
        }
        run[block].set_type(view.type_id);
        // The pointers of a dead object may lead to slots that have been used again.
        if state.view == ViewId::UNREACHED {
            return run.set_edges(block, []);
        }
        run.add_edges(block, |edges| self.add_edges(span, slot, view, edges));
        if self.found.borrowers.contains(&block) {
            run.edges_mut(block).iter_mut().for_each(|edge| edge.label = self.found.borrowed);
        }
        fill(view, state.used, &span.contents(slot)).inspect(|&fill| run.set_fill(block, fill));
        if view.is_bytes && view.is_whole {
            let length = if view.form == Form::One { Some(view.stride) } else { state.used.bytes() };
            run.set_data(block, length.map_or(Data::Bytes, |length| Data::Exactly { offset: 0, length }));
        }
    }

    /// Adds the edges of the object at `slot`, which has that `view`.
    fn add_edges(&self, span: &Span, slot: Address, view: &View, edges: &mut Vec<Edge>) {
        let contents = span.contents(slot);
        self.spans.for_each_pointer(&self.go, span, slot, |address| {
            let word = self.go.word(address, 0);
            let Some(target) = self.program.blocks.find(word) else { return };
            if self.is_scheduler_s[target.index() / 64] >> (target.index() % 64) & 1 == 0 {
                edges.push(Edge { target: target.into(), label: self.label(view, &contents, address, target) });
            }
        });
        if self.has_c_heap && !view.is_bytes {
            self.add_edges_to_c(view, contents, edges);
        }
    }

    /// The label of the pointer at `address` to `target`, in a block that has these `contents` and that `view`.
    #[inline]
    fn label(&self, view: &View, contents: &Range<Address>, address: Address, target: BlockId) -> LabelId {
        let Findings { plans, parts, untyped, internal, .. } = &self.found;
        let offset = address - contents.start;
        let slot = match view.form {
            Form::Record | Form::Index => return if self.is_storage(target) { *internal } else { *untyped },
            form if form.is_single() && view.is_whole && offset >= view.stride => None,
            _ if view.is_whole => plans.slot_at(view.plan, offset),
            _ => {
                let earlier = parts.range((contents.start, <_>::default())..(address + 1, <_>::default()));
                let mut around = earlier.filter(|&(_, &end)| address < end);
                around.find_map(|(&(start, plan), _)| plans.slot_at(plan, address - start))
            }
        };
        slot.map_or(*untyped, |slot| slot.label)
    }

    /// Whether `block` may be a part of a map or a channel.
    fn is_storage(&self, block: BlockId) -> bool {
        let view = &self.found.views[self.found.states[block.index()].view];
        matches!(view.form, Form::Index | Form::Array | Form::Buffer)
    }

    /// Adds an edge for each word that is the address of one of malloc's blocks.
    ///
    /// The collector skips a `uintptr`, and a pointer to a C type whose definition cgo has not seen.
    fn add_edges_to_c(&self, view: &View, contents: Range<Address>, edges: &mut Vec<Edge>) {
        let blocks = self.program.blocks;
        self.program.memory.for_each_word(contents.clone(), |address, word| {
            if word.is_multiple_of(WORD)
                && blocks.may_have(word)
                && self.spans.at(word).is_none()
                && let Some(target) = blocks.find(word).filter(|&block| blocks.range(block).start == word)
            {
                let label = Some(self.label(view, &contents, address, target)).filter(|&it| it != self.found.untyped);
                edges.push(Edge { target: target.into(), label: label.unwrap_or(self.found.guessed) });
            }
        });
    }
}

/// How full the `contents` of a block are, if they are a container's storage that could take more.
fn fill(view: &View, used: Use, contents: &Range<Address>) -> Option<Fill> {
    let is_storage = !view.form.is_single() && view.is_whole;
    let (length, capacity) = (used.bytes().filter(|_| is_storage && used.has_room())?, contents.end - contents.start);
    let stride = if view.form == Form::Record || length % view.stride.max(1) != 0 { 1 } else { view.stride.max(1) };
    (length <= capacity).then(|| Fill { length: length / stride, capacity: capacity / stride })
}

impl Objects for GoObjects<'_> {
    fn describe(&self, run: &mut Descriptions) {
        run.run().ids().for_each(|block| self.describe_block(block, run));
    }

    fn read_values(&self, reading: &Reading, out: &mut Recorder) -> bool {
        let (slot, state) = (self.program.blocks.range(reading.block).start, self.found.states[reading.block.index()]);
        let Some((span, contents)) = self.spans.at(slot).zip(self.found.views.contents(state.view)) else {
            return false;
        };
        contents.read(
            reading,
            span.contents(slot),
            state.used.bytes().filter(|&it| it > 0 || state.used.has_room()),
            out,
        );
        true
    }

    fn drop_typed(&self, blocks: &mut Vec<BlockId>) {
        blocks.retain(|&block| self.spans.at(self.program.blocks.range(block).start).is_none());
    }
}
