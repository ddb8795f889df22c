//! What Ruby's `ObjectSpace.dump_all` writes.
//!
//! `records` parses the file, and `objects` resolves its addresses. The `classes` give the types and most of the `roots`.
//! `edges` labels the references, and `sites` keeps the lines that allocated.

mod classes;
mod edges;
mod objects;
mod records;
mod roots;
mod sites;

use crate::graph::{self, Column, Graph, Ids, Interner};
use crate::input::Input;
use anyhow::Result;
use heapstats_format::Catalog;
use heapstats_format::facts::Language;

const DAMAGED: &str = "the Ruby dump is truncated or corrupt (close its file before you copy it, or take another)";

/// Reads the dump in `input`, which is in UTF-8.
pub fn load(input: &Input) -> Result<Graph> {
    let objects = objects::Objects::new(records::Records::read(input)?)?;
    let (records, classes) = (&objects.records, classes::Classes::new(&objects));
    let mut facts = super::collected_facts(Language::Ruby, records.addresses.len());
    let (edges, (roots, roles)) = rayon::join(
        || edges::all(&objects, &classes),
        || {
            sites::record(&objects, &mut facts);
            roots::find(&objects, &classes)
        },
    );
    facts.roles.roots = (0..).zip(roles).collect();
    // `GC.compact` does.
    facts.roles.moves_objects = true;

    let mut types = Interner::default();
    let by_form = Vec::from_iter(records.forms.iter().map(|form| types.insert_full(classes.type_of(form)).0 as u32));
    let mut columns = graph::Objects {
        ids: Ids::pack(0, &records.addresses),
        types: Column::of_each(&records.form_of, types.len(), |form| by_form[form as usize]),
        ..graph::Objects::default()
    };
    records.sizes.iter().for_each(|&size| columns.sizes.push(size));
    let (info, types) = (super::collected_info("ruby", "Ruby", 0), types.into_iter().collect());
    let catalog = Catalog { info, types, labels: edges::labels(), roots, ..Catalog::default() };
    Ok(Graph::new(catalog, facts, columns, edges))
}
