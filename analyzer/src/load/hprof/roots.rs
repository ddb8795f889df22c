//! Static fields, threads, frames, and the JVM's own roots, each by name.

use super::classes::{UNNAMED, class_name, lineage, source_name};
use super::records::{self, File, Id, REFERENCE, Record, width};
use super::survey::Survey;
use heapstats_format::{Edge, LabelId, ObjectId, Root};
use rustc_hash::FxHashMap;

const CHAR: u8 = 5;

pub fn find(file: &File, survey: &Survey) -> Vec<Root> {
    let (mut roots, mut by_name) = (Vec::<Root>::new(), FxHashMap::default());
    let mut add = |name: String, kind: &str, location: String, id: Id| {
        let Some(node) = survey.lookup.find(id) else { return };
        let position = *by_name.entry(name).or_insert_with_key(|name| {
            roots.push(Root { name: name.clone(), kind: kind.into(), location, ..Root::default() });
            roots.len() - 1
        });
        roots[position].edges.push(Edge { target: ObjectId(node), label: LabelId(UNNAMED) });
    };
    for class in &survey.classes {
        let name = class_name(file, class.id);
        add("(classes)".into(), "class", String::new(), class.id);
        for &(field, (_, target)) in class.statics.iter().filter(|(_, (_, target))| *target != 0) {
            match file.text(field) {
                // The JVM's own additions, such as the constants that the class has resolved.
                field if field.starts_with(['<', '$']) && !field.starts_with("$V") => {
                    add("(classes)".into(), "class", String::new(), target)
                }
                field => add(format!("{name}.{field}"), "static", String::new(), target),
            }
        }
    }
    let threads: FxHashMap<u32, &records::Root> = survey
        .roots
        .iter()
        .filter(|root| root.kind == "thread")
        .filter_map(|root| Some((root.thread?, root)))
        .collect();
    let names = thread_names(file, survey, threads.values().map(|thread| thread.id).collect());
    for root in &survey.roots {
        let Some(serial) = root.thread else {
            add(
                if root.kind == "class" { "(classes)".into() } else { format!("({})", root.kind) },
                root.kind,
                String::new(),
                root.id,
            );
            continue;
        };
        let thread = threads.get(&serial);
        let name = thread
            .and_then(|thread| names.get(&thread.id))
            .map_or_else(|| format!("thread {serial}"), |name| format!("thread {name}"));
        match thread.and_then(|thread| frame(file, thread.position?, root.position?)) {
            _ if root.kind == "thread" => add(name, root.kind, String::new(), root.id),
            Some((method, location)) => add(format!("{method} ({name})"), root.kind, location, root.id),
            None => add(format!("{} ({name})", root.kind), root.kind, String::new(), root.id),
        }
    }
    roots
}

/// The method, and its file and line.
fn frame(file: &File, trace: u32, depth: u32) -> Option<(String, String)> {
    let frame = file.frames.get(&file.cursor(file.traces.get(&trace)?.get(depth as usize * file.id_size..)?).id()?)?;
    let class = source_name(&file.text(*file.serial_names.get(&frame.class_serial)?));
    let location = if frame.line > 0 { format!("{}:{}", file.text(frame.source), frame.line) } else { String::new() };
    Some((format!("{class}.{}", file.text(frame.method)), location))
}

/// A name is a string in the heap, or on an old JVM an array.
fn thread_names(file: &File, survey: &Survey, threads: Vec<Id>) -> FxHashMap<Id, String> {
    let by_id = survey.classes_by_id();
    // The last field of that name is the base class's.
    let field = |record: &Record, wanted: &str| {
        let Record::Instance { class, fields, .. } = *record else { return None };
        let (mut offset, mut found) = (0, None);
        for &(name, code) in lineage(&by_id, class).flat_map(|class| &class.fields) {
            let value = fields.get(offset..)?;
            found = Some(value.iter().take(8).copied().collect::<Vec<u8>>())
                .filter(|_| file.text(name) == wanted && (code == REFERENCE) == (wanted != "coder"))
                .or(found);
            offset += width(code, file.id_size)?;
        }
        found
    };
    let mut pending: Vec<(Id, Id, bool)> = threads.into_iter().map(|thread| (thread, thread, false)).collect();
    let mut names = FxHashMap::default();
    for step in ["name", "value", ""] {
        let records = survey.records(file, pending.iter().map(|&(_, id, _)| id));
        let follow = |(thread, id, is_wide): (Id, Id, bool)| match records.get(&id)? {
            &Record::Primitives { code, data, .. } => {
                let units = data
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&unit| if code == CHAR { u16::from_be_bytes(unit) } else { u16::from_le_bytes(unit) });
                let units: Vec<u16> = if code == CHAR || is_wide {
                    units.take(200).collect()
                } else {
                    data.iter().take(200).copied().map(u16::from).collect()
                };
                names.insert(thread, String::from_utf16_lossy(&units));
                None
            }
            record => Some((
                thread,
                file.cursor(&field(record, step)?).id()?,
                field(record, "coder").is_some_and(|coder| coder.first() == Some(&1)),
            )),
        };
        pending = pending.into_iter().filter_map(follow).collect();
    }
    names
}
