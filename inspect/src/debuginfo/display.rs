//! Names without what nobody writes: standard-library paths, default parameters, and the compiler's own scopes.

use heapstats_notation::libraries::{self, Tier};
use std::borrow::Cow;

const DEFAULT_ARGUMENTS: [&str; 17] = [
    "std::pmr::polymorphic_allocator<",
    "boost::hash<",
    "boost::container::new_allocator<",
    "hashbrown::raw::alloc::",
    "foldhash::fast::RandomState",
    "alloc::alloc::Global",
    "allocator_api2::",
    "std::hash::random::RandomState",
    "std::collections::hash::map::RandomState",
    "hashbrown::hasher::DefaultHashBuilder",
    "std::allocator<",
    "std::char_traits<",
    "std::less<",
    "std::hash<",
    "std::equal_to<",
    "std::default_delete<",
    "(__gnu_cxx::_Lock_policy)",
];
/// Abseil's default arguments, past the namespace of its version.
const ABSEIL_DEFAULTS: [&str; 4] = [
    "hash_internal::Hash<",
    "container_internal::String",
    "container_internal::HashEq<",
    "container_internal::BasicString",
];
/// How the namespaces start in which libraries keep one version apart from another.
const VERSIONS: [&str; 3] = ["lts_", "debian", "json_abi"];
/// Templates of which only the first argument says what they hold.
const ONE_ARGUMENT: [&str; 2] = ["::multi_index_container", "container::small_vector"];
const JSON: &str = "nlohmann::basic_json";
/// Types that only carry another, which is what their block holds.
const CARRIERS: [&str; 5] = [
    "std::__shared_ptr_emplace<",
    "alloc::rc::RcInner<",
    "alloc::rc::RcBox<",
    "alloc::sync::ArcInner<",
    "std::_Sp_counted_ptr_inplace<",
];
const TASK: &str = "tokio::runtime::task::core::Cell<";
const LONGEST: usize = 400;
const DEEPEST: usize = 12;

/// Splits at each `separator` that no bracket encloses.
pub fn split_outside_brackets<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = find_outside_brackets(text, |at| text.as_bytes()[at..].starts_with(separator.as_bytes()));
        rest = end.map(|end| &text[end + separator.len()..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

/// The first position in `text` that is `wanted` and that no bracket encloses.
pub fn find_outside_brackets(text: &str, wanted: impl Fn(usize) -> bool) -> Option<usize> {
    let (bytes, mut depth) = (text.as_bytes(), 0);
    (0..bytes.len()).find(|&at| {
        let is_arrow = bytes[at] == b'>' && at > 0 && bytes[at - 1] == b'-';
        let found = depth == 0 && !is_arrow && wanted(at);
        depth += i32::from(b"<([".contains(&bytes[at])) - i32::from(b">)]".contains(&bytes[at]) && !is_arrow);
        found
    })
}

/// `name` without the namespace that libc++ has for the version of its ABI; and that namespace.
pub fn without_abi(name: &str) -> (Cow<'_, str>, Option<&'static str>) {
    match ["std::__1::", "std::__2::", "std::__ndk1::"].into_iter().find(|abi| name.contains(abi)) {
        Some(abi) => (name.replace(abi, "std::").into(), Some(abi).filter(|abi| name.starts_with(abi))),
        None => (name.into(), None),
    }
}

/// Whether the type with this qualified `name` only carries a value, after which its block is named.
pub fn is_carrier(name: &str) -> bool {
    is_counted(name) || name.starts_with(TASK)
}

/// Whether it carries that value beside a count of references.
pub fn is_counted(name: &str) -> bool {
    let name = without_abi(name).0;
    CARRIERS.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether `name` is the one that GCC gives the struct with a C++ coroutine's variables.
pub fn is_coroutine_frame(name: &str) -> bool {
    name.starts_with("_Z") && name.ends_with(".Frame")
}

/// The variable that a `field` of such a frame holds. GCC adds two numbers for its scope.
pub fn variable_in_frame(field: &str) -> &str {
    fn without_number(name: &str) -> Option<&str> {
        name.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok()).map(|(rest, _)| rest)
    }
    without_number(field).and_then(without_number).unwrap_or(field)
}

/// The qualified `name` of a type or a function, as people write it.
pub fn simplify(name: &str) -> String {
    let name = &*without_abi(name).0;
    let first_argument =
        |prefix: &str| split_outside_brackets(name.strip_prefix(prefix)?.strip_suffix('>')?, ",").next();
    if let Some(future) = first_argument(TASK) {
        let future = simplify(future);
        return format!("task {}", future.trim_start_matches("async fn "));
    }
    if let Some((function, _)) = name.rsplit_once("::").filter(|(_, last)| is_coroutine_frame(last)) {
        return format!("coroutine {}", simplify(function));
    }
    // `module::<impl path::Type>::method` is `path::Type::method`.
    if let Some((inside, rest)) =
        name.split_once("::<impl ").filter(|(module, _)| !module.contains('<')).and_then(|(_, rest)| {
            let end = find_outside_brackets(rest, |at| rest.as_bytes()[at] == b'>')?;
            Some((&rest[..end], &rest[end + 1..]))
        })
    {
        return simplify(&format!("{}{rest}", split_outside_brackets(inside, " for ").last().unwrap_or(inside)));
    }
    let mut out = String::new();
    write(&mut out, CARRIERS.into_iter().find_map(first_argument).unwrap_or(name).trim(), DEEPEST);
    if let Some((cut, _)) = out.char_indices().nth(LONGEST) {
        out.replace_range(cut.., "…");
    }
    out.replace("basic_string<char>", "string")
        .replace("basic_string_view<char>", "string_view")
        .replace("(anonymous namespace)::", "")
}

fn write(out: &mut String, mut text: &str, depth: usize) {
    let in_path = |c: char| c.is_alphanumeric() || "_:{}#".contains(c);
    while let Some(first) = text.chars().next() {
        if in_path(first) {
            let (path, rest) = text.split_at(text.find(|c| !in_path(c)).unwrap_or(text.len()));
            write_path(out, path);
            text = rest;
        } else if let Some(end) =
            text.strip_prefix('<').and_then(|inside| find_outside_brackets(inside, |at| inside.as_bytes()[at] == b'>'))
        {
            // Nobody writes the dozen arguments that make nlohmann's type.
            if out.ends_with(JSON) && text.starts_with("<std::map,") {
                out.replace_range(out.len() - JSON.len().., "nlohmann::json");
                text = &text[end + 2..];
                continue;
            }
            let shown = if ONE_ARGUMENT.iter().any(|name| out.ends_with(name)) { 1 } else { usize::MAX };
            out.push('<');
            let arguments = split_outside_brackets(&text[1..=end], ",").map(str::trim).take(shown).enumerate();
            for (position, argument) in arguments.filter(|&(position, argument)| position == 0 || !is_default(argument))
            {
                out.push_str(if position > 0 { ", " } else { "" });
                if depth > 0 { write(out, argument, depth - 1) } else { out.push('…') }
            }
            out.push('>');
            text = &text[end + 2..];
        } else {
            out.push(first);
            text = &text[first.len_utf8()..];
        }
    }
}

/// Whether a template's `argument` is one that it has unless told otherwise.
fn is_default(argument: &str) -> bool {
    let base_name = argument.split_inclusive('<').next().unwrap_or_default();
    DEFAULT_ARGUMENTS.iter().any(|default| argument.starts_with(default))
        || argument.starts_with("absl::") && ABSEIL_DEFAULTS.iter().any(|default| base_name.contains(default))
}

fn write_path(out: &mut String, path: &str) {
    // What `thread_local!` wraps around the user's name.
    let path = path.split("::{constant#").next().unwrap_or(path);
    let is_standard = path.contains("::") && libraries::of_name(path) == Some(Tier::Standard);
    let mut parts: Vec<&str> = path.split("::").filter(|part| !part.starts_with("{impl#")).collect();
    if let ["absl" | "nlohmann", version, _, ..] = parts[..]
        && VERSIONS.iter().any(|prefix| version.starts_with(prefix))
    {
        parts.remove(1);
    }
    let mut suffix = "";
    if let Some(last) = parts.pop_if(|last| last.starts_with('{') && last.contains("_env#")) {
        match last {
            _ if last.starts_with("{async_fn") => out.push_str("async fn "),
            _ if last.starts_with("{async") => suffix = "::{async block}",
            _ => suffix = "::{closure}",
        }
        parts.retain(|part| !part.starts_with('{'));
    }
    parts
        .iter_mut()
        .filter(|part| part.starts_with("{closure#") || **part == "{{closure}}")
        .for_each(|part| *part = "{closure}");
    out.push_str(&parts[if is_standard { parts.len().saturating_sub(1) } else { 0 }..].join("::"));
    out.push_str(suffix);
}

#[test]
fn names_are_as_people_write_them() {
    let cases = [
        (
            "std::collections::hash::map::HashMap<u64, alloc::boxed::Box<zoo::Session, alloc::alloc::Global>, std::hash::random::RandomState>",
            "HashMap<u64, Box<zoo::Session>>",
        ),
        (
            "std::vector<std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >, std::allocator<int> >",
            "vector<string>",
        ),
        (
            "alloc::boxed::Box<dyn core::ops::function::Fn(&str, u8) -> u8, alloc::alloc::Global>",
            "Box<dyn Fn(&str, u8) -> u8>",
        ),
        ("tokio::runtime::task::core::Cell<app::{impl#2}::serve::{async_fn_env#0}, S>", "task app::serve"),
        ("app::main::{closure_env#1}", "app::main::{closure}"),
        ("(anonymous namespace)::Cache", "Cache"),
        ("a::b::<impl c::Trait for d::Type<u8>>::run::host", "d::Type<u8>::run::host"),
        ("std::vector<nlohmann::json_abi_v3_11_2::basic_json<std::map, std::vector, bool> >", "vector<nlohmann::json>"),
        ("operator<", "operator<"),
        ("Session::reader::_ZN7Session6readerEv.Frame", "coroutine Session::reader"),
        (
            "absl::lts_20240722::flat_hash_set<int, absl::lts_20240722::hash_internal::Hash<int> >",
            "absl::flat_hash_set<int>",
        ),
    ];
    cases.into_iter().for_each(|(name, shown)| assert_eq!(simplify(name), shown));
}
