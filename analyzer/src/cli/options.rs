//! The options that several commands have in common.

use crate::arguments::debug_folders;
use crate::debuginfod;
use crate::output::{Outputs, Progress};
use crate::{Filter, OpenOptions};
use anyhow::{Context, Result};
use heapstats_notation::units::parse_size;
use std::ffi::OsString;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

/// The number of stages for one dump, from reading to reporting.
const STAGES: usize = 10;

/// The options that narrow a report.
#[derive(clap::Args)]
#[command(next_help_heading = "What to show")]
pub struct FilterOptions {
    /// Rows in each table, bands in each plot, holders in the flamegraph
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Only roots, types and paths that match
    #[arg(long, value_name = "REGEX")]
    focus: Option<regex::Regex>,
    /// Nothing smaller than this, such as 512KiB or 10MB
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "0", hide_default_value = true)]
    min_size: u64,
}

impl FilterOptions {
    /// The filter that these options describe.
    pub fn filter(&self) -> Result<Filter> {
        let mut filter = Filter::default().min_size(self.min_size);
        if let Some(count) = self.top {
            filter = filter.top(count);
        }
        if let Some(pattern) = &self.focus {
            filter = filter.focus(pattern.as_str())?;
        }
        Ok(filter)
    }
}

/// The options for reading and analysing dumps.
#[derive(clap::Args)]
#[command(next_help_heading = "How to work")]
pub struct AnalysisOptions {
    /// Threads to use [default: all]. The output is the same for any number
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Compute reachable bytes for every root, however many there are
    #[arg(long)]
    all_roots: bool,
    /// Let the dump's values into the files that are written, and into the findings of a V8 or Java dump
    #[arg(long)]
    pub values: bool,
    /// Name generated code from a perf map or a .spatch
    #[arg(long, value_name = "FILE")]
    symbols: Option<PathBuf>,
    /// The .wasm file of a dump from Emscripten [default: the one of its name beside the dump]
    #[arg(long, value_name = "FILE")]
    exe: Option<PathBuf>,
    /// Folders with debug info, separated by colons, to name allocation sites that the dump has only addresses for
    #[arg(long, value_name = "DIR")]
    debug_dir: Option<OsString>,
    /// Print how long each stage takes
    #[arg(long)]
    timings: bool,
}

impl AnalysisOptions {
    /// The outputs of a command that reads `dumps` with these options.
    pub fn outputs(&self, dumps: &[impl AsRef<Path>]) -> Outputs {
        let outputs =
            Outputs::new(dumps.iter().map(AsRef::as_ref).chain(self.symbols.as_deref()).chain(self.exe.as_deref()));
        if self.values { outputs.private() } else { outputs }
    }

    /// Prepares this process for working on so many `dumps`. It must be called only once.
    pub fn start(&self, dumps: usize) -> Result<(OpenOptions, Progress)> {
        return_freed_memory_eagerly();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads.map_or(0, |count| count.get().into()));
        pool.use_current_thread().build_global().context("cannot start threads; try --threads 1")?;
        let progress = Progress::new(STAGES * dumps, self.timings);
        let mut options =
            OpenOptions::new().all_roots(self.all_roots).values(self.values).on_stage(progress.listener());
        if let Some(path) = &self.symbols {
            options = options.symbols(path);
        }
        if let Some(path) = &self.exe {
            options = options.wasm_module(path);
        }
        // The variable may be meant for the machine that takes the dumps, so its folders need not exist here.
        let inherited = std::env::var_os("HEAPSTATS_DEBUG_DIR").filter(|_| self.debug_dir.is_none());
        let inherited = inherited.iter().flat_map(std::env::split_paths).filter(|folder| folder.is_dir());
        options = debug_folders(self.debug_dir.as_deref())?
            .into_iter()
            .chain(inherited)
            .fold(options, OpenOptions::debug_dir);
        if let Some(client) = debuginfod::Client::from_environment() {
            options = options.downloader(client);
        }
        Ok((options, progress))
    }
}

/// Makes freed arrays go back to the system at once, which glibc stops doing once it has seen a few.
///
/// The buffers of one task stay below these limits, so that the next task gets them without a page fault.
pub fn return_freed_memory_eagerly() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: sets a tunable of malloc; touches no memory of ours.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

/// Gives all free memory back to the system, for a command that now waits beside a program that may need it.
#[cfg(captures)]
pub fn return_freed_memory() {
    // SAFETY: takes no pointers.
    unsafe { libc::malloc_trim(0) };
}
