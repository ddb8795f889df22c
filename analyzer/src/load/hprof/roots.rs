//! Static fields, threads, frames, and the JVM's own roots, each by name.

use super::classes::{UNNAMED, class_name, lineage, source_name};
use super::first_pass::FirstPass;
use super::records::{self, Class, File, Id, REFERENCE, Record, width};
use crate::graph::{Interner, OrderedMap};
use heapstats_format::facts::{Facts, Thread, ThreadId};
use heapstats_format::{Edge, LabelId, ObjectId, Root};
use rustc_hash::FxHashMap;

/// The type code of `char`.
const CHAR: u8 = 5;
/// A thread's name is cut to so many characters.
const MAX_THREAD_NAME: usize = 200;
/// The root that holds the classes, and what the JVM has added to them.
const CLASSES: &str = "(classes)";

/// The roots while they are collected. References of one name make one root.
struct Roots<'a> {
    first_pass: &'a FirstPass<'a>,
    by_name: OrderedMap<String, (Root, Option<ThreadId>)>,
}

impl Roots<'_> {
    fn add(&mut self, name: String, kind: &str, location: String, thread: Option<ThreadId>, target: Id) {
        let Some(node) = self.first_pass.id_index.find(target) else { return };
        let new = |name: &String| (Root { name: name.clone(), kind: kind.into(), location, ..Root::default() }, thread);
        let (root, _) = self.by_name.entry(name).or_insert_with_key(new);
        root.edges.push(Edge { target: ObjectId(node), label: LabelId(UNNAMED) });
    }

    fn add_global(&mut self, name: impl Into<String>, kind: &str, target: Id) {
        self.add(name.into(), kind, String::new(), None, target);
    }

    fn add_class(&mut self, file: &File, class: &Class) {
        let name = class_name(file, class.id);
        self.add_global(CLASSES, "class", class.id);
        for &(field, (_, target)) in class.statics.iter().filter(|(_, (_, target))| *target != 0) {
            let field = file.text(field);
            // The JVM's own additions, such as the constants that the class has resolved. `$VALUES` is an enum's.
            if field.starts_with(['<', '$']) && !field.starts_with("$V") {
                self.add_global(CLASSES, "class", target);
            } else {
                self.add_global(format!("{name}.{field}"), "static", target);
            }
        }
    }
}

/// Returns the roots of the dump, and adds their threads to `facts`.
pub fn find(file: &File, first_pass: &FirstPass, facts: &mut Facts) -> Vec<Root> {
    let mut roots = Roots { first_pass, by_name: OrderedMap::default() };
    first_pass.classes.iter().for_each(|class| roots.add_class(file, class));
    let threads = first_pass.roots.iter().filter(|root| root.kind == "thread");
    let threads: FxHashMap<u32, &records::Root> = threads.filter_map(|root| Some((root.thread?, root))).collect();
    let names = thread_names(file, first_pass, threads.values().map(|thread| thread.id).collect());
    let mut known_threads = Interner::default();
    for root in &first_pass.roots {
        let Some(serial) = root.thread else {
            roots.add_global(
                if root.kind == "class" { CLASSES.into() } else { format!("({})", root.kind) },
                root.kind,
                root.id,
            );
            continue;
        };
        let thread = threads.get(&serial);
        let name = thread.and_then(|thread| names.get(&thread.id)).cloned().unwrap_or_else(|| serial.to_string());
        if root.kind == "thread" {
            // The JVM holds the object of a thread, and that is none of the thread's variables.
            roots.add_global(format!("thread {name}"), root.kind, root.id);
            continue;
        }
        let frame = thread.and_then(|thread| frame(file, thread.position?, root.position?));
        let (place, location) = frame.unwrap_or_else(|| (root.kind.into(), String::new()));
        let root_name = format!("{place} (thread {name})");
        let id = ThreadId(known_threads.insert_full((serial, name)).0 as u32);
        roots.add(root_name, root.kind, location, Some(id), root.id);
    }
    facts.threads = known_threads.into_iter().map(|(serial, name)| Thread::new(serial.into(), name)).collect();
    let list;
    (list, facts.root_threads) = roots.by_name.into_values().unzip();
    list
}

/// The method at a `depth` of the stack `trace`, and its file and line.
fn frame(file: &File, trace: u32, depth: u32) -> Option<(String, String)> {
    let ids = file.traces.get(&trace)?.get(depth as usize * file.id_size..)?;
    let frame = file.frames.get(&file.cursor(ids).id()?)?;
    let class = source_name(&file.text(*file.serial_names.get(&frame.class_serial)?));
    let location = if frame.line > 0 { format!("{}:{}", file.text(frame.source), frame.line) } else { String::new() };
    Some((format!("{class}.{}", file.text(frame.method)), location))
}

/// The names of the objects `threads`, by id.
///
/// A thread's field `name` leads to a string, whose field `value` leads to an array. An old JVM has no string between.
fn thread_names(file: &File, first_pass: &FirstPass, threads: Vec<Id>) -> FxHashMap<Id, String> {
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
