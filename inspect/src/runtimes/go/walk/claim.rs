//! Decides what a pointer says of the block that it leads to.
//!
//! It may lead to all of the block, or to a field or an element. It may also be wrong: `unsafe` code converts pointers,
//! and a thread may have stored only half of an interface. So a type must agree with the collector's map of the block.

use super::super::plans::Holds;
use super::super::types::Ty;
use super::super::views::{Form, ViewId};
use super::{Values, Walk};
use crate::allocators::BlockId;
use crate::golang::{Span, WORD, rounding};
use crate::process::Address;

/// Objects without pointers that are smaller than this share a block of this size.
const TINY: u64 = 16;

/// A pointer that is not nil.
#[derive(Clone, Copy)]
pub struct Reference {
    pub address: Address,
    /// It is neither an interface nor an array.
    pub holds: Holds,
    /// Those of a string or a slice, in elements. A local variable may have lost them.
    pub length: Option<u64>,
    pub capacity: Option<u64>,
}

impl Reference {
    /// A pointer to `address` that `holds` something without a length.
    pub fn new(address: Address, holds: Holds) -> Self {
        Self { address, holds, length: None, capacity: None }
    }
}

/// A block that a pointer leads to.
#[derive(Clone, Copy)]
pub(super) struct Target<'s> {
    pub block: BlockId,
    pub span: &'s Span,
    /// Where the block starts, and where the program's part of it starts and ends.
    pub slot: Address,
    pub start: Address,
    pub end: Address,
}

impl Target<'_> {
    /// Whether several small objects may share this block.
    #[inline]
    fn is_tiny(&self) -> bool {
        self.span.object_size == TINY && !self.span.has_pointers
    }

    /// Whether the program may have got this block by asking for so many `bytes`.
    #[inline]
    pub fn fits(&self, bytes: u64) -> bool {
        (self.end - self.start)
            .checked_sub(bytes)
            .is_some_and(|spare| self.is_tiny() || spare <= rounding(self.span.object_size))
    }
}

impl<'w> Walk<'w> {
    /// The object in Go's heap that `address` points into.
    #[inline]
    pub(super) fn target(&self, address: Address) -> Option<Target<'w>> {
        let span = self.spans.at(address).filter(|span| !span.is_manual())?;
        let (block, slot) = (self.program.blocks.find(address)?, span.slot_at(address));
        let contents = span.contents(slot);
        Some(Target { block, span, slot, start: contents.start, end: contents.end })
    }

    /// Follows `reference`, and returns the object that it leads to.
    #[inline]
    pub fn follow(&mut self, reference: Reference) -> Option<BlockId> {
        let Some(target) = self.target(reference.address) else { return self.follow_into_c(reference) };
        if matches!(reference.holds, Holds::Foreign(_)) {
            return None;
        }
        let is_at_start = reference.address == target.start;
        match reference.holds {
            Holds::Pointer(ty) => self.claim(target, reference.address, (ty, Form::One), Some(1)),
            Holds::String => self.claim_slice(target, reference, (self.byte, Form::Text)),
            Holds::Slice(element) => self.claim_slice(target, reference, (element, Form::Array)),
            Holds::Storage(element) if is_at_start => self.claim(target, target.start, (element, Form::Array), None),
            Holds::TrieNode { entry, branch } => {
                let ty = if self.go.number::<1>(reference.address, 0) != 0 { entry } else { branch };
                self.claim(target, reference.address, (ty, Form::One), Some(1));
            }
            Holds::Map(ty) if is_at_start => self.claim_map(target, ty),
            Holds::Chan if is_at_start => self.claim_channel(target),
            Holds::Func if is_at_start => self.claim_closure(target),
            _ => self.reach(target),
        }
        Some(target.block)
    }

    /// Names the block of malloc's that `reference` leads to, if it leads to one. Its edges are left to later runtimes.
    fn follow_into_c(&mut self, reference: Reference) -> Option<BlockId> {
        let block = self.object_at(reference.address)?;
        let (ty, count) = match reference.holds {
            Holds::Pointer(ty) | Holds::Foreign(ty) => (ty, 1),
            Holds::Slice(element) => (element, reference.capacity.unwrap_or(0)),
            _ => return Some(block),
        };
        let (blocks, size) = (self.program.blocks, self.types.get(ty).size);
        let form = match reference.holds {
            _ if blocks.range(block).start != reference.address => return Some(block),
            Holds::Pointer(_) if size > 1 && blocks.fits(block, size) => Form::One,
            // Only C's debug info can tell whether the block is one of those.
            Holds::Foreign(_) => {
                self.in_c.push((ty, block));
                return Some(block);
            }
            // C points at an array as it does at one element.
            _ if size == 1 || count > 1 && blocks.fits(block, size.saturating_mul(count)) => Form::Array,
            _ => return Some(block),
        };
        let view = self.view(ty, form, true);
        if self.improve(block, view) && form == Form::One {
            self.in_c.push((ty, block));
        }
        Some(block)
    }

    /// Gives `block` that `view` if it says more than the one that it has, and returns whether it does.
    #[inline]
    pub(super) fn improve(&mut self, block: BlockId, view: ViewId) -> bool {
        let (views, state) = (&self.found.views, &mut self.found.states[block.index()]);
        let is_better = state.view != view && views[state.view].rank < views[view].rank;
        if is_better {
            state.view = view;
        }
        is_better
    }

    /// Records that a pointer without a type leads to `target`.
    #[inline]
    pub(super) fn reach(&mut self, target: Target) {
        if self.found.states[target.block.index()].view != ViewId::UNREACHED {
            return;
        }
        self.found.states[target.block.index()].view = ViewId::UNTYPED;
        match self.header_type(target) {
            Some((ty, size)) => self.see_whole(target, ty, if target.fits(size) { Form::One } else { Form::Array }),
            None if target.span.has_pointers => self.untyped.push(target.block),
            None => {}
        }
    }

    /// The type that the header of `target` names, and its size.
    #[inline]
    fn header_type(&mut self, target: Target) -> Option<(Ty, u64)> {
        let descriptor = target.span.type_of(self.go, target.slot)?;
        let ty = self.types.of_descriptor(descriptor.address);
        // What `reflect` makes for its own use may have a map of pointers and no fields.
        let view = self.view(ty, Form::One, true);
        let has_slots = !self.found.plans[self.found.views[view].plan].slots.is_empty();
        has_slots.then_some((ty, descriptor.size))
    }

    /// Records that all of `target` is values of `ty` in that `form`.
    #[inline]
    fn see_whole(&mut self, target: Target, ty: Ty, form: Form) {
        let id = self.view(ty, form, true);
        if self.improve(target.block, id) && !self.found.plans[self.found.views[id].plan].slots.is_empty() {
            let view = &self.found.views[id];
            // The collector also follows the elements past a slice's length.
            let count = if form.is_single() { 1 } else { (target.end - target.start) / view.stride.max(1) };
            self.typed.push(Values { block: target.block, plan: view.plan, start: target.start, count });
        }
    }

    /// Records that `target` has `count` values of `ty` at `address`. Without a count they reach to its end.
    #[inline]
    pub(super) fn claim(&mut self, target: Target, address: Address, (ty, form): (Ty, Form), count: Option<u64>) {
        let id = self.view(ty, form, true);
        if self.found.states[target.block.index()].view == id && address == target.start {
            return;
        }
        let view = self.found.views[id];
        let room = target.end - address;
        let count = count.unwrap_or(room / view.stride.max(1));
        let Some(bytes) = count.checked_mul(view.stride).filter(|bytes| (1..=room).contains(bytes)) else {
            return self.reach(target);
        };
        if target.span.names_types() {
            return match self.header_type(target) {
                Some((named, size)) if form != Form::One && size == view.stride => self.see_whole(target, named, form),
                None if address == target.start && target.fits(bytes) && view.stride > 64 * WORD => {
                    self.see_whole(target, ty, form);
                }
                _ => self.reach(target),
            };
        }
        let Some(offset) = address.checked_sub(target.start) else { return self.reach(target) };
        let (map, expected) = (
            self.spans.small_pointer_map(self.go, target.span, target.slot),
            self.found.plans.pointer_map(view.plan, count),
        );
        let is_scanned = self.found.plans[view.plan].is_scanned;
        let own = if map == 0 { 0 } else { map >> (offset / WORD) & u64::MAX >> (64 - bytes.div_ceil(WORD)) };
        if own != expected || is_scanned && !target.span.has_pointers {
            return self.reach(target);
        }
        let all = if form.is_single() { expected } else { self.found.plans.pointer_map(view.plan, 64) };
        if offset == 0 && target.fits(bytes) && map & !all == 0 {
            return self.see_whole(target, ty, form);
        }
        if form == Form::One && target.is_tiny() {
            return self.see_whole(target, ty, Form::Inferred);
        }
        self.reach(target);
        if !self.found.views[self.found.states[target.block.index()].view].is_whole {
            // A block with pointers is no array of values that have none.
            let form = if target.span.has_pointers && !is_scanned { Form::One } else { form };
            let partial = self.view(ty, form, false);
            if self.improve(target.block, partial) && target.span.has_pointers {
                self.largest_parts.insert(target.block, (offset, ty, form));
            }
            let has_slots = !self.found.plans[view.plan].slots.is_empty();
            if has_slots && self.found.parts.insert((address, view.plan), address + bytes) < Some(address + bytes) {
                self.typed.push(Values { block: target.block, plan: view.plan, start: address, count });
            }
        }
    }

    /// Records that `target` is a closure, if it starts with the address of a function.
    fn claim_closure(&mut self, target: Target) {
        let code = self.go.word(target.start, 0);
        let function = || self.go.function_at(code).filter(|function| function.entry == code);
        let ty = *self.closures.entry(code).or_insert_with(|| function().map(|it| self.types.of_closure(it)));
        let Some(ty) = ty.filter(|&ty| self.types.get(ty).size <= target.end - target.start) else {
            return self.reach(target);
        };
        let view = self.view(ty, Form::Closure, true);
        if self.improve(target.block, view) && target.span.has_pointers {
            let plan = self.found.views[view].plan;
            self.typed.push(Values { block: target.block, plan, start: target.start, count: 1 });
            self.untyped.push(target.block);
        }
    }

    /// Gives the small `block` at `start`, which no typed pointer has led to, the type that its contents prove.
    pub(super) fn recognise(&mut self, block: BlockId, start: Address) {
        let Some(target) = self.target(start).filter(|target| target.block == block) else { return };
        let (first, map) = (self.go.word(start, 0), self.spans.small_pointer_map(self.go, target.span, start));
        let function = self.go.function_at(first).filter(|function| function.entry == first && map & 1 == 0);
        // A struct may have the address of any function, but nobody asks for that of a function literal.
        let is_literal = |symbol: &str| symbol.ends_with("-fm") || symbol.contains(".func") || symbol.contains("wrap");
        if function.is_some_and(|function| is_literal(function.symbol())) {
            self.claim_closure(target);
        }
    }
}
