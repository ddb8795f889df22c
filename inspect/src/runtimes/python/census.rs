//! Which blocks are Python's objects. The collector's lists lack most, so every block is asked for a header.

use super::classes::{Class, Kind};
use super::layout::flags;
use super::parts::{Part, PartKind};
use super::reader::Reader;
use crate::allocators::{BlockId, BlockRun, Blocks};
use crate::cpu;
use crate::graph::Interner;
use crate::process::{Address, READ_AHEAD};
use crate::program::Program;
use rustc_hash::FxHashMap;

/// What stands before an object comes in steps of this size: each debug header, the collector's links, and its
/// attributes' pointers.
const STEP: u64 = 16;
/// The bits that are 0 in the address of every object, and in which C code may keep a tag.
pub const TAG_BITS: u64 = 7;
/// No instance's fixed part is larger.
const LARGEST_BASIC_SIZE: u64 = 1 << 20;

/// A class of a [`Census`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ClassId(pub u32);

/// A block that is an object.
#[derive(Clone, Copy)]
pub struct Object {
    pub block: BlockId,
    pub address: Address,
    pub class: ClassId,
}

/// What a block is, in 32 bits. An object has the position of its class, and how many steps stand before its header.
/// A part has a flag, its kind, and its size or else 0.
#[derive(Clone, Copy, PartialEq)]
struct Entry(u32);

impl Entry {
    const NATIVE: Self = Self(u32::MAX);
    const IS_PART: u32 = 1 << 31;
    const SIZE_BITS: u32 = 27;

    fn of_object(class: usize, offset: u64) -> Self {
        Self((class as u32) << 3 | (offset / STEP) as u32)
    }

    #[inline]
    fn object(self) -> Option<(usize, u64)> {
        (self.0 < Self::IS_PART).then_some(((self.0 >> 3) as usize, u64::from(self.0 & 7) * STEP))
    }

    #[inline]
    fn part(self) -> Option<(PartKind, u32)> {
        let &(kind, _) = PartKind::ALL.get((self.0.checked_sub(Self::IS_PART)? >> Self::SIZE_BITS) as usize)?;
        Some((kind, self.0 % (1 << Self::SIZE_BITS)))
    }
}

/// The objects of an interpreter, and their classes.
pub struct Census<'a> {
    blocks: &'a Blocks,
    entries: Vec<Entry>,
    pub classes: Vec<Class>,
    /// The objects of the kinds that are looked for by kind.
    listed: Vec<(Kind, Address)>,
    /// The sizes of parts that their entries have no room for.
    large_sizes: FxHashMap<BlockId, u32>,
}

impl<'a> Census<'a> {
    /// Looks at every block of `program`.
    pub fn take(program: Program<'a>, reader: Reader) -> Self {
        let (entries, (classes, listed, large_sizes)) = (Vec::with_capacity(program.blocks.len()), <_>::default());
        let mut census = Self { blocks: program.blocks, entries, classes, listed, large_sizes };
        let mut addresses = Interner::default();
        let probe = |run: &BlockRun| {
            let mut probe = Probe { reader, shapes: FxHashMap::default(), classes: Vec::new() };
            let entries: Vec<Entry> = program.blocks.ranges(run).map(|range| probe.entry(range)).collect();
            (entries, probe.classes)
        };
        program.process.workers.for_each(&program.blocks.runs(), probe, |(entries, classes)| {
            let positions: Vec<usize> = classes.into_iter().map(|class| addresses.insert_full(class).0).collect();
            let renumber = |(class, offset): (usize, u64)| Entry::of_object(positions[class], offset);
            census.entries.extend(entries.into_iter().map(|entry| entry.object().map_or(entry, renumber)));
        });
        census.classes = addresses.into_iter().map(|address| Class::read(program, reader, address)).collect();
        let is_listed = |class: &Class| matches!(class.kind, Kind::Class | Kind::Code | Kind::Module);
        let listed = census.objects_where(program, &Vec::from_iter(census.classes.iter().map(is_listed)));
        census.listed = listed.into_iter().map(|object| (census.class(object.class).kind, object.address)).collect();
        census
    }

    /// The objects of the classes that are `wanted`, which is by class.
    pub fn objects_where(&self, program: Program, wanted: &[bool]) -> Vec<Object> {
        let runs = if wanted.contains(&true) { self.blocks.runs() } else { Vec::new() };
        program.process.workers.collect(&runs, |run| self.objects_in(run, wanted).collect())
    }

    /// Like [`Self::objects_where`], for one `run` of blocks.
    #[inline]
    pub fn objects_in(&self, run: &BlockRun, wanted: &[bool]) -> impl Iterator<Item = Object> {
        let is_wanted = move |(_, entry): &(_, &Entry)| entry.object().is_some_and(|(class, _)| wanted[class]);
        run.ids().zip(&self.entries[run.indexes()]).filter(is_wanted).filter_map(|(block, _)| self.object(block))
    }

    /// The reference count of `object`, if references alone make it up.
    ///
    /// The interpreter also counts its caches' references to classes and to interned strings, and hides some of those.
    #[inline]
    pub fn count_of(&self, reader: Reader, object: Object) -> Option<u32> {
        match self.class(object.class).kind {
            Kind::Class => None,
            Kind::Str if reader.has_state(object.address, reader.layout.str_interned_mask) => None,
            _ => reader.reference_count(object.address)?.try_into().ok(),
        }
    }

    /// Whether `block` is an object.
    #[inline]
    pub fn is_object(&self, block: BlockId) -> bool {
        self.entries[block.index()].object().is_some()
    }

    /// Whether `block` is an object or a part of one.
    #[inline]
    pub fn has(&self, block: BlockId) -> bool {
        self.entries[block.index()] != Entry::NATIVE
    }

    /// The kind of part that `block` is, and the bytes that were asked for if they are known.
    #[inline]
    pub fn part(&self, block: BlockId) -> Option<(PartKind, Option<u32>)> {
        let (kind, size) = self.entries[block.index()].part()?;
        Some((kind, if size > 0 { Some(size) } else { self.large_sizes.get(&block).copied() }))
    }

    /// The object that `block` is.
    #[inline(always)]
    pub fn object(&self, block: BlockId) -> Option<Object> {
        let (class, offset) = self.entries[block.index()].object()?;
        Some(Object { block, address: self.blocks.range(block).start + offset, class: ClassId(class as u32) })
    }

    /// The object at exactly `address`. Those in the interpreter's own data are no blocks, and are not found.
    #[inline(always)]
    pub fn object_at(&self, address: Address) -> Option<Object> {
        self.object(self.blocks.find(address)?).filter(|object| object.address == address)
    }

    /// The class that has the `id`.
    #[inline]
    pub fn class(&self, id: ClassId) -> &Class {
        &self.classes[id.0 as usize]
    }

    /// The addresses of all classes, of all code objects, or of all modules.
    pub fn objects_of_kind(&self, wanted: Kind) -> impl Iterator<Item = Address> {
        self.listed.iter().filter(move |(kind, _)| *kind == wanted).map(|&(_, address)| address)
    }

    /// Records that a block is a part, even if it has looked like an object.
    #[inline]
    pub fn add_part(&mut self, Part { block, kind, size, .. }: Part) {
        let mut size = size.map_or(0, u32::from);
        if size >> Entry::SIZE_BITS != 0 {
            self.large_sizes.insert(block, std::mem::take(&mut size));
        }
        self.entries[block.index()] = Entry(Entry::IS_PART | (kind as u32) << Entry::SIZE_BITS | size);
    }
}

/// What a class demands of the block of an instance.
#[derive(Clone, Copy)]
struct Shape {
    /// The bytes before the header.
    preheader: u64,
    /// The most bytes from the header on.
    largest: u64,
}

impl Shape {
    fn read(reader: Reader, class: Address) -> Option<Self> {
        let (layout, word) = (reader.layout, |offset| reader.word(class, offset));
        let (flags, size) = (word(layout.type_flags), word(layout.type_basic_size));
        if !(layout.object_size..LARGEST_BASIC_SIZE).contains(&size) || !reader.is_class(class) {
            return None;
        }
        let has_links = flags & flags::HAS_GC != 0 && !layout.is_free_threaded;
        let is_managed = layout.minor > 10 && flags & (flags::MANAGED_DICT | flags::MANAGED_WEAK_LIST) != 0;
        let has_inline_values = layout.minor >= 13 && flags & flags::INLINE_VALUES != 0;
        let is_fixed = word(layout.type_item_size) == 0 && flags & flags::STR_SUBCLASS == 0 && !has_inline_values;
        Some(Self {
            preheader: STEP * (u64::from(has_links) + u64::from(is_managed)),
            // Some of C's classes add a little to each instance, and an allocator rounds.
            largest: if is_fixed { 2 * size + 256 } else { u64::MAX },
        })
    }
}

/// Asks the blocks of one run for headers.
struct Probe<'a> {
    reader: Reader<'a>,
    shapes: FxHashMap<Address, Option<(Shape, Option<usize>)>>,
    classes: Vec<Address>,
}

impl Probe<'_> {
    #[inline]
    fn entry(&mut self, block: std::ops::Range<Address>) -> Entry {
        let (reader, layout) = (self.reader, self.reader.layout);
        let (words, _) = reader.memory.bytes_from(block.start).as_chunks::<8>();
        cpu::prefetch(words, READ_AHEAD / 8);
        let word = |offset: u64| words.get(offset as usize / 8).map_or(0, |&bytes| u64::from_le_bytes(bytes));
        let requested = reader.requested(block.clone()).unwrap_or(block.clone());
        for preheader in (0..3).map(|steps| steps * STEP) {
            let offset = requested.start - block.start + preheader;
            let (size, class) =
                ((requested.end - block.start).saturating_sub(offset), word(offset + layout.object_type));
            if size < layout.object_size {
                break;
            }
            let may_be_class = class != 0 && class % 8 == 0;
            if may_be_class
                && self.is_alive(block.start + offset, word(offset))
                && let Some((shape, position)) = self.shape(class)
                && shape.preheader == preheader
                && size <= shape.largest
                && !self.starts_with_pointer(word(offset), class)
            {
                return Entry::of_object(position.unwrap_or_else(|| self.add_class(class)), offset);
            }
        }
        Entry::NATIVE
    }

    /// Whether the header at `object`, which starts with the word `first`, has a count above 0.
    ///
    /// An object on a free list has none, or the address of the next in its place.
    #[inline]
    fn is_alive(&self, object: Address, first: u64) -> bool {
        let layout = self.reader.layout;
        if layout.is_free_threaded {
            // The flags after the owner's id are few, and a count does not reach the size of an address.
            let has_count = self.reader.reference_count(object).is_none_or(|count| (1..1 << 32).contains(&count));
            return has_count && self.reader.int(object, 8) & 0xfff0 == 0;
        }
        // From 3.14 on the highest bits are flags.
        let unused = if layout.minor >= 14 { 0xfff0_ffff } else { u32::MAX };
        first as u32 != 0 && (first >> 32) as u32 & unused == 0
    }

    /// Whether the `first` word is an object's address and no count, as in an array whose second item is a `class`.
    ///
    /// Only an executable that is not position-independent has addresses so low.
    #[inline]
    fn starts_with_pointer(&mut self, first: u64, class: Address) -> bool {
        let reader = self.reader;
        let may_be_address = first >= 1 << 22 && first.is_multiple_of(8) && !reader.layout.is_free_threaded;
        // A class with millions of instances has such a count.
        may_be_address
            && reader.word(class, reader.layout.type_flags) & flags::TYPE_SUBCLASS == 0
            && self.shape(reader.class_of(first)).is_some()
    }

    /// The shape of `class` if it is one, and its position in `classes` if it has had an instance.
    #[inline(always)]
    fn shape(&mut self, class: Address) -> Option<(Shape, Option<usize>)> {
        let known = self.shapes.get(&class).copied();
        known.unwrap_or_else(|| {
            *self.shapes.entry(class).or_insert(Shape::read(self.reader, class).map(|it| (it, None)))
        })
    }

    #[cold]
    fn add_class(&mut self, class: Address) -> usize {
        let position = self.classes.len();
        self.classes.push(class);
        self.shapes.entry(class).or_default().iter_mut().for_each(|(_, known)| *known = Some(position));
        position
    }
}
