//! A variable's bytes, from its location expression.

use super::{DebugInfo, Die, Reader};
use crate::process::unwind::Frame;
use crate::process::{Address, Memory, Width};
use gimli::{EvaluationResult as Needs, Location, Value, constants::*};
use std::borrow::Cow;
use std::ops::Range;

/// What a word reads as if the optimiser has dropped it.
pub const UNKNOWN: u64 = u64::MAX;
/// No variable that is assembled from pieces is larger.
const LARGEST_IN_PIECES: u64 = 1 << 20;

/// What an expression may ask about.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub memory: &'a Memory,
    pub frame: Option<&'a Frame>,
    pub frame_base: Option<Address>,
    /// The start of this thread's thread-locals in the variable's module.
    pub tls: Option<Address>,
}

/// The value of a variable.
pub struct Variable<'a> {
    pub bytes: Cow<'a, [u8]>,
    /// The memory that the bytes came from. A piece in a register has none.
    pub ranges: Vec<Range<Address>>,
}

impl<'a> DebugInfo<'a> {
    /// Reads the variable at `die`, which has `size` bytes. A piece that cannot be known reads as [`UNKNOWN`].
    pub fn read_variable<'m>(&self, die: Die, size: u64, context: Context<'m>) -> Option<Variable<'m>> {
        let pieces = self.evaluate(die, DW_AT_location, context)?;
        if let [gimli::Piece { size_in_bits: None, location: Location::Address { address }, .. }] = pieces[..] {
            return Some(Variable {
                bytes: context.memory.bytes(address, size)?.into(),
                ranges: std::iter::once(address..address + size).collect(),
            });
        }
        let (mut bytes, mut ranges, mut next) =
            (vec![UNKNOWN as u8; size.min(LARGEST_IN_PIECES) as usize], Vec::new(), 0u64);
        for piece in pieces {
            let length = piece.size_in_bits.map_or(size, |bits| bits / 8);
            let mut word = [0; 16];
            let mut held = |low: u64, high: u64| word = (u128::from(high) << 64 | u128::from(low)).to_le_bytes();
            let source = match piece.location {
                Location::Address { address } => {
                    context.memory.bytes(address, length).inspect(|_| ranges.push(address..address + length))
                }
                Location::Register { register } => context
                    .frame
                    .and_then(|frame| frame.wide_register(register.0))
                    .map(|[low, high]| held(low, high))
                    .map(|()| &word[..]),
                Location::Value { value } => {
                    value.to_u64(u64::MAX).ok().map(|value| held(value, UNKNOWN)).map(|()| &word[..])
                }
                Location::Bytes { value } => Some(value.slice()),
                _ => None,
            };
            let room = bytes.get_mut((next / 8) as usize..).filter(|_| next % 8 == 0).unwrap_or_default();
            room.iter_mut()
                .zip(source.unwrap_or_default())
                .take(length as usize)
                .for_each(|(slot, &byte)| *slot = byte);
            next = next.saturating_add(piece.size_in_bits.unwrap_or(0));
        }
        Some(Variable { bytes: bytes.into(), ranges })
    }

    /// The address that the locals of `function` count from, in the frame of `context`.
    pub fn frame_base(&self, function: Die, context: Context) -> Option<Address> {
        // WebAssembly keeps it in a local, which nobody can read. It is the bottom of the frame.
        if self.width == Width::Narrow {
            return Some(context.frame?.stack.start);
        }
        match self.evaluate(function, DW_AT_frame_base, context)?.first()?.location {
            Location::Address { address } => Some(address),
            Location::Register { register } => context.frame?.register(register.0),
            _ => None,
        }
    }

    /// The pieces of the location that `attribute` of `die` gives.
    fn evaluate(&self, die: Die, attribute: DwAt, context: Context) -> Option<Vec<gimli::Piece<Reader<'a>>>> {
        let (unit, bias) = (self.unit(die)?, self.units[die.unit as usize].bias);
        let value = unit.entry(gimli::UnitOffset(die.offset as usize)).ok()?.attr_value(attribute).ok()??;
        let expression = value.exprloc_value().or_else(|| {
            let (mut list, pc) = (unit.attr_locations(value).ok()??, context.frame?.pc.wrapping_sub(bias));
            std::iter::from_fn(|| list.next().ok()?)
                .find(|entry| (entry.range.begin..entry.range.end).contains(&pc))
                .map(|entry| entry.data)
        })?;
        let mut evaluation = expression.evaluation(unit.encoding());
        evaluation.set_max_iterations(10_000);
        let mut state = evaluation.evaluate();
        // What cannot be known spoils only its own piece.
        let known = |value: Option<u64>| Value::Generic(value.unwrap_or(UNKNOWN));
        loop {
            state = match state.ok()? {
                Needs::Complete => return Some(evaluation.result()),
                Needs::RequiresMemory { address, size, .. } => {
                    let word = context
                        .memory
                        .word(address)
                        .map(|word| word & u64::MAX >> (64 - 8 * u32::from(size.clamp(1, 8))));
                    evaluation.resume_with_memory(known(word))
                }
                Needs::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(known(context.frame?.register(register.0)))
                }
                Needs::RequiresEntryValue(_) => evaluation.resume_with_entry_value(known(None)),
                Needs::RequiresFrameBase => evaluation.resume_with_frame_base(context.frame_base?),
                Needs::RequiresCallFrameCfa => evaluation.resume_with_call_frame_cfa(context.frame?.stack.end),
                // Some compilers give the offset as an address, which has then been relocated.
                Needs::RequiresTls(offset) => {
                    evaluation.resume_with_tls(context.tls?.wrapping_add(offset.checked_sub(bias).unwrap_or(offset)))
                }
                Needs::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(bias))
                }
                Needs::RequiresIndexedAddress { index, relocate } => {
                    evaluation.resume_with_indexed_address(unit.address(index).ok()?.wrapping_add(if relocate {
                        bias
                    } else {
                        0
                    }))
                }
                Needs::RequiresBaseType(_) => evaluation.resume_with_base_type(gimli::ValueType::Generic),
                _ => return None,
            };
        }
    }
}
