//! Every object as a row of CSV.

use crate::heap::{Dominator, Heap};
use crate::summary::Filter;
use crate::words;
use std::io::{self, Write};

/// Scripts unpack rows by position, so any other column is there only on request.
const COLUMNS: [&str; 5] = ["id", "type", "shallow", "retained", "dominator"];

/// Writes a row for each object that `filter` lets through. `dominator` is empty unless that is another object.
pub fn write(out: &mut dyn Write, heap: &Heap, filter: &Filter, with_certainty: bool) -> io::Result<()> {
    let types = &heap.analysis.types;
    let cell_of_type: Vec<_> =
        types.ids().map(|id| types.name(id)).map(|name| filter.matches(name).then(|| words::inert(name))).collect();
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(COLUMNS.into_iter().chain(with_certainty.then_some("certainty")))?;
    for object in heap.objects() {
        let retained = object.retained_bytes();
        let Some(name) =
            cell_of_type[object.object_type().id().index()].as_ref().filter(|_| retained >= filter.min_size)
        else {
            continue;
        };
        let dominator = match object.dominator() {
            Dominator::Object(dominator) => Some(dominator.address()),
            Dominator::Holder(_) => None,
        };
        let row = (object.address(), name, object.shallow_bytes(), retained, dominator);
        if with_certainty { csv.serialize((row, object.certainty().keyword()))? } else { csv.serialize(row)? }
    }
    csv.flush()
}
