//! The program and its shared libraries, found from their headers in memory, without asking the loader.

use super::symbols::{Symbol, Symbols, demangle};
use super::{Address, ElfFile, FileLocator, Mapping, Snapshot, wasm};
use heapstats_notation::libraries;
use object::LittleEndian as LE;
use object::Object;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use std::ops::{Index, Range};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The executable, or one shared library.
#[derive(Default)]
pub struct Module {
    /// The file's name, without its folder.
    pub name: String,
    /// The file's path on the program's machine.
    pub path: PathBuf,
    /// Whether this is the executable.
    pub is_program: bool,
    /// Whether it is a language's own library, an allocator, or ours. Those are no part of a program in particular.
    pub is_standard: bool,
    /// The GNU build id, which is empty if there is none.
    pub build_id: Vec<u8>,
    /// What to add to an address in its file.
    pub bias: Address,
    /// From its first segment to its last. Anything may be mapped in the holes between them, other modules too.
    pub range: Range<Address>,
    /// The loaded segments, in whole pages.
    segments: Vec<Range<Address>>,
    /// The segments that have its variables.
    pub writable: Vec<Range<Address>>,
    /// The segments that have its constants, which are its code unless the linker has kept them apart.
    pub constants: Vec<Range<Address>>,
    /// The address of its `.dynamic` section.
    pub dynamic: Option<Address>,
    /// The address of its `.eh_frame_hdr` section.
    pub eh_frame_header: Option<Address>,
    /// The size and alignment of its thread-locals.
    pub tls: Option<(u64, u64)>,
    /// Its file, unless that has been deleted or replaced.
    pub file: Option<ElfFile>,
    /// The file with its debug info, if that is not `file`.
    pub separate_debug: Option<ElfFile>,
    /// Where that is on this machine.
    separate_debug_path: PathBuf,
    /// The file, if the program is WebAssembly.
    pub wasm: Option<wasm::File>,
    /// Whether it names a dynamic loader, as only executables and libc do.
    pub has_loader: bool,
    symbols: OnceLock<Symbols>,
}

/// A module's position among the [`Modules`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModuleId(u32);

impl ModuleId {
    /// The module's position among all, which is also that in an image.
    pub fn position(self) -> u32 {
        self.0
    }
}

/// All the modules of a program.
pub struct Modules {
    /// In order of address.
    list: Vec<Module>,
    /// The segments of all modules, in order of address.
    segments: Vec<(Range<Address>, ModuleId)>,
}

impl Index<ModuleId> for Modules {
    type Output = Module;

    fn index(&self, id: ModuleId) -> &Module {
        &self.list[id.0 as usize]
    }
}

impl Modules {
    pub fn new(mut list: Vec<Module>) -> Self {
        for module in &mut list {
            module.is_standard = module.is_ours() || module.is_musl() || libraries::of_module(&module.name).is_some();
        }
        let mut segments = Vec::new();
        for (id, module) in (0..).map(ModuleId).zip(&list) {
            segments.extend(module.segments.iter().map(|segment| (segment.clone(), id)));
        }
        segments.sort_by_key(|(segment, _)| segment.end);
        Self { list, segments }
    }

    /// Finds the modules among the mappings of `snapshot`, and opens their files.
    pub fn find(snapshot: &Snapshot) -> Self {
        let mut modules: Vec<Module> = Vec::new();
        let may_have_headers = |mapping: &&Mapping| mapping.offset == 0 && mapping.is_file() && !mapping.shared;
        for mapping in snapshot.mappings.iter().filter(may_have_headers) {
            if !modules.iter().flat_map(|module| &module.segments).any(|segment| segment.contains(&mapping.start)) {
                let is_program =
                    snapshot.files.program.as_ref().map_or(modules.is_empty(), |path| *path == mapping.path);
                modules.extend(Module::read(snapshot, mapping, is_program));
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

    /// Looks for the separate debug file of each module that has no debug info in its own.
    pub fn find_debug_files(&mut self, files: &FileLocator) {
        for module in &mut self.list {
            let (path, file) = (module.path.display(), module.file.as_ref());
            if file.is_some_and(ElfFile::has_debug_info) {
                log::info!("{path}: has its own debug info");
            } else if module.is_ours() {
                continue;
            } else if let Some(found) = files.debug_file(&module.path, file, &module.build_id) {
                log::info!("{path}: debug info is in {}", found.path.display());
                (module.separate_debug, module.separate_debug_path) = (Some(found.file), found.path);
            } else {
                let lacks = if file.is_some() { "no debug info" } else { "no file and no debug info" };
                log::info!("{path}: {lacks} found for build id `{}`", super::files::hex(&module.build_id));
            }
        }
    }

    /// Calls the executable `name` if that is a link beside it. A program such as `redis-server` is known by its link.
    pub fn adopt_link_name(&mut self, name: &str, files: &FileLocator) {
        for program in self.list.iter_mut().filter(|module| module.is_program) {
            let [link, file] = [&program.path.with_file_name(name), &program.path].map(|path| files.in_root(path));
            if link.is_file() && file.is_file() && same_file::is_same_file(link, file).unwrap_or(false) {
                program.name = name.into();
            }
        }
    }

    /// The modules, in order of address.
    pub fn iter(&self) -> impl Iterator<Item = &Module> {
        self.list.iter()
    }

    /// The modules with their ids, in order of address.
    pub fn with_ids(&self) -> impl Iterator<Item = (ModuleId, &Module)> {
        (0..).map(ModuleId).zip(&self.list)
    }

    /// The id of the first module that is `wanted`.
    pub fn id_where(&self, wanted: impl Fn(&Module) -> bool) -> Option<ModuleId> {
        self.with_ids().find(|(_, module)| wanted(module)).map(|(id, _)| id)
    }

    /// The executable.
    pub fn program(&self) -> Option<&Module> {
        self.iter().find(|module| module.is_program)
    }

    /// The id of the module that has a segment at `address`.
    pub fn id_at(&self, address: Address) -> Option<ModuleId> {
        // Most words are small numbers or text.
        (self.segments.first()?.0.start..self.segments.last()?.0.end).contains(&address).then_some(())?;
        let (segment, id) = self.segments.get(self.segments.partition_point(|(segment, _)| segment.end <= address))?;
        segment.contains(&address).then_some(*id)
    }

    /// The module that has a segment at `address`.
    pub fn at(&self, address: Address) -> Option<&Module> {
        self.id_at(address).map(|id| &self[id])
    }

    /// The code that a pointer to a function leads to. In WebAssembly that is an index into a table.
    pub fn function(&self, pointer: u64) -> Option<Address> {
        self.list.first().and_then(|module| module.wasm.as_ref()).map_or(Some(pointer), |wasm| wasm.function(pointer))
    }

    /// The address of a variable or function that one of the `wanted` modules defines.
    pub fn lookup(&self, wanted: impl Fn(&Module) -> bool, name: &str) -> Option<Address> {
        self.iter().filter(|module| wanted(module)).find_map(|module| module.lookup(name))
    }
}

impl Module {
    /// The module whose headers are at the start of the mapping `first`, if there is one.
    fn read(snapshot: &Snapshot, first: &Mapping, is_program: bool) -> Option<Self> {
        let Snapshot { memory, files, page_size: page, .. } = snapshot;
        let image = memory.bytes_from(first.start);
        let headers = FileHeader64::<LE>::parse(image).ok()?.program_headers(LE, image).ok()?;
        let of_type = |wanted| headers.iter().filter(move |header| header.p_type(LE) == wanted);
        let lowest = of_type(elf::PT_LOAD).next()?;
        let bias = first.start.wrapping_sub(lowest.p_vaddr(LE).wrapping_sub(lowest.p_offset(LE)));
        let range = |header: &elf::ProgramHeader64<LE>| {
            let start = header.p_vaddr(LE).wrapping_add(bias);
            start..start.saturating_add(header.p_memsz(LE))
        };
        let pages = |bytes: Range<Address>| bytes.start / page * page..bytes.end.div_ceil(*page).saturating_mul(*page);
        let with_flag = |flag| of_type(elf::PT_LOAD).filter(move |header| header.p_flags(LE) & flag != 0).map(range);
        // A file that is only mapped to be read is not a module.
        let code = with_flag(elf::PF_X).next()?.start;
        snapshot.mapping_at(code).filter(|mapping| mapping.executable)?;
        let build_id = of_type(elf::PT_NOTE).find_map(|header| {
            let bytes = memory.bytes(range(header).start, header.p_memsz(LE))?;
            let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, header.p_align(LE), bytes).ok()?;
            let mut notes = std::iter::from_fn(|| notes.next().ok()?);
            Some(notes.find(|note| note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?.desc())
        });
        let build_id = build_id.unwrap_or_default();
        let path = super::files::original_path(&first.path);
        let apart: Vec<_> = of_type(elf::PT_LOAD).filter(|header| header.p_flags(LE) == elf::PF_R).map(range).collect();
        Some(Self {
            name: path.file_name()?.to_string_lossy().into(),
            is_program,
            is_standard: false,
            build_id: build_id.into(),
            bias,
            range: first.start..of_type(elf::PT_LOAD).map(|header| range(header).end).max()?,
            segments: of_type(elf::PT_LOAD).map(range).map(pages).collect(),
            writable: with_flag(elf::PF_W).collect(),
            constants: if apart.is_empty() { with_flag(elf::PF_X).collect() } else { apart },
            dynamic: of_type(elf::PT_DYNAMIC).next().map(|header| range(header).start),
            eh_frame_header: of_type(elf::PT_GNU_EH_FRAME).next().map(|header| range(header).start),
            tls: of_type(elf::PT_TLS).next().map(|header| (header.p_memsz(LE), header.p_align(LE).max(1))),
            separate_debug: None,
            separate_debug_path: PathBuf::new(),
            file: files.module(first, is_program, build_id),
            path,
            wasm: None,
            has_loader: of_type(elf::PT_INTERP).next().is_some(),
            symbols: OnceLock::new(),
        })
    }

    /// A WebAssembly program whose static data lies in `data`.
    pub fn of_wasm(name: String, data: Range<Address>, wasm: Option<wasm::File>) -> Self {
        let (segments, writable) = (vec![data.clone()], vec![data.clone()]);
        Self { name, is_program: true, range: data, segments, writable, wasm, ..Self::default() }
    }

    /// A module of which only the `name` and the `build_id` are known. Its addresses are those of its file.
    pub fn of_build(name: &str, build_id: &[u8]) -> Self {
        // The name is from an image, and must not lead to other folders.
        let path = PathBuf::from("/").join(Path::new(name).file_name().unwrap_or_default());
        Self { name: name.into(), path, build_id: build_id.into(), ..Self::default() }
    }

    /// The file that has the module's DWARF, and where that is on this machine.
    pub fn debug_file(&self, files: &FileLocator) -> Option<(PathBuf, &ElfFile)> {
        let named = files.executable.clone().filter(|_| self.is_program);
        let own = self.file.as_ref().map(|file| (named.unwrap_or_else(|| files.in_root(&self.path)), file));
        let separate = self.separate_debug.as_ref().map(|file| (self.separate_debug_path.clone(), file));
        separate.or(own).filter(|(_, file)| file.has_debug_info())
    }

    /// Where its functions are. WebAssembly's have addresses of their own.
    pub fn code(&self) -> Range<Address> {
        self.wasm.as_ref().map_or(self.range.clone(), |wasm| 0..wasm.code_size())
    }

    /// Its loaded segments, in whole pages.
    pub fn segments(&self) -> &[Range<Address>] {
        &self.segments
    }

    /// Whether this is one of heapstats' own libraries.
    pub fn is_ours(&self) -> bool {
        self.name.starts_with("libheapstats")
    }

    pub fn is_libc(&self) -> bool {
        self.name.starts_with("libc.so") || self.name.starts_with("libc-2.")
    }

    /// Whether this is musl's library, which is also its loader.
    pub fn is_musl(&self) -> bool {
        self.name.starts_with("ld-musl") || self.name.starts_with("libc.musl") || self.name == "libc.so"
    }

    /// Whether this is libc, the loader, or a separate `libpthread`.
    pub fn is_glibc(&self) -> bool {
        self.is_libc() || ["ld-", "libpthread"].iter().any(|prefix| self.name.starts_with(prefix))
    }

    /// The module's symbols, which are read on first use.
    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(self.file.iter().chain(&self.separate_debug)))
    }

    /// The variable or function that covers `address`.
    pub fn symbol_at(&self, address: Address) -> Option<&Symbol<'_>> {
        self.symbols().at(address.wrapping_sub(self.bias))
    }

    /// The name that the source gives one of the module's symbols.
    pub fn source_name(&self, symbol: &Symbol) -> String {
        let is_go = || self.file.as_ref().is_some_and(|file| file.elf().section_by_name(".go.buildinfo").is_some());
        // A dot in one of Go's names follows the package. In one of C's it starts a suffix, which has a number.
        let is_qualified =
            symbol.name.split_once('.').is_some_and(|(_, rest)| !rest.split('.').any(|it| it.parse::<u64>().is_ok()));
        if is_qualified && is_go() { symbol.name.into() } else { demangle(symbol.name) }
    }

    /// The address of the variable or function whose mangled name is `name`.
    pub fn lookup(&self, name: &str) -> Option<Address> {
        self.symbols().named(name).map(|symbol| symbol.range.start.wrapping_add(self.bias))
    }
}
