//! What findings and notes say differently for each runtime and allocator. The analysis names none of them.

use crate::words::bytes;
use heapstats_format::Info;
use heapstats_format::facts::{Facts, ForeignHeap, Language, MemoryKind, ResidentPart};

/// The words for the memory of one allocator.
#[derive(Clone, Copy)]
pub struct Allocator<'a> {
    /// What follows "free in".
    pub title: &'a str,
    /// The headings of its free memory and of its overhead.
    pub free: &'static str,
    pub overhead: &'static str,
    /// What the stacks are of that it hands out.
    pub stacks: &'static str,
    /// Whether it lets its free memory grow with the heap, so that the heap is the thing to look at.
    pub keeps_room: bool,
    /// The call or the setting that gives its free memory back, if it has one.
    purge: Option<&'static str>,
    /// A setting with which it keeps less.
    setting: Option<&'static str>,
}

/// The words for the allocator that images call `name`.
pub fn allocator(name: &str) -> Allocator<'_> {
    let plain = Allocator {
        title: name,
        free: "free in malloc",
        overhead: "malloc overhead",
        stacks: "stacks of coroutines",
        keeps_room: false,
        purge: None,
        setting: None,
    };
    let purged = |purge, setting| Allocator { purge: Some(purge), setting, ..plain };
    match name {
        "glibc" => purged("malloc_trim(0)", Some("MALLOC_ARENA_MAX=2")),
        "jemalloc" => {
            purged("mallctl(\"arena.4096.purge\")", Some("MALLOC_CONF=background_thread:true,dirty_decay_ms:1000"))
        }
        "mimalloc" => purged("MIMALLOC_PURGE_DELAY=0 (2.0: DECOMMIT_DELAY)", None),
        "tcmalloc" => purged("MallocExtension_ReleaseFreeMemory()", Some("TCMALLOC_RELEASE_RATE=10")),
        "google-tcmalloc" => {
            Allocator { title: "TCMalloc", ..purged("MallocExtension::ReleaseMemoryToSystem()", None) }
        }
        "go" => Allocator {
            title: "Go's heap",
            free: "free in Go's heap",
            overhead: "runtime overhead",
            stacks: "stacks of goroutines",
            keeps_room: true,
            ..purged("debug.FreeOSMemory()", None)
        },
        _ => plain,
    }
}

/// Whether `part` is free memory that an allocator keeps.
pub fn is_free(part: &ResidentPart) -> bool {
    matches!(part.kind, MemoryKind::Returnable | MemoryKind::Pinned | MemoryKind::Cached | MemoryKind::Free)
}

/// What to do about the free memory of one allocator.
pub struct Remedy {
    /// The advice, without a full stop.
    pub text: String,
    /// Whether it would give much back.
    pub helps: bool,
}

/// What to do about the free memory of the allocator called `name`, which is among these `parts` of resident memory.
pub fn on_free_memory(name: &str, parts: &[ResidentPart]) -> Option<Remedy> {
    let own = || parts.iter().filter(|part| part.name == name && is_free(part));
    let of_kind = |kind| own().filter(|part| part.kind == kind).map(|part| part.resident).sum::<u64>();
    let [cached, returnable, kept] = [MemoryKind::Cached, MemoryKind::Returnable, MemoryKind::Free].map(of_kind);
    let free: u64 = own().map(|part| part.resident).sum();
    let (text, helps) = match allocator(name).purge {
        _ if cached > free / 2 => ("GLIBC_TUNABLES=glibc.malloc.tcache_count=0 turns the caches off".into(), true),
        None if name == "musl" => ("musl has no purge, so allocate the survivors apart".into(), false),
        None => return None,
        // A dump of the first release does not say what a purge would do.
        Some(purge) if free == 0 => (format!("call {purge} after a peak"), true),
        Some(_) if name == "glibc" && kept > returnable && kept >= free / 3 => {
            (format!("MALLOC_TRIM_THRESHOLD_=131072 would return {}", bytes(kept)), true)
        }
        Some(purge) if returnable >= free / 4 => (format!("{purge} would return {}", bytes(returnable)), true),
        Some(_) => {
            let amount = if returnable == 0 { "nothing".into() } else { format!("only {}", bytes(returnable)) };
            (format!("a purge would return {amount}, so allocate the survivors apart"), false)
        }
    };
    Some(Remedy { text, helps })
}

/// The same advice as a note gives it, for the allocator in `facts` that keeps the most. It follows the amount.
pub fn note_on_free_memory(facts: &Facts) -> String {
    let most = facts.resident.iter().filter(|part| is_free(part)).max_by_key(|part| part.resident);
    let name = most.map_or(if facts.arenas.is_empty() { "" } else { "glibc" }, |part| &part.name);
    let Some(Remedy { text, helps }) = on_free_memory(name, &facts.resident) else { return ".".into() };
    let setting = allocator(name).setting.filter(|_| helps && (name != "glibc" || facts.arenas.len() > 2));
    format!(": {text}.{}", setting.map(|setting| format!(" It keeps less with {setting}.")).unwrap_or_default())
}

/// The words for a collector's garbage.
pub struct Garbage {
    /// What it is.
    pub words: &'static str,
    /// A remark on where it comes from, or on what to do.
    pub remark: &'static str,
    /// The share of all memory, in percent, from which it stands out.
    pub percent: u64,
}

/// The words for the garbage of the program that has these `facts`.
pub fn garbage(facts: &Facts) -> Garbage {
    let words = "unreachable garbage";
    if facts.languages.contains(&Language::Go) {
        // By default, Go collects when half of its heap is garbage.
        let remark = "; a lower GOGC or GOMEMLIMIT has it collect sooner";
        Garbage { words: "garbage that Go's collector has not freed yet", remark, percent: 50 }
    } else if facts.languages.contains(&Language::Java) {
        // A JVM collects before it dumps, unless it has run out of memory.
        Garbage { words, remark: "; after an OutOfMemoryError, the thread that held it has ended", percent: 50 }
    } else if facts.languages.contains(&Language::Python) {
        Garbage { words, remark: "; only gc.collect() frees a cycle, so break it", percent: 20 }
    } else if facts.languages.contains(&Language::Ruby) {
        Garbage { words, remark: "; call GC.start before dump_all", percent: 50 }
    } else {
        Garbage { words, remark: "", percent: 50 }
    }
}

/// The words for unreachable memory, if the dump that has this `info` cannot see all roots, so that it may be no leak.
pub fn hidden_roots(info: &Info) -> Option<&'static str> {
    info.is_wasm()
        .then_some("unreachable (leaked, or held by a WebAssembly local or JavaScript, which a dump cannot see)")
}

/// What is left of the memory of the program that has this `info`, beside its heap, its stacks and its mappings.
pub fn rest_of_memory(info: &Info) -> &'static str {
    if info.is_wasm() { "static data" } else { "files and code" }
}

/// The remark on objects whose reference counts are too high.
pub const ON_LOST_REFERENCES: &str = "; a Py_DECREF is missing";

/// Whether the program that has these `facts` slices strings, and its dump does not say how long the slices are.
pub fn has_slices_of_unknown_length(facts: &Facts) -> bool {
    facts.languages.first() == Some(&Language::JavaScript)
}

/// The name of the runtime whose heap a native dump with these `facts` sees only as mappings, and the words for those.
pub fn runtime_heap(facts: &Facts) -> Option<(&'static str, &'static str)> {
    match facts.foreign_heaps.first()? {
        ForeignHeap::Jvm => Some(("JVM", "in mappings, where the JVM has its heap, classes and compiled code")),
        ForeignHeap::V8 => Some(("V8", "in mappings, where V8 has its heap and compiled code")),
        _ => None,
    }
}

/// Whether such a runtime may have its heap in `part`. ZGC maps it from a memfd.
pub fn may_be_runtime_heap(part: &ResidentPart) -> bool {
    part.kind == MemoryKind::Anonymous || part.kind == MemoryKind::SharedMemory && part.name.contains("java_heap")
}

/// How to get a dump that has values, in place of one that has this `info` and these `facts`.
pub fn on_values(info: &Info, facts: &Facts) -> &'static str {
    match facts.languages.first() {
        _ if info.is_wasm() => "give --values to the command that reads the module's own dump",
        Some(Language::Ruby | Language::OCaml) => "heapstats reads none of Ruby's or OCaml's",
        Some(Language::Java | Language::JavaScript) => {
            "use the runtime's own dump, or give --values to `heapstats convert` or `watch`"
        }
        _ => "to keep them, give --values to `heapstats dump`, `run` or `watch`",
    }
}
