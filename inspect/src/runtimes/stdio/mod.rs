//! The buffers of glibc's streams, which have only text in them and hold nothing.
//!
//! A stream's buffer is not cleared when it is allocated. Beyond its text it keeps the pointers of the blocks that were
//! there before, and `stdout` would seem to hold whatever has been leaked since.

use super::{Absent, Descriptions, Objects, Runtime, Tracing};
use crate::allocators::BlockId;
use crate::process::Module;
use rustc_hash::FxHashSet;

/// The positions of `_IO_buf_base`, `_IO_buf_end` and `_chain` among the words of a `FILE`.
const BUFFER: u64 = 7;
const BUFFER_END: u64 = 8;
const NEXT: u64 = 13;

/// glibc's streams, as a runtime.
pub struct Stdio;

/// The blocks that are buffers, in order.
struct Buffers(Vec<BlockId>);

impl Runtime for Stdio {
    fn name(&self) -> &'static str {
        "stdio"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let (memory, blocks) = (tracing.program.memory, tracing.program.blocks);
        let has_streams = |module: &Module| module.is_libc() || module.is_program;
        let list = tracing.program.modules.lookup(has_streams, "_IO_list_all").ok_or("no module lists its streams")?;
        let field = |stream: u64, position| memory.word(stream.checked_add(position * memory.width.bytes())?);
        let mut seen = FxHashSet::default();
        let streams = std::iter::successors(memory.word(list), |&stream| field(stream, NEXT));
        let buffer = |stream| {
            let (start, end) = (field(stream, BUFFER)?, field(stream, BUFFER_END)?);
            // An unbuffered stream has a byte inside itself for a buffer, and `setvbuf` may name a part of any struct.
            blocks.find(start).filter(|&it| blocks.range(it).start == start && blocks.fits(it, end.wrapping_sub(start)))
        };
        let mut buffers = Vec::from_iter(streams.take_while(|&stream| seen.insert(stream)).filter_map(buffer));
        buffers.sort_unstable();
        Ok(Box::new(Buffers(buffers)))
    }
}

impl Objects for Buffers {
    fn describe(&self, run: &mut Descriptions) {
        run.run().among(&self.0, |&block| block).iter().for_each(|&block| run.set_edges(block, []));
    }
}
