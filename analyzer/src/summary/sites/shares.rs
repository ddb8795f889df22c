//! How the bytes of some objects are shared among the sites that made them.

use super::Sample;
use super::stacks::Place;
use crate::graph::OrderedMap;
use crate::sentence::Origin;
use crate::words;
use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

/// From so many samples on, a sentence may give a share. With [`FEW_SAMPLES`] it may only say "mostly".
const MANY_SAMPLES: u64 = 8;
const FEW_SAMPLES: u64 = 3;

/// A place in the program's code, and how much of some memory it has allocated.
///
/// Allocators, their wrappers and the standard library are never one, if anything else is on the stack. It is displayed
/// as its function and its line: `ingest::accept (ingest.rs:88)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Site {
    /// The bytes that it made. This is an estimate, whose relative error is about one over the root of `samples`.
    pub bytes: u64,
    /// How many of the objects that it made were sampled.
    pub samples: u64,
    pub(crate) place: Arc<Place>,
    /// The own bytes of those objects, which are certain.
    sampled_bytes: u64,
    /// The function that called it for nearly all of those bytes, if that tells them from others that it made.
    pub(crate) caller: Option<Arc<Place>>,
    /// The paths that hold those bytes, each with its part; largest first.
    pub(crate) paths: Vec<(Arc<str>, u64)>,
}

impl Site {
    /// The name of the function, if a symbol or the debug info has it.
    pub fn function(&self) -> Option<&str> {
        Some(&*self.place.function).filter(|name| !name.is_empty())
    }

    /// The path of the source file and the line, if the debug info has them.
    pub fn source(&self) -> Option<(&str, u32)> {
        (!self.place.file.is_empty()).then_some((&self.place.file, self.place.line))
    }

    /// The name of the executable or the library, and the address of the call in its file.
    pub fn module(&self) -> Option<(&str, u64)> {
        (!self.place.module.is_empty()).then_some((&self.place.module, self.place.address))
    }
}

impl fmt::Display for Site {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&words::printable(&self.place.label()))
    }
}

/// The bytes that each of `samples` stands for, if they are all those of some objects that have so many `bytes`.
///
/// A sampled object counts in full, and the others' bytes are shared out. But if the samples are too few to be chance,
/// then some objects came from an allocator that is not sampled, and the result adds up to less.
pub fn apportion(samples: &[&Sample], bytes: u64) -> Vec<u64> {
    let certain = samples.iter().map(|sample| sample.size as f64).sum::<f64>();
    let extra = |sample: &&Sample| (sample.bytes - sample.size) as f64;
    let small = samples.iter().filter(|sample| 2.0 * extra(sample) > sample.size as f64).count();
    let scale = (bytes as f64 - certain).max(0.0) / samples.iter().map(extra).sum::<f64>().max(1.0);
    let scale = if small > 0 && scale <= 1.0 + 5.0 / (small as f64).sqrt() { scale } else { scale.min(1.0) };
    // Rounding the running sum keeps the total exact.
    let (mut sum, mut given) = (0.0, 0);
    let share = |sample: &&Sample| {
        sum += (sample.size as f64 + scale * extra(sample)) * (bytes as f64 / certain).min(1.0);
        let before = std::mem::replace(&mut given, (sum.round() as u64).min(bytes));
        given - before
    };
    samples.iter().map(share).collect()
}

/// The sites of `samples`, largest first. The samples are all those of some objects that have so many `bytes`.
pub fn sites(samples: &[&Sample], bytes: u64) -> Vec<Site> {
    sites_by(samples, bytes, |sample| sample.stack.site.as_ref())
}

/// Like [`sites`], where `site_of` chooses the frame of each sample.
pub fn sites_by<'a>(
    samples: &[&'a Sample],
    bytes: u64,
    site_of: impl Fn(&'a Sample) -> Option<&'a Arc<Place>>,
) -> Vec<Site> {
    let mut by_place = OrderedMap::<*const Place, (&Arc<Place>, Vec<(&Sample, u64)>)>::default();
    for (&sample, bytes) in samples.iter().zip(apportion(samples, bytes)) {
        if let Some(place) = site_of(sample) {
            by_place.entry(Arc::as_ptr(place)).or_insert((place, Vec::new())).1.push((sample, bytes));
        }
    }
    let mut sites: Vec<Site> = by_place.values().map(|(place, samples)| site(place, samples)).collect();
    sites.sort_by_key(|site| Reverse(site.bytes));
    sites
}

/// The site at `place`, which has made all of `samples`. Each comes with the bytes that it stands for.
fn site(place: &Arc<Place>, samples: &[(&Sample, u64)]) -> Site {
    let (mut paths, mut callers) = (OrderedMap::<Arc<str>, u64>::default(), OrderedMap::default());
    for &(sample, bytes) in samples {
        *paths.entry(sample.path.clone()).or_default() += bytes;
        let is_own = sample.stack.site.as_ref().is_some_and(|site| Arc::ptr_eq(site, place));
        if let Some(caller) = sample.stack.caller.as_ref().filter(|_| sample.needs_caller && is_own) {
            callers.entry(&caller.name).or_insert((caller, 0)).1 += bytes;
        }
    }
    paths.sort_by(|_, one, _, other| other.cmp(one));
    let (bytes, count) = (paths.values().sum::<u64>(), samples.len() as u64);
    let sampled_bytes = samples.iter().map(|&(sample, bytes)| sample.size.min(bytes)).sum();
    let is_known = count >= FEW_SAMPLES || sampled_bytes >= bytes / 2;
    let caller = callers.into_values().find(|&(_, called)| is_known && called >= bytes / 10 * 9);
    Site {
        bytes,
        samples: count,
        place: place.clone(),
        sampled_bytes,
        caller: caller.map(|(caller, _)| caller.clone()),
        paths: paths.into_iter().collect(),
    }
}

/// The function that has made the most of some bytes.
struct MainFunction<'a> {
    /// Its sites, largest first.
    lines: Vec<&'a Site>,
    /// The bytes that it has made.
    bytes: u64,
}

impl<'a> MainFunction<'a> {
    /// The one that made the most of so many `bytes`, with the words for its share, if its `sites` have enough samples.
    fn of(sites: &'a [Site], bytes: u64) -> Option<(Self, String)> {
        let mut by_function = OrderedMap::<&str, Vec<&Site>>::default();
        sites.iter().for_each(|site| by_function.entry(&site.place.name).or_default().push(site));
        let sum = |lines: &[&Site], of: fn(&Site) -> u64| lines.iter().map(|site| of(site)).sum::<u64>();
        let lines = by_function.into_values().min_by_key(|lines| Reverse(sum(lines, |site| site.bytes)))?;
        let (made, samples) = (sum(&lines, |site| site.bytes), sum(&lines, |site| site.samples));
        let is_certain = sum(&lines, |site| site.sampled_bytes) >= made / 2;
        let percent = (made as f64 * 100.0 / bytes.max(1) as f64) as u64;
        let lead = match percent {
            90.. if samples >= MANY_SAMPLES || is_certain => "made in".into(),
            60.. if samples >= FEW_SAMPLES || is_certain => "mostly made in".into(),
            25.. if samples >= MANY_SAMPLES || is_certain => format!("about {}% made in", (percent + 2) / 5 * 5),
            _ => return None,
        };
        Some((Self { lines, bytes: made }, lead))
    }
}

/// The largest site of the function that [`origin`] names, and the bytes that all its sites have made.
pub fn main_site(sites: &[Site], bytes: u64) -> Option<(&Site, u64)> {
    MainFunction::of(sites, bytes).map(|(main, _)| (main.lines[0], main.bytes))
}

/// The words for the function that made most of so many `bytes`, if its `sites` have enough samples to say so.
pub fn origin(sites: &[Site], bytes: u64) -> Option<Origin> {
    let (MainFunction { lines, bytes: made }, lead) = MainFunction::of(sites, bytes)?;
    let (first, has_one_line) = (lines[0], lines[0].bytes >= made / 3 * 2);
    let short = format!("{lead} {}", first.place.short_name());
    let caller = first.caller.as_ref().filter(|_| has_one_line);
    let caller = caller.map(|caller| format!(", called from {}", caller.short_name())).unwrap_or_default();
    Some(Origin { long: format!("{short}{}{caller}", first.place.source(has_one_line)), short })
}
