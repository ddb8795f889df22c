//! Where the fields of the runtime's structures are, as the program's own descriptors say.

use super::Descriptors;

/// Declares the offsets of some fields of one struct, and how to look them up.
macro_rules! offsets {
    ($(#[$doc:meta])* $name:ident of $go_name:literal { $($field:ident: $path:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name {
            $(pub $field: u64,)*
        }

        impl $name {
            const GO_NAME: &str = $go_name;

            fn read(descriptors: &Descriptors) -> Option<Self> {
                let offset = |path: &str| {
                    let found = descriptors.offset(Self::GO_NAME, path);
                    found.or_else(|| {
                        log::info!("Go describes no field {path} of {}", Self::GO_NAME);
                        None
                    })
                };
                Some(Self { $($field: offset($path)?,)* })
            }
        }
    };
}

offsets! {
    /// A run of pages, which has objects of one size.
    SpanLayout of "runtime.mspan" {
        start: "startAddr",
        pages: "npages",
        state: "state",
        class: "spanclass",
        object_size: "elemsize",
        slots: "nelems",
        first_free: "freeindex",
        allocated_bits: "allocBits",
        mark_bits: "gcmarkBits",
        large_type: "largeType",
        specials: "specials",
    }
}

offsets! {
    /// The start of a record that is attached to an object, such as its finalizer.
    SpecialLayout of "runtime.special" {
        next: "next",
        offset: "offset",
        kind: "kind",
    }
}

offsets! {
    /// A goroutine.
    GoroutineLayout of "runtime.g" {
        stack_start: "stack.lo",
        stack_end: "stack.hi",
        status: "atomicstatus",
        id: "goid",
        start_pc: "startpc",
        creator_pc: "gopc",
        itself: "sched.g",
        stack_pointer: "sched.sp",
        pc: "sched.pc",
        link_register: "sched.lr",
        closure: "sched.ctxt",
        syscall_stack_pointer: "syscallsp",
        syscall_pc: "syscallpc",
        thread: "m",
        deferred: "_defer",
        panic: "_panic",
        waiting: "waiting",
    }
}

offsets! {
    /// A thread that runs goroutines.
    ThreadLayout of "runtime.m" {
        goroutine: "curg",
        scheduler_goroutine: "g0",
        signal_goroutine: "gsignal",
    }
}

offsets! {
    /// A deferred call.
    DeferLayout of "runtime._defer" {
        function: "fn",
        next: "link",
    }
}

offsets! {
    /// A goroutine's place in the queue of a channel or a semaphore.
    WaiterLayout of "runtime.sudog" {
        goroutine: "g",
        value: "elem",
        channel: "c",
        next: "waitlink",
    }
}

offsets! {
    /// A channel.
    ChannelLayout of "runtime.hchan" {
        length: "qcount",
        capacity: "dataqsiz",
        buffer: "buf",
        element: "elemtype",
    }
}

/// The layouts of the structures without which a heap cannot be read.
pub struct Layout {
    pub span: SpanLayout,
    pub special: SpecialLayout,
    pub goroutine: GoroutineLayout,
    pub thread: ThreadLayout,
    pub defer: DeferLayout,
    pub waiter: WaiterLayout,
    pub channel: ChannelLayout,
    pub span_size: u64,
    pub special_size: u64,
    pub goroutine_size: u64,
    pub waiter_size: u64,
    pub channel_size: u64,
}

impl Layout {
    /// The layouts, unless a structure or a field is missing. Which one goes to the log.
    pub fn read(descriptors: &Descriptors) -> Option<Self> {
        let size = |name| descriptors.named(name).map(|descriptor| descriptor.size);
        Some(Self {
            span: SpanLayout::read(descriptors)?,
            special: SpecialLayout::read(descriptors)?,
            goroutine: GoroutineLayout::read(descriptors)?,
            thread: ThreadLayout::read(descriptors)?,
            defer: DeferLayout::read(descriptors)?,
            waiter: WaiterLayout::read(descriptors)?,
            channel: ChannelLayout::read(descriptors)?,
            span_size: size(SpanLayout::GO_NAME)?,
            special_size: size(SpecialLayout::GO_NAME)?,
            goroutine_size: size(GoroutineLayout::GO_NAME)?,
            waiter_size: size(WaiterLayout::GO_NAME)?,
            channel_size: size(ChannelLayout::GO_NAME)?,
        })
    }
}
