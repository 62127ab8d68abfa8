//! Serving the messages that come to a stage's address.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Waker;

use super::Driver;
use super::batch_sizer::BatchSizer;
use super::trace::Reason;
use crate::engine::error::Error;
use crate::engine::graph::StageId;
use crate::engine::runtime::run::{Run, Servant};
use crate::engine::stage::{Answered, InboxReader, Layout, Occasion, Role, Waits};
use crate::sync::Ordering;

pub(super) struct Messages {
    pub inbox: Option<InboxReader>,
    pub waits: Option<Arc<Waits>>,
    /// They were the last event.
    pub went_last: bool,
    pub sizer: BatchSizer,
    /// If it has no ports, and so only serves the others.
    servant: Option<Servant>,
}

impl Messages {
    pub fn new(id: StageId, inbox: Option<InboxReader>, layout: &Layout, run: &Arc<Run>) -> Self {
        let is_port =
            |role| matches!(role, Role::Pushed { .. } | Role::Pulled | Role::Output { .. });
        let is_servant = inbox.is_some() && layout.slots(is_port).next().is_none();
        Self {
            waits: inbox.as_ref().map(InboxReader::waits),
            inbox,
            went_last: false,
            sizer: BatchSizer::new(),
            servant: is_servant.then(|| run.count_servant(id)),
        }
    }

    #[inline]
    pub fn poll(&mut self, waker: Option<&Waker>) -> bool {
        self.inbox.as_mut().is_some_and(|inbox| inbox.poll(waker))
    }
}

impl Driver {
    /// Whether its addresses keep alive a stage that has no pushed input, and no feed that has items.
    pub(super) fn awaits_messages(&self) -> bool {
        let Messages { inbox: Some(inbox), servant, .. } = &self.messages else { return false };
        let is_wanted = match servant {
            // The stages that are draining may still need it.
            Some(servant) if self.cell.is_stopping() => {
                !self.cell.retiring.load(Ordering::Relaxed) && !servant.is_next_to_end()
            }
            Some(_) => true,
            None => !self.cell.is_stopping() && !self.suppliers.has_feeds(),
        };
        is_wanted && inbox.has_addresses()
    }

    /// Handles a slice of the messages that a poll has found. Returns how many.
    pub(super) async fn answer_messages(&mut self) -> Result<usize, Error> {
        let (mut handled, mut has_waited) = (0, false);
        while handled < self.messages.sizer.quota()
            && !has_waited
            && let Some(letter) = self.messages.inbox.as_mut().and_then(InboxReader::next)
        {
            let (name, is_told) = (letter.name(), !letter.is_asked());
            self.begin_handler(Reason::Message(name));
            let Messages { inbox, waits, .. } = &mut self.messages;
            let Some(letter) = inbox.as_mut().and_then(|it| it.in_hand.as_mut()) else { break };
            let answered = match self.stage.answer_plain(letter) {
                Some(answered) => answered,
                None => {
                    self.control.item_in_hand.store(is_told, Ordering::Relaxed);
                    let handler = Waits::during(waits.as_ref(), self.stage.answer(letter));
                    let mut handler = std::pin::pin!(handler);
                    let answered = poll_fn(|cx| {
                        let polled = handler.as_mut().poll(cx);
                        has_waited |= polled.is_pending();
                        polled
                    });
                    let answered = answered.await;
                    self.control.item_in_hand.store(false, Ordering::Relaxed);
                    answered
                }
            };
            if let (Answered::Unknown, Some(inbox)) = (&answered, &mut self.messages.inbox) {
                self.cell.dropped.fetch_add(inbox.leave_to_successor(), Ordering::Relaxed);
                has_waited = true;
            }
            self.conclude(answered.into_result(&self.cell), Occasion::Arrival)?;
            self.messages.inbox.iter_mut().for_each(|inbox| inbox.in_hand = None);
            handled += 1;
        }
        Ok(handled)
    }

    /// Before `on_finish`: leaves the messages to a successor, or handles all that were accepted.
    pub(super) async fn answer_last_messages(&mut self) -> Result<(), Error> {
        let is_replaced = self.cell.retiring.load(Ordering::Relaxed);
        self.messages.inbox.take_if(|inbox| is_replaced && inbox.has_successor());
        self.messages.inbox.iter().for_each(InboxReader::close);
        while self.messages.poll(None) {
            self.answer_messages().await?;
            self.give_way().await;
        }
        Ok(())
    }

    /// Gives up the messages of a stage that has failed or has been aborted.
    pub(super) fn refuse_messages(&mut self, failure: Option<Error>) {
        let Some(mut inbox) = self.messages.inbox.take() else { return };
        failure.iter().for_each(|error| inbox.fail_in_hand(error));
        let is_replaced = self.cell.retiring.load(Ordering::Relaxed) && !self.run.is_aborted();
        if !(is_replaced && inbox.has_successor()) {
            self.stage.told = inbox.refuse_all(failure);
        }
    }
}
