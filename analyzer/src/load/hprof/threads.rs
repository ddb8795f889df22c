//! The names of threads, which are strings in the heap.

use super::first_pass::{FirstPass, lineage};
use super::records::{Class, File, Id, REFERENCE, Record, width};
use rustc_hash::FxHashMap;

/// The type code of `char`.
const CHAR: u8 = 5;
/// A thread's name is cut to so many characters.
const MAX_THREAD_NAME: usize = 200;

/// The names of the objects `threads`, by id.
///
/// A thread's field `name` leads to a string, whose field `value` leads to an array. An old JVM has no string between.
pub fn names(file: &File, first_pass: &FirstPass, threads: Vec<Id>) -> FxHashMap<Id, String> {
    let classes = first_pass.classes_by_id();
    // Each thread, the object on the way to its name, and whether the string on that way was in UTF-16.
    let mut pending: Vec<(Id, Id, bool)> = threads.into_iter().map(|thread| (thread, thread, false)).collect();
    let mut names = FxHashMap::default();
    for field in ["name", "value", ""] {
        let records = first_pass.records(file, pending.iter().map(|&(_, id, _)| id));
        let follow = |(thread, id, is_wide): (Id, Id, bool)| match records.get(&id)? {
            &Record::Primitives { code, data, .. } => {
                names.insert(thread, decode_name(data, code, is_wide));
                None
            }
            record => {
                let next = file.cursor(field_value(file, &classes, record, field, true)?).id()?;
                let coder = field_value(file, &classes, record, "coder", false);
                Some((thread, next, coder.is_some_and(|coder| coder.first() == Some(&1))))
            }
        };
        pending = pending.into_iter().filter_map(follow).collect();
    }
    names
}

/// The bytes of an instance from its field called `wanted` on. Of several, the last counts: it is the base class's.
fn field_value<'a>(
    file: &File,
    classes: &FxHashMap<Id, &Class>,
    record: &Record<'a>,
    wanted: &str,
    is_reference: bool,
) -> Option<&'a [u8]> {
    let Record::Instance { class, fields, .. } = *record else { return None };
    let (mut offset, mut found) = (0, None);
    for &(name, code) in lineage(classes, class).flat_map(|class| &class.fields) {
        let value = fields.get(offset..)?;
        if file.text(name) == wanted && (code == REFERENCE) == is_reference {
            found = Some(value);
        }
        offset += width(code, file.id_size)?;
    }
    found
}

/// The text in an array with the type `code`. An array of bytes is in Latin-1, or if `is_wide` in the JVM's UTF-16.
fn decode_name(data: &[u8], code: u8, is_wide: bool) -> String {
    let text = match (code, is_wide) {
        (CHAR, _) => encoding_rs::UTF_16BE.decode_without_bom_handling(data).0,
        (_, true) => encoding_rs::UTF_16LE.decode_without_bom_handling(data).0,
        (_, false) => encoding_rs::mem::decode_latin1(data),
    };
    text.chars().take(MAX_THREAD_NAME).collect()
}
