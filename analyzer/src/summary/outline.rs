//! What a timeline keeps of the dumps between its first and its last, so that a long one needs little more memory.

use super::Summary;
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// So many of a process's dumps keep their paths, evenly spread. Whether a place grows steadily is judged by those.
const MOST_WITH_PATHS: usize = 20;

/// One row of a dump as a chart needs it: a name, the bytes that a filter looks at, and a number of objects.
pub type Band<Name> = (Name, u64, u64);

/// The rows of a summary that has forgotten all else about its holders and types.
#[derive(Clone)]
pub struct Outline {
    holders: Vec<Band<Arc<str>>>,
    types: Vec<Band<Arc<str>>>,
    has_paths: bool,
}

/// The names in the outlines of a series, each of which is in memory once.
#[derive(Default)]
pub struct Names(FxHashSet<Arc<str>>);

impl Names {
    fn share<'a>(&mut self, bands: impl Iterator<Item = Band<&'a str>>) -> Vec<Band<Arc<str>>> {
        let mut shared = |name: &str| {
            self.0.get(name).cloned().unwrap_or_else(|| {
                let name = Arc::<str>::from(name);
                self.0.insert(name.clone());
                name
            })
        };
        bands.map(|(name, bytes, count)| (shared(name), bytes, count)).collect()
    }
}

impl Summary {
    /// Each holder's retained bytes.
    pub(crate) fn holder_bands(&self) -> impl Iterator<Item = Band<&str>> {
        let outlined = self.outline.iter().flat_map(|it| &it.holders).map(|(name, bytes, _)| (&**name, *bytes, 1));
        self.holders.iter().map(|row| (&*row.name, row.retained, 1)).chain(outlined)
    }

    /// Each type's shallow bytes and objects.
    pub(crate) fn type_bands(&self) -> impl Iterator<Item = Band<&str>> {
        let outlined =
            self.outline.iter().flat_map(|it| &it.types).map(|(name, bytes, count)| (&**name, *bytes, *count));
        self.types.iter().map(|row| (&*row.name, row.totals.shallow, row.totals.count)).chain(outlined)
    }

    /// Whether the summary can still be compared with another.
    pub(crate) fn has_paths(&self) -> bool {
        self.outline.as_ref().is_none_or(|outline| outline.has_paths)
    }

    /// Forgets what a timeline needs only of its first and its last dump, and unless it `has_paths` those too.
    fn reduce(&mut self, names: &mut Names, has_paths: bool) {
        let (holders, types) = (names.share(self.holder_bands()), names.share(self.type_bands()));
        self.outline = Some(Outline { holders, types, has_paths });
        (self.facts, self.findings, self.holders, self.types, self.biggest, self.threads) = Default::default();
        (self.spare, self.waste, self.all_waste, self.untouched, self.examples) = Default::default();
        (self.sites, self.sites_by_holder, self.sites_by_type, self.samples) = Default::default();
        if !has_paths {
            (self.paths, self.landmarks) = Default::default();
        }
    }
}

/// Reduces those of the `dumps` of the newest one's process that can no longer be the first or the last of its timeline.
pub fn thin_out(dumps: &mut [Summary], names: &mut Names) {
    let mut own =
        Vec::from_iter((0..dumps.len()).filter(|&index| dumps[index].info.pid == dumps[dumps.len() - 1].info.pid));
    // A timeline may be in the order in which they were given, in that of the numbers in their names, or in that of time.
    let mut ends = vec![own[0], own[own.len() - 1]];
    own.sort_by_cached_key(|&index| dumps[index].file.numbers());
    ends.extend([own[0], own[own.len() - 1]]);
    own.sort_by_key(|&index| dumps[index].file.time_ms);
    ends.extend([own[0], own[own.len() - 1]]);
    for &index in own.iter().filter(|index| !ends.contains(index)) {
        if dumps[index].outline.is_none() {
            dumps[index].reduce(names, true);
        }
    }
    let ranks = Vec::from_iter((0..own.len()).filter(|&rank| dumps[own[rank]].has_paths()));
    let inner = ranks.windows(3).filter(|three| ranks.len() > MOST_WITH_PATHS && !ends.contains(&own[three[1]]));
    if let Some(three) = inner.min_by_key(|three| three[2] - three[0]) {
        dumps[own[three[1]]].reduce(names, false);
    }
}
