//! The calls that have started, and which of them is the next to report.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::Hold;
use crate::stage::Task;

/// Stays with an item from its arrival until its result is sent.
pub(super) struct Ticket {
    pub _hold: Hold,
    /// The hash of its key, if calls are ordered by key.
    pub key: Option<u64>,
}

pub(super) struct Call<U> {
    task: Task<U>,
    ticket: Option<Ticket>,
}

impl<U> Future for Call<U> {
    type Output = (U, Ticket);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(Pin::new(&mut self.task).poll(cx));
        self.ticket.take().map_or(Poll::Pending, |ticket| Poll::Ready((result, ticket)))
    }
}

pub(super) enum InFlight<U> {
    OldestFirst(VecDeque<Call<U>>),
    FastestFirst(FuturesUnordered<Call<U>>),
}

impl<U> InFlight<U> {
    pub fn push(&mut self, task: Task<U>, ticket: Ticket) {
        let call = Call { task, ticket: Some(ticket) };
        match self {
            Self::OldestFirst(calls) => calls.push_back(call),
            Self::FastestFirst(calls) => calls.push(call),
        }
    }

    /// With no calls it is pending and keeps no waker: a feed is polled again after every handler.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<(U, Ticket)>> {
        match self {
            Self::OldestFirst(calls) => {
                let Some(oldest) = calls.front_mut() else { return Poll::Pending };
                let result = ready!(Pin::new(oldest).poll(cx));
                calls.pop_front();
                Poll::Ready(Some(result))
            }
            Self::FastestFirst(calls) if calls.is_empty() => Poll::Pending,
            Self::FastestFirst(calls) => calls.poll_next_unpin(cx),
        }
    }
}
