//! Edges' names as labels. Only the names in the program's source are kept: indexes and keys are not.

use super::columns::{EdgeColumns, KIND_BITS};
use super::json::Strings;
use super::meta::EdgeKind::{self, *};
use super::vocabulary::Vocabulary;
use crate::graph::{BitSet, Ids, edge_batches, raw};
use heapstats_format::{Label, Strength};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// The label of an edge that would hold, if it did not come from a debugger or from garbage.
pub const IGNORED: u32 = 0;
/// The label of an edge that paths leave out, like that from a root to its node.
pub const LEFT_OUT: u32 = 1;
/// The label of an edge without a name.
pub const UNNAMED: u32 = 2;
/// The labels of the edges to a `WeakMap`'s value: from its table, which does not hold it, and from its key, which
/// does.
const FROM_TABLE: u32 = 3;
const FROM_KEY: u32 = 4;

/// The names of the edges from a realm to its global object, from a typed array to its buffer, and from a string to its
/// pieces. Paths leave them out.
const TO_PARTS: [&str; 9] = [
    "security_token",
    "global_object",
    "global_proxy_object",
    "global_proxy",
    "extension",
    "buffer",
    "first",
    "second",
    "parent",
];

/// The kinds of edge that a file can have, in the order of their numbers.
const IN_FILE: [EdgeKind; 7] = [Context, Element, Property, Internal, Hidden, Shortcut, Weak];

/// The labels while they are made, and the kind of each.
#[derive(Default)]
struct LabelTable {
    labels: Vec<Label>,
    kinds: Vec<EdgeKind>,
}

impl LabelTable {
    /// Adds a label, and returns its id.
    ///
    /// An `Internal` or `Hidden` one is followed by a twin, for targets that are a part of their source.
    fn add(&mut self, name: String, kind: EdgeKind) -> u32 {
        let id = self.labels.len() as u32;
        let label =
            Label::new(name, if matches!(kind, Shortcut | Weak | Pair) { Strength::Weak } else { Strength::Owning });
        let part = matches!(kind, Internal | Hidden).then(|| Label { internal: true, ..label.clone() });
        self.labels.extend([label].into_iter().chain(part));
        self.kinds.resize(self.labels.len(), kind);
        id
    }
}

/// The id of a `WeakMap`'s table, if `name` is that of an edge to one of its values.
fn table_of_pair(name: &str) -> Option<u64> {
    let (front, id) = name.strip_suffix(')')?.rsplit_once(" pair in WeakMap (table @")?;
    id.parse().ok().filter(|_| front.contains(" / part of key ("))
}

/// Replaces the name and kind of each of the `edges` by a label. Returns the labels, and the kind of each.
pub fn assign(
    edges: &mut EdgeColumns,
    offsets: &[u32],
    ids: &Ids,
    is_part: &BitSet,
    strings: &Strings,
    vocabulary: &Vocabulary,
) -> (Vec<Label>, Vec<EdgeKind>) {
    let mut table = LabelTable::default();
    table.add("(not retaining)".into(), Weak);
    table.add(String::new(), Element);
    table.labels[LEFT_OUT as usize].internal = true;
    table.add(String::new(), Element);
    table.add("[WeakMap value]".into(), Pair);
    table.add("[WeakMap value]".into(), Internal);
    let entry = table.add("[values]".into(), Entry);
    // By string: where its labels start in `listed`, which has one for each kind that it is used with.
    let (mut starts, mut listed) = (raw::zeroed::<u32>(edges.used.len()), Vec::new());
    let (mut merged, mut pairs) = (FxHashMap::default(), FxHashMap::default());
    for (string, &used) in (0..).zip(&edges.used).filter(|(_, used)| **used != 0) {
        starts[string as usize] = listed.len() as u32;
        let name = strings.get(string);
        for kind in IN_FILE.into_iter().filter(|&kind| used >> kind as u8 & 1 != 0) {
            let mut merge = |name: &str| {
                *merged.entry((name.to_owned(), kind as u8)).or_insert_with(|| table.add(name.into(), kind))
            };
            listed.push(match (kind, table_of_pair(&name)) {
                (Property, _) if !vocabulary.has_property(&name) => entry,
                (Context | Property, _) => table.add(format!(".{name}"), kind),
                (Hidden, _) => merge(""),
                (Internal, _) if TO_PARTS.contains(&&*name) => LEFT_OUT,
                (Internal, Some(id)) => {
                    pairs.insert(string, id);
                    FROM_KEY
                }
                _ if kind == Element
                    || name.starts_with(|c: char| c.is_ascii_digit())
                    || name.contains("part of key") =>
                {
                    merge("[items]")
                }
                _ => merge(&format!("({name})")),
            });
        }
    }
    let (used, targets) = (&edges.used, &edges.targets);
    edge_batches(offsets, &mut edges.labels).into_par_iter().for_each(|(nodes, labels, first)| {
        for (edge, slot) in (first..).zip(labels) {
            let (string, kind) = (*slot >> KIND_BITS, *slot % (1 << KIND_BITS));
            let earlier = raw::count_ones((used[string as usize] & ((1 << kind) - 1)).into());
            let label = listed[(starts[string as usize] + earlier) as usize];
            *slot = label
                + u32::from(
                    (kind == Internal as u32 || kind == Hidden as u32)
                        & (label != LEFT_OUT)
                        & is_part.contains(targets[edge]),
                );
            if label == FROM_KEY {
                let later = offsets[nodes.start as usize..nodes.end as usize]
                    .partition_point(|&offset| offset as usize <= edge);
                *slot = if pairs[&string] == ids.get(nodes.start + later as u32 - 1) { FROM_TABLE } else { FROM_KEY };
            }
        }
    });
    (table.labels, table.kinds)
}
