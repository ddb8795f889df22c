//! The functions for what plain SQL gets wrong or finds slow.

use super::virtual_table::as_integer;
use super::{Cancellation, Database};
use crate::analysis::tree::Position;
use crate::graph::{BitSet, Node};
use crate::heap::Heap;
use crate::words;
use regex::Regex;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Error, Result};

/// The functions, for people.
pub const SYNOPSIS: &str = "functions: retained_size(id), freed_size(id), path(id), value_of(id), key_of(id), format_bytes(n), text REGEXP pattern";
/// A set that has so many members is first rid of those that are in it twice.
const FIRST_COMPACTION: usize = 1 << 16;

/// Gives `connection` the functions about `database`.
pub fn register(connection: &Connection, database: &Database, cancellation: &Cancellation) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    let size_of_set = |size| SizeOfSet { database: database.clone(), cancellation: cancellation.clone(), size };
    connection.create_aggregate_function("retained_size", 1, flags, size_of_set(retained_size))?;
    connection.create_aggregate_function("freed_size", 1, flags, size_of_set(freed_size))?;
    let of_object = |name, needs_values: bool, text: fn(&Database, Position) -> Option<String>| {
        let database = database.clone();
        connection.create_scalar_function(name, 1, flags, move |call| {
            needs_values.then(|| database.check_values()).transpose().map_err(failure)?;
            Ok(object(&database, call)?.and_then(|object| text(&database, object)))
        })
    };
    of_object("path", false, |database, object| Some(database.source().path(object).into()))?;
    of_object("value_of", true, |Database { heap, .. }, object| {
        heap.analysis.preview(heap.analysis.tree.node(object))
    })?;
    of_object("key_of", true, |database, object| database.heap().analysis.key_of(object))?;
    connection.create_scalar_function("format_bytes", 1, flags, |call| {
        let format = |size: i64| if size < 0 { words::signed_bytes(size) } else { words::bytes(size as u64) };
        Ok(as_integer(call.get_raw(0)).map(format))
    })?;
    connection.create_scalar_function("regexp", 2, flags, |call| {
        let (ValueRef::Text(_), ValueRef::Text(text)) = (call.get_raw(0), call.get_raw(1)) else { return Ok(None) };
        let compile = |pattern: ValueRef| {
            let regex = Regex::new(&String::from_utf8_lossy(pattern.as_bytes().unwrap_or_default()));
            // The lines before the last only draw the pattern.
            regex.map_err(|error| format!("REGEXP: {}", error.to_string().lines().last().unwrap_or_default()))
        };
        Ok(Some(call.get_or_create_aux(0, compile)?.is_match(&String::from_utf8_lossy(text))))
    })
}

fn failure(message: String) -> Error {
    Error::UserFunctionError(message.into())
}

/// The object whose id is the argument of `call`, unless that is null.
fn object(database: &Database, call: &Context) -> Result<Option<Position>> {
    let id = match call.get_raw(0) {
        ValueRef::Null => return Ok(None),
        value => as_integer(value).ok_or_else(|| failure("an id is a number, such as 0x1f40 or 8000".into()))?,
    };
    let unknown = || failure(format!("no object has the id {}", words::object_id(database.heap().info(), id as u64)));
    database.source().object(id).map(Some).ok_or_else(unknown)
}

/// An aggregate that collects objects, and then measures them together.
struct SizeOfSet {
    database: Database,
    cancellation: Cancellation,
    /// Gets the objects in the order of the dominator tree.
    size: fn(&Heap, &[Position]) -> u64,
}

impl Aggregate<Vec<Position>, i64> for SizeOfSet {
    fn init(&self, _: &mut Context<'_>) -> Result<Vec<Position>> {
        Ok(Vec::new())
    }

    fn step(&self, call: &mut Context<'_>, set: &mut Vec<Position>) -> Result<()> {
        // A join may name the same objects without end.
        if set.len() == set.capacity() && set.len() >= FIRST_COMPACTION {
            set.sort_unstable();
            set.dedup();
            set.reserve(set.len());
        }
        set.extend(object(&self.database, call)?);
        Ok(())
    }

    fn finalize(&self, _: &mut Context<'_>, set: Option<Vec<Position>>) -> Result<i64> {
        // Each call may search the whole heap, and SQLite counts it as one step.
        if self.cancellation.is_cancelled() {
            return Err(failure("cancelled".into()));
        }
        let mut set = set.unwrap_or_default();
        set.sort_unstable();
        let size = crate::error::Error::catch_out_of_memory(|| Ok((self.size)(self.database.heap(), &set)));
        size.map(|size| size as i64).map_err(|error| failure(error.to_string()))
    }
}

/// The bytes that any one of the objects in `set` retains, each counted once.
fn retained_size(heap: &Heap, set: &[Position]) -> u64 {
    let (tree, mut bytes, mut counted_until) = (&heap.analysis.tree, 0, Position::TOP);
    for &object in set {
        if object >= counted_until {
            bytes += tree.retained(object);
            counted_until = tree.end(object);
        }
    }
    bytes
}

/// The bytes that would be freed if all of `set` went away. That includes what several of them hold together.
fn freed_size(heap: &Heap, set: &[Position]) -> u64 {
    let (nodes, tree, edges) = (&heap.analysis.nodes, &heap.analysis.tree, &heap.edges);
    if set.len() <= 1 {
        return retained_size(heap, set);
    }
    let mut members = BitSet::new(nodes.count());
    set.iter().for_each(|&object| _ = members.insert(tree.node(object)));
    // What is unreachable already stays, unless one of the set dominates it.
    let starts = nodes.roots().chain(tree.children(tree.unreachable()).map(|entry| tree.node(entry)));
    let mut seen = members.clone();
    edges.mark_reachable(&mut seen, starts.filter(|&node| !members.contains(node)), |edge| edges.holds(edge));
    let freed = (0..nodes.object_count() as Node).filter(|&node| members.contains(node) || !seen.contains(node));
    freed.map(|node| nodes.size(node)).sum()
}
