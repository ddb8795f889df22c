//! The ranges that a program has declared. A dump may stop a thread anywhere in here, so what it reads is a list of
//! records that each become valid by one store. All else is behind a lock, and outside the tracked heap.

use super::perf::PerfFiles;
use crate::Error;
use crate::sys;
use crate::tracker::threads::{self, Mode};
use crate::tracker::{BEACON, DeclarationPage as Page, DeclarationRecord as Record};
use heapstats_inspect::tracker_layout::declarations::DISGUISE;
use heapstats_inspect::{Address, Declaration, DeclarationKind as Kind};
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering::*};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

/// What the program has declared, by kind and start.
pub struct Registry {
    /// The size, the text and the record of each declaration. A key's start is disguised, so that it holds no block.
    entries: BTreeMap<(Kind, u64), (u64, Arc<str>, &'static Record)>,
    /// Each type's name, once: many blocks have the same.
    type_names: BTreeSet<Arc<str>>,
    /// The records that are mapped and free.
    unused: Vec<&'static Record>,
    /// Where the next page of records is linked in.
    last_link: &'static AtomicPtr<Page>,
    /// The files for perf, once the program has asked for them.
    pub perf: Option<PerfFiles>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    entries: BTreeMap::new(),
    type_names: BTreeSet::new(),
    unused: Vec::new(),
    last_link: &BEACON.declarations,
    perf: None,
});

fn lock() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on the locked registry. Whatever it allocates is outside the tracked heap.
pub fn with<T>(work: impl FnOnce(&mut Registry) -> Result<T, Error>) -> Result<T, Error> {
    thread_local!(static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Registry>>>> = const { Cell::new(None) });
    extern "C" fn before_fork() {
        HELD.set(Some(ManuallyDrop::new(lock())));
    }
    extern "C" fn after_fork() {
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }
    static PREPARED: Once = Once::new();
    threads::in_mode(Mode::Ours, || {
        PREPARED.call_once(|| {
            // SAFETY: the handlers only take and release our lock, which nobody holds while forking.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork)) };
        });
        work(&mut lock())
    })
}

/// The `size` bytes at `start` as a range. Fails if that is null, empty or past the address space.
pub fn checked_range(start: usize, size: usize) -> Result<Range<Address>, Error> {
    match start.checked_add(size).filter(|&end| end as u64 <= 1 << 56) {
        Some(end) if start != 0 && size != 0 => Ok(start as Address..end as Address),
        _ => Err(Error::invalid(format!(
            "{size} bytes at {start:#x} are no range: it must not be null, empty or past the address space"
        ))),
    }
}

/// Returns `name`, unless an image could not hold it.
pub fn checked_name(name: &str) -> Result<&str, Error> {
    match name.contains('\0') || name.is_empty() || name.len() > heapstats_format::MAX_NAME {
        true => Err(Error::invalid("a name must not be empty, have a NUL in it, or be longer than 64 KiB")),
        false => Ok(name),
    }
}

impl Registry {
    /// The declarations of `kind` that overlap `range`, in order of address.
    pub fn overlapping(&self, kind: Kind, range: Range<Address>) -> Vec<Declaration> {
        let earlier = self.entries.range((kind, DISGUISE)..(kind, range.end.min(DISGUISE - 1) ^ DISGUISE)).rev();
        let entries = earlier.map(|(&(kind, start), (size, text, _))| Declaration {
            kind,
            range: start ^ DISGUISE..(start ^ DISGUISE) + size,
            text: text.clone(),
        });
        let mut found: Vec<_> = entries.take_while(|entry| entry.range.end > range.start).collect();
        found.reverse();
        found
    }

    /// Adds a declaration, unless it overlaps another of its kind.
    pub fn insert(&mut self, Declaration { kind, range, mut text }: Declaration) -> Result<(), Error> {
        if let Some(other) = self.overlapping(kind, range.clone()).first() {
            let message = format!(
                "{:#x}..{:#x} overlaps `{}` at {:#x}; remove that first",
                range.start,
                range.end,
                other.name(),
                other.range.start
            );
            return Err(Error::new(crate::ErrorKind::Overlap, message));
        }
        if self.unused.is_empty() {
            let page = sys::existing_or_new(self.last_link, true, |_| {})
                .ok_or(Error::failed("no memory is left for the registry"))?;
            // SAFETY: a page is zeroed when it is mapped, and never unmapped.
            let page: &'static Page = unsafe { &*page };
            (self.unused, self.last_link) = (page.records.iter().rev().collect(), &page.next);
        }
        if matches!(kind, Kind::Block | Kind::TypeName) {
            self.type_names.insert(text.clone());
            text = self.type_names.get(&text).cloned().unwrap_or(text);
        }
        if let Some(record) = self.unused.pop() {
            let fields =
                [range.start ^ DISGUISE, range.end - range.start, text.as_ptr() as u64 ^ DISGUISE, text.len() as u64];
            record[1..].iter().zip(fields).for_each(|(field, value)| field.store(value, Relaxed));
            record[0].store(kind as u64, Release);
            self.entries.insert((kind, range.start ^ DISGUISE), (range.end - range.start, text, record));
        }
        Ok(())
    }

    /// Removes and returns the declaration of `kind` that begins at `start`.
    pub fn remove(&mut self, kind: Kind, start: Address) -> Result<Declaration, Error> {
        let missing =
            || Error::new(crate::ErrorKind::NotFound, format!("nothing of that kind was declared at {start:#x}"));
        let (size, text, record) = self.entries.remove(&(kind, start ^ DISGUISE)).ok_or_else(missing)?;
        record[0].store(0, SeqCst);
        self.unused.push(record);
        Ok(Declaration { kind, range: start..start + size, text })
    }
}
