//! The stage behind the types that read files.
//!
//! Regular files are read on the blocking pool. What may stay silent has a thread of its own.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use super::parser::{Event, Parser};
use super::pieces::{Pieces, file_behind};
use crate::catalog::common::remembers;
use crate::config::blocks::{Offer, Segment};
use crate::config::{Build, Problem, Rejected, reject};
use crate::data::formats::{Format, Run, encoding_named, expand};
use crate::extend::{Packed, Saving};
use crate::prelude::*;
use crate::record::{Record, Text};
use crate::stages::event_time::Parts;
use crate::stages::files::blocks::Blocks;
use crate::stages::files::outputs::RunFiles;
use crate::stages::files::stdin;

/// The settings that all readers have.
pub(super) struct Source {
    /// Found before any stage starts, so that no output of this run is among them. An error waits
    /// for the start, since a check needs no input.
    pub paths: Result<Vec<PathBuf>, String>,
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

    /// Notes its files. Gives them as streams, and whether any is a pipe or the like.
    pub fn declare(&self, cx: &mut Build<'_>) -> (Parts, bool) {
        let paths = self.paths.as_deref().unwrap_or_default();
        paths.iter().filter_map(|path| file_behind(path)).for_each(|path| cx.reads(path));
        let parts = Parts::default();
        if paths.len() > 1 {
            paths.iter().for_each(|path| _ = parts.open(&path.display().to_string()));
            cx.has_parts(parts.clone());
        }
        let is_a_file = |path: &PathBuf| file_behind(path).is_some_and(|path| path.is_file());
        (parts, !paths.iter().all(is_a_file))
    }
}

/// Files of some format.
pub(super) trait Files: Send + 'static {
    /// Finds out whether they can be read. It may block.
    fn open(&mut self, run: &RunFiles) -> io::Result<()>;

    /// Goes on where an earlier run had `begun` so many, and not finished some. A run of records is
    /// no more than `longest`.
    fn start(
        self: Box<Self>,
        begun_and_unfinished: (usize, Vec<usize>),
        longest: usize,
        cx: &StageContext,
        unread: &mut stdin::Unread,
    ) -> StageResult<Feed<Event>>;
}

impl<F: Format> Files for (Pieces, Parser<F>) {
    fn open(&mut self, run: &RunFiles) -> io::Result<()> {
        self.0.open(run)
    }

    fn start(
        self: Box<Self>,
        (begun, unfinished): (usize, Vec<usize>),
        longest: usize,
        cx: &StageContext,
        unread: &mut stdin::Unread,
    ) -> StageResult<Feed<Event>> {
        let (mut pieces, mut parser) = *self;
        pieces.resume(begun, unfinished.into_iter());
        parser.longest = longest;
        match pieces.may_be_silent {
            true => Ok(stdin::detached((pieces, parser), 12, unread)?),
            false => Ok(Feed::stream(parser.stream(cx, pieces))),
        }
    }
}

/// A resumed reader parses a file again as far as this, so it needs nothing of the format, the
/// encoding or the compression. Stores hold these field names.
#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// How many files have been begun.
    begun: usize,
    /// Of each that has not ended, the records and the bad rows so far.
    rows: BTreeMap<usize, usize>,
}

#[derive(Stage)]
#[stage(new, on_open = open, on_start = start, on_finish = finish)]
struct Reader {
    #[feed(on_event)]
    events: Feed<Event>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    cx: StageContext,
    name: Text,
    #[stage(default)]
    unread: stdin::Unread,
    at_end: Box<dyn Fn() + Send>,
    #[state]
    #[stage(default)]
    position: Position,
    /// By file, the rows that are parsed again and have been sent.
    #[stage(default)]
    to_skip: BTreeMap<usize, usize>,
    parts: Parts,
    offer: Offer,
    /// Until it has started.
    files: Option<Result<Box<dyn Files>, String>>,
}

impl Reader {
    async fn open(&mut self) -> StageResult {
        let Some(mut files) = self.files.take().transpose()? else { return Ok(()) };
        let run = self.cx.resource::<RunFiles>();
        self.files =
            Some(Ok(self.cx.spawn_blocking(move || files.open(&run).map(|()| files)).await?));
        Ok(())
    }

    async fn finish(&mut self) -> StageResult {
        (self.at_end)();
        self.unread.note(&mut self.cx).await;
        Ok(())
    }

    fn start(&mut self) -> StageResult {
        let Some(Ok(files)) = self.files.take() else { return Ok(()) };
        let Position { begun, rows } = &self.position;
        (0..*begun).filter(|at| !rows.contains_key(at)).for_each(|at| self.parts.close(at));
        let longest = self.out.capacity().unwrap_or(usize::MAX).max(1);
        let from = (*begun, rows.keys().copied().collect());
        let runs = files.start(from, longest, &self.cx, &mut self.unread)?;
        self.events = runs.counted_by(|event| match event {
            Event::Run(_, Run::Records(records)) => records.len(),
            Event::Run(_, Run::Rejected(..)) => 1,
            Event::Segment(_, segment) => segment.count(),
            _ => 0,
        });
        Ok(())
    }

    fn on_event(&mut self, event: Event) -> StageResult {
        let Position { begun, rows } = &mut self.position;
        match event {
            Event::Begin(at) => {
                *begun = (at + 1).max(*begun);
                self.to_skip.insert(at, *rows.entry(at).or_default());
            }
            Event::End(at) => {
                rows.remove(&at);
                self.to_skip.remove(&at);
                self.parts.close(at);
            }
            Event::Run(at, run) => return self.send(at, run),
            Event::Segment(at, segment) => return self.send_packed(at, segment),
        }
        Ok(())
    }

    fn send_packed(&mut self, at: usize, mut segment: Box<Segment>) -> StageResult {
        self.offer.account(&self.cx);
        let to_skip = self.to_skip.entry(at).or_default();
        if *to_skip >= segment.count() {
            *to_skip -= segment.count();
        } else if *to_skip > 0 {
            return self.send(at, Run::Records(segment.unpack()));
        } else {
            *self.position.rows.entry(at).or_default() += segment.count();
            segment.mark = self.parts.mark(at).map_or(0, |mark| mark.0);
            self.out.emit_packed(segment);
        }
        Ok(())
    }

    fn send(&mut self, at: usize, run: Run) -> StageResult {
        let (to_skip, rows) =
            (self.to_skip.entry(at).or_default(), self.position.rows.entry(at).or_default());
        match run {
            Run::Records(mut records) => {
                let skipped = records.len().min(*to_skip);
                records.drain(..skipped);
                (*to_skip, *rows) = (*to_skip - skipped, *rows + records.len());
                if let Some(mark) = self.parts.mark(at) {
                    records.iter_mut().for_each(|record| record.origin.set_mark(mark.0));
                }
                self.out.emit_all(records);
            }
            Run::Rejected(..) if *to_skip > 0 => *to_skip -= 1,
            Run::Skipped(_) if *to_skip > 0 => {}
            Run::Rejected(why, row) => {
                *rows += 1;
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

pub(super) fn add(cx: &mut Build<'_>, source: Source, is_endless: bool, format: impl Format) {
    let (parts, may_be_silent) = source.declare(cx);
    let Source { paths, encoding, max_bytes } = source;
    let parser = Parser::new(format.clone(), max_bytes, cx.known_fields());
    let chain = parser.chain.clone();
    let files = paths.map(|paths| {
        let mut pieces = Pieces::new(paths, encoding, parts.clone(), may_be_silent);
        pieces.is_of_items = format.is_of_items();
        Box::new((pieces, parser)) as _
    });
    let at_end = Box::new(move || format.finish());
    let reader = Reader::new(cx.name(), at_end, parts, chain.reader.clone(), Some(files));
    let ports = cx.pipeline().add_unnamed("read", reader);
    chain.post_at(&ports.out);
    remembers(&ports.out, String::new());
    if may_be_silent {
        ports.out.stage_ref().set_saving(Saving::Nothing);
    }
    // A file has an end, whatever is said of the pipe that a variable may put in its place.
    cx.output(match may_be_silent && is_endless {
        true => ports.out.endless(true),
        false => stdin::set_extent(ports.out, !may_be_silent),
    });
    cx.errors(ports.errors);
}

/// The same for files that are no text.
#[cfg(feature = "parquet")]
pub(super) fn add_binary(cx: &mut Build<'_>, parts: Parts, files: Result<Box<dyn Files>, String>) {
    let reader = Reader::new(cx.name(), Box::new(|| ()), parts, Offer::default(), Some(files));
    let ports = cx.pipeline().add_unnamed("read", reader);
    remembers(&ports.out, String::new());
    cx.output(ports.out.endless(false).bounded_in_bytes());
    cx.errors(ports.errors);
}
