//! `heapstats query`: a question about a dump, in SQL.

use super::options::AnalysisOptions;
use super::present;
use crate::{Database, ErrorKind, QueryFormat, output};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  heapstats query dump.bin 'SELECT holder, count(*), retained_size(id) FROM objects GROUP BY holder'
  heapstats query dump.bin 'SELECT * FROM refs WHERE target = 0x55d0c8a012a0' --json";

/// Ask about a dump in SQL, as SQLite speaks it
#[derive(clap::Args)]
#[command(after_help = format!("Tables:\n  {}\n\n{EXAMPLES}", Database::schema().join("\n  ")))]
pub struct Arguments {
    /// The dump to read
    dump: PathBuf,
    /// One SELECT statement
    #[arg(value_name = "SQL")]
    sql: String,
    /// Print the rows as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print the rows as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    analysis: AnalysisOptions,
}

/// Prints the rows of the query, and the dump's notes.
pub fn run(Arguments { dump, sql, csv, json, analysis }: Arguments) -> Result<ExitCode> {
    let format = match (csv, json) {
        (true, _) => QueryFormat::Csv,
        (_, true) => QueryFormat::Json,
        _ => QueryFormat::Table,
    };
    let (options, progress) = analysis.start(1)?;
    let database = Database::new(options.open(&dump)?);
    drop(progress);
    let printed = analysis.outputs(&[&dump]).print(|out| Ok(database.query(&sql, format, out)?));
    present::advise_notes(database.heap().notes());
    match printed {
        Err(error) if error.downcast_ref().map(crate::Error::kind) == Some(ErrorKind::InvalidRequest) => {
            output::advise(format_args!("heapstats: {error}"));
            output::advise("The tables are:");
            Database::schema().iter().for_each(|line| output::advise(format_args!("  {line}")));
            Ok(ExitCode::from(2))
        }
        other => other.map(|()| ExitCode::SUCCESS),
    }
}
