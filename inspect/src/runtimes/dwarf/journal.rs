//! What the walk has found out about blocks, in about four bytes for each edge, fill or length of data.
//!
//! The walk meets the blocks in any order, and the image needs them by address. So the records are filed by the run
//! of [`Descriptions`] that their block is in, and the thread that describes a run sorts them in its cache.

use crate::allocators::BlockId;
use crate::runtimes::{Data, Descriptions};
use heapstats_format::{Edge, Fill, LabelId, ObjectId};

/// A run takes so many bytes at a time.
const PAGE: usize = 2048;
/// No record is longer.
const LONGEST: usize = 32;
/// The kinds of record, which are in the two bytes that it starts with, above its block's position in the run.
const END: usize = 0;
const EDGE: usize = 1;
const FILL: usize = 2;
const DATA: usize = 3;

/// One thing that is known of a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record {
    /// It has this edge.
    Edge(Edge),
    /// It is a container's storage. If its elements are plain data from its start on, `data_stride` is the size of each.
    Fill { fill: Fill, data_stride: u64 },
    /// It holds only the `length` bytes at `offset`, which have no pointers.
    Data { offset: u64, length: u64 },
}

impl Record {
    /// The part of its block that the record says is plain data.
    #[inline]
    pub fn data(self) -> Data {
        let (offset, length) = match self {
            Self::Edge(_) => (0, 0),
            Self::Fill { fill, data_stride } => (0, fill.length.saturating_mul(data_stride)),
            Self::Data { offset, length } => (offset, length),
        };
        if length > 0 { Data::Exactly { offset, length } } else { Data::Unknown }
    }
}

/// The records of all blocks.
#[derive(Default)]
pub struct Journal {
    /// The pages. They are one array, which a dump that is short of memory can move to its file.
    bytes: Vec<u8>,
    /// For each run, where its next record goes, or 0 if it needs a new page.
    next: Vec<usize>,
    /// For each run, where its pages start.
    pages: Vec<Vec<usize>>,
}

/// Writes `number` at `out[at..]`, seven bits to a byte, and returns where it ends.
#[inline(always)]
fn put(out: &mut [u8; LONGEST], mut at: usize, mut number: u64) -> usize {
    while number >= 0x80 {
        out[at % LONGEST] = number as u8 | 0x80;
        (at, number) = (at + 1, number >> 7);
    }
    out[at % LONGEST] = number as u8;
    at + 1
}

/// Reads what [`put`] has written at `at` in `page`, and moves past it.
#[inline(always)]
fn take(page: &[u8; PAGE], at: &mut usize) -> u64 {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = page[*at % PAGE];
        (*at, number, shift) = (*at + 1, number | u64::from(byte & 0x7f) << shift, shift + 7);
        if byte < 0x80 {
            return number;
        }
    }
}

impl Journal {
    /// Adds a `record` of `block`.
    #[inline(always)]
    pub fn add(&mut self, block: BlockId, record: Record) {
        let (run, position) = (block.index() / Descriptions::LENGTH, block.index() % Descriptions::LENGTH);
        let start = self.next.get(run).copied().filter(|&next| next != 0).unwrap_or_else(|| self.add_page(run));
        let out = self.bytes[start..].first_chunk_mut().expect("a page that is too full is not used");
        let (kind, length) = match record {
            Record::Edge(Edge { target, label }) => {
                let distance = target.0.wrapping_sub(block.index() as u32) as i32;
                let at = put(out, 2, ((distance << 1 ^ distance >> 31) as u32).into());
                (EDGE, put(out, at, label.0.into()))
            }
            Record::Fill { fill, data_stride } => {
                let at = put(out, 2, fill.length);
                let at = put(out, at, fill.capacity.wrapping_sub(fill.length));
                (FILL, put(out, at, data_stride))
            }
            Record::Data { offset, length } => {
                let at = put(out, 2, offset);
                (DATA, put(out, at, length))
            }
        };
        out[..2].copy_from_slice(&((kind * Descriptions::LENGTH + position) as u16).to_le_bytes());
        // The zeros after a page's last record read as its end.
        self.next[run] = if (start + length) % PAGE + LONGEST + 4 <= PAGE { start + length } else { 0 };
    }

    #[cold]
    fn add_page(&mut self, run: usize) -> usize {
        let (start, runs) = (self.bytes.len(), self.next.len().max(run + 1));
        self.bytes.resize(start + PAGE, 0);
        self.next.resize(runs, 0);
        self.pages.resize(runs, Vec::new());
        self.pages[run].push(start);
        start
    }

    /// Visits the records of all blocks that are in one run with `block`, in the order in which they were added.
    #[inline]
    pub fn for_each_near(&self, block: BlockId, mut visit: impl FnMut(BlockId, Record)) {
        let run = block.index() / Descriptions::LENGTH;
        for page in self.pages.get(run).into_iter().flatten().filter_map(|&start| self.bytes[start..].first_chunk()) {
            let at = &mut 0;
            loop {
                let header = usize::from(u16::from_le_bytes([page[*at % PAGE], page[(*at + 1) % PAGE]]));
                let block = BlockId::at(run * Descriptions::LENGTH + header % Descriptions::LENGTH);
                *at += 2;
                let (first, second) = (take(page, at), take(page, at));
                let record = match header / Descriptions::LENGTH {
                    END => break,
                    EDGE => {
                        let distance = (first >> 1 ^ (first & 1).wrapping_neg()) as u32;
                        let target = ObjectId((block.index() as u32).wrapping_add(distance));
                        Record::Edge(Edge { target, label: LabelId(second as u32) })
                    }
                    FILL => {
                        let fill = Fill { length: first, capacity: first.wrapping_add(second) };
                        Record::Fill { fill, data_stride: take(page, at) }
                    }
                    _ => Record::Data { offset: first, length: second },
                };
                visit(block, record);
            }
        }
    }

    /// Visits every edge, with its source.
    pub fn for_each_edge(&self, mut visit: impl FnMut(BlockId, Edge)) {
        for run in 0..self.pages.len() {
            self.for_each_near(BlockId::at(run * Descriptions::LENGTH), |source, record| {
                if let Record::Edge(edge) = record {
                    visit(source, edge);
                }
            });
        }
    }

    /// The first fill and the first data that have been recorded of each of the `blocks`, which must be in order.
    pub fn contents(&self, blocks: &[BlockId]) -> Vec<(Option<Fill>, Data)> {
        let mut found = vec![(None, Data::Unknown); blocks.len()];
        for near in blocks.chunk_by(|a, b| a.index() / Descriptions::LENGTH == b.index() / Descriptions::LENGTH) {
            self.for_each_near(near[0], |block, record| {
                let Ok(position) = blocks.binary_search(&block) else { return };
                let (known_fill, data) = &mut found[position];
                if let Record::Fill { fill, .. } = record {
                    known_fill.get_or_insert(fill);
                }
                *data = if *data == Data::Unknown { record.data() } else { *data };
            });
        }
        found
    }
}

#[test]
fn a_journal_gives_back_what_was_added() {
    let (mut random, mut journal) = (fastrand::Rng::with_seed(1), Journal::default());
    let mut added = vec![Vec::new(); 5];
    for _ in 0..20_000 {
        let [first, second, third] = [(); 3].map(|()| random.u64(..) >> random.choice([0, 33, 50, 60]).unwrap());
        let record = match random.u8(..3) {
            0 => Record::Edge(Edge { target: ObjectId(first as u32), label: LabelId(second as u32) }),
            1 => Record::Fill { fill: Fill { length: first, capacity: second }, data_stride: third },
            _ => Record::Data { offset: first, length: second },
        };
        let block = BlockId::at(random.usize(..4 * Descriptions::LENGTH));
        journal.add(block, record);
        added[block.index() / Descriptions::LENGTH].push((block, record));
    }
    for (run, added) in added.iter().enumerate() {
        let mut read = Vec::new();
        journal.for_each_near(BlockId::at(run * Descriptions::LENGTH + 7), |block, record| read.push((block, record)));
        assert_eq!(&read, added, "run {run}");
    }
}
