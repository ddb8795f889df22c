//! The types, edges and roots of a heap's blocks. Knows no allocator's layout, and nothing of how the memory was got.
//!
//! Each [`Runtime`] in [`RUNTIMES`] looks for itself, adds its roots to the one graph, and then describes the
//! [`Objects`] that it understands. The surest come first, and the conservative scan takes whatever is left.
//! Then the `mappings` that no allocator owns become objects too, held by the pointers that the runtimes have met.

mod arenas;
mod conservative;
mod coroutines;
mod declared;
mod descriptions;
mod dwarf;
mod go;
mod gobject;
mod managed;
mod mappings;
mod pools;
mod python;
mod stdio;
mod vtables;

pub use descriptions::{Data, Descriptions};
pub use dwarf::{Audit, Kept, audit};
pub use managed::Managed;
pub use mappings::Mappings;
pub use python::{Interpreter, containers_in_change};
pub use vtables::name_methods;

use crate::allocators::{BlockId, Parts};
use crate::debuginfo::SourceLine;
use crate::graph::GraphBuilder;
use crate::process::{Address, InterpretedCall, Ranges};
use crate::program::Program;
use crate::values::Reading;
use heapstats_format::values::Recorder;
use rustc_hash::FxHashMap;

/// For a root of tasks, and an address inside a call that starts such tasks, how many of them it has started.
pub type TaskStarts = std::collections::BTreeMap<(crate::graph::RootId, Address), u32>;

/// Every runtime, in the order in which they are asked. A block keeps the first type, and the first edges, that one gives it.
pub const RUNTIMES: &[&dyn Runtime] = &[
    &pools::Pools,
    &declared::Declarations,
    &python::Python,
    &go::Go,
    &stdio::Stdio,
    &gobject::GObject,
    &dwarf::Dwarf,
    &arenas::Arenas,
    &vtables::Vtables,
    &coroutines::Coroutines,
    &conservative::Conservative,
];

/// Why a runtime has nothing to say about a program. It goes to the log.
pub type Absent = &'static str;

/// The source of each call in an interpreter that was seen while the program ran, and whether it is the user's.
pub type NamedCalls = FxHashMap<InterpretedCall, (SourceLine, bool)>;

/// One way of knowing what a program's blocks are, and what refers to them.
pub trait Runtime {
    /// The runtime's name in the log.
    fn name(&self) -> &'static str;

    /// Recognises the runtime in the program, adds its roots to the graph, and gives the objects that it understands.
    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent>;
}

/// What one runtime knows of the blocks.
pub trait Objects: Sync {
    /// Adds what is known of the blocks of a `run` to their descriptions. It is called once for each run, on any thread.
    fn describe(&self, run: &mut Descriptions);

    /// Adds edges to blocks whose other edges may be a later runtime's. It is called once all have described the `run`.
    fn add_edges(&self, _run: &mut Descriptions) {}

    /// Records the values of the block that is being read, and returns whether this runtime knows them.
    fn read_values(&self, _reading: &Reading, _out: &mut Recorder) -> bool {
        false
    }

    /// Takes the blocks that [`Self::describe`] will give a type out of `blocks`. A later runtime need not look at those.
    fn drop_typed(&self, _blocks: &mut Vec<BlockId>) {}
}

/// What the runtimes share while they trace.
pub struct Tracing<'a: 'k, 'g, 'k> {
    pub program: Program<'a>,
    pub kept: &'k Kept<'k>,
    pub graph: &'g mut GraphBuilder,
    /// The memory outside blocks that a root explains already, or that must not be one. A runtime adds its roots' own.
    pub claimed: Ranges,
    /// The objects of the runtimes that came earlier.
    pub earlier: Vec<Box<dyn Objects + 'a>>,
    /// The objects that a runtime has found inside blocks. They must become blocks first.
    pub parts: Parts,
    /// The pointers into mappings that the runtimes have met.
    pub into_mappings: mappings::Pointers,
    /// The user's function at some of the first calls of threads.
    pub start_functions: FxHashMap<Address, String>,
    /// The names of the calls among the program's observations.
    pub named_calls: NamedCalls,
    pub task_starts: TaskStarts,
    /// What the runtimes that manage memory themselves have said is theirs.
    pub managed: Managed,
}

/// What the runtimes have found.
pub struct Traced<'a> {
    /// What each runtime that is present knows of the blocks, in the order of the runtimes.
    pub objects: Vec<Box<dyn Objects + 'a>>,
    /// The objects that follow the blocks.
    pub mappings: Mappings<'a>,
    /// As in [`Tracing`].
    pub start_functions: FxHashMap<Address, String>,
    pub named_calls: NamedCalls,
    pub task_starts: TaskStarts,
    pub managed: Managed,
}

/// Asks each of `runtimes` in turn, and returns the objects of those that are present.
///
/// Stops if one finds objects inside blocks, and returns those. Once they are carved, the heap can be traced anew.
pub fn trace<'a: 'k, 'k>(
    program: Program<'a>,
    kept: &'k Kept<'k>,
    runtimes: &[&dyn Runtime],
    graph: &mut GraphBuilder,
) -> Result<Traced<'a>, Parts> {
    let mut tracing = Tracing {
        program,
        kept,
        graph,
        claimed: program.regions.no_roots.clone(),
        earlier: Vec::new(),
        parts: Parts::default(),
        into_mappings: <_>::default(),
        start_functions: <_>::default(),
        named_calls: <_>::default(),
        task_starts: <_>::default(),
        managed: Managed::default(),
    };
    for runtime in runtimes {
        match runtime.trace(&mut tracing) {
            Ok(objects) => {
                log::info!("runtime {}: used", runtime.name());
                tracing.earlier.push(objects);
            }
            Err(reason) => log::info!("runtime {}: not used, because {reason}", runtime.name()),
        }
        if !tracing.parts.ranges.is_empty() {
            return Err(tracing.parts);
        }
    }
    let Tracing {
        graph,
        claimed,
        earlier: objects,
        into_mappings,
        start_functions,
        named_calls,
        task_starts,
        managed,
        ..
    } = tracing;
    let mappings = Mappings::new(program, into_mappings, &claimed, graph);
    graph.add_unlikely_edges();
    graph.retain_root_edges(|root, edge| managed.may_hold(root, edge.target));
    Ok(Traced { objects, mappings, start_functions, named_calls, task_starts, managed })
}
