//! The lists of strings that `execve` takes, and new ones that need no heap.

use heapstats_dumper::internal::sys;
use std::ffi::{CStr, c_char};

/// A list with more entries than this is not put on the stack.
const MOST_ON_STACK: usize = 512;

/// A list of C strings that ends with a null pointer. Null is an empty one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct List(pub *const *const c_char);

impl List {
    /// The strings, which must be used only during the call that the list was given to.
    pub fn entries<'a>(self) -> impl Iterator<Item = &'a CStr> + Clone {
        // SAFETY: the list comes from libc or from a caller of `exec`.
        (0..).map_while(move |index| unsafe {
            Some(CStr::from_ptr(self.0.as_ref().and_then(|_| self.0.add(index).read().as_ref())?))
        })
    }

    /// Calls `work` with a list of the `entries`, unless memory has run out.
    pub fn with<'a, T>(entries: impl Iterator<Item = &'a CStr> + Clone, work: impl FnOnce(Self) -> T) -> Option<T> {
        let length = entries.clone().count() + 1;
        let fill = |slots: &mut [*const c_char]| {
            slots[..length - 1].iter_mut().zip(entries).for_each(|(slot, entry)| *slot = entry.as_ptr());
            work(Self(slots.as_ptr()))
        };
        if length <= MOST_ON_STACK {
            return Some(fill(&mut [std::ptr::null(); MOST_ON_STACK]));
        }
        let bytes = length * size_of::<*const c_char>();
        let room = sys::map(bytes, libc::MAP_PRIVATE).ok()?;
        // SAFETY: the mapping is new and all null pointers, and nothing uses it after the call.
        unsafe {
            let result = fill(std::slice::from_raw_parts_mut(room.cast(), length));
            sys::unmap(room, bytes);
            Some(result)
        }
    }
}
