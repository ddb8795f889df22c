//! What an image holds.

/// An object's position in its image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub u32);

/// A position in [`Catalog::types`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeId(pub u32);

/// A position in [`Catalog::labels`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LabelId(pub u32);

/// How firmly an edge holds its target, strongest first.
/// A weaker edge keeps alive only what no stronger one reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Strength {
    /// `Box`, `Vec`, `Rc`, `unique_ptr`, a C pointer, a reference in a collected heap.
    Owning,
    /// A raw pointer in a language that has owning ones: it may own, or only observe.
    Raw,
    /// `&T`, `Weak`, `string_view`.
    Borrowed,
    /// An untyped word that looks like a pointer.
    Guessed,
    /// A guess from a place full of stale words: a stack, a register, an unknown mapping.
    Stray,
    /// A collector's weak reference, which keeps nothing alive.
    Weak,
}

impl Strength {
    /// Every strength, at the position of its number in the file.
    pub const ALL: [Self; 6] = [Self::Owning, Self::Raw, Self::Borrowed, Self::Guessed, Self::Stray, Self::Weak];
}

/// What a set of edges has in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// Where the reference sits: `.inbox`, `[values]`. Empty if unknown.
    pub name: String,
    /// How firmly it holds.
    pub strength: Strength,
    /// The target is a part of the source (a bucket array, a tree node), so paths do not show it.
    pub internal: bool,
}

impl Label {
    /// A label that paths show.
    pub fn new(name: impl Into<String>, strength: Strength) -> Self {
        Self { name: name.into(), strength, internal: false }
    }
}

/// What an object holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Type {
    /// Empty for objects whose type is unknown.
    pub name: String,
    /// The name covers unrelated uses (JavaScript's `Object`), so meeting it twice on a path is not recursion.
    pub generic: bool,
    /// The name gives only the object's shape (an OCaml block's tag and size), so the object counts as untyped.
    pub shape_only: bool,
}

impl Type {
    /// A type that is not generic.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// A reference from an object or a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    /// The object referred to.
    pub target: ObjectId,
    /// Its name and strength.
    pub label: LabelId,
}

/// How full a container's storage is, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    /// Elements in use.
    pub length: u64,
    /// Elements that fit; never less than `length`.
    pub capacity: u64,
}

/// One block of the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    /// What its program calls it: an address, or a runtime's own id.
    pub id: u64,
    /// Its own bytes.
    pub size: u64,
    /// What it holds.
    pub type_id: TypeId,
    /// Set if it is a container's storage.
    pub fill: Option<Fill>,
}

/// A place outside the heap that refers into it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Root {
    /// As the source names it.
    pub name: String,
    /// `static`, `thread-local`, `local`, `stack`, `mapping`, or a runtime's own word.
    pub kind: String,
    /// The variable's type, if known.
    pub type_name: String,
    /// `file:line` or a module's name, if known.
    pub location: String,
    /// What it refers to.
    pub edges: Vec<Edge>,
}

impl Root {
    /// The kind of a root that is a runtime's own. What one of the program's roots holds too counts as that root's.
    pub const ENGINE: &str = "engine";

    /// Whether the root is a variable that each thread has for as long as it runs.
    pub fn is_thread_local(&self) -> bool {
        self.kind == "thread-local"
    }
}

/// Where and when the heap was seen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    /// What made the graph: `v8`, `hprof`, `ruby`; or `tracker` and the allocators that were walked, joined by `+`.
    pub source: String,
    /// The program's name, without its arguments, which may be secret.
    pub program: String,
    /// The process, or 0 if unknown.
    pub pid: u64,
    /// Milliseconds since 1970, or 0 if unknown.
    pub time_ms: u64,
    /// What the reader of a report must know: what is missing, and how to get it.
    pub notes: Vec<String>,
    /// Named measurements; [`figure`] lists the names that reports understand.
    pub figures: Vec<(String, u64)>,
}

impl Info {
    /// How a note starts that says that the heap is a small part of the memory. Reports put it first.
    pub const OUTSIDE: &str = "Most memory is outside the heap seen";

    /// Whether a collector frees what is unreachable, so that it is garbage and no leak.
    pub fn is_collected(&self) -> bool {
        self.figure(figure::COLLECTED) == Some(1)
    }

    /// Whether it is a WebAssembly module's heap, which has roots that no dump can see: its locals, and JavaScript. So what
    /// is unreachable need not be leaked.
    pub fn is_wasm(&self) -> bool {
        self.figure(figure::WASM) == Some(1)
    }

    /// The measurement called `name`.
    pub fn figure(&self, name: &str) -> Option<u64> {
        self.figures.iter().find(|(key, _)| key == name).map(|&(_, value)| value)
    }
}

/// Names in [`Info::figures`].
pub mod figure {
    /// 1 if the heap has a garbage collector.
    pub const COLLECTED: &str = "collected";
    /// 1 if the heap is a WebAssembly module's. "Resident" is then the size of its memory.
    pub const WASM: &str = "wasm";
    /// The process's resident bytes.
    pub const RESIDENT: &str = "resident";
    /// 1 if the resident bytes are those of the pages that are not all zeros, as for a core, which has no record of them.
    pub const RESIDENT_IS_ESTIMATED: &str = "resident_estimated";
    /// Resident bytes of the allocator's mappings: live blocks, their overhead, and free memory.
    pub const RESIDENT_MALLOC: &str = "resident_malloc";
    /// Resident bytes of thread stacks.
    pub const RESIDENT_STACKS: &str = "resident_stacks";
    /// Resident bytes of anonymous mappings that are not the allocator's.
    pub const RESIDENT_MAPPINGS: &str = "resident_mappings";
    /// Resident bytes of the tracker's own table.
    pub const RESIDENT_TRACKER: &str = "resident_tracker";
    /// The live blocks' bytes as the allocator's own statistics count them, after rounding.
    pub const ALLOCATED: &str = "allocated";
    /// With an arena's number appended: its resident bytes in blocks.
    pub const ARENA_USED: &str = "arena_used_";
    /// With an arena's number appended: its resident bytes that are free.
    pub const ARENA_FREE: &str = "arena_free_";
    /// How long the program's threads were stopped, up to the fork's return in the copy.
    pub const PAUSE_MICROSECONDS: &str = "pause_microseconds";
    /// The id of the process's parent.
    pub const PARENT: &str = "parent";
    /// For how many milliseconds the process had been running.
    pub const AGE_MILLISECONDS: &str = "age_milliseconds";
    /// 1 if the samples are of writes to new memory, and so only of what was made while the process was watched.
    pub const SAMPLES_ARE_WRITES: &str = "samples_are_writes";
}

/// Everything in an image but its objects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    /// Where and when.
    pub info: Info,
    /// Indexed by [`TypeId`].
    pub types: Vec<Type>,
    /// Indexed by [`LabelId`].
    pub labels: Vec<Label>,
    /// The roots.
    pub roots: Vec<Root>,
    /// Generated code, in order of address.
    pub code: Vec<CodeRegion>,
    /// What the threads have allocated since they started, garbage included. Empty if nobody counted.
    pub threads: Vec<ThreadCounters>,
}

/// A named range of generated code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CodeRegion {
    /// As profilers should show it.
    pub name: String,
    /// Its first address.
    pub start: u64,
    /// Its bytes.
    pub size: u64,
    /// In order of offset. Each holds until the next.
    pub lines: Vec<Line>,
}

impl CodeRegion {
    /// The name of the root that holds the objects of regions.
    pub const ROOT: &str = "generated code";
    /// How the label of an edge from a stack frame starts if its function has no name. The address follows.
    pub const UNNAMED_FRAME: &str = "in code at 0x";

    /// The one that `address` is in, of regions in order of address.
    pub fn at(regions: &[Self], address: u64) -> Option<&Self> {
        regions[..regions.partition_point(|region| region.start <= address)]
            .last()
            .filter(|region| address - region.start < region.size)
    }
}

/// Where generated code came from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// From the start of its region.
    pub offset: u64,
    /// The source file.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
}

/// What one thread has allocated, or all those that have ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadCounters {
    /// `thread main`, `threads that have ended`.
    pub name: String,
    /// Bytes.
    pub allocated: u64,
    /// Calls.
    pub allocations: u64,
    /// Bytes, whichever thread allocated them.
    pub freed: u64,
}
