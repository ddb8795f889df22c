//! Finds the module that a return address is in, without the loader's lock.
//!
//! A module that a frame of the calling thread will return to stays loaded, so its tables can be read.

use heapstats_inspect::backtrace::{self, ANY_MODULE, HEADER_SIZE, Step};
use heapstats_inspect::tracker_layout::samples::ADDRESS_BITS;
use heapstats_inspect::{Address, Architecture};
use libc::{Elf64_Ehdr, Elf64_Phdr};
use std::ffi::c_int;
use std::ops::Range;

// Weak references, which are null where glibc lacks the symbol. Rust has no stable way to write one.
std::arch::global_asm!(
    ".pushsection .data.rel.ro.heapstats,\"aw\",%progbits",
    ".balign 8",
    ".weak _dl_find_object, _r_debug, heapstats_loader",
    ".hidden heapstats_loader",
    "heapstats_loader: .quad _dl_find_object, _r_debug",
    ".popsection",
);

/// What the loader offers.
#[repr(C)]
struct Loader {
    /// `_dl_find_object`, from glibc 2.35 on.
    find_object: Option<unsafe extern "C" fn(Address, *mut FoundObject) -> c_int>,
    debug: *const LoaderDebug,
}

unsafe extern "C" {
    static heapstats_loader: Loader;
}

/// `struct dl_find_object`.
#[derive(Default)]
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: Address,
    end: Address,
    link_map: Address,
    eh_frame_header: Address,
    reserved: [u64; 7],
}

/// `struct r_debug`.
#[repr(C)]
struct LoaderDebug {
    version: c_int,
    first: *const LinkMap,
    breakpoint: Address,
    state: c_int,
    loader_bias: Address,
}

/// The public part of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: Address,
    name: Address,
    dynamic: Address,
    next: *const LinkMap,
}

/// A loaded module, or one of its segments.
#[derive(Clone, Default)]
pub struct Module {
    range: Range<Address>,
    /// The address of its `.eh_frame_hdr`, or 0.
    eh_frame_header: Address,
    fingerprint: u16,
}

/// The modules that one backtrace has met last.
#[derive(Default)]
pub struct RecentModules {
    modules: [Module; 4],
    found: usize,
}

impl RecentModules {
    /// The module that the return address `pc` of the calling thread is in.
    #[inline]
    pub fn find(&mut self, pc: Address) -> Option<&Module> {
        if let Some(position) = self.modules.iter().position(|module| module.range.contains(&pc)) {
            return Some(&self.modules[position]);
        }
        self.found += 1;
        let oldest = &mut self.modules[self.found % 4];
        *oldest = Module::find(pc)?;
        Some(oldest)
    }
}

impl Module {
    fn find(pc: Address) -> Option<Self> {
        // SAFETY: the loader has filled it in before any code ran.
        let Some(find_object) = (unsafe { heapstats_loader.find_object }) else { return Self::find_initial(pc) };
        let mut found = FoundObject::default();
        // SAFETY: the call only compares the address, and fills in the result.
        if unsafe { find_object(pc, &mut found) } != 0 {
            return None;
        }
        // For a module with holes in it, which is never a library, the range may be only that of one segment.
        let has_headers = found.start != 0 && found.start.is_multiple_of(HEADER_SIZE as u64);
        // SAFETY: the first page of a loaded segment can be read.
        let header = has_headers.then(|| unsafe { bytes(found.start, HEADER_SIZE) });
        let fingerprint = header.map_or(ANY_MODULE, backtrace::fingerprint);
        Some(Self { range: found.start..found.end, eh_frame_header: found.eh_frame_header, fingerprint })
    }

    /// Looks among the modules that the loader lists before itself. Those are never unloaded, so that part of its list
    /// can be read without the lock.
    fn find_initial(pc: Address) -> Option<Self> {
        // SAFETY: those entries never change. The kernel or the loader has mapped the program's headers, and a library
        // that has code between its bias and its dynamic section has its headers at the former.
        unsafe {
            let debug = heapstats_loader.debug.as_ref()?;
            let program = debug.first.as_ref()?;
            let (first, count) = (libc::getauxval(libc::AT_PHDR), libc::getauxval(libc::AT_PHNUM));
            Self::of_segments(std::slice::from_raw_parts(first as _, count as usize), program.bias, pc).or_else(|| {
                let libraries = std::iter::successors(program.next.as_ref(), |library| {
                    if library.bias == debug.loader_bias { None } else { library.next.as_ref() }
                });
                let library = { libraries }.find(|it| it.bias != 0 && (it.bias..it.dynamic).contains(&pc))?;
                let header = &*(library.bias as *const Elf64_Ehdr);
                let segments = std::slice::from_raw_parts((library.bias + header.e_phoff) as _, header.e_phnum.into());
                Self::of_segments(segments, library.bias, pc)
            })
        }
    }

    /// The one of a module's `segments` that has `pc` in it.
    fn of_segments(segments: &[Elf64_Phdr], bias: Address, pc: Address) -> Option<Self> {
        let ranges = |kind| {
            let of_kind = segments.iter().filter(move |segment| segment.p_type == kind);
            of_kind.map(move |segment| bias + segment.p_vaddr..bias + segment.p_vaddr + segment.p_memsz)
        };
        let range = ranges(libc::PT_LOAD).find(|range| range.contains(&pc))?;
        let eh_frame_header = ranges(libc::PT_GNU_EH_FRAME).next().map_or(0, |range| range.start);
        Some(Self { range, eh_frame_header, fingerprint: ANY_MODULE })
    }

    /// The return address `pc` as a sample has it.
    #[inline]
    pub fn frame(&self, pc: Address) -> u64 {
        u64::from(self.fingerprint) << ADDRESS_BITS | pc
    }

    /// The step out of the function that has the instruction at `pc`.
    #[cold]
    #[inline(never)]
    pub fn find_step(&self, architecture: Architecture, pc: Address) -> Option<Step> {
        let header = Some(self.eh_frame_header).filter(|&header| header != 0)?;
        // SAFETY: these are parts of the sections that the linker has made for unwinding, which are loaded.
        backtrace::find_step(architecture, header, pc, |address, length| unsafe { bytes(address, length) })
    }
}

/// # Safety
/// The bytes must be a constant part of a module that stays loaded.
unsafe fn bytes<'a>(address: Address, length: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(address as *const u8, length) }
}

#[test]
fn the_list_of_an_older_glibc_gives_the_same_tables() {
    for function in [Module::find as *const (), libc::qsort as *const ()] {
        let [new, old] = [Module::find, Module::find_initial].map(|find| find(function as Address).unwrap());
        assert!(new.eh_frame_header != 0 && new.eh_frame_header == old.eh_frame_header);
    }
    assert!(Module::find_initial(8).is_none());
}
