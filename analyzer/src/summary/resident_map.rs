//! What every resident byte of a process is used for, by kind and by name.

use crate::advice;
use crate::graph::OrderedMap;
use heapstats_format::facts::{MemoryKind, ResidentPart};
use std::cmp::Reverse;

/// A process's resident memory, in parts that add up to it.
#[derive(Clone)]
pub struct ResidentMap {
    /// Largest first.
    pub parts: Vec<ResidentPart>,
    /// Whether the bytes are those of the pages that are not all zeros, as for a core.
    pub is_estimated: bool,
}

/// The few words that the first line of a report and its charts have for memory of that `kind`.
pub fn heading(kind: &MemoryKind) -> &'static str {
    match kind {
        MemoryKind::Heap => "heap",
        MemoryKind::Overhead => "malloc overhead",
        MemoryKind::Returnable | MemoryKind::Pinned | MemoryKind::Cached | MemoryKind::Free => "free in malloc",
        MemoryKind::Stack | MemoryKind::UnjoinedStack | MemoryKind::CachedStack | MemoryKind::CoroutineStack => {
            "stacks"
        }
        MemoryKind::Anonymous => "anonymous mappings",
        MemoryKind::SharedMemory => "shared memory",
        MemoryKind::File => "mapped files",
        MemoryKind::Code => "code",
        MemoryKind::Data => "static data",
        MemoryKind::Profiler => "heapstats",
        _ => "unexplained",
    }
}

/// The same for one `part`, in the words for its allocator.
pub fn own_heading(part: &ResidentPart) -> &'static str {
    match part.kind {
        MemoryKind::Overhead => advice::allocator(&part.name).overhead,
        _ if advice::is_free(part) => advice::allocator(&part.name).free,
        _ => heading(&part.kind),
    }
}

/// What a table calls the kind of `part`.
pub fn label(part: &ResidentPart) -> &'static str {
    match part.kind {
        MemoryKind::Returnable => "free, and can be returned",
        MemoryKind::Pinned => "free, but pinned",
        MemoryKind::Cached => "free, in threads' caches",
        MemoryKind::Stack => "stacks of live threads",
        MemoryKind::UnjoinedStack => "stacks of unjoined threads",
        MemoryKind::CachedStack => "stacks kept for reuse",
        MemoryKind::CoroutineStack => advice::allocator(&part.name).stacks,
        _ => own_heading(part),
    }
}

/// The heading, the kind, the name and the detail of `part`, as a picture has them one below the other. Some may be empty.
pub fn frames(part: &ResidentPart) -> [&str; 4] {
    let (heading, label) = (own_heading(part), label(part));
    [heading, if label == heading { "" } else { label }, &part.name, &part.detail]
}

/// The kind and the name of `part`, as one text: `code: libc.so.6`.
pub fn title(part: &ResidentPart) -> String {
    match &*part.name {
        "" => label(part).into(),
        // Its name says that it is shared.
        name if part.kind == MemoryKind::SharedMemory => name.into(),
        name => format!("{}: {name}", label(part)),
    }
}

/// Adds the count and the bytes of `part` to `sum`.
pub fn add(sum: &mut ResidentPart, part: &ResidentPart) {
    sum.count += part.count;
    sum.resident += part.resident;
    sum.proportional += part.proportional;
    sum.swapped += part.swapped;
}

/// Adds up the `parts` to which `key` gives the same kind, name and detail. The largest sum comes first.
pub fn merge<'a>(
    parts: impl IntoIterator<Item = &'a ResidentPart>,
    key: impl Fn(&'a ResidentPart) -> (&'a MemoryKind, &'a str, &'a str),
) -> Vec<ResidentPart> {
    let mut sums = OrderedMap::default();
    for part in parts {
        let (kind, name, detail) = key(part);
        add(sums.entry((kind, name, detail)).or_insert_with(|| ResidentPart::new(kind.clone(), name, detail)), part);
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_by_key(|sum| Reverse(sum.resident));
    sums
}

impl ResidentMap {
    /// The map that has these `parts`, unless there is none.
    pub fn new<'a>(parts: impl IntoIterator<Item = &'a ResidentPart>, is_estimated: bool) -> Option<Self> {
        let parts = merge(parts, |part| (&part.kind, &part.name, &part.detail));
        (!parts.is_empty()).then_some(Self { parts, is_estimated })
    }

    /// All the parts as one.
    pub fn total(&self) -> ResidentPart {
        self.sum(|_| true)
    }

    /// The parts that are `wanted`, as one.
    pub fn sum(&self, wanted: impl Fn(&ResidentPart) -> bool) -> ResidentPart {
        let mut sum = ResidentPart::new(MemoryKind::Unexplained, "", "");
        self.parts.iter().filter(|part| wanted(part)).for_each(|part| add(&mut sum, part));
        sum
    }

    /// The parts without their details, largest first.
    pub fn by_name(&self) -> Vec<ResidentPart> {
        merge(&self.parts, |part| (&part.kind, &part.name, ""))
    }

    /// The resident bytes under each [`heading`], largest first.
    pub fn by_heading(&self) -> Vec<(&'static str, u64)> {
        let mut sums = OrderedMap::<_, u64>::default();
        self.parts.iter().for_each(|part| *sums.entry(own_heading(part)).or_default() += part.resident);
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|&(_, bytes)| Reverse(bytes));
        sums
    }
}
