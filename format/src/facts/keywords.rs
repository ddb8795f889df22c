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
