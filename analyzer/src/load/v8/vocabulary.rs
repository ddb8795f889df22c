//! Which names are the program's source, and not its data.
//!
//! A snapshot does not tell a field from the key of a dictionary or of parsed JSON, nor a class's name from a
//! `Symbol.toStringTag`. So a name counts as data, unless the program's code has it.

use super::Names;
use super::columns::EdgeColumns;
use super::meta::{EdgeKind, NodeKind};
use crate::graph::{Node, batches};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

/// A longer string in the code is no name.
const LONGEST_NAME: usize = 256;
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

/// The words in the tags of the standard's objects, and in what V8 and Chrome add to a class's name. No script has them.
const BUILT_IN: &str = "Async AsyncFunction AsyncGenerator AsyncGeneratorFunction Atomics CSS Generator GeneratorFunction \
    Helper Intl Iterator JSON Math Now Reflect RegExp String Sync Temporal WebAssembly from \
    Collator DateTimeFormat DisplayNames DurationFormat ListFormat Locale NumberFormat PluralRules RelativeTimeFormat \
    Segmenter JSGlobalObject JSGlobalProxy cache global internal prototype";
/// Node's `process` has more properties than this, and few other objects have.
const FEWEST_OF_PROCESS: usize = 32;

/// The names that are known to be in the program's source.
pub struct Vocabulary {
    in_code: FxHashSet<String>,
    /// Whether the snapshot has no strings, and so is no engine's but an image's, whose names have been chosen already.
    is_exported: bool,
}

impl Vocabulary {
    /// Collects the names, from `edges` that still have theirs.
    pub fn new(names: &Names, edges: &EdgeColumns, offsets: &[u32]) -> Self {
        let edges_of = |node: Node| offsets[node as usize] as usize..offsets[node as usize + 1] as usize;
        let in_batch = |nodes: std::ops::Range<Node>| {
            let mut in_code = FxHashSet::default();
            for node in nodes {
                if !is_from_parser(names, node) {
                    if let Some(script) = evaluated_script(names, edges, node, edges_of(node)) {
                        in_code.extend(properties_in(&script).map(String::from));
                    }
                    continue;
                }
                for edge in edges_of(node).filter(|&edge| names.kind(edges.targets[edge]) == NodeKind::String) {
                    let text = names.name(edges.targets[edge]);
                    if names.is_edge_called(edges, edge, "source") {
                        in_code.extend(properties_in(&text).map(String::from));
                    } else if text.len() <= LONGEST_NAME {
                        in_code.insert(text);
                    }
                }
            }
            in_code
        };
        let is_exported = (0..names.kinds.len() as Node).all(|node| names.kind(node) != NodeKind::String);
        Self { in_code: batches(names.kinds.len()).into_par_iter().flat_map_iter(in_batch).collect(), is_exported }
    }

    /// Whether the property `name` is in the source.
    pub fn has_property(&self, name: &str) -> bool {
        let plain = name.strip_prefix("get ").or(name.strip_prefix("set ")).unwrap_or(name);
        name == "__proto__" || self.has_in_code(plain)
    }

    /// Whether the program's code has the identifier `name`.
    pub fn has_in_code(&self, name: &str) -> bool {
        is_identifier(name) && (self.is_exported || self.in_code.contains(name))
    }

    /// Whether the class `name` of a JavaScript object is V8's or is in the source, whole or word by word.
    pub fn has_class(&self, name: &str) -> bool {
        let mut words = name.split(|it| !is_in_identifier(it)).filter(|word| !word.is_empty());
        let is_known = |word| self.has_in_code(word) || BUILT_IN.split(' ').any(|built_in| built_in == word);
        self.is_exported || name.starts_with("system / ") || self.in_code.contains(name) || words.all(is_known)
    }
}

/// The script of `node -e`, if `node`, which has the edges at `own`, is Node's `process`. V8 may have freed its own copy.
#[inline]
fn evaluated_script(names: &Names, edges: &EdgeColumns, node: Node, mut own: std::ops::Range<usize>) -> Option<String> {
    if own.len() < FEWEST_OF_PROCESS || names.kind(node) != NodeKind::Object || names.name(node) != "process" {
        return None;
    }
    let is_script =
        |&edge: &usize| edges.name_if(edge, EdgeKind::Property).is_some_and(|it| names.strings.get(it) == "_eval");
    own.find(is_script).map(|edge| names.name(edges.targets[edge]))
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
