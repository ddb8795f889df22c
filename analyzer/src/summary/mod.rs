//! What reports say about one dump, by name. It is small, so a series of dumps keeps only these.

pub mod filter;
pub mod origin;
pub mod outline;
mod sentences;

use crate::analysis::holders::Kind;
use crate::analysis::{Analysis, suspects};
use filter::Filter;
use heapstats_format::{Facts, Info, ThreadCounters};
use origin::Origin;
use outline::Outline;
pub use sentences::{Suspect, path_text};
use std::path::Path;

/// How many of the biggest objects are kept, unless more are asked for.
const BIGGEST: usize = 20;

pub struct Summary {
    pub info: Info,
    pub facts: Facts,
    pub origin: Origin,
    pub objects: u64,
    pub edges: u64,
    pub bytes: u64,
    pub shared_bytes: u64,
    pub unreachable_bytes: u64,
    pub typed_bytes: u64,
    pub suspects: Vec<Suspect>,
    /// Like every list here, largest first.
    pub holders: Vec<Holder>,
    pub types: Vec<Type>,
    pub biggest: Vec<Biggest>,
    pub spare: Vec<Spare>,
    pub threads: Vec<ThreadCounters>,
    pub outline: Outline,
}

pub struct Holder {
    pub name: String,
    pub retained: u64,
    pub role: Role,
}

pub enum Role {
    Root { kind: String, type_name: String, location: String, reachable: Option<u64> },
    Shared { roots: Vec<String> },
    Unreachable,
}

pub struct Type {
    pub name: String,
    pub count: u64,
    pub shallow: u64,
    pub retained: u64,
}

pub struct Biggest {
    pub id: u64,
    pub type_name: String,
    pub retained: u64,
    pub path: String,
}

/// The unused capacity of the containers at one path.
pub struct Spare {
    pub path: String,
    pub bytes: u64,
    pub capacity_bytes: u64,
}

impl Summary {
    /// `filter` only decides which objects are candidates for `biggest`.
    pub fn new(analysis: &Analysis, path: &Path, filter: &Filter) -> Self {
        let graph = &analysis.graph;
        let types = analysis.types.largest_first().into_iter();
        Self {
            info: graph.catalog.info.clone(),
            facts: graph.facts.clone(),
            origin: Origin::new(path, &graph.catalog.info),
            objects: graph.object_count() as u64,
            edges: graph.edge_count() as u64,
            bytes: analysis.bytes(),
            shared_bytes: analysis.holders.bytes(|kind| matches!(kind, Kind::Shared(_))),
            unreachable_bytes: analysis.holders.bytes(|kind| *kind == Kind::Unreachable),
            typed_bytes: analysis.typed_bytes(),
            suspects: suspects::find(analysis).iter().map(|suspect| Suspect::new(analysis, suspect)).collect(),
            holders: holders(analysis),
            types: types
                .map(|row| Type {
                    name: row.name.clone(),
                    count: row.count,
                    shallow: row.shallow,
                    retained: row.retained,
                })
                .collect(),
            biggest: biggest(analysis, filter),
            spare: spare(analysis),
            threads: {
                let mut threads = graph.catalog.threads.clone();
                threads.sort_by_key(|thread| std::cmp::Reverse(thread.allocated));
                threads
            },
            outline: Outline::new(analysis),
        }
    }
}

impl Summary {
    /// Bytes, garbage included, if they were counted.
    pub fn allocated(&self) -> Option<u64> {
        self.threads.iter().map(|thread| thread.allocated).reduce(u64::saturating_add)
    }

    /// The bytes per second that one process has allocated since an earlier dump of it.
    pub fn allocation_rate(&self, earlier: &Self) -> Option<u64> {
        let milliseconds = self
            .info
            .time_ms
            .checked_sub(earlier.info.time_ms)
            .filter(|&time| time > 0 && self.info.pid == earlier.info.pid)?;
        Some((self.allocated()?.checked_sub(earlier.allocated()?)? as f64 * 1000.0 / milliseconds as f64) as u64)
    }
}

fn holders(analysis: &Analysis) -> Vec<Holder> {
    let roots = &analysis.graph.catalog.roots;
    let role = |kind: &Kind| match *kind {
        Kind::Root { index, reachable } => {
            let root = roots[index].clone();
            Role::Root { kind: root.kind, type_name: root.type_name, location: root.location, reachable }
        }
        Kind::Shared(ref sharers) => {
            Role::Shared { roots: sharers.iter().map(|&index| roots[index].name.clone()).collect() }
        }
        Kind::Unreachable => Role::Unreachable,
    };
    let list = analysis.holders.list.iter();
    list.map(|holder| Holder { name: holder.name.clone(), retained: holder.bytes, role: role(&holder.kind) }).collect()
}

fn biggest(analysis: &Analysis, filter: &Filter) -> Vec<Biggest> {
    let wanted = filter.top.unwrap_or(0).max(BIGGEST);
    let candidates = analysis.biggest(if filter.focus.is_some() { wanted.saturating_mul(500) } else { wanted });
    let described = candidates.into_iter().map(|place| Biggest {
        id: analysis.id(place),
        type_name: analysis.types.at(place).name.clone(),
        retained: analysis.tree.retained(place),
        path: path_text(analysis, analysis.frame_of(place)),
    });
    described.filter(|object| filter.matches(&object.path) || filter.matches(&object.type_name)).take(wanted).collect()
}

fn spare(analysis: &Analysis) -> Vec<Spare> {
    const MOST: usize = 100;
    let mut frames: Vec<_> = (0..).zip(&analysis.paths.frames).filter(|(_, frame)| frame.spare_bytes > 0).collect();
    frames.sort_by_key(|(_, frame)| std::cmp::Reverse(frame.spare_bytes));
    let rows = frames.into_iter().take(MOST);
    rows.map(|(id, frame)| Spare {
        path: path_text(analysis, id),
        bytes: frame.spare_bytes,
        capacity_bytes: frame.own_bytes,
    })
    .collect()
}
