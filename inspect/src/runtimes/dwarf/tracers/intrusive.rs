//! Boost's intrusive lists and sets, whose links are in the elements themselves.

use super::pointer::Pointer;
use super::{Tracer, boxed};
use crate::debuginfo::{Entry, Member};
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::walk::{Site, Source, Walk};
use heapstats_format::Strength;
use rustc_hash::FxHashSet;

/// The structs that have the links, and how many words of each are links.
const NODES: [(&str, u64); 6] = [
    ("list_node", 2),
    ("slist_node", 1),
    ("rbtree_node", 3),
    ("compact_rbtree_node", 3),
    ("avltree_node", 3),
    ("compact_avltree_node", 3),
];
/// The bits of a link that a colour or a balance may use.
const TAGS: u64 = 3;

struct Container {
    /// The offset of the container's own links, and how many there are.
    header: u64,
    links: u64,
    element: Ty,
}

/// The links in an element. Only the container holds, so they are borrowed.
struct Hook(u64);

fn links_of(name: &str) -> Option<u64> {
    NODES.iter().find(|(node, _)| *node == name).map(|&(_, links)| links)
}

/// One of Boost's intrusive containers, or the links in one of their elements.
pub fn recognise(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    if let Some(links) = links_of(record.base_name()) {
        return boxed(Hook(links));
    }
    let info = plans.info;
    ["list", "slist", "set", "multiset", "avl_set", "avl_multiset"].contains(&record.base_name()).then_some(())?;
    let links = |member: &Member| links_of(info.resolve(member.type_die)?.base_name());
    let header = info.find_member(record, |member| links(member).is_some())?;
    boxed(Container {
        header: header.offset,
        links: links(&header)?,
        element: plans.ty(*info.parameters(record).first()?),
    })
}

impl Tracer for Hook {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        for link in 0..self.0 {
            let address = walk.word(outer, step.offset + link * walk.word_size()) & !TAGS;
            Pointer::plain(None, Strength::Borrowed).follow_from(
                walk,
                &address.to_le_bytes(),
                step.shown_as,
                None,
                site,
            );
        }
        true
    }
}

impl Tracer for Container {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let (blocks, memory, word) = (walk.program.blocks, walk.program.memory, walk.word_size());
        let (plan, pointer) = (walk.plans.plan(self.element), Pointer::plain(Some(self.element), Strength::Raw));
        let mut waiting =
            Vec::from_iter((0..self.links).map(|link| walk.word(outer, step.offset + self.header + link * word)));
        let site = Site { path: walk.plans.paths.join(site.path, Path::ITEMS), ..site };
        let (mut seen, mut is_whole) = (FxHashSet::default(), true);
        while let Some(address) = waiting.pop().map(|link| link & !TAGS) {
            // The links end at the container itself.
            let Some(block) = blocks.find(address).filter(|&block| site.source != Source::Block(block)) else {
                continue;
            };
            let start = blocks.range(block).start;
            if !(blocks.fits(block, plan.size) || plan.polymorphic && walk.dynamic_class(start).is_some()) {
                is_whole = false;
            } else if seen.insert(block) {
                pointer.follow_from(walk, &start.to_le_bytes(), step.shown_as, None, site);
                waiting.extend((0..self.links).filter_map(|link| memory.word(address + link * word)));
            }
        }
        is_whole
    }
}
