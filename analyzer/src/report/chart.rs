//! A series as a stacked chart in SVG.

use crate::compare::timeline::{Series, Timeline};
use crate::summary::Filter;
use crate::words;
use std::io::{self, Write};

const COLORS: [&str; 12] = [
    "#e8743b", "#4f8fdc", "#49ae83", "#b07ad6", "#e3b733", "#dd6488", "#41b6c9", "#9a7b5f", "#8fb43e", "#7480d8",
    "#eaa17c", "#a0a6ad",
];
const WIDTH: f64 = 1200.0;
/// The height of each chart.
const PANEL: f64 = 380.0;
/// The plot's edges within a panel.
const LEFT: f64 = 80.0;
const RIGHT: f64 = 720.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 340.0;

/// What the bands of one chart stand for.
#[derive(Clone, Copy)]
pub enum Subject {
    Memory,
    Root,
    Type,
}

/// Draws `timeline` as stacked charts, one above the other. Returns the name of each band, in the order of their groups.
pub fn write(out: &mut dyn Write, timeline: &Timeline, filter: &Filter) -> io::Result<Vec<(Subject, String)>> {
    let kinds = timeline.by_kind_of_memory(filter).map(|series| ("Resident bytes by kind", Subject::Memory, series));
    let (mut panels, mut bands) = (Vec::from_iter(kinds), Vec::new());
    panels.push(("Retained bytes by root", Subject::Root, timeline.by_root(filter)));
    panels.push(("Bytes by type", Subject::Type, timeline.by_type(filter)));
    let height = PANEL * panels.len() as f64;
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}" font-family="system-ui, sans-serif" font-size="13" fill="currentColor">
<rect class="paper" width="100%" height="100%" fill="#fcfcfa"/>"##
    )?;
    for (index, (title, subject, series)) in panels.iter().enumerate() {
        writeln!(out, r#"<g transform="translate(0 {})">"#, PANEL * index as f64)?;
        writeln!(out, r#"<text x="{LEFT}" y="28" font-size="16" font-weight="600">{title}</text>"#)?;
        write_panel(out, series)?;
        bands.extend(largest_bands(series).into_iter().rev().map(|(name, _)| (*subject, name.into())));
        writeln!(out, "</g>")?;
    }
    writeln!(out, "</svg>").map(|()| bands)
}

/// Draws one chart: its grid, its times, and its bands with their legend.
fn write_panel(out: &mut dyn Write, series: &Series) -> io::Result<()> {
    let (bands, samples) = (largest_bands(series), 0..series.times.len());
    let span = series.times[samples.end - 1];
    let most = samples.clone().map(|sample| bands.iter().map(|band| band.1[sample]).sum::<u64>()).max().unwrap_or(0);
    let tick = (most / 6).max(1).next_power_of_two();
    let ceiling = most.next_multiple_of(tick).max(tick);
    let share = |sample: usize| {
        if span > 0.0 { series.times[sample] / span } else { sample as f64 / (samples.end - 1).max(1) as f64 }
    };
    let x = |sample: usize| LEFT + (RIGHT - LEFT) * share(sample);
    let y = |bytes: u64| BOTTOM - (BOTTOM - TOP) * bytes as f64 / ceiling as f64;
    for bytes in (0..=ceiling / tick).map(|step| step * tick) {
        let (y, label) = (y(bytes), words::bytes(bytes));
        writeln!(out, r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="currentColor" opacity=".15"/>"#)?;
        writeln!(out, r#"<text x="{}" y="{:.1}" text-anchor="end">{label}</text>"#, LEFT - 8.0, y + 4.0)?;
    }
    let mut labelled = f64::MIN;
    for sample in samples.clone() {
        writeln!(out, r#"<path d="M{:.1} {BOTTOM}v5" stroke="currentColor"/>"#, x(sample))?;
        if x(sample) - labelled > 70.0 {
            labelled = x(sample);
            let time = words::duration(series.times[sample]);
            writeln!(out, r#"<text x="{labelled:.1}" y="{}" text-anchor="middle">{time}</text>"#, BOTTOM + 20.0)?;
        }
    }
    // The legend is in the order of the bands, and the largest is on top, where its slope shows best.
    let mut below = vec![0; samples.end];
    for (rank, (name, values)) in bands.iter().enumerate().rev() {
        let point = |sample: usize, bytes: u64| format!("{:.1},{:.1}", x(sample), y(bytes));
        let mut points: Vec<_> = samples.clone().rev().map(|sample| point(sample, below[sample])).collect();
        below.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        points.extend(samples.clone().map(|sample| point(sample, below[sample])));
        let (color, row, last) = (COLORS[rank], TOP + 24.0 * rank as f64, words::bytes(values[samples.end - 1]));
        writeln!(
            out,
            "<g><title>{}: {} to {last}</title>",
            escaped(&words::shorten(name, 300, "…")),
            words::bytes(values[0])
        )?;
        writeln!(out, r#"<polygon points="{}" fill="{color}" opacity=".9"/>"#, points.join(" "))?;
        writeln!(out, r#"<rect x="{}" y="{row}" width="14" height="14" rx="3" fill="{color}"/>"#, RIGHT + 24.0)?;
        writeln!(out, r#"<text x="{}" y="{}" text-anchor="end">{last}</text>"#, RIGHT + 100.0, row + 12.0)?;
        let label = escaped(&words::shorten(name, 50, "…"));
        writeln!(out, r#"<text x="{}" y="{}">{label}</text></g>"#, RIGHT + 110.0, row + 12.0)?;
    }
    Ok(())
}

/// The bands of `series`, but no more than there are colours. The last then stands for all the rest.
fn largest_bands(series: &Series) -> Vec<(&str, Vec<u64>)> {
    let mut bands: Vec<_> = series.bands.iter().map(|(name, values)| (&**name, values.clone())).collect();
    if bands.len() > COLORS.len() {
        let rest = bands.split_off(COLORS.len() - 1);
        let sums = (0..series.times.len()).map(|sample| rest.iter().map(|band| band.1[sample]).sum());
        bands.push(("(smaller)", sums.collect()));
    }
    bands
}

/// `name` as text in XML.
fn escaped(name: &str) -> String {
    words::printable(name).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
