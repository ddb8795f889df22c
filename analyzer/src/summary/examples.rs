//! What a dump's values say of the objects at its large paths: which one is far larger than the rest, and what they look like.

use crate::analysis::paths::{PathId, Paths};
use crate::analysis::piles::MANY;
use crate::analysis::tree::Position;
use crate::analysis::{Analysis, waste};
use crate::evidence::{Lead, Remark};
use crate::graph::{OrderedMap, Reach};
use crate::name_key::NameKey;
use crate::words;
use heapstats_format::facts::MeasureKind;
use heapstats_format::values::KEYS;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Only so many paths get examples: the largest, if they have one part in so many of the heap.
const MOST_PATHS: usize = 1000;
const LEAST_SHARE: u64 = 1000;
/// An object is far larger than the rest if it has so many times their average.
const FAR_LARGER: u64 = 8;
/// It is named for a finding of which it has one part in so many, and at most so many are.
const LEAST_PART: u64 = 10;
const MOST_SINGLED_OUT: usize = 2;
/// The objects that are shown of a path, and the copies that are compared.
const SHOWN: u64 = 3;
const COMPARED_COPIES: u64 = 200;
/// Once a line has so many characters, it gets no more examples.
const LINE_WIDTH: usize = 100;

/// The lines of evidence that have values in them, by path. It is empty unless findings may have values.
#[derive(Clone, Default)]
pub struct Examples(FxHashMap<NameKey, OfPath>);

#[derive(Clone, Default)]
struct OfPath {
    /// The line on the object that has most of the bytes, with those bytes, and whether it has a key.
    largest: Option<(Remark, u64, bool)>,
    typical: Option<Remark>,
    copies: Option<Remark>,
}

/// The members of one path, as far as a pass over the heap has come.
#[derive(Default)]
struct Members {
    count: u64,
    bytes: u64,
    largest: Option<(u64, Position)>,
    /// A few, evenly spread.
    picked: Vec<Position>,
}

impl Examples {
    /// Looks at the large paths of `analysis`.
    pub fn new(analysis: &Analysis) -> Self {
        if analysis.nodes.values.reach < Reach::Findings {
            return Self::default();
        }
        let paths = &analysis.paths;
        let large =
            paths.iter().filter(|(_, path)| path.parent.is_some() && path.bytes >= analysis.bytes() / LEAST_SHARE);
        let mut large = Vec::from_iter(large.map(|(id, _)| id));
        large.sort_by_key(|&id| Reverse(paths[id].bytes));
        large.truncate(MOST_PATHS);
        let of_path = |(&id, members): (&PathId, Members)| {
            let (largest, typical) = (largest(analysis, id, &members), typical(analysis, id, &members.picked));
            (paths.key(id), OfPath { largest, typical, copies: copies(analysis, id) })
        };
        Self(large.iter().zip(members(analysis, &large)).map(of_path).collect())
    }

    /// The lines for a finding about so many `bytes` in the pile at `head`: which objects have them, and what its members are.
    pub fn of_pile(&self, paths: &Paths, head: PathId, bytes: u64) -> Vec<Remark> {
        let along = paths.chain(head).into_iter().filter_map(|id| self.0.get(&paths.key(id))?.largest.as_ref());
        let large = along.filter(|(_, size, _)| *size >= bytes / LEAST_PART).enumerate();
        // What is inside the first one is told apart only by a key.
        let large = large.filter(|&(index, &(.., has_key))| index == 0 || has_key).take(MOST_SINGLED_OUT);
        let typical = self.0.get(&paths.key(head)).and_then(|it| it.typical.as_ref());
        large.map(|(_, (remark, ..))| remark).chain(typical).cloned().collect()
    }

    /// The same lines for the report on a service, where they must say that they are about process `pid`.
    pub fn in_process(&self, pid: u64) -> Self {
        let mut copy = self.clone();
        let largest = copy.0.values_mut().filter_map(|it| it.largest.as_mut());
        largest.for_each(|(remark, ..)| remark.text.insert_str(0, &format!("in process {pid}, ")));
        copy
    }

    /// The line on the duplicates at the path `id`.
    pub fn of_copies(&self, paths: &Paths, id: PathId) -> Vec<Remark> {
        Vec::from_iter(self.0.get(&paths.key(id)).and_then(|it| it.copies.clone()))
    }
}

/// The members of each of the `wanted` paths. A node of a list or a tree weighs only what no later node has.
fn members(analysis: &Analysis, wanted: &[PathId]) -> Vec<Members> {
    let (tree, mut all) = (&analysis.tree, Vec::from_iter(wanted.iter().map(|_| Members::default())));
    let mut slots = vec![None; analysis.paths.iter().len()];
    (0..).zip(wanted).for_each(|(slot, id): (u16, _)| slots[id.index()] = Some(slot));
    // For each path, the members below which the pass is, each with its weight so far.
    let mut open: Vec<Vec<(Position, u64)>> = vec![Vec::new(); wanted.len()];
    let close = |members: &mut Members, (position, bytes): (Position, u64)| {
        members.bytes += bytes;
        members.largest = members.largest.max(Some((bytes, position)));
    };
    for object in tree.subtree(Position::TOP).filter(|&it| analysis.is_object(it)) {
        let id = analysis.placement.of(object);
        let Some(slot) = slots[id.index()].filter(|_| analysis.is_member(object)).map(usize::from) else { continue };
        let (members, open) = (&mut all[slot], &mut open[slot]);
        while let Some(done) = open.pop_if(|(above, _)| !tree.is_below(object, *above)) {
            close(members, done);
        }
        open.last_mut().into_iter().for_each(|(_, bytes)| *bytes -= tree.retained(object));
        open.push((object, tree.retained(object)));
        let picked = members.picked.len() as u64;
        if picked < SHOWN && members.count >= (2 * picked + 1) * analysis.paths[id].own.count / (2 * SHOWN) {
            members.picked.push(object);
        }
        members.count += 1;
    }
    all.iter_mut().zip(open).for_each(|(members, open)| open.into_iter().for_each(|done| close(members, done)));
    all
}

fn address(analysis: &Analysis, object: Position) -> u64 {
    analysis.nodes.objects.ids.get(analysis.tree.node(object))
}

/// The line on the largest of the `members` at the path `id`, if it stands out from many, or has a key and most of the bytes.
fn largest(analysis: &Analysis, id: PathId, members: &Members) -> Option<(Remark, u64, bool)> {
    let ((bytes, object), others) = (members.largest?, members.count - 1);
    let average = (members.bytes - bytes).checked_div(others).unwrap_or(0);
    let key = (bytes >= FAR_LARGER * average).then(|| analysis.key_of(object))?;
    let name = words::shorten_type(&analysis.paths[id].type_name(), 40);
    let size = match others {
        _ if members.count < MANY && key.is_none() => return None,
        0 => format!("the {name} has {}", words::bytes(bytes)),
        _ => {
            let [bytes, average] = [bytes, average].map(words::bytes);
            format!("one {name} has {bytes}, and the other {} average {average}", words::count(others))
        }
    };
    let (has_key, id) = (key.is_some(), address(analysis, object));
    let parts = [
        Some(words::object_id(&analysis.nodes.catalog.info, id)),
        key.map(|key| format!("under the key {key}")),
        analysis.preview_of_element(object),
    ];
    let text = format!("{size}: {}", Vec::from_iter(parts.into_iter().flatten()).join(" "));
    Some((Remark { text, lead: Lead::Object(id) }, bytes, has_key))
}

/// A line that starts with `lead`, and has as many of the `examples` as fit.
fn line(analysis: &Analysis, lead: &str, examples: Vec<(Position, String)>) -> Option<Remark> {
    let (object, mut text) = (examples.first()?.0, lead.to_owned());
    let distinct = OrderedMap::<_, _>::from_iter(examples.into_iter().map(|(_, example)| (example, ())));
    for (index, example) in distinct.keys().enumerate() {
        if index == 0 || text.chars().count() + example.chars().count() <= LINE_WIDTH {
            text += &format!("{} {example}", if index == 0 { "" } else { "," });
        }
    }
    Some(Remark { text, lead: Lead::Object(address(analysis, object)) })
}

/// The line on what the `picked` members of the path `id` look like, or their keys if they have any.
fn typical(analysis: &Analysis, id: PathId, picked: &[Position]) -> Option<Remark> {
    let each =
        |text: &dyn Fn(Position) -> Option<String>| picked.iter().filter_map(|&it| Some((it, text(it)?))).collect();
    let path = Some(&analysis.paths[id]).filter(|path| path.own.count >= MANY)?;
    let lead = if path.step.name.contains(KEYS) { "the keys look like" } else { "they look like" };
    line(analysis, "the keys look like", each(&|it| analysis.key_of(it)))
        .or_else(|| line(analysis, lead, each(&|it| analysis.preview_of_element(it))))
}

/// The line on the commonest contents among a sample of the copies at the path `id`, if those are much of it.
fn copies(analysis: &Analysis, id: PathId) -> Option<Remark> {
    let tally = Some(analysis.measures.copies.get(id)).filter(|it| it.bytes > analysis.bytes() / 100)?;
    let sample =
        waste::measured(analysis, id, &MeasureKind::Copy).step_by(tally.objects.div_ceil(COMPARED_COPIES) as usize);
    let mut counts = OrderedMap::<String, (Position, u64)>::default();
    for (node, text) in sample.filter_map(|(node, _)| Some((node, analysis.preview(node)?))) {
        counts.entry(text).or_insert((analysis.tree.position(node), 0)).1 += 1;
    }
    counts.sort_by(|_, one, _, other| other.1.cmp(&one.1));
    line(
        analysis,
        "the copies look like",
        counts.into_iter().take(SHOWN as usize).map(|(text, (it, _))| (it, text)).collect(),
    )
}
