//! Puts Python's objects into the graph: their types, their edges, and what their counts say of them.

use super::census::{Census, Object};
use super::classes::Kind;
use super::counts::{self, Balance};
use super::hidden::{self, Hidden, Place, Search};
use super::interpreter::Interpreter;
use super::reader::Reader;
use super::references::{Counted, Reference, References};
use super::threads::Threads;
use crate::allocators::BlockId;
use crate::graph::GraphBuilder;
use crate::program::Program;
use crate::runtimes::managed::{Custody, Extension};
use crate::runtimes::mappings::{Field, Pointer, Referrer};
use crate::runtimes::{Data, Description, Objects, Tracing};
use heapstats_format::facts::{Measure, MeasureKind, RootRole, TypeRole};
use heapstats_format::{Edge, Fill, LabelId, Strength, TypeId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::num::NonZeroU32;

/// How the edges of one step go into the graph.
struct Labels {
    usual: LabelId,
    /// For an edge to a block that belongs to its root.
    borrowed: LabelId,
    counted: Counted,
}

/// The objects of an interpreter, and their parts.
pub struct PythonObjects<'a> {
    program: Program<'a>,
    interpreter: Interpreter,
    census: Census<'a>,
    references: References,
    /// By step.
    labels: Vec<Labels>,
    /// By block. A native block has the unknown type.
    types: Vec<TypeId>,
    balances: Vec<Balance>,
    is_fixed: Vec<bool>,
    /// The bytes that were asked for for each part.
    sizes: Vec<Option<NonZeroU32>>,
    /// The parts of which more is known than their type and size.
    contents: FxHashMap<BlockId, (Option<Fill>, Data)>,
    /// The frames that are objects and are in use.
    running: FxHashSet<BlockId>,
    /// The edges from objects that only the search for hidden references has found.
    hidden: FxHashMap<BlockId, Vec<Edge>>,
}

impl<'a> PythonObjects<'a> {
    /// Adds the types, the labels and the threads' edges to the graph. The `fixed` blocks belong to their roots.
    pub fn new(
        tracing: &mut Tracing<'a, '_>,
        interpreter: Interpreter,
        mut census: Census<'a>,
        mut references: References,
        fixed: &[BlockId],
        threads: Threads,
    ) -> Self {
        let (program, graph) = (tracing.program, &mut *tracing.graph);
        let mut parts = std::mem::take(&mut references.parts);
        // A table of classes may look like an object. What it then seems to have as parts is not.
        let lookalikes =
            FxHashSet::from_iter(parts.iter().map(|it| it.block).filter(|&it| census.object(it).is_some()));
        parts.retain(|part| !lookalikes.contains(&part.owner));
        parts.iter().for_each(|part| census.disown(part.block));
        let mut types = types_of_objects(program, &census, &references, graph);
        let (mut part_types, mut contents) = (FxHashMap::default(), FxHashMap::default());
        let mut sizes = vec![None; types.len()];
        for part in parts {
            sizes[part.block.index()] = part.size;
            types[part.block.index()] = *part_types.entry(part.name).or_insert_with(|| graph.type_id(part.name));
            if part.fill.is_some() || part.data != Data::Unknown {
                contents.insert(part.block, (part.fill, part.data));
            }
        }
        let reader = interpreter.reader(program.memory);
        let from_roots = threads.references.iter().map(|&(_, reference)| reference);
        let is_ours = |block: BlockId| types[block.index()] != GraphBuilder::UNKNOWN_TYPE;
        let (mut balances, missing) = counts::balance((program, reader, &census), &references, from_roots, is_ours);
        let mut is_fixed = vec![false; types.len()];
        fixed.iter().for_each(|block| is_fixed[block.index()] = true);
        let kind_of = |block| match contents.get(&block) {
            Some((_, Data::Bytes)) => Place::Buffer,
            _ if is_ours(block) => Place::Understood,
            _ => Place::Native,
        };
        let found = Search { program, census: &census, references: &references, is_fixed: &is_fixed }.run(
            &mut balances,
            missing,
            kind_of,
        );
        let labels = references.steps.iter().map(|step| {
            let usual = step.label(graph);
            let borrowed = if step.is_internal { usual } else { graph.weakened(usual, Strength::Borrowed) };
            Labels { usual, borrowed, counted: step.counted }
        });
        let labels = labels.collect();
        let running: FxHashSet<_> = threads.frame_objects.iter().filter_map(|&it| program.blocks.find(it)).collect();
        running.iter().for_each(|frame| is_fixed[frame.index()] = true);
        let hidden = FxHashMap::default();
        let mut objects = Self {
            program,
            interpreter,
            census,
            references,
            labels,
            types,
            balances,
            is_fixed,
            sizes,
            contents,
            running,
            hidden,
        };
        for (root, reference) in threads.references {
            objects.edge(reference, false).inspect(|edge| graph.add_root_edge(root, edge.target, edge.label));
        }
        if let Some(found) = found {
            objects.add_hidden(&found, graph);
            graph.add_measure(objects.surplus());
        }
        objects.refer_to_mappings(tracing);
        objects
    }

    #[inline]
    fn reader(&self) -> Reader<'_> {
        self.interpreter.reader(self.program.memory)
    }

    /// Adds an edge for each of the `found` words: from the object that has it or its block, or else from a root.
    fn add_hidden(&mut self, found: &[Hidden], graph: &mut GraphBuilder) {
        let owners = hidden::owners(self.program, &self.census, &self.references, found);
        let [label, stray] = [Strength::Guessed, Strength::Stray].map(|strength| graph.label("", strength));
        for &Hidden { place, target } in found {
            let owner =
                place.and_then(|it| if self.census.object(it).is_some() { Some(it) } else { owners.get(&it).copied() });
            match owner {
                Some(owner) => self.hidden.entry(owner).or_default().push(Edge { target: target.into(), label }),
                None => {
                    let root = graph.root("hidden pointers of native code".into(), "global", "", None);
                    graph.set_root_role(root, RootRole::Region);
                    graph.add_root_edge(root, target, stray);
                }
            }
        }
    }

    /// The edge that `reference` is, unless the counts say that it holds nothing. One that `only_borrows` owns nothing.
    #[inline]
    fn edge(&self, Reference { target, step }: Reference, only_borrows: bool) -> Option<Edge> {
        let labels = &self.labels[step.index()];
        let label = if only_borrows { labels.borrowed } else { labels.usual };
        self.balances[target.index()].admits(labels.counted).then_some(Edge { target: target.into(), label })
    }

    /// Whether `block` is Python's, and whether only Python's own references hold it.
    pub fn custody(&self, block: BlockId) -> Custody {
        match self.census.object(block) {
            Some(_) if self.balances[block.index()] > Balance::Likely => Custody::Open,
            _ if self.has_type(block) => Custody::Sealed,
            _ => Custody::Native,
        }
    }

    /// The classes that C code has defined and that have words of unknown meaning, each with its instances.
    pub fn extensions(&self) -> Vec<Extension> {
        let (mut extensions, census) = (Vec::new(), &self.census);
        let position_of = census.classes.iter().map(|class| {
            let (name, size) = class.native_base.clone().filter(|_| class.kind == Kind::Plain)?;
            let (header, bases) = (self.interpreter.layout.object_size, &["ob_base", "__pyx_base"]);
            class.fields.iter().find(|field| field.name.is_none())?;
            extensions.push(Extension { name, size, header, bases, objects: Vec::new() });
            Some(extensions.len() - 1)
        });
        let position_of: Vec<Option<usize>> = position_of.collect();
        for object in self.program.blocks.ids().filter_map(|block| census.object(block)) {
            if let Some(position) = position_of[object.class.0 as usize] {
                extensions[position].objects.push((object.block, object.address));
            }
        }
        extensions
    }

    /// The objects that have more references by their count than there are.
    fn surplus(&self) -> Measure {
        let mut measure = Measure::new(MeasureKind::LostReference, "");
        for block in self.program.blocks.ids().filter(|block| self.balances[block.index()] == Balance::Surplus) {
            measure.add(block.into(), self.program.blocks.object_size(block));
        }
        measure
    }

    fn refer_to_mappings(&self, tracing: &mut Tracing) {
        for &(block, step, address) in &self.references.into_mappings {
            let (referrer, label) = (Referrer::Block(block), self.labels[step.index()].usual);
            let field = Field::OfType(self.types[block.index()], label);
            if let Some(area) = self.program.regions.areas.unowned_at(address) {
                tracing.into_mappings.add(Pointer { referrer, field, label, address, length: 0 }, area);
            }
        }
    }

    /// The bytes that were asked for for `object`, if its block is what its allocator gives for so many.
    #[inline]
    fn size_of(&self, object: Object) -> Option<u64> {
        let (reader, blocks) = (self.reader(), self.program.blocks);
        let size = reader.size(object.address, self.census.class(object.class))?;
        size.checked_add(object.address - blocks.range(object.block).start)
            .filter(|&size| blocks.fits(object.block, size))
    }

    /// The characters or the bytes in `block`, if it is a `str` or a `bytes`.
    #[inline]
    fn data_of(&self, block: BlockId) -> Option<Data> {
        let (object, range) = (self.census.object(block)?, self.program.blocks.range(block));
        let reader = self.reader();
        let (start, length) = match self.census.class(object.class).kind {
            Kind::Bytes => (object.address + reader.layout.bytes_data, reader.length(object.address)),
            Kind::Str => {
                let characters = reader.characters(object.address);
                (characters.start, characters.count.checked_mul(characters.width)?)
            }
            _ => return None,
        };
        let is_inside = range.contains(&start) && length <= range.end - start;
        is_inside.then(|| Data::Exactly { offset: start - range.start, length })
    }
}

/// The type of each block that is an object.
fn types_of_objects(
    program: Program,
    census: &Census,
    references: &References,
    graph: &mut GraphBuilder,
) -> Vec<TypeId> {
    let of_class = census.classes.iter().map(|class| {
        let id = graph.type_id(&class.name);
        if class.is_users {
            graph.mark_users_type(id, false);
        } else if class.is_generic() {
            graph.mark_generic(id);
        }
        id
    });
    let of_class: Vec<TypeId> = of_class.collect();
    let type_of = |block| census.object(block).map_or(GraphBuilder::UNKNOWN_TYPE, |it| of_class[it.class.0 as usize]);
    let mut types: Vec<TypeId> = program.blocks.ids().map(type_of).collect();
    let of_task = references.task_names.iter().map(|(name, is_users)| {
        let id = graph.type_id(name);
        graph.set_type_role(id, TypeRole::Task);
        if *is_users {
            graph.mark_users_type(id, true);
        }
        id
    });
    let of_task: Vec<TypeId> = of_task.collect();
    references.tasks.iter().for_each(|&(block, name)| types[block.index()] = of_task[name]);
    types
}

impl Objects for PythonObjects<'_> {
    fn describe(&self, block: BlockId, description: &mut Description) {
        if !self.has_type(block) {
            return;
        }
        description.set_type(self.types[block.index()]);
        // The collector frees a cycle, but nothing frees an object whose count stays too high.
        description.is_collected = self.balances[block.index()] != Balance::Surplus;
        if let Some(object) = self.census.object(block) {
            description.size = self.size_of(object);
            let is_running = self.running.contains(&block);
            let edge = |&it: &Reference| self.edge(it, is_running || self.is_fixed[it.target.index()]);
            description.set_edges(self.references.of(block).iter().filter_map(edge));
            description.edges.extend(self.hidden.get(&block).into_iter().flatten());
            description.data = self.data_of(block).unwrap_or_default();
        } else {
            description.set_edges([]);
            description.size = self.sizes[block.index()].map(|size| size.get().into());
            (description.fill, description.data) = self.contents.get(&block).copied().unwrap_or_default();
        }
        if let Some(requested) = self.reader().requested(self.program.blocks.range(block)) {
            description.size = Some(requested.end - requested.start);
        }
    }

    fn has_type(&self, block: BlockId) -> bool {
        self.types[block.index()] != GraphBuilder::UNKNOWN_TYPE
    }
}
