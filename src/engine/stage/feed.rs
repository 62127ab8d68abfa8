//! Items from outside the pipeline.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::Stream;
use tokio::sync::mpsc;

use super::erased::{AnyFeed, FeedHead};
use super::owner::{Adoption, Owner};
use super::{Field, Gate, Part, Supplier};
use crate::engine::channel::Ready;
use crate::engine::error::Items;

/// An iterator or a stream whose items go to a handler. Declared as `#[feed(on_x)] x: Feed<T>`.
///
/// The default feed is unset and counts as ended. A handler may assign a new one, as in
/// `self.x = Feed::stream(connection)`. That fails the stage if the old one is known to have items
/// left, or if it has not ended and the handler is for a message or another field's items. To drop such
/// a feed on purpose, use [`replace`](Self::replace).
///
/// `#[feed(on_x, on_end = f)]` calls `f(&mut self)` when it runs out, but not when a shutdown
/// stops it.
///
/// `#[feed(on_x, inner)]` marks a feed of the stage's own work, such as the results of its calls:
/// its elements are no new items, so they count as none and enter no loop.
///
/// A stream is read at most one item ahead of its handler, an iterator up to one slice ahead.
/// When the stage finishes, is aborted or is restarted, the items read ahead and those left in a
/// [channel](Self::channel) count in its [`dropped`](crate::StageSummary::dropped).
pub struct Feed<T> {
    ready: Ready<T>,
    source: Source<T>,
    /// How many of the user's items an element stands for, if not the usual number.
    items_in: Option<fn(&T) -> usize>,
    adoption: Option<Adoption>,
}

enum Source<T> {
    Iter(Box<dyn Fill<T>>),
    Stream(Pin<Box<dyn Stream<Item = T> + Send>>),
    Channel(Box<dyn Channel<T>>),
    /// It ran out, and `on_end` has yet to be called.
    Exhausted,
    Unset,
}

/// An iterator behind one dynamic call per slice.
trait Fill<T>: Send {
    fn fill(&mut self, items: &mut Vec<T>, most: usize);
    fn one(&mut self) -> Option<T>;
    fn size(&self) -> (usize, Option<usize>);
}

impl<I: Iterator + Send> Fill<I::Item> for I {
    fn fill(&mut self, items: &mut Vec<I::Item>, most: usize) {
        items.extend(self.take(most));
    }

    fn one(&mut self) -> Option<I::Item> {
        self.next()
    }

    fn size(&self) -> (usize, Option<usize>) {
        self.size_hint()
    }
}

/// A stream that can refuse new items and still yield those it has accepted.
trait Channel<T>: Send {
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>>;
    fn try_recv(&mut self) -> Option<T>;
    /// Returns whether more could still have been sent.
    fn close(&mut self) -> bool;
}

impl<T: Send> Channel<T> for mpsc::Receiver<T> {
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        mpsc::Receiver::poll_recv(self, cx)
    }

    fn try_recv(&mut self) -> Option<T> {
        mpsc::Receiver::try_recv(self).ok()
    }

    fn close(&mut self) -> bool {
        let was_open = !self.is_closed();
        mpsc::Receiver::close(self);
        was_open
    }
}

impl<T> Feed<T> {
    fn of(source: Source<T>) -> Self {
        Self { ready: Ready::default(), source, items_in: None, adoption: None }
    }

    /// A feed of an iterator's items. It runs on the stage's task, a slice at a time, so it may
    /// read a regular file but must not wait for anything that can take long.
    pub fn iter(items: impl IntoIterator<Item = T, IntoIter: Send + 'static>) -> Self {
        Self::of(Source::Iter(Box::new(items.into_iter())))
    }

    /// A feed of a stream's items.
    pub fn stream(items: impl Stream<Item = T> + Send + 'static) -> Self {
        Self::of(Source::Stream(Box::pin(items)))
    }

    /// A feed of a tokio channel's items. A shutdown closes the channel and still takes the items
    /// that are in it.
    pub fn channel(items: mpsc::Receiver<T>) -> Self
    where
        T: Send + 'static,
    {
        Self::of(Source::Channel(Box::new(items)))
    }

    /// Takes the next item here, in place of its handler. Returns `None` if it has ended.
    ///
    /// # Cancel safety
    ///
    /// A cancelled call has taken no item.
    pub async fn recv(&mut self) -> Option<T> {
        let next = poll_fn(|cx| self.poll_fill(cx.waker(), 1).map(|()| self.ready.take()));
        tokio::task::coop::cooperative(next).await
    }

    /// Says how many items an element stands for if it is dropped. Without this it is one, and in
    /// an inner feed none.
    pub fn counted_by(mut self, items_in: fn(&T) -> usize) -> Self {
        self.items_in = Some(items_in);
        self
    }

    /// How many items its source has still to give, if that is known.
    pub fn unread(&self) -> Option<usize> {
        let (least, most) = match &self.source {
            Source::Iter(items) => items.size(),
            Source::Stream(items) => items.size_hint(),
            Source::Channel(_) => return None,
            Source::Exhausted | Source::Unset => return Some(0),
        };
        most.filter(|most| *most == least)
    }

    /// Drops what it has read ahead, and what is left in its channel. Returns how many items that was.
    pub fn discard(&mut self) -> u64 {
        self.take_in_hand(false).1
    }

    /// Puts `new` in its place, and returns the old feed, which may then be dropped unfinished.
    pub fn replace(&mut self, mut new: Self) -> Self {
        new.adoption = self.adoption.take();
        std::mem::replace(self, new)
    }

    /// What it has read ahead and what is left in its channel, and how many items that stands for.
    fn take_in_hand(&mut self, is_inner: bool) -> (Vec<T>, u64) {
        let Self { ready, source, items_in, .. } = self;
        let mut channel = if let Source::Channel(channel) = source { Some(channel) } else { None };
        channel.iter_mut().for_each(|channel| _ = channel.close());
        let left = std::iter::from_fn(|| ready.take().or_else(|| channel.as_mut()?.try_recv()));
        let left: Vec<_> = left.collect();
        let count = |one| items_in.map_or(usize::from(!is_inner), |count| count(one)) as u64;
        let count = left.iter().map(count).sum();
        (left, count)
    }

    /// An iterator of nothing but turns, as in `Feed::iter([()])`, has no items to lose.
    #[inline(always)]
    fn carries_nothing(&self) -> bool {
        size_of::<T>() == 0 && !matches!(self.source, Source::Stream(_) | Source::Channel(_))
    }

    /// Gives it an empty vector to read ahead into, once its last chunk has been taken whole.
    pub(in crate::engine) fn reuse(&mut self, memory: Vec<T>) {
        debug_assert!(self.ready.is_empty() && memory.is_empty());
        self.ready.chunk = memory.into_iter();
    }

    /// Ready when there are items, or when there will be none.
    fn poll_fill(&mut self, waker: &Waker, wanted: usize) -> Poll<()> {
        if !self.ready.is_empty() {
            return Poll::Ready(());
        }
        match &mut self.source {
            Source::Iter(items) if wanted > 1 => {
                let mut chunk = self.ready.take_memory();
                items.fill(&mut chunk, wanted);
                self.ready.chunk = chunk.into_iter();
            }
            Source::Iter(items) => self.ready.one = items.one(),
            Source::Stream(items) => {
                let polled = items.as_mut().poll_next(&mut Context::from_waker(waker));
                self.ready.one = std::task::ready!(polled);
            }
            Source::Channel(items) => {
                self.ready.one =
                    std::task::ready!(items.poll_recv(&mut Context::from_waker(waker)));
            }
            Source::Exhausted | Source::Unset => return Poll::Ready(()),
        }
        let asked = if matches!(self.source, Source::Iter(_)) { wanted.max(1) } else { 1 };
        if self.ready.len() < asked {
            self.source = Source::Exhausted;
        }
        Poll::Ready(())
    }
}

impl<T> Drop for Feed<T> {
    fn drop(&mut self) {
        let Some(adoption) = self.adoption.take().filter(|_| !self.carries_nothing()) else {
            return;
        };
        let (least, most) = match &mut self.source {
            _ if !self.ready.is_empty() => (1, None),
            Source::Iter(items) => items.size(),
            Source::Stream(items) => items.size_hint(),
            Source::Channel(items) => {
                let was_open = items.close();
                (items.try_recv().iter().len(), (!was_open).then_some(0))
            }
            Source::Exhausted | Source::Unset => return,
        };
        if least > 0 || most != Some(0) {
            adoption.report_overwritten(least > 0);
        }
    }
}

/// A slice ends when a feed is assigned, so that the stage has seen it before the next could be.
impl<T> Gate for Feed<T> {
    #[inline(always)]
    fn is_open(&self, _: bool) -> bool {
        self.adoption.is_some() || self.carries_nothing()
    }
}

impl<T> Default for Feed<T> {
    fn default() -> Self {
        Self::of(Source::Unset)
    }
}

impl<T> fmt::Debug for Feed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}

impl<T: Send + 'static> AnyFeed for Feed<T> {
    fn head(&mut self, waker: &Waker, wanted: usize) -> FeedHead {
        if self.poll_fill(waker, wanted).is_pending() {
            FeedHead::Empty
        } else if !self.ready.is_empty() {
            FeedHead::Items(self.ready.len())
        } else if let Source::Exhausted = std::mem::replace(&mut self.source, Source::Unset) {
            FeedHead::JustEnded
        } else {
            FeedHead::Unset
        }
    }

    fn has_end(&self) -> bool {
        match &self.source {
            Source::Iter(items) => items.size().0 < usize::MAX,
            // A stream that is pending for ever promises no item.
            Source::Stream(items) => matches!(items.size_hint().1, Some(1..usize::MAX)),
            Source::Channel(_) | Source::Exhausted | Source::Unset => false,
        }
    }

    fn stop(&mut self) -> bool {
        let had_more = match &mut self.source {
            Source::Iter(items) => items.size().1 != Some(0),
            Source::Stream(_) => true,
            Source::Channel(items) => return items.close(),
            Source::Exhausted | Source::Unset => return false,
        };
        self.source = Source::Unset;
        had_more
    }

    fn abandon(&mut self, is_inner: bool, keep: &mut dyn FnMut(Items)) -> u64 {
        let (items, count) = self.take_in_hand(is_inner);
        if count > 0 {
            keep(Box::new(items));
        }
        count
    }

    fn adopt(&mut self, owner: &Arc<Owner>, field: usize) {
        Adoption::renew(&mut self.adoption, owner, field);
    }
}

impl<T: Send + 'static> Field for Feed<T> {
    #[inline]
    fn part(&mut self, _: usize) -> Part<'_> {
        Part::Feed(self)
    }
}

impl<T> Supplier for Feed<T> {
    type Item = T;

    #[inline]
    fn refill(&mut self, _: usize, wanted: usize) -> bool {
        // A stream that is pending ends the slice, and the runtime polls it again with a real waker.
        self.poll_fill(Waker::noop(), wanted).is_ready() && !self.ready.is_empty()
    }

    #[inline(always)]
    fn ready(&mut self, _: usize) -> Option<&mut Ready<T>> {
        Some(&mut self.ready)
    }

    #[inline(always)]
    fn settle(&mut self, _: usize) {}
}
