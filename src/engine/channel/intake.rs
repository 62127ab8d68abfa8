//! The reading end of an input queue: it has one pipe on lease at a time, and follows edits.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::{Head, InputQueue, Origin, Pipe, PipeRef, Reader};

/// What a reader outside the pipeline tells the run's checkpoints.
pub enum ReadEvent {
    Checkpoint(u64),
    EndOfPipe,
    Closing { unread: bool },
}

pub type ReadObserver = Box<dyn Fn(ReadEvent) + Send>;

pub struct Intake<T> {
    pub observer: Option<ReadObserver>,
    pub reader: Option<Reader<T>>,
    queue: Arc<InputQueue>,
    /// Kept as a pointer, so that reading needs no bounds on `T`.
    downcast: fn(&PipeRef) -> Option<Arc<Pipe<T>>>,
}

impl<T: Send + 'static> Intake<T> {
    pub fn new(queue: Arc<InputQueue>) -> Self {
        Self { observer: None, reader: None, queue, downcast: Pipe::downcast }
    }
}

impl<T> Intake<T> {
    /// As [`Reader::head`], but the end comes only after the last pipe's.
    #[inline]
    pub fn head(&mut self, waker: Option<&Waker>) -> Head {
        loop {
            self.follow();
            let Some(reader) = &mut self.reader else { return self.next_pipe(waker) };
            match reader.head(waker) {
                Head::End => self.release(true),
                // The edit's wake-up may have come before the pipe was armed.
                Head::Empty if self.queue.has_changed() => {}
                Head::Signal(mark)
                    if mark.origin == Origin::Checkpoint && self.observer.is_some() =>
                {
                    self.tell(ReadEvent::Checkpoint(mark.number));
                }
                head => return head,
            }
        }
    }

    /// Lets go of a pipe that an edit has given to another input.
    #[inline]
    pub fn follow(&mut self) {
        if self.queue.has_changed() && self.queue.has_lost_its_pipe() {
            self.release(false);
        }
    }

    #[cold]
    fn next_pipe(&mut self, waker: Option<&Waker>) -> Head {
        let Poll::Ready(pipe) = self.queue.poll_lease(waker) else { return Head::Empty };
        let Some(pipe) = pipe else { return Head::End };
        self.reader = (self.downcast)(&pipe).map(Reader::new);
        if self.reader.is_some() { Head::Switched(pipe) } else { Head::End }
    }

    #[cold]
    fn release(&mut self, used_up: bool) {
        if self.reader.take().is_some() {
            self.queue.end_lease(used_up);
            self.tell(ReadEvent::EndOfPipe);
        }
    }

    fn tell(&self, event: ReadEvent) {
        if let Some(observer) = &self.observer {
            observer(event);
        }
    }

    /// Takes one item, passing over signals. `Ready(None)` is the end.
    pub fn poll_item(&mut self, waker: Option<&Waker>) -> Poll<Option<T>> {
        let mut arm_with = None;
        loop {
            match self.head(arm_with) {
                Head::Items => {
                    if let Some(item) = self.reader.as_mut().and_then(Reader::take_one) {
                        return Poll::Ready(Some(item));
                    }
                }
                Head::Signal(_) | Head::Watermark(_) | Head::Switched(_) => {}
                Head::End => return Poll::Ready(None),
                Head::Empty if arm_with.is_none() && waker.is_some() => arm_with = waker,
                Head::Empty => return Poll::Pending,
            }
        }
    }

    /// Discards what is on its way here, but not what an edit has sent elsewhere.
    pub fn close(&mut self) {
        if self.observer.is_some() {
            // Closed, the pipes take no more. They still hold up checkpoints until the input queue is.
            let pipes = self.queue.pipes();
            pipes.iter().for_each(|pipe| pipe.close());
            let unread = pipes.iter().any(|pipe| pipe.credit().depth() > 0);
            self.tell(ReadEvent::Closing { unread });
        }
        self.queue.close();
        self.tell(ReadEvent::EndOfPipe);
        self.release(false);
    }
}

impl<T> Drop for Intake<T> {
    fn drop(&mut self) {
        self.release(false);
    }
}
