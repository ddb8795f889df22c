//! The part of a heap that the user asked to see.

use crate::error::{Error, ErrorKind, Result};
use regex::Regex;

/// Narrows the tables and pictures of a report. The default shows everything that fits.
///
/// ```
/// let filter = heapstats_analyzer::Filter::default().top(5).min_size(1 << 20).focus("Session|Cache")?;
/// # Ok::<(), heapstats_analyzer::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub(crate) top: Option<usize>,
    pub(crate) focus: Option<Regex>,
    pub(crate) min_size: u64,
}

impl Filter {
    /// Shows `count` rows in each table, bands in each plot, and holders in a flamegraph.
    pub fn top(self, count: usize) -> Self {
        Self { top: Some(count), ..self }
    }

    /// Shows only the roots, types and paths in which the regular expression `pattern` finds a match.
    pub fn focus(self, pattern: &str) -> Result<Self> {
        let focus = Regex::new(pattern).map_err(|error| Error::new(ErrorKind::InvalidRequest, error))?;
        Ok(Self { focus: Some(focus), ..self })
    }

    /// Shows nothing that is smaller than so many `bytes`.
    pub fn min_size(self, bytes: u64) -> Self {
        Self { min_size: bytes, ..self }
    }

    /// Whether `name` is in focus.
    pub(crate) fn matches(&self, name: &str) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus.is_match(name))
    }

    /// Whether something with that `name` and so many `bytes` is in focus, and large enough.
    pub(crate) fn passes(&self, name: &str, bytes: u64) -> bool {
        bytes >= self.min_size && self.matches(name)
    }

    /// The first `rows` that pass, by the name and bytes that `key` gives: `default` of them, unless `top` is set.
    pub(crate) fn rows<'a, T>(&self, rows: &'a [T], default: usize, key: impl Fn(&T) -> (&str, u64)) -> Vec<&'a T> {
        let passes = |row: &&T| self.passes(key(row).0, key(row).1);
        rows.iter().filter(passes).take(self.top.unwrap_or(default)).collect()
    }
}
