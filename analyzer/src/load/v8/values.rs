//! The values in a V8 snapshot. They take another reading, which is made only when somebody asks for one.
//!
//! A snapshot has the text of strings and the names of properties. It has numbers only if it was asked for them.

use super::columns::{EdgeColumns, KIND_BITS};
use super::meta::{EdgeKind, NodeKind};
use super::vocabulary::Vocabulary;
use super::{Names, Snapshot};
use crate::graph::{Node, Sizes};
use crate::input::Input;
use anyhow::Result;
use heapstats_format::ObjectId;
use heapstats_format::values::{FIRST_ENTRIES, ITEMS, KEYS, MAX_TEXT, Recorder, VALUES, Value, ValueRun};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// The most pieces that are looked at for the start of a string that has been concatenated.
const MOST_PIECES: usize = 1 << 10;
/// A `Map`'s table has three counts, its buckets, and two entries for each of those: a key, a value and a link.
const TABLE_COUNTS: u64 = 3;
const ENTRY: u64 = 3;
const CONSTANTS: [&str; 4] = ["true", "false", "null", "undefined"];
const ODDBALL: &str = "system / Oddball";

/// A snapshot, with what is needed to read its values.
struct Reader<'a> {
    names: &'a Names<'a>,
    edges: &'a EdgeColumns,
    offsets: &'a [u32],
    sizes: &'a Sizes,
    vocabulary: Vocabulary,
    /// The tables of maps and sets.
    tables: FxHashSet<Node>,
}

/// The values of all objects in `input`, which is in UTF-8.
pub fn values(input: &Input) -> Result<Vec<ValueRun<'static>>> {
    let Snapshot { names, objects, offsets, edges, .. } = &Snapshot::read(input)?;
    let (vocabulary, count) = (Vocabulary::new(names, edges, offsets), names.kinds.len() as Node);
    let mut reader = Reader { names, edges, offsets, sizes: &objects.sizes, vocabulary, tables: <_>::default() };
    let owners = (0..count).into_par_iter().filter(|&node| names.kind(node) == NodeKind::Object);
    reader.tables = owners.filter_map(|node| reader.follow(node, "table")).collect();
    let run = |first: Node| {
        let mut out = Recorder::new(ObjectId(first));
        for node in (first..count).take(Recorder::RUN) {
            reader.object(node, &mut out);
            out.end_object();
        }
        out.finish()
    };
    Ok((0..count).into_par_iter().step_by(Recorder::RUN).map(run).collect())
}

impl Reader<'_> {
    fn edges_of(&self, node: Node) -> Range<usize> {
        self.offsets[node as usize] as usize..self.offsets[node as usize + 1] as usize
    }

    /// The target of the edge of V8's own from `node` that is called `name`.
    fn follow(&self, node: Node, name: &str) -> Option<Node> {
        let edge = self.edges_of(node).find(|&edge| self.names.is_edge_called(self.edges, edge, name))?;
        Some(self.edges.targets[edge])
    }

    fn object(&self, node: Node, out: &mut Recorder) {
        match self.names.kind(node) {
            NodeKind::String => out.own(Value::text(&self.names.name(node))),
            NodeKind::Concatenation => _ = self.concatenation(node).inspect(|text| out.own(Value::text(text))),
            NodeKind::Number => {
                let text = self.follow(node, "value").map(|text| self.names.name(text)).unwrap_or_default();
                let number = text.parse().map(Value::Integer).or_else(|_| text.parse().map(Value::Float));
                out.field("", number.ok().or(CONSTANTS.contains(&&*text).then_some(Value::Word(&text))), None);
            }
            NodeKind::Object | NodeKind::Closure => self.properties(node, out),
            _ if self.tables.contains(&node) => _ = self.entries(node, out),
            // The object of a constant is named after it, or in an older V8 has that name as its first string.
            NodeKind::Hidden | NodeKind::Native => {
                let name = self.names.name(node);
                let targets = self.edges_of(node).map(|edge| self.edges.targets[edge]).take_while(|_| name == ODDBALL);
                let mut texts = targets.filter(|&target| self.names.kind(target) == NodeKind::String);
                let name = texts.next().map(|text| self.names.name(text)).unwrap_or(name);
                out.field("", CONSTANTS.contains(&&*name).then_some(Value::Word(&name)), None);
            }
            _ => {}
        }
    }

    /// The start of the string `node`, which is two others.
    fn concatenation(&self, node: Node) -> Option<String> {
        let (mut text, mut pending) = (String::new(), vec![node]);
        for _ in 0..MOST_PIECES {
            let Some(piece) = pending.pop().filter(|_| text.len() <= MAX_TEXT) else { return Some(text) };
            match self.names.kind(piece) {
                NodeKind::String => text += &self.names.name(piece),
                // Once it has been flattened, its second piece is empty and has no edge.
                NodeKind::Concatenation => {
                    pending.extend(self.follow(piece, "second").into_iter().chain([self.follow(piece, "first")?]))
                }
                // A slice does not say where in its parent it starts.
                _ => return None,
            }
        }
        None
    }

    /// Records the properties, the variables and the first elements of `node`.
    fn properties(&self, node: Node, out: &mut Recorder) {
        let mut elements = 0;
        for edge in self.edges_of(node) {
            let (target, is) =
                (Some(ObjectId(self.edges.targets[edge])), |kind| self.edges.name_if(edge, kind).is_some());
            if is(EdgeKind::Element) && elements < FIRST_ENTRIES {
                elements += 1;
                out.entry(|out| out.field(ITEMS, None, target));
            } else if is(EdgeKind::Property) || is(EdgeKind::Context) {
                match self.names.strings.get(self.edges.labels[edge] >> KIND_BITS) {
                    name if name == "__proto__" => {}
                    name if is(EdgeKind::Context) || self.vocabulary.has_property(&name) => {
                        out.field(&format!(".{name:.MAX_TEXT$}"), None, target)
                    }
                    key => out.entry(|out| {
                        out.field(KEYS, Some(Value::text(&key)), None);
                        out.field(VALUES, None, target);
                    }),
                }
            }
        }
    }

    /// Records the entries of `table`, if it is a `Map`'s. Its size tells that, and how many buckets come first.
    fn entries(&self, table: Node, out: &mut Recorder) -> Option<()> {
        let buckets_with = |slot: u64| {
            let size = self.sizes.get(table).checked_sub(slot * (2 + TABLE_COUNTS))?;
            let per_bucket = slot * (1 + 2 * ENTRY);
            Some(size / per_bucket).filter(|buckets| size % per_bucket == 0 && buckets.is_power_of_two())
        };
        // Chrome compresses its pointers, and Node does not.
        let first = TABLE_COUNTS + buckets_with(8).or_else(|| buckets_with(4))?;
        let slot = |edge| {
            let index: u64 = self.names.strings.get(self.edges.name_if(edge, EdgeKind::Internal)?).parse().ok()?;
            Some((index.checked_sub(first)?, ObjectId(self.edges.targets[edge])))
        };
        let slots = Vec::from_iter(self.edges_of(table).filter_map(slot));
        for entry in slots.chunk_by(|one, other| one.0 / ENTRY == other.0 / ENTRY) {
            let named = entry
                .iter()
                .filter_map(|&(index, target)| Some(([KEYS, VALUES].get((index % ENTRY) as usize)?, target)));
            out.entry(|out| named.for_each(|(name, target)| out.field(name, None, Some(target))));
        }
        Some(())
    }
}
