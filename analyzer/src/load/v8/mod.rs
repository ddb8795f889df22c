//! V8's `.heapsnapshot`, by the rules of Chrome DevTools.
//!
//! `json` finds the arrays and `columns` reads them as `meta` describes. Then `labels` names the edges, `classes` names
//! the objects, `owners` moves the sizes of internal arrays, and `retention` decides which edges hold.
//! `vocabulary` tells names from data, `realms` and `browser` add what Chrome leaves out, `functions` names closures,
//! and `strings` measures waste. The `values` are read on request.

mod browser;
mod classes;
mod columns;
mod functions;
mod json;
mod labels;
mod meta;
mod numbers;
mod owners;
mod realms;
mod retention;
mod strings;
mod values;
mod vocabulary;

pub use values::values;

use crate::graph::{BitSet, Column, Edges, Graph, Node, Objects};
use crate::input::{FileKind, Input};
use anyhow::{Context, Result, bail, ensure};
use columns::{EdgeColumns, NodeColumns};
use heapstats_format::facts::{LabelRole, Language, Note, Roles, RootRole, TypeRole};
use heapstats_format::{Catalog, LabelId, Root, TypeId};
use json::{Scanner, Strings};
use meta::{EdgeKind, Meta, NodeKind};

const DAMAGED: &str = "the V8 snapshot is truncated or corrupt (copy it again, or take another)";
const OTHER_JSON: &str = "it is JSON, but not a V8 heap snapshot or a dump of Ruby's; take one with \
    v8.writeHeapSnapshot(), DevTools or ObjectSpace.dump_all";

/// What the snapshot says about each node's kind and name.
struct Names<'a> {
    meta: Meta,
    strings: Strings<'a>,
    /// Each node's position in the meta's kinds.
    kinds: Vec<u8>,
    /// Each node's position in the strings.
    names: Vec<u32>,
    /// Each node's state in the DOM, or 0 if it is unknown.
    states: Vec<u8>,
}

impl Names<'_> {
    #[inline]
    fn kind(&self, node: Node) -> NodeKind {
        self.meta.node_kinds[self.kinds[node as usize] as usize].0
    }

    fn name(&self, node: Node) -> String {
        self.strings.get(self.names[node as usize])
    }

    /// Whether `edge`, which has no label yet, is the one of V8's own that is called `name`.
    fn is_edge_called(&self, edges: &EdgeColumns, edge: usize, name: &str) -> bool {
        edges.name_if(edge, EdgeKind::Internal).is_some_and(|string| self.strings.get(string) == name)
    }

    /// Whether Bun has written the snapshot, whose engine has a name of its own for the global object.
    fn is_from_bun(&self, graph: &Graph) -> bool {
        graph.edges.of(0).any(|edge| self.name(graph.edges.target(edge)) == "GlobalObject")
    }

    /// Whether `node` is the one of V8's made-up nodes that is called `name`.
    fn is_synthetic(&self, node: Node, name: &str) -> bool {
        self.kind(node) == NodeKind::Synthetic && self.name(node) == name
    }
}

/// The arrays of a snapshot, which agree with each other.
struct Snapshot<'a> {
    names: Names<'a>,
    objects: Objects,
    /// Where each node's edges start, and after the last where they end.
    offsets: Vec<u32>,
    edges: EdgeColumns,
    /// A scanner at the locations of its functions.
    locations: Option<Scanner<'a>>,
}

impl<'a> Snapshot<'a> {
    fn read(input: &'a Input) -> Result<Self> {
        let (meta, nodes, edges, strings, locations) = read(input)?;
        ensure!(nodes.offsets.last() == Some(&(edges.targets.len() as u32)), "{DAMAGED}: its edges do not add up");
        ensure!(nodes.names.iter().all(|&name| (name as usize) < strings.len()), "{DAMAGED}: a name is missing");
        ensure!(edges.used.len() <= strings.len(), "{DAMAGED}: an edge's name is missing");
        let names = Names { meta, strings, kinds: nodes.kinds, names: nodes.names, states: nodes.states };
        Ok(Self { names, objects: nodes.objects, offsets: nodes.offsets, edges, locations })
    }
}

/// Reads the snapshot in `input`, which is in UTF-8.
pub fn load(input: &Input) -> Result<Graph> {
    let Snapshot { names, objects, offsets, mut edges, locations } = Snapshot::read(input)?;
    let locations = locations.map(|mut scanner| functions::Locations::read(&mut scanner, &names)).transpose();
    let locations = locations.context(DAMAGED)?.unwrap_or_default();
    let vocabulary = vocabulary::Vocabulary::new(&names, &edges, &offsets);
    let classes = classes::ClassTable::new(&names, &vocabulary);
    let is_part = BitSet::from_fn(names.kinds.len(), |node| classes.is_part(&names, node));
    let realms = realms::find(&names, &classes, &edges, &offsets);
    let (labels, mut kinds) = labels::assign(&mut edges, &offsets, &objects.ids, &is_part, &names.strings, &vocabulary);
    let info = super::collected_info("v8", "JavaScript", 0);
    let catalog = Catalog { info, labels, ..Catalog::default() };
    let facts = super::collected_facts(Language::JavaScript, names.kinds.len());
    let mut graph = Graph::new(catalog, facts, objects, Edges::new(offsets, edges.targets, Column::U32(edges.labels)));
    browser::Relabelling { graph: &mut graph, kinds: &mut kinds, names: &names, classes: &classes }
        .run(&is_part, &vocabulary);
    let (user_objects, (moves, types)) = rayon::join(
        || retention::UserObjects::find(&graph, &kinds, &names),
        || rayon::join(|| owners::find(&graph, &kinds, &names, &classes), || classes.assign(&graph, &kinds, &names)),
    );
    (graph.nodes.catalog.types, graph.nodes.objects.types) = types;
    owners::move_sizes(&mut graph, moves);
    let measures = rayon::join(|| strings::copies(&graph, &names), || strings::outside_slices(&graph, &kinds, &names));
    graph.nodes.facts.measures = <[_; 2]>::from(measures).into();
    locations.apply(&mut graph, &names, &vocabulary);
    if names.is_from_bun(&graph) {
        graph.nodes.facts.notes.push(Note::CollectionEdgesMissing);
    }
    user_objects.add_roots(&mut graph, &kinds, &names, &vocabulary, realms::roots(&names, &vocabulary, &realms));
    // A snapshot does not say who has set a global.
    graph.nodes.facts.authorship.roots = (0..graph.nodes.catalog.roots.len() as u32).collect();
    graph.nodes.facts.roles = roles(&graph.nodes.catalog);
    Ok(graph)
}

/// The roles of the roots, classes and labels in the `catalog` of a snapshot.
pub fn roles(catalog: &Catalog) -> Roles {
    let mut roles = Roles::default();
    let of_root = |root: &Root| match &*root.kind {
        _ if root.name == retention::HOLDER_MISSING => RootRole::Unexplained,
        Root::ENGINE => RootRole::Runtime,
        _ => RootRole::Scope,
    };
    roles.roots = (0..).zip(catalog.roots.iter().map(of_root)).collect();
    let of_class = |name: &str| match name {
        "(object shape)" => Some(TypeRole::Layout),
        _ => name.starts_with(classes::DETACHED_PREFIX).then_some(TypeRole::Detached),
    };
    roles.types =
        (0..).map(TypeId).zip(&catalog.types).filter_map(|(id, it)| Some((id, of_class(&it.name)?))).collect();
    // Node's `EventEmitter` has its listeners in `_events`.
    let listeners =
        (0..).map(LabelId).zip(&catalog.labels).filter(|(_, it)| [browser::LISTENERS, "._events"].contains(&&*it.name));
    roles.labels = listeners.map(|(id, _)| (id, LabelRole::Listeners)).collect();
    roles.moves_objects = true;
    roles
}

/// Finds and parses the four parts of the snapshot that are needed, in whatever order they come. The last result is
/// a scanner at its locations, which are read once the nodes are known.
fn read(input: &Input) -> Result<(Meta, NodeColumns, EdgeColumns, Strings<'_>, Option<Scanner<'_>>)> {
    let mut scanner = Scanner::new(input);
    let (mut meta, mut nodes, mut edges, mut strings, mut locations) = (None, None, None, None, None);
    // Until its layout has been seen, only a file that starts as a snapshot is taken for a damaged one.
    let is_announced = FileKind::of(input) == FileKind::V8Snapshot;
    let failure = |meta: &Option<Meta>| if is_announced || meta.is_some() { DAMAGED } else { OTHER_JSON };
    // The arrays cannot be read before their layout is known, so if it comes later they take a second round.
    for _ in 0..2 {
        scanner.restart();
        while let Some(key) = scanner.next_key().context(failure(&meta))? {
            match (&*key, &meta) {
                ("snapshot", None) => meta = Some(Meta::new(&scanner.value().context(DAMAGED)?, input.len())?),
                ("nodes", Some(meta)) if nodes.is_none() => {
                    nodes = Some(NodeColumns::read(&mut scanner, meta).context(DAMAGED)?)
                }
                ("edges", Some(meta)) if edges.is_none() => {
                    edges = Some(EdgeColumns::read(&mut scanner, meta).context(DAMAGED)?)
                }
                ("strings", Some(_)) if strings.is_none() => strings = Some(scanner.strings().context(DAMAGED)?),
                ("locations", Some(_)) => {
                    locations = Some(scanner.clone());
                    scanner.skip().context(DAMAGED)?
                }
                ("head", None) => {
                    bail!("it is a .heapprofile, which says who allocated, not who holds; take a heap snapshot")
                }
                ("startTime" | "timeDeltas" | "traceEvents", None) => {
                    bail!("it is a .cpuprofile or a trace, which has no objects; take a heap snapshot")
                }
                _ => scanner.skip().context(failure(&meta))?,
            }
        }
        if meta.is_none() || nodes.is_some() && edges.is_some() && strings.is_some() {
            break;
        }
    }
    match (meta, nodes, edges, strings) {
        (Some(meta), Some(nodes), Some(edges), Some(strings)) => Ok((meta, nodes, edges, strings, locations)),
        (None, ..) => bail!(OTHER_JSON),
        _ => bail!("{DAMAGED}: its nodes, edges or strings are missing"),
    }
}
