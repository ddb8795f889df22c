//! The image's catalog while it grows: each name once.

use heapstats_format::{Catalog, Edge, Info, Label, LabelId, Root, Strength, Type, TypeId};
use rustc_hash::FxHashMap;

pub struct Names {
    pub catalog: Catalog,
    types: FxHashMap<String, TypeId>,
    labels: FxHashMap<Label, LabelId>,
    roots: FxHashMap<RootKey, usize>,
}

/// A root's name, kind and location.
type RootKey = [String; 3];

impl Names {
    pub const UNKNOWN: TypeId = TypeId(0);

    pub fn new(info: Info) -> Self {
        let catalog = Catalog { info, types: vec![Type::default()], ..Catalog::default() };
        Self { catalog, types: <_>::default(), labels: <_>::default(), roots: <_>::default() }
    }

    pub fn type_id(&mut self, name: &str) -> TypeId {
        self.types.get(name).copied().unwrap_or_else(|| {
            self.catalog.types.push(Type::named(name));
            *self.types.entry(name.into()).or_insert(TypeId(self.catalog.types.len() as u32 - 1))
        })
    }

    pub fn label(&mut self, name: &str, strength: Strength) -> LabelId {
        self.intern_label(Label::new(name, strength))
    }

    pub fn intern_label(&mut self, label: Label) -> LabelId {
        *self.labels.entry(label).or_insert_with_key(|label| {
            self.catalog.labels.push(label.clone());
            LabelId(self.catalog.labels.len() as u32 - 1)
        })
    }

    /// The position of the root that is described so. The pieces of a split variable are one root.
    pub fn root(&mut self, name: String, kind: &str, location: &str) -> usize {
        *self.roots.entry([name, kind.into(), location.into()]).or_insert_with_key(|key| {
            let [name, kind, location] = key.clone();
            self.catalog.roots.push(Root { name, kind, location, ..Root::default() });
            self.catalog.roots.len() - 1
        })
    }

    pub fn add_edge(&mut self, root: usize, edge: Edge) {
        self.catalog.roots[root].edges.push(edge);
    }

    pub fn note(&mut self, note: String) {
        self.catalog.info.notes.push(note);
    }

    pub fn finish(mut self) -> Catalog {
        self.catalog.roots.retain(|root| !root.edges.is_empty());
        for root in &mut self.catalog.roots {
            root.edges.sort_unstable();
            root.edges.dedup();
        }
        self.catalog
    }
}
