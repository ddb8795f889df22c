//! Joins the sampled allocation stacks to the objects, and names their addresses.
//!
//! What has no name keeps its module and address, so [`resolve_sites`] can name it later from the image alone.

use crate::allocators::tracker::SampledBlock;
use crate::allocators::tracker::layout::samples::ADDRESS_BITS;
use crate::allocators::{BlockId, Blocks};
use crate::debuginfo::{Lines, SourceLine, Storage};
use crate::golang::{Executable, function_name};
use crate::graph::{GraphBuilder, Interner, intern};
use crate::process::backtrace::{ANY_MODULE, HEADER_SIZE, fingerprint};
use crate::process::{Address, CallStack, InterpretedCall, Observations, Touch};
use crate::process::{FileLocator, Module, ModuleId, Modules, Process, demangle};
use crate::program::Program;
use crate::runtimes::{Traced, name_methods};
use heapstats_format::facts::{Addition, Facts, Location, Sample, Sampling, SourceFrame};
use heapstats_format::{MAX_BYTES, figure};
use heapstats_notation::libraries;
use std::collections::BTreeMap;

/// The most samples that one block becomes, if it has been cut into objects.
const MOST_PIECES: u64 = 256;

/// Adds the samples of `program` to `graph`, and the additions that were observed. The modules there are its own, in order.
///
/// The tracker's samples of managed objects are left out: their stacks show the interpreter, and not the code that it runs.
pub fn add_to(graph: &mut GraphBuilder, program: &Program, traced: &Traced) {
    // Whoever starts a task adds to the pile of those.
    let starts = traced.task_starts.iter().filter(|_| program.process.observations.is_some());
    let starts = Vec::from_iter(starts.map(|(&(root, call), &count)| (graph.root_name(root).to_owned(), call, count)));
    let GraphBuilder { facts, info, .. } = graph;
    let (sampling, mut total) = (&mut facts.sampling, 0);
    let (mut calls, mut stacks) = (Interner::<Call>::default(), Interner::<Vec<u32>>::default());
    let mut stack_of = |stack: &mut dyn Iterator<Item = Call>| {
        intern(&mut stacks, Vec::from_iter(stack.map(|call| intern(&mut calls, &call))).as_slice())
    };
    for block in program.heap.parts().flat_map(|part| &part.samples) {
        if program.blocks.find(block.start).is_some_and(|block| traced.managed.has(block)) {
            continue;
        }
        let seen = |(address, frame): (Address, &u64)| Call::Native(address, (frame >> ADDRESS_BITS) as u16);
        let stack = stack_of(&mut block.calls().zip(&block.frames).map(seen));
        for (object, bytes) in objects(program.blocks, block) {
            // Only a tracker's memory that was overwritten can claim so much.
            if bytes <= MAX_BYTES / 2 - total {
                total += bytes;
                sampling.samples.push(Sample::new(object.into(), stack, bytes));
            }
        }
    }
    let observations = program.process.observations.as_ref();
    let go = observations.and_then(|_| Executable::find(program.process).ok());
    if let Some(seen @ Observations { stacks, touches, grown_bytes, additions }) = observations {
        let mut stack_of = |position: u32| {
            let CallStack { native, interpreted } = &stacks[position as usize];
            let is_written = |&&address: &&Address| {
                go.as_ref().and_then(|go| go.function_at(address)).is_none_or(|it| !it.is_wrapper())
            };
            let native = native.iter().filter(is_written).map(|&address| Call::Native(address, ANY_MODULE));
            let named = interpreted.iter().filter(|call| traced.named_calls.contains_key(call));
            stack_of(&mut native.chain(named.copied().map(Call::Interpreted)))
        };
        let filled =
            Vec::from_iter(touches.iter().filter_map(|it| Some((filled_object(program.blocks, it)?, it.stack))));
        let (bytes, is_tracked) = (grown_bytes.min(&(MAX_BYTES / 2)) / filled.len().max(1) as u64, total > 0);
        for (object, stack) in filled.into_iter().filter(|&(object, _)| !is_tracked || traced.managed.has(object)) {
            sampling.samples.push(Sample::new(object.into(), stack_of(stack), bytes.max(1)));
        }
        info.figures.extend((!is_tracked).then(|| (figure::SAMPLES_ARE_WRITES.into(), 1)));
        let addition = |it: &Addition| Addition::new(it.pile.clone(), stack_of(it.stack), it.writes);
        facts.watching.additions = additions.iter().map(addition).collect();
        log::info!("{} of {} touches have filled an object", sampling.samples.len(), seen.touches.len());
    }
    let start =
        |(root, call, count)| Addition::new(root, stack_of(&mut [Call::Native(call, ANY_MODULE)].into_iter()), count);
    facts.watching.additions.extend(starts.into_iter().map(start));
    sampling.stacks = stacks.into_iter().collect();
    sampling.locations = locations(program.process, &calls);
    let mut names = Interner::default();
    for (position, module) in (0..).zip(program.modules.iter()) {
        name_locations(&mut sampling.locations, position, module, &program.process.files, &mut names);
        let is_unnamed = |it: &&mut Location| it.module == Some(position) && it.frames.is_empty() && go.is_none();
        let unnamed = Vec::from_iter(sampling.locations.iter_mut().filter(is_unnamed));
        let addresses = Vec::from_iter(unnamed.iter().map(|it| it.address.wrapping_add(module.bias)));
        for (location, name) in unnamed.into_iter().zip(name_methods(program, module, &addresses)) {
            let frame = |name: String| SourceFrame::new(intern(&mut names, &*name), intern(&mut names, ""), 0, false);
            location.frames.extend(name.map(frame));
        }
    }
    for (location, call) in sampling.locations.iter_mut().zip(&calls) {
        let frames = match *call {
            Call::Native(address, _) => go.iter().flat_map(|go| go_frames(go, address)).collect(),
            Call::Interpreted(call) => vec![traced.named_calls[&call].clone()],
        };
        let frame = |(it, is_users): &(SourceLine, bool)| {
            SourceFrame::new(intern(&mut names, &*it.function), intern(&mut names, &*it.file), it.line, !is_users)
        };
        if !frames.is_empty() {
            location.frames = frames.iter().map(frame).collect();
        }
    }
    sampling.names = names.into_iter().collect();
}

/// One call of a stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Call {
    /// An address inside the call, and the fingerprint of the module that was there.
    Native(Address, u16),
    Interpreted(InterpretedCall),
}

/// The object that `touch` has filled, if that is still there. An allocator may touch a page by a header after a new block.
fn filled_object(blocks: &Blocks, touch: &Touch) -> Option<BlockId> {
    let around = |address| blocks.find(address).or_else(|| blocks.rest_around(address));
    let object = around(touch.address).or_else(|| around(touch.address.checked_sub(1)?))?;
    touch.has_filled(&blocks.range(object)).then_some(object)
}

/// The calls of Go's at `address`, innermost first, and whether each is the user's. Stripping leaves these tables alone.
fn go_frames(go: &Executable, address: Address) -> Vec<(SourceLine, bool)> {
    let Some(function) = go.function_at(address) else { return Vec::new() };
    let frame = |(symbol, address): (&str, Address)| {
        let (file, line) = function.source_line(address).unwrap_or_default();
        (SourceLine { function: function_name(symbol), file: file.into(), line }, go.build.is_users_symbol(symbol))
    };
    function.calls(address).into_iter().map(frame).collect()
}

/// Names the locations in `facts` that have no line yet, from the debug info that `files` finds by build id.
///
/// It adds a note on each file that it finds and cannot use.
pub fn resolve_sites(facts: &mut Facts, files: &FileLocator) {
    let Sampling { names, locations, .. } = &mut facts.sampling;
    let mut has_lines = BTreeMap::<u32, bool>::new();
    for location in &*locations {
        if let Some(module) = location.module {
            *has_lines.entry(module).or_default() |= location.frames.iter().any(|frame| frame.line > 0);
        }
    }
    // The new names go after the old ones, whose positions stay.
    let (mut new_names, old_count) = (Interner::default(), names.len() as u32);
    for (position, _) in has_lines.into_iter().filter(|(_, has_lines)| !has_lines) {
        let Some(known) = facts.modules.get(position as usize).filter(|known| !known.build_id.is_empty()) else {
            continue;
        };
        let mut modules = Modules::new(vec![Module::of_build(&known.name, &known.build_id)]);
        modules.find_debug_files(files);
        for module in modules.iter().filter(|module| module.separate_debug.is_some()) {
            let mut own: Vec<&mut Location> = locations.iter_mut().filter(|it| it.module == Some(position)).collect();
            let mut named = Vec::from_iter(own.iter().map(|old| Location::new(old.module, old.address, false)));
            name_locations(&mut named, position, module, files, &mut new_names);
            for (old, mut new) in own.iter_mut().zip(named).filter(|(_, new)| !new.frames.is_empty()) {
                new.frames
                    .iter_mut()
                    .for_each(|it| (it.function, it.file) = (it.function + old_count, it.file + old_count));
                old.frames = new.frames;
            }
        }
    }
    names.extend(new_names);
    let problems: Vec<_> = files.problems().into_iter().filter(|note| !facts.notes.contains(note)).collect();
    facts.notes.extend(problems);
}

/// The objects in a sampled `block`, each with the bytes that it stands for. There are several if it is an arena's.
fn objects(blocks: &Blocks, block: &SampledBlock) -> Vec<(BlockId, u64)> {
    let (size, interval) = (block.size.clamp(1, MAX_BYTES), block.interval.max(1));
    let bytes = (size as f64 / chance(size as f64 / interval as f64)).round() as u64;
    if let Some(whole) = blocks.find(block.start).filter(|&found| blocks.size(found) == block.size) {
        return vec![(whole, bytes)];
    }
    let pieces = (bytes / interval).clamp(1, MOST_PIECES).min(size);
    let stride = size / pieces;
    // Any byte would do that does not depend on how the block is cut.
    let first = block.start + (block.start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24) % stride;
    let addresses = (0..pieces).map(|piece| first + piece * stride);
    let found = addresses.filter_map(|address| blocks.find(address).or_else(|| blocks.rest_around(address)));
    found.map(|object| (object, bytes / pieces)).collect()
}

/// The chance that a block of so many `intervals` is sampled: 1 − e^−intervals.
///
/// `f64::exp` would bring libm into every profiled program.
fn chance(intervals: f64) -> f64 {
    const HALVINGS: u32 = 30;
    // Twice as many bytes are missed only if both halves are.
    (0..HALVINGS).fold(intervals.min(64.0) / f64::from(1 << HALVINGS), |chance, _| chance * (2.0 - chance))
}

/// The location of each of `calls`, without names. An interpreter's calls count as the executable's.
fn locations(process: &Process, calls: &Interner<Call>) -> Vec<Location> {
    let modules = &process.modules;
    let identify = |(position, (id, module)): (u32, (ModuleId, &Module))| {
        (id, (position, process.memory.bytes(module.range.start, HEADER_SIZE as u64).map_or(ANY_MODULE, fingerprint)))
    };
    let identities: BTreeMap<ModuleId, (u32, u16)> = (0..).zip(modules.with_ids()).map(identify).collect();
    let location = |call: &Call| {
        let &Call::Native(address, seen) = call else {
            return Location::new(modules.id_where(|module| module.is_program).map(ModuleId::position), 0, false);
        };
        // The library that made the call may have been unloaded, and another loaded in its place.
        let is_same = |id: &ModuleId| seen == ANY_MODULE || [seen, ANY_MODULE].contains(&identities[id].1);
        let Some(id) = modules.id_at(address).filter(is_same) else { return Location::new(None, address, false) };
        let (module, path) = (&modules[id], modules[id].path.to_string_lossy());
        let is_library = !module.is_program && libraries::of_path(&path).is_some();
        Location::new(Some(identities[&id].0), address.wrapping_sub(module.bias), is_library)
    };
    calls.iter().map(location).collect()
}

/// Fills in the frames of those `locations` that are in `module`, which is at `position` in the image.
fn name_locations(
    locations: &mut [Location],
    position: u32,
    module: &Module,
    files: &FileLocator,
    names: &mut Interner<String>,
) {
    let mut own = locations.iter_mut().filter(|location| location.module == Some(position)).peekable();
    let storage = Storage::default();
    // No site is in glibc, so its lines are not worth unpacking.
    let is_wanted = own.peek().is_some() && !module.is_glibc() && !module.is_ours();
    let lines = is_wanted.then(|| Lines::load(&storage, module, files)).flatten();
    let main_crate = is_wanted.then(|| module.symbols().main_crate()).flatten();
    for location in own {
        let mut frames = lines.as_ref().map(|lines| lines.at(location.address)).unwrap_or_default();
        let mut is_of_other_crate = false;
        if let Some(symbol) = module.symbols().at(location.address) {
            frames.extend(frames.is_empty().then(SourceLine::default));
            // With only line tables, a function's own entry lacks its scopes.
            let name = demangle(symbol.name);
            is_of_other_crate = symbol.is_rust() && main_crate.as_ref().is_some_and(|main| !is_of_family(&name, main));
            let outermost = frames
                .last_mut()
                .filter(|it| it.function.is_empty() || name.contains("::") && !it.function.contains("::"));
            outermost.into_iter().for_each(|frame| frame.function = name.clone());
        }
        let frame = |frame: &SourceLine| {
            SourceFrame::new(
                intern(names, &*frame.function),
                intern(names, &*frame.file),
                frame.line,
                if frame.file.is_empty() { is_of_other_crate } else { frame.is_library() },
            )
        };
        location.frames = frames.iter().map(frame).collect();
    }
}

/// Whether the Rust `function` is of the crate `main`, or of one whose name starts with the same word, as in a workspace.
fn is_of_family(function: &str, main: &str) -> bool {
    function.trim_start_matches(['<', '&']).split([':', '_']).next() == main.split('_').next()
}

#[test]
fn the_chance_is_that_of_an_exponential_distance() {
    for intervals in [1e-9, 1e-4, 0.3, 1.0, 7.0, 1e9] {
        assert!((chance(intervals) / -f64::exp_m1(-intervals) - 1.0).abs() < 1e-6, "{intervals}");
    }
}
