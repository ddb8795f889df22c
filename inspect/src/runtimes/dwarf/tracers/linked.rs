//! Containers that are a chain of nodes: `LinkedList`, `std::list`, `std::forward_list` and the unordered ones.

use super::node::Node;
use super::{Tracer, boxed};
use crate::debuginfo::Entry;
use crate::runtimes::dwarf::plan::{Plans, Step};
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::walk::{Job, Site, Walk};

/// How many nodes ahead the walk is told to expect one.
const AHEAD: u64 = 8;

/// A container whose nodes are a singly linked list.
struct Chain {
    /// The offset of the pointer to the first node.
    first: u64,
    /// The offset of the link in a node.
    next: u64,
    /// The offsets of the length, and of a hash table's buckets and their count.
    length: Option<u64>,
    buckets: Option<(u64, u64)>,
    node: Node,
}

/// Rust's `LinkedList`.
pub fn rust_list(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let first = info.field(record, &["head", "pointer"])?;
    let node = info.resolve(info.pointee(first.type_die)?)?;
    let (element, next) = (info.field(&node, &["element"])?, info.field(&node, &["next", "pointer"])?.offset);
    let node = Node::described(plans, element, node.size?)?;
    boxed(Chain { first: first.offset, next, length: None, buckets: None, node })
}

/// libstdc++'s `list` and `forward_list`.
pub fn cpp_list(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let links = if info.field(record, &["_M_prev"]).is_some() { 2 } else { 1 };
    let node = Node::behind(plans, links * plans.word_size(), *info.parameters(record).first()?, false)?;
    let length = info.field(record, &["_M_size"]).map(|length| length.offset);
    boxed(Chain { first: info.field(record, &["_M_next"])?.offset, next: 0, length, buckets: None, node })
}

/// libstdc++'s unordered containers.
pub fn cpp_hash_table(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let offset = |name| Some(info.field(record, &[name])?.offset);
    let node = Node::behind(plans, plans.word_size(), *info.parameters(record).get(1)?, true)?;
    let buckets = Some((offset("_M_buckets")?, offset("_M_bucket_count")?));
    boxed(Chain { first: offset("_M_before_begin")?, next: 0, length: offset("_M_element_count"), buckets, node })
}

/// libc++'s lists. `links` is 2 for a `list`, whose nodes and header start with the link backwards, and 1 for a
/// `forward_list`.
pub fn libcxx_list(plans: &mut Plans, record: &Entry, links: u64) -> Option<Box<dyn Tracer>> {
    let (word, element) = (plans.word_size(), *plans.info.parameters(record).first()?);
    let (node, next) = (Node::behind(plans, links * word, element, false)?, (links - 1) * word);
    boxed(Chain { first: next, next, length: (links == 2).then_some(2 * word), buckets: None, node })
}

/// libc++'s unordered containers. A node starts with its link and its hash.
pub fn libcxx_hash_table(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let word = plans.word_size();
    let node = Node::of_libcxx(plans, 2 * word, record)?;
    boxed(Chain { first: 2 * word, next: 0, length: Some(3 * word), buckets: Some((0, word)), node })
}

impl Tracer for Chain {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let field = |offset| walk.word(outer, step.offset + offset);
        let (first, length) = (field(self.first), self.length.map_or(u64::MAX, field));
        let buckets =
            self.buckets.map(|(pointer, count)| (field(pointer), field(count))).filter(|&(_, count)| count > 1);
        let buckets =
            buckets.and_then(|(pointer, count)| walk.storage_at(pointer, count.checked_mul(walk.word_size())?));
        match buckets.or(self.node.at(walk, first).filter(|_| length > 0)) {
            Some(block) => walk.hold(site, self, block, step.shown_as, [first, length, buckets.is_some().into(), 0]),
            None => length == 0,
        }
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let [mut next, length, has_buckets, _] = job.words;
        if has_buckets != 0 && walk.enter_part(job, job.block).is_none() {
            return;
        }
        // `std::list` ends at its own header, which may look like a node; so count. One more may be half inserted.
        let (memory, mut ahead) = (walk.program.memory, next);
        for count in 0..length {
            // The links of a long list are followed a little ahead, which is all that has to wait for memory.
            for _ in (0..1 + u64::from(count < AHEAD)).filter(|_| length > 2 * AHEAD) {
                ahead = memory.word(ahead.wrapping_add(self.next)).unwrap_or(0);
                walk.expect(ahead);
            }
            let Some(bytes) = self.node.at(walk, next).and_then(|block| self.node.scan(walk, job, block)) else {
                break;
            };
            next = walk.word(bytes, self.next);
        }
        if self.node.at(walk, next).is_none_or(|block| walk.coverage.is_untouched(block)) {
            walk.guess_for(job, next);
        }
    }

    fn fitting(&self, walk: &mut Walk, value: &[u8], _look: Look) -> Option<u32> {
        let is_empty = self.length.is_some_and(|length| walk.word(value, length) == 0);
        Some((!is_empty && self.node.at(walk, walk.word(value, self.first)).is_some()).into())
    }
}
