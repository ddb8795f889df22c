//! In a program without `Tracked`, Rust's allocations go to malloc, whose heap the worker must not touch. So the worker
//! points its own copy of the module's calls to malloc at the arena. The program's copy stays as it is.

use crate::Error;
use crate::arena::Arena;
use crate::procfs;
use object::{Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use std::alloc::{GlobalAlloc, Layout};
use std::sync::OnceLock;

/// Each slot of the module's table of imports, and what to put there.
static SLOTS: OnceLock<Vec<(usize, usize)>> = OnceLock::new();

/// Finds the imports to redirect, if the program needs that. Call it outside a signal handler, before the first dump.
pub fn prepare() -> Result<(), Error> {
    if crate::tracker::is_wrapped() || SLOTS.get().is_some() {
        return Ok(());
    }
    let advice = "wrap the #[global_allocator] in heapstats_dumper::Tracked, or in Untracked";
    let slots = slots().filter(|_| rust_uses_malloc());
    let slots = slots
        .ok_or_else(|| Error::failed(format!("this program does not get its memory from a shared malloc; {advice}")))?;
    let _ = SLOTS.set(slots);
    Ok(())
}

/// Whether Rust's global allocator is malloc. If so, malloc hands out the block that Rust has just freed.
fn rust_uses_malloc() -> bool {
    (1..20).any(|words| {
        let ours = std::hint::black_box(Vec::<u64>::with_capacity(words));
        let freed = ours.as_ptr() as usize;
        drop(ours);
        // SAFETY: the block is only compared and freed.
        unsafe {
            let block = std::hint::black_box(libc::malloc(8 * words));
            libc::free(block);
            block as usize == freed
        }
    })
}

/// The address of each import of the malloc family in the modules with Rust in them, with our replacement for it.
fn slots() -> Option<Vec<(usize, usize)>> {
    let mappings = procfs::mappings("self").ok()?;
    let own = mappings.iter().find(|mapping| mapping.range().contains(&(slots as *const () as u64)))?;
    let is_program = std::fs::read_link("/proc/self/exe").is_ok_and(|program| program == own.path);
    let mut found = Vec::new();
    let has_rust = |path: &std::path::Path| path == own.path || path.to_string_lossy().contains("/libstd-");
    for first in mappings.iter().filter(|mapping| mapping.offset == 0 && has_rust(&mapping.path)) {
        let file = std::fs::File::open(if is_program && first.path == own.path {
            "/proc/self/exe".as_ref()
        } else {
            &*first.path
        })
        .ok()?;
        let cache = object::ReadCache::new(file);
        let elf = object::read::elf::ElfFile64::<object::LittleEndian, _>::parse(&cache).ok()?;
        let (bias, symbols) = (first.start - elf.segments().next()?.address(), elf.dynamic_symbol_table()?);
        let Some(imports) = elf.dynamic_relocations() else { continue };
        for (offset, relocation) in imports {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let function = match symbols.symbol_by_index(index).ok()?.name().ok()? {
                "malloc" => malloc as *const (),
                "calloc" => calloc as *const (),
                "realloc" => realloc as *const (),
                "free" => free as *const (),
                "posix_memalign" => posix_memalign as *const (),
                _ => continue,
            };
            let slot = bias + offset;
            let is_mapped =
                mappings.iter().any(|mapping| mapping.path == first.path && mapping.range().contains(&slot));
            found.extend(is_mapped.then_some((slot as usize, function as usize)));
        }
    }
    (!found.is_empty()).then_some(found)
}

/// Points the imports at the arena.
///
/// # Safety
/// Only for the worker, once its arena is active.
pub unsafe fn activate() {
    for &(slot, function) in SLOTS.get().into_iter().flatten() {
        // SAFETY: the slot is a word in this process's own copy of the module, and the function has its signature.
        unsafe {
            let page = crate::sys::page_size();
            libc::mprotect((slot / page * page) as _, page, libc::PROT_READ | libc::PROT_WRITE);
            (slot as *mut usize).write_volatile(function);
        }
    }
}

/// Allocates from the arena. The layout is kept just before the block, because `free` is not told it.
fn allocate(size: usize, alignment: usize, zeroed: bool) -> *mut u8 {
    let lead = alignment.max(size_of::<Layout>());
    let Ok(layout) = Layout::from_size_align(size.saturating_add(lead), lead) else { return std::ptr::null_mut() };
    // SAFETY: the layout is not empty, the arena never returns null to a worker, and the lead has room for a layout.
    unsafe {
        let block = if zeroed { Arena.alloc_zeroed(layout) } else { Arena.alloc(layout) }.add(lead);
        block.cast::<Layout>().sub(1).write(layout);
        block
    }
}

extern "C" fn malloc(size: usize) -> *mut u8 {
    allocate(size, 16, false)
}

extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    allocate(count.saturating_mul(size), 16, true)
}

extern "C" fn posix_memalign(out: &mut *mut u8, alignment: usize, size: usize) -> i32 {
    *out = allocate(size, alignment, false);
    0
}

unsafe extern "C" fn free(block: *mut u8) {
    // SAFETY: the worker frees only what `allocate` gave it, and Rust never frees null.
    unsafe {
        let layout = block.cast::<Layout>().sub(1).read();
        Arena.dealloc(block.sub(layout.align()), layout);
    }
}

unsafe extern "C" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: as in `free`.
    unsafe {
        let old = block.cast::<Layout>().sub(1).read();
        let new = Layout::from_size_align_unchecked(size + old.align(), old.align());
        let block = Arena.realloc(block.sub(old.align()), old, new.size()).add(old.align());
        block.cast::<Layout>().sub(1).write(new);
        block
    }
}
