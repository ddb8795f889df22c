//! What changed from one dump to another.

use super::growth::{self, Growth};
use super::merged::{Merged, change};
use crate::summary::Summary;
use crate::summary::outline::{Builder, Kind, Outline};
use rustc_hash::FxHashMap;

/// The two halves of `Diff::picture`.
pub const GREW: &str = "grew";
pub const FREED: &str = "freed";

pub struct Change {
    pub name: String,
    /// Bytes.
    pub old: u64,
    pub new: u64,
    /// The change in the number of objects, where that means something.
    pub objects: Option<i64>,
}

impl Change {
    pub fn bytes(&self) -> i64 {
        change(&[self.old, self.new])
    }
}

/// Each list has what changed, the largest growth first, and adds up to the whole change.
pub struct Diff<'a> {
    pub old: &'a Summary,
    pub new: &'a Summary,
    pub growth: Vec<Growth>,
    pub roots: Vec<Change>,
    /// The bytes at each path, without those below it.
    pub paths: Vec<Change>,
    /// Shallow bytes.
    pub types: Vec<Change>,
}

impl<'a> Diff<'a> {
    pub fn new(old: &'a Summary, new: &'a Summary) -> Self {
        let merged = Merged::new(&[&old.outline, &new.outline]);
        let paths = merged.paths.iter().enumerate().filter(|(_, path)| change(&path.own_bytes) != 0);
        let paths = paths.map(|(id, path)| Change {
            name: merged.text(id),
            old: path.own_bytes[0],
            new: path.own_bytes[1],
            objects: Some(path.types.iter().map(|(_, counts)| change(counts)).sum()),
        });
        let roots = [old, new].map(|dump| dump.holders.iter().map(|row| (&*row.name, row.retained, None)));
        let types = [old, new].map(|dump| dump.types.iter().map(|row| (&*row.name, row.shallow, Some(row.count))));
        Self {
            old,
            new,
            growth: growth::find(&merged),
            roots: by_name(roots),
            paths: sorted(paths),
            types: by_name(types),
        }
    }

    pub fn bytes(&self) -> i64 {
        change(&[self.old.bytes, self.new.bytes])
    }

    /// What grew, beside what was freed. Widths are changes, so a large heap that stays as it is takes no room.
    pub fn picture(&self) -> Outline {
        let mut builder = Builder::new();
        for (half, more, less) in [(GREW, self.new, self.old), (FREED, self.old, self.new)] {
            let (more, less) = (&more.outline.branches, &less.outline.branches);
            let by_name: FxHashMap<_, _> =
                less.iter().enumerate().skip(1).map(|(id, branch)| ((branch.parent, &*branch.name), id)).collect();
            // By branch: its twin in the other dump, and its place in the picture.
            let mut ids = vec![(Some(0), builder.child(0, half, Kind::Holder))];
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

fn by_name<'a>(dumps: [impl Iterator<Item = (&'a str, u64, Option<u64>)>; 2]) -> Vec<Change> {
    let mut changes = FxHashMap::default();
    for (is_new, rows) in [false, true].into_iter().zip(dumps) {
        for (name, bytes, count) in rows {
            let row =
                changes.entry(name).or_insert_with(|| Change { name: name.into(), old: 0, new: 0, objects: None });
            *(if is_new { &mut row.new } else { &mut row.old }) += bytes;
            row.objects = count.map(|count| row.objects.unwrap_or(0) + count as i64 * if is_new { 1 } else { -1 });
        }
    }
    sorted(changes.into_values().filter(|row| row.old != row.new))
}

fn sorted(changes: impl Iterator<Item = Change>) -> Vec<Change> {
    let mut changes: Vec<_> = changes.collect();
    changes.sort_by(|a, b| b.bytes().cmp(&a.bytes()).then_with(|| a.name.cmp(&b.name)));
    changes
}
