//! The file's records, and the records inside its heap dump. All numbers are big-endian.

use crate::input::Input;
use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

/// The id of an object, a string or a frame. That of an object is its address.
pub type Id = u64;

/// The tags of the file's own records.
const STRING: u8 = 0x01;
const LOAD_CLASS: u8 = 0x02;
const STACK_FRAME: u8 = 0x04;
const STACK_TRACE: u8 = 0x05;
const HEAP_DUMP: u8 = 0x0c;
const HEAP_DUMP_SEGMENT: u8 = 0x1c;
const HEAP_DUMP_END: u8 = 0x2c;

/// The tags of the records inside a heap dump, apart from those of roots.
const CLASS_DUMP: u8 = 0x20;
const INSTANCE_DUMP: u8 = 0x21;
const OBJECT_ARRAY_DUMP: u8 = 0x22;
const PRIMITIVE_ARRAY_DUMP: u8 = 0x23;
/// Android's primitive array without its elements, its mark on garbage, and its name for the heap of the next objects.
const PRIMITIVE_ARRAY_NO_DATA: u8 = 0xc3;
const UNREACHABLE: u8 = 0x90;
const HEAP_DUMP_INFO: u8 = 0xfe;

/// The type code of a field or element that is a reference.
pub const REFERENCE: u8 = 2;
/// The primitive types, whose codes count from 4: the name of each, its letter in a signature, and its size.
pub const PRIMITIVES: [(&str, char, u8); 8] = [
    ("boolean", 'Z', 1),
    ("char", 'C', 2),
    ("float", 'F', 4),
    ("double", 'D', 8),
    ("byte", 'B', 1),
    ("short", 'S', 2),
    ("int", 'I', 4),
    ("long", 'J', 8),
];

/// The size of a value with the type `code`, where a reference has the size `reference`. An unknown code has none.
#[inline]
pub fn width(code: u8, reference: usize) -> Option<usize> {
    if code == REFERENCE {
        Some(reference)
    } else {
        PRIMITIVES.get(usize::from(code).wrapping_sub(4)).map(|entry| entry.2.into())
    }
}

/// The unread rest of a record. Each method takes a value off its front, or returns nothing if it is too short.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    /// The bytes that are left.
    pub rest: &'a [u8],
    /// The size of an id: 4 or 8.
    pub id_size: usize,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }

    #[inline(always)]
    fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline(always)]
    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// Takes an id.
    #[inline(always)]
    pub fn id(&mut self) -> Option<Id> {
        if self.id_size == 8 { self.array().map(u64::from_be_bytes) } else { self.u32().map(Id::from) }
    }

    #[inline(always)]
    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    /// Takes an object's id, and skips the serial number of the trace of its allocation.
    #[inline(always)]
    fn object(&mut self) -> Option<Id> {
        self.id().filter(|_| self.u32().is_some())
    }

    /// Takes a typed value, and returns its type code, and its target or its bits.
    fn value(&mut self) -> Option<(u8, Id)> {
        let code = self.u8()?;
        Some((code, self.bits(code)?))
    }

    /// Takes a value with the type `code`, and returns its target or its bits.
    #[inline]
    pub fn bits(&mut self, code: u8) -> Option<u64> {
        Some(self.bytes(width(code, self.id_size)?)?.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    /// Takes a record of a heap dump. It returns nothing if the record is cut short or of no known kind.
    #[inline(always)]
    pub fn record(&mut self) -> Option<Record<'a>> {
        Some(match self.u8()? {
            INSTANCE_DUMP => {
                let (id, class, length) = (self.object()?, self.id()?, self.u32()?);
                Record::Instance { id, class, fields: self.bytes(length as usize)? }
            }
            OBJECT_ARRAY_DUMP => {
                let (id, length, class) = (self.object()?, self.u32()?, self.id()?);
                Record::Array { id, class, elements: self.bytes(length as usize * self.id_size)? }
            }
            tag @ (PRIMITIVE_ARRAY_DUMP | PRIMITIVE_ARRAY_NO_DATA) => {
                let (id, length, code) = (self.object()?, self.u32()?, self.u8().filter(|&code| code != REFERENCE)?);
                Record::Primitives {
                    id,
                    code,
                    length,
                    data: self.bytes(length as usize * width(code, 0)? * usize::from(tag == PRIMITIVE_ARRAY_DUMP))?,
                }
            }
            tag => return self.rare_record(tag),
        })
    }

    #[inline(never)]
    fn rare_record(&mut self, tag: u8) -> Option<Record<'a>> {
        // The rest are roots: the kind of each, and the bytes that follow its id.
        let (name, extra) = match tag {
            CLASS_DUMP => return self.class().map(|class| Record::Class(Box::new(class))),
            HEAP_DUMP_INFO => return self.bytes(4 + self.id_size).map(|_| Record::Other),
            UNREACHABLE => return self.id().map(|_| Record::Other),
            0x01 => ("JNI global", self.id_size),
            0x02 => ("JNI local", 8),
            0x03 => ("local", 8),
            0x04 => ("native stack", 4),
            0x05 => ("class", 0),
            0x06 => ("thread block", 4),
            0x07 => ("monitor", 0),
            0x08 => ("thread", 8),
            0x89 => ("interned string", 0),
            0x8a => ("finalizing", 0),
            0x8b => ("debugger", 0),
            0x8c => ("reference cleanup", 0),
            0x8d => ("VM internal", 0),
            0x8e => ("JNI monitor", 8),
            0xff => ("unknown", 0),
            _ => return None,
        };
        let (id, mut extra) = (self.id()?, Self { rest: self.bytes(extra)?, ..*self });
        Some(Record::Root(Root { kind: name, id, thread: extra.u32().filter(|_| tag != 0x01), position: extra.u32() }))
    }

    fn class(&mut self) -> Option<Class> {
        let mut class =
            Class { id: self.object()?, related: [self.id()?, self.id()?, self.id()?, self.id()?], ..Class::default() };
        self.bytes(2 * self.id_size + 4)?;
        (0..self.u16()?).try_for_each(|_| self.u16().and(self.value()).map(drop))?;
        class.statics = (0..self.u16()?).map(|_| Some((self.id()?, self.value()?))).collect::<Option<_>>()?;
        let count = self.u16()?;
        let field = |_| Some((self.id()?, self.u8().filter(|&code| width(code, 0).is_some())?));
        class.fields = (0..count).map(field).collect::<Option<_>>()?;
        Some(class)
    }
}

/// One record inside a heap dump.
pub enum Record<'a> {
    /// An object, with the values of its fields.
    Instance { id: Id, class: Id, fields: &'a [u8] },
    /// An array of references.
    Array { id: Id, class: Id, elements: &'a [u8] },
    /// An array of primitives with the type `code`. Android may leave `data` empty.
    Primitives { id: Id, code: u8, length: u32, data: &'a [u8] },
    /// A class.
    Class(Box<Class>),
    /// A root.
    Root(Root),
    /// Something that says nothing about the heap.
    Other,
}

impl Record<'_> {
    /// The id of the object that the record describes, if it describes one.
    #[inline(always)]
    pub fn id(&self) -> Option<Id> {
        match *self {
            Self::Instance { id, .. } | Self::Array { id, .. } | Self::Primitives { id, .. } => Some(id),
            Self::Class(ref class) => Some(class.id),
            Self::Root(_) | Self::Other => None,
        }
    }
}

/// A class as the heap dump describes it.
#[derive(Default)]
pub struct Class {
    /// The id of the class's own object.
    pub id: Id,
    /// The ids of its superclass, its loader, its signers and its protection domain.
    pub related: [Id; 4],
    /// Each static field's name, and its type code and its target or bits.
    pub statics: Vec<(Id, (u8, Id))>,
    /// Each instance field's name and type code, without those that the class inherits.
    pub fields: Vec<(Id, u8)>,
}

impl Class {
    /// The id of the class's loader, which is 0 for the boot loader.
    pub fn loader(&self) -> Id {
        self.related[1]
    }

    /// The name and the target of each static field that refers to an object.
    pub fn static_references(&self) -> impl Iterator<Item = (Id, Id)> {
        let references = self.statics.iter().filter(|&&(_, (code, target))| code == REFERENCE && target != 0);
        references.map(|&(name, (_, target))| (name, target))
    }
}

/// A reference from outside the heap.
pub struct Root {
    /// What holds the reference: `local`, `JNI global`.
    pub kind: &'static str,
    pub id: Id,
    /// The serial number of the thread that has the reference, if one has.
    pub thread: Option<u32>,
    /// The depth of the frame that has the reference. For a thread's own root, the serial number of its trace.
    pub position: Option<u32>,
}

/// One frame of a stack trace.
pub struct Frame {
    /// The string that is the method's name.
    pub method: Id,
    /// The string that is the source file's name.
    pub source: Id,
    /// The serial number of the method's class.
    pub class_serial: u32,
    /// The line, if it is positive.
    pub line: i32,
}

/// The place where a file stops being readable.
#[derive(Clone, Copy)]
pub struct Damage {
    /// Whether the file just ends there. If not, it is corrupt.
    pub is_truncated: bool,
    /// The offset of the first record that cannot be read, or 0 if the file ends between two records.
    pub offset: u64,
}

/// The file's own records, indexed. Those inside the heap dump are left to the passes.
#[derive(Default)]
pub struct File<'a> {
    pub id_size: usize,
    /// Whether Android wrote the file.
    pub is_android: bool,
    /// When the dump was taken, in milliseconds since 1970.
    pub time_ms: u64,
    strings: FxHashMap<Id, &'a [u8]>,
    /// The string that names each class, by the class's id.
    pub class_names: FxHashMap<Id, Id>,
    /// The id of each class, by its serial number.
    pub serial_classes: FxHashMap<u32, Id>,
    /// The frames of all traces, by id.
    pub frames: FxHashMap<Id, Frame>,
    /// The ids of the frames of each trace, by its serial number.
    pub traces: FxHashMap<u32, &'a [u8]>,
    /// The parts of the heap dump.
    pub segments: Vec<&'a [u8]>,
    /// Whether the file ends before its dump does.
    pub is_truncated: bool,
}

impl<'a> File<'a> {
    /// Indexes the records of `input`, as far as they go.
    pub fn read(input: &'a Input) -> Result<Self> {
        let mut from = Cursor { rest: input, id_size: 8 };
        let (Some(version), Some(id_size), Some(time_ms)) = (from.bytes(19), from.u32(), from.id()) else {
            bail!("the HPROF file is truncated within its header; copy it again, or take another dump");
        };
        if !matches!((&version[13..], id_size), ([b'1', b'.', b'0', b'.', b'1'..=b'3', 0], 4 | 8)) {
            bail!("the HPROF file is corrupt, or of a version other than 1.0.1 to 1.0.3; take another dump");
        }
        from.id_size = id_size as usize;
        let mut file = Self { id_size: from.id_size, is_android: version[17] == b'3', time_ms, ..Self::default() };
        // Whether a record or a segmented dump has begun, and has not ended.
        let mut is_open = false;
        let mut released = from.rest;
        while !from.rest.is_empty() {
            let (Some(tag), Some(_), Some(length)) = (from.u8(), from.u32(), from.u32()) else {
                is_open = true;
                break;
            };
            // A JVM that dies while it writes a segment leaves its length at 0.
            let is_unfinished = length == 0
                && matches!(tag, HEAP_DUMP | HEAP_DUMP_SEGMENT)
                && !matches!(from.rest, [] | [HEAP_DUMP_SEGMENT | HEAP_DUMP_END, ..]);
            let whole = from.bytes(length as usize).filter(|_| !is_unfinished);
            let body = whole.unwrap_or_else(|| std::mem::take(&mut from.rest));
            is_open = whole.is_none() || tag == HEAP_DUMP_SEGMENT || is_open && tag != HEAP_DUMP_END;
            file.add(tag, Cursor { rest: body, ..from });
            if released.len() - from.rest.len() > 32 << 20 {
                input.release(&released[..released.len() - from.rest.len()]);
                released = from.rest;
            }
            // The old agent wrote several dumps into one file.
            if matches!(tag, HEAP_DUMP | HEAP_DUMP_END)
                && !file.segments.is_empty()
                && whole.is_some()
                && from.rest.first() == Some(&HEAP_DUMP)
            {
                break;
            }
        }
        file.is_truncated = is_open || input.damage.is_some();
        Ok(file)
    }

    /// Indexes one record. One that is too short is ignored.
    fn add(&mut self, tag: u8, mut body: Cursor<'a>) -> Option<()> {
        match tag {
            STRING => _ = self.strings.insert(body.id()?, body.rest),
            LOAD_CLASS => {
                let (serial, class, name) = (body.u32()?, body.object()?, body.id()?);
                self.class_names.insert(class, name);
                self.serial_classes.insert(serial, class);
            }
            STACK_FRAME => {
                let (id, method, _signature, source) = (body.id()?, body.id()?, body.id()?, body.id()?);
                self.frames.insert(id, Frame { method, source, class_serial: body.u32()?, line: body.u32()? as i32 });
            }
            STACK_TRACE => _ = self.traces.insert(body.u32()?, body.rest.get(8..)?),
            HEAP_DUMP | HEAP_DUMP_SEGMENT => self.segments.push(body.rest),
            _ => {}
        }
        Some(())
    }

    /// The string with that `id`, or `?` if the file has none.
    pub fn text(&self, id: Id) -> std::borrow::Cow<'a, str> {
        self.strings.get(&id).map_or("?".into(), |text| String::from_utf8_lossy(&text[..text.len().min(1000)]))
    }

    /// The source name of the class with that id.
    pub fn class_name(&self, class: Id) -> String {
        self.class_names.get(&class).map_or_else(|| format!("class {class:#x}"), |&name| source_name(&self.text(name)))
    }

    /// A cursor over `bytes`, with this file's size of ids.
    #[inline(always)]
    pub fn cursor<'b>(&self, bytes: &'b [u8]) -> Cursor<'b> {
        Cursor { rest: bytes, id_size: self.id_size }
    }
}

/// The name of a class as the source has it: `[[Ljava/lang/String;` as `java.lang.String[][]`.
fn source_name(name: &str) -> String {
    let element = name.trim_start_matches('[');
    let primitive = PRIMITIVES.iter().find(|primitive| element.chars().eq([primitive.1])).map(|primitive| primitive.0);
    let class = element.strip_prefix('L').and_then(|class| class.strip_suffix(';'));
    let plain = class.or(primitive).filter(|_| element != name).unwrap_or(element);
    // A lambda's class has its address in its name, which would keep two runs from being compared.
    let plain = plain.split_once("$$Lambda").map_or(plain.into(), |(outer, _)| format!("{outer}$$Lambda"));
    plain.replace('/', ".") + &"[]".repeat(name.len() - element.len())
}

#[test]
fn names_are_as_in_the_source() {
    let names = ["[[Ljava/lang/String;", "[I", "I", "a/B$$Lambda/0x0001", "int[]"].map(source_name);
    assert_eq!(names, ["java.lang.String[][]", "int[]", "I", "a.B$$Lambda", "int[]"]);
}
