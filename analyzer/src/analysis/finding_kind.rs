//! The kinds of finding.

/// Why a [`Finding`](crate::Finding) stands out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingKind {
    /// Much memory is in a pile of objects, or in a few large ones.
    Accumulation,
    /// The many objects of one type, at paths all over the heap, add up to much.
    ManySmall,
    /// Much memory is unreachable, and no collector will free it.
    Leak,
    /// Much memory is unreachable, and most of that is in reference cycles.
    LeakedCycles,
    /// Objects count references that nothing holds, since native code has not given them back.
    LostReferences,
    /// The containers at one path have much unused capacity.
    SpareCapacity,
    /// The containers at one path have storage and no element.
    EmptyContainers,
    /// The strings or buffers at one path have the same contents as others.
    Duplicates,
    /// The buffers at one path are kept alive only by small slices of them.
    PinnedBuffers,
    /// Much of a collected heap is unreachable, and waits for the collector.
    Garbage,
    /// The numbers at one path are each an object of its own.
    BoxedNumbers,
    /// The direct buffers at one path own much memory outside the heap.
    DirectBuffers,
    /// The DOM trees at one path are in no document.
    DetachedDom,
    /// Very many listeners wait for the events of one object.
    Listeners,
    /// A native dump has the mappings in which a runtime keeps its own heap.
    RuntimeHeap,
    /// An allocator keeps much free memory.
    FreeMemory,
    /// An allocator's headers, rounding and tables take much memory.
    Overhead,
    /// The stacks of live threads, or those that libc keeps for later ones, take much memory.
    Stacks,
    /// Threads have ended and were never joined, so their stacks stay.
    UnjoinedThreads,
    /// Much of a mapped file is resident.
    MappedFile,
    /// The code of the modules takes much memory.
    Code,
    /// The variables of a module take much memory.
    StaticData,
    /// heapstats' own tables take much memory.
    Profiler,
    /// Much resident memory has no known use.
    Unexplained,
}

impl FindingKind {
    /// The kind's name in JSON.
    pub(crate) fn keyword(self) -> &'static str {
        match self {
            Self::Accumulation => "accumulation",
            Self::ManySmall => "many-small",
            Self::Leak => "leak",
            Self::LeakedCycles => "cycles",
            Self::LostReferences => "lost-references",
            Self::SpareCapacity => "spare-capacity",
            Self::EmptyContainers => "empty-containers",
            Self::Duplicates => "duplicates",
            Self::PinnedBuffers => "pinned-buffers",
            Self::Garbage => "garbage",
            Self::BoxedNumbers => "boxed-numbers",
            Self::DirectBuffers => "direct-buffers",
            Self::DetachedDom => "detached-dom",
            Self::Listeners => "listeners",
            Self::RuntimeHeap => "runtime-heap",
            Self::FreeMemory => "free-memory",
            Self::Overhead => "overhead",
            Self::Stacks => "stacks",
            Self::UnjoinedThreads => "unjoined-threads",
            Self::MappedFile => "mapped-file",
            Self::Code => "code",
            Self::StaticData => "static-data",
            Self::Profiler => "heapstats",
            Self::Unexplained => "unexplained",
        }
    }

    /// Whether the finding is about unreachable memory.
    pub(crate) fn is_leak(self) -> bool {
        matches!(self, Self::Leak | Self::LeakedCycles | Self::LostReferences)
    }

    /// Whether it is about storing the same objects in less memory.
    pub(crate) fn is_waste(self) -> bool {
        matches!(
            self,
            Self::SpareCapacity | Self::EmptyContainers | Self::Duplicates | Self::PinnedBuffers | Self::BoxedNumbers
        )
    }

    /// Whether it is so seldom the reason for a program's growth that it comes after all other findings.
    pub(crate) fn is_aside(self) -> bool {
        self.is_waste() || self == Self::Code
    }
}
