//! The explorer: one `page`, whose scripts are in `web/`, and whose first `contents` are tables and pictures.
//!
//! The page asks `queries` and `sql` through a `server`, or else has `carried` the answers about the largest objects.
//! It names things by `keys`. `indexes` keep the answers quick, and `waste` has the rows about that.
//! Several dumps are arranged into `moments`, between which there are `changes`; `targets` says which dump a click opens.

mod carried;
mod changes;
mod contents;
mod indexes;
mod keys;
mod moments;
mod page;
mod queries;
mod server;
mod sql;
mod targets;
mod waste;

pub use server::Server;

use crate::error::{Error, ErrorKind, Result};
use crate::heap::{Heap, OpenOptions};
use crate::summary::{Filter, Summary};
use moments::Moments;
use page::Mode;
use queries::Queries;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

/// A web page for exploring a dump. Several of one process add a diff and a timeline, those of two runs a diff, and
/// those of a service its sum.
///
/// It can be [written](Self::write_page) as one file, or [served](Server::serve).
pub struct Explorer {
    moments: Moments,
    options: OpenOptions,
    /// The one dump whose objects are in memory, by its position among all.
    explored: Mutex<Option<(usize, Arc<Queries>)>>,
}

impl Explorer {
    /// Reads the dumps at `paths`. Those of one process are put in order of time, and the last one is explored.
    ///
    /// Of a service, each process's dump is read again when the page turns to it.
    pub fn open(paths: &[impl AsRef<Path>], options: &OpenOptions) -> Result<Self> {
        Self::open_groups(&Vec::from_iter(paths.iter().map(|path| vec![path])), options)
    }

    /// Like [`Self::open`], for `groups` of dumps. Each is one dump, or those of a service's processes at one moment.
    pub fn open_groups(groups: &[Vec<impl AsRef<Path>>], options: &OpenOptions) -> Result<Self> {
        let paths = Vec::from_iter(groups.iter().flatten().map(AsRef::as_ref));
        let Some((&given_last, earlier)) = paths.split_last() else {
            return Err(Error::new(ErrorKind::InvalidRequest, "there is no dump to explore"));
        };
        // A sum needs the whole summary of each process, also between the ends of a timeline.
        let mut dumps = match groups.iter().any(|group| group.len() > 1) {
            true => options.summarize(earlier, &Filter::default())?,
            false => options.summarize_series(earlier, &Filter::default())?,
        };
        let mut heap = options.open(given_last)?;
        dumps.push(heap.summary().clone());
        let (mut dumps, lengths) = (dumps.into_iter(), groups.iter().map(Vec::len).filter(|&length| length > 0));
        let moments = Moments::new(lengths.map(|length| dumps.by_ref().take(length).collect()).collect())?;
        let last = moments.dumps()[moments.last()].path();
        if last != given_last {
            // Two heaps at once would double the peak of memory.
            drop(heap);
            heap = options.open(last)?;
        }
        let explored = Mutex::new(Some((moments.last(), index(heap)?)));
        Ok(Self { moments, options: options.clone().on_stage(|_| {}), explored })
    }

    /// The summaries of the dumps, in the order in which the page shows them.
    pub fn dumps(&self) -> &[Summary] {
        self.moments.dumps()
    }

    /// Writes one page of under 5 MB that needs no server and no network. It has only the largest objects.
    ///
    /// It has no values, unless the dumps were opened with [`values`](OpenOptions::values).
    pub fn write_page(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(page::render(self, Mode::SelfContained)?.as_bytes())
    }

    /// The answers about the dump at that `position` among all, which is read if another is in memory.
    fn queries(&self, position: usize) -> Result<Arc<Queries>> {
        let dump =
            self.dumps().get(position).ok_or_else(|| Error::new(ErrorKind::NotFound, "there is no such dump"))?;
        let mut explored = self.explored.lock().unwrap_or_else(PoisonError::into_inner);
        explored.take_if(|(other, _)| *other != position);
        if let Some((_, queries)) = &*explored {
            return Ok(queries.clone());
        }
        let heap = self.options.open(dump.path())?;
        if *heap.info() != dump.info {
            let message = format!("{} has been replaced; start `heapstats view` again", dump.path().display());
            return Err(Error::new(ErrorKind::Unreadable, message));
        }
        Ok(explored.insert((position, index(heap)?)).1.clone())
    }
}

fn index(heap: Heap) -> Result<Arc<Queries>> {
    Error::catch_out_of_memory(|| Ok(Arc::new(Queries::new(heap))))
}
