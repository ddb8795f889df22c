//! CPython's objects, read from outside: nothing runs in the interpreter.
//!
//! `interpreter` finds the version, and with it the `layout` by which the `reader` reads. The `census` tells which blocks
//! are objects, and of what `classes`. Then come their `references`, and the roots: the variables of `modules` and
//! `threads`. `counts` checks all that against the reference counts, and `objects` is what goes into the graph.

mod authors;
mod census;
mod classes;
mod counts;
mod dictionaries;
mod interpreter;
mod layout;
mod modules;
mod objects;
mod reader;
mod references;
mod sizes;
mod threads;

use super::{Absent, Managed, Objects, Runtime, Tracing};
use authors::Vocabulary;
use census::Census;
use heapstats_format::Strength;
use heapstats_format::facts::{ForeignHeap, Language, Note};
use interpreter::{Interpreter, Missing};
use modules::Modules;
use objects::PythonObjects;
use reader::Reader;
use references::{Context, References};
use threads::Threads;

/// CPython, as a runtime.
pub struct Python;

impl Runtime for Python {
    fn name(&self) -> &'static str {
        "Python"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let program = tracing.program;
        let interpreter = match Interpreter::find(program.process) {
            Ok(interpreter) => interpreter,
            Err(Missing::NotStarted) => return Err("no interpreter has been started"),
            Err(Missing::Unknown(version)) => {
                tracing.graph.note(Note::UnknownPython { version });
                return Err("its version is not known");
            }
        };
        let reader = Reader { memory: program.memory, layout: &interpreter.layout };
        let mut census = Census::take(program, reader);
        let modules = Modules::find(reader, &census);
        if modules.is_empty() {
            return Err("no block is the module sys");
        }
        census.classes.iter_mut().for_each(|class| class.is_users = modules.is_users(&class.module));
        let vocabulary = &Vocabulary::new(reader, &census);
        let owners = references::owners(program, reader, &census);
        let context = Context { program, reader, census: &census, modules: &modules, vocabulary, owners: &owners };
        let mut references = References::find(&context);
        let fixed = modules.add_roots(reader, &census, tracing.graph);
        let threads =
            Threads::find(&context, interpreter.runtime, &mut references, tracing.graph, &mut tracing.claimed);
        drop(owners);

        let facts = &mut tracing.graph.facts;
        facts.foreign_heaps.retain(|heap| *heap != ForeignHeap::Python);
        facts.languages.push(Language::Python);
        let objects = PythonObjects::new(tracing, interpreter.layout, census, references, &fixed, threads);
        let modules = program.modules.with_ids();
        let modules = modules
            .filter(|(id, module)| *id == interpreter.home || module.path.iter().any(|folder| folder == "lib-dynload"));
        // A program that embeds the interpreter has types of its own too.
        let modules = modules.filter(|(_, module)| !module.is_program || module.name.starts_with("python"));
        tracing.managed = Managed {
            native_structs: Vec::new(),
            standings: program.blocks.ids().map(|block| objects.standing(block)).collect(),
            modules: modules.map(|(id, _)| id).collect(),
            first_native_root: tracing.graph.next_root(),
            extensions: objects.extensions(),
            vague_labels: [Strength::Owning, Strength::Raw, Strength::Guessed]
                .map(|it| tracing.graph.label("", it))
                .into(),
            typed_edges: Vec::new(),
        };
        Ok(Box::new(objects))
    }
}
