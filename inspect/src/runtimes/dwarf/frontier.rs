//! Explains in the log where typing stopped: at the fields that lead from a typed block to one without a type.

use super::Findings;
use crate::allocators::Blocks;
use crate::graph::GraphBuilder;
use heapstats_format::Strength;
use rustc_hash::FxHashMap;

/// How many fields are listed.
const LONGEST_LIST: usize = 10;

/// Logs the typed share of the heap, and the fields that have the most untyped bytes right behind them.
pub fn log(findings: &Findings, blocks: &Blocks, graph: &GraphBuilder) {
    if !log::log_enabled!(log::Level::Info) {
        return;
    }
    let untyped_size = |block| if findings.type_of(block).is_none() { blocks.size(block) } else { 0 };
    // Each block counts once, for the first field that leads to it.
    let mut uncounted: Vec<u64> = blocks.ids().map(untyped_size).collect();
    let total: u64 = blocks.ids().map(|block| blocks.size(block)).sum();
    log::info!("debug info gives types to {} of {total} bytes", total - uncounted.iter().sum::<u64>());
    let mut behind = FxHashMap::default();
    for (block, edge) in findings.edges(|block| findings.type_of(block).is_some()) {
        if let (Some(type_id), bytes @ 1..) =
            (findings.type_of(block), std::mem::take(&mut uncounted[edge.target.0 as usize]))
        {
            *behind.entry((type_id, edge.label)).or_insert(0) += bytes;
        }
    }
    let mut behind = Vec::from_iter(behind);
    behind.sort_unstable_by_key(|&(field, bytes)| (std::cmp::Reverse(bytes), field));
    for &((type_id, label), bytes) in behind.iter().take(LONGEST_LIST) {
        let reason = match graph.strength(label) {
            Strength::Guessed | Strength::Stray => "that word is not declared as a pointer",
            _ => "the pointer has no target type, or one that does not fit",
        };
        let (name, field) = (graph.type_name(type_id), graph.label_name(label));
        log::info!("typing stops at {name}{field}, which points at {bytes} untyped bytes: {reason}");
    }
}
