//! What a Go program records about itself for its own runtime. Stripping removes none of it.
//!
//! The `build` info gives the version and the user's packages. The `module_data` leads to the `functions` and to the
//! `descriptors` of types. Those describe the runtime's own structures too, which gives the `layout` by which its
//! `spans` and `goroutines` are read. So no offset in those structures is written down for any release.
//! `records` finds the memory that the runtime keeps for itself.

mod build;
mod descriptors;
mod functions;
mod goroutines;
mod layout;
mod module_data;
mod names;
mod records;
mod spans;

pub use build::Build;
pub use descriptors::{Descriptor, Descriptors, Kind, Number};
pub use functions::{Bitmap, Function, StackObject};
pub use goroutines::{Goroutine, Status};
pub use layout::Layout;
pub use module_data::ModuleData;
pub use names::{function_name, package_of, receiver_of, short_name};
pub use spans::{Span, Spans, rounding};

use crate::process::{Address, Memory, ModuleId, Process};

/// The size of a pointer.
pub const WORD: u64 = 8;

/// The Go runtime of a process.
pub struct Executable<'a> {
    pub memory: &'a Memory,
    /// The executable or the shared library that has the runtime.
    pub home: ModuleId,
    pub build: Build,
    /// The runtime's own first, and then those of plugins.
    pub modules: Vec<ModuleData>,
    pub descriptors: Descriptors<'a>,
    pub layout: Layout,
}

impl<'a> Executable<'a> {
    /// Finds the runtime in `process`, or says why there is none that can be read.
    pub fn find(process: &'a Process) -> Result<Self, &'static str> {
        let mut found = Err("no module was built by Go");
        for (home, module) in process.modules.with_ids() {
            if let Some(build) = Build::read(module).filter(|_| found.is_err()) {
                found = Self::read(process, home, build);
            }
        }
        found
    }

    fn read(process: &'a Process, home: ModuleId, build: Build) -> Result<Self, &'static str> {
        if !build.has_allocation_headers() {
            return Err("it is older than Go 1.22");
        }
        let memory = &process.memory;
        let (modules, descriptors) =
            module_data::find(memory, &process.modules[home]).ok_or("its module data was not found")?;
        let layout = Layout::read(&descriptors).ok_or("its runtime's structures are not understood")?;
        Ok(Self { memory, home, build, modules, descriptors, layout })
    }

    /// The function whose code is at `pc`.
    pub fn function_at(&self, pc: Address) -> Option<Function<'_>> {
        self.modules.iter().find_map(|module| Function::at(self.memory, module, pc))
    }

    /// The word at `offset` in the structure at `address`, or zero where nothing can be read.
    #[inline]
    pub fn word(&self, address: Address, offset: u64) -> u64 {
        number::<8>(self.memory, address.wrapping_add(offset))
    }

    /// The same for a number of `SIZE` bytes.
    #[inline]
    pub fn number<const SIZE: usize>(&self, address: Address, offset: u64) -> u64 {
        number::<SIZE>(self.memory, address.wrapping_add(offset))
    }
}

/// The unsigned number of `SIZE` bytes at `address`, or zero where nothing can be read.
#[inline]
fn number<const SIZE: usize>(memory: &Memory, address: Address) -> u64 {
    let mut bytes = [0; 8];
    if let Some(found) = memory.bytes_from(address).first_chunk::<SIZE>() {
        bytes[..SIZE].copy_from_slice(found);
    }
    u64::from_le_bytes(bytes)
}

/// Takes a number in LEB128 from the start of `bytes`.
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut reader = gimli::EndianSlice::new(bytes, gimli::LittleEndian);
    let number = gimli::leb128::read::unsigned(&mut reader).ok()?;
    *bytes = reader.slice();
    Some(number)
}

/// Takes a text that follows its length from the start of `bytes`.
fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_varint(bytes)?;
    bytes.split_off(..usize::try_from(length).ok()?)
}
