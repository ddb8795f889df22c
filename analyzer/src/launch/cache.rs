//! A place on disk for the files that travel inside this binary.

use crate::output;
use anyhow::{Result, bail, ensure};
use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Writes a file to the first place that works. It must outlive the program, whose children load it too,
/// so a cache comes before the temporary folder; and root's is readable by children that drop privileges.
pub fn install(name: &str, bytes: &[u8], last_resort: &Path) -> Result<PathBuf> {
    // SAFETY: `geteuid` has no preconditions.
    let user = unsafe { libc::geteuid() };
    let from_variable = |name, below| std::env::var_os(name).map(|folder| Path::new(&folder).join(below));
    let folders = [
        from_variable("XDG_CACHE_HOME", "heapstats"),
        (user == 0).then(|| "/var/cache/heapstats".into()),
        from_variable("HOME", ".cache/heapstats"),
        Some(std::env::temp_dir().join(format!("heapstats-{user}"))),
        Some(last_resort.join(".heapstats")),
    ];
    match folders.into_iter().flatten().find_map(|folder| install_in(&folder, user, name, bytes).ok()) {
        Some(path) => Ok(path),
        None => {
            bail!("no place for {name}; set XDG_CACHE_HOME to a folder that allows writing and executing")
        }
    }
}

fn install_in(folder: &Path, user: u32, name: &str, contents: &[u8]) -> Result<PathBuf> {
    // LD_PRELOAD is split at spaces and colons.
    ensure!(folder.is_absolute() && !folder.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)));
    fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    // Whoever can write here can run code in the program.
    let found = folder.symlink_metadata()?;
    ensure!(found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0 && allows_executing(folder)?);
    let path = folder.join(name);
    if !fs::read(&path).is_ok_and(|bytes| bytes == contents) {
        output::publish(&path, 0o755, |out| Ok(out.write_all(contents)?))?;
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
