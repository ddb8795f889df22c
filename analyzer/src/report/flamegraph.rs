//! Folded stacks, and the flamegraph that inferno draws from them.

use super::flames::{BranchKind, Flames};
use crate::words;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Direction, Options, TextTruncateDirection};
use std::hash::BuildHasher;
use std::io::{self, Write};

const MAX_NAME_WIDTH: usize = 300;

/// `name` in a form that readers of folded stacks take for exactly one frame, and leave whole.
fn frame_name(name: &str) -> String {
    // U+037E looks like the semicolon, which cannot be escaped.
    let mut name = words::printable(&words::shorten(name.trim(), MAX_NAME_WIDTH, "…")).replace(';', "\u{37e}");
    // A last word of digits would be read as a count, a leading `# ` as a comment, and `_[k]` as an annotation.
    let counted = name.rfind(' ').filter(|&at| name[at + 1..].chars().all(|c| c.is_ascii_digit() || c == '.'));
    for at in counted.into_iter().chain(name.starts_with("# ").then_some(1)).collect::<Vec<_>>() {
        if name.as_bytes()[at] == b' ' {
            name.replace_range(at..=at, "\u{a0}");
        }
    }
    if name.is_empty() || name.ends_with(']') && name.rfind("_[") == name.len().checked_sub(4) {
        name.push('\u{200b}');
    }
    name
}

/// A folded stack for each branch that has bytes of its own. `names` has the frame of each branch.
fn stacks(tree: &Flames, names: Vec<String>) -> impl Iterator<Item = String> {
    let weighty = tree.preorder().filter(|&id| tree.branches[id].own_bytes > 0);
    weighty.map(move |id| {
        let frames: Vec<&str> = tree.ancestry(id).into_iter().map(|id| &*names[id]).collect();
        format!("{} {}", frames.join(";"), tree.branches[id].own_bytes)
    })
}

fn frame_names(tree: &Flames) -> Vec<String> {
    tree.branches.iter().map(|branch| frame_name(&branch.name)).collect()
}

/// The lines of `tree` as folded stacks: `holder;step;type bytes`.
pub fn folded(tree: &Flames) -> impl Iterator<Item = String> {
    stacks(tree, frame_names(tree))
}

/// Draws `tree` as a flamegraph in SVG.
pub fn write(out: &mut dyn Write, tree: &Flames, title: &str, subtitle: &str) -> io::Result<()> {
    let (tree, mut palette) = (tree.drawable(), PaletteMap::default());
    for branch in &tree.branches {
        palette.insert(frame_name(&branch.name), color(&branch.name, branch.kind));
    }
    draw(out, folded(&tree).collect(), title, subtitle, &mut palette)
}

/// Draws the `tree` of a diff as a flamegraph: red where the heap grew, and blue where it was freed.
pub fn write_differential(out: &mut dyn Write, tree: &Flames, title: &str, subtitle: &str) -> io::Result<()> {
    let (tree, mut palette) = (tree.drawable(), PaletteMap::default());
    let mut names = frame_names(&tree);
    for (id, branch) in tree.branches.iter().enumerate().skip(1) {
        let is_freed = tree.path(id)[0].kind == BranchKind::Freed;
        let base = match branch.kind {
            BranchKind::Step => 205,
            BranchKind::Type => 160,
            _ => 125,
        };
        let pale = base + shade(&branch.name) / 2;
        // Colours go by name, so an invisible mark tells the halves apart.
        names[id].extend(is_freed.then_some('\u{2060}'));
        let color = if is_freed {
            Color { r: pale, g: pale / 2 + 115, b: 245 }
        } else {
            Color { r: 250, g: pale, b: pale - 10 }
        };
        palette.insert(names[id].clone(), color);
    }
    draw(out, stacks(&tree, names).collect(), title, subtitle, &mut palette)
}

/// Draws folded stacks in the order given, which must keep the stacks under any one frame together.
fn draw(
    out: &mut dyn Write,
    mut lines: Vec<String>,
    title: &str,
    subtitle: &str,
    palette: &mut PaletteMap,
) -> io::Result<()> {
    if lines.is_empty() {
        return writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="40"><text x="10" y="25">No bytes to show.</text></svg>"#
        );
    }
    palette.insert(String::new(), Color { r: 225, g: 225, b: 225 });
    let mut options = Options::default();
    options.title = words::printable(title).into();
    options.subtitle = Some(words::printable(subtitle).into());
    options.count_name = "bytes".into();
    options.name_type = "Held:".into();
    options.direction = Direction::Inverted;
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 252, g: 252, b: 250 }));
    options.deterministic = true;
    options.palette_map = Some(palette);
    options.frame_height = 20;
    options.min_width = 0.0;
    // Inferno's own sort can split a frame in two. In this mode it only reverses the lines.
    options.flame_chart = true;
    lines.reverse();
    inferno::flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

/// A small number that varies with `name`, so that neighbouring frames differ in colour.
fn shade(name: &str) -> u8 {
    (rustc_hash::FxBuildHasher.hash_one(name) % 36) as u8
}

/// The colour of a frame: roots are blue, shared memory violet, unreachable memory red, steps grey and types warm.
fn color(name: &str, kind: BranchKind) -> Color {
    let shade = shade(name);
    match kind {
        BranchKind::Unreachable => Color { r: 240, g: 120, b: 115 },
        BranchKind::Shared => Color { r: 185 + shade / 2, g: 160 + shade, b: 230 },
        BranchKind::Root | BranchKind::Freed => Color { r: 115 + shade, g: 165 + shade, b: 235 },
        BranchKind::Step => Color { r: 205 + shade / 2, g: 210 + shade / 2, b: 215 + shade / 2 },
        BranchKind::Type => Color { r: 250, g: 165 + shade * 3 / 2, b: 85 + shade },
    }
}
