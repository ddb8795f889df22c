//! From a file to a [`Heap`], a [`Summary`] or a [`Dump`].

use super::Heap;
use crate::analysis::{Analysis, Options};
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::load;
use crate::notes::{self, Note};
use crate::summary::{Filter, Summary, outline};
use heapstats_format::Info;
use heapstats_inspect::{Downloader, FileLocator};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Of a series with more dumps than this, only the paths that have one part in so many of the heap are kept.
const LONG_SERIES: usize = 4;
const NARROWEST_SHARE: u64 = 20_000;

/// The choices for reading and analysing dumps.
///
/// The work runs on the current [rayon](https://docs.rs/rayon) pool. Its result is the same for any number of threads.
///
/// ```no_run
/// let heap = heapstats_analyzer::OpenOptions::new().symbols("/tmp/perf-4211.map").open("dump.bin")?;
/// # Ok::<(), heapstats_analyzer::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct OpenOptions {
    all_roots: bool,
    pub(crate) shares_values: bool,
    symbols: Option<PathBuf>,
    wasm_module: Option<PathBuf>,
    debug_folders: Vec<PathBuf>,
    downloader: Option<Arc<dyn Downloader>>,
    on_stage: Option<Arc<dyn Fn(&'static str) + Send + Sync>>,
}

/// A dump that has been read but not analysed, which is enough to convert it. [`OpenOptions::read`] makes one.
pub struct Dump {
    pub(crate) graph: Graph,
    notes: Vec<Note>,
}

impl OpenOptions {
    /// The default choices.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether the reachable bytes of every root are computed. By default the smallest of thousands are left out.
    pub fn all_roots(self, all_roots: bool) -> Self {
        Self { all_roots, ..self }
    }

    /// Sets whether a dump's values go into the images, exports and pages that are written of it. By default they do not.
    ///
    /// It also lets the findings of a V8 or Java dump have values, as those of an image that has them always do.
    pub fn values(self, shares_values: bool) -> Self {
        Self { shares_values, ..self }
    }

    /// Names the program's generated code from the perf map or `.spatch` at `path`.
    pub fn symbols(self, path: impl Into<PathBuf>) -> Self {
        Self { symbols: Some(path.into()), ..self }
    }

    /// Sets the `.wasm` file of a dump from Emscripten. By default it is the one of its name beside the dump.
    pub fn wasm_module(self, path: impl Into<PathBuf>) -> Self {
        Self { wasm_module: Some(path.into()), ..self }
    }

    /// Adds a folder with debug info, which names the allocation sites that the dump knows only by address or by symbol.
    pub fn debug_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.debug_folders.push(folder.into());
        self
    }

    /// Sets what fetches the debug info that those folders lack.
    pub(crate) fn downloader(self, downloader: Arc<dyn Downloader>) -> Self {
        Self { downloader: Some(downloader), ..self }
    }

    /// Calls `report` as each stage of the work starts, with a name that is meant for people.
    pub fn on_stage(self, report: impl Fn(&'static str) + Send + Sync + 'static) -> Self {
        Self { on_stage: Some(Arc::new(report)), ..self }
    }

    /// Reads and analyses the dump at `path`, as [`Heap::open`] does.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Heap> {
        let path = path.as_ref();
        let (analysis, edges) = self.analyse(path, Analysis::with_edges)?;
        Ok(Heap::new(analysis, edges, path))
    }

    /// Summarises the dumps at `paths`, in that order, with only one in memory at a time.
    ///
    /// `filter` is the one that they will be reported with. It decides which of the biggest objects are kept.
    pub fn summarize(&self, paths: &[impl AsRef<Path>], filter: &Filter) -> Result<Vec<Summary>> {
        self.summarize_each(paths, filter, |_| {})
    }

    /// Like [`Self::summarize`], for a timeline or a service. Only each process's first and last summary are whole.
    pub(crate) fn summarize_series(&self, paths: &[impl AsRef<Path>], filter: &Filter) -> Result<Vec<Summary>> {
        let mut names = outline::Names::default();
        self.summarize_each(paths, filter, |so_far| outline::thin_out(so_far, &mut names))
    }

    fn summarize_each(
        &self,
        paths: &[impl AsRef<Path>],
        filter: &Filter,
        mut after_each: impl FnMut(&mut [Summary]),
    ) -> Result<Vec<Summary>> {
        let (is_pruned, mut summaries) = (paths.len() > LONG_SERIES && filter.focus.is_none(), Vec::new());
        for path in paths.iter().map(AsRef::as_ref) {
            let mut summary = Summary::new(&self.analyse(path, Analysis::new)?, path, filter);
            if is_pruned {
                summary.prune(summary.bytes / NARROWEST_SHARE);
            }
            summaries.push(summary);
            after_each(&mut summaries);
        }
        if is_pruned {
            // With a limit of its own for each dump, what is pruned would seem to grow with the heap.
            let largest = summaries.iter().map(|summary| summary.bytes).max().unwrap_or(0);
            summaries.iter_mut().for_each(|summary| summary.prune(largest / NARROWEST_SHARE));
        }
        Ok(summaries)
    }

    /// Reads the dump at `path`, and does not analyse it.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Dump> {
        let graph = Error::catch_out_of_memory(|| self.load(path.as_ref()))?;
        Ok(Dump { notes: notes::of(&graph.nodes.facts), graph })
    }

    /// Reads the dump at `path`, and has `run` analyse it.
    pub(crate) fn analyse<T>(&self, path: &Path, run: impl FnOnce(Graph, Options) -> T) -> Result<T> {
        let options = Options { all_roots: self.all_roots, on_stage: &|name| self.start_stage(name) };
        let analysed = Error::catch_out_of_memory(|| Ok(run(self.load(path)?, options)))?;
        self.start_stage("reports");
        Ok(analysed)
    }

    fn load(&self, path: &Path) -> Result<Graph> {
        self.start_stage("reading");
        let code = self.symbols.as_deref().map(load::symbols::read).transpose().map_err(Error::unreadable)?;
        let mut graph = load::load(path, self.wasm_module.as_deref(), self.shares_values).map_err(Error::unreadable)?;
        if let Some(code) = code {
            load::symbols::apply(&mut graph, code);
        }
        if !self.debug_folders.is_empty() || self.downloader.is_some() {
            let mut files = FileLocator::default();
            (files.debug_folders, files.downloader) = (self.debug_folders.clone(), self.downloader.clone());
            heapstats_inspect::resolve_sites(&mut graph.nodes.facts, &files);
        }
        Ok(graph)
    }

    fn start_stage(&self, name: &'static str) {
        log::trace!("stage: {name}");
        if let Some(report) = &self.on_stage {
            report(name);
        }
    }
}

impl Summary {
    /// Reads the dump at `path`, and keeps only its summary. That needs less memory than [`Heap::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(OpenOptions::new().summarize(&[path], &Filter::default())?.remove(0))
    }
}

impl Dump {
    /// The program, the process and the time that the dump is of.
    pub fn info(&self) -> &Info {
        &self.graph.nodes.catalog.info
    }

    /// What the dump missed, and what else its reader should know.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }
}
