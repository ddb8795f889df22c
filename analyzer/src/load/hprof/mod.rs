//! Java's `.hprof`, from HotSpot and Android.
//!
//! A `survey` reads the `records` once for the classes, the roots, and where the objects are (`lookup`). With the
//! `layout` that their addresses betray, a second pass turns the `objects` into the graph.

mod classes;
mod layout;
mod lookup;
mod objects;
mod records;
mod roots;
mod survey;

use crate::graph::Graph;
use crate::input::Input;
use crate::words;
use anyhow::{Result, ensure};
use heapstats_format::{Catalog, MAX_OBJECTS};

pub fn load(input: &Input) -> Result<Graph> {
    let file = records::File::read(input)?;
    let mut survey = survey::Survey::new(&file, input);
    let fault = survey.fault.take().or(file.fault.clone());
    ensure!(
        survey.objects > 0,
        "the HPROF file has no objects{}; take a dump with `jcmd PID GC.heap_dump FILE`",
        fault.map(|fault| format!(", because {fault}")).unwrap_or_default()
    );
    ensure!(survey.objects as u64 <= MAX_OBJECTS / 2, "it has more objects than heapstats can hold; dump earlier");
    let classes = classes::Classes::new(&file, &survey);
    let roots = roots::find(&file, &survey);
    let built = objects::build(&file, input, &mut survey, &classes)?;
    let mut info = super::collected_info("hprof", "Java", file.time_ms);
    if let Some(fault) = fault {
        let advice =
            if survey.roots.is_empty() { " Its roots were lost too, so only static fields hold anything." } else { "" };
        info.notes.push(format!("The dump is incomplete: {fault}. This is a report of what is there.{advice}"));
    }
    if built.dangling > 0 {
        info.notes.push(format!(
            "{} to objects that are not in the dump were left out.",
            words::plural(built.dangling, "dangling reference")
        ));
    }
    let catalog = Catalog { info, types: classes.types, labels: classes.labels, roots, ..Catalog::default() };
    Ok(Graph::new(catalog, built.objects, built.offsets, built.targets, built.labels))
}
