//! Numbers and names as people read them.

pub use heapstats_notation::units::bytes;

use crate::error::{Error, ErrorKind, Result};
use heapstats_format::{Info, Strength};
use rustc_hash::FxHashSet;
use std::borrow::Cow;

/// The most characters in a name in a table, and in a line of text.
const CELL_WIDTH: usize = 100;
const LINE_WIDTH: usize = 400;

/// A change in bytes, with its sign: `+3.0 KiB`, `-12 B`.
pub fn signed_bytes(change: i64) -> String {
    format!("{}{}", sign(change), bytes(change.unsigned_abs()))
}

/// A change in a count, with its sign: `+4,000`.
pub fn signed_count(change: i64) -> String {
    format!("{}{}", sign(change), count(change.unsigned_abs()))
}

fn sign(change: i64) -> &'static str {
    ["-", "", "+"][(change.signum() + 1) as usize]
}

/// A span of time in the largest unit that has at least two: `45 s`, `12 min`, `3.5 h`.
pub fn duration(seconds: f64) -> String {
    let units = [(86_400.0, "days"), (3600.0, "h"), (60.0, "min")];
    let (scale, unit) = units.into_iter().find(|&(scale, _)| seconds >= 2.0 * scale).unwrap_or((1.0, "s"));
    format!("{} {unit}", (seconds / scale * 10.0).round() / 10.0)
}

/// A count with thousands separators: `3,104,220`.
pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// A count that may be only a lower bound: `499`, or `at least 499`.
pub fn count_at_least(number: u64, is_lower_bound: bool) -> String {
    format!("{}{}", if is_lower_bound { "at least " } else { "" }, count(number))
}

/// A count and its noun: `1 object`, `2,000 objects`.
pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// The share that `part` is of `whole`. It is rounded, but never to 100% or 0% unless it is exactly that.
pub fn percent(part: u64, whole: u64) -> String {
    match (part as f64 * 100.0 / whole.max(1) as f64).round() as u64 {
        0 if part > 0 => "<1%".into(),
        100 if part < whole => "99%".into(),
        share => format!("{share}%"),
    }
}

/// A name from a dump without the characters that would move a cursor, break a line, reorder text or spoil XML.
pub fn printable(name: &str) -> Cow<'_, str> {
    let harmful = |c: char| {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if name.contains(harmful) { name.replace(harmful, "\u{fffd}").into() } else { name.into() }
}

/// `name` as a cell of CSV that stays text. A spreadsheet runs one that starts like a formula, unless an apostrophe comes first.
pub fn inert(name: &str) -> String {
    let name = printable(name);
    if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name.into() }
}

/// Two digits for each of the `bytes`.
pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The word for a reference of this `strength`.
pub fn strength(strength: Strength) -> &'static str {
    match strength {
        Strength::Owning => "owning",
        Strength::Raw => "raw",
        Strength::Borrowed => "borrowed",
        Strength::Guessed => "guessed",
        Strength::Stray => "stray",
        Strength::Weak => "weak",
    }
}

/// `name` in at most `width` characters. If it is longer, `mark` replaces its middle.
pub fn shorten<'a>(name: &'a str, width: usize, mark: &str) -> Cow<'a, str> {
    let length = name.chars().count();
    if length <= width {
        return name.into();
    }
    let kept = width - mark.chars().count();
    let (front, back) = (name.chars().take(kept - kept / 2), name.chars().skip(length - kept / 2));
    front.chain(mark.chars()).chain(back).collect()
}

/// A type's `name` without its modules, in at most `width` characters. Its innermost arguments go first: `Map<u64, Box<…>>`.
pub fn shorten_type(name: &str, width: usize) -> String {
    const MAX_DEPTH: usize = 8;
    let name = without_modules(name);
    let down_to = |deepest: usize| {
        let (mut text, mut depth, mut last) = (String::new(), 0_usize, ' ');
        for next in name.chars() {
            depth = depth.saturating_sub(usize::from(next == '>' && last != '-'));
            text.extend((depth <= deepest).then_some(next));
            text.extend((next == '<' && depth == deepest).then_some('…'));
            (depth, last) = (depth + usize::from(next == '<'), next);
        }
        text
    };
    let forms = std::iter::once(name.to_string()).chain((0..MAX_DEPTH).rev().map(down_to));
    forms.into_iter().find(|text| text.chars().count() <= width).unwrap_or_else(|| shorten(&name, width, "…").into())
}

/// `name`, short enough for a cell of a table.
pub fn cell(name: &str) -> String {
    shorten(name, CELL_WIDTH, "…").into()
}

/// `sentence` as one line for a terminal: printable, and not too long.
pub fn line(sentence: &str) -> String {
    printable(&shorten(sentence, LINE_WIDTH, "…")).into()
}

/// An object's `id` as the tools of its program show it: `@8000` for V8, and otherwise `0x1f40`.
pub fn object_id(info: &Info, id: u64) -> String {
    if info.source == "v8" { format!("@{id}") } else { format!("{id:#x}") }
}

/// The number in an `id` as reports write it, or as a query gives it: `0x1f40`, `@8000` or `8000`.
pub fn parse_id(id: &str) -> Option<u64> {
    match id.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => id.strip_prefix('@').unwrap_or(id).parse().ok(),
    }
}

/// A root's `location` without the folders of its file: `src/main.rs:7` as `main.rs:7`.
pub fn without_folder(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or_default()
}

/// The name of a type without its modules or packages: `Vec<server::net::Session>` as `Vec<Session>`.
pub fn without_modules(name: &str) -> Cow<'_, str> {
    static MODULE: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        // The word before the number of a closure, as in `main.reload.func1`, is its function. That of `app.js:12` is a file.
        let module = r"(?:[A-Za-z_][A-Za-z0-9_]*::|[a-z][a-z0-9_]*\.)";
        regex::Regex::new(&format!(r"\b{module}*?([A-Za-z0-9_]+\.(?:func|[a-z]+:)[0-9])|\b{module}+([A-Za-z_])"))
            .unwrap()
    });
    // Only an untyped block starts with its size, and the library after that is no module of a type.
    let is_block = name.starts_with(|first: char| first.is_ascii_digit()) || name.starts_with("block up to");
    // A mapping is named by the path of its file.
    if is_block && name.contains(" of ") || name.starts_with('/') {
        name.into()
    } else {
        MODULE.replace_all(name, "$1$2")
    }
}

/// Whether `wanted` is `name`, or lacks only its modules or a remark in parentheses.
pub fn is_short_for(wanted: &str, name: &str) -> bool {
    let ends_as =
        |name: &str| name.strip_suffix(wanted).is_some_and(|rest| rest.is_empty() || rest.ends_with([':', '.', '$']));
    let bare = name.rsplit_once(" (").filter(|_| name.ends_with(')')).map_or(name, |(bare, _)| bare);
    !wanted.is_empty()
        && (ends_as(name) || ends_as(bare) || name.len() > wanted.len() && without_modules(name) == wanted)
}

/// Those of `names` that a user means by `wanted`: exactly that one, or else those from which it lacks only the
/// modules, or a remark in parentheses.
///
/// If there is none, the error calls it a `noun` and suggests similar names.
pub fn matching_names<'a>(
    wanted: &str,
    names: impl Iterator<Item = &'a str> + Clone,
    noun: &str,
) -> Result<Vec<&'a str>> {
    let mut found: Vec<&str> = names.clone().filter(|&name| name == wanted).collect();
    if found.is_empty() {
        found = names.clone().filter(|name| is_short_for(wanted, name)).collect();
    }
    if found.is_empty() {
        let lower = wanted.to_lowercase();
        let near: Vec<_> = names.filter(|name| name.to_lowercase().contains(&lower)).take(5).map(cell).collect();
        let advice = if near.is_empty() {
            "`heapstats DUMP --json` lists them all".into()
        } else {
            format!("try one of: {}", near.join("; "))
        };
        return Err(Error::new(ErrorKind::NotFound, format!("no {noun} is called `{wanted}`; {advice}")));
    }
    Ok(found)
}

/// Like [`matching_names`], for `types` that each have a name and some aliases. It returns only their names.
pub fn matching_types<'a>(
    wanted: &str,
    types: impl Iterator<Item = (&'a str, &'a [String])> + Clone,
) -> Result<Vec<&'a str>> {
    let all_names = |(name, aliases): (&'a str, &'a [String])| aliases.iter().map(String::as_str).chain([name]);
    let found = matching_names(wanted, types.clone().flat_map(all_names), "type")?;
    let found: FxHashSet<&str> = found.into_iter().collect();
    Ok(types.filter(|&entry| all_names(entry).any(|name| found.contains(name))).map(|(name, _)| name).collect())
}

#[test]
fn figures_read_well() {
    assert_eq!([0, 999, 1000, 10_200, 5 << 30].map(bytes), ["0 B", "999 B", "1.0 KiB", "10 KiB", "5.0 GiB"]);
    assert_eq!([0, 999, 1000, 3_104_220].map(count), ["0", "999", "1,000", "3,104,220"]);
    assert_eq!([0, 1, 500, 999, 1000].map(|part| percent(part, 1000)), ["0%", "<1%", "50%", "99%", "100%"]);
    assert_eq!(shorten("ünïcödé-name", 7, "…"), "ünï…ame");
    assert_eq!(
        without_modules("main.(*Service).reload.func1, main.run.func2"),
        "main.(*Service).reload.func1, run.func2"
    );
    let forms = ["Lazy<Map<u64, Box<Job>>, fn() -> Job>", "Lazy<Map<…>, fn() -> Job>", "Lazy<…>", "Laz…b>"];
    assert_eq!([40, 30, 20, 6].map(|width| shorten_type("Lazy<Map<u64, Box<app::Job>>, fn() -> Job>", width)), forms);
    assert_eq!(without_modules("Vec<a::b::C, java.util.Map>"), "Vec<C, Map>");
}
