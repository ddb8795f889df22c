//! From a stopped program to an image. Knows nothing of how the program was stopped, or of reports.
//!
//! What is known exactly is claimed first; every word that is left over is a guess.

mod names;
mod regions;
mod roots;
mod threads;
mod typed;
mod vtables;

use crate::process::{Address, BlockId, Blocks, Locator, Mapping, Memory, Modules, Thread, tls};
use heapstats_format::{Edge, Info, LabelId, Object, ObjectId, Strength, Writer};
use names::Names;
use regions::Regions;
use std::io::{self, Write};
use std::ops::Range;
use threads::Stack;
use vtables::Vtables;

/// A stopped program.
pub struct Subject<'a> {
    pub info: Info,
    pub memory: Memory<'a>,
    pub mappings: Vec<Mapping>,
    pub threads: Vec<Thread>,
    pub blocks: Blocks,
    /// Our own memory in the program, which is no root.
    pub ours: Vec<Range<Address>>,
    /// An address in the code of the malloc whose blocks these are, if they are all of malloc's.
    pub malloc: Option<Address>,
    pub files: Locator,
    /// Whether to read debug info.
    pub typed: bool,
}

/// The subject, with what every step needs to know about it.
struct Program<'a> {
    memory: &'a Memory<'a>,
    blocks: &'a Blocks,
    modules: Modules,
    tls: tls::Slots,
    stacks: Vec<Stack>,
}

impl Program<'_> {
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

pub fn write_image(subject: Subject, out: impl Write) -> io::Result<()> {
    let modules = Modules::find(&subject.memory, &subject.mappings, &subject.files);
    let program = Program {
        memory: &subject.memory,
        blocks: &subject.blocks,
        tls: tls::Slots::new(&subject.memory, &modules),
        stacks: threads::stacks(&subject, &modules),
        modules,
    };
    let mut names = Names::new(subject.info.clone());
    if let Some(module) = program.modules.0.iter().find(|module| module.is_program) {
        names.catalog.info.program = module.name.clone();
    }
    let regions = Regions::new(&subject, &program);
    threads::note_missing(&subject, &mut names);
    let mut claimed = regions.no_roots.clone();
    let mut findings = typed::Findings::default();
    if subject.typed {
        findings = typed::follow(
            &program,
            &typed::read_debug_info(&subject, &program, &regions, &mut names),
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
        match findings.edges(block) {
            _ if scanned_as_roots.contains(&block) => {}
            Some(found) => edges.extend(found),
            None => program.guess(range.clone(), |_, _, target| edges.push(edge(target, guessed))),
        }
        edges.retain(|edge| edge.target.0 != block);
        edges.sort_unstable_by_key(|edge| {
            (edge.target, names.catalog.labels[edge.label.0 as usize].strength, edge.label)
        });
        edges.dedup_by_key(|edge| edge.target);
        let type_id = findings.type_of(block).or_else(|| vtables.type_of(&program, block)).unwrap_or(Names::UNKNOWN);
        let object =
            Object { id: range.start, size: range.end - range.start, type_id, fill: findings.take_fill(block) };
        writer.object(object, edges.iter().copied())?;
    }
    regions.reconcile(&program, &mut names.catalog.info);
    writer.finish(&names.finish()).map(drop)
}
