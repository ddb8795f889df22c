//! The tree behind `std::map` and `std::set`.

use super::node::Node;
use super::{Tracer, boxed};
use crate::debuginfo::Entry;
use crate::runtimes::dwarf::plan::{Plans, Step};
use crate::runtimes::dwarf::walk::{Job, Site, Walk};

struct Tree {
    root: u64,
    /// Which word of a node is the first of the three that link it to its children and its parent.
    links: u64,
    node: Node,
}

pub fn tree(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let node = Node::behind(plans, 4 * plans.word_size(), *info.parameters(record).get(1)?, true)?;
    boxed(Tree { root: info.field(record, &["_M_header", "_M_parent"])?.offset, links: 1, node })
}

/// The colour is one byte after the links.
pub fn libcxx_tree(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let word = plans.word_size();
    boxed(Tree { root: word, links: 0, node: Node::of_libcxx(plans, 3 * word + 1, record)? })
}

impl Tracer for Tree {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let root = walk.word(outer, step.offset + self.root);
        self.node.at(walk, root).map_or(root == 0, |block| walk.hold(site, self, block, step.shown_as, [0; 4]))
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let mut nodes = vec![job.block];
        while let Some(block) = nodes.pop() {
            let Some(bytes) = self.node.scan(walk, job, block) else { continue };
            // The parent too: in the middle of a rotation, a node is nobody's child.
            let links = (self.links..self.links + 3).map(|link| walk.word(bytes, link * walk.word_size()));
            let links = links.filter_map(|link| self.node.at(walk, link));
            nodes.extend(links.filter(|&next| walk.coverage.is_untouched(next)));
        }
    }
}
