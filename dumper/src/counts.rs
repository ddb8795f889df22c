//! What the counters and the hook report.

/// Sizes are those that were asked for. A reallocation is a free of the old size and then an allocation of the new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Bytes allocated.
    pub allocated: u64,
    /// The number of allocations.
    pub allocations: u64,
    /// Bytes freed, whichever thread allocated them.
    pub freed: u64,
}

/// What a piece of code did, counted as in [`Counters`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes allocated.
    pub allocated: u64,
    /// The number of allocations.
    pub allocations: u64,
    /// Bytes freed.
    pub freed: u64,
    /// The most that `allocated - freed` was at any moment.
    pub peak: u64,
}

/// What a hook is told. A reallocation is a `Freed` and then an `Allocated`, both after the fact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A block has just been allocated.
    Allocated {
        /// Its start.
        address: usize,
        /// The bytes that were asked for.
        size: usize,
    },
    /// A block is about to be freed.
    Freed {
        /// Its start.
        address: usize,
        /// The bytes that it was allocated with.
        size: usize,
    },
}
