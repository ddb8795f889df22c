//! What a user says of a program's types that its debug info cannot: the file after `--hints`.
//!
//! Each line is one [`Hint`]. `docs/types.md` has the grammar.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The size of the largest file of hints.
const MOST_BYTES: u64 = 1 << 20;

/// The hints of one file.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// The file's name, for notes.
    pub(crate) file: String,
    pub(crate) list: Vec<Hint>,
}

/// What one field or static variable really is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hint {
    /// The number of the hint's line, from 1.
    pub line: u64,
    /// The struct that has the field, or the variable.
    pub owner: String,
    /// The names that lead from the struct to the field. A variable has none.
    pub fields: Vec<String>,
    pub meaning: Meaning,
    /// The fields of the struct that must have certain values: each is a number, or the name of an enumerator.
    pub conditions: Vec<(String, String)>,
}

/// The right side of a hint.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Meaning {
    /// `TYPE*`: a pointer to one value.
    Pointer(String),
    /// `TYPE[LENGTH]` or `TYPE*[LENGTH]`: a pointer to an array. Without a length the array fills its block.
    Array { element: String, of_pointers: bool, length: Option<String> },
    /// `.MEMBER`: the member of a union that is in use.
    Member(String),
}

/// Why a file of hints cannot be used.
#[derive(Debug)]
#[non_exhaustive]
pub enum HintError {
    /// The file cannot be read.
    Unreadable(io::Error),
    /// It is too large to be one.
    TooLarge,
    /// A line is no hint.
    Syntax {
        /// The number of the line, from 1.
        line: u64,
        /// What the line should have had.
        expected: &'static str,
    },
}

impl fmt::Display for HintError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unreadable(error) => error.fmt(out),
            Self::TooLarge => write!(out, "it has more than {MOST_BYTES} bytes"),
            Self::Syntax { line, expected } => write!(out, "line {line}: expected {expected}"),
        }
    }
}

impl std::error::Error for HintError {}

impl Hints {
    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<Self, HintError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
            .map_err(HintError::Unreadable)?;
        if bytes.len() as u64 > MOST_BYTES {
            return Err(HintError::TooLarge);
        }
        Ok(Self { file: path.display().to_string(), list: parse(&encoding_rs::UTF_8.decode(&bytes).0)? })
    }
}

fn parse(text: &str) -> Result<Vec<Hint>, HintError> {
    let text = text.replace("\r\n", "\n");
    let lines = (1..)
        .zip(text.split(['\n', '\r']))
        .map(|(line, text)| (line, text.split('#').next().unwrap_or_default().trim()));
    let hints = lines.filter(|(_, text)| !text.is_empty());
    hints.map(|(line, text)| parse_line(line, text).map_err(|expected| HintError::Syntax { line, expected })).collect()
}

fn parse_line(line: u64, text: &str) -> Result<Hint, &'static str> {
    let text = text.trim_end_matches(';').split_whitespace().collect::<Vec<_>>().join(" ");
    let (text, conditions) = text.split_once(" if ").map_or((&*text, None), |(text, rest)| (text, Some(rest)));
    let (place, meaning) = text.split_once('=').ok_or("a hint such as `node.value = client*`")?;
    let mut names = place.split('.').map(str::trim);
    let owner = type_name(names.next().unwrap_or_default()).ok_or("a struct or a variable before `=`")?;
    let fields: Vec<_> = names.map(identifier).collect::<Option<_>>().ok_or("a field's name after each `.`")?;
    let meaning = parse_meaning(meaning.trim()).ok_or("`TYPE*`, `TYPE[FIELD]`, `TYPE[]` or `.MEMBER` after `=`")?;
    let conditions = conditions.into_iter().flat_map(|text| text.split(" and ")).map(parse_condition);
    let conditions: Vec<_> = conditions.collect::<Option<_>>().ok_or("`FIELD == VALUE` after `if` and after `and`")?;
    let needs_struct = matches!(meaning, Meaning::Member(_) | Meaning::Array { length: Some(_), .. });
    if fields.is_empty() && (needs_struct || !conditions.is_empty()) {
        return Err("`STRUCT.FIELD` before `=`, since the hint names another field");
    }
    Ok(Hint { line, owner, fields, meaning, conditions })
}

fn parse_meaning(text: &str) -> Option<Meaning> {
    if let Some(member) = text.strip_prefix('.') {
        return identifier(member).map(Meaning::Member);
    }
    let Some(text) = text.strip_suffix(']') else { return type_name(text.strip_suffix('*')?).map(Meaning::Pointer) };
    let (element, length) = text.rsplit_once('[').map(|(element, length)| (element.trim(), length.trim()))?;
    Some(Meaning::Array {
        element: type_name(element.strip_suffix('*').unwrap_or(element))?,
        of_pointers: element.ends_with('*'),
        length: if length.is_empty() { None } else { Some(identifier(length)?) },
    })
}

fn parse_condition(text: &str) -> Option<(String, String)> {
    let (field, value) = text.split_once("==")?;
    let name = value.rsplit("::").next()?.trim();
    identifier(name.strip_prefix('-').unwrap_or(name))?;
    Some((identifier(field.trim())?, name.into()))
}

fn identifier(text: &str) -> Option<String> {
    (!text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_')).then(|| text.into())
}

/// The name of a type, without the words that C puts before it.
fn type_name(text: &str) -> Option<String> {
    let keywords = ["const ", "struct ", "class ", "union "];
    let name = keywords.iter().fold(text.trim(), |text, keyword| text.strip_prefix(keyword).unwrap_or(text));
    let is_name = name.starts_with(|c: char| c.is_alphabetic() || c == '_') && !name.ends_with(['*', ']']);
    (is_name && !name.contains('=')).then(|| name.into())
}

#[test]
fn each_form_is_read() {
    let text = "# A comment\n\nstruct node . value = struct client *  # another\n\
                pool.as.items = item*[count] if kind == Kind::LIST and depth == -1;\r\nvalue.as = .text\nall = int[]";
    let hints = parse(text).unwrap();
    let array = |element: &str, of_pointers, length| Meaning::Array { element: element.into(), of_pointers, length };
    let meanings = [
        (3, "node", Meaning::Pointer("client".into())),
        (4, "pool", array("item", true, Some("count".into()))),
        (5, "value", Meaning::Member("text".into())),
        (6, "all", array("int", false, None)),
    ];
    assert_eq!(Vec::from_iter(hints.iter().map(|hint| (hint.line, &*hint.owner, hint.meaning.clone()))), meanings);
    assert_eq!(hints[1].fields, ["as", "items"]);
    assert_eq!(hints[1].conditions, [("kind".into(), "LIST".into()), ("depth".into(), "-1".into())]);
}

#[test]
fn an_error_gives_its_line() {
    for bad in ["a.b", "= c*", "a. = c*", "a.b = c", "a.b = c**", "a.b = c[1 + n]", "a.b = c* if d", "a = c[n]"] {
        for end in ["\n", "\r\n", "\r"] {
            let text = format!("a.b = c* # good{end}{bad}");
            assert!(matches!(parse(&text), Err(HintError::Syntax { line: 2, .. })), "{text:?}");
        }
    }
}
