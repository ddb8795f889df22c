//! Dumps from Emscripten. They hold a module's raw memory, which the capture engine turns into an image.

use crate::input::{self, Input};
use anyhow::Result;
use heapstats_dumper::internal::{Captured, wasm, wasm_dump};
use std::path::{Path, PathBuf};

/// Finds the heap in `dump`, which was read from `path`.
///
/// Without `module`, takes the `.wasm` file that the dump names: beside the dump, in this folder, or where it was.
pub fn capture<'a>(dump: &'a wasm_dump::Dump, path: &Path, module: Option<&Path>) -> Result<Captured<'a>> {
    let was = Path::new(dump.name.split('?').next().unwrap_or_default().trim_start_matches("file://"));
    let places = was.file_name().map(|name| [path.with_file_name(name), PathBuf::from(name), was.into()]);
    let found = places.into_iter().flatten().find(|place| place.is_file());
    Ok(wasm::capture(dump, module.or(found.as_deref()), input::modified_ms(path))?)
}

/// Turns the dump in `input`, which was read from `path`, into an image in a temporary file.
pub fn to_image(input: &Input, path: &Path, module: Option<&Path>) -> Result<Input> {
    let dump = wasm_dump::Dump::read(input)?;
    let captured = capture(&dump, path, module)?;
    Input::written_by(|file| captured.write(file).map(drop))
}
