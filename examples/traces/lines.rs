//! Streams files as lines of bounded length, less any BOM, line ending and blank lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use teejoin::prelude::*;

use crate::damage::{Place, Problem};

/// In bytes, with the line's ending.
pub const LONGEST_LINE: usize = 64 * 1024;

pub struct Line {
    pub place: Place,
    pub text: Result<String, Problem>,
}

/// Turns paths into lines, reading no further ahead than its output has room for.
#[derive(Stage, Default)]
pub struct ReadLines {
    #[input(on_file)]
    files: Input<PathBuf>,
    #[feed(on_line, on_end = on_end_of_file)]
    open_file: Feed<io::Result<Line>>,
    #[output]
    lines: Output<Line>,
}

impl ReadLines {
    fn on_file(&mut self, path: PathBuf) -> StageResult {
        // Reading blocks for a moment. That suits a tool that has the runtime to itself; a service
        // would use `Feed::stream`.
        self.open_file = Feed::iter(Lines::open(&path)?);
        self.files.pause();
        Ok(())
    }

    fn on_line(&mut self, line: io::Result<Line>) -> StageResult {
        self.lines.emit(line?);
        Ok(())
    }

    fn on_end_of_file(&mut self) -> StageResult {
        self.files.resume();
        Ok(())
    }
}

/// The lines of one file.
pub struct Lines {
    file: Arc<Path>,
    reader: BufReader<File>,
    buffer: Vec<u8>,
    count: u64,
}

impl Lines {
    pub fn open(path: &Path) -> io::Result<Self> {
        let reader = BufReader::new(File::open(path).map_err(cannot_read(path))?);
        Ok(Self { file: path.into(), reader, buffer: Vec::new(), count: 0 })
    }

    fn read(&mut self) -> io::Result<Option<Line>> {
        loop {
            self.buffer.clear();
            let mut bounded = self.reader.by_ref().take(LONGEST_LINE as u64 + 1);
            if bounded.read_until(b'\n', &mut self.buffer)? == 0 {
                return Ok(None);
            }
            self.count += 1;
            if self.buffer.len() > LONGEST_LINE && !self.buffer.ends_with(b"\n") {
                self.reader.skip_until(b'\n')?;
            }
            let text = decode(&self.buffer);
            if !matches!(text, Ok("")) {
                let place = Place { file: self.file.clone(), line: self.count };
                return Ok(Some(Line { place, text: text.map(str::to_owned) }));
            }
        }
    }
}

impl Iterator for Lines {
    type Item = io::Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().map_err(cannot_read(&self.file)).transpose()
    }
}

fn decode(bytes: &[u8]) -> Result<&str, Problem> {
    if bytes.len() > LONGEST_LINE {
        return Err(Problem::TooLong { limit: LONGEST_LINE });
    }
    let text = str::from_utf8(bytes).map_err(|_| Problem::NotUtf8)?;
    let text = text.trim_start_matches('\u{feff}').trim();
    // A lone CR would hide the records behind it, and an escape would reach the terminal.
    match text.chars().find(|&c| c.is_control() && c != '\t') {
        Some(c) => Err(Problem::ControlCharacter(c)),
        None => Ok(text),
    }
}

/// Adds the path, which an `io::Error` lacks.
pub fn cannot_read(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
}
