//! The records, with a node in place of each address.

use super::DAMAGED;
use super::records::{Form, Place, Records};
use crate::graph::{BATCH, Node};
use crate::load::addresses::{self, AddressIndex};
use anyhow::{Result, ensure};
use heapstats_format::{MAX_BYTES, MAX_EDGES, MAX_OBJECTS};
use rayon::prelude::*;

/// The target of a reference to an address at which there is no object.
const MISSING: Node = Node::MAX;
/// A whole dump lacks the targets of fewer than one in so many references.
const MOST_MISSING: usize = 100;

/// The objects of a dump, and what each refers to.
pub struct Objects<'a> {
    pub records: Records<'a>,
    pub index: AddressIndex,
    /// The target of each reference in the records.
    targets: Vec<Node>,
}

impl<'a> Objects<'a> {
    /// Resolves the references in `records`. It fails unless they are those of one whole heap.
    pub fn new(mut records: Records<'a>) -> Result<Self> {
        ensure!(!records.roots.is_empty(), "the Ruby dump has no roots; write it with dump_all, and without `since:`");
        let (count, references) = (records.addresses.len() as u64, std::mem::take(&mut records.references));
        ensure!(
            count <= MAX_OBJECTS / 2 && references.len() as u64 + count <= MAX_EDGES / 2,
            "it has more objects than heapstats can hold; dump earlier"
        );
        let bytes = records.sizes.iter().fold(0u64, |sum, &size| sum.saturating_add(size));
        ensure!(bytes <= MAX_BYTES, "{DAMAGED}: a size is impossible");
        let mut words = Vec::new();
        (0..).zip(&records.addresses).for_each(|(node, &address)| addresses::push(&mut words, address, node));
        let index = AddressIndex::new(words);
        let is_found = |(node, &address): (usize, &u64)| index.find(address) == Some(node as Node);
        ensure!(
            records.addresses.par_iter().enumerate().all(is_found),
            "it has an object twice, as if it were two Ruby dumps; write each into a file of its own"
        );
        let targets = references.par_chunks(BATCH).flat_map_iter(|batch| index.find_all(batch, MISSING)).collect();
        let objects = Self { records, index, targets };
        let (missing, all) = objects.count_missing();
        ensure!(missing * MOST_MISSING < all, "{DAMAGED}: {missing} of its {all} references lead to no object");
        Ok(objects)
    }

    /// How many references of the roots and of the program's own objects lead nowhere, and how many there are.
    fn count_missing(&self) -> (usize, usize) {
        let visible = self.nodes().filter(|&node| self.form(node).class != 0);
        let of_objects = visible.flat_map(|node| self.references(node)).map(|&target| target == MISSING);
        let of_roots = self.records.roots.iter().flat_map(|(_, all)| all).map(|&it| self.index.find(it).is_none());
        of_objects
            .chain(of_roots)
            .fold((0, 0), |(missing, all), is_missing| (missing + usize::from(is_missing), all + 1))
    }

    /// All objects.
    pub fn nodes(&self) -> std::ops::Range<Node> {
        0..self.records.addresses.len() as Node
    }

    /// The form of `node`.
    pub fn form(&self, node: Node) -> &Form<'a> {
        &self.records.forms[self.records.form_of[node as usize] as usize]
    }

    /// Where `node` was allocated, if that was traced.
    pub fn place(&self, node: Node) -> Option<&Place<'a>> {
        Some(&self.records.places[self.records.place_of[node as usize] as usize]).filter(|it| !it.file.0.is_empty())
    }

    /// The objects that `node` refers to, apart from its class.
    pub fn targets(&self, node: Node) -> impl Iterator<Item = Node> {
        self.references(node).iter().copied().filter(|&target| target != MISSING)
    }

    fn references(&self, node: Node) -> &[Node] {
        let ends = &self.records.ends;
        &self.targets[node.checked_sub(1).map_or(0, |before| ends[before as usize])..ends[node as usize]]
    }
}
