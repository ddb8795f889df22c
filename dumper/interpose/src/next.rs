//! The definitions that ours stand in front of.

use heapstats_dumper::internal::sys;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// Whether the program's own code may be running, and so on a coroutine's stack.
static IS_START_OVER: AtomicBool = AtomicBool::new(false);

/// Has the loader's functions, which need kibibytes of stack, run on a stack of their own from now on.
pub fn note_start_is_over() {
    IS_START_OVER.store(true, Relaxed);
}

fn with_room_for_loader(work: &mut dyn FnMut()) {
    if IS_START_OVER.load(Relaxed) { sys::on_own_stack(work) } else { work() }
}

/// A function that is looked up when it is first needed.
pub struct Next {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Next {
    /// A function called `name`, which must end in NUL.
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("no NUL") };
        Self { name, address: AtomicUsize::new(0) }
    }

    /// The address of the next definition, or 0 if there is none.
    #[inline(always)]
    pub fn address(&self) -> usize {
        match self.address.load(Relaxed) {
            // SAFETY: that is a handle.
            0 => unsafe { self.look_up(libc::RTLD_NEXT) },
            known => known,
        }
    }

    /// Looks the function up in `scope`, and remembers its address.
    ///
    /// # Safety
    /// `scope` is a handle that `dlsym` takes.
    #[cold]
    pub unsafe fn look_up(&self, scope: *mut c_void) -> usize {
        let mut address = 0;
        // SAFETY: the name ends in NUL. A failure must not be left for the program's next `dlerror` to find.
        with_room_for_loader(&mut || unsafe {
            address = libc::dlsym(scope, self.name.as_ptr()) as usize;
            if address == 0 {
                libc::dlerror();
            }
        });
        self.address.store(address, Relaxed);
        address
    }
}

/// The module that `address` is in. All fields are null if it is in none.
pub fn module_of(address: usize) -> libc::Dl_info {
    // SAFETY: zeros are a valid `Dl_info`, and the address is only compared.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        with_room_for_loader(&mut || _ = libc::dladdr(address as _, &mut found));
        found
    }
}

/// Runs `work` unless it is already running. Before glibc 2.34 `dlsym` calls `calloc`, and copes if that fails.
pub fn unless_nested<T>(work: impl FnOnce() -> T) -> Option<T> {
    static BUSY: AtomicBool = AtomicBool::new(false);
    (!BUSY.swap(true, Relaxed)).then(|| {
        let result = work();
        BUSY.store(false, Relaxed);
        result
    })
}

/// The next definition of a function, as an `Option` of a pointer of the given type.
#[macro_export]
macro_rules! next {
    ($name:ident: fn($($argument:ty),*) $(-> $result:ty)?) => {{
        static NEXT: $crate::next::Next = $crate::next::Next::new(concat!(stringify!($name), "\0"));
        std::mem::transmute::<usize, Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>>(NEXT.address())
    }};
}
