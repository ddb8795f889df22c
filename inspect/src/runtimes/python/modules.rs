//! The imported modules. Each of their variables is a root.

use super::authors::is_users_module;
use super::census::Census;
use super::classes::Kind;
use super::reader::Reader;
use super::sources::Lines;
use super::vocabulary::Vocabulary;
use crate::allocators::BlockId;
use crate::graph::GraphBuilder;
use crate::process::Address;
use heapstats_format::Strength;
use heapstats_format::facts::RootRole;
use rustc_hash::FxHashSet;

/// A module in `sys.modules`.
struct Module {
    address: Address,
    name: String,
    globals: Address,
    is_users: bool,
}

/// The imported modules of all interpreters.
pub struct Modules {
    /// In the order in which their imports ended, so that a module comes before those that import from it.
    list: Vec<Module>,
    addresses: FxHashSet<Address>,
    users_names: FxHashSet<String>,
}

impl Modules {
    /// Finds each `sys` among the objects, and reads its `modules`.
    pub fn find(reader: Reader, census: &Census) -> Self {
        let globals_of = |module| reader.word(module, reader.layout.object_size);
        let all: FxHashSet<Address> = census.objects_of_kind(Kind::Module).collect();
        let (mut list, mut addresses) = (Vec::new(), FxHashSet::default());
        let name_of = |module| reader.text_item(globals_of(module), "__name__");
        for sys in census.objects_of_kind(Kind::Module).filter(|&module| name_of(module).as_deref() == Some("sys")) {
            for (key, address) in reader.items(reader.item(globals_of(sys), "modules").unwrap_or(0)) {
                let Some(name) = name_of(address).or_else(|| reader.name(key)) else { continue };
                if all.contains(&address) && addresses.insert(address) {
                    let globals = globals_of(address);
                    list.push(Module { address, name, globals, is_users: is_users_module(reader, globals) });
                }
            }
        }
        // It is listed first, and never ends.
        list.sort_by_key(|module| module.name == "__main__");
        let users_names = list.iter().filter(|module| module.is_users).map(|module| module.name.clone()).collect();
        Self { list, addresses, users_names }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether the module at `address` is one of these.
    pub fn is_imported(&self, address: Address) -> bool {
        self.addresses.contains(&address)
    }

    /// Whether the user wrote the module called `name`.
    pub fn is_users(&self, name: &str) -> bool {
        self.users_names.contains(name)
    }

    /// The name of each module, and the dictionary of its variables.
    pub fn namespaces(&self) -> impl Iterator<Item = (&str, Address)> {
        self.list.iter().map(|module| (module.name.as_str(), module.globals))
    }

    /// Adds a root for each module and each variable. One that the `vocabulary` lacks counts as its module.
    ///
    /// Returns the blocks that are the program's fixed structure: the modules, and the classes and functions in them.
    /// Each belongs to its root, however many objects refer to it.
    pub fn add_roots(
        &self,
        reader: Reader,
        census: &Census,
        vocabulary: &Vocabulary,
        lines: &mut Lines,
        graph: &mut GraphBuilder,
    ) -> Vec<BlockId> {
        let (owning, mut fixed, mut seen) = (graph.label("", Strength::Owning), Vec::new(), FxHashSet::default());
        for module in &self.list {
            let root = graph.root(module.name.clone(), "module", "", None);
            graph.set_root_role(root, RootRole::Scope);
            let own = [module.address, module.globals].map(|address| census.object_at(address));
            own[0].inspect(|object| graph.add_root_edge(root, object.block, owning));
            fixed.extend(own.into_iter().flatten().map(|object| object.block));
            let file = reader.text_item(module.globals, "__file__").unwrap_or_default();
            for (key, value) in reader.items(module.globals) {
                let Some(object) = census.object_at(value).filter(|_| !self.is_imported(value)) else { continue };
                let (name, class) = (reader.name(key).filter(|name| vocabulary.has(name)), census.class(object.class));
                // What a module has imported by name stays with the module that it is from.
                if name.as_deref() == Some("__builtins__") || !seen.insert((value, name.clone())) {
                    continue;
                }
                let root = name.map_or(root, |name| {
                    let location = if module.is_users { &lines.of_global(&file, &name) } else { &file };
                    let root = graph.root(format!("{}.{name}", module.name), "global", location, None);
                    graph.set_root_type(root, class.name.clone());
                    root
                });
                graph.add_root_edge(root, object.block, owning);
                if module.is_users {
                    graph.mark_users_root(root);
                }
                fixed.extend(matches!(class.kind, Kind::Class | Kind::Function).then_some(object.block));
            }
        }
        fixed
    }
}
