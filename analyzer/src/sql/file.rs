//! The tables as a file, for any program that reads SQLite.

use super::source::{Cache, Source};
use super::tables::{Extent, Index, TABLES, Table, VALUES_TABLE};
use crate::error::{Error, Result};
use crate::graph::Reach;
use crate::heap::Heap;
use anyhow::Context;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, params_from_iter};
use std::io::{self, Write};
use std::path::Path;

/// Writes a database with the tables of `heap` to `out`. SQLite needs a file to build it in, so that is a temporary one.
pub fn write_file(out: &mut dyn Write, heap: &Heap) -> Result<()> {
    let advice = || format!("cannot build the database in {}; set TMPDIR", std::env::temp_dir().display());
    let mut file = tempfile::NamedTempFile::new().with_context(advice).map_err(Error::output)?;
    build(file.path(), Source::new(heap, &Cache::default())).with_context(advice).map_err(Error::output)?;
    io::copy(&mut file, out).map(drop).map_err(Error::output)
}

fn build(path: &Path, source: Source) -> rusqlite::Result<()> {
    let connection = Connection::open(path)?;
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
    let is_allowed = |table: &&Table| table.name != VALUES_TABLE || source.analysis.nodes.values.reach == Reach::Files;
    for table in TABLES.iter().filter(|table| !matches!(table.rows, Extent::Of(_))).filter(is_allowed) {
        copy(&connection, table, source)?;
    }
    connection.execute_batch("COMMIT")
}

fn copy(connection: &Connection, table: &Table, source: Source) -> rusqlite::Result<()> {
    let name = table.name;
    connection.execute_batch(&format!("CREATE TABLE {name}({})", table.declaration()))?;
    let mut insert =
        connection.prepare(&format!("INSERT INTO {name} VALUES({})", vec!["?"; table.columns.len()].join(",")))?;
    for row in table.all(source) {
        insert
            .execute(params_from_iter(table.columns.iter().map(|column| ValueRef::from(column.cell(source, row)))))?;
    }
    for column in table.columns.iter().filter(|column| matches!(column.index, Index::Object(..))) {
        connection.execute_batch(&format!("CREATE INDEX {name}_by_{0} ON {name}({0})", column.name))?;
    }
    Ok(())
}
