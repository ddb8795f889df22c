//! The first pass over the heap: its classes and roots, and where each object is.

use super::layout::{Gaps, Shape};
use super::lookup::{self, Line, Lookup};
use super::records::{Class, File, Id, Record, Root};
use crate::graph::Node;
use crate::input::Input;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

const PIECE_BYTES: usize = 1 << 20;

/// Whole records, as many as are worth a task.
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    pub first: Node,
}

#[derive(Default)]
pub struct Survey<'a> {
    pub pieces: Vec<Piece<'a>>,
    pub objects: usize,
    pub classes: Vec<Class>,
    pub roots: Vec<Root>,
    pub gaps: Gaps,
    pub lookup: Lookup,
    /// Why some of the heap could not be read.
    pub fault: Option<String>,
    lines: Vec<Line>,
}

impl<'a> Survey<'a> {
    pub fn new(file: &File<'a>, input: &Input) -> Self {
        let add_segment = |mut survey: Self, segment: &&'a [u8]| {
            let mut rest = *segment;
            while !rest.is_empty() {
                let (length, is_sound) = survey.add_piece(file, rest);
                input.release(&rest[..length]);
                rest = &rest[length..];
                if !is_sound {
                    let (at, is_last) = (
                        rest.as_ptr() as usize - input.as_ptr() as usize,
                        rest.as_ptr_range().end == input.as_ptr_range().end,
                    );
                    let fault = if is_last && file.fault.is_some() { "is truncated" } else { "is corrupt" };
                    survey.fault.get_or_insert(format!("the file {fault} at byte {at}"));
                    break;
                }
            }
            survey
        };
        // In fixed groups, so that the samples do not depend on the number of threads.
        let groups = file.segments.par_chunks(16).map(|segments| segments.iter().fold(Self::default(), add_segment));
        let mut all = groups.collect::<Vec<_>>().into_iter().fold(Self::default(), Self::followed_by);
        all.lookup = Lookup::new(std::mem::take(&mut all.lines));
        all
    }

    /// Returns how many bytes it took, and whether the next record can be read.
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
                lookup::note(&mut self.lines, id, self.objects as Node);
                self.objects += 1;
                if let Some((before, shape)) = previous.take() {
                    self.gaps.note(shape, id.wrapping_sub(before));
                }
            }
            match record {
                Record::Instance { id, class, .. } => previous = Some((id, Shape::Instance(class))),
                Record::Array { id, elements, .. } => {
                    previous = Some((id, Shape::References((elements.len() / file.id_size) as u64)))
                }
                Record::Primitives { id, code, length, .. } => previous = Some((id, Shape::primitives(code, length))),
                Record::Class(class) => self.classes.push(*class),
                Record::Root(root) => self.roots.push(root),
                Record::Other => {}
            }
        }
        previous.into_iter().for_each(|(_, shape)| self.gaps.note(shape, u64::MAX));
        self.pieces.push(Piece { bytes: &bytes[..length], first });
        (length, is_sound)
    }

    fn followed_by(mut self, mut later: Self) -> Self {
        let firsts = later
            .pieces
            .iter_mut()
            .map(|piece| &mut piece.first)
            .chain(later.lines.iter_mut().map(|line| &mut line.first));
        firsts.for_each(|first| *first = first.wrapping_add(self.objects as Node));
        self.objects += later.objects;
        self.pieces.extend(later.pieces);
        self.lines.extend(later.lines);
        self.classes.extend(later.classes);
        self.roots.extend(later.roots);
        self.gaps.merge(later.gaps);
        self.fault = self.fault.or(later.fault);
        self
    }

    pub fn classes_by_id(&self) -> FxHashMap<Id, &Class> {
        self.classes.iter().map(|class| (class.id, class)).collect()
    }

    /// The records of a few objects.
    pub fn records(&self, file: &File<'a>, ids: impl Iterator<Item = Id>) -> FxHashMap<Id, Record<'a>> {
        let wanted: rustc_hash::FxHashSet<Id> = ids.collect();
        let piece_of =
            |&id: &Id| self.lookup.find(id).map(|node| self.pieces.partition_point(|piece| piece.first <= node) - 1);
        let pieces: std::collections::BTreeSet<usize> = wanted.iter().filter_map(piece_of).collect();
        let records = |piece: usize| {
            let mut from = file.cursor(self.pieces[piece].bytes);
            std::iter::from_fn(move || from.record())
                .filter_map(|record| Some((record.id().filter(|id| wanted.contains(id))?, record)))
        };
        pieces.into_iter().flat_map(records).collect()
    }
}
