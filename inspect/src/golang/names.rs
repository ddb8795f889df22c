//! The linker's names, as Go's source spells them.

/// The import path in the name of a function, a variable or a type: `net/http` of `net/http.(*conn).serve`.
pub fn package_of(symbol: &str) -> String {
    let plain = symbol.split(['[', '(', ' ']).next().unwrap_or_default();
    let last_part = plain.rfind('/').unwrap_or(0);
    let end = plain[last_part..].find('.').map_or(0, |dot| last_part + dot);
    plain[..end].replace("%2e", ".")
}

/// The name of the type whose pointer is the receiver of the method `symbol`: `http.conn` of `net/http.(*conn).serve`.
pub fn receiver_of(symbol: &str) -> Option<String> {
    let (package, rest) = symbol.split_once(".(*")?;
    Some(short_name(&format!("{package}.{}", rest.split_once(").")?.0)))
}

/// `name` with packages in place of import paths, and the usual aliases: `map[string]any`, `[]byte`, `http.Server`.
pub fn short_name(name: &str) -> String {
    // The code of a generic function knows only the shapes of its type arguments.
    let name = if name.contains("[go.shape.") { without_arguments(name) } else { name.into() };
    let is_in_word = |letter: char| letter.is_alphanumeric() || "_./-~%".contains(letter);
    let mut short = String::new();
    for piece in name.split_inclusive(|letter| !is_in_word(letter)) {
        let word = piece.trim_end_matches(|letter| !is_in_word(letter));
        short += &short_word(word);
        short += &piece[word.len()..];
    }
    short.replace("interface {}", "any").replace("]uint8", "]byte")
}

/// The name of a function as a traceback has it, but with its package in place of its import path.
pub fn function_name(symbol: &str) -> String {
    short_name(&without_arguments(symbol))
}

fn without_arguments(name: &str) -> String {
    let is_after_name = |&(at, _): &(usize, &str)| name[..at].ends_with(char::is_alphanumeric);
    match (name.match_indices('[').find(is_after_name), name.rfind(']')) {
        (Some((open, _)), Some(close)) if open < close => format!("{}[...{}", &name[..open], &name[close..]),
        _ => name.into(),
    }
}

/// One name that may start with an import path.
fn short_word(word: &str) -> String {
    let mut parts = word.rsplit('/');
    let Some((package, name)) = parts.next().and_then(|last| last.split_once('.')) else { return word.into() };
    if let Some(native) = name.strip_prefix("_Ctype_") {
        return format!("C.{native}");
    }
    // By convention, neither `chi/v5` nor `yaml.v3` has the version in the name of its package.
    let is_major_version = package.strip_prefix('v').is_some_and(|it| it.parse::<u32>().is_ok_and(|major| major > 1));
    let package = parts.next().filter(|_| is_major_version).unwrap_or(package);
    format!("{}.{name}", package.split("%2e").next().unwrap_or(package))
}

#[test]
fn names_are_the_source_s() {
    assert_eq!(short_name("map[string][]*net/http.Cookie"), "map[string][]*http.Cookie");
    assert_eq!(short_name("lru.Cache[[]uint8,interface {}]"), "lru.Cache[[]byte,any]");
    assert_eq!(short_name("[]gopkg.in/yaml%2ev3.Node"), "[]yaml.Node");
    assert_eq!(short_name("*main.Box[go.shape.struct { a []int }]"), "*main.Box[...]");
    assert_eq!(short_name("main._Ctype_struct_row"), "C.struct_row");
    assert_eq!(function_name("example.com/chi/v5.(*Tree[a/b.C]).Find.func1"), "chi.(*Tree[...]).Find.func1");
    assert_eq!(receiver_of("net/http.(*conn).serve-fm").unwrap(), "http.conn");
    assert_eq!(package_of("gopkg.in/yaml%2ev3.(*parser).node"), "gopkg.in/yaml.v3");
}
