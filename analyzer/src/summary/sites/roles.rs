//! Which frames of a stack say nothing about who wanted the memory: allocators, their wrappers, and the standard library.

use heapstats_notation::libraries::{self, Tier};

/// What a frame is to the search for a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// heapstats itself, which is left out of every stack.
    Ours,
    /// An allocator, or the language's own library.
    Standard,
    /// A function that only passes an allocation on, such as `xmalloc`.
    Wrapper,
    /// Any other library.
    Library,
    /// The user's code, for all that is known.
    User,
}

/// A function is a wrapper if it has one of these anywhere in its name.
const WRAPPER_STEMS: [&str; 10] =
    ["malloc", "calloc", "realloc", "zalloc", "palloc", "memalign", "strdup", "strndup", "memdup", "asprintf"];
/// It also is if the last word of its name is one of these, not counting the [`QUALIFIERS`].
const WRAPPER_VERBS: [&str; 6] = ["alloc", "allocate", "xalloc", "xnew", "allocator", "valloc"];
const QUALIFIERS: [&str; 22] = [
    "or", "die", "abort", "fail", "exit", "throw", "zeroed", "zero", "aligned", "checked", "impl", "slow", "raw",
    "bytes", "mem", "memory", "internal", "wrapper", "array", "n", "large", "small",
];

/// The role of the `function` in `file` and `module`, any of which may be empty. It may be known to be a library's.
pub fn of(module: &str, function: &str, file: &str, is_library: bool) -> Role {
    let scope = owner(function);
    let tiers = [libraries::of_module(module), libraries::of_name(scope), libraries::of_path(file)];
    if module.starts_with("libheapstats") || scope.starts_with("heapstats_dumper::") || is_our_file(file) {
        Role::Ours
    } else if tiers.into_iter().flatten().any(|tier| tier <= Tier::Container) || function == "_start" {
        Role::Standard
    } else if is_wrapper(function) {
        Role::Wrapper
    } else if is_library {
        Role::Library
    } else {
        Role::User
    }
}

/// Whether `file` is one of the tracker's, whose inlined functions may have names without a scope.
fn is_our_file(file: &str) -> bool {
    file.split_once("/src/tracker/").is_some_and(|(package, _)| {
        package.rsplit('/').next().is_some_and(|name| name == "dumper" || name.starts_with("heapstats-dumper"))
    })
}

/// `function` from the name on that says whose it is. For Rust's `<T as Trait>::method` that is the type, if it is any
/// crate's, and otherwise the trait.
fn owner(function: &str) -> &str {
    let Some(inside) = function.strip_prefix('<') else { return function };
    let inside = inside.trim_start_matches(['&', '*']).trim_start_matches("mut ").trim_start_matches("dyn ");
    let path = inside.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).next().unwrap_or_default();
    match inside.split_once(" as ") {
        _ if path.contains("::") => inside,
        Some((_, name)) => name,
        // Only the standard library can give methods to `str` or a slice.
        None => "core::",
    }
}

/// The words of the last part of the name of `function`, in lower case and with spaces between them.
fn words_of(function: &str) -> String {
    let (mut words, mut previous) = (String::new(), ' ');
    for c in plain_name(function).rsplit("::").next().unwrap_or_default().chars() {
        words.extend((c.is_uppercase() && previous.is_lowercase()).then_some(' '));
        words.push(if c.is_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
        previous = c;
    }
    words
}

fn is_wrapper(function: &str) -> bool {
    let words = words_of(function);
    let verb = words.split_whitespace().rfind(|word| !QUALIFIERS.contains(word));
    words.starts_with("operator new")
        || WRAPPER_STEMS.iter().any(|stem| words.contains(stem))
        || verb.is_some_and(|verb| WRAPPER_VERBS.contains(&verb))
}

/// Whether the name of `function` hints that it is an allocator's, as `init_alloc_root` does. So does `alloc_session`.
pub fn hints_at_allocator(function: &str) -> bool {
    words_of(function).split_whitespace().any(|word| WRAPPER_VERBS.contains(&word))
}

/// `function` without template arguments and traits: `<app::Cache<T> as Clone>::clone` as `app::Cache::clone`.
pub fn plain_name(function: &str) -> String {
    let function = function.replace("(anonymous namespace)::", "").replace("{{closure}}", "{closure}");
    // An operator's own name may have an angle bracket in it.
    let (name, operator) = function.split_at(function.rfind("::operator").unwrap_or(function.len()));
    // Whether each bracket that is open hides what is in it.
    let (mut plain, mut open, mut rest) = (String::new(), Vec::new(), name);
    while let Some(c) = rest.chars().next() {
        match c {
            '<' if !plain.ends_with("operator") && !plain.ends_with('.') => open.push(!plain.is_empty()),
            '>' if !open.is_empty() => _ = open.pop(),
            '-' if rest.starts_with("->") && !open.is_empty() => rest = &rest[1..],
            ' ' if rest.starts_with(" as ") && open.last() == Some(&false) => open.fill(true),
            _ if open.contains(&true) => {}
            _ => plain.push(c),
        }
        rest = &rest[c.len_utf8()..];
    }
    plain.replace("::::", "::").trim_end_matches("::").to_owned() + operator
}

#[test]
fn wrappers_and_the_standard_library_are_told_from_the_rest() {
    let standard = [
        "alloc::raw_vec::RawVec<T,A>::grow_one",
        "<alloc::vec::Vec<T,A> as core::clone::Clone>::clone",
        "<T as alloc::string::ToString>::to_string",
        "<[u8]>::to_vec",
        "std::vector<app::Job>::push_back",
        "__rustc::__rust_alloc",
    ];
    let wrappers = [
        "xmalloc",
        "ztrycalloc_usable",
        "g_malloc0",
        "PyMem_RawRealloc",
        "Arena::AllocateAligned",
        "alloc_or_die",
        "Pool<Job>::allocate",
        "Node::operator new",
    ];
    let users = [
        "parse_header",
        "alloc_session",
        "<app::Job as core::clone::Clone>::clone",
        "Job::new",
        "relocate",
        "standard",
    ];
    for (names, role) in [(&standard[..], Role::Standard), (&wrappers, Role::Wrapper), (&users, Role::User)] {
        names.iter().for_each(|name| assert_eq!(of("app", name, "", false), role, "{name}"));
    }
}

#[test]
fn plain_names_keep_the_type_and_the_method() {
    for (name, plain) in [
        ("<app::Cache<fn() -> u8> as core::clone::Clone>::clone", "app::Cache::clone"),
        ("load.<locals>.<lambda>", "load.<locals>.<lambda>"),
        ("app::load::<u8>::{{closure}}", "app::load::{closure}"),
        ("(anonymous namespace)::Set<int, std::less<int> >::operator<<", "Set::operator<<"),
    ] {
        assert_eq!(plain_name(name), plain);
    }
}
