//! From a stopped program to an image. Knows nothing of how the program was stopped, or of reports.
//!
//! What is known exactly is claimed first; every word that is left over is a guess.

mod declared;
mod names;
mod regions;
mod resident;
mod roots;
mod threads;
mod typed;
mod vtables;

use crate::process::{Address, BlockId, Blocks, Memory, Module, Modules, Stopped, Width, thread_list, tls};
use crate::runtime::registry::Entry;
use crate::walkers::tracked::{self, Table};
use crate::walkers::{self, Heap};
use heapstats_format::{CodeRegion, Edge, LabelId, Object, ObjectId, Strength, Writer};
use names::Names;
use regions::Regions;
pub use resident::advice;
use std::io::{self, Write};
use std::ops::Range;
pub use threads::Stack;
use vtables::Vtables;

/// A stopped program, with its modules and its blocks.
pub struct Subject<'a> {
    pub stopped: Stopped<'a>,
    pub modules: Modules,
    tls: tls::Slots,
    tracker: Option<Table>,
    pub heap: Heap,
    stacks: Vec<Stack>,
}

impl<'a> Subject<'a> {
    /// `tracker` is the table to use, if one is known. `code` is regions that the program has not declared itself.
    pub fn new(mut stopped: Stopped<'a>, tracker: Option<Table>, code: &[CodeRegion]) -> Self {
        let mut modules = Modules::find(&stopped.memory, &stopped.mappings, &stopped.files);
        thread_list::find_thread_pointers(&mut stopped, &modules);
        let main = stopped.threads.iter().find(|thread| thread.tid as u64 == stopped.info.pid);
        main.inspect(|main| modules.adopt_link_name(&main.name(), &stopped.files));
        let tls = tls::Slots::new(&stopped.memory, &modules);
        let beacons = tracked::beacons(&stopped, &modules);
        let tracker = tracker.or_else(|| Table::best(&stopped.memory, &beacons));
        let mut declarations = tracked::declarations(&stopped.memory, &beacons);
        declarations.extend(code.iter().map(Entry::of_code));
        let heap = walkers::find(&stopped, &modules, &tls, tracker, declarations);
        let stacks = threads::stacks(&stopped, &modules, &heap);
        Self { stopped, modules, tls, tracker, heap, stacks }
    }

    /// A WebAssembly program, which has one module and one stack.
    pub fn of_wasm(stopped: Stopped<'a>, module: Module, heap: Heap, stack: Stack) -> Self {
        let modules = Modules::new(vec![module]);
        Self {
            tls: tls::Slots::new(&stopped.memory, &modules),
            stopped,
            modules,
            tracker: None,
            heap,
            stacks: vec![stack],
        }
    }
}

/// The subject, with what every step needs to know about it.
struct Program<'a> {
    memory: &'a Memory<'a>,
    blocks: &'a Blocks,
    modules: &'a Modules,
    tls: &'a tls::Slots,
    stacks: &'a [Stack],
}

impl Program<'_> {
    /// The block that an untyped word in another block refers to. Of 32 bits, most text and many numbers are an
    /// address in the heap, so only the start of a block counts.
    #[inline]
    fn guessed(&self, word: u64) -> Option<BlockId> {
        self.blocks
            .find(word)
            .filter(|&block| self.memory.width == Width::Wide || self.blocks.range(block).start == word)
    }

    #[inline]
    fn guess_in_block(&self, range: Range<Address>, mut visit: impl FnMut(BlockId)) {
        self.memory.for_each_word(range, |_, word| self.guessed(word).into_iter().for_each(&mut visit));
    }

    /// The blocks that a word at any offset of `range` points into, each with that word.
    #[inline]
    fn guess_unaligned(&self, range: Range<Address>) -> impl Iterator<Item = (u64, BlockId)> {
        let words = self.memory.bytes(range.start, range.end - range.start).unwrap_or_default().windows(8);
        let words = words.filter_map(|bytes| Width::Wide.read(bytes));
        words.filter_map(|word| Some((word, self.blocks.find(word)?)))
    }

    /// A packed struct may have a pointer at any offset. That is so rare, and most bytes are in buffers, that only small
    /// blocks are searched, and only for the start of another.
    #[inline]
    fn guess_packed(&self, range: Range<Address>) -> impl Iterator<Item = BlockId> {
        const LARGEST: u64 = 256;
        let is_searched = range.end - range.start <= LARGEST && self.memory.width == Width::Wide;
        let found = self.guess_unaligned(if is_searched { range } else { 0..0 });
        found.filter(|&(word, block)| self.blocks.range(block).start == word).map(|(_, block)| block)
    }

    /// Visits each word of `range` that points into a block, with its address.
    #[inline]
    fn guess(&self, range: Range<Address>, mut visit: impl FnMut(Address, u64, BlockId)) {
        self.memory.for_each_word(range, |address, word| {
            if let Some(block) = self.blocks.find(word) {
                visit(address, word, block);
            }
        });
    }
}

fn edge(target: BlockId, label: LabelId) -> Edge {
    Edge { target: ObjectId(target), label }
}

/// Reads debug info if `typed`. Returns the image's notes.
pub fn write_image(subject: &Subject, typed: bool, out: impl Write) -> io::Result<Vec<String>> {
    let Subject { stopped, modules, tls, tracker, heap, stacks } = subject;
    let program = Program { memory: &stopped.memory, blocks: &heap.blocks, modules, tls, stacks };
    let mut names = Names::new(stopped.info.clone());
    names.catalog.info.program = modules.program().map(|module| module.name.clone()).unwrap_or_default();
    names.catalog.info.source = heap.sources.join("+");
    for fault in &heap.faults {
        names.note(format!(
            "The heap is corrupt, or was caught in a change: {fault}. What such blocks hold may look unreachable."
        ));
    }
    heap.notes.iter().for_each(|note| names.note(note.clone()));
    let regions = Regions::new(subject, &program);
    threads::note_missing(subject, &mut names);
    let mut claimed = regions.no_roots.clone();
    names.catalog.threads =
        tracker.map(|table| table.counters(stopped, |thread| threads::name(stopped, thread))).unwrap_or_default();
    let named = declared::add(&heap.declared, &program, &mut claimed, &mut names);
    let mut findings = typed::Findings::default();
    if typed {
        findings = typed::follow(
            &program,
            &typed::read_debug_info(subject, &program, &regions, &mut names),
            &mut claimed,
            &mut names,
        );
    }
    let scanned_as_roots = roots::add_all(&program, &regions, claimed, &mut names);

    let untyped = (0..program.blocks.len() as BlockId).filter(|&block| findings.type_of(block).is_none());
    let vtables = Vtables::new(&program, untyped, &mut names);
    let (mut writer, mut edges) = (Writer::new(out)?, Vec::new());
    let guessed = names.label("", Strength::Guessed);
    for block in 0..program.blocks.len() as BlockId {
        let range = program.blocks.range(block);
        edges.clear();
        let name = named.get(&block);
        match findings.edges(block) {
            _ if scanned_as_roots.contains(&block) => {}
            _ if name.is_some_and(|&(_, is_code)| is_code) => {
                // An address in an instruction may be at any offset.
                edges.extend(program.guess_unaligned(range.clone()).map(|(_, target)| edge(target, guessed)))
            }
            Some(found) => edges.extend(found),
            None => {
                program.guess_in_block(range.clone(), |target| edges.push(edge(target, guessed)));
                edges.extend(program.guess_packed(range.clone()).map(|target| edge(target, guessed)));
            }
        }
        edges.retain(|edge| edge.target.0 != block);
        edges.sort_unstable_by_key(|edge| {
            (edge.target, names.catalog.labels[edge.label.0 as usize].strength, edge.label)
        });
        edges.dedup_by_key(|edge| edge.target);
        let type_id = name
            .map(|&(type_id, _)| type_id)
            .or(findings.type_of(block))
            .or_else(|| vtables.type_of(&program, block))
            .unwrap_or(Names::UNKNOWN);
        let object =
            Object { id: range.start, size: range.end - range.start, type_id, fill: findings.take_fill(block) };
        writer.object(object, edges.iter().copied())?;
    }
    if !stopped.mappings.is_empty() {
        resident::reconcile(subject, &regions, &mut names.catalog.info);
    }
    let catalog = names.finish();
    writer.finish(&catalog).map(|_| catalog.info.notes)
}
