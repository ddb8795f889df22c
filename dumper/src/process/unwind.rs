//! A thread's frames, from the call frame information that is loaded with each module.

use super::{Address, Memory, Modules, Registers, arch};
use gimli::{CfaRule, EhFrame, EndianSlice, LittleEndian, RegisterRule, UnwindSection};
use std::ops::Range;

const MOST_FRAMES: usize = 4096;

#[derive(Clone)]
pub struct Frame {
    /// Inside the instruction that is running: for a caller, its call.
    pub pc: Address,
    /// From its stack pointer to its caller's.
    pub stack: Range<Address>,
    general: [Option<u64>; 32],
    /// Only the innermost frame has any.
    vector: Option<Box<[u64; 64]>>,
}

impl Frame {
    pub fn without_registers(pc: Address, stack: Range<Address>) -> Self {
        Self { pc, stack, general: [None; 32], vector: None }
    }

    pub fn register(&self, number: u16) -> Option<u64> {
        self.wide_register(number).map(|[low, _]| low)
    }

    pub fn wide_register(&self, number: u16) -> Option<[u64; 2]> {
        match usize::from(number).checked_sub(arch::FIRST_VECTOR) {
            Some(vector) => self.vector.as_ref()?.as_chunks().0.get(vector).copied(),
            None => Some([(*self.general.get(usize::from(number))?)?, u64::MAX]),
        }
    }
}

/// Innermost first.
pub fn frames(memory: &Memory, modules: &Modules, registers: &Registers) -> Vec<Frame> {
    let pointer = registers.general[arch::STACK_POINTER];
    let (general, vector) = (registers.general.map(Some), Some(Box::new(registers.vector)));
    let mut frames = vec![Frame { pc: registers.pc, stack: pointer..pointer, general, vector }];
    while let Some(frame) = frames.last_mut().filter(|frame| frame.pc > 0) {
        let Some(caller) = by_tables(memory, modules, frame).or_else(|| by_frame_pointer(memory, frame)) else { break };
        frame.stack.end = caller.stack.start;
        if frames.len() == MOST_FRAMES || caller.pc == u64::MAX {
            break;
        }
        frames.push(caller);
    }
    frames
}

fn by_tables(memory: &Memory, modules: &Modules, frame: &Frame) -> Option<Frame> {
    let header_at = modules.at(frame.pc)?.eh_frame_header?;
    let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(header_at);
    let header = gimli::EhFrameHdr::new(memory.from(header_at), LittleEndian).parse(&bases, 8).ok()?;
    let section_at = header.eh_frame_ptr().direct().ok()?;
    let (section, bases) = (EhFrame::new(memory.from(section_at), LittleEndian), bases.set_eh_frame(section_at));
    let function = header.table()?.fde_for_address(&section, &bases, frame.pc, EhFrame::cie_from_offset).ok()?;
    let mut scratch = gimli::UnwindContext::new();
    let row = function.unwind_info_for_address(&section, &bases, &mut scratch, frame.pc).ok()?;
    let evaluate = |expression: &gimli::UnwindExpression<usize>, initial| {
        evaluate(expression.get(&section).ok()?.evaluation(function.cie().encoding()), initial, memory, frame)
    };
    let base = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => frame.register(register.0)?.wrapping_add_signed(*offset),
        CfaRule::Expression(expression) => evaluate(expression, None)?,
    };
    let restored = |number: u16, preserved: bool| match row.register(gimli::Register(number)) {
        RegisterRule::Offset(offset) => memory.word(base.wrapping_add_signed(offset)),
        RegisterRule::ValOffset(offset) => Some(base.wrapping_add_signed(offset)),
        RegisterRule::Register(other) => frame.register(other.0),
        RegisterRule::Expression(expression) => memory.word(evaluate(&expression, Some(base))?),
        RegisterRule::ValExpression(expression) => evaluate(&expression, Some(base)),
        _ => frame.register(number).filter(|_| preserved),
    };
    let mut general: [Option<u64>; 32] =
        std::array::from_fn(|number| restored(number as u16, arch::CALLEE_SAVED.contains(&number)));
    general[arch::STACK_POINTER] = Some(base);
    let in_link_register = cfg!(target_arch = "aarch64") && frame.vector.is_some();
    // The outermost frame has none. The high bits may hold a signature.
    let returns_to = restored(function.cie().return_address_register().0, in_link_register)
        .map_or(0, |address| address & u64::MAX >> 16);
    let pc = returns_to.wrapping_sub((!function.is_signal_trampoline() || returns_to == 0).into());
    Some(Frame { pc, stack: base..base, general, vector: None })
}

fn evaluate(
    mut evaluation: gimli::Evaluation<EndianSlice<LittleEndian>>,
    initial: Option<u64>,
    memory: &Memory,
    frame: &Frame,
) -> Option<u64> {
    use gimli::{EvaluationResult as Needs, Value::Generic};
    initial.into_iter().for_each(|value| evaluation.set_initial_value(value));
    evaluation.set_max_iterations(1000);
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            Needs::RequiresMemory { address, .. } => evaluation.resume_with_memory(Generic(memory.word(address)?)),
            Needs::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Generic(frame.register(register.0)?))
            }
            Needs::Complete => break,
            _ => return None,
        };
    }
    if let gimli::Location::Address { address } = evaluation.result().first()?.location { Some(address) } else { None }
}

/// For the kernel's vDSO and generated code.
fn by_frame_pointer(memory: &Memory, frame: &Frame) -> Option<Frame> {
    let record =
        frame.general[arch::FRAME_POINTER].filter(|record| record.wrapping_sub(frame.stack.start) < 1 << 16)?;
    let (mut general, base) = ([None; 32], record.checked_add(16)?);
    (general[arch::FRAME_POINTER], general[arch::STACK_POINTER]) = (memory.word(record), Some(base));
    Some(Frame { pc: memory.word(record + 8)?.wrapping_sub(1), stack: base..base, general, vector: None })
}
