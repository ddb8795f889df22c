//! The whole stack of each thread that lives or has ended, and the function that the thread was started with.

use super::Stack;
use crate::allocators::Blocks;
use crate::process::thread_list::{self, Descriptor};
use crate::process::{Address, Module, Process, demangle};
use heapstats_notation::libraries::{self, Tier};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// How far the flags of a descriptor are from its links, in a glibc that does not tell debuggers.
const FLAGS_AFTER_LINKS: u64 = 72;
/// The flag that glibc sets when it takes a stack back, once its thread is joined or has ended detached.
const TERMINATED: u64 = 1 << 5;
/// A thread's own function is among so many of its outermost calls.
const MOST_FIRST_CALLS: usize = 24;
/// How the names start of the functions, beside the standard library's, that a thread's own function is run through.
const TRAMPOLINES: [&str; 5] = ["boost::", "execute_native_thread_routine", "start_thread", "clone", "__"];

/// Why a stack is there.
#[derive(Clone, PartialEq)]
pub enum ThreadState {
    /// The thread of this name runs on it.
    Live(String),
    /// Its thread has ended, and waits to be joined.
    Unjoined,
    /// libc keeps it for a later thread.
    Cached,
}

/// The stack of one thread.
#[derive(Clone)]
pub struct ThreadStack {
    pub state: ThreadState,
    /// The function that the thread was started with, as far as symbols tell. It is empty if that is unknown.
    pub function: String,
    /// If a trampoline started it, its calls down to that function, outermost first. The real one may be inlined there.
    pub first_calls: Vec<Address>,
}

/// Finds the stacks and their addresses, in order of address. A stack that is one of the `blocks` is left out.
pub fn find(process: &Process, blocks: &Blocks, stacks: &[Stack]) -> Vec<(Range<Address>, ThreadStack)> {
    if process.mappings.is_empty() {
        return Vec::new();
    }
    let mut reader = Reader::new(process);
    let listed = thread_list::listed(process, &process.modules);
    let mut unmatched: FxHashMap<_, _> =
        listed.iter().map(|descriptor| (descriptor.thread_pointer, descriptor)).collect();
    let mut found = Vec::new();
    for stack in stacks.iter().filter(|stack| !stack.live.is_empty()) {
        let descriptor = unmatched.remove(&stack.registers.thread_pointer).filter(|_| !stack.thread.is_main());
        let range = descriptor.and_then(|descriptor| reader.extent(descriptor));
        let routine = descriptor.and_then(|descriptor| reader.start_routine(descriptor));
        let mut first_calls = Vec::new();
        let function = match routine.and_then(|routine| reader.own_function(routine)) {
            _ if stack.thread.is_main() => Some("main".into()),
            Some(name) => Some(name),
            None => stack.frames.iter().rev().take(MOST_FIRST_CALLS).find_map(|frame| {
                first_calls.push(frame.pc);
                reader.own_function(frame.pc)
            }),
        };
        let function = function.unwrap_or_default();
        let state = ThreadState::Live(stack.thread.name.clone());
        found.push((range.unwrap_or(stack.dead.start..stack.live.end), ThreadStack { state, function, first_calls }));
    }
    for descriptor in unmatched.into_values() {
        let Some(range) = reader.extent(descriptor) else { continue };
        let state = reader.state(descriptor);
        let routine = reader.start_routine(descriptor).filter(|_| state != ThreadState::Cached);
        let function = routine.and_then(|routine| reader.own_function(routine)).unwrap_or_default();
        found.push((range, ThreadStack { state, function, first_calls: Vec::new() }));
    }
    found.retain(|(range, _)| blocks.find(range.end - 1).is_none() && blocks.find(range.start).is_none());
    found.sort_unstable_by_key(|(range, _)| range.end);
    found
}

/// Reads glibc's descriptors of threads.
struct Reader<'a> {
    process: &'a Process,
    flags_offset: u64,
    routine_offset: Option<u64>,
    /// The name of the program's own function at each address that has been asked for, if it is one.
    names: FxHashMap<Address, Option<String>>,
}

impl<'a> Reader<'a> {
    fn new(process: &'a Process) -> Self {
        // glibc describes a field to debuggers by three numbers of 32 bits, of which the last is its offset.
        let offset = |field: &str| {
            let homes = |module: &Module| {
                module.is_glibc() || module.is_program && !process.modules.iter().any(Module::is_libc)
            };
            let description = process.modules.lookup(homes, &format!("_thread_db_pthread_{field}"))?;
            Some(process.memory.word(description.wrapping_add(4))? >> 32)
        };
        let flags_offset = offset("cancelhandling").unwrap_or(process.abi().thread_list_offset + FLAGS_AFTER_LINKS);
        Self { process, flags_offset, routine_offset: offset("start_routine"), names: FxHashMap::default() }
    }

    /// The stack that `descriptor` is at the top of. Its start and its size are two neighbouring fields.
    fn extent(&self, descriptor: &Descriptor) -> Option<Range<Address>> {
        let fields = (self.process.abi().thread_descriptor)(descriptor.thread_pointer);
        let near_top = descriptor.start + 1..=fields.end.saturating_add(2 * self.process.page_size);
        fields.step_by(8).find_map(|field| {
            let start = Some(self.process.word(field)).filter(|start| (1..descriptor.start).contains(start))?;
            let size = Some(self.process.word(field + 8)).filter(|size| (16 << 10..1 << 40).contains(size))?;
            near_top.contains(&(start + size)).then_some(start..start + size)
        })
    }

    fn start_routine(&self, descriptor: &Descriptor) -> Option<Address> {
        self.process.memory.word(descriptor.start + self.routine_offset?)
    }

    fn state(&self, descriptor: &Descriptor) -> ThreadState {
        let process = self.process;
        // A fork moves the other threads' stacks to the cache without a flag. Of the loader's three lists that is the last.
        let after_head = descriptor.list + 16;
        let is_last_list = process.word(process.word(after_head).wrapping_add(8)) != after_head;
        let is_in_cache =
            is_last_list && process.modules.at(descriptor.list).is_some_and(|home| home.name.starts_with("ld-"));
        let is_terminated = process.word(descriptor.start + self.flags_offset) & TERMINATED != 0;
        match descriptor.tid {
            1.. => ThreadState::Live(descriptor.tid.to_string()),
            0 if !is_in_cache && !is_terminated => ThreadState::Unjoined,
            _ => ThreadState::Cached,
        }
    }

    /// Like [`own_function`], with each address looked up once.
    fn own_function(&mut self, address: Address) -> Option<String> {
        self.names.entry(address).or_insert_with(|| own_function(self.process, address)).clone()
    }
}

/// The name of the function at `address`, unless it only starts another one. Without a symbol, its module stands for it.
fn own_function(process: &Process, address: Address) -> Option<String> {
    let is_runtime = |module: &Module| {
        module.is_glibc() || ["libstdc++.", "libc++."].iter().any(|name| module.name.starts_with(name))
    };
    let module = process.modules.at(address).filter(|module| !is_runtime(module))?;
    let Some(symbol) = module.symbol_at(address) else {
        return Some(format!("{}+{:#x}", module.name, address.wrapping_sub(module.bias)));
    };
    let name = demangle(symbol.name);
    let is_trampoline = libraries::of_name(name.trim_start_matches('<')) == Some(Tier::Standard)
        || TRAMPOLINES.iter().any(|start| name.starts_with(start));
    if is_trampoline { callable_of(&name).map(String::from) } else { Some(name) }
}

/// The lambda or class that an instance of `std::thread`'s trampoline is for, and probably has inlined.
fn callable_of(trampoline: &str) -> Option<&str> {
    let (_, arguments) = trampoline.split_once("std::thread::_Invoker<std::tuple<")?;
    let mut depth = 0;
    let ends_first = |letter: char| {
        depth += i32::from("<({".contains(letter)) - i32::from(">)}".contains(letter));
        depth < 0 || depth == 0 && letter == ','
    };
    // A pointer to a function names nothing, and the function has a frame of its own.
    Some(arguments[..arguments.find(ends_first)?].trim()).filter(|callable| !callable.contains("*)"))
}

#[test]
fn a_trampoline_gives_away_its_lambda() {
    let callable = |arguments: &str| {
        let name = format!("std::thread::_State_impl<std::thread::_Invoker<std::tuple<{arguments}> > >::_M_run");
        callable_of(&name).map(String::from)
    };
    assert_eq!(callable("serve(int, int)::{lambda()#1}, int").unwrap(), "serve(int, int)::{lambda()#1}");
    assert_eq!(callable("Worker<int, 2> ").unwrap(), "Worker<int, 2>");
    assert_eq!([callable("void (*)(int), int"), callable("void (Pool::*)(), Pool*")], [None, None]);
}
