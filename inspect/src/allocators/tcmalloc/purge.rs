//! What `ReleaseFreeMemory` gives back: the spans that are free. One block keeps its whole span, and so does one that
//! waits in a cache.

use super::{Tcmalloc, class_sizes, spans};
use crate::allocators::part::possible_homes;
use crate::allocators::purge::{Purge, Survey};
use crate::process::{Address, Process, Ranges};
use std::ops::Range;

impl Purge for Tcmalloc {
    fn survey(&self, process: &Process, area: Range<Address>) -> Survey {
        let mut homes = possible_homes(process).filter(|(_, home)| class_sizes(process, home).is_some());
        let Some((spans, _)) = homes.find_map(|(_, home)| spans::find_all(process, home)) else {
            return Survey::default();
        };
        let in_spans = Ranges::from_iter(spans.iter().map(|span| span.range.clone()));
        Survey {
            stacks: <_>::default(),
            tables: in_spans.gaps_in(area).into_iter().collect(),
            returnable: spans.into_iter().filter(|span| !span.is_in_use).map(|span| span.range).collect(),
        }
    }
}
