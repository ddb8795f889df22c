//! `mlockall`, which must not fail because our tables count against the program's limit.

use crate::{fail, own_library};
use heapstats_dumper::internal::{own_mappings, sys};
use heapstats_interpose::next;
use std::ffi::c_int;
use std::ops::Range;

#[unsafe(no_mangle)]
unsafe extern "C" fn mlockall(flags: c_int) -> c_int {
    // SAFETY: this is the function's C signature.
    let Some(real) = (unsafe { next!(mlockall: fn(c_int) -> c_int) }) else { return fail(libc::ENOSYS) };
    // SAFETY: takes no pointers.
    let real = |flags| sys::check(unsafe { real(flags) }).map_err(|error| error.raw_os_error().unwrap_or(0));
    let locked = match real(flags) {
        Err(libc::ENOMEM) if fits_the_limit() => {
            lock_what_is_the_programs(flags & libc::MCL_ONFAULT != 0);
            if flags & libc::MCL_FUTURE == 0 { Ok(0) } else { real(flags & !libc::MCL_CURRENT) }
        }
        locked => locked,
    };
    if locked.is_ok() && flags & libc::MCL_FUTURE != 0 {
        sys::keep_unlocked();
    }
    locked.unwrap_or_else(fail)
}

/// Whether the program's own memory is within its limit, as the kernel would have found without us.
fn fits_the_limit() -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the limit outlives the call.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    let mut bytes = 0;
    for_each_range_of_the_program(|range| bytes += range.end - range.start);
    bytes > 0 && bytes <= limit.rlim_cur
}

/// Like `mlockall`, it ignores pages that cannot be brought in.
fn lock_what_is_the_programs(on_fault: bool) {
    for_each_range_of_the_program(|range| {
        let flags = if on_fault { libc::MLOCK_ONFAULT } else { 0 };
        // SAFETY: locking changes no byte.
        unsafe { libc::mlock2(range.start as _, (range.end - range.start) as usize, flags) };
    });
}

/// Visits the address space, less our own mappings. The kernel may have merged those with the program's.
fn for_each_range_of_the_program(mut visit: impl FnMut(Range<u64>)) {
    let Ok(maps) = sys::RawFile::open(format_args!("/proc/self/maps")) else { return };
    let ours = || own_mappings().chain([own_library::range()]);
    maps.for_each_line(|line| {
        let mut bounds =
            line.split(|byte| b"- ".contains(byte)).map(|hex| u64::from_str_radix(str::from_utf8(hex).ok()?, 16).ok());
        let (Some(Some(mut start)), Some(Some(end))) = (bounds.next(), bounds.next()) else { return };
        while start < end {
            let next =
                ours().filter(|own| own.end > start && own.start < end).min_by_key(|own| own.start).unwrap_or(end..end);
            if start < next.start {
                visit(start..next.start);
            }
            start = next.end.next_multiple_of(sys::page_size() as u64);
        }
    });
}
