//! Where a click leads: to a thing that has a [`Key`], in one of the dumps.

use super::keys::Key;
use super::moments::Moments;
use super::queries::shown;
use crate::advice;
use crate::analysis::finding_kind::FindingKind;
use crate::evidence::{Evidence, Lead};
use crate::name_key::NameKey;
use crate::summary::{Summary, resident_map};
use heapstats_format::facts::{MemoryKind, ResidentPart};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

/// The thing that has `key`. It is in the dump at a position among the page's, or else in the one that is explored.
#[derive(Clone, Copy)]
pub struct Target {
    pub key: Key,
    pub dump: Option<usize>,
}

/// A finding or a growth, as far as it has objects or memory to lead to.
pub struct Statement<'a> {
    pub sentence: String,
    pub evidence: &'a Evidence,
    /// The path of its objects, if it has any.
    pub objects: Option<NameKey>,
    /// What kind of memory it is about, and the name of that place.
    pub kind: Option<FindingKind>,
    pub place: &'a str,
    /// The position of the dump that its single objects are in, unless that is the one that is explored.
    pub dump: Option<usize>,
}

/// Finds the dump for each key that is made of names.
pub enum Targets {
    /// All are in the dump that is explored.
    Own,
    /// Each is in the dump that has the most bytes of it: at the last moment if possible, and otherwise at the first.
    Largest(FxHashMap<Key, (usize, (bool, u64))>),
}

impl Targets {
    /// The targets among those dumps of `moments` that the page `can_open`.
    pub fn among(moments: &Moments, can_open: impl Fn(usize) -> bool) -> Self {
        let mut best = FxHashMap::<Key, (usize, (bool, u64))>::default();
        for position in moments.ends.clone().into_iter().flatten().filter(|&position| can_open(position)) {
            let (dump, is_last) = (&moments.dumps()[position], moments.ends[1].contains(&position));
            let paths =
                dump.paths.keys().into_iter().zip(dump.paths.iter()).map(|(key, (_, it))| (Key::Branch(key), it.bytes));
            let holders = dump.holders.iter().map(|row| (Key::HolderCalled(NameKey::of(&row.name)), row.retained));
            let types = dump.types.iter().flat_map(|row| {
                [&row.name, &row.short_name].map(|name| (Key::TypeCalled(NameKey::of(name)), row.totals.shallow))
            });
            let sites = dump.sites.iter().map(|site| (Key::SiteCalled(NameKey::of(&site.place.label())), site.bytes));
            for (key, bytes) in paths.chain(holders).chain(types).chain(sites) {
                let known = best.entry(key).or_insert((position, (is_last, bytes)));
                *known = if known.1 < (is_last, bytes) { (position, (is_last, bytes)) } else { *known };
            }
        }
        Self::Largest(best)
    }

    /// The target that has `key`, if any dump has it.
    pub fn find(&self, key: Key) -> Option<Target> {
        match self {
            Self::Own => Some(Target { key, dump: None }),
            Self::Largest(best) => best.get(&key).map(|&(dump, _)| Target { key, dump: Some(dump) }),
        }
    }

    /// The target for the holder called `name`. In the sum of a service, that name may stand for several alike roots.
    pub fn holder(&self, name: &str) -> Option<Target> {
        self.find(Key::HolderCalled(NameKey::of(name))).or_else(|| self.find(Key::Branch(NameKey::of(name))))
    }

    /// The row of a `statement` about `summary`, and one for each line of its evidence. Unless the page `shows_values`,
    /// the lines that have any are left out.
    pub fn row(&self, statement: Statement, summary: &Summary, shows_values: bool) -> Value {
        let Statement { sentence, evidence, objects, kind, place, dump } = statement;
        let at_path = |path| self.find(Key::Branch(path));
        let subject = match objects.and_then(|path| Some((path, at_path(path)?))) {
            Some((path, target)) => {
                let waste = kind.filter(|kind| kind.is_waste()).map(|kind| Key::waste(path, kind));
                let mut row = aimed(json!({"zoom": target.key.to_string()}), Some(target));
                waste.inspect(|&key| row = aimed(row.take(), Some(Target { key, dump: dump.or(target.dump) })));
                row
            }
            None if kind.is_some() && summary.resident.is_some() => {
                self.in_map(json!({}), &frames_of_place(summary, kind, place))
            }
            None => json!({}),
        };
        let line = |(text, lead): (&String, &Lead)| {
            let mut row = match *lead {
                Lead::Subject => subject.clone(),
                Lead::Path(path) => at_path(path).map_or(subject.clone(), |target| aimed(json!({}), Some(target))),
                Lead::Object(id) => aimed(json!({}), shows_values.then_some(Some(Target { key: Key::Id(id), dump }))?),
            };
            row["name"] = text.as_str().into();
            Some(row)
        };
        let mut row = subject.clone();
        row["name"] = shown(&sentence).into();
        row["evidence"] = evidence.lines.iter().zip(&evidence.leads).filter_map(line).collect();
        row
    }

    /// `row`, leading to the frame of the map of resident memory that these `names` lead to.
    pub fn in_map(&self, mut row: Value, names: &[&str]) -> Value {
        row["frames"] = names.iter().filter(|name| !name.is_empty()).map(|name| shown(name)).collect();
        row["latest"] = matches!(self, Self::Largest(_)).into();
        row
    }
}

/// `row`, leading to the `target` if there is one.
pub fn aimed(mut row: Value, target: Option<Target>) -> Value {
    if let Some(Target { key, dump }) = target {
        (row["key"], row["dump"]) = (key.to_string().into(), json!(dump));
    }
    row
}

/// The frames that lead to the `place` which a finding of that `kind` names. There are none if no one part is that place.
fn frames_of_place<'a>(summary: &'a Summary, kind: Option<FindingKind>, place: &str) -> Vec<&'a str> {
    let is_of_kind = |part: &&ResidentPart| {
        let kinds = [
            (FindingKind::FreeMemory, advice::is_free(part)),
            (FindingKind::Overhead, part.kind == MemoryKind::Overhead),
        ];
        kinds.iter().all(|&(it, is_it)| is_it == (kind == Some(it)))
    };
    let mut parts = summary.map.iter().flat_map(|map| &map.parts).filter(is_of_kind);
    let part = parts.find(|part| part.name == place || part.detail == place);
    // Free memory is in several parts.
    part.map(|part| resident_map::frames(part)[..if advice::is_free(part) { 1 } else { 3 }].to_vec())
        .unwrap_or_default()
}
