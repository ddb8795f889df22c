//! The program and its shared libraries, found from their headers in memory, without asking the loader.

use super::symbols::{Symbol, Symbols};
use super::{Address, Elf, Locator, Mapping, Memory, files, wasm};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use std::cell::OnceCell;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Module {
    pub name: String,
    pub path: PathBuf,
    pub is_program: bool,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    /// What to add to an address in its file.
    pub bias: Address,
    /// From its first segment to its last. Anything may be mapped in the holes between them, other modules too.
    pub range: Range<Address>,
    /// In whole pages.
    segments: Vec<Range<Address>>,
    pub writable: Vec<Range<Address>>,
    /// The segments that have its constants, which are its code unless the linker has kept them apart.
    pub constants: Vec<Range<Address>>,
    pub dynamic: Option<Address>,
    pub eh_frame_header: Option<Address>,
    /// The size and alignment of its thread-locals.
    pub tls: Option<(u64, u64)>,
    /// Missing if it has been deleted or replaced.
    pub file: Option<Elf>,
    /// Missing if there is none, or `file` has the debug info.
    pub separate_debug: Option<Elf>,
    /// The file, if the program is WebAssembly.
    pub wasm: Option<wasm::File>,
    has_loader: bool,
    symbols: OnceCell<Symbols>,
}

/// In address order; and all their segments, each with its module's position.
pub struct Modules(pub Vec<Module>, Vec<(Range<Address>, usize)>);

impl Modules {
    pub fn new(modules: Vec<Module>) -> Self {
        let mut segments = Vec::new();
        for (index, module) in modules.iter().enumerate() {
            segments.extend(module.segments.iter().map(|segment| (segment.clone(), index)));
        }
        segments.sort_by_key(|(segment, _)| segment.end);
        Self(modules, segments)
    }

    pub fn find(memory: &Memory, mappings: &[Mapping], files: &Locator) -> Self {
        let mut modules: Vec<Module> = Vec::new();
        for mapping in
            mappings.iter().filter(|mapping| mapping.offset == 0 && mapping.path.is_absolute() && !mapping.shared)
        {
            if !modules.iter().flat_map(|module| &module.segments).any(|segment| segment.contains(&mapping.start)) {
                let is_program = files.program.as_ref().map_or(modules.is_empty(), |program| *program == mapping.path);
                modules.extend(Module::read(memory, mapping, mappings, is_program, files));
            }
        }
        // The kernel takes the loader for the program if that was started by hand.
        if let Some(program) = modules.iter().position(|module| module.has_loader && !module.is_glibc())
            && modules.iter().any(|module| module.is_program && module.is_glibc())
        {
            modules.iter_mut().enumerate().for_each(|(index, module)| module.is_program = index == program);
        }
        Self::new(modules)
    }

    /// A program that was started through a link beside it is known by that name: `redis-server` is one.
    pub fn adopt_link_name(&mut self, name: &str, files: &Locator) {
        let file = |path: &Path| files.in_root(path).metadata().map(|found| (found.dev(), found.ino())).ok();
        for program in self.0.iter_mut().filter(|module| module.is_program) {
            if file(&program.path.with_file_name(name)).is_some_and(|link| Some(link) == file(&program.path)) {
                program.name = name.into();
            }
        }
    }

    pub fn program(&self) -> Option<&Module> {
        self.0.iter().find(|module| module.is_program)
    }

    pub fn position(&self, address: Address) -> Option<usize> {
        let (segment, index) = self.1.get(self.1.partition_point(|(segment, _)| segment.end <= address))?;
        segment.contains(&address).then_some(*index)
    }

    pub fn at(&self, address: Address) -> Option<&Module> {
        self.position(address).map(|index| &self.0[index])
    }

    /// The code that a pointer to a function leads to. In WebAssembly that is an index into a table.
    pub fn function(&self, pointer: u64) -> Option<Address> {
        self.0.first().and_then(|module| module.wasm.as_ref()).map_or(Some(pointer), |wasm| wasm.function(pointer))
    }

    /// The address of a variable or function that some module defines.
    pub fn lookup(&self, wanted: impl Fn(&Module) -> bool, name: &str) -> Option<Address> {
        self.0.iter().filter(|module| wanted(module)).find_map(|module| module.lookup(name))
    }
}

impl Module {
    fn read(memory: &Memory, first: &Mapping, mappings: &[Mapping], is_program: bool, files: &Locator) -> Option<Self> {
        let image = memory.from(first.start);
        let headers = FileHeader64::<LE>::parse(image).ok()?.program_headers(LE, image).ok()?;
        let of_type = |wanted| headers.iter().filter(move |header| header.p_type(LE) == wanted);
        let lowest = of_type(elf::PT_LOAD).next()?;
        let bias = first.start.wrapping_sub(lowest.p_vaddr(LE).wrapping_sub(lowest.p_offset(LE)));
        let range = |header: &elf::ProgramHeader64<LE>| {
            let start = header.p_vaddr(LE).wrapping_add(bias);
            start..start.saturating_add(header.p_memsz(LE))
        };
        let page = crate::sys::page_size() as u64;
        let pages = |bytes: Range<Address>| bytes.start / page * page..bytes.end.div_ceil(page).saturating_mul(page);
        let with_flag = |flag| of_type(elf::PT_LOAD).filter(move |header| header.p_flags(LE) & flag != 0).map(range);
        // A file that is only mapped to be read is not a module.
        let code = with_flag(elf::PF_X).next()?.start;
        mappings.iter().find(|mapping| mapping.range().contains(&code)).filter(|mapping| mapping.executable)?;
        let build_id = of_type(elf::PT_NOTE).find_map(|header| {
            let bytes = memory.bytes(range(header).start, header.p_memsz(LE))?;
            let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, header.p_align(LE), bytes).ok()?;
            let mut notes = std::iter::from_fn(|| notes.next().ok()?);
            Some(notes.find(|note| note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?.desc())
        });
        let build_id = build_id.unwrap_or_default();
        let path = PathBuf::from(first.path.to_string_lossy().trim_end_matches(" (deleted)"));
        let file = files.module(first, is_program, build_id);
        let has_own = file.as_ref().is_some_and(files::has_debug_info);
        let apart: Vec<_> = of_type(elf::PT_LOAD).filter(|header| header.p_flags(LE) == elf::PF_R).map(range).collect();
        Some(Self {
            name: path.file_name()?.to_string_lossy().into(),
            is_program,
            build_id: build_id.into(),
            bias,
            range: first.start..of_type(elf::PT_LOAD).map(|header| range(header).end).max()?,
            segments: of_type(elf::PT_LOAD).map(range).map(pages).collect(),
            writable: with_flag(elf::PF_W).collect(),
            constants: if apart.is_empty() { with_flag(elf::PF_X).collect() } else { apart },
            dynamic: of_type(elf::PT_DYNAMIC).next().map(|header| range(header).start),
            eh_frame_header: of_type(elf::PT_GNU_EH_FRAME).next().map(|header| range(header).start),
            tls: of_type(elf::PT_TLS).next().map(|header| (header.p_memsz(LE), header.p_align(LE).max(1))),
            separate_debug: if has_own { None } else { files.debug_file(&path, file.as_ref(), build_id) },
            file,
            path,
            wasm: None,
            has_loader: of_type(elf::PT_INTERP).next().is_some(),
            symbols: OnceCell::new(),
        })
    }

    /// A WebAssembly program whose static data lies in `data`.
    pub fn of_wasm(name: String, data: Range<Address>, wasm: Option<wasm::File>) -> Self {
        let (segments, writable) = (vec![data.clone()], vec![data.clone()]);
        Self { name, is_program: true, range: data, segments, writable, wasm, ..Self::default() }
    }

    /// Where its functions are. WebAssembly's have addresses of their own.
    pub fn code(&self) -> Range<Address> {
        self.wasm.as_ref().map_or(self.range.clone(), |wasm| 0..wasm.code.end - wasm.code.start)
    }

    pub fn is_ours(&self) -> bool {
        self.name.starts_with("libheapstats")
    }

    pub fn is_libc(&self) -> bool {
        self.name.starts_with("libc.so") || self.name.starts_with("libc-2.")
    }

    /// libc, the loader, and `libpthread` where that is apart.
    pub fn is_glibc(&self) -> bool {
        self.is_libc() || ["ld-", "libpthread"].iter().any(|prefix| self.name.starts_with(prefix))
    }

    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(self.file.iter().chain(&self.separate_debug)))
    }

    /// The variable or function that covers `address`.
    pub fn symbol_at(&self, address: Address) -> Option<&Symbol> {
        self.symbols().at(address.wrapping_sub(self.bias))
    }

    pub fn lookup(&self, name: &str) -> Option<Address> {
        self.symbols().named(name).map(|symbol| symbol.range.start.wrapping_add(self.bias))
    }
}
