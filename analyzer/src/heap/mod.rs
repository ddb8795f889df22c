//! The library's view of one dump: a [`Heap`], and the handles to its parts.
//!
//! `open` runs the stages from a file to a heap or to a summary. `handles` has the objects, roots, types and references.
//! `fields` has what is in an object, and `why` finds the objects that a question is about.

mod fields;
mod handles;
mod open;
mod why;

pub use fields::Field;
pub use handles::{Dominator, Holder, Object, ObjectId, Reference, Retainer, Root, RootId, Type};
pub use open::{Dump, OpenOptions};

use crate::analysis::Analysis;
use crate::analysis::certainty::Certainty;
use crate::analysis::holders::HolderId;
use crate::analysis::retention_paths::Retention;
use crate::analysis::types::TypeId;
use crate::error::Result;
use crate::graph::{Edges, IdIndex, Node, Retainers};
use crate::notes::{self, Note};
use crate::summary::sites::Makers;
use crate::summary::{Filter, Finding, Summary};
use crate::words;
use heapstats_format::{Facts, Info};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The objects, references and roots of one dump, with its dominator tree.
///
/// A heap never changes, and any number of threads may ask it questions at once. Its handles, such as [`Object`], are
/// cheap to copy and borrow it.
///
/// # Panics
///
/// A method that takes an id panics if the heap has no such id, which can happen only to an id of another heap.
pub struct Heap {
    pub(crate) analysis: Analysis,
    pub(crate) edges: Edges,
    path: PathBuf,
    notes: Vec<Note>,
    /// These three are made when they are first asked for.
    retainers: OnceLock<Retainers>,
    id_index: OnceLock<IdIndex>,
    summary: OnceLock<Summary>,
}

/// The paths from the roots that keep some objects alive. [`Heap::why`] finds them, and it is a
/// [`Report`](crate::Report).
pub struct RetentionPaths<'h> {
    /// What the objects are: their types, or one's type and id.
    pub(crate) subject: String,
    pub(crate) certainty: Certainty,
    /// Whether there may be more such objects among the untyped blocks.
    pub(crate) is_lower_bound: bool,
    pub(crate) retention: Retention<'h>,
    /// Where the objects were allocated.
    pub(crate) makers: Makers,
    pub(crate) notes: &'h [Note],
}

impl Heap {
    /// Reads and analyses the dump at `path`: a heapstats image, a V8 snapshot, or one from Java, Ruby or Emscripten.
    ///
    /// The file may be compressed, and `-` is standard input. [`OpenOptions`] has more choices.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        OpenOptions::new().open(path)
    }

    fn new(analysis: Analysis, edges: Edges, path: &Path) -> Self {
        let notes = notes::with_more(&analysis.nodes.facts, analysis.notes_on_libraries());
        Self {
            analysis,
            edges,
            path: path.into(),
            notes,
            retainers: OnceLock::new(),
            id_index: OnceLock::new(),
            summary: OnceLock::new(),
        }
    }

    /// The program, the process and the time that the dump is of.
    pub fn info(&self) -> &Info {
        &self.analysis.nodes.catalog.info
    }

    /// What the dump says about its program: mappings, modules, threads and more.
    pub fn facts(&self) -> &Facts {
        &self.analysis.nodes.facts
    }

    /// What the dump missed, and what else its reader should know.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// The bytes of all objects.
    pub fn bytes(&self) -> u64 {
        self.analysis.bytes()
    }

    /// What stands out in the heap, the most likely cause of trouble first. It is empty if nothing does.
    pub fn findings(&self) -> &[Finding] {
        self.summary().findings()
    }

    /// The heap's totals, findings and paths, for a comparison with other heaps or with budgets.
    pub fn summary(&self) -> &Summary {
        self.summary.get_or_init(|| self.summarize(&Filter::default()))
    }

    /// A new summary, to be reported with `filter`. That decides which of the biggest objects it has.
    pub fn summarize(&self, filter: &Filter) -> Summary {
        Summary::new(&self.analysis, &self.path, filter)
    }

    /// The holders, largest first. Every byte of the heap belongs to exactly one.
    pub fn holders(&self) -> impl ExactSizeIterator<Item = Holder<'_>> {
        (0..self.analysis.holders.list().len() as u32).map(|id| Holder::new(self, HolderId(id)))
    }

    /// Every root, in the order of the dump, whether it holds anything or not.
    pub fn roots(&self) -> impl ExactSizeIterator<Item = Root<'_>> {
        (0..self.analysis.nodes.roots().len() as u32).map(|index| self.root(RootId(index)))
    }

    /// The root that has this `id`.
    pub fn root(&self, id: RootId) -> Root<'_> {
        Root::new(self, id)
    }

    /// Every object, in the order of the dump.
    pub fn objects(&self) -> impl ExactSizeIterator<Item = Object<'_>> {
        (0..self.analysis.nodes.object_count() as Node).map(|node| self.object(ObjectId(node)))
    }

    /// The object that has this `id`.
    pub fn object(&self, id: ObjectId) -> Object<'_> {
        Object::new(self, id)
    }

    /// The object with that [`address`](Object::address). In a heap without a collector, one inside the object will do.
    ///
    /// This looks at every object.
    pub fn object_at(&self, address: u64) -> Option<Object<'_>> {
        self.analysis.find_object(address).map(|node| self.object(ObjectId(node)))
    }

    /// The types that have objects, those with the most shallow bytes first.
    pub fn types(&self) -> impl ExactSizeIterator<Item = Type<'_>> {
        self.analysis.largest_types().into_iter().map(|id| self.type_by_id(id))
    }

    /// The type that has this `id`.
    pub fn type_by_id(&self, id: TypeId) -> Type<'_> {
        Type::new(self, id)
    }

    /// The type called `name`, or else all whose names lack only their modules: `Session` finds `chat::Session`.
    ///
    /// An [alias](Type::aliases) will do too. If there is no such type, the error suggests similar names.
    pub fn find_types(&self, name: &str) -> Result<Vec<Type<'_>>> {
        let types: Vec<Type> = self.types().collect();
        let names = words::matching_types(name, types.iter().map(|known| (known.name(), known.aliases())))?;
        Ok(types.into_iter().filter(|found| names.contains(&found.name())).collect())
    }

    /// The objects by their id, which are indexed at the first call.
    pub(crate) fn id_index(&self) -> &IdIndex {
        self.id_index.get_or_init(|| IdIndex::new(&self.analysis.nodes.objects.ids))
    }

    /// The edges by their target, which are indexed at the first call.
    pub(crate) fn retainers(&self) -> &Retainers {
        self.retainers.get_or_init(|| Retainers::new(&self.edges))
    }
}
