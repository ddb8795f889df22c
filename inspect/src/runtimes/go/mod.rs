//! Go's objects, read from outside: nothing runs in the program.
//!
//! The edges are the collector's own, from its maps of pointers, so no size depends on a type. Types only give names.
//! They come from the program's descriptors and from its `debug_info`, and each is compiled into one of the `plans`. The
//! `walk` follows those from the `roots`, and gives each block that it reaches one of the `views`. What it does not
//! reach is garbage. `objects` is what goes into the graph, and `contents` reads their values.

mod contents;
mod debug_info;
mod objects;
mod plans;
mod roots;
mod types;
mod views;
mod walk;

use super::managed::Custody;
use super::{Absent, Objects, Runtime, Tracing};
use crate::debuginfo::{self, Storage};
use crate::golang::{Executable, Goroutine, Spans};
use debug_info::DebugInfo;
use heapstats_format::facts::{Language, Note};
use objects::GoObjects;
use types::Types;
use walk::Walk;

/// The newest release whose runtime this code has been checked against.
const NEWEST_MINOR: u32 = 26;

/// Go, as a runtime.
pub struct Go;

impl Runtime for Go {
    fn name(&self) -> &'static str {
        "Go"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let (program, storage) = (tracing.program, Storage::default());
        let part = program.heap.allocators().find(|(allocator, _)| allocator.name() == "go");
        let (_, part) = part.ok_or("its allocator was not found")?;
        let go = Executable::find(program.process)?;
        let spans = Spans::read(&go).ok_or("its list of spans was not found")?;
        let home = &program.modules[go.home];
        let sections =
            program.process.reads_debug_info.then(|| debuginfo::sections(program.process, go.home, &storage));
        let info = sections.flatten().map(|dwarf| DebugInfo::new(dwarf, home.bias)).filter(DebugInfo::has_variables);
        if info.is_none() {
            tracing.graph.note(Note::StrippedGo { module: home.name.clone() });
        }
        if go.build.minor > NEWEST_MINOR {
            tracing.graph.note(Note::NewerGo { version: go.build.version.clone() });
        }
        if !tracing.graph.facts.languages.contains(&Language::Go) {
            tracing.graph.facts.languages.push(Language::Go);
        }
        let has_native_units = info.as_ref().is_some_and(|info| info.has_native_units);

        let (goroutines, first_root) = (Goroutine::all(&go, &spans), tracing.graph.next_root());
        let mut walk = Walk::new(tracing, &go, &spans, Types::new(&go, info.as_ref()));
        roots::add_all(&mut walk, &goroutines);
        let (mut findings, native_structs) = walk.finish();
        tracing.task_starts = std::mem::take(&mut findings.starts);

        let (managed, mut has_native_blocks) = (&mut tracing.managed, false);
        managed.add_native_structs(native_structs);
        managed.add_blocks(program.blocks.ids().map(|block| {
            let is_native = spans.at(program.blocks.range(block).start).is_none();
            has_native_blocks |= is_native;
            // C may keep a pointer to Go's memory only while Go does too.
            if is_native { Custody::Native } else { Custody::Sealed }
        }));
        // Otherwise the module's C code has variables and types to add.
        managed.add_modules((!has_native_blocks || !has_native_units).then_some(go.home));
        managed.add_roots(first_root..tracing.graph.next_root());
        part.territory.iter().for_each(|range| tracing.claimed.insert(range));
        Ok(Box::new(GoObjects::new(program, go, spans, findings)))
    }
}
