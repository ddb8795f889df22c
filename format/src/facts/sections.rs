//! The sections that hold [`Facts`]: each writer stands beside its reader.
//!
//! Every section is a list of entries, and every entry starts with its length. So a later writer can add to the end of
//! an entry.

use super::{Arena, Facts, ForeignHeap, Language, Mapping, MappingUse, Module, Note, Record, Thread, ThreadId, Value};
use super::{Authorship, FoldedLabel, TypeFacts, UserType};
use super::{Library, Measure, ResidentPart, Roles, Watching, libraries, resident};
use crate::section::Tag;
use crate::wire::{Cursor, put, put_bytes, put_list, put_text};
use crate::{Catalog, Error, LabelId, ObjectId, TypeId};
use std::ops::Range;

const NOTES: Tag = *b"NOTE";
const MAPPINGS: Tag = *b"MAPS";
const RESIDENT: Tag = *b"RSDT";
const MEASURES: Tag = *b"MEAS";
const ARENAS: Tag = *b"ARNA";
const MODULES: Tag = *b"MODS";
const LIBRARIES: Tag = *b"LIBS";
const THREADS: Tag = *b"TIDS";
const FOREIGN_HEAPS: Tag = *b"FRGN";
const LANGUAGES: Tag = *b"LANG";
const COLLECTED: Tag = *b"COLL";
const USER_TYPES: Tag = *b"UTYP";
const USER_ROOTS: Tag = *b"UROT";
const FOLDED_LABELS: Tag = *b"ULBL";
const TYPE_FACTS: Tag = *b"TFCT";

/// The tag and payload of each section that has any entry.
pub fn write(facts: &Facts) -> Vec<(Tag, Vec<u8>)> {
    let sections = [
        section(NOTES, &facts.notes, write_note),
        section(MAPPINGS, &facts.mappings, write_mapping),
        section(RESIDENT, &facts.resident, ResidentPart::write),
        section(MEASURES, &facts.measures, Measure::write),
        section(ARENAS, &facts.arenas, write_arena),
        section(MODULES, &facts.modules, write_module),
        section(LIBRARIES, &facts.libraries, Library::write),
        section(THREADS, &threads_with_roots(facts), write_thread),
        section(FOREIGN_HEAPS, &facts.foreign_heaps, |out, heap| put_text(out, heap.keyword())),
        section(LANGUAGES, &facts.languages, |out, language| put_text(out, language.keyword())),
        section(COLLECTED, &facts.collected, |out, range| write_range(out, range.start.0.into()..range.end.0.into())),
        section(USER_TYPES, &facts.authorship.types, write_user_type),
        section(USER_ROOTS, &facts.authorship.roots, |out, &root| put(out, root.into())),
        section(FOLDED_LABELS, &facts.authorship.labels, write_folded_label),
        section(TYPE_FACTS, &facts.types, write_type_facts),
    ];
    let sampling = super::sampling_sections::write(&facts.sampling);
    sections.into_iter().flatten().chain(sampling).chain(facts.watching.write()).chain(facts.roles.write()).collect()
}

/// Reads the facts among `sections`, which belong to an image with so many `objects` and that `catalog`.
pub fn read(sections: &[(Tag, &[u8])], objects: usize, catalog: &Catalog) -> Result<Facts, Error> {
    let roots = catalog.roots.len();
    let authorship = Authorship {
        types: entries(sections, USER_TYPES, |from| read_user_type(from, catalog.types.len()))?,
        roots: entries(sections, USER_ROOTS, |from| from.index(roots))?,
        labels: entries(sections, FOLDED_LABELS, |from| read_folded_label(from, catalog.labels.len()))?,
    };
    let mut facts = Facts {
        notes: entries(sections, NOTES, read_note)?,
        mappings: entries(sections, MAPPINGS, read_mapping)?,
        resident: entries(sections, RESIDENT, ResidentPart::read)?,
        measures: entries(sections, MEASURES, |from| Measure::read(from, objects))?,
        arenas: entries(sections, ARENAS, read_arena)?,
        modules: entries(sections, MODULES, read_module)?,
        foreign_heaps: entries(sections, FOREIGN_HEAPS, |from| Ok(ForeignHeap::from_keyword(&from.text()?)))?,
        languages: entries(sections, LANGUAGES, |from| Ok(Language::from_keyword(&from.text()?)))?,
        collected: entries(sections, COLLECTED, |from| read_objects(from, objects))?,
        authorship,
        types: entries(sections, TYPE_FACTS, |from| read_type_facts(from, catalog.types.len()))?,
        roles: Roles::read(sections, catalog)?,
        ..Facts::default()
    };
    resident::check(&facts.resident, &facts.measures)?;
    let counts = [facts.modules.len(), catalog.types.len(), objects];
    facts.libraries = entries(sections, LIBRARIES, |from| Library::read(from, counts))?;
    libraries::check(&facts.libraries, objects)?;
    facts.sampling = super::sampling_sections::read(sections, objects, facts.modules.len())?;
    facts.watching = Watching::read(sections, objects, facts.sampling.stacks.len())?;
    if facts.collected.windows(2).any(|pair| pair[0].end > pair[1].start) {
        return Err(Error::Corrupt("its ranges of collected objects are out of order"));
    }
    for (thread, its_roots) in entries(sections, THREADS, |from| read_thread(from, roots))? {
        facts.root_threads.resize(roots, None);
        for root in its_roots {
            facts.root_threads[root as usize] = Some(ThreadId(facts.threads.len() as u32));
        }
        facts.threads.push(thread);
    }
    Ok(facts)
}

pub(super) fn section<T>(tag: Tag, entries: &[T], write_entry: impl Fn(&mut Vec<u8>, &T)) -> Option<(Tag, Vec<u8>)> {
    let mut payload = Vec::new();
    put_list(&mut payload, entries, |out, entry| {
        let mut bytes = Vec::new();
        write_entry(&mut bytes, entry);
        put_bytes(out, &bytes);
    });
    (!entries.is_empty()).then_some((tag, payload))
}

pub(super) fn entries<T>(
    sections: &[(Tag, &[u8])],
    wanted: Tag,
    read_entry: impl Fn(&mut Cursor) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    match sections.iter().find(|(tag, _)| *tag == wanted) {
        Some((_, payload)) => Cursor(payload).list(|from| read_entry(&mut Cursor(from.bytes()?))),
        None => Ok(Vec::new()),
    }
}

fn write_note(out: &mut Vec<u8>, note: &Note) {
    let record = note.to_record();
    put_text(out, &record.kind);
    put(out, record.incomplete.into());
    put_list(out, &record.fields, |out, (name, value)| {
        put_text(out, name);
        write_value(out, value);
    });
}

fn read_note(from: &mut Cursor) -> Result<Note, Error> {
    let record = Record {
        kind: from.text()?,
        incomplete: from.number()? & 1 != 0,
        fields: from.list(|from| Ok((from.text()?, read_value(from)?)))?,
    };
    Ok(record.into())
}

fn write_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Number(number) => {
            put(out, 0);
            put(out, *number);
        }
        Value::Text(text) => {
            put(out, 1);
            put_text(out, text);
        }
        Value::Texts(texts) => {
            put(out, 2);
            put_list(out, texts, |out, text| put_text(out, text));
        }
    }
}

fn read_value(from: &mut Cursor) -> Result<Value, Error> {
    match from.number()? {
        0 => from.number().map(Value::Number),
        1 => from.text().map(Value::Text),
        2 => from.list(Cursor::text).map(Value::Texts),
        _ => Err(Error::Corrupt("a field of a note has no known type")),
    }
}

fn write_range(out: &mut Vec<u8>, range: Range<u64>) {
    put(out, range.start);
    put(out, range.end.saturating_sub(range.start));
}

fn read_range(from: &mut Cursor) -> Result<Range<u64>, Error> {
    let start = from.number()?;
    let end = start.checked_add(from.number()?).ok_or(Error::Corrupt("a range is impossible"))?;
    Ok(start..end)
}

fn read_objects(from: &mut Cursor, objects: usize) -> Result<Range<ObjectId>, Error> {
    let range = read_range(from)?;
    if range.end > objects as u64 {
        return Err(Error::Corrupt("a reference leads outside its table"));
    }
    Ok(ObjectId(range.start as u32)..ObjectId(range.end as u32))
}

fn write_mapping(out: &mut Vec<u8>, mapping: &Mapping) {
    write_range(out, mapping.addresses.clone());
    put_text(out, mapping.usage.keyword());
    put(out, mapping.resident);
    put_text(out, &mapping.name);
}

fn read_mapping(from: &mut Cursor) -> Result<Mapping, Error> {
    Ok(Mapping {
        addresses: read_range(from)?,
        usage: MappingUse::from_keyword(&from.text()?),
        resident: from.number()?,
        name: from.text()?,
    })
}

fn write_arena(out: &mut Vec<u8>, arena: &Arena) {
    put(out, arena.number);
    put(out, arena.used);
    put(out, arena.free);
}

fn read_arena(from: &mut Cursor) -> Result<Arena, Error> {
    Ok(Arena { number: from.number()?, used: from.number()?, free: from.number()? })
}

fn write_module(out: &mut Vec<u8>, module: &Module) {
    put_text(out, &module.name);
    write_range(out, module.addresses.clone());
    put_bytes(out, &module.build_id);
}

fn read_module(from: &mut Cursor) -> Result<Module, Error> {
    Ok(Module { name: from.text()?, addresses: read_range(from)?, build_id: from.bytes()?.to_vec() })
}

fn write_user_type(out: &mut Vec<u8>, entry: &UserType) {
    put(out, entry.id.0.into());
    put(out, entry.is_task.into());
}

fn read_user_type(from: &mut Cursor, types: usize) -> Result<UserType, Error> {
    Ok(UserType { id: TypeId(from.index(types)?), is_task: from.number()? & 1 != 0 })
}

fn write_folded_label(out: &mut Vec<u8>, label: &FoldedLabel) {
    put(out, label.id.0.into());
    put_text(out, &label.name);
    put_text(out, &label.declarer);
}

fn read_folded_label(from: &mut Cursor, labels: usize) -> Result<FoldedLabel, Error> {
    Ok(FoldedLabel { id: LabelId(from.index(labels)?), name: from.text()?, declarer: from.text()? })
}

fn write_type_facts(out: &mut Vec<u8>, facts: &TypeFacts) {
    put(out, facts.id.0.into());
    put(out, u64::from(facts.is_inferred) | u64::from(facts.is_lower_bound) << 1);
    put_list(out, &facts.aliases, |out, alias| put_text(out, alias));
    put_text(out, &facts.location);
}

fn read_type_facts(from: &mut Cursor, types: usize) -> Result<TypeFacts, Error> {
    let id = TypeId(from.index(types)?);
    let flags = from.number()?;
    let aliases = from.list(Cursor::text)?;
    let location = if from.0.is_empty() { String::new() } else { from.text()? };
    Ok(TypeFacts { id, is_inferred: flags & 1 != 0, is_lower_bound: flags & 2 != 0, aliases, location })
}

/// Each thread with the positions of its roots.
fn threads_with_roots(facts: &Facts) -> Vec<(&Thread, Vec<u64>)> {
    let mut threads: Vec<_> = facts.threads.iter().map(|thread| (thread, Vec::new())).collect();
    for (root, thread) in (0..).zip(&facts.root_threads) {
        if let Some((_, roots)) = thread.and_then(|thread| threads.get_mut(thread.0 as usize)) {
            roots.push(root);
        }
    }
    threads
}

fn write_thread(out: &mut Vec<u8>, (thread, roots): &(&Thread, Vec<u64>)) {
    put(out, thread.id);
    put_text(out, &thread.name);
    put_list(out, roots, |out, &root| put(out, root));
}

fn read_thread(from: &mut Cursor, roots: usize) -> Result<(Thread, Vec<u32>), Error> {
    let thread = Thread { id: from.number()?, name: from.text()? };
    Ok((thread, from.list(|from| from.index(roots))?))
}
