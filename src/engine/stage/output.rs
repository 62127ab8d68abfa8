//! The output port.
//!
//! During a slice of a plain handler it *buffers*, and the runtime sends the buffer as one chunk.
//! At all other times `buffer` has no capacity, so `emit` needs one comparison to tell the two.
//! During a slice of several items for an async handler it *stages* them on the thread, and the runtime
//! sends them when the handler waits.
//! Under a byte budget it weighs each item as it is buffered, and ends the slice when no more fit.

use std::fmt;
use std::future::poll_fn;
use std::mem::needs_drop;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::SystemTime;

use super::erased::AnyOutput;
use super::{Field, Gate, Part, StageCell};
use crate::engine::channel::{Envelope, Packed, Pipe, PipeRef, Writer};
use crate::engine::error::Closed;

/// The most that one slice buffers, however large the pipe.
const LONGEST_CHUNK: usize = 1 << 16;

/// A port that sends items on. Declared as `#[output] x: Output<T>`.
///
/// `#[output(optional)]` lets it stay unconnected. No item handler starts while an open output is
/// full. What is sent to a closed or unconnected output is discarded and counted.
pub struct Output<T> {
    buffer: Vec<T>,
    /// Room in the pipe when last asked, less what has been written since.
    room: usize,
    buffering: bool,

    /// It is buffering for a pipe that has a byte budget.
    weighing: bool,
    /// The buffer between slices.
    spare: Vec<T>,
    last_chunk: usize,
    /// Wraps to 0 when `send` should spend tokio's budget.
    sends: u8,
    link: Option<Link<T>>,
    /// In place of a pipe, for the stage of a key.
    pub(in crate::engine) merge: Option<Arc<dyn Merge<T>>>,
}

/// Where the outputs of many keys' stages meet.
pub(crate) trait Merge<T>: Send + Sync {
    fn write(&self, item: T);
    /// If there is none, `waker` is woken when there is.
    fn room(self: Arc<Self>, waker: Option<&Waker>) -> usize;
}

struct Link<T> {
    writer: Writer<T>,
    stage: Arc<StageCell>,
}

impl<T> Output<T> {
    /// Sends an item without waiting, even past the pipe's capacity.
    ///
    /// From an item handler the items may leave as a chunk when the slice ends, or when the handler
    /// waits; from any other handler, at once. The next item handler waits for room, so the pipe overshoots by no more
    /// than one call emits.
    #[inline(always)]
    pub fn emit(&mut self, item: T) {
        // A vector of zero-sized items always has capacity.
        if self.buffer.len() < self.buffer.capacity() && (size_of::<T>() > 0 || self.buffering) {
            self.buffer.push(item);
        } else {
            self.write(item);
        }
        // Loops over items that own no memory are compiled without this, so they still vectorise.
        if needs_drop::<T>() && self.weighing {
            self.weigh();
        }
    }

    /// Waits for room, then sends an item.
    ///
    /// # Errors
    ///
    /// Fails only when all of the stage's outputs are closed. Pass that on with `?`: it finishes
    /// the stage and is no error.
    ///
    /// # Cancel safety
    ///
    /// A cancelled call drops the item unsent. To keep it, wait with [`ready`](Self::ready) and
    /// then [`emit`](Self::emit).
    pub async fn send(&mut self, item: T) -> Result<(), Closed> {
        self.sends = self.sends.wrapping_add(1);
        if self.room == 0 || self.sends == 0 {
            self.ready().await;
        }
        let item = match &mut self.link {
            Some(Link { writer, .. }) if !self.buffering && !writer.credit().is_closed() => {
                let Err(item) = writer.stage(item) else {
                    self.room -= 1;
                    return Ok(());
                };
                item
            }
            _ => item,
        };
        if self.write(item) || !self.must_stop() { Ok(()) } else { Err(Closed) }
    }

    /// Waits until there is room for an item, or the output is closed.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing, so it can be cancelled freely.
    pub async fn ready(&mut self) {
        self.send_staged();
        let Self { link, merge, .. } = self;
        let (link, merge) = (&mut *link, &*merge);
        let room = poll_fn(move |cx| match link {
            Some(link) => link.writer.poll_room(cx.waker()),
            None => match room_without_pipe(merge, Some(cx.waker())) {
                0 => Poll::Pending,
                room => Poll::Ready(room),
            },
        });
        self.room = tokio::task::coop::cooperative(room).await;
    }

    /// Waits until the output is closed.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing, so it can be cancelled freely.
    pub async fn closed(&mut self) {
        if self.merge.is_some() {
            return std::future::pending().await;
        }
        let Some(link) = &mut self.link else { return };
        poll_fn(move |cx| {
            link.writer.credit().writer.arm(cx.waker());
            if link.writer.credit().is_closed() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Whether one more item can be emitted within the pipe's capacity.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.buffer.len() < self.room || (!self.buffering && self.pipe_room() > 0)
    }

    /// Whether nothing reads this output any more.
    pub fn is_closed(&self) -> bool {
        self.link.as_ref().map_or(self.merge.is_none(), |link| link.writer.credit().is_closed())
    }

    /// How many items its pipe holds, if it has one.
    pub fn capacity(&self) -> Option<usize> {
        self.link.as_ref().map(|link| link.writer.credit().capacity())
    }

    /// How many items wait in the pipe, or are about to.
    pub fn backlog(&self) -> usize {
        self.send_staged();
        self.buffer.len() + self.link.as_ref().map_or(0, |link| link.writer.credit().depth())
    }

    /// Like [`emit`](Self::emit), for what is no marker in a pipe
    /// [that carries some](crate::Flow::with_markers).
    #[inline]
    pub fn emit_tallied(&mut self, item: T) {
        self.emit_tallied_as(1, item);
    }

    /// The same, for an item that stands for several.
    #[inline]
    pub fn emit_tallied_as(&mut self, items: usize, item: T) {
        if let Some(tally) = self.link.as_ref().and_then(|link| link.writer.credit().tally()) {
            tally.offer(items as u64);
        }
        self.emit(item);
    }

    /// How many items may be emitted as a chunk, with no look at each.
    pub(super) fn slice_room(&self) -> usize {
        if self.weighing { 0 } else { self.room }
    }

    /// Like [`emit`](Self::emit) for each.
    pub fn emit_all(&mut self, mut items: Vec<T>) {
        if self.buffering {
            if self.buffer.is_empty() && items.capacity() >= self.buffer.capacity() {
                std::mem::swap(&mut self.buffer, &mut items);
            }
            self.buffer.append(&mut items);
            return self.weigh();
        }
        match &mut self.link {
            Some(Link { writer, .. }) if !writer.credit().is_staging() => {
                let count = items.len();
                writer.chunk(items);
                self.spend_room(count);
            }
            _ => items.into_iter().for_each(|item| self.emit(item)),
        }
    }

    /// Like [`emit_all`](Self::emit_all), for items that are made only if someone needs them.
    pub fn emit_packed(&mut self, packed: Box<dyn Packed<T>>) {
        let Some(Link { writer, .. }) =
            self.link.as_mut().filter(|link| !link.writer.credit().is_staging())
        else {
            return self.emit_all(packed.unpack());
        };
        let count = self.buffer.len() + packed.count();
        if !self.buffer.is_empty() {
            writer.chunk(self.buffer.drain(..).collect());
        }
        writer.packed(packed);
        self.spend_room(count);
    }

    /// What a plain handler's slice has emitted so far.
    pub fn buffered(&mut self) -> &mut [T] {
        &mut self.buffer
    }

    /// Sends a chunk past the buffer, which must be empty.
    pub(super) fn emit_chunk(&mut self, items: Vec<T>) {
        self.room = self.room.saturating_sub(items.len());
        if let Some(link) = &mut self.link {
            link.writer.chunk(items);
        } else if let Some(merge) = &self.merge {
            items.into_iter().for_each(|item| merge.write(item));
        }
    }

    /// The memory of a chunk that the consumer has used up, if there is one.
    pub(in crate::engine) fn spare_memory(&self) -> Vec<T> {
        self.link.as_ref().map(|link| link.writer.spare()).unwrap_or_default()
    }

    #[inline]
    fn send_staged(&self) {
        self.link.iter().for_each(|link| link.writer.send_staged());
    }

    fn pipe_room(&self) -> usize {
        self.send_staged();
        match &self.link {
            Some(link) => link.writer.credit().room(),
            None => room_without_pipe(&self.merge, None),
        }
    }

    /// Returns false if the item was discarded.
    #[inline(never)]
    fn write(&mut self, item: T) -> bool {
        if self.buffering {
            self.buffer.push(item);
            return true;
        }
        let is_sent = match &mut self.link {
            Some(Link { writer, .. }) => match writer.stage(item) {
                Ok(()) => !writer.credit().is_closed(),
                // A handler has lent its output to another thread, whose items must not overtake.
                Err(item) if writer.credit().is_staging() => {
                    self.buffering = true;
                    self.buffer.push(item);
                    return true;
                }
                Err(item) => writer.item(item),
            },
            None => self.merge.as_ref().map(|merge| merge.write(item)).is_some(),
        };
        self.spend_room(1);
        is_sent
    }

    #[inline]
    fn weigh(&mut self) {
        if self.link.as_mut().is_some_and(|link| !link.writer.weigh_ahead(&self.buffer)) {
            self.room = 0;
        }
    }

    /// For after `items` have been written.
    #[inline]
    fn spend_room(&mut self, items: usize) {
        let is_over =
            |link: &Link<T>| link.writer.weighs() && link.writer.credit().is_over_budget();
        let is_full = self.link.as_ref().is_some_and(is_over);
        self.room = if is_full { 0 } else { self.room.saturating_sub(items) };
    }

    #[cold]
    fn must_stop(&self) -> bool {
        self.link.as_ref().is_none_or(|link| {
            link.writer.credit().has_overflowed() || link.stage.outputs_are_closed()
        })
    }
}

#[cold]
fn room_without_pipe<T>(merge: &Option<Arc<dyn Merge<T>>>, waker: Option<&Waker>) -> usize {
    merge.clone().map_or(LONGEST_CHUNK, |merge| merge.room(waker))
}

impl<T> Default for Output<T> {
    fn default() -> Self {
        Self {
            buffer: Vec::new(),
            room: 0,
            buffering: false,

            weighing: false,
            spare: Vec::new(),
            last_chunk: 0,
            sends: 0,
            link: None,
            merge: None,
        }
    }
}

impl<T> fmt::Debug for Output<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("closed", &self.is_closed()).finish_non_exhaustive()
    }
}

impl<T: Send + 'static> AnyOutput for Output<T> {
    fn attach(&mut self, pipe: &PipeRef, stage: &Arc<StageCell>) {
        let link = |pipe| Link { writer: Writer::new(pipe), stage: Arc::clone(stage) };
        (self.link, self.room) = (Pipe::downcast(pipe).map(link), 0);
    }

    fn open(&mut self, is_plain: bool, expected: usize) {
        self.room = self.pipe_room().min(LONGEST_CHUNK);
        if !is_plain {
            let link = self.link.iter_mut().filter(|_| expected > 1);
            link.for_each(|link| link.writer.begin_staging(expected.min(self.room)));
        } else {
            self.buffering = true;
            self.weighing = self.link.as_ref().is_some_and(|link| link.writer.weighs());
            if self.weighing && !needs_drop::<T>() {
                self.room = self.room.min(1);
            }
            self.buffer = std::mem::take(&mut self.spare);
            self.buffer.reserve(expected.max(2 * self.last_chunk).min(self.room).max(1));
        }
    }

    fn flush(&mut self) {
        if !std::mem::take(&mut self.buffering) {
            return;
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        (self.last_chunk, self.weighing) = (buffer.len(), false);
        let Some(Link { writer, .. }) = &mut self.link else { return self.emit_chunk(buffer) };
        if buffer.len() > 1 && buffer.len() >= buffer.capacity() / 4 {
            self.spare = writer.spare();
            writer.chunk(buffer);
            return self.spend_room(self.last_chunk);
        }
        // A few items do not take a large allocation with them.
        if buffer.len() > 1 {
            let mut few = Vec::with_capacity(buffer.len());
            few.append(&mut buffer);
            writer.chunk(few);
        } else if let Some(item) = buffer.pop() {
            writer.item(item);
        }
        self.spare = buffer;
        self.spend_room(self.last_chunk);
    }

    fn buffer(&mut self) -> &mut dyn std::any::Any {
        &mut self.buffer
    }

    fn signal(&mut self, envelope: &Arc<Envelope>) {
        if let Some(link) = &mut self.link {
            link.writer.signal(envelope);
        }
    }

    fn watermark(&mut self, time: SystemTime) {
        if let Some(link) = &mut self.link {
            link.writer.watermark(time);
        }
    }
}

impl<T: Send + 'static> Field for Output<T> {
    #[inline]
    fn part(&mut self, _: usize) -> Part<'_> {
        Part::Output(self)
    }
}

impl<T> Gate for Output<T> {
    #[inline(always)]
    fn is_open(&self, plain: bool) -> bool {
        // Stopping at the buffer's capacity lets the compiler drop the slow path of `emit`.
        self.buffer.len() < self.room && (!plain || self.buffer.len() < self.buffer.capacity())
    }
}
