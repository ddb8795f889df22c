//! What a dump has measured of single objects, added up by path.

use super::Sources;
use super::paths::{PathId, Paths};
use super::placement::Placement;
use heapstats_format::facts::MeasureKind;

/// Some of the objects of a path, and the bytes that have been measured of them.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// The number of objects.
    pub objects: u64,
    /// The bytes.
    pub bytes: u64,
}

/// A [`Tally`] for each path. It takes no memory if all are empty.
#[derive(Default)]
pub struct ByPath(Vec<Tally>);

/// The measures of a heap's objects, by path.
pub struct Measures {
    /// The bytes that are not resident.
    pub untouched: ByPath,
    /// The resident bytes that count towards other processes.
    pub shared: ByPath,
    /// The objects that have the contents of another.
    pub copies: ByPath,
    /// The bytes of buffers outside the slices that alone keep them alive.
    pub outside_slices: ByPath,
    /// The objects that count more references than there are.
    pub lost_references: ByPath,
    /// The storage of containers that have no element.
    pub empty: ByPath,
    /// The bytes that objects own outside the heap.
    pub outside_heap: ByPath,
    /// The objects that are mappings.
    pub mappings: ByPath,
    /// The resident bytes of mapped files.
    pub files: ByPath,
    /// For each allocator, the free memory that objects pin.
    pub pins: Vec<(String, ByPath)>,
}

impl ByPath {
    /// The tally of the path `id`.
    pub fn get(&self, id: PathId) -> Tally {
        self.0.get(id.index()).copied().unwrap_or_default()
    }

    /// The paths that have any bytes, each with its tally.
    pub fn iter(&self) -> impl Iterator<Item = (PathId, Tally)> {
        (0..).map(PathId).zip(self.0.iter().copied()).filter(|(_, tally)| tally.bytes > 0)
    }

    /// The bytes of all paths.
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|tally| tally.bytes).sum()
    }
}

impl Measures {
    /// Adds up the measures among a heap's facts, and tells its `paths` which of their bytes are not this process's.
    pub fn new(Sources { nodes, tree, .. }: Sources, paths: &mut Paths, placement: &Placement) -> Self {
        let by_path = |objects: &mut dyn Iterator<Item = (u32, u64)>| {
            let mut tallies = Vec::new();
            for (node, bytes) in objects {
                tallies.resize(paths.iter().len(), Tally::default());
                let tally = &mut tallies[placement.of(tree.position(node)).index()];
                (tally.objects, tally.bytes) = (tally.objects + 1, tally.bytes + bytes);
            }
            ByPath(tallies)
        };
        let of_kind = |kind| nodes.facts.measures.iter().filter(move |measure| measure.kind == kind);
        let objects = |kind| of_kind(kind).flat_map(|measure| measure.iter()).map(|(id, bytes)| (id.0, bytes));
        // A sample may give a path a little more than it has, and a damaged image any amount.
        let within_paths = |mut tallies: ByPath, extra: &ByPath| {
            for (tally, (id, path)) in tallies.0.iter_mut().zip(paths.iter()) {
                tally.bytes = tally.bytes.min(path.own.bytes + extra.get(id).bytes);
            }
            tallies
        };
        let own = |kind| within_paths(by_path(&mut objects(kind)), &ByPath::default());
        let files = by_path(&mut objects(MeasureKind::File));
        let empty = nodes.objects.fills.iter().filter(|fill| fill.length == 0 && fill.capacity > 0);
        let mut empty = empty.map(|fill| (fill.node, nodes.size(fill.node))).chain(objects(MeasureKind::Empty));
        let pins = of_kind(MeasureKind::Pins)
            .map(|it| (it.name.clone(), by_path(&mut it.iter().map(|(id, bytes)| (id.0, bytes)))));
        let measures = Self {
            untouched: own(MeasureKind::Untouched),
            shared: within_paths(by_path(&mut objects(MeasureKind::Shared)), &files),
            copies: own(MeasureKind::Copy),
            outside_slices: own(MeasureKind::OutsideSlices),
            lost_references: own(MeasureKind::LostReference),
            empty: within_paths(by_path(&mut empty), &ByPath::default()),
            outside_heap: by_path(&mut objects(MeasureKind::OutsideHeap)),
            mappings: own(MeasureKind::Mapping),
            files,
            pins: pins.collect(),
        };
        for (id, own) in (0..).map(PathId).zip(paths.list.iter_mut().map(|path| &mut path.own)) {
            own.untouched = measures.untouched.get(id).bytes;
            own.mapped = measures.mappings.get(id).bytes;
            own.elsewhere = measures.shared.get(id).bytes.min(own.bytes - own.untouched);
        }
        measures
    }
}
