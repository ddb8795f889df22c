//! A block of a linked container, which holds one element.

use crate::allocators::BlockId;
use crate::debuginfo::{Die, Entry, Member};
use crate::process::Address;
use crate::runtimes::dwarf::contents::Held;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Plans, Ty};
use crate::runtimes::dwarf::walk::{Job, Site, Walk};

pub struct Node {
    /// The element, or else a map's key and its value.
    parts: Vec<Part>,
    size: u64,
    /// The element is a pair, or a set's; and libstdc++ may keep its hash behind it.
    is_map: bool,
}

struct Part {
    ty: Ty,
    offset: u64,
    size: u64,
    /// Missing for a whole element.
    path: Option<Path>,
}

impl Node {
    pub fn described(plans: &mut Plans, element: Member, size: u64) -> Option<Self> {
        let (ty, offset) = (plans.ty(element.type_die), element.offset);
        Some(Self {
            parts: vec![Part { ty, offset, size: plans.info.size_of(element.type_die)?, path: None }],
            size,
            is_map: false,
        })
    }

    /// The element lies behind `header` bytes of links.
    pub fn behind(plans: &mut Plans, header: u64, element: Die, is_map: bool) -> Option<Self> {
        Some(Self { is_map, ..Self::of_parts(plans, header, &[(element, None)])? })
    }

    /// For a set or a map. libc++ wraps a map's pair in a type that is often not described.
    pub fn of_libcxx(plans: &mut Plans, header: u64, container: &Entry) -> Option<Self> {
        match plans.info.parameters(container)[..] {
            [key, value, ..] if container.base_name().ends_with("map") => {
                Self::of_parts(plans, header, &[(key, Some(Path::KEYS)), (value, Some(Path::VALUES))])
            }
            [element, ..] => Self::behind(plans, header, element, false),
            [] => None,
        }
    }

    fn of_parts(plans: &mut Plans, header: u64, types: &[(Die, Option<Path>)]) -> Option<Self> {
        let info = plans.info;
        let alignment = types.iter().map(|&(die, _)| info.alignment_of(die)).max()?;
        let (mut end, mut parts) = (header.next_multiple_of(alignment), Vec::new());
        for &(die, path) in types {
            let (offset, size) = (end.checked_next_multiple_of(info.alignment_of(die))?, info.size_of(die)?);
            parts.push(Part { ty: plans.ty(die), offset, size, path });
            end = offset.checked_add(size)?;
        }
        let size = end.checked_next_multiple_of(alignment.max(plans.word_size()))?;
        Some(Self { parts, size, is_map: false })
    }

    pub fn at(&self, walk: &mut Walk, address: Address) -> Option<BlockId> {
        let with_hash = || walk.block_of(address, self.size.saturating_add(walk.word_size())).filter(|_| self.is_map);
        walk.block_of(address, self.size).or_else(with_hash).or_else(|| walk.storage_at(address, self.size))
    }

    /// Scans the node's element, and returns its bytes, unless it has been seen.
    pub fn scan<'a>(&self, walk: &mut Walk<'a>, job: &Job, block: BlockId) -> Option<&'a [u8]> {
        let (bytes, site) = walk.enter_part(job, block)?;
        for part in &self.parts {
            let (steps, site, held) = match part.path {
                Some(path) => (walk.plans.plan(part.ty).steps, Site { path, ..site }, Held::At(path)),
                None => (walk.plans.element(part.ty, self.is_map), site, Held::Elements { is_map: self.is_map }),
            };
            let value = bytes.get(part.offset as usize..)?.get(..part.size as usize)?;
            walk.place(site, value, part.ty, held);
            walk.scan_value(steps, value, site);
        }
        Some(bytes)
    }
}
