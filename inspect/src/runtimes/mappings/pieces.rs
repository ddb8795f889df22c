//! Splits what the kernel has merged, at the places where the program's pointers say that a mapping starts.

use super::pointers::{Pointer, Pointers};
use crate::graph::GraphBuilder;
use crate::process::{Address, Process, Usage};
use crate::program::{Area, Content, Program, coroutines};
use heapstats_format::TypeId;
use std::ops::Range;

/// The last words of the names of pointers that lead past a mapping, and so perhaps to the start of the next.
const ENDS: [&str; 7] = ["end", "limit", "last", "top", "ceiling", "brk", "max"];
/// The pieces that no variable leads to are left out if they are less than this together. The loader has a few.
const LEAST_UNNAMED: u64 = 256 << 10;

/// One mapping as the program made it, as far as that can be told.
pub struct Piece<'a> {
    pub range: Range<Address>,
    pub area: &'a Area,
    /// What it takes up outside any blocks in it.
    pub usage: Usage,
    /// Whether a variable or a field points at its start.
    pub is_named: bool,
}

/// Whether `pointer` is called as one is that marks the end of something.
pub fn marks_an_end(pointer: &Pointer, graph: &GraphBuilder) -> bool {
    let name = match (graph.label_name(pointer.label), pointer.referrer) {
        ("", super::Referrer::Root(root)) => graph.root_name(root),
        (label, _) => label,
    };
    let name = name.trim_end_matches('_');
    let start = name
        .rfind(|letter: char| !letter.is_ascii_alphabetic())
        .map_or(0, |at| at + name[at..].chars().next().map_or(0, char::len_utf8));
    let word = &name[start..];
    let hump = word.rfind(|letter: char| letter.is_ascii_uppercase()).map_or(word, |at| &word[at..]);
    ENDS.iter().any(|end| word.eq_ignore_ascii_case(end) || hump.eq_ignore_ascii_case(end))
}

/// The pieces that become objects, in order of address.
pub fn find<'a>(program: &Program<'a>, pointers: &Pointers, graph: &GraphBuilder) -> Vec<Piece<'a>> {
    let usable = pointers.list.iter().filter(|pointer| !marks_an_end(pointer, graph));
    let mut starts: Vec<_> = usable.filter_map(|pointer| Some((pointers.start_of(pointer)?, pointer))).collect();
    starts.sort_by_key(|&(start, pointer)| (start, std::cmp::Reverse(pointer.length)));
    let (mut starts, mut pieces) = (starts.into_iter().peekable(), Vec::new());
    for area in program.regions.areas.unowned() {
        let (mut start, mut first): (_, Option<&Pointer>) = (area.range.start, None);
        while let Some((next, pointer)) = starts.next_if(|&(next, _)| next < area.range.end) {
            // What another field points at within a known length is a part of the same mapping.
            let is_within = first.is_some_and(|first| first.field != pointer.field && next - start < first.length);
            let may_end = || match area.content {
                // The kernel does not merge these, so a pointer into one is no sign of another. It may be a stale one.
                Content::SharedMemory => first.is_none(),
                // A pointer into a stack may be at a page by chance, so stacks are split only at the top of one.
                Content::CoroutineStack => {
                    coroutines::is_mapped_stack(program.process, &(start..next))
                        || program.regions.areas.residency.usage(start..next).bytes() == 0
                }
                _ => true,
            };
            if next > start && !is_within && may_end() {
                pieces.push(Piece::new(program, area, start..next, first.is_some()));
                (start, first) = (next, None);
            }
            first = first.or((next == start).then_some(pointer));
        }
        pieces.push(Piece::new(program, area, start..area.range.end, first.is_some()));
    }
    let unnamed = |of_files: bool| {
        let pieces = pieces.iter().filter(|piece| !piece.is_named && piece.is_file() == of_files);
        pieces.map(|piece| piece.usage.resident).sum::<u64>()
    };
    let keeps_unnamed = [false, true].map(|of_files| unnamed(of_files) >= LEAST_UNNAMED);
    pieces.retain(|piece| piece.usage.resident > 0 && (piece.is_named || keeps_unnamed[usize::from(piece.is_file())]));
    pieces
}

impl<'a> Piece<'a> {
    fn new(program: &Program, area: &'a Area, range: Range<Address>, is_named: bool) -> Self {
        let (residency, blocks) = (&program.regions.areas.residency, &program.heap.blocks);
        let mut usage = residency.usage(range.clone());
        for block in blocks.within(range.clone()).map(|block| blocks.range(block)) {
            usage = usage.without(residency.usage(block.start.max(range.start)..block.end.min(range.end)));
        }
        Self { range, area, usage, is_named }
    }

    /// Its type in `graph`.
    pub fn type_id(&self, process: &Process, graph: &mut GraphBuilder) -> TypeId {
        let is_private = matches!(self.area.content, Content::Anonymous | Content::CoroutineStack);
        if is_private && coroutines::is_mapped_stack(process, &self.range) {
            graph.inferred_type_id(coroutines::TYPE_NAME)
        } else {
            graph.shape_id(&self.area.name(process))
        }
    }

    /// Whether a file backs it, so that it does not count towards the heap.
    pub fn is_file(&self) -> bool {
        matches!(self.area.content, Content::File)
    }
}
