//! The notes of several dumps, each with the dump that it is of.

use crate::compare::diff::Diff;
use crate::compare::timeline::Timeline;
use crate::notes::Note;
use crate::summary::Summary;
use serde_json::Value;

/// The notes of both dumps of `diff`, each after the path of its dump. A note that both have is given once.
pub fn of_diff(diff: &Diff) -> Vec<String> {
    let (old, new) = (diff.old, diff.new);
    let of_old = old.notes.iter().map(|note| match new.notes.contains(note) {
        true => format!("both dumps: {}", note.sentence),
        false => attributed(old, note),
    });
    of_old.chain(new.notes.iter().filter(|note| !old.notes.contains(note)).map(|note| attributed(new, note))).collect()
}

/// The notes of the dumps before the last, each after the path of its dump.
///
/// Every gap in a dump is listed. Any other kind of note would repeat with slightly different figures, so it is listed
/// once, and not at all if the last dump has it.
pub fn of_earlier_dumps(timeline: &Timeline) -> Vec<String> {
    let mut kinds: Vec<String> = timeline.last().notes.iter().map(Note::kind).collect();
    let mut sentences = Vec::new();
    for dump in &timeline.dumps[..timeline.dumps.len() - 1] {
        let news = dump.notes.iter().filter(|note| note.is_incomplete() || !kinds.contains(&note.kind()));
        let news: Vec<&Note> = news.collect();
        sentences.extend(news.iter().map(|note| attributed(dump, note)));
        kinds.extend(news.into_iter().map(Note::kind));
    }
    sentences
}

/// The sentences of `notes` as a JSON array.
pub fn to_json(notes: &[Note]) -> Value {
    notes.iter().map(|note| note.sentence.as_str()).collect()
}

fn attributed(dump: &Summary, note: &Note) -> String {
    format!("{}: {}", dump.path().display(), note.sentence)
}
