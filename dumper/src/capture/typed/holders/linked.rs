//! Containers that are a chain of nodes: `LinkedList`, `std::list`, `std::forward_list` and the unordered ones.

use super::super::plan::{Action, Plans, Step, Ty};
use super::super::walk::{Job, Site, Walk, word};
use super::{Holder, hold};
use crate::debuginfo::{Die, Entry};
use crate::process::{Address, BlockId, Memory};

/// A node that holds one element.
pub struct Node {
    element: Ty,
    /// The element's offset and size.
    place: (u64, u64),
    size: u64,
    is_map: bool,
}

impl Node {
    /// libstdc++ keeps the element in an aligned buffer behind `header` bytes of links.
    pub fn behind(plans: &mut Plans, header: u64, element: Die, is_map: bool) -> Option<Self> {
        let alignment = plans.info.alignment_of(element).max(Memory::WORD);
        let place = (header.next_multiple_of(alignment), plans.info.size_of(element)?);
        Some(Self {
            element: plans.ty(element),
            place,
            size: place.0.checked_add(place.1)?.checked_next_multiple_of(alignment)?,
            is_map,
        })
    }

    pub fn at(&self, walk: &Walk, address: Address) -> Option<BlockId> {
        // A hash table may keep each element's hash behind it.
        walk.block_of(address, self.size)
            .or_else(|| walk.block_of(address, self.size + Memory::WORD).filter(|_| self.is_map))
    }

    /// Scans the node's element, and returns its bytes, unless it has been seen.
    pub fn scan<'a>(&self, walk: &mut Walk<'a>, job: &Job, block: BlockId) -> Option<&'a [u8]> {
        let (bytes, site) = walk.enter_part(job, block)?;
        let steps = walk.plans.element(self.element, self.is_map);
        walk.scan(steps, bytes.get(self.place.0 as usize..)?.get(..self.place.1 as usize)?, site);
        Some(bytes)
    }
}

struct Chain {
    first: u64,
    /// The offset of the link in a node.
    next: u64,
    /// The offsets of the length, and of a hash table's buckets and their count.
    length: Option<u64>,
    buckets: Option<(u64, u64)>,
    node: Node,
}

pub fn rust_list(plans: &mut Plans, record: &Entry) -> Option<Action> {
    let info = plans.info;
    let first = info.field(record, &["head", "pointer"])?;
    let node = info.resolve(info.pointee(first.type_die)?)?;
    let (element, next) = (info.field(&node, &["element"])?, info.field(&node, &["next", "pointer"])?.offset);
    let node = Node {
        element: plans.ty(element.type_die),
        place: (element.offset, info.size_of(element.type_die)?),
        size: node.size?,
        is_map: false,
    };
    hold(Chain { first: first.offset, next, length: None, buckets: None, node })
}

pub fn cpp_list(plans: &mut Plans, record: &Entry) -> Option<Action> {
    let info = plans.info;
    let links = if info.field(record, &["_M_prev"]).is_some() { 2 } else { 1 };
    let node = Node::behind(plans, links * Memory::WORD, *info.parameters(record).first()?, false)?;
    let length = info.field(record, &["_M_size"]).map(|length| length.offset);
    hold(Chain { first: info.field(record, &["_M_next"])?.offset, next: 0, length, buckets: None, node })
}

pub fn cpp_hash_table(plans: &mut Plans, record: &Entry) -> Option<Action> {
    let info = plans.info;
    let offset = |name| Some(info.field(record, &[name])?.offset);
    let node = Node::behind(plans, Memory::WORD, *info.parameters(record).get(1)?, true)?;
    let buckets = Some((offset("_M_buckets")?, offset("_M_bucket_count")?));
    hold(Chain { first: offset("_M_before_begin")?, next: 0, length: offset("_M_element_count"), buckets, node })
}

impl Holder for Chain {
    fn follow(&'static self, walk: &mut Walk, outer: &[u8], step: &Step, site: Site) -> bool {
        let field = |offset| word(outer, step.offset + offset);
        let (first, length) = (field(self.first), self.length.map_or(u64::MAX, field));
        let buckets = self.buckets.and_then(|(pointer, count)| {
            walk.block_of(field(pointer), field(count).checked_mul(Memory::WORD)?).filter(|_| field(count) > 1)
        });
        match buckets.or(self.node.at(walk, first).filter(|_| length > 0)) {
            Some(block) => walk.hold(site, self, block, step.shown_as, [first, length, buckets.is_some().into(), 0]),
            None => length == 0,
        }
    }

    fn scan(&'static self, walk: &mut Walk, job: &Job) {
        let [mut next, length, has_buckets, _] = job.words;
        if has_buckets != 0 && walk.enter_part(job, job.block).is_none() {
            return;
        }
        // `std::list` ends at its own header, which may look like a node; so count. One more may be half inserted.
        for _ in 0..length {
            let Some(bytes) = self.node.at(walk, next).and_then(|block| self.node.scan(walk, job, block)) else {
                break;
            };
            next = word(bytes, self.next);
        }
        let site = Site {
            source: super::super::walk::Source::Block(job.block),
            path: super::super::paths::Path::EMPTY,
            trust: job.trust,
        };
        if self.node.at(walk, next).is_none_or(|block| walk.cover.is_untouched(block)) {
            walk.guess(&next.to_le_bytes(), site);
        }
    }
}
