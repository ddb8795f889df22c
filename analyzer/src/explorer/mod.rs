//! The explorer: one `page`, whose scripts are in `web/`, and whose first `contents` are tables and pictures.
//!
//! The page asks `queries` and `sql` through a `server`, or else has `carried` the answers about the largest objects.
//! `indexes` keep the answers quick.

mod carried;
mod contents;
mod indexes;
mod page;
mod queries;
mod server;
mod sql;

pub use server::Server;

use crate::compare::timeline::{self, Timeline};
use crate::error::{Error, ErrorKind, Result};
use crate::heap::{Heap, OpenOptions};
use crate::summary::{Filter, Service, Summary};
use page::Mode;
use queries::Queries;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

/// A web page for exploring a dump. Several of one process add a diff and a timeline, and those of a service its sum.
///
/// It can be [written](Self::write_page) as one file, or [served](Server::serve).
pub struct Explorer {
    timeline: Timeline,
    /// The dumps added up, if they are of several processes.
    service: Option<Service>,
    options: OpenOptions,
    /// The one dump whose objects are in memory, by its position in the timeline.
    explored: Mutex<Option<(usize, Arc<Queries>)>>,
}

impl Explorer {
    /// Reads the dumps at `paths`. Those of one process are put in order of time, and the last one is explored.
    ///
    /// Of a service, each process's dump is read again when the page turns to it.
    pub fn open(paths: &[impl AsRef<Path>], options: &OpenOptions) -> Result<Self> {
        let Some((given_last, earlier)) = paths.split_last() else {
            return Err(Error::new(ErrorKind::InvalidRequest, "there is no dump to explore"));
        };
        let mut dumps = options.summarize_series(earlier, &Filter::default())?;
        let mut heap = options.open(given_last)?;
        dumps.push(heap.summary().clone());
        let (timeline, service) = match timeline::different_processes(&dumps) {
            Some(_) => {
                let service = Service::new(dumps.iter().filter(|dump| dump.info.pid != 0).cloned().collect())?;
                (Timeline { dumps }, Some(service))
            }
            None => (Timeline::new(dumps)?, None),
        };
        if timeline.last().path() != given_last.as_ref() {
            // Two heaps at once would double the peak of memory.
            drop(heap);
            heap = options.open(timeline.last().path())?;
        }
        let explored = Mutex::new(Some((timeline.dumps.len() - 1, index(heap)?)));
        Ok(Self { timeline, service, options: options.clone().on_stage(|_| {}), explored })
    }

    /// The summaries of the dumps, in the order in which the page shows them.
    pub fn dumps(&self) -> &[Summary] {
        self.timeline.dumps()
    }

    /// Writes one page of under 5 MB that needs no server and no network. It has only the largest objects.
    pub fn write_page(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(page::render(self, Mode::SelfContained)?.as_bytes())
    }

    /// The position in the timeline of the dump that the page starts with.
    fn last(&self) -> usize {
        self.timeline.dumps.len() - 1
    }

    /// The answers about the dump at that `position` of the timeline, which is read if another is in memory.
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
