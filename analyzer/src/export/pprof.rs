//! A profile for pprof. Its stacks are those that allocated the memory, or the paths that hold it, or one on the other.

use crate::analysis::Analysis;
use crate::graph::Interner;
use crate::report::flames::Flames;
use crate::summary::Filter;
use crate::summary::sites::stacks::Stack;
use crate::summary::sites::{self, NOT_SAMPLED, Samples, shares};
use crate::words;
use flate2::Compression;
use flate2::write::GzEncoder;
use heapstats_format::Facts;
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// The fields of `profile.proto` that are used. Names are positions in `strings`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    value_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    nanoseconds: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// The stack, with the leaf first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

/// A module. If it has functions, pprof does not look for its file.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    start: u64,
    #[prost(uint64, tag = "3")]
    end: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    /// The inlined functions first.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

/// A name in the profile. It has no `system_name`, which pprof would demangle and strip of its type parameters.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

/// Writes a profile with the paths of the dominator tree for stacks, so that each root has exactly what it retains.
///
/// If the dump has samples, a path's bytes are divided among the stacks that allocated them, and it goes on top of those.
pub fn write(out: &mut dyn Write, analysis: &Analysis, filter: &Filter) -> io::Result<()> {
    let samples = Samples::new(analysis);
    let (paths, placement) = analysis.dominator_paths();
    let (whole, branch_of_path) = Flames::of_paths(&paths);
    let (tree, kept) = whole.filtered_with_ids(filter);
    let mut by_branch = FxHashMap::<usize, Vec<&sites::Sample>>::default();
    for sample in &samples.0 {
        by_branch.entry(kept[branch_of_path[placement.of(sample.position).index()]]).or_default().push(sample);
    }
    let mut builder = Builder::new(analysis);
    for (id, branch) in tree.branches.iter().enumerate().skip(1).filter(|(_, it)| it.own_bytes > 0 || it.count > 0) {
        let path: Vec<u64> = tree.path(id).into_iter().rev().map(|branch| builder.name(&branch.name)).collect();
        let own = by_branch.remove(&id).unwrap_or_default();
        let (mut count, mut bytes) = (branch.count, branch.own_bytes);
        for (sample, share) in own.iter().zip(shares::apportion(&own, branch.own_bytes)) {
            let objects = (u128::from(count) * u128::from(share) / u128::from(bytes.max(1))) as u64;
            let locations = [path.clone(), builder.stack(&sample.stack)].concat();
            builder.add(locations, [objects, share], &[]);
            (count, bytes) = (count - objects, bytes - share);
        }
        builder.add(path, [count, bytes], &[]);
    }
    builder.finish(out)
}

/// Writes a profile with only the allocation stacks. Each sample has its object's `type` and `path` as labels.
pub fn write_stacks(out: &mut dyn Write, analysis: &Analysis, filter: &Filter) -> io::Result<()> {
    let (mut builder, samples) = (Builder::new(analysis), Samples::new(analysis));
    let (weighted, rest) = samples.weighted(analysis.bytes());
    for (sample, bytes) in weighted {
        let labels = [("type", &*sample.type_name), ("path", &*sample.path)];
        let functions = sample.stack.frames.iter().map(|(place, _)| &*place.name);
        if functions.chain(labels.map(|(_, text)| text)).any(|name| filter.matches(name)) {
            let locations = builder.stack(&sample.stack);
            builder.add(locations, [bytes / sample.size.max(1), bytes], &labels);
        }
    }
    if filter.matches(NOT_SAMPLED) {
        let unknown = builder.name(NOT_SAMPLED);
        builder.add(vec![unknown], [0, rest], &[]);
    }
    builder.finish(out)
}

/// Makes a profile with the sample types `inuse_objects` and `inuse_space`, in which each part is once.
struct Builder<'a> {
    facts: &'a Facts,
    profile: Profile,
    strings: Interner<String>,
    /// Each function's name and file.
    functions: Interner<(u64, u64)>,
    locations: Interner<LocationKey>,
}

/// A location's mapping, its address, and its functions with their lines.
type LocationKey = (u64, u64, Vec<(u64, u64)>);

impl<'a> Builder<'a> {
    fn new(analysis: &'a Analysis) -> Self {
        let profile = Profile {
            value_types: vec![ValueType { name: 1, unit: 2 }, ValueType { name: 3, unit: 4 }],
            nanoseconds: analysis.nodes.catalog.info.time_ms.saturating_mul(1_000_000),
            ..Profile::default()
        };
        let strings = ["", "inuse_objects", "count", "inuse_space", "bytes"].map(String::from).into_iter().collect();
        Self { facts: &analysis.nodes.facts, profile, strings, functions: <_>::default(), locations: <_>::default() }
    }

    fn string(&mut self, text: &str) -> u64 {
        self.strings.insert_full(words::printable(text).into()).0 as u64
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let key = (self.string(name), self.string(file));
        self.functions.insert_full(key).0 as u64 + 1
    }

    /// The id of a location that is only a `name`.
    fn name(&mut self, name: &str) -> u64 {
        let function = self.function(name, "");
        self.locations.insert_full((0, 0, vec![(function, 0)])).0 as u64 + 1
    }

    /// The ids of the locations of `stack`, innermost first.
    fn stack(&mut self, stack: &Stack) -> Vec<u64> {
        let mut ids = Vec::new();
        for frames in stack.frames.chunk_by(|one, other| one.1 == other.1) {
            let location = &self.facts.sampling.locations[frames[0].1 as usize];
            // A recursive call repeats its location.
            for inlined in frames.chunks(location.frames.len().max(1)) {
                let lines =
                    inlined.iter().map(|(place, _)| (self.function(&place.name, &place.file), place.line.into()));
                let lines = lines.collect();
                // The addresses in the file of a position-independent module start at 0.
                let loaded = location.module.map(|position| &self.facts.modules[position as usize].addresses);
                let bias = loaded.filter(|range| !range.contains(&location.address)).map_or(0, |range| range.start);
                let mapping = location.module.map_or(0, |position| u64::from(position) + 1);
                ids.push(
                    self.locations.insert_full((mapping, location.address.wrapping_add(bias), lines)).0 as u64 + 1,
                );
            }
        }
        ids
    }

    /// Adds a sample of so many objects and bytes, unless it has neither.
    fn add(&mut self, locations: Vec<u64>, values: [u64; 2], labels: &[(&str, &str)]) {
        if values != [0, 0] {
            let labels =
                labels.iter().map(|(key, text)| Label { key: self.string(key), text: self.string(text) }).collect();
            self.profile.samples.push(Sample { locations, values: values.into(), labels });
        }
    }

    /// Writes the profile, gzipped.
    fn finish(mut self, out: &mut dyn Write) -> io::Result<()> {
        for (id, module) in (1..).zip(&self.facts.modules).filter(|_| !self.facts.sampling.samples.is_empty()) {
            let build_id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            let (file, build_id) = (self.string(&module.name), self.string(&build_id));
            let (start, end) = (module.addresses.start, module.addresses.end);
            self.profile.mappings.push(Mapping { id, start, end, file, build_id, has_functions: true });
        }
        let location = |(id, (mapping, address, lines)): (u64, LocationKey)| {
            let lines = lines.into_iter().map(|(function, line)| Line { function, line }).collect();
            Location { id, mapping, address, lines }
        };
        let profile = Profile {
            strings: self.strings.into_iter().collect(),
            functions: (1..).zip(self.functions).map(|(id, (name, file))| Function { id, name, file }).collect(),
            locations: (1..).zip(self.locations).map(location).collect(),
            ..self.profile
        };
        let mut packed = GzEncoder::new(out, Compression::fast());
        packed.write_all(&profile.encode_to_vec())?;
        packed.finish().map(drop)
    }
}
