//! The main report as JSON. Its keys are a contract: they may be added, and never change.

use super::{notes, sites};
use crate::compare::timeline::{Timeline, Trend};
use crate::evidence::{Basis, Evidence, TraceStep};
use crate::summary::resident::arena_rows;
use crate::summary::resident_map::ResidentMap;
use crate::summary::rows::Role;
use crate::summary::{Filter, Summary};
use heapstats_format::figure;
use serde_json::{Map, Value, json};

/// The report on the last dump of `timeline`, and on the series and its `trends` if it has several.
pub fn of_timeline(timeline: &Timeline, trends: &[Trend], filter: &Filter) -> Value {
    let mut report = of_dump(timeline.last(), filter);
    sites::add_to_json(&mut report, timeline.last(), filter);
    if timeline.dumps.len() > 1 {
        let dumps = timeline.dumps.iter().zip(timeline.seconds()).map(|(dump, seconds)| {
            let notes = notes::to_json(&dump.notes);
            json!({"file": dump.file.name, "seconds": seconds, "bytes": dump.bytes, "resident": dump.resident_bytes(), "incomplete": dump.is_incomplete(), "notes": notes})
        });
        report["timeline"] = dumps.collect();
        report["allocated_bytes_per_second"] = json!(timeline.last().allocation_rate(&timeline.dumps[0]));
        report["growing"] = trends.iter().map(of_trend).collect();
    }
    report
}

/// One entry of `growing`.
pub fn of_trend(trend: &Trend) -> Value {
    let (growth, rate) = (&trend.growth, trend.bytes_per_minute.map(|rate| rate.round() as i64));
    let frames = growth.grows_at.iter().flat_map(|stack| &stack.frames);
    let frames = frames.map(|it| json!({"function": it.function, "file": it.file, "line": it.line}));
    let basis = growth.grows_at.as_ref().map(|stack| if stack.is_addition { "addition" } else { "allocation" });
    let row = json!({
        "path": growth.path, "bytes": growth.bytes, "bytes_per_minute": rate, "sentence": trend.to_string(),
        "sites": sites::to_json(&growth.sites), "grows_at": frames.collect::<Value>(), "grows_by": basis,
    });
    with_evidence(row, &growth.evidence)
}

/// The report on one dump.
pub fn of_dump(summary: &Summary, filter: &Filter) -> Value {
    let info = &summary.info;
    let limit = filter.top.unwrap_or(usize::MAX);
    let resident = summary.resident.as_ref().map(|resident| {
        let parts = resident.parts.iter().copied().chain([("total", resident.total)]);
        parts.map(|(name, bytes)| (name.replace(' ', "_"), bytes.into())).collect::<Map<_, _>>()
    });
    let arenas =
        arena_rows(&summary.facts).into_iter().map(|row| json!({"name": row.name, "used": row.used, "free": row.free}));
    let threads = summary.threads.iter().map(
        |row| json!({"name": row.name, "allocated": row.allocated, "allocations": row.allocations, "freed": row.freed}),
    );
    let (mut roots, mut shared) = (Vec::new(), Vec::new());
    for holder in summary.holders.iter().filter(|row| filter.passes(&row.name, row.retained)) {
        match &holder.role {
            Role::Root { kind, type_name, location, reachable } => roots.push(json!({
                "name": holder.name, "kind": kind, "retained": holder.retained, "reachable": reachable,
                "type": type_name, "location": location,
            })),
            Role::Shared { roots } => {
                shared.push(json!({"name": holder.name, "bytes": holder.retained, "roots": roots}))
            }
            Role::Unreachable => {}
        }
    }
    roots.truncate(limit);
    shared.truncate(limit);
    let types = filter.rows(&summary.types, limit, |row| (&row.name, row.totals.retained)).into_iter().map(|row| {
        let totals = row.totals;
        json!({
            "name": row.name, "count": totals.count, "shallow": totals.shallow, "retained": totals.retained,
            "certainty": row.certainty.keyword(), "inferred_bytes": totals.inferred_bytes,
            "lower_bound": row.is_lower_bound, "aliases": row.aliases,
        })
    });
    let biggest = summary.biggest.iter().filter(|row| row.retained >= filter.min_size).take(limit);
    let biggest = biggest.map(|row| {
        let certainty = row.certainty.keyword();
        json!({"id": row.id, "type": row.type_name, "certainty": certainty, "retained": row.retained, "path": row.path})
    });
    let spare = filter.rows(&summary.spare, limit, |row| (&row.path, row.bytes)).into_iter();
    let waste = filter.rows(&summary.waste, limit, |row| (&row.path, row.bytes)).into_iter();
    let waste =
        waste.map(|row| json!({"kind": row.kind.keyword(), "path": row.path, "bytes": row.bytes, "count": row.count}));
    let untouched = filter.rows(&summary.untouched, limit, |row| (&row.path, row.bytes)).into_iter();
    let untouched = untouched.map(|row| json!({"path": row.path, "bytes": row.bytes}));
    json!({
        "objects": summary.objects,
        "edges": summary.edges,
        "bytes": summary.bytes,
        "reachable_bytes": summary.bytes - summary.unreachable_bytes,
        "shared_bytes": summary.shared_bytes,
        "unreachable_bytes": summary.unreachable_bytes,
        "garbage_bytes": summary.garbage_bytes(),
        "typed_bytes": summary.typed_bytes,
        "inferred_bytes": summary.inferred_bytes,
        "source": info.source,
        "program": info.program,
        "pid": info.pid,
        "time_ms": info.time_ms,
        "incomplete": summary.is_incomplete(),
        "notes": notes::to_json(&summary.notes),
        "figures": figures(summary),
        "resident": resident,
        "resident_map": summary.map.as_ref().map(resident_map),
        "arenas": arenas.collect::<Value>(),
        "allocated_bytes": summary.allocated(),
        "threads": threads.collect::<Value>(),
        "suspects": findings(summary),
        "roots": roots,
        "shared": shared,
        "types": types.collect::<Value>(),
        "biggest": biggest.collect::<Value>(),
        "waste": waste.collect::<Value>(),
        "untouched": untouched.collect::<Value>(),
        "spare": spare.map(|row| json!({"path": row.path, "bytes": row.bytes})).collect::<Value>(),
    })
}

/// The findings of `summary`, as an array.
pub fn findings(summary: &Summary) -> Value {
    let rows = summary.findings.iter().map(|row| {
        let finding = json!({
            "kind": row.kind.keyword(), "sentence": row.sentence, "path": row.path, "bytes": row.bytes, "count": row.count,
            "certainty": row.certainty.keyword(), "sites": sites::to_json(&row.sites),
        });
        with_evidence(finding, &row.evidence)
    });
    rows.collect()
}

/// The `row` of a finding or of what has grown, with the keys for its `evidence`.
pub fn with_evidence(mut row: Value, evidence: &Evidence) -> Value {
    let step = |it: &TraceStep| json!({"step": it.step, "type": it.type_name, "count": it.count, "bytes": it.bytes, "location": it.location});
    row["basis"] = json!(evidence.basis.map(Basis::keyword));
    row["evidence"] = json!(evidence.lines);
    row["trace"] = evidence.trace.iter().map(step).collect();
    row
}

/// The totals of `map`, and all its parts, so that they add up whatever the filter is.
fn resident_map(map: &ResidentMap) -> Value {
    let parts = map.parts.iter().map(|part| {
        json!({
            "kind": part.kind.keyword(), "name": part.name, "detail": part.detail, "count": part.count,
            "bytes": part.resident, "proportional": part.proportional, "swapped": part.swapped,
        })
    });
    let total = map.total();
    json!({
        "bytes": total.resident, "proportional": total.proportional, "swapped": total.swapped,
        "estimated": map.is_estimated, "parts": parts.collect::<Value>(),
    })
}

/// The image's figures, and two for each arena.
fn figures(summary: &Summary) -> Map<String, Value> {
    let mut figures: Map<_, _> =
        summary.info.figures.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
    for arena in &summary.facts.arenas {
        figures.insert(format!("{}{}", figure::ARENA_USED, arena.number), arena.used.into());
        figures.insert(format!("{}{}", figure::ARENA_FREE, arena.number), arena.free.into());
    }
    figures
}
