//! The preload library travels inside this binary, and the loader needs it as a file.

use anyhow::{Context, Result};
use heapstats_dumper::internal::PRELOAD_PREFIX as PREFIX;
use object::{Object, ObjectSection, ObjectSymbol};
use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

type Symbol = object::elf::Sym64<object::LittleEndian>;

const LIBRARY: &[u8] = include_bytes!(env!("HEAPSTATS_PRELOAD"));

/// Writes the library to a file. Only without a `kind` in its name does it stand in front of the allocator.
pub fn install(dump_folder: &Path, kind: Option<&str>) -> Result<PathBuf> {
    let bytes = if kind.is_some() { without_allocator()?.into() } else { Cow::from(LIBRARY) };
    let name = format!("{PREFIX}{}{:016x}.so", kind.unwrap_or(""), rustc_hash::FxBuildHasher.hash_one(LIBRARY));
    super::cache::install(&name, &bytes, dump_folder)
}

/// The library with its allocation functions made local, so that the loader binds nothing to them.
fn without_allocator() -> Result<Vec<u8>> {
    // The parser needs an aligned copy.
    let [aligned, mut bytes] = [(); 2].map(|()| LIBRARY.to_vec());
    let elf = object::File::parse(&*aligned)?;
    let (table, _) = elf.section_by_name(".dynsym").and_then(|section| section.file_range()).context("no symbols")?;
    let allocates =
        |name: &str| name.starts_with("_Z") || ["alloc", "free", "memalign"].iter().any(|part| name.contains(part));
    for symbol in elf.dynamic_symbols().filter(|symbol| symbol.is_definition() && symbol.name().is_ok_and(allocates)) {
        let info = table as usize + symbol.index().0 * size_of::<Symbol>() + std::mem::offset_of!(Symbol, st_info);
        bytes[info] = object::elf::STB_LOCAL << 4 | object::elf::STT_FUNC;
    }
    Ok(bytes)
}

/// The entries of an `LD_PRELOAD`, but for a copy of our library from an outer `heapstats run`.
pub fn other_preloads(list: &OsString) -> Vec<OsString> {
    let entries = list.as_bytes().split(|byte| b" :".contains(byte));
    let others = entries.filter(|entry| !entry.is_empty() && memchr::memmem::find(entry, PREFIX.as_bytes()).is_none());
    others.map(|entry| OsStr::from_bytes(entry).into()).collect()
}
