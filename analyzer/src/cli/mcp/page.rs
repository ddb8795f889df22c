//! One page of a long answer, so that no answer floods an assistant.

use anyhow::{Result, ensure};
use std::io::{self, Write};
use std::num::NonZeroUsize;

/// The most lines on a page.
const LINES: usize = 60;
/// The most bytes that are kept of a line.
const LINE_BYTES: usize = 400;

/// Keeps the lines of one page, and refuses those after it.
struct Page {
    /// The numbers of its lines, from 0.
    lines: std::ops::Range<usize>,
    /// The number of the line that is being written, and its length so far.
    line: usize,
    column: usize,
    text: Vec<u8>,
    has_next: bool,
}

impl Write for Page {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.line >= self.lines.end {
                self.has_next = true;
                return Err(io::ErrorKind::StorageFull.into());
            }
            let (inside, is_end) = part.strip_suffix(b"\n").map_or((part, false), |inside| (inside, true));
            let room = LINE_BYTES.saturating_sub(self.column);
            self.column += inside.len();
            if self.lines.contains(&self.line) {
                let end = if self.column > LINE_BYTES { "…\n" } else { "\n" };
                self.text.extend(inside.iter().take(room).chain(end.as_bytes().iter().filter(|_| is_end)));
            }
            if is_end {
                (self.line, self.column) = (self.line + 1, 0);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The page with that `number` of what `write` writes, which is stopped by an error once the page is full.
pub fn of(number: Option<NonZeroUsize>, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<String> {
    let number = number.map_or(1, NonZeroUsize::get);
    let lines = (number - 1).saturating_mul(LINES)..number.saturating_mul(LINES);
    let mut page = Page { lines, line: 0, column: 0, text: Vec::new(), has_next: false };
    let outcome = write(&mut page);
    let text = String::from_utf8_lossy(&page.text);
    if page.has_next {
        return Ok(format!("{text}[more on page {}]", number + 1));
    }
    outcome?;
    ensure!(number == 1 || !text.is_empty(), "the answer ends on page {}", page.line.div_ceil(LINES));
    Ok(text.into())
}

#[test]
fn the_pages_are_the_whole_answer() {
    for count in [1, LINES - 1, LINES, LINES + 1, 3 * LINES] {
        let whole = String::from_iter((0..count).map(|line| format!("line {line}\n")));
        let page =
            |number| of(NonZeroUsize::new(number), |out| Ok(whole.bytes().try_for_each(|it| out.write_all(&[it]))?));
        let pages = Vec::from_iter((1..).map_while(|number| page(number).ok()));
        let parts = Vec::from_iter(pages.iter().map(|page| page.split_once('[').map_or(&**page, |(text, _)| text)));
        assert_eq!((parts.concat(), pages.len()), (whole.clone(), count.div_ceil(LINES)));
        assert_eq!(pages.iter().filter(|page| page.contains("[more")).count(), pages.len() - 1);
    }
    let long = of(None, |out| Ok(writeln!(out, "{}\nend", "x".repeat(9999))?)).unwrap();
    assert_eq!(long, "x".repeat(LINE_BYTES) + "…\nend\n");
}
