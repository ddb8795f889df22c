//! Whether the loader will put our library into a program. It allocates nothing, since it also runs before an `exec`.

use crate::sys::{self, RawFile, Text, cpu, syscall};
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr};
use std::ffi::{CStr, c_int};
use std::fmt;

/// Scripts whose interpreter is a script, that the kernel follows at most.
const MOST_INTERPRETERS: usize = 4;

/// Why our library cannot be preloaded into a program. Its text follows the program's name in a sentence.
#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    /// The loader ignores preloaded libraries in a program that gains privileges.
    Privileged,
    /// The program has no loader.
    Static,
    /// The program's loader would complain of a 64-bit library.
    ThirtyTwoBit,
    /// The program's loader would refuse to start it.
    Musl,
    /// Go's runtime sets its handlers and masks past libc, and would end the program on the dump signal.
    Go,
}

impl Obstacle {
    /// Whether the `heapstats` command can stay as the parent of such a program, and dump it from outside.
    pub fn allows_stand_in(self) -> bool {
        matches!(self, Self::Static | Self::Musl | Self::Go)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Privileged => "is setuid, setgid or has file capabilities",
            Self::Static => "is statically linked",
            Self::ThirtyTwoBit => "is a 32-bit program",
            Self::Musl => "uses musl",
            Self::Go => "is a Go program",
        })
    }
}

/// Whether `path`, from the descriptor `folder`, is a file that can be executed.
pub fn is_program(folder: c_int, path: &CStr) -> bool {
    sys::file_status(folder, path)
        .is_ok_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFREG && file.st_mode & 0o111 != 0)
}

/// Finds a program as `execvp` does.
pub fn find(name: &CStr) -> Option<Text<1024>> {
    let is_found = |path: &Text<1024>| is_program(libc::AT_FDCWD, path.c_str());
    let name = name.to_bytes();
    if name.contains(&b'/') {
        return Some(Text::join(&[name])).filter(is_found);
    }
    let folders = crate::environment::variable(c"PATH").unwrap_or(b"/bin:/usr/bin").split(|&byte| byte == b':');
    folders.map(|folder| Text::join(&[if folder.is_empty() { b"." } else { folder }, b"/", name])).find(is_found)
}

/// What keeps our library out of the program at `path`, or out of its interpreter. In doubt, nothing.
pub fn obstacle(folder: c_int, path: &CStr) -> Option<Obstacle> {
    obstacle_within(folder, path, MOST_INTERPRETERS)
}

fn obstacle_within(folder: c_int, path: &CStr, interpreters: usize) -> Option<Obstacle> {
    let file = RawFile::open_at(folder, path);
    let mut buffer = [0; 256];
    let start = file.as_ref().map_or(&[][..], |file| file.read(&mut buffer));
    if let Some(line) = start.strip_prefix(b"#!") {
        let name = line.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
        return obstacle_within(libc::AT_FDCWD, Text::<256>::join(&[name]).c_str(), interpreters.checked_sub(1)?);
    }
    if gains_privileges(folder, path, file.as_ref().ok()) {
        return Some(Obstacle::Privileged);
    }
    if !start.starts_with(b"\x7fELF") {
        return None;
    }
    if start.get(libc::EI_CLASS) == Some(&libc::ELFCLASS32) {
        return Some(Obstacle::ThirtyTwoBit);
    }
    let file = file.ok()?;
    // SAFETY: the header is plain integers.
    let header =
        unsafe { read_record::<Elf64_Ehdr>(&file, 0) }.filter(|header| header.e_machine == cpu::ELF_MACHINE)?;
    let offsets =
        (0..u64::from(header.e_phnum)).map(|index| header.e_phoff.wrapping_add(index * size_of::<Elf64_Phdr>() as u64));
    // SAFETY: so is a segment's.
    let mut segments = offsets.map_while(|offset| unsafe { read_record::<Elf64_Phdr>(&file, offset) });
    match segments.find(|segment| segment.p_type == libc::PT_INTERP) {
        Some(segment) => {
            let loader = file.read_at(segment.p_offset, &mut buffer).split(|&byte| byte == 0).next()?;
            let musl = base_name(loader).starts_with(b"ld-musl").then_some(Obstacle::Musl);
            musl.or_else(|| has_section(&file, &header, b".go.buildinfo")?.then_some(Obstacle::Go))
        }
        // A loader has no loader, and can be run with a program as its argument.
        None if [b"ld-", b"ld."].iter().any(|name| base_name(path.to_bytes()).starts_with(*name)) => None,
        None => Some(Obstacle::Static),
    }
}

/// Whether the ELF `file` with that `header` has a section of that `name`. Only the first names are read.
#[inline(never)]
fn has_section(file: &RawFile, header: &Elf64_Ehdr, name: &[u8]) -> Option<bool> {
    let offset = header.e_shoff.checked_add(u64::from(header.e_shstrndx) * size_of::<Elf64_Shdr>() as u64)?;
    // SAFETY: a section's header is plain integers.
    let names = unsafe { read_record::<Elf64_Shdr>(file, offset) }?;
    let mut buffer = [0; 1024];
    let names = file.read_at(names.sh_offset, buffer.get_mut(..names.sh_size.min(1024) as usize)?);
    Some(names.split(|&byte| byte == 0).any(|found| found == name))
}

/// What follows the last slash of a path.
pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// # Safety
/// Any bytes must be a valid `T` of at most 64 bytes.
unsafe fn read_record<T>(file: &RawFile, offset: u64) -> Option<T> {
    let mut buffer = [0; 64];
    let bytes = file.read_at(offset, &mut buffer).get(..size_of::<T>())?;
    // SAFETY: the caller's promise.
    Some(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

fn gains_privileges(folder: c_int, path: &CStr, file: Option<&RawFile>) -> bool {
    let Ok(status) = sys::file_status(folder, path) else { return false };
    // SAFETY: the name ends in NUL, and a size of 0 asks for the attribute's length alone.
    unsafe {
        let (Ok(user), Ok(group)) = (syscall!(SYS_getuid), syscall!(SYS_getgid)) else { return false };
        let has_capabilities =
            |file: &RawFile| syscall!(SYS_fgetxattr, file.0, c"security.capability".as_ptr()).is_ok();
        status.st_mode & libc::S_ISUID != 0 && status.st_uid as usize != user
            || status.st_mode & libc::S_ISGID != 0 && status.st_gid as usize != group
            || user != 0 && file.is_some_and(has_capabilities)
    }
}
