//! Paths of the first release whose code is now in `heapstats-notation`. Nothing in this crate uses them.

pub use heapstats_notation::units;

/// Perf maps and `.spatch` files, as lists of [`CodeRegion`](crate::CodeRegion).
pub mod symbols {
    use crate::CodeRegion;
    use heapstats_notation::perf_map::{self, Symbol};

    /// The line of a perf map for `region`.
    pub fn perf_map_line(region: &CodeRegion) -> String {
        perf_map::perf_map_line(&region.name, region.start, region.size)
    }

    /// The entry of a `.spatch` for `region`.
    pub fn spatch_entry(region: &CodeRegion) -> String {
        perf_map::spatch_entry(&region.name, region.start, region.size)
    }

    /// The regions that a perf map or a `.spatch` lists.
    pub fn parse(text: &str) -> Result<Vec<CodeRegion>, String> {
        let region = |Symbol { name, start, size }| CodeRegion { name, start, size, lines: Vec::new() };
        Ok(perf_map::parse(text)?.into_iter().map(region).collect())
    }
}
