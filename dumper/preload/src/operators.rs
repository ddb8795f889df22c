//! C++'s `operator new` and `operator delete`. Each goes to the next definition, which deals with `new_handler` and
//! `bad_alloc`. The standard library's call `malloc` and need nothing more; an allocator's own bypass it.

use heapstats_dumper::internal::{forget, record};
use heapstats_interpose::malloc;
use heapstats_interpose::next::{Next, module_of};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Every form takes at most three words, and ignores those that it does not declare.
type Function = unsafe extern "C" fn(usize, usize, usize) -> *mut u8;

struct Operator {
    next: Next,
    /// The next definition's address, doubled, plus 1 if it bypasses `malloc`. Or `MISSING`.
    resolved: AtomicUsize,
}

/// A C program may open a C++ library, whose runtime is then not in the global scope.
const MISSING: usize = 1;

impl Operator {
    const fn new(name: &'static str) -> Self {
        Self { next: Next::new(name), resolved: AtomicUsize::new(0) }
    }

    /// The next definition, and whether we must track its blocks.
    #[inline(always)]
    fn get(&self) -> (Option<Function>, bool) {
        let resolved = match self.resolved.load(Relaxed) {
            0 => self.resolve(),
            known => known,
        };
        // SAFETY: it is null or a function of that name.
        (unsafe { std::mem::transmute::<usize, Option<Function>>(resolved >> 1) }, resolved & 1 != 0)
    }

    #[cold]
    fn resolve(&self) -> usize {
        let resolved = match self.next.address() {
            0 => MISSING,
            address => {
                address << 1
                    | usize::from(module_of(address).dli_fbase == module_of(malloc::real_malloc_address()).dli_fbase)
            }
        };
        self.resolved.store(resolved, Relaxed);
        resolved
    }

    /// Without a next definition: `malloc`, and only if that fails the runtime, for its way of failing.
    unsafe fn allocate_alone(&self, arguments: [usize; 3], aligned: bool) -> *mut u8 {
        let [size, second, third] = arguments;
        // SAFETY: the caller's promises are passed on, the names end in NUL, and what is found is that operator.
        unsafe {
            let block = if aligned { malloc::memalign(second, size) } else { malloc::malloc(size) };
            if !block.is_null() {
                return block;
            }
            let runtimes = [c"libstdc++.so.6", c"libc++.so.1"].into_iter();
            let mut loaded = runtimes.map(|name| libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
            let address = loaded.find(|library| !library.is_null()).map_or(0, |library| self.next.look_up(library));
            std::mem::transmute::<usize, Option<Function>>(address).unwrap_or_else(|| libc::abort())(
                size, second, third,
            )
        }
    }
}

macro_rules! operators {
    (new, aligned = $aligned:literal: $($name:literal)*) => {$(const _: () = {
        #[unsafe(export_name = $name)]
        unsafe extern "C" fn new(size: usize, second: usize, third: usize) -> *mut u8 {
            static OPERATOR: Operator = Operator::new(concat!($name, "\0"));
            // SAFETY: the caller's promises are passed on.
            unsafe {
                match OPERATOR.get() {
                    (Some(real), false) => real(size, second, third),
                    (Some(real), true) => record(real(size, second, third), size),
                    (None, _) => OPERATOR.allocate_alone([size, second, third], $aligned),
                }
            }
        }
    };)*};
    (delete: $($name:literal)*) => {$(const _: () = {
        #[unsafe(export_name = $name)]
        unsafe extern "C" fn delete(block: *mut u8, second: usize, third: usize) {
            static OPERATOR: Operator = Operator::new(concat!($name, "\0"));
            // SAFETY: the caller's promises are passed on.
            unsafe {
                match OPERATOR.get() {
                    (Some(real), false) => _ = real(block as usize, second, third),
                    (Some(real), true) => _ = real(forget(block) as usize, second, third),
                    (None, _) => malloc::free(block),
                }
            }
        }
    };)*};
}

operators!(new, aligned = false: "_Znwm" "_Znam" "_ZnwmRKSt9nothrow_t" "_ZnamRKSt9nothrow_t");
operators!(new, aligned = true:
    "_ZnwmSt11align_val_t" "_ZnamSt11align_val_t" "_ZnwmSt11align_val_tRKSt9nothrow_t" "_ZnamSt11align_val_tRKSt9nothrow_t");
operators!(delete:
    "_ZdlPv" "_ZdaPv" "_ZdlPvm" "_ZdaPvm" "_ZdlPvRKSt9nothrow_t" "_ZdaPvRKSt9nothrow_t"
    "_ZdlPvSt11align_val_t" "_ZdaPvSt11align_val_t" "_ZdlPvmSt11align_val_t" "_ZdaPvmSt11align_val_t"
    "_ZdlPvSt11align_val_tRKSt9nothrow_t" "_ZdaPvSt11align_val_tRKSt9nothrow_t");
