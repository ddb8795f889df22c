//! CPython's objects, read from outside: nothing runs in the interpreter.
//!
//! `interpreter` finds the version, and with it the `layout` by which the `reader` reads. The `census` tells which blocks
//! are objects, and of what `classes`. Then come their `references` and `parts`, and the roots: the variables of `modules` and
//! `threads`, with their lines in the `sources`, and the interpreter's own `tables`.
//! `counts` checks all that against the reference counts, `hidden` searches for what those leave unexplained,
//! and `changes` finds the containers that were being rebuilt. `objects` is what goes into the graph, with only the
//! names that are in the `vocabulary`, and with their `contents` on request.
//! `lists` also walks a running process, and `calls` names the frames that it has found there.

mod authors;
mod calls;
mod census;
mod changes;
mod classes;
mod contents;
mod counts;
mod dictionaries;
mod hidden;
mod interpreter;
mod layout;
mod lists;
mod modules;
mod objects;
mod parts;
mod reader;
mod references;
mod sizes;
mod sources;
mod tables;
mod threads;
mod vocabulary;

pub use changes::on_stacks as containers_in_change;
pub use interpreter::Interpreter;

use super::{Absent, Objects, Runtime, Tracing};
use census::Census;
use heapstats_format::Strength;
use heapstats_format::facts::{ForeignHeap, Language, Note};
use interpreter::Missing;
use modules::Modules;
use objects::PythonObjects;
use references::{Context, Owners, References};
use threads::Threads;
use vocabulary::Vocabulary;

/// CPython, as a runtime.
pub struct Python;

impl Runtime for Python {
    fn name(&self) -> &'static str {
        "Python"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let (program, first_root) = (tracing.program, tracing.graph.next_root());
        let interpreter = match Interpreter::find(program) {
            Ok(interpreter) => interpreter,
            Err(Missing::NotStarted) => return Err("no interpreter has been started"),
            Err(Missing::Unknown(version)) => {
                tracing.graph.note(Note::UnknownPython { version });
                return Err("its version is not known");
            }
        };
        let reader = interpreter.reader(program.memory);
        let mut census = Census::take(program, reader);
        let modules = Modules::find(reader, &census);
        if modules.is_empty() {
            return Err("no block is the module sys");
        }
        census.classes.iter_mut().for_each(|class| class.is_users = modules.is_users(&class.module));
        let scripts = reader.lists().outermost_code(interpreter.runtime);
        let vocabulary = &Vocabulary::new(program, reader, &census, &modules, scripts);
        let owners = Owners::find(program, reader, &census);
        let context = Context { program, reader, census: &census, modules: &modules, vocabulary, owners: &owners };
        let mut references = References::find(&context);
        let mut lines = sources::Lines::new(program);
        let fixed = modules.add_roots(reader, &census, vocabulary, &mut lines, tracing.graph);
        let threads =
            Threads::find(&context, &interpreter, lines, &mut references, tracing.graph, &mut tracing.claimed);
        tracing.named_calls = calls::name(&context);
        let owners = program.keeps_values.then_some(owners);

        let (facts, home) = (&mut tracing.graph.facts, interpreter.home);
        facts.notes.extend(changes::held(&census, &references, threads.references.iter().map(|&(_, it)| it)));
        facts.foreign_heaps.retain(|heap| *heap != ForeignHeap::Python);
        facts.languages.push(Language::Python);
        let objects = PythonObjects::new(tracing, interpreter, census, references, &fixed, threads, owners);
        let modules = program.modules.with_ids();
        let modules =
            modules.filter(|(id, module)| *id == home || module.path.iter().any(|folder| folder == "lib-dynload"));
        // A program that embeds the interpreter has types of its own too.
        let modules = modules.filter(|(_, module)| !module.is_program || module.name.starts_with("python"));
        let vague_labels = [Strength::Owning, Strength::Raw, Strength::Guessed].map(|it| tracing.graph.label("", it));
        tracing.managed.add_blocks(program.blocks.ids().map(|block| objects.custody(block)));
        tracing.managed.add_modules(modules.map(|(id, _)| id));
        tracing.managed.add_roots(first_root..tracing.graph.next_root());
        tracing.managed.add_extensions(objects.extensions(), &vague_labels);
        Ok(Box::new(objects))
    }
}
