//! How much a value looks like one of a type.
//!
//! A score is roughly the logarithm of how much likelier the bytes are under the type than by chance: zero says
//! nothing, and each leaf adds its own. Bytes that cannot be of the type have no score.

use super::bytes::text_length;
use super::layout::{Layout, Leaf};
use crate::allocators::BlockId;
use crate::debuginfo::NumberField;
use crate::process::Address;
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::walk::{Fit, Walk};

pub type Score = f32;

/// A target that is known to have the pointer's type, and the most that one pointer can add.
pub const KNOWN_TARGET: Score = 6.0;
/// A target of just the right size, or a function where one is declared.
const FITTING_TARGET: Score = 3.0;
/// A target that has no type yet, and is like the block that points at it.
const LINK: Score = 2.0;
/// Any pointer where one is declared.
const POINTER: Score = 1.0;
/// A pointer that a tracer finds to lead to a block of the right size.
pub const FITTING_POINTER: Score = FITTING_TARGET + POINTER;
/// A string where characters are declared.
const TEXT: Score = 1.5;
/// A number that looks like those that programs have.
const USUAL_NUMBER: Score = 0.3;
/// A length that agrees with the size of its block.
const LENGTH: Score = 3.0;
/// Something that happens, but seldom.
const UNUSUAL: Score = -3.0;

/// How many bytes of an array of numbers are searched for addresses.
const MOST_NUMBERS: u64 = 512;
/// A pointer below this is a small number in disguise.
const LEAST_ADDRESS: u64 = 4096;

impl<'a> Walk<'a> {
    /// The score of `block` as a struct with this `layout`, which starts `start` bytes into it.
    pub(super) fn score_block(&mut self, layout: &Layout<'a>, block: BlockId, start: u64, look: Look) -> Option<Score> {
        let (blocks, range) = (self.program.blocks, self.program.blocks.range(block));
        let value = self
            .program
            .memory
            .bytes(range.start + start, layout.size)
            .filter(|_| start + layout.size <= range.end - range.start)?;
        let own = self.score_leaves(layout, value, range.end - range.start, look)?;
        if let Some((offset, stride)) = layout.tail {
            let is_length = |count: u64| {
                let size = count.saturating_mul(stride).saturating_add(start + offset);
                size >= layout.size + 8 && (blocks.fits(block, size) || blocks.fits(block, size.saturating_add(1)))
            };
            let integers = layout.leaves.iter().filter_map(|(at, leaf)| match leaf {
                Leaf::Integer(field) if field.bits >= 16 => field.read(value.get(*at as usize..)?),
                _ => None,
            });
            if integers.into_iter().any(is_length) {
                return Some(own + LENGTH);
            }
        }
        // A struct and its string are often allocated together.
        let behind = range.start + start + layout.size..range.end;
        let mut pointers = layout.leaves.iter().filter(|(_, leaf)| matches!(leaf, Leaf::Pointer(_)));
        let points_behind = pointers.any(|&(at, _)| {
            self.word(value, at)
                .checked_sub(behind.start)
                .is_some_and(|gap| gap < 16 && gap < behind.end - behind.start)
        });
        match () {
            () if points_behind => Some(own + FITTING_TARGET),
            () if blocks.fits(block, start + layout.size) => Some(own),
            () => layout.tail.map(|_| own + UNUSUAL),
        }
    }

    /// Whether nothing in `block` speaks against the verdict that it has this `layout` at `start`.
    pub(super) fn is_plausible(&mut self, layout: &Layout<'a>, block: BlockId, start: u64) -> bool {
        let least = if layout.tail.is_some() { 2.0 * UNUSUAL } else { UNUSUAL / 2.0 };
        self.score_block(layout, block, start, Look::NEAR).is_some_and(|score| score > least)
    }

    /// The score of the bytes of one `value`, which is no block of its own.
    pub(super) fn score_value(&mut self, layout: &Layout<'a>, value: &[u8], look: Look) -> Option<Score> {
        self.score_leaves(layout, value, layout.size, look)
    }

    /// The score of the bytes of one `value`, which is in a block that has so much `room`.
    fn score_leaves(&mut self, layout: &Layout<'a>, value: &[u8], room: u64, look: Look) -> Option<Score> {
        layout.leaves.iter().try_fold(0.0, |sum, (offset, leaf)| {
            let bytes = value.get(*offset as usize..)?;
            let score = match leaf {
                Leaf::Pointer(target) => {
                    let target = target.map(|ty| self.layout(ty));
                    let (word, blocks) = (self.word(bytes, 0), self.program.blocks);
                    let score = self.score_pointer(target.as_deref(), word, look)?;
                    // Any list links blocks of one size, so that alone does not say which list it is.
                    let is_link = |block| {
                        let is_alike = blocks.size(block) == room || target.is_some_and(|it| it.name == layout.name);
                        is_alike && !self.rank(block).has(Fit::PerhapsStart)
                    };
                    if score > LINK && blocks.find(word).is_some_and(is_link) { LINK } else { score }
                }
                Leaf::Function => match self.word(bytes, 0) {
                    0 => 0.0,
                    address => self.program.modules.at(address)?.code().contains(&address).then_some(FITTING_TARGET)?,
                },
                Leaf::Container(tracer, size) => {
                    let look = Look { depth: look.depth.min(1), ..look };
                    let fitting = tracer.fitting(self, bytes.get(..*size as usize)?, look)?;
                    (fitting as Score * FITTING_POINTER).min(KNOWN_TARGET + POINTER)
                }
                Leaf::Steps(steps) => self.fitting(steps, bytes, look)? as Score * FITTING_POINTER,
                Leaf::Integer(field) => score_integer(self, field, value, *offset)?,
                Leaf::Choice(field, values) => match field.read(bytes)? {
                    0 => 0.0,
                    number => values.contains(&number).then_some(POINTER)?,
                },
                Leaf::Double => score_real(f64::from_le_bytes(*bytes.first_chunk()?), TEXT),
                Leaf::Float => score_real(f32::from_le_bytes(*bytes.first_chunk()?).into(), TEXT / 2.0),
                Leaf::Numbers(size) => {
                    let offsets = (offset.next_multiple_of(8)..offset + size.min(&MOST_NUMBERS)).step_by(8);
                    offsets.into_iter().all(|at| !is_address(self, self.word(value, at))).then_some(0.0)?
                }
                Leaf::Bytes(size) => match text_length(bytes.get(..*size as usize)?) {
                    Some(3..) => TEXT,
                    _ => 0.0,
                },
            };
            Some(sum + score)
        })
    }

    fn score_pointer(&mut self, target: Option<&Layout<'a>>, word: u64, look: Look) -> Option<Score> {
        if word == 0 {
            return Some(0.0);
        }
        let Some((block, address)) = self.program.untagged(word) else { return score_outside_heap(self, target, word) };
        let Some(target) = target else { return Some(POINTER) };
        let range = self.program.blocks.range(block);
        if target.is_byte {
            let bytes = self.program.memory.bytes(address, range.end - address).unwrap_or_default();
            return Some(match text_length(bytes) {
                _ if self.rank(block).has(Fit::PerhapsStart) && address == range.start => UNUSUAL,
                Some(1..) => POINTER + TEXT,
                _ => POINTER,
            });
        }
        if target.is_polymorphic {
            let (class, _) = self.dynamic_class(address)?;
            return Some(if self.layout(class).name == target.name { KNOWN_TARGET } else { POINTER });
        }
        let has_tag = address - range.start < 8 && self.program.blocks.fits(block, target.size);
        if address != range.start && !has_tag {
            // It may be to a member, an element, or the end of an array.
            return (address % self.plans.alignment(target.ty).min(8) == 0).then_some(POINTER / 2.0);
        }
        // Few pointers that declare their target have a tag. More often this is a pointer to a string behind a header.
        let most = if address == range.start { KNOWN_TARGET } else { 0.0 };
        self.score_target(target, block, look).map(|score| score.min(most))
    }

    /// The score of a pointer to the start of `block`, which declares this `target`.
    fn score_target(&mut self, target: &Layout<'a>, block: BlockId, look: Look) -> Option<Score> {
        let range = self.program.blocks.range(block);
        let address = range.start;
        match self.rank(block).has(Fit::PerhapsStart).then(|| self.graph.type_name(self.type_id(block))) {
            _ if target.size > range.end - address => return None,
            Some(name) if name == target.name => return Some(KNOWN_TARGET),
            // It may be to a base or a header.
            Some(name) if !name.contains(&*target.name) => return Some(UNUSUAL),
            _ => {}
        }
        let room = range.end - address;
        let fit = match () {
            () if self.program.blocks.fits(block, target.size) => FITTING_TARGET,
            () if target.tail.is_some() || self.program.blocks.fits(block, room - room.checked_rem(target.size)?) => {
                POINTER
            }
            () => 0.0,
        };
        let Some(value) = self.program.memory.bytes(address, target.size).filter(|_| look.depth > 0) else {
            return Some(fit);
        };
        let further = self.score_value(target, value, look.further());
        Some(further.map_or(UNUSUAL, |further| (fit + further / 2.0).min(KNOWN_TARGET)))
    }
}

/// The score of a pointer that is not null, and leads to no block.
fn score_outside_heap(walk: &Walk, target: Option<&Layout>, address: Address) -> Option<Score> {
    let (program, info) = (walk.program, walk.plans.info);
    let module = program.modules.at(address);
    let is_number = module.is_none() && program.memory.bytes_from(address).is_empty();
    match target {
        // Programs keep numbers in a `void *` too.
        None if is_number => Some(-POINTER / 2.0),
        _ if is_number => (address < LEAST_ADDRESS || address == u64::MAX).then_some(UNUSUAL),
        // It may dangle, or be to a stack.
        _ if module.is_none() => Some(0.0),
        None => Some(POINTER),
        Some(target) if target.is_byte => {
            Some(POINTER + text_length(program.memory.bytes_from(address)).map_or(0.0, |_| TEXT))
        }
        Some(target) => {
            let mut types = info.index.statics_at(address).filter_map(|variable| info.entry(variable)?.type_die);
            Some(match types.next().and_then(|die| info.record_name(die)) {
                None => POINTER,
                Some(found) if found == target.record_name => KNOWN_TARGET,
                Some(_) => UNUSUAL,
            })
        }
    }
}

/// Whether `word` points into a block or a module. Below 4 GiB, where some heaps are, a number too often does by chance.
fn is_address(walk: &Walk, word: u64) -> bool {
    word >> 32 != 0 && (walk.program.blocks.find(word).is_some() || walk.program.modules.id_at(word).is_some())
}

/// The score of the integer `field` of the record at `offset` in `value`.
fn score_integer(walk: &Walk, field: &NumberField, value: &[u8], offset: u64) -> Option<Score> {
    let number = field.read(value.get(offset as usize..)?)?;
    let word = walk.word(value, (offset + field.first_bit / 8) / 8 * 8);
    let magnitude = number.min(number.wrapping_neg() & u64::MAX >> (64 - field.bits));
    Some(match number {
        0 => 0.0,
        _ if is_address(walk, word) => (field.bits >= 47).then_some(UNUSUAL)?,
        _ if field.bits < 32 => 0.0,
        _ if magnitude >> (field.bits * 3 / 4) == 0 => USUAL_NUMBER,
        _ => -USUAL_NUMBER,
    })
}

/// The score of a real `number`. Most patterns of bits are absurdly large or small ones.
fn score_real(number: f64, if_usual: Score) -> Score {
    match number.abs() {
        0.0 => 0.0,
        1e-12..1e18 => if_usual,
        _ => UNUSUAL,
    }
}
