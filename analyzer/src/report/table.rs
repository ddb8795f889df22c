//! Tables in plain text.

use crate::words;
use std::io::{self, Write};

/// Writes a blank line and a table, unless it has no rows. The columns are figures, flush right, and last a name.
pub fn write<const N: usize>(out: &mut dyn Write, header: [&str; N], rows: Vec<[String; N]>) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let lines: Vec<[String; N]> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].len()).max().unwrap_or(0));
    writeln!(out)?;
    for line in &lines {
        for (cell, width) in line.iter().zip(widths).take(N - 1) {
            write!(out, "{cell:>width$}  ")?;
        }
        writeln!(out, "{}", words::printable(line[N - 1].trim_end()))?;
    }
    Ok(())
}
