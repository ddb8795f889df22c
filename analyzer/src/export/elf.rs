//! Regions of generated code as an ELF file that has only symbols and line tables, at the code's own addresses.

use anyhow::Result;
use gimli::write::{Address, AttributeValue, Dwarf, EndianVec, LineProgram, LineString, Sections, Unit};
use heapstats_format::CodeRegion;
use object::build::elf::{Builder, SectionData};
use object::elf;
use std::io::Write;

/// Regions further apart than this get sections of their own.
const GAP: u64 = 1 << 24;
const MAX_SECTIONS: usize = 10_000;

/// `name` as a string for an ELF file, which can be neither empty nor have a NUL in it.
fn elf_string(name: &str) -> Vec<u8> {
    Some(crate::words::printable(name).as_bytes().to_vec()).filter(|name| !name.is_empty()).unwrap_or(b"?".into())
}

/// Writes `regions`, which are in order of address, as an ELF file.
pub fn write(out: &mut dyn Write, regions: &[CodeRegion]) -> Result<()> {
    let mut file = Builder::new(object::Endianness::Little, true);
    file.header.e_type = elf::ET_EXEC;
    file.header.e_machine = if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 };
    let add = |file: &mut Builder<'static>, name: &'static str, kind: u32, data: SectionData<'static>| {
        let section = file.sections.add();
        (section.name, section.sh_type, section.data, section.sh_addralign) = (name.into(), kind, data, 1);
        section.id()
    };
    let runs = |gap: u64| regions.chunk_by(move |a, b| b.start.saturating_sub(a.start + a.size) <= gap);
    for run in runs(if runs(GAP).count() <= MAX_SECTIONS { GAP } else { u64::MAX }) {
        let (start, end) = (run[0].start, run.iter().map(|region| region.start + region.size).max().unwrap_or(0));
        let id = add(&mut file, ".text", elf::SHT_NOBITS, SectionData::UninitializedData(end - start));
        let section = file.sections.get_mut(id);
        (section.sh_addr, section.sh_flags) = (start, (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into());
        for region in run {
            let symbol = file.symbols.add();
            (symbol.name, symbol.section, symbol.st_value, symbol.st_size) =
                (elf_string(&region.name).into(), Some(id), region.start, region.size);
            symbol.set_st_info(elf::STB_GLOBAL, elf::STT_FUNC);
        }
    }
    line_tables(regions)?.for_each(|id, bytes| {
        if !bytes.slice().is_empty() {
            add(&mut file, id.name(), elf::SHT_PROGBITS, SectionData::Data(bytes.slice().to_vec().into()));
        }
        anyhow::Ok(())
    })?;
    add(&mut file, ".symtab", elf::SHT_SYMTAB, SectionData::Symbol);
    add(&mut file, ".strtab", elf::SHT_STRTAB, SectionData::String);
    add(&mut file, ".shstrtab", elf::SHT_STRTAB, SectionData::SectionString);
    let mut bytes = Vec::new();
    file.write(&mut bytes)?;
    Ok(out.write_all(&bytes)?)
}

/// The DWARF sections that have a unit with one function for each region that has lines.
fn line_tables(regions: &[CodeRegion]) -> Result<Sections<EndianVec<gimli::LittleEndian>>> {
    let (encoding, mut dwarf) =
        (gimli::Encoding { format: gimli::Format::Dwarf32, version: 4, address_size: 8 }, Dwarf::new());
    for (region, first) in regions.iter().filter_map(|region| Some((region, region.lines.first()?))) {
        let (text, start) = (|name: &str| LineString::String(elf_string(name)), Address::Constant(region.start));
        let mut program = LineProgram::new(encoding, <_>::default(), text("."), None, text(&first.file), None);
        program.begin_sequence(Some(start));
        let mut lines = Vec::from_iter(&region.lines);
        lines.sort_by_key(|line| line.offset);
        for line in lines {
            let file = program.add_file(text(&line.file), program.default_directory(), None);
            let row = program.row();
            (row.address_offset, row.file, row.line) = (line.offset, file, line.line.into());
            program.generate_row();
        }
        program.end_sequence(region.size);
        let mut unit = Unit::new(encoding, program);
        let function = unit.add(unit.root(), gimli::DW_TAG_subprogram);
        for (entry, name) in [(unit.root(), &first.file), (function, &region.name)] {
            let entry = unit.get_mut(entry);
            entry.set(gimli::DW_AT_name, AttributeValue::String(elf_string(name)));
            entry.set(gimli::DW_AT_low_pc, AttributeValue::Address(start));
            entry.set(gimli::DW_AT_high_pc, AttributeValue::Udata(region.size));
        }
        dwarf.units.add(unit);
    }
    let mut sections = Sections::new(EndianVec::new(gimli::LittleEndian));
    dwarf.write(&mut sections)?;
    Ok(sections)
}
