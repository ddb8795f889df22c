//! Shows a result to the user: its report, its pictures and its notes.

use crate::input::FileKind;
use crate::output::Progress;
use crate::output::{self, Outputs};
use crate::{Filter, Note, Report, Summary};
use anyhow::Result;
use std::path::Path;

/// Prints `report` on standard output, as text or as `json`.
pub fn print(outputs: &Outputs, report: &dyn Report, filter: &Filter, json: bool) -> Result<()> {
    outputs.print(|out| Ok(if json { report.write_json(out, filter) } else { report.write_text(out, filter) }?))
}

/// Writes the pictures of `report` into `folder`, ends the `progress`, and prints the report.
pub fn print_with_pictures(
    outputs: &Outputs,
    report: &dyn Report,
    filter: &Filter,
    json: bool,
    folder: &Path,
    progress: Progress,
) -> Result<()> {
    let pictures = report.pictures(filter)?;
    let paths: Vec<_> = pictures.iter().map(|picture| folder.join(&picture.file_name)).collect();
    // A refusal comes before any file is written.
    paths.iter().try_for_each(|path| outputs.check(Some(path), FileKind::Unknown))?;
    output::create_folder(folder)?;
    for (picture, path) in pictures.iter().zip(&paths) {
        outputs.write(Some(path), FileKind::Unknown, |out| Ok(out.write_all(&picture.contents)?))?;
    }
    drop(progress);
    print(outputs, report, filter, json)?;
    let names: Vec<_> = paths.iter().map(|path| path.strip_prefix(".").unwrap_or(path).display().to_string()).collect();
    output::advise(format_args!("wrote {}", names.join(", ")));
    Ok(())
}

/// Prints the `notes` of one dump on standard error, for a command whose result has no place for them.
pub fn advise_notes(notes: &[Note]) {
    notes.iter().for_each(|note| output::advise(format_args!("note: {note}")));
}

/// Like [`advise_notes`] for several `dumps`, each note after the path of its dump.
pub fn advise_notes_of(dumps: &[Summary]) {
    if let [only] = dumps {
        return advise_notes(only.notes());
    }
    for dump in dumps {
        dump.notes().iter().for_each(|note| output::advise(format_args!("note: {}: {note}", dump.path().display())));
    }
}
