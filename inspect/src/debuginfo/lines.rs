//! The function, file and line at an address, with the functions that were inlined there.

use super::sections::Sections;
use super::{Reader, Storage, authors};
use crate::process::{FileLocator, Module, demangle};
use addr2line::{Context, LookupContinuation, LookupResult};
use std::sync::Arc;

/// The most inlined functions that are listed at one address.
const MOST_FRAMES: usize = 128;

/// A place in the source. What is unknown is empty, or 0.
#[derive(Clone, Default)]
pub struct SourceLine {
    pub function: String,
    pub file: String,
    pub line: u32,
}

impl SourceLine {
    /// Whether the file is known to be a library's.
    pub fn is_library(&self) -> bool {
        !authors::is_users_file(&self.file)
    }
}

/// The line tables of one module.
pub struct Lines<'a> {
    sections: Sections<'a>,
    context: Context<Reader<'a>>,
}

impl<'a> Lines<'a> {
    /// The line tables of `module`, if it has any.
    pub fn load(storage: &'a Storage<'a>, module: &'a Module, files: &'a FileLocator) -> Option<Self> {
        let sections = Sections::load(storage, module, files)?;
        let context = Context::from_arc_dwarf(sections.dwarf.clone()).ok()?;
        Some(Self { sections, context })
    }

    /// The frames at an `address` in the module's file, innermost first.
    pub fn at(&self, address: u64) -> Vec<SourceLine> {
        let mut lookup = self.context.find_frames(address);
        let found = loop {
            match lookup {
                LookupResult::Output(found) => break found,
                LookupResult::Load { load, continuation } => {
                    let split = self.sections.split_unit(load.dwo_id, load.comp_dir, load.path);
                    lookup = continuation.resume(split.map(Arc::new));
                }
            }
        };
        let Ok(mut frames) = found else { return Vec::new() };
        let line = |frame: addr2line::Frame<Reader>| SourceLine {
            function: frame.function.map(|function| demangle(&function.name.to_string_lossy())).unwrap_or_default(),
            file: frame.location.as_ref().and_then(|location| location.file).unwrap_or_default().into(),
            line: frame.location.and_then(|location| location.line).unwrap_or(0),
        };
        std::iter::from_fn(|| frames.next().ok()?).take(MOST_FRAMES).map(line).collect()
    }
}
