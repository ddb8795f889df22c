//! Lists of generated code as text: perf's map, and Shark's `.spatch`.

use crate::CodeRegion;

/// `START SIZE name`, in hexadecimal.
pub fn perf_map_line(region: &CodeRegion) -> String {
    format!("{:x} {:x} {}\n", region.start, region.size, region.name.replace(char::is_control, " "))
}

/// Five lines: `{`, the name without spaces, the start, the end, `}`.
pub fn spatch_entry(region: &CodeRegion) -> String {
    let name = region.name.replace(|c: char| c.is_whitespace() || c.is_control(), "_");
    format!("{{\n{name}\n{:#x}\n{:#x}\n}}\n", region.start, region.start + region.size)
}

/// Either form, told by content. Where regions overlap the later one stands, as when a JIT uses an address again.
/// An error says which line is wrong.
pub fn parse(text: &str) -> Result<Vec<CodeRegion>, String> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.trim_end().split('\r')));
    let lines: Vec<(usize, &str)> = lines
        .map(|(number, line)| (number, line.trim_matches([' ', '\t', '\x1a'])))
        .filter(|(_, line)| !line.is_empty())
        .collect();
    let hex = |digits: &str| u64::from_str_radix(digits.trim_start_matches("0x").trim_start_matches("0X"), 16).ok();
    let is_spatch = lines.first().is_some_and(|&(_, line)| line == "{");
    let mut regions = std::collections::BTreeMap::<u64, CodeRegion>::new();
    for entry in lines.chunks(if is_spatch { 5 } else { 1 }) {
        let parsed = || match *entry {
            [(_, "{"), (_, name), (_, start), (_, end), (_, "}")] => {
                Some((name, hex(start)?, hex(end)?.checked_sub(hex(start)?)?))
            }
            [(_, line)] if !is_spatch => {
                let (start, rest) = line.split_once([' ', '\t'])?;
                let (size, name) = rest.trim_start().split_once([' ', '\t'])?;
                Some((name.trim_start(), hex(start)?, hex(size)?))
            }
            _ => None,
        };
        let expected = if is_spatch {
            "`{`, a name, a start, an end and `}`, each on a line"
        } else {
            "`START SIZE name`, in hexadecimal"
        };
        let (name, start, size) = parsed()
            .filter(|&(_, start, size)| size < 1 << 40 && start.checked_add(size).is_some())
            .ok_or(format!("line {}: expected {expected}", entry[0].0))?;
        while let Some((&old, _)) =
            regions.range(..start + size).next_back().filter(|(_, old)| old.start + old.size > start && size > 0)
        {
            regions.remove(&old);
        }
        regions.extend((size > 0).then(|| (start, CodeRegion { name: name.into(), start, size, lines: Vec::new() })));
    }
    Ok(regions.into_values().collect())
}
