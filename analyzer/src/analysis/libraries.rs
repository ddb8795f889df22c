//! Names the untyped blocks of a path after the library that they belong to.
//!
//! Three things tell: most of them point at its code or data, its functions have made them, or they lie below one of the
//! types that it has added to an interpreter. What a library's block points at may be the user's, so that tells nothing.

use super::paths::{PathId, Paths};
use super::placement::Placement;
use super::{Analysis, Sources};
use heapstats_format::facts::{Facts, Note};
use heapstats_notation::libraries;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Fewer samples than this say too little of the blocks that have none.
const LEAST_SAMPLES: u64 = 3;
/// A library gets a note if it has one part in so many of the heap.
const NOTABLE_SHARE: u64 = 5;

/// Gives the untyped ones among `paths` their libraries, as far as those are known.
pub fn name(Sources { nodes, tree, .. }: Sources, paths: &mut Paths, placement: &Placement) {
    let (facts, path_of) = (&nodes.facts, |node: u32| placement.of(tree.position(node)));
    if facts.libraries.is_empty() {
        return;
    }
    // By path and library, how many blocks point at it; and how many samples it has made, or has not.
    let (mut pointing, mut made) = (Votes::default(), Votes::default());
    for (index, library) in facts.libraries.iter().enumerate() {
        library.blocks.iter().for_each(|(object, _)| pointing.add(path_of(object.0), Some(index)));
    }
    let makers = makers(facts);
    facts.sampling.samples.iter().for_each(|it| made.add(path_of(it.object.0), makers[it.stack as usize]));
    let (pointing, made) = (pointing.leaders(), made.leaders());
    let extensions = facts.libraries.iter().enumerate().flat_map(|(index, library)| {
        library.extension_types.iter().map(move |id| (&*nodes.catalog.types[id.0 as usize].name, index))
    });
    let (extensions, mut above) = (FxHashMap::from_iter(extensions), Vec::<Option<usize>>::new());
    let names = Vec::from_iter(facts.libraries.iter().map(|library| Arc::<str>::from(library.name())));
    for (id, path) in (0..).map(PathId).zip(&mut paths.list) {
        let inherited = path.parent.and_then(|parent| above[parent.index()]);
        above.push(extensions.get(&*path.kind.name).copied().or(inherited.filter(|_| !path.kind.is_users)));
        if path.kind.is_size {
            let by_pointers = pointing.get(&id).filter(|lead| 2 * lead.votes > path.own.count);
            let by_maker = made.get(&id).filter(|lead| lead.votes >= LEAST_SAMPLES.max(lead.all - lead.all / 10));
            let library = by_pointers.or(by_maker).map_or(inherited, |lead| lead.library);
            path.library = library.map(|index| names[index].clone());
        }
    }
}

/// For each sampled stack, the library whose constructor has made its blocks.
///
/// A single call into a library may be to its wrapper of malloc, so the two innermost calls must be the library's.
fn makers(facts: &Facts) -> Vec<Option<usize>> {
    let is_allocators = Vec::from_iter(facts.modules.iter().map(|module| libraries::of_module(&module.name).is_some()));
    let maker = |stack: &Vec<u32>| {
        let modules = stack.iter().map(|&location| facts.sampling.locations[location as usize].module);
        let mut modules = modules.filter(|module| module.is_none_or(|position| !is_allocators[position as usize]));
        let module = modules.next()?.filter(|&first| modules.next() == Some(Some(first)))?;
        facts.libraries.iter().position(|library| library.module == module)
    };
    facts.sampling.stacks.iter().map(maker).collect()
}

/// How many objects of each path speak for each library, or for none.
#[derive(Default)]
struct Votes(FxHashMap<(PathId, Option<usize>), u64>);

/// The library that has the most votes at one path.
#[derive(Default)]
struct Lead {
    library: Option<usize>,
    votes: u64,
    all: u64,
}

impl Votes {
    fn add(&mut self, path: PathId, library: Option<usize>) {
        *self.0.entry((path, library)).or_default() += 1;
    }

    fn leaders(self) -> FxHashMap<PathId, Lead> {
        let mut leaders = FxHashMap::<PathId, Lead>::default();
        for ((path, library), votes) in self.0 {
            let lead = leaders.entry(path).or_default();
            (lead.votes, lead.library) = (lead.votes, lead.library).max((votes, library));
            lead.all += votes;
        }
        leaders
    }
}

impl Analysis {
    /// A note on each library without debug info whose untyped blocks are much of the heap.
    pub fn notes_on_libraries(&self) -> Vec<Note> {
        let mut by_name = FxHashMap::<&str, u64>::default();
        for (_, path) in self.paths.iter() {
            path.library.as_ref().inspect(|name| *by_name.entry(name).or_default() += path.own.bytes);
        }
        let undescribed = self.nodes.facts.libraries.iter().filter(|library| !library.has_types);
        let notes = undescribed.filter_map(|library| {
            let bytes =
                by_name.remove(library.name()).filter(|&bytes| bytes >= (self.bytes() / NOTABLE_SHARE).max(1 << 20))?;
            Some(Note::LibraryWithoutDebugInfo { library: library.name().into(), bytes })
        });
        notes.collect()
    }
}
