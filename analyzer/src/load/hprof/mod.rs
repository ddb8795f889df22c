//! Java's `.hprof`, from HotSpot and Android.
//!
//! A `first_pass` over the `records` collects the classes and the roots, and where each object is. The
//! JVM's `layout` and its `hidden` fields give the sizes of the `classes`. Their `loaders` decide which of them are `roots`,
//! beside the `threads`. A second pass then turns the `objects` into the graph, and notes their `waste` and which
//! of them wait for `finalizers`. Their `values` are read on request.

mod classes;
mod finalizers;
mod first_pass;
mod hidden;
mod layout;
mod loaders;
mod objects;
mod records;
mod roots;
mod threads;
mod values;
mod waste;

pub use values::values;

use crate::graph::{Edges, Graph};
use crate::input::Input;
use crate::notes;
use anyhow::{Result, bail, ensure};
use first_pass::FirstPass;
use heapstats_format::facts::{Language, Note, Roles, RootRole, TypeRole};
use heapstats_format::{Catalog, MAX_OBJECTS, Root, TypeId};
use records::{Damage, File};

/// The classes of `java.lang` whose objects each wrap one number.
const BOXES: [&str; 7] = ["Byte", "Character", "Double", "Float", "Integer", "Long", "Short"];

/// Reads the Java dump in `input`. Of a damaged one it reads as much as it can, and adds a note.
pub fn load(input: &Input) -> Result<Graph> {
    let file = File::read(input)?;
    let first_pass = FirstPass::new(&file, input);
    let damage = first_pass.damage.or(file.is_truncated.then_some(Damage { is_truncated: true, offset: 0 }));
    if first_pass.objects == 0 {
        let cause =
            damage.map(|damage| format!(", because {}", notes::file_damage(damage.is_truncated, damage.offset)));
        bail!(
            "the HPROF file has no objects{}; take a dump with `jcmd PID GC.heap_dump FILE`",
            cause.unwrap_or_default()
        );
    }
    ensure!(first_pass.objects as u64 <= MAX_OBJECTS / 2, "it has more objects than heapstats can hold; dump earlier");
    let classes = classes::Classes::new(&file, &first_pass);
    let mut facts = super::collected_facts(Language::Java, first_pass.objects);
    let mut roots = roots::find(&file, &first_pass, &classes, &mut facts);
    if let Some(Damage { is_truncated, offset }) = damage {
        facts.notes.push(Note::DamagedFile { is_truncated, offset, roots_lost: first_pass.roots.is_empty() });
    }
    let columns = objects::build(&file, input, first_pass, &classes)?;
    roots.extend(finalizers::root(&columns.unfinalized));
    facts.root_threads.resize(roots.len(), None);
    if columns.dangling > 0 {
        facts.notes.push(Note::DanglingReferences { references: columns.dangling });
    }
    if !classes.layout.is_known {
        facts.notes.push(Note::LayoutAssumed);
    }
    facts.authorship = classes.authorship;
    // The other threads are mostly a library's, and what they lead to is a matter of chance.
    let is_variable = |root: &Root| ["static", "local", "JNI local"].contains(&&*root.kind);
    let is_users = |root: &Root| root.name == "thread main" || is_variable(root) && classes::is_users(&root.name);
    facts.authorship.roots = (0..).zip(&roots).filter(|(_, root)| is_users(root)).map(|(index, _)| index).collect();
    let info = super::collected_info("hprof", "Java", file.time_ms);
    let catalog = Catalog { info, types: classes.types, labels: classes.labels, roots, ..Catalog::default() };
    let mut graph =
        Graph::new(catalog, facts, columns.objects, Edges::new(columns.offsets, columns.targets, columns.labels));
    columns.waste.record(&mut graph, &classes.layout);
    graph.nodes.facts.roles = roles(&graph.nodes.catalog);
    Ok(graph)
}

/// The roles of the roots and classes in the `catalog` of a Java dump.
pub fn roles(catalog: &Catalog) -> Roles {
    let mut roles = Roles::default();
    // The JVM keeps classes, and the handles of its thread groups, for its own reasons.
    let of_runtime = (0..).zip(&catalog.roots).filter(|(_, root)| ["class", "JNI global"].contains(&&*root.kind));
    roles.roots = of_runtime.map(|(index, _)| (index, RootRole::Runtime)).collect();
    let is_box = |name: &str| name.strip_prefix("java.lang.").is_some_and(|name| BOXES.contains(&name));
    let boxes = (0..).map(TypeId).zip(&catalog.types).filter(|(_, class)| is_box(&class.name));
    roles.types = boxes.map(|(id, _)| (id, TypeRole::BoxedNumber)).collect();
    roles.moves_objects = true;
    roles
}
