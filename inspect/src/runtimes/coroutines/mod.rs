//! Names the blocks that are the stacks of coroutines. To a debugger they are only bytes.

use super::{Absent, Data, Descriptions, Objects, Runtime, Tracing};
use crate::allocators::BlockId;
use crate::program::{Program, coroutines};
use heapstats_format::TypeId;

/// So many large blocks make one task.
const TASK: usize = 256;

/// The stacks of coroutines, as a runtime.
pub struct Coroutines;

struct Stacks {
    /// In order.
    blocks: Vec<BlockId>,
    type_id: TypeId,
}

impl Runtime for Coroutines {
    fn name(&self) -> &'static str {
        "coroutines"
    }

    fn trace<'a>(&self, tracing: &mut Tracing<'a, '_, '_>) -> Result<Box<dyn Objects + 'a>, Absent> {
        let Program { process, blocks, stacks, .. } = tracing.program;
        let threads: Vec<_> = stacks.iter().filter_map(|stack| blocks.find(stack.registers.thread_pointer)).collect();
        let is_stack = |&block: &BlockId| {
            // The allocator's rounding lies above the top.
            let size = blocks.size(block);
            let tops = || [size, *blocks.requested_sizes(block).start(), size / 4096 * 4096].into_iter();
            let start = blocks.range(block).start;
            coroutines::SIZES.contains(&size)
                && tops().any(|top| coroutines::is_stack(process, &(start..start + top)))
                && !threads.contains(&block)
        };
        let large = Vec::from_iter(blocks.large());
        let tasks = Vec::from_iter(large.chunks(TASK));
        let found = process.workers.collect(&tasks, |some| some.iter().copied().filter(is_stack).collect());
        if found.is_empty() {
            return Err("no block has call frames at its top");
        }
        Ok(Box::new(Stacks { blocks: found, type_id: tracing.graph.inferred_type_id(coroutines::TYPE_NAME) }))
    }
}

impl Objects for Stacks {
    fn describe(&self, run: &mut Descriptions) {
        for &block in run.run().among(&self.blocks, |&block| block) {
            if !run[block].has_type() || run.data(block) == Data::Bytes {
                run[block].type_id = self.type_id;
                run.forget_data(block);
            }
        }
    }
}
