//! Lists of generated code as text: perf's map, and Shark's `.spatch`.

use std::collections::BTreeMap;

/// No function is this large, so such a size is a mistake in the list.
const MAX_SIZE: u64 = 1 << 40;

/// A named range of generated code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// The name of the code.
    pub name: String,
    /// The first address of the code.
    pub start: u64,
    /// The bytes of the code.
    pub size: u64,
}

/// One line of a perf map: `START SIZE name`, in hexadecimal.
pub fn perf_map_line(name: &str, start: u64, size: u64) -> String {
    format!("{start:x} {size:x} {}\n", name.replace(char::is_control, " "))
}

/// One entry of a `.spatch`, in five lines: `{`, the name without spaces, the start, the end, and `}`.
pub fn spatch_entry(name: &str, start: u64, size: u64) -> String {
    let name = name.replace(|c: char| c.is_whitespace() || c.is_control(), "_");
    format!("{{\n{name}\n{start:#x}\n{:#x}\n}}\n", start + size)
}

/// Parses a perf map or a `.spatch`, told apart by content, into symbols in order of address.
///
/// Where two symbols overlap the later one stands, as when a JIT uses an address again. An error names the wrong line.
pub fn parse(text: &str) -> Result<Vec<Symbol>, String> {
    let numbered = (1..).zip(text.lines().flat_map(|line| line.trim_end().split('\r')));
    let lines: Vec<(usize, &str)> = numbered
        .map(|(number, line)| (number, line.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\x1a".contains(c))))
        .filter(|(_, line)| !line.is_empty())
        .collect();
    let is_spatch = lines.first().is_some_and(|&(_, line)| line == "{");
    let mut symbols = BTreeMap::new();
    for entry in lines.chunks(if is_spatch { 5 } else { 1 }) {
        let (symbol, expected) = match is_spatch {
            true => (parse_spatch_entry(entry), "`{`, a name, a start, an end and `}`, each on a line"),
            false => (parse_perf_map_line(entry[0].1), "`START SIZE name`, in hexadecimal"),
        };
        let symbol = symbol.filter(|symbol| symbol.size < MAX_SIZE && symbol.start.checked_add(symbol.size).is_some());
        insert_over(&mut symbols, symbol.ok_or_else(|| format!("line {}: expected {expected}", entry[0].0))?);
    }
    Ok(symbols.into_values().collect())
}

fn parse_perf_map_line(line: &str) -> Option<Symbol> {
    let (start, rest) = line.split_once(char::is_whitespace)?;
    let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
    Some(Symbol { name: name.trim_start().into(), start: parse_hex(start)?, size: parse_hex(size)? })
}

fn parse_spatch_entry(lines: &[(usize, &str)]) -> Option<Symbol> {
    let [(_, "{"), (_, name), (_, start), (_, end), (_, "}")] = *lines else { return None };
    let start = parse_hex(start)?;
    Some(Symbol { name: name.into(), start, size: parse_hex(end)?.checked_sub(start)? })
}

fn parse_hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits.trim_start_matches("0x").trim_start_matches("0X"), 16).ok()
}

/// Adds `new` to `symbols`, which are keyed by their start, in place of those that it overlaps.
fn insert_over(symbols: &mut BTreeMap<u64, Symbol>, new: Symbol) {
    if new.size == 0 {
        return;
    }
    while let Some((&start, old)) = symbols.range(..new.start + new.size).next_back()
        && old.start + old.size > new.start
    {
        symbols.remove(&start);
    }
    symbols.insert(new.start, new);
}

#[test]
fn both_forms_read_back_and_the_later_symbol_stands() {
    let written = [("old", 0x100, 0x20), ("kept", 0x200, 8), ("new", 0x110, 0x30), ("empty", 0x204, 0)];
    for write in [perf_map_line, spatch_entry] {
        let text: String = written.iter().map(|&(name, start, size)| write(name, start, size)).collect();
        let read: Vec<_> = parse(&text).unwrap().into_iter().map(|read| (read.name, read.start, read.size)).collect();
        assert_eq!(read, [("new".into(), 0x110, 0x30), ("kept".into(), 0x200, 8)]);
    }
    assert!(parse("10 8 a\nten 8 b").unwrap_err().starts_with("line 2: "));
}
