//! The paths as a profile for pprof: each name is a function, and each path a stack.

use crate::summary::path_tree::PathTree;
use crate::words;
use flate2::Compression;
use flate2::write::GzEncoder;
use heapstats_format::Info;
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
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
}

/// A name in the profile. It has no `system_name`, which pprof would demangle and strip of its type parameters.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
}

/// Writes `tree` as a gzipped profile with the sample types `inuse_objects` and `inuse_space`.
pub fn write(out: &mut dyn Write, tree: &PathTree, info: &Info) -> io::Result<()> {
    let mut profile = Profile {
        strings: ["", "inuse_objects", "count", "inuse_space", "bytes"].map(String::from).into(),
        value_types: vec![ValueType { name: 1, unit: 2 }, ValueType { name: 3, unit: 4 }],
        nanoseconds: info.time_ms.saturating_mul(1_000_000),
        ..Profile::default()
    };
    let mut ids = FxHashMap::default();
    for (position, branch) in tree.branches.iter().enumerate().skip(1) {
        // A name's string, function and location have one number.
        ids.entry(&branch.name).or_insert_with(|| {
            let id = profile.strings.len() as u64;
            profile.strings.push(words::printable(&branch.name).into());
            profile.functions.push(Function { id, name: id });
            profile.locations.push(Location { id, lines: vec![Line { function: id }] });
            id
        });
        if branch.own_bytes > 0 || branch.count > 0 {
            let locations = tree.path(position).into_iter().rev().map(|branch| ids[&branch.name]).collect();
            profile.samples.push(Sample { locations, values: vec![branch.count, branch.own_bytes] });
        }
    }
    let mut packed = GzEncoder::new(out, Compression::fast());
    packed.write_all(&profile.encode_to_vec())?;
    packed.finish().map(drop)
}
