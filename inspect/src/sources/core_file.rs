//! A Linux core file, from the kernel or from gdb: segments of memory, and notes about threads and mapped files.

use super::{core_headers, module_files};
use crate::Error;
use crate::process::files::path_from_bytes;
use crate::process::{Address, Architecture, FileLocator, Mapping, Memory, Ranges, Registers, Snapshot, Thread};
use crate::process::{PageRun, PageState};
use bytes::Bytes;
use heapstats_format::facts::Note;
use heapstats_format::figure;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use std::collections::BTreeMap;
use std::ops::Range;

/// Where `NT_PRSTATUS` has the thread's id and its registers, and `NT_PRPSINFO` the process's id; in words.
const TID: usize = 4;
const REGISTERS: usize = 14;
const PID: usize = 3;
/// Keys of the auxiliary vector: the executable's program headers, the page size, and some bytes on the first stack.
const AT_PHDR: u64 = 3;
const AT_PAGESZ: u64 = 6;
const AT_RANDOM: u64 = 25;
/// The smallest page.
const PAGE: u64 = 4096;

/// What the core's notes say.
#[derive(Default)]
struct Notes {
    pid: u64,
    threads: Vec<ThreadNotes>,
    files: Vec<Mapping>,
    auxiliary_vector: BTreeMap<u64, u64>,
}

/// The notes of one thread. The words are those of [`Registers::from_kernel`].
#[derive(Default)]
struct ThreadNotes {
    tid: i32,
    saved: Vec<u64>,
    vectors: Vec<u64>,
    tls: Address,
}

/// Reads the `core` of a program of either architecture, whose modules `files` finds.
///
/// `holes` are the offsets at which the core is a sparse file. They may be left out; then their zeros are read.
pub fn read(core: Bytes, holes: &[Range<u64>], files: FileLocator) -> Result<Snapshot, Error> {
    let (architecture, segments) = segments(&core)?;
    let notes = Notes::read(&core, segments).ok_or(Error::CorruptCoreNotes)?;
    if !core_headers::are_consistent(segments, &notes.files, notes.auxiliary_vector.get(&AT_RANDOM).copied()) {
        return Err(Error::CorruptCoreHeaders);
    }
    let threads = notes.threads.iter().map(|ThreadNotes { tid, saved, vectors, tls }| {
        let registers = Registers::from_kernel(architecture, saved, vectors, *tls)?;
        Some(Thread { tid: *tid, name: [0; 16], registers: Some(registers) })
    });
    let (mappings, memory) = layout(&core, holes, segments, &notes);
    let mut snapshot = Snapshot::new(architecture, memory);
    snapshot.threads = threads.collect::<Option<_>>().ok_or(Error::CorruptCoreNotes)?;
    snapshot.mappings = mappings;
    snapshot.may_lack_mappings = true;
    snapshot.page_size = Some(notes.auxiliary(AT_PAGESZ)).filter(|size| size.is_power_of_two()).unwrap_or(PAGE);
    snapshot.info.pid = notes.pid;
    let program = snapshot.mapping_at(notes.auxiliary(AT_PHDR)).map(|mapping| mapping.path.clone());
    snapshot.files = FileLocator { program, ..files };
    measure_resident(&mut snapshot);
    add_missing_headers(&mut snapshot);
    let missing = module_files::add_to(&mut snapshot);
    snapshot.notes.extend(unmeasured_files(&snapshot));
    let mut files: Vec<_> = missing.iter().map(|mapping| mapping.path.display().to_string()).collect();
    files.dedup();
    snapshot.notes.extend((!files.is_empty()).then_some(Note::FilesMissing { files }));
    Ok(snapshot)
}

/// Only the memory in `core`, with no module's file.
#[cfg(fuzzing)]
pub fn memory(core: &Bytes) -> Option<Memory> {
    let (_, segments) = segments(core).ok()?;
    Some(layout(core, &[], segments, &Notes::read(core, segments)?).1)
}

/// Estimates the resident bytes, of which a core has no record: a page that was never touched is all zeros.
fn measure_resident(snapshot: &mut Snapshot) {
    let (memory, mut blank) = (&snapshot.memory, Vec::<Range<Address>>::new());
    // A core has a file's pages only if the program has changed some, or if they are a module's headers.
    let is_module =
        |mapping: &Mapping, all: &[Mapping]| all.iter().any(|other| other.executable && other.path == mapping.path);
    for position in 0..snapshot.mappings.len() {
        let mapping = &snapshot.mappings[position];
        let is_whole = memory.bytes(mapping.start, mapping.end - mapping.start).is_some();
        if !is_whole || mapping.is_file() && !mapping.writable && is_module(mapping, &snapshot.mappings) {
            continue;
        }
        let mut resident = 0;
        for page in memory.written(mapping.range()).flat_map(|piece| piece.step_by(PAGE as usize)) {
            match blank.last_mut() {
                _ if memory.bytes(page, PAGE).is_none_or(|bytes| bytes.iter().any(|&byte| byte != 0)) => {
                    resident += PAGE
                }
                Some(last) if last.end == page => last.end += PAGE,
                _ => blank.push(page..page + PAGE),
            }
        }
        let mapping = &mut snapshot.mappings[position];
        (mapping.resident, mapping.rss, mapping.pss) = (resident, resident, resident);
    }
    snapshot.memory.add_blank(blank);
    let measured = snapshot.mappings.iter().filter(|mapping| mapping.rss > 0);
    let written = measured.flat_map(|mapping| snapshot.memory.written(mapping.range()));
    snapshot.pages = written.map(|range| PageRun { range, state: PageState::Resident }).collect();
    snapshot.info.figures.push((figure::RESIDENT_IS_ESTIMATED.into(), 1));
    let resident = snapshot.mappings.iter().map(|mapping| mapping.resident).sum();
    snapshot.info.figures.push((figure::RESIDENT.into(), resident));
}

/// A note on the mapped files of which the snapshot has nothing, if they could be much of its resident memory.
fn unmeasured_files(snapshot: &Snapshot) -> Option<Note> {
    const NOTABLE: u64 = 32 << 20;
    let files = snapshot.mappings.iter().filter(|mapping| mapping.is_file());
    let present = files.clone().filter(|mapping| snapshot.memory.word(mapping.start).is_some());
    let present: rustc_hash::FxHashSet<_> = present.map(|mapping| &mapping.path).collect();
    let absent = files.filter(|mapping| !present.contains(&mapping.path));
    let length = |mapping: &Mapping| mapping.end - mapping.start;
    let bytes = absent.clone().map(length).fold(0, u64::saturating_add);
    let largest = absent.max_by_key(|mapping| length(mapping))?.path.display().to_string();
    let resident: u64 = snapshot.mappings.iter().map(|mapping| mapping.resident).sum();
    (bytes >= NOTABLE.max(resident / 4)).then_some(Note::MappedFilesUnmeasured { bytes, largest })
}

/// Takes the first page of a module from its file, if the core lacks it. Such a file can only be taken on trust.
fn add_missing_headers(snapshot: &mut Snapshot) {
    let Snapshot { memory, mappings, files, .. } = snapshot;
    let lacking =
        mappings.iter().filter(|first| first.offset == 0 && first.is_file() && memory.word(first.start).is_none());
    let headers = lacking.filter_map(|first| {
        let file = files.module(first, files.program.as_ref() == Some(&first.path), &[])?;
        Some((first.start, file.bytes().slice(..file.bytes().len().min(PAGE as usize))))
    });
    let headers: Vec<_> = headers.collect();
    memory.extend(headers);
}

/// The architecture and the program headers of `core`, once it is known to have all its segments.
fn segments(core: &[u8]) -> Result<(Architecture, &[ProgramHeader64<LE>]), Error> {
    let is_core = |header: &&FileHeader64<LE>| header.is_little_endian() && header.e_type(LE) == elf::ET_CORE;
    let is_cut = core.len() < size_of::<FileHeader64<LE>>() && core.starts_with(&elf::ELFMAG);
    let header = FileHeader64::<LE>::parse(core).ok().filter(is_core);
    let header = header.ok_or(if is_cut { Error::TruncatedCore } else { Error::NotACore })?;
    let machine = header.e_machine(LE);
    let architecture = Architecture::of_elf_machine(machine).ok_or(Error::UnknownProcessor(machine))?;
    let segments = header.program_headers(LE, core).map_err(|_| Error::TruncatedCore)?;
    if segments.iter().any(|segment| segment.data(LE, core).is_err()) {
        return Err(Error::TruncatedCore);
    }
    Ok((architecture, segments))
}

impl Notes {
    fn read(core: &[u8], segments: &[ProgramHeader64<LE>]) -> Option<Self> {
        let mut all = Self::default();
        for mut notes in segments.iter().filter_map(|segment| segment.notes(LE, core).ok()?) {
            while let Some(note) = notes.next().ok()? {
                let words: Vec<u64> = note.desc().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
                match (note.n_type(LE), all.threads.last_mut()) {
                    _ if note.name() != b"CORE" && note.name() != b"LINUX" => {}
                    (elf::NT_PRSTATUS, _) => {
                        let (tid, saved) = (*words.get(TID)? as i32, words.get(REGISTERS..)?.into());
                        all.threads.push(ThreadNotes { tid, saved, ..ThreadNotes::default() })
                    }
                    (elf::NT_PRFPREG, Some(thread)) if thread.vectors.is_empty() => thread.vectors = words,
                    // The note that starts the thread of these registers is damaged.
                    (elf::NT_PRFPREG, _) => return None,
                    (elf::NT_ARM_TLS, Some(thread)) => thread.tls = *words.first()?,
                    (elf::NT_PRPSINFO, _) => all.pid = u64::from(*words.get(PID)? as u32),
                    (elf::NT_AUXV, _) => {
                        all.auxiliary_vector = words.as_chunks().0.iter().map(|&[key, value]| (key, value)).collect()
                    }
                    (elf::NT_FILE, _) => all.files = mapped_files(&words, note.desc())?,
                    _ => {}
                }
            }
        }
        (!all.threads.is_empty()).then_some(all)
    }

    /// The value of `key` in the auxiliary vector, or 0.
    fn auxiliary(&self, key: u64) -> u64 {
        self.auxiliary_vector.get(&key).copied().unwrap_or(0)
    }
}

/// The mappings that `NT_FILE` lists. `words` and `bytes` are both the whole note.
fn mapped_files(words: &[u64], bytes: &[u8]) -> Option<Vec<Mapping>> {
    let ([count, unit], rest) = words.split_first_chunk()?;
    let entries = rest.as_chunks().0.get(..*count as usize)?;
    let names = bytes[16 + 24 * entries.len()..].split(|&byte| byte == 0);
    // gdb leaves out the segments of unchanged code, and with them their permissions.
    let file = |(&[start, end, offset], name): (&[u64; 3], &[u8])| {
        let (path, offset) = (path_from_bytes(name), offset.wrapping_mul(*unit));
        Mapping { start, end, offset, path, readable: true, executable: true, ..Mapping::default() }
    };
    Some(entries.iter().zip(names).map(file).collect())
}

/// The mappings, and the memory that the core has. What lies in its `holes` is blank.
fn layout(
    core: &Bytes,
    holes: &[Range<u64>],
    segments: &[ProgramHeader64<LE>],
    notes: &Notes,
) -> (Vec<Mapping>, Memory) {
    let mut mappings: BTreeMap<_, _> = notes.files.iter().map(|file| (file.start, file.clone())).collect();
    // Each run of segments: its address, and its offsets in the core.
    let mut spans: Vec<(Address, Range<u64>)> = Vec::new();
    for segment in segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD && segment.p_vaddr(LE) < 1 << 56)
    {
        let (start, flags, (offset, length)) = (segment.p_vaddr(LE), segment.p_flags(LE), segment.file_range(LE));
        let end = start.saturating_add(segment.p_memsz(LE));
        let mapping = mappings.entry(start).or_insert(Mapping { start, end, ..Mapping::default() });
        [mapping.readable, mapping.writable, mapping.executable] =
            [elf::PF_R, elf::PF_W, elf::PF_X].map(|flag| flags & flag != 0);
        if mapping.range().contains(&notes.auxiliary(AT_RANDOM)) {
            mapping.path = "[stack]".into();
        }
        // An object may lie across two segments.
        let is_whole = length == mapping.end.wrapping_sub(start) && (mapping.writable || !mapping.is_file());
        match spans.last_mut() {
            _ if length == 0 => {}
            Some((first, last)) if is_whole && *first + (last.end - last.start) == start && last.end == offset => {
                last.end += length
            }
            _ => spans.push((start, offset..offset + length)),
        }
    }
    let data: Ranges = Ranges::from_iter(holes.iter().cloned()).gaps_in(0..core.len() as u64).into_iter().collect();
    let blank = spans.iter().flat_map(|(start, offsets)| {
        let address = move |offset| start + (offset - offsets.start);
        data.gaps_in(offsets.clone()).into_iter().map(move |hole| address(hole.start)..address(hole.end))
    });
    let regions =
        spans.iter().map(|(start, offsets)| (*start, core.slice(offsets.start as usize..offsets.end as usize)));
    let memory = Memory::new(regions.collect(), blank.collect());

    let is_sound = |mapping: &Mapping| {
        mapping.start.checked_add(PAGE).is_some_and(|least| (least..1 << 56).contains(&mapping.end))
    };
    let mut mappings: Vec<_> = mappings.into_values().filter(is_sound).collect();
    mappings.dedup_by(|later, earlier| later.start < earlier.end);
    // Nothing is known of memory that the core leaves out.
    for mapping in mappings.iter_mut().filter(|mapping| mapping.is_anonymous()) {
        mapping.readable &= memory.bytes(mapping.start, mapping.end - mapping.start).is_some();
    }
    (mappings, memory)
}
