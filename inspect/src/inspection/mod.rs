//! The steps from a snapshot to an image.

use crate::allocators::{ALLOCATORS, Blocks, Heap};
use crate::graph::GraphBuilder;
use crate::hints::Hints;
use crate::process::{Process, Snapshot, files};
use crate::program::{Program, Regions, Stack};
use crate::runtimes::{self, Audit, Kept, RUNTIMES, Runtime, Traced};
use crate::{Error, facts, sites};
use heapstats_format::facts::Note;
use std::cell::OnceCell;

mod firmest;
#[cfg(test)]
mod tests;
mod write;

pub use write::TracedHeap;

/// A stopped program whose modules, blocks and stacks have been found.
pub struct Inspection {
    process: Process,
    heap: Heap,
    stacks: Vec<Stack>,
    regions: Regions,
    hints: Hints,
    keeps_values: bool,
    /// The blocks with the slots of pools carved out, and with the parts of arenas too, once a runtime has found any.
    carved: [OnceCell<Blocks>; 2],
}

impl Inspection {
    /// Finds the modules, the live blocks and the stacks of a native program.
    pub fn new(snapshot: Snapshot) -> Self {
        let process = Process::new(snapshot);
        let heap = Heap::find(&process, ALLOCATORS);
        let stacks = Stack::find_all(&process, &heap);
        Self::from_parts(process, heap, stacks)
    }

    pub(crate) fn from_parts(process: Process, heap: Heap, stacks: Vec<Stack>) -> Self {
        Self {
            regions: Regions::new(&process, &heap, &stacks),
            process,
            heap,
            stacks,
            hints: Hints::default(),
            keeps_values: false,
            carved: <_>::default(),
        }
    }

    /// Has the types follow `hints`, where the debug info falls short.
    pub fn with_hints(self, hints: Hints) -> Self {
        Self { hints, ..self }
    }

    /// Sets whether the image has the values of its objects. By default it has none of the program's data.
    pub fn with_values(self, keeps_values: bool) -> Self {
        Self { keeps_values, ..self }
    }

    /// The process's id, or 0 if it is unknown.
    pub fn pid(&self) -> u64 {
        self.process.info.pid
    }

    /// What made no sense to the allocators, and the containers that were being rebuilt. If the heap was only caught in
    /// a change, a later snapshot has none.
    pub fn faults(&self) -> Vec<Note> {
        self.heap.faults().cloned().chain(runtimes::containers_in_change(self.programs().0)).collect()
    }

    /// Fails if the image would mislead or be empty: the executable is the wrong one, or there is no heap.
    pub fn check(&self) -> Result<(), Error> {
        let Process { modules, .. } = &self.process;
        let locator = &self.process.files;
        if let Some(path) = locator.unmapped.get() {
            return Err(Error::FileNotMapped(path.clone()));
        }
        if let Some(program) = modules.program() {
            let wanted = files::hex(&program.build_id);
            if let Some(path) = locator.executable.clone() {
                let found = files::hex(locator.open(&path).ok_or(Error::NotAnExecutable(path.clone()))?.build_id());
                if !wanted.is_empty() && found != wanted {
                    return Err(Error::WrongExecutable { path, found, wanted });
                }
            } else if program.file.is_none() && program.separate_debug.is_none() && locator.process.is_none() {
                let is_replaced = locator.in_root(&program.path).exists();
                return Err(Error::ExecutableNotFound { path: program.path.clone(), is_replaced, build_id: wanted });
            }
        }
        if self.heap.sources().is_empty() {
            let foreign_heaps = facts::signs::foreign_heaps(&self.process, &self.heap);
            return Err(Error::NoHeap { foreign_heaps, languages: facts::signs::languages(&self.process) });
        }
        Ok(())
    }

    /// Has the runtimes find the roots, the types and the edges. This takes most of a dump's time and memory.
    pub fn trace(&self) -> TracedHeap<'_> {
        self.trace_with(RUNTIMES)
    }

    fn trace_with(&self, runtimes: &[&dyn Runtime]) -> TracedHeap<'_> {
        let (mut graph, traced) = self.find_objects(runtimes);
        let (whole, program) = self.programs();
        sites::add_to(&mut graph, &program, &traced);
        graph.facts.watching.anchors = facts::anchors::find(&program);
        graph.facts.notes.extend(self.process.files.problems());
        graph.facts.notes.extend(self.keeps_values.then_some(Note::HasValues));
        facts::add_after_tracing(&whole, program.blocks, &traced, &mut graph);
        TracedHeap { program, graph, traced }
    }

    /// Runs the `runtimes`, and runs them again if one finds objects inside blocks.
    fn find_objects(&self, runtimes: &[&dyn Runtime]) -> (GraphBuilder, Traced<'_>) {
        let kept = Kept::default();
        loop {
            let ((whole, program), mut graph) = (self.programs(), GraphBuilder::new(self.process.info.clone()));
            facts::add_before_tracing(&whole, &mut graph);
            match runtimes::trace(program, &kept, runtimes, &mut graph) {
                Ok(traced) => return (graph, traced),
                Err(parts) => {
                    log::info!(
                        "{} objects have been found inside blocks, so the heap is traced again",
                        parts.ranges.len()
                    );
                    self.carved[usize::from(!parts.are_slots)].get_or_init(|| program.blocks.carve(&parts));
                }
            }
        }
    }

    /// The program with its allocators' blocks, and with those that the runtimes trace.
    fn programs(&self) -> (Program<'_>, Program<'_>) {
        let whole = Program::new(&self.process, &self.heap, &self.stacks, &self.regions, &self.hints);
        let whole = Program { keeps_values: self.keeps_values, ..whole };
        (whole, Program { blocks: self.carved.iter().rev().find_map(OnceCell::get).unwrap_or(whole.blocks), ..whole })
    }

    /// Measures how right inference is on this heap, by hiding its roots.
    pub fn audit_inference(&self) -> Audit {
        runtimes::audit(self.programs().1)
    }

    /// Runs only the allocators, on other bytes for the same program. Returns how many blocks they find.
    #[cfg(fuzzing)]
    pub fn walk_again(self, memory: crate::Memory) -> (Self, usize) {
        let (mut snapshot, modules) = self.process.into_parts();
        let intact = std::mem::replace(&mut snapshot.memory, memory);
        let constants = modules.iter().flat_map(|module| &module.constants);
        snapshot.memory.extend(constants.filter_map(|range| intact.region_at(range.start)));
        let changed = Process::with_modules(snapshot, modules);
        let blocks = Heap::find(&changed, ALLOCATORS).blocks.len();
        let (mut snapshot, modules) = changed.into_parts();
        snapshot.memory = intact;
        (Self { process: Process::with_modules(snapshot, modules), ..self }, blocks)
    }
}
