//! The spans of the heap: which of their slots have objects, and which words of an object are pointers.

use super::{Descriptor, Executable, WORD, records};
use crate::process::{Address, Ranges};
use std::ops::Range;

/// The size of the runtime's own pages.
pub(super) const PAGE: u64 = 8 << 10;
/// The heap is reserved in aligned arenas of this size.
pub(super) const ARENA: u64 = 64 << 20;
/// An object up to this size has its pointer map at the end of its span. A larger one names its type in a header.
const LARGEST_WITHOUT_HEADER: u64 = 512;
/// A larger object has a span to itself, which names its type.
const LARGEST_SMALL: u64 = 32 << 10;
/// The list of all spans starts with room for so many.
const LEAST_CAPACITY: u64 = 1 << 10;
/// The states of a span.
const HAS_OBJECTS: u64 = 1;
const IS_MANUAL: u64 = 2;

/// The most by which an object of `size` bytes exceeds what the program asked for.
#[inline]
pub fn rounding(size: u64) -> u64 {
    match size {
        ..=32 => 7,
        33..=LARGEST_SMALL => (size / 6).max(15),
        _ => PAGE - 1,
    }
}

/// A run of pages that is in use.
pub struct Span {
    /// The address of its `mspan`.
    pub record: Address,
    pub range: Range<Address>,
    pub object_size: u64,
    /// How many objects fit. It is 0 in a span that the runtime manages by hand, such as one with stacks.
    slots: u32,
    pub has_pointers: bool,
    is_large: bool,
}

/// The spans that are in use.
pub struct Spans {
    /// In order of address.
    pub list: Vec<Span>,
    /// All the addresses that are reserved for the heap.
    pub arenas: Ranges,
    /// The memory outside the heap in which the spans are recorded.
    records: Vec<Range<Address>>,
    /// For each run of arenas, its start, and for each page the position in the list plus one.
    pages: Vec<(Address, Vec<u32>)>,
    /// The bytes that the Green Tea collector keeps at the end of a span of small objects. Any other keeps none.
    inline_marks: u64,
}

impl Span {
    /// The span whose `mspan` is at `record`, if it is in use and adds up.
    fn read(go: &Executable, record: Address) -> Option<Self> {
        let layout = &go.layout.span;
        let (start, state) = (go.word(record, layout.start), go.number::<1>(record, layout.state));
        let range = start..start.checked_add(go.word(record, layout.pages).checked_mul(PAGE)?)?;
        let (class, object_size) = (go.number::<1>(record, layout.class), go.word(record, layout.object_size));
        let slots = if state == HAS_OBJECTS { go.number::<2>(record, layout.slots) } else { 0 };
        let is_sound = start.is_multiple_of(PAGE)
            && (state == IS_MANUAL || slots > 0 && object_size >= WORD && object_size.is_multiple_of(WORD))
            && slots.checked_mul(object_size)? <= range.end - range.start
            && range.end - range.start < 1 << 40
            && !range.is_empty()
            && go.memory.has_either_end(&range);
        let (has_pointers, is_large) = (slots > 0 && class % 2 == 0, class < 2);
        is_sound.then_some(Self { record, range, object_size, slots: slots as u32, has_pointers, is_large })
    }

    /// Whether the runtime manages its memory by hand, so that it has no objects.
    #[inline]
    pub fn is_manual(&self) -> bool {
        self.slots == 0
    }

    /// The part of the span that has no slots: all of a manual one, and else its pointer maps, marks and remainder.
    pub fn rest(&self) -> Range<Address> {
        self.range.start + u64::from(self.slots) * self.object_size..self.range.end
    }

    /// The addresses of its objects, with those that are dead and not yet swept.
    pub fn objects(&self, go: &Executable) -> impl Iterator<Item = Address> {
        let (layout, slots) = (&go.layout.span, u64::from(self.slots));
        let first_free = go.number::<2>(self.record, layout.first_free);
        let bits = |offset| go.memory.bytes(go.word(self.record, offset), slots.div_ceil(8)).unwrap_or_default();
        // The sweeper resets the first free slot before the marks become the allocated bits. In between, only they tell.
        let bitmaps = [bits(layout.allocated_bits), bits(layout.mark_bits)];
        let has_bit = |bits: &[u8], slot: u64| bits.get(slot as usize / 8).is_some_and(|it| it >> (slot % 8) & 1 != 0);
        let is_used = move |&slot: &u64| slot < first_free || bitmaps.iter().any(|bits| has_bit(bits, slot));
        (0..slots).filter(is_used).map(|slot| self.range.start + slot * self.object_size)
    }

    /// The start of the slot that `address` is in.
    #[inline]
    pub fn slot_at(&self, address: Address) -> Address {
        address - (address - self.range.start) % self.object_size.max(1)
    }

    /// Whether its objects say what their type is.
    #[inline]
    pub fn names_types(&self) -> bool {
        self.has_pointers && self.object_size > LARGEST_WITHOUT_HEADER
    }

    /// What the program sees of the object at `start`, which is all but its header.
    #[inline]
    pub fn contents(&self, start: Address) -> Range<Address> {
        start + if self.names_types() && !self.is_large { WORD } else { 0 }..start + self.object_size
    }

    /// The type of the object at `start`, or of its elements, if the span [names types](Self::names_types).
    #[inline]
    pub fn type_of<'a>(&self, go: &Executable<'a>, start: Address) -> Option<Descriptor<'a>> {
        let header = if self.is_large { self.record + go.layout.span.large_type } else { start };
        self.names_types().then(|| go.descriptors.at(go.word(header, 0)))?
    }
}

impl Spans {
    /// Reads all spans. There are none before the runtime has started.
    pub fn read(go: &Executable) -> Option<Self> {
        let table = find_table(go)?;
        let (mut list, mut records, mut used) = (Vec::new(), vec![table.clone()], Vec::new());
        go.memory.for_each_word(table, |_, record| {
            let Some(bytes) = go.memory.bytes(record, go.layout.span_size) else { return };
            records.push(record..record + bytes.len() as u64);
            // A record that is no longer in use still says where the heap has been.
            used.push(go.word(record, go.layout.span.start));
            list.extend(Span::read(go, record));
        });
        list.sort_unstable_by_key(|span| span.range.start);
        list.dedup_by(|later, earlier| later.range.start < earlier.range.end);
        for span in list.iter().filter(|span| span.slots > 0) {
            let bitmaps = [go.layout.span.allocated_bits, go.layout.span.mark_bits].map(|it| go.word(span.record, it));
            records.extend(bitmaps.map(|bits| bits..bits.saturating_add(u64::from(span.slots).div_ceil(8))));
        }
        let former = used.into_iter().filter(|&start| go.memory.word(start).is_some()).map(|start| start..start + 1);
        let whole_arenas =
            |range: Range<Address>| range.start / ARENA * ARENA..range.end.div_ceil(ARENA).saturating_mul(ARENA);
        let arenas: Ranges = list.iter().map(|span| span.range.clone()).chain(former).map(whole_arenas).collect();
        let pages = arenas.iter().map(|arena| (arena.start, page_table(&list, arena))).collect();
        Some(Self { inline_marks: inline_marks(&list), list, arenas, records, pages })
    }

    /// The memory outside the heap that has the runtime's own records.
    pub fn records(&self, go: &Executable) -> impl Iterator<Item = Range<Address>> {
        self.records.iter().cloned().chain(records::find(go, &self.list))
    }

    /// The span that `address` is in.
    #[inline]
    pub fn at(&self, address: Address) -> Option<&Span> {
        let (start, pages) =
            self.pages.get(self.pages.partition_point(|(start, _)| *start <= address).wrapping_sub(1))?;
        self.list.get((*pages.get(((address - start) / PAGE) as usize)? as usize).wrapping_sub(1))
    }

    /// One bit for each pointer in the object at `start`, if its `span` does not [name types](Span::names_types).
    #[inline]
    pub fn small_pointer_map(&self, go: &Executable, span: &Span, start: Address) -> u64 {
        if !span.has_pointers {
            return 0;
        }
        let marks = if span.object_size > WORD { self.inline_marks } else { 0 };
        let maps = span.range.end - marks - (span.range.end - span.range.start) / 64;
        let (first, count) = ((start - span.range.start) / WORD, span.object_size / WORD);
        let mut bits = go.word(maps, first / 64 * WORD) >> (first % 64);
        if first % 64 + count > 64 {
            bits |= go.word(maps, (first / 64 + 1) * WORD) << (64 - first % 64);
        }
        bits & u64::MAX >> (64 - count)
    }

    /// Visits the address of each word that the collector takes for a pointer in the object at `start`.
    #[inline]
    pub fn for_each_pointer(&self, go: &Executable, span: &Span, start: Address, mut visit: impl FnMut(Address)) {
        if span.names_types() {
            span.type_of(go, start).inspect(|descriptor| descriptor.for_each_pointer(span.contents(start), &mut visit));
            return;
        }
        let mut bits = self.small_pointer_map(go, span, start);
        while bits != 0 {
            visit(start + u64::from(bits.trailing_zeros()) * WORD);
            bits &= bits - 1;
        }
    }
}

/// The elements of `mheap_.allspans`. It is the longest slice among the variables whose elements lead to spans.
fn find_table(go: &Executable) -> Option<Range<Address>> {
    let (variables, mut found) = (go.modules.first()?.variables.clone(), 0..0);
    go.memory.for_each_word(variables.clone(), |address, start| {
        // The runtime maps it by itself.
        if start == 0 || !start.is_multiple_of(4096) || variables.contains(&start) {
            return;
        }
        let (length, capacity) = (go.word(address, WORD), go.word(address, 2 * WORD));
        let is_longer = length <= capacity
            && (LEAST_CAPACITY..1 << 32).contains(&capacity)
            && length * WORD > found.end - found.start;
        if is_longer && go.memory.bytes(start, length * WORD).is_some() {
            let spans =
                (0..length.min(LEAST_CAPACITY)).filter_map(|index| Span::read(go, go.word(start, index * WORD)));
            if spans.filter(|span| span.slots > 0).nth(2).is_some() {
                found = start..start + length * WORD;
            }
        }
    });
    Some(found).filter(|found| !found.is_empty())
}

/// For each page of `arenas` up to the last that is in use, the position of its span in `list` plus one.
fn page_table(list: &[Span], arenas: Range<Address>) -> Vec<u32> {
    let first = list.partition_point(|span| span.range.start < arenas.start);
    let mut pages = Vec::new();
    for (number, span) in (first as u32 + 1..).zip(&list[first..]).take_while(|(_, it)| it.range.start < arenas.end) {
        pages.resize(((span.range.start - arenas.start) / PAGE) as usize, 0);
        pages.resize(((span.range.end - arenas.start) / PAGE) as usize, number);
    }
    pages
}

/// The bytes at the end of a span that are neither slots nor pointer maps. Slots of 16 bytes leave no remainder.
fn inline_marks(list: &[Span]) -> u64 {
    let Some(span) = list.iter().find(|span| span.slots > 0 && span.object_size == 2 * WORD) else { return 0 };
    let maps = if span.has_pointers { PAGE / 64 } else { 0 };
    (span.rest().end - span.rest().start).saturating_sub(maps).min(PAGE / 2)
}
