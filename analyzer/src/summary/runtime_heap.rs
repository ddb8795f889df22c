//! The heap of a JVM or of V8 in a native dump, which sees only the mappings that it is in.

use super::findings::Finding;
use super::resident_map::ResidentMap;
use crate::analysis::Analysis;
use crate::analysis::findings::{FindingKind, Suspect};
use crate::analysis::measures::Measures;
use crate::sentence::Sentence;
use heapstats_format::facts::{Facts, ForeignHeap, MemoryKind, ResidentPart};

/// The finding about the mappings in `map`, if `facts` say that a JVM or V8 keeps its heap in them.
pub fn finding(facts: &Facts, map: &ResidentMap) -> Option<Finding> {
    let (name, words) = match facts.foreign_heaps.first()? {
        ForeignHeap::Jvm => ("JVM", "in mappings, where the JVM has its heap, classes and compiled code"),
        ForeignHeap::V8 => ("V8", "in mappings, where V8 has its heap and compiled code"),
        _ => return None,
    };
    // ZGC maps its heap from a memfd.
    let is_heap = |part: &ResidentPart| match part.kind {
        MemoryKind::SharedMemory => part.name.contains("java_heap"),
        _ => part.kind == MemoryKind::Anonymous,
    };
    let sum = map.sum(is_heap);
    let predicate = Sentence::default().words(words).remark().words("; a dump of its own shows what is in them");
    let finding = Finding::plain(FindingKind::RuntimeHeap, name, predicate, [sum.resident, sum.proportional]);
    Some(Finding { count: sum.count, ..finding })
}

/// Whether `suspect` is mostly mappings, which the [`finding`] has too.
///
/// The path to such mappings leads through the runtime's insides, and says nothing of what holds the objects in them.
pub fn covers(analysis: &Analysis, measures: &Measures, suspect: &Suspect) -> bool {
    let is_below = |id| analysis.paths.ancestry(id).any(|above| above == suspect.frame);
    let frames = analysis.paths.iter().map(|(id, _)| (id, measures.mappings.get(id).bytes));
    let mapped = frames.filter(|&(id, bytes)| bytes > 0 && is_below(id)).map(|(_, bytes)| bytes);
    2 * mapped.sum::<u64>() > suspect.bytes
}
