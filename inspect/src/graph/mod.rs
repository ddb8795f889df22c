//! The one way to build an image's graph. Knows no program, allocator or runtime.
//!
//! A [`GraphBuilder`] collects the types, labels, roots and facts, each name once. It then becomes an [`ImageWriter`],
//! through which the objects stream to the file, so that they are never all in memory.

mod writer;

pub use writer::ImageWriter;
pub(crate) use writer::{Batch, add_run};

use heapstats_format::facts::{
    Facts, FoldedLabel, LabelRole, Library, Measure, Note, RootRole, ThreadId, TypeFacts, TypeRole, UserType,
};
use heapstats_format::{
    Catalog, CodeRegion, Edge, Info, Label, LabelId, ObjectId, Root, Strength, ThreadCounters, Type, TypeId,
};
use rustc_hash::FxBuildHasher;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::io::{self, Write};

/// Gives each distinct value a number, in the order in which they are first seen.
pub(crate) type Interner<T> = indexmap::IndexSet<T, FxBuildHasher>;

/// The number of the `value` in `interner`, which is copied only if it is new.
pub(crate) fn intern<T: ToOwned<Owned: Hash + Eq> + Hash + Eq + ?Sized>(
    interner: &mut Interner<T::Owned>,
    value: &T,
) -> u32 {
    interner.get_index_of(value).unwrap_or_else(|| interner.insert_full(value.to_owned()).0) as u32
}

/// A root of a [`GraphBuilder`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RootId(u32);

/// A root that is still getting edges.
#[derive(Debug)]
struct PendingRoot {
    root: Root,
    thread: Option<ThreadId>,
    /// Whether a scan found the root. Then it is dropped if it holds nothing, and its edges are made distinct.
    is_scanned: bool,
    /// Whether the user's source declares the variable.
    is_users: bool,
    role: Option<RootRole>,
}

/// What a pointer is declared to lead to. Of two pointers to one block, the lesser is the better reason for it to live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Aim {
    /// A part of the source, such as a container's storage. Paths do not show it.
    Part,
    /// A whole object.
    Whole,
    /// A member of an object.
    Member,
    /// Anything.
    Untyped,
}

/// What tells one label from another. Its texts are numbers among the names of labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct LabelKey {
    name: u32,
    strength: Strength,
    aim: Aim,
    /// The name without the libraries' fields, and the type that declares the first of the user's.
    fold: Option<[u32; 2]>,
}

/// Everything in an image but its objects, while it grows.
#[derive(Debug)]
pub struct GraphBuilder {
    /// Where and when the heap was seen.
    pub info: Info,
    /// The facts about the program. The builder fills in the threads of roots, and which objects are collected.
    pub facts: Facts,
    /// The regions of generated code, in order of address.
    pub code: Vec<CodeRegion>,
    /// What each thread has allocated.
    pub counters: Vec<ThreadCounters>,
    type_names: Interner<String>,
    /// The number of each type's name, and whether the type is inferred.
    types: Interner<(u32, bool)>,
    /// The facts of the types that have any.
    type_facts: BTreeMap<TypeId, TypeFacts>,
    /// The types whose name is no type of the program's source.
    shapes: Vec<TypeId>,
    /// The types that say nothing of what their objects are for.
    generic: Vec<TypeId>,
    /// The user's types, and whether each is a task.
    users_types: BTreeMap<TypeId, bool>,
    label_names: Interner<String>,
    labels: Interner<LabelKey>,
    roots: Vec<PendingRoot>,
    /// The edges that a root gets only if no other is found to their target.
    unlikely_edges: Vec<(RootId, Edge)>,
    /// The roots that scans have found, by name, kind and location.
    scanned_roots: rustc_hash::FxHashMap<[String; 3], RootId>,
}

impl GraphBuilder {
    /// The type of an object that has none.
    pub const UNKNOWN_TYPE: TypeId = TypeId(0);

    /// A graph with no roots yet.
    pub fn new(info: Info) -> Self {
        Self {
            info,
            facts: Facts::default(),
            code: Vec::new(),
            counters: Vec::new(),
            type_names: Interner::from_iter([String::new()]),
            types: Interner::from_iter([(0, false)]),
            type_facts: BTreeMap::new(),
            shapes: Vec::new(),
            generic: Vec::new(),
            users_types: BTreeMap::new(),
            label_names: Interner::default(),
            labels: Interner::default(),
            roots: Vec::new(),
            unlikely_edges: Vec::new(),
            scanned_roots: <_>::default(),
        }
    }

    /// The id of the type called `name`.
    pub fn type_id(&mut self, name: &str) -> TypeId {
        TypeId(intern(&mut self.types, &(intern(&mut self.type_names, name), false)))
    }

    /// The id of the type called `name`, for the objects that only look like one.
    pub fn inferred_type_id(&mut self, name: &str) -> TypeId {
        let id = TypeId(intern(&mut self.types, &(intern(&mut self.type_names, name), true)));
        self.type_facts(id).is_inferred = true;
        id
    }

    /// The id of a type whose `name` says only what kind of memory its objects are, so that they count as untyped.
    pub fn shape_id(&mut self, name: &str) -> TypeId {
        let count = self.types.len();
        let id = self.type_id(name);
        self.shapes.extend((self.types.len() > count).then_some(id));
        id
    }

    /// Whether [`Self::inferred_type_id`] gave `id`.
    pub fn is_inferred(&self, id: TypeId) -> bool {
        self.types[id.0 as usize].1
    }

    /// What else the image says of the type `id`.
    pub fn type_facts(&mut self, id: TypeId) -> &mut TypeFacts {
        self.type_facts.entry(id).or_insert_with(|| TypeFacts::new(id))
    }

    /// The name of a type that [`Self::type_id`] gave.
    pub fn type_name(&self, id: TypeId) -> &str {
        &self.type_names[self.types[id.0 as usize].0 as usize]
    }

    /// Records that the user's source declares the type `id`, which may be the state of a task.
    pub fn mark_users_type(&mut self, id: TypeId, is_task: bool) {
        self.users_types.insert(id, is_task);
    }

    /// Records that the type `id` says nothing of what its objects are for, as a `dict` does not.
    pub fn mark_generic(&mut self, id: TypeId) {
        self.generic.push(id);
    }

    /// Records that the objects of the type `id` play a `role`.
    pub fn set_type_role(&mut self, id: TypeId, role: TypeRole) {
        self.facts.roles.types.push((id, role));
    }

    /// The id of a label that paths show.
    pub fn label(&mut self, name: &str, strength: Strength) -> LabelId {
        self.label_with(name, strength, Aim::Whole, None)
    }

    /// The id of any label. If it has fields in it, `fold` has the texts of its [`FoldedLabel`].
    pub fn label_with(&mut self, name: &str, strength: Strength, aim: Aim, fold: Option<[String; 2]>) -> LabelId {
        let name = intern(&mut self.label_names, name);
        let fold = fold.map(|texts| texts.map(|text| intern(&mut self.label_names, text.as_str())));
        LabelId(intern(&mut self.labels, &LabelKey { name, strength, aim, fold }))
    }

    /// The id of a label like `id` that holds no more firmly than `strength`.
    pub fn weakened(&mut self, id: LabelId, strength: Strength) -> LabelId {
        let key = self.labels[id.0 as usize];
        LabelId(intern(&mut self.labels, &LabelKey { strength: key.strength.max(strength), ..key }))
    }

    /// The name of a label that [`Self::label`] gave.
    pub fn label_name(&self, id: LabelId) -> &str {
        &self.label_names[self.labels[id.0 as usize].name as usize]
    }

    /// How firmly the edges that have a label hold.
    pub fn strength(&self, id: LabelId) -> Strength {
        self.labels[id.0 as usize].strength
    }

    /// The strength and the aim of each label so far. The least is the firmest.
    pub(crate) fn firmness(&self) -> Vec<(Strength, Aim)> {
        self.labels.iter().map(|label| (label.strength, label.aim)).collect()
    }

    /// The root that has this name, kind and location, which is added if it is new. It belongs to `thread`.
    ///
    /// This is for scans: the pieces of a split variable become one root, and a root that holds nothing is left out.
    pub fn root(&mut self, name: String, kind: &str, location: &str, thread: Option<ThreadId>) -> RootId {
        *self.scanned_roots.entry([name, kind.into(), location.into()]).or_insert_with_key(|key| {
            let [name, kind, location] = key.clone();
            self.roots.push(PendingRoot {
                root: Root { name, kind, location, ..Root::default() },
                thread,
                is_scanned: true,
                is_users: false,
                role: None,
            });
            RootId(self.roots.len() as u32 - 1)
        })
    }

    /// Adds a root that stays as it is given, even if it is empty or has the name of another.
    pub fn add_root(&mut self, root: Root) -> RootId {
        self.roots.push(PendingRoot { root, thread: None, is_scanned: false, is_users: false, role: None });
        RootId(self.roots.len() as u32 - 1)
    }

    /// The name of `root`.
    pub(crate) fn root_name(&self, root: RootId) -> &str {
        &self.roots[root.0 as usize].root.name
    }

    /// Whether the user's source declares the variable behind `root`.
    pub(crate) fn is_users_root(&self, root: RootId) -> bool {
        self.roots[root.0 as usize].is_users
    }

    /// Whether some types are known to be the user's, and no variable is.
    pub(crate) fn has_users_types_only(&self) -> bool {
        !self.users_types.is_empty() && !self.roots.iter().any(|root| root.is_users)
    }

    /// The thread that `root` belongs to.
    pub(crate) fn thread_of(&self, root: RootId) -> Option<ThreadId> {
        self.roots[root.0 as usize].thread
    }

    /// Says what the type of the variable behind `root` is.
    pub fn set_root_type(&mut self, root: RootId, type_name: String) {
        self.roots[root.0 as usize].root.type_name = type_name;
    }

    /// Records that the user's source declares the variable behind `root`.
    pub fn mark_users_root(&mut self, root: RootId) {
        self.roots[root.0 as usize].is_users = true;
    }

    /// Records that `root` is no variable, and what it stands for.
    pub fn set_root_role(&mut self, root: RootId, role: RootRole) {
        self.roots[root.0 as usize].role = Some(role);
    }

    /// Adds an edge from `root` to the object that will be written at position `target`.
    #[inline]
    pub fn add_root_edge(&mut self, root: RootId, target: impl Into<ObjectId>, label: LabelId) {
        self.roots[root.0 as usize].root.edges.push(Edge { target: target.into(), label });
    }

    /// Adds the edge of a word on a stack or in a mapping. One that `may_be_number` waits for [`Self::add_unlikely_edges`].
    pub(crate) fn add_stray_root_edge(&mut self, root: RootId, edge: Edge, may_be_number: bool) {
        match may_be_number {
            true => self.unlikely_edges.push((root, edge)),
            false => self.add_root_edge(root, edge.target, edge.label),
        }
    }

    /// Adds those of the waiting edges that lead where no root does. The loader alone has dozens of such numbers.
    pub(crate) fn add_unlikely_edges(&mut self) {
        let waiting = std::mem::take(&mut self.unlikely_edges);
        let mut unheld = rustc_hash::FxHashSet::from_iter(waiting.iter().map(|(_, edge)| edge.target));
        self.root_edges().take_while(|_| !waiting.is_empty()).for_each(|(_, edge)| _ = unheld.remove(&edge.target));
        for (root, edge) in waiting.into_iter().filter(|(_, edge)| unheld.contains(&edge.target)) {
            self.add_root_edge(root, edge.target, edge.label);
        }
    }

    /// The edges that the roots have so far.
    pub(crate) fn root_edges(&self) -> impl Iterator<Item = (RootId, Edge)> {
        let roots = (0..).map(RootId).zip(&self.roots);
        roots.flat_map(|(id, pending)| pending.root.edges.iter().map(move |&edge| (id, edge)))
    }

    /// The id that the next new root gets.
    pub(crate) fn next_root(&self) -> RootId {
        RootId(self.roots.len() as u32)
    }

    /// Of the edges of the roots, keeps those that are `wanted`.
    pub(crate) fn retain_root_edges(&mut self, wanted: impl Fn(RootId, &Edge) -> bool) {
        (0..).zip(&mut self.roots).for_each(|(id, pending)| pending.root.edges.retain(|edge| wanted(RootId(id), edge)));
    }

    /// The library that is the module at `position`, if that is one.
    pub fn library(&mut self, position: u32) -> Option<&mut Library> {
        let index = self.facts.libraries.binary_search_by_key(&position, |library| library.module).ok()?;
        Some(&mut self.facts.libraries[index])
    }

    /// Records what `measure` says of the objects, unless that is nothing.
    pub fn add_measure(&mut self, measure: Measure) {
        self.facts.measures.extend((measure.bytes() > 0).then_some(measure));
    }

    /// Records something that the reader of a report must know.
    pub fn note(&mut self, note: Note) {
        self.facts.notes.push(note);
    }

    /// Starts the image in `out`.
    pub fn into_writer<W: Write>(self, out: W) -> io::Result<ImageWriter<W>> {
        ImageWriter::new(self, out)
    }

    fn finish(self) -> (Catalog, Facts) {
        let Self { info, mut facts, code, counters, types, type_names, label_names, labels, mut roots, .. } = self;
        facts.types = self.type_facts.into_values().collect();
        roots.retain(|pending| !pending.is_scanned || !pending.root.edges.is_empty());
        for pending in roots.iter_mut().filter(|pending| pending.is_scanned) {
            pending.root.edges.sort_unstable();
            pending.root.edges.dedup();
        }
        facts.root_threads = roots.iter().map(|pending| pending.thread).collect();
        let text = |number: u32| label_names[number as usize].clone();
        let folded = |(id, key): (u32, &LabelKey)| {
            key.fold.map(|[name, declarer]| FoldedLabel::new(LabelId(id), text(name), text(declarer)))
        };
        facts.authorship.labels = (0..).zip(&labels).filter_map(folded).collect();
        facts.authorship.types = self.users_types.into_iter().map(|(id, is_task)| UserType::new(id, is_task)).collect();
        facts.authorship.roots = (0..).zip(&roots).filter(|(_, root)| root.is_users).map(|(id, _)| id).collect();
        facts.roles.roots = (0..).zip(&roots).filter_map(|(id, root)| Some((id, root.role.clone()?))).collect();
        let label_role = |(id, key): (u32, &LabelKey)| match key.aim {
            Aim::Part | Aim::Whole => None,
            Aim::Member => Some((LabelId(id), LabelRole::Member)),
            Aim::Untyped => Some((LabelId(id), LabelRole::Untyped)),
        };
        facts.roles.labels = (0..).zip(&labels).filter_map(label_role).collect();
        let label =
            |LabelKey { name, strength, aim, .. }| Label { name: text(name), strength, internal: aim == Aim::Part };
        let mut catalog = Catalog {
            info,
            types: types.into_iter().map(|(name, _)| Type::named(&type_names[name as usize])).collect(),
            labels: labels.into_iter().map(label).collect(),
            roots: roots.into_iter().map(|pending| pending.root).collect(),
            code,
            threads: counters,
        };
        self.shapes.iter().for_each(|id| catalog.types[id.0 as usize].shape_only = true);
        self.generic.iter().for_each(|id| catalog.types[id.0 as usize].generic = true);
        (catalog, facts)
    }
}
