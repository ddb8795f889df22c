//! Where this library is: in the file system, and in memory.

use heapstats_dumper::internal::sys;
use heapstats_interpose::next;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::OnceLock;

/// The library's path and the address of its ELF header. The constructor looks them up, since that takes a lock.
fn found() -> (&'static CStr, u64) {
    static FOUND: OnceLock<(&CStr, u64)> = OnceLock::new();
    *FOUND.get_or_init(|| {
        let module = next::module_of(found as *const () as usize);
        // SAFETY: the loader keeps the name for as long as this library is loaded.
        (unsafe { module.dli_fname.as_ref().map_or(c"", |path| CStr::from_ptr(path)) }, module.dli_fbase as u64)
    })
}

/// The path that this library was loaded from.
pub fn path() -> &'static CStr {
    found().0
}

/// The addresses of this library's code and data.
pub fn range() -> Range<u64> {
    let start = found().1;
    // SAFETY: the loader has mapped the header, and the table of segments that follows it.
    let segments: &[libc::Elf64_Phdr] = unsafe {
        let header = &*(start as *const libc::Elf64_Ehdr);
        std::slice::from_raw_parts((start + header.e_phoff) as *const _, header.e_phnum.into())
    };
    let loaded = segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
    let length = loaded.map(|segment| segment.p_vaddr + segment.p_memsz).max().unwrap_or(0);
    start..start + length.next_multiple_of(sys::page_size() as u64)
}
