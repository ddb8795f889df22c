//! A shared string or buffer with the bounds of a part of it in the fields beside it: a slice that has no pointer of its own.

use super::{Tracer, boxed, pointer, shared_ptr};
use crate::debuginfo::{Entry, Member};
use crate::process::Address;
use crate::runtimes::dwarf::plan::field_words::{self, Meaning};
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::walk::{Site, Walk, number};

/// A number beside the owner: its distance from it, and its width.
type Sibling = (i64, u64);

struct Window {
    /// The tracer of the `Arc`, `Rc` or `shared_ptr`.
    owner: Box<dyn Tracer>,
    /// Where in the owner its pointer is.
    pointer: u64,
    bytes: Bytes,
    start: Sibling,
    bound: Bound,
}

/// Where the bytes are, by their distance from what the owner points at.
enum Bytes {
    At(u64),
    BehindPointerAt(u64),
}

enum Bound {
    End(Sibling),
    Length(Sibling),
}

/// The tracer of `member`, if it shares bytes and its `siblings` are only the bounds of a part of them.
pub fn window_among(plans: &mut Plans, member: &Member, siblings: &[Member]) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    // With more fields it may be a reader, whose position in a buffer says nothing of how much is in use.
    let (start, bound) = bounds(plans, member, Some(siblings).filter(|siblings| siblings.len() <= 3)?)?;
    let entry = info.resolve(member.type_die)?;
    let target = info.parameters(&entry).first().and_then(|&die| info.resolve(die));
    let is_bytes = |record: &Entry| info.parameters(record).first().is_some_and(|&die| info.size_of(die) == Some(1));
    let counts = 2 * plans.word_size();
    let (owner, pointer, bytes) = match entry.base_name() {
        "shared_ptr" => {
            target.filter(|target| {
                target.name.starts_with("basic_string<char,") || target.base_name() == "vector" && is_bytes(target)
            })?;
            (
                shared_ptr::recognise(plans, &entry, true)?,
                info.field(&entry, &["_M_ptr"])?.offset,
                Bytes::BehindPointerAt(0),
            )
        }
        "Arc" | "Rc" => {
            let (_, argument) = entry.name.split_once('<')?;
            let bytes = match target {
                _ if ["str", "[u8]"].contains(&argument.split([',', '>']).next()?) => Bytes::At(counts),
                Some(text) if text.name == "String" => {
                    Bytes::BehindPointerAt(counts + info.field(&text, &["vec", "buf", "ptr"])?.offset)
                }
                Some(vector) if vector.base_name() == "Vec" && is_bytes(&vector) => {
                    Bytes::BehindPointerAt(counts + info.field(&vector, &["buf", "ptr"])?.offset)
                }
                _ => return None,
            };
            (pointer::reference_counted(plans, &entry, true)?, info.field(&entry, &["ptr", "pointer"])?.offset, bytes)
        }
        _ => return None,
    };
    boxed(Window { owner, pointer, bytes, start, bound })
}

/// The start and the other bound among the `siblings` of `member`: two numbers, or a `Range`.
fn bounds(plans: &Plans, member: &Member, siblings: &[Member]) -> Option<(Sibling, Bound)> {
    let info = plans.info;
    let is_range = |sibling: &&Member| info.resolve(sibling.type_die).is_some_and(|entry| entry.base_name() == "Range");
    let (base, fields) = match siblings.iter().find(is_range) {
        Some(range) => (range.offset, info.members(&info.resolve(range.type_die)?)),
        None => (0, siblings.to_vec()),
    };
    let called = |meanings: &[Meaning]| {
        let field = fields.iter().find(|field| field_words::rank(field.name, meanings).is_some())?;
        info.resolve(field.type_die).filter(|entry| entry.tag == gimli::DW_TAG_base_type)?;
        Some((
            (base.wrapping_add(field.offset).wrapping_sub(member.offset)) as i64,
            info.size_of(field.type_die)?.min(8),
        ))
    };
    Some((
        called(&[Meaning::Start])?,
        called(&[Meaning::End])
            .map(Bound::End)
            .or_else(|| called(&[Meaning::Length, Meaning::Size]).map(Bound::Length))?,
    ))
}

impl Window {
    /// The address and the length of the part, for the owner at `offset` in `outer`.
    fn part(&self, walk: &Walk, outer: &[u8], offset: u64) -> Option<(Address, u64)> {
        let read = |(distance, width): Sibling| number(outer, (offset.wrapping_add_signed(distance), width));
        let target = walk.word(outer, offset + self.pointer);
        let first_byte = match self.bytes {
            Bytes::At(distance) => target.checked_add(distance)?,
            Bytes::BehindPointerAt(distance) => walk.program.memory.word(target.checked_add(distance)?)?,
        };
        let length = match self.bound {
            Bound::End(end) => read(end).checked_sub(read(self.start))?,
            Bound::Length(length) => read(length),
        };
        let address = first_byte.checked_add(read(self.start))?;
        (walk.program.blocks.find(address) == walk.program.blocks.find(first_byte)).then_some((address, length))
    }
}

impl Tracer for Window {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let makes_sense = self.owner.follow(walk, outer, step, site);
        if let Some((address, length)) = self.part(walk, outer, step.offset).filter(|_| makes_sense)
            && let Some(buffer) = walk.program.blocks.find(address)
        {
            walk.note_slice(site, buffer, address, length);
        }
        makes_sense
    }

    fn fitting(&self, walk: &mut Walk, value: &[u8], look: Look) -> Option<u32> {
        self.owner.fitting(walk, value, look)
    }

    fn pointee(&self) -> Option<Ty> {
        self.owner.pointee()
    }
}
