//! Which names are the program's source, and not its data.
//!
//! A snapshot does not tell a field from the key of a dictionary or of parsed JSON. So a name counts as data, unless
//! the program's code has it, or an instance of a class has it among a few properties.

use super::Names;
use super::classes::ClassTable;
use super::columns::EdgeColumns;
use super::meta::{EdgeKind, NodeKind};
use crate::graph::{Node, batches, raw};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::sync::atomic::Ordering::Relaxed;

/// An instance with more edges than this may be used as a dictionary.
const MAX_INSTANCE_EDGES: usize = 64;
/// A name with more digits than this is an id, unless the code has it.
const MAX_DIGITS: usize = 2;
/// How the names start of those of V8's structures that have only what the parser has read.
///
/// Inline caches and optimised code are not among them: they remember the keys that the code has met.
const FROM_PARSER: [&str; 8] = [
    "(constant pool)",
    "(context local names)",
    "(shared function info)",
    "system / ClassBoilerplate",
    "system / ObjectBoilerplateDescription",
    "system / ScopeInfo",
    "system / Script",
    "system / SharedFunctionInfo",
];

/// The names that are known to be in the program's source.
pub struct Vocabulary {
    in_code: FxHashSet<String>,
    /// For each string, 1 if an instance or a global object has a property of that name.
    on_instance: Vec<u8>,
}

impl Vocabulary {
    /// Collects the names, from `edges` that still have theirs.
    pub fn new(names: &Names, classes: &ClassTable, edges: &EdgeColumns, offsets: &[u32], globals: &[Node]) -> Self {
        let edges_of = |node: Node| offsets[node as usize] as usize..offsets[node as usize + 1] as usize;
        let mut on_instance = raw::zeroed(names.strings.len());
        let marks = raw::atomic_u8(&mut on_instance);
        let mark_properties = |node: Node| {
            for name in edges_of(node).filter_map(|edge| edges.name_if(edge, EdgeKind::Property)) {
                marks.get(name as usize).filter(|it| it.load(Relaxed) == 0).inspect(|it| it.store(1, Relaxed));
            }
        };
        globals.iter().copied().for_each(mark_properties);
        let in_batch = |nodes: std::ops::Range<Node>| {
            let mut in_code = FxHashSet::default();
            for node in nodes {
                if classes.is_instance(names, node) && edges_of(node).len() <= MAX_INSTANCE_EDGES {
                    mark_properties(node);
                } else if is_from_parser(names, node) {
                    for edge in edges_of(node).filter(|&edge| names.kind(edges.targets[edge]) == NodeKind::String) {
                        let text = names.name(edges.targets[edge]);
                        if names.is_edge_called(edges, edge, "source") {
                            in_code.extend(properties_in(&text).map(String::from));
                        } else if is_identifier(&text) {
                            in_code.insert(text);
                        }
                    }
                }
            }
            in_code
        };
        let in_code = batches(names.kinds.len()).into_par_iter().flat_map_iter(in_batch).collect();
        Self { in_code, on_instance }
    }

    /// Whether the property `name`, which is the string at `index`, is in the source.
    pub fn has_property(&self, index: u32, name: &str) -> bool {
        let plain = name.strip_prefix("get ").or(name.strip_prefix("set ")).unwrap_or(name);
        let is_field = self.on_instance[index as usize] != 0
            && is_identifier(plain)
            && plain.bytes().filter(u8::is_ascii_digit).count() <= MAX_DIGITS;
        is_field || name == "__proto__" || self.in_code.contains(plain)
    }

    /// Whether the program's code has `name`.
    pub fn has_in_code(&self, name: &str) -> bool {
        self.in_code.contains(name)
    }
}

/// Whether the strings that `node` refers to are from the source, or built into V8.
fn is_from_parser(names: &Names, node: Node) -> bool {
    if names.kind(node) != NodeKind::Code {
        return names.is_synthetic(node, "(Read-only roots)");
    }
    // An older V8 calls a function's or a script's structure by the name of that.
    let name = names.name(node);
    !name.starts_with('(') && !name.starts_with("system / ") || FROM_PARSER.iter().any(|start| name.starts_with(start))
}

fn is_in_identifier(character: char) -> bool {
    character.is_alphanumeric() || ['_', '$', '#'].contains(&character)
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_numeric()) && text.chars().all(is_in_identifier)
}

/// The words of a script that follow a dot or come before a colon, outside quotes.
///
/// They stand in for code that has run and was freed. A snapshot has only the start of a long script.
fn properties_in(source: &str) -> impl Iterator<Item = &str> {
    let mut open_quote = None;
    let is_quoted = move |character: char| {
        let was_open = open_quote.is_some();
        match open_quote {
            None if ['"', '\'', '`'].contains(&character) => open_quote = Some(character),
            // An apostrophe in a comment is never closed.
            Some(quote) if character == quote || character == '\n' && quote != '`' => open_quote = None,
            _ => {}
        }
        was_open || open_quote.is_some()
    };
    let unquoted = source.split(is_quoted);
    unquoted.flat_map(|code| {
        let after_dots = code.split('.').skip(1).filter_map(|rest| rest.split(|it| !is_in_identifier(it)).next());
        let before_colons =
            code.rsplit(':').skip(1).filter_map(|front| front.rsplit(|it| !is_in_identifier(it)).next());
        after_dots.chain(before_colons).filter(|word| is_identifier(word))
    })
}

#[test]
fn quoted_words_are_no_properties() {
    let source = "app.cache = { rows: JSON.parse('{\"key\": \"a.b\"}'), 7: 1.5 };\nuse(\"x.y\").last";
    assert_eq!(Vec::from_iter(properties_in(source)), ["cache", "parse", "rows", "last"]);
}
