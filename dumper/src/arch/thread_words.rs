//! A few zeroed words for each thread, at a fixed distance from its thread pointer. Rust's own thread-locals cost a
//! call in a shared library, and that call may allocate.

/// How many words each thread has.
pub const THREAD_WORDS: usize = 3;

// Weak and hidden: each module has its own, and two versions of this crate in one module share them.
std::arch::global_asm!(
    ".pushsection .tbss.heapstats,\"awT\",%nobits",
    ".balign 8",
    ".weak heapstats_thread_words",
    ".hidden heapstats_thread_words",
    ".type heapstats_thread_words,%tls_object",
    "heapstats_thread_words: .zero {bytes}",
    ".popsection",
    bytes = const 8 * THREAD_WORDS,
);

/// The first of the calling thread's words.
#[inline(always)]
pub fn thread_words() -> *mut u64 {
    let offset: u64;
    // SAFETY: reads the distance that the linker or the loader has stored.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, [rip + heapstats_thread_words@GOTTPOFF]", out(reg) offset, options(nostack, nomem, preserves_flags, pure));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "adrp {0}, :gottprel:heapstats_thread_words",
            "ldr {0}, [{0}, :gottprel_lo12:heapstats_thread_words]",
            out(reg) offset,
            options(nostack, nomem, preserves_flags, pure)
        );
    }
    super::thread_pointer().wrapping_add(offset) as *mut u64
}
