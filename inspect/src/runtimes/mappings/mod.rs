//! The mappings that no allocator owns, as objects. They follow the blocks in the image.
//!
//! The runtimes collect the `pointers` into them. Those say where the `pieces` are that the kernel has merged, and each
//! piece is held by the pointers to its start. The words in a piece are its edges. The memory that is in no piece is a
//! root, which also holds the pieces that nothing else does.

mod pieces;
mod pointers;

pub use pointers::{Field, Pointer, Pointers, Referrer};

use super::{Descriptions, Managed};
use crate::allocators::BlockId;
use crate::graph::{GraphBuilder, ImageWriter, RootId};
use crate::process::{Address, Mapping, Ranges};
use crate::program::{Content, HEADER_REACH, Program};
use heapstats_format::facts::{ForeignHeap, Measure, MeasureKind, RootRole};
use heapstats_format::{Edge, LabelId, Object, ObjectId, Strength};
use pieces::Piece;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The mappings that are objects, and the edges to them.
pub struct Mappings<'a> {
    program: Program<'a>,
    pieces: Vec<Piece<'a>>,
    /// What is known of each piece.
    states: Vec<State>,
    /// The edges from typed blocks, in order of block.
    from_blocks: Vec<(BlockId, Edge)>,
    guessed: LabelId,
    stray: LabelId,
}

#[derive(Default)]
struct State {
    /// Whether a variable points at it, and whether a block does.
    has_root: bool,
    has_block: AtomicBool,
    /// Whether it may be the heap of a runtime that is not read. Then it neither has a holder nor is one.
    is_runtimes: bool,
    /// Its parts that may have pointers.
    scanned: Vec<Range<Address>>,
}

impl<'a> Mappings<'a> {
    /// Finds the pieces and their holders, and adds roots for the other memory that is not `claimed`.
    pub fn new(program: Program<'a>, pointers: Pointers, claimed: &Ranges, graph: &mut GraphBuilder) -> Self {
        let pieces = pieces::find(&program, &pointers, graph);
        let (guessed, stray) = (graph.label("", Strength::Guessed), graph.label("", Strength::Stray));
        // The variable that points at such a heap says nothing of the objects in it, nor of the blocks that those hold.
        let has_runtime = matches!(graph.facts.foreign_heaps.first(), Some(ForeignHeap::Jvm | ForeignHeap::V8));
        let is_users =
            |pointer: &&Pointer| matches!(pointer.referrer, Referrer::Root(root) if graph.is_users_root(root));
        let users = Vec::from_iter(pointers.list.iter().filter(|it| has_runtime && is_users(it)).map(|it| it.address));
        let state = |piece: &Piece| {
            let is_runtimes = has_runtime && !piece.is_file() && !users.contains(&piece.range.start);
            State { is_runtimes, ..State::default() }
        };
        let states = pieces.iter().map(state).collect();
        let mut mappings = Self { program, pieces, states, from_blocks: Vec::new(), guessed, stray };
        pointers.list.iter().for_each(|pointer| mappings.add_edges(pointer, graph));
        mappings.from_blocks.sort_unstable_by_key(|&(block, _)| block);
        mappings.divide_memory(claimed, graph);
        mappings
    }

    /// The resident bytes of the anonymous mappings that a variable or a field points at.
    pub fn named_bytes(&self) -> u64 {
        let named =
            self.pieces.iter().filter(|piece| piece.is_named && matches!(piece.area.content, Content::Anonymous));
        named.map(|piece| piece.usage.resident).sum()
    }

    /// The positions of the pieces that overlap `range`, but for those of a runtime.
    fn within(&self, range: Range<Address>) -> impl Iterator<Item = usize> {
        let first = self.pieces.partition_point(|piece| piece.range.end <= range.start);
        let positions = first..self.pieces.partition_point(|piece| piece.range.start < range.end);
        positions.filter(|&position| !self.states[position].is_runtimes)
    }

    fn object_id(&self, piece: usize) -> ObjectId {
        ObjectId((self.program.blocks.len() + piece) as u32)
    }

    /// Adds an edge to the piece that `pointer` leads into, and to the nameless ones within its length.
    fn add_edges(&mut self, pointer: &Pointer, graph: &mut GraphBuilder) {
        for position in
            Vec::from_iter(self.within(pointer.address..pointer.address.saturating_add(pointer.length.max(1))))
        {
            let piece = &self.pieces[position];
            let label = match pointer.address.checked_sub(piece.range.start) {
                None if piece.is_named => break,
                Some(..=HEADER_REACH) if !pieces::marks_an_end(pointer, graph) => pointer.label,
                Some(..=HEADER_REACH) => graph.weakened(pointer.label, Strength::Stray),
                _ if piece.is_named => continue,
                _ => graph.weakened(pointer.label, Strength::Borrowed),
            };
            let target = self.object_id(position);
            match pointer.referrer {
                Referrer::Root(root) => {
                    self.states[position].has_root = true;
                    graph.add_root_edge(root, target, label);
                }
                Referrer::Block(block) => {
                    self.states[position].has_block.store(true, Relaxed);
                    self.from_blocks.push((block, Edge { target, label }));
                }
            }
        }
    }

    /// Gives the memory outside the heap that is not `claimed` to its piece, or else scans it as a root.
    fn divide_memory(&mut self, claimed: &Ranges, graph: &mut GraphBuilder) {
        let program = self.program;
        for (range, mapping) in program.regions.outside_heap(program.process, program.heap) {
            for part in claimed.gaps_in(range) {
                let (mut next, mut loose) = (part.start, Vec::new());
                for position in Vec::from_iter(self.within(part.clone())) {
                    let piece = &self.pieces[position].range;
                    loose.push(next..piece.start);
                    next = piece.end.min(part.end);
                    self.states[position].scanned.push(piece.start.max(part.start)..next);
                }
                loose.push(next..part.end);
                let root = root_of(mapping, graph);
                // Reading an untouched page of shared memory would allocate it.
                for written in loose.into_iter().flat_map(|range| program.memory.written(range)) {
                    program.guess(written, |_, word, block| {
                        let edge = Edge { target: block.into(), label: self.stray };
                        graph.add_stray_root_edge(root, edge, program.may_be_number(word, block));
                    });
                }
            }
        }
    }

    /// Adds the edges from the blocks of a `run` to mappings.
    pub fn describe(&self, run: &mut Descriptions) {
        let mut edges = run.run().among(&self.from_blocks, |&(source, _)| source).to_vec();
        for &(block, word) in &run.into_mappings {
            for position in self.within(word..word + 1) {
                self.states[position].has_block.store(true, Relaxed);
                edges.push((block, Edge { target: self.object_id(position), label: self.guessed }));
            }
        }
        edges.sort_by_key(|&(source, _)| source);
        edges.into_iter().for_each(|(source, edge)| run.add_edges(source, |all| all.push(edge)));
    }

    /// Adds the objects to `image`, which has all the blocks by now.
    pub fn write<W: Write>(self, managed: &Managed, image: &mut ImageWriter<W>) -> io::Result<()> {
        let kinds = [MeasureKind::Mapping, MeasureKind::File, MeasureKind::Shared];
        let [mut in_memory, mut files, mut shared] = kinds.map(|kind| Measure::new(kind, ""));
        for (position, (piece, state)) in self.pieces.iter().zip(&self.states).enumerate() {
            let (id, mut edges) = (self.object_id(position), self.edges_of(position));
            edges.retain(|edge| !managed.is_sealed(edge.target));
            // A cycle through a mapping is no leak for certain: a runtime may know of it in ways that are not seen.
            if !state.has_root && (!state.has_block.load(Relaxed) || !edges.is_empty()) {
                let root = root_of(&self.program.process.mappings[piece.area.mapping], &mut image.graph);
                image.graph.add_root_edge(root, id, self.stray);
            }
            (if piece.is_file() { &mut files } else { &mut in_memory }).add(id, piece.usage.resident);
            shared.add(id, piece.usage.of_others as u64);
            let size = if piece.is_file() { 0 } else { piece.usage.resident };
            let type_id = piece.type_id(self.program.process, &mut image.graph);
            image.object(Object { id: piece.range.start, size, type_id, fill: None }, &edges, false)?;
        }
        [in_memory, files, shared].into_iter().for_each(|measure| image.graph.add_measure(measure));
        Ok(())
    }

    /// One edge to each block that the piece at `position` points into, and to each other piece that it points at.
    fn edges_of(&self, position: usize) -> Vec<Edge> {
        let (mut blocks, mut pieces) = (Vec::new(), Vec::new());
        for written in self.states[position].scanned.iter().flat_map(|range| self.program.memory.written(range.clone()))
        {
            let starts_at = |word: u64| {
                self.within(word..word + 1).filter(move |&other| word - self.pieces[other].range.start <= HEADER_REACH)
            };
            self.program.guess_with_mappings(
                written,
                |block| blocks.push(ObjectId::from(block)),
                |word| pieces.extend(starts_at(word)),
            );
        }
        blocks.extend(pieces.into_iter().filter(|&other| other != position).map(|other| self.object_id(other)));
        blocks.sort_unstable();
        blocks.dedup();
        blocks.into_iter().map(|target| Edge { target, label: self.stray }).collect()
    }
}

/// The root for what nothing explains of `mapping`.
fn root_of(mapping: &Mapping, graph: &mut GraphBuilder) -> RootId {
    let name = match &*mapping.path.to_string_lossy() {
        "" => "anonymous mappings".into(),
        "/dev/zero (deleted)" => "shared anonymous mappings".into(),
        name => format!("mapping {name}"),
    };
    let root = graph.root(name, "mapping", "", None);
    graph.set_root_role(root, RootRole::Unexplained);
    root
}
