//! The stage that turns one byte stream into another.
//!
//! One handler call does one bounded step, so neither a huge chunk nor one that expands hugely
//! escapes backpressure or keeps the thread.

use crate::Hold;
use crate::prelude::*;
use crate::stages::checkpoints;

/// Chunks are large, so few of them wait in the pipe.
const CHUNKS_IN_PIPE: usize = 8;

pub(super) trait Coder: Send + 'static {
    /// Works on `unread`, and returns the bytes made, if any. `None` asks for more input, or, once
    /// the input has ended, says that the stream is complete.
    fn step(&mut self, unread: &mut Unread) -> Result<Option<Vec<u8>>, String>;

    /// Returns what it has kept back in the hope of more input.
    fn flush(&mut self) -> Result<Vec<u8>, String> {
        Ok(Vec::new())
    }

    /// Whether it has taken bytes that its output does not reflect yet.
    fn holds_bytes(&self) -> bool;
}

/// What is left of the last chunk.
#[derive(Default)]
pub(super) struct Unread {
    chunk: Vec<u8>,
    read: usize,
    /// No chunk follows.
    pub ended: bool,
}

impl Unread {
    pub fn rest(&self) -> &[u8] {
        &self.chunk[self.read..]
    }

    pub fn take(&mut self, most: usize) -> &[u8] {
        let start = self.read;
        self.read += most.min(self.rest().len());
        &self.chunk[start..self.read]
    }
}

#[derive(Stage)]
#[stage(before_signal = flush, on_finish = finish, on_close = close)]
struct Recode<C: Coder> {
    #[input(on_chunk)]
    input: Input<Vec<u8>>,
    /// Asks for the next step once there is room. The input is paused meanwhile.
    #[feed(on_turn, inner)]
    turn: Feed<()>,
    #[output]
    out: Output<Vec<u8>>,
    #[context]
    cx: StageContext,
    hold: Option<Hold>,
    unread: Unread,
    coder: C,
}

impl<C: Coder> Recode<C> {
    fn on_chunk(&mut self, chunk: Vec<u8>) -> StageResult {
        self.unread = Unread { chunk, read: 0, ended: false };
        self.on_turn(())
    }

    fn on_turn(&mut self, (): ()) -> StageResult {
        let more = self.step()?;
        if more {
            self.turn = Feed::iter([()]);
            self.input.pause();
        } else {
            self.input.resume();
        }
        // Watermarks that wait came before this chunk, so they may go once the coder is empty.
        self.hold.take_if(|_| !self.coder.holds_bytes());
        if more || self.coder.holds_bytes() {
            self.hold.get_or_insert_with(|| self.cx.hold());
        }
        Ok(())
    }

    /// Returns whether to go on. An error is fatal: a stream with a gap is not worth passing on.
    fn step(&mut self) -> StageResult<bool> {
        let made = self.coder.step(&mut self.unread).map_err(StageError::fatal)?;
        Ok(made.map(|bytes| self.emit(bytes)).is_some())
    }

    fn emit(&mut self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.out.emit(bytes);
        }
    }

    fn flush(&mut self) -> StageResult {
        let bytes = self.coder.flush().map_err(StageError::fatal)?;
        self.emit(bytes);
        self.hold.take_if(|_| !self.coder.holds_bytes());
        Ok(())
    }

    /// What is left of its chunks counts as one.
    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.hold.is_some().into());
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        self.unread.ended = true;
        // A reader that has left early is not a truncated stream.
        while !self.out.is_closed() && self.step()? {}
        self.hold = None;
        Ok(())
    }
}

impl Flow<Vec<u8>> {
    pub(super) fn recode(self, kind: &str, coder: impl Coder) -> Self {
        let (input, turn, out, cx, hold, unread) = Default::default();
        let stage = Recode { input, turn, out, cx, hold, unread, coder };
        let why = "its chunks are one stream of bytes, which a later run cannot take up halfway";
        checkpoints::refuse(self.then(kind, stage).capacity(CHUNKS_IN_PIPE), why)
    }
}
