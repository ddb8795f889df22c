//! The tree behind `std::map` and `std::set`.

use super::node::Node;
use super::{Tracer, boxed};
use crate::debuginfo::Entry;
use crate::runtimes::dwarf::plan::{Plans, Step};
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::walk::{Job, Site, Walk};
use std::collections::VecDeque;

/// How many nodes ahead the walk is told to expect one.
const AHEAD: usize = 12;

struct Tree {
    root: u64,
    /// Which word of a node is the first of the three that link it to its children and its parent.
    links: u64,
    /// Which of those three is the parent.
    parent: u64,
    node: Node,
}

pub fn tree(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let node = Node::behind(plans, 4 * plans.word_size(), *info.parameters(record).get(1)?, true)?;
    boxed(Tree { root: info.field(record, &["_M_header", "_M_parent"])?.offset, links: 1, parent: 0, node })
}

/// The colour is one byte after the links.
pub fn libcxx_tree(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let word = plans.word_size();
    boxed(Tree { root: word, links: 0, parent: 2, node: Node::of_libcxx(plans, 3 * word + 1, record)? })
}

impl Tracer for Tree {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let root = walk.word(outer, step.offset + self.root);
        self.node.at(walk, root).map_or(root == 0, |block| walk.hold(site, self, block, step.shown_as, [0; 4]))
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        // Breadth first, so that the next nodes are known. Each comes with the one that has led to it.
        let mut nodes = VecDeque::from([(walk.program.blocks.range(job.block).start, 0)]);
        while let Some((address, from)) = nodes.pop_front() {
            nodes.get(AHEAD).inspect(|&&(later, _)| walk.expect(later));
            let block = if from == 0 { Some(job.block) } else { self.node.at(walk, address) };
            let block = block.filter(|&block| from == 0 || walk.coverage.is_untouched(block));
            let Some(bytes) = block.and_then(|block| self.node.scan(walk, job, block)) else { continue };
            // In a chunk the root's parent, which is the container, would pass for a node.
            let is_root = from == 0 && walk.is_surveying();
            // The parent too: in the middle of a rotation, a node is nobody's child.
            let links = (0..3).filter(|&link| !is_root || link != self.parent).map(|link| self.links + link);
            let others =
                links.map(|link| walk.word(bytes, link * walk.word_size())).filter(|&it| it != 0 && it != from);
            nodes.extend(others.map(|other| (other, address)));
        }
    }

    fn fitting(&self, walk: &mut Walk, value: &[u8], _look: Look) -> Option<u32> {
        let root = walk.word(value, self.root);
        self.node.at(walk, root).map(|_| 1).or((root == 0 || walk.program.blocks.find(root).is_some()).then_some(0))
    }
}
