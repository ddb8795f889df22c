//! Runs the page's SQL on threads of its own, so that the server goes on answering.

use super::queries::shown;
use crate::error::{Error, Result};
use crate::sql::{Cancellation, Database, Results};
use serde_json::{Value, json};

/// The page gets only so many first rows of a query.
const MAX_ROWS: usize = 1000;
/// JavaScript's numbers are exact up to this one.
const MAX_EXACT: u64 = 1 << 53;

/// The rows of the query `sql`. The server drops this future when the page hangs up, which ends the query.
pub async fn answer(database: Database, sql: String) -> Result<Value> {
    let cancellation = Cancellation::default();
    let _guard = cancellation.on_drop();
    // The server's thread may be the only one of rayon's global pool, and it takes no work.
    let threads = rayon::current_num_threads();
    let pool = move || rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(Error::output);
    let run = move || pool()?.install(|| database.run(&sql, &cancellation, first_rows));
    tokio::task::spawn_blocking(run).await.map_err(Error::output)?
}

fn first_rows(mut results: Results) -> Result<Value> {
    let (mut rows, mut has_more) = (Vec::new(), false);
    while let Some(row) = results.next_row()? {
        if rows.len() == MAX_ROWS {
            has_more = true;
            break;
        }
        let cell = |(column, value): (usize, Value)| match (results.as_id(column, &value), value) {
            (Some(id), _) => json!({"id": id}),
            (_, Value::String(text)) => shown(&text).into(),
            (_, value) if value.as_i64().is_some_and(|number| number.unsigned_abs() > MAX_EXACT) => {
                value.to_string().into()
            }
            (_, value) => value,
        };
        rows.push(row.into_iter().enumerate().map(cell).collect::<Value>());
    }
    Ok(
        json!({"columns": results.columns().iter().map(|name| shown(name)).collect::<Value>(), "rows": rows, "more": has_more}),
    )
}
