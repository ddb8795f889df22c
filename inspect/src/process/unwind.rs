//! A thread's frames, from the call frame information that is loaded with each module.

use super::arch::Call;
use super::{Abi, Address, Memory, Module, Modules, Process, Registers};
use gimli::{CfaRule, EhFrame, EndianSlice, LittleEndian, RegisterRule, UnwindSection};
use object::{Object, ObjectSection};
use std::ops::Range;

const MOST_FRAMES: usize = 4096;
/// How many bytes of the stack are searched for a frame pointer.
const LONGEST_SEARCH: u64 = 256 << 10;

/// The most bytes of code in a function that has no frame.
const LONGEST_LEAF: u64 = 2 << 10;
/// How many bytes of the stack musl's own frames may take.
const MUSL_FRAMES: u64 = 4 << 10;

/// One call in progress.
#[derive(Clone)]
pub struct Frame {
    /// An address inside the instruction that is running. For a caller, that is its call.
    pub pc: Address,
    /// The frame's part of the stack, from its stack pointer to its caller's.
    pub stack: Range<Address>,
    /// Whether the function keeps values in registers that could not be read.
    pub lost_registers: bool,
    general: [Option<u64>; 32],
    /// The number of the first vector register, and the words of all. Only the innermost frame has any.
    vector: Option<(usize, Box<[u64; 64]>)>,
}

impl Frame {
    pub fn without_registers(pc: Address, stack: Range<Address>) -> Self {
        Self { pc, stack, lost_registers: false, general: [None; 32], vector: None }
    }

    /// The low word of the register with this DWARF number, if it is known.
    pub fn register(&self, number: u16) -> Option<u64> {
        self.wide_register(number).map(|[low, _]| low)
    }

    /// Both words of the register with this DWARF number. The high one of a general register has every bit set.
    pub fn wide_register(&self, number: u16) -> Option<[u64; 2]> {
        let number = usize::from(number);
        match &self.vector {
            Some((first, words)) if number >= *first => words.as_chunks().0.get(number - first).copied(),
            _ => Some([(*self.general.get(number)?)?, u64::MAX]),
        }
    }
}

/// The frames of the thread that has `registers`, innermost first.
pub fn frames(process: &Process, registers: &Registers) -> Vec<Frame> {
    let unwinder = Unwinder::new(process, &process.memory);
    unwinder.unwind(unwinder.innermost(registers)).0
}

/// The same for a thread that was running, of whose stack there is only a `copy`.
pub fn frames_in_copy(process: &Process, registers: &Registers, copy: &Memory) -> Vec<Frame> {
    let unwinder = Unwinder::new(process, copy);
    let innermost = unwinder.innermost(registers);
    match unwinder.out_of_leaf(&innermost) {
        Some(caller) => [innermost].into_iter().chain(unwinder.unwind(caller).0).collect(),
        None => unwinder.unwind(innermost).0,
    }
}

/// The start of the function that has the instruction at `pc`, by the tables for unwinding. Stripping leaves those alone.
pub fn function_start(process: &Process, pc: Address) -> Option<Address> {
    Some(Unwinder::new(process, &process.memory).rules_at(pc)?.function.initial_address())
}

#[derive(Clone, Copy)]
struct Unwinder<'a> {
    abi: &'static Abi,
    /// The modules' code and tables, and the memory that has the stack.
    memory: &'a Memory,
    stack: &'a Memory,
    modules: &'a Modules,
    /// Whether an unknown frame pointer is searched for on the stack.
    may_search: bool,
}

/// What the call frame information says about one instruction.
struct Rules<'a> {
    section: EhFrame<EndianSlice<'a, LittleEndian>>,
    function: gimli::FrameDescriptionEntry<EndianSlice<'a, LittleEndian>>,
    row: gimli::UnwindTableRow<usize>,
}

impl<'a> Unwinder<'a> {
    fn new(process: &'a Process, stack: &'a Memory) -> Self {
        Self { abi: process.abi(), memory: &process.memory, stack, modules: &process.modules, may_search: true }
    }

    fn innermost(self, registers: &Registers) -> Frame {
        let (mut general, pointer) = (registers.general, registers.stack_pointer);
        general[self.abi.stack_pointer] = Some(pointer);
        let vector = registers.vector.map(|words| (self.abi.first_vector, Box::new(words)));
        Frame { pc: registers.pc, stack: pointer..pointer, general, vector, lost_registers: false }
    }

    /// The caller of a function that has neither tables nor a frame, as Go's `memmove`. The frame pointer would skip it.
    fn out_of_leaf(self, frame: &Frame) -> Option<Frame> {
        if self.abi.has_link_register || self.rules_at(frame.pc).is_some() {
            return None;
        }
        let (returns_to, base) = (self.stack.word(frame.stack.start)?, frame.stack.start + 8);
        let call =
            (self.abi.call_ending_at)(self.memory.bytes_from(returns_to.checked_sub(8)?).first_chunk()?, returns_to);
        let mut general = frame.general;
        general[self.abi.stack_pointer] = Some(base);
        matches!(call?, Call::Direct(start) if frame.pc.wrapping_sub(start) < LONGEST_LEAF)
            .then(|| Frame { general, ..Frame::without_registers(returns_to - 1, base..base) })
    }

    /// The frames from `innermost` outwards, and whether the last of them is the thread's outermost.
    fn unwind(self, innermost: Frame) -> (Vec<Frame>, bool) {
        let (mut frames, mut is_innermost) = (vec![innermost], self.may_search);
        while let Some(frame) = frames.last_mut().filter(|frame| frame.pc > 0) {
            let caller = self.by_tables(frame).or_else(|| is_innermost.then(|| self.out_of_musl(frame))?);
            let Some(caller) = caller.or_else(|| by_frame_pointer(self.abi, self.stack, frame)) else { break };
            is_innermost = false;
            frame.stack.end = caller.stack.start;
            if frames.len() == MOST_FRAMES || caller.pc == u64::MAX {
                return (frames, true);
            }
            frames.push(caller);
        }
        (frames, false)
    }

    fn rules_at(self, pc: Address) -> Option<Rules<'a>> {
        let module = self.modules.at(pc)?;
        let section_at = |address| EhFrame::new(self.memory.bytes_from(address), LittleEndian);
        let bases = gimli::BaseAddresses::default();
        let (section, bases, function) = if let Some(header_at) = module.eh_frame_header {
            let bases = bases.set_eh_frame_hdr(header_at);
            let header =
                gimli::EhFrameHdr::new(self.memory.bytes_from(header_at), LittleEndian).parse(&bases, 8).ok()?;
            let start = header.eh_frame_ptr().direct().ok()?;
            let (section, bases) = (section_at(start), bases.set_eh_frame(start));
            let function = header.table()?.fde_for_address(&section, &bases, pc, EhFrame::cie_from_offset).ok()?;
            (section, bases, function)
        } else {
            // musl-gcc links no index, so the section is searched.
            let start = module.file.as_ref()?.elf().section_by_name(".eh_frame")?.address().wrapping_add(module.bias);
            let (section, bases) = (section_at(start), bases.set_eh_frame(start));
            let function = section.fde_for_address(&bases, pc, EhFrame::cie_from_offset).ok()?;
            (section, bases, function)
        };
        let mut scratch = gimli::UnwindContext::new();
        let row = function.unwind_info_for_address(&section, &bases, &mut scratch, pc).ok()?.clone();
        Some(Rules { section, function, row })
    }

    /// The caller of `frame`. Fills in the frame's own frame pointer if that had to be searched for.
    fn by_tables(self, frame: &mut Frame) -> Option<Frame> {
        let rules = self.rules_at(frame.pc)?;
        if let CfaRule::RegisterAndOffset { register, offset } = *rules.row.cfa()
            && usize::from(register.0) == self.abi.frame_pointer
            && frame.general[self.abi.frame_pointer].is_none()
            && self.may_search
        {
            frame.general[self.abi.frame_pointer] = self.find_frame_pointer(frame, &rules, offset);
        }
        // A function saves the registers that it uses, so its own values were in those.
        frame.lost_registers = self.abi.callee_saved.iter().any(|&number| {
            let is_saved = matches!(rules.row.register(gimli::Register(number as u16)), RegisterRule::Offset(_));
            is_saved && frame.general[number].is_none()
        });
        self.caller(frame, &rules)
    }

    fn caller(self, frame: &Frame, Rules { section, function, row }: &Rules) -> Option<Frame> {
        let memory = self.stack;
        let evaluate = |expression: &gimli::UnwindExpression<usize>, initial| {
            evaluate(expression.get(section).ok()?.evaluation(function.cie().encoding()), initial, memory, frame)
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
            std::array::from_fn(|number| restored(number as u16, self.abi.callee_saved.contains(&number)));
        general[self.abi.stack_pointer] = Some(base);
        let in_link_register = self.abi.has_link_register && frame.vector.is_some();
        // The outermost frame has none. The high bits may hold a signature.
        let returns_to = restored(function.cie().return_address_register().0, in_link_register)
            .map_or(0, |address| address & u64::MAX >> 16);
        let pc = returns_to.wrapping_sub((!function.is_signal_trampoline() || returns_to == 0).into());
        Some(Frame { general, ..Frame::without_registers(pc, base..base) })
    }

    /// Whether `pc` may be in musl, which has neither tables nor frame pointers.
    fn may_be_in_musl(self, pc: Address) -> bool {
        let is_static = |module: &Module| module.is_program && !module.has_loader;
        self.modules.at(pc).is_some_and(|module| module.is_musl() || is_static(module)) && self.rules_at(pc).is_none()
    }

    /// Searches the stack for the frame that has called into musl, where the innermost `frame` is.
    ///
    /// It believes a return address if the tables lead from there, call by call, to where musl has started the thread.
    fn out_of_musl(self, frame: &Frame) -> Option<Frame> {
        // With a link register, a return address does not say where its frame ends.
        if self.abi.has_link_register || !self.may_be_in_musl(frame.pc) {
            return None;
        }
        let call_at =
            |pc: Address| (self.abi.call_ending_at)(self.memory.bytes_from(pc.checked_sub(7)?).first_chunk()?, pc + 1);
        let is_stub = |target| {
            matches!(self.memory.bytes_from(target), [0xff, 0x25, ..] | [0xf3, 0x0f, 0x1e, 0xfa, 0xf2 | 0xff, ..])
        };
        let leads_to_start = |first: &Frame| {
            let callers =
                std::iter::successors(Some(first.clone()), |frame| self.caller(frame, &self.rules_at(frame.pc)?));
            let last = callers
                .take(MOST_FRAMES)
                .take_while(|frame| self.modules.at(frame.pc).and(call_at(frame.pc)).is_some())
                .last();
            last.is_some_and(|last| matches!(call_at(last.pc), Some(Call::Indirect)) && self.may_be_in_musl(last.pc))
        };
        // musl may have left the frame pointer in its register, or have saved it.
        let mut frame_pointers = Vec::from_iter(frame.general[self.abi.frame_pointer]);
        (frame.stack.start..frame.stack.start.saturating_add(MUSL_FRAMES)).step_by(8).find_map(|address| {
            let word = self.stack.word(address)?;
            frame_pointers.extend((word.wrapping_sub(address) < LONGEST_SEARCH).then_some(word));
            let pc = word.checked_sub(1).filter(|&pc| self.modules.at(pc).is_some())?;
            if matches!(call_at(pc)?, Call::Direct(target) if !is_stub(target) && !self.may_be_in_musl(target)) {
                return None;
            }
            self.rules_at(pc)?;
            let with_frame_pointer = |&pointer: &u64| {
                // The other registers' values are unknown. They are in the part of the stack that is scanned anyway.
                let mut general = std::array::from_fn(|number| self.abi.callee_saved.contains(&number).then_some(0));
                (general[self.abi.stack_pointer], general[self.abi.frame_pointer]) = (Some(address + 8), Some(pointer));
                Frame { general, ..Frame::without_registers(pc, address + 8..address + 8) }
            };
            // The frame pointer of a caller is above that of its callee.
            frame_pointers.sort_unstable_by_key(|pointer| pointer.wrapping_sub(address));
            frame_pointers.iter().chain([&0]).map(with_frame_pointer).find(leads_to_start)
        })
    }

    /// Searches the stack for the frame pointer of `frame`, which lies `offset` bytes below the frame's top.
    ///
    /// A frame may still hold the return addresses of earlier, deeper calls. So the search starts above what the
    /// function's prologue reserves, and believes a place only if the call before its return address bears it out.
    fn find_frame_pointer(self, frame: &Frame, rules: &Rules, offset: i64) -> Option<Address> {
        let function = rules.function.initial_address();
        let saved = rules.row.registers().filter_map(|(_, rule)| match rule {
            RegisterRule::Offset(offset) => Some(offset.unsigned_abs()),
            _ => None,
        });
        let least_size = saved.max()?.checked_add((self.abi.reserved_by_prologue)(self.memory.bytes_from(function)))?;
        let first = frame.stack.start.checked_add(least_size)?.wrapping_add_signed(-offset);
        let is_frame_pointer = |candidate: Address| {
            let mut trial = frame.clone();
            trial.general[self.abi.frame_pointer] = Some(candidate);
            let caller = self.caller(&trial, rules)?;
            self.modules.at(caller.pc)?;
            let code = self.memory.bytes_from(caller.pc.checked_sub(7)?).first_chunk()?;
            Some(match (self.abi.call_ending_at)(code, caller.pc + 1)? {
                Call::Direct(target) if target == function => true,
                // That function may have jumped to this one, as a stub does.
                Call::Direct(_) if candidate != first => false,
                _ => Self { may_search: false, ..self }.unwind(caller).1,
            })
        };
        let candidates = (first..first.saturating_add(LONGEST_SEARCH)).step_by(8);
        let mut readable = candidates.take_while(|&candidate| self.stack.word(candidate).is_some());
        readable.find(|&candidate| is_frame_pointer(candidate) == Some(true))
    }
}

/// The address that an expression of the call frame information gives.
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

/// The caller of a frame that has no call frame information, as in the kernel's vDSO and in generated code.
fn by_frame_pointer(abi: &Abi, memory: &Memory, frame: &Frame) -> Option<Frame> {
    let record = frame.general[abi.frame_pointer].filter(|record| record.wrapping_sub(frame.stack.start) < 1 << 16)?;
    let (mut general, base) = ([None; 32], record.checked_add(16)?);
    (general[abi.frame_pointer], general[abi.stack_pointer]) = (memory.word(record), Some(base));
    Some(Frame { general, ..Frame::without_registers(memory.word(record + 8)?.wrapping_sub(1), base..base) })
}
