//! The preload library travels inside this binary, and the loader needs it as a file.

use crate::output;
use anyhow::{Context, Result, bail, ensure};
use heapstats_dumper::internal::PASSIVE;
use object::{Object, ObjectSection, ObjectSymbol};
use std::borrow::Cow;
use std::ffi::{CString, OsStr, OsString};
use std::fs;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

type Symbol = object::elf::Sym64<object::LittleEndian>;

const LIBRARY: &[u8] = include_bytes!(env!("HEAPSTATS_PRELOAD"));
const PREFIX: &str = "libheapstats-preload-";

/// Writes it to the first place that works. It must outlive the program, whose children load it too,
/// so a cache comes before the temporary folder; and root's is readable by children that drop privileges.
pub fn install(dump_folder: &Path, passive: bool) -> Result<PathBuf> {
    let (kind, bytes) = if passive { (PASSIVE, without_allocator()?.into()) } else { ("", Cow::from(LIBRARY)) };
    let name = format!("{PREFIX}{kind}{:016x}.so", rustc_hash::FxBuildHasher.hash_one(LIBRARY));
    // SAFETY: `geteuid` has no preconditions.
    let user = unsafe { libc::geteuid() };
    let from_variable = |name, below| std::env::var_os(name).map(|folder| Path::new(&folder).join(below));
    let folders = [
        from_variable("XDG_CACHE_HOME", "heapstats"),
        (user == 0).then(|| "/var/cache/heapstats".into()),
        from_variable("HOME", ".cache/heapstats"),
        Some(std::env::temp_dir().join(format!("heapstats-{user}"))),
        Some(dump_folder.join(".heapstats")),
    ];
    match folders.into_iter().flatten().find_map(|folder| install_in(&folder, user, &name, &bytes).ok()) {
        Some(path) => Ok(path),
        None => {
            bail!("no place for the preload library; set XDG_CACHE_HOME to a folder that allows writing and executing")
        }
    }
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

fn install_in(folder: &Path, user: u32, name: &str, library: &[u8]) -> Result<PathBuf> {
    // LD_PRELOAD is split at spaces and colons.
    ensure!(folder.is_absolute() && !folder.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)));
    fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    // Whoever can write here can run code in the program.
    let found = folder.symlink_metadata()?;
    ensure!(found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0 && allows_executing(folder)?);
    let path = folder.join(name);
    if !fs::read(&path).is_ok_and(|bytes| bytes == library) {
        output::write_with_mode(&path, 0o755, |out| Ok(out.write_all(library)?))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    }
    Ok(path)
}

fn allows_executing(folder: &Path) -> Result<bool> {
    let folder = CString::new(folder.as_os_str().as_bytes())?;
    // SAFETY: zeros are a valid `statvfs`, and the path ends in NUL.
    Ok(unsafe {
        let mut mount: libc::statvfs = std::mem::zeroed();
        libc::statvfs(folder.as_ptr(), &mut mount) == 0 && mount.f_flag & libc::ST_NOEXEC == 0
    })
}

/// The entries of an `LD_PRELOAD`, but for a copy of our library from an outer `heapstats run`.
pub fn other_preloads(list: &OsString) -> Vec<OsString> {
    let entries = list.as_bytes().split(|byte| b" :".contains(byte));
    let others = entries.filter(|entry| !entry.is_empty() && memchr::memmem::find(entry, PREFIX.as_bytes()).is_none());
    others.map(|entry| OsStr::from_bytes(entry).into()).collect()
}
