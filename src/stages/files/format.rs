//! What the library's readers make of blocks of bytes: chunks, or lines of UTF-8.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Line, LineOptions};
use crate::StageResult;
use crate::text::bom::{Bom, FirstBytes};
use crate::text::compression::binary_format;
use crate::text::splitter::{LineSink, LoneCr, Mark, Splitter};

/// What a reader makes of bytes.
pub(super) trait Format: Clone + Send + 'static {
    type Item: Send + 'static;
    type State: Send + 'static;

    fn validate(&self) -> StageResult;

    /// `file` is `None` for standard input.
    fn begin(&self, file: Option<Arc<Path>>) -> Self::State;

    /// An empty block is the end.
    fn cut(state: &mut Self::State, block: &[u8], items: &mut Vec<StageResult<Self::Item>>);
}

/// The blocks as they are.
#[derive(Clone)]
pub(super) struct Chunks;

impl Format for Chunks {
    type Item = Vec<u8>;
    type State = ();

    fn validate(&self) -> StageResult {
        Ok(())
    }

    fn begin(&self, _: Option<Arc<Path>>) {}

    fn cut((): &mut (), block: &[u8], items: &mut Vec<StageResult<Vec<u8>>>) {
        items.extend((!block.is_empty()).then(|| Ok(block.to_vec())));
    }
}

impl Format for LineOptions {
    type Item = Line;
    type State = Utf8Lines;

    fn validate(&self) -> StageResult {
        LineOptions::validate(self)
    }

    fn begin(&self, file: Option<Arc<Path>>) -> Utf8Lines {
        Utf8Lines::new(self, file, Mark::default())
    }

    fn cut(lines: &mut Utf8Lines, block: &[u8], items: &mut Vec<StageResult<Line>>) {
        lines.split(block, |line, _| items.push(line));
    }
}

/// Makes a [`Line`] or an error of each line of one file.
pub(crate) struct Utf8Lines {
    file: Option<Arc<Path>>,
    /// What errors call the source when it is no file.
    source: &'static str,
    progress: Progress,
    splitter: Splitter,
}

enum Progress {
    Beginning(FirstBytes),
    Reading,
    /// The file has been reported as compressed or wide, and its other lines could pass for UTF-8.
    Refused,
}

impl Utf8Lines {
    /// For bytes that begin at `from`.
    pub fn new(options: &LineOptions, file: Option<Arc<Path>>, from: Mark) -> Self {
        let progress = match from.lines {
            0 => Progress::Beginning(FirstBytes::default()),
            _ => Progress::Reading,
        };
        let splitter = Splitter::new(options.max_bytes, LoneCr::Text, from);
        Self { file, source: "standard input", progress, splitter }
    }

    pub fn reading(self, source: &'static str) -> Self {
        Self { source, ..self }
    }

    /// Behind the last line that has ended.
    pub fn mark(&self) -> Mark {
        let mark = self.splitter.mark();
        Mark { skipping: mark.skipping || matches!(self.progress, Progress::Refused), ..mark }
    }

    /// Gives `emit` each line or error, with the mark behind it. An empty block is the end.
    pub fn split(&mut self, block: &[u8], emit: impl FnMut(StageResult<Line>, Mark)) {
        let mut sink = Emitter { file: &self.file, source: self.source, emit };
        let first = match &mut self.progress {
            Progress::Beginning(first) => first,
            Progress::Reading => return self.splitter.split(block, &mut sink),
            Progress::Refused => return,
        };
        let Some((bom, text)) = first.add(block) else { return };
        let wide = bom.filter(|bom| *bom != Bom::Utf8).map(|_| "UTF-16 or UTF-32");
        if let Some(what) = wide.or_else(|| binary_format(&text)) {
            self.progress = Progress::Refused;
            if !self.splitter.mark().skipping {
                sink.fail(format_args!("it is {what}. Convert it to UTF-8"), self.mark());
            }
            return;
        }
        self.progress = Progress::Reading;
        self.splitter.pass_over(bom.map_or(0, |bom| bom.bytes().len()));
        self.splitter.split(&text, &mut sink);
        if block.is_empty() {
            self.splitter.split(block, &mut sink);
        }
    }
}

struct Emitter<'a, E> {
    file: &'a Option<Arc<Path>>,
    source: &'static str,
    emit: E,
}

impl<E: FnMut(StageResult<Line>, Mark)> Emitter<'_, E> {
    fn fail(&mut self, what: impl Display, after: Mark) {
        let file = self.file.as_deref().unwrap_or(Path::new(self.source)).display();
        let message = format!("{file}, line {}: {what}", after.number());
        (self.emit)(Err(io::Error::new(io::ErrorKind::InvalidData, message).into()), after);
    }
}

impl<E: FnMut(StageResult<Line>, Mark)> LineSink for Emitter<'_, E> {
    fn line(&mut self, line: &[u8], ending: &'static str, after: Mark) {
        // Such a file would otherwise pass for one line.
        if after.lines == 1 && !ending.ends_with('\n') && line.contains(&b'\r') {
            return self
                .fail("the lines end in CR alone. Convert the endings to LF or CRLF", after);
        }
        match str::from_utf8(line) {
            Ok(text) => self.ascii_line(text, ending, after),
            Err(error) => {
                let byte = error.valid_up_to() + 1;
                self.fail(format_args!("byte {byte} of the line is not UTF-8"), after);
            }
        }
    }

    fn ascii_line(&mut self, line: &str, _: &'static str, after: Mark) {
        let line = Line { text: line.to_owned(), file: self.file.clone(), number: after.lines };
        (self.emit)(Ok(line), after);
    }

    fn long_line(&mut self, _: &[u8], why: String, after: Mark) {
        self.fail(why, after);
    }
}
