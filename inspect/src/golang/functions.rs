//! The table of functions: their names, the sizes of their frames, and which words of a frame are live pointers.

use super::{ModuleData, WORD, number, take_varint};
use crate::process::{Address, Memory};

/// The offsets in a `runtime._func`. Its tables by program counter follow it, and then its other data.
const NAME: u64 = 4;
const ARGUMENT_BYTES: u64 = 8;
const FRAME_SIZES: u64 = 16;
const FILES: u64 = 20;
const LINES: u64 = 24;
const TABLE_COUNT: u64 = 28;
const UNIT: u64 = 32;
const FLAGS: u64 = 41;
const DATA_COUNT: u64 = 43;
const RECORD_SIZE: u64 = 44;

/// The numbers of the tables by program counter.
const STACK_MAP_TABLE: u64 = 1;
const INLINING_TABLE: u64 = 2;
/// The numbers of the other data.
const ARGUMENT_MAPS: u64 = 0;
const LOCAL_MAPS: u64 = 1;
const STACK_OBJECTS: u64 = 2;
const INLINED_CALLS: u64 = 3;

const MOST_INLINED: usize = 100;
const MOST_STACK_OBJECTS: u64 = 1 << 16;
const LONGEST_NAME: usize = 1 << 16;

/// One bit for each word, which is set if the word is a pointer.
#[derive(Clone, Copy, Default)]
pub struct Bitmap<'a> {
    bytes: &'a [u8],
    pub words: u64,
}

impl<'a> Bitmap<'a> {
    /// The bitmap of so many `words` at `address`. It is empty if it cannot be read.
    #[inline]
    pub fn read(memory: &'a Memory, address: Address, words: u64) -> Self {
        memory.bytes(address, words.div_ceil(8)).map(|bytes| Self { bytes, words }).unwrap_or_default()
    }

    /// The addresses of the pointers, if the first word is at `start`.
    #[inline]
    pub fn addresses(self, start: Address) -> impl Iterator<Item = Address> + use<'a> {
        let set_bits = |(index, &byte): (usize, &u8)| {
            let rests = std::iter::successors(Some(byte), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| index as u64 * 8 + u64::from(rest.trailing_zeros()))
        };
        let words = self.bytes.iter().enumerate().flat_map(set_bits).take_while(move |&word| word < self.words);
        words.map(move |word| start.wrapping_add(word * WORD))
    }
}

/// A variable on the stack whose address is taken. It is live only while something points at it.
#[derive(Clone, Copy)]
pub struct StackObject<'a> {
    /// From the end of the local variables if it is negative, and else from the start of the arguments.
    pub offset: i64,
    pub size: u64,
    pub pointers: Bitmap<'a>,
}

/// One function of the program.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    memory: &'a Memory,
    module: &'a ModuleData,
    record: Address,
    /// The address of its first instruction.
    pub entry: Address,
}

impl<'a> Function<'a> {
    /// The function of `module` whose code is at `pc`.
    pub(super) fn at(memory: &'a Memory, module: &'a ModuleData, pc: Address) -> Option<Self> {
        let offset = module.code.contains(&pc).then(|| pc - module.code.start)?;
        let (table, length) = module.function_table;
        let (entries, _) = memory.bytes(table, length.checked_mul(8)?)?.as_chunks::<8>();
        let halves = |entry: &[u8; 8]| (u64::from_le_bytes(*entry) & 0xffff_ffff, u64::from_le_bytes(*entry) >> 32);
        // The last entry only says where the code ends.
        let after =
            Some(entries.partition_point(|entry| halves(entry).0 <= offset)).filter(|&it| it < entries.len())?;
        let (start, record) = halves(&entries[after.checked_sub(1)?]);
        Some(Self { memory, module, record: module.records + record, entry: module.code.start + start })
    }

    /// Its name, with the import path of its package.
    pub fn symbol(&self) -> &'a str {
        self.text(self.module.names + self.field(NAME))
    }

    /// Whether it is the outermost function of any stack that it is on.
    pub fn is_outermost(&self) -> bool {
        number::<1>(self.memory, self.record + FLAGS) & 1 != 0
    }

    /// Whether the compiler has made it, to pass a call on from a `go`, a `defer` or a table of methods.
    pub fn is_wrapper(&self) -> bool {
        let is_generated = self.source_line(self.entry).is_some_and(|(file, _)| file.starts_with('<'));
        is_generated || [".gowrap", ".deferwrap"].iter().any(|mark| self.symbol().contains(mark))
    }

    /// By how much it has lowered the stack pointer at `pc`.
    pub fn frame_size(&self, pc: Address) -> Option<u64> {
        self.value_at(self.field(FRAME_SIZES), pc)
    }

    /// The size of its arguments and results, unless that varies.
    pub fn argument_bytes(&self) -> Option<u64> {
        u64::try_from(self.field(ARGUMENT_BYTES) as i32).ok()
    }

    /// The live pointers among its local variables, and among its arguments, during the call at `pc`.
    pub fn live_pointers(&self, pc: Address) -> [Bitmap<'a>; 2] {
        let index = self.value_at(self.table(STACK_MAP_TABLE), pc).unwrap_or(0);
        let bitmap = |maps: Address| {
            let [count, words] = [0, 4].map(|offset| number::<4>(self.memory, maps + offset));
            (index < count).then(|| Bitmap::read(self.memory, maps + 8 + index * words.div_ceil(8), words))
        };
        [LOCAL_MAPS, ARGUMENT_MAPS].map(|kind| self.data(kind).and_then(bitmap).unwrap_or_default())
    }

    /// Its variables whose address is taken, and that have pointers.
    pub fn stack_objects(&self) -> Vec<StackObject<'a>> {
        let Some(list) = self.data(STACK_OBJECTS) else { return Vec::new() };
        let object = |index: u64| {
            let [offset, size, pointer_bytes, map] =
                [0, 4, 8, 12].map(|field| number::<4>(self.memory, list + WORD + 16 * index + field));
            let pointers = Bitmap::read(self.memory, self.module.constants + map, pointer_bytes.min(size) / WORD);
            StackObject { offset: i64::from(offset as i32), size, pointers }
        };
        (0..number::<8>(self.memory, list).min(MOST_STACK_OBJECTS)).map(object).collect()
    }

    /// The calls in progress at `pc`: the inlined ones from the innermost on, and then this function's own. Each has its
    /// symbol, and the address at which to ask for its [`Self::source_line`].
    pub fn calls(&self, mut pc: Address) -> Vec<(&'a str, Address)> {
        let mut calls = Vec::new();
        while let Some((list, index)) = self.data(INLINED_CALLS).zip(self.value_at(self.table(INLINING_TABLE), pc))
            && calls.len() < MOST_INLINED
        {
            let [name, caller] = [4, 8].map(|field| number::<4>(self.memory, list + 16 * index + field));
            calls.push((self.text(self.module.names + name), pc));
            pc = self.entry + caller;
        }
        calls.push((self.symbol(), pc));
        calls
    }

    /// The file and the line of the code at `pc`.
    pub fn source_line(&self, pc: Address) -> Option<(&'a str, u32)> {
        let (file, line) = (self.value_at(self.field(FILES), pc)?, self.value_at(self.field(LINES), pc)?);
        let name = number::<4>(self.memory, self.module.unit_files + 4 * (self.field(UNIT) + file));
        Some((self.text(self.module.file_names + name), line as u32))
    }

    /// The same as `file:line`.
    pub fn location(&self, pc: Address) -> Option<String> {
        self.source_line(pc).map(|(file, line)| format!("{file}:{line}"))
    }

    fn field(&self, offset: u64) -> u64 {
        number::<4>(self.memory, self.record + offset)
    }

    fn text(&self, address: Address) -> &'a str {
        self.memory.c_string(address, LONGEST_NAME).and_then(|text| str::from_utf8(text).ok()).unwrap_or_default()
    }

    /// The offset of the table that has this `number`, or 0.
    fn table(&self, number: u64) -> u64 {
        if number < self.field(TABLE_COUNT) { self.field(RECORD_SIZE + 4 * number) } else { 0 }
    }

    /// The address of the data of this `kind`.
    fn data(&self, kind: u64) -> Option<Address> {
        let offset = self.field(RECORD_SIZE + 4 * (self.field(TABLE_COUNT) + kind));
        let is_present = kind < number::<1>(self.memory, self.record + DATA_COUNT) && offset != u64::from(u32::MAX);
        is_present.then(|| self.module.function_data + offset)
    }

    /// What the table at the offset `table` says of `pc`, unless that is negative.
    ///
    /// A table is a list of pairs: by how much the value changes, and for how many instructions it then holds.
    fn value_at(&self, table: u64, pc: Address) -> Option<u64> {
        let mut rest = self.memory.bytes_from(self.module.pc_tables + Some(table).filter(|&it| it != 0)?);
        let (mut value, mut end) = (-1i32, self.entry);
        while end <= pc {
            let change = take_varint(&mut rest).filter(|&change| change != 0 || end == self.entry)? as u32;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(take_varint(&mut rest)?.checked_mul(self.module.instruction_size)?)?;
        }
        u64::try_from(value).ok()
    }
}
