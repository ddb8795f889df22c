//! The definitions that ours stand in front of.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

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
        // SAFETY: the name ends in NUL. A failure must not be left for the program's next `dlerror` to find.
        let address = unsafe {
            let address = libc::dlsym(scope, self.name.as_ptr());
            if address.is_null() {
                libc::dlerror();
            }
            address as usize
        };
        self.address.store(address, Relaxed);
        address
    }
}

/// The module that `address` is in. All fields are null if it is in none.
pub fn module_of(address: usize) -> libc::Dl_info {
    // SAFETY: zeros are a valid `Dl_info`, and the address is only compared.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address as _, &mut found);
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
