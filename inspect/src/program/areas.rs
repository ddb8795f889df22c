//! One use for each page that takes up memory.
//!
//! The kernel merges neighbouring mappings, so one of its mappings may have a module's variables, a large block and a
//! pool of the program's in it. An area is a part of one mapping that has one use.

use super::thread_stacks::{self, ThreadStack};
use super::{Stack, Use, coroutines};
use crate::allocators::{ALLOCATORS, Allocator, BlockRun, Heap, Listing};
use crate::process::{Address, Mapping, ModuleId, Process, Ranges, Residency, SMALLEST_PAGE};
use std::ops::Range;

/// A pointer to the start of a mapping may be up to so many bytes into it, behind a header.
pub const HEADER_REACH: u64 = 64;

/// What an area has in it, apart from any blocks.
#[derive(Clone)]
pub enum Content {
    /// heapstats' own tables and code.
    Ours,
    Module(ModuleId),
    /// An allocator's free memory.
    Pool(Pool),
    /// The header and the last page of blocks that this allocator has mapped one by one.
    Dedicated(&'static dyn Allocator),
    ThreadStack(ThreadStack),
    CoroutineStack,
    Anonymous,
    SharedMemory,
    /// A file that is no module.
    File,
    /// The kernel's own pages, such as the vDSO.
    Kernel,
}

/// The allocator of some free memory.
#[derive(Clone, Copy)]
pub enum Pool {
    /// One whose records can be read.
    Known(&'static dyn Allocator),
    /// One behind a tracker, which the name of its library may give away.
    BehindTracker(Option<&'static dyn Allocator>),
}

/// A part of one mapping that has one use.
pub struct Area {
    pub range: Range<Address>,
    /// The position of its mapping among those of the process.
    pub mapping: usize,
    pub content: Content,
}

impl Area {
    /// What an object in this area is called: `anonymous mapping`, `memfd:video`, or the path of a file.
    pub fn name(&self, process: &Process) -> String {
        let path = process.mappings[self.mapping].path.to_string_lossy();
        let name = path.strip_suffix(" (deleted)").unwrap_or(&path);
        match self.content {
            Content::File => path.into(),
            Content::SharedMemory if name == "/dev/zero" => "shared anonymous mapping".into(),
            Content::SharedMemory if name.starts_with("/SYSV") => "System V shared memory".into(),
            Content::SharedMemory if name.starts_with("/memfd:") => format!("shared memory {}", &name[1..]),
            Content::SharedMemory => format!("shared memory {name}"),
            _ => format!("anonymous mapping {name}").trim_end().into(),
        }
    }
}

/// All the areas of a program that take up memory.
pub struct Areas {
    /// In order of address.
    pub list: Vec<Area>,
    pub residency: Residency,
    /// The range and the position of each area that neither an allocator nor the system owns. These become objects.
    unowned: Vec<(Range<Address>, usize)>,
    /// From the first of those to the last.
    bounds: Range<Address>,
    has_coroutines: bool,
}

impl Areas {
    /// Divides the mappings of `process`. `uses` are those of the mappings as wholes, in order of address.
    pub fn new(process: &Process, heap: &Heap, stacks: &[Stack], uses: &[(Mapping, Use)]) -> Self {
        let (residency, claims) = (Residency::new(process), claims(process, heap, stacks, uses));
        let mut list = Vec::new();
        for (position, mapping) in process.mappings.iter().enumerate() {
            let usage = uses.binary_search_by_key(&mapping.start, |(mapping, _)| mapping.start);
            let usage = usage.map_or(Use::Unknown, |found| uses[found].1);
            let mut add = |range: Range<Address>, content: Option<Content>| {
                if !range.is_empty() && residency.usage(range.clone()).bytes() > 0 {
                    let content = content.unwrap_or_else(|| unclaimed(process, heap, mapping, usage, &range));
                    list.push(Area { range, mapping: position, content });
                }
            };
            let first = claims.partition_point(|(range, _)| range.end <= mapping.start);
            let mut next = mapping.start;
            for (range, content) in claims[first..].iter().take_while(|(range, _)| range.start < mapping.end) {
                add(next..range.start, None);
                next = range.end.min(mapping.end);
                add(range.start.max(mapping.start)..next, Some(content.clone()));
            }
            add(next..mapping.end, None);
        }
        let is_unowned = |area: &Area| {
            matches!(area.content, Content::Anonymous | Content::CoroutineStack | Content::SharedMemory | Content::File)
        };
        let unowned = list.iter().enumerate().filter(|(_, area)| is_unowned(area));
        let unowned: Vec<_> = unowned.map(|(position, area)| (area.range.clone(), position)).collect();
        let bounds = unowned.first().zip(unowned.last()).map_or(0..0, |(first, last)| first.0.start..last.0.end);
        let has_coroutines = list.iter().any(|area| matches!(area.content, Content::CoroutineStack));
        Self { list, residency, unowned, bounds, has_coroutines }
    }

    /// The areas that neither an allocator nor the system owns, in order of address.
    pub fn unowned(&self) -> impl Iterator<Item = &Area> {
        self.unowned.iter().map(|&(_, position)| &self.list[position])
    }

    /// The one of those that `address` is in.
    #[inline]
    pub fn unowned_at(&self, address: Address) -> Option<&Area> {
        if !self.bounds.contains(&address) {
            return None;
        }
        let (range, position) = self.unowned.get(self.unowned.partition_point(|(range, _)| range.end <= address))?;
        (range.start <= address).then(|| &self.list[*position])
    }

    /// Whether a `word` without a type may be what holds a mapping: it is where one may start, or in a coroutine's stack.
    #[inline(always)]
    pub fn may_hold_mapping(&self, word: u64) -> bool {
        let is_inside = word.wrapping_sub(self.bounds.start) < self.bounds.end - self.bounds.start;
        is_inside & ((word % SMALLEST_PAGE <= HEADER_REACH) | self.has_coroutines) && self.holds_mapping(word)
    }

    #[inline(never)]
    fn holds_mapping(&self, word: u64) -> bool {
        let offset = word % SMALLEST_PAGE;
        let holds = |area: &Area| {
            offset == 0 || word - area.range.start <= HEADER_REACH || matches!(area.content, Content::CoroutineStack)
        };
        self.unowned_at(word).is_some_and(holds)
    }
}

/// The ranges whose use is known whatever mapping they are in, in order of address. They do not overlap.
fn claims(process: &Process, heap: &Heap, stacks: &[Stack], uses: &[(Mapping, Use)]) -> Vec<(Range<Address>, Content)> {
    let (mut taken, mut claims, page) = (Ranges::default(), Vec::new(), process.page_size);
    let mut claim = |range: Range<Address>, content: Content| {
        let pages = range.start / page * page..range.end.checked_next_multiple_of(page).unwrap_or(range.end);
        claims.extend(taken.claim(pages).into_iter().map(|part| (part, content.clone())));
    };
    for (id, module) in process.modules.with_ids() {
        let content = if module.is_ours() { Content::Ours } else { Content::Module(id) };
        module.segments().iter().for_each(|segment| claim(segment.clone(), content.clone()));
    }
    let trackers = heap.parts().filter(|part| matches!(part.listing, Listing::Tracked | Listing::TrackedInRust));
    for range in process.ours.iter().chain(trackers.flat_map(|part| &part.state)) {
        claim(range.clone(), Content::Ours);
    }
    for (range, stack) in thread_stacks::find(process, &heap.blocks, stacks) {
        claim(range, Content::ThreadStack(stack));
    }
    for (mapping, _) in uses.iter().filter(|(_, usage)| !matches!(usage, Use::Heap(_))) {
        let find =
            |run: &BlockRun| run.ids().filter_map(|block| heap.dedicated_memory(&process.memory, block)).collect();
        let dedicated = process.workers.collect(&heap.blocks.runs_within(mapping.range()), find);
        for (allocator, part) in heap.allocators() {
            for (_, range) in dedicated.iter().filter(|(owner, _)| owner.name() == allocator.name()) {
                claim(range.clone(), Content::Dedicated(allocator));
            }
            let foreign = Ranges::from_iter(part.territory.gaps_in(mapping.range()));
            for range in foreign.gaps_in(mapping.range()) {
                claim(range, Content::Pool(Pool::Known(allocator)));
            }
        }
    }
    claims.sort_unstable_by_key(|(range, _)| range.start);
    claims
}

/// What is in a `range` of `mapping` that nothing has claimed. `usage` is that of the whole mapping.
fn unclaimed(process: &Process, heap: &Heap, mapping: &Mapping, usage: Use, range: &Range<Address>) -> Content {
    match usage {
        Use::Heap(Some(allocator)) => Content::Pool(Pool::Known(allocator)),
        Use::Heap(None) => {
            let library = heap.malloc_library().map_or("", |library| &process.modules[library].name);
            let named = ALLOCATORS.iter().copied().find(|allocator| library.contains(allocator.name()));
            Content::Pool(Pool::BehindTracker(named))
        }
        _ if mapping.name().starts_with(b"[v") => Content::Kernel,
        _ if mapping.name().starts_with(b"/anon_hugepage") && !mapping.shared => Content::Anonymous,
        _ if mapping.is_shared_memory() => Content::SharedMemory,
        _ if !mapping.is_anonymous() => Content::File,
        _ if coroutines::is_mapped_stack(process, range) => Content::CoroutineStack,
        _ => Content::Anonymous,
    }
}
