//! The one table of what is a library's and not the user's: by the name of a module or a scope, or by a file's path.

/// How little a library's code says about the program that uses it, the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// A language's own library, or an allocator. Its names are shown without their scopes.
    Standard,
    /// The insides of locks, cells, tasks and containers. Paths leave their fields out.
    Plumbing,
    /// A container whose fields are worth showing. Like the tiers before it, it is never an allocation site.
    Container,
    /// Any other library.
    Other,
}

/// What gives a library away.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// The start of the name of a shared library's file.
    Module,
    /// The start of the qualified name of a function or a type.
    Scope,
    /// The start of the path of a source file or a shared library.
    PathStart,
    /// Any part of such a path.
    PathPart,
}

/// The folder in which Cargo unpacks packages.
pub const CARGO_REGISTRY: &str = "/registry/src/";

/// The first row that matches counts, so the rows are in order of tier.
#[rustfmt::skip]
const TABLE: &[(Tier, Sign, &[&str])] = &[
    (Tier::Standard, Sign::Module, &[
        "libc.so", "libc-2.", "libc.musl", "libm.so", "ld-", "libpthread", "linux-vdso", "libstdc++", "libc++", "libgcc_s",
        "libstd-", "libjemalloc", "libtcmalloc", "libmimalloc", "libtbbmalloc", "libheapstats",
    ]),
    (Tier::Standard, Sign::Scope, &[
        "std::", "core::", "alloc::", "hashbrown::", "__rust", "__rdl_", "__rg_", "__gnu_cxx::", "__libc_", "__cxa_",
        "operator new", "runtime.", "java.", "jdk.", "sun.", "com.sun.",
    ]),
    (Tier::Standard, Sign::PathPart, &["/rustc/", "/rustlib/", "/rust/deps/", "/include/c++/", "/hashbrown-"]),
    (Tier::Plumbing, Sign::Scope, &[
        "lock_api::", "once_cell::", "tokio::runtime::task::", "tokio::loom::", "absl::", "boost::container::",
        "boost::intrusive::", "boost::multi_index::", "boost::unordered::", "google::protobuf::internal::",
    ]),
    (Tier::Plumbing, Sign::PathPart, &["/include/absl/"]),
    (Tier::Container, Sign::Scope, &[
        "allocator_api2::", "bytes::", "indexmap::", "smallvec::", "thin_vec::", "slab::", "triomphe::", "servo_arc::",
        "bumpalo::", "typed_arena::", "dashmap::", "llvm::SmallVector", "llvm::DenseMap", "llvm::allocate_buffer",
    ]),
    // A class has no path in a dump, so Java's libraries go by their packages.
    (Tier::Other, Sign::Scope, &[
        "javax.", "jakarta.", "kotlin.", "kotlinx.", "scala.", "groovy.", "clojure.", "android.", "androidx.", "dalvik.",
        "libcore.", "com.android.", "akka.", "ch.qos.", "com.amazonaws.", "com.fasterxml.", "com.github.benmanes.",
        "com.google.", "com.mongodb.", "com.mysql.", "com.zaxxer.", "io.grpc.", "io.lettuce.", "io.micrometer.",
        "io.netty.", "io.opentelemetry.", "io.prometheus.", "io.quarkus.", "io.reactivex.", "io.undertow.", "io.vertx.",
        "net.bytebuddy.", "okhttp3.", "okio.", "org.apache.", "org.bouncycastle.", "org.codehaus.", "org.eclipse.",
        "org.glassfish.", "org.h2.", "org.hibernate.", "org.ietf.", "org.jboss.", "org.jetbrains.", "org.postgresql.",
        "org.quartz.", "org.slf4j.", "org.springframework.", "org.w3c.", "org.xml.", "org.yaml.", "reactor.",
        "redis.clients.", "software.amazon.",
    ]),
    (Tier::Other, Sign::PathStart, &[
        "/lib/", "/lib64/", "/usr/lib", "/usr/include/", "/usr/local/include/", "/usr/share/", "/opt/rh/", "/nix/store/",
        "<frozen ", "<internal:", "node:", "node_modules/",
    ]),
    (Tier::Other, Sign::PathPart, &[
        CARGO_REGISTRY, "/git/checkouts/", "/sysroot/", "/vendor/", "/third_party/", "/third-party/", "/3rdparty/",
        "/external/", "/_deps/", "/.conan/", "/.conan2/", "/vcpkg_installed/", "/lib/python3", "/lib64/python3",
        "/site-packages/", "/dist-packages/", "/node_modules/", "/lib/ruby/", "/gems/",
    ]),
];

fn find(signs: &[Sign], text: &str) -> Option<Tier> {
    let matches = |sign, mark: &str| if sign == Sign::PathPart { text.contains(mark) } else { text.starts_with(mark) };
    let mut rows = TABLE.iter().filter(|(_, sign, _)| signs.contains(sign));
    rows.find(|&&(_, sign, marks)| marks.iter().any(|mark| matches(sign, mark))).map(|&(tier, ..)| tier)
}

/// The tier of the shared library whose file has this `name`, if the name alone tells.
pub fn of_module(name: &str) -> Option<Tier> {
    find(&[Sign::Module], name)
}

/// The tier of the function or the type that has this qualified `name`, if the name alone tells.
pub fn of_name(name: &str) -> Option<Tier> {
    find(&[Sign::Scope], name)
}

/// The tier of the source file or the shared library at `path`, unless it is the user's.
pub fn of_path(path: &str) -> Option<Tier> {
    find(&[Sign::PathStart, Sign::PathPart], path)
}

/// What people call the shared library at `path`: `libxml2`, or `pyarrow.lib` for an extension of Python.
pub fn title(path: &str) -> String {
    let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
    let stem = file.split(".so").next().unwrap_or(file);
    let is_extension = !stem.starts_with("lib") || stem.contains(".cpython-") || stem.ends_with(".abi3");
    let name = if is_extension { stem.split('.').next().unwrap_or(stem) } else { stem };
    match folder.rsplit_once("-packages/").filter(|_| is_extension) {
        Some((_, package)) => format!("{}.{name}", package.replace('/', ".")),
        None => name.into(),
    }
}

#[test]
fn a_file_is_the_users_unless_a_tool_keeps_it() {
    let users = [
        "/usr/src/app/src/main.rs",
        "/home/ada/vendors/shop.c",
        "/build/redis-7.0/src/dict.h",
        "/library/app.js",
        "./a.cpp",
        "/srv/app.py",
    ];
    let libraries = [
        "/usr/local/cargo/registry/src/index.crates.io-1949cf8c6b5b557f/tokio-1.47.1/src/lib.rs",
        "/usr/lib/gcc/x86_64-linux-gnu/12/../../../../include/c++/12/bits/stl_map.h",
        "/usr/include/absl/container/flat_hash_map.h",
        "/home/ada/shop/build/_deps/fmt-src/include/fmt/format.h",
        "/srv/env/lib/python3.12/site-packages/flask/app.py",
        "file:///srv/shop/node_modules/ws/lib/sender.js",
    ];
    assert_eq!([users, libraries].map(|paths| paths.map(|path| of_path(path).is_some())), [[false; 6], [true; 6]]);
    assert!(TABLE.is_sorted_by_key(|row| row.0));
}

#[test]
fn a_title_has_no_version_and_an_extension_has_its_package() {
    for (path, name) in [
        ("/usr/lib/x86_64-linux-gnu/libxml2.so.2.9.14", "libxml2"),
        ("/usr/lib/libglib-2.0.so.0", "libglib-2.0"),
        ("/env/site-packages/pyarrow/libarrow.so.2700", "libarrow"),
        ("/env/site-packages/pyarrow/lib.cpython-311-x86_64-linux-gnu.so", "pyarrow.lib"),
        ("/env/site-packages/google/_upb/_message.abi3.so", "google._upb._message"),
    ] {
        assert_eq!(title(path), name);
    }
}
