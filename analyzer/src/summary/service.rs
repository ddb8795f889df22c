//! The dumps of several processes, added up so that each page counts once.

use super::path_tree::{BranchKind, Builder, PathTree, TOP};
use super::resident::Resident;
use super::resident_map::ResidentMap;
use super::rows::{HolderRow, Role, TypeRow};
use super::{MAX_FINDINGS, Summary, sums};
use crate::analysis::certainty::Certainty;
use crate::analysis::types::TypeTotals;
use crate::error::{Error, ErrorKind, Result};
use crate::graph::OrderedMap;
use crate::notes::Note;
use heapstats_format::facts::{MemoryKind, ResidentPart};
use std::cmp::Reverse;

/// A service of several processes, such as a master and its workers. As a [`Report`](crate::Report) it has a line for each.
///
/// ```no_run
/// use heapstats_analyzer::{Service, Summary};
///
/// let service = Service::new(vec![Summary::open("heap.dump.4211.1")?, Summary::open("heap.dump.4212.1")?])?;
/// for finding in service.whole().findings() {
///     println!("{finding}");
/// }
/// # Ok::<(), heapstats_analyzer::Error>(())
/// ```
pub struct Service {
    processes: Vec<Summary>,
    whole: Summary,
}

impl Service {
    /// Takes the latest of the `dumps` of each process. There must be at least one, and each must know its process.
    pub fn new(mut dumps: Vec<Summary>) -> Result<Self> {
        if let Some(dump) = dumps.iter().find(|dump| dump.info.pid == 0) {
            let message = format!("{} does not say which process it is of; report on it alone", dump.path().display());
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        dumps.sort_by_key(|dump| (dump.info.pid, Reverse(dump.file.time_ms)));
        dumps.dedup_by_key(|dump| dump.info.pid);
        let first = dumps.first().ok_or_else(|| Error::new(ErrorKind::InvalidRequest, "a service needs a dump"))?;
        Ok(Self { whole: add_up(first, &dumps), processes: dumps })
    }

    /// The dump of each process, in order of their ids.
    pub fn processes(&self) -> &[Summary] {
        &self.processes
    }

    /// All the processes as one, which can be compared and held to budgets like one dump.
    ///
    /// A page that several have is divided among them, as in the kernel's PSS, and one that was never touched does not
    /// count. Numbers of objects are plain sums.
    pub fn whole(&self) -> &Summary {
        &self.whole
    }
}

/// One summary of all the `dumps`, which goes by the name of the `first`.
fn add_up(first: &Summary, dumps: &[Summary]) -> Summary {
    let mut builder = Builder::new();
    let mut branch_ids = Vec::new();
    for tree in dumps.iter().map(Summary::proportional_paths) {
        let ids = builder.add_branches(tree);
        ids.iter().zip(&tree.branches).for_each(|(&id, branch)| builder.add(id, branch.count, branch.own_bytes));
        branch_ids.push(ids);
    }
    let paths = builder.finish();
    let parts: Vec<_> = dumps.iter().flat_map(proportional_parts).collect();
    let map = ResidentMap::new(&parts, dumps.iter().any(|dump| dump.map.as_ref().is_some_and(|map| map.is_estimated)));
    let all_bytes = map.as_ref().map_or(paths.bytes(), |map| map.total().resident + map.total().swapped);
    let sum = |figure: fn(&Summary) -> u64| dumps.iter().map(figure).fold(0, u64::saturating_add);
    let scaled = |figure: fn(&Summary) -> u64| {
        (sum(figure) as f64 * paths.bytes() as f64 / sum(|dump| dump.bytes).max(1) as f64) as u64
    };
    let holders = holders(&paths);
    let held = |wanted: fn(&Role) -> bool| holders.iter().filter(|row| wanted(&row.role)).map(|row| row.retained).sum();
    let places = sums::places(dumps);
    let findings = sums::findings(dumps, &paths, &branch_ids, &places, all_bytes);
    Summary {
        info: heapstats_format::Info { figures: Vec::new(), ..first.info.clone() },
        facts: <_>::default(),
        file: first.file.clone(),
        objects: sum(|dump| dump.objects),
        edges: sum(|dump| dump.edges),
        bytes: paths.bytes(),
        shared_bytes: held(|role| matches!(role, Role::Shared { .. })),
        unreachable_bytes: held(|role| matches!(role, Role::Unreachable)),
        typed_bytes: scaled(|dump| dump.typed_bytes),
        inferred_bytes: scaled(|dump| dump.inferred_bytes),
        mapping_bytes: scaled(|dump| dump.mapping_bytes),
        resident: map.as_ref().map(Resident::of_map),
        map,
        notes: notes(dumps),
        findings: findings.into_iter().take(MAX_FINDINGS).map(|finding| finding.among(all_bytes)).collect(),
        places,
        types: types(&paths),
        holders,
        biggest: Vec::new(),
        spare: Vec::new(),
        waste: Vec::new(),
        large_blocks: Vec::new(),
        threads: Vec::new(),
        paths,
        shared_paths: None,
        sites: Vec::new(),
        sites_by_holder: <_>::default(),
        sites_by_type: <_>::default(),
        samples: <_>::default(),
    }
}

/// The parts of the map of `dump`, each with only this process's share as its resident bytes.
fn proportional_parts(dump: &Summary) -> Vec<ResidentPart> {
    let Some(map) = &dump.map else {
        let mut all = ResidentPart::new(MemoryKind::Unexplained, "in dumps that have no map", "");
        all.resident = dump.resident_bytes().unwrap_or(dump.bytes).min(heapstats_format::MAX_BYTES);
        all.proportional = all.resident;
        return vec![all];
    };
    let mut parts = map.parts.clone();
    parts.iter_mut().for_each(|part| part.resident = part.proportional);
    parts
}

/// Each note once, with the process that has it unless all do.
fn notes(dumps: &[Summary]) -> Vec<Note> {
    let mut all: Vec<Note> = Vec::new();
    for dump in dumps {
        for mut note in dump.notes.iter().cloned() {
            if !dumps.iter().all(|other| other.notes.contains(&note)) {
                note.sentence = format!("process {}: {}", dump.info.pid, note.sentence);
            }
            let is_known = |other: &Note| *other == note || other.kind() == note.kind() && !note.is_incomplete();
            if !all.iter().any(is_known) {
                all.push(note);
            }
        }
    }
    all
}

/// A row for each start of a path.
fn holders(paths: &PathTree) -> Vec<HolderRow> {
    let row = |&id: &usize| {
        let branch = &paths.branches[id];
        let role = match branch.kind {
            BranchKind::Shared => Role::Shared { roots: Vec::new() },
            BranchKind::Unreachable => Role::Unreachable,
            _ => Role::Root { kind: String::new(), type_name: String::new(), location: String::new(), reachable: None },
        };
        HolderRow { name: branch.name.clone(), retained: branch.bytes, role, goroutines: 0 }
    };
    paths.branches[TOP].children.iter().map(row).collect()
}

/// A row for each type on the paths, those with the most shallow bytes first.
fn types(paths: &PathTree) -> Vec<TypeRow> {
    let mut rows = OrderedMap::<&str, (TypeTotals, Certainty)>::default();
    for (id, branch) in
        paths.branches.iter().enumerate().filter(|(_, it)| it.kind == BranchKind::Type || it.own_bytes > 0)
    {
        let (totals, certainty) = rows.entry(&branch.name).or_insert((TypeTotals::default(), Certainty::Unknown));
        let is_outermost = paths.path(id).iter().filter(|above| above.name == branch.name).count() == 1;
        totals.count += branch.count;
        totals.shallow += branch.own_bytes;
        totals.retained += if is_outermost { branch.bytes } else { 0 };
        *certainty = branch.certainty.into_iter().fold(*certainty, Certainty::and);
    }
    let row = |(name, (totals, certainty)): (&str, _)| TypeRow {
        name: name.into(),
        short_name: name.into(),
        totals,
        certainty,
        is_lower_bound: false,
        aliases: Vec::new(),
    };
    let mut rows: Vec<_> = rows.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.totals.shallow));
    rows
}
