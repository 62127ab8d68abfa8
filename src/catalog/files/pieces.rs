//! The blocks of a reader's files, and the order in which they are read.
//!
//! That is one file after another, unless only stages that go by event time get the records. Then
//! each file is begun, to learn its time, and the one that is furthest behind goes on.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;

use crate::data::formats::TextInput;
use crate::extend::fs::File;
use crate::stages::event_time::Parts;
use crate::stages::files::blocks::{self, Blocks, Next};
use crate::stages::files::outputs::RunFiles;
use crate::stages::files::{cannot, stdin};

/// The path that stands for a standard stream.
pub(super) const STANDARD: &str = "-";
/// Beyond these a file is closed, and later read again from its start.
const MOST_OPEN: usize = 128;
/// What one read takes of a file that has proved to be large.
const WIDE_BLOCK: usize = 256 << 10;

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == STANDARD
}

/// Standard input has one if a shell has redirected it from a file.
pub(super) fn file_behind(path: &Path) -> Option<&Path> {
    if is_stdin(path) { stdin::redirected_file() } else { Some(path) }
}

/// Each has the index of its file.
pub(super) enum Piece {
    /// A file of this name begins, perhaps again.
    Begin(usize, String),
    /// An empty block ends the file.
    Block(usize, Vec<u8>),
    /// It is closed before its end.
    Pause(usize),
    Failed(String),
}

#[derive(Default)]
struct Unfinished {
    text: Option<TextInput>,
    /// How many it has read since it was last opened.
    blocks: usize,
}

pub(super) struct Pieces {
    paths: Vec<PathBuf>,
    encoding: Option<&'static Encoding>,
    parts: Parts,
    pub may_be_silent: bool,
    /// Its files are JSON arrays.
    pub is_of_items: bool,
    begun: usize,
    unfinished: BTreeMap<usize, Unfinished>,
    /// The file that goes on, and for how many more blocks.
    turn: (usize, usize),
}

impl Pieces {
    pub fn new(
        paths: Vec<PathBuf>,
        encoding: Option<&'static Encoding>,
        parts: Parts,
        may_be_silent: bool,
    ) -> Self {
        Self {
            paths,
            encoding,
            parts,
            may_be_silent,
            is_of_items: false,
            begun: 0,
            unfinished: BTreeMap::new(),
            turn: (0, 0),
        }
    }

    /// Goes on where an earlier run had begun so many files, and not finished these.
    pub fn resume(&mut self, begun: usize, unfinished: impl Iterator<Item = usize>) {
        (self.begun, self.unfinished) =
            (begun, unfinished.map(|at| (at, Unfinished::default())).collect());
    }

    fn text_of(&self, path: &Path) -> io::Result<TextInput> {
        // It alone has no signature.
        if path.extension().is_some_and(|extension| extension == "br") {
            return Err(io::Error::other("it is compressed by brotli. Unpack it first"));
        }
        let from: Box<dyn Read + Send> = if is_stdin(path) {
            stdin::refuse_a_simulation()?;
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let text = TextInput::new(from, self.encoding)?;
        Ok(if self.is_of_items { text.by_items() } else { text })
    }

    /// The file to read from, or `None` at the end.
    fn choose(&mut self) -> Option<usize> {
        let (indexes, new) =
            (self.unfinished.keys().copied(), Some(self.begun).filter(|&it| it < self.paths.len()));
        if self.turn.1 > 0 && self.unfinished.contains_key(&self.turn.0) {
            Some(self.turn.0)
        } else if self.parts.may_merge() {
            new.or_else(|| Some(self.parts.ends_among(indexes)?.0))
        } else {
            indexes.min().or(new)
        }
    }

    fn try_read(&mut self, pieces: &mut Vec<Piece>) -> io::Result<Next> {
        let Some(at) = self.choose() else { return Ok(Next::End) };
        let path = &self.paths[at];
        let name =
            if is_stdin(path) { Path::new("standard input") } else { path }.display().to_string();
        let Unfinished { text, mut blocks } = self.unfinished.remove(&at).unwrap_or_default();
        let mut text = match text {
            Some(text) => text,
            None => {
                let open = self.unfinished.iter().filter(|it| it.1.text.is_some()).map(|it| *it.0);
                if let Some((_, ahead)) =
                    self.parts.ends_among(open.clone()).filter(|_| open.count() >= MOST_OPEN)
                {
                    self.unfinished.entry(ahead).and_modify(|it| it.text = None);
                    pieces.push(Piece::Pause(ahead));
                }
                // It gets twice as far as before, so to read it again costs no more than the rest.
                (self.begun, self.turn) =
                    (self.begun.max(at + 1), (at, 2 * std::mem::take(&mut blocks).max(1)));
                pieces.push(Piece::Begin(at, name.clone()));
                self.text_of(path).map_err(|error| cannot("read", &name, error))?
            }
        };
        if blocks == 4 && !self.parts.may_merge() && !self.may_be_silent {
            text.widen(WIDE_BLOCK);
        }
        let block = text.next_block().map_err(|error| cannot("read", &name, error))?;
        self.turn.1 = self.turn.1.saturating_sub(1);
        if !block.is_empty() {
            self.unfinished.insert(at, Unfinished { text: Some(text), blocks: blocks + 1 });
        }
        pieces.push(Piece::Block(at, block));
        Ok(Next::Now)
    }
}

impl Blocks for Pieces {
    type Item = Piece;

    fn open(&mut self, files: &RunFiles) -> io::Result<()> {
        let mut paths = self.paths.iter().filter_map(|path| file_behind(path));
        paths.try_for_each(|path| blocks::check_input(files, path))
    }

    fn read(&mut self, pieces: &mut Vec<Piece>) -> Next {
        let mut bytes = 0;
        // Several reads share a job, where the next cannot be silent, and does not depend on their times.
        for _ in 0..if self.may_be_silent || self.parts.may_merge() { 1 } else { 32 } {
            match self.try_read(pieces) {
                Ok(Next::Now) => {}
                Ok(Next::End) => return Next::End,
                Err(error) => {
                    pieces.push(Piece::Failed(error.to_string()));
                    return Next::End;
                }
            }
            bytes += if let Some(Piece::Block(_, block)) = pieces.last() { block.len() } else { 0 };
            if bytes >= 3 * WIDE_BLOCK || (bytes >= WIDE_BLOCK / 4 && self.unfinished.is_empty()) {
                break;
            }
        }
        Next::Now
    }
}
