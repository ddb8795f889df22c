//! Containers that are one run of elements: `Vec`, `VecDeque`, `std::vector`, `std::string`.

use super::values::{Extent, Values};
use super::{Tracer, boxed};
use crate::allocators::BlockId;
use crate::debuginfo::{Entry, UNKNOWN};
use crate::process::{Address, Width};
use crate::program::Program;
use crate::runtimes::dwarf::contents::Held;
use crate::runtimes::dwarf::journal::Record;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::plan::{Plans, Step, Ty, has_pointers};
use crate::runtimes::dwarf::tracers::Look;
use crate::runtimes::dwarf::walk::{Claim, Fit, Form, Job, Priority, Site, Source, Target, Trust, Usual, Walk, word};
use crate::values::{self, Bits, Shape, Text};
use heapstats_format::Fill;

/// How a vector keeps its length and capacity, with the offsets of those fields.
#[derive(Clone, Copy)]
enum Layout {
    /// Rust's. A `VecDeque` also has the index of its first element.
    Counts { length: u64, capacity: u64, head: Option<u64> },
    /// C++'s, with pointers to the end of the elements and of the storage.
    Pointers { finish: u64, end: u64 },
    /// libstdc++'s string. A short one is kept in place, and then points at itself.
    String { length: u64 },
    /// libc++'s string, where a bit of the capacity says that the characters are not in place.
    FlaggedString { capacity: u64, is_long: u64 },
}

/// The tracer of one type of vector.
#[derive(Clone, Copy)]
pub struct Vector {
    pointer: u64,
    layout: Layout,
    /// Missing for text, which holds no pointers.
    element: Option<Ty>,
    stride: u64,
}

fn rust(plans: &mut Plans, record: &Entry, head: Option<u64>) -> Option<Box<dyn Tracer>> {
    let (info, element) = (plans.info, *plans.info.parameters(record).first()?);
    let offset = |path| Some(info.field(record, path)?.offset);
    let layout = Layout::Counts { length: offset(&["len"])?, capacity: offset(&["buf", "cap"])?, head };
    boxed(Vector {
        pointer: offset(&["buf", "ptr"])?,
        layout,
        element: Some(plans.ty(element)),
        stride: info.size_of(element)?,
    })
}

pub fn rust_vec(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    rust(plans, record, None)
}

pub fn rust_deque(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    rust(plans, record, Some(plans.info.field(record, &["head"])?.offset))
}

pub fn cpp_vector(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let info = plans.info;
    let [start, finish, end] = ["_M_start", "_M_finish", "_M_end_of_storage"].map(|name| info.field(record, &[name]));
    let (element, layout) =
        (info.pointee(start?.type_die)?, Layout::Pointers { finish: finish?.offset, end: end?.offset });
    boxed(Vector { pointer: start?.offset, layout, element: Some(plans.ty(element)), stride: info.size_of(element)? })
}

pub fn libcxx_vector(plans: &mut Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let (info, word) = (plans.info, plans.word_size());
    let element = *info.parameters(record).first().filter(|_| !record.name.starts_with("vector<bool,"))?;
    let layout = Layout::Pointers { finish: word, end: 2 * word };
    boxed(Vector { pointer: 0, layout, element: Some(plans.ty(element)), stride: info.size_of(element)? })
}

/// libstdc++'s string. An allocator that has state comes before its four words.
pub fn cpp_string(plans: &Plans, record: &Entry) -> Option<Box<dyn Tracer>> {
    let pointer = plans.info.size_of(record.die)?.saturating_sub(4 * plans.word_size());
    string(record, pointer, Layout::String { length: pointer + plans.word_size() })
}

/// libc++'s string. Version 2 of the ABI, which Emscripten uses, has the fields the other way round.
pub fn libcxx_string(plans: &Plans, record: &Entry, abi: &str) -> Option<Box<dyn Tracer>> {
    let word = plans.word_size();
    match abi.contains("__2") {
        true => string(record, 0, Layout::FlaggedString { capacity: 2 * word, is_long: 1 << (8 * word - 1) }),
        false => string(record, 2 * word, Layout::FlaggedString { capacity: 0, is_long: 1 }),
    }
}

/// A string's layout is fixed by the ABI, and often not described.
fn string(record: &Entry, pointer: u64, layout: Layout) -> Option<Box<dyn Tracer>> {
    let stride = [("<char,", 1), ("<char8_t", 1), ("<char16_t", 2)]
        .into_iter()
        .find(|(name, _)| record.name.contains(name))
        .map_or(4, |(_, size)| size);
    boxed(Vector { pointer, layout, element: None, stride })
}

impl Vector {
    /// A tracer that only scans the storage of another one, which has elements of `stride` bytes.
    pub fn of(element: Ty, stride: u64) -> Self {
        Self {
            pointer: 0,
            layout: Layout::Counts { length: 0, capacity: 0, head: None },
            element: Some(element),
            stride,
        }
    }

    /// Whether it is a string that has its characters in place.
    #[inline]
    pub fn is_short(&self, width: Width, value: &[u8]) -> bool {
        match self.layout {
            Layout::String { length } => word(width, value, length) < 16,
            Layout::FlaggedString { capacity, is_long } => word(width, value, capacity) & is_long == 0,
            _ => false,
        }
    }

    /// The size of an element.
    #[inline]
    pub fn stride(&self) -> u64 {
        self.stride
    }

    /// The size of an element if that is plain data, and otherwise 0.
    pub fn data_stride(&self, walk: &mut Walk) -> u64 {
        if self.element.is_some_and(|element| has_pointers(walk.plans.plan(element).steps)) { 0 } else { self.stride }
    }

    /// The steps of an element, if the vector is `shown_as` that type. Bytes have none: they are what arenas are made of.
    pub fn steps<'a>(&self, walk: &mut Walk<'a>, shown_as: Ty) -> Option<&'a [Step<'a>]> {
        match self.element.map(|element| walk.plans.plan(element)) {
            Some(plan) if plan.is_byte && !walk.plans.plan(shown_as).is_text => None,
            plan => Some(plan.map_or(&[], |plan| plan.steps)),
        }
    }

    /// Remembers that `values`, which lie at `site`, are its elements.
    #[inline]
    pub fn place(&self, walk: &mut Walk, site: Site, values: &[u8]) {
        self.element.inspect(|&element| walk.place(site, values, element, Held::At(Path::ITEMS)));
    }

    /// What the vector `value` says of its storage: the start, the capacity, the length and the index of the first element.
    #[inline(always)]
    pub fn bounds(&self, width: Width, value: &[u8]) -> Option<(Address, [u64; 3])> {
        let field = |offset| word(width, value, offset);
        let start = field(self.pointer);
        let elements_until = |offset| match field(offset) {
            UNKNOWN => UNKNOWN,
            end => end.wrapping_sub(start) / self.stride.max(1),
        };
        let counts = match self.layout {
            Layout::Counts { length, capacity, head } => [field(capacity), field(length), head.map_or(0, field)],
            Layout::Pointers { finish, end } => [elements_until(end), elements_until(finish), 0],
            Layout::FlaggedString { .. } if self.is_short(width, value) => return None,
            Layout::FlaggedString { capacity, is_long } => {
                [field(capacity) & !is_long, field(width.bytes()).saturating_add(1), 0]
            }
            Layout::String { length } => {
                [field(length + width.bytes()).saturating_add(1), field(length).saturating_add(1), 0]
            }
        };
        Some((start, counts))
    }

    /// The storage of the vector `value`: its block, its capacity, the length, and the index of the first element.
    #[inline]
    fn locate(&self, walk: &mut Walk, value: &[u8]) -> Option<(BlockId, [u64; 3])> {
        let Program { blocks, memory, .. } = walk.program;
        let bounds = self.bounds(memory.width, value);
        let (start, [mut capacity, length, head]) =
            bounds.filter(|_| !(walk.is_surveying() && self.is_short(memory.width, value)))?;
        if capacity == UNKNOWN {
            capacity = blocks.range(blocks.find(start)?).end.checked_sub(start)? / self.stride.max(1);
        }
        let block = walk.storage_at(start, capacity.checked_mul(self.stride)?)?;
        (length <= capacity && head < capacity.max(1) || length == UNKNOWN).then_some((block, [capacity, length, head]))
    }
}

impl Tracer for Vector {
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool {
        let value = &outer[step.offset as usize..];
        match self.locate(walk, value) {
            Some((block, [capacity, length, head])) => {
                walk.hold(site, self, block, step.shown_as, [capacity, length, head, 0])
            }
            None => self.is_short(walk.program.memory.width, value),
        }
    }

    fn usual(&self, _: &mut Walk, step: &Step, _: Site) -> Option<Usual> {
        let (target, name) = (Target::Storage(*self), (step.shown_as, Form::Plain, Fit::Exact));
        (self.stride > 0).then_some(Usual { target, claim: Claim::Owner(1), name, scan: None })
    }

    fn scan(&self, walk: &mut Walk, job: &Job) {
        let ([capacity, length, head, _], whole) = (job.words, walk.program.blocks.range(job.block));
        let is_certain = job.trust == Trust::Certain;
        walk.name(job.block, job.shown_as, Form::Plain, if is_certain { Fit::Exact } else { Fit::Likely });
        let site = Site { source: Source::Block(job.block), path: Path::ITEMS, trust: job.trust };
        if length == UNKNOWN {
            let values = self.element.map(|ty| Values {
                block: job.block,
                address: whole.start,
                ty,
                extent: Extent::Filling(None),
            });
            return values.into_iter().for_each(|values| values.schedule(walk, Priority::Pointed, Trust::Doubtful));
        }
        // A stale length must not explain away what lies beyond it.
        let explained =
            if is_certain || head > 0 { whole.clone() } else { whole.start..whole.start + length * self.stride };
        let Some(bytes) = walk.program.memory.bytes(whole.start, capacity * self.stride) else { return };
        if explained.is_empty() || walk.coverage.add(job.block, explained) {
            let data_stride = if head == 0 { self.data_stride(walk) } else { 0 };
            walk.record(job.block, Record::Fill { fill: Fill { length, capacity }, data_stride });
            let until_end = length.min(capacity - head);
            for run in [head..head + until_end, 0..length - until_end].into_iter().filter(|run| !run.is_empty()) {
                let values = &bytes[(run.start * self.stride) as usize..(run.end * self.stride) as usize];
                self.place(walk, site, values);
                match self.steps(walk, job.shown_as) {
                    Some(steps) => walk.scan_values(steps, values, self.stride, site),
                    None => walk.guess(values, site),
                }
            }
        }
    }

    fn text(&self, plans: &mut Plans) -> Option<Shape> {
        self.element.map_or(self.stride == 1, |element| plans.plan(element).is_byte).then_some(())?;
        let (pointer, word) = (self.pointer, plans.word_size());
        let text =
            |length| Shape::Text(Text { pointer, header: 0, length: Some((length as i64, word)), ends_at_nul: false });
        match self.layout {
            Layout::Counts { length, head: None, .. } | Layout::String { length } => Some(text(length)),
            Layout::FlaggedString { capacity, is_long } => {
                let flag = Bits { first: 8 * capacity + u64::from(is_long.trailing_zeros()), count: 1 };
                // The byte with the flag has the length of a short string, and the characters are in the others.
                let short = values::Layout::of(Shape::Characters(3 * word - 1)).within("", (capacity == 0).into());
                Some(Shape::Choice(flag, vec![(Some(0), short), (None, values::Layout::of(text(word)))]))
            }
            _ => None,
        }
    }

    fn fitting(&self, walk: &mut Walk, value: &[u8], look: Look) -> Option<u32> {
        let is_unallocated =
            walk.word(value, self.pointer) < 1 << 16 || self.is_short(walk.program.memory.width, value);
        let Some((block, [_, length, head])) = self.locate(walk, value) else { return is_unallocated.then_some(0) };
        let has_first = look.depth > 0 && (1..UNKNOWN).contains(&length);
        let Some(plan) = self.element.filter(|_| has_first).map(|element| walk.plans.plan(element)) else {
            return Some(1);
        };
        let first = walk.program.memory.bytes(walk.program.blocks.range(block).start + head * self.stride, self.stride);
        let further = first.and_then(|first| walk.fitting(plan.steps, first, look.further()));
        Some(1 + further.unwrap_or(0))
    }
}
