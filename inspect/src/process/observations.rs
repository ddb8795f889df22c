//! What was seen of a program while it ran, which a snapshot of it then names and joins to objects.

use super::Address;
use heapstats_format::facts::Addition;
use std::ops::Range;

/// One call in an interpreter: the address of its code object, and the frame's word for its instruction.
pub type InterpretedCall = (Address, u64);

/// The calls that were in progress at one moment, innermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallStack {
    /// An address inside each call of machine code. They end where an interpreter made the call.
    pub native: Vec<Address>,
    /// The calls of that interpreter.
    pub interpreted: Vec<InterpretedCall>,
}

/// A write to new memory, which stands for the allocation of the object that it has filled.
#[derive(Clone, Debug)]
pub struct Touch {
    /// The address that was written to.
    pub address: Address,
    /// The bytes around it that have not changed since, as far as the [`Touch::WINDOW`] goes.
    pub unchanged: Range<Address>,
    /// The position in [`Observations::stacks`].
    pub stack: u32,
}

impl Touch {
    /// How many bytes before the address are compared, and how many from it on.
    pub const WINDOW: [u64; 2] = [4032, 64];

    /// Whether the write was to the object that is at `range` now, and not to an earlier one in its place.
    pub(crate) fn has_filled(&self, range: &Range<Address>) -> bool {
        let [before, after] = Self::WINDOW;
        self.unchanged.start <= range.start.max(self.address.saturating_sub(before))
            && self.unchanged.end >= range.end.min(self.address.saturating_add(after))
    }
}

/// All that was seen of one process.
#[derive(Clone, Debug, Default)]
pub struct Observations {
    /// The stacks of the touches and the additions.
    pub stacks: Vec<CallStack>,
    /// A sample of the writes to new memory.
    pub touches: Vec<Touch>,
    /// The bytes that the process has grown by while those were sampled.
    pub grown_bytes: u64,
    /// The writes that have added to containers. Each has the position of its stack in `stacks`.
    pub additions: Vec<Addition>,
}
