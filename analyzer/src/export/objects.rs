//! Every object as a row of CSV.

use crate::analysis::Analysis;
use crate::graph::{Node, Reach};
use crate::heap::Heap;
use crate::summary::Filter;
use crate::words;
use rayon::prelude::*;
use std::io::{self, Write};

/// So many objects make one task, and the rows of so many tasks are in memory at once.
const TASK: usize = 1 << 13;
const TASKS_AT_ONCE: usize = 32;

/// Scripts unpack rows by position, so any other column is there only on request.
const COLUMNS: [&str; 5] = ["id", "type", "shallow", "retained", "dominator"];

/// Writes a row for each object that `filter` lets through. `dominator` is empty unless that is another object.
pub fn write(out: &mut dyn Write, heap: &Heap, filter: &Filter, with_certainty: bool) -> io::Result<()> {
    let analysis @ Analysis { nodes, tree, types, .. } = &heap.analysis;
    let cell =
        |name| filter.matches(name).then(|| line([&*words::inert(name)]).map(|line| line[..line.len() - 1].to_vec()));
    let cell_of_type = types.ids().map(|id| cell(types.name(id)).transpose()).collect::<io::Result<Vec<_>>>()?;
    let with_values = nodes.values.reach == Reach::Files;
    let optional =
        with_certainty.then_some("certainty").into_iter().chain(["key", "value"].into_iter().filter(|_| with_values));
    out.write_all(&line(COLUMNS.into_iter().chain(optional))?)?;
    // The threads below would wait for each other's first look at the values.
    with_values.then(|| nodes.values.encoded().count());
    let write_rows = |text: &mut Vec<u8>, first: usize| {
        let objects = first as Node..nodes.object_count().min(first + TASK) as Node;
        // The figures are loaded first, so that those loads overlap.
        let figures = |node| {
            let position = tree.position(node);
            (position, types.of(position), tree.retained(position), tree.node(tree.parent(position)))
        };
        let mut digits = itoa::Buffer::new();
        for (node, (position, type_id, retained, dominator)) in
            objects.clone().zip(Vec::from_iter(objects.map(figures)))
        {
            let Some(name) =
                type_id.and_then(|id| cell_of_type[id.index()].as_ref()).filter(|_| retained >= filter.min_size)
            else {
                continue;
            };
            text.extend_from_slice(digits.format(nodes.objects.ids.get(node)).as_bytes());
            text.push(b',');
            text.extend_from_slice(name);
            for number in [
                Some(nodes.size(node)),
                Some(retained),
                nodes.is_object(dominator).then(|| nodes.objects.ids.get(dominator)),
            ] {
                text.push(b',');
                text.extend_from_slice(number.map_or("", |number| digits.format(number)).as_bytes());
            }
            if with_certainty {
                text.push(b',');
                text.extend_from_slice(analysis.object_certainty(position).keyword().as_bytes());
            }
            if with_values {
                let [key, value] =
                    [analysis.key_of(position), analysis.preview(node)].map(|it| words::inert(&it.unwrap_or_default()));
                csv::WriterBuilder::new()
                    .buffer_capacity(256)
                    .from_writer(&mut *text)
                    .write_record(["", &key, &value])?;
            } else {
                text.push(b'\n');
            }
        }
        io::Result::Ok(())
    };
    let mut texts = vec![Vec::new(); TASKS_AT_ONCE];
    for first in (0..nodes.object_count()).step_by(TASK * TASKS_AT_ONCE) {
        texts.par_iter_mut().enumerate().try_for_each(|(task, text)| write_rows(text, first + task * TASK))?;
        texts.iter_mut().try_for_each(|text| out.write_all(text).map(|()| text.clear()))?;
    }
    Ok(())
}

/// One line of CSV.
fn line<'a>(cells: impl IntoIterator<Item = &'a str>) -> io::Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(cells)?;
    csv.into_inner().map_err(|error| error.into_error())
}
