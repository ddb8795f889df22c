//! The dumps of several processes, added up so that each page counts once.

use super::resident::Resident;
use super::resident_map::ResidentMap;
use super::rows::{HolderRow, Role, TypeRow};
use super::{Summary, sums};
use crate::analysis::certainty::Certainty;
use crate::analysis::path_builder::PathBuilder;
use crate::analysis::paths::{Figures, Path, Paths};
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
    let mut builder = PathBuilder::for_trees(dumps.iter().map(|dump| &*dump.paths));
    let own_share = |Path { own, .. }: &Path| Figures {
        bytes: own.bytes - own.untouched - own.elsewhere,
        untouched: 0,
        elsewhere: 0,
        ..*own
    };
    let ids = Vec::from_iter(dumps.iter().map(|dump| builder.add_tree(&dump.paths, 0, own_share)));
    let paths = builder.finish();
    let parts: Vec<_> = dumps.iter().flat_map(proportional_parts).collect();
    let map = ResidentMap::new(&parts, dumps.iter().any(|dump| dump.map.as_ref().is_some_and(|map| map.is_estimated)));
    let all_bytes = super::whole(map.as_ref(), paths.bytes());
    let sum = |figure: fn(&Summary) -> u64| dumps.iter().map(figure).fold(0, u64::saturating_add);
    let scaled = |figure: fn(&Summary) -> u64| {
        (sum(figure) as f64 * paths.bytes() as f64 / sum(|dump| dump.bytes).max(1) as f64) as u64
    };
    let holders = holders(&paths);
    let places = sums::places(dumps);
    let findings = sums::findings(dumps, &paths, &ids, &places, all_bytes);
    Summary {
        info: heapstats_format::Info { figures: Vec::new(), ..first.info.clone() },
        facts: <_>::default(),
        file: first.file.clone(),
        objects: sum(|dump| dump.objects),
        edges: sum(|dump| dump.edges),
        bytes: paths.bytes(),
        shared_bytes: 0,
        unreachable_bytes: holders
            .iter()
            .filter(|row| matches!(row.role, Role::Unreachable))
            .map(|row| row.retained)
            .sum(),
        typed_bytes: scaled(|dump| dump.typed_bytes),
        inferred_bytes: scaled(|dump| dump.inferred_bytes),
        mapping_bytes: scaled(|dump| dump.mapping_bytes),
        resident: map.as_ref().map(Resident::of_map),
        map,
        notes: notes(dumps),
        findings,
        places,
        runtime_heap: None,
        types: types(&paths),
        holders,
        biggest: Vec::new(),
        spare: Vec::new(),
        waste: Vec::new(),
        all_waste: Vec::new(),
        untouched: Vec::new(),
        threads: Vec::new(),
        paths: paths.into(),
        landmarks: <_>::default(),
        outline: None,
        sites: Vec::new(),
        sites_by_holder: <_>::default(),
        sites_by_type: <_>::default(),
        samples: <_>::default(),
        additions: <_>::default(),
        examples: <_>::default(),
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
fn holders(paths: &Paths) -> Vec<HolderRow> {
    let mut rows = OrderedMap::<&str, HolderRow>::default();
    for Path { kind, bytes, .. } in paths.tops().iter().map(|&top| &paths[top]) {
        let (type_name, location) = (kind.type_name.clone(), kind.location.clone());
        let role = if kind.is_unreachable() {
            Role::Unreachable
        } else {
            Role::Root { kind: String::new(), type_name, location, reachable: None }
        };
        rows.entry(&kind.name).or_insert(HolderRow { name: kind.name.to_string(), retained: 0, role }).retained +=
            bytes;
    }
    rows.sort_by(|_, one, _, other| other.retained.cmp(&one.retained));
    rows.into_values().collect()
}

/// A row for each type on the paths, those with the most shallow bytes first.
fn types(paths: &Paths) -> Vec<TypeRow> {
    let mut rows = OrderedMap::<&str, (TypeTotals, Certainty)>::default();
    for (id, path) in paths.iter().filter(|(_, path)| path.parent.is_some() || path.own.bytes > 0) {
        let (totals, certainty) = rows.entry(&path.kind.name).or_insert((TypeTotals::default(), Certainty::Unknown));
        let is_outermost = paths.ancestry(id).skip(1).all(|above| paths[above].kind.name != path.kind.name);
        totals.count += path.own.count;
        totals.shallow += path.own.bytes;
        totals.retained += if is_outermost { path.bytes } else { 0 };
        *certainty = certainty.and(path.certainty());
    }
    let row = |(name, (totals, certainty)): (&str, _)| TypeRow {
        library: None,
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
