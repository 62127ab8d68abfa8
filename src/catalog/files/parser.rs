//! From the blocks of a reader's files to what its stage sends.
//!
//! Each file has one decoder, which gets all of it in order. That reads the first lines. The rest is cut
//! into jobs for any thread, and the decoder then reads only the lines that those have left.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::time::Instant;

use super::pieces::{Piece, Pieces};
use super::pool::Pool;
use crate::StageContext;
use crate::config::KnownFields;
use crate::config::blocks::{Chain, Job, Part, Segment};
use crate::data::formats::{Decoder, Format, RowReader, Run};
use crate::stages::files::blocks::{self, Blocks, Next};
use crate::sync::Mutex;

/// The decoder reads so many bytes at a time, on the stage's task.
const DECODED_AT_ONCE: usize = 64 << 10;

/// Each has the index of its file.
pub(super) enum Event {
    Begin(usize),
    Run(usize, Run),
    Segment(usize, Box<Segment>),
    End(usize),
}

struct File<F: Format> {
    output: Output<F>,
    /// Once the first lines have been read, with how many lines have been given out.
    rows: Option<(Arc<dyn RowReader>, u64)>,
}

/// What turns the parts of one file into events.
struct Output<F: Format> {
    at: usize,
    decoder: Arc<Mutex<Decoder<F>>>,
    fields: KnownFields,
    longest: usize,
}

/// What is still to be done for some events.
enum Todo<F: Format> {
    Nothing(Vec<Event>),
    Job(Output<F>, Job),
    Decode(Output<F>, Part),
}

pub(super) struct Parser<F: Format> {
    format: F,
    max_bytes: usize,
    fields: KnownFields,
    pub chain: Chain,
    /// The most records in a run. A checkpoint waits behind all that has been sent.
    pub longest: usize,
    files: BTreeMap<usize, File<F>>,
    /// What is left of the last block, and the index of its file.
    uncut: Option<(usize, Arc<Vec<u8>>, Range<usize>)>,
}

impl<F: Format> Parser<F> {
    pub fn new(format: F, max_bytes: usize, fields: KnownFields) -> Self {
        let (chain, files, uncut) = Default::default();
        Self { format, max_bytes, fields, chain, longest: usize::MAX, files, uncut }
    }

    /// [`cut`](Self::cut) must be called until it is done, before the next piece.
    fn take(&mut self, piece: Piece) -> Option<Todo<F>> {
        let (at, block) = match piece {
            Piece::Begin(at, name) => {
                let decoder = Decoder::new(self.format.clone(), &name, self.max_bytes);
                let (decoder, fields) = (Arc::new(Mutex::new(decoder)), self.fields.clone());
                let output = Output { at, decoder, fields, longest: self.longest };
                self.files.insert(at, File { output, rows: None });
                return Some(Todo::Nothing(vec![Event::Begin(at)]));
            }
            Piece::Pause(at) => return self.files.remove(&at).and(None),
            Piece::Failed(why) => {
                return Some(Todo::Nothing(vec![Event::Run(0, Run::Failed(why))]));
            }
            Piece::Block(at, block) if block.is_empty() => {
                let end = Part::Unread(Arc::default(), 0..0);
                return Some(Todo::Decode(self.files.remove(&at)?.output, end));
            }
            Piece::Block(at, block) => (at, block),
        };
        let File { output, rows } = self.files.get_mut(&at)?;
        let (mut events, mut start) = (Vec::new(), 0);
        if rows.is_none() {
            let mut decoder = output.decoder.lock();
            let (runs, settled) = decoder.decode_start(&block);
            events = output.events(&decoder, runs);
            start = settled.as_ref().map_or(block.len(), |(length, _)| *length);
            *rows = settled.map(|(_, reader)| (reader.into(), decoder.lines()));
        }
        let range = start..block.len();
        self.uncut = Some((at, Arc::new(block), range));
        Some(events).filter(|events| !events.is_empty()).map(Todo::Nothing)
    }

    /// The next stretch of the last block.
    fn cut(&mut self, may_be_a_job: bool) -> Option<Todo<F>> {
        let (at, block, range) = self.uncut.as_mut().filter(|(.., range)| !range.is_empty())?;
        let File { output, rows: Some((reader, lines)) } = self.files.get_mut(at)? else {
            return None;
        };
        let bytes = &block[range.clone()];
        let mut whole =
            range.start..range.start + memchr::memrchr(b'\n', bytes).map_or(0, |it| it + 1);
        // A block's first line may have begun in the one before.
        let length = if range.start == 0 && !whole.is_empty() {
            memchr::memchr(b'\n', bytes)? + 1
        } else if let Some(job) = Some(&mut whole)
            .filter(|whole| may_be_a_job && whole.start < whole.end)
            .and_then(|whole| Job::cut(&self.chain, reader, (block, whole), lines, self.max_bytes))
        {
            range.start = whole.start;
            return Some(Todo::Job(output.clone(), job));
        } else {
            bytes.len()
        };
        *lines += memchr::memchr_iter(b'\n', &bytes[..length]).count() as u64;
        let unread = range.start..range.start + length;
        range.start = unread.end;
        Some(Todo::Decode(output.clone(), Part::Unread(Arc::clone(block), unread)))
    }

    /// The events of regular files, whose jobs run side by side on the blocking pool.
    pub fn stream(self, cx: &StageContext, pieces: Pieces) -> impl Stream<Item = Event> + use<F> {
        let mut pool = Pool::new(cx.handle());
        let ahead = 3 * pool.threads + 1;
        // Small things that need no thread go with the next job, so that enough jobs are under way.
        let start = (self, Box::pin(blocks::items(cx, pieces).fuse()));
        let batches = stream::unfold(start, async |(mut parser, mut pieces)| {
            let mut batch = Vec::<Todo<F>>::new();
            while batch.last().is_none_or(Todo::is_small) && batch.len() < 8 {
                match parser.cut(true) {
                    Some(todo) => batch.push(todo),
                    None => match pieces.next().await {
                        Some(piece) => batch.extend(parser.take(piece)),
                        None => break,
                    },
                }
            }
            (!batch.is_empty()).then_some((batch, (parser, pieces)))
        });
        let begun = batches.map(move |mut batch| {
            let job = match batch.pop_if(|last| matches!(last, Todo::Job(..))) {
                Some(Todo::Job(output, job)) => Some((output, pool.run(job))),
                _ => None,
            };
            async move {
                if let Some((output, parts)) = job {
                    batch
                        .extend(parts.await.into_iter().map(|it| Todo::Decode(output.clone(), it)));
                }
                batch
            }
        });
        begun
            .buffered(ahead)
            .flat_map(|batch| stream::iter(batch.into_iter().flat_map(Todo::finish)))
    }
}

impl<F: Format> Clone for Output<F> {
    fn clone(&self) -> Self {
        Self { decoder: Arc::clone(&self.decoder), fields: self.fields.clone(), ..*self }
    }
}

impl<F: Format> Output<F> {
    fn events(&self, decoder: &Decoder<F>, runs: Vec<Run>) -> Vec<Event> {
        let mut events = Vec::new();
        for run in runs {
            match run {
                Run::Records(records) if records.len() > self.longest => {
                    let mut records = records.into_iter();
                    while records.len() > 0 {
                        let run = Run::Records(records.by_ref().take(self.longest).collect());
                        events.push(Event::Run(self.at, run));
                    }
                }
                run => events.push(Event::Run(self.at, run)),
            }
        }
        decoder.format().names().inspect(|names| self.fields.found(names));
        events
    }

    /// No bytes are the end.
    fn decode(&self, bytes: &[u8]) -> Vec<Event> {
        let mut decoder = self.decoder.lock();
        let runs = decoder.decode(bytes);
        let mut events = self.events(&decoder, runs);
        events.extend(bytes.is_empty().then_some(Event::End(self.at)));
        events
    }
}

impl<F: Format> Todo<F> {
    fn is_small(&self) -> bool {
        match self {
            Self::Nothing(events) => events.len() <= 4,
            Self::Decode(_, Part::Unread(_, range)) => range.len() <= 4096,
            Self::Decode(..) | Self::Job(..) => false,
        }
    }

    /// It does the work bit by bit, as the events are taken.
    fn finish(self) -> impl Iterator<Item = Event> {
        let (events, output, parts) = match self {
            Self::Nothing(events) => (events, None, Vec::new()),
            Self::Job(output, job) => (Vec::new(), Some(output), job.run(None)),
            Self::Decode(output, part) => (Vec::new(), Some(output), vec![part]),
        };
        let mut parts = VecDeque::from(parts);
        let decoded = std::iter::from_fn(move || {
            let output = output.as_ref()?;
            Some(match parts.pop_front()? {
                Part::Unread(block, range) => {
                    let end = range.end.min(range.start + DECODED_AT_ONCE);
                    if end < range.end {
                        parts.push_front(Part::Unread(Arc::clone(&block), end..range.end));
                    }
                    output.decode(&block[range.start..end])
                }
                Part::Read(segment) => {
                    let (text, count, sums) = segment.text();
                    let passes = output.decoder.lock().pass_over(text, count, sums);
                    if passes {
                        vec![Event::Segment(output.at, segment)]
                    } else {
                        output.decode(text)
                    }
                }
            })
        });
        events.into_iter().chain(decoded.flatten())
    }
}

/// For what may stay silent, and has a thread of its own.
impl<F: Format> Blocks for (Pieces, Parser<F>) {
    type Item = Event;

    fn read(&mut self, events: &mut Vec<Event>) -> Next {
        let ((source, parser), mut pieces) = (self, Vec::new());
        let next = source.read(&mut pieces);
        for piece in pieces {
            // A stop cannot drain what is still on this thread. So a slow stream's lines go on at once, and
            // a block has only a moment.
            let is_full =
                matches!(&piece, Piece::Block(_, block) if block.len() >= DECODED_AT_ONCE / 4);
            let until = Instant::now() + Duration::from_millis(5);
            let first = parser.take(piece);
            let rest = std::iter::from_fn(|| parser.cut(is_full && Instant::now() < until));
            events.extend(first.into_iter().chain(rest).flat_map(Todo::finish));
        }
        next
    }
}
