//! Goroutines as roots. Those that wait in one function in the same way make one root, which holds their stacks.
//!
//! The main goroutine is the program itself, so each of the user's variables in it is a root.

use super::super::debug_info::Local;
use super::super::plans::{Holds, Path, PathId};
use super::super::walk::{Reference, Walk};
use super::frames::{Frame, Stack, Unwinder};
use super::users::Nearby;
use super::variables::add_edges;
use super::words::Taken;
use crate::allocators::BlockId;
use crate::golang::{Goroutine, Status, function_name, rounding};
use crate::graph::RootId;
use crate::process::Address;
use crate::runtimes::mappings::Referrer;
use heapstats_format::facts::{RootRole, ThreadId};
use heapstats_format::{Edge, Root, Strength};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// How a goroutine waits, by a function that it has called to do so. The outermost such call says most.
const WAITS: [(&str, &str); 17] = [
    ("runtime.chansend", "blocked on a channel send"),
    ("runtime.chanrecv", "blocked on a channel receive"),
    ("runtime.selectgo", "blocked in a select"),
    ("runtime.block", "blocked in an empty select"),
    ("runtime.coroswitch", "waiting for an iterator"),
    ("time.Sleep", "asleep"),
    ("internal/poll.runtime_pollWait", "waiting for I/O"),
    ("sync.(*Mutex).Lock", "blocked on a mutex"),
    ("sync.(*Mutex).lockSlow", "blocked on a mutex"),
    ("internal/sync.(*Mutex).lockSlow", "blocked on a mutex"),
    ("sync.(*RWMutex).Lock", "blocked on a mutex"),
    ("sync.(*RWMutex).RLock", "blocked on a mutex"),
    ("sync.(*WaitGroup).Wait", "waiting for a WaitGroup"),
    ("sync.(*Cond).Wait", "waiting for a Cond"),
    ("runtime.cgocall", "in a call to C"),
    ("syscall.Syscall", "in a system call"),
    ("syscall.Syscall6", "in a system call"),
];

/// What the goroutines that have the same calls in progress are called.
#[derive(Default)]
struct Place<'w> {
    /// The function that names their root, and what that name ends in: `in main.poll, asleep`.
    symbol: &'w str,
    words: String,
    location: String,
    is_users: bool,
    /// The user's function that has started them, if they run none of the user's.
    starter: Option<String>,
    /// An address inside the `go` statement.
    start: Address,
}

/// The scan of all goroutines.
#[derive(Default)]
pub struct Scan<'w> {
    /// By the root's name.
    roots: FxHashMap<String, RootId>,
    /// By status, by the instruction of each frame, by the first function, and by the `go` statement.
    places: FxHashMap<(Status, Vec<Address>), Rc<Place<'w>>>,
    /// The path to each local variable: by its name, its function, and the function that names its root.
    paths: FxHashMap<[&'w str; 3], PathId>,
    /// The stacks that get their roots once the variables are known. A library's goroutine comes with its pointers.
    waiting: Vec<(Rc<Place<'w>>, BlockId, Vec<Taken>)>,
    pub nearby: Nearby,
}

impl<'w> Scan<'w> {
    /// Follows the pointers of all `goroutines`, and adds the roots of the main one.
    pub fn run(walk: &mut Walk<'w>, goroutines: &[Goroutine]) -> Self {
        let (mut unwinder, mut scan) = (Unwinder::default(), Self::default());
        let records = goroutines.iter().filter_map(|goroutine| walk.program.blocks.find(goroutine.record));
        walk.found.of_scheduler.extend(records);
        let type_id = walk.graph.type_id("goroutine stack");
        for goroutine in goroutines {
            let Some(block) = walk.program.blocks.find(goroutine.stack.start) else { continue };
            let mut stack = unwinder.read(walk, goroutine);
            let mut edges = own_records(walk, goroutine, &stack);
            let place = if goroutine.id == 1 { Rc::default() } else { scan.place(walk, goroutine, &stack.frames) };
            // Of several pointers to one object, the first has the best name.
            let (mut seen, mut taken) = scan.take_pointers(walk, goroutine, &mut stack, &place);
            taken.retain(|it| it.target.is_none_or(|to| !walk.found.of_scheduler.contains(&to) && seen.insert(to)));
            for &Taken { target, label, reference, .. } in &taken {
                // The calls of libraries only borrow what the program's own variables hold.
                let held = if goroutine.id == 1 { walk.graph.weakened(label, Strength::Raw) } else { label };
                match target {
                    Some(target) => edges.push(Edge { target: target.into(), label: held }),
                    None => walk.refer_to_mapping(Referrer::Block(block), label, reference),
                }
            }
            let label = walk.graph.label("", Strength::Stray);
            let targets = stack.stray.iter().filter_map(|&word| walk.follow(Reference::new(word, Holds::Untyped)));
            edges.extend(targets.map(|target| Edge { target: target.into(), label }));
            walk.found.stacks.insert(block, (type_id, edges));
            walk.found.of_scheduler.insert(block);
            if goroutine.id == 1 {
                let root = walk.graph.root("main goroutine".into(), "stack", "", main_thread(walk));
                walk.graph.set_root_role(root, RootRole::Region);
                walk.graph.add_root_edge(root, block, walk.found.internal);
            } else {
                let is_nobodys = !place.is_users && place.starter.is_none() && !place.symbol.starts_with("runtime.");
                scan.waiting.push((place, block, if is_nobodys { taken } else { Vec::new() }));
            }
        }
        scan
    }

    /// Adds the roots of all goroutines but the main one.
    pub fn finish(mut self, walk: &mut Walk<'w>) {
        for (place, block, taken) in self.waiting {
            let whose = match (&place.starter, self.nearby.variable_for(walk, &taken)) {
                (Some(starter), _) => format!(" from {starter}"),
                (None, Some(variable)) => format!(" for {}", walk.graph.root_name(variable)),
                (None, None) => String::new(),
            };
            let root = *self.roots.entry(format!("goroutines{whose}{}", place.words)).or_insert_with_key(|name| {
                let (name, location) = (name.clone(), place.location.clone());
                let root = walk.graph.add_root(Root { name, kind: "goroutines".into(), location, ..Root::default() });
                walk.graph.set_root_role(root, RootRole::Tasks);
                place.is_users.then(|| walk.graph.mark_users_root(root));
                root
            });
            walk.graph.add_root_edge(root, block, walk.found.internal);
            *walk.found.starts.entry((root, place.start)).or_default() += 1;
        }
    }
}

/// The edges from the stack of `goroutine` to its own record, and to those of its places in queues.
fn own_records(walk: &mut Walk, goroutine: &Goroutine, stack: &Stack) -> Vec<Edge> {
    let (go, blocks) = (walk.go, walk.program.blocks);
    let is_waiter = |&address: &Address| {
        let spare = blocks.find(address).and_then(|block| blocks.size(block).checked_sub(go.layout.waiter_size));
        spare.is_some_and(|it| it <= rounding(go.layout.waiter_size))
            && go.word(address, go.layout.waiter.goroutine) == goroutine.record
    };
    // The waiter of a semaphore is only in a variable of the runtime's function.
    let innermost = stack.frames.get(2).map_or(0, |frame| frame.top);
    let on_stack = stack.words.0.range(..innermost).map(|&address| go.word(address, 0));
    let is_on_semaphore = stack.frames.iter().take(3).any(|it| it.site.calls.iter().any(|call| is_semaphore(call.0)));
    let waiters = waiters(walk, goroutine).into_iter().chain(on_stack.filter(|_| is_on_semaphore).filter(is_waiter));
    let records = waiters.map(|it| (it, "runtime.sudog")).chain([(goroutine.record, "runtime.g")]);
    let edge = |(address, name)| {
        let holds = walk.types.named(name).map_or(Holds::Untyped, Holds::Pointer);
        let block = walk.follow(Reference::new(address, holds))?;
        walk.found.of_scheduler.insert(block);
        Some(Edge { target: block.into(), label: walk.found.internal })
    };
    Vec::from_iter(records).into_iter().filter_map(edge).collect()
}

fn is_semaphore(symbol: &str) -> bool {
    symbol == "runtime.semacquire1" || symbol.ends_with("notifyListWait")
}

/// The places of `goroutine` in the queues of channels.
fn waiters(walk: &Walk, goroutine: &Goroutine) -> Vec<Address> {
    let (go, mut seen) = (walk.go, FxHashSet::default());
    let first = go.word(goroutine.record, go.layout.goroutine.waiting);
    let list = std::iter::successors(Some(first), |&waiter| Some(go.word(waiter, go.layout.waiter.next)));
    list.take_while(|&waiter| waiter != 0 && seen.insert(waiter)).collect()
}

/// Whether the compiler has made the function `symbol`, only to call another.
fn is_wrapper(symbol: &str) -> bool {
    symbol.ends_with("-fm")
        || symbol.rsplit('.').next().is_some_and(|it| it.starts_with("gowrap") || it.starts_with("deferwrap"))
}

impl<'w> Scan<'w> {
    /// The place of `goroutine`, which has these `frames`.
    fn place(&mut self, walk: &mut Walk<'w>, goroutine: &Goroutine, frames: &[Frame<'w>]) -> Rc<Place<'w>> {
        let layout = &walk.go.layout.goroutine;
        let [start, creator] =
            [layout.start_pc, layout.creator_pc].map(|offset| walk.go.word(goroutine.record, offset));
        let key =
            (goroutine.status, frames.iter().map(|frame| frame.site.calls[0].1).chain([start, creator]).collect());
        if let Some(known) = self.places.get(&key) {
            return known.clone();
        }
        let calls = frames
            .iter()
            .flat_map(|frame| frame.site.calls.iter().map(|&(symbol, pc)| (symbol, pc, frame.site.function)));
        let mut calls = Vec::from_iter(calls.filter(|call| !is_wrapper(call.0)));
        // A goroutine may be caught where its stack cannot be unwound. Its record still has its first function.
        if calls.last().is_none_or(|call| call.0.starts_with("runtime.")) {
            calls.extend(walk.go.function_at(start).map(|function| (function.symbol(), start, function)));
        }
        // That is the user's innermost function, or else the one that the goroutine was started in.
        // One that runs is in another function at each moment, so there it is the user's outermost.
        let mut users = (0..calls.len()).filter(|&index| walk.go.build.is_users_symbol(calls[index].0));
        let is_waiting = matches!(goroutine.status, Status::Waiting | Status::InSystemCall);
        let users = if is_waiting { users.next() } else { users.next_back() };
        let (inner, named) = (&calls[..users.unwrap_or(calls.len())], users.map_or(calls.last(), |it| calls.get(it)));
        let wait = inner.iter().rev().find_map(|call| WAITS.iter().find(|(symbol, _)| *symbol == call.0));
        let state = match (goroutine.status, wait) {
            (Status::Waiting | Status::InSystemCall, Some((_, state))) => state,
            (Status::InSystemCall, None) => "in a system call",
            (Status::Waiting, None) => "waiting",
            _ => "running",
        };
        let symbol = named.map_or("", |call| call.0);
        let is_runtimes = symbol.starts_with("runtime.");
        let words = match symbol {
            "" => format!(", {state}"),
            _ if is_runtimes => " of the runtime".into(),
            _ => format!(" in {}, {state}", function_name(symbol)),
        };
        // The address is that of the instruction after the `go` statement's call.
        let starter = walk.go.function_at(creator).filter(|_| users.is_none() && !is_runtimes).and_then(|function| {
            let calls = function.calls(creator.wrapping_sub(1));
            let &(symbol, pc) = calls.iter().find(|call| walk.go.build.is_users_symbol(call.0))?;
            Some((function_name(symbol), function.location(pc)))
        });
        let (starter, started_at) = starter.unzip();
        let waits_at = || named.filter(|_| !is_runtimes).and_then(|&(_, pc, it)| it.location(pc));
        let location = started_at.flatten().or_else(waits_at).unwrap_or_default();
        let place =
            Place { symbol, words, location, is_users: users.is_some(), starter, start: creator.wrapping_sub(1) };
        self.places.entry(key).or_insert(Rc::new(place)).clone()
    }

    /// Takes all pointers on the `stack` of `goroutine`, the best named first.
    ///
    /// Returns the objects that have become held by roots of their own, and the other pointers.
    fn take_pointers(
        &mut self,
        walk: &mut Walk<'w>,
        goroutine: &Goroutine,
        Stack { frames, words, .. }: &mut Stack<'w>,
        place: &Place<'w>,
    ) -> (FxHashSet<BlockId>, Vec<Taken>) {
        // An argument is often the caller's variable too, and that is where it has been declared.
        let locals = frames.iter().rev().flat_map(|frame| frame.site.locals.iter().map(move |local| (frame, local)));
        let (users, others): (Vec<_>, Vec<_>) = locals.partition(|(_, local)| is_users(walk, local));
        let mut variables = Vec::new();
        for (frame, local) in users.into_iter().chain(others) {
            let locate = |offset: u64| {
                let piece = local.pieces.iter().find(|piece| offset.wrapping_sub(piece.offset) < piece.size)?;
                frame.top.wrapping_add_signed(piece.from_top).checked_add(offset - piece.offset)
            };
            let is_root = goroutine.id == 1 && is_users(walk, local);
            let path = if is_root { PathId::default() } else { self.path(walk, local, place) };
            let ty = walk.types.of_entry(local.type_die);
            let plan = walk.plan(ty, path);
            variables.push((local, is_root.then(|| (ty, declaration(frame, local))), words.take(walk, plan, &locate)));
        }
        let (mut held_by_roots, mut rest) = (FxHashSet::default(), Vec::new());
        let mut sent = None;
        for (local, as_root, mut taken) in variables {
            if !is_users(walk, local) && sent.is_none() {
                sent = Some(take_sent_values(walk, goroutine, words));
            }
            words.take_behind(walk, &mut taken);
            let Some((ty, location)) = as_root else {
                rest.extend(sent.iter_mut().flat_map(std::mem::take).chain(taken));
                continue;
            };
            taken.retain(|it| it.target.is_none_or(|target| !held_by_roots.contains(&target)));
            held_by_roots.extend(taken.iter().filter_map(|it| it.target));
            let name = format!("{} in {}", local.name.trim_start_matches('&'), function_name(local.function));
            let root = walk.graph.root(name, "local", &location, main_thread(walk));
            walk.graph.set_root_type(root, walk.types.get(ty).name.clone());
            walk.graph.mark_users_root(root);
            self.nearby.add(walk, root, &taken);
            add_edges(walk, root, &taken);
        }
        rest.extend(sent.unwrap_or_else(|| take_sent_values(walk, goroutine, words)));
        rest.extend(words.take_untyped(walk, 0..Address::MAX));
        (held_by_roots, rest)
    }

    /// The path from the stack of a goroutine at `place` to its variable `local`.
    fn path(&mut self, walk: &mut Walk, local: &Local<'w>, place: &Place<'w>) -> PathId {
        *self.paths.entry([local.name, local.function, place.symbol]).or_insert_with(|| {
            let (name, function) = (local.name.trim_start_matches('&'), function_name(local.function));
            let name = if local.function == place.symbol { name.into() } else { format!("{name} in {function}") };
            let declarer = is_users(walk, local).then_some(&*function);
            walk.found.plans.path(Path::default().field(&name, declarer))
        })
    }
}

/// The `file:line` that declares `local`, which is in `frame`. It is empty if that is unknown.
fn declaration(frame: &Frame, local: &Local) -> String {
    let call = frame.site.calls.iter().find(|call| call.0 == local.function).filter(|_| local.line > 0);
    let place = call.and_then(|&(_, pc)| frame.site.function.source_line(pc));
    place.map(|(file, _)| format!("{file}:{}", local.line)).unwrap_or_default()
}

/// Whether the user's source has the name of `local`. Those that the compiler makes up start with `~` or a dot.
fn is_users(walk: &Walk, local: &Local) -> bool {
    !local.name.starts_with(['~', '.']) && walk.go.build.is_users_symbol(local.function)
}

/// The thread that the main goroutine is said to be on, whichever runs it.
fn main_thread(walk: &Walk) -> Option<ThreadId> {
    walk.program.stacks.first().map(|stack| stack.id)
}

/// Takes the values that `goroutine` waits to send. They are copies on its stack, of which only the channel has the type.
fn take_sent_values(walk: &mut Walk, goroutine: &Goroutine, words: &mut super::words::Words) -> Vec<Taken> {
    let (go, mut taken) = (walk.go, Vec::new());
    for waiter in waiters(walk, goroutine) {
        let (value, channel) = (go.word(waiter, go.layout.waiter.value), go.word(waiter, go.layout.waiter.channel));
        if goroutine.stack.contains(&value) && channel != 0 {
            let ty = walk.types.of_descriptor(go.word(channel, go.layout.channel.element));
            let path = walk.found.plans.elements(PathId::default(), "[being sent]");
            let plan = walk.plan(ty, path);
            taken.extend(words.take(walk, plan, &|offset| value.checked_add(offset)));
        }
    }
    taken
}
