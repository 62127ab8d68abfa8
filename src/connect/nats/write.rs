//! The sink's stage: it publishes many messages at a time, as they come or after their checkpoint.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use async_nats::jetstream::publish::PublishAck;
use futures::future::{BoxFuture, Either, select};
use futures::stream::{FuturesOrdered, StreamExt};

use super::Sink;
use super::destination::{Destination, Fault};
use super::link::{BrokerError, unique_token};
use super::publish::Outgoing;
use super::transaction::{RENEWED, Start, Transaction, first_id};
use crate::connect::refusal::{OriginOf, Refusal};
use crate::extend::ItemOrigin;
use crate::prelude::*;
use crate::stages::Transactions;
use crate::stages::delivery::outage::Outage;
use crate::{Checkpoint, SavedState};

/// How soon a message that failed is noticed when no more items come.
const FLUSH_AFTER: Duration = Duration::from_millis(100);

/// An item that the stream has yet to confirm.
struct Pending {
    /// Its number in the input, or in its transaction.
    number: u64,
    message: Outgoing,
    origin: ItemOrigin,
    is_retry: bool,
}

type Answer = (Pending, Result<PublishAck, BrokerError>);

#[derive(Stage)]
#[stage(new, on_open = open, on_start = start, before_signal = flush, on_finish = flush)]
#[stage(on_checkpoint = checkpoint, on_commit = commit, on_restore = restore, on_reset = reset)]
#[stage(on_close = close)]
pub(super) struct Publish<T> {
    #[input(on_item)]
    pub input: Input<T>,
    #[timer(flush)]
    look: Timer,
    #[output(optional)]
    pub refusals: Output<Refusal>,
    #[context]
    cx: StageContext,
    options: Sink<T>,
    origin_of: OriginOf<T>,
    destination: Destination,
    /// Begins the ids that it makes itself.
    #[stage(default)]
    session: String,
    #[stage(default)]
    items: u64,
    #[stage(default)]
    unconfirmed: u64,
    #[stage(default)]
    in_flight: FuturesOrdered<BoxFuture<'static, Answer>>,
    #[stage(default)]
    failed: Vec<(Pending, BrokerError)>,
    #[stage(default)]
    open: Option<Transaction>,
    #[stage(default)]
    prepared: Transactions<Transaction>,
    /// Of the transaction that is being published.
    #[stage(default)]
    committing: Option<Start>,
}

impl<T> Publish<T> {
    async fn open(&mut self) -> StageResult {
        self.session = unique_token();
        self.destination.open().await.map_err(BrokerError::fatal)
    }

    async fn start(&mut self) -> StageResult {
        self.publish_due(None).await
    }

    async fn on_item(&mut self, item: T) -> StageResult {
        self.items += 1;
        let (number, origin) = (self.items, (self.origin_of)(&item));
        let message = match self.options.message(item, || format!("{}-{number}", self.session)) {
            Ok(message) => message,
            Err((why, payload)) => {
                let why = format!("item {number}: {why}");
                return Refusal { why, payload, origin }.report(&mut self.refusals, &self.cx);
            }
        };
        let pending = Pending { number, message, origin, is_retry: false };
        if self.cx.is_saved() { self.hold(pending).await } else { self.publish(pending).await }
    }

    /// Adds a message to the open transaction, unless the server would refuse it then.
    async fn hold(&mut self, pending: Pending) -> StageResult {
        let open = match &mut self.open {
            Some(open) => open,
            None => {
                let start = self.cx.noting_stalls(self.destination.survey()).await;
                self.open.insert(Transaction::new(start.map_err(BrokerError::fatal)?))
            }
        };
        if let Some(why) = self.destination.objection(&pending.message) {
            return self.refuse(pending, &why);
        }
        open.push(pending.message);
        if open.is_large() {
            self.cx.request_checkpoint();
        }
        Ok(())
    }

    fn refuse(&mut self, pending: Pending, why: &str) -> StageResult {
        let Pending { number, message, origin, .. } = pending;
        let why = format!("cannot publish item {number} to `{}`: {why}", message.subject);
        if self.committing.is_some() {
            return Err(StageError::fatal(format!(
                "{why}. It has been committed, so the next run tries again. Let the stream take it, \
                 or reset the stage's state"
            )));
        }
        Refusal { why, payload: message.payload.into(), origin }
            .report(&mut self.refusals, &self.cx)
    }

    async fn publish(&mut self, pending: Pending) -> StageResult {
        self.unconfirmed += 1;
        self.send(pending).await;
        if !self.look.is_set() {
            self.look.after(FLUSH_AFTER);
        }
        if self.in_flight.len() >= self.options.in_flight
            && let Some(answer) = self.in_flight.next().await
        {
            self.note(answer);
        }
        if self.failed.is_empty() { Ok(()) } else { self.flush().await }
    }

    /// Begins an attempt. Gives what kept it from leaving the client, if anything did.
    async fn send(&mut self, pending: Pending) -> Option<BrokerError> {
        let mut answers = Vec::new();
        let sent = {
            let mut sending = pin!(self.options.link.send(&pending.message));
            // The client has a limit of its own on unread answers, at which a send waits.
            loop {
                match select(sending.as_mut(), self.in_flight.next()).await {
                    Either::Left((sent, _)) => break sent,
                    Either::Right((Some(answer), _)) => answers.push(answer),
                    Either::Right((None, sending)) => break sending.await,
                }
            }
        };
        answers.into_iter().for_each(|answer| self.note(answer));
        let error = sent.error().cloned();
        match error.clone() {
            Some(error) => self.failed.push((pending, error)),
            None => self.in_flight.push_back(Box::pin(async { (pending, sent.answer().await) })),
        }
        error
    }

    fn note(&mut self, (pending, answer): Answer) {
        match answer {
            Ok(ack) => {
                self.unconfirmed -= 1;
                self.cx.count_dropped((ack.duplicate && !pending.is_retry).into());
            }
            Err(error) => self.failed.push((pending, error)),
        }
    }

    async fn checkpoint(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        if !self.cx.is_saved() {
            return self.flush().await;
        }
        self.prepared.prepare(checkpoint, self.open.take())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.prepared.restore(saved)
    }

    fn reset(&mut self) -> StageResult {
        (self.open, self.prepared) = Default::default();
        Ok(())
    }

    async fn commit(&mut self, id: u64) -> StageResult {
        self.publish_due(Some(id)).await
    }

    async fn publish_due(&mut self, committed: Option<u64>) -> StageResult {
        while let Some(transaction) = self.prepared.next_due(committed) {
            let (link, start, mut stored) =
                (&self.options.link, &transaction.start, HashSet::new());
            if !transaction.is_new {
                let (what, ids) = (format!("search `{}`", start.subjects), transaction.ids());
                stored = link
                    .retrying(&what, || start.find(link, &ids))
                    .await
                    .map_err(BrokerError::fatal)?;
            }
            self.committing = Some(start.clone());
            for (number, message) in (1..).zip(transaction.into_messages()) {
                if !stored.contains(message.id()) {
                    let origin = ItemOrigin::default();
                    self.publish(Pending { number, message, origin, is_retry: false }).await?;
                }
            }
            self.flush().await?;
            self.committing = None;
            // Only a stage that has been busy saves anew, and the store should forget these messages.
            self.look.after(Duration::ZERO);
        }
        Ok(())
    }

    /// Waits until all is confirmed or refused. Those that failed go again in their order.
    async fn flush(&mut self) -> StageResult {
        let retry = self.options.link.retry;
        let mut outage = Outage::new(&self.cx, Some(retry), retry);
        loop {
            while let Some(answer) = self.cx.noting_stalls(self.in_flight.next()).await {
                self.note(answer);
            }
            let failed = self.set_aside_refused().await?;
            let worst = failed.iter().min_by_key(|(_, error)| error.is_passing());
            let Some((Pending { number, message, .. }, error)) = worst else {
                outage.ended();
                self.look.cancel();
                return Ok(());
            };
            let what = format!("cannot publish item {number} to `{}`", message.subject);
            if !error.is_passing() {
                return Err(StageError::fatal(format!("{what}: {error}")));
            }
            let Some(pause) = outage.failed(format_args!("{what}: {error}")) else {
                let attempts = outage.failures();
                return Err(StageError::fatal(format!("{what} in {attempts} attempts: {error}")));
            };
            tokio::time::sleep(pause).await;
            self.send_again(failed).await;
        }
    }

    /// Reports the items that failed by their own fault, and gives the others.
    async fn set_aside_refused(&mut self) -> StageResult<Vec<(Pending, BrokerError)>> {
        let (mut failed, mut others) = (std::mem::take(&mut self.failed), Vec::new());
        failed.sort_by_key(|(pending, _)| pending.number);
        for (pending, error) in failed {
            // A broker that is in trouble is asked about one message, and not about each.
            let may_ask = others.is_empty();
            match self.destination.judge(&pending.message, error, may_ask).await {
                Fault::Broker(error) => others.push((pending, error)),
                Fault::Item(why) => {
                    self.unconfirmed -= 1;
                    self.refuse(pending, &why)?;
                }
            }
        }
        Ok(others)
    }

    async fn send_again(&mut self, mut failed: Vec<(Pending, BrokerError)>) {
        let mut blocked = self.forget_stored(&mut failed).await.err();
        for (mut pending, error) in failed {
            pending.is_retry = true;
            // A cluster may remember the id of a message that it has refused.
            if error.is_full() && self.options.id.is_none() {
                let id = format!("{}{RENEWED}{}", first_id(pending.message.id()), unique_token());
                pending.message = pending.message.header("Nats-Msg-Id", id);
            }
            match &blocked {
                // Each try at a client whose queue is full would take a timeout of its own.
                Some(error) => self.failed.push((pending, BrokerError::clone(error))),
                None => blocked = self.send(pending).await.filter(BrokerError::is_passing),
            }
        }
    }

    /// A message whose answer was lost may be stored, and an outage may outlast the stream's memory
    /// of its id.
    async fn forget_stored(
        &mut self,
        failed: &mut Vec<(Pending, BrokerError)>,
    ) -> Result<(), BrokerError> {
        let is_in_doubt = failed.iter().any(|(_, error)| !error.is_full());
        let Some(start) = self.committing.as_ref().filter(|_| is_in_doubt) else { return Ok(()) };
        let ids = failed.iter().map(|(it, _)| first_id(it.message.id())).collect();
        let stored = start.find(&self.options.link, &ids).await?;
        let count = failed.len();
        failed.retain(|(it, _)| !stored.contains(first_id(it.message.id())));
        self.unconfirmed -= (count - failed.len()) as u64;
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.unconfirmed);
        Ok(())
    }
}
