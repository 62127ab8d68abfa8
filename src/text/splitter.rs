//! Cutting blocks of bytes into lines of bounded length, for every reader of lines.
//!
//! The first block that has a line ending may decide whether CR alone is one. But for that, where
//! the blocks begin and end never changes the lines.

use super::bom::Bom;

/// A place between two lines, with all that a reader needs to go on from there. The field names
/// are a file format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
pub(crate) struct Mark {
    /// How many bytes come before it.
    pub offset: u64,
    /// How many lines come before it.
    pub lines: u64,
    /// The line that begins here has been reported, and is left out.
    pub skipping: bool,
    /// CR alone ends a line.
    pub ends_at_cr: bool,
    /// What the text began with. It is for a reader that decodes to keep.
    pub bom: Option<Bom>,
}

impl Mark {
    /// The number of the line that was given with this mark.
    pub fn number(&self) -> u64 {
        self.lines + u64::from(self.skipping)
    }
}

/// What a CR with no LF behind it is.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "config"), allow(dead_code))]
pub(crate) enum LoneCr {
    /// Part of its line, as that of a progress bar in a log is.
    Text,
    /// An ending, if the file begins with lines that mostly end so.
    EndingIfUsual,
    /// An ending, if there is one among the first endings.
    Ending,
}

/// Takes the lines of a [`Splitter`], each with the mark behind it.
pub(crate) trait LineSink {
    /// `ending` is the line's own, and empty if it has none.
    fn line(&mut self, line: &[u8], ending: &'static str, after: Mark);

    /// A line that needs no decoding.
    fn ascii_line(&mut self, line: &str, ending: &'static str, after: Mark) {
        self.line(line.as_bytes(), ending, after);
    }

    /// A line that is too long, and how it begins. Its end may be still to come.
    fn long_line(&mut self, start: &[u8], why: String, after: Mark);
}

/// Cuts one file into lines.
pub(crate) struct Splitter {
    max_bytes: usize,
    /// `None` once it is settled, in `done`.
    lone_cr: Option<LoneCr>,
    /// The line so far, never much longer than `max_bytes`.
    partial: Vec<u8>,
    /// Where the next block begins.
    read: u64,
    done: Mark,
}

impl Splitter {
    /// For bytes that begin at `from`.
    pub fn new(max_bytes: usize, lone_cr: LoneCr, from: Mark) -> Self {
        let lone_cr = Some(lone_cr).filter(|cr| *cr != LoneCr::Text && from.lines == 0);
        Self { max_bytes, lone_cr, partial: Vec::new(), read: from.offset, done: from }
    }

    /// Behind the last line that has ended.
    pub fn mark(&self) -> Mark {
        self.done
    }

    /// Counts bytes that are no part of a line, such as a BOM.
    pub fn pass_over(&mut self, bytes: usize) {
        self.read += bytes as u64;
    }

    /// The same for whole lines that someone else has read.
    #[cfg(feature = "config")]
    pub fn pass_over_lines(&mut self, bytes: usize, lines: usize) {
        self.pass_over(bytes);
        (self.done.offset, self.done.lines) = (self.read, self.done.lines + lines as u64);
    }

    /// Whether CR alone is sure to end no line, if `block` comes next, whole or in parts.
    #[cfg(feature = "config")]
    pub fn ends_at_line_feeds(&mut self, block: &[u8]) -> bool {
        let lone_cr = self.lone_cr.filter(|_| !self.partial.ends_with(b"\r"));
        if lone_cr.is_some_and(|lone_cr| ends_at_cr(block, lone_cr) == Some(false)) {
            self.lone_cr = None;
        }
        self.lone_cr.is_none() && !self.done.ends_at_cr
    }

    /// An empty block is the end, and so ends a last line that has no ending.
    pub fn split(&mut self, block: &[u8], sink: &mut impl LineSink) {
        if block.is_empty() && !self.partial.is_empty() {
            return self.end_line(&[], "", self.read, sink);
        }
        // A writer that goes on at its old offset after a truncation leaves NULs before its text.
        if block.first() == Some(&0)
            && self.done.lines == 0
            && self.partial.is_empty()
            && !self.done.skipping
        {
            let zeros = block.iter().take_while(|byte| **byte == 0).count();
            self.pass_over(zeros);
            if zeros < block.len() {
                self.split(&block[zeros..], sink);
            }
            return;
        }
        if let Some(lone_cr) = self.lone_cr {
            // Only now can the last block's last CR be told from half of a CRLF.
            if self.partial.pop_if(|last| *last == b'\r').is_some() {
                self.read -= 1;
                return self.split(&[b"\r", block].concat(), sink);
            }
            if let Some(ends_at_cr) = ends_at_cr(block, lone_cr) {
                (self.lone_cr, self.done.ends_at_cr) = (None, ends_at_cr);
            }
        }
        let other = if self.done.ends_at_cr { b'\r' } else { b'\n' };
        // One look at the whole block is much quicker than one at each line.
        let ascii = block.is_ascii().then(|| str::from_utf8(block).ok()).flatten();
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', other, block) {
            if block[end..].starts_with(b"\r\n") {
                continue;
            }
            let ending = if block[end] == b'\n' { "\n" } else { "\r" };
            let offset = self.read + end as u64 + 1;
            // The first line may have begun in an earlier block.
            match ascii.filter(|_| start > 0 && end - start <= self.max_bytes) {
                Some(text) => {
                    let line = &text[start..end];
                    let (line, ending) =
                        line.strip_suffix('\r').map_or((line, ending), |line| (line, "\r\n"));
                    (self.done.offset, self.done.lines) = (offset, self.done.lines + 1);
                    sink.ascii_line(line, ending, self.done);
                }
                None => self.end_line(&block[start..end], ending, offset, sink),
            }
            start = end + 1;
        }
        self.read += block.len() as u64;
        self.keep(&block[start..], sink);
    }

    fn keep(&mut self, bytes: &[u8], sink: &mut impl LineSink) {
        if self.done.skipping {
            return;
        }
        self.partial.extend_from_slice(bytes);
        // A CR does not count, so the exact limit is applied at the line's end.
        if self.partial.len() > self.max_bytes.saturating_add(1) {
            self.done.skipping = true;
            let line = std::mem::take(&mut self.partial);
            self.too_long(&line, sink);
        }
    }

    #[inline]
    fn end_line(&mut self, rest: &[u8], ending: &'static str, end: u64, sink: &mut impl LineSink) {
        (self.done.offset, self.done.lines) = (end, self.done.lines + 1);
        if std::mem::take(&mut self.done.skipping) {
            return;
        }
        let mut whole = std::mem::take(&mut self.partial);
        let line = if whole.is_empty() {
            rest
        } else {
            whole.extend_from_slice(rest);
            &whole
        };
        let (line, ending) = match line.strip_suffix(b"\r") {
            Some(line) => (line, if ending.is_empty() { "\r" } else { "\r\n" }),
            None => (line, ending),
        };
        if line.len() > self.max_bytes {
            return self.too_long(line, sink);
        }
        sink.line(line, ending, self.done);
    }

    #[cold]
    fn too_long(&self, line: &[u8], sink: &mut impl LineSink) {
        let why = format!("the line is longer than `max_bytes`, which is {}", self.max_bytes);
        sink.long_line(line, why, self.done);
    }
}

/// `None` if the block does not show it. A last CR may be half of a CRLF.
fn ends_at_cr(block: &[u8], lone_cr: LoneCr) -> Option<bool> {
    let lone = memchr::memchr_iter(b'\r', block);
    let lone = lone.filter(|at| block.get(at + 1).is_some_and(|next| *next != b'\n')).count();
    let feeds = memchr::memchr_iter(b'\n', block).count();
    if lone_cr == LoneCr::Ending && lone > 0 {
        return Some(true);
    }
    // In a file that ends with a line feed, the CRs are those of a progress bar or the like.
    (lone + feeds > 0).then(|| lone > feeds && !block.ends_with(b"\n") && !has_crlf(block))
}

fn has_crlf(block: &[u8]) -> bool {
    memchr::memmem::find(block, b"\r\n").is_some()
}
