//! What changed from one dump to another.

use super::growth::{self, Growth};
use super::merged::{Merged, change};
use super::sites::SiteChanges;
use super::{moves, resident};
use crate::analysis::certainty::Certainty;
use crate::summary::Summary;
use crate::summary::path_tree::{BranchKind, Builder, PathTree};
use crate::summary::resident_map;
use crate::summary::sites::Site;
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
    /// The paths of the old dump, with what has moved since at its new place.
    old_paths: PathTree,
    growth: Vec<Growth>,
    roots: Vec<Change>,
    paths: Vec<Change>,
    types: Vec<Change>,
    resident: Vec<Change>,
    site_changes: SiteChanges<'a>,
}

impl<'a> Diff<'a> {
    /// Compares the `old` dump with the `new` one.
    pub fn new(old: &'a Summary, new: &'a Summary) -> Self {
        let old_paths = moves::apply(old, new);
        let merged = Merged::new(&[&old_paths, &new.paths]);
        let paths = merged.paths.iter().enumerate().filter(|(_, path)| change(&path.own_bytes) != 0);
        let paths = paths.map(|(id, path)| Change {
            name: merged.text(id),
            old: path.own_bytes[0],
            new: path.own_bytes[1],
            objects: Some(path.types.iter().map(|objects| change(&objects.counts)).sum()),
            certainty: None,
        });
        let roots = [old, new].map(|dump| dump.holders.iter().map(|row| (&*row.name, row.retained, None)));
        let types = [old, new].map(|dump| {
            dump.types.iter().map(|row| (&*row.name, row.totals.shallow, Some((row.totals.count, row.certainty))))
        });
        let (mut growth, paths) = (resident::add_growth(&[old, new], growth::find(&merged, old, new)), sorted(paths));
        let site_changes = SiteChanges::new(old, new);
        growth.iter_mut().for_each(|growth| site_changes.explain(growth));
        let parts = [(old, new), (new, old)].map(|(dump, other)| {
            let parts = dump.map.iter().filter(|_| other.map.is_some()).flat_map(|map| map.by_name());
            Vec::from_iter(parts.map(|part| (resident_map::title(&part), part.resident)))
        });
        let resident = by_name(parts.each_ref().map(|parts| parts.iter().map(|(name, bytes)| (&**name, *bytes, None))));
        Self {
            old,
            new,
            old_paths,
            growth,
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

    /// What grew, beside what was freed. Widths are changes, so a large heap that stays as it is takes no room.
    pub(crate) fn picture(&self) -> PathTree {
        let mut builder = Builder::new();
        let (old, new) = (&self.old_paths.branches, &self.new.paths.branches);
        for (half, more, less) in [(("grew", BranchKind::Root), new, old), (("freed", BranchKind::Freed), old, new)] {
            let by_name: FxHashMap<_, _> =
                less.iter().enumerate().skip(1).map(|(id, branch)| ((branch.parent, &*branch.name), id)).collect();
            // By branch: its twin in the other dump, and its place in the picture.
            let mut ids = vec![(Some(0), builder.child(0, half.0, half.1))];
            for branch in &more[1..] {
                let (twin, above) = ids[branch.parent];
                let twin = twin.and_then(|parent| by_name.get(&(parent, &*branch.name)).copied());
                let (count, bytes) = twin.map_or((0, 0), |twin| (less[twin].count, less[twin].own_bytes));
                let id = builder.child(above, &branch.name, branch.kind);
                builder.add(id, branch.count.saturating_sub(count), branch.own_bytes.saturating_sub(bytes));
                ids.push((twin, id));
            }
        }
        builder.finish()
    }
}

/// Matches the rows of two `dumps`. Each has a name and bytes, and that of a type also a count and a certainty.
fn by_name<'a>(dumps: [impl Iterator<Item = (&'a str, u64, Option<(u64, Certainty)>)>; 2]) -> Vec<Change> {
    let mut changes = FxHashMap::default();
    for (is_new, rows) in [false, true].into_iter().zip(dumps) {
        for (name, bytes, objects) in rows {
            let empty = || Change { name: name.into(), old: 0, new: 0, objects: None, certainty: None };
            let row = changes.entry(name).or_insert_with(empty);
            *(if is_new { &mut row.new } else { &mut row.old }) += bytes;
            if let Some((count, certainty)) = objects {
                *row.objects.get_or_insert(0) += if is_new { count as i64 } else { -(count as i64) };
                row.certainty = Some(row.certainty.map_or(certainty, |earlier| earlier.and(certainty)));
            }
        }
    }
    sorted(changes.into_values().filter(|row| row.old != row.new))
}

fn sorted(changes: impl Iterator<Item = Change>) -> Vec<Change> {
    let mut changes: Vec<_> = changes.collect();
    changes.sort_by(|a, b| b.bytes().cmp(&a.bytes()).then_with(|| a.name.cmp(&b.name)));
    changes
}
