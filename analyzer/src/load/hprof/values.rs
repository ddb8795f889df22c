//! The values in a Java dump. They take another pass, which is made only when somebody asks for one.

use super::BOXES;
use super::classes::field_label;
use super::first_pass::{Field, FirstPass, Piece, lineage};
use super::records::{File, Id, PRIMITIVES, REFERENCE, Record};
use crate::input::Input;
use anyhow::Result;
use heapstats_format::ObjectId;
use heapstats_format::values::{FIRST_ENTRIES, ITEMS, MAX_FIELDS, MAX_TEXT, Recorder, Value, ValueRun};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::sync::OnceLock;

/// How to read the instances of one class.
enum Layout {
    /// The name and the type code of each field. The links of the standard collections have no name.
    Fields(Vec<(Option<String>, u8)>),
    /// A `String`'s array, and since Java 9 the field that says whether that is in UTF-16.
    Text { array: Field, coder: Option<Field> },
}

/// A dump, indexed for its values.
struct Reader<'a> {
    file: &'a File<'a>,
    first_pass: &'a FirstPass<'a>,
    layouts: FxHashMap<Id, Layout>,
    /// By piece, where each of its objects starts. A string's array is mostly in the string's own piece.
    starts: Vec<OnceLock<Vec<u32>>>,
}

/// The values of all objects in `input`.
pub fn values(input: &Input) -> Result<Vec<ValueRun<'static>>> {
    let file = &File::read(input)?;
    let first_pass = &FirstPass::new(file, input);
    let starts = vec![OnceLock::new(); first_pass.pieces.len()];
    let reader = Reader { file, first_pass, layouts: layouts(file, first_pass), starts };
    let read = |(index, piece): (usize, &Piece)| {
        let runs = reader.piece(index);
        input.release(piece.bytes);
        runs
    };
    Ok(first_pass.pieces.par_iter().enumerate().flat_map_iter(read).collect())
}

fn layouts(file: &File, first_pass: &FirstPass) -> FxHashMap<Id, Layout> {
    let by_id = first_pass.classes_by_id();
    let layout = |id: Id| {
        let (name, field) = (file.class_name(id), |name| Field::find(file, &by_id, id, name));
        if let Some(array) = field("value").filter(|_| name == "java.lang.String") {
            return Layout::Text { array, coder: field("coder") };
        }
        let is_box = |name: &str| BOXES.contains(&name) || name == "Boolean";
        let is_box = name.strip_prefix("java.lang.").is_some_and(is_box);
        let fields = lineage(&by_id, id).flat_map(|class| {
            let declarer = file.class_name(class.id);
            class.fields.iter().map(move |&(field, code)| {
                let label = field_label(&declarer, &file.text(field));
                ((!label.internal).then(|| if is_box { String::new() } else { label.name }), code)
            })
        });
        Layout::Fields(fields.take(MAX_FIELDS).collect())
    };
    by_id.keys().filter(|&&id| first_pass.gaps.has_instances(id)).map(|&id| (id, layout(id))).collect()
}

/// The value that has these `bits`, and the primitive type with that `code`.
fn primitive(code: u8, bits: u64) -> Option<Value<'static>> {
    let &(_, letter, size) = PRIMITIVES.get(usize::from(code).checked_sub(4)?)?;
    Some(match letter {
        'Z' => Value::boolean(bits != 0),
        'F' => Value::Float(f32::from_bits(bits as u32).into()),
        'D' => Value::Float(f64::from_bits(bits)),
        'C' => Value::Integer(bits.into()),
        _ => Value::Integer(((bits << (64 - 8 * size)) as i64 >> (64 - 8 * size)).into()),
    })
}

/// The first characters of `data`, which has a `unit` of UTF-16 in each two bytes.
fn utf16(data: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    String::from_utf16_lossy(&Vec::from_iter(data.as_chunks().0.iter().take(MAX_TEXT + 1).copied().map(unit)))
}

fn letter_of(code: u8) -> Option<char> {
    PRIMITIVES.get(usize::from(code).checked_sub(4)?).map(|&(_, letter, _)| letter)
}

impl Reader<'_> {
    /// Where each object of the piece at `index` starts.
    fn starts(&self, index: usize) -> &[u32] {
        self.starts[index].get_or_init(|| {
            let bytes = self.first_pass.pieces[index].bytes;
            let mut from = self.file.cursor(bytes);
            let records = std::iter::from_fn(|| Some(((bytes.len() - from.rest.len()) as u32, from.record()?)));
            records.filter(|(_, record)| record.id().is_some()).map(|(start, _)| start).collect()
        })
    }

    /// The values of the objects in the piece at `index`.
    fn piece(&self, index: usize) -> Vec<ValueRun<'static>> {
        let Piece { bytes, first } = self.first_pass.pieces[index];
        let run = |(starts, first): (&[u32], u32)| {
            let mut out = Recorder::new(ObjectId(first));
            for &start in starts {
                self.file.cursor(&bytes[start as usize..]).record().and_then(|record| self.object(record, &mut out));
                out.end_object();
            }
            out.finish()
        };
        self.starts(index).chunks(Recorder::RUN).zip((first..).step_by(Recorder::RUN)).map(run).collect()
    }

    fn object(&self, record: Record, out: &mut Recorder) -> Option<()> {
        match record {
            Record::Instance { class, fields, .. } => match self.layouts.get(&class)? {
                Layout::Fields(layout) => {
                    let mut from = self.file.cursor(fields);
                    for (name, code) in layout {
                        let bits = from.bits(*code)?;
                        name.as_ref().inspect(|name| self.field(out, name, *code, bits));
                    }
                }
                Layout::Text { array, coder } => {
                    let is_wide = coder.and_then(|coder| coder.read(self.file, fields)) == Some(1);
                    out.own(Value::text(&self.text(array.read(self.file, fields)?, is_wide)?));
                }
            },
            Record::Primitives { data: [], .. } => {}
            Record::Primitives { code, data, .. } => match letter_of(code)? {
                'B' => out.own(Value::of_bytes(data)),
                'C' => out.own(Value::text(&utf16(data, u16::from_be_bytes))),
                _ => {
                    let mut from = self.file.cursor(data);
                    let first = std::iter::from_fn(|| from.bits(code)).take(FIRST_ENTRIES as usize);
                    first.for_each(|bits| out.entry(|out| self.field(out, ITEMS, code, bits)));
                }
            },
            Record::Class(class) => {
                for (name, (code, bits)) in class.statics.into_iter().filter(|(_, (code, _))| *code != REFERENCE) {
                    self.field(out, &format!(".{}", self.file.text(name)), code, bits);
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Records the field `name`, which has the type with that `code`.
    fn field(&self, out: &mut Recorder, name: &str, code: u8, bits: u64) {
        match code {
            REFERENCE if bits == 0 => out.field(name, Some(Value::Word("null")), None),
            REFERENCE => out.field(name, None, self.first_pass.id_index.find(bits).map(ObjectId)),
            _ => out.field(name, primitive(code, bits), None),
        }
    }

    /// The start of the string whose characters are in the `array` with that id.
    fn text(&self, array: Id, is_wide: bool) -> Option<String> {
        let (node, pieces) = (self.first_pass.id_index.find(array)?, &self.first_pass.pieces);
        let index = pieces.partition_point(|piece| piece.first <= node) - 1;
        let start = *self.starts(index).get((node - pieces[index].first) as usize)?;
        let Record::Primitives { code, data, .. } =
            self.file.cursor(&pieces[index].bytes[start as usize..]).record()?
        else {
            return None;
        };
        Some(match letter_of(code)? {
            'C' => utf16(data, u16::from_be_bytes),
            // The bytes are in the order of the JVM's processor.
            _ if is_wide => utf16(data, u16::from_le_bytes),
            _ => data.iter().take(MAX_TEXT + 1).copied().map(char::from).collect(),
        })
    }
}
