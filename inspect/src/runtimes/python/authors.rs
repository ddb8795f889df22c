//! Which code is the user's.

use super::reader::Reader;
use crate::process::Address;
use heapstats_notation::libraries;

/// Whether the source file at `path` is the user's own.
pub fn is_users_file(path: &str) -> bool {
    // The scripts that pip writes for a package's commands have no extension.
    let is_command = path.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains(['.', '/']));
    !is_command && !path.ends_with(".so") && libraries::of_path(path).is_none()
}

/// Whether the user wrote the module whose variables are in `globals`.
pub fn is_users_module(reader: Reader, globals: Address) -> bool {
    match reader.text_item(globals, "__file__") {
        Some(path) => is_users_file(&path),
        None => reader.text_item(globals, "__name__").is_some_and(|name| name == "__main__"),
    }
}
