//! Sizes and times as people write them. Parsing allocates nothing, so the dumper may use it inside malloc.

use std::time::{Duration, SystemTime};

/// The milliseconds from 1970 to `time`, which is how an image stores a time.
pub fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// Splits `text` into a number that is not negative, and the unit after it.
fn split_number(text: &str) -> Option<(f64, &str)> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    number.trim().parse().ok().filter(|&number| number >= 0.0).map(|number| (number, unit))
}

/// Formats a number of bytes with at most three digits and a binary unit: `9.5 MiB`.
pub fn bytes(count: u64) -> String {
    let mut value = count as f64;
    for unit in ["B", "KiB", "MiB", "GiB", "TiB"] {
        if value < 999.5 {
            return if value < 9.95 && unit != "B" {
                format!("{value:.1} {unit}")
            } else {
                format!("{value:.0} {unit}")
            };
        }
        value /= 1024.0;
    }
    format!("{value:.1} PiB")
}

/// Parses a number of bytes. `2GiB`, `2G` and `2g` are binary; `2GB` is decimal.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = split_number(text).and_then(|(number, unit)| {
        let prefix = unit.chars().next().and_then(|prefix| "kmgt".find(prefix.to_ascii_lowercase()));
        let power = prefix.map_or(0, |index| index + 1);
        let ends = |ending: &str| unit[power.min(1)..].eq_ignore_ascii_case(ending);
        let is_binary = ends("") || power > 0 && (ends("i") || ends("ib"));
        (is_binary || ends("b")).then(|| number * if is_binary { 1024f64 } else { 1000f64 }.powi(power as i32))
    });
    size.map(|size| size as u64).ok_or("write a size such as 4096, 512KiB, 10MB or 1.5GiB")
}

/// Parses a share such as `90%` into its percent. There is none if `text` does not end in a percent sign.
pub fn parse_percent(text: &str) -> Option<Result<f64, &'static str>> {
    let percent = text.strip_suffix('%')?.trim().parse().ok().filter(|percent| *percent > 0.0 && *percent <= 100.0);
    Some(percent.ok_or("write a share above 0% and up to 100%, such as 90%"))
}

/// Parses a duration such as `250ms`, `5m` or `1.5h`. A number alone is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const UNITS: [(&str, f64); 7] =
        [("ms", 0.001), ("", 1.0), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    let seconds =
        split_number(text).and_then(|(number, unit)| Some(number * UNITS.iter().find(|known| known.0 == unit)?.1));
    let seconds = seconds.filter(|seconds| (0.01..1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a time of 10ms or more, such as 30s, 5m or 1.5h")
}

#[test]
fn sizes_and_times_parse() {
    let sizes = ["7", "7B", "2k", "1.5 GiB", "10MB"].map(|text| parse_size(text).unwrap());
    assert_eq!(sizes, [7, 7, 2048, 3 << 29, 10_000_000]);
    let times = ["250ms", "30", "1.5 min", "2h"].map(|text| parse_duration(text).unwrap().as_millis());
    assert_eq!(times, [250, 30_000, 90_000, 7_200_000]);
    for wrong in ["", "-1", "1,5G", "GiB", "3 apples", "1é", "nan", "1i"] {
        assert!(parse_size(wrong).is_err() && parse_duration(wrong).is_err(), "{wrong}");
    }
}
