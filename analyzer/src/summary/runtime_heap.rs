//! The heap of a runtime that a native dump cannot read, and of which it sees only the mappings.

use super::findings::Finding;
use super::resident_map::ResidentMap;
use crate::advice;
use crate::analysis::finding_kind::FindingKind;
use crate::analysis::paths::Paths;
use crate::sentence::Sentence;
use heapstats_format::Facts;

/// The finding about the mappings in `map`, if `facts` say that such a runtime keeps its heap in them.
pub fn finding(facts: &Facts, map: &ResidentMap) -> Option<Finding> {
    let ((name, words), sum) = (advice::runtime_heap(facts)?, map.sum(advice::may_be_runtime_heap));
    let predicate = Sentence::default().words(words).remark().words("; a dump of its own shows what is in them");
    let finding = Finding::plain(FindingKind::RuntimeHeap, name, predicate, [sum.resident, sum.proportional]);
    Some(Finding { count: sum.count, ..finding })
}

/// Whether the `paths` for which `is_inside` is set are mostly mappings, which the [`finding`] has too.
///
/// The path to such mappings leads through the runtime's insides, and says nothing of what holds the objects in them.
pub fn covers(paths: &Paths, is_inside: &[bool]) -> bool {
    let own = paths.iter().filter(|(id, _)| is_inside[id.index()]).map(|(_, path)| path.own);
    let (mapped, resident) = own.fold((0, 0), |(mapped, all), it| (mapped + it.mapped, all + it.bytes - it.untouched));
    2 * mapped > resident
}
