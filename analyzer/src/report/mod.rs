//! Results as text, JSON and pictures. A name from a dump stays text in every one of them.
//!
//! `timeline`, `service`, `diff`, `why` and `object` each implement [`Report`] for one kind of result. The other files are their parts.

pub mod chart;
mod diff;
pub mod flamegraph;
pub mod flames;
mod hp;
pub mod json;
pub mod notes;
mod object;
pub mod sentences;
mod service;
mod sites;
mod table;
mod tables;
mod timeline;
mod why;

#[cfg(captures)]
pub use timeline::write_answer;

use crate::summary::{Filter, Summary};
use std::io::{self, Write};

/// A result that can be written for people and for programs, as the `heapstats` command does.
///
/// It is implemented by [`Timeline`](crate::Timeline), [`Service`](crate::Service), [`Diff`](crate::Diff),
/// [`RetentionPaths`](crate::RetentionPaths) and [`Object`](crate::Object), and cannot be implemented outside this crate.
///
/// ```no_run
/// use heapstats_analyzer::{Filter, Report, Summary, Timeline};
///
/// let timeline = Timeline::new(vec![Summary::open("dump.bin")?])?;
/// timeline.write_text(&mut std::io::stdout(), &Filter::default())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Report: sealed::Sealed {
    /// Writes the result for a terminal: the answer first, and then the tables behind it.
    fn write_text(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()>;

    /// Writes the result as one JSON object. Later releases may add keys, and never change them.
    fn write_json(&self, out: &mut dyn Write, filter: &Filter) -> io::Result<()>;

    /// Draws the flamegraphs, charts and profiles that go with the result. There may be none.
    fn pictures(&self, _filter: &Filter) -> io::Result<Vec<Picture>> {
        Ok(Vec::new())
    }
}

pub mod sealed {
    /// Keeps other crates from implementing [`Report`](super::Report), so that it can gain methods.
    pub trait Sealed {}
}

/// A file that goes with a [`Report`]: an SVG, or a profile for hp2ps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Picture {
    /// A name for the file, such as `retained.4211.svg`.
    pub file_name: String,
    /// The contents of the file.
    pub contents: Vec<u8>,
}

impl Picture {
    /// The picture that `draw` writes, in a file called `name.tag.extension` with the tag of `dump`.
    fn new(
        dump: &Summary,
        name: &str,
        extension: &str,
        draw: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut contents = Vec::new();
        draw(&mut contents)?;
        Ok(Self { file_name: format!("{name}.{}.{extension}", dump.file.tag), contents })
    }
}
