//! The sentences that the text report, the pictures and the explorer have in common.

use crate::compare::diff::Diff;
use crate::compare::timeline::Timeline;
use crate::evidence::Evidence;
use crate::summary::{Filter, Summary};
use crate::words::{self, bytes};
use std::fmt::Display;
use std::io::{self, Write};

/// A diff names at most so many places in sentences.
const MAX_GROWTH_SENTENCES: usize = 3;

/// A sentence, and the lines of evidence below it.
pub struct Statement {
    pub sentence: String,
    pub lines: Vec<String>,
}

impl Statement {
    /// The statement that `sentence` makes on that `evidence`.
    pub fn new(sentence: impl Display, evidence: &Evidence) -> Self {
        Self { sentence: sentence.to_string(), lines: evidence.lines.clone() }
    }

    /// A statement that needs no evidence.
    pub fn plain(sentence: impl Display) -> Self {
        Self::new(sentence, &Evidence::default())
    }
}

/// Writes `statements`. An empty line parts the evidence of one from the next.
pub fn write(out: &mut dyn Write, statements: &[Statement]) -> io::Result<()> {
    for (index, Statement { sentence, lines }) in statements.iter().enumerate() {
        writeln!(out, "{}", words::line(sentence))?;
        lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        if !lines.is_empty() && index + 1 < statements.len() {
            writeln!(out)?;
        }
    }
    Ok(())
}

/// The first line of a report: `99 MiB resident: 85 MiB heap, …  (85 MiB in 138,936 objects, 99% typed)`.
///
/// Without a map of resident memory, the objects come first.
pub fn headline(summary: &Summary) -> String {
    let objects = words::plural(summary.objects, "object");
    let garbage = summary.garbage_bytes();
    let share = |part| words::percent(part, summary.bytes.saturating_sub(summary.mapping_bytes + garbage).max(part));
    let (all, typed) = (bytes(summary.bytes), share(summary.typed_bytes));
    let mut line = match garbage > summary.bytes / 100 {
        true => format!("{all} in {objects}, {} of it garbage, the rest {typed} typed", bytes(garbage)),
        false => format!("{all} in {objects}, {typed} typed"),
    };
    if summary.inferred_bytes > summary.bytes / 100 {
        line += &format!(", {} by inference", share(summary.inferred_bytes));
    }
    let Some(resident) = &summary.resident else { return line };
    let listed = |parts: &[(&str, u64)]| {
        let large = parts.iter().filter(|&&(_, size)| size > resident.total / 100);
        large.map(|&(name, size)| format!("{} {name}", bytes(size))).collect::<Vec<_>>().join(", ")
    };
    let Some(map) = &summary.map else {
        let what = if summary.info.is_wasm() { "memory" } else { "resident" };
        return format!("{line}  ({what} {}: {})", bytes(resident.total), listed(&resident.parts));
    };
    let swapped = Some(map.total().swapped).filter(|&size| size > 0);
    let swapped = swapped.map(|size| format!("; {} more in swap", bytes(size))).unwrap_or_default();
    let what = if map.is_estimated { "resident, by the core's pages that are not zeros" } else { "resident" };
    format!("{} {what}: {}{swapped}  ({line})", bytes(resident.total), listed(&map.by_heading()))
}

/// `; resident 40 MiB → 45 MiB`, or nothing unless both dumps have a map of resident memory.
fn resident_change(old: &Summary, new: &Summary) -> String {
    let totals =
        old.map.as_ref().zip(new.map.as_ref()).map(|(old, new)| [old, new].map(|map| bytes(map.total().resident)));
    totals.map(|[old, new]| format!("; resident {old} → {new}")).unwrap_or_default()
}

/// The totals of a diff: `31 MiB → 35 MiB (+4.2 MiB, +4,000 objects)`.
pub fn diff_headline(diff: &Diff) -> String {
    let (old, new) = (diff.old, diff.new);
    let objects = words::signed_count(new.objects as i64 - old.objects as i64);
    let change = words::signed_bytes(diff.bytes());
    let more = allocation_rate(old, new) + &resident_change(old, new);
    format!("{} → {} ({change}, {objects} objects){more}", bytes(old.bytes), bytes(new.bytes))
}

/// A statement for each of the few places that grew most in `diff`, or else one that says why there is none.
pub fn growth(diff: &Diff, filter: &Filter) -> Vec<Statement> {
    let shown = diff.growth().iter().filter(|growth| filter.passes(&growth.to_string(), growth.bytes));
    let shown = Vec::from_iter(shown.take(MAX_GROWTH_SENTENCES).map(|growth| Statement::new(growth, &growth.evidence)));
    let nothing = match diff.growth() {
        [] if diff.bytes() > 0 => "Only garbage has grown.",
        [] => "Nothing grew.",
        _ => "What grew does not pass the filter.",
    };
    if shown.is_empty() { vec![Statement::plain(nothing)] } else { shown }
}

/// A statement about the series as a whole, and then one for each place that grows steadily.
pub fn trends(timeline: &Timeline, filter: &Filter) -> Vec<Statement> {
    let trends = timeline.trends().into_iter().map(|trend| Statement::new(&trend, &trend.growth.evidence));
    let trends = Vec::from_iter(trends.filter(|trend| filter.matches(&trend.sentence)));
    [Statement::plain(trends_headline(timeline, !trends.is_empty()))].into_iter().chain(trends).collect()
}

/// The totals of a timeline, and whether it `has_trends`.
pub fn trends_headline(timeline: &Timeline, has_trends: bool) -> String {
    let verdict = match (has_trends, timeline.dumps.len()) {
        (false, _) => "Nothing grows steadily.",
        (true, 2) => "Growing:",
        (true, _) => "Growing steadily:",
    };
    format!("{}. {verdict}", timeline_headline(timeline))
}

/// The totals of a timeline: `31 MiB → 35 MiB over 3 dumps in 2.2 s; resident 40 MiB → 44 MiB`.
pub fn timeline_headline(timeline: &Timeline) -> String {
    let (first, last, dumps) = (&timeline.dumps[0], timeline.last(), timeline.dumps.len());
    let span = words::duration(timeline.seconds()[dumps - 1]);
    let more = allocation_rate(first, last) + &resident_change(first, last);
    format!("{} → {} over {dumps} dumps in {span}{more}", bytes(first.bytes), bytes(last.bytes))
}

/// `headline` as the subtitle of a picture of `dumps`. A picture travels without its notes, so it says if one is incomplete.
pub fn subtitle(headline: String, dumps: &[&Summary]) -> String {
    if dumps.iter().any(|dump| dump.is_incomplete()) { format!("Incomplete dump. {headline}") } else { headline }
}

/// `, allocating 5.5 MiB per second`, or nothing if that is unknown.
fn allocation_rate(earlier: &Summary, later: &Summary) -> String {
    later.allocation_rate(earlier).map(|rate| format!(", allocating {} per second", bytes(rate))).unwrap_or_default()
}
