//! Where in its block each value is that the walk has scanned, for an image that is to have values.

use super::paths::Path;
use super::plan::{Ty, has_pointers};
use super::walk::{Form, Site, Source, Trust, Walk};
use crate::allocators::BlockId;
use crate::graph::Interner;
use crate::process::Address;
use crate::values::{Column, Layout, Reading};
use heapstats_format::TypeId;
use heapstats_format::values::Recorder;
use rustc_hash::FxHashMap;

/// The placements are indexed for each so many blocks, so that a search among them stays in the cache.
const BLOCKS_PER_GROUP: usize = 64;

/// What some values are to the block that they are in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Held {
    /// The object itself.
    Whole,
    /// Elements, each of which is a key and a value if it is a map's pair.
    Elements { is_map: bool },
    /// Elements, keys or values, as the path says. The values follow their keys.
    At(Path),
}

/// Some values of one type that follow each other.
#[derive(Clone, Copy)]
struct Placement {
    block: BlockId,
    start: Address,
    count: u32,
    /// The position of their type, and of what they are to the block, among the kinds.
    kind: u32,
    is_certain: bool,
}

/// The placements that a walk has met so far.
#[derive(Default)]
pub struct Placements {
    list: Vec<Placement>,
    kinds: Interner<(Ty, Held)>,
}

/// How to read the values of one kind.
struct Kind {
    layout: Layout,
    stride: u64,
    held: Held,
}

/// How to read the values of all blocks that have a type. It needs no debug info, so any thread can use it.
#[derive(Default)]
pub struct Contents {
    /// In order of block.
    placements: Vec<Placement>,
    /// For each group of blocks, the position of its first placement.
    group_starts: Vec<u32>,
    kinds: Vec<Kind>,
    /// The kind of each type without pointers. The walk has no reason to scan the blocks of those.
    plain_types: FxHashMap<TypeId, Kind>,
}

impl Walk<'_> {
    /// Remembers that `bytes`, which lie at `site`, are values of `ty`.
    #[inline]
    pub fn place(&mut self, site: Site, bytes: &[u8], ty: Ty, held: Held) {
        if self.program.keeps_values {
            self.add_placement(site, bytes, ty, held);
        }
    }

    fn add_placement(&mut self, site: Site, bytes: &[u8], ty: Ty, held: Held) -> Option<()> {
        let (Source::Block(block), plan) = (site.source, self.plans.plan(ty)) else { return None };
        // An array of bytes is a string or a buffer, and has one value.
        let is_buffer = plan.is_byte && matches!(held, Held::Whole | Held::At(Path::ITEMS));
        (!self.is_surveying() && site.trust != Trust::Spare && !is_buffer).then_some(())?;
        let range = self.program.blocks.range(block);
        let offset = bytes.as_ptr().addr().checked_sub(self.program.memory.bytes_from(range.start).as_ptr().addr())?;
        let start = range.start.checked_add(offset as u64).filter(|start| range.contains(start))?;
        let count = (bytes.len() as u64).checked_div(plan.size)?.try_into().unwrap_or(u32::MAX);
        let kind = self.placements.kinds.insert_full((ty, held)).0 as u32;
        self.placements.list.push(Placement { block, start, count, kind, is_certain: site.trust == Trust::Certain });
        Some(())
    }

    /// Compiles the types of all placements, and drops those guesses that the name of their block has overruled.
    pub fn compile_placements(&mut self) -> Contents {
        if !self.program.keeps_values {
            return Contents::default();
        }
        let Placements { mut list, kinds } = std::mem::take(&mut self.placements);
        list.retain(|it| match kinds[it.kind as usize] {
            (ty, Held::Whole) => it.is_certain || self.names.is_made_from(self.type_id(it.block), ty),
            _ => true,
        });
        list.sort_by_key(|it| it.block);
        let (mut group_starts, mut plain_types) = (Vec::new(), FxHashMap::default());
        (0..)
            .zip(&list)
            .for_each(|(position, it)| group_starts.resize(it.block.index() / BLOCKS_PER_GROUP + 1, position));
        for (id, named) in Vec::from_iter(self.names.all()) {
            let plan = self.plans.plan(named.ty);
            let held = match named.form {
                _ if has_pointers(plan.steps) || plan.is_byte || plan.size == 0 => continue,
                Form::Plain => Held::Whole,
                Form::Array => Held::At(Path::ITEMS),
                _ => continue,
            };
            plain_types.insert(id, self.kind(named.ty, held));
        }
        Contents {
            placements: list,
            group_starts,
            kinds: kinds.into_iter().map(|(ty, held)| self.kind(ty, held)).collect(),
            plain_types,
        }
    }

    fn kind(&mut self, ty: Ty, held: Held) -> Kind {
        let layout = match held {
            Held::Whole => self.plans.layout(ty),
            Held::Elements { is_map } => self.plans.element_layout(ty, is_map),
            Held::At(path) => self.plans.layout(ty).within(&self.plans.paths.text(path), 0),
        };
        Kind { layout, stride: self.plans.plan(ty).size, held }
    }
}

impl Kind {
    fn column(&self, start: Address) -> Column<'_> {
        Column { layout: &self.layout, start, stride: self.stride }
    }
}

impl Contents {
    /// Records the values of the block that is being read, which has `type_id`. Returns whether they are known.
    pub fn read(&self, reading: &Reading, type_id: Option<TypeId>, out: &mut Recorder) -> bool {
        let (block, range) = (reading.block, reading.program.blocks.range(reading.block));
        let [start, end] = [0, 1].map(|next| self.group_starts.get(block.index() / BLOCKS_PER_GROUP + next));
        let [start, end] = [start, end].map(|it| it.map_or(self.placements.len(), |&position| position as usize));
        let group = &self.placements[start..end];
        let own = group[group.partition_point(|it| it.block < block)..].iter().take_while(|it| it.block == block);
        let mut own = own.map(|it| (it, &self.kinds[it.kind as usize])).peekable();
        if own.peek().is_none() {
            let Some(kind) = type_id.and_then(|id| self.plain_types.get(&id)) else { return false };
            match kind.held {
                Held::Whole if reading.program.blocks.fits(reading.block, kind.stride) => {
                    reading.fields(out, &kind.layout, range.start)
                }
                Held::Whole => return false,
                _ => reading.entries(out, &[kind.column(range.start)], (range.end - range.start) / kind.stride),
            }
        }
        let mut has_whole = false;
        while let Some((placement, kind)) = own.next() {
            let column = kind.column(placement.start);
            match own.next_if(|(_, next)| (kind.held, next.held) == (Held::At(Path::KEYS), Held::At(Path::VALUES))) {
                Some((values, of_values)) => {
                    reading.entries(out, &[column, of_values.column(values.start)], placement.count.into())
                }
                None if kind.held != Held::Whole => reading.entries(out, &[column], placement.count.into()),
                None if std::mem::replace(&mut has_whole, true) => {}
                None => reading.fields(out, &kind.layout, placement.start),
            }
        }
        true
    }
}
