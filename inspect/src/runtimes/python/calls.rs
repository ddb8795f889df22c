//! The function, file and line of each call that was seen while the program ran.

use super::classes::Kind;
use super::reader::Reader;
use super::references::{Context, Walker};
use crate::debuginfo::SourceLine;
use crate::process::{Address, InterpretedCall};
use crate::runtimes::NamedCalls;

/// The most threads that have a copy of a function's instructions.
const MOST_COPIES: u64 = 1 << 12;

/// Names the calls among the program's observations. One whose code has been freed since is left out.
pub fn name(context: &Context) -> NamedCalls {
    let Some(observations) = &context.program.process.observations else { return NamedCalls::default() };
    let (mut walker, census) = (Walker::new(context), context.census);
    let named = |&(code, instruction): &InterpretedCall| {
        census.object_at(code).filter(|object| census.class(object.class).kind == Kind::Code)?;
        let line = context.reader.line(code, context.reader.instruction_number(code, instruction)?).unwrap_or(0);
        let function = walker.function_of(code, 0);
        let source = SourceLine { function: function.name.clone(), file: function.file.clone(), line };
        Some(((code, instruction), (source, function.is_users)))
    };
    observations.stacks.iter().flat_map(|stack| &stack.interpreted).filter_map(named).collect()
}

impl Reader<'_> {
    /// Which instruction of `code` it is that a frame has this `word` for.
    fn instruction_number(&self, code: Address, word: u64) -> Option<u64> {
        let layout = self.layout;
        if layout.minor == 10 {
            return u64::try_from(word as i32).ok();
        }
        // Without the GIL each thread has a copy. Their addresses follow their number.
        let table = if layout.code_copies == 0 { 0 } else { self.word(code, layout.code_copies) };
        let copies = self.words(table + 8, self.word(table, 0).min(MOST_COPIES));
        let numbers = copies.chain([code + layout.code_instructions]).map(|first| word.wrapping_sub(first) / 2);
        numbers.min().filter(|&number| number < self.length(code))
    }

    /// The line of the instruction of `code` that has this `number`.
    fn line(&self, code: Address, number: u64) -> Option<u32> {
        let table = self.word(code, self.layout.code_lines);
        let table = self.memory.bytes(table.wrapping_add(self.layout.bytes_data), self.length(table))?;
        let runs: Vec<Run> = match self.layout.minor {
            10 => table.as_chunks().0.iter().map(old_run).collect(),
            _ => table.chunk_by(|_, next| next & 0x80 == 0).map(run).collect(),
        };
        let (mut line, mut end) = (i64::from(self.int(code, self.layout.code_line)), 0);
        let (_, step) = runs.into_iter().find(|&(length, step)| {
            (line, end) = (line + step.unwrap_or(0), end + length);
            number < end
        })?;
        step.and(line.try_into().ok())
    }
}

/// A number of instructions, and by how much their line differs from the one before, if they have one.
type Run = (u64, Option<i64>);

/// An entry of `co_linetable` in Python 3.10.
fn old_run(&[bytes, step]: &[u8; 2]) -> Run {
    (u64::from(bytes / 2), Some(step as i8).filter(|&step| step != i8::MIN).map(i64::from))
}

/// An entry of `co_linetable` from Python 3.11 on. Its first byte has its form and its length.
fn run(entry: &[u8]) -> Run {
    let signed_number = || {
        // Six bits at a time, the lowest first. The seventh says that more follow.
        let length = 1 + entry[1..].iter().take(5).take_while(|&&byte| byte & 0x40 != 0).count();
        let number = entry[1..].iter().take(length).rev().fold(0, |high, &byte| high << 6 | i64::from(byte & 0x3f));
        if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
    };
    let step = match entry[0] >> 3 & 15 {
        0..=9 => Some(0),
        form @ 10..=12 => Some(i64::from(form - 10)),
        13 | 14 => Some(signed_number()),
        _ => None,
    };
    (u64::from(entry[0] & 7) + 1, step)
}
