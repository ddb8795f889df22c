//! The first lines of a report, in words.

use crate::analysis::Analysis;
use crate::analysis::findings::{FindingKind, Suspect};
use crate::analysis::holders::HolderKind;
use crate::analysis::paths::{FrameId, Subject};
use crate::words;
use std::fmt;

/// Something that stands out in a heap. It is displayed as a sentence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// Why it stands out.
    pub kind: FindingKind,
    /// Where it is: a root, and the fields that lead on from it.
    pub path: String,
    /// The bytes in question.
    pub bytes: u64,
    /// The number of objects in question.
    pub count: u64,
    pub(crate) sentence: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&words::printable(&self.sentence))
    }
}

impl Finding {
    pub(super) fn new(analysis: &Analysis, suspect: &Suspect) -> Self {
        let [step, _] = analysis.frame_names(suspect.frame);
        // The sentence names the type anyway, so the path need not end in it.
        let shown = analysis.paths[suspect.frame].parent().filter(|_| step.is_empty()).unwrap_or(suspect.frame);
        let path = analysis.path_text(shown);
        let amount = format!("{} ({})", words::bytes(suspect.bytes), words::percent(suspect.bytes, analysis.bytes()));
        let what = describe_objects(analysis, suspect);
        let sentence = match suspect.kind {
            FindingKind::Accumulation if is_shared(analysis, suspect.frame) => format!("{amount} is {path}: {what}"),
            FindingKind::Accumulation => format!("{amount} is held by {path}: {what}"),
            FindingKind::ManySmall => format!("{amount} is in {what}, the most at {path}"),
            FindingKind::Leak | FindingKind::LeakedCycles if analysis.nodes.catalog.info.is_wasm() => {
                let either = "leaked, or held by a WebAssembly local or JavaScript, which a dump cannot see";
                format!("{amount} is unreachable ({either}), the most in {what}")
            }
            FindingKind::Leak => format!("{amount} is unreachable, that is leaked, the most in {what}"),
            FindingKind::LeakedCycles => format!("{amount} is unreachable, the most in leaked cycles: {what}"),
            FindingKind::SpareCapacity => format!("{amount} is spare capacity in {path}: {what}"),
        };
        let kind = match suspect.kind {
            // A hidden root may hold what looks like a leaked cycle.
            FindingKind::LeakedCycles if analysis.nodes.catalog.info.is_wasm() => FindingKind::Leak,
            kind => kind,
        };
        Self { kind, path, bytes: suspect.bytes, count: suspect.count, sentence }
    }
}

/// Whether the path of `frame` starts at a set of roots that share it.
fn is_shared(analysis: &Analysis, frame: FrameId) -> bool {
    analysis.paths.ancestry(frame).any(|id| match analysis.paths[id].subject {
        Subject::Holder(holder) => matches!(analysis.holders[holder].kind, HolderKind::Shared(_)),
        Subject::Objects(_) => false,
    })
}

/// The objects that `suspect` is about: `70,000 × String`.
fn describe_objects(analysis: &Analysis, suspect: &Suspect) -> String {
    let frame = &analysis.paths[suspect.frame];
    let times = |count: u64, id: FrameId| format!("{} × {}", words::count(count), analysis.frame_names(id)[1]);
    let all = words::plural(frame.objects, "object");
    match (frame.subject, frame.children.first()) {
        (Subject::Holder(_), Some(&most)) => {
            format!("{all}, the most under {}", times(analysis.paths[most].count, most))
        }
        (Subject::Holder(_), None) => all,
        _ if frame.objects > frame.count && suspect.kind != FindingKind::ManySmall => {
            format!("{}, {all} in all", times(frame.count, suspect.frame))
        }
        _ => times(suspect.count, suspect.frame),
    }
}
