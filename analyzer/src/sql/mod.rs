//! A heap as tables, which SQLite queries where they lie.
//!
//! `tables` defines them over a `source`, whose indexes are `groups`. `virtual_table` shows them to SQLite, beside the
//! `functions`. `results` writes what a query finds, and `file` copies the tables into a database of their own.

mod file;
mod functions;
mod groups;
mod results;
mod source;
mod tables;
mod virtual_table;

pub use file::write_file;
pub use results::{QueryFormat, Results};

use crate::advice;
use crate::error::{Error, ErrorKind, Result};
use crate::heap::Heap;
use crate::words;
use regex::{Captures, Regex};
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, ErrorCode};
use source::{Cache, Source};
use std::borrow::Cow;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use tables::TABLES;

/// SQLite looks for a reason to stop after so many of its instructions.
const STEPS_BETWEEN_CHECKS: i32 = 1000;
/// The most bytes in one value or row.
const MAX_VALUE_BYTES: i32 = 4 << 20;
/// SQLite may use so much memory for a query, and so much more for each object and each reference.
const BASE_MEMORY: u64 = 1 << 30;
const MEMORY_PER_ROW: u64 = 128;
const READ_ONLY: &str = "a query can only read the heap; to change its tables, use `heapstats export --format sqlite`";

/// A [`Heap`] as read-only SQL tables. It copies nothing, and indexes a column when a query first needs that.
///
/// ```
/// use heapstats_analyzer::{Database, Heap, QueryFormat};
///
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/golden"))?;
/// let database = Database::new(Heap::open("version-1.heap")?);
/// let sql = "SELECT type, count(*), retained_size(id) FROM objects GROUP BY type";
/// database.query(sql, QueryFormat::Csv, &mut std::io::stdout())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Database {
    heap: Arc<Heap>,
    cache: Arc<Cache>,
}

/// Ends a query from another thread. Its clones stand for the same query.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

/// Cancels a query when nobody waits for it any more.
struct CancelOnDrop(Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Cancellation {
    /// A value that cancels the query when it is dropped.
    pub fn on_drop(&self) -> impl Send + use<> {
        CancelOnDrop(self.clone())
    }

    /// Asks the query to end.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether the query has been asked to end.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Database {
    /// The tables of `heap`.
    pub fn new(heap: Heap) -> Self {
        Self { heap: Arc::new(heap), cache: Arc::new(Cache::new(TABLES.iter().map(|table| table.columns.len()))) }
    }

    /// The heap that the tables show.
    pub fn heap(&self) -> &Heap {
        &self.heap
    }

    /// The tables with their columns, and then the functions, each on a line.
    pub fn schema() -> Vec<String> {
        TABLES.iter().map(|table| table.synopsis()).chain([functions::SYNOPSIS.into()]).collect()
    }

    /// Runs one statement of SQLite's dialect, and writes its rows to `out` as they come.
    ///
    /// The error is [`ErrorKind::InvalidRequest`] if the statement is wrong, or would write or open anything.
    pub fn query(&self, sql: &str, format: QueryFormat, out: &mut dyn Write) -> Result<()> {
        self.query_until(sql, format, out, &Cancellation::default())
    }

    /// Like [`Self::query`], but it fails soon after the `cancellation` is asked to.
    pub fn query_until(
        &self,
        sql: &str,
        format: QueryFormat,
        out: &mut dyn Write,
        cancellation: &Cancellation,
    ) -> Result<()> {
        self.run(sql, cancellation, |results| results.write(format, out))
    }

    /// Runs the statement `sql` for as long as `read` takes rows from it.
    pub(crate) fn run<T>(
        &self,
        sql: &str,
        cancellation: &Cancellation,
        read: impl FnOnce(Results) -> Result<T>,
    ) -> Result<T> {
        let explain = |error| self.explain(error, cancellation);
        let connection = self.connect(cancellation).map_err(explain)?;
        let mut statement = connection.prepare(&self.with_plain_ids(sql)).map_err(explain)?;
        if !statement.readonly() {
            return Err(Error::new(ErrorKind::InvalidRequest, READ_ONLY));
        }
        let columns = statement.column_names().map(String::from).collect();
        read(Results::new(self.heap(), columns, statement.query([]).map_err(explain)?, &explain))
    }

    /// `sql` with a number for each id that is written as in a report: `@8000`, or an object's in quotes, as `'0x1f40'`.
    fn with_plain_ids<'s>(&self, sql: &'s str) -> Cow<'s, str> {
        // Strings, names in quotes and comments are matched whole, so that nothing inside them is.
        static TOKEN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(?s)'(?:[^']|'')*'|"[^"]*"|--[^\n]*|/\*.*?\*/|@[0-9]+"#).unwrap());
        if !sql.contains('@') && !sql.contains("'0x") && !sql.contains("\"0x") {
            return sql.into();
        }
        TOKEN.replace_all(sql, |found: &Captures| {
            let (token, text) = (&found[0], found[0].trim_matches(['\'', '"']));
            let id = words::parse_id(text).filter(|_| text.starts_with('@') || text.starts_with("0x"));
            let id = id.filter(|&id| token == text || self.heap.id_index().find(id).next().is_some());
            id.map_or(token.into(), |id| format!("{id:#x}"))
        })
    }

    /// Fails, with what to do about it, unless the dump has values.
    fn check_values(&self) -> std::result::Result<(), String> {
        let complaint =
            || format!("the dump has no values; {}", advice::on_values(self.heap.info(), self.heap.facts()));
        self.heap.has_values().then_some(()).ok_or_else(complaint)
    }

    fn source(&self) -> Source<'_> {
        Source::new(&self.heap, &self.cache)
    }

    /// The bytes that SQLite may allocate for one query.
    fn memory_limit(&self) -> u64 {
        BASE_MEMORY + MEMORY_PER_ROW * (self.heap.edges.node_count() + self.heap.edges.count()) as u64
    }

    /// A connection that has the tables and the functions, and can reach no file.
    fn connect(&self, cancellation: &Cancellation) -> rusqlite::Result<Connection> {
        let mut connection = Connection::open_in_memory()?;
        connection.execute_batch("PRAGMA temp_store = MEMORY; PRAGMA query_only = ON")?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        virtual_table::register(&connection, self)?;
        functions::register(&connection, self, cancellation)?;
        connection.authorizer(Some(authorize))?;
        // SQLite's own limit on memory would hold for the whole process.
        let (cancellation, limit) = (cancellation.clone(), virtual_table::memory_used() + self.memory_limit());
        let must_stop = move || cancellation.is_cancelled() || virtual_table::memory_used() > limit;
        connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(must_stop))?;
        Ok(connection)
    }

    fn explain(&self, error: rusqlite::Error, cancellation: &Cancellation) -> Error {
        let code = match &error {
            rusqlite::Error::SqliteFailure(error, _) | rusqlite::Error::SqlInputError { error, .. } => Some(error.code),
            _ => None,
        };
        let message = match (code, error) {
            _ if cancellation.is_cancelled() => "the query was cancelled".into(),
            (Some(ErrorCode::OperationInterrupted | ErrorCode::OutOfMemory), _) => {
                let limit = words::bytes(self.memory_limit());
                let advice = "sort fewer rows or columns, and give a recursive query an end";
                let message = format!("the query ran out of memory, of which it may use {limit}; {advice}");
                return Error::new(ErrorKind::OutOfMemory, message);
            }
            (Some(ErrorCode::AuthorizationForStatementDenied), _) => READ_ONLY.into(),
            (_, rusqlite::Error::Empty) => "the query is empty; try SELECT * FROM types".into(),
            (_, rusqlite::Error::MultipleStatement) => "a query is one statement; run the others separately".into(),
            (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
            (_, other) => other.to_string(),
        };
        Error::new(ErrorKind::InvalidRequest, message)
    }
}

/// Lets a statement do nothing but read.
fn authorize(context: AuthContext) -> Authorization {
    match context.action {
        AuthAction::Select | AuthAction::Read { .. } | AuthAction::Function { .. } | AuthAction::Recursive => {
            Authorization::Allow
        }
        // SQLite asks for this when it first meets a virtual table, and writes nothing.
        AuthAction::Update { table_name: "sqlite_master", .. } => Authorization::Allow,
        _ => Authorization::Deny,
    }
}
