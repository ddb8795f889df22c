//! What a dump has measured of single objects, added up by frame.

use super::Analysis;
use super::paths::FrameId;
use heapstats_format::facts::MeasureKind;

/// Some of the objects of a frame, and the bytes that have been measured of them.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// The number of objects.
    pub objects: u64,
    /// The bytes.
    pub bytes: u64,
}

/// A [`Tally`] for each frame. It takes no memory if all are empty.
#[derive(Clone, Default)]
pub struct ByFrame(Vec<Tally>);

/// The measures of a heap's objects, by frame.
pub struct Measures {
    /// The bytes that are not resident.
    pub untouched: ByFrame,
    /// The resident bytes that count towards other processes.
    pub shared: ByFrame,
    /// The objects that have the contents of another.
    pub copies: ByFrame,
    /// The bytes of buffers outside the slices that alone keep them alive.
    pub outside_slices: ByFrame,
    /// The objects that count more references than there are.
    pub lost_references: ByFrame,
    /// The storage of containers that have no element.
    pub empty: ByFrame,
    /// The bytes that objects own outside the heap.
    pub outside_heap: ByFrame,
    /// The objects that are mappings.
    pub mappings: ByFrame,
    /// The resident bytes of mapped files.
    pub files: ByFrame,
    /// For each allocator, the free memory that objects pin.
    pub pins: Vec<(String, ByFrame)>,
    /// The first two again, each frame with those below it.
    untouched_below: ByFrame,
    shared_below: ByFrame,
}

impl ByFrame {
    /// The tally of `frame`.
    pub fn get(&self, frame: FrameId) -> Tally {
        self.0.get(frame.index()).copied().unwrap_or_default()
    }

    /// The bytes of all frames.
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|tally| tally.bytes).sum()
    }

    /// Tallies `objects`, each of which is a node and its bytes.
    fn new(analysis: &Analysis, objects: impl Iterator<Item = (u32, u64)>) -> Self {
        let mut tallies = Vec::new();
        for (node, bytes) in objects {
            tallies.resize(analysis.paths.iter().len(), Tally::default());
            let tally = &mut tallies[analysis.paths.frame_of(analysis.tree.position(node)).index()];
            (tally.objects, tally.bytes) = (tally.objects + 1, tally.bytes + bytes);
        }
        Self(tallies)
    }

    /// These tallies, each with those of the frames below it.
    fn with_below(&self, analysis: &Analysis) -> Self {
        let mut sums = self.0.clone();
        let parents: Vec<_> = analysis.paths.iter().take(sums.len()).map(|(_, frame)| frame.parent()).collect();
        for (index, parent) in parents.into_iter().enumerate().rev() {
            if let Some(parent) = parent {
                sums[parent.index()].bytes += sums[index].bytes;
            }
        }
        Self(sums)
    }
}

impl Measures {
    /// Adds up the measures among the facts of `analysis`.
    pub fn new(analysis: &Analysis) -> Self {
        let nodes = &analysis.nodes;
        let of_kind = |kind| nodes.facts.measures.iter().filter(move |measure| measure.kind == kind);
        let tally = |kind| {
            ByFrame::new(analysis, of_kind(kind).flat_map(|measure| measure.iter()).map(|(id, bytes)| (id.0, bytes)))
        };
        // A sample may give a frame a little more than it has, and a damaged image any amount.
        let within_frames = |mut tallies: ByFrame, extra: &ByFrame| {
            for (tally, (id, frame)) in tallies.0.iter_mut().zip(analysis.paths.iter()) {
                tally.bytes = tally.bytes.min(frame.own_bytes + extra.get(id).bytes);
            }
            tallies
        };
        let own = |kind| within_frames(tally(kind), &ByFrame::default());
        let (untouched, files) = (own(MeasureKind::Untouched), tally(MeasureKind::File));
        let shared = within_frames(tally(MeasureKind::Shared), &files);
        let empty = nodes.objects.fills.iter().filter(|fill| fill.length == 0 && fill.capacity > 0);
        let empty = empty.map(|fill| (fill.node, nodes.size(fill.node)));
        let collections =
            of_kind(MeasureKind::Empty).flat_map(|measure| measure.iter()).map(|(id, bytes)| (id.0, bytes));
        let pins = of_kind(MeasureKind::Pins).map(|measure| {
            (measure.name.clone(), ByFrame::new(analysis, measure.iter().map(|(id, bytes)| (id.0, bytes))))
        });
        Self {
            untouched_below: untouched.with_below(analysis),
            shared_below: within_frames(shared.clone(), &ByFrame::default()).with_below(analysis),
            untouched,
            shared,
            copies: own(MeasureKind::Copy),
            outside_slices: own(MeasureKind::OutsideSlices),
            lost_references: own(MeasureKind::LostReference),
            empty: within_frames(ByFrame::new(analysis, empty.chain(collections)), &ByFrame::default()),
            outside_heap: tally(MeasureKind::OutsideHeap),
            mappings: own(MeasureKind::Mapping),
            files,
            pins: pins.collect(),
        }
    }

    /// The bytes of `frame` and of those below it that are resident, or swapped out.
    pub fn resident(&self, analysis: &Analysis, frame: FrameId) -> u64 {
        analysis.paths[frame].bytes - self.untouched_below.get(frame).bytes
    }

    /// The part of those bytes that counts towards this process, from 0 to 1.
    pub fn own_share(&self, analysis: &Analysis, frame: FrameId) -> f64 {
        1.0 - (self.shared_below.get(frame).bytes as f64 / self.resident(analysis, frame).max(1) as f64).min(1.0)
    }
}
