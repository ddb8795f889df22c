//! The explorer: one `page`, whose scripts are in `web/`.
//!
//! The page asks `queries` about single objects through a `server`, or else carries the answers about the largest.

mod page;
mod queries;
mod server;
mod sql;

pub use server::Server;

use crate::compare::timeline::{self, Timeline};
use crate::error::{Error, ErrorKind, Result};
use crate::heap::OpenOptions;
use crate::sql::Database;
use crate::summary::{Filter, Summary};
use page::Mode;
use queries::Queries;
use std::io::{self, Write};
use std::path::Path;

/// A web page for exploring a dump, with a diff and a timeline if there are several.
///
/// It can be [written](Self::write_page) as one file, or [served](Server::serve).
pub struct Explorer {
    timeline: Timeline,
    /// About the last dump of the timeline.
    queries: Queries,
}

impl Explorer {
    /// Reads the dumps at `paths`. Those of one process are put in order of time, and the last one is explored.
    pub fn open(paths: &[impl AsRef<Path>], options: &OpenOptions) -> Result<Self> {
        let Some((given_last, earlier)) = paths.split_last() else {
            return Err(Error::new(ErrorKind::InvalidRequest, "there is no dump to explore"));
        };
        let mut dumps = options.summarize(earlier, &Filter::default())?;
        let mut heap = options.open(given_last)?;
        dumps.push(heap.summary().clone());
        let timeline =
            if timeline::different_processes(&dumps).is_some() { Timeline { dumps } } else { Timeline::new(dumps)? };
        if timeline.last().path() != given_last.as_ref() {
            // Two heaps at once would double the peak of memory.
            drop(heap);
            heap = options.open(timeline.last().path())?;
        }
        Ok(Self { timeline, queries: Error::catch_out_of_memory(|| Ok(Queries::new(Database::new(heap))))? })
    }

    /// The summaries of the dumps, in the order in which the page shows them.
    pub fn dumps(&self) -> &[Summary] {
        self.timeline.dumps()
    }

    /// Writes one page of under 5 MB that needs no server and no network. It has only the largest objects.
    pub fn write_page(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(page::render(&self.timeline, &self.queries, Mode::SelfContained)?.as_bytes())
    }
}
