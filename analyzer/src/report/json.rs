//! The report for programs. Keys are a contract: they may be added, never changed.

use super::text::{arenas, resident_parts};
use crate::compare::timeline::{Timeline, Trend};
use crate::summary::filter::Filter;
use crate::summary::{Role, Summary};
use anyhow::Result;
use heapstats_format::{ThreadCounters, figure};
use serde_json::{Map, Value, json};
use std::io::Write;

pub fn report(timeline: &Timeline, filter: &Filter) -> Value {
    let mut report = one_dump(timeline.last(), filter);
    if timeline.dumps.len() > 1 {
        let dumps = timeline.dumps.iter().zip(timeline.seconds());
        report["timeline"] = dumps
            .map(|(dump, seconds)| json!({"file": dump.origin.file, "seconds": seconds, "bytes": dump.bytes}))
            .collect();
        let trend = |trend: &Trend| {
            let (growth, rate) = (&trend.growth, trend.bytes_per_minute.map(|rate| rate.round() as i64));
            json!({"path": growth.path, "bytes": growth.bytes, "bytes_per_minute": rate, "sentence": trend.sentence()})
        };
        report["allocated_bytes_per_second"] = json!(timeline.last().allocation_rate(&timeline.dumps[0]));
        report["growing"] = timeline.trends().iter().map(trend).collect();
    }
    report
}

fn one_dump(summary: &Summary, filter: &Filter) -> Value {
    let (mut roots, mut shared) = (Vec::new(), Vec::new());
    for holder in Filter::rows(&Filter { top: None, ..filter.clone() }, &summary.holders, usize::MAX, |row| {
        (&row.name, row.retained)
    }) {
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
    [&mut roots, &mut shared].into_iter().for_each(|rows| rows.truncate(filter.top.unwrap_or(usize::MAX)));
    let types = filter.rows(&summary.types, usize::MAX, |row| (&row.name, row.retained)).into_iter();
    let types = types
        .map(|row| json!({"name": row.name, "count": row.count, "shallow": row.shallow, "retained": row.retained}));
    let biggest =
        summary.biggest.iter().filter(|row| row.retained >= filter.min_size).take(filter.top.unwrap_or(usize::MAX));
    let biggest =
        biggest.map(|row| json!({"id": row.id, "type": row.type_name, "retained": row.retained, "path": row.path}));
    let spare = filter.rows(&summary.spare, usize::MAX, |row| (&row.path, row.bytes)).into_iter();
    let suspects = summary.suspects.iter().map(
        |row| json!({"kind": row.kind, "sentence": row.sentence, "path": row.path, "bytes": row.bytes, "count": row.count}),
    );
    let thread = |row: &ThreadCounters| json!({"name": row.name, "allocated": row.allocated, "allocations": row.allocations, "freed": row.freed});
    let info = &summary.info;
    let resident = info.figure(figure::RESIDENT).map(|resident| {
        let parts = resident_parts(summary, resident).into_iter().chain([("total", resident)]);
        parts.map(|(name, bytes)| (name.replace(' ', "_"), bytes.into())).collect::<Map<_, _>>()
    });
    json!({
        "objects": summary.objects,
        "edges": summary.edges,
        "bytes": summary.bytes,
        "reachable_bytes": summary.bytes - summary.unreachable_bytes,
        "shared_bytes": summary.shared_bytes,
        "unreachable_bytes": summary.unreachable_bytes,
        "typed_bytes": summary.typed_bytes,
        "source": info.source,
        "program": info.program,
        "pid": info.pid,
        "time_ms": info.time_ms,
        "notes": crate::notes::sentences(&summary.facts),
        "figures": figures(summary),
        "resident": resident,
        "arenas": arenas(&summary.facts).iter().map(|(name, used, free)| json!({"name": name, "used": used, "free": free})).collect::<Value>(),
        "allocated_bytes": summary.allocated(),
        "threads": summary.threads.iter().map(thread).collect::<Value>(),
        "suspects": suspects.collect::<Value>(),
        "roots": roots,
        "shared": shared,
        "types": types.collect::<Value>(),
        "biggest": biggest.collect::<Value>(),
        "spare": spare.map(|row| json!({"path": row.path, "bytes": row.bytes})).collect::<Value>(),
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

pub fn write(out: &mut dyn Write, value: &Value) -> Result<()> {
    Ok(writeln!(out, "{value:#}")?)
}
