//! Where the variables, the functions and the types' definitions are.

use super::{Die, display};
use crate::process::{Address, ModuleId};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::ops::Range;

/// A struct, class or union that is not just declared.
#[derive(Clone, Copy)]
pub struct Definition<'a> {
    pub die: Die,
    pub size: u64,
    /// The name, without its scope. If the record has none, this and `die` are those of its typedef.
    pub name: &'a str,
    pub(super) key: u64,
}

/// Where to find a variable or a function by its address, and a type by its name or size.
#[derive(Default)]
pub struct Index<'a> {
    /// The statics, in order of address. A variable that was split has one entry for each piece.
    pub statics: Vec<(Address, Die)>,
    /// The thread-locals, in order of module and offset.
    pub thread_locals: Vec<((ModuleId, u64), Die)>,
    pub(super) functions: Vec<(Range<Address>, Die)>,
    /// One definition for each name and size, sorted by size.
    pub definitions: Vec<Definition<'a>>,
    pub(super) by_key: FxHashMap<u64, Vec<Definition<'a>>>,
    /// The records that have only a typedef for a name.
    pub(super) unnamed: FxHashMap<(&'a str, u64), Definition<'a>>,
    /// The typedefs and the numbers that are outside any scope, by key.
    pub(super) other_types: FxHashMap<u64, Die>,
    /// The names of those typedefs, by the key of the record that they stand for.
    pub(super) aliases: FxHashMap<u64, Vec<&'a str>>,
    /// Some functions of each Rust crate, by the key of its name.
    pub(super) crates: FxHashMap<u64, Vec<Die>>,
    pub(super) signatures: FxHashMap<u64, Die>,
    /// The modules that describe types of their own, not only lines or the standard library.
    pub modules_with_types: Vec<ModuleId>,
    /// The modules that have any unit of their own.
    pub modules_with_lines: Vec<ModuleId>,
    /// Names are long, and each is one string that many units point at.
    pub(super) key_of_string: FxHashMap<usize, u64>,
}

impl<'a> Index<'a> {
    pub(super) fn finish(&mut self) {
        self.statics.sort_unstable();
        self.thread_locals.sort_unstable();
        self.functions.sort_unstable_by_key(|(range, die)| (range.start, *die));
        self.definitions = self.by_key.values().flatten().chain(self.unnamed.values()).copied().collect();
        self.definitions.sort_unstable_by_key(|definition| (definition.size, definition.die));
        self.key_of_string = <_>::default();
    }

    /// The function at `address`, or several if the linker has merged identical ones.
    pub fn functions_at(&self, address: Address) -> impl Iterator<Item = Die> {
        let earlier = &self.functions[..self.functions.partition_point(|(range, _)| range.start <= address)];
        earlier.iter().rev().take_while(move |(range, _)| range.contains(&address)).map(|&(_, die)| die)
    }

    /// Some functions of the Rust crate whose name has this [`name_key`].
    pub fn functions_of_crate(&self, key: u64) -> &[Die] {
        self.crates.get(&key).map_or(&[], |list| list)
    }

    /// The statics that start at `address`.
    pub fn statics_at(&self, address: Address) -> impl Iterator<Item = Die> {
        let from = &self.statics[self.statics.partition_point(|&(start, _)| start < address)..];
        from.iter().take_while(move |&&(start, _)| start == address).map(|&(_, die)| die)
    }

    /// The definitions whose qualified name has this [`name_key`].
    pub fn named(&self, key: u64) -> &[Definition<'a>] {
        self.by_key.get(&key).map_or(&[], |list| list)
    }

    /// The definitions whose size is among `sizes`.
    pub fn sized(&self, sizes: std::ops::RangeInclusive<u64>) -> &[Definition<'a>] {
        let from = &self.definitions[self.definitions.partition_point(|definition| definition.size < *sizes.start())..];
        &from[..from.partition_point(|definition| definition.size <= *sizes.end())]
    }
}

/// A hash that is the same for a compiler's and a demangler's spelling of a qualified name.
pub fn name_key(qualified: &str) -> u64 {
    display::split_outside_brackets(qualified, "::").fold(0, |scope, part| nested_key(scope, part_key(part)))
}

/// The key of the name that has the key `part` in the scope that has the key `scope`.
pub(super) fn nested_key(scope: u64, part: u64) -> u64 {
    FxBuildHasher.hash_one((scope, part))
}

/// The key of a name that has no scope.
pub(super) fn part_key(part: &str) -> u64 {
    let words = part
        .split(|c: char| !c.is_alphanumeric() && !"_*&".contains(c))
        .flat_map(|word| word.split_inclusive(['*', '&']));
    let (ordered, unordered) = words.fold((0, 0u64), |(ordered, unordered), word| {
        let (name, marks) = word.split_at(word.find(['*', '&']).unwrap_or(word.len()));
        let unordered =
            if marks.is_empty() { unordered } else { unordered.wrapping_add(FxBuildHasher.hash_one(marks)) };
        match name {
            "" | "int" | "signed" => (ordered, unordered),
            "long" | "short" | "unsigned" | "const" => (ordered, unordered.wrapping_add(FxBuildHasher.hash_one(name))),
            _ if name.starts_with(|c: char| c.is_ascii_digit()) => {
                (FxBuildHasher.hash_one((ordered, name.trim_end_matches(char::is_alphabetic))), unordered)
            }
            _ => (FxBuildHasher.hash_one((ordered, name)), unordered),
        }
    });
    ordered ^ unordered
}

#[test]
fn spellings_of_one_name_have_one_key() {
    assert_eq!(
        name_key("a::B<long unsigned int, c::D<const char*, 4> >"),
        name_key("a::B<unsigned long, c::D<char const *, 4ul>>")
    );
    assert_ne!(name_key("a::B<int, X, Y>"), name_key("a::B<int, Y, X>"));
    assert_ne!(name_key("a::B<int>"), name_key("a::B<long>"));
}
