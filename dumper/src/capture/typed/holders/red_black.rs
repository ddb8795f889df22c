//! The tree behind `std::map` and `std::set`.

use super::super::plan::{Action, Plans, Step};
use super::super::walk::{Job, Site, Walk, word};
use super::linked::Node;
use super::{Holder, hold};
use crate::debuginfo::Entry;
use crate::process::Memory;

/// A node starts with its colour, its parent, and its two children.
const CHILDREN: [u64; 2] = [2 * Memory::WORD, 3 * Memory::WORD];

struct Tree {
    root: u64,
    node: Node,
}

pub fn tree(plans: &mut Plans, record: &Entry) -> Option<Action> {
    let info = plans.info;
    let node = Node::behind(plans, 4 * Memory::WORD, *info.parameters(record).get(1)?, true)?;
    hold(Tree { root: info.field(record, &["_M_header", "_M_parent"])?.offset, node })
}

impl Holder for Tree {
    fn follow(&'static self, walk: &mut Walk, outer: &[u8], step: &Step, site: Site) -> bool {
        let root = word(outer, step.offset + self.root);
        self.node.at(walk, root).map_or(root == 0, |block| walk.hold(site, self, block, step.shown_as, [0; 4]))
    }

    fn scan(&'static self, walk: &mut Walk, job: &Job) {
        let mut nodes = vec![job.block];
        while let Some(block) = nodes.pop() {
            let Some(bytes) = self.node.scan(walk, job, block) else { continue };
            // The parent too: in the middle of a rotation, a node is nobody's child.
            let links =
                CHILDREN.into_iter().chain([Memory::WORD]).filter_map(|link| self.node.at(walk, word(bytes, link)));
            nodes.extend(links.filter(|&next| walk.cover.is_untouched(next)));
        }
    }
}
