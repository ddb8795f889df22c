//! The part of a heap that the user asked to see.

use regex::Regex;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "What to show")]
pub struct Filter {
    /// Rows in each table, bands in each plot, holders in the flamegraph
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    /// Only roots, types and paths that match
    #[arg(long, value_name = "REGEX")]
    pub focus: Option<Regex>,
    /// Nothing smaller than this, such as 512KiB or 10MB
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "0", hide_default_value = true)]
    pub min_size: u64,
}

impl Filter {
    pub fn matches(&self, name: &str) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus.is_match(name))
    }

    /// The first rows that pass: `default` of them unless the user said how many.
    pub fn rows<'a, T>(&self, rows: &'a [T], default: usize, key: impl Fn(&T) -> (&str, u64)) -> Vec<&'a T> {
        let passes = |row: &&T| key(row).1 >= self.min_size && self.matches(key(row).0);
        rows.iter().filter(passes).take(self.top.unwrap_or(default)).collect()
    }
}

/// `2GiB`, `2G` and `2g` are binary; `2GB` is decimal.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let power = unit.chars().next().and_then(|prefix| "kmgt".find(prefix)).map_or(0, |index| index + 1);
    let base = match (power, unit.get(power.min(1)..)) {
        (0, Some("" | "b")) | (1.., Some("" | "i" | "ib")) => Some(1024f64),
        (1.., Some("b")) => Some(1000f64),
        _ => None,
    };
    match (number.trim().parse::<f64>(), base) {
        (Ok(number), Some(base)) if number >= 0.0 => Ok((number * base.powi(power as i32)) as u64),
        _ => Err("write a size such as 4096, 512KiB, 10MB or 1.5GiB".into()),
    }
}

#[test]
fn sizes_parse() {
    let sizes = ["7", "7B", "2k", "1.5 GiB", "10MB"].map(|text| parse_size(text).unwrap());
    assert_eq!(sizes, [7, 7, 2048, 3 << 29, 10_000_000]);
    for wrong in ["", "-1", "1,5G", "GiB", "3 apples", "1é", "nan"] {
        assert!(parse_size(wrong).is_err(), "{wrong}");
    }
}
