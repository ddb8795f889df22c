//! The live blocks of a stopped program: from our tracker's table where it has one, and else from each allocator's
//! own records. No walker needs symbols or debug info. Each finds those records by their shape, and believes only what
//! they bear out.

pub mod declared;
mod dlmalloc;
pub mod glibc;
mod jemalloc;
mod mimalloc;
pub mod tracked;

use crate::process::{Address, Blocks, Mapping, Memory, Module, Modules, Ranges, Rounding, Stopped, tls};
use crate::runtime::registry::Entry;
use declared::Declared;
use std::ops::Range;

/// What a walker has to go on.
struct Scene<'a> {
    memory: &'a Memory<'a>,
    stopped: &'a Stopped<'a>,
    modules: &'a Modules,
    tls: &'a tls::Slots,
}

/// Leaves out the memory that is taken. Also returns the position of the module that has the allocator.
type Walker = fn(&Scene, &Ranges) -> Option<(usize, Found)>;

/// What it finds.
#[derive(Default)]
struct Found {
    /// Start and size.
    blocks: Vec<(Address, u64)>,
    /// The allocator's memory, used or not.
    territory: Vec<Range<Address>>,
    /// Its variables, whose pointers hold nothing.
    state: Vec<Range<Address>>,
    /// What made no sense.
    faults: Vec<String>,
}

pub struct Heap {
    pub blocks: Blocks,
    pub declared: Declared,
    /// `tracker`, and the allocators that were walked.
    pub sources: Vec<&'static str>,
    /// The memory of glibc's arenas, if they were walked; and that of other allocators.
    pub glibc_territory: Option<Ranges>,
    pub other_territory: Ranges,
    /// What must not be scanned for roots.
    pub state: Vec<Range<Address>>,
    /// The position of the module that is a malloc and nothing else.
    pub malloc_library: Option<usize>,
    /// Not only Rust's blocks.
    pub has_all_malloc: bool,
    /// A heap that was caught in the middle of a change has none at the next try. A corrupt one has.
    pub faults: Vec<String>,
    pub notes: Vec<String>,
}

/// `tracker` is the table to use, if any.
pub fn find(
    stopped: &Stopped,
    modules: &Modules,
    tls: &tls::Slots,
    tracker: Option<tracked::Table>,
    declarations: Vec<Entry>,
) -> Heap {
    let scene = Scene { memory: &stopped.memory, stopped, modules, tls };
    let (mut all, mut sources, mut notes) = (Found::default(), Vec::new(), Vec::new());
    let mut add = |all: &mut Found, source, found: Found| {
        sources.push(source);
        all.merge(found);
        Ranges::from_iter(std::mem::take(&mut all.territory))
    };
    let is_library =
        |index: &usize| !modules.0[*index].is_libc() && !modules.0[*index].is_program && !modules.0[*index].is_ours();
    let mut malloc_library = tracker.and_then(|table| modules.position(table.malloc?)).filter(is_library);
    let (mut glibc_territory, mut other_territory, mut rounding) = (None, Ranges::default(), Rounding::Exact);
    if let Some(table) = tracker {
        add(&mut all, "tracker", table.read(scene.memory, &mut notes));
    } else if let Some(found) = glibc::walk(&scene) {
        (glibc_territory, rounding) = (Some(add(&mut all, "glibc", found)), Rounding::Chunks);
    } else {
        glibc_territory = Some(Ranges::default());
    }
    // An allocator that is linked in never calls malloc.
    let walkers: [(_, Walker); 2] = [("jemalloc", jemalloc::walk), ("mimalloc", mimalloc::walk)];
    for (name, walk) in walkers {
        let is_interposed =
            tracker.is_some() && malloc_library.is_some_and(|index| modules.0[index].name.contains(name));
        let taken = glibc_territory.clone().unwrap_or_default();
        let Some((module, found)) = (!is_interposed).then(|| walk(&scene, &taken)).flatten() else { continue };
        let territory = Ranges::from_iter(found.territory.iter().cloned());
        if tracker.is_none()
            || !all.blocks.iter().step_by(all.blocks.len() / 10_000 + 1).any(|block| territory.contains(block.0))
        {
            add(&mut all, name, found).iter().for_each(|range| _ = other_territory.claim(range));
            malloc_library = malloc_library
                .or(Some(module).filter(is_library).filter(|&index| modules.0[index].name.contains("alloc")));
            rounding = Rounding::Classes;
        }
    }
    let has_all_malloc = tracker.is_none_or(|table| table.malloc.is_some());
    let Found { mut blocks, state, faults, .. } = all;
    let declared = Declared::new(declarations, &mut blocks);
    Heap {
        blocks: Blocks::new(blocks, rounding),
        declared,
        sources,
        glibc_territory,
        other_territory,
        state,
        malloc_library,
        has_all_malloc,
        faults,
        notes,
    }
}

/// `tracked` has exact sizes, but misses what libc allocates for itself.
pub fn find_in_wasm(memory: &Memory, tracked: &[(Address, u64)]) -> Option<Heap> {
    let walked = dlmalloc::walk(memory);
    let sources: Vec<_> = [("tracker", !tracked.is_empty()), ("dlmalloc", walked.is_some())]
        .into_iter()
        .filter_map(|(name, found)| found.then_some(name))
        .collect();
    sources.first()?;
    let mut found = walked.unwrap_or_default();
    found.blocks.sort_unstable();
    found.remove(tracked.iter().map(|block| block.0).collect());
    let is_exact = found.blocks.len() <= tracked.len() / 100;
    found.blocks.extend(tracked);
    Some(Heap {
        blocks: Blocks::new(found.blocks, if is_exact { Rounding::Exact } else { Rounding::NarrowChunks }),
        declared: Declared::default(),
        sources,
        glibc_territory: None,
        other_territory: found.territory.into_iter().collect(),
        state: found.state,
        malloc_library: None,
        has_all_malloc: true,
        faults: found.faults,
        notes: Vec::new(),
    })
}

impl Scene<'_> {
    /// Zero where nothing can be read.
    #[inline]
    fn word(&self, address: Address) -> u64 {
        self.memory.word(address).unwrap_or(0)
    }

    /// The anonymous memory in use that is neither `taken` nor ours. Neighbouring mappings are one range.
    fn anonymous(&self, taken: &Ranges) -> Vec<Range<Address>> {
        let is_candidate = |mapping: &&Mapping| mapping.is_anonymous() && mapping.writable && mapping.is_plain_memory();
        let mappings: Vec<_> = self.stopped.mappings.iter().filter(is_candidate).collect();
        let runs =
            mappings.chunk_by(|a, b| a.end == b.start).filter(|run| run.iter().any(|mapping| mapping.resident > 0));
        let ours = Ranges::from_iter(self.stopped.ours.iter().cloned());
        runs.flat_map(|run| taken.gaps_in(run[0].start..run[run.len() - 1].end))
            .flat_map(|gap| ours.gaps_in(gap))
            .collect()
    }

    /// One module's thread-locals in each thread.
    fn thread_locals(&self, index: usize) -> impl Iterator<Item = Range<Address>> {
        let size = self.modules.0[index].tls.map_or(0, |(size, _)| size.min(1 << 24));
        let pointers = self.stopped.threads.iter().filter_map(|thread| Some(thread.registers?.thread_pointer));
        let starts = pointers.filter_map(move |pointer| self.tls.block(self.memory, self.modules, index, pointer));
        starts.map(move |start| start..start.saturating_add(size))
    }

    /// Those that may have an allocator in them, each with its position.
    fn other_modules(&self) -> impl Iterator<Item = (usize, &Module)> {
        self.modules.0.iter().enumerate().filter(|(_, module)| !module.is_glibc() && !module.is_ours())
    }
}

impl Found {
    fn merge(&mut self, mut more: Self) {
        if self.blocks.len() < more.blocks.len() {
            std::mem::swap(&mut self.blocks, &mut more.blocks);
        }
        self.blocks.extend(more.blocks);
        self.territory.extend(more.territory);
        self.state.extend(more.state);
        self.faults.extend(more.faults);
    }

    /// The block that starts at `address`. The blocks are sorted.
    fn position(&self, address: Address) -> Option<usize> {
        self.blocks.binary_search_by_key(&address, |block| block.0).ok()
    }

    /// Drops the blocks that start at these addresses: they wait in a cache, or are the allocator's own.
    fn remove(&mut self, mut starts: Vec<Address>) {
        starts.sort_unstable();
        let mut rest = &starts[..];
        self.blocks.retain(|&(start, _)| {
            rest = &rest[rest.iter().take_while(|&&other| other < start).count()..];
            rest.first() != Some(&start)
        });
    }
}
