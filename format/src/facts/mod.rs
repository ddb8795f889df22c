//! Typed facts about the program that a heap was taken from.
//!
//! Facts are data and never sentences: the analyzer words them. Each is in an optional section, so an image without
//! them has the default [`Facts`], and a reader that does not know them skips them.
//!
//! ```
//! use heapstats_format::facts::{Facts, Language, Note};
//! use heapstats_format::{Catalog, Image, Writer};
//!
//! let mut facts = Facts::default();
//! facts.languages.push(Language::C);
//! facts.notes.push(Note::UnreadableMemory { bytes: 4096 });
//! let bytes = Writer::new(Vec::new())?.finish_with_facts(&Catalog::default(), &facts)?;
//!
//! assert!(Image::parse(&bytes)?.facts.is_incomplete());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod authorship;
mod keywords;
mod libraries;
mod notes;
mod record;
mod resident;
mod roles;
mod sampling;
mod sampling_sections;
pub(crate) mod sections;
mod types;
mod watching;

pub use authorship::{Authorship, FoldedLabel, UserType};
pub use keywords::{ForeignHeap, LabelRole, Language, MappingUse, MeasureKind, MemoryKind, RootRole, TypeRole};
pub use libraries::Library;
pub use notes::Note;
pub use record::{Record, Value};
pub use resident::{Measure, ResidentPart};
pub use roles::Roles;
pub use sampling::{Location, Sample, Sampling, SourceFrame};
pub use types::TypeFacts;
pub use watching::{Addition, Anchor, Watching};

use crate::ObjectId;
use std::ops::Range;

/// What an image says about its program, beside the objects and the [`Catalog`](crate::Catalog).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Facts {
    /// What the dump missed, and what else the reader of a report must know.
    pub notes: Vec<Note>,
    /// The process's mappings, in order of address.
    pub mappings: Vec<Mapping>,
    /// What all of the process's resident memory is used for. It is empty if that was not measured.
    pub resident: Vec<ResidentPart>,
    /// What single objects have to do with resident memory, and what they waste.
    pub measures: Vec<Measure>,
    /// The arenas of glibc's malloc.
    pub arenas: Vec<Arena>,
    /// The executable and its shared libraries.
    pub modules: Vec<Module>,
    /// Those of the modules that untyped blocks may be named after.
    pub libraries: Vec<Library>,
    /// The program's threads, indexed by [`ThreadId`].
    pub threads: Vec<Thread>,
    /// The thread of each root, by position in [`Catalog::roots`](crate::Catalog::roots). Roots past its end have none.
    pub root_threads: Vec<Option<ThreadId>>,
    /// The runtimes and allocators that were recognised in the program but could not be read, the likeliest first.
    pub foreign_heaps: Vec<ForeignHeap>,
    /// The languages that the executable is written in, the main one first. Empty if unknown.
    pub languages: Vec<Language>,
    /// The objects that a collector frees once they are unreachable, as sorted ranges that do not overlap.
    /// Any other unreachable object is leaked.
    pub collected: Vec<Range<ObjectId>>,
    /// The stacks that allocated some of the objects.
    pub sampling: Sampling,
    /// The stacks that add to containers, and where those are, if the process was watched.
    pub watching: Watching,
    /// Which types, roots and fields are the user's.
    pub authorship: Authorship,
    /// The types that are inferred, are counted only in part, have other names, or have a known place in the source.
    pub types: Vec<TypeFacts>,
    /// The roots, types and labels that play a special role.
    pub roles: Roles,
}

impl Facts {
    /// Whether a note says that a part of the heap is missing, so that the image's sizes are lower bounds.
    pub fn is_incomplete(&self) -> bool {
        self.notes.iter().any(Note::is_incomplete)
    }

    /// Whether `object` is garbage when it is unreachable, rather than leaked.
    pub fn is_collected(&self, object: ObjectId) -> bool {
        let position = self.collected.partition_point(|range| range.end <= object);
        self.collected.get(position).is_some_and(|range| range.contains(&object))
    }

    /// The thread whose stack, register or variable the root at position `root` of the catalog is.
    pub fn thread_of_root(&self, root: usize) -> Option<&Thread> {
        let thread = (*self.root_threads.get(root)?)?;
        self.threads.get(thread.0 as usize)
    }
}

/// A position in [`Facts::threads`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

/// One thread of the program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Thread {
    /// The number that the kernel or the runtime gives the thread, or 0 if unknown.
    pub id: u64,
    /// What follows the word "thread" in a report: `main`, `tokio-rt-worker`, `4213`.
    pub name: String,
}

impl Thread {
    /// A thread with the given number and name.
    pub fn new(id: u64, name: impl Into<String>) -> Self {
        Self { id, name: name.into() }
    }

    /// Whether it is the thread that the program started on, which every writer calls `main`.
    pub fn is_main(&self) -> bool {
        self.name == "main"
    }
}

/// One range of the process's address space.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// The addresses that the mapping covers.
    pub addresses: Range<u64>,
    /// What the program uses the mapping for.
    pub usage: MappingUse,
    /// The resident and swapped bytes that no file backs.
    pub resident: u64,
    /// The mapped file's path, or the kernel's name such as `[stack]`. Empty for an anonymous mapping.
    pub name: String,
}

impl Mapping {
    /// A mapping with the given addresses, use, resident bytes and name.
    pub fn new(addresses: Range<u64>, usage: MappingUse, resident: u64, name: impl Into<String>) -> Self {
        Self { addresses, usage, resident, name: name.into() }
    }
}

/// One arena of glibc's malloc.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arena {
    /// 0 for the main arena. The others count from 1, in order of address.
    pub number: u64,
    /// The arena's resident bytes that are in live blocks.
    pub used: u64,
    /// The arena's resident bytes that are free.
    pub free: u64,
}

impl Arena {
    /// An arena with the given number, and resident bytes in blocks and free.
    pub fn new(number: u64, used: u64, free: u64) -> Self {
        Self { number, used, free }
    }
}

/// The executable, or one shared library.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Module {
    /// The name of the module's file, without its folder.
    pub name: String,
    /// The addresses that the module is loaded at.
    pub addresses: Range<u64>,
    /// The bytes of the module's GNU build id. Empty if it has none.
    pub build_id: Vec<u8>,
}

impl Module {
    /// A module with the given name, addresses and build id.
    pub fn new(name: impl Into<String>, addresses: Range<u64>, build_id: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), addresses, build_id: build_id.into() }
    }
}
