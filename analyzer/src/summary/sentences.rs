//! Paths and suspects in words.

use crate::analysis::Analysis;
use crate::analysis::holders::SHARED;
use crate::analysis::paths::FrameId;
use crate::analysis::suspects::{self, Finding};
use crate::words;

pub struct Suspect {
    pub kind: &'static str,
    pub sentence: String,
    pub path: String,
    pub bytes: u64,
    pub count: u64,
}

/// `SESSIONS → [values] → .inbox`: the holder and the steps. A type stands in for a step that has no name.
pub fn path_text(analysis: &Analysis, frame: FrameId) -> String {
    let name = |id| match analysis.frame_names(id) {
        ["", subject] => subject,
        [step, _] => step,
    };
    let mut names: Vec<&str> = analysis.paths.ancestry(frame).map(name).collect();
    names.reverse();
    names.join(" → ")
}

impl Suspect {
    pub fn new(analysis: &Analysis, suspect: &suspects::Suspect) -> Self {
        let frame = &analysis.paths.frames[suspect.frame as usize];
        let [step, type_name] = analysis.frame_names(suspect.frame);
        let path = path_text(analysis, frame.parent.filter(|_| step.is_empty()).unwrap_or(suspect.frame));
        let amount = format!("{} ({})", words::bytes(suspect.bytes), words::percent(suspect.bytes, analysis.bytes()));
        let what = match (frame.parent, frame.objects > frame.count) {
            (None, _) => {
                let most = frame.children.first().map(|&child| {
                    let count = words::count(analysis.paths.frames[child as usize].count);
                    format!(", the most under {count} × {}", analysis.frame_names(child)[1])
                });
                words::plural(frame.objects, "object") + &most.unwrap_or_default()
            }
            (_, true) if suspect.finding != Finding::ManySmall => {
                format!(
                    "{} × {type_name}, {} in all",
                    words::count(frame.count),
                    words::plural(frame.objects, "object")
                )
            }
            _ => format!("{} × {type_name}", words::count(suspect.count)),
        };
        let (kind, sentence) = match suspect.finding {
            Finding::Accumulation if path.starts_with(SHARED) => {
                ("accumulation", format!("{amount} is {path}: {what}"))
            }
            Finding::Accumulation => ("accumulation", format!("{amount} is held by {path}: {what}")),
            Finding::ManySmall => ("many-small", format!("{amount} is in {what}, the most at {path}")),
            Finding::Leak | Finding::LeakedCycles if analysis.graph.catalog.info.is_wasm() => {
                let either = "leaked, or held by a WebAssembly local or JavaScript, which a dump cannot see";
                ("leak", format!("{amount} is unreachable ({either}), the most in {what}"))
            }
            Finding::Leak => ("leak", format!("{amount} is unreachable, that is leaked, the most in {what}")),
            Finding::LeakedCycles => ("cycles", format!("{amount} is unreachable, the most in leaked cycles: {what}")),
            Finding::SpareCapacity => ("spare-capacity", format!("{amount} is spare capacity in {path}: {what}")),
        };
        Self { kind, sentence, path, bytes: suspect.bytes, count: suspect.count }
    }
}
