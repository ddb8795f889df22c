//! A core file, from the kernel or from gdb: segments of memory, and notes about threads and mapped files.

use super::{Captured, Files};
use crate::Error;
use crate::capture::Subject;
use crate::process::{Address, Locator, Mapping, Memory, Stopped, Thread, arch, files};
use heapstats_format::{Info, figure};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

const TRUNCATED: &str = "the core file is truncated; copy it again, or raise `ulimit -c` (for systemd, ProcessSizeMax \
                         and ExternalSizeMax) and take another";
/// Where `NT_PRSTATUS` has the thread's id and its registers, and `NT_PRPSINFO` the process's id; in words.
const TID: usize = 4;
const REGISTERS: usize = 14;
const PID: usize = 3;

#[derive(Default)]
struct Notes {
    pid: u64,
    threads: Vec<(i32, arch::KernelRegisters, arch::KernelVectors, Address)>,
    files: Vec<Mapping>,
    /// Addresses in the program's headers, and on the first thread's stack.
    in_program: Address,
    on_stack: Address,
}

/// `time_ms` is when the file was written.
pub fn capture<'a>(core: &'a [u8], time_ms: u64, given: &Files) -> Result<Captured<'a>, Error> {
    let segments = segments(core).map_err(Error::failed)?;
    let notes = Notes::read(core, segments)
        .ok_or(Error::failed("the core file's notes are corrupt or missing; take another"))?;
    let (mut mappings, mut regions) = layout(core, segments, &notes);
    let program =
        mappings.iter().find(|mapping| mapping.range().contains(&notes.in_program)).map(|mapping| mapping.path.clone());
    let locator = given.apply(Locator { program, ..Locator::default() });
    // Without its first page a file can only be taken on trust.
    for first in mappings.iter().filter(|mapping| mapping.offset == 0 && mapping.path.is_absolute()) {
        if !regions.iter().any(|(start, bytes)| first.start.wrapping_sub(*start) < bytes.len() as u64) {
            let file = locator.module(first, locator.program.as_ref() == Some(&first.path), &[]);
            regions.extend(file.map(|file| (first.start, &file.data()[..file.data().len().min(4096)])));
        }
    }
    let missing = super::add_from_files(&mut regions, &mappings, &locator);
    let mut missing: Vec<_> = missing.into_iter().map(|mapping| mapping.path.display().to_string()).collect();
    missing.dedup();
    let memory = Memory::new(regions);
    // A page that was never touched is all zeros.
    for mapping in mappings.iter_mut().filter(|mapping| mapping.writable) {
        let pages = memory.bytes(mapping.start, mapping.end - mapping.start).unwrap_or_default().chunks(4096);
        mapping.resident = 4096 * pages.filter(|page| page.iter().any(|&byte| byte != 0)).count() as u64;
    }
    let figures = vec![(figure::RESIDENT.into(), mappings.iter().map(|mapping| mapping.resident).sum())];
    let mut info = Info { pid: notes.pid, time_ms, figures, ..Info::default() };
    if !missing.is_empty() {
        let (names, advice) = (missing.join(", "), "pass a copy of that machine's files with --sysroot");
        info.notes.push(format!(
            "These files are missing, or are of another build, so names and types are too: {names}; {advice}."
        ));
    }
    let thread = |(tid, saved, vectors, tls): &_| Thread {
        tid: *tid,
        name: [0; 16],
        registers: Some(arch::from_kernel(saved, vectors, *tls)),
    };
    let stopped = Stopped {
        info,
        memory,
        mappings,
        threads: notes.threads.iter().map(thread).collect(),
        ours: Vec::new(),
        files: locator,
    };
    let subject = Subject::new(stopped, None, &given.code);
    if let Some(program) =
        subject.modules.program().filter(|program| program.file.is_none() && given.executable.is_none())
    {
        let state = if subject.stopped.files.in_root(&program.path).exists() {
            "is the wrong executable"
        } else {
            "is missing"
        };
        let (path, id) = (program.path.display(), files::hex(&program.build_id));
        return Err(Error::failed(format!(
            "{path} {state}: the one that ran had the build id `{id}`; pass that with --exe"
        )));
    }
    Captured::new(subject)
}

/// Only the walkers, on a changed copy of the core that was `captured`. Returns how many blocks they find.
#[cfg(fuzzing)]
pub fn walk_again(core: &[u8], Captured(subject): &Captured) -> Option<usize> {
    let (segments, stopped) = (segments(core).ok()?, &subject.stopped);
    let mut regions = layout(core, segments, &Notes::read(core, segments)?).1;
    let constants = subject.modules.0.iter().flat_map(|module| &module.constants);
    regions.extend(constants.map(|range| (range.start, stopped.memory.from(range.start))));
    let stopped = Stopped {
        info: Info::default(),
        memory: Memory::new(regions),
        mappings: stopped.mappings.clone(),
        threads: stopped.threads.iter().map(|thread| Thread { ..*thread }).collect(),
        ours: Vec::new(),
        files: Locator::default(),
    };
    let tls = crate::process::tls::Slots::new(&stopped.memory, &subject.modules);
    Some(crate::walkers::find(&stopped, &subject.modules, &tls, None, Vec::new()).blocks.len())
}

fn segments(core: &[u8]) -> Result<&[ProgramHeader64<LE>], &'static str> {
    let header = FileHeader64::<LE>::parse(core)
        .ok()
        .filter(|header| header.is_little_endian() && header.e_type(LE) == elf::ET_CORE);
    let is_cut = core.len() < size_of::<FileHeader64<LE>>() && core.starts_with(&elf::ELFMAG);
    let header =
        header.ok_or(if is_cut { TRUNCATED } else { "it is not a 64-bit ELF core file; take one with `gcore PID`" })?;
    if header.e_machine(LE) != arch::MACHINE {
        return Err("the core is from another kind of processor; run heapstats on that kind");
    }
    let segments = header.program_headers(LE, core).map_err(|_| TRUNCATED)?;
    if segments.iter().any(|segment| segment.data(LE, core).is_err()) {
        return Err(TRUNCATED);
    }
    Ok(segments)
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
                        all.threads.push((*words.get(TID)? as i32, *words.get(REGISTERS..)?.first_chunk()?, [0; _], 0))
                    }
                    (elf::NT_PRFPREG, Some(thread)) => thread.2 = *words.first_chunk()?,
                    (elf::NT_ARM_TLS, Some(thread)) => thread.3 = *words.first()?,
                    (elf::NT_PRPSINFO, _) => all.pid = u64::from(*words.get(PID)? as u32),
                    (elf::NT_AUXV, _) => {
                        let value = |key| {
                            words.as_chunks().0.iter().find(|[found, _]| *found == key).map_or(0, |[_, value]| *value)
                        };
                        (all.in_program, all.on_stack) = (value(libc::AT_PHDR), value(libc::AT_RANDOM));
                    }
                    (elf::NT_FILE, _) => {
                        let ([count, unit], rest) = words.split_first_chunk()?;
                        let entries = rest.as_chunks().0.get(..*count as usize)?;
                        let names = note.desc()[16 + 24 * entries.len()..].split(|&byte| byte == 0);
                        // gdb leaves out the segments of unchanged code, and with them their permissions.
                        let file = |(&[start, end, offset], name): (&[u64; 3], &[u8])| {
                            let (path, offset) = (OsStr::from_bytes(name).into(), offset.wrapping_mul(*unit));
                            Mapping { start, end, offset, path, readable: true, executable: true, ..Mapping::default() }
                        };
                        all.files = entries.iter().zip(names).map(file).collect();
                    }
                    _ => {}
                }
            }
        }
        (!all.threads.is_empty()).then_some(all)
    }
}

/// The mappings, and the memory that the file has.
fn layout<'a>(
    core: &'a [u8],
    segments: &[ProgramHeader64<LE>],
    notes: &Notes,
) -> (Vec<Mapping>, Vec<(Address, &'a [u8])>) {
    let mut mappings: std::collections::BTreeMap<_, _> =
        notes.files.iter().map(|file| (file.start, file.clone())).collect();
    let mut spans: Vec<(Address, std::ops::Range<usize>)> = Vec::new();
    for segment in segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD && segment.p_vaddr(LE) < 1 << 56)
    {
        let (start, flags, (offset, length)) = (segment.p_vaddr(LE), segment.p_flags(LE), segment.file_range(LE));
        let mapping = mappings.entry(start).or_insert(Mapping {
            start,
            end: start.saturating_add(segment.p_memsz(LE)),
            ..Mapping::default()
        });
        [mapping.readable, mapping.writable, mapping.executable] =
            [elf::PF_R, elf::PF_W, elf::PF_X].map(|flag| flags & flag != 0);
        if mapping.range().contains(&notes.on_stack) {
            mapping.path = "[stack]".into();
        }
        // An object may lie across two segments.
        let bytes = offset as usize..(offset + length) as usize;
        let is_whole = length == mapping.end.wrapping_sub(start) && (mapping.writable || !mapping.path.is_absolute());
        match spans.last_mut() {
            Some((first, last)) if is_whole && *first + last.len() as u64 == start && last.end == bytes.start => {
                last.end = bytes.end
            }
            _ if length > 0 => spans.push((start, bytes)),
            _ => {}
        }
    }
    let mut mappings: Vec<_> = mappings
        .into_values()
        .filter(|mapping| mapping.start.checked_add(4096).is_some_and(|least| (least..1 << 56).contains(&mapping.end)))
        .collect();
    mappings.dedup_by(|later, earlier| later.start < earlier.end);
    // Nothing is known of memory that the core leaves out.
    let has_bytes = |mapping: &Mapping| {
        spans.iter().any(|(start, bytes)| mapping.start >= *start && mapping.end - start <= bytes.len() as u64)
    };
    mappings
        .iter_mut()
        .filter(|mapping| mapping.is_anonymous())
        .for_each(|mapping| mapping.readable &= has_bytes(mapping));
    (mappings, spans.into_iter().map(|(start, bytes)| (start, &core[bytes])).collect())
}
