//! Static fields, threads, frames, and the JVM's own roots, each by name.

use super::classes::{Classes, UNNAMED, is_added_by_jvm};
use super::first_pass::FirstPass;
use super::records::{self, Class, File, Id};
use super::threads;
use crate::graph::{Interner, OrderedMap};
use heapstats_format::facts::{Facts, Thread, ThreadId};
use heapstats_format::{Edge, LabelId, ObjectId, Root};
use rustc_hash::FxHashMap;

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
        let name = file.class_name(class.id);
        self.add_global(CLASSES, "class", class.id);
        for (field, target) in class.static_references() {
            let field = file.text(field);
            if is_added_by_jvm(&field) {
                self.add_global(CLASSES, "class", target);
            } else {
                self.add_global(format!("{name}.{field}"), "static", target);
            }
        }
    }
}

/// Returns the roots of the dump, and adds their threads to `facts`.
pub fn find(file: &File, first_pass: &FirstPass, classes: &Classes, facts: &mut Facts) -> Vec<Root> {
    let mut roots = Roots { first_pass, by_name: OrderedMap::default() };
    first_pass
        .classes
        .iter()
        .filter(|class| !classes.by_id[&class.id].is_unloadable)
        .for_each(|class| roots.add_class(file, class));
    let threads = first_pass.roots.iter().filter(|root| root.kind == "thread");
    let threads: FxHashMap<u32, &records::Root> = threads.filter_map(|root| Some((root.thread?, root))).collect();
    let names = threads::names(file, first_pass, threads.values().map(|thread| thread.id).collect());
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
        // Virtual threads have no name unless they are given one.
        let name = if name.is_empty() { "unnamed".into() } else { name };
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
    let class = file.class_name(*file.serial_classes.get(&frame.class_serial)?);
    let location = if frame.line > 0 { format!("{}:{}", file.text(frame.source), frame.line) } else { String::new() };
    Some((format!("{class}.{}", file.text(frame.method)), location))
}
