//! Capturing a program from outside: one that is running (`attach`, by a `copy` of its memory), its `core_file`,
//! or the memory of one in `wasm`.

pub mod attach;
mod copy;
pub mod core_file;
mod job_control;
pub mod wasm;
pub mod wasm_dump;

use crate::Error;
use crate::capture::{self, Subject};
use crate::process::{Address, Locator, Mapping, Memory, Modules, Ranges};
use std::io::Write;
use std::path::PathBuf;

/// Where the user says that a program's files are.
#[derive(Default)]
pub struct Files {
    /// The program itself.
    pub executable: Option<PathBuf>,
    /// What its absolute paths are relative to.
    pub sysroot: Option<PathBuf>,
    /// Folders with debug info.
    pub debug_folders: Vec<PathBuf>,
    /// Its generated code, from a list of symbols.
    pub code: Vec<heapstats_format::CodeRegion>,
}

impl Files {
    fn apply(&self, locator: Locator) -> Locator {
        let root = self.sysroot.clone().unwrap_or(locator.root.clone());
        Locator { root, executable: self.executable.clone(), debug_folders: self.debug_folders.clone(), ..locator }
    }
}

/// A heap that has been found, and can be written.
pub struct Captured<'a>(Subject<'a>);

impl<'a> Captured<'a> {
    fn new(subject: Subject<'a>) -> Result<Self, Error> {
        let named = subject.stopped.files.executable.as_deref();
        if let (Some(named), Some(program)) = (named, subject.modules.program()) {
            let shown = named.display();
            let file = crate::process::files::open(named)
                .ok_or_else(|| Error::failed(format!("{shown} is not a 64-bit ELF program; check --exe")))?;
            let found = object::Object::build_id(&file).ok().flatten().unwrap_or_default();
            if !program.build_id.is_empty() && found != program.build_id {
                let [found, wanted] = [found, &program.build_id].map(crate::process::files::hex);
                return Err(Error::failed(format!(
                    "{shown} is the wrong executable: its build id is `{found}`, and the one that ran had `{wanted}`; pass that build"
                )));
            }
        }
        if subject.heap.sources.is_empty() {
            return Err(Error::failed(format!(
                "it has no heap of glibc's malloc, jemalloc or mimalloc. {}",
                capture::advice(&subject)
            )));
        }
        Ok(Self(subject))
    }

    /// The process's id.
    pub fn pid(&self) -> u64 {
        self.0.stopped.info.pid
    }

    /// Returns what the user should be told.
    pub fn write(&self, out: impl Write) -> std::io::Result<Vec<String>> {
        capture::write_image(&self.0, true, out)
    }
}

/// Adds the parts of modules that `regions` lack, from their files: code and constants, which no dump need carry.
/// Returns the mappings of modules whose files were not found.
fn add_from_files<'a>(
    regions: &mut Vec<(Address, &[u8])>,
    mappings: &'a [Mapping],
    files: &Locator,
) -> Vec<&'a Mapping> {
    let modules = Modules::find(&Memory::new(regions.clone()), mappings, files);
    let (present, mut missing) =
        (Ranges::from_iter(regions.iter().map(|(start, bytes)| *start..start + bytes.len() as u64)), Vec::new());
    for mapping in mappings.iter().filter(|mapping| mapping.readable && mapping.path.is_absolute()) {
        let Some(module) = modules.at(mapping.start).filter(|_| !present.gaps_in(mapping.range()).is_empty()) else {
            continue;
        };
        let Some(bytes) = module.file.as_ref().and_then(|file| file.data().get(mapping.offset as usize..)) else {
            missing.push(mapping);
            continue;
        };
        // All that was there of it is the first page, with the headers.
        regions.retain(|(start, kept)| *start != mapping.start || kept.len() as u64 > mapping.end - mapping.start);
        regions.push((mapping.start, &bytes[..bytes.len().min((mapping.end - mapping.start) as usize)]));
    }
    missing
}
