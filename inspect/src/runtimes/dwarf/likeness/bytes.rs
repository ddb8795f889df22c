//! Blocks that are no struct, but text or a buffer that knows its own length.

use super::groups::{Kind, Reference};
use super::{is_nearly_all, sample};
use crate::allocators::BlockId;
use crate::runtimes::dwarf::walk::{Walk, number};

/// How many bytes of a block are looked at.
const PREFIX: usize = 128;
/// A shorter string is text only if a header gives its length.
const SHORTEST_TEXT: usize = 4;

/// Whether `byte` may be in a string of ASCII.
fn is_printable(byte: u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r')
}

/// The length of the C string that `bytes` start with, if that is text. A long one counts as [`PREFIX`] bytes.
pub fn text_length(bytes: &[u8]) -> Option<usize> {
    let prefix = &bytes[..bytes.len().min(PREFIX)];
    let string = prefix.split(|&byte| byte == 0).next()?;
    // The prefix may end in the middle of a character.
    let text = str::from_utf8(string).or_else(|error| str::from_utf8(&string[..error.valid_up_to()])).ok()?;
    let is_whole = text.len() == string.len() || text.len() + 4 > PREFIX;
    (is_whole && text.bytes().all(|byte| is_printable(byte) || !byte.is_ascii())).then_some(string.len())
}

/// The bytes of `block`, as far as they can be read in one piece.
fn contents<'a>(walk: &Walk<'a>, block: BlockId) -> &'a [u8] {
    let range = walk.program.blocks.range(block);
    let bytes = walk.program.memory.bytes_from(range.start);
    &bytes[..bytes.len().min((range.end - range.start) as usize)]
}

/// Whether the header before `offset` has a number that is the length of what follows it.
fn has_length_in_header(walk: &Walk, block: BlockId, offset: u64) -> bool {
    let (header, blocks) = (contents(walk, block).get(..offset as usize).unwrap_or_default(), walk.program.blocks);
    let places =
        [1, 2, 4, 8].into_iter().flat_map(|width| (0..offset / width).map(move |index| (index * width, width)));
    // Some keep a short length in the high bits of one byte.
    let mut lengths = places.map(|place| number(header, place)).chain(header.last().map(|&byte| u64::from(byte >> 3)));
    lengths.any(|length| {
        length > 0 && [0, 1].into_iter().any(|end| blocks.fits(block, length.saturating_add(offset + end)))
    })
}

/// Whether `block` has a string at `offset`, and little else.
fn is_text(walk: &Walk, block: BlockId, offset: u64) -> bool {
    let (bytes, blocks) = (contents(walk, block).get(offset as usize..).unwrap_or_default(), walk.program.blocks);
    match text_length(bytes) {
        None | Some(0) => false,
        // A struct may start with a long name, so the end must be looked at too.
        Some(PREFIX) => {
            let end = memchr::memchr(0, bytes).map_or(bytes.len(), |length| length + 1);
            blocks.fits(block, offset + end as u64)
                && !has_pointer(walk, &bytes[end.saturating_sub(24) / 8 * 8..end.next_multiple_of(8).min(bytes.len())])
        }
        Some(length) => {
            let is_long_enough = length >= SHORTEST_TEXT || has_length_in_header(walk, block, offset);
            let fills = blocks.fits(block, offset + length as u64 + 1) || length == bytes.len();
            is_long_enough && fills && !has_pointer(walk, contents(walk, block))
        }
    }
}

/// Whether one of the first words of `bytes` points at a block or into a module.
fn has_pointer(walk: &Walk, bytes: &[u8]) -> bool {
    let (blocks, modules) = (walk.program.blocks, walk.program.modules);
    let mut words = bytes[..bytes.len().min(PREFIX)].as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
    words.any(|word| {
        blocks.find(word).is_some_and(|block| blocks.range(block).start == word) || modules.id_at(word).is_some()
    })
}

/// Whether `block` is a buffer that says how long it is: in a header before `offset`, or else in its first bytes.
///
/// A struct may start with its own size too. But that is the same for all, so the field `has_other_sizes` for buffers.
fn is_buffer(walk: &Walk, block: BlockId, offset: u64, has_other_sizes: bool) -> bool {
    let (bytes, blocks) = (contents(walk, block), walk.program.blocks);
    let prefix = &bytes[..bytes.len().min(PREFIX)];
    let is_mostly_text = prefix.iter().filter(|&&byte| is_printable(byte)).count() * 2 >= prefix.len();
    let own_length = number(bytes, (0, 4));
    match offset {
        _ if has_pointer(walk, &bytes[..bytes.len().min(32)]) => false,
        0 => own_length >= 8 && blocks.fits(block, own_length) && (is_mostly_text || has_other_sizes),
        // Only bytes can be at an odd address.
        _ => has_length_in_header(walk, block, offset) && (offset % 2 == 1 || is_mostly_text),
    }
}

/// Calls those of `blocks` that are `wanted` by `name`, and takes them out of the list, if nearly all of them are.
fn name_if(walk: &mut Walk, blocks: &mut Vec<BlockId>, name: &str, wanted: impl Fn(&Walk, BlockId) -> bool) -> bool {
    let sample = sample(blocks);
    let holds =
        !sample.is_empty() && is_nearly_all(sample.iter().filter(|&&block| wanted(walk, block)).count(), sample.len());
    if holds {
        let type_id = walk.graph.inferred_type_id(name);
        blocks.retain(|&block| {
            let is_wanted = wanted(walk, block);
            if is_wanted {
                walk.name_bytes(block, type_id);
            }
            !is_wanted
        });
    }
    holds
}

/// Names the `blocks` of one `kind` if they are strings behind a header, which no struct looks like.
pub fn name_if_text(walk: &mut Walk, kind: Kind, blocks: &mut Vec<BlockId>) -> bool {
    kind.offset % 2 == 1
        && name_if(walk, blocks, "char[]", |walk, block| {
            is_text(walk, block, kind.offset) || is_buffer(walk, block, kind.offset, true)
        })
}

/// Names the `blocks` of one `kind`, which no struct fits, if they are strings or buffers.
pub fn name_if_buffers(walk: &mut Walk, kind: Kind, blocks: &mut Vec<BlockId>, has_other_sizes: bool) {
    if kind.origin.reference != Reference::None {
        name_if(walk, blocks, "char[]", |walk, block| is_text(walk, block, kind.offset));
        let name = if kind.offset == 0 { "unsigned char[]" } else { "char[]" };
        name_if(walk, blocks, name, |walk, block| is_buffer(walk, block, kind.offset, has_other_sizes));
    }
}
