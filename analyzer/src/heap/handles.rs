//! The parts of a [`Heap`]. Each handle is a reference to the heap and an index, so it is cheap to copy.

use super::Heap;
use crate::analysis::certainty::Certainty;
use crate::analysis::holders::{HolderId, HolderKind};
use crate::analysis::tree::Position;
use crate::analysis::types::TypeId;
use crate::graph::Node;
use heapstats_format::Strength;
use std::fmt;

/// Identifies an [`Object`] within one [`Heap`]. Unlike the handle, it borrows nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub(crate) Node);

/// Identifies a [`Root`] within one [`Heap`]. Unlike the handle, it borrows nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RootId(pub(crate) u32);

/// One block of a heap.
#[derive(Clone, Copy)]
pub struct Object<'h> {
    pub(crate) heap: &'h Heap,
    id: ObjectId,
}

/// A place outside the heap that refers into it: a variable, a stack, or a runtime's own table.
#[derive(Clone, Copy)]
pub struct Root<'h> {
    heap: &'h Heap,
    id: RootId,
}

/// The objects of one type. Objects without a known type are grouped by size and holder: `48-byte block (CACHE)`.
#[derive(Clone, Copy)]
pub struct Type<'h> {
    heap: &'h Heap,
    id: TypeId,
}

/// What holds one part of the heap: a root alone, a set of roots that share it, or nothing.
#[derive(Clone, Copy)]
pub struct Holder<'h> {
    heap: &'h Heap,
    id: HolderId,
}

/// A reference from an object or a root to an object.
#[derive(Clone, Copy)]
pub struct Reference<'h> {
    heap: &'h Heap,
    edge: usize,
}

/// Where a [`Reference`] starts.
#[derive(Clone, Copy, Debug)]
pub enum Retainer<'h> {
    /// At an object.
    Object(Object<'h>),
    /// At a root.
    Root(Root<'h>),
}

/// An object's parent in the dominator tree: the nearest thing whose removal would free the object.
#[derive(Clone, Copy, Debug)]
pub enum Dominator<'h> {
    /// Another object.
    Object(Object<'h>),
    /// No other object, so the object is directly below its holder.
    Holder(Holder<'h>),
}

impl<'h> Object<'h> {
    pub(super) fn new(heap: &'h Heap, id: ObjectId) -> Self {
        assert!((id.0 as usize) < heap.analysis.nodes.object_count(), "{id:?} is of another heap");
        Self { heap, id }
    }

    fn at(heap: &'h Heap, position: Position) -> Self {
        Self::new(heap, ObjectId(heap.analysis.tree.node(position)))
    }

    pub(crate) fn position(&self) -> Position {
        self.heap.analysis.tree.position(self.id.0)
    }

    /// The id by which [`Heap::object`] finds this object again.
    pub fn id(&self) -> ObjectId {
        self.id
    }

    /// What the program calls the object: its address, or in a V8 snapshot its id.
    pub fn address(&self) -> u64 {
        self.heap.analysis.nodes.objects.ids.get(self.id.0)
    }

    /// The object's type.
    pub fn object_type(&self) -> Type<'h> {
        Type::new(self.heap, self.heap.analysis.type_of(self.id.0))
    }

    /// How the object's type is known. For one object that is never [`Certainty::Mixed`].
    pub fn certainty(&self) -> Certainty {
        self.heap.analysis.object_certainty(self.position())
    }

    /// The object's own bytes.
    pub fn shallow_bytes(&self) -> u64 {
        self.heap.analysis.nodes.size(self.id.0)
    }

    /// The bytes that would be freed if the object went away, its own included.
    pub fn retained_bytes(&self) -> u64 {
        self.heap.analysis.tree.retained(self.position())
    }

    /// The references from this object.
    pub fn references(&self) -> impl ExactSizeIterator<Item = Reference<'h>> + use<'h> {
        Reference::all_from(self.heap, self.id.0)
    }

    /// The references to this object. Those that [hold](Reference::holds) it come first.
    ///
    /// The first call on a heap indexes all its references, which takes four bytes for each of them and for each object.
    pub fn retainers(&self) -> impl ExactSizeIterator<Item = Reference<'h>> + use<'h> {
        let heap = self.heap;
        heap.retainers().of(self.id.0).map(move |edge| Reference { heap, edge })
    }

    /// The object's parent in the dominator tree.
    pub fn dominator(&self) -> Dominator<'h> {
        let parent = self.heap.analysis.tree.parent(self.position());
        match self.heap.analysis.is_object(parent) {
            true => Dominator::Object(Self::at(self.heap, parent)),
            false => Dominator::Holder(self.holder()),
        }
    }

    /// The object's children in the dominator tree, in no particular order.
    pub fn dominated(&self) -> impl Iterator<Item = Object<'h>> + use<'h> {
        let heap = self.heap;
        heap.analysis.tree.children(self.position()).map(move |child| Self::at(heap, child))
    }

    /// The holder that the object's bytes belong to.
    pub fn holder(&self) -> Holder<'h> {
        Holder::new(self.heap, self.heap.analysis.holders.of(self.position()))
    }

    /// The path that reports show for the object: `SESSIONS → [values] → .inbox`.
    pub fn path(&self) -> String {
        self.heap.analysis.path_text(self.position())
    }
}

impl<'h> Root<'h> {
    pub(super) fn new(heap: &'h Heap, id: RootId) -> Self {
        assert!((id.0 as usize) < heap.analysis.nodes.roots().len(), "{id:?} is of another heap");
        Self { heap, id }
    }

    fn entry(&self) -> &'h heapstats_format::Root {
        &self.heap.analysis.nodes.catalog.roots[self.id.0 as usize]
    }

    fn node(&self) -> Node {
        self.heap.analysis.nodes.roots().start + self.id.0
    }

    /// The id by which [`Heap::root`] finds this root again.
    pub fn id(&self) -> RootId {
        self.id
    }

    /// The root's name, as the source has it.
    pub fn name(&self) -> &'h str {
        &self.entry().name
    }

    /// What kind of place it is: `static`, `thread-local`, `local`, `stack`, `mapping`, or a runtime's own word.
    pub fn kind(&self) -> &'h str {
        &self.entry().kind
    }

    /// The name of the variable's type, if it is known.
    pub fn type_name(&self) -> Option<&'h str> {
        Some(self.entry().type_name.as_str()).filter(|name| !name.is_empty())
    }

    /// Where the variable is declared, as `file:line` or as a module's name, if that is known.
    pub fn location(&self) -> Option<&'h str> {
        Some(self.entry().location.as_str()).filter(|location| !location.is_empty())
    }

    /// The name of the thread that the root belongs to, if it belongs to one.
    pub fn thread(&self) -> Option<&'h str> {
        self.heap.facts().thread_of_root(self.id.0 as usize).map(|thread| thread.name.as_str())
    }

    /// The bytes that would be freed if the root went away.
    pub fn retained_bytes(&self) -> u64 {
        let tree = &self.heap.analysis.tree;
        tree.retained(tree.position(self.node()))
    }

    /// The references from this root.
    pub fn references(&self) -> impl ExactSizeIterator<Item = Reference<'h>> + use<'h> {
        Reference::all_from(self.heap, self.node())
    }
}

impl<'h> Type<'h> {
    pub(super) fn new(heap: &'h Heap, id: TypeId) -> Self {
        assert!(id.index() < heap.analysis.types.ids().len(), "{id:?} is of another heap");
        Self { heap, id }
    }

    /// The id by which [`Heap::type_by_id`] finds this type again.
    pub fn id(&self) -> TypeId {
        self.id
    }

    /// The type's name, with its modules.
    pub fn name(&self) -> &'h str {
        self.heap.analysis.types.name(self.id)
    }

    /// Whether it is a type of the program, and not a group of untyped blocks.
    pub fn is_known(&self) -> bool {
        self.heap.analysis.types[self.id].kind.is_known
    }

    /// The other names that typedefs give the type: `robj` for `redisObject`.
    pub fn aliases(&self) -> &'h [String] {
        &self.heap.analysis.types[self.id].aliases
    }

    /// How the type is known, over all its objects.
    pub fn certainty(&self) -> Certainty {
        self.heap.analysis.type_certainty(self.id)
    }

    /// The own bytes of the objects that have this type only by inference.
    pub fn inferred_bytes(&self) -> u64 {
        self.heap.analysis.totals(self.id).inferred_bytes
    }

    /// Whether there may be more objects of this type among the untyped blocks, so that its totals are lower bounds.
    pub fn is_lower_bound(&self) -> bool {
        self.heap.analysis.types[self.id].kind.is_lower_bound
    }

    /// The number of objects of this type.
    pub fn count(&self) -> u64 {
        self.heap.analysis.totals(self.id).count
    }

    /// The own bytes of all objects of this type.
    pub fn shallow_bytes(&self) -> u64 {
        self.heap.analysis.totals(self.id).shallow
    }

    /// The bytes that the objects of this type retain. One that is below another counts once.
    pub fn retained_bytes(&self) -> u64 {
        self.heap.analysis.totals(self.id).retained
    }

    /// The objects of this type. Going through them looks at every object of the heap.
    pub fn objects(&self) -> impl Iterator<Item = Object<'h>> + use<'h> {
        let id = self.id;
        self.heap.objects().filter(move |object| object.object_type().id == id)
    }
}

impl<'h> Holder<'h> {
    pub(super) fn new(heap: &'h Heap, id: HolderId) -> Self {
        Self { heap, id }
    }

    /// A root's name, `shared by` and some of the roots, or `unreachable`.
    pub fn name(&self) -> &'h str {
        &self.heap.analysis.holders[self.id].name
    }

    /// The bytes that belong to this holder, and to no other.
    pub fn retained_bytes(&self) -> u64 {
        self.heap.analysis.holders[self.id].bytes
    }

    /// Whether these are the bytes that several roots hold together.
    pub fn is_shared(&self) -> bool {
        matches!(self.heap.analysis.holders[self.id].kind, HolderKind::Shared(_))
    }

    /// Whether these are the bytes that no root reaches.
    pub fn is_unreachable(&self) -> bool {
        self.heap.analysis.holders[self.id].kind == HolderKind::Unreachable
    }

    /// The one root that this holder is, or the roots that share its bytes.
    ///
    /// Of thousands of roots the smallest are left out, unless [`all_roots`](crate::OpenOptions::all_roots) is set.
    pub fn roots(&self) -> impl ExactSizeIterator<Item = Root<'h>> + use<'h> {
        let heap = self.heap;
        let indexes = match &heap.analysis.holders[self.id].kind {
            HolderKind::Root { index, .. } => std::slice::from_ref(index),
            HolderKind::Shared(indexes) => indexes,
            HolderKind::Unreachable => &[],
        };
        indexes.iter().map(move |&index| Root::new(heap, RootId(index as u32)))
    }

    /// The objects that are directly below this holder in the dominator tree, in no particular order.
    pub fn dominated(&self) -> impl Iterator<Item = Object<'h>> + use<'h> {
        let Self { heap, id } = *self;
        let heads = heap.analysis.holders.heads().iter().filter(move |&&(_, holder)| holder == id);
        heads
            .flat_map(move |&(head, _)| heap.analysis.top_objects(head))
            .map(move |position| Object::at(heap, position))
    }
}

impl<'h> Reference<'h> {
    fn all_from(heap: &'h Heap, node: Node) -> impl ExactSizeIterator<Item = Self> + use<'h> {
        heap.edges.of(node).map(move |edge| Self { heap, edge })
    }

    fn label(&self) -> &'h heapstats_format::Label {
        self.heap.edges.label(&self.heap.analysis.nodes, self.edge)
    }

    /// The object or root that has the reference.
    pub fn source(&self) -> Retainer<'h> {
        let node = self.heap.edges.source(self.edge);
        match self.heap.analysis.nodes.root_index(node) {
            Some(index) => Retainer::Root(Root::new(self.heap, RootId(index as u32))),
            None => Retainer::Object(Object::new(self.heap, ObjectId(node))),
        }
    }

    /// The object that is referred to.
    pub fn target(&self) -> Object<'h> {
        Object::new(self.heap, ObjectId(self.heap.edges.target(self.edge)))
    }

    /// Where the reference sits in its source, such as `.inbox` or `[values]`, if that is known.
    pub fn name(&self) -> Option<&'h str> {
        Some(self.label().name.as_str()).filter(|name| !name.is_empty())
    }

    /// How firmly a reference of this kind holds.
    pub fn strength(&self) -> Strength {
        self.label().strength
    }

    /// Whether the reference counts for retained sizes. A weak one never does, nor one that a stronger one outranks.
    pub fn holds(&self) -> bool {
        self.heap.edges.holds(self.edge)
    }
}

impl fmt::Debug for Object<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Object({:?} at {:#x})", self.object_type().name(), self.address())
    }
}

impl fmt::Debug for Root<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Root({:?})", self.name())
    }
}

impl fmt::Debug for Type<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Type({:?})", self.name())
    }
}

impl fmt::Debug for Holder<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Holder({:?})", self.name())
    }
}

impl fmt::Debug for Reference<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Reference({:?}, {:?}, {:?})", self.source(), self.label().name, self.target())
    }
}
