//! Labels for the edges that Chrome leaves without a name, or names after its own structures.

use super::Names;
use super::classes::ClassTable;
use super::labels::{LEFT_OUT, UNNAMED};
use super::meta::{EdgeKind, NodeKind};
use super::vocabulary::Vocabulary;
use crate::graph::{BitSet, Graph, Node};
use heapstats_format::{Label, Strength};
use rustc_hash::FxHashMap;

/// The step to the listeners of a DOM object.
pub const LISTENERS: &str = "[listeners]";

/// A graph whose edges get other labels. An edge that holds goes on holding.
pub struct Relabelling<'a> {
    /// The graph.
    pub graph: &'a mut Graph,
    /// The kind of each of its labels.
    pub kinds: &'a mut Vec<EdgeKind>,
    /// What the snapshot says of its nodes.
    pub names: &'a Names<'a>,
    /// Their classes.
    pub classes: &'a ClassTable,
}

impl Relabelling<'_> {
    /// Replaces the labels. `is_part` has the nodes that paths leave out.
    pub fn run(mut self, is_part: &BitSet, vocabulary: &Vocabulary) {
        self.label_native_edges(is_part);
        self.label_callbacks(vocabulary);
        self.skip_variable_cells();
    }

    fn kind(&self, edge: usize) -> EdgeKind {
        self.kinds[self.graph.edges.labels.get(edge) as usize]
    }

    fn add_label(&mut self, name: String) -> u32 {
        self.graph.nodes.catalog.labels.push(Label::new(name, Strength::Owning));
        self.kinds.push(EdgeKind::Element);
        self.kinds.len() as u32 - 1
    }

    /// The references of C++ objects are numbered like an array's elements, but they are fields without a name.
    fn label_native_edges(&mut self, is_part: &BitSet) {
        let (names, to_listener) = (self.names, self.add_label(LISTENERS.into()));
        let mut is_listener = BitSet::new(names.kinds.len());
        self.classes.nodes_of(names, "EventListener").for_each(|node| _ = is_listener.insert(node));
        for node in (0..names.kinds.len() as Node).filter(|&node| names.kind(node) == NodeKind::Native) {
            for edge in self.graph.edges.of(node) {
                let label = match self.graph.edges.target(edge) {
                    _ if self.kind(edge) != EdgeKind::Element => continue,
                    // Chrome's native contexts are native nodes, and their steps are labelled already.
                    _ if self.graph.edges.labels.get(edge) == LEFT_OUT => continue,
                    target if is_part.contains(target) => LEFT_OUT,
                    target if is_listener.contains(target) => to_listener,
                    _ => UNNAMED,
                };
                self.graph.edges.labels.set(edge, label);
            }
        }
    }

    /// Names the step to a listener's or a timer's function after it, since nothing else on that path is in the source.
    fn label_callbacks(&mut self, vocabulary: &Vocabulary) {
        let (names, classes, mut labels) = (self.names, self.classes, FxHashMap::default());
        for node in ["V8EventListener", "V8Function"].into_iter().flat_map(|class| classes.nodes_of(names, class)) {
            for edge in self.graph.edges.of(node) {
                let function = self.graph.edges.target(edge);
                if names.kind(function) == NodeKind::Closure && self.kind(edge) == EdgeKind::Element {
                    let label = *labels.entry(names.names[function as usize]).or_insert_with(|| {
                        let name = Some(names.name(function)).filter(|name| vocabulary.has_in_code(name));
                        name.map_or(UNNAMED, |name| self.add_label(format!("{name}()")))
                    });
                    self.graph.edges.labels.set(edge, label);
                }
            }
        }
    }

    /// A script's `let` leads to a cell, and that to the value. The variable's name moves on to the second step.
    fn skip_variable_cells(&mut self) {
        let (names, classes) = (self.names, self.classes);
        let cells: rustc_hash::FxHashSet<Node> = classes.nodes_of(names, "system / ContextCell").collect();
        for context in classes.nodes_of(names, "system / Context").take_while(|_| !cells.is_empty()) {
            for edge in self.graph.edges.of(context) {
                let cell = self.graph.edges.target(edge);
                if self.kind(edge) != EdgeKind::Context || !cells.contains(&cell) {
                    continue;
                }
                if let Some(to_value) = self.graph.edges.of(cell).find(|&edge| self.kind(edge) == EdgeKind::Hidden) {
                    let labels = &mut self.graph.edges.labels;
                    labels.set(to_value, labels.get(edge));
                    labels.set(edge, LEFT_OUT);
                }
            }
        }
    }
}
