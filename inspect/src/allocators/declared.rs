//! The blocks and code that a program has declared, cut out of whichever blocks they lie in.

use super::blocks::{Block, BlockList};
use crate::process::{Address, Ranges};
use heapstats_format::{CodeRegion, Line};
use std::ops::Range;
use std::sync::Arc;

/// What a program says that a range of its memory is. The numbers are those in the tracker's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeclarationKind {
    /// Generated code.
    Code = 1,
    /// An object inside an arena.
    Block,
    /// A name for the type of the whole block at one address.
    TypeName,
    /// A named root.
    Root,
}

/// Something that a program has said about a range of its memory.
#[derive(Clone)]
pub struct Declaration {
    /// What the range is.
    pub kind: DeclarationKind,
    /// The range, which is not empty.
    pub range: Range<Address>,
    /// A name. For code each line's offset, number and file follow it, all separated by NULs.
    pub text: Arc<str>,
}

impl Declaration {
    /// The declaration of a region of generated code.
    pub fn of_code(region: &CodeRegion) -> Self {
        let lines = region.lines.iter().map(|line| format!("\0{}\0{}\0{}", line.offset, line.line, line.file));
        let text = region.name.clone() + &lines.collect::<String>();
        Self {
            kind: DeclarationKind::Code,
            range: region.start..region.start.saturating_add(region.size),
            text: text.into(),
        }
    }

    /// The name of the code, type or root.
    pub fn name(&self) -> &str {
        self.text.split('\0').next().unwrap_or_default()
    }

    /// The region that a declaration of code describes.
    pub fn to_code(&self) -> CodeRegion {
        let (fields, size) = (Vec::from_iter(self.text.split('\0').skip(1)), self.range.end - self.range.start);
        let line = |[offset, line, file]: &[&str; 3]| {
            Some(Line {
                offset: offset.parse().ok().filter(|&offset| offset < size)?,
                file: (*file).into(),
                line: line.parse().ok()?,
            })
        };
        CodeRegion {
            name: self.name().into(),
            start: self.range.start,
            size,
            lines: fields.as_chunks().0.iter().filter_map(line).collect(),
        }
    }
}

/// All of a program's declarations, and what they have done to its blocks.
#[derive(Default)]
pub struct Declared {
    /// In order of address.
    pub entries: Vec<Declaration>,
    /// Where the entries that are objects lie, with the blocks that they were cut from.
    pub ranges: Ranges,
    /// What is left of each block that was cut: its start, and those of its pieces.
    pub rests: Vec<(Address, Vec<Address>)>,
}

impl Declared {
    /// Adds the `entries` that are objects to `blocks`, and splits each block that one lies in around it.
    pub(super) fn cut_out(mut entries: Vec<Declaration>, blocks: &mut BlockList) -> Self {
        entries.sort_by_key(|entry| entry.range.start);
        let (mut ranges, mut rests, mut added) = (Ranges::default(), Vec::new(), Vec::new());
        let is_object = |entry: &Declaration| matches!(entry.kind, DeclarationKind::Code | DeclarationKind::Block);
        entries.retain(|entry| {
            !is_object(entry) || !ranges.overlaps(entry.range.clone()) && !ranges.claim(entry.range.clone()).is_empty()
        });
        added.extend(entries.iter().filter(|entry| is_object(entry)).map(|entry| Block::declared(&entry.range)));
        if !added.is_empty() {
            for block in std::mem::take(blocks).blocks() {
                if ranges.overlaps(block.range()) {
                    let pieces = ranges.claim(block.range());
                    rests.push((block.range().start, pieces.iter().map(|piece| piece.start).collect()));
                    added.extend(pieces.iter().map(Block::declared));
                } else {
                    blocks.push_block(block);
                }
            }
            added.into_iter().for_each(|block| blocks.push_block(block));
        }
        Self { entries, ranges, rests }
    }

    pub fn of_kind(&self, kind: DeclarationKind) -> impl Iterator<Item = &Declaration> {
        self.entries.iter().filter(move |entry| entry.kind == kind)
    }
}
