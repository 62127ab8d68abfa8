//! The stage behind the types that read files.
//!
//! Regular files are read on the blocking pool and parsed on the stage's task, so that a fused run
//! makes and drops its records on one core. What may stay silent has a thread of its own.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::catalog::common::remembers;
use crate::config::{Build, Footprint, KnownFields, Problem, Rejected, reject};
use crate::data::formats::{Decoder, Format, Run, TextInput, encoding_named, expand};
use crate::extend::Saving;
use crate::extend::fs::File;
use crate::prelude::*;
use crate::record::{Record, Text};
use crate::stages::files::blocks::{self, Blocks, Next};
use crate::stages::files::outputs::RunFiles;
use crate::stages::files::{cannot, stdin};

/// The path that stands for a standard stream.
pub(super) const STANDARD: &str = "-";

/// The settings that all readers have.
pub(super) struct Source {
    /// Found before any stage starts, so that no output of this run is among them. An error waits
    /// for the start, since a check needs no input.
    paths: Result<Vec<PathBuf>, String>,
    pub encoding: Option<&'static Encoding>,
    max_bytes: usize,
}

impl Source {
    pub fn new(path: &str, encoding: Option<&str>, max_bytes: usize) -> Result<Self, Problem> {
        if path.is_empty() {
            return Err(Problem::of_setting("path", "`path` must not be empty"));
        }
        if max_bytes == 0 {
            return Err(Problem::of_setting("max_bytes", "`max_bytes` must be at least 1"));
        }
        let encoding = encoding.map(encoding_named).transpose();
        let encoding = encoding.map_err(|why| Problem::of_setting("encoding", why))?;
        Ok(Self { paths: expand(path), encoding, max_bytes })
    }

    pub fn is_one_file(&self, path: &str) -> bool {
        path != STANDARD && self.paths.as_ref().is_ok_and(|paths| *paths == [Path::new(path)])
    }
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == STANDARD
}

/// Standard input has one if a shell has redirected it from a file.
fn file_behind(path: &Path) -> Option<&Path> {
    if is_stdin(path) { stdin::redirected_file() } else { Some(path) }
}

enum Piece {
    /// A file of this name begins.
    Begin(String),
    /// An empty block ends the file.
    Block(Vec<u8>),
    Failed(String),
}

/// The blocks of one file after another.
struct Pieces {
    paths: std::vec::IntoIter<PathBuf>,
    encoding: Option<&'static Encoding>,
    open: Option<(String, TextInput)>,
}

impl Pieces {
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
        TextInput::new(from, self.encoding)
    }

    fn try_read(&mut self, pieces: &mut Vec<Piece>) -> io::Result<Next> {
        let (name, mut text) = match self.open.take() {
            Some(open) => open,
            None => {
                let Some(path) = self.paths.next() else { return Ok(Next::End) };
                let name = if is_stdin(&path) { Path::new("standard input") } else { &path };
                let name = name.display().to_string();
                let text = self.text_of(&path).map_err(|error| cannot("read", &name, error))?;
                pieces.push(Piece::Begin(name.clone()));
                (name, text)
            }
        };
        let block = text.next_block().map_err(|error| cannot("read", &name, error))?;
        self.open = (!block.is_empty()).then_some((name, text));
        pieces.push(Piece::Block(block));
        Ok(Next::Now)
    }
}

impl Blocks for Pieces {
    type Item = Piece;

    fn open(&mut self, files: &RunFiles) -> io::Result<()> {
        let mut paths = self.paths.as_slice().iter().filter_map(|path| file_behind(path));
        paths.try_for_each(|path| blocks::check_input(files, path))
    }

    fn read(&mut self, pieces: &mut Vec<Piece>) -> Next {
        self.try_read(pieces).unwrap_or_else(|error| {
            pieces.push(Piece::Failed(error.to_string()));
            Next::End
        })
    }
}

/// Gives each file a decoder.
struct Parser<F: Format> {
    format: F,
    max_bytes: usize,
    decoder: Option<Decoder<F>>,
    fields: KnownFields,
}

impl<F: Format> Parser<F> {
    /// `None` begins a file.
    fn parse(&mut self, piece: Piece) -> Vec<Option<Run<F::Item>>> {
        match piece {
            Piece::Begin(file) => {
                let format = self.format.clone();
                self.decoder = Some(Decoder::new(format, &file, self.max_bytes));
                vec![None]
            }
            Piece::Block(block) => {
                let Some(decoder) = &mut self.decoder else { return Vec::new() };
                let runs = decoder.decode(&block);
                decoder.format().names().inspect(|names| self.fields.found(names));
                runs.into_iter().map(Some).collect()
            }
            Piece::Failed(why) => vec![Some(Run::Failed(why))],
        }
    }
}

impl<F: Format> Blocks for (Pieces, Parser<F>) {
    type Item = Option<Run<F::Item>>;

    fn read(&mut self, runs: &mut Vec<Self::Item>) -> Next {
        let mut pieces = Vec::new();
        let next = self.0.read(&mut pieces);
        runs.extend(pieces.into_iter().flat_map(|piece| self.1.parse(piece)));
        next
    }
}

/// A resumed reader parses its last file again as far as this, so it needs nothing of the format,
/// the encoding or the compression.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Position {
    /// How many files have been begun.
    files: usize,
    /// The records and the bad rows of the last.
    rows: usize,
}

#[derive(Stage)]
#[stage(new, on_open = open, on_start = start, on_finish = finish)]
struct Reader<F: Format> {
    #[feed(on_run)]
    runs: Feed<Option<Run<F::Item>>>,
    #[output(essential)]
    out: Output<F::Item>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    cx: StageContext,
    name: Text,
    may_be_silent: bool,
    #[stage(default)]
    unread: stdin::Unread,
    format: F,
    #[state]
    #[stage(default)]
    position: Position,
    /// The rows that an earlier run has sent, of the file that it was reading.
    #[stage(default)]
    to_skip: usize,
    /// The file that begins next is that one.
    #[stage(default)]
    resumes: bool,
    /// Until it has started.
    work: Option<(Result<Pieces, String>, Parser<F>)>,
}

impl<F: Format> Reader<F> {
    async fn open(&mut self) -> StageResult {
        let Some((pieces, parser)) = self.work.take() else { return Ok(()) };
        self.work = Some((Ok(blocks::open(&self.cx, pieces?).await?), parser));
        Ok(())
    }

    async fn finish(&mut self) -> StageResult {
        self.format.finish();
        self.unread.note(&mut self.cx).await;
        Ok(())
    }

    fn start(&mut self) -> StageResult {
        let Some((Ok(mut pieces), mut parser)) = self.work.take() else {
            return Ok(());
        };
        pieces.paths.by_ref().take(self.position.files.saturating_sub(1)).for_each(drop);
        (self.to_skip, self.resumes) = (self.position.rows, self.position.files > 0);
        let runs = if self.may_be_silent {
            stdin::detached((pieces, parser), &mut self.unread)?
        } else {
            let pieces = blocks::items(&self.cx, pieces);
            Feed::stream(pieces.flat_map(move |piece| stream::iter(parser.parse(piece))))
        };
        self.runs = runs.counted_by(|run| match run {
            Some(Run::Records(records)) => records.len(),
            Some(Run::Rejected(..)) => 1,
            _ => 0,
        });
        Ok(())
    }

    fn on_run(&mut self, run: Option<Run<F::Item>>) -> StageResult {
        let Some(run) = run else {
            if !std::mem::take(&mut self.resumes) {
                self.position = Position { files: self.position.files + 1, rows: 0 };
            }
            return Ok(());
        };
        match run {
            Run::Records(mut records) => {
                let skipped = self.to_skip.min(records.len());
                records.drain(..skipped);
                self.to_skip -= skipped;
                self.position.rows += records.len();
                self.out.emit_all(records);
            }
            Run::Rejected(..) if self.to_skip > 0 => self.to_skip -= 1,
            Run::Skipped(_) if self.to_skip > 0 => {}
            Run::Rejected(why, row) => {
                self.position.rows += 1;
                // The message has the place already.
                let row = (!self.errors.is_closed()).then_some(row);
                reject(&mut self.errors, &self.cx, &self.name, Rejected::new(why, row))?;
            }
            Run::Skipped(rows) => self.cx.count_dropped(rows),
            Run::Failed(why) => return Err(StageError::fatal(why)),
        }
        Ok(())
    }
}

pub(super) fn add(
    cx: &mut Build<'_>,
    source: Source,
    is_endless: bool,
    format: impl Format<Item: Footprint>,
) {
    let paths = source.paths.as_deref().unwrap_or_default();
    paths.iter().filter_map(|path| file_behind(path)).for_each(|path| cx.reads(path));
    let is_a_file = |path: &PathBuf| file_behind(path).is_some_and(|path| path.is_file());
    let (name, may_be_silent) = (cx.name(), !paths.iter().all(is_a_file));

    let Source { paths, encoding, max_bytes } = source;
    let pieces = paths.map(|paths| Pieces { paths: paths.into_iter(), encoding, open: None });
    let parser =
        Parser { format: format.clone(), max_bytes, decoder: None, fields: cx.known_fields() };
    let ports = cx
        .pipeline()
        .add_unnamed("read", Reader::new(name, may_be_silent, format, Some((pieces, parser))));
    remembers(&ports.out, String::new());
    if may_be_silent {
        ports.out.stage_ref().set_saving(Saving::Nothing);
    }
    // A file has an end, whatever is said of the pipe that a variable may put in its place.
    cx.typed_output(match may_be_silent && is_endless {
        true => ports.out.endless(true),
        false => stdin::set_extent(ports.out, !may_be_silent),
    });
    cx.errors(ports.errors);
}
