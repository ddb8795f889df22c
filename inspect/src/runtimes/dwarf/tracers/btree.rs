//! Rust's `BTreeMap`. An internal node is a leaf with pointers to its children behind it.

use super::{Tracer, boxed};
use crate::allocators::BlockId;
use crate::debuginfo::{Entry, UNKNOWN};
use crate::process::Address;
use crate::runtimes::dwarf::contents::Held;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::walk::{Job, Site, Walk, number};

struct Tree {
    root: u64,
    leaf_size: u64,
    capacity: u64,
    length: (u64, u64),
    /// The keys and the values: their offset in a node, their type and their label.
    arrays: [(u64, Ty, Path); 2],
}

pub fn map(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let root = info.field(record, &["root", "node", "pointer"])?;
    let leaf = info.resolve(info.pointee(root.type_die)?)?;
    let [keys, values, length] = ["keys", "vals", "len"].map(|name| info.field(&leaf, &[name]));
    let &[key, value, ..] = &info.parameters(record)[..] else { return None };
    let key_path = if info.size_of(value) == Some(0) { Path::ITEMS } else { Path::KEYS };
    boxed(Tree {
        root: root.offset,
        leaf_size: leaf.size?,
        capacity: info.length_of(&info.resolve(keys?.type_die)?)?,
        length: (length?.offset, info.size_of(length?.type_die)?.min(8)),
        arrays: [(keys?.offset, plans.ty(key), key_path), (values?.offset, plans.ty(value), Path::VALUES)],
    })
}

impl Tree {
    /// The size of its block tells what kind a node is, even if the optimiser has dropped the tree's height.
    fn node(&self, walk: &Walk, address: Address) -> Option<(BlockId, bool)> {
        let internal =
            walk.block_of(address, self.leaf_size + (self.capacity + 1) * walk.word_size()).map(|block| (block, true));
        internal.or_else(|| Some((walk.block_of(address, self.leaf_size)?, false)))
    }
}

impl Tracer for Tree {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let root = self.node(walk, walk.word(outer, step.offset + self.root));
        root.is_some_and(|(block, is_internal)| {
            walk.hold(site, self, block, step.shown_as, [is_internal.into(), 0, 0, 0])
        })
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let mut nodes = vec![(job.block, job.words[0] != 0)];
        while let Some((block, is_internal)) = nodes.pop() {
            let Some((bytes, site)) = walk.enter_part(job, block) else { continue };
            let length = number(bytes, self.length);
            if length > self.capacity {
                walk.guess(bytes, site);
                continue;
            }
            walk.record_fill(block, length, self.capacity);
            for (offset, ty, path) in self.arrays {
                let plan = walk.plans.plan(ty);
                let values =
                    bytes.get(offset as usize..).and_then(|rest| rest.get(..length.saturating_mul(plan.size) as usize));
                walk.place(site, values.unwrap_or_default(), ty, Held::At(path));
                walk.scan_values(plan.steps, values.unwrap_or_default(), plan.size, Site { path, ..site });
            }
            let children = (0..=length)
                .filter(|_| is_internal)
                .map(|index| walk.word(bytes, self.leaf_size + index * walk.word_size()));
            nodes.extend(children.filter(|&child| child != UNKNOWN).filter_map(|child| self.node(walk, child)));
        }
    }
}
