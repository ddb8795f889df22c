//! The live pointers in memory that is no object, and how typed variables come to hold them.

use super::super::plans::{Holds, PathId, PlanId, Slot};
use super::super::walk::{Reference, Walk};
use crate::allocators::BlockId;
use crate::golang::WORD;
use crate::process::Address;
use heapstats_format::LabelId;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

/// A label names no more values outside the heap that lead to each other, as those of a long list would.
const LONGEST_CHAIN: u32 = 4;

/// The addresses of the live pointers that no variable has taken yet.
#[derive(Default)]
pub struct Words(pub BTreeSet<Address>);

/// A pointer that a variable has taken.
#[derive(Clone, Copy)]
pub struct Taken {
    pub reference: Reference,
    /// The object that it leads to. Without one it leads to a constant, a variable or a mapping.
    pub target: Option<BlockId>,
    pub label: LabelId,
    path: PathId,
}

impl Words {
    /// Whether any of the words is in `range`.
    pub fn any_in(&self, range: Range<Address>) -> bool {
        !range.is_empty() && self.0.range(range).next().is_some()
    }

    /// Takes the pointers of a value of `plan`, and follows them. `locate` gives the address of the word at an offset.
    pub fn take(&mut self, walk: &mut Walk, plan: PlanId, locate: &dyn Fn(u64) -> Option<Address>) -> Vec<Taken> {
        let mut taken = Vec::new();
        self.take_at(walk, (plan, 0), locate, &mut taken);
        taken
    }

    fn take_at(
        &mut self,
        walk: &mut Walk,
        (plan, start): (PlanId, u64),
        locate: &dyn Fn(u64) -> Option<Address>,
        taken: &mut Vec<Taken>,
    ) {
        for index in 0..walk.found.plans[plan].slots.len() {
            let Slot { offset, holds, path, label } = walk.found.plans[plan].slots[index];
            let Some(address) = locate(start + offset) else { continue };
            if let Holds::Array { plan, length } = holds {
                let stride = walk.found.plans[plan].size;
                let words = self.0.range(address..address.saturating_add(length * stride));
                let elements = BTreeSet::from_iter(words.map(|word| (word - address) / stride));
                elements
                    .into_iter()
                    .for_each(|it| self.take_at(walk, (plan, start + offset + it * stride), locate, taken));
            } else if self.0.remove(&address) {
                let memory = walk.program.memory;
                let word =
                    |step: isize| memory.word(locate((start + offset).checked_add_signed(step as i64 * WORD as i64)?)?);
                let reference = walk.reference(holds, word);
                taken.extend(reference.map(|it| Taken { reference: it, target: walk.follow(it), label, path }));
            }
        }
    }

    /// Also takes the values among these words that the `taken` pointers lead to: static data, or objects on a stack.
    pub fn take_behind(&mut self, walk: &mut Walk, taken: &mut Vec<Taken>) {
        let mut pending = VecDeque::from_iter(taken.iter().filter(|it| it.target.is_none()).map(|&it| (it, 0)));
        while let Some((pointer, chain)) = pending.pop_front() {
            let path = if chain < LONGEST_CHAIN { pointer.path } else { PathId::default() };
            let more = self.take_value(walk, Taken { path, ..pointer });
            pending.extend(more.iter().filter(|it| it.target.is_none()).map(|&it| (it, chain + 1)));
            taken.extend(more);
        }
    }

    /// Takes the value that `pointer` leads to, which is no object.
    fn take_value(&mut self, walk: &mut Walk, pointer: Taken) -> Vec<Taken> {
        let Reference { address, holds, length, capacity } = pointer.reference;
        let (ty, count) = match holds {
            Holds::Pointer(ty) => (ty, 1),
            Holds::Slice(element) => (element, capacity.or(length).unwrap_or(1)),
            Holds::Map(ty) if self.any_in(address..address.saturating_add(walk.map_size())) => {
                let group = walk.follow_map(address, ty).map(|reference| Taken { reference, ..pointer });
                let mut taken = self.take_untyped(walk, address..address + walk.map_size());
                taken.retain(|it| it.target.is_some());
                taken.iter_mut().for_each(|it| it.label = pointer.label);
                return taken.into_iter().chain(group).collect();
            }
            _ => return Vec::new(),
        };
        let stride = walk.types.get(ty).size;
        let range = address..address.saturating_add(stride.saturating_mul(count));
        if !self.any_in(range.clone()) {
            return Vec::new();
        }
        let is_slice = matches!(holds, Holds::Slice(_));
        let path = if is_slice { walk.found.plans.elements(pointer.path, "[items]") } else { pointer.path };
        let (plan, mut taken) = (walk.plan(ty, path), Vec::new());
        for element in BTreeSet::from_iter(self.0.range(range).map(|word| (word - address) / stride)) {
            self.take_at(walk, (plan, element * stride), &|offset| address.checked_add(offset), &mut taken);
        }
        taken
    }

    /// Takes the words that are left in `range`, and follows them without a type.
    pub fn take_untyped(&mut self, walk: &mut Walk, range: Range<Address>) -> Vec<Taken> {
        let addresses = Vec::from_iter(self.0.range(range).copied());
        let take = |address: &Address| {
            let reference = walk.untyped_reference(*address, !self.0.contains(&address.wrapping_sub(WORD)))?;
            Some(Taken {
                reference,
                target: walk.follow(reference),
                label: walk.found.untyped,
                path: PathId::default(),
            })
        };
        let taken = addresses.iter().filter_map(take).collect();
        addresses.iter().for_each(|address| _ = self.0.remove(address));
        taken
    }
}
