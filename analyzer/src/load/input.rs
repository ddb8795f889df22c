//! A file's bytes, however it was stored: plain, compressed, or arriving through a pipe.

use anyhow::{Context, Result, bail};
use memmap2::Mmap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

/// The most that a stream may expand to. It is unpacked to a temporary file, so that it costs no memory.
const MOST_UNPACKED: u64 = 256 << 30;
const NO_ROOM: &str = "cannot unpack it into the temporary folder; set TMPDIR to one with room";
const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

/// systemd keeps cores in these too.
const LZ4: &[u8] = &[0x04, 0x22, 0x4d, 0x18];
const XZ: &[u8] = &[0xfd, b'7', b'z', b'X'];
/// As PowerShell saves text.
const UTF16: [&[u8]; 2] = [&[0xff, 0xfe], &[0xfe, 0xff]];

pub struct Input {
    map: Mmap,
    /// Why a compressed stream ended early. What came before that point is here.
    pub damage: Option<io::Error>,
}

impl Input {
    /// `-` is standard input. A stream that turns out to be no dump is not unpacked to its end.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_if(path, super::is_worth_unpacking)
    }

    /// For a list of symbols, which is text.
    pub fn open_text(path: &Path) -> Result<Self> {
        Self::open_if(path, |head| !head.contains(&0))
    }

    /// For a copy of a program's memory, which may start with anything.
    #[cfg(captures)]
    pub fn open_memory(path: &Path) -> Result<Self> {
        Self::open_if(path, |_| true)
    }

    #[cfg(captures)]
    pub fn written_by(fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Self> {
        let mut file = tempfile::tempfile().context(NO_ROOM)?;
        fill(&mut file).context(NO_ROOM)?;
        Self::map(&file)
    }

    /// For readers that can do nothing with a part.
    pub fn intact(self) -> Result<Self> {
        match &self.damage {
            Some(damage) => bail!("its compression is truncated or corrupt ({damage}); copy it again"),
            None => Ok(self),
        }
    }

    fn open_if(path: &Path, is_wanted: fn(&[u8]) -> bool) -> Result<Self> {
        if path == Path::new("-") {
            return Self::spool(io::stdin().lock(), is_wanted);
        }
        let file = File::open(path).context("cannot open it; check the name")?;
        let kind = file.metadata()?.file_type();
        if kind.is_dir() {
            bail!("it is a folder; pass the dumps in it");
        }
        if !kind.is_file() {
            return Self::spool(file, is_wanted);
        }
        let input = Self::map(&file)?;
        if [GZIP, ZSTD, LZ4, XZ].iter().chain(&UTF16).any(|mark| input.starts_with(mark)) {
            Self::spool(file, is_wanted)
        } else {
            Ok(input)
        }
    }

    fn map(file: &File) -> Result<Self> {
        // SAFETY: dumps are renamed into place and never rewritten. Whatever the bytes turn into, every reader
        // checks them as it goes.
        Ok(Self { map: unsafe { Mmap::map(file) }.context("cannot map it into memory")?, damage: None })
    }

    fn spool(mut stream: impl Read, is_wanted: fn(&[u8]) -> bool) -> Result<Self> {
        let mut head = Vec::new();
        stream.by_ref().take(4).read_to_end(&mut head)?;
        let stream = BufReader::with_capacity(1 << 18, head.chain(stream));
        let mut stream: Box<dyn Read> = match &head {
            head if head.starts_with(GZIP) => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
            head if head.starts_with(ZSTD) => {
                let mut decoder = zstd::Decoder::with_buffer(stream)?;
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            head if head.starts_with(LZ4) => Box::new(lz4_flex::frame::FrameDecoder::new(stream)),
            head if head.starts_with(XZ) => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(stream)),
            head if UTF16.iter().any(|mark| head.starts_with(mark)) => {
                Box::new(encoding_rs_io::DecodeReaderBytes::new(stream))
            }
            _ => Box::new(stream),
        };
        let (mut file, mut buffer, mut total) = (tempfile::tempfile().context(NO_ROOM)?, vec![0; 1 << 20], 0);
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
            if before < super::SNIFFED && total >= super::SNIFFED && !is_wanted(&Self::map(&file)?) {
                break None;
            }
            if total > MOST_UNPACKED {
                bail!("it unpacks to more than {}, which is the limit", crate::words::bytes(MOST_UNPACKED));
            }
        };
        Ok(Self { damage, ..Self::map(&file)? })
    }

    /// Gives back the memory behind a part that has been read. It is read again if it is touched again.
    pub fn release(&self, _part: &[u8]) {
        #[cfg(unix)]
        if let Some(offset) = (_part.as_ptr() as usize).checked_sub(self.map.as_ptr() as usize) {
            let length = _part.len().min(self.map.len().saturating_sub(offset));
            // SAFETY: the mapping is a read-only view of a file, so dropping its pages changes no byte of it.
            let _ = unsafe { self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, length) };
        }
    }
}

impl std::ops::Deref for Input {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}
