//! The records of a followed file: those of an unfollowed one, each with its place in the file.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use encoding_rs::{Decoder, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::data::formats::{EventJoiner, Format, Lines, PlainLines, Run, transcode};
use crate::record::Record;
use crate::stages::files::follow::{Decoding, LineReader, Loss};
use crate::text::bom::{Bom, FirstBytes};
use crate::text::splitter::{LineSink, Mark, Splitter};
use crate::{StageError, StageResult};

/// What a follower has in place of a record.
pub(crate) enum Fault {
    /// A line that cannot be read, as `{line, file, number}`, and why.
    BadLine(String, Record),
    Lost(Loss),
}

type Item = Result<Record, Fault>;

/// How a followed file is read.
#[derive(Clone)]
pub(crate) struct FollowedText {
    pub encoding: Option<&'static Encoding>,
    pub max_bytes: usize,
    /// With how long an event waits for more lines.
    pub events: Option<(EventJoiner, Duration)>,
}

impl FollowedText {
    /// A BOM overrules the setting.
    fn encoding_with(&self, bom: Option<Bom>) -> &'static Encoding {
        let marked = bom.and_then(|bom| Encoding::for_bom(bom.bytes()));
        marked.map(|(encoding, _)| encoding).or(self.encoding).unwrap_or(UTF_8)
    }
}

impl Decoding for FollowedText {
    type Item = Item;
    type Reader = FollowedLines;

    fn reader(&self, path: &Arc<Path>, from: Mark) -> FollowedLines {
        let mut reader = FollowedLines {
            settings: self.clone(),
            first: (from.lines == 0).then(FirstBytes::default),
            transcoder: None,
            splitter: Splitter::new(self.max_bytes, PlainLines::LONE_CR, from),
            lines: Lines::new(PlainLines, &path.display().to_string(), from.lines > 0),
            mark: from,
            events: self.events.clone().map(|(joiner, _)| Events {
                joiner,
                before: from,
                after: from,
            }),
        };
        reader.decode_by(from.bom, from.offset);
        reader
    }

    fn is_wide(&self, from: Mark) -> bool {
        [UTF_16LE, UTF_16BE].contains(&self.encoding_with(from.bom))
    }

    fn item_for(&self, loss: Loss) -> Result<Item, Loss> {
        Ok(Err(Fault::Lost(loss)))
    }

    fn set_stream(item: &mut Item, mark: u64) {
        item.iter_mut().for_each(|record| record.origin.set_mark(mark));
    }

    fn patience(&self) -> Duration {
        self.events.as_ref().map_or(Duration::ZERO, |(_, timeout)| *timeout)
    }
}

pub(crate) struct FollowedLines {
    settings: FollowedText,
    /// Until it is known whether there is a BOM.
    first: Option<FirstBytes>,
    /// `None` for UTF-8.
    transcoder: Option<Transcoder>,
    splitter: Splitter,
    lines: Lines<PlainLines>,
    /// The splitter's, as a place in the file.
    mark: Mark,
    events: Option<Events>,
}

/// The position stays before an event until that is emitted, so nothing of it need be saved.
struct Events {
    joiner: EventJoiner,
    /// Before the event that is held back.
    before: Mark,
    /// Behind the last line.
    after: Mark,
}

impl Events {
    fn add(
        &mut self,
        line: StageResult<Item>,
        after: Mark,
        emit: &mut impl FnMut(StageResult<Item>, Mark),
    ) {
        match line {
            Ok(Ok(line)) => {
                let ended = self.joiner.add(line);
                self.emit(ended, emit);
            }
            fault => {
                self.release(emit);
                emit(fault, after);
                self.before = after;
            }
        }
        self.after = after;
    }

    fn release(&mut self, emit: &mut impl FnMut(StageResult<Item>, Mark)) {
        let event = self.joiner.release();
        self.emit(event, emit);
    }

    fn emit(&mut self, event: Option<Record>, emit: &mut impl FnMut(StageResult<Item>, Mark)) {
        if let Some(event) = event {
            emit(Ok(Ok(event)), self.after);
            self.before = self.after;
        }
    }
}

impl FollowedLines {
    /// The text begins at `offset`.
    fn decode_by(&mut self, bom: Option<Bom>, offset: u64) {
        let encoding = self.settings.encoding_with(bom);
        self.mark.bom = bom;
        self.transcoder = (encoding != UTF_8).then(|| Transcoder {
            decoder: encoding.new_decoder_without_bom_handling(),
            read: (offset, offset),
            ends: Vec::new(),
        });
    }

    fn split_text(&mut self, block: &[u8], emit: &mut impl FnMut(StageResult<Item>, Mark)) {
        let transcoded = self.transcoder.as_mut().map(|transcoder| transcoder.add(block));
        let text = transcoded.as_deref().unwrap_or(block);
        let Self { transcoder, splitter, lines, mark, .. } = self;
        let mut sink = Emitter { lines, transcoder, mark, emit };
        if !text.is_empty() {
            sink.lines.check_start(text);
            sink.pass_on(splitter.mark());
            splitter.split(text, &mut sink);
        }
        if block.is_empty() {
            splitter.split(block, &mut sink);
        }
        sink.pass_on(splitter.mark());
    }

    fn split_lines(&mut self, block: &[u8], mut emit: impl FnMut(StageResult<Item>, Mark)) {
        let Some(first) = &mut self.first else { return self.split_text(block, &mut emit) };
        let Some((bom, text)) = first.add(block) else { return };
        self.first = None;
        // The writer of a truncated file writes no second BOM. Every line of UTF-16 has a NUL.
        let is_narrow = text.contains(&b'\n') && !text.contains(&0);
        let is_outdated = |bom: &Bom| is_narrow && *bom != Bom::Utf8;
        let inherited = self.mark.bom.filter(|bom| !is_outdated(bom));
        let skipped = bom.map_or(0, |bom| bom.bytes().len());
        self.splitter.pass_over(skipped);
        self.decode_by(bom.or(inherited), self.mark.offset + skipped as u64);
        if !text.is_empty() {
            self.split_text(&text, &mut emit);
        }
        if block.is_empty() {
            self.split_text(block, &mut emit);
        }
    }
}

impl LineReader for FollowedLines {
    type Item = Item;

    fn split(&mut self, block: &[u8], mut emit: impl FnMut(StageResult<Item>, Mark)) {
        let Some(mut events) = self.events.take() else { return self.split_lines(block, emit) };
        self.split_lines(block, |line, after| events.add(line, after, &mut emit));
        if block.is_empty() {
            events.release(&mut emit);
        }
        self.events = Some(events);
    }

    fn mark(&self) -> Mark {
        self.events.as_ref().filter(|_| self.holds_lines()).map_or(self.mark, |it| it.before)
    }

    fn holds_lines(&self) -> bool {
        self.events.as_ref().is_some_and(|events| events.joiner.is_holding())
    }

    fn release(&mut self, mut emit: impl FnMut(StageResult<Item>, Mark)) {
        self.events.iter_mut().for_each(|events| events.release(&mut emit));
    }
}

/// Makes UTF-8, and knows where in the file each line of that ends.
struct Transcoder {
    decoder: Decoder,
    /// An offset in the text, and the same in the file.
    read: (u64, u64),
    /// Such pairs, wherever a line may end.
    ends: Vec<(u64, u64)>,
}

impl Transcoder {
    /// An empty block is the end.
    fn add(&mut self, block: &[u8]) -> Vec<u8> {
        if block.is_empty() {
            return transcode(&mut self.decoder, block);
        }
        // A line that ends in CR is split off only with the next block.
        self.ends.retain(|(in_text, _)| *in_text == self.read.0);
        self.ends.truncate(1);
        // In UTF-16LE a line ends one byte later, which may be in the next block.
        let endings = memchr::memchr2_iter(b'\n', b'\r', block).flat_map(|at| [at + 1, at + 2]);
        let (mut text, mut start) = (Vec::new(), 0);
        for end in [1].into_iter().chain(endings).chain([block.len()]) {
            let end = end.min(block.len());
            if end > start {
                let piece = transcode(&mut self.decoder, &block[start..end]);
                self.read = (self.read.0 + piece.len() as u64, self.read.1 + (end - start) as u64);
                self.ends.push(self.read);
                text.extend(piece);
                start = end;
            }
        }
        text
    }

    fn offset_in_file(&self, in_text: u64) -> u64 {
        let first = self.ends.partition_point(|(end, _)| *end < in_text);
        self.ends.get(first).unwrap_or(&self.read).1
    }
}

/// Emits the result of each line at once, while its mark is at hand.
struct Emitter<'a, E> {
    lines: &'a mut Lines<PlainLines>,
    transcoder: &'a Option<Transcoder>,
    mark: &'a mut Mark,
    emit: &'a mut E,
}

impl<E: FnMut(StageResult<Item>, Mark)> Emitter<'_, E> {
    fn pass_on(&mut self, after: Mark) {
        let offset = match self.transcoder {
            _ if after.lines == self.mark.lines => self.mark.offset,
            Some(transcoder) => transcoder.offset_in_file(after.offset),
            None => after.offset,
        };
        *self.mark = Mark { offset, bom: self.mark.bom, ..after };
        let item = match self.lines.rows.take_one() {
            Some(Ok(record)) => Ok(Ok(record)),
            Some(Err(Run::Rejected(why, line))) => Ok(Err(Fault::BadLine(why, line))),
            Some(Err(Run::Failed(why))) => Err(StageError::fatal(why)),
            Some(Err(Run::Records(_) | Run::Skipped(_))) | None => return,
        };
        (self.emit)(item, *self.mark);
    }
}

impl<E: FnMut(StageResult<Item>, Mark)> LineSink for Emitter<'_, E> {
    fn line(&mut self, line: &[u8], ending: &'static str, after: Mark) {
        self.lines.line(line, ending, after);
        self.pass_on(after);
    }

    fn long_line(&mut self, start: &[u8], why: String, after: Mark) {
        self.lines.long_line(start, why, after);
        self.pass_on(after);
    }
}
