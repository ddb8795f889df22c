//! The calls on a goroutine's stack, and which of its words are live pointers.

use super::super::debug_info::Local;
use super::super::walk::Walk;
use super::words::Words;
use crate::golang::{Bitmap, Function, Goroutine, StackObject, Status, WORD};
use crate::process::{Address, Registers};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

/// The DWARF number of 64-bit Arm's link register.
const LINK_REGISTER: usize = 30;
/// The calls that a signal makes a function seem to have made, at any instruction.
const INJECTED: [&str; 3] = ["runtime.asyncPreempt", "runtime.sigpanic", "runtime.debugCallV2"];

/// What is known of one instruction at which calls are in progress.
pub struct Site<'w> {
    pub function: Function<'w>,
    /// The symbol and an instruction of each call, innermost first. All but the last have been inlined.
    pub calls: Vec<(&'w str, Address)>,
    pub locals: Vec<Local<'w>>,
    frame_size: u64,
    live: [Bitmap<'w>; 2],
    objects: Vec<StackObject<'w>>,
}

/// One call in progress.
pub struct Frame<'w> {
    pub site: Rc<Site<'w>>,
    /// Where the caller's part of the stack starts.
    pub top: Address,
}

/// What is on one goroutine's stack.
#[derive(Default)]
pub struct Stack<'w> {
    /// Innermost first.
    pub frames: Vec<Frame<'w>>,
    /// The pointers that the collector knows to be live, and those in frames of which it has no map.
    pub words: Words,
    /// The values of the words and registers that may be pointers, and may be stale.
    pub stray: Vec<u64>,
}

/// Where to start reading a stack.
struct Start {
    pc: Address,
    stack_pointer: Address,
    link_register: Address,
    /// Whether the innermost function has been stopped at just any instruction, and not in a call.
    is_interrupted: bool,
}

/// Reads stacks. Many goroutines wait at the same few places, so it keeps what it has learnt of each.
#[derive(Default)]
pub struct Unwinder<'w> {
    sites: FxHashMap<Address, Option<Rc<Site<'w>>>>,
}

impl<'w> Unwinder<'w> {
    fn site(&mut self, walk: &Walk<'w>, pc: Address) -> Option<Rc<Site<'w>>> {
        let read = || {
            let function = walk.go.function_at(pc)?;
            Some(Rc::new(Site {
                function,
                calls: function.calls(pc),
                locals: walk.types.info.map(|info| info.locals(function.entry, pc)).unwrap_or_default(),
                frame_size: function.frame_size(pc)?,
                live: function.live_pointers(pc),
                objects: function.stack_objects(),
            }))
        };
        self.sites.entry(pc).or_insert_with(read).clone()
    }

    /// Reads the stack of `goroutine`.
    pub fn read(&mut self, walk: &Walk<'w>, goroutine: &Goroutine) -> Stack<'w> {
        let (go, layout, mut stack) = (walk.go, &walk.go.layout, Stack::default());
        let start = start(walk, goroutine, &mut stack.stray);
        let (objects, unread) = match start {
            Some(start) => self.unwind(walk, goroutine, start, &mut stack),
            None => (BTreeMap::new(), goroutine.stack.clone()),
        };
        go.memory.for_each_word(unread, |_, word| stack.stray.push(word));

        // The records of deferred calls and panics are on the stack, and only the goroutine's own record leads to them.
        let mut pointers =
            Vec::from([layout.goroutine.closure, layout.goroutine.panic].map(|it| go.word(goroutine.record, it)));
        let mut deferred = go.word(goroutine.record, layout.goroutine.deferred);
        for _ in 0..(goroutine.stack.end - goroutine.stack.start) / WORD {
            if deferred == 0 {
                break;
            }
            if goroutine.stack.contains(&deferred) {
                stack.words.0.extend([layout.defer.function, layout.defer.next].map(|offset| deferred + offset));
            }
            pointers.push(go.word(deferred, layout.defer.function));
            deferred = go.word(deferred, layout.defer.next);
        }
        pointers.extend(stack.words.0.iter().map(|&address| go.word(address, 0)).chain(stack.stray.iter().copied()));
        add_live_objects(walk, objects, pointers, &mut stack.words);
        stack.words.0.retain(|&address| go.word(address, 0) != 0);
        stack
    }

    /// Adds the frames and their live words to `stack`. Returns its objects by address, and the part that is left unread.
    fn unwind(
        &mut self,
        walk: &Walk<'w>,
        goroutine: &Goroutine,
        Start { mut pc, mut stack_pointer, mut link_register, mut is_interrupted }: Start,
        stack: &mut Stack<'w>,
    ) -> (BTreeMap<Address, StackObject<'w>>, Range<Address>) {
        let (go, has_link_register) = (walk.go, walk.program.process.abi().has_link_register);
        let mut objects = BTreeMap::new();
        loop {
            // A return address belongs to the instruction after the call. A new goroutine has made none yet.
            let is_exact = is_interrupted
                || go.function_at(pc).filter(|_| stack.frames.is_empty()).is_some_and(|it| it.entry == pc);
            let Some(site) = self.site(walk, if is_exact { pc } else { pc.wrapping_sub(1) }) else { break };
            if site.function.is_outermost() {
                return (objects, 0..0);
            }
            let bottom_of_caller = stack_pointer + site.frame_size;
            let top = bottom_of_caller + if has_link_register { 0 } else { WORD };
            if top > goroutine.stack.end || top == stack_pointer && link_register == 0 {
                break;
            }
            // A frame that is not empty ends with its caller's frame pointer.
            let end_of_locals = bottom_of_caller - WORD.min(site.frame_size);
            let arguments = top + if has_link_register { WORD } else { 0 };
            let is_injected = INJECTED.contains(&site.function.symbol());
            let argument_bytes = site.function.argument_bytes();
            if is_interrupted || is_injected || argument_bytes.is_none() || goroutine.status == Status::Moving {
                // Of the arguments of a function that `reflect` has made, only the caller's frame tells the extent.
                let end = (arguments + argument_bytes.unwrap_or(64 * WORD)).min(goroutine.stack.end);
                go.memory.for_each_word(stack_pointer..end, |_, word| stack.stray.push(word));
            } else {
                let [locals, parameters] = site.live;
                stack.words.0.extend(locals.addresses(end_of_locals.wrapping_sub(locals.words * WORD)));
                stack.words.0.extend(parameters.addresses(arguments));
            }
            for &object in &site.objects {
                let address =
                    if object.offset < 0 { end_of_locals } else { arguments }.wrapping_add_signed(object.offset);
                objects.extend((stack_pointer..goroutine.stack.end).contains(&address).then_some((address, object)));
            }
            pc = match has_link_register {
                true if site.frame_size == 0 => link_register,
                true => go.word(stack_pointer, 0),
                false => go.word(bottom_of_caller, 0),
            };
            (stack_pointer, link_register, is_interrupted) = (top, 0, is_injected);
            if has_link_register && is_injected {
                (link_register, stack_pointer) = (go.word(top, 0), top + 2 * WORD);
            }
            stack.frames.push(Frame { site, top });
        }
        (objects, stack_pointer..goroutine.stack.end)
    }
}

/// Where `goroutine` is, if that is known. If it runs, the registers of its thread are added to the `stray` words.
fn start(walk: &Walk, goroutine: &Goroutine, stray: &mut Vec<u64>) -> Option<Start> {
    let (go, layout) = (walk.go, &walk.go.layout.goroutine);
    let field = |offset| go.word(goroutine.record, offset);
    let at = |pc, stack_pointer, link_register, is_interrupted| {
        goroutine.stack.contains(&stack_pointer).then_some(Start { pc, stack_pointer, link_register, is_interrupted })
    };
    if field(layout.syscall_stack_pointer) != 0 {
        return at(field(layout.syscall_pc), field(layout.syscall_stack_pointer), 0, false);
    }
    let is_running = matches!(goroutine.status, Status::Running | Status::Moving);
    if let Some(registers) = is_running.then(|| registers_of(walk, field(layout.thread))).flatten() {
        stray.extend(registers.general.iter().flatten().chain(registers.vector.iter().flatten()));
        let link_register = registers.general[LINK_REGISTER].unwrap_or(0);
        if let Some(start) = at(registers.pc, registers.stack_pointer, link_register, true) {
            return Some(start);
        }
        // During a signal, the goroutine's registers are on the handler's stack.
        let handler = go.word(field(layout.thread), go.layout.thread.signal_goroutine);
        let [start, end] = [layout.stack_start, layout.stack_end].map(|offset| go.word(handler, offset));
        if (start..end).contains(&registers.stack_pointer) && end - start <= 1 << 20 {
            go.memory.for_each_word(registers.stack_pointer..end, |_, word| stray.push(word));
        }
    }
    // A goroutine that runs has its place in its record only while its thread is on the scheduler's stack.
    at(field(layout.pc), field(layout.stack_pointer), field(layout.link_register), false)
}

/// The registers of the thread whose `m` is at `thread`.
fn registers_of(walk: &Walk, thread: Address) -> Option<Registers> {
    // In a container the runtime has other ids for threads than the snapshot, so their stacks tell which is which.
    let (go, threads) = (walk.go, &walk.program.process.threads);
    let layout = &go.layout.goroutine;
    let goroutines =
        [go.layout.thread.goroutine, go.layout.thread.scheduler_goroutine, go.layout.thread.signal_goroutine];
    let stacks = goroutines
        .map(|offset| go.word(thread, offset))
        .map(|it| go.word(it, layout.stack_start)..go.word(it, layout.stack_end));
    threads.iter().filter_map(|it| it.registers).find(|it| stacks.iter().any(|stack| stack.contains(&it.stack_pointer)))
}

/// Adds to `words` the pointers of the `objects` that one of the `pointers` leads to, directly or through others.
fn add_live_objects(
    walk: &Walk,
    mut objects: BTreeMap<Address, StackObject>,
    mut pointers: Vec<u64>,
    words: &mut Words,
) {
    while let Some(pointer) = pointers.pop() {
        let around = objects.range(..=pointer).next_back().filter(|&(start, object)| pointer - start < object.size);
        if let Some((&start, &object)) = around {
            objects.remove(&start);
            words.0.extend(object.pointers.addresses(start));
            pointers.extend(object.pointers.addresses(start).map(|address| walk.go.word(address, 0)));
        }
    }
}
