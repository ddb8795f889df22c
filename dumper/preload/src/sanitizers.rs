//! Programs that are built with a sanitizer.

use heapstats_dumper::internal::sandbox;
use heapstats_interpose::next::Next;
use std::ffi::c_char;

/// AddressSanitizer ends a program in which another library comes before its own, unless this says otherwise.
/// Ours passes every call on to it.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Refuses dumps under the sanitizers that crash in a thread which they have not seen start.
pub fn start() {
    // SAFETY: that is a handle.
    let is_linked = |name| unsafe { Next::new(name).look_up(libc::RTLD_DEFAULT) } != 0;
    if ["__tsan_init\0", "__msan_init\0"].into_iter().any(is_linked) {
        sandbox::note_sanitizer();
    }
}
