//! Enums that an image stores as keywords, so that a later writer can add cases.

/// Declares an enum with a keyword for each case, and a case `Other` that keeps any other keyword.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($(#[$case_doc:meta])* $case:ident = $keyword:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$case_doc])* $case,)*
            /// A keyword that this release does not know.
            Other(String),
        }

        impl $name {
            /// The keyword that stands for this case in an image.
            pub fn keyword(&self) -> &str {
                match self {
                    $(Self::$case => $keyword,)*
                    Self::Other(keyword) => keyword,
                }
            }

            /// The case that `keyword` stands for.
            pub fn from_keyword(keyword: &str) -> Self {
                match keyword {
                    $($keyword => Self::$case,)*
                    other => Self::Other(other.into()),
                }
            }
        }
    };
}

keywords! {
    /// A language that a program is written in.
    Language {
        /// C.
        C = "c",
        /// C++.
        Cpp = "c++",
        /// Rust.
        Rust = "rust",
        /// Go.
        Go = "go",
        /// OCaml.
        OCaml = "ocaml",
        /// Java, or another language of the JVM.
        Java = "java",
        /// JavaScript.
        JavaScript = "javascript",
        /// Python.
        Python = "python",
        /// Ruby.
        Ruby = "ruby",
    }
}

keywords! {
    /// A runtime or an allocator whose heap a dump does not read.
    ForeignHeap {
        /// Go's collected heap.
        Go = "go",
        /// The Java virtual machine's heap.
        Jvm = "jvm",
        /// V8's heap.
        V8 = "v8",
        /// CPython's arenas of small objects.
        Python = "python",
        /// .NET's heap.
        DotNet = "dotnet",
        /// Ruby's heap.
        Ruby = "ruby",
        /// OCaml's heap.
        OCaml = "ocaml",
        /// tcmalloc as a shared library.
        SharedTcmalloc = "tcmalloc-shared",
        /// tcmalloc linked into the executable.
        StaticTcmalloc = "tcmalloc-static",
        /// A build of Google's TCMalloc whose layout is not known.
        GoogleTcmalloc = "google-tcmalloc",
        /// A build of mimalloc whose layout is not known.
        Mimalloc = "mimalloc",
        /// A build of jemalloc whose layout is not known.
        Jemalloc = "jemalloc",
        /// musl's malloc.
        Musl = "musl",
    }
}

keywords! {
    /// What a program uses a mapping for.
    MappingUse {
        /// An allocator's blocks, live and free.
        Heap = "heap",
        /// A thread's stack.
        Stack = "stack",
        /// A file, or a module's code and data.
        File = "file",
        /// heapstats' own tables.
        Tracker = "tracker",
        /// Anonymous memory that nothing explains.
        Unknown = "unknown",
    }
}

keywords! {
    /// What a part of a process's resident memory is used for.
    MemoryKind {
        /// Live blocks.
        Heap = "heap",
        /// An allocator's headers, rounding and tables.
        Overhead = "overhead",
        /// Free memory that the allocator's trim or purge would give back now.
        Returnable = "free-returnable",
        /// Free memory that shares a page or a slab with a live block, so that nothing gives it back.
        Pinned = "free-pinned",
        /// Free blocks that threads keep for their own next allocations, and that a trim leaves.
        Cached = "free-cached",
        /// Free memory that is none of those, or whose allocator's rules are not known.
        Free = "free",
        /// The stacks of live threads.
        Stack = "stack",
        /// The stacks of threads that have ended, and were neither joined nor detached.
        UnjoinedStack = "unjoined-stack",
        /// The stacks that libc keeps for later threads.
        CachedStack = "cached-stack",
        /// Mappings that have call frames in them, and are no thread's stack.
        CoroutineStack = "coroutine-stack",
        /// Private mappings that no file backs and no allocator owns.
        Anonymous = "anonymous",
        /// Shared anonymous mappings, memfds, and POSIX and System V shared memory.
        SharedMemory = "shared-memory",
        /// Mapped files other than modules.
        File = "file",
        /// The code and constants of modules.
        Code = "code",
        /// The variables of modules.
        Data = "data",
        /// heapstats' own tables and code.
        Profiler = "heapstats",
        /// What the kernel counts, and the dump could not place.
        Unexplained = "unexplained",
    }
}

keywords! {
    /// What a [`Measure`](super::Measure) says of each of its objects.
    MeasureKind {
        /// The object's bytes that are neither resident nor swapped out.
        Untouched = "untouched",
        /// The part of its resident bytes that counts towards other processes, which have the same pages.
        Shared = "shared",
        /// The free bytes beside it that it keeps its allocator from giving back.
        Pins = "pins",
        /// Its size, if it has the same contents as an earlier object.
        Copy = "copy",
        /// Its bytes outside the slices that alone keep it alive.
        OutsideSlices = "outside-slices",
        /// Its size and that of its storage, if it is a collection that has no element.
        Empty = "empty",
        /// The bytes that it owns outside the heap, which are in no object.
        OutsideHeap = "outside-heap",
        /// Its size, if it is a mapping and no block.
        Mapping = "mapping",
        /// Its size, if its reference count is higher than all the references to it explain.
        LostReference = "lost-reference",
        /// The resident bytes of the mapped file that it stands for. Its own size is 0.
        File = "file",
        /// Its size, if it has no type and points at the code or data of a [`Library`](super::Library).
        Library = "library",
    }
}

keywords! {
    /// What a root stands for, if it is not one variable.
    RootRole {
        /// A range of memory whose words have no names, such as a stack, or the data of a stripped module.
        Region = "region",
        /// Many unrelated variables, such as a page's global object.
        Scope = "scope",
        /// A runtime's own records, such as its timers. They refer to much that the program holds too.
        Runtime = "runtime",
        /// The tasks that wait in one place. The root has one edge to each, and its name starts with a plural.
        Tasks = "tasks",
        /// No holder at all: the root keeps what is in use, though no pointer to it was found.
        Unexplained = "unexplained",
    }
}

keywords! {
    /// What the objects of a type are.
    TypeRole {
        /// The state of a function that can be suspended, whoever wrote it.
        Task = "task",
        /// Nodes of a DOM that are in no document.
        Detached = "detached",
        /// Wrappers of one number each.
        BoxedNumber = "boxed-number",
        /// Values that lie beside their count of references, as in an `Rc` or from `make_shared`.
        Counted = "counted",
        /// Descriptions of how other objects are laid out, such as V8's hidden classes.
        Layout = "layout",
    }
}

keywords! {
    /// What the edges that have a label are.
    LabelRole {
        /// Pointers to a member of their target, as in an intrusive list.
        Member = "member",
        /// Pointers that do not say what they lead to, such as a `void *`.
        Untyped = "untyped",
        /// References to the listeners for an object's events, or to the table of those.
        Listeners = "listeners",
    }
}
