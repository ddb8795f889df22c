//! The lines that allocated the objects, if the program has traced that, as stacks of one frame.

use super::objects::Objects;
use super::records::Place;
use crate::graph::Interner;
use heapstats_format::ObjectId;
use heapstats_format::facts::{Facts, Location, Module, Sample, SourceFrame};
use heapstats_notation::libraries;

/// About the most samples that are kept. The file has a line for each object, which is more than any report needs.
const MOST_SAMPLES: u64 = 1 << 16;

/// Adds the samples of `objects` to `facts`.
pub fn record(objects: &Objects, facts: &mut Facts) {
    let records = &objects.records;
    let traced = || objects.nodes().filter(|&node| objects.place(node).is_some());
    let period = traced().map(|node| records.sizes[node as usize]).sum::<u64>() / MOST_SAMPLES + 1;
    let mut random = fastrand::Rng::with_seed(0);
    let sample = |node| {
        let (size, stack) = (records.sizes[node as usize], records.place_of[node as usize]);
        (random.u64(..period) < size).then(|| Sample::new(ObjectId(node), stack, size.max(period)))
    };
    facts.sampling.samples = traced().filter_map(sample).collect();
    if facts.sampling.samples.is_empty() {
        return;
    }
    let mut names = Interner::<String>::default();
    let location = |Place { file, line }: &Place| {
        let is_library = libraries::of_path(&file.text()).is_some();
        // The file's `method` is often one that the line has called, such as `new`, and would join unrelated lines.
        let [function, file] =
            [format!("line {line}"), file.text().into()].map(|name| names.insert_full(name).0 as u32);
        let mut location = Location::new(Some(0), 0, false);
        location.frames.push(SourceFrame::new(function, file, *line, is_library));
        location
    };
    facts.sampling.locations = records.places.iter().map(location).collect();
    facts.sampling.stacks = (0..records.places.len() as u32).map(|place| vec![place]).collect();
    facts.sampling.names = names.into_iter().collect();
    facts.modules.push(Module::new("ruby", 0..0, []));
}
