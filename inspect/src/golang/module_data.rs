//! `runtime.moduledata`, in which the linker says where a module's tables and variables are.

use super::{Descriptors, WORD, number};
use crate::process::{Address, Memory, Module};
use std::ops::Range;

const NAME: &str = "runtime.moduledata";
/// The address of the descriptors is among these of its words, after those of the functions and the variables.
const SEARCHED_WORDS: Range<u64> = 30..64;
/// No program has more plugins.
const MOST_MODULES: usize = 1000;

/// The tables of the executable, or of one plugin.
pub struct ModuleData {
    /// The variables that have pointers.
    pub sections: [Section; 2],
    /// All variables.
    pub variables: Range<Address>,
    /// The descriptors of types.
    pub types: Range<Address>,
    pub(super) code: Range<Address>,
    /// What the addresses of instructions are multiples of.
    pub(super) instruction_size: u64,
    /// The sorted table of functions, and the number of its entries.
    pub(super) function_table: (Address, u64),
    /// What the offsets in the records of functions count from.
    pub(super) records: Address,
    pub(super) names: Address,
    pub(super) pc_tables: Address,
    pub(super) function_data: Address,
    pub(super) constants: Address,
    pub(super) unit_files: Address,
    pub(super) file_names: Address,
}

/// Some variables, with the collector's map of their pointers.
pub struct Section {
    pub range: Range<Address>,
    pub pointer_map: Address,
}

/// The data of all modules of the runtime in `module`, and their descriptors.
pub fn find<'a>(memory: &'a Memory, module: &Module) -> Option<(Vec<ModuleData>, Descriptors<'a>)> {
    let first = find_first(memory, module)?;
    let mut descriptors = find_descriptors(memory, module, first)?;
    let link = descriptors.offset(NAME, "next")?;
    let addresses = std::iter::successors(Some(first), |at| memory.word(at.wrapping_add(link)).filter(|&it| it != 0));
    let modules = addresses.take(MOST_MODULES).map(|address| ModuleData::read(memory, &descriptors, address));
    let modules: Vec<ModuleData> = modules.collect::<Option<_>>()?;
    descriptors.set_sections(modules.iter().map(|module| module.types.clone()).collect());
    Some((modules, descriptors))
}

/// The module data starts with the address of the function table's header, and then that of the names which follow it.
fn find_first(memory: &Memory, module: &Module) -> Option<Address> {
    let mut found = None;
    for range in &module.writable {
        memory.for_each_word(range.clone(), |address, header| {
            if found.is_none() && module.range.contains(&header) && number::<4>(memory, header) >> 4 == 0xfff_ffff {
                let names = header.wrapping_add(number::<8>(memory, header + 4 * WORD));
                found = (names > header && memory.word(address + WORD) == Some(names)).then_some(address);
            }
        });
    }
    found
}

/// Tries the words of the module data at `first` as the start of the descriptors, until one describes that very word so.
fn find_descriptors<'a>(memory: &'a Memory, module: &Module, first: Address) -> Option<Descriptors<'a>> {
    let word = |offset: u64| number::<8>(memory, first + offset);
    let is_range = |&offset: &u64| module.range.contains(&word(offset)) && word(offset) < module.range.end;
    SEARCHED_WORDS.map(|index| index * WORD).filter(is_range).find_map(|offset| {
        let ends = [1, 2].map(|later| word(offset + later * WORD));
        let end = ends.into_iter().find(|&end| word(offset) < end && end <= module.range.end)?;
        Some(Descriptors::new(memory, word(offset)..end)).filter(|it| it.offset(NAME, "types") == Some(offset))
    })
}

impl ModuleData {
    fn read(memory: &Memory, descriptors: &Descriptors, address: Address) -> Option<Self> {
        let word_of = |field: &str, index: u64| {
            memory.word(address.checked_add(descriptors.offset(NAME, field)? + index * WORD)?)
        };
        let word = |field: &str| word_of(field, 0).filter(|&word| word < 1 << 56);
        let range = |start: &str, end: &str| Some(word(start)?..word(end)?).filter(|it| it.start <= it.end);
        let section = |start, end, map| Some(Section { range: range(start, end)?, pointer_map: word(map)? });
        Some(Self {
            sections: [section("data", "edata", "gcdatamask.bytedata")?, section("bss", "ebss", "gcbssmask.bytedata")?],
            variables: word("noptrdata")?.min(word("data")?)..word("enoptrbss")?.max(word("ebss")?),
            types: range("types", "etypes")?,
            code: range("text", "etext")?,
            instruction_size: number::<1>(memory, word("pcHeader")? + 6),
            function_table: (word("ftab")?, word_of("ftab", 1)?),
            records: word("pclntable")?,
            names: word("funcnametab")?,
            pc_tables: word("pctab")?,
            function_data: word("gofunc")?,
            constants: word("rodata")?,
            unit_files: word("cutab")?,
            file_names: word("filetab")?,
        })
    }
}
