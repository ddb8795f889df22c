//! What `python -X dev` and `PYTHONMALLOC=debug` put before each block: its size, a letter for its family, and padding.

use crate::process::{Address, Memory};
use std::ops::Range;

/// The bytes of one header.
const HEADER: u64 = 16;
/// The seven bytes of padding, which follow the letter.
const PADDING: u64 = 0x00fd_fdfd_fdfd_fdfd;

/// The bytes that Python has asked for in `block`, if that has a header.
///
/// pymalloc passes a large request on to the raw family, and such a block has a header from each.
#[inline]
pub fn requested(memory: &Memory, block: Range<Address>) -> Option<Range<Address>> {
    let inside = |outer: &Range<Address>| {
        let (&[size, mark], _) = memory.bytes(outer.start, HEADER)?.as_chunks::<8>().0.split_first_chunk()?;
        if u64::from_le_bytes(mark) >> 8 != PADDING || !b"rmo".contains(&mark[0]) {
            return None;
        }
        let start = outer.start + HEADER;
        Some(start..start.checked_add(u64::from_be_bytes(size)).filter(|&end| end <= outer.end)?)
    };
    let outer = inside(&block)?;
    inside(&outer).or(Some(outer))
}
