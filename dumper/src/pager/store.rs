//! The file for the chunks that do not fit in memory. It has no name, and all in it is encrypted.
//!
//! The key is random, and exists only in this process's memory. So neither the file nor the disk's free blocks give
//! away the program's data.

use crate::sys::{self, RawFile, Text, syscall};
use aes::Aes128;
use aes::cipher::{KeyIvInit, StreamCipher};
use std::ffi::{CStr, CString};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

/// What is left of a disk for its other users.
const SPARE_DISK: u64 = 256 << 20;
/// The types of the file systems that keep their files in memory: tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// Where a chunk is in the file. Zeros stand for one that has never been written.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub struct Slot {
    offset: u64,
    /// How often it has been written. With the offset that makes a nonce, since no two chunks ever get one offset.
    version: u32,
}

impl Slot {
    /// Whether the chunk has been written.
    pub fn is_used(self) -> bool {
        self.version != 0
    }

    /// The part of the file that a chunk of `length` bytes takes in this slot, if any.
    pub fn extent(self, length: usize) -> Option<Range<u64>> {
        self.is_used().then(|| self.offset..self.offset + length as u64)
    }
}

/// The file, which is made when it is first needed.
pub struct Store {
    folders: Vec<CString>,
    needed: u64,
    file: OnceLock<Option<(RawFile, [u8; 16])>>,
    end: AtomicU64,
}

impl Store {
    /// A store in the first of `folders` that is on a disk, and has room for a dump of `size` bytes of memory.
    pub fn new(folders: &[&Path], size: u64) -> Self {
        let folders = folders.iter().map(|folder| Path::new(".").join(folder));
        let folders = folders.filter_map(|folder| CString::new(folder.as_os_str().as_bytes()).ok()).collect();
        Self { folders, needed: 2 * size + SPARE_DISK, file: OnceLock::new(), end: AtomicU64::new(0) }
    }

    /// The bytes that its disk must have free.
    pub fn needed_disk(&self) -> u64 {
        self.needed
    }

    /// Whether there is a disk for it.
    pub fn exists(&self) -> bool {
        self.open().is_ok()
    }

    fn open(&self) -> io::Result<&(RawFile, [u8; 16])> {
        let create = || {
            let (file, mut key) =
                (self.folders.iter().find_map(|folder| create_on_disk(folder, self.needed))?, [0; 16]);
            // SAFETY: the call writes at most the length that it is told.
            let filled = unsafe { syscall!(SYS_getrandom, key.as_mut_ptr(), key.len(), 0) }.ok()?;
            (filled == key.len()).then_some((file, key))
        };
        self.file.get_or_init(create).as_ref().ok_or_else(|| io::Error::from_raw_os_error(libc::ENOSPC))
    }

    /// Encrypts `chunk` where it is, and writes it to its `slot`. That must always be given chunks of one length.
    pub fn write(&self, slot: &mut Slot, chunk: &mut [u8]) -> io::Result<()> {
        let (file, key) = self.open()?;
        if !slot.is_used() {
            slot.offset = self.end.fetch_add(chunk.len() as u64, Relaxed);
        }
        slot.version += 1;
        apply_cipher(key, *slot, chunk);
        // SAFETY: the call reads the rest of the chunk.
        transfer(chunk, *slot, |rest, at| unsafe { syscall!(SYS_pwrite64, file.0, rest.as_ptr(), rest.len(), at) })
    }

    /// Reads the `chunk` that was last written to `slot`.
    pub fn read(&self, slot: Slot, chunk: &mut [u8]) -> io::Result<()> {
        let (file, key) = self.open()?;
        // SAFETY: the call writes at most the rest of the chunk.
        transfer(chunk, slot, |rest, at| unsafe { syscall!(SYS_pread64, file.0, rest.as_mut_ptr(), rest.len(), at) })?;
        apply_cipher(key, slot, chunk);
        Ok(())
    }

    /// Gives the disk back an `extent` that will not be read again.
    pub fn discard(&self, extent: Range<u64>) {
        let (mode, length) = (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE, extent.end - extent.start);
        if let Some(Some((file, _))) = self.file.get().filter(|_| length > 0) {
            // SAFETY: takes no pointers.
            let _ = unsafe { syscall!(SYS_fallocate, file.0, mode, extent.start, length) };
        }
    }
}

/// Makes a file without a name in `folder`, if that is on a disk with `needed` bytes free.
///
/// It has a name for an instant, since the overlayfs of a container knows `O_TMPFILE` only from Linux 6.10 on.
fn create_on_disk(folder: &CStr, needed: u64) -> Option<RawFile> {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let name = Text::<64>::new(format_args!("/.heapstats.{}.{time}", sys::pid()));
    let path = Text::<4200>::join(&[folder.to_bytes(), name.bytes()]);
    let (path, flags) = (path.c_str().as_ptr(), libc::O_CREAT | libc::O_EXCL | libc::O_RDWR | libc::O_CLOEXEC);
    // SAFETY: the path ends in NUL, zeros are a valid `statfs`, and that outlives its call.
    unsafe {
        let file = RawFile(syscall!(SYS_openat, libc::AT_FDCWD, path, flags, 0o600).ok()? as i32);
        syscall!(SYS_unlinkat, libc::AT_FDCWD, path, 0).ok()?;
        let mut disk: libc::statfs = std::mem::zeroed();
        syscall!(SYS_fstatfs, file.0, &raw mut disk).ok()?;
        let free = disk.f_bavail.saturating_mul(disk.f_bsize as u64);
        (!IN_MEMORY.contains(&(disk.f_type as u32)) && free >= needed).then_some(file)
    }
}

/// Repeats a `call` that reads or writes at an offset, until all of `chunk` is done.
fn transfer(chunk: &mut [u8], slot: Slot, call: impl Fn(&mut [u8], u64) -> io::Result<usize>) -> io::Result<()> {
    let mut done = 0;
    while done < chunk.len() {
        match call(&mut chunk[done..], slot.offset + done as u64) {
            Ok(0) => return Err(io::Error::from_raw_os_error(libc::EIO)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            more => done += more?,
        }
    }
    Ok(())
}

/// Encrypts or decrypts `chunk`, which in counter mode is the same.
fn apply_cipher(key: &[u8; 16], slot: Slot, chunk: &mut [u8]) {
    let nonce = (u128::from(slot.offset) << 64 | u128::from(slot.version) << 32).to_le_bytes();
    ctr::Ctr32LE::<Aes128>::new(key.into(), &nonce.into()).apply_keystream(chunk);
}

/// Has the kernel write this process's files to their disks. Until then it cannot drop their pages for the program.
pub fn flush_own_files() {
    let Ok(descriptors) = RawFile::open(format_args!("/proc/self/fd")) else { return };
    descriptors.for_each_number(|file| {
        if sys::file_status(file, c"")
            .is_ok_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFREG && file.st_blocks > 0)
        {
            // SAFETY: takes no pointers.
            let _ = unsafe { syscall!(SYS_fdatasync, file) };
        }
    });
}

#[test]
fn equal_chunks_never_look_alike_on_the_disk() {
    let folder = std::env::current_exe().unwrap().with_file_name("");
    let (store, plain) = (Store::new(&["/nowhere".as_ref(), &folder], 0), b"the program's data ".repeat(100));
    let (mut slots, mut seen) = ([Slot::default(); 2], vec![plain.clone()]);
    for index in [0, 1, 0, 1] {
        let mut chunk = plain.clone();
        store.write(&mut slots[index], &mut chunk).unwrap();
        let on_disk = store.open().unwrap().0.read_at(slots[index].offset, &mut chunk).to_vec();
        assert!(on_disk.len() == plain.len() && seen.iter().all(|old| old.windows(8).all(|it| *it != on_disk[..8])));
        seen.push(on_disk);
        store.read(slots[index], &mut chunk).unwrap();
        assert_eq!(chunk, plain);
    }
}
