//! Heap profiles in the format of GHC's hp2ps.

use crate::compare::timeline::Series;
use crate::words;
use rustc_hash::FxHashSet;
use std::io::{self, Write};

/// The most characters in the name of a band. Longer names take the page from the plot.
const NAME_WIDTH: usize = 30;
/// The words that hp2ps would not read as the name of a band.
const KEYWORDS: [&str; 7] = ["JOB", "DATE", "SAMPLE_UNIT", "VALUE_UNIT", "MARK", "BEGIN_SAMPLE", "END_SAMPLE"];

/// Writes `series` as a profile of the program `job`, taken at `date`, whose values are in `unit`.
pub fn write(out: &mut dyn Write, series: &Series, job: &str, date: &str, unit: &str) -> io::Result<()> {
    writeln!(out, "JOB \"{}\"\nDATE \"{date}\"", ascii(job).replace(['"', '\\'], "'"))?;
    writeln!(out, "SAMPLE_UNIT \"seconds\"\nVALUE_UNIT \"{unit}\"")?;
    let mut taken = KEYWORDS.map(String::from).into_iter().collect();
    let names: Vec<String> = series.bands.iter().map(|(name, _)| band_name(name, &mut taken)).collect();
    let mut samples: Vec<(usize, f64)> = series.times.iter().copied().enumerate().collect();
    // hp2ps draws nothing for one instant, and a sample of zeros would invent growth.
    if let Some(&(last, 0.0)) = samples.last() {
        samples.push((last, 1.0));
    }
    for (sample, time) in samples {
        writeln!(out, "BEGIN_SAMPLE {time:.3}")?;
        for (name, (_, values)) in names.iter().zip(&series.bands).filter(|(_, band)| band.1[sample] > 0) {
            writeln!(out, "{name} {}", values[sample])?;
        }
        writeln!(out, "END_SAMPLE {time:.3}")?;
    }
    Ok(())
}

/// `text` with `?` for each character that hp2ps cannot put into PostScript.
fn ascii(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii() || c.is_ascii_control(), "?")
}

/// Abbreviates `name` to one short word of ASCII that is not `taken`, because hp2ps adds up the bands of one name.
fn band_name(name: &str, taken: &mut FxHashSet<String>) -> String {
    let name = words::without_modules(name).replace("-byte block ", "B").replace("block up to ", "<=");
    let name = ascii(&name.replace(", ", ",").replace(" (", "(")).replace(' ', "_").replace(['"', '\\'], "'");
    let short = words::shorten(if name.is_empty() { "?" } else { &name }, NAME_WIDTH, "..");
    let unique = if taken.contains(&*short) { format!("{short}~{}", taken.len()) } else { short.into() };
    if taken.insert(unique.clone()) { unique } else { band_name(&format!("~{unique}"), taken) }
}
