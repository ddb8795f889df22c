//! The main report as JSON. Its keys are a contract: they may be added, and never change.

use super::notes;
use crate::analysis::findings::FindingKind;
use crate::compare::timeline::Timeline;
use crate::summary::resident::arena_rows;
use crate::summary::rows::Role;
use crate::summary::{Filter, Summary};
use heapstats_format::figure;
use serde_json::{Map, Value, json};

/// The report on the last dump of `timeline`, and on the series if it has several.
pub fn of_timeline(timeline: &Timeline, filter: &Filter) -> Value {
    let mut report = of_dump(timeline.last(), filter);
    if timeline.dumps.len() > 1 {
        let dumps = timeline.dumps.iter().zip(timeline.seconds()).map(|(dump, seconds)| {
            let notes = notes::to_json(&dump.notes);
            json!({"file": dump.file.name, "seconds": seconds, "bytes": dump.bytes, "incomplete": dump.is_incomplete(), "notes": notes})
        });
        let trends = timeline.trends().into_iter().map(|trend| {
            let (growth, rate) = (&trend.growth, trend.bytes_per_minute.map(|rate| rate.round() as i64));
            json!({"path": growth.path, "bytes": growth.bytes, "bytes_per_minute": rate, "sentence": trend.to_string()})
        });
        report["timeline"] = dumps.collect();
        report["allocated_bytes_per_second"] = json!(timeline.last().allocation_rate(&timeline.dumps[0]));
        report["growing"] = trends.collect();
    }
    report
}

fn of_dump(summary: &Summary, filter: &Filter) -> Value {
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
    let findings = summary.findings.iter().map(|row| {
        let kind = keyword(row.kind);
        json!({
            "kind": kind, "sentence": row.sentence, "path": row.path, "bytes": row.bytes, "count": row.count,
            "certainty": row.certainty.keyword(),
        })
    });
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
    json!({
        "objects": summary.objects,
        "edges": summary.edges,
        "bytes": summary.bytes,
        "reachable_bytes": summary.bytes - summary.unreachable_bytes,
        "shared_bytes": summary.shared_bytes,
        "unreachable_bytes": summary.unreachable_bytes,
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
        "arenas": arenas.collect::<Value>(),
        "allocated_bytes": summary.allocated(),
        "threads": threads.collect::<Value>(),
        "suspects": findings.collect::<Value>(),
        "roots": roots,
        "shared": shared,
        "types": types.collect::<Value>(),
        "biggest": biggest.collect::<Value>(),
        "spare": spare.map(|row| json!({"path": row.path, "bytes": row.bytes})).collect::<Value>(),
    })
}

fn keyword(kind: FindingKind) -> &'static str {
    match kind {
        FindingKind::Accumulation => "accumulation",
        FindingKind::ManySmall => "many-small",
        FindingKind::Leak => "leak",
        FindingKind::LeakedCycles => "cycles",
        FindingKind::SpareCapacity => "spare-capacity",
    }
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
