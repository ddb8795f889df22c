//! What a running program needs in order to unwind its own stack. Nothing here allocates, and all uses little stack.
//!
//! Only the return addresses are wanted, so of the call frame information only three rules are followed: those for the
//! frame's top, for the return address, and for the frame pointer.

use super::{Address, Architecture};
use gimli::{CallFrameInstruction as Instruction, EhFrame, LittleEndian, Register, UnwindSection};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// How an `.eh_frame_hdr` starts that has a sorted table of 32-bit offsets, as every linker writes it.
const TABLE_FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
/// The most rows that `DW_CFA_remember_state` may keep at once. Compilers keep one.
const MOST_REMEMBERED: usize = 4;
/// The bytes at the start of a module that [`fingerprint`] looks at.
pub const HEADER_SIZE: usize = 4096;
/// The fingerprint that every module matches.
pub const ANY_MODULE: u16 = 0;

/// How to get from a frame, at one of its calls, to its caller. Its *top* is the caller's stack pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// Whether the top is found from the frame pointer, and not from the stack pointer.
    pub uses_frame_pointer: bool,
    /// The bytes from that register's value up to the top. It has 31 bits.
    pub top: u32,
    /// How many words below the top the return address is.
    pub return_address: u16,
    /// How many words below the top the caller's frame pointer is, or 0 if that is still in its register.
    pub frame_pointer: u16,
}

impl Step {
    /// The step as one word, which is never 0.
    pub fn to_word(self) -> u64 {
        let base = u64::from(self.uses_frame_pointer) << 31 | u64::from(self.top);
        u64::from(self.return_address) << 48 | u64::from(self.frame_pointer) << 32 | base
    }

    /// The step that [`Self::to_word`] made `word` of. There is none for 0.
    #[inline]
    pub fn from_word(word: u64) -> Option<Self> {
        (word != 0).then_some(Self {
            uses_frame_pointer: word >> 31 & 1 != 0,
            top: word as u32 & u32::MAX >> 1,
            return_address: (word >> 48) as u16,
            frame_pointer: (word >> 32) as u16,
        })
    }
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Default)]
enum Saved {
    #[default]
    Unchanged,
    /// So many bytes from the frame's top.
    At(i64),
    Unknown,
}

/// The rules that hold at one instruction.
#[derive(Clone, Copy, Default)]
struct Row {
    /// The register from which the frame's top is found, unless that takes an expression.
    base: Option<Register>,
    offset: i64,
    return_address: Saved,
    frame_pointer: Saved,
}

/// The step out of the function that runs the instruction at `pc`, in the module whose `.eh_frame_hdr` is at `header`.
///
/// `read` gives so many bytes at an address. It is asked only for parts of that section and of `.eh_frame`. There is no
/// step out of a thread's first function, a signal handler's caller, or code that the sections do not describe.
pub fn find_step<'a>(
    architecture: Architecture,
    header: Address,
    pc: Address,
    read: impl Fn(Address, usize) -> &'a [u8],
) -> Option<Step> {
    let number_at = |address| read(address, 4).first_chunk().map(|&bytes| u32::from_le_bytes(bytes) as usize);
    if read(header, 4) != TABLE_FORMAT {
        return None;
    }
    let entries = number_at(header + 8).filter(|&entries| entries > 0)?;
    let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(header);
    let index = gimli::EhFrameHdr::new(read(header, 12 + 8 * entries), LittleEndian).parse(&bases, 8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let entry = index.table()?.lookup(pc, &bases).ok()?.direct().ok()?;
    let offset = entry.checked_sub(start)? as usize;
    // All that an entry refers to comes before it.
    let mut section = EhFrame::new(read(start, offset + 4 + number_at(entry)?), LittleEndian);
    if architecture == Architecture::Aarch64 {
        section.set_vendor(gimli::Vendor::AArch64);
    }
    let bases = bases.set_eh_frame(start);
    let function = section.fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset).ok()?;
    if !function.contains(pc) || function.is_signal_trampoline() {
        return None;
    }
    let (abi, common) = (architecture.abi(), function.cie());
    let mut machine = Machine {
        return_address: common.return_address_register(),
        frame_pointer: Register(abi.frame_pointer as u16),
        code_factor: common.code_alignment_factor(),
        data_factor: common.data_alignment_factor(),
        bytes_to_go: pc - function.initial_address(),
        initial: Row::default(),
    };
    machine.initial = machine.run(common.instructions(&section, &bases))?;
    let row = machine.run(function.instructions(&section, &bases))?;
    let words_below = |offset: i64| u16::try_from(offset.checked_neg()? / 8).ok().filter(|&words| words > 0);
    let base = row.base.map(|base| usize::from(base.0));
    Some(Step {
        uses_frame_pointer: base.filter(|base| [abi.frame_pointer, abi.stack_pointer].contains(base))?
            == abi.frame_pointer,
        top: u32::try_from(i32::try_from(row.offset).ok()?).ok()?,
        return_address: if let Saved::At(offset) = row.return_address { words_below(offset)? } else { return None },
        frame_pointer: match row.frame_pointer {
            Saved::Unchanged => 0,
            Saved::At(offset) => words_below(offset)?,
            Saved::Unknown => return None,
        },
    })
}

/// Runs call frame instructions. gimli's own table has a rule for every register, which takes kilobytes of stack.
struct Machine {
    return_address: Register,
    frame_pointer: Register,
    code_factor: u64,
    data_factor: i64,
    /// The distance from the start of the function to the wanted instruction.
    bytes_to_go: u64,
    /// The rules at the start of the function.
    initial: Row,
}

impl Machine {
    /// The row that `instructions` have reached at the wanted instruction.
    fn run<R: gimli::Reader>(&mut self, mut instructions: gimli::CallFrameInstructionIter<'_, R>) -> Option<Row> {
        let (mut row, mut remembered, mut depth) = (self.initial, [Row::default(); MOST_REMEMBERED], 0usize);
        while let Some(instruction) = instructions.next().ok()? {
            let scaled = |factored: i64| factored.wrapping_mul(self.data_factor);
            match instruction {
                Instruction::AdvanceLoc { delta } => {
                    let Some(left) = self.bytes_to_go.checked_sub(self.code_factor.saturating_mul(delta.into())) else {
                        break;
                    };
                    self.bytes_to_go = left;
                }
                Instruction::DefCfa { register, offset } => (row.base, row.offset) = (Some(register), offset as i64),
                Instruction::DefCfaSf { register, factored_offset } => {
                    (row.base, row.offset) = (Some(register), scaled(factored_offset))
                }
                Instruction::DefCfaRegister { register } => row.base = Some(register),
                Instruction::DefCfaOffset { offset } => row.offset = offset as i64,
                Instruction::DefCfaOffsetSf { factored_offset } => row.offset = scaled(factored_offset),
                Instruction::DefCfaExpression { .. } => row.base = None,
                Instruction::Offset { register, factored_offset } => {
                    self.set(&mut row, register, Saved::At(scaled(factored_offset as i64)))
                }
                Instruction::OffsetExtendedSf { register, factored_offset } => {
                    self.set(&mut row, register, Saved::At(scaled(factored_offset)))
                }
                Instruction::SameValue { register } => self.set(&mut row, register, Saved::Unchanged),
                Instruction::Restore { register } if register == self.return_address => {
                    row.return_address = self.initial.return_address
                }
                Instruction::Restore { register } => self.set(&mut row, register, self.initial.frame_pointer),
                Instruction::Undefined { register }
                | Instruction::Register { dest_register: register, .. }
                | Instruction::Expression { register, .. }
                | Instruction::ValExpression { register, .. }
                | Instruction::ValOffset { register, .. }
                | Instruction::ValOffsetSf { register, .. } => self.set(&mut row, register, Saved::Unknown),
                Instruction::RememberState => {
                    *remembered.get_mut(depth)? = row;
                    depth += 1;
                }
                Instruction::RestoreState => {
                    depth = depth.checked_sub(1)?;
                    row = remembered[depth];
                }
                Instruction::ArgsSize { .. } | Instruction::NegateRaState | Instruction::Nop => {}
                _ => return None,
            }
        }
        Some(row)
    }

    fn set(&self, row: &mut Row, register: Register, saved: Saved) {
        if register == self.return_address {
            row.return_address = saved;
        } else if register == self.frame_pointer {
            row.frame_pointer = saved;
        }
    }
}

/// A hash of the build of the module whose first [`HEADER_SIZE`] bytes are `header`: of its build id and other notes,
/// and of the sizes of its segments. It tells a library from one that was loaded at the same address before.
pub fn fingerprint(header: &[u8]) -> u16 {
    let Ok(segments) = FileHeader64::<LE>::parse(header).and_then(|file| file.program_headers(LE, header)) else {
        return ANY_MODULE;
    };
    let notes = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_NOTE);
    let notes = notes.filter_map(|segment| segment.data(LE, header).ok());
    let hash = notes.fold(0, |hash, bytes| FxBuildHasher.hash_one((hash, bytes)));
    let hash = segments.iter().fold(hash, |hash, segment| hash.rotate_left(7) ^ segment.p_memsz(LE));
    (FxBuildHasher.hash_one(hash) as u16).max(1)
}
