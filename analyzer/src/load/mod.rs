//! Every kind of dump becomes the same graph. The kind is told by content, never by name.

mod image;
mod input;

use crate::graph::Graph;
use anyhow::{Context, Result, bail};
use input::Input;
use std::path::Path;

/// How much of a stream is enough to tell what it is.
const SNIFFED: u64 = 1 << 20;

fn is_worth_unpacking(head: &[u8]) -> bool {
    head.starts_with(&heapstats_format::MAGIC)
}

pub fn load(path: &Path) -> Result<Graph> {
    let load = || {
        let input = Input::open(path)?;
        if let Some(damage) = &input.damage {
            bail!("its compression is truncated or corrupt ({damage}); copy it again");
        }
        if input.is_empty() {
            bail!("it is empty; copy it again, or take another dump");
        }
        image::load(&input)
    };
    load().with_context(|| path.display().to_string())
}
