//! The type graph for Graphviz: which holders and types retain which types, through which steps.

use crate::summary::outline::{Kind, Outline};
use crate::words;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

const NODES: usize = 30;

pub fn write(out: &mut dyn Write, outline: &Outline, top: Option<usize>) -> io::Result<()> {
    let (branches, whole) = (&outline.branches, outline.branches[0].bytes.max(1));
    let key = |id: usize| (branches[id].kind == Kind::Holder, &*branches[id].name);
    // A node's own and retained bytes; an arrow's bytes, and its heaviest step.
    let (mut nodes, mut arrows) = (BTreeMap::<_, [u64; 2]>::new(), BTreeMap::<_, (u64, (u64, &str))>::new());
    for (id, branch) in branches.iter().enumerate().skip(1).filter(|(_, branch)| branch.kind != Kind::Step) {
        let is_nested = outline
            .ancestry(branch.parent)
            .into_iter()
            .any(|above| branches[above].kind == branch.kind && key(above) == key(id));
        let [own, retained] = nodes.entry(key(id)).or_default();
        (*own, *retained) = (*own + branch.own_bytes, *retained + if is_nested { 0 } else { branch.bytes });
        let parent = &branches[branch.parent];
        let (from, step) = if parent.kind == Kind::Step { (parent.parent, &*parent.name) } else { (branch.parent, "") };
        let (bytes, heaviest) = arrows.entry((key(from), key(id))).or_default();
        (*bytes, *heaviest) = (*bytes + branch.bytes, (branch.bytes, step).max(*heaviest));
    }
    let mut nodes: Vec<_> =
        nodes.into_iter().filter(|(_, [_, retained])| top.is_some() || *retained >= whole / 1000).collect();
    nodes.sort_by_key(|&(_, [_, retained])| Reverse(retained));
    nodes.truncate(top.unwrap_or(NODES));
    writeln!(
        out,
        "digraph heap {{\n  node [shape=box style=\"filled,rounded\" fontname=sans]\n  edge [fontname=sans fontsize=10]"
    )?;
    let mut numbers = BTreeMap::new();
    for (number, &(key @ (is_holder, name), [own, retained])) in nodes.iter().enumerate() {
        let (color, own) =
            if is_holder { ("#a9c8f0", String::new()) } else { ("#fbcf9b", format!(", {} own", words::bytes(own))) };
        writeln!(
            out,
            "  n{number} [label=\"{}\\n{} retained{own}\" fillcolor=\"{color}\"]",
            quoted(name),
            words::bytes(retained)
        )?;
        numbers.insert(key, number);
    }
    for ((from, to), (bytes, (_, step))) in
        arrows.into_iter().filter(|(_, (bytes, _))| top.is_some() || *bytes >= whole / 1000)
    {
        if let Some((from, to)) = numbers.get(&from).zip(numbers.get(&to)) {
            let width = 1.0 + 6.0 * (bytes as f64 / whole as f64).min(1.0);
            writeln!(
                out,
                "  n{from} -> n{to} [label=\" {}\\n{}\" penwidth={width:.1}]",
                quoted(step),
                words::bytes(bytes)
            )?;
        }
    }
    writeln!(out, "}}")
}

/// Graphviz expands backslashes and entities in a label.
fn quoted(name: &str) -> String {
    words::printable(&words::shorten(name, 70, "…")).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
