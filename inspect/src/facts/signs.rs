//! What the names of a program's modules, sections and symbols give away about it.

use crate::allocators::{Heap, has_arena_of_mimalloc};
use crate::process::{ElfFile, Module, Process};
use heapstats_format::facts::{ForeignHeap, Language};
use object::{Object, ObjectSection, ObjectSymbol};

/// How a runtime or an allocator gives itself away.
enum Sign {
    /// A module has this in its name.
    Module(&'static str),
    Section(&'static str),
    /// A module defines this symbol.
    Symbol(&'static str),
}

/// The heaps that cannot be read, or not in every build, the likeliest first.
const FOREIGN_HEAPS: [(Sign, ForeignHeap); 14] = [
    (Sign::Section(".go.buildinfo"), ForeignHeap::Go),
    (Sign::Module("libjvm"), ForeignHeap::Jvm),
    (Sign::Symbol("napi_create_object"), ForeignHeap::V8),
    (Sign::Module("python"), ForeignHeap::Python),
    (Sign::Section("google_malloc"), ForeignHeap::GoogleTcmalloc),
    (Sign::Module("tcmalloc"), ForeignHeap::SharedTcmalloc),
    (Sign::Symbol("tc_malloc"), ForeignHeap::StaticTcmalloc),
    (Sign::Module("mimalloc"), ForeignHeap::Mimalloc),
    (Sign::Module("jemalloc"), ForeignHeap::Jemalloc),
    (Sign::Module("ld-musl"), ForeignHeap::Musl),
    (Sign::Symbol("__simple_malloc"), ForeignHeap::Musl),
    (Sign::Module("libcoreclr"), ForeignHeap::DotNet),
    (Sign::Module("libruby"), ForeignHeap::Ruby),
    (Sign::Symbol("caml_alloc_shr"), ForeignHeap::OCaml),
];

impl Sign {
    fn is_in(&self, module: &Module) -> bool {
        match *self {
            Self::Module(name) => module.name.contains(name),
            Self::Section(name) => section(module, name).is_some(),
            Self::Symbol(name) => module.file.iter().chain(&module.separate_debug).any(|file| defines(file, name)),
        }
    }
}

/// The runtimes and allocators that the program has, and whose blocks are not in `heap`.
pub fn foreign_heaps(process: &Process, heap: &Heap) -> Vec<ForeignHeap> {
    let (sources, malloc_library) = (heap.sources(), heap.malloc_library());
    let modules = process.modules.with_ids().filter(|&(id, module)| {
        Some(id) != malloc_library && !module.is_ours() && (!module.is_glibc() || module.name.starts_with("ld-musl"))
    });
    let modules: Vec<_> = modules.map(|(_, module)| module).collect();
    let unread = FOREIGN_HEAPS
        .into_iter()
        .filter(|(_, foreign)| !sources.iter().any(|name| foreign.keyword().starts_with(name)));
    unread.filter(|(sign, _)| modules.iter().any(|module| sign.is_in(module))).map(|(_, foreign)| foreign).collect()
}

/// The name of an allocator that is in use, and whose blocks are not in `heap`, given its `foreign_heaps`.
pub fn unread_allocator(process: &Process, heap: &Heap, foreign_heaps: &[ForeignHeap]) -> Option<&'static str> {
    let named = foreign_heaps.iter().find_map(|foreign| match foreign {
        ForeignHeap::SharedTcmalloc | ForeignHeap::StaticTcmalloc | ForeignHeap::GoogleTcmalloc => Some("tcmalloc"),
        ForeignHeap::Mimalloc => Some("mimalloc"),
        ForeignHeap::Jemalloc => Some("jemalloc"),
        _ => None,
    });
    // A tracker has the blocks of the allocator that it stands in front of, and no territory.
    let taken = || heap.territory().iter().chain(heap.blocks.large().map(|it| heap.blocks.range(it))).collect();
    let is_read = heap.sources().contains(&"mimalloc");
    named.or_else(|| (!is_read && has_arena_of_mimalloc(process, &taken())).then_some("mimalloc"))
}

/// The language of the executable, as far as it shows without debug info.
pub fn languages(process: &Process) -> Vec<Language> {
    let Some(program) = process.modules.program() else { return Vec::new() };
    // Compilers sign their work in `.comment`, which `strip` keeps.
    let is_rust =
        section(program, ".comment").is_some_and(|text| memchr::memmem::find(text, b"rustc version").is_some());
    let is_cpp_library = |module: &Module| ["libstdc++.", "libc++."].iter().any(|name| module.name.starts_with(name));
    let signs = [
        (section(program, ".go.buildinfo").is_some(), Language::Go),
        (is_rust, Language::Rust),
        (process.modules.iter().any(is_cpp_library), Language::Cpp),
    ];
    signs.into_iter().filter_map(|(is_seen, language)| is_seen.then_some(language)).collect()
}

fn section<'a>(module: &'a Module, name: &str) -> Option<&'a [u8]> {
    module.file.as_ref()?.elf().section_by_name(name)?.data().ok()
}

/// Whether `file` defines the symbol `name`. Few files mention it at all, which is quicker to see.
fn defines(file: &ElfFile, name: &str) -> bool {
    let elf = file.elf();
    let mut strings = [".dynstr", ".strtab"].into_iter().filter_map(|table| elf.section_by_name(table)?.data().ok());
    strings.any(|strings| memchr::memmem::find(strings, name.as_bytes()).is_some())
        && elf.symbols().chain(elf.dynamic_symbols()).any(|symbol| symbol.is_definition() && symbol.name() == Ok(name))
}
