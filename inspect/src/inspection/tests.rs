//! An allocator and a runtime that exist only here, to show that the two seams are all that either needs.

use super::Inspection;
use crate::allocators::{self, Allocator, EarlierParts, Heap, Part};
use crate::process::{Architecture, Memory, Modules, Process, Ranges, Snapshot};
use crate::runtimes::{self, Descriptions, Objects, RUNTIMES, Runtime, Tracing};
use heapstats_format::{Chunk, Edge, Image, LabelId, ObjectId, Strength, TypeId};

/// Two pools of two blocks of 32 bytes each. The first pool's blocks are cells of a language with a collector.
const CELLS: u64 = 0x1000;
const BUFFERS: u64 = 0x1040;

struct Pool {
    name: &'static str,
    start: u64,
    rounding: u64,
}

impl Allocator for Pool {
    fn name(&self) -> &'static str {
        self.name
    }

    fn find(&self, _: &Process, _: EarlierParts) -> Result<Part, allocators::Absent> {
        Ok(Part { blocks: [(self.start, 32), (self.start + 32, 32)].into_iter().collect(), ..Part::default() })
    }

    fn rounding(&self, _: u64) -> u64 {
        self.rounding
    }
}

/// A cell's first word is its only reference, with the highest bit set.
struct Lisp;

struct Cells<'a> {
    program: crate::program::Program<'a>,
    cell: TypeId,
    car: LabelId,
}

impl Runtime for Lisp {
    fn name(&self) -> &'static str {
        "lisp"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, runtimes::Absent> {
        let (cell, car) = (tracing.graph.type_id("cell"), tracing.graph.label(".car", Strength::Owning));
        let root = tracing.graph.root("*list*".into(), "global", "", None);
        tracing.graph.add_root_edge(root, tracing.program.blocks.find(CELLS).unwrap(), car);
        Ok(Box::new(Cells { program: tracing.program, cell, car }))
    }
}

impl Objects for Cells<'_> {
    fn describe(&self, run: &mut Descriptions) {
        for block in run.run().ids().filter(|&block| self.program.blocks.range(block).start < BUFFERS) {
            let target = self.program.blocks.find(self.program.process.word(run[block].range.start) ^ 1 << 63);
            run[block].set_type(self.cell);
            run[block].is_collected = true;
            run.set_edges(block, target.map(|target| Edge { target: target.into(), label: self.car }));
        }
    }
}

#[test]
fn a_new_allocator_and_a_new_runtime_share_one_graph_with_the_others() {
    // The first cell refers to the first buffer, and has a stale pointer. That buffer points at the other.
    let mut words = [0u64; 16];
    (words[0], words[1], words[9]) = (BUFFERS | 1 << 63, CELLS + 32, BUFFERS + 40);
    let memory =
        Memory::new(vec![(CELLS, words.iter().flat_map(|word| word.to_le_bytes()).collect())], Ranges::default());
    let process = Process::with_modules(Snapshot::new(Architecture::X86_64, memory), Modules::new(Vec::new()));
    let pools: [&dyn Allocator; 2] =
        [&Pool { name: "cells", start: CELLS, rounding: 0 }, &Pool { name: "buffers", start: BUFFERS, rounding: 15 }];
    let heap = Heap::find(&process, &pools);
    assert_eq!(Vec::from_iter(heap.blocks.ids().map(|block| heap.blocks.fits(block, 20))), [false, false, true, true]);

    let (inspection, mut bytes) = (Inspection::from_parts(process, heap, Vec::new()), Vec::new());
    inspection.trace_with(&[&[&Lisp as &dyn Runtime], RUNTIMES].concat()).write(&mut bytes).unwrap();
    let (image, mut objects) = (Image::parse(&bytes).unwrap(), Chunk::default());
    image.chunks[0].decode(&mut objects).unwrap();
    let types = objects.types.iter().map(|&id| &*image.catalog.types[id as usize].name);
    let strengths = objects.labels.iter().map(|&id| image.catalog.labels[id as usize].strength);
    assert_eq!(image.catalog.info.source, "cells+buffers");
    assert_eq!(Vec::from_iter(types), ["cell", "cell", "", ""]);
    assert_eq!((&objects.degrees[..], &objects.targets[..]), (&[1, 0, 1, 0][..], &[2, 3][..]));
    assert_eq!(Vec::from_iter(strengths), [Strength::Owning, Strength::Guessed]);
    assert_eq!([0, 1, 2, 3].map(|object| image.facts.is_collected(ObjectId(object))), [true, true, false, false]);
    assert_eq!(Vec::from_iter(image.catalog.roots.iter().map(|root| &*root.name)), ["*list*"]);
}
