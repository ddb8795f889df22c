//! The tables. A row is a number, such as a position in the dominator tree, and a column is a function of it.

use super::source::Source;
use crate::analysis::holders::HolderKind;
use crate::analysis::paths::{Path, PathId};
use crate::analysis::tree::Position;
use crate::analysis::types::{TypeId, TypeTotals};
use crate::graph::Node;
use crate::summary::sites::{Sample, stacks::Place};
use crate::words;
use heapstats_format::Root;
use heapstats_format::facts::{Mapping, ResidentPart};
use heapstats_format::values::{Field, Value};
use rusqlite::types::ValueRef;

/// Some rows of a table.
pub type Rows<'h> = Box<dyn Iterator<Item = u32> + 'h>;
/// Finds the rows that have to do with the object of an id.
pub type Finder = for<'h> fn(Source<'h>, i64) -> Rows<'h>;

/// The value of a row in a column. Cells are ordered as in SQLite.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell<'h> {
    Null,
    Integer(i64),
    /// The bits of a floating-point number. No index has those.
    Real(u64),
    Text(&'h str),
    Blob(&'h [u8]),
}

impl<'h> From<Cell<'h>> for ValueRef<'h> {
    fn from(cell: Cell<'h>) -> Self {
        match cell {
            Cell::Null => Self::Null,
            Cell::Integer(number) => Self::Integer(number),
            Cell::Real(bits) => Self::Real(f64::from_bits(bits)),
            Cell::Blob(bytes) => Self::Blob(bytes),
            Cell::Text(text) => Self::Text(text.as_bytes()),
        }
    }
}

impl<'h> From<Option<Value<'h>>> for Cell<'h> {
    fn from(value: Option<Value<'h>>) -> Self {
        match value {
            None => Self::Null,
            // SQLite's integers are signed, and so are its hex literals.
            Some(Value::Integer(number)) => Self::Integer(number as i64),
            Some(Value::Float(number)) => Self::Real(number.to_bits()),
            Some(Value::Word(text) | Value::Text { start: text, .. }) => Self::Text(text),
            Some(Value::Bytes { start, .. }) => Self::Blob(start),
        }
    }
}

/// A table, or a function that returns one.
pub struct Table {
    pub name: &'static str,
    pub columns: &'static [Column],
    /// About how many rows it has, for SQLite's planner.
    pub size: fn(Source) -> usize,
    pub rows: Extent,
}

/// Which rows a [`Table`] has.
#[derive(Clone, Copy)]
pub enum Extent {
    /// Always these.
    All(for<'h> fn(Source<'h>) -> Rows<'h>),
    /// Those numbered below its size.
    Numbered,
    /// Those of the object that is its argument.
    Of(Finder),
}

/// A column of a [`Table`].
pub struct Column {
    pub name: &'static str,
    pub read: Reader,
    pub index: Index,
}

/// The type of a [`Column`], and how to read it. `None` is SQL's null.
#[derive(Clone, Copy)]
pub enum Reader {
    Integer(fn(Source, u32) -> Option<i64>),
    Text(for<'h> fn(Source<'h>, u32) -> Option<&'h str>),
    /// Each row has a type of its own.
    Any(for<'h> fn(Source<'h>, u32) -> Cell<'h>),
}

/// How the rows are found that have some value in a [`Column`].
#[derive(Clone, Copy)]
pub enum Index {
    /// By reading them all.
    None,
    /// By sorting them once into groups, of which there are few.
    Groups,
    /// Through the heap's own structure, because the value is an id. There are about so many rows for each.
    Object(Finder, u32),
}

impl Table {
    /// All the rows. A function has none without its argument.
    pub fn all<'h>(&self, source: Source<'h>) -> Rows<'h> {
        match self.rows {
            Extent::All(all) => all(source),
            Extent::Numbered => Box::new(0..(self.size)(source) as u32),
            Extent::Of(_) => Box::new(std::iter::empty()),
        }
    }

    /// The columns as `CREATE TABLE` takes them.
    pub fn declaration(&self) -> String {
        let declare = |column: &Column| match column.read {
            Reader::Integer(_) => format!("{} INTEGER", column.name),
            Reader::Text(_) => format!("{} TEXT", column.name),
            Reader::Any(_) => column.name.into(),
        };
        self.columns.iter().map(declare).collect::<Vec<_>>().join(", ")
    }

    /// The table's name and columns, for people.
    pub fn synopsis(&self) -> String {
        match self.rows {
            Extent::Of(_) => format!("{}(id): the columns of objects", self.name),
            _ => format!("{}: {}", self.name, Vec::from_iter(self.columns.iter().map(|it| it.name)).join(", ")),
        }
    }
}

impl Column {
    /// The value of `row`.
    pub fn cell<'h>(&self, source: Source<'h>, row: u32) -> Cell<'h> {
        match self.read {
            Reader::Integer(read) => read(source, row).map_or(Cell::Null, Cell::Integer),
            Reader::Text(read) => read(source, row).map_or(Cell::Null, Cell::Text),
            Reader::Any(read) => read(source, row),
        }
    }

    const fn indexed(self, index: Index) -> Self {
        Self { index, ..self }
    }
}

const fn integer(name: &'static str, read: fn(Source, u32) -> Option<i64>) -> Column {
    Column { name, read: Reader::Integer(read), index: Index::Groups }
}

const fn text(name: &'static str, read: for<'h> fn(Source<'h>, u32) -> Option<&'h str>) -> Column {
    Column { name, read: Reader::Text(read), index: Index::Groups }
}

fn number(value: u64) -> Option<i64> {
    Some(value as i64)
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// The one table that has values from the program's memory.
pub const VALUES_TABLE: &str = "fields";

/// Every table, in the order in which people are told of them.
pub static TABLES: [Table; 12] = [
    Table { name: "objects", columns: &OBJECTS, size: object_count, rows: Extent::All(all_objects) },
    Table { name: "refs", columns: &REFS, size: |from| from.heap.edges.count(), rows: Extent::Numbered },
    Table { name: VALUES_TABLE, columns: &FIELDS, size: |from| 4 * object_count(from), rows: Extent::All(all_fields) },
    Table {
        name: "types",
        columns: &TYPES,
        size: |from| from.analysis.types.ids().len(),
        rows: Extent::All(all_types),
    },
    Table { name: "roots", columns: &ROOTS, size: |from| from.analysis.nodes.roots().len(), rows: Extent::Numbered },
    Table { name: "paths", columns: &PATHS, size: |from| from.analysis.paths.iter().len(), rows: Extent::Numbered },
    Table {
        name: "mappings",
        columns: &MAPPINGS,
        size: |from| from.heap.facts().mappings.len(),
        rows: Extent::Numbered,
    },
    Table {
        name: "resident",
        columns: &RESIDENT,
        size: |from| from.heap.facts().resident.len(),
        rows: Extent::Numbered,
    },
    Table { name: "samples", columns: &SAMPLES, size: sample_count, rows: Extent::Numbered },
    Table { name: "frames", columns: &FRAMES, size: |from| from.frames().len(), rows: Extent::Numbered },
    Table { name: "dominated", columns: &OBJECTS, size: |_| 100, rows: Extent::Of(dominated) },
    Table { name: "dominators", columns: &OBJECTS, size: |_| 10, rows: Extent::Of(dominators) },
];

/// A row is a position in the dominator tree.
static OBJECTS: [Column; 9] = [
    integer("id", |from, row| from.id(Position(row))).indexed(Index::Object(with_id, 1)),
    text("type", |from, row| type_at(from, Position(row))),
    integer("shallow", |from, row| number(from.analysis.tree.shallow(Position(row)))),
    integer("retained", |from, row| number(from.analysis.tree.retained(Position(row)))).indexed(Index::None),
    integer("dominator", |from, row| from.id(from.analysis.tree.parent(Position(row))))
        .indexed(Index::Object(children, 4)),
    text("holder", |from, row| Some(&from.analysis.holders[from.analysis.holders.of(Position(row))].name)),
    text("path", |from, row| Some(from.path(Position(row)))),
    text("certainty", |from, row| Some(from.analysis.object_certainty(Position(row)).keyword())),
    integer("spare", |from, row| {
        let (nodes, node) = (&from.analysis.nodes, from.analysis.tree.node(Position(row)));
        let found = nodes.objects.fills.binary_search_by_key(&node, |fill| fill.node).ok()?;
        number(nodes.spare_bytes(nodes.objects.fills[found]))
    }),
];

fn object_count(from: Source) -> usize {
    from.analysis.nodes.object_count()
}

fn type_at(from: Source<'_>, position: Position) -> Option<&str> {
    from.analysis.types.of(position).map(|id| from.analysis.types.name(id))
}

/// The rows of those `positions` that are objects.
fn object_rows<'h>(from: Source<'h>, positions: impl Iterator<Item = Position> + 'h) -> Rows<'h> {
    Box::new(positions.filter(move |&position| from.analysis.is_object(position)).map(|position| position.0))
}

fn all_objects(from: Source) -> Rows {
    object_rows(from, from.analysis.tree.subtree(Position::TOP))
}

fn with_id(from: Source, id: i64) -> Rows {
    object_rows(from, from.objects(id))
}

fn children(from: Source, id: i64) -> Rows {
    object_rows(from, from.objects(id).flat_map(move |object| from.analysis.tree.children(object)))
}

fn dominated(from: Source, id: i64) -> Rows {
    object_rows(from, from.objects(id).flat_map(move |object| from.analysis.tree.subtree(object).skip(1)))
}

fn dominators(from: Source, id: i64) -> Rows {
    object_rows(from, from.objects(id).flat_map(move |object| from.analysis.tree.ancestry(object).skip(1)))
}

/// A row is an edge.
static REFS: [Column; 8] = [
    integer("source", |from, row| from.id(source_of(from, row))).indexed(Index::Object(references, 4)),
    text("source_type", |from, row| type_at(from, source_of(from, row))),
    text("root", |from, row| {
        let index = from.analysis.nodes.root_index(from.heap.edges.source(row as usize))?;
        Some(&root(from, index as u32).name)
    }),
    text("field", |from, row| unless_empty(&from.heap.edges.label(&from.analysis.nodes, row as usize).name)),
    integer("target", |from, row| from.id(target_of(from, row))).indexed(Index::Object(retainers, 5)),
    text("target_type", |from, row| type_at(from, target_of(from, row))),
    text("strength", |from, row| {
        Some(words::strength(from.heap.edges.label(&from.analysis.nodes, row as usize).strength))
    }),
    integer("holds", |from, row| Some(from.heap.edges.holds(row as usize).into())),
];

fn source_of(from: Source, edge: u32) -> Position {
    from.analysis.tree.position(from.heap.edges.source(edge as usize))
}

fn target_of(from: Source, edge: u32) -> Position {
    from.analysis.tree.position(from.heap.edges.target(edge as usize))
}

fn references(from: Source, id: i64) -> Rows {
    Box::new(
        from.heap.id_index().find(id as u64).flat_map(move |node| from.heap.edges.of(node)).map(|edge| edge as u32),
    )
}

fn retainers(from: Source, id: i64) -> Rows {
    let edges = from.heap.id_index().find(id as u64).flat_map(move |node| from.heap.retainers().of(node));
    Box::new(edges.map(|edge| edge as u32))
}

/// A row is the number of a field among all that the dump's values have.
static FIELDS: [Column; 6] = [
    integer("id", |from, row| from.id(owner_of(from, row))).indexed(Index::Object(fields_of, 4)),
    text("type", |from, row| type_at(from, owner_of(from, row))),
    text("field", |from, row| unless_empty(field(from, row).name)),
    integer("entry", |from, row| field(from, row).entry.map(i64::from)).indexed(Index::None),
    Column {
        name: "value",
        read: Reader::Any(|from, row| from.analysis.nodes.values.in_field(&field(from, row)).into()),
        index: Index::None,
    },
    integer("target", |from, row| from.id(from.analysis.tree.position(field(from, row).target?.0)))
        .indexed(Index::None),
];

fn field(from: Source<'_>, row: u32) -> Field<'_> {
    from.analysis.nodes.values.numbered(row).1
}

fn owner_of(from: Source, row: u32) -> Position {
    from.analysis.tree.position(from.analysis.nodes.values.numbered(row).0)
}

fn all_fields(from: Source) -> Rows {
    Box::new(from.analysis.nodes.values.all_numbers())
}

fn fields_of(from: Source, id: i64) -> Rows {
    Box::new(from.heap.id_index().find(id as u64).flat_map(move |node| from.analysis.nodes.values.numbers_of(node)))
}

/// A row is a [`TypeId`].
static TYPES: [Column; 5] = [
    text("name", |from, row| Some(from.analysis.types.name(TypeId(row)))),
    integer("count", |from, row| number(totals(from, row).count)),
    integer("shallow", |from, row| number(totals(from, row).shallow)),
    integer("retained", |from, row| number(totals(from, row).retained)),
    text("certainty", |from, row| Some(from.analysis.type_certainty(TypeId(row)).keyword())),
];

fn all_types(from: Source) -> Rows {
    Box::new(from.analysis.largest_types().into_iter().map(|id| id.0))
}

fn totals(from: Source, row: u32) -> TypeTotals {
    from.analysis.totals(TypeId(row))
}

/// A row is a position in the catalog's roots.
static ROOTS: [Column; 7] = [
    text("name", |from, row| Some(&root(from, row).name)),
    text("kind", |from, row| Some(&root(from, row).kind)),
    text("type", |from, row| unless_empty(&root(from, row).type_name)),
    text("location", |from, row| unless_empty(&root(from, row).location)),
    text("thread", |from, row| Some(&from.heap.facts().thread_of_root(row as usize)?.name)),
    integer("retained", |from, row| number(root_sizes(from, row).0)),
    integer("reachable", |from, row| number(root_sizes(from, row).1?)),
];

fn root(from: Source<'_>, row: u32) -> &Root {
    &from.analysis.nodes.catalog.roots[row as usize]
}

/// The retained bytes of a root as reports give them, and its reachable bytes if they were traced.
fn root_sizes(Source { analysis, .. }: Source, row: u32) -> (u64, Option<u64>) {
    let position = analysis.tree.position(analysis.nodes.roots().start + row as Node);
    match analysis.holders.of_root(position).map(|id| &analysis.holders[id]) {
        Some(holder) => {
            (holder.bytes, if let HolderKind::Root { reachable, .. } = holder.kind { reachable } else { None })
        }
        None => (0, Some(0)),
    }
}

/// A row is a [`PathId`].
static PATHS: [Column; 10] = [
    text("path", |from, row| Some(from.path_of(PathId(row)))),
    text("parent", |from, row| Some(from.path_of(path(from, row).parent?))),
    text("type", |from, row| Some(from.analysis.types.name(path(from, row).type_id?))),
    integer("count", |from, row| number(path(from, row).parent.map_or(0, |_| path(from, row).own.count))),
    integer("shallow", |from, row| number(path(from, row).own.bytes)),
    integer("total", |from, row| number(path(from, row).bytes)),
    integer("spare", |from, row| number(path(from, row).own.spare)),
    integer("duplicates", |from, row| number(from.analysis.measures.copies.get(PathId(row)).bytes)),
    integer("untouched", |from, row| number(path(from, row).own.untouched)),
    integer("pinned", |from, row| {
        number(from.analysis.measures.pins.iter().map(|(_, pins)| pins.get(PathId(row)).bytes).sum())
    }),
];

fn path(from: Source<'_>, row: u32) -> &Path {
    &from.analysis.paths[PathId(row)]
}

static MAPPINGS: [Column; 5] = [
    integer("start", |from, row| number(mapping(from, row).addresses.start)),
    integer("size", |from, row| {
        let addresses = &mapping(from, row).addresses;
        number(addresses.end.saturating_sub(addresses.start))
    }),
    text("kind", |from, row| Some(mapping(from, row).usage.keyword())),
    text("name", |from, row| unless_empty(&mapping(from, row).name)),
    integer("anonymous", |from, row| number(mapping(from, row).resident)),
];

fn mapping(from: Source<'_>, row: u32) -> &Mapping {
    &from.heap.facts().mappings[row as usize]
}

static RESIDENT: [Column; 7] = [
    text("kind", |from, row| Some(part(from, row).kind.keyword())),
    text("name", |from, row| unless_empty(&part(from, row).name)),
    text("detail", |from, row| unless_empty(&part(from, row).detail)),
    integer("count", |from, row| number(part(from, row).count)),
    integer("bytes", |from, row| number(part(from, row).resident)),
    integer("proportional", |from, row| number(part(from, row).proportional)),
    integer("swapped", |from, row| number(part(from, row).swapped)),
];

fn part(from: Source<'_>, row: u32) -> &ResidentPart {
    &from.heap.facts().resident[row as usize]
}

static SAMPLES: [Column; 6] = [
    integer("id", |from, row| from.id(sample(from, row).position)),
    integer("bytes", |from, row| number(sample(from, row).bytes)),
    text("site", |from, row| Some(&site(from, row)?.name)),
    text("file", |from, row| unless_empty(&site(from, row)?.file)),
    integer("line", |from, row| Some(site(from, row)?.line.into()).filter(|&line| line > 0)),
    integer("stack", |from, row| Some(from.heap.facts().sampling.samples[row as usize].stack.into())),
];

static FRAMES: [Column; 7] = [
    integer("stack", |from, row| Some(from.frames()[row as usize].stack.into())),
    integer("depth", |from, row| Some(from.frames()[row as usize].depth.into())),
    text("function", |from, row| Some(&frame(from, row).name)),
    text("file", |from, row| unless_empty(&frame(from, row).file)),
    integer("line", |from, row| Some(frame(from, row).line.into()).filter(|&line| line > 0)),
    text("module", |from, row| unless_empty(&frame(from, row).module)),
    integer("bytes", |from, row| number(from.frames()[row as usize].bytes)),
];

fn frame(from: Source<'_>, row: u32) -> &Place {
    &from.frames()[row as usize].place
}

fn sample_count(from: Source) -> usize {
    from.heap.facts().sampling.samples.len()
}

fn sample(from: Source<'_>, row: u32) -> &Sample {
    &from.samples().0[row as usize]
}

fn site(from: Source<'_>, row: u32) -> Option<&Place> {
    sample(from, row).stack.site.as_deref()
}
