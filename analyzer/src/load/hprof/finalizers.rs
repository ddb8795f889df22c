//! The objects that wait for their `finalize` to be called.
//!
//! A `Finalizer` refers weakly to its object until a collection finds no other reference. From then on it holds the
//! object through every collection, for as long as the thread that finalizes takes to get to it.

use super::classes::UNNAMED;
use super::first_pass::Field;
use super::records::{Class, File, Id};
use crate::graph::Node;
use heapstats_format::{Edge, LabelId, ObjectId, Root};
use rustc_hash::FxHashMap;

/// The fields of `java.lang.ref.Reference` in an instance of `java.lang.ref.Finalizer`.
#[derive(Clone, Copy)]
pub struct Finalizer {
    referent: Field,
    /// It is null until the collector has found the referent unreachable.
    next: Field,
}

impl Finalizer {
    /// The fields of `class`, if its `name` is that of the JDK's finalizers.
    pub fn of(file: &File, by_id: &FxHashMap<Id, &Class>, class: Id, name: &str) -> Option<Self> {
        let inherited = |field| Field::all(file, by_id, class, field).pop();
        (name == "java.lang.ref.Finalizer")
            .then(|| Some(Self { referent: inherited("referent")?, next: inherited("next")? }))?
    }

    /// The object that waits, if the finalizer whose record has these `fields` has one.
    pub fn waiting(self, file: &File, fields: &[u8]) -> Option<Id> {
        self.next.read(file, fields).filter(|&next| next != 0).and(self.referent.read(file, fields))
    }
}

/// The root that holds the `waiting` objects, if there are any.
pub fn root(waiting: &[Node]) -> Option<Root> {
    let edges = waiting.iter().map(|&node| Edge { target: ObjectId(node), label: LabelId(UNNAMED) }).collect();
    let root = Root { name: "(waiting for finalize)".into(), kind: "finalizer".into(), edges, ..Root::default() };
    (!waiting.is_empty()).then_some(root)
}
