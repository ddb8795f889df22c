//! The dumps that stay loaded between calls.

use crate::cli::folders;
use crate::{Database, Filter, OpenOptions, Summary};
use anyhow::{Context, Result, ensure};
use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The most dumps whose objects are in memory, and the most whose summaries are.
const MOST_HEAPS: usize = 2;
const MOST_SUMMARIES: usize = 64;

/// A file's real path, length and time, so that one which has been replaced is read again.
type Version = (PathBuf, u64, SystemTime);

/// The dumps that were last asked about.
pub struct Dumps {
    options: OpenOptions,
    /// The latest comes last.
    heaps: VecDeque<(Version, Database)>,
    /// By the file, and by the pattern that they focus on.
    summaries: HashMap<(Version, Option<String>), Summary>,
}

fn version(path: &Path) -> Result<Version> {
    let real = path.canonicalize().with_context(|| format!("cannot open {}; give its whole path", path.display()))?;
    let file = real.metadata()?;
    // A pipe might be the one that the protocol runs over.
    ensure!(file.is_file(), "{} is no file; give the path of one dump", path.display());
    Ok((real, file.len(), file.modified()?))
}

impl Dumps {
    /// No dumps yet. They will be read with these `options`.
    pub fn new(options: OpenOptions) -> Self {
        Self { options, heaps: VecDeque::new(), summaries: HashMap::new() }
    }

    /// The dump at `path`.
    pub fn open(&mut self, path: &Path) -> Result<Database> {
        let version = version(path)?;
        let known = self.heaps.iter().position(|(known, _)| *known == version);
        let database = match known.and_then(|position| self.heaps.remove(position)) {
            Some((_, database)) => database,
            None => {
                self.heaps.drain(..self.heaps.len().saturating_sub(MOST_HEAPS - 1));
                Database::new(self.options.open(&version.0)?)
            }
        };
        self.heaps.push_back((version, database.clone()));
        Ok(database)
    }

    /// The summaries of the dumps at `paths`, each of which may be a service's folder, for a report with that `focus`.
    pub fn summaries(&mut self, paths: &[PathBuf], focus: Option<&str>) -> Result<Vec<Summary>> {
        ensure!(!paths.is_empty(), "name at least one dump");
        if self.summaries.len() > MOST_SUMMARIES {
            self.summaries.clear();
        }
        let summary = |path: &PathBuf| {
            let key = (version(path)?, focus.map(String::from));
            if !self.summaries.contains_key(&key) {
                let summary = self.open(path)?.heap().summarize(&filter(focus)?);
                self.summaries.insert(key.clone(), summary);
            }
            Ok(self.summaries[&key].clone())
        };
        folders::expand(paths)?.concat().iter().map(summary).collect()
    }
}

/// The filter for what matches `focus`, or for everything.
pub fn filter(focus: Option<&str>) -> Result<Filter> {
    Ok(focus.into_iter().try_fold(Filter::default(), Filter::focus)?)
}
