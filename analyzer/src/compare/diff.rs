//! What changed from one dump to another.

use super::comparison::{Amount, Comparison, change};
use super::growth::{self, Growth};
use super::resident;
use super::sites::SiteChanges;
use crate::analysis::certainty::Certainty;
use crate::summary::sites::Site;
use crate::summary::{Summary, resident_map};
use rustc_hash::FxHashMap;

/// How the bytes of one root, path or type changed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// The name of the root or type, or the text of the path.
    pub name: String,
    /// The bytes in the old dump.
    pub old: u64,
    /// The bytes in the new dump.
    pub new: u64,
    /// The change in the number of objects. A root has none.
    pub objects: Option<i64>,
    /// How a type is known, over both dumps. A root and a path have none.
    pub certainty: Option<Certainty>,
}

impl Change {
    /// The new bytes less the old.
    pub fn bytes(&self) -> i64 {
        change(&[self.old, self.new])
    }
}

/// What changed from one dump to another. They may be of two runs, or of two builds.
///
/// Bytes that only changed their holder are no growth: they count as having been at their new path all along.
///
/// ```no_run
/// use heapstats_analyzer::{Diff, Summary};
///
/// let (old, new) = (Summary::open("before.bin")?, Summary::open("after.bin")?);
/// for growth in Diff::new(&old, &new).growth() {
///     println!("{growth}");
/// }
/// # Ok::<(), heapstats_analyzer::Error>(())
/// ```
pub struct Diff<'a> {
    pub(crate) old: &'a Summary,
    pub(crate) new: &'a Summary,
    pub(crate) comparison: Comparison<'a>,
    growth: Vec<Growth>,
    /// The largest growth of the heap, however small it is beside that of resident memory.
    pub(super) in_heap: Option<Growth>,
    roots: Vec<Change>,
    paths: Vec<Change>,
    types: Vec<Change>,
    resident: Vec<Change>,
    site_changes: SiteChanges<'a>,
}

impl<'a> Diff<'a> {
    /// Compares the `old` dump with the `new` one.
    pub fn new(old: &'a Summary, new: &'a Summary) -> Self {
        let comparison = Comparison::new(vec![old, new]);
        let changed = comparison
            .paths
            .iter()
            .map(|(id, _)| (id, comparison.ends(id)))
            .filter(|(_, [old, new])| old.bytes != new.bytes);
        let changed = Vec::from_iter(changed.map(|(id, amounts)| (comparison.paths.text(id), amounts)));
        let row = |amount: Amount| (amount.bytes, Some((amount.count, None)));
        let paths =
            by_name([0, 1].map(|dump| changed.iter().map(move |(text, amounts)| (&**text, row(amounts[dump])))));
        let roots = [old, new].map(|dump| dump.holders.iter().map(|row| (&*row.name, (row.retained, None))));
        let types = [old, new].map(|dump| {
            dump.types
                .iter()
                .map(|row| (&*row.name, (row.totals.shallow, Some((row.totals.count, Some(row.certainty))))))
        });
        let site_changes = SiteChanges::new(&comparison);
        let growth = growth::find(&comparison, &site_changes);
        let in_heap = growth.iter().find(|growth| !growth.is_mapped).cloned();
        let growth = resident::add_growth(&[old, new], growth);
        let parts = [(old, new), (new, old)].map(|(dump, other)| {
            let parts = dump.map.iter().filter(|_| other.map.is_some()).flat_map(|map| map.by_name());
            Vec::from_iter(parts.map(|part| (resident_map::title(&part), part.resident)))
        });
        let resident =
            by_name(parts.each_ref().map(|parts| parts.iter().map(|(name, bytes)| (&**name, (*bytes, None)))));
        Self {
            old,
            new,
            comparison,
            growth,
            in_heap,
            roots: by_name(roots),
            paths,
            types: by_name(types),
            resident,
            site_changes,
        }
    }

    /// The change in the bytes of the whole heap.
    pub fn bytes(&self) -> i64 {
        change(&[self.old.bytes, self.new.bytes])
    }

    /// The change in the process's resident bytes, if both dumps have measured them.
    pub fn resident_bytes(&self) -> Option<i64> {
        let [old, new] = [self.old.resident_bytes()?, self.new.resident_bytes()?];
        Some(change(&[old, new].map(|bytes| bytes.min(heapstats_format::MAX_BYTES))))
    }

    /// The parts of resident memory that changed, by kind and name. It is empty unless both dumps have a map of it.
    pub fn resident(&self) -> &[Change] {
        &self.resident
    }

    /// The places that explain the growth of the heap and of other resident memory, largest first. It is empty if nothing grew.
    pub fn growth(&self) -> &[Growth] {
        &self.growth
    }

    /// The holders whose retained bytes changed. Like the other two lists, it has the largest growth first, and adds up
    /// to [`Self::bytes`].
    pub fn roots(&self) -> &[Change] {
        &self.roots
    }

    /// The paths whose own bytes changed, without the bytes below them.
    pub fn paths(&self) -> &[Change] {
        &self.paths
    }

    /// The types whose shallow bytes changed.
    pub fn types(&self) -> &[Change] {
        &self.types
    }

    /// The sites that have more live bytes than before, each with its gain; largest first.
    pub fn sites(&self) -> Vec<Site> {
        self.site_changes.grown_sites()
    }
}

/// What one dump has in a row: its bytes, and perhaps its number of objects with how their type is known.
type Row = (u64, Option<(u64, Option<Certainty>)>);

/// Matches the rows of two `dumps` by their names, and adds up those of one name.
fn by_name<'a>(dumps: [impl Iterator<Item = (&'a str, Row)>; 2]) -> Vec<Change> {
    let mut changes = FxHashMap::default();
    for (is_new, rows) in [false, true].into_iter().zip(dumps) {
        for (name, (bytes, objects)) in rows {
            let empty = || Change { name: name.into(), old: 0, new: 0, objects: None, certainty: None };
            let row = changes.entry(name).or_insert_with(empty);
            *(if is_new { &mut row.new } else { &mut row.old }) += bytes;
            if let Some((count, certainty)) = objects {
                *row.objects.get_or_insert(0) += if is_new { count as i64 } else { -(count as i64) };
                row.certainty = row.certainty.into_iter().chain(certainty).reduce(Certainty::and);
            }
        }
    }
    let mut changes: Vec<_> = changes.into_values().filter(|row| row.old != row.new).collect();
    changes.sort_by(|a, b| b.bytes().cmp(&a.bytes()).then_with(|| a.name.cmp(&b.name)));
    changes
}
