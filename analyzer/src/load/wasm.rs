//! Dumps from Emscripten. They hold a module's raw memory, which the capture engine turns into an image.

use crate::input::{self, Input};
use crate::refusals;
use anyhow::Result;
use heapstats_inspect::{Inspection, wasm, wasm_dump};
use std::path::{Path, PathBuf};

/// Finds the heap in the dump in `input`, which was read from `path`.
///
/// Without `module`, takes the `.wasm` file that the dump names: beside the dump, in this folder, or where it was.
pub fn inspect(input: Input, path: &Path, module: Option<&Path>) -> Result<Inspection> {
    let dump = wasm_dump::Dump::read(input.into_bytes()).map_err(refusals::explain)?;
    let was = Path::new(dump.name.split('?').next().unwrap_or_default().trim_start_matches("file://"));
    let places = was.file_name().map(|name| [path.with_file_name(name), PathBuf::from(name), was.into()]);
    let found = places.into_iter().flatten().find(|place| place.is_file());
    wasm::inspect(&dump, module.or(found.as_deref()), input::modified_ms(path)).map_err(refusals::explain)
}

/// Turns the dump in `input`, which was read from `path`, into an image in a temporary file.
pub fn to_image(input: Input, path: &Path, module: Option<&Path>, keeps_values: bool) -> Result<Input> {
    let inspection = inspect(input, path, module)?.with_values(keeps_values);
    Input::written_by(|file| inspection.trace().write(file).map(drop))
}
