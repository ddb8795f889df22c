//! The checksummed frame around each part of an image.

use crate::Error;
use byteorder::{ByteOrder, LE, WriteBytesExt};
use std::io::{self, Write};

pub type Tag = [u8; 4];
pub const INFO: Tag = *b"INFO";
pub const TYPES: Tag = *b"TYPE";
pub const LABELS: Tag = *b"LABL";
pub const ROOTS: Tag = *b"ROOT";
pub const OBJECTS: Tag = *b"OBJS";
pub const CODE: Tag = *b"CODE";
pub const THREADS: Tag = *b"THRD";
pub const VALUES: Tag = *b"VALS";
pub const END: Tag = *b"END.";

const HEADER: usize = 20;
/// The header's own checksum tells a damaged length from a file that is cut short.
const CHECKED_HEADER: usize = 16;

pub fn write(out: &mut impl Write, tag: Tag, payload: &[u8]) -> io::Result<()> {
    let mut header = tag.to_vec();
    header.write_u64::<LE>(payload.len() as u64)?;
    header.write_u32::<LE>(crc32fast::hash(payload))?;
    header.write_u32::<LE>(crc32fast::hash(&header))?;
    out.write_all(&header)?;
    out.write_all(payload)
}

#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub tag: Tag,
    pub unchecked_payload: &'a [u8],
    checksum: u32,
}

impl<'a> Section<'a> {
    /// Takes the first section off `bytes`.
    pub fn read(bytes: &mut &'a [u8]) -> Result<Self, Error> {
        let (header, rest) = bytes.split_at_checked(HEADER).ok_or(Error::Truncated)?;
        if crc32fast::hash(&header[..CHECKED_HEADER]) != LE::read_u32(&header[CHECKED_HEADER..]) {
            return Err(Error::Corrupt("a section header fails its checksum"));
        }
        let length = usize::try_from(LE::read_u64(&header[4..])).map_err(|_| Error::Truncated)?;
        let (unchecked_payload, rest) = rest.split_at_checked(length).ok_or(Error::Truncated)?;
        *bytes = rest;
        let tag = [header[0], header[1], header[2], header[3]];
        Ok(Self { tag, unchecked_payload, checksum: LE::read_u32(&header[12..]) })
    }

    pub fn payload(&self) -> Result<&'a [u8], Error> {
        let intact = crc32fast::hash(self.unchecked_payload) == self.checksum;
        if intact { Ok(self.unchecked_payload) } else { Err(Error::Corrupt("a section fails its checksum")) }
    }
}
