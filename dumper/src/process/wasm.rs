//! A WebAssembly module's file: its debug info, its table of functions, and how it lays out memory.

use super::unwind::Frame;
use super::{Address, files};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::path::Path;
use wasmparser::{ConstExpr, DataKind, ElementItems, ElementKind, FunctionBody, Operator, Payload, TypeRef};

/// A function makes room for its frame within so many instructions.
const LONGEST_PROLOGUE: usize = 40;

#[derive(Default)]
pub struct File {
    /// In the file. Addresses in debug info count from its start.
    pub code: Range<u64>,
    /// The data that starts with a value, and its bytes. Zeroed data follows the last.
    pub data: Vec<(Address, &'static [u8])>,
    /// Where the stack starts, to grow down.
    pub stack_top: Option<Address>,
    sections: FxHashMap<&'static str, &'static [u8]>,
    imported_functions: u32,
    bodies: Vec<FunctionBody<'static>>,
    /// Each slot's function.
    table: FxHashMap<u64, u32>,
}

fn constant(expression: &ConstExpr) -> Option<u64> {
    match expression.get_operators_reader().read().ok()? {
        Operator::I32Const { value } => Some((value as u32).into()),
        _ => None,
    }
}

impl File {
    /// Nothing if it is no module. Takes the debug info from the file that `-gseparate-dwarf` wrote, if that is beside it.
    pub fn open(path: &Path) -> Option<Self> {
        let mut file = Self::parse(files::map(path)?).ok()?;
        let link = wasmparser::BinaryReader::new(file.section("external_debug_info"), 0).read_string().ok();
        let separate = link.and_then(|link| files::map(&path.with_file_name(Path::new(link).file_name()?)));
        file.sections.extend(separate.and_then(|bytes| Self::parse(bytes).ok()).unwrap_or_default().sections);
        Some(file)
    }

    fn parse(bytes: &'static [u8]) -> wasmparser::Result<Self> {
        let mut file = Self::default();
        for payload in wasmparser::Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::CustomSection(section) => _ = file.sections.insert(section.name(), section.data()),
                Payload::CodeSectionStart { range, .. } => file.code = range.start as u64..range.end as u64,
                Payload::CodeSectionEntry(body) => file.bodies.push(body),
                Payload::ImportSection(imports) => {
                    for import in imports {
                        file.imported_functions += u32::from(matches!(import?.ty, TypeRef::Func(_)));
                    }
                }
                // The linker puts the stack pointer first.
                Payload::GlobalSection(globals) => {
                    let first = globals.into_iter().next().transpose()?.filter(|global| global.ty.mutable);
                    file.stack_top = first.and_then(|global| constant(&global.init_expr));
                }
                Payload::DataSection(segments) => {
                    for segment in segments {
                        let segment = segment?;
                        if let DataKind::Active { offset_expr, .. } = &segment.kind {
                            file.data.extend(constant(offset_expr).map(|start| (start, segment.data)));
                        }
                    }
                }
                Payload::ElementSection(segments) => {
                    for segment in segments {
                        let segment = segment?;
                        if let (ElementKind::Active { offset_expr, .. }, ElementItems::Functions(functions)) =
                            (segment.kind, segment.items)
                        {
                            file.table.extend(
                                (constant(&offset_expr).unwrap_or(1)..)
                                    .zip(functions.into_iter().map_while(Result::ok)),
                            );
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(file)
    }

    /// Empty if there is none.
    pub fn section(&self, name: &str) -> &'static [u8] {
        self.sections.get(name).copied().unwrap_or_default()
    }

    /// An address in the function that a slot of the table has.
    pub fn function(&self, slot: u64) -> Option<Address> {
        let body = self.bodies.get(self.table.get(&slot)?.checked_sub(self.imported_functions)? as usize)?;
        Some(body.range().end as u64 - 1 - self.code.start)
    }

    /// The frames of the calls at these offsets in the file, innermost first, where the first starts at `pointer`.
    pub fn frames(&self, calls: impl Iterator<Item = u64>, mut pointer: Address) -> Vec<Frame> {
        let frame = |offset: u64| {
            let body = self.bodies.get(self.bodies.partition_point(|body| body.range().end as u64 <= offset))?;
            let stack = pointer..pointer + frame_size(body).unwrap_or(0);
            pointer = stack.end;
            Some(Frame::without_registers(offset.checked_sub(self.code.start)?, stack))
        };
        calls.map_while(frame).collect()
    }
}

/// By how much the first instructions lower the stack pointer. Unoptimised code passes each value through a local.
fn frame_size(body: &FunctionBody) -> Option<u64> {
    // Values count from where the stack pointer was.
    let (mut values, mut locals) = (Vec::<i32>::new(), FxHashMap::default());
    for operator in body.get_operators_reader().ok()?.into_iter().take(LONGEST_PROLOGUE) {
        let value = match operator.ok()? {
            Operator::GlobalGet { .. } => 0,
            Operator::I32Const { value } => value,
            Operator::LocalGet { local_index } => *locals.get(&local_index)?,
            Operator::LocalTee { local_index } => *locals.entry(local_index).insert_entry(values.pop()?).get(),
            Operator::LocalSet { local_index } => {
                locals.insert(local_index, values.pop()?);
                continue;
            }
            Operator::I32Sub => values.pop()?.wrapping_neg().wrapping_add(values.pop()?),
            Operator::I32Add => values.pop()?.wrapping_add(values.pop()?),
            Operator::GlobalSet { .. } => return values.pop()?.checked_neg()?.try_into().ok(),
            _ => return None,
        };
        values.push(value);
    }
    None
}
