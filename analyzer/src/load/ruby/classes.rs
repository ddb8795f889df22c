//! The names of the objects' types, and which classes the program can still name.

use super::objects::Objects;
use super::records::{Class, Form};
use crate::graph::{Node, OrderedMap};
use heapstats_format::Type;
use rustc_hash::FxHashMap;

/// The classes whose objects have nothing to do with each other.
const GENERIC: [&str; 6] = ["Array", "Hash", "Object", "Proc", "Set", "String"];
/// The most ancestors that are searched for a name.
const MOST_ANCESTORS: usize = 256;

/// The classes and modules of a dump.
pub struct Classes<'a> {
    by_address: FxHashMap<u64, &'a Class<'a>>,
    /// Those that the constant of their name still leads to. One that was removed or reloaded keeps its name.
    pub current: OrderedMap<Node, String>,
}

impl<'a> Classes<'a> {
    /// Indexes the classes among `objects`.
    pub fn new(objects: &'a Objects) -> Self {
        let all = &objects.records.classes;
        let is_named = |class: &&Class| !class.name.0.is_empty() && !class.is_singleton;
        let named =
            all.iter().filter(is_named).filter_map(|it| Some((objects.index.find(it.address)?, it.name.text())));
        let named: OrderedMap<Node, _> = named.collect();
        let top = named.iter().filter(|(_, name)| *name == "Object");
        let mut current: OrderedMap<Node, String> = top.map(|(&node, name)| (node, name.to_string())).collect();
        let mut next = 0;
        while let Some((&scope, scope_name)) = current.get_index(next) {
            let is_inside = |name: &str| name.rsplit_once("::").map_or("Object", |(outer, _)| outer) == scope_name;
            let inner = objects.targets(scope).filter_map(|node| Some((node, named.get(&node)?.to_string())));
            let inner = Vec::from_iter(inner.filter(|(_, name)| is_inside(name)));
            current.extend(inner);
            next += 1;
        }
        Self { by_address: all.iter().map(|class| (class.address, class)).collect(), current }
    }

    /// The type of the objects that have this `form`. Those that the program cannot see are in parentheses.
    pub fn type_of(&self, form: &Form) -> Type {
        let name = match () {
            _ if form.is(&["CLASS"]) => "Class".into(),
            _ if form.is(&["MODULE"]) => "Module".into(),
            _ if form.is(&["ICLASS"]) => "(included module)".into(),
            _ if form.class != 0 => self.name_of(form.class),
            _ if !form.detail.0.is_empty() => format!("({})", form.detail.text()),
            _ => format!("({})", form.layout.text().to_lowercase()),
        };
        Type { generic: name.starts_with('(') || GENERIC.contains(&&*name), ..Type::named(name) }
    }

    /// The name of the class at `address`, or else of its first ancestor that has one.
    fn name_of(&self, address: u64) -> String {
        let first = self.by_address.get(&address);
        let ancestors = std::iter::successors(first, |class| self.by_address.get(&class.superclass));
        match ancestors.take(MOST_ANCESTORS).find(|class| !class.name.0.is_empty()) {
            Some(class) if first.is_some_and(|it| it.is_singleton || it.address == class.address) => {
                class.name.text().into()
            }
            Some(class) => format!("anonymous {}", class.name.text()),
            None => "anonymous Object".into(),
        }
    }
}
