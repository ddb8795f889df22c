//! What a source of memory knows of a stopped program.

use super::{Abi, Address, Architecture, FileLocator, Mapping, Memory, PageRun, Thread};
use heapstats_format::facts::Note;
use heapstats_format::{CodeRegion, Info};
use std::ops::Range;

/// A program at one moment, however it was stopped: by a fork, by ptrace, or for good in a core file.
#[non_exhaustive]
pub struct Snapshot {
    /// The processor that the program ran on.
    pub architecture: Architecture,
    /// The size of the program's pages, in bytes. It is a power of two.
    pub page_size: u64,
    /// The threads that may inspect it.
    pub workers: super::Workers,
    /// About the most bytes that its inspection has in memory at once.
    pub memory_limit: u64,
    /// The process's id, the time, and the figures that the source has measured.
    pub info: Info,
    /// What the source knows to be missing, apart from memory.
    pub notes: Vec<Note>,
    /// The program's memory.
    pub memory: Memory,
    /// The ranges that the program had written to, and that the source failed to read.
    pub unreadable: Vec<Range<Address>>,
    /// The program's mappings, in order of address.
    pub mappings: Vec<Mapping>,
    /// The pages that are in RAM or swapped out, in order of address. A mapping that is all in RAM need not be listed.
    pub pages: Vec<PageRun>,
    /// Whether the source may have dropped mappings or their bytes without knowing, as a core does with `MADV_DONTDUMP`.
    /// Then any part of the heap that [`Self::memory`] lacks counts as unreadable.
    pub may_lack_mappings: bool,
    /// The program's threads.
    pub threads: Vec<Thread>,
    /// heapstats' own memory in the program, which is no root.
    pub ours: Vec<Range<Address>>,
    /// Where the program's files are.
    pub files: FileLocator,
    /// The beacon of the tracker to prefer, if the program has several.
    pub preferred_beacon: Option<Address>,
    /// The start and exact size of the blocks that the program has listed itself, as one from Emscripten does.
    pub listed_blocks: Vec<(Address, u64)>,
    /// Regions of generated code that the program has not declared itself.
    pub code: Vec<CodeRegion>,
    /// Whether debug info is read. Without it objects have no types or field names.
    pub reads_debug_info: bool,
    /// What was seen of the program before the snapshot, if it was watched.
    pub observations: Option<super::Observations>,
}

impl Snapshot {
    /// A snapshot of `memory` with no mappings and no threads yet.
    pub fn new(architecture: Architecture, mut memory: Memory) -> Self {
        memory.width = architecture.abi().width;
        Self {
            architecture,
            workers: <_>::default(),
            memory_limit: u64::MAX,
            page_size: 4096,
            info: Info::default(),
            notes: Vec::new(),
            memory,
            unreadable: Vec::new(),
            mappings: Vec::new(),
            pages: Vec::new(),
            may_lack_mappings: false,
            threads: Vec::new(),
            ours: Vec::new(),
            files: FileLocator::default(),
            preferred_beacon: None,
            listed_blocks: Vec::new(),
            code: Vec::new(),
            reads_debug_info: true,
            observations: None,
        }
    }

    pub(crate) fn abi(&self) -> &'static Abi {
        self.architecture.abi()
    }

    /// The mapping that `address` is in.
    pub(crate) fn mapping_at(&self, address: Address) -> Option<&Mapping> {
        let position = self.mappings.partition_point(|mapping| mapping.end <= address);
        self.mappings.get(position).filter(|mapping| mapping.start <= address)
    }

    /// Whether `thread` is the process's first one.
    pub(crate) fn is_main(&self, thread: &Thread) -> bool {
        thread.tid as u64 == self.info.pid
    }

    /// What reports call `thread`: `main`, its own name, or else its id.
    pub(crate) fn thread_name(&self, thread: &Thread) -> String {
        // A thread that was never named has the program's name.
        let is_inherited = self.threads.iter().any(|main| self.is_main(main) && main.name == thread.name);
        match thread.name() {
            _ if self.is_main(thread) => "main".into(),
            name if name.is_empty() || is_inherited => thread.tid.to_string(),
            name => name,
        }
    }
}
