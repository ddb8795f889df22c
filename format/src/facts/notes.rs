//! The kinds of note. A new kind is one entry here, one sentence in the analyzer's `notes.rs`, and one row in
//! `docs/format.md`. A released kind keeps its fields: more figures need a new kind.

use super::record::{Field, Record};

/// Declares [`Note`], and its conversions to and from [`Record`].
macro_rules! notes {
    ($(
        $(#[$doc:meta])*
        $case:ident = $keyword:literal, incomplete: $incomplete:expr
        $(, { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })?;
    )*) => {
        /// Something that the reader of a report must know: what a dump missed, or what it may get wrong.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Note {
            $($(#[$doc])* $case $({ $($(#[$field_doc])* $field: $type,)* })?,)*
            /// A note from a later writer. It is kept whole, so that it can be shown and written again.
            Unknown(Record),
        }

        impl Note {
            /// The keywords of all the kinds that this release knows.
            pub const KINDS: &[&str] = &[$($keyword),*];

            /// Whether the note says that a part of the heap is missing, so that the image's sizes are lower bounds.
            pub fn is_incomplete(&self) -> bool {
                self.to_record().incomplete
            }

            /// The note as an image stores it.
            pub fn to_record(&self) -> Record {
                match self {
                    $(Self::$case $({ $($field),* })? => Record {
                        kind: $keyword.into(),
                        incomplete: $incomplete,
                        fields: vec![$($((stringify!($field).into(), $field.to_value())),*)?],
                    },)*
                    Self::Unknown(record) => record.clone(),
                }
            }

            /// The note that `record` stands for, if its kind is known and it has that kind's fields.
            fn from_known_record(record: &Record) -> Option<Self> {
                match record.kind.as_str() {
                    $($keyword => Some(Self::$case $({ $($field: record.field(stringify!($field))?),* })?),)*
                    _ => None,
                }
            }
        }
    };
}

impl From<Record> for Note {
    fn from(record: Record) -> Self {
        // A later writer may have learnt that a known kind means a gap. Its word stands.
        let known = Self::from_known_record(&record).filter(|note| note.is_incomplete() || !record.incomplete);
        known.unwrap_or(Self::Unknown(record))
    }
}

notes! {
    /// Some of the program's memory could not be read, so the blocks and pointers in it are missing.
    UnreadableMemory = "unreadable-memory", incomplete: true, {
        /// How many bytes could not be read.
        bytes: u64,
    };
    /// The tracker could not map its table, so it missed some blocks.
    TrackerOutOfMemory = "tracker-out-of-memory", incomplete: true;
    /// The header of one of an allocator's chunks is broken, so the blocks after it are missing.
    BrokenChunk = "broken-chunk", incomplete: true, {
        /// The allocator's name: `glibc`, `dlmalloc`.
        allocator: String,
        /// The address of the broken chunk.
        address: u64,
        /// The address at which the missing blocks end.
        end: u64,
    };
    /// glibc's lists of free chunks disagree with a chunk's header, so live blocks may have been taken for free.
    InconsistentFreeLists = "inconsistent-free-lists", incomplete: true, {
        /// The address of one such chunk.
        address: u64,
    };
    /// One of glibc's lists of free chunks leads nowhere, so the free chunks after that count as live.
    BrokenFreeList = "broken-free-list", incomplete: true, {
        /// The address of the last sound chunk of the list.
        address: u64,
    };
    /// A thread was inside `realloc`, so the tracker had neither the old block nor the new one on record.
    InsideRealloc = "inside-realloc", incomplete: true;
    /// The bitmaps of some of jemalloc's slabs disagree with their counts, so live blocks may have been taken for free.
    InconsistentSlabs = "inconsistent-slabs", incomplete: true, {
        /// How many slabs disagree.
        slabs: u64,
        /// The address of the first of them.
        address: u64,
    };
    /// An allocator is in use whose records could not be read, so its blocks are missing.
    AllocatorNotRead = "allocator-not-read", incomplete: true, {
        /// The allocator's name: `mimalloc`.
        allocator: String,
        /// The resident bytes of the mappings that no known allocator has, among which are its own.
        bytes: u64,
    };
    /// A container was being resized or sorted, so its elements count towards a thread's stack.
    ContainerInChange = "container-in-change", incomplete: true, {
        /// The name of its type: `dict`.
        container: String,
        /// Its address.
        address: u64,
    };
    /// Some threads did not stop in time, or were left asleep, so pointers in their registers are missing.
    RegistersMissing = "registers-missing", incomplete: false, {
        /// The names of the threads, as in [`Thread::name`](super::Thread::name).
        threads: Vec<String>,
    };
    /// The executable has no debug info that describes types.
    NoDebugInfo = "no-debug-info", incomplete: false, {
        /// The executable's name.
        module: String,
        /// Whether it has line tables.
        has_line_tables: bool,
        /// Whether it is a WebAssembly module.
        is_wasm: bool,
    };
    /// A library that has much of the heap has no debug info that describes types.
    LibraryWithoutDebugInfo = "library-without-debug-info", incomplete: false, {
        /// What people call the library.
        library: String,
        /// The bytes of its untyped blocks.
        bytes: u64,
    };
    /// Some units of a module's debug info could not be read.
    DamagedDebugInfo = "damaged-debug-info", incomplete: false, {
        /// The module's name.
        module: String,
        /// How many units are damaged.
        units: u64,
    };
    /// Some `.dwo` files of a module were not found.
    SplitDebugInfoMissing = "split-debug-info-missing", incomplete: false, {
        /// The module's name.
        module: String,
        /// The path of the first missing file.
        first: String,
        /// How many files are missing, the first included.
        files: u64,
    };
    /// A file with debug info exists, or a server has one, but it could not be used.
    DebugInfoUnusable = "debug-info-unusable", incomplete: false, {
        /// The name of the module that it is for.
        module: String,
        /// The path of the file, or its URL.
        file: String,
        /// `other-build`, `unreadable`, `supplement-missing` or `download-failed`.
        reason: String,
        /// What is wrong in particular, which may be empty: the file that is missing, or an error.
        detail: String,
    };
    /// Reading the debug info failed, and the dump was taken again without it.
    TypingFailed = "typing-failed", incomplete: false;
    /// Memory was too short for the debug info, so objects have no types.
    NoMemoryForTypes = "no-memory-for-types", incomplete: false;
    /// The program has a CPython whose objects cannot be read, so that it is shown as a native one.
    UnknownPython = "unknown-python", incomplete: false, {
        /// The version, as far as it shows: `3.16`, `3.13t` or `3.9 or older`.
        version: String,
    };
    /// A Go program has no DWARF, so its variables have no types, and many of its objects have none either.
    StrippedGo = "stripped-go", incomplete: false, {
        /// The name of the executable.
        module: String,
    };
    /// A Go program is of a later release than any that the writer has been checked against.
    NewerGo = "newer-go", incomplete: false, {
        /// The release, such as `go1.27.1`.
        version: String,
    };
    /// A line of the `--hints` file matched nothing in the program.
    HintUnused = "hint-unused", incomplete: false, {
        /// The path of the file of hints.
        file: String,
        /// The number of the line, from 1.
        line: u64,
        /// What the program lacks: `there is no type "robj"`.
        reason: String,
    };
    /// Some files that a core's process had mapped are missing, or are of another build.
    FilesMissing = "files-missing", incomplete: false, {
        /// The names of the files.
        files: Vec<String>,
    };
    /// There was no address space left in which to map a module's file or its debug info.
    FileNotMapped = "file-not-mapped", incomplete: false, {
        /// The path of the first such file.
        file: String,
    };
    /// Most memory is in mappings that no known allocator made.
    /// [`Facts::foreign_heaps`](super::Facts::foreign_heaps) may say whose they are.
    MemoryOutsideHeap = "memory-outside-heap", incomplete: false, {
        /// The resident bytes of those mappings.
        bytes: u64,
    };
    /// Only Rust's allocations were tracked, and most of malloc's memory is not among them.
    UntrackedMalloc = "untracked-malloc", incomplete: false, {
        /// malloc's resident bytes that are in no tracked block.
        bytes: u64,
    };
    /// The allocator keeps much free memory resident. [`Facts::arenas`](super::Facts::arenas) has glibc's part of it.
    FreeMemoryKept = "free-memory-kept", incomplete: false, {
        /// The free resident bytes.
        bytes: u64,
    };
    /// A core lacks large mapped files, of which any part may have been resident.
    MappedFilesUnmeasured = "mapped-files-unmeasured", incomplete: false, {
        /// The length of their mappings.
        bytes: u64,
        /// The path of the file with the longest.
        largest: String,
    };
    /// A WebAssembly program has roots that no dump can see: its locals, and JavaScript.
    WasmHiddenRoots = "wasm-hidden-roots", incomplete: false;
    /// A WebAssembly program was dumped because an allocation failed.
    AllocationFailed = "allocation-failed", incomplete: false, {
        /// The bytes that were asked for.
        bytes: u64,
        /// The size of the module's memory.
        memory: u64,
    };
    /// JavaScript had no room for the end of a WebAssembly module's memory.
    WasmMemoryCut = "wasm-memory-cut", incomplete: true, {
        /// How many bytes are missing.
        bytes: u64,
    };
    /// A Java dump is truncated or corrupt, and was read as far as it goes.
    DamagedFile = "damaged-file", incomplete: true, {
        /// Whether the file ends early. If not, it is corrupt.
        is_truncated: bool,
        /// The offset of the first record that could not be read, or 0 if the file ends between two records.
        offset: u64,
        /// Whether the list of roots was lost too.
        roots_lost: bool,
    };
    /// A Java dump refers to objects that it does not contain.
    DanglingReferences = "dangling-references", incomplete: false, {
        /// How many references were left out.
        references: u64,
    };
    /// A Java dump does not show how its JVM lays objects out, so sizes are those of the usual settings.
    LayoutAssumed = "layout-assumed", incomplete: false;
    /// A snapshot from Bun lacks the references from a `Map` or a `Set` to what is in it.
    CollectionEdgesMissing = "collection-edges-missing", incomplete: false;
    /// The `.cmi` or `.cmt` files of some of an OCaml program's modules are missing, or are of another build.
    OcamlInterfacesMissing = "ocaml-interfaces-missing", incomplete: false, {
        /// The names of the modules.
        modules: Vec<String>,
    };
    /// The image has [values](crate::values) from the program's memory.
    HasValues = "has-values", incomplete: false;
    /// A sentence from a writer that knows no typed notes. It is shown as it is.
    Text = "text", incomplete: *is_incomplete, {
        /// The sentence.
        text: String,
        /// Whether it says that a part of the heap is missing.
        is_incomplete: bool,
        /// Whether it says that most memory is outside the heap, which reports say first.
        is_warning: bool,
    };
}
