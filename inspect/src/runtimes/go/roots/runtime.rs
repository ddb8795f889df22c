//! What the runtime holds for the program: timers, finalizers and cleanups; and its scheduler.

use super::super::plans::Holds;
use super::super::types::Shape;
use super::super::views::ViewId;
use super::super::walk::{Reference, Walk};
use crate::golang::WORD;
use crate::graph::RootId;
use crate::process::Address;
use heapstats_format::Strength;
use heapstats_format::facts::RootRole;
use rustc_hash::FxHashSet;

const FINALIZERS: &str = "finalizers";
const CLEANUPS: &str = "cleanups";

/// The records of processors and threads. Goroutines and timers point at them, and would seem to share all they hold.
#[derive(Default)]
pub struct Scheduler {
    processors: Vec<Address>,
    threads: Vec<Address>,
}

impl Scheduler {
    /// Finds the records, which are large enough to name their types, and has no other object hold them.
    pub fn find(walk: &mut Walk) -> Self {
        let (go, spans) = (walk.go, walk.spans);
        let mut find = |name: &str| {
            let Some(wanted) = go.descriptors.named(name) else { return Vec::new() };
            let mut records = Vec::new();
            for span in spans.list.iter().filter(|it| it.names_types() && it.object_size / wanted.size.max(1) == 1) {
                let is_wanted = |&slot: &Address| span.type_of(go, slot).is_some_and(|it| it.address == wanted.address);
                records.extend(span.objects(go).filter(is_wanted).map(|slot| span.contents(slot).start));
            }
            walk.found.of_scheduler.extend(records.iter().filter_map(|&record| walk.program.blocks.find(record)));
            records
        };
        Self { processors: find("runtime.p"), threads: [find("runtime.m"), find("runtime.mPadded")].concat() }
    }
}

/// Adds the roots.
pub fn add(walk: &mut Walk, scheduler: &Scheduler) {
    add_attached(walk);
    add_queued_finalizers(walk);
    add_queued_cleanups(walk);
    // The records of ended threads, and of processors that are no longer wanted, are garbage.
    walk.run();
    let live = |walk: &Walk, records: &[Address]| {
        let blocks = records.iter().filter_map(|&record| Some((record, walk.object_at(record)?)));
        Vec::from_iter(blocks.filter(|(_, block)| walk.found.states[block.index()].view != ViewId::UNREACHED))
    };
    let (processors, threads) = (live(walk, &scheduler.processors), live(walk, &scheduler.threads));
    for &(_, block) in processors.iter().chain(&threads) {
        let root = root(walk, "scheduler");
        walk.graph.add_root_edge(root, block, walk.found.untyped);
    }
    add_timers(walk, &Vec::from_iter(processors.iter().map(|&(record, _)| record)));
}

/// The root of the runtime's own that is called `name`.
fn root(walk: &mut Walk, name: &str) -> RootId {
    let root = walk.graph.root(name.into(), "runtime", "", None);
    walk.graph.set_root_role(root, RootRole::Runtime);
    root
}

/// Has the root called `name` hold what the pointer at `address` does.
fn hold(walk: &mut Walk, name: &str, reference: Reference, label: (&str, Strength)) {
    if let Some(block) = walk.follow(reference).filter(|block| !walk.found.of_scheduler.contains(block)) {
        let (root, label) = (root(walk, name), walk.graph.label(label.0, label.1));
        walk.graph.add_root_edge(root, block, label);
    }
}

/// The records from `first` on, each of which has the address of the next at the offset `link`.
fn chain(walk: &Walk, first: Address, link: u64) -> Vec<Address> {
    let mut seen = FxHashSet::default();
    let records = std::iter::successors(Some(first), |&record| Some(walk.go.word(record, link)));
    records.take_while(|&record| record != 0 && seen.insert(record)).collect()
}

/// Each of the `processors` has a heap of the timers that are set.
fn add_timers(walk: &mut Walk, processors: &[Address]) -> Option<()> {
    let offset =
        ["timers.heap", "timers"].into_iter().find_map(|path| walk.go.descriptors.offset("runtime.p", path))?;
    for &processor in processors {
        if let Some(block) = walk.object_at(walk.go.word(processor, offset)) {
            let root = root(walk, "timers");
            walk.graph.add_root_edge(root, block, walk.found.internal);
        }
    }
    Some(())
}

/// The finalizers, cleanups and weak handles that are attached to objects.
fn add_attached(walk: &mut Walk) {
    let (go, layout) = (walk.go, walk.go.layout.special);
    // The numbers of the kinds changed in Go 1.25.
    let kinds = [("Finalizer", 1), ("WeakHandle", 2), ("Cleanup", 6)].map(|(name, first_number)| {
        let described = walk.types.info.and_then(|info| info.runtime_constant(&format!("runtime._KindSpecial{name}")));
        described.unwrap_or(first_number + u64::from(go.build.minor >= 25))
    });
    let [finalizer, weak_handle, cleanup] = kinds;
    for span in walk.spans.list.iter().filter(|span| !span.is_manual()) {
        for special in chain(walk, go.word(span.record, go.layout.span.specials), layout.next) {
            let fields = special.wrapping_add(go.layout.special_size);
            // The offset had 16 bits up to Go 1.23.
            let offset = if layout.kind - layout.offset < WORD {
                go.number::<2>(special, layout.offset)
            } else {
                go.word(special, layout.offset)
            };
            match go.number::<1>(special, layout.kind) {
                kind if kind == finalizer => {
                    let object = span.range.start.wrapping_add(offset);
                    add_finalizer(walk, [go.word(fields, 0), object, go.word(fields, 3 * WORD)], Strength::Borrowed);
                }
                kind if kind == cleanup => add_cleanup(walk, fields),
                kind if kind == weak_handle && go.build.minor > 22 => {
                    hold(
                        walk,
                        "weak pointers",
                        Reference::new(go.word(fields, 0), Holds::Untyped),
                        ("", Strength::Borrowed),
                    );
                }
                _ => {}
            }
        }
    }
}

/// Adds a finalizer's function, and its object, which it holds with that `strength`.
///
/// An object with a finalizer stays until that has run. If it is in a cycle, that is for ever.
fn add_finalizer(walk: &mut Walk, [function, object, pointer_type]: [Address; 3], strength: Strength) {
    hold(walk, FINALIZERS, Reference::new(function, Holds::Func), ("[functions]", Strength::Owning));
    let ty = walk.types.of_descriptor(pointer_type);
    let holds =
        if let Shape::Pointer(target) = walk.types.get(ty).shape { Holds::Pointer(target) } else { Holds::Untyped };
    hold(walk, FINALIZERS, Reference::new(object, holds), ("[objects]", strength));
}

/// Adds the cleanup at `address`. Up to Go 1.25 it is a closure, and then two functions and an argument.
fn add_cleanup(walk: &mut Walk, address: Address) {
    let all = [Holds::Func, Holds::Func, Holds::Untyped];
    for (index, holds) in (0..).zip(all).take(if walk.go.build.minor < 26 { 1 } else { 3 }) {
        hold(walk, CLEANUPS, Reference::new(walk.go.word(address, index * WORD), holds), ("", Strength::Owning));
    }
}

/// The entries in the array `field` of the blocks of the runtime's type `name`, which are linked from `first` on.
fn queued(walk: &mut Walk, name: &str, field: &str, first: Address) -> Option<Vec<Address>> {
    let ty = walk.types.of_entry(walk.types.info?.runtime_struct(name)?);
    let block = walk.types.get(ty);
    let header = walk.types.get(block.fields().iter().rfind(|field| field.offset == 0)?.ty);
    let link = block.field("alllink").or(header.field("alllink"))?.offset;
    let (array, offset) = block.field(field).map(|field| (walk.types.get(field.ty), field.offset))?;
    let Shape::Array(element) = array.shape else { return None };
    let offsets = (offset..offset + array.size.min(1 << 16)).step_by(walk.types.get(element).size.max(WORD) as usize);
    Some(
        chain(walk, first, link)
            .into_iter()
            .flat_map(|block| offsets.clone().map(move |it| block.wrapping_add(it)))
            .collect(),
    )
}

/// The finalizers that are due. They pile up if one of them never returns. Go 1.24 queues cleanups among them.
fn add_queued_finalizers(walk: &mut Walk) -> Option<()> {
    let first = walk.go.word(walk.types.info?.variable_named("runtime.allfin")?.address, 0);
    for entry in
        ["runtime.finBlock", "runtime.finblock"].into_iter().find_map(|name| queued(walk, name, "fin", first))?
    {
        add_finalizer(walk, [0, WORD, 4 * WORD].map(|offset| walk.go.word(entry, offset)), Strength::Owning);
    }
    Some(())
}

/// The cleanups that are due.
fn add_queued_cleanups(walk: &mut Walk) -> Option<()> {
    let queue = walk.types.info?.variable_named("runtime.gcCleanups")?;
    let ty = walk.types.of_entry(queue.type_die);
    let first = walk.go.word(queue.address, walk.types.get(ty).field("all")?.offset);
    queued(walk, "runtime.cleanupBlock", "cleanups", first)?.into_iter().for_each(|entry| add_cleanup(walk, entry));
    Some(())
}
