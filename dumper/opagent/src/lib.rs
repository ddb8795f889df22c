//! OProfile's interface for JITs, answered with a perf map and a jitdump; and the regions are in dumps too.
//! As there, a function returns 0, or -1 with `errno` set.
#![cfg(target_os = "linux")]

use heapstats_dumper::internal::{code_at, replace_code};
use heapstats_dumper::{Error, ErrorKind};
use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// All handles are its address. It counts those that are open.
static AGENT: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
struct DebugLine {
    address: usize,
    line: c_uint,
    file: *const c_char,
}

fn fail(error: &Error) -> c_int {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = if error.kind() == ErrorKind::Failed { libc::EIO } else { libc::EINVAL } };
    -1
}

fn answer(handle: *const AtomicUsize, work: impl FnOnce() -> Result<(), Error>) -> c_int {
    let is_open = std::ptr::eq(handle, &AGENT) && AGENT.load(Relaxed) > 0;
    let work = std::panic::AssertUnwindSafe(|| if is_open { work() } else { Err(Error::invalid("no agent")) });
    std::panic::catch_unwind(work)
        .unwrap_or_else(|_| Err(Error::failed("a bug")))
        .map_or_else(|error| fail(&error), |()| 0)
}

/// A JVM's names are in its own variant of UTF-8, so none is refused.
///
/// # Safety
/// `text` is null or a C string.
unsafe fn text<'a>(text: *const c_char) -> Option<Cow<'a, str>> {
    // SAFETY: the caller's promise.
    (!text.is_null())
        .then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy())
        .map(|text| if text.is_empty() { "?".into() } else { text })
}

/// The jitdump goes to `JITDUMPDIR`, or else to /tmp.
#[unsafe(no_mangle)]
extern "C" fn op_open_agent() -> *const AtomicUsize {
    AGENT.fetch_add(1, Relaxed);
    if answer(&AGENT, || {
        heapstats_dumper::publish_code_to_perf(std::env::var_os("JITDUMPDIR").unwrap_or("/tmp".into()))
    }) == 0
    {
        return &AGENT;
    }
    AGENT.fetch_sub(1, Relaxed);
    std::ptr::null()
}

#[unsafe(no_mangle)]
extern "C" fn op_close_agent(handle: *const AtomicUsize) -> c_int {
    answer(handle, || {
        AGENT
            .fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1))
            .map(drop)
            .map_err(|_| Error::invalid("no agent"))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn op_write_native_code(
    handle: *const AtomicUsize,
    name: *const c_char,
    start: u64,
    code: usize,
    size: c_uint,
) -> c_int {
    // SAFETY: the caller promises a string.
    let name = unsafe { text(name) }.ok_or(Error::invalid("no name"));
    // Some JVMs announce methods without any code.
    answer(handle, || {
        name.and_then(
            |name| if size == 0 { Ok(()) } else { replace_code(start as usize, size as usize, &name, &[], code) },
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn op_write_debug_line_info(
    handle: *const AtomicUsize,
    code: usize,
    count: usize,
    lines: *const DebugLine,
) -> c_int {
    answer(handle, || {
        if count == 0 {
            return Ok(());
        }
        // SAFETY: the caller promises `count` entries.
        let lines = (!lines.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(lines, count) })
            .ok_or(Error::invalid("no lines"))?;
        // `code` may be a copy of the code, and the lines have its real addresses.
        let region = [lines[0].address, code]
            .into_iter()
            .find_map(|address| code_at(address).ok()?)
            .ok_or(Error::invalid("no such code"))?;
        let (start, size) = (region.start as usize, region.size as usize);
        let inside = lines.iter().filter(|line| line.address.wrapping_sub(start) < size);
        // SAFETY: the caller promises strings.
        let named: Vec<_> =
            inside.filter_map(|line| Some((line.address - start, unsafe { text(line.file) }?, line.line))).collect();
        let lines: Vec<_> = named.iter().map(|(offset, file, line)| (*offset, &**file, *line)).collect();
        replace_code(start, size, &region.name, &lines, if code == 0 { start } else { code })
    })
}

/// As in OProfile, code that is not known is no error.
#[unsafe(no_mangle)]
extern "C" fn op_unload_native_code(handle: *const AtomicUsize, start: u64) -> c_int {
    answer(handle, || heapstats_dumper::unload_code(start as usize).or(Ok(())))
}

#[unsafe(no_mangle)]
extern "C" fn op_major_version() -> c_int {
    1
}

#[unsafe(no_mangle)]
extern "C" fn op_minor_version() -> c_int {
    0
}
