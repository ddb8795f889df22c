//! Which blocks are Python's objects. The collector's lists lack most, so every block is asked for a header.

use super::classes::{Class, Kind};
use super::layout::flags;
use super::reader::Reader;
use crate::allocators::{BlockId, BlockRun, Blocks};
use crate::graph::Interner;
use crate::process::Address;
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

/// What a block is, in 32 bits: the position of its class, and how many steps stand before its header.
#[derive(Clone, Copy, PartialEq)]
struct Entry(u32);

impl Entry {
    const NO_OBJECT: Self = Self(u32::MAX);

    fn new(class: usize, offset: u64) -> Self {
        Self((class as u32) << 3 | (offset / STEP) as u32)
    }

    fn parts(self) -> Option<(usize, u64)> {
        (self != Self::NO_OBJECT).then_some(((self.0 >> 3) as usize, u64::from(self.0 & 7) * STEP))
    }
}

/// The objects of an interpreter, and their classes.
pub struct Census<'a> {
    blocks: &'a Blocks,
    entries: Vec<Entry>,
    pub classes: Vec<Class>,
    /// The objects of the kinds that are looked for by kind.
    listed: Vec<(Kind, Address)>,
}

impl<'a> Census<'a> {
    /// Looks at every block of `program`.
    pub fn take(program: Program<'a>, reader: Reader) -> Self {
        let mut census = Self { blocks: program.blocks, entries: Vec::new(), classes: Vec::new(), listed: Vec::new() };
        let mut addresses = Interner::default();
        let probe = |run: &BlockRun| {
            let mut probe = Probe { reader, shapes: FxHashMap::default(), classes: Interner::default() };
            let entries: Vec<Entry> = run.ids().map(|block| probe.entry(program.blocks.range(block))).collect();
            (entries, probe.classes)
        };
        program.process.workers.for_each(&program.blocks.runs(), probe, |(entries, classes)| {
            let positions: Vec<usize> = classes.into_iter().map(|class| addresses.insert_full(class).0).collect();
            let renumber = |(class, offset): (usize, u64)| Entry::new(positions[class], offset);
            census.entries.extend(entries.into_iter().map(|entry| entry.parts().map_or(entry, renumber)));
        });
        census.classes = addresses.into_iter().map(|address| Class::read(program, reader, address)).collect();
        let objects = program.blocks.ids().filter_map(|block| census.object(block));
        let kinds = objects.map(|object| (census.class(object.class).kind, object.address));
        census.listed = kinds.filter(|(kind, _)| matches!(kind, Kind::Class | Kind::Code | Kind::Module)).collect();
        census
    }

    /// The object that `block` is.
    #[inline]
    pub fn object(&self, block: BlockId) -> Option<Object> {
        let (class, offset) = self.entries[block.index()].parts()?;
        Some(Object { block, address: self.blocks.range(block).start + offset, class: ClassId(class as u32) })
    }

    /// The object at exactly `address`. Those in the interpreter's own data are no blocks, and are not found.
    #[inline]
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

    /// Records that `block` only looked like an object.
    pub fn disown(&mut self, block: BlockId) {
        self.entries[block.index()] = Entry::NO_OBJECT;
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
    shapes: FxHashMap<Address, Option<Shape>>,
    classes: Interner<Address>,
}

impl Probe<'_> {
    #[inline]
    fn entry(&mut self, block: std::ops::Range<Address>) -> Entry {
        let (reader, layout) = (self.reader, self.reader.layout);
        let (words, _) = reader.memory.bytes_from(block.start).as_chunks::<8>();
        let word = |offset: u64| words.get(offset as usize / 8).map_or(0, |&bytes| u64::from_le_bytes(bytes));
        let requested = reader.requested(block.clone()).unwrap_or(block.clone());
        for preheader in [0, STEP, 2 * STEP] {
            let offset = requested.start - block.start + preheader;
            let (size, class) =
                ((requested.end - block.start).saturating_sub(offset), word(offset + layout.object_type));
            if size < layout.object_size {
                break;
            }
            let may_be_class = class != 0 && class % 8 == 0;
            if may_be_class
                && self.is_alive(block.start + offset, word(offset))
                && self.shape(class).is_some_and(|shape| shape.preheader == preheader && size <= shape.largest)
                && !self.starts_with_pointer(word(offset), class)
            {
                return Entry::new(self.classes.insert_full(class).0, offset);
            }
        }
        Entry::NO_OBJECT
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

    #[inline]
    fn shape(&mut self, class: Address) -> Option<Shape> {
        *self.shapes.entry(class).or_insert_with(|| Shape::read(self.reader, class))
    }
}
