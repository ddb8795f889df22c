//! Finds CPython in a process, and tells its version.

use super::layout::Layout;
use super::lists::Lists;
use super::reader::Reader;
use crate::allocators::debug_hooks;
use crate::process::{Address, InterpretedCall, Memory, Module, ModuleId, Process, Width};
use crate::program::Program;
use object::{Object, ObjectSection};
use std::ops::Range;

/// What `_Py_DebugOffsets` starts with. The version and whether the build is free-threaded follow.
const COOKIE: &[u8] = b"xdebugpy";
/// No offset in `_Py_DebugOffsets` that is of use here is larger.
const LARGEST_OFFSET: u64 = 1 << 20;

/// A CPython that has been started.
pub struct Interpreter {
    /// The executable or library that it is in.
    pub home: ModuleId,
    /// The address of `_PyRuntime`.
    pub runtime: Address,
    pub layout: Layout,
    has_debug_hooks: bool,
}

/// Why there is no [`Interpreter`].
pub enum Missing {
    NotStarted,
    /// The version is one whose layout is not known. It reads as in `3.16`.
    Unknown(String),
}

impl Interpreter {
    /// The interpreter that runs in `program`.
    pub fn find(program: Program) -> Result<Self, Missing> {
        let found = Self::among_modules(program.process, |address| program.process.word(address))?;
        Ok(Self { has_debug_hooks: has_debug_hooks(program), ..found })
    }

    /// The interpreter among the modules of `process`, whose variables are `read` a word at a time.
    ///
    /// An executable that has Python in it may load libpython as well, and only one of the two is in use.
    pub fn among_modules(process: &Process, read: impl Fn(Address) -> u64) -> Result<Self, Missing> {
        let mut missing = Missing::NotStarted;
        for (home, module) in process.modules.with_ids().filter(|(_, module)| !module.is_glibc() && !module.is_ours()) {
            let Some(runtime) = runtime_of(module) else { continue };
            match layout_of(process, module, runtime) {
                Ok(layout) if read(runtime + layout.runtime_interpreters) != 0 => {
                    return Ok(Self { home, runtime, layout, has_debug_hooks: false });
                }
                Ok(_) => {}
                Err(version) => missing = Missing::Unknown(version),
            }
        }
        Err(missing)
    }

    /// The calls of the stopped thread that has its `descriptor` at these addresses, innermost first.
    pub fn calls(
        &self,
        descriptor: Range<Address>,
        read: impl Fn(Address) -> u64 + Copy,
    ) -> impl Iterator<Item = InterpretedCall> {
        Lists { layout: &self.layout, read }.calls(self.runtime, descriptor)
    }

    /// What reads its objects in `memory`.
    pub fn reader<'a>(&'a self, memory: &'a Memory) -> Reader<'a> {
        Reader { memory, layout: &self.layout, has_debug_hooks: self.has_debug_hooks }
    }
}

/// Whether the debug hooks are on. An interpreter has thousands of blocks in a row, so a few of each thousand tell.
fn has_debug_hooks(program: Program) -> bool {
    const STRIDE: usize = 256;
    let mut blocks = program.blocks.ids().step_by(STRIDE).map(|block| program.blocks.range(block));
    blocks.any(|block| debug_hooks::requested(program.memory, block).is_some())
}

/// The address of `_PyRuntime` in `module`. Its section outlasts even the symbols of an embedding program.
fn runtime_of(module: &Module) -> Option<Address> {
    let elf = module.file.as_ref()?.elf();
    if let Some(section) = elf.section_by_name(".PyRuntime") {
        return Some(section.address().wrapping_add(module.bias));
    }
    // Few files mention the name at all, which is quicker to see than their symbols.
    let mut strings = [".dynstr", ".strtab"].into_iter().filter_map(|table| elf.section_by_name(table)?.data().ok());
    let is_mentioned = strings.any(|strings| memchr::memmem::find(strings, b"_PyRuntime\0").is_some());
    is_mentioned.then(|| module.lookup("_PyRuntime"))?
}

/// The layout of the interpreter in `module`, or else its version as text.
fn layout_of(process: &Process, module: &Module, runtime: Address) -> Result<Layout, String> {
    let has_offsets = process.memory.bytes(runtime, 8) == Some(COOKIE);
    let version = match module.lookup("Py_Version") {
        _ if has_offsets => process.word(runtime + 8),
        Some(address) => process.word(address),
        // 3.10 brought the one, and 3.11 the other.
        None if module.lookup("Py_NewRef").is_some() => 0x030a_00f0,
        None if module.lookup("Py_Initialize").is_some() => return Err("3.9 or older".into()),
        None => return Err("without symbols".into()),
    };
    let [level, _, minor, major] = (version as u32).to_le_bytes();
    let is_free_threaded = has_offsets && process.word(runtime + 16) != 0;
    // Layouts still change between alphas and betas.
    let is_settled = level >= 0xc0;
    let is_wide = process.memory.width == Width::Wide;
    let published = |position| process.memory.word(runtime + position).filter(|&it| has_offsets && it < LARGEST_OFFSET);
    Layout::of(minor, is_free_threaded, published).filter(|_| major == 3 && is_settled && is_wide).ok_or_else(|| {
        let (threading, stage) =
            (if is_free_threaded { "t" } else { "" }, if is_settled { "" } else { " (a preview)" });
        format!("{major}.{minor}{threading}{stage}")
    })
}
