//! Folded stacks, and the flamegraph that inferno draws from them.

use crate::analysis::holders::{SHARED, UNREACHABLE};
use crate::compare::diff::FREED;
use crate::summary::outline::{Kind, Outline};
use crate::words;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Direction, Options, TextTruncateDirection};
use std::hash::BuildHasher;
use std::io::{self, Write};

const LONGEST_NAME: usize = 300;

/// A name that folded-stack readers take for exactly one frame, and leave whole.
fn frame_name(name: &str) -> String {
    // U+037E looks like the semicolon, which cannot be escaped.
    let mut name = words::printable(&words::shorten(name.trim(), LONGEST_NAME, "…")).replace(';', "\u{37e}");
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

/// One line for each branch that has bytes of its own, with each branch's frame from `names`.
fn stacks(outline: &Outline, names: Vec<String>) -> impl Iterator<Item = String> {
    let weighty = outline.preorder().filter(|&id| outline.branches[id].own_bytes > 0);
    weighty.map(move |id| {
        let frames: Vec<&str> = outline.ancestry(id).into_iter().map(|id| &*names[id]).collect();
        format!("{} {}", frames.join(";"), outline.branches[id].own_bytes)
    })
}

fn frame_names(outline: &Outline) -> Vec<String> {
    outline.branches.iter().map(|branch| frame_name(&branch.name)).collect()
}

pub fn folded(outline: &Outline) -> impl Iterator<Item = String> {
    stacks(outline, frame_names(outline))
}

pub fn write(out: &mut dyn Write, outline: &Outline, title: &str, subtitle: &str) -> io::Result<()> {
    let (outline, mut palette) = (outline.drawable(), PaletteMap::default());
    for branch in &outline.branches {
        palette.insert(frame_name(&branch.name), color(&branch.name, branch.kind));
    }
    draw(out, folded(&outline).collect(), title, subtitle, &mut palette)
}

/// `Diff::picture`, red where it grew and blue where it was freed.
pub fn write_differential(out: &mut dyn Write, outline: &Outline, title: &str, subtitle: &str) -> io::Result<()> {
    let (outline, mut palette) = (outline.drawable(), PaletteMap::default());
    let mut names = frame_names(&outline);
    for (id, branch) in outline.branches.iter().enumerate().skip(1) {
        let is_freed = outline.path(id)[0].name == FREED;
        let pale = [125, 205, 160][branch.kind as usize] + shade(&branch.name) / 2;
        // Colours go by name, so an invisible mark tells the halves apart.
        names[id].extend(is_freed.then_some('\u{2060}'));
        let color = if is_freed {
            Color { r: pale, g: pale / 2 + 115, b: 245 }
        } else {
            Color { r: 250, g: pale, b: pale - 10 }
        };
        palette.insert(names[id].clone(), color);
    }
    draw(out, stacks(&outline, names).collect(), title, subtitle, &mut palette)
}

/// Draws the lines in the order given, which must keep the stacks under any one frame together.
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
    (options.count_name, options.name_type) = ("bytes".into(), "Held:".into());
    (options.direction, options.text_truncate_direction) = (Direction::Inverted, TextTruncateDirection::Right);
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 252, g: 252, b: 250 }));
    (options.deterministic, options.palette_map, options.frame_height, options.min_width) =
        (true, Some(palette), 20, 0.0);
    // Inferno's own sort can split a frame in two. In this mode it only reverses the lines.
    options.flame_chart = true;
    lines.reverse();
    inferno::flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

/// Tells neighbours apart.
fn shade(name: &str) -> u8 {
    (rustc_hash::FxBuildHasher.hash_one(name) % 36) as u8
}

/// Holders are blue, steps grey, types warm and leaks red.
fn color(name: &str, kind: Kind) -> Color {
    let shade = shade(name);
    match kind {
        Kind::Holder if name == UNREACHABLE => Color { r: 240, g: 120, b: 115 },
        Kind::Holder if name.starts_with(SHARED) => Color { r: 185 + shade / 2, g: 160 + shade, b: 230 },
        Kind::Holder => Color { r: 115 + shade, g: 165 + shade, b: 235 },
        Kind::Step => Color { r: 205 + shade / 2, g: 210 + shade / 2, b: 215 + shade / 2 },
        Kind::Type => Color { r: 250, g: 165 + shade * 3 / 2, b: 85 + shade },
    }
}
