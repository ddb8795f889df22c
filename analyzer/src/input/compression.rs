//! The compression formats that dumps and cores are kept in. Each is told by its magic number.

use std::io::{self, BufReader, Read};

const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const LZ4: &[u8] = &[0x04, 0x22, 0x4d, 0x18];
const XZ: &[u8] = &[0xfd, b'7', b'z', b'X'];
const LONGEST_MAGIC: u64 = 4;

/// Whether a file that starts with `head` is in a format that [`decompress`] unpacks.
pub fn is_compressed(head: &[u8]) -> bool {
    [GZIP, ZSTD, LZ4, XZ].iter().any(|magic| head.starts_with(magic))
}

/// Returns a reader of the decompressed contents of `stream`. A stream that is not compressed passes unchanged.
pub fn decompress<'a>(mut stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    stream.by_ref().take(LONGEST_MAGIC).read_to_end(&mut head)?;
    let stream = BufReader::with_capacity(1 << 18, io::Cursor::new(head.clone()).chain(stream));
    Ok(if head.starts_with(GZIP) {
        Box::new(flate2::bufread::MultiGzDecoder::new(stream))
    } else if head.starts_with(ZSTD) {
        let mut decoder = zstd::Decoder::with_buffer(stream)?;
        // As `zstd --long=31` writes.
        decoder.window_log_max(31)?;
        Box::new(decoder)
    } else if head.starts_with(LZ4) {
        Box::new(lz4_flex::frame::FrameDecoder::new(stream))
    } else if head.starts_with(XZ) {
        Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(stream))
    } else {
        Box::new(stream)
    })
}
