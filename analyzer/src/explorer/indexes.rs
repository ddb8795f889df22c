//! Whatever would make one of the page's questions take long, done once beforehand.

use crate::analysis::Analysis;
use crate::analysis::tree::Position;
use crate::graph::{Interner, OrderedMap, batches, raw};
use crate::heap::Heap;
use crate::name_key::NameKey;
use crate::report::flames::{BranchKind, Flames};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cmp::Reverse;

/// The children of an object that has more than so many are sorted beforehand.
const MANY_CHILDREN: usize = 2000;
/// Objects that have at most so many different retained sizes are sorted by counting.
const FEW_SIZES: usize = 1 << 12;

/// The indexes of one heap. Each list of objects has the one that retains most first.
pub struct Indexes {
    /// The picture of the heap's paths.
    pub flames: Flames,
    /// The children of each object that has many.
    many_children: FxHashMap<Position, Vec<Position>>,
    /// The objects directly below each holder.
    pub by_holder: Vec<Vec<Position>>,
    /// The objects of each type.
    pub by_type: Vec<Vec<Position>>,
    /// The objects at each of its branches, without their internal parts.
    pub by_branch: Vec<Vec<Position>>,
    /// The branch of each path.
    pub branch_of_path: Vec<usize>,
    /// The branches that have objects of each type, largest first.
    pub branches_by_type: Vec<Vec<usize>>,
    /// The branches at which each field or other step is taken, largest first.
    pub fields: OrderedMap<String, Vec<usize>>,
    /// The numbers of the samples at each branch that has any, and of the sample of each object that has one.
    pub samples_by_branch: FxHashMap<usize, Vec<usize>>,
    pub sample_of: FxHashMap<Position, usize>,
    /// The key of each branch, in their order.
    pub branch_keys: Interner<NameKey>,
}

impl Indexes {
    /// Indexes `heap`, and has it make its own indexes too.
    pub fn new(heap: &Heap) -> Self {
        let (analysis, summary) = (&heap.analysis, heap.summary());
        let (paths, branch_of_path) = Flames::of_paths(&analysis.paths);
        let branch_of = |object| branch_of_path[analysis.placement.of(object).index()];
        let of_edges = || {
            heap.retainers();
            heap.id_index();
            analysis.before(Position::TOP);
            // Should two keys ever be the same, the later branch takes the next that is free.
            let mut keys = Interner::with_capacity_and_hasher(paths.branches.len(), <_>::default());
            paths.keys(0).into_iter().for_each(|key| _ = (key.0..).find(|&number| keys.insert(NameKey(number))));
            keys
        };
        let of_tree = || {
            let (by_type, by_branch) = rayon::join(
                || group(analysis, analysis.types.ids().len(), |object| Some(analysis.types.of(object)?.index())),
                || {
                    group(analysis, paths.branches.len(), |object| {
                        analysis.is_member(object).then(|| branch_of(object))
                    })
                },
            );
            (many_children(analysis), by_holder(analysis), by_type, by_branch)
        };
        let (branch_keys, (many_children, by_holder, by_type, by_branch)) = rayon::join(of_edges, of_tree);
        let (mut samples_by_branch, mut sample_of) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::default());
        for (number, sample) in summary.samples.0.iter().enumerate() {
            samples_by_branch.entry(branch_of(sample.position)).or_default().push(number);
            sample_of.insert(sample.position, number);
        }
        let (fields, branches_by_type) = (fields(&paths), branches_by_type(analysis, &paths, &branch_of_path));
        Self {
            many_children,
            by_holder,
            by_type,
            by_branch,
            branch_of_path,
            branches_by_type,
            fields,
            samples_by_branch,
            sample_of,
            branch_keys,
            flames: paths,
        }
    }

    /// The children of `object` in the dominator tree.
    pub fn children(&self, analysis: &Analysis, object: Position) -> Cow<'_, [Position]> {
        match self.many_children.get(&object) {
            Some(children) => children.into(),
            None => largest_first(analysis, analysis.tree.children(object).collect()).into(),
        }
    }

    /// The number of those children.
    pub fn child_count(&self, analysis: &Analysis, object: Position) -> usize {
        self.many_children.get(&object).map_or_else(|| analysis.tree.children(object).count(), Vec::len)
    }
}

/// The reference to `object` that its path leads along. Following these leads to the root of that path.
pub fn edge_towards_root(Heap { analysis, edges, .. }: &Heap, object: Position) -> Option<usize> {
    let (tree, source) =
        (&analysis.tree, Some(analysis.before(object)).filter(|_| object < analysis.tree.unreachable())?);
    edges.of(tree.node(source)).find(|&edge| edges.holds(edge) && edges.target(edge) == tree.node(object))
}

/// Sorts `objects` by what they retain. Equal ones keep their order.
pub fn largest_first(analysis: &Analysis, mut objects: Vec<Position>) -> Vec<Position> {
    let retained = |&object: &Position| analysis.tree.retained(object);
    let mut sizes = FxHashMap::<u64, usize>::default();
    let mut runs = objects.chunk_by(|one, other| retained(one) == retained(other));
    if objects.len() < MANY_CHILDREN
        || runs.any(|run| (*sizes.entry(retained(&run[0])).or_default() += run.len(), sizes.len() > FEW_SIZES).1)
    {
        objects.par_sort_by_cached_key(|object| Reverse(retained(object)));
        objects.shrink_to_fit();
        return objects;
    }
    let mut places = Vec::from_iter(sizes.iter_mut());
    places.sort_unstable_by_key(|(size, _)| Reverse(**size));
    places.into_iter().fold(0, |next, (_, place)| next + std::mem::replace(place, next));
    let mut sorted = vec![Position::TOP; objects.len()];
    for object in objects {
        let place = sizes.entry(retained(&object)).or_default();
        sorted[std::mem::replace(place, *place + 1)] = object;
    }
    sorted
}

/// So many lists, with each object in the one that `list_of` gives it.
fn group(analysis: &Analysis, count: usize, list_of: impl Fn(Position) -> Option<usize> + Sync) -> Vec<Vec<Position>> {
    let mut lists = vec![Vec::new(); count];
    for object in analysis.tree.subtree(Position::TOP).filter(|&at| analysis.is_object(at)) {
        list_of(object).inspect(|&list| raw::extend(&mut lists[list], &[object]));
    }
    lists.into_par_iter().map(|objects| largest_first(analysis, objects)).collect()
}

fn many_children(analysis: &Analysis) -> FxHashMap<Position, Vec<Position>> {
    let tree = &analysis.tree;
    let has_many =
        |&it: &Position| tree.descendant_count(it) > MANY_CHILDREN && tree.children(it).nth(MANY_CHILDREN).is_some();
    let positions = batches(tree.len()).into_par_iter().flatten_iter().map(Position);
    let parents = positions.filter(has_many).filter(|&it| analysis.is_object(it));
    parents.map(|parent| (parent, largest_first(analysis, tree.children(parent).collect()))).collect()
}

fn by_holder(analysis: &Analysis) -> Vec<Vec<Position>> {
    let mut by_holder = vec![Vec::new(); analysis.holders.list().len()];
    for &(head, holder) in analysis.holders.heads() {
        by_holder[holder.0 as usize].extend(analysis.top_objects(head));
    }
    by_holder.into_iter().map(|objects| largest_first(analysis, objects)).collect()
}

fn branches_by_type(analysis: &Analysis, paths: &Flames, branch_of_path: &[usize]) -> Vec<Vec<usize>> {
    let mut by_type = vec![Vec::new(); analysis.types.ids().len()];
    for (id, type_id) in analysis.paths.iter().filter_map(|(id, path)| Some((id, path.type_id?))) {
        by_type[type_id.index()].push(branch_of_path[id.index()]);
    }
    for branches in &mut by_type {
        branches.sort_by_key(|&id| (Reverse(paths.branches[id].bytes), id));
        branches.dedup();
    }
    by_type
}

fn fields(paths: &Flames) -> OrderedMap<String, Vec<usize>> {
    let mut steps = Vec::from_iter((0..paths.branches.len()).filter(|&id| paths.branches[id].kind == BranchKind::Step));
    steps.sort_by_key(|&id| Reverse(paths.branches[id].bytes));
    let mut fields = OrderedMap::<_, Vec<_>>::default();
    steps.into_iter().for_each(|id| fields.entry(paths.branches[id].name.clone()).or_default().push(id));
    fields
}
