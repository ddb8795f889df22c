//! The threads of all interpreters. Each local variable of a call in progress is a root.

use super::interpreter::Interpreter;
use super::references::{Context, Counted, Frame, Function, Reference, References, Step, Walker};
use super::sources::Lines;
use super::tables::{self, Table};
use crate::graph::{GraphBuilder, RootId};
use crate::process::{Address, Ranges};
use crate::program::Stack;
use heapstats_format::Strength;
use heapstats_format::facts::RootRole;

/// What the threads hold.
#[derive(Default)]
pub struct Threads {
    /// The references from roots. Whether an uncertain one stands depends on the counts of all.
    pub references: Vec<(RootId, Reference)>,
    /// The frames in use that are objects, as in 3.10. Their variables are roots, and they do not own them.
    pub frame_objects: Vec<Address>,
}

/// Adds the roots of threads one reference at a time.
struct Scan<'a, 'g> {
    context: &'a Context<'a>,
    walker: Walker<'a>,
    graph: &'g mut GraphBuilder,
    lines: Lines<'a>,
    /// The root of each reference that the walker has found.
    roots: Vec<RootId>,
    frame_objects: Vec<Address>,
}

impl Threads {
    /// Reads the threads of `interpreter`, and claims the memory of their frames. Its own tables become roots too.
    pub fn find<'a>(
        context: &'a Context<'a>,
        interpreter: &Interpreter,
        lines: Lines<'a>,
        references: &mut References,
        graph: &mut GraphBuilder,
        claimed: &mut Ranges,
    ) -> Self {
        let (reader, layout, lists) = (context.reader, context.reader.layout, context.reader.lists());
        let mut scan =
            Scan { context, walker: Walker::new(context), graph, lines, roots: Vec::new(), frame_objects: Vec::new() };
        for Table { name, step, object, is_cache } in
            tables::all(context, interpreter, lists.interpreters(interpreter.runtime))
        {
            let root = scan.graph.root(name.into(), "global", "", None);
            is_cache.then(|| scan.graph.set_root_role(root, RootRole::Runtime));
            let strength = if is_cache { Strength::Borrowed } else { Strength::Owning };
            scan.take(root, Step::element(step).counted(Counted::Likely).holding(strength), object);
        }
        for thread in lists.states(interpreter.runtime) {
            scan.thread(thread);
            // A chunk of frames starts with the address of the one before it, and its own size.
            let newest = if layout.thread_chunk == 0 { 0 } else { reader.word(thread, layout.thread_chunk) };
            lists.chain(newest, 0).for_each(|it| claimed.insert(it..it.saturating_add(reader.word(it, 8))));
        }
        let references = scan.roots.into_iter().zip(references.adopt(scan.walker.found)).collect();
        Self { references, frame_objects: scan.frame_objects }
    }
}

impl Scan<'_, '_> {
    /// Adds the roots of the thread whose `PyThreadState` is at `state`.
    fn thread(&mut self, state: Address) {
        let Context { program, reader, .. } = self.context;
        let (layout, id) = (reader.layout, reader.word(state, reader.layout.thread_id));
        let descriptor = |stack: &Stack| (program.process.abi().thread_descriptor)(stack.registers.thread_pointer);
        let stack = program.stacks.iter().find(|stack| descriptor(stack).contains(&id));
        let root = self.root("Python's state", "thread-local", "", stack);
        for word in reader.words(state, layout.thread_size / 8) {
            self.refer(root, (word, Counted::Likely), Strength::Borrowed);
        }
        for address in reader.lists().frames(state) {
            let frame = self.walker.frame(address, true);
            self.frame(address, frame, stack);
        }
    }

    fn frame(&mut self, address: Address, frame: Frame, stack: Option<&Stack>) {
        let (function, is_object) = (&frame.function, self.context.reader.layout.minor == 10);
        let call = self.root(&format!("call of {}", function.name), "stack", "", stack);
        // A generator has its variables whether it runs or waits, so that two dumps agree on what holds them.
        if let Some(generator) = self.walker.generator_of(address) {
            return self.refer(call, (generator, Counted::No), Strength::Borrowed);
        }
        if is_object {
            self.frame_objects.push(address);
            self.refer(call, (address, Counted::Likely), Strength::Raw);
        }
        // A frame that is an object has counted its references already.
        let once = |(value, counted)| (value, if is_object && counted == Counted::Yes { Counted::No } else { counted });
        // A variable only borrows what a module has too, and a library's only what the user's code has.
        let strength = if function.is_users { Strength::Raw } else { Strength::Borrowed };
        for (variable, value) in function.variables.iter().zip(frame.variables) {
            let Some(object) = self.context.census.object_at(value.0) else { continue };
            let Some(name) = &variable.name else {
                self.refer(call, once(value), strength);
                continue;
            };
            let Function { file, line, .. } = &**function;
            let location = (function.is_users && !file.is_empty()).then(|| self.lines.of_local(file, *line, name));
            let root =
                self.root(&format!("{name} in {}", function.name), "stack", &location.unwrap_or_default(), stack);
            self.graph.set_root_type(root, self.context.census.class(object.class).name.clone());
            if function.is_users {
                self.graph.mark_users_root(root);
            }
            self.refer(root, once(value), strength);
        }
        // Even one that may be stale outranks a native guess, such as a free list's pointer to what it has given out.
        frame.temporaries.into_iter().for_each(|value| self.refer(call, value, Strength::Borrowed));
        frame.machinery.into_iter().for_each(|object| self.refer(call, (object, Counted::Likely), Strength::Borrowed));
    }

    /// The root with this `name`, `kind` and `location` of the thread that has `stack`. A state may outlive its thread.
    fn root(&mut self, name: &str, kind: &str, location: &str, stack: Option<&Stack>) -> RootId {
        let name = stack.map_or_else(|| name.into(), |stack| stack.root_name(name));
        self.graph.root(name, kind, location, stack.map(|stack| stack.id))
    }

    fn refer(&mut self, root: RootId, (value, counted): (Address, Counted), strength: Strength) {
        self.take(root, Step::element("").counted(counted).holding(strength), value);
    }

    fn take(&mut self, root: RootId, step: Step, value: Address) {
        let step = self.walker.step(step);
        self.walker.refer(step, value);
        self.roots.resize(self.walker.count(), root);
    }
}
