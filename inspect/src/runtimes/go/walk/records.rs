//! Maps and channels. A value of either points at a record of the runtime's, which leads to the storage.

use super::super::plans::Holds;
use super::super::types::{Shape, Ty, Types};
use super::super::views::Form;
use super::claim::Target;
use super::{Reference, Walk};
use crate::golang::{Executable, WORD};
use crate::process::Address;

/// The entries in one group of a map.
const GROUP: u64 = 8;

/// Where the fields of a map's records are.
#[derive(Clone, Copy)]
pub enum MapLayout {
    /// Up to Go 1.23, a map has one array of buckets, and for a while after it has grown also the one before.
    Buckets { size: u64, length: u64, arrays: [u64; 2], extra: u64 },
    /// Then it has one group, or a directory of tables that each have an array of groups.
    Tables { size: u64, length: u64, directory: u64, tables: u64, table_length: u64, groups: u64 },
}

impl MapLayout {
    /// The layout that the program's descriptors or its debug info give.
    pub fn read(go: &Executable, types: &mut Types) -> Option<Self> {
        let offset = |name, field| go.descriptors.offset(name, field);
        if let Some(record) = go.descriptors.named("maps.Map") {
            return Some(Self::Tables {
                size: record.size,
                length: offset("maps.Map", "used")?,
                directory: offset("maps.Map", "dirPtr")?,
                tables: offset("maps.Map", "dirLen")?,
                table_length: offset("maps.table", "used")?,
                groups: offset("maps.table", "groups.data")?,
            });
        }
        let record = types.named("runtime.hmap")?;
        let offset = |field| offset("runtime.hmap", field);
        let arrays = [offset("buckets")?, offset("oldbuckets")?];
        Some(Self::Buckets { size: types.get(record).size, length: offset("count")?, arrays, extra: offset("extra")? })
    }

    /// The size of a map's record.
    pub fn size(self) -> u64 {
        let (Self::Buckets { size, .. } | Self::Tables { size, .. }) = self;
        size
    }
}

impl Walk<'_> {
    /// The size of a map's record.
    pub fn map_size(&self) -> u64 {
        self.map_layout.map_or(0, MapLayout::size)
    }

    /// Gives `target` the view of a record or an index of `ty`. Returns whether it is the first that it gets.
    fn see_as_runtime_s(&mut self, target: Target, ty: Ty, form: Form) -> bool {
        let view = self.view(ty, form, true);
        let is_new = self.improve(target.block, view);
        self.untyped.extend(is_new.then_some(target.block));
        is_new
    }

    /// Records that `target` is the record of a map of type `ty`.
    pub(super) fn claim_map(&mut self, target: Target, ty: Ty) {
        if !target.fits(self.map_size()) || !target.span.has_pointers {
            self.reach(target);
        } else if self.see_as_runtime_s(target, ty, Form::Record) {
            self.follow_map(target.start, ty);
        }
    }

    /// Follows the map of type `ty` whose record is at `record`. Returns the groups that are not in the heap.
    pub fn follow_map(&mut self, record: Address, ty: Ty) -> Option<Reference> {
        let (go, &Shape::Map(group)) = (self.go, &self.types.get(ty).shape) else { return None };
        let first = match self.map_layout? {
            MapLayout::Buckets { length, arrays: [new, old], extra, .. } => {
                self.follow_groups(go.word(record, old), group, None);
                self.follow_overflow_lists(go.word(record, extra), (ty, group), 3);
                (go.word(record, new), go.word(record, length))
            }
            MapLayout::Tables { length, directory, tables, .. } if go.word(record, tables) == 0 => {
                (go.word(record, directory), go.word(record, length))
            }
            MapLayout::Tables { directory, tables, table_length, groups, .. } => {
                let directory = self.target(go.word(record, directory))?;
                self.see_as_runtime_s(directory, ty, Form::Index);
                for entry in
                    (directory.start..directory.end).step_by(WORD as usize).take(go.word(record, tables) as usize)
                {
                    if let Some(table) = self.target(go.word(entry, 0))
                        && self.see_as_runtime_s(table, ty, Form::Index)
                    {
                        self.follow_groups(
                            go.word(table.start, groups),
                            group,
                            Some(go.number::<2>(table.start, table_length)),
                        );
                    }
                }
                return None;
            }
        };
        self.follow_groups(first.0, group, Some(first.1))
            .is_none()
            .then(|| Reference::new(first.0, Holds::Pointer(group)))
    }

    /// Follows the array of `group`s at `address`, which has so many `entries`.
    fn follow_groups(&mut self, address: Address, group: Ty, entries: Option<u64>) -> Option<()> {
        let target = self.target(address)?;
        self.follow(Reference::new(address, Holds::Storage(group)));
        let size = target.end - target.start;
        let slots = size / self.types.get(group).size.max(1) * GROUP;
        // A map that has only grown is at least two fifths full. Any emptier one would be smaller if it were copied.
        if let Some(entries) = entries.filter(|&entries| entries < slots * 2 / 5) {
            self.found.states[target.block.index()].used.add(size * entries / slots, true);
        }
        Some(())
    }

    /// Follows the record at `address` that keeps the overflow buckets of a map without pointers alive.
    ///
    /// It has pointers to slices of pointers, which make so many `levels` of blocks above the buckets.
    fn follow_overflow_lists(&mut self, address: Address, (ty, group): (Ty, Ty), levels: u32) {
        let Some(target) = self.target(address) else { return };
        if levels == 0 {
            self.follow(Reference::new(address, Holds::Storage(group)));
        } else if self.see_as_runtime_s(target, ty, Form::Index) {
            let go = self.go;
            self.spans.for_each_pointer(go, target.span, target.slot, |at| {
                // The record's third pointer leads to a spare bucket in the map's own array.
                if levels < 3 || at < target.start + 2 * WORD {
                    self.follow_overflow_lists(go.word(at, 0), (ty, group), levels - 1);
                }
            });
        }
    }

    /// Records that `target` is the record of a channel. Elements without pointers are in the same block.
    pub(super) fn claim_channel(&mut self, target: Target) {
        let (go, layout) = (self.go, self.go.layout.channel);
        if target.end - target.start < go.layout.channel_size
            || go.descriptors.at(go.word(target.start, layout.element)).is_none()
        {
            return self.reach(target);
        }
        let element = self.types.of_descriptor(go.word(target.start, layout.element));
        let ty = self.types.channel_of(element);
        if !self.see_as_runtime_s(target, ty, Form::Record) {
            return;
        }
        let Some(buffer) = self.target(go.word(target.start, layout.buffer)) else { return };
        let [length, capacity] = [layout.length, layout.capacity].map(|offset| go.word(target.start, offset));
        let mut used = length.saturating_mul(self.types.get(element).size);
        if buffer.block == target.block {
            used = used.saturating_add(go.layout.channel_size);
        } else {
            self.claim(buffer, buffer.start, (element, Form::Buffer), Some(capacity));
        }
        self.found.states[buffer.block.index()].used.add(used, length < capacity);
    }
}
