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
    let of_new = new.notes.iter().filter(|note| !old.notes.contains(note)).map(|note| attributed(new, note));
    on_reading(old, new).into_iter().chain(of_old).chain(of_new).collect()
}

/// A note on how two dumps were read differently, if they were. Their differences are then no growth of the program's.
pub fn on_reading(old: &Summary, new: &Summary) -> Option<String> {
    let source = |dump: &Summary| format!("its blocks come from {}", dump.info.source);
    let types = |dump: &Summary| {
        format!(
            "it has {} types",
            if dump.facts.authorship.is_empty() { "none of the source's" } else { "the source's" }
        )
    };
    let runtimes = |dump: &Summary| {
        let unread = Vec::from_iter(dump.facts.foreign_heaps.iter().map(|heap| heap.keyword()));
        if unread.is_empty() {
            "all its heaps were read".into()
        } else {
            format!("its heap of {} was not read", unread.join(" and "))
        }
    };
    let ways: [&dyn Fn(&Summary) -> String; 3] = [&source, &runtimes, &types];
    let [before, after] = ways.into_iter().map(|way| [old, new].map(way)).find(|[before, after]| before != after)?;
    let (old, new) = (old.path().display(), new.path().display());
    Some(format!(
        "The dumps were read differently, so what seems to have grown may only have come into view. {old}: {before}; \
         {new}: {after}. Take both in the same way."
    ))
}

/// The notes of the dumps before the last, each after the path of its dump.
///
/// Every gap in a dump is listed. Any other kind of note would repeat with slightly different figures, so it is listed
/// once, and not at all if the last dump has it.
pub fn of_earlier_dumps(timeline: &Timeline) -> Vec<String> {
    let mut kinds: Vec<String> = timeline.last().notes.iter().map(Note::kind).collect();
    let mut sentences = Vec::from_iter(on_reading(&timeline.dumps[0], timeline.last()));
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
