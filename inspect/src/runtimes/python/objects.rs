//! Puts Python's objects into the graph: their types, their edges, and what their counts say of them.

use super::census::{Census, Object};
use super::classes::Kind;
use super::contents::Contents;
use super::counts::{self, Balance};
use super::hidden::{self, Hidden, Place, Search};
use super::interpreter::Interpreter;
use super::parts::{Part, PartKind};
use super::reader::Reader;
use super::references::{Counted, Owners, Reference, References};
use super::threads::Threads;
use crate::allocators::BlockId;
use crate::graph::GraphBuilder;
use crate::process::{Address, ModuleId};
use crate::program::Program;
use crate::runtimes::managed::{Custody, Extension};
use crate::runtimes::mappings::{Field, Pointer, Referrer};
use crate::runtimes::{Data, Descriptions, Objects, Tracing};
use crate::values::Reading;
use heapstats_format::facts::{Measure, MeasureKind, RootRole, TypeRole};
use heapstats_format::values::Recorder;
use heapstats_format::{Edge, Fill, LabelId, Strength, TypeId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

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
    /// The type of each class, and of each kind of part that there is.
    class_types: Vec<TypeId>,
    part_types: [TypeId; PartKind::ALL.len()],
    /// The objects that are named after a function, in order.
    titled: Vec<(BlockId, TypeId)>,
    balances: Vec<Balance>,
    is_fixed: Vec<bool>,
    /// The parts that have far more room than they use, in order.
    fills: Vec<(BlockId, Fill)>,
    /// The frames that are objects and are in use.
    running: FxHashSet<BlockId>,
    /// The edges from objects that only the search for hidden references has found, in order.
    hidden: Vec<(BlockId, Edge)>,
    /// They are kept only if the image is to have values.
    owners: Option<Owners>,
}

impl<'a> PythonObjects<'a> {
    /// Adds the types, the labels and the threads' edges to the graph. The `fixed` blocks belong to their roots.
    pub fn new(
        tracing: &mut Tracing<'a, '_, '_>,
        interpreter: Interpreter,
        mut census: Census<'a>,
        mut references: References,
        fixed: &[BlockId],
        threads: Threads,
        owners: Option<Owners>,
    ) -> Self {
        let (program, graph) = (tracing.program, &mut *tracing.graph);
        let parts = std::mem::take(&mut references.parts);
        // A table of classes may look like an object. What it then seems to have as parts is not.
        let suspects = FxHashSet::from_iter(parts.iter().map(|it| it.block).filter(|&it| census.is_object(it)));
        let is_real = |part: &Part| !suspects.contains(&part.owner);
        let (class_types, titled) = types_of_objects(&census, &references, graph);
        let mut part_types = [GraphBuilder::UNKNOWN_TYPE; PartKind::ALL.len()];
        for part in parts.into_iter().filter(is_real) {
            census.add_part(part);
            if part_types[part.kind as usize] == GraphBuilder::UNKNOWN_TYPE {
                part_types[part.kind as usize] = graph.type_id(PartKind::ALL[part.kind as usize].1);
            }
        }
        let fills = references.fills.iter().filter(|(part, _)| is_real(part));
        let mut fills = Vec::from_iter(fills.map(|&(part, fill)| (part.block, fill)));
        fills.sort_by_key(|&(block, _)| block);
        let mut lookalikes = Vec::from_iter(suspects.iter().copied().filter(|&it| !census.is_object(it)));
        lookalikes.sort_unstable();
        let from_roots = Vec::from_iter(threads.references.iter().map(|&(_, reference)| reference));
        let counts = std::mem::take(&mut references.counts);
        let (mut balances, missing) =
            counts::balance((program, &census), (&references, counts), &lookalikes, &from_roots);
        let mut is_fixed = vec![false; program.blocks.len()];
        fixed.iter().for_each(|block| is_fixed[block.index()] = true);
        let kind_of = |block| match census.part(block) {
            Some((kind, _)) if kind.is_bytes() => Place::Buffer,
            Some(_) => Place::Understood,
            None => Place::Native,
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
        let hidden = Vec::new();
        let mut objects = Self {
            program,
            interpreter,
            census,
            references,
            labels,
            class_types,
            part_types,
            titled,
            balances,
            is_fixed,
            fills,
            running,
            hidden,
            owners,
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
                Some(owner) => self.hidden.push((owner, Edge { target: target.into(), label })),
                None => {
                    let root = graph.root("hidden pointers of native code".into(), "global", "", None);
                    graph.set_root_role(root, RootRole::Region);
                    graph.add_root_edge(root, target, stray);
                }
            }
        }
        self.hidden.retain(|&(owner, _)| self.census.is_object(owner));
        self.hidden.sort_by_key(|&(owner, _)| owner);
    }

    /// The edge that `reference` is, unless the counts say that it holds nothing. One that `only_borrows` owns nothing.
    #[inline]
    fn edge(&self, Reference { target, step }: Reference, only_borrows: bool) -> Option<Edge> {
        let labels = &self.labels[step.index()];
        let label = if only_borrows { labels.borrowed } else { labels.usual };
        self.balances[target.index()].admits(labels.counted).then_some(Edge { target: target.into(), label })
    }

    /// Whether `block` is Python's, and whether only Python's own references hold it.
    #[inline]
    pub fn custody(&self, block: BlockId) -> Custody {
        let is_open = self.census.is_object(block) & (self.balances[block.index()] > Balance::Likely);
        [[Custody::Native, Custody::Sealed][usize::from(self.census.has(block))], Custody::Open][usize::from(is_open)]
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
        for object in census.objects_where(self.program, &Vec::from_iter(position_of.iter().map(Option::is_some))) {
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
            let class = self.census.object(block).map(|object| self.class_types[object.class.0 as usize]);
            let field = Field::OfType(class.unwrap_or(GraphBuilder::UNKNOWN_TYPE), label);
            if let Some(area) = self.program.regions.areas.unowned_at(address) {
                tracing.into_mappings.add(Pointer { referrer, field, label, address, length: 0 }, area);
            }
        }
    }

    /// Says all that is known of `object` to its `run`.
    #[inline]
    fn describe_object(&self, object @ Object { block, .. }: Object, run: &mut Descriptions) {
        let (class, range) = (self.census.class(object.class), run[block].range.clone());
        self.program.memory.read_ahead(range.start);
        run[block].set_type(self.class_types[object.class.0 as usize]);
        let size =
            self.reader().size(object.address, class).and_then(|it| it.checked_add(object.address - range.start));
        match (size, range.end - range.start) {
            (Some(size), _) if self.program.blocks.fits(block, size) => run[block].size = size,
            // C code may fill a large object, and then lower its length without giving the rest back.
            (Some(length), capacity) if matches!(class.kind, Kind::Bytes | Kind::Str) && length < capacity / 2 => {
                run.set_fill(block, Fill { length, capacity });
            }
            _ => {}
        }
        let is_running = class.kind == Kind::Frame && self.running.contains(&block);
        let edge = |&it: &Reference| self.edge(it, is_running || self.is_fixed[it.target.index()]);
        run.set_edges(block, self.references.of(block).iter().filter_map(edge));
        self.data_of(object, range).inspect(|&data| run.set_data(block, data));
    }

    /// The characters or the bytes of `object`, whose block is at `range`, if it is a `str` or a `bytes`.
    #[inline]
    fn data_of(&self, object: Object, range: Range<Address>) -> Option<Data> {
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

/// The type of each class, and the objects that are named after a function instead.
fn types_of_objects(
    census: &Census,
    references: &References,
    graph: &mut GraphBuilder,
) -> (Vec<TypeId>, Vec<(BlockId, TypeId)>) {
    let by_name = FxHashMap::from_iter(graph.facts.libraries.iter().map(|it| (it.name().to_string(), it.module)));
    let of_class = census.classes.iter().map(|class| {
        let id = graph.type_id(&class.name);
        if class.is_users {
            graph.mark_users_type(id, false);
        } else if class.is_generic() {
            graph.mark_generic(id);
        }
        // pybind11's classes all have the destructor of the first extension that was loaded, so the name tells more.
        let library = by_name.get(&class.native_module).copied().or(class.destructor_in.map(ModuleId::position));
        library.and_then(|it| graph.library(it)).into_iter().for_each(|library| library.extension_types.push(id));
        id
    });
    let of_class: Vec<TypeId> = of_class.collect();
    let of_title = references.titles.iter().map(|title| {
        let id = graph.type_id(&title.name);
        graph.type_facts(id).location.clone_from(&title.location);
        if title.is_task {
            graph.set_type_role(id, TypeRole::Task);
        }
        if title.is_users {
            graph.mark_users_type(id, title.is_task);
        }
        id
    });
    let of_title: Vec<TypeId> = of_title.collect();
    let mut titled = Vec::from_iter(references.titled.iter().map(|&(block, title)| (block, of_title[title])));
    titled.sort_by_key(|&(block, _)| block);
    (of_class, titled)
}

impl Objects for PythonObjects<'_> {
    fn describe(&self, run: &mut Descriptions) {
        let blocks = run.run();
        let titled = blocks.among(&self.titled, |&(block, _)| block).iter();
        titled.filter(|(block, _)| self.census.is_object(*block)).for_each(|&(block, id)| run[block].set_type(id));
        for block in blocks.ids().filter(|&block| self.census.has(block)) {
            // The collector frees a cycle, but nothing frees an object whose count stays too high.
            run[block].is_collected = self.balances[block.index()] != Balance::Surplus;
            if let Some(object) = self.census.object(block) {
                self.describe_object(object, run);
            } else if let Some((kind, size)) = self.census.part(block) {
                run[block].set_type(self.part_types[kind as usize]);
                size.inspect(|&size| run[block].size = size.into());
                run.set_edges(block, []);
                run.set_data(block, if kind.is_bytes() { Data::Bytes } else { Data::Unknown });
            }
            if let Some(requested) = self.reader().requested(run[block].range.clone()) {
                run[block].size = requested.end - requested.start;
            }
        }
        blocks.among(&self.fills, |&(block, _)| block).iter().for_each(|&(block, fill)| run.set_fill(block, fill));
        for &(block, edge) in blocks.among(&self.hidden, |&(block, _)| block) {
            run.add_edges(block, |all| all.push(edge));
        }
    }

    fn read_values(&self, reading: &Reading, out: &mut Recorder) -> bool {
        let Some((object, owners)) = self.census.object(reading.block).zip(self.owners.as_ref()) else { return false };
        let end = self.program.blocks.range(reading.block).end;
        Contents { reader: self.reader(), census: &self.census, owners }.read(object, end, out);
        true
    }

    fn drop_typed(&self, blocks: &mut Vec<BlockId>) {
        blocks.retain(|&block| !self.census.has(block));
    }
}
