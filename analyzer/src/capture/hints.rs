//! The file after `--hints`.

use anyhow::{Result, anyhow};
use heapstats_inspect::Hints;
use std::path::Path;

/// Reads the hints at `path`.
pub fn read(path: &Path) -> Result<Hints> {
    Hints::read(path).map_err(|error| anyhow!("{}: {error}; see docs/types.md for what --hints takes", path.display()))
}
