//! What reports say about one dump, by name. A summary is small, so a series of dumps keeps only these.
//!
//! `findings`, `places` and `runtime_heap` choose the first lines, and `wording` puts a pile into words. `rows`, `resident`
//! and `resident_map` fill the tables. The `landmarks` let a diff follow objects from one dump to the next, and `sites`
//! says who made them, as `examples` says which they are. `service` adds summaries up, and `sums` their findings.
//! Within a timeline an `outline` is enough.

mod dump_file;
mod examples;
mod filter;
mod findings;
mod landmarks;
pub mod outline;
mod places;
pub mod resident;
pub mod resident_map;
pub mod rows;
pub mod runtime_heap;
mod service;
pub mod sites;
mod sums;
pub mod wording;

pub use filter::Filter;
pub use findings::Finding;
pub use service::Service;

use crate::analysis::finding_kind::FindingKind;
use crate::analysis::holders::HolderKind;
use crate::analysis::measures::Tally;
use crate::analysis::path_builder::PathBuilder;
use crate::analysis::paths::{Paths, Role};
use crate::analysis::piles::{self, Scales};
use crate::analysis::{Analysis, waste};
use crate::name_key::NameKey;
use crate::notes::{self, Note};
use dump_file::DumpFile;
use examples::Examples;
use heapstats_format::{Facts, Info, ThreadCounters, figure};
use landmarks::Landmarks;
use resident::Resident;
use resident_map::ResidentMap;
use rows::{HolderRow, ObjectRow, SpareRow, TypeRow, UntouchedRow, WasteRow};
use sites::{Additions, Samples, Site, SitesByName};
use std::path::Path;
use std::sync::Arc;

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
    /// The bytes of the objects that are mappings, and so have no type to know.
    pub(crate) mapping_bytes: u64,
    pub(crate) resident: Option<Resident>,
    pub(crate) map: Option<ResidentMap>,
    pub(crate) notes: Vec<Note>,
    pub(crate) findings: Vec<Finding>,
    /// All the memory that is in no live object. Like every list from here on, it has the largest first.
    pub(crate) places: Vec<Finding>,
    /// The heap of a runtime that the dump sees only as mappings.
    pub(crate) runtime_heap: Option<Finding>,
    pub(crate) holders: Vec<HolderRow>,
    pub(crate) types: Vec<TypeRow>,
    pub(crate) biggest: Vec<ObjectRow>,
    pub(crate) spare: Vec<SpareRow>,
    pub(crate) waste: Vec<WasteRow>,
    /// Each kind of waste at each path that has more than a little, for the sum of a service.
    all_waste: Vec<(NameKey, FindingKind, Tally)>,
    pub(crate) untouched: Vec<UntouchedRow>,
    pub(crate) threads: Vec<ThreadCounters>,
    pub(crate) paths: Arc<Paths>,
    pub(crate) landmarks: Landmarks,
    pub(crate) sites: Vec<Site>,
    pub(crate) sites_by_holder: SitesByName,
    pub(crate) sites_by_type: SitesByName,
    pub(crate) samples: Samples,
    pub(crate) additions: Additions,
    pub(crate) examples: Examples,
    /// It stands in for the holders and the types in the middle of a timeline.
    outline: Option<outline::Outline>,
}

impl Summary {
    /// Summarises the `analysis` of the dump at `path`. `filter` decides only which of the biggest objects are kept.
    pub(crate) fn new(analysis: &Analysis, path: &Path, filter: &Filter) -> Self {
        let (catalog, facts) = (&analysis.nodes.catalog, &analysis.nodes.facts);
        let mut threads = catalog.threads.clone();
        threads.sort_by_key(|thread| std::cmp::Reverse(thread.allocated));
        let (samples, additions) = Samples::with_additions(analysis);
        let (all_waste, examples) = (waste::all(analysis), Examples::new(analysis));
        let (waste, weights) =
            (waste::largest(&all_waste), piles::weigh(&analysis.paths, |own| own.bytes - own.untouched));
        let scales = &Scales::of_dump(&analysis.paths, &weights);
        let map = ResidentMap::new(&facts.resident, catalog.info.figure(figure::RESIDENT_IS_ESTIMATED) == Some(1));
        let places = places::all(analysis, scales, map.as_ref());
        let all_bytes = whole(map.as_ref(), analysis.bytes());
        let runtime_heap = map.as_ref().and_then(|map| runtime_heap::finding(facts, map));
        let search = findings::Search {
            analysis,
            scales,
            details: findings::Details { samples: &samples, examples: &examples },
        };
        let mut findings = search.run(&waste, |pile| {
            runtime_heap.is_none() || !runtime_heap::covers(&analysis.paths, &pile.extent(&analysis.paths))
        });
        findings.extend(places::standing_out(&places, all_bytes, facts).into_iter().chain(runtime_heap.clone()));
        let mut kept_facts = facts.clone();
        (kept_facts.measures, kept_facts.watching) = Default::default();
        Self {
            info: catalog.info.clone(),
            facts: kept_facts,
            file: DumpFile::new(path, &catalog.info),
            objects: analysis.nodes.object_count() as u64,
            edges: analysis.edge_count as u64,
            bytes: analysis.bytes(),
            shared_bytes: analysis.holders.bytes(|kind| matches!(kind, HolderKind::Shared(_))),
            unreachable_bytes: analysis.holders.bytes(|kind| *kind == HolderKind::Unreachable),
            typed_bytes: analysis.typed_bytes(),
            inferred_bytes: analysis.inferred_bytes(),
            mapping_bytes: analysis.measures.mappings.bytes(),
            resident: map.as_ref().map(Resident::of_map).or_else(|| Resident::new(&catalog.info, analysis.bytes())),
            map,
            notes: notes::with_more(facts, analysis.notes_on_libraries()),
            findings: findings::first_lines(findings, all_bytes),
            places,
            runtime_heap,
            holders: rows::holders(analysis),
            types: rows::types(analysis),
            biggest: rows::biggest_objects(analysis, filter),
            spare: rows::spare_capacity(&analysis.paths),
            waste: rows::waste(&analysis.paths, &waste),
            all_waste: sums::worth_adding(&analysis.paths, &all_waste),
            untouched: rows::untouched(&analysis.paths),
            threads,
            paths: analysis.paths.clone(),
            landmarks: Landmarks::new(analysis),
            sites: samples.sites(analysis.bytes()),
            sites_by_holder: samples.sites_by_holder(analysis),
            sites_by_type: samples.sites_by_type(analysis),
            samples,
            additions,
            examples,
            outline: None,
        }
    }

    /// Forgets the paths that have fewer than `least` bytes. Their objects count towards the path above.
    pub(crate) fn prune(&mut self, least: u64) {
        let mut builder = PathBuilder::for_trees([&*self.paths]);
        let ids = builder.add_tree(&self.paths, least, |path| path.own);
        self.landmarks.list.iter_mut().for_each(|landmark| landmark.path = ids[landmark.path.index()]);
        self.samples.0.iter_mut().for_each(|sample| sample.at = ids[sample.at.index()]);
        self.paths = Arc::new(builder.finish());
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

    /// The process's resident bytes, if the dump has measured them.
    pub fn resident_bytes(&self) -> Option<u64> {
        self.resident.as_ref().map(|resident| resident.total)
    }

    /// The bytes of the objects that no root reaches.
    pub fn unreachable_bytes(&self) -> u64 {
        self.unreachable_bytes
    }

    /// The bytes of which a finding gives its share, and what those are.
    pub(crate) fn whole(&self) -> (u64, &'static str) {
        (whole(self.map.as_ref(), self.bytes), if self.map.is_some() { "resident memory" } else { "the heap" })
    }

    /// The part of the unreachable bytes that is a collector's garbage. It comes and goes with each collection, so no budget counts it.
    pub(crate) fn garbage_bytes(&self) -> u64 {
        self.paths.top_with(Role::Garbage).map_or(0, |top| self.paths[top].bytes)
    }

    /// What stands out in the program's memory, the most likely cause of trouble first. It is empty if nothing does.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Where the heap's objects were allocated, largest first. It is empty if the program took no samples.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// Whether the program took samples, or has so small a heap that it may have none by chance.
    pub(crate) fn may_be_sampled(&self) -> bool {
        !self.samples.0.is_empty() || self.bytes < 4 << 20 || self.samples_are_writes()
    }

    /// Whether the samples are only of what was made while the process was watched.
    pub(crate) fn samples_are_writes(&self) -> bool {
        self.info.figure(figure::SAMPLES_ARE_WRITES) == Some(1)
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

/// All the memory in a `map`, or without one the `bytes` of the heap.
fn whole(map: Option<&ResidentMap>, bytes: u64) -> u64 {
    map.map(ResidentMap::total).map_or(bytes, |total| total.resident + total.swapped)
}
