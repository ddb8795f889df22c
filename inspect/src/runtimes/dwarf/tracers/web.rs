//! Containers whose nodes are linked in several ways at once: Boost's `multi_index_container` and unordered ones.
//!
//! Their links differ with each kind of index and each version. So every word of a node outside its element is taken
//! for a link, and every block of a node's size that a link leads to is a node. Any other is a table of links.

use super::{Tracer, boxed};
use crate::allocators::BlockId;
use crate::debuginfo::{Die, Entry, Member};
use crate::runtimes::dwarf::contents::Held;
use crate::runtimes::dwarf::plan::{Plans, Step, Ty};
use crate::runtimes::dwarf::walk::{Job, Site, Walk};
use std::ops::Range;

/// What the field is called in which a node has its element.
const STORAGE: [&str; 3] = ["space", "value_base_", "buf"];

struct Web {
    /// The offsets of the container's own links. The first leads to a block that has no element.
    links: Vec<u64>,
    node_size: u64,
    element: Ty,
    /// Where a node has its element.
    storage: Range<u64>,
    is_map: bool,
}

fn web(plans: &mut Plans, links: Vec<u64>, node: Die, element: Die, is_map: bool) -> Option<Box<dyn Tracer>> {
    let (info, node) = (plans.info, plans.info.resolve(node)?);
    let start = info.find_member(&node, |member| STORAGE.contains(&member.name))?.offset;
    let storage = start..start.checked_add(info.size_of(element)?)?;
    boxed(Web {
        links,
        node_size: node.size.filter(|&size| size > storage.end - start)?,
        element: plans.ty(element),
        storage,
        is_map,
    })
}

/// Boost's `multi_index_container`, which points at a header that is laid out like a node.
pub fn multi_index(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let is_header = |member: &Member| member.name == "member" && info.pointee(member.type_die).is_some();
    let header = info.find_member(record, is_header)?;
    // The buckets of an index that is empty are linked to nothing.
    let others = (0..record.size?).step_by(plans.word_size() as usize).filter(|&offset| offset != header.offset);
    let links = [header.offset].into_iter().chain(others).collect();
    web(plans, links, info.pointee(header.type_die)?, *info.parameters(record).first()?, false)
}

/// The `table` of Boost's unordered maps and sets.
pub fn unordered(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let buckets = info.field(record, &["buckets_", "buckets"]).or_else(|| info.field(record, &["buckets_"]))?;
    let links = [buckets].into_iter().chain(info.field(record, &["buckets_", "groups"])).map(|member| member.offset);
    let node = ["node", "node_type"].into_iter().find_map(|name| info.nested_type(record, name)).or_else(|| {
        let pointer = info.nested_type(record, "node_pointer")?;
        info.pointee(pointer)
    })?;
    let element = super::value_type(plans, record)?;
    web(plans, links.collect(), node, element, true)
}

impl Web {
    fn is_node(&self, walk: &Walk, block: BlockId) -> bool {
        walk.program.blocks.fits(block, self.node_size)
    }
}

impl Tracer for Web {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let blocks = walk.program.blocks;
        let [first, others @ ..] =
            &Vec::from_iter(self.links.iter().map(|link| walk.word(outer, step.offset + link)))[..]
        else {
            return false;
        };
        let at_start = |address: &u64| blocks.find(*address).filter(|&block| blocks.range(block).start == *address);
        let Some(header) = at_start(first) else { return false };
        let mut tables = others.iter().filter(|address| at_start(address).is_some()).copied();
        let words = [(); 4].map(|()| tables.next().unwrap_or(0));
        walk.hold(site, self, header, step.shown_as, words)
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let (blocks, word, steps) =
            (walk.program.blocks, walk.word_size(), walk.plans.element(self.element, self.is_map));
        let header_is_node = !self.is_map;
        // A table may be of a node's size by chance, so those that the container itself points at go first.
        let mut waiting = Vec::from_iter(job.words.iter().filter_map(|&address| Some((blocks.find(address)?, false))));
        waiting.push((job.block, false));
        let tables = Vec::from_iter(waiting.iter().map(|&(block, _)| block));
        while let Some((block, has_element)) = waiting.pop() {
            let Some((bytes, site)) = walk.enter_part(job, block) else { continue };
            let is_laid_out = has_element || block == job.block && header_is_node;
            let size = if is_laid_out { self.node_size } else { bytes.len() as u64 };
            for offset in
                (0..size).step_by(word as usize).filter(|offset| !is_laid_out || !self.storage.contains(offset))
            {
                // A link has a colour in its lowest bit.
                let address = walk.word(bytes, offset) & !1;
                match blocks.find(address).filter(|next| !tables.contains(next)) {
                    Some(next) if self.is_node(walk, next) && walk.coverage.is_untouched(next) => {
                        waiting.push((next, true))
                    }
                    Some(next) if !self.is_node(walk, next) => walk.guess_for(job, address),
                    _ => {}
                }
            }
            if let Some(element) =
                bytes.get(self.storage.start as usize..self.storage.end as usize).filter(|_| has_element)
            {
                walk.place(site, element, self.element, Held::Elements { is_map: self.is_map });
                walk.scan(steps, element, site);
            }
        }
    }
}
