//! Reads a flat JSON array of numbers as records, in parallel. Counting commas says where each piece's records start.

use super::json::Scanner;
use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

/// The bytes that one task parses.
const PIECE: usize = 1 << 19;
/// The bytes that are counted, parsed and released together, while they are still in the cache.
const WINDOW: usize = 32 * PIECE;

/// The unread rest of an array of numbers.
pub struct Numbers<'a> {
    rest: &'a [u8],
}

/// Parses the array at `scanner` as `count` records of so many `fields`, in pieces, and returns the result of each
/// piece.
///
/// `claim` is called in order with the number of records in each piece. `parse` then reads that many, in parallel, into
/// what `claim` returned.
pub fn records<T: Send, R: Send>(
    scanner: &mut Scanner,
    [count, fields]: [usize; 2],
    mut claim: impl FnMut(usize) -> T,
    parse: impl Fn(T, Numbers) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    ensure!(scanner.rest.starts_with(b"["), "an array is missing");
    if count == 0 {
        return scanner.skip().map(|()| Vec::new());
    }
    // The opening bracket counts as the comma before the first number.
    let (mut commas, mut results, mut is_first) = (0usize, Vec::new(), true);
    loop {
        let text = scanner.rest;
        ensure!(!text.is_empty(), "it ends early");
        let scan = |piece: &[u8]| {
            let end = memchr::memchr(b']', piece);
            (memchr::memchr_iter(b',', &piece[..end.unwrap_or(piece.len())]).count(), end)
        };
        let scans: Vec<_> = text[..text.len().min(WINDOW)].par_chunks(PIECE).map(scan).collect();
        let (mut tasks, mut end) = (Vec::new(), None);
        for (start, (found, bracket)) in (0..).step_by(PIECE).zip(scans) {
            let before = commas;
            commas += found + usize::from(std::mem::take(&mut is_first));
            ensure!(commas <= count * fields, "it has more numbers than its header says");
            let records = commas.div_ceil(fields) - before.div_ceil(fields);
            tasks.push((claim(records), &text[start..], before.next_multiple_of(fields) - before));
            if let Some(bracket) = bracket {
                end = Some(start + bracket + 1);
                break;
            }
        }
        let run = |(claimed, text, skipped): (T, &[u8], usize)| {
            let first = memchr::memchr2_iter(b',', b'[', text).nth(skipped);
            parse(claimed, Numbers { rest: first.map_or(&[], |comma| &text[comma + 1..]) })
        };
        for result in tasks.into_par_iter().with_max_len(1).map(run).collect::<Vec<_>>() {
            results.push(result?);
        }
        scanner.advance(end.unwrap_or(text.len().min(WINDOW)));
        if end.is_some() {
            ensure!(commas == count * fields, "it has fewer numbers than its header says");
            return Ok(results);
        }
    }
}

impl Numbers<'_> {
    /// Reads as many numbers as `record` has room for.
    #[inline(always)]
    pub fn fill(&mut self, record: &mut [u64]) -> Result<()> {
        for slot in record {
            *slot = match self.parse_fast() {
                Some(number) => number,
                None => {
                    let number;
                    (number, self.rest) = parse_slow(self.rest)?;
                    number
                }
            };
        }
        Ok(())
    }

    /// Reads a number of up to eight digits, all at once, if a comma follows it directly or after a line feed.
    #[inline(always)]
    fn parse_fast(&mut self) -> Option<u64> {
        const EACH: u64 = u64::MAX / 255;
        let chunk: &[u8; 16] = self.rest.first_chunk()?;
        let digits = u64::from_le_bytes(*chunk.first_chunk()?) ^ (0x30 * EACH);
        let length = ((digits.wrapping_add(0x76 * EACH) | digits) & (0x80 * EACH)).trailing_zeros() as usize / 8;
        if length == 0 {
            return None;
        } else if chunk[length] == b',' {
            self.rest = &self.rest[length + 1..];
        } else if chunk[length..length + 2] == *b"\n," {
            self.rest = &self.rest[length + 2..];
        } else {
            return None;
        }
        let pairs = (digits << (64 - 8 * length)).wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
        let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
        Some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
    }
}

/// Reads a number in any spacing, and the comma or bracket after it. Returns the rest too.
#[inline(never)]
fn parse_slow(text: &[u8]) -> Result<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    // Some versions print a number past 2³¹ as a negative one.
    let (is_negative, text) = text.strip_prefix(b"-").map_or((false, text), |rest| (true, rest));
    let (digits, rest) = text.split_at(text.iter().take(19).take_while(|byte| byte.is_ascii_digit()).count());
    let number = digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
    match rest.trim_ascii_start() {
        [] => bail!("it ends early"),
        [b',' | b']', rest @ ..] if !digits.is_empty() => {
            Ok((if is_negative { (number as u32).wrapping_neg().into() } else { number }, rest))
        }
        _ => bail!("an array holds something that is no whole number"),
    }
}

#[test]
fn numbers_of_every_length_and_spacing() {
    let mut random = fastrand::Rng::with_seed(1);
    let wanted: Vec<u64> = (0..5000).map(|_| random.u64(..) >> random.u32(1..64)).collect();
    let spaced = |number: &u64| format!("{number}{}", [",", ",", "\n,", ", ", "\r\n\t,\r\n"][random.usize(..5)]);
    let (text, mut found) = (wanted.iter().map(spaced).collect::<String>(), vec![0; wanted.len()]);
    Numbers { rest: text.as_bytes() }.fill(&mut found).unwrap();
    assert_eq!(found, wanted);
}
