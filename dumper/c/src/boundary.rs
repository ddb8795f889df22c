//! Between C and Rust: pointers are checked, errors become a status and a message, and no panic gets through.

use heapstats_dumper::internal::{Mode, in_mode};
use heapstats_dumper::{Error, ErrorKind};
use std::cell::RefCell;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

// Without a destructor, so that it still works while a thread ends.
thread_local!(static MESSAGE: RefCell<[u8; 512]> = const { RefCell::new([0; 512]) });

/// Runs `work`, and returns its status for C. What it allocates is no part of the program's heap.
pub fn status<T>(work: impl FnOnce() -> Result<T, Error>) -> c_int {
    in_mode(Mode::Ours, || {
        let bug = |_| Err(Error::failed("heapstats has a bug; please report this"));
        let Err(error) = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(bug) else { return 0 };
        MESSAGE.with_borrow_mut(|buffer| copy_text(error.to_string().as_bytes(), buffer));
        match error.kind() {
            ErrorKind::Invalid => 1,
            ErrorKind::Overlap => 2,
            ErrorKind::NotFound => 3,
            _ => 4,
        }
    })
}

/// The text of the calling thread's last error.
pub fn message() -> *const c_char {
    MESSAGE.with(|buffer| buffer.as_ptr().cast())
}

/// Copies as much of `text` as fits `into` a buffer, and a NUL.
pub fn copy_text(text: &[u8], into: &mut [u8]) {
    if let Some(room) = into.len().checked_sub(1) {
        let length = text.len().min(room);
        into[..length].copy_from_slice(&text[..length]);
        into[length] = 0;
    }
}

/// The value behind a pointer argument. Fails if that was null.
pub fn given<T>(pointer: Option<T>) -> Result<T, Error> {
    pointer.ok_or_else(|| Error::invalid("an argument is NULL that must not be"))
}

/// A `const char *` that the header says is null or a string, for as long as the call lasts.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, std::marker::PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    fn bytes(self) -> Option<&'a [u8]> {
        // SAFETY: values of this type come only from C callers, who promise a string.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    /// The text as a path, unless it is null.
    pub fn path(self) -> Option<&'a Path> {
        self.bytes().map(|bytes| OsStr::from_bytes(bytes).as_ref())
    }

    /// The text as UTF-8. Fails if it is null or is not that.
    pub fn name(self) -> Result<&'a str, Error> {
        let bytes = given(self.bytes())?;
        str::from_utf8(bytes).map_err(|_| Error::invalid(format!("the name \"{}\" is not UTF-8", bytes.escape_ascii())))
    }

    /// Like [`Self::name`], but null is the empty name.
    pub fn name_or_empty(self) -> Result<&'a str, Error> {
        if self.0.is_null() { Ok("") } else { self.name() }
    }
}
