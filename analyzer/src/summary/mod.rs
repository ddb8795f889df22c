//! What reports say about one dump, by name. A summary is small, so a series of dumps keeps only these.
//!
//! `findings` words the first lines, `rows` and `resident` fill the tables, and `path_tree` is what pictures draw.
//! Its `landmarks` let a diff follow objects from one dump to the next.

mod dump_file;
mod filter;
mod findings;
mod landmarks;
pub mod path_tree;
pub mod resident;
pub mod rows;

pub use filter::Filter;
pub use findings::Finding;

use crate::analysis::Analysis;
use crate::analysis::holders::HolderKind;
use crate::notes::{self, Note};
use dump_file::DumpFile;
use heapstats_format::{Facts, Info, ThreadCounters};
use path_tree::PathTree;
use resident::Resident;
use rows::{HolderRow, ObjectRow, SpareRow, TypeRow};
use std::path::Path;

/// The totals, findings and paths of one dump, without its objects.
///
/// It is all that a [`Diff`](crate::Diff), a [`Timeline`](crate::Timeline) or [`Budgets`](crate::Budgets) need. Get one
/// from [`Heap::summary`](crate::Heap::summary), or with less memory from [`Summary::open`].
#[derive(Clone)]
pub struct Summary {
    pub(crate) info: Info,
    pub(crate) facts: Facts,
    pub(crate) file: DumpFile,
    pub(crate) objects: u64,
    pub(crate) edges: u64,
    pub(crate) bytes: u64,
    pub(crate) shared_bytes: u64,
    pub(crate) unreachable_bytes: u64,
    pub(crate) typed_bytes: u64,
    pub(crate) inferred_bytes: u64,
    pub(crate) resident: Option<Resident>,
    pub(crate) notes: Vec<Note>,
    /// Like every list here, largest first.
    pub(crate) findings: Vec<Finding>,
    pub(crate) holders: Vec<HolderRow>,
    pub(crate) types: Vec<TypeRow>,
    pub(crate) biggest: Vec<ObjectRow>,
    pub(crate) spare: Vec<SpareRow>,
    pub(crate) threads: Vec<ThreadCounters>,
    pub(crate) paths: PathTree,
}

impl Summary {
    /// Summarises the `analysis` of the dump at `path`. `filter` decides only which of the biggest objects are kept.
    pub(crate) fn new(analysis: &Analysis, path: &Path, filter: &Filter) -> Self {
        let (catalog, facts) = (&analysis.nodes.catalog, &analysis.nodes.facts);
        let mut threads = catalog.threads.clone();
        threads.sort_by_key(|thread| std::cmp::Reverse(thread.allocated));
        let suspects = crate::analysis::findings::find(analysis);
        Self {
            info: catalog.info.clone(),
            facts: facts.clone(),
            file: DumpFile::new(path, &catalog.info),
            objects: analysis.nodes.object_count() as u64,
            edges: analysis.edge_count as u64,
            bytes: analysis.bytes(),
            shared_bytes: analysis.holders.bytes(|kind| matches!(kind, HolderKind::Shared(_))),
            unreachable_bytes: analysis.holders.bytes(|kind| *kind == HolderKind::Unreachable),
            typed_bytes: analysis.typed_bytes(),
            inferred_bytes: analysis.inferred_bytes(),
            resident: Resident::new(&catalog.info, analysis.bytes()),
            notes: notes::of(facts),
            findings: suspects.iter().map(|suspect| Finding::new(analysis, suspect)).collect(),
            holders: rows::holders(analysis),
            types: rows::types(analysis),
            biggest: rows::biggest_objects(analysis, filter),
            spare: rows::spare_capacity(analysis),
            threads,
            paths: PathTree::of_homes(analysis),
        }
    }

    /// The path that the dump was read from.
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// The program, the process and the time that the dump is of.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// The bytes of all objects.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The bytes of the objects that no root reaches.
    pub fn unreachable_bytes(&self) -> u64 {
        self.unreachable_bytes
    }

    /// What stands out in the heap, largest first. It is empty if nothing does.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// What the dump missed, and what else its reader should know.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// Whether a part of the heap is missing from the dump, so that its sizes are lower bounds.
    pub fn is_incomplete(&self) -> bool {
        self.notes.iter().any(Note::is_incomplete)
    }

    /// All the bytes that the program has allocated, those that it has freed included, if they were counted.
    pub(crate) fn allocated(&self) -> Option<u64> {
        self.threads.iter().map(|thread| thread.allocated).reduce(u64::saturating_add)
    }

    /// The bytes per second that the process has allocated since an `earlier` dump of it, if they were counted.
    pub(crate) fn allocation_rate(&self, earlier: &Self) -> Option<u64> {
        let milliseconds = self.info.time_ms.checked_sub(earlier.info.time_ms)?;
        let bytes = self.allocated()?.checked_sub(earlier.allocated()?)?;
        (milliseconds > 0 && self.info.pid == earlier.info.pid)
            .then(|| (bytes as f64 * 1000.0 / milliseconds as f64) as u64)
    }
}
