//! Follows the pointers from the roots, and finds the best view of each block that they reach.
//!
//! A typed pointer makes a `claim` of the block that it leads to. Maps and channels, whose `records` the runtime manages,
//! are followed by hand, and `slices` says how much of an array is in use. The words that have no type are followed last.
//! What is then left without a type may have a `likeness` to one.

mod claim;
mod likeness;
mod records;
mod slices;

pub use claim::Reference;
pub use slices::Use;

use super::plans::{Holds, PathId, PlanId, Plans};
use super::types::{Ty, Types};
use super::views::{Form, ViewId, Views};
use crate::allocators::BlockId;
use crate::golang::{Executable, Kind, Spans, WORD};
use crate::graph::{Aim, GraphBuilder};
use crate::process::{Address, Ranges};
use crate::program::Program;
use crate::runtimes::Tracing;
use crate::runtimes::managed::NativeStructs;
use crate::runtimes::mappings::{Field, Pointer, Pointers, Referrer};
use heapstats_format::{Edge, LabelId, TypeId};
use records::MapLayout;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::ops::Range;

/// What is known of one block.
#[derive(Clone, Copy, Default)]
pub struct State {
    pub view: ViewId,
    pub used: Use,
}

/// Some values of one plan that lie in a block.
#[derive(Clone, Copy)]
struct Values {
    block: BlockId,
    plan: PlanId,
    start: Address,
    count: u64,
}

/// What the walk has found.
pub struct Findings {
    pub plans: Plans,
    pub views: Views,
    /// By block.
    pub states: Vec<State>,
    /// The end of each value that is only a part of its block, by its start and its plan.
    pub parts: BTreeMap<(Address, PlanId), Address>,
    /// The type and the edges of each goroutine's stack.
    pub stacks: FxHashMap<BlockId, (TypeId, Vec<Edge>)>,
    /// The stacks and the records of goroutines, threads and processors. Each has one holder, whatever else points at it.
    pub of_scheduler: FxHashSet<BlockId>,
    pub starts: crate::runtimes::TaskStarts,
    /// The few blocks whose pointers only borrow, and the label of those.
    pub borrowers: Vec<BlockId>,
    pub borrowed: LabelId,
    /// The labels of a pointer without a type, of one to a part of its source, and of a number that may be a C pointer.
    pub untyped: LabelId,
    pub internal: LabelId,
    pub guessed: LabelId,
}

/// The walk of one heap.
pub struct Walk<'w> {
    pub program: Program<'w>,
    pub go: &'w Executable<'w>,
    pub spans: &'w Spans,
    pub types: Types<'w>,
    pub graph: &'w mut GraphBuilder,
    pub claimed: &'w mut Ranges,
    pub found: Findings,
    into_mappings: &'w mut Pointers,
    /// The values whose pointers are still to be followed, and the blocks of which that goes for all.
    typed: Vec<Values>,
    untyped: Vec<BlockId>,
    /// The small objects with pointers that had no type when they were scanned, in that order.
    nameless: Vec<BlockId>,
    /// The offset, the type and the form of the largest value that is known to be in some of those.
    largest_parts: FxHashMap<BlockId, (u64, Ty, Form)>,
    /// The blocks of malloc's that typed pointers lead to.
    in_c: Vec<(Ty, BlockId)>,
    /// What an interface holds, by its first word.
    dynamic: FxHashMap<(Address, bool), Holds>,
    /// The view of a closure, by its first word.
    closures: FxHashMap<Address, Option<Ty>>,
    /// The short slices of large blocks.
    slices: Vec<(BlockId, Range<Address>)>,
    map_layout: Option<MapLayout>,
    byte: Ty,
}

impl<'w> Walk<'w> {
    pub fn new(tracing: &'w mut Tracing, go: &'w Executable<'w>, spans: &'w Spans, mut types: Types<'w>) -> Self {
        use heapstats_format::Strength::{Borrowed, Guessed, Owning};
        let (program, graph) = (tracing.program, &mut *tracing.graph);
        let found = Findings {
            plans: Plans::new(),
            views: Views::new(graph, program.keeps_values),
            states: vec![State::default(); program.blocks.len()],
            parts: BTreeMap::new(),
            stacks: FxHashMap::default(),
            of_scheduler: FxHashSet::default(),
            starts: BTreeMap::new(),
            borrowers: Vec::new(),
            borrowed: graph.label("[items]", Borrowed),
            untyped: graph.label("", Owning),
            internal: graph.label_with("", Owning, Aim::Part, None),
            guessed: graph.label("", Guessed),
        };
        Self {
            program,
            go,
            spans,
            graph,
            claimed: &mut tracing.claimed,
            found,
            into_mappings: &mut tracing.into_mappings,
            typed: Vec::new(),
            untyped: Vec::new(),
            nameless: Vec::new(),
            largest_parts: FxHashMap::default(),
            in_c: Vec::new(),
            dynamic: FxHashMap::default(),
            closures: FxHashMap::default(),
            slices: Vec::new(),
            map_layout: MapLayout::read(go, &mut types),
            byte: types.byte(),
            types,
        }
    }

    /// The plan of `ty`, for values that `path` leads to.
    pub fn plan(&mut self, ty: Ty, path: PathId) -> PlanId {
        self.found.plans.of(ty, path, &mut self.types, self.graph)
    }

    /// The view of values of `ty` in that `form`.
    #[inline]
    fn view(&mut self, ty: Ty, form: Form, is_whole: bool) -> ViewId {
        let Findings { views, plans, .. } = &mut self.found;
        let known = views.get(ty, form, is_whole);
        known.unwrap_or_else(|| views.add((ty, form, is_whole), &mut self.types, plans, self.graph))
    }

    /// The object that `address` points into. Only its own goroutine holds a stack.
    #[inline]
    pub fn object_at(&self, address: Address) -> Option<BlockId> {
        self.program.blocks.find(address).filter(|_| self.spans.at(address).is_none_or(|span| !span.is_manual()))
    }

    /// Follows all that has been reached so far.
    pub fn run(&mut self) {
        loop {
            while let Some(values) = self.typed.pop() {
                self.scan(values);
            }
            let Some(block) = self.untyped.pop() else { return };
            self.scan_untyped(block);
        }
    }

    /// Ends the walk. Also returns the blocks that Go takes for structs of C's.
    pub fn finish(mut self) -> (Findings, Vec<NativeStructs>) {
        self.run();
        self.infer_types();
        self.measure_slices();
        self.in_c.sort_unstable_by_key(|&(ty, block)| (ty.index(), block));
        self.in_c.dedup();
        let structs = self.in_c.chunk_by(|a, b| a.0 == b.0).filter_map(|alike| {
            let ty = self.types.get(alike[0].0);
            let name = ty.name.strip_prefix("C.")?.trim_start_matches("struct_").into();
            Some(NativeStructs { name, blocks: alike.iter().map(|&(_, block)| block).collect() })
        });
        let structs = structs.collect();
        (self.found, structs)
    }

    /// Follows the pointers in `values`.
    fn scan(&mut self, Values { block, plan, start, count }: Values) {
        let (size, slots) = (self.found.plans[plan].size, self.found.plans[plan].slots.len());
        let bytes = self.program.memory.bytes(start, size.saturating_mul(count)).unwrap_or_default();
        let (words, _) = bytes.as_chunks::<{ WORD as usize }>();
        for first in (0..words.len()).step_by((size / WORD).max(1) as usize) {
            for index in 0..slots {
                let slot = self.found.plans[plan].slots[index];
                let position = first + (slot.offset / WORD) as usize;
                let word =
                    |step: isize| words.get(position.wrapping_add_signed(step)).map(|it| u64::from_le_bytes(*it));
                if let Holds::Array { plan, length } = slot.holds {
                    self.typed.push(Values { block, plan, start: start + position as u64 * WORD, count: length });
                } else if let Some(reference) = self.reference(slot.holds, word)
                    && self.follow(reference).is_none()
                {
                    self.refer_to_mapping(Referrer::Block(block), slot.label, reference);
                }
            }
        }
    }

    /// Follows all pointers in `block`, unless its view has come to explain them.
    fn scan_untyped(&mut self, block: BlockId) {
        let (go, start) = (self.go, self.program.blocks.range(block).start);
        let view = self.found.views[self.found.states[block.index()].view];
        let Some(span) = self.spans.at(start).filter(|_| !view.is_whole || view.rank.1 == u64::MAX) else { return };
        if !view.is_whole && !span.names_types() {
            self.recognise(block, start);
            self.nameless.push(block);
        }
        let mut previous = start.wrapping_sub(WORD);
        self.spans.for_each_pointer(go, span, start, |address| {
            let is_after_number = std::mem::replace(&mut previous, address).wrapping_add(WORD) != address;
            if let Some(reference) = self.untyped_reference(address, is_after_number)
                && self.follow(reference).is_none()
            {
                self.refer_to_mapping(Referrer::Block(block), self.found.untyped, reference);
            }
        });
    }

    /// The reference in a pointer that `holds` something. `word` reads the words around it, by their distance.
    #[inline]
    pub fn reference(&mut self, mut holds: Holds, word: impl Fn(isize) -> Option<u64>) -> Option<Reference> {
        let address = word(0).filter(|&address| address != 0)?;
        if let Holds::Interface { has_methods } = holds {
            holds = word(-1).map_or(Holds::Untyped, |first| self.dynamic_type(first, has_methods));
        }
        let (length, capacity) = match holds {
            Holds::String => (word(1), word(1)),
            Holds::Slice(_) => (word(1), word(2)),
            _ => (None, None),
        };
        Some(Reference { address, holds, length, capacity })
    }

    /// The reference in the pointer at `address`, of which no type is known.
    ///
    /// If it `is_after_number`, that may be the address of a type: then the two are an interface.
    pub fn untyped_reference(&mut self, address: Address, is_after_number: bool) -> Option<Reference> {
        let (go, before) = (self.go, self.go.word(address.wrapping_sub(WORD), 0));
        let is_type = |address| go.descriptors.recognise(address).is_some();
        let is_interface = |address| go.descriptors.recognise(address).is_some_and(|it| it.kind() == Kind::Interface);
        let holds = match before {
            _ if !is_after_number || before == 0 => Holds::Untyped,
            _ if self.dynamic.contains_key(&(before, false)) || is_type(before) => {
                Holds::Interface { has_methods: false }
            }
            _ if is_interface(go.word(before, 0)) && is_type(go.word(before, WORD)) => {
                Holds::Interface { has_methods: true }
            }
            _ => Holds::Untyped,
        };
        self.reference(holds, |step| go.memory.word(address.wrapping_add_signed(step as i64 * WORD as i64)))
    }

    /// What the second word of an interface holds, if `first` is its first.
    #[inline]
    fn dynamic_type(&mut self, first: Address, has_methods: bool) -> Holds {
        if let Some(&known) = self.dynamic.get(&(first, has_methods)) {
            return known;
        }
        let address = if has_methods { self.go.word(first, WORD) } else { first };
        let Some(descriptor) = self.go.descriptors.at(address) else { return Holds::Untyped };
        let ty = self.types.of_descriptor(address);
        let mut holds = Holds::Pointer(ty);
        if descriptor.is_direct() {
            let plan = self.plan(ty, PathId::default());
            holds = self.found.plans.slot_at(plan, 0).map_or(Holds::Untyped, |slot| slot.holds);
        }
        self.dynamic.insert((first, has_methods), holds);
        holds
    }

    /// Records a `reference` that leads to no block, if it leads into a mapping of the program's.
    pub fn refer_to_mapping(&mut self, referrer: Referrer, label: LabelId, reference: Reference) {
        let Some(area) = self.program.regions.areas.unowned_at(reference.address) else { return };
        let field = match referrer {
            Referrer::Root(root) => Field::OfRoot(root, label),
            Referrer::Block(block) => {
                Field::OfType(self.found.views[self.found.states[block.index()].view].type_id, label)
            }
        };
        let stride = if let Holds::Slice(element) = reference.holds { self.types.get(element).size } else { 1 };
        let length = reference.capacity.unwrap_or(0).saturating_mul(stride);
        self.into_mappings.add(Pointer { referrer, field, label, address: reference.address, length }, area);
    }
}
