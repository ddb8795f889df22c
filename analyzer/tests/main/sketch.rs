//! Images that a test draws object by object, with the facts that capture would give them.

use crate::support::Folder;
use heapstats_analyzer::Summary;
use heapstats_format::facts::{FoldedLabel, LabelRole, RootRole, Thread, ThreadId, TypeFacts, UserType};
use heapstats_format::*;
use std::collections::HashMap;

/// An object or a root of a [`Sketch`].
#[derive(Clone, Copy)]
pub enum Source {
    Object(ObjectId),
    Root(usize),
}

impl From<ObjectId> for Source {
    fn from(object: ObjectId) -> Self {
        Self::Object(object)
    }
}

/// A heap in the making. A name that starts with `app::` or `task app::` is the user's. An empty one is unknown.
///
/// A type whose name ends in `?` is inferred.
#[derive(Default)]
pub struct Sketch {
    catalog: Catalog,
    pub facts: Facts,
    type_ids: HashMap<String, TypeId>,
    objects: Vec<(Object, Vec<Edge>)>,
    /// The address of the next object.
    pub address: u64,
}

impl Sketch {
    pub fn new(pid: u64, time_ms: u64) -> Self {
        let mut sketch = Self::default();
        sketch.catalog.info = Info { pid, time_ms, ..Info::default() };
        sketch.facts.threads = vec![Thread::new(1, "main"), Thread::new(2, "worker")];
        sketch
    }

    pub fn object(&mut self, type_name: &str, size: u64) -> ObjectId {
        let type_id = self.type_id(type_name);
        self.objects.push((Object { id: self.address, size, type_id, fill: None }, vec![]));
        self.address += size.next_multiple_of(16);
        ObjectId(self.objects.len() as u32 - 1)
    }

    fn type_id(&mut self, name: &str) -> TypeId {
        *self.type_ids.entry(name.into()).or_insert_with(|| {
            let id = TypeId(self.catalog.types.len() as u32);
            self.catalog.types.push(Type { generic: name == "Object", ..Type::named(name.trim_end_matches('?')) });
            let is_task = name.starts_with("task app::");
            if is_task || name.starts_with("app::") {
                self.facts.authorship.types.push(UserType::new(id, is_task));
            }
            let mut facts = TypeFacts::new(id);
            facts.is_inferred = name.ends_with('?');
            self.facts.types.push(facts);
            id
        })
    }

    /// Makes `object` the storage of a container.
    pub fn fill(&mut self, object: ObjectId, fill: Fill) {
        self.objects[object.0 as usize].0.fill = Some(fill);
    }

    pub fn facts_of(&mut self, type_name: &str) -> &mut TypeFacts {
        let id = self.type_id(type_name);
        &mut self.facts.types[id.0 as usize]
    }

    /// Gives the last root a type and a place in the source.
    pub fn declare(&mut self, type_name: &str, location: &str) {
        let root = self.catalog.roots.last_mut().unwrap();
        (root.type_name, root.location) = (type_name.into(), location.into());
    }

    /// Says what the last root stands for.
    pub fn give_role(&mut self, role: RootRole) {
        self.facts.roles.roots.push((self.catalog.roots.len() as u32 - 1, role));
    }

    /// Moves the last root to a new thread called `name`.
    pub fn give_thread(&mut self, name: &str) {
        self.facts.threads.push(Thread::new(self.facts.threads.len() as u64 + 1, name));
        *self.facts.root_threads.last_mut().unwrap() = Some(ThreadId(self.facts.threads.len() as u32 - 1));
    }

    /// Adds a root of the `kind` `static`, or else one of the worker thread.
    pub fn root(&mut self, name: &str, kind: &str) -> Source {
        let index = self.catalog.roots.len();
        self.catalog.roots.push(Root { name: name.into(), kind: kind.into(), ..Root::default() });
        self.facts.root_threads.push((kind != "static").then_some(ThreadId(1)));
        self.facts.authorship.roots.extend(name.starts_with("app::").then_some(index as u32));
        Source::Root(index)
    }

    /// Adds a reference. In a `label` with fields, a library's come after a `|`: `.jobs|.chan.inner`.
    ///
    /// The label `~` leads to a part, and `?` is an untyped word. One that starts with `&` points at a member.
    pub fn link(&mut self, source: impl Into<Source>, label: &str, target: ObjectId) {
        self.add_edge(source.into(), label, Strength::Owning, target);
    }

    /// Adds a raw pointer. So that it holds, all other references to `target` become raw too.
    pub fn point(&mut self, source: ObjectId, label: &str, target: ObjectId) {
        self.add_edge(source.into(), label, Strength::Raw, target);
        for edge in self.objects.iter().flat_map(|(_, edges)| edges).filter(|edge| edge.target == target) {
            self.catalog.labels[edge.label.0 as usize].strength = Strength::Raw;
        }
    }

    fn add_edge(&mut self, source: Source, label: &str, strength: Strength, target: ObjectId) {
        let (is_member, internal, strength) =
            (label.starts_with('&'), label == "~", if label == "?" { Strength::Guessed } else { strength });
        let (labels, label) = (&mut self.catalog.labels, label.trim_start_matches(['&', '~', '?']));
        let name = label.replace('|', "");
        let is_same = |known: &Label| {
            (&known.name, known.internal, known.strength == Strength::Guessed)
                == (&name, internal, strength == Strength::Guessed)
        };
        let index = labels.iter().position(is_same).unwrap_or_else(|| {
            self.facts.roles.labels.extend(is_member.then_some((LabelId(labels.len() as u32), LabelRole::Member)));
            let folded = label.split('|').next().unwrap();
            let declarer = if folded.contains('.') { "app::Declarer" } else { "" };
            let fold = FoldedLabel::new(LabelId(labels.len() as u32), folded, declarer);
            self.facts.authorship.labels.extend(label.contains('.').then_some(fold));
            labels.push(Label { internal, ..Label::new(&name, strength) });
            labels.len() - 1
        });
        let edges = match source {
            Source::Object(object) => &mut self.objects[object.0 as usize].1,
            Source::Root(root) => &mut self.catalog.roots[root].edges,
        };
        edges.push(Edge { target, label: LabelId(index as u32) });
    }

    /// Adds an object, and a reference to it.
    pub fn hang(&mut self, source: impl Into<Source>, label: &str, type_name: &str, size: u64) -> ObjectId {
        let object = self.object(type_name, size);
        self.link(source, label, object);
        object
    }

    /// Writes the image into `folder`, and reads it.
    pub fn save(&self, folder: &Folder, name: &str) -> Summary {
        let mut writer = Writer::new(Vec::new()).unwrap();
        self.objects.iter().for_each(|(object, edges)| writer.object(*object, edges.iter().copied()).unwrap());
        folder.write(name, writer.finish_with_facts(&self.catalog, &self.facts).unwrap());
        Summary::open(folder.join(name)).unwrap()
    }
}
