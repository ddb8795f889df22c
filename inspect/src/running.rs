//! Reads the call stacks of a program that is running, from samples of its threads.

use crate::process::{Address, CallStack, Memory, Modules, Process, Ranges, Registers, Snapshot, unwind};
use crate::runtimes::Interpreter;

/// The most calls of each kind that a stack keeps.
const MOST_CALLS: usize = 64;

/// The code of a running program, which is all that it takes to read its stacks.
pub struct StackReader {
    process: Process,
    interpreter: Option<Interpreter>,
}

impl StackReader {
    /// The reader for a program whose modules are in `snapshot`. `read` gives a word of its memory, or 0.
    pub fn new(snapshot: Snapshot, read: impl Fn(Address) -> u64) -> Self {
        let modules = Modules::find(&snapshot);
        let process = Process::with_modules(snapshot, modules);
        Self { interpreter: Interpreter::among_modules(&process, read).ok(), process }
    }

    /// Whether the program has an interpreter, whose calls can be read only while their thread stands still.
    pub fn has_interpreter(&self) -> bool {
        self.interpreter.is_some()
    }

    /// The calls of machine code in a thread that had these `registers`, and those `bytes` from its stack pointer on.
    pub fn native_calls(&self, registers: &Registers, bytes: &[u8]) -> CallStack {
        let copy = Memory::new(vec![(registers.stack_pointer, bytes.to_vec().into())], Ranges::default());
        let frames = unwind::frames_in_copy(&self.process, registers, &copy);
        // Without tables, a register that is no frame pointer leads to any number.
        let calls = frames.iter().map(|frame| frame.pc);
        let calls = calls.take_while(|&pc| self.process.mapping_at(pc).is_some_and(|mapping| mapping.executable));
        CallStack { native: calls.take(MOST_CALLS).collect(), interpreted: Vec::new() }
    }

    /// Puts the interpreter's calls in the stopped thread that has `thread_pointer` in the place of its own code in `stack`.
    pub fn add_interpreted_calls(&self, stack: &mut CallStack, thread_pointer: Address, read: &dyn Fn(Address) -> u64) {
        let Some(interpreter) = &self.interpreter else { return };
        let descriptor = (self.process.abi().thread_descriptor)(thread_pointer);
        stack.interpreted = interpreter.calls(descriptor, read).take(MOST_CALLS).collect();
        let own = stack.native.iter().position(|&pc| self.process.modules.id_at(pc) == Some(interpreter.home));
        own.filter(|_| !stack.interpreted.is_empty()).inspect(|&first| stack.native.truncate(first));
    }
}
