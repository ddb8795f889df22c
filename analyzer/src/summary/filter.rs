//! The part of a heap that the user asked to see.

use heapstats_notation::units::parse_size;
use regex::Regex;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "What to show")]
pub struct Filter {
    /// Rows in each table, bands in each plot, holders in the flamegraph
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    /// Only roots, types and paths that match
    #[arg(long, value_name = "REGEX")]
    pub focus: Option<Regex>,
    /// Nothing smaller than this, such as 512KiB or 10MB
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "0", hide_default_value = true)]
    pub min_size: u64,
}

impl Filter {
    pub fn matches(&self, name: &str) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus.is_match(name))
    }

    /// The first rows that pass: `default` of them unless the user said how many.
    pub fn rows<'a, T>(&self, rows: &'a [T], default: usize, key: impl Fn(&T) -> (&str, u64)) -> Vec<&'a T> {
        let passes = |row: &&T| key(row).1 >= self.min_size && self.matches(key(row).0);
        rows.iter().filter(passes).take(self.top.unwrap_or(default)).collect()
    }
}
