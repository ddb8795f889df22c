//! The bytes of an input file, however it was stored: plain, compressed, or arriving through a pipe.
//!
//! `compression` unpacks a stream, and `kind` tells from the first bytes what a file is.

mod compression;
mod kind;

pub use kind::FileKind;

use anyhow::{Context, Result, bail};
use heapstats_notation::units;
use memmap2::Mmap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::SystemTime;

/// The most that a stream may expand to.
const MAX_UNPACKED_BYTES: u64 = 256 << 30;
/// How much of a stream is unpacked before asking whether the rest is worth it.
const PROBE_BYTES: u64 = 1 << 20;
const NO_ROOM: &str = "cannot unpack it into the temporary folder; set TMPDIR to one with room";

/// The contents of a file, mapped into memory.
///
/// A compressed or piped file is first unpacked into a temporary file, so that it costs no memory either.
pub struct Input {
    map: Mmap,
    /// The file, and when it had last been written at the time that it was mapped.
    file: (File, Option<SystemTime>),
    /// The error that ended a compressed stream early. The input then holds what came before that point.
    pub damage: Option<io::Error>,
}

impl Input {
    /// Opens a dump. `-` is standard input. A stream that turns out to be no dump is not unpacked to its end.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_if(path, |head| FileKind::of(head).is_readable())
    }

    /// Opens a text file. A stream that turns out to be binary is not unpacked to its end.
    pub fn open_text(path: &Path) -> Result<Self> {
        Self::open_if(path, |head| !decode_text(head).contains('\0'))
    }

    /// Opens a copy of a program's memory, which may start with anything.
    pub fn open_memory(path: &Path) -> Result<Self> {
        Self::open_if(path, |_| true)
    }

    /// Makes an input of what `fill` writes into a temporary file.
    pub fn written_by(fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Self> {
        let mut file = tempfile::tempfile().context(NO_ROOM)?;
        fill(&mut file).context(NO_ROOM)?;
        Self::map(&file)
    }

    /// Fails if the input is only a part of its file. It is for readers that can do nothing with a part.
    pub fn intact(self) -> Result<Self> {
        match &self.damage {
            Some(damage) => bail!("its compression is truncated or corrupt ({damage}); copy it again"),
            None => Ok(self),
        }
    }

    /// Whether the file has not been written over since it was opened. A reader that comes back later must ask that.
    pub fn is_unchanged(&self) -> bool {
        self.file.0.metadata().is_ok_and(|now| now.len() == self.len() as u64 && now.modified().ok() == self.file.1)
    }

    /// The contents, for a reader that keeps parts of them.
    pub fn into_bytes(self) -> heapstats_inspect::Bytes {
        heapstats_inspect::Bytes::from_owner(self.map)
    }

    /// The contents as text.
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        decode_text(self)
    }

    /// The contents as UTF-8 without a byte order mark, for text that is too large to decode in memory.
    pub fn into_utf8(self) -> Result<Self> {
        match encoding_rs::Encoding::for_bom(&self) {
            None => Ok(self),
            Some(_) => Self::written_by(|file| {
                let mut text = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(&*self);
                io::copy(&mut text, file).map(drop)
            }),
        }
    }

    /// Gives back the memory behind a part of the input that has been read. Touching it reads it from the file again.
    pub fn release(&self, _part: &[u8]) {
        #[cfg(unix)]
        if let Some(offset) = (_part.as_ptr() as usize).checked_sub(self.map.as_ptr() as usize) {
            let length = _part.len().min(self.map.len().saturating_sub(offset));
            // SAFETY: the mapping is a read-only view of a file, so dropping its pages changes no byte of it.
            let _ = unsafe { self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, length) };
        }
    }

    fn open_if(path: &Path, is_wanted: fn(&[u8]) -> bool) -> Result<Self> {
        if path == Path::new("-") {
            return Self::unpack(io::stdin().lock(), is_wanted);
        }
        let file = File::open(path).context("cannot open it; check the name")?;
        let file_type = file.metadata()?.file_type();
        if file_type.is_dir() {
            bail!("it is a folder; pass the dumps in it");
        }
        if !file_type.is_file() {
            return Self::unpack(file, is_wanted);
        }
        let input = Self::map(&file)?;
        if compression::is_compressed(&input) { Self::unpack(file, is_wanted) } else { Ok(input) }
    }

    fn map(file: &File) -> Result<Self> {
        // SAFETY: dumps are renamed into place and never rewritten. Whatever the bytes turn into, every reader
        // checks them as it goes.
        let map = unsafe { Mmap::map(file) }.context("cannot map it into memory")?;
        Ok(Self { map, file: (file.try_clone()?, file.metadata()?.modified().ok()), damage: None })
    }

    /// Copies `stream`, decompressed, into a temporary file. Stops early if `is_wanted` rejects its first bytes.
    fn unpack(stream: impl Read, is_wanted: fn(&[u8]) -> bool) -> Result<Self> {
        let mut stream = compression::decompress(stream)?;
        let mut file = tempfile::tempfile().context(NO_ROOM)?;
        let mut buffer = vec![0; 1 << 20];
        let mut total = 0;
        let damage = loop {
            let length = match stream.read(&mut buffer) {
                Ok(0) => break None,
                Ok(length) => length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => break Some(error),
            };
            file.write_all(&buffer[..length]).context(NO_ROOM)?;
            let before = total;
            total += length as u64;
            // Do not fill the disk with something that cannot be read anyway.
            if before < PROBE_BYTES && total >= PROBE_BYTES && !is_wanted(&Self::map(&file)?) {
                break None;
            }
            if total > MAX_UNPACKED_BYTES {
                bail!("it unpacks to more than {}, which is the limit", units::bytes(MAX_UNPACKED_BYTES));
            }
        };
        Ok(Self { damage, ..Self::map(&file)? })
    }
}

impl std::ops::Deref for Input {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

/// Decodes `bytes` as UTF-8, or as their byte order mark says.
fn decode_text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// When the file at `path` was last written, in milliseconds since 1970. It is 0 if that is unknown.
pub fn modified_ms(path: &Path) -> u64 {
    path.metadata().and_then(|file| file.modified()).map_or(0, units::milliseconds)
}
