//! The graph of types for Graphviz: which holders and types retain which types, and through which steps.

use crate::report::flames::{Branch, BranchKind, Flames};
use crate::words::{self, bytes};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Unless the user says how many, so many boxes are drawn, and nothing smaller than one part in `MIN_SHARE`.
const BOXES: usize = 30;
const MIN_SHARE: u64 = 1000;

/// What a box stands for: a holder or a type, at any path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key<'a> {
    is_holder: bool,
    name: &'a str,
}

#[derive(Default)]
struct BoxSize {
    own: u64,
    retained: u64,
}

#[derive(Default)]
struct Arrow<'a> {
    bytes: u64,
    /// The bytes and the name of the step that carries most.
    heaviest_step: (u64, &'a str),
}

/// Writes the `top` largest holders and types in `tree`, and the arrows among them.
pub fn write(out: &mut dyn Write, tree: &Flames, top: Option<usize>) -> io::Result<()> {
    let (boxes, arrows) = merge_by_name(tree);
    let whole = tree.bytes().max(1);
    let is_visible = |bytes: u64| top.is_some() || bytes >= whole / MIN_SHARE;
    let mut boxes: Vec<_> = boxes.into_iter().filter(|(_, size)| is_visible(size.retained)).collect();
    boxes.sort_by_key(|(_, size)| Reverse(size.retained));
    boxes.truncate(top.unwrap_or(BOXES));

    writeln!(out, "digraph heap {{")?;
    writeln!(out, "  node [shape=box style=\"filled,rounded\" fontname=sans]\n  edge [fontname=sans fontsize=10]")?;
    let mut numbers = BTreeMap::new();
    for (number, (key, size)) in boxes.into_iter().enumerate() {
        let (color, own) =
            if key.is_holder { ("#a9c8f0", String::new()) } else { ("#fbcf9b", format!(", {} own", bytes(size.own))) };
        let label = format!("{}\\n{} retained{own}", quoted(key.name), bytes(size.retained));
        writeln!(out, "  n{number} [label=\"{label}\" fillcolor=\"{color}\"]")?;
        numbers.insert(key, number);
    }
    for ((from, to), arrow) in arrows.into_iter().filter(|(_, arrow)| is_visible(arrow.bytes)) {
        if let Some((from, to)) = numbers.get(&from).zip(numbers.get(&to)) {
            let width = 1.0 + 6.0 * (arrow.bytes as f64 / whole as f64).min(1.0);
            let label = format!(" {}\\n{}", quoted(arrow.heaviest_step.1), bytes(arrow.bytes));
            writeln!(out, "  n{from} -> n{to} [label=\"{label}\" penwidth={width:.1}]")?;
        }
    }
    writeln!(out, "}}")
}

type Arrows<'a> = BTreeMap<(Key<'a>, Key<'a>), Arrow<'a>>;

fn merge_by_name(tree: &Flames) -> (BTreeMap<Key<'_>, BoxSize>, Arrows<'_>) {
    fn key(branch: &Branch) -> Key<'_> {
        Key { is_holder: branch.kind.is_holder(), name: &branch.name }
    }
    let (mut boxes, mut arrows) = (BTreeMap::<_, BoxSize>::new(), Arrows::new());
    for branch in tree.branches.iter().skip(1).filter(|branch| branch.kind != BranchKind::Step) {
        let is_nested =
            tree.path(branch.parent).iter().any(|above| above.kind == branch.kind && above.name == branch.name);
        let size = boxes.entry(key(branch)).or_default();
        size.own += branch.own_bytes;
        size.retained += if is_nested { 0 } else { branch.bytes };
        let parent = &tree.branches[branch.parent];
        let (from, step) =
            if parent.kind == BranchKind::Step { (&tree.branches[parent.parent], &*parent.name) } else { (parent, "") };
        let arrow = arrows.entry((key(from), key(branch))).or_default();
        arrow.bytes += branch.bytes;
        arrow.heaviest_step = arrow.heaviest_step.max((branch.bytes, step));
    }
    (boxes, arrows)
}

/// `name` as the inside of a label, in which Graphviz would expand backslashes and entities.
fn quoted(name: &str) -> String {
    words::printable(&words::shorten(name, 70, "…")).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
