//! The first pass over the heap: its classes and roots, and where each object is.

use super::layout::{Gaps, Shape};
use super::records::{Class, Damage, File, Id, Record, Root, width};
use crate::graph::Node;
use crate::input::Input;
use crate::load::addresses::{self, AddressIndex, AddressWord};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

const PIECE_BYTES: usize = 1 << 20;
/// A damaged dump may have a cycle of superclasses, so only so many are followed.
const MAX_SUPERCLASSES: usize = 256;

/// A run of whole records that is worth a task.
pub struct Piece<'a> {
    /// The records.
    pub bytes: &'a [u8],
    /// The node of the first object in them.
    pub first: Node,
}

/// What one pass over the heap dump finds.
#[derive(Default)]
pub struct FirstPass<'a> {
    /// The heap dump in pieces, for the second pass.
    pub pieces: Vec<Piece<'a>>,
    /// The number of objects, classes included.
    pub objects: usize,
    /// The number of arrays of primitives.
    pub primitive_arrays: usize,
    /// The bits that are set in any object's id.
    pub id_bits: Id,
    /// The classes.
    pub classes: Vec<Class>,
    /// The roots.
    pub roots: Vec<Root>,
    /// The gaps between the objects' addresses.
    pub gaps: Gaps,
    /// The node of each object, by id.
    pub id_index: AddressIndex,
    /// The first place where a segment could not be read on.
    pub damage: Option<Damage>,
    /// What `id_index` is made from at the end.
    words: Vec<AddressWord>,
}

impl<'a> FirstPass<'a> {
    /// Reads the segments of `file` in parallel.
    pub fn new(file: &File<'a>, input: &Input) -> Self {
        let add_segment = |mut first_pass: Self, segment: &&'a [u8]| {
            let mut rest = *segment;
            while !rest.is_empty() {
                let (length, is_sound) = first_pass.add_piece(file, rest);
                input.release(&rest[..length]);
                rest = &rest[length..];
                if !is_sound {
                    let offset = (rest.as_ptr() as usize - input.as_ptr() as usize) as u64;
                    let is_last = rest.as_ptr_range().end == input.as_ptr_range().end;
                    first_pass.damage.get_or_insert(Damage { is_truncated: is_last && file.is_truncated, offset });
                    break;
                }
            }
            first_pass
        };
        // In fixed groups, so that the samples do not depend on the number of threads.
        let groups = file.segments.par_chunks(16).map(|segments| segments.iter().fold(Self::default(), add_segment));
        let mut all = groups.collect::<Vec<_>>().into_iter().fold(Self::default(), Self::followed_by);
        all.id_index = AddressIndex::new(std::mem::take(&mut all.words));
        all
    }

    /// Reads one piece from the start of `bytes`. Returns its length, and whether the record after it can be read.
    fn add_piece(&mut self, file: &File<'a>, bytes: &'a [u8]) -> (usize, bool) {
        let (mut from, first, mut length) = (file.cursor(bytes), self.objects as Node, 0);
        let (mut previous, mut is_sound) = (None, true);
        while length < bytes.len().min(PIECE_BYTES) {
            let Some(record) = from.record() else {
                is_sound = false;
                break;
            };
            length = bytes.len() - from.rest.len();
            if let Some(id) = record.id() {
                addresses::push(&mut self.words, id, self.objects as Node);
                self.objects += 1;
                self.id_bits |= id;
                if let Some((before, shape)) = previous.take() {
                    self.gaps.record(shape, id.wrapping_sub(before));
                }
            }
            match record {
                Record::Instance { id, class, .. } => previous = Some((id, Shape::Instance(class))),
                Record::Array { id, elements, .. } => {
                    previous = Some((id, Shape::References((elements.len() / file.id_size) as u64)))
                }
                Record::Primitives { id, code, length, .. } => {
                    self.primitive_arrays += 1;
                    previous = Some((id, Shape::primitives(code, length)))
                }
                Record::Class(class) => self.classes.push(*class),
                Record::Root(root) => self.roots.push(root),
                Record::Other => {}
            }
        }
        previous.into_iter().for_each(|(_, shape)| self.gaps.record(shape, u64::MAX));
        self.pieces.push(Piece { bytes: &bytes[..length], first });
        (length, is_sound)
    }

    /// Joins the results for two consecutive parts of the file.
    fn followed_by(mut self, mut later: Self) -> Self {
        let firsts = later
            .pieces
            .iter_mut()
            .map(|piece| &mut piece.first)
            .chain(later.words.iter_mut().map(|word| &mut word.first));
        firsts.for_each(|first| *first = first.wrapping_add(self.objects as Node));
        self.objects += later.objects;
        self.primitive_arrays += later.primitive_arrays;
        self.id_bits |= later.id_bits;
        self.pieces.extend(later.pieces);
        self.words.extend(later.words);
        self.classes.extend(later.classes);
        self.roots.extend(later.roots);
        self.gaps.merge(later.gaps);
        self.damage = self.damage.or(later.damage);
        self
    }

    /// The classes, by id.
    pub fn classes_by_id(&self) -> FxHashMap<Id, &Class> {
        self.classes.iter().map(|class| (class.id, class)).collect()
    }

    /// Reads the records of the few objects with these `ids` again.
    pub fn records(&self, file: &File<'a>, ids: impl Iterator<Item = Id>) -> FxHashMap<Id, Record<'a>> {
        let wanted: rustc_hash::FxHashSet<Id> = ids.collect();
        let piece_of =
            |&id: &Id| self.id_index.find(id).map(|node| self.pieces.partition_point(|piece| piece.first <= node) - 1);
        let pieces: std::collections::BTreeSet<usize> = wanted.iter().filter_map(piece_of).collect();
        let records = |piece: usize| {
            let mut from = file.cursor(self.pieces[piece].bytes);
            std::iter::from_fn(move || from.record())
                .filter_map(|record| Some((record.id().filter(|id| wanted.contains(id))?, record)))
        };
        pieces.into_iter().flat_map(records).collect()
    }
}

/// A class and its superclasses, which is the order of the fields in an instance's record.
pub fn lineage<'a>(by_id: &FxHashMap<Id, &'a Class>, class: Id) -> impl Iterator<Item = &'a Class> {
    std::iter::successors(by_id.get(&class), |class| by_id.get(&class.related[0])).take(MAX_SUPERCLASSES).copied()
}

/// The place of a field in an instance's record.
#[derive(Clone, Copy)]
pub struct Field {
    offset: usize,
    code: u8,
}

impl Field {
    /// The field of `class` that is called `name`.
    pub fn find(file: &File, by_id: &FxHashMap<Id, &Class>, class: Id, name: &str) -> Option<Self> {
        Self::all(file, by_id, class, name).first().copied()
    }

    /// Each field of `class` that is called `name`. Those of its bases, which its own hides, come last.
    pub fn all(file: &File, by_id: &FxHashMap<Id, &Class>, class: Id, name: &str) -> Vec<Self> {
        let (mut offset, mut found) = (0, Vec::new());
        for &(field, code) in lineage(by_id, class).flat_map(|class| &class.fields) {
            found.extend((file.text(field) == name).then_some(Self { offset, code }));
            let Some(width) = width(code, file.id_size) else { break };
            offset += width;
        }
        found
    }

    /// The field's target or bits, in an instance whose record has these `fields`.
    #[inline]
    pub fn read(self, file: &File, fields: &[u8]) -> Option<u64> {
        file.cursor(fields.get(self.offset..)?).bits(self.code)
    }
}
