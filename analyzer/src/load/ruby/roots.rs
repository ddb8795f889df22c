//! Constants, globals, threads, and the interpreter's own roots.
//!
//! The file names no variable. So a root is all the variables of one class, or those of them whose values one line has made.

use super::classes::Classes;
use super::edges::Link;
use super::objects::Objects;
use crate::graph::{Node, OrderedMap};
use crate::words;
use heapstats_format::facts::RootRole;
use heapstats_format::{Edge, LabelId, ObjectId, Root};

/// The roots while they are collected. References of one name make one root.
struct Roots<'a> {
    objects: &'a Objects<'a>,
    by_name: OrderedMap<String, (Root, RootRole)>,
}

impl Roots<'_> {
    fn add(&mut self, name: String, kind: &str, role: RootRole, target: Node, link: Link) -> &mut Root {
        let new = |name: &String| (Root { name: name.clone(), kind: kind.into(), ..Root::default() }, role);
        let (root, _) = self.by_name.entry(name).or_insert_with_key(new);
        root.edges.push(Edge { target: ObjectId(target), label: LabelId(link as u32) });
        root
    }

    fn add_own(&mut self, name: &str, target: Node, link: Link) {
        self.add(format!("({name})"), Root::ENGINE, RootRole::Runtime, target, link);
    }

    /// Adds a variable of `scope` that leads to `target`.
    fn add_variable(&mut self, scope: &str, kind: &str, target: Node) {
        let place = self.objects.place(target).map(|place| format!("{}:{}", place.file.text(), place.line));
        let name = place.as_ref().map_or(scope.into(), |place| format!("{scope} ({})", words::without_folder(place)));
        self.add(name, kind, RootRole::Scope, target, Link::Unnamed).location = place.unwrap_or_default();
    }
}

/// The values of the constants and the variables of `class`, other than the classes that are roots themselves.
fn values<'a>(objects: &'a Objects, classes: &'a Classes, class: Node) -> impl Iterator<Item = Node> {
    // Ruby 4 has its instance variables in an object of their own.
    let parts = objects.targets(class).filter(|&part| *objects.form(part).detail.0 == *b"fields");
    parts.chain([class]).flat_map(|part| objects.targets(part)).filter(|target| {
        let form = objects.form(*target);
        form.class != 0 && !form.is_interned && !form.is(&["ICLASS"]) && !classes.current.contains_key(target)
    })
}

/// The threads that are alive. Since Ruby 3 those are listed in their ractor.
pub fn threads(objects: &Objects) -> impl Iterator<Item = Node> {
    let is = |node, detail: &str| *objects.form(node).detail.0 == *detail.as_bytes();
    let of_vm =
        objects.records.roots.iter().filter(|(group, _)| *group.0 == *b"vm").flat_map(|(_, addresses)| addresses);
    let with_listed = move |node| objects.targets(node).take_while(move |_| is(node, "ractor")).chain([node]);
    of_vm
        .filter_map(|&address| objects.index.find(address))
        .flat_map(with_listed)
        .filter(move |&node| is(node, "VM/thread"))
}

/// The roots of the dump, each with its role.
pub fn find(objects: &Objects, classes: &Classes) -> (Vec<Root>, Vec<RootRole>) {
    let mut roots = Roots { objects, by_name: OrderedMap::default() };
    for (&class, name) in &classes.current {
        roots.add_own("classes", class, Link::Unnamed);
        let scope = if name == "Object" { "top-level constants" } else { name };
        for target in values(objects, classes, class) {
            roots.add_variable(scope, "constant", target);
        }
    }
    for (group, addresses) in &objects.records.roots {
        for target in addresses.iter().filter_map(|&address| objects.index.find(address)) {
            match &*group.0 {
                b"machine_context" => roots.add_own("machine stack", target, Link::Stray),
                // The interpreter's own globals lead to the same few structures.
                b"global_tbl" if objects.form(target).detail.0.is_empty() => {
                    roots.add_variable("global variables", "global", target)
                }
                _ => roots.add_own(&group.text(), target, Link::Unnamed),
            }
        }
    }
    threads(objects).for_each(|thread| roots.add_variable("threads", "thread", thread));
    for shape in objects.nodes().filter(|&node| objects.form(node).is(&["SHAPE"])) {
        roots.add_own("shapes", shape, Link::Unnamed);
    }
    roots.by_name.into_values().unzip()
}
