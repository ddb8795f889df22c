//! The fields of Protocol Buffers' messages, which keep their strings and their repeated values behind a `void *`.

use super::pointer::Pointer;
use super::{Tracer, boxed};
use crate::debuginfo::{Die, Entry};
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::walk::{Job, Site, Walk, number};

/// The bits of a string's pointer that say who owns it.
const STRING_TAGS: u64 = 3;

/// `ArenaStringPtr`: a tagged pointer to a `std::string`.
struct Text(Ty);

/// `RepeatedField` and `RepeatedPtrField`. Their storage has a header of one word, and then the elements.
struct Repeated {
    pointer: u64,
    /// The offsets of the length and the capacity, each of 4 bytes.
    length: u64,
    capacity: u64,
    /// The type that the elements point to. Without one they are numbers, and the pointer is past the header.
    pointee: Option<Ty>,
    stride: u64,
}

/// The type that the `Get` method of `record` gives a reference to. It is described even where the library's types are not.
fn gotten(plans: &Plans, record: &Entry) -> Option<Die> {
    let methods = plans.info.children(record.die, &[gimli::DW_TAG_subprogram]);
    plans.info.pointee(methods.iter().find(|method| method.name == "Get")?.type_die?)
}

/// `ArenaStringPtr`.
pub fn string(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let string = gotten(plans, record).filter(|_| record.size == Some(plans.word_size()))?;
    boxed(Text(plans.ty(string)))
}

/// `RepeatedField` and `RepeatedPtrField`.
pub fn repeated(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let (info, element) = (plans.info, gotten(plans, record)?);
    let offset = |name| Some(info.field(record, &[name])?.offset);
    let pointee = (record.base_name() == "RepeatedPtrField").then(|| plans.ty(element));
    boxed(Repeated {
        pointer: offset(if pointee.is_some() { "rep_" } else { "arena_or_elements_" })?,
        length: offset("current_size_")?,
        capacity: offset("total_size_")?,
        stride: if pointee.is_some() { plans.word_size() } else { info.size_of(element).filter(|&size| size <= 8)? },
        pointee,
    })
}

impl Tracer for Text {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let address = walk.word(outer, step.offset) & !STRING_TAGS;
        Pointer::owning(Some(self.0)).follow_from(walk, &address.to_le_bytes(), step.shown_as, None, site)
    }
}

impl Tracer for Repeated {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let [length, capacity] = [self.length, self.capacity].map(|offset| number(outer, (step.offset + offset, 4)));
        let (address, header) = (walk.word(outer, step.offset + self.pointer), walk.word_size());
        let start = if self.pointee.is_some() { address } else { address.wrapping_sub(header) };
        if capacity == 0 || length > capacity {
            return capacity == 0;
        }
        let block = walk.storage_at(start, capacity.saturating_mul(self.stride).saturating_add(header));
        block.is_some_and(|block| walk.hold(site, self, block, step.shown_as, [length, capacity, 0, 0]))
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let [length, capacity, ..] = job.words;
        let Some((bytes, site)) = walk.enter_part(job, job.block) else { return };
        walk.record_fill(job.block, length, capacity);
        // Elements that have been cleared are kept beyond the length, and the header counts them.
        let allocated = self.pointee.map_or(0, |_| number(bytes, (0, 4)).min(capacity));
        for element in bytes.chunks_exact(self.stride as usize).skip(1).take(allocated as usize) {
            Pointer::owning(self.pointee).follow_from(
                walk,
                element,
                job.shown_as,
                None,
                Site { path: Path::ITEMS, ..site },
            );
        }
    }
}
