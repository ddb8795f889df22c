//! System calls for code that may run while any lock is held: none of this locks or allocates.

use std::ffi::{CStr, c_int, c_void};
use std::fmt::{self, Write as _};
use std::io;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

pub fn check<T: Into<i64> + Copy>(result: T) -> io::Result<T> {
    if result.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Puts `errno` back when dropped.
pub struct KeptErrno(c_int);

impl KeptErrno {
    pub fn new() -> Self {
        Self(io::Error::last_os_error().raw_os_error().unwrap_or(0))
    }
}

impl Drop for KeptErrno {
    fn drop(&mut self) {
        // SAFETY: the location is this thread's own.
        unsafe { *libc::__errno_location() = self.0 }
    }
}

/// Blocks every signal in this thread, libc's own too, until dropped.
pub struct SignalsBlocked(u64);

impl SignalsBlocked {
    pub fn new() -> Self {
        Self(set_signal_mask(libc::SIG_SETMASK, u64::MAX))
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        set_signal_mask(libc::SIG_SETMASK, self.0);
    }
}

/// Past any interposed function. Returns the old mask.
pub fn set_signal_mask(how: c_int, mask: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: both masks are the 8 bytes that the call is told.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &mask, &mut old, 8) };
    old
}

pub fn signal_bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

pub fn pid() -> c_int {
    std::process::id() as c_int
}

pub fn tid() -> c_int {
    // SAFETY: takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as c_int }
}

pub fn exit(status: c_int) -> ! {
    // SAFETY: ends the process without running any of its code.
    unsafe { libc::_exit(status) }
}

/// Zeroed memory that costs nothing until it is touched.
pub fn map(length: usize, sharing: c_int) -> io::Result<*mut u8> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
    // SAFETY: the kernel picks an unused address.
    let address = unsafe { libc::mmap(std::ptr::null_mut(), length, access, flags, -1, 0) };
    check(address as i64).map(|_| address.cast())
}

/// # Safety
/// The range must come from `map`, and nothing may use it again.
pub unsafe fn unmap(address: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(address.cast(), length) };
}

/// For advice that keeps the memory's contents.
pub fn advise(address: *mut u8, length: usize, advice: c_int) {
    debug_assert_ne!(advice, libc::MADV_DONTNEED);
    // SAFETY: such advice changes no byte.
    unsafe { libc::madvise(address.cast(), length, advice) };
}

#[derive(Clone, Copy)]
pub struct Deadline(Instant);

impl Deadline {
    pub fn after(duration: Duration) -> Self {
        Self(Instant::now() + duration)
    }

    pub fn left(self) -> Option<Duration> {
        self.0.checked_duration_since(Instant::now())
    }

    /// Returns whether `done` came true in time.
    pub fn poll(self, mut done: impl FnMut() -> bool) -> bool {
        let mut nap = Duration::from_micros(10);
        while !done() {
            if self.left().is_none() {
                return false;
            }
            wait_while(&AtomicU32::new(0), 0, Some(Self::after(nap)));
            nap = (nap * 2).min(Duration::from_millis(1));
        }
        true
    }
}

pub fn wait_while(word: &AtomicU32, value: u32, deadline: Option<Deadline>) {
    while word.load(SeqCst) == value {
        let timeout = match deadline.map(Deadline::left) {
            Some(None) => return,
            left => left
                .flatten()
                .map(|left| libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() }),
        };
        let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the word and the timeout outlive the call.
        unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, value, timeout) };
    }
}

pub fn wake_all(word: *const AtomicU32) {
    // SAFETY: waking reads no memory, so the word may even be gone.
    unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAKE, c_int::MAX) };
}

/// The status of a child or tracee, or nothing if `flags` say not to wait and there is none yet.
pub fn wait_for(id: c_int, flags: c_int) -> io::Result<Option<c_int>> {
    let mut status: c_int = 0;
    loop {
        // SAFETY: `status` outlives the call, and no usage is asked for.
        match check(unsafe { libc::syscall(libc::SYS_wait4, id, &mut status, flags | libc::__WALL, 0usize) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(|found| (found != 0).then_some(status)),
        }
    }
}

/// Text on the stack, cut off at `N - 1` bytes and always followed by a NUL.
#[repr(C)]
pub struct Text<const N: usize> {
    length: usize,
    bytes: [u8; N],
}

impl<const N: usize> Text<N> {
    pub fn new(arguments: fmt::Arguments) -> Self {
        let mut text = Self { length: 0, bytes: [0; N] };
        let _ = text.write_fmt(arguments);
        text
    }

    pub fn push(&mut self, more: &[u8]) {
        let length = more.len().min(N - 1 - self.length);
        self.bytes[self.length..][..length].copy_from_slice(&more[..length]);
        self.length += length;
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub fn c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

impl<const N: usize> fmt::Write for Text<N> {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        self.push(more.as_bytes());
        Ok(())
    }
}

/// A descriptor that is read and closed by system call, past any interposed function.
pub struct RawFile(c_int);

impl RawFile {
    pub fn open(path: fmt::Arguments) -> io::Result<Self> {
        let (path, flags) = (Text::<96>::new(path), libc::O_RDONLY | libc::O_CLOEXEC);
        // SAFETY: the path ends in NUL.
        check(unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.c_str().as_ptr(), flags) })
            .map(|fd| Self(fd as c_int))
    }

    fn fill<'a>(&self, call: libc::c_long, buffer: &'a mut [u8]) -> &'a [u8] {
        // SAFETY: both calls that come here write at most the length that they are told.
        let length = unsafe { libc::syscall(call, self.0, buffer.as_mut_ptr().cast::<c_void>(), buffer.len()) };
        &buffer[..length.max(0) as usize]
    }

    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> &'a [u8] {
        self.fill(libc::SYS_read, buffer)
    }

    /// The entries of a folder whose names are numbers.
    pub fn for_each_number(&self, mut visit: impl FnMut(c_int)) {
        const LENGTH: usize = 16;
        const NAME: usize = 19;
        let mut buffer = [0; 2048];
        while let mut entries @ [_, ..] = self.fill(libc::SYS_getdents64, &mut buffer) {
            while let Some(&[low, high]) = entries.get(LENGTH..LENGTH + 2) {
                let name = CStr::from_bytes_until_nul(&entries[NAME..]).unwrap_or_default();
                name.to_str().ok().and_then(|name| name.parse().ok()).into_iter().for_each(&mut visit);
                entries = &entries[usize::from(u16::from_ne_bytes([low, high]))..];
            }
        }
    }
}

impl Drop for RawFile {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { libc::syscall(libc::SYS_close, self.0) };
    }
}

/// In a process with a descriptor table of its own: lets go of the program's files and sockets.
pub fn close_all_descriptors() {
    // SAFETY: nothing in this process uses a descriptor that it has not opened since.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 0, c_int::MAX, 0) != 0 {
            libc::syscall(libc::SYS_close, 0);
            if let Ok(folder) = RawFile::open(format_args!("/proc/self/fd")) {
                folder.for_each_number(|fd| _ = (fd != folder.0).then(|| libc::syscall(libc::SYS_close, fd)));
            }
        }
    }
    // Whatever writes to standard error by mistake must not hit the dump.
    (0..3).for_each(|_| std::mem::forget(RawFile::open(format_args!("/"))));
}

/// Where a static is, so that it can be left out of the roots.
pub fn place_of<T>(variable: &'static T) -> std::ops::Range<u64> {
    let start = std::ptr::from_ref(variable) as u64;
    start..start + size_of::<T>() as u64
}

/// What `slot` points at. With `create`, a missing one is mapped, all zeros, and `published` sees it first.
pub fn existing_or_new<T>(slot: &AtomicPtr<T>, create: bool, published: impl FnOnce(*mut T)) -> Option<*mut T> {
    let existing = slot.load(SeqCst);
    if !existing.is_null() || !create {
        return Some(existing).filter(|existing| !existing.is_null());
    }
    let _errno = KeptErrno::new();
    let new = map(size_of::<T>(), libc::MAP_PRIVATE).ok()?;
    // One huge page for each corner of the heap would cost more than the table itself.
    advise(new, size_of::<T>(), libc::MADV_NOHUGEPAGE);
    match slot.compare_exchange(std::ptr::null_mut(), new.cast(), SeqCst, SeqCst) {
        Ok(_) => published(new.cast()),
        // SAFETY: another thread won, and nobody has seen ours.
        Err(_) => unsafe { unmap(new, size_of::<T>()) },
    }
    Some(slot.load(SeqCst))
}

pub fn page_size() -> usize {
    // SAFETY: takes no pointers.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Pages that cannot be read are left as they are. Returns whether any could be.
pub fn read_process(pid: i32, mut address: u64, mut into: &mut [u8]) -> bool {
    let mut any = false;
    while !into.is_empty() {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        // SAFETY: the call writes only to `into`; the other address is in the other process.
        let length =
            unsafe { libc::process_vm_readv(pid, &local, 1, &libc::iovec { iov_base: address as _, ..local }, 1, 0) };
        any |= length > 0;
        let done = if length > 0 { length as usize } else { page_size().min(into.len()) };
        (address, into) = (address + done as u64, &mut into[done..]);
    }
    any
}
