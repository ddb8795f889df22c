//! The rows that a query finds, as a table, CSV or JSON. A name from a dump stays text in each.

use crate::error::{Error, Result};
use crate::heap::Heap;
use crate::words;
use rusqlite::types::ValueRef;
use serde_json::{Map, Value};
use std::io::Write;

/// The widths of a table's columns are those of so many first rows, so that the others need not be kept.
const MEASURED_ROWS: usize = 1000;
/// No column is padded beyond this width.
const MAX_PADDED_WIDTH: usize = 100;

/// The ways in which [`Database::query`](crate::Database::query) writes rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueryFormat {
    /// Aligned columns, for a terminal. Ids are written as in reports.
    Table,
    /// CSV with a header.
    Csv,
    /// A JSON array, with an object for each row.
    Json,
}

/// The rows of a running query.
pub struct Results<'a> {
    heap: &'a Heap,
    columns: Vec<String>,
    rows: rusqlite::Rows<'a>,
    explain: &'a dyn Fn(rusqlite::Error) -> Error,
}

fn to_json(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) if number.is_finite() => number.into(),
        ValueRef::Real(number) => number.to_string().into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => words::hexadecimal(bytes).into(),
    }
}

impl<'a> Results<'a> {
    pub(super) fn new(
        heap: &'a Heap,
        columns: Vec<String>,
        rows: rusqlite::Rows<'a>,
        explain: &'a dyn Fn(rusqlite::Error) -> Error,
    ) -> Self {
        Self { heap, columns, rows, explain }
    }

    /// The names of the columns.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The next row, unless the query has ended.
    pub fn next_row(&mut self) -> Result<Option<Vec<Value>>> {
        let Some(row) = self.rows.next().map_err(self.explain)? else { return Ok(None) };
        let cells = (0..self.columns.len()).map(|column| row.get_ref(column).map(to_json));
        cells.collect::<rusqlite::Result<_>>().map(Some).map_err(self.explain)
    }

    /// `value` as reports write an id, if it is an object's and the name of its `column` says so.
    pub fn as_id(&self, column: usize, value: &Value) -> Option<String> {
        let name = self.columns[column].to_lowercase();
        let is_named = ["id", "source", "target", "dominator"].contains(&&*name) || name.ends_with("_id");
        let id = value.as_i64().filter(|_| is_named)? as u64;
        self.heap.id_index().find(id).next().map(|_| words::object_id(self.heap.info(), id))
    }

    pub(super) fn write(self, format: QueryFormat, out: &mut dyn Write) -> Result<()> {
        match format {
            QueryFormat::Table => self.write_table(out),
            QueryFormat::Csv => self.write_csv(out),
            QueryFormat::Json => self.write_json(out),
        }
    }

    /// The text of each cell of the next row, and whether it is a number.
    fn next_texts(&mut self) -> Result<Option<Vec<(String, bool)>>> {
        let row = self.next_row()?;
        let text = |(column, value): (usize, &Value)| match value {
            Value::Null => (String::new(), false),
            Value::String(text) => (words::printable(text).into(), false),
            number => (self.as_id(column, number).unwrap_or_else(|| number.to_string()), true),
        };
        Ok(row.map(|row| row.iter().enumerate().map(text).collect()))
    }

    fn write_table(mut self, out: &mut dyn Write) -> Result<()> {
        let mut first =
            vec![Vec::from_iter(self.columns.iter().map(|name| (words::printable(name).into_owned(), false)))];
        let mut has_more = true;
        while has_more && first.len() <= MEASURED_ROWS {
            has_more = self.next_texts()?.map(|row| first.push(row)).is_some();
        }
        let layout = |column: usize| {
            let width = first.iter().map(|row| row[column].0.chars().count()).max().unwrap_or(0);
            (width.min(MAX_PADDED_WIDTH), first.iter().any(|row| row[column].1))
        };
        let layouts = Vec::from_iter((0..self.columns.len()).map(layout));
        let mut write = |row: &[(String, bool)]| {
            let cells = row.iter().zip(&layouts).map(|((text, _), &(width, has_numbers))| match has_numbers {
                true => format!("{text:>width$}"),
                false => format!("{text:width$}"),
            });
            writeln!(out, "{}", Vec::from_iter(cells).join("  ").trim_end()).map_err(Error::output)
        };
        first.iter().try_for_each(|row| write(row))?;
        while has_more && let Some(row) = self.next_texts()? {
            write(&row)?;
        }
        Ok(())
    }

    fn write_csv(mut self, out: &mut dyn Write) -> Result<()> {
        let mut csv = csv::Writer::from_writer(out);
        let text = |value: Value| match value {
            Value::Null => String::new(),
            Value::String(text) => words::inert(&text),
            number => number.to_string(),
        };
        // A query that fails at once writes nothing.
        let mut next = self.next_row()?;
        csv.write_record(self.columns.iter().map(|name| words::inert(name))).map_err(Error::output)?;
        while let Some(row) = next {
            csv.write_record(row.into_iter().map(text)).map_err(Error::output)?;
            next = self.next_row()?;
        }
        csv.flush().map_err(Error::output)
    }

    fn write_json(mut self, out: &mut dyn Write) -> Result<()> {
        // Two columns may have one name, and two keys may not.
        let mut keys: Vec<String> = Vec::new();
        for name in &self.columns {
            let mut candidates = std::iter::once(name.clone()).chain((1..).map(|number| format!("{name}:{number}")));
            keys.extend(candidates.find(|key| !keys.contains(key)));
        }
        let mut lead = "[";
        while let Some(row) = self.next_row()? {
            let object = Value::Object(Map::from_iter(keys.iter().cloned().zip(row)));
            write!(out, "{}\n{object}", std::mem::replace(&mut lead, ",")).map_err(Error::output)?;
        }
        writeln!(out, "{}", if lead == "[" { "[]" } else { "\n]" }).map_err(Error::output)
    }
}
