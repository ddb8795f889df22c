//! The words for an image's notes, with advice that fits the program.

use crate::advice;
use crate::words::{bytes, plural, printable};
use heapstats_format::Info;
use heapstats_format::facts::{self, Facts, ForeignHeap, Language, Record, Value};
use std::fmt;

/// Something that the reader of a report must know: what a dump missed, or what it may get wrong.
///
/// It is displayed as a few sentences, with advice that fits the program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    fact: facts::Note,
    pub(crate) sentence: String,
}

impl Note {
    /// The note as data, for a program to act on.
    pub fn fact(&self) -> &facts::Note {
        &self.fact
    }

    /// Whether the note says that a part of the heap is missing, so that the dump's sizes are lower bounds.
    pub fn is_incomplete(&self) -> bool {
        self.fact.is_incomplete()
    }

    /// Whether the note says that the heap is the smaller part of the memory, which a report says before its findings.
    pub(crate) fn is_warning(&self) -> bool {
        use facts::Note::{CollectionEdgesMissing, MemoryOutsideHeap, Text, UntrackedMalloc};
        matches!(
            self.fact,
            CollectionEdgesMissing | MemoryOutsideHeap { .. } | UntrackedMalloc { .. } | Text { is_warning: true, .. }
        )
    }

    /// The keyword of the note's kind.
    pub(crate) fn kind(&self) -> String {
        self.fact.to_record().kind
    }
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&printable(&self.sentence))
    }
}

/// Each note among an image's `facts`, in order, with its words.
pub fn of(facts: &Facts) -> Vec<Note> {
    with_more(facts, Vec::new())
}

/// The same, and then some `more` that only an analysis gives.
pub fn with_more(facts: &Facts, more: Vec<facts::Note>) -> Vec<Note> {
    facts.notes.iter().cloned().chain(more).map(|fact| Note { sentence: sentence(&fact, facts), fact }).collect()
}

/// What `note` says, and what to do about it. The rest of the image's `facts` choose the advice.
fn sentence(note: &facts::Note, facts: &Facts) -> String {
    use facts::Note;
    match note {
        Note::UnreadableMemory { bytes: count } => format!(
            "{} of the program's memory could not be read. Blocks in it are missing, and what they hold may look \
             unreachable.",
            bytes(*count)
        ),
        Note::TrackerOutOfMemory => {
            "Some blocks are missing: the tracker could not map its table. Raise `ulimit -v`.".into()
        }
        Note::BrokenChunk { allocator, address, end } => {
            let allocator = if allocator == "glibc" || allocator == "musl" { "malloc" } else { allocator };
            corrupt_heap(&format!(
                "the header of {allocator}'s chunk at {address:#x} is broken, so the blocks from there to {end:#x} are \
                 missing"
            ))
        }
        Note::InconsistentFreeLists { address } => {
            corrupt_heap(&format!("malloc's lists of free chunks disagree with the header at {address:#x}"))
        }
        Note::BrokenFreeList { address } => corrupt_heap(&format!(
            "malloc's list of free chunks is broken at {address:#x}, so some free ones count as leaked"
        )),
        Note::InsideRealloc => corrupt_heap("a thread was inside realloc, so one block is missing"),
        Note::InconsistentSlabs { slabs, address } => corrupt_heap(&format!(
            "jemalloc's bitmaps of {slabs} slabs, the first at {address:#x}, disagree with their counts"
        )),
        Note::ContainerInChange { container, address } => format!(
            "The {container} at {address:#x} was being resized or sorted, so its elements count towards a thread's \
             stack and not towards its holder. Take another dump."
        ),
        Note::RegistersMissing { threads } => format!(
            "The registers of thread {} are missing. A block that only they point at shows as unreachable.",
            threads.join(", thread ")
        ),
        Note::NoDebugInfo { module, has_line_tables, is_wasm } => {
            let has = if *has_line_tables { "only line tables" } else { "no debug info of its own" };
            let advice = debug_info_advice(facts, *is_wasm);
            let can_sample = facts.sampling.samples.is_empty() && !is_wasm && facts.foreign_heaps.is_empty();
            let stacks =
                " Without that, start it with `heapstats run`, whose dumps name the functions that made the memory.";
            format!(
                "{module} has {has}, so its objects have no types or field names. {advice}{}",
                if can_sample { stacks } else { "" }
            )
        }
        Note::LibraryWithoutDebugInfo { library, bytes: count } => format!(
            "{library} has no debug info, so {} of its blocks have no types. Install its package of debug symbols, or \
             name the folder of its debug file with --debug-dir, and dump again.",
            bytes(*count)
        ),
        Note::AllocatorNotRead { allocator, bytes: count } => format!(
            "The dump is incomplete: this build of {allocator} could not be read, so its blocks are missing. They are \
             among {} of mappings. Please report the program and its version to heapstats.",
            bytes(*count)
        ),
        Note::DamagedDebugInfo { module, units } => {
            format!("{units} units of the debug info of {module} are damaged, so some types are missing.")
        }
        Note::SplitDebugInfoMissing { module, first, files } => format!(
            "The split debug info of {module} is missing ({first} and {} more). Put the .dwo files or {module}.dwp \
             beside it, or name their folder with --debug-dir.",
            files.saturating_sub(1)
        ),
        Note::DebugInfoUnusable { module, file, reason, detail } => {
            let why = match reason.as_str() {
                "other-build" => "it is of another build. Name the folder of the right one with --debug-dir".into(),
                "supplement-missing" => format!(
                    "a part of it is in dwz's common file {detail}, which is missing. Name its folder with --debug-dir"
                ),
                "download-failed" => format!("the download failed ({detail}). Check DEBUGINFOD_URLS"),
                _ => format!("it cannot be read ({detail}). Copy it again"),
            };
            format!("The debug info of {module} in {file} could not be used: {why}.")
        }
        Note::TypingFailed => {
            "Reading the debug info failed, so objects have no types. Please report this to heapstats.".into()
        }
        Note::NoMemoryForTypes => {
            "Memory was too short for the debug info, so objects have no types. Dump the program earlier, or with \
             `heapstats dump PID` from outside its control group."
                .into()
        }
        Note::UnknownPython { version } => format!(
            "This is CPython {version}, whose objects heapstats cannot read, so only its native memory is shown. It \
             reads 3.10 to 3.15, and the free-threaded builds from 3.14 on."
        ),
        Note::StrippedGo { module } => format!(
            "{module} has no DWARF. Its sizes are exact, but many variables and objects have no name or type. Build it \
             without -s and -w in -ldflags, or name the folder of its debug file with --debug-dir."
        ),
        Note::NewerGo { version } => format!(
            "This is {version}, and heapstats has been checked against Go 1.22 to 1.26. Compare the heap's size with \
             runtime.MemStats.HeapAlloc."
        ),
        Note::HintUnused { file, line, reason } => format!("The hint at {file}:{line} was not used: {reason}."),
        Note::FilesMissing { files } => format!(
            "These files are missing, or are of another build, so names and types are too: {}; pass a copy of that \
             machine's files with --sysroot.",
            files.join(", ")
        ),
        Note::FileNotMapped { file } => {
            format!("There was no room to map {file}, so some names and types are missing. Raise `ulimit -v`.")
        }
        Note::MemoryOutsideHeap { bytes } => {
            let place = match facts.foreign_heaps.first() {
                Some(ForeignHeap::Jvm | ForeignHeap::V8) => "the runtime's mappings",
                _ => "mappings that no known allocator made",
            };
            format!("{}: {} MiB is in {place}. {}", Info::OUTSIDE, bytes >> 20, foreign_heap_advice(facts))
        }
        Note::UntrackedMalloc { bytes } => format!(
            "{}: {} MiB is free, or belongs to C libraries, which `Tracked` does not see. `heapstats run` sees both.",
            Info::OUTSIDE,
            bytes >> 20
        ),
        Note::FreeMemoryKept { bytes } => {
            format!("The allocator keeps {} MiB that is free{}", bytes >> 20, advice::note_on_free_memory(facts))
        }
        Note::MappedFilesUnmeasured { bytes: length, largest } => format!(
            "The core lacks {} of mapped files, such as {largest}, and does not say how much of that was resident. \
             `heapstats dump PID` measures it.",
            bytes(*length)
        ),
        Note::WasmHiddenRoots => "WebAssembly keeps most local variables outside its memory, where no dump can see \
             them; nor can it see the addresses that JavaScript holds. A block that only they refer to shows as \
             unreachable, and need not be leaked."
            .into(),
        Note::AllocationFailed { bytes: wanted, memory } => {
            format!("An allocation of {} failed, in a memory of {}.", bytes(*wanted), bytes(*memory))
        }
        Note::WasmMemoryCut { bytes: lost } => format!(
            "JavaScript had no room for the last {} of the dump, so what that holds looks unreachable. Dump earlier.",
            bytes(*lost)
        ),
        Note::DamagedFile { is_truncated, offset, roots_lost } => {
            let roots = if *roots_lost { " Its roots were lost too, so only static fields hold anything." } else { "" };
            let damage = file_damage(*is_truncated, *offset);
            format!("The dump is incomplete: {damage}. This is a report of what is there.{roots}")
        }
        Note::DanglingReferences { references } => {
            format!("{} to objects that are not in the dump were left out.", plural(*references, "dangling reference"))
        }
        Note::CollectionEdgesMissing => "Bun's snapshots do not say what is in a Map or a Set. That is under \
             (holder not in the snapshot), and is missing from the sizes of its holders. To see those, run the program on Node."
            .into(),
        Note::LayoutAssumed => "The dump does not show how its JVM lays objects out, so sizes assume compressed \
             references. With ZGC or a heap over 32 GiB they are too small: compare with `jcmd PID GC.class_histogram`."
            .into(),
        Note::OcamlInterfacesMissing { modules } => format!(
            "Some globals of {} have no name or type, because their .cmi or .cmt files are missing or of another \
             build. Name the folder that has them (dune's _build/default) in HEAPSTATS_DEBUG_DIR.",
            first_few(modules)
        ),
        Note::HasValues => "This dump has values from the program's memory, and so may its findings: share those with \
             care. `convert`, `export` and `view --html` leave them out, unless they are given --values."
            .into(),
        Note::Text { text, .. } => text.clone(),
        unknown => unknown_note(&unknown.to_record()),
    }
}

/// `the file is truncated at byte 4096`. An `offset` of 0 is left out.
pub fn file_damage(is_truncated: bool, offset: u64) -> String {
    let damage = if is_truncated { "truncated" } else { "corrupt" };
    match offset {
        0 => format!("the file is {damage}"),
        _ => format!("the file is {damage} at byte {offset}"),
    }
}

/// What will work for memory that no known allocator made.
pub fn foreign_heap_advice(facts: &Facts) -> &'static str {
    match facts.foreign_heaps.first() {
        Some(ForeignHeap::Go) => {
            "Go has a heap of its own, which cannot be read in this build: use Go 1.22 to 1.26. `heapstats -v` says why."
        }
        Some(ForeignHeap::Jvm) => {
            "The JVM has a heap of its own: take a dump with `jcmd PID GC.heap_dump FILE`, which heapstats reads."
        }
        Some(ForeignHeap::V8) => {
            "V8 has a heap of its own: take a snapshot with v8.writeHeapSnapshot(), which heapstats reads."
        }
        Some(ForeignHeap::Python) => "This Python's objects could not be read: use CPython 3.10 to 3.15.",
        Some(ForeignHeap::DotNet) => ".NET has a heap of its own: use dotnet-gcdump.",
        Some(ForeignHeap::Ruby) => {
            "Ruby has a heap of its own: write it with ObjectSpace.dump_all, and pass that file."
        }
        Some(ForeignHeap::OCaml) => {
            "OCaml has a heap of its own: link the dune library heapstats, and call Heapstats.install ()."
        }
        Some(ForeignHeap::SharedTcmalloc) => {
            "This build of tcmalloc cannot be walked: start the program with `heapstats run`, without --passive."
        }
        Some(ForeignHeap::StaticTcmalloc) => {
            "This build of tcmalloc cannot be walked: link it as a shared library, and start the program with \
             `heapstats run`."
        }
        Some(ForeignHeap::GoogleTcmalloc) => {
            "This build of Google's TCMalloc cannot be walked: build the program with another malloc, such as gperftools'."
        }
        Some(ForeignHeap::Mimalloc) => {
            "This build of mimalloc cannot be walked: start the program with `heapstats run`, without --passive."
        }
        Some(ForeignHeap::Jemalloc) => {
            "Only jemalloc 5 with 4 KiB pages can be walked: start the program with `heapstats run`, without --passive."
        }
        Some(ForeignHeap::Musl) => {
            "musl keeps no record of blocks in a static program that never calls `free`: link it with -Wl,-u,free. \
             Before 1.2.1, its malloc cannot be walked."
        }
        _ if facts.languages.contains(&Language::Rust) => {
            "That is an arena, a runtime's own heap, or an allocator that cannot be walked. `heapstats run` sees any \
             shared malloc, and heapstats_dumper::Tracked any allocator of a Rust program."
        }
        _ => {
            "That is an arena, a runtime's own heap, or an allocator that cannot be walked. `heapstats run` sees any \
             shared malloc."
        }
    }
}

fn corrupt_heap(fault: &str) -> String {
    format!("The heap is corrupt, or was caught in a change: {fault}. What such blocks hold may look unreachable.")
}

/// How to get types for a program that has no debug info.
fn debug_info_advice(facts: &Facts, is_wasm: bool) -> &'static str {
    // An interpreter's own debug info would not describe the objects of the program that it runs.
    let has_runtime = matches!(
        facts.foreign_heaps.first(),
        Some(
            ForeignHeap::Go
                | ForeignHeap::Jvm
                | ForeignHeap::V8
                | ForeignHeap::DotNet
                | ForeignHeap::Ruby
                | ForeignHeap::OCaml
        )
    );
    if is_wasm {
        "Compile and link it with -g, or with -gseparate-dwarf; and name its .wasm file with --exe."
    } else if has_runtime {
        foreign_heap_advice(facts)
    } else if facts.languages.first() == Some(&Language::Rust) {
        "Build it with `debug = true` and no `strip` in Cargo.toml's [profile.release], or name the folder of its \
         debug file with --debug-dir."
    } else {
        "Build it with -g and do not strip it, install its package of debug symbols, or name the folder of its debug \
         file with --debug-dir."
    }
}

/// `A, B, C, D and 3 more`.
fn first_few(names: &[String]) -> String {
    const SHOWN: usize = 4;
    match names.split_at_checked(SHOWN) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// A note from a later release, as its kind and fields.
fn unknown_note(record: &Record) -> String {
    let mut text = record.kind.clone();
    for (name, value) in &record.fields {
        let value = match value {
            Value::Number(number) => number.to_string(),
            Value::Text(text) => text.clone(),
            Value::Texts(texts) => texts.join(", "),
        };
        text += &format!("; {name}: {value}");
    }
    let meaning = if record.incomplete { "The dump is incomplete" } else { "The dump has a note" };
    format!("{meaning} ({text}). Upgrade heapstats to have that explained.")
}
