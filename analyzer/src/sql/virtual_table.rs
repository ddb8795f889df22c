//! Shows the tables to SQLite, and tells its planner of their indexes. All of the module's `unsafe` is here.

use super::Database;
use super::groups::Groups;
use super::source::Source;
use super::tables::{Cell, Extent, Index, Reader, Rows, TABLES, Table, VALUES_TABLE};
use rusqlite::types::ValueRef;
use rusqlite::vtab::{Context, Filters, IndexConstraintOp, IndexInfo, Module, VTab, VTabConnection, VTabCursor};
use rusqlite::{Connection, Error, Result, ffi};
use std::borrow::Cow;
use std::ffi::{CStr, CString, c_int};
use std::panic::AssertUnwindSafe;

/// The number of the plan that reads every row. Any other is that of the column to look a value up in.
const SCAN: c_int = -1;
/// The planner takes one value of a grouped column for one part in so many of the rows.
const GROUPS_GUESSED: usize = 50;

/// Gives `connection` the tables of `database`.
pub fn register(connection: &Connection, database: &Database) -> Result<()> {
    const MODULE: Module<VirtualTable> = Module::eponymous_only_module();
    // A database never changes, and a part of its cache is either whole or missing.
    let mut tables =
        TABLES.iter().enumerate().map(|(number, table)| (table, AssertUnwindSafe((database.clone(), number))));
    tables.try_for_each(|(table, argument)| connection.create_module(table.name, &MODULE, Some(argument)))
}

/// The bytes that SQLite has allocated in this process.
pub fn memory_used() -> u64 {
    // SAFETY: reads a counter, under SQLite's own lock.
    unsafe { ffi::sqlite3_memory_used() as u64 }
}

#[repr(C)]
struct VirtualTable {
    base: ffi::sqlite3_vtab,
    database: Database,
    /// The position in [`TABLES`].
    number: usize,
}

// SAFETY: the pointers in `base` are SQLite's, which uses them only on the thread that has the connection.
unsafe impl Send for VirtualTable {}

// SAFETY: the struct is `repr(C)`, and starts with `sqlite3_vtab`.
unsafe impl VTab for VirtualTable {
    type Aux = AssertUnwindSafe<(Database, usize)>;
    type Cursor<'a> = Cursor<'a>;

    fn connect(
        _: &mut VTabConnection,
        argument: Option<&Self::Aux>,
        _module: &str,
        _database: &str,
        _table: &str,
        _arguments: &[&str],
    ) -> Result<(Cow<'static, CStr>, Self)> {
        let (database, number) = argument.expect("every table is registered with its database").0.clone();
        let table = &TABLES[number];
        if table.name == VALUES_TABLE {
            database.check_values().map_err(Error::ModuleError)?;
        }
        let parameter = if let Extent::Of(_) = table.rows { ", argument INTEGER HIDDEN" } else { "" };
        let declaration = CString::new(format!("CREATE TABLE x({}{parameter})", table.declaration()))?;
        Ok((declaration.into(), Self { base: ffi::sqlite3_vtab::default(), database, number }))
    }

    fn best_index(&self, info: &mut IndexInfo) -> Result<bool> {
        let table = &TABLES[self.number];
        let size = (table.size)(self.database.source());
        let lookups = info.constraints().enumerate().filter_map(|(position, constraint)| {
            let is_equality = constraint.operator() == IndexConstraintOp::SQLITE_INDEX_CONSTRAINT_EQ;
            let is_exact = || info.collation(position).is_ok_and(|name| name.eq_ignore_ascii_case("binary"));
            let rows = rows_per_value(table, usize::try_from(constraint.column()).ok()?, size)?;
            (constraint.is_usable() && is_equality && is_exact()).then_some((rows, position, constraint.column()))
        });
        let (rows, plan) = match lookups.min() {
            // SQLite compares the value again, so a lookup need not know all of its rules for mixed types.
            Some((rows, position, column)) => {
                info.constraint_usage(position).set_argv_index(1);
                (rows, column)
            }
            None if matches!(table.rows, Extent::Of(_)) => {
                // The argument may come from a table that another plan reads first.
                let has_argument = info.constraints().any(|it| it.column() as usize == table.columns.len());
                let complaint = format!("{0} needs the id of an object: {0}(0x1f40)", table.name);
                return if has_argument { Ok(false) } else { Err(Error::ModuleError(complaint)) };
            }
            None => {
                if let Some(order) = order_by_groups(table, info) {
                    info.set_idx_str(&order)?;
                    info.set_order_by_consumed(true);
                }
                (size + 1, SCAN)
            }
        };
        info.set_idx_num(plan);
        info.set_estimated_rows(rows as i64);
        info.set_estimated_cost(rows as f64);
        Ok(true)
    }

    fn open<'a>(&'a self) -> Result<Cursor<'a>> {
        let (base, rest) = (ffi::sqlite3_vtab_cursor::default(), Box::new(std::iter::empty()));
        Ok(Cursor { base, source: self.database.source(), number: self.number, argument: None, row: None, rest })
    }
}

/// About how many rows a lookup in `column` finds, if it has an index. The argument of a function is its last column.
fn rows_per_value(table: &Table, column: usize, size: usize) -> Option<usize> {
    if let Extent::Of(_) = table.rows {
        return (column == table.columns.len()).then_some(size);
    }
    match table.columns[column].index {
        Index::None => None,
        Index::Groups => Some(size / GROUPS_GUESSED + 1),
        Index::Object(_, rows) => Some(rows as usize),
    }
}

/// The columns that the query groups or sorts by, as a letter for each, if their indexes give that order.
///
/// SQLite would otherwise copy every row into its sorter.
fn order_by_groups(table: &Table, info: &IndexInfo) -> Option<String> {
    let letters = info.order_bys().map(|term| {
        let column = table.columns.get(usize::try_from(term.column()).ok()?)?;
        (matches!(column.index, Index::Groups) && !term.is_order_by_desc())
            .then(|| char::from(b'a' + term.column() as u8))
    });
    letters.collect::<Option<String>>().filter(|letters| !letters.is_empty())
}

#[repr(C)]
struct Cursor<'h> {
    base: ffi::sqlite3_vtab_cursor,
    source: Source<'h>,
    /// The position of the table in [`TABLES`].
    number: usize,
    /// The integer that was looked up.
    argument: Option<i64>,
    row: Option<u32>,
    rest: Rows<'h>,
}

impl<'h> Cursor<'h> {
    fn cell(&self, column: usize, row: u32) -> Cell<'h> {
        TABLES[self.number].columns[column].cell(self.source, row)
    }

    fn groups(&self, column: usize) -> &'h Groups {
        let all = || Vec::from_iter(TABLES[self.number].all(self.source));
        self.source.groups(self.number, column).get_or_init(|| Groups::new(&all(), |row| self.cell(column, row)))
    }

    /// All rows, in the `order` that [`order_by_groups`] gave.
    fn scan(&self, order: &[u8]) -> Rows<'h> {
        // Each sort keeps the order of the one before among equal rows, so the first column comes last.
        let mut columns = order.iter().rev().map(|letter| usize::from(letter - b'a'));
        let Some(last) = columns.next() else { return TABLES[self.number].all(self.source) };
        let sort = |rows: Cow<'h, [u32]>, column| Groups::new(&rows, |row| self.cell(column, row)).into_rows().into();
        let rows = columns.fold(Cow::Borrowed(self.groups(last).rows()), sort);
        Box::new((0..rows.len()).map(move |index| rows[index]))
    }

    /// The rows that may have `value` in `column`.
    fn look_up(&self, column: usize, value: ValueRef) -> Rows<'h> {
        let table = &TABLES[self.number];
        let find = match (table.rows, table.columns.get(column).map(|column| column.index)) {
            (Extent::Of(find), _) | (_, Some(Index::Object(find, _))) => Some(find),
            _ => None,
        };
        if let Some(find) = find {
            return self.argument.map_or_else(|| Box::new(std::iter::empty()) as Rows, |id| find(self.source, id));
        }
        let wanted = match (table.columns[column].read, value) {
            (Reader::Integer(_), _) => self.argument.map(Cell::Integer),
            (Reader::Text(_), ValueRef::Text(text)) => std::str::from_utf8(text).ok().map(Cell::Text),
            (Reader::Text(_), ValueRef::Integer(_) | ValueRef::Real(_)) | (Reader::Any(_), _) => {
                return table.all(self.source);
            }
            (Reader::Text(_), ValueRef::Null | ValueRef::Blob(_)) => None,
        };
        let rows = wanted.map(|wanted| self.groups(column).find(|row| self.cell(column, row).cmp(&wanted)));
        Box::new(rows.unwrap_or_default().iter().copied())
    }
}

/// The integer that `value` may be equal to.
pub fn as_integer(value: ValueRef) -> Option<i64> {
    match value {
        ValueRef::Integer(number) => Some(number),
        ValueRef::Real(number) => Some(number as i64),
        ValueRef::Text(text) => {
            let text = std::str::from_utf8(text).ok()?.trim();
            crate::words::parse_id(text)
                .map(|id| id as i64)
                .or_else(|| text.parse().ok())
                .or_else(|| text.parse::<f64>().ok().map(|number| number as i64))
        }
        ValueRef::Null | ValueRef::Blob(_) => None,
    }
}

// SAFETY: the struct is `repr(C)`, and starts with `sqlite3_vtab_cursor`.
unsafe impl VTabCursor for Cursor<'_> {
    fn filter(&mut self, plan: c_int, order: Option<&CStr>, values: &Filters<'_>) -> Result<()> {
        let value = values.iter().next();
        self.argument = value.and_then(as_integer);
        let start = || {
            let mut rows = match value {
                Some(value) => self.look_up(plan as usize, value),
                None => self.scan(order.map(CStr::to_bytes).unwrap_or_default()),
            };
            Ok((rows.next(), rows))
        };
        // An index may be made here.
        (self.row, self.rest) =
            crate::error::Error::catch_out_of_memory(start).map_err(|error| Error::ModuleError(error.to_string()))?;
        Ok(())
    }

    fn next(&mut self) -> Result<()> {
        self.row = self.rest.next();
        Ok(())
    }

    fn eof(&self) -> bool {
        self.row.is_none()
    }

    fn column(&self, context: &mut Context, column: c_int) -> Result<()> {
        match self.row.filter(|_| (column as usize) < TABLES[self.number].columns.len()) {
            Some(row) => context.set_result(ValueRef::from(self.cell(column as usize, row))),
            None => context.set_result(self.argument),
        }
    }

    fn rowid(&self) -> Result<i64> {
        Ok(self.row.unwrap_or_default().into())
    }
}
