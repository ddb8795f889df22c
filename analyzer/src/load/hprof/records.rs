//! The file's records, and the records inside its heap dump. All numbers are big-endian.

use crate::input::Input;
use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

pub type Id = u64;

/// The codes of the types of fields and elements.
pub const REFERENCE: u8 = 2;
/// From code 4 on: the name, the letter in a signature, and the size.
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

/// The size of a value, if its type is one.
#[inline]
pub fn width(code: u8, reference: usize) -> Option<usize> {
    if code == REFERENCE {
        Some(reference)
    } else {
        PRIMITIVES.get(usize::from(code).wrapping_sub(4)).map(|entry| entry.2.into())
    }
}

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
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

    #[inline(always)]
    pub fn id(&mut self) -> Option<Id> {
        if self.id_size == 8 { self.array().map(u64::from_be_bytes) } else { self.u32().map(Id::from) }
    }

    #[inline(always)]
    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    /// An object's id, and past the serial number of the trace of its allocation.
    #[inline(always)]
    fn object(&mut self) -> Option<Id> {
        self.id().filter(|_| self.u32().is_some())
    }

    /// A typed value: its type, and its target if it is a reference.
    fn value(&mut self) -> Option<(u8, Id)> {
        let code = self.u8()?;
        Some((code, if code == REFERENCE { self.id()? } else { self.bytes(width(code, 0)?).map(|_| 0)? }))
    }

    /// Nothing if the record is cut short or of no known kind.
    #[inline(always)]
    pub fn record(&mut self) -> Option<Record<'a>> {
        Some(match self.u8()? {
            0x21 => {
                let (id, class, length) = (self.object()?, self.id()?, self.u32()?);
                Record::Instance { id, class, fields: self.bytes(length as usize)? }
            }
            0x22 => {
                let (id, length, class) = (self.object()?, self.u32()?, self.id()?);
                Record::Array { id, class, elements: self.bytes(length as usize * self.id_size)? }
            }
            // Android leaves the elements out of some.
            tag @ (0x23 | 0xc3) => {
                let (id, length, code) = (self.object()?, self.u32()?, self.u8().filter(|&code| code != REFERENCE)?);
                Record::Primitives {
                    id,
                    code,
                    length,
                    data: self.bytes(length as usize * width(code, 0)? * usize::from(tag == 0x23))?,
                }
            }
            tag => return self.rare_record(tag),
        })
    }

    #[inline(never)]
    fn rare_record(&mut self, tag: u8) -> Option<Record<'a>> {
        let (name, extra) = match tag {
            0x20 => return self.class().map(|class| Record::Class(Box::new(class))),
            // Android's heap that the next objects are in, and its mark on garbage.
            0xfe => return self.bytes(4 + self.id_size).map(|_| Record::Other),
            0x90 => return self.id().map(|_| Record::Other),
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

pub enum Record<'a> {
    Instance { id: Id, class: Id, fields: &'a [u8] },
    Array { id: Id, class: Id, elements: &'a [u8] },
    Primitives { id: Id, code: u8, length: u32, data: &'a [u8] },
    Class(Box<Class>),
    Root(Root),
    Other,
}

impl Record<'_> {
    /// Missing for what is no object.
    #[inline(always)]
    pub fn id(&self) -> Option<Id> {
        match *self {
            Self::Instance { id, .. } | Self::Array { id, .. } | Self::Primitives { id, .. } => Some(id),
            Self::Class(ref class) => Some(class.id),
            Self::Root(_) | Self::Other => None,
        }
    }
}

#[derive(Default)]
pub struct Class {
    pub id: Id,
    /// Its superclass, loader, signers and protection domain.
    pub related: [Id; 4],
    /// Each one's name, type and target.
    pub statics: Vec<(Id, (u8, Id))>,
    /// Its own, not those that it inherits: each one's name and type.
    pub fields: Vec<(Id, u8)>,
}

pub struct Root {
    pub kind: &'static str,
    pub id: Id,
    pub thread: Option<u32>,
    /// The depth of the frame; for a thread, its trace.
    pub position: Option<u32>,
}

pub struct Frame {
    pub method: Id,
    pub source: Id,
    pub class_serial: u32,
    pub line: i32,
}

#[derive(Default)]
pub struct File<'a> {
    pub id_size: usize,
    pub is_android: bool,
    pub time_ms: u64,
    strings: FxHashMap<Id, &'a [u8]>,
    /// Classes' names, by their id and by their serial number.
    pub class_names: FxHashMap<Id, Id>,
    pub serial_names: FxHashMap<u32, Id>,
    pub frames: FxHashMap<Id, Frame>,
    /// The frames of each trace, by its serial number.
    pub traces: FxHashMap<u32, &'a [u8]>,
    pub segments: Vec<&'a [u8]>,
    /// Why the file ends before its dump does.
    pub fault: Option<String>,
}

impl<'a> File<'a> {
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
        let (mut is_open, mut released) = (false, from.rest);
        while !from.rest.is_empty() {
            let (Some(tag), Some(_), Some(length)) = (from.u8(), from.u32(), from.u32()) else {
                is_open = true;
                break;
            };
            // A JVM that dies while it writes a segment leaves its length at 0.
            let is_unfinished =
                length == 0 && matches!(tag, 0x0c | 0x1c) && !matches!(from.rest, [] | [0x1c | 0x2c, ..]);
            let whole = from.bytes(length as usize).filter(|_| !is_unfinished);
            let body = whole.unwrap_or_else(|| std::mem::take(&mut from.rest));
            is_open = whole.is_none() || tag == 0x1c || is_open && tag != 0x2c;
            file.add(tag, Cursor { rest: body, ..from });
            if released.len() - from.rest.len() > 32 << 20 {
                input.release(&released[..released.len() - from.rest.len()]);
                released = from.rest;
            }
            // The old agent wrote several dumps into one file.
            if matches!(tag, 0x0c | 0x2c)
                && !file.segments.is_empty()
                && whole.is_some()
                && from.rest.first() == Some(&0x0c)
            {
                break;
            }
        }
        file.fault = (is_open || input.damage.is_some()).then(|| "the file is truncated".into());
        Ok(file)
    }

    fn add(&mut self, tag: u8, mut body: Cursor<'a>) -> Option<()> {
        match tag {
            0x01 => _ = self.strings.insert(body.id()?, body.rest),
            0x02 => {
                let (serial, class, name) = (body.u32()?, body.object()?, body.id()?);
                self.class_names.insert(class, name);
                self.serial_names.insert(serial, name);
            }
            0x04 => {
                let (id, method, _signature, source) = (body.id()?, body.id()?, body.id()?, body.id()?);
                self.frames.insert(id, Frame { method, source, class_serial: body.u32()?, line: body.u32()? as i32 });
            }
            0x05 => _ = self.traces.insert(body.u32()?, body.rest.get(8..)?),
            0x0c | 0x1c => self.segments.push(body.rest),
            _ => {}
        }
        Some(())
    }

    pub fn text(&self, id: Id) -> std::borrow::Cow<'a, str> {
        self.strings.get(&id).map_or("?".into(), |text| String::from_utf8_lossy(&text[..text.len().min(1000)]))
    }

    #[inline(always)]
    pub fn cursor<'b>(&self, bytes: &'b [u8]) -> Cursor<'b> {
        Cursor { rest: bytes, id_size: self.id_size }
    }
}
