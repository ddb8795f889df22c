//! The first lines of a report, in words.

use super::sites::{Samples, Site, shares};
use crate::analysis::Analysis;
use crate::analysis::certainty::Certainty;
use crate::analysis::findings::{FindingKind, Suspect};
use crate::analysis::holders::HolderKind;
use crate::analysis::measures::Measures;
use crate::analysis::paths::{Frame, FrameId, Subject};
use crate::analysis::steps::StepId;
use crate::sentence::{self, PathItem, Sentence};
use crate::words;
use heapstats_format::facts::Language;
use std::fmt;

/// Something that stands out in a program's memory. It is displayed as a sentence of at most 200 characters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// Why it stands out.
    pub kind: FindingKind,
    /// Where it is: a root or one of the user's types, and the fields that lead on from it. Memory outside
    /// the heap that nothing holds has the name of its allocator, function or module.
    pub path: String,
    /// The bytes in question. Those that were never touched do not count.
    pub bytes: u64,
    /// The number of objects in question.
    pub count: u64,
    /// How the type of those objects is known.
    pub certainty: Certainty,
    /// Where those objects were allocated, largest first. It is empty if none was sampled.
    pub sites: Vec<Site>,
    pub(crate) sentence: String,
    /// The sentence after its amount and `is`.
    pub(crate) predicate: Sentence,
    /// What, beside its kind, the same finding has in another dump.
    pub(crate) key: String,
    /// The bytes, with each page divided among the processes that have it.
    pub(crate) proportional: u64,
    /// The branch of its summary's paths, if the finding is about all that is there and below.
    pub(super) branch: Option<usize>,
    /// The frame of the objects that the finding names, if it names any.
    pub(crate) frame: Option<FrameId>,
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&words::printable(&self.sentence))
    }
}

impl Finding {
    /// A finding about no objects, which has no sentence until [`Self::among`] gives it one.
    pub(super) fn plain(kind: FindingKind, key: &str, predicate: Sentence, [bytes, proportional]: [u64; 2]) -> Self {
        let (path, key, certainty) = (key.into(), key.into(), Certainty::Unknown);
        Self {
            kind,
            path,
            bytes,
            count: 0,
            certainty,
            sites: Vec::new(),
            sentence: String::new(),
            predicate,
            key,
            proportional,
            branch: None,
            frame: None,
        }
    }

    /// The finding with its sentence, which says what share it is of so many bytes in all.
    pub(super) fn among(self, all_bytes: u64) -> Self {
        // Untouched bytes are sampled, and the images of earlier releases have none for small objects.
        let all_bytes = all_bytes.max(self.bytes);
        let amount = match self.kind {
            // They are no part of the heap.
            FindingKind::DirectBuffers => format!("{} is ", words::bytes(self.bytes)),
            _ => format!("{} ({}) is ", words::bytes(self.bytes), words::percent(self.bytes, all_bytes)),
        };
        Self { sentence: self.predicate.text(&amount), ..self }
    }

    /// The finding about a `suspect` in the heap, without its sentence.
    pub(super) fn new(analysis: &Analysis, measures: &Measures, samples: &Samples, suspect: &Suspect) -> Self {
        let (frame, path) = (&analysis.paths[suspect.frame], path_to(analysis, suspect.frame));
        let goroutines = counted_goroutines(analysis, suspect.frame);
        let shown = Vec::from_iter(goroutines.iter().chain(&path[usize::from(goroutines.is_some())..]).cloned());
        let is_wasm = analysis.nodes.catalog.info.is_wasm();
        let say = |words: &str| Sentence::default().words(words);
        let at_path = |words: &str| say(words).path(shown.clone()).words(": ");
        let objects = |before: Sentence| describe_objects(before, analysis, suspect);
        let sentence = match suspect.kind {
            FindingKind::Accumulation if matches!(frame.subject, Subject::Type(_)) => objects(say("in ")),
            FindingKind::Accumulation if is_unheld_mapping(analysis, measures, suspect.frame) => {
                objects(say("in ")).words(", to which no pointer was found")
            }
            FindingKind::Accumulation if goroutines.is_some() && frame.parent().is_none() => {
                with_largest_part(say("held by ").path(shown.clone()), analysis, suspect.frame)
            }
            FindingKind::Accumulation if is_shared(analysis, suspect.frame) => objects(at_path("")),
            FindingKind::Accumulation => objects(at_path("held by ")),
            FindingKind::ManySmall => objects(say("in ")).words(", the most at ").path(path.clone()),
            FindingKind::Leak | FindingKind::LeakedCycles if is_wasm => objects(say(
                "unreachable (leaked, or held by a WebAssembly local or JavaScript, which a dump cannot see), the most in ",
            )),
            FindingKind::Leak => objects(say("unreachable, that is leaked, the most in ")),
            FindingKind::LeakedCycles => {
                let sentence = objects(say("unreachable, the most in leaked cycles: "));
                match analysis.cycle_path(suspect.frame) {
                    Some(cycle) => sentence.remark().words("; one is ").path(cycle),
                    None => sentence,
                }
            }
            FindingKind::LostReferences => {
                let sentence = match is_unreachable(analysis, suspect.frame) {
                    true => objects(say("unreachable, the most in ")),
                    false => times(at_path("in "), analysis, frame, suspect.count, suspect.certainty),
                };
                sentence.words(", whose reference counts are too high").remark().words("; a Py_DECREF is missing")
            }
            FindingKind::Garbage if frame.transition().is_some_and(|it| it.step == StepId::WEAKLY_HELD) => {
                objects(say("garbage or held only by soft or weak references, the most in "))
            }
            FindingKind::Garbage => objects(say("unreachable garbage, the most in "))
                .remark()
                .words("; after an OutOfMemoryError, the thread that held it has ended"),
            FindingKind::BoxedNumbers => {
                times(at_path("boxed numbers in "), analysis, frame, suspect.count, suspect.certainty)
                    .remark()
                    .words("; use a primitive type")
            }
            FindingKind::DirectBuffers => {
                let sentence = at_path("outside the heap, in the direct buffers of ");
                times(sentence, analysis, frame, suspect.count, suspect.certainty)
            }
            FindingKind::DetachedDom => objects(at_path("detached DOM trees, held by ")),
            FindingKind::Listeners => {
                let sentence = say(&format!("held by {} in ", words::plural(suspect.count, "listener")));
                sentence.path(path.clone()).remark().words("; remove them when they have served")
            }
            FindingKind::PinnedBuffers if analysis.nodes.facts.languages.first() == Some(&Language::JavaScript) => {
                let strings = words::plural(suspect.count, "long string");
                at_path("pinned by slices in ")
                    .words(strings)
                    .remark()
                    .words("; if the slices are short, copy them out")
            }
            FindingKind::EmptyContainers => {
                let sentence = at_path("spare capacity of empty containers in ");
                times(sentence, analysis, frame, suspect.count, suspect.certainty)
                    .remark()
                    .words("; free or shrink them")
            }
            FindingKind::Duplicates => {
                let sentence = at_path("duplicates in ").words(format!("{} of ", words::count(suspect.count)));
                let sentence = times(sentence, analysis, frame, frame.count.max(suspect.count), suspect.certainty);
                sentence.words(" are copies").remark().words("; share or intern them")
            }
            FindingKind::PinnedBuffers => {
                let sentence =
                    times(at_path("pinned by small slices in "), analysis, frame, suspect.count, suspect.certainty);
                sentence.remark().words("; copy the slices out")
            }
            _ => objects(at_path("spare capacity in ")),
        };
        let sentence = match sharer(analysis, suspect.frame).filter(|_| suspect.kind == FindingKind::Accumulation) {
            Some(name) => sentence.remark().words("; shared with ").name(name),
            None => sentence,
        };
        let (sites, sampled_bytes) = samples.sites_of_suspect(analysis, suspect);
        let sentence = sentence.origin(shares::origin(&sites, sampled_bytes));
        let predicate = match suspect.untouched > suspect.bytes / 10 {
            true => sentence.remark().words(format!("; {} more is not resident", words::bytes(suspect.untouched))),
            false => sentence,
        };
        // A hidden root may hold what looks like a leaked cycle.
        let kind = if is_wasm && suspect.kind == FindingKind::LeakedCycles { FindingKind::Leak } else { suspect.kind };
        let sizes = [suspect.bytes, (suspect.bytes as f64 * measures.own_share(analysis, suspect.frame)) as u64];
        let plain = Self::plain(kind, &sentence::path_text(&path), predicate, sizes);
        Self { count: suspect.count, certainty: suspect.certainty, sites, ..plain }
    }
}

/// The path of `frame` in a sentence. That names the type anyway, so the path need not end in it.
pub(super) fn path_to(analysis: &Analysis, frame: FrameId) -> Vec<PathItem> {
    let [step, _] = analysis.frame_names(&analysis.paths[frame]);
    analysis.path(analysis.paths[frame].parent().filter(|_| step.is_empty()).unwrap_or(frame))
}

/// Whether the objects of `frame` are mappings that only the root for unexplained mappings holds.
pub(super) fn is_unheld_mapping(analysis: &Analysis, measures: &Measures, frame: FrameId) -> bool {
    let above = analysis.paths[frame].parent().map(|parent| analysis.paths[parent].subject);
    let Some(Subject::Holder(holder)) = above else { return false };
    let HolderKind::Root { index, .. } = analysis.holders[holder].kind else { return false };
    let objects = measures.mappings.get(frame).objects + measures.files.get(frame).objects;
    objects > 0 && analysis.nodes.catalog.roots[index].kind == "mapping"
}

/// Adds to `sentence` so many objects of the type of `frame`: `70,000 × String`.
pub(super) fn times(
    sentence: Sentence,
    analysis: &Analysis,
    frame: &Frame,
    count: u64,
    certainty: Certainty,
) -> Sentence {
    let is_lower_bound = frame.type_id().is_some_and(|id| analysis.types[id].is_lower_bound);
    let sentence = sentence.words(format!("{} × ", words::count_at_least(count, is_lower_bound)));
    sentence.name(analysis.frame_names(frame)[1]).words(certainty.suffix())
}

/// Whether the path of `frame` starts at a set of roots that share it.
fn is_shared(analysis: &Analysis, frame: FrameId) -> bool {
    let top = &analysis.paths[analysis.paths.top_of(frame)];
    matches!(top.subject, Subject::Holder(holder) if matches!(analysis.holders[holder].kind, HolderKind::Shared(_)))
}

/// The name of the group of goroutines at which the path of `frame` starts, with their number before it.
fn counted_goroutines(analysis: &Analysis, frame: FrameId) -> Option<PathItem> {
    let (name, count) = analysis.goroutines(frame)?;
    Some(PathItem::Name(name.replacen("goroutines", &words::plural(count, "goroutine"), 1)))
}

/// Adds to `sentence` the path below `top` that has most of its bytes, if there is one.
fn with_largest_part(sentence: Sentence, analysis: &Analysis, top: FrameId) -> Sentence {
    let paths = &analysis.paths;
    let main_child =
        |&id: &FrameId| paths[id].children.iter().copied().find(|&it| paths[it].bytes > paths[top].bytes / 2);
    match std::iter::successors(Some(top), main_child).skip(1).last() {
        Some(id) => sentence.remark().words("; the most in ").path(analysis.path(id)[1..].to_vec()),
        None => sentence,
    }
}

/// Whether no root leads to the objects of `frame`.
fn is_unreachable(analysis: &Analysis, frame: FrameId) -> bool {
    let top = &analysis.paths[analysis.paths.top_of(frame)];
    matches!(top.subject, Subject::Holder(holder) if analysis.holders[holder].kind == HolderKind::Unreachable)
}

/// The start of another path that holds most objects of `frame`, or of a frame above it.
fn sharer(analysis: &Analysis, frame: FrameId) -> Option<&str> {
    let frames = analysis.paths.ancestry(frame).map(|id| &analysis.paths[id]);
    let top = frames.filter(|frame| 2 * frame.shared_count > frame.count).find_map(|frame| frame.sharer)?;
    Some(analysis.frame_names(&analysis.paths[top])[1])
}

/// Adds to `sentence` the objects that `suspect` is about: `70,000 × String`.
fn describe_objects(sentence: Sentence, analysis: &Analysis, suspect: &Suspect) -> Sentence {
    let frame = &analysis.paths[suspect.frame];
    let times = |sentence, count, certainty, frame| times(sentence, analysis, frame, count, certainty);
    let all = words::plural(frame.objects, "object");
    match (frame.type_id(), frame.children.first().map(|&child| &analysis.paths[child])) {
        (None, Some(most)) => {
            times(sentence.words(format!("{all}, the most under ")), most.count, analysis.frame_certainty(most), most)
        }
        (None, None) => sentence.words(all),
        _ if frame.objects > frame.count && suspect.kind != FindingKind::ManySmall => {
            times(sentence, frame.count, suspect.certainty, frame).words(format!(", {all} in all"))
        }
        _ => times(sentence, suspect.count, suspect.certainty, frame),
    }
}
