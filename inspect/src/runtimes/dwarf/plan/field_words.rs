//! The one table of what the name of a number says about the field beside it.

/// What a number is to the array, the pointer or the union beside it.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    /// How many elements are in use.
    Length,
    /// How many things there are, which may be elements.
    Count,
    /// How large something is, in elements or in bytes.
    Size,
    /// How many elements of a page have been handed out.
    Filled,
    /// How many elements there is room for.
    Capacity,
    /// Where the part that is in use starts, and where it ends.
    Start,
    End,
    /// A position in a ring buffer, whose elements need not be the first ones.
    Cursor,
    /// What the field beside it is.
    Tag,
}

/// The words that have each meaning, the most telling first.
const WORDS: [(Meaning, &[&str]); 9] = [
    (Meaning::Length, &["len", "length"]),
    (Meaning::Count, &["count", "used", "nelts", "n", "cnt", "num", "top", "nfree"]),
    (Meaning::Size, &["size"]),
    (Meaning::Filled, &["allocated", "initialized"]),
    (Meaning::Capacity, &["cap", "capacity"]),
    (Meaning::Start, &["start", "offset", "begin", "off"]),
    (Meaning::End, &["end"]),
    (Meaning::Cursor, &["head", "tail", "first", "start", "front", "read"]),
    (Meaning::Tag, &["type", "kind", "tag", "encoding", "which", "variant", "discriminant"]),
];

/// The words that have one of `meanings`, the most telling first.
fn words_for(meanings: &[Meaning]) -> impl Iterator<Item = &'static str> {
    WORDS.iter().filter(|(meaning, _)| meanings.contains(meaning)).flat_map(|(_, words)| words.iter().copied())
}

/// How telling a field's `name` is, the best being 0, if all of it is a word with one of `meanings`: `len`, `size_`.
pub fn rank(name: &str, meanings: &[Meaning]) -> Option<usize> {
    words_for(meanings).position(|word| word.eq_ignore_ascii_case(name.trim_matches('_')))
}

/// Whether any word of a field's `name` has one of `meanings`: `value_type`, `itemCount`.
pub fn mentions(name: &str, meanings: &[Meaning]) -> bool {
    words(name).iter().any(|own| words_for(meanings).any(|word| word == own))
}

/// The words of a name in `snake_case`, `SHOUTING_CASE` or `camelCase`, in lower case.
pub fn words(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let words = letters.chunk_by(|&a, &b| a != '_' && b != '_' && !(a.is_lowercase() && b.is_uppercase()));
    words.filter(|word| word[0] != '_').map(|word| String::from_iter(word).to_lowercase()).collect()
}
