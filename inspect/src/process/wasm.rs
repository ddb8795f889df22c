//! A WebAssembly module's file: its debug info, its table of functions, and how it lays out memory.

use super::unwind::Frame;
use super::{Address, FileLocator};
use bytes::Bytes;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::path::Path;
use wasmparser::{ConstExpr, DataKind, ElementItems, ElementKind, FunctionBody, Operator, Payload, TypeRef};

/// A function makes room for its frame within so many instructions.
const LONGEST_PROLOGUE: usize = 40;

self_cell::self_cell!(
    /// A mapped WebAssembly module, and after it the file that has its debug info if that is apart.
    pub struct File {
        owner: Vec<Bytes>,
        #[covariant]
        dependent: Contents,
    }
);

/// What is needed of a module's sections.
#[derive(Default)]
struct Contents<'a> {
    /// Where the code section is in the file. Addresses in debug info count from its start.
    code: Range<u64>,
    data: Vec<(Address, &'a [u8])>,
    stack_top: Option<Address>,
    /// The custom sections, by name.
    sections: FxHashMap<&'a str, &'a [u8]>,
    imported_functions: u32,
    bodies: Vec<FunctionBody<'a>>,
    /// The function in each slot of the table.
    table: FxHashMap<u64, u32>,
}

fn constant(expression: &ConstExpr) -> Option<u64> {
    match expression.get_operators_reader().read().ok()? {
        Operator::I32Const { value } => Some((value as u32).into()),
        _ => None,
    }
}

impl<'a> Contents<'a> {
    fn parse(bytes: &'a [u8]) -> wasmparser::Result<Self> {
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
}

impl File {
    /// Opens the module at `path`, if it is one. Takes the debug info from the file that `-gseparate-dwarf` wrote, if
    /// that is beside it.
    pub fn open(path: &Path, files: &FileLocator) -> Option<Self> {
        let own = Self::parse(vec![files.map(path)?])?;
        let link = wasmparser::BinaryReader::new(own.section("external_debug_info"), 0).read_string().ok();
        let separate = link.and_then(|link| files.map(&path.with_file_name(Path::new(link).file_name()?)));
        separate.and_then(|separate| Self::parse(vec![own.borrow_owner()[0].clone(), separate])).or(Some(own))
    }

    fn parse(files: Vec<Bytes>) -> Option<Self> {
        let parsed = Self::try_new(files, |files| {
            let mut contents = Contents::parse(&files[0])?;
            for separate in &files[1..] {
                contents.sections.extend(Contents::parse(separate)?.sections);
            }
            Ok::<_, wasmparser::BinaryReaderError>(contents)
        });
        parsed.ok()
    }

    /// The bytes of the code section.
    pub fn code_size(&self) -> u64 {
        let code = &self.borrow_dependent().code;
        code.end - code.start
    }

    /// The address and bytes of each piece of data that starts with a value. Zeroed data follows the last.
    pub fn data(&self) -> &[(Address, &[u8])] {
        &self.borrow_dependent().data
    }

    /// Where the stack starts, to grow down.
    pub fn stack_top(&self) -> Option<Address> {
        self.borrow_dependent().stack_top
    }

    /// The custom section called `name`, which is empty if there is none.
    pub fn section(&self, name: &str) -> &[u8] {
        self.borrow_dependent().sections.get(name).copied().unwrap_or_default()
    }

    /// An address in the function that a slot of the table has.
    pub fn function(&self, slot: u64) -> Option<Address> {
        let Contents { bodies, table, imported_functions, code, .. } = self.borrow_dependent();
        let body = bodies.get(table.get(&slot)?.checked_sub(*imported_functions)? as usize)?;
        Some(body.range().end as u64 - 1 - code.start)
    }

    /// The frames of the calls at these offsets in the file, innermost first, where the first starts at `pointer`.
    pub fn frames(&self, calls: impl Iterator<Item = u64>, mut pointer: Address) -> Vec<Frame> {
        let Contents { bodies, code, .. } = self.borrow_dependent();
        let frame = |offset: u64| {
            let body = bodies.get(bodies.partition_point(|body| body.range().end as u64 <= offset))?;
            let stack = pointer..pointer + frame_size(body).unwrap_or(0);
            pointer = stack.end;
            Some(Frame::without_registers(offset.checked_sub(code.start)?, stack))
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
