//! The stacks that allocated some of the objects.

use crate::ObjectId;

/// The most locations in a stack, and the most frames at a location.
pub const MAX_FRAMES: usize = 256;

/// A sample of the objects, in which the chance of each went with its size, and the stacks that allocated them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sampling {
    /// The names of functions and files.
    pub names: Vec<String>,
    /// The calls that are in the stacks.
    pub locations: Vec<Location>,
    /// Each stack, innermost first, as positions in `locations`.
    pub stacks: Vec<Vec<u32>>,
    /// The sampled objects.
    pub samples: Vec<Sample>,
}

/// One call in the program's code.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The position in [`Facts::modules`](super::Facts::modules). Generated code has none, nor has an unloaded library's.
    pub module: Option<u32>,
    /// An address inside the call, as the module's file has it. Without a module, it is the address in the process.
    pub address: u64,
    /// Whether the module is a library that is installed with the system.
    pub is_in_library: bool,
    /// The functions at the address: those that were inlined, innermost first, and last the one that has a symbol.
    /// It is empty if nothing names the address.
    pub frames: Vec<SourceFrame>,
}

impl Location {
    /// A location that has no frames yet.
    pub fn new(module: Option<u32>, address: u64, is_in_library: bool) -> Self {
        Self { module, address, is_in_library, frames: Vec::new() }
    }
}

/// A place in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFrame {
    /// The position of the function's name in [`Sampling::names`]. The name is empty if it is unknown.
    pub function: u32,
    /// The same for the path of the file.
    pub file: u32,
    /// The line, from 1, or 0 if it is unknown.
    pub line: u32,
    /// Whether the file is a library's, and not the user's.
    pub is_library: bool,
}

impl SourceFrame {
    /// A frame with the given function, file and line.
    pub fn new(function: u32, file: u32, line: u32, is_library: bool) -> Self {
        Self { function, file, line, is_library }
    }
}

/// One object whose allocation stack is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// The object.
    pub object: ObjectId,
    /// The position in [`Sampling::stacks`].
    pub stack: u32,
    /// The bytes that the sample stands for: the object's, divided by the chance that it was picked.
    pub bytes: u64,
}

impl Sample {
    /// A sample of `object`, which `stack` allocated, that stands for so many `bytes`.
    pub fn new(object: ObjectId, stack: u32, bytes: u64) -> Self {
        Self { object, stack, bytes }
    }
}
