//! The first lines of a report, in words.

use crate::analysis::Analysis;
use crate::analysis::certainty::Certainty;
use crate::analysis::findings::{FindingKind, Suspect};
use crate::analysis::holders::HolderKind;
use crate::analysis::paths::{Frame, FrameId, Subject};
use crate::sentence::{self, Sentence};
use crate::words;
use std::fmt;

/// Something that stands out in a heap. It is displayed as a sentence of at most 200 characters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// Why it stands out.
    pub kind: FindingKind,
    /// Where it is: a root or one of the user's types, and the fields that lead on from it.
    pub path: String,
    /// The bytes in question.
    pub bytes: u64,
    /// The number of objects in question.
    pub count: u64,
    /// How the type of those objects is known.
    pub certainty: Certainty,
    pub(crate) sentence: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&words::printable(&self.sentence))
    }
}

impl Finding {
    pub(super) fn new(analysis: &Analysis, suspect: &Suspect) -> Self {
        let frame = &analysis.paths[suspect.frame];
        let [step, _] = analysis.frame_names(frame);
        // The sentence names the type anyway, so the path need not end in it.
        let path = analysis.path(frame.parent().filter(|_| step.is_empty()).unwrap_or(suspect.frame));
        let is_wasm = analysis.nodes.catalog.info.is_wasm();
        let say = |words: &str| Sentence::default().words(words);
        let at_path = |words: &str| say(words).path(path.clone()).words(": ");
        let objects = |before: Sentence| describe_objects(before, analysis, suspect);
        let sentence = match suspect.kind {
            FindingKind::Accumulation if matches!(frame.subject, Subject::Type(_)) => objects(say("in ")),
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
            FindingKind::SpareCapacity => objects(at_path("spare capacity in ")),
        };
        let sentence = match sharer(analysis, suspect.frame).filter(|_| suspect.kind == FindingKind::Accumulation) {
            Some(name) => sentence.remark().words("; shared with ").name(name),
            None => sentence,
        };
        let amount =
            format!("{} ({}) is ", words::bytes(suspect.bytes), words::percent(suspect.bytes, analysis.bytes()));
        // A hidden root may hold what looks like a leaked cycle.
        let kind = if is_wasm && suspect.kind == FindingKind::LeakedCycles { FindingKind::Leak } else { suspect.kind };
        let (path, sentence) = (sentence::path_text(&path), sentence.text(&amount));
        Self { kind, path, bytes: suspect.bytes, count: suspect.count, certainty: suspect.certainty, sentence }
    }
}

/// Whether the path of `frame` starts at a set of roots that share it.
fn is_shared(analysis: &Analysis, frame: FrameId) -> bool {
    let top = &analysis.paths[analysis.paths.top_of(frame)];
    matches!(top.subject, Subject::Holder(holder) if matches!(analysis.holders[holder].kind, HolderKind::Shared(_)))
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
    let times = |sentence: Sentence, count: u64, certainty: Certainty, frame: &Frame| {
        let is_lower_bound = frame.type_id().is_some_and(|id| analysis.types[id].is_lower_bound);
        let sentence = sentence.words(format!("{} × ", words::count_at_least(count, is_lower_bound)));
        sentence.name(analysis.frame_names(frame)[1]).words(certainty.suffix())
    };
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
