//! The ranges that a program has declared. A dump may stop a thread anywhere in here, so what it reads is a list of
//! records that each become valid by one store. All else is behind a lock, and outside the tracked heap.

use super::perf::Perf;
use crate::Error;
use crate::process::{Address, Memory};
use crate::sys;
use crate::tracker::BEACON;
use crate::tracker::threads::{self, Mode};
use heapstats_format::{CodeRegion, Line};
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::{ManuallyDrop, offset_of};
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

/// Addresses are kept with this bit flipped, so that a scan does not take them for pointers.
const DISGUISE: u64 = 1 << 63;
const RECORDS: usize = 4096;
const MOST_PAGES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Code = 1,
    Block,
    /// Of the whole block at one address.
    TypeName,
    Root,
}

/// The kind, or 0 if it is unused; the start; the length; the address and length of the text.
type Record = [AtomicU64; 5];

#[repr(C)]
pub struct Page {
    records: [Record; RECORDS],
    next: AtomicPtr<Page>,
}

/// A declaration. The text is a name; for code, followed by each line's offset, number and file, all separated by NULs.
#[derive(Clone)]
pub struct Entry {
    pub kind: Kind,
    pub range: Range<Address>,
    pub text: Arc<str>,
}

impl Entry {
    pub fn of_code(region: &CodeRegion) -> Self {
        let lines = region.lines.iter().map(|line| format!("\0{}\0{}\0{}", line.offset, line.line, line.file));
        let text = region.name.clone() + &lines.collect::<String>();
        Self { kind: Kind::Code, range: region.start..region.start.saturating_add(region.size), text: text.into() }
    }

    pub fn name(&self) -> &str {
        self.text.split('\0').next().unwrap_or_default()
    }

    pub fn to_code(&self) -> CodeRegion {
        let (fields, size) = (Vec::from_iter(self.text.split('\0').skip(1)), self.range.end - self.range.start);
        let line = |[offset, line, file]: &[&str; 3]| {
            Some(Line {
                offset: offset.parse().ok().filter(|&offset| offset < size)?,
                file: (*file).into(),
                line: line.parse().ok()?,
            })
        };
        CodeRegion {
            name: self.name().into(),
            start: self.range.start,
            size,
            lines: fields.as_chunks().0.iter().filter_map(line).collect(),
        }
    }
}

pub struct Registry {
    entries: BTreeMap<(Kind, u64), (u64, Arc<str>, &'static Record)>,
    /// Many blocks have one type.
    type_names: BTreeSet<Arc<str>>,
    unused: Vec<&'static Record>,
    last_link: &'static AtomicPtr<Page>,
    pub perf: Option<Perf>,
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

/// Whatever `work` allocates is outside the tracked heap.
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

/// The range, if it can be one.
pub fn range(start: usize, size: usize) -> Result<Range<Address>, Error> {
    match start.checked_add(size).filter(|&end| end as u64 <= 1 << 56) {
        Some(end) if start != 0 && size != 0 => Ok(start as Address..end as Address),
        _ => Err(Error::invalid(format!(
            "{size} bytes at {start:#x} are no range: it must not be null, empty or past the address space"
        ))),
    }
}

pub fn checked_name(name: &str) -> Result<&str, Error> {
    match name.contains('\0') || name.is_empty() || name.len() > heapstats_format::MAX_NAME {
        true => Err(Error::invalid("a name must not be empty, have a NUL in it, or be longer than 64 KiB")),
        false => Ok(name),
    }
}

impl Registry {
    /// Those of one kind that overlap `range`, in order.
    pub fn overlapping(&self, kind: Kind, range: Range<Address>) -> Vec<Entry> {
        let earlier = self.entries.range((kind, DISGUISE)..(kind, range.end.min(DISGUISE - 1) ^ DISGUISE)).rev();
        let entries = earlier.map(|(&(kind, start), (size, text, _))| Entry {
            kind,
            range: start ^ DISGUISE..(start ^ DISGUISE) + size,
            text: text.clone(),
        });
        let mut found: Vec<_> = entries.take_while(|entry| entry.range.end > range.start).collect();
        found.reverse();
        found
    }

    pub fn insert(&mut self, Entry { kind, range, mut text }: Entry) -> Result<(), Error> {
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

    pub fn remove(&mut self, kind: Kind, start: Address) -> Result<Entry, Error> {
        let missing =
            || Error::new(crate::ErrorKind::NotFound, format!("nothing of that kind was declared at {start:#x}"));
        let (size, text, record) = self.entries.remove(&(kind, start ^ DISGUISE)).ok_or_else(missing)?;
        record[0].store(0, SeqCst);
        self.unused.push(record);
        Ok(Entry { kind, range: start..start + size, text })
    }
}

/// From a stopped program's list of pages.
pub fn read(memory: &Memory, first_page: Address) -> Vec<Entry> {
    let next = |&page: &Address| memory.word(page.wrapping_add(offset_of!(Page, next) as u64));
    let mut seen = rustc_hash::FxHashSet::default();
    let pages = std::iter::successors(Some(first_page), next)
        .take_while(|&page| page != 0 && seen.insert(page))
        .take(MOST_PAGES);
    let records = pages
        .filter_map(|page| memory.bytes(page, size_of::<[Record; RECORDS]>() as u64))
        .flat_map(|bytes| bytes.as_chunks::<8>().0.as_chunks::<5>().0);
    let mut texts = rustc_hash::FxHashMap::<_, Arc<str>>::default();
    let entry = |record: &[[u8; 8]; 5]| {
        let [kind, start, size, text, length] = record.map(u64::from_le_bytes);
        let kind =
            [Kind::Code, Kind::Block, Kind::TypeName, Kind::Root].into_iter().find(|&known| known as u64 == kind)?;
        let bytes = memory.bytes(text ^ DISGUISE, length)?;
        let text = texts.entry((text, length)).or_insert_with(|| String::from_utf8_lossy(bytes).into()).clone();
        Some(Entry { kind, range: range((start ^ DISGUISE) as usize, size as usize).ok()?, text })
    };
    records.filter_map(entry).collect()
}
