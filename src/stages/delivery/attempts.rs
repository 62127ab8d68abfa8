//! Finding the message that makes a run fail, and sparing the others.
//!
//! A message whose record fails says so through its [`Fate`]. Any other failure costs all that were
//! under way an attempt. They come again in groups and then alone, so only a message that has
//! failed *on trial*, with no other beside it, can run out of attempts. A failure that no item
//! caused costs nothing.

use std::sync::Arc;

use super::{Fate, Ledger};
use crate::extend::{HashSet, RunResource, StageHandle};
use crate::sync::Mutex;
use crate::{Checkpoint, StageContext};

pub(crate) const DEFAULT_MAX_ATTEMPTS: u32 = 5;
/// How many messages go together on their second attempt. After a crash most are sound, and one
/// checkpoint for each of thousands would take long.
pub(crate) const GROUP: usize = 256;

/// The first attempt on which a message goes alone. It has two such, if the limit allows.
pub(crate) fn first_trial(max_attempts: u32) -> u32 {
    max_attempts.saturating_sub(1).clamp(2, 3).min(max_attempts)
}

/// A [`Ledger`] that also says when a message may be sent, and what is to become of it.
///
/// For each message the source calls [`admit`](Self::admit), and then [`push`](Self::push) or
/// [`push_failed`](Self::push_failed). It takes no more than there is [`room`](Self::room) for, and
/// looks again after each [`commit`](Self::commit).
pub(crate) struct AttemptLedger<A> {
    ledger: Ledger<(A, Option<Fate>)>,
    limit: usize,
    max_attempts: u32,
    /// How many may be under way beside those that are. It is below `limit` after a failure.
    width: usize,
    /// Nothing is sent until this checkpoint commits, whose id is not known before it has begun.
    awaited: Option<Option<u64>>,
    trial: Option<Trial>,
}

/// What the messages that were under way have to answer for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// The attempt must not count: the run was stopped or aborted, or a destination failed.
    Innocent,
    /// The attempt counts.
    Charged,
    /// The one message has failed its last attempt, and is a dead message with this cause.
    Exhausted(String),
}

/// One message's turn alone. Sources whose items may meet take turns, or each would be blamed for
/// the other's.
struct Trial {
    stage: StageHandle,
    trials: Arc<Trials>,
    region: Option<usize>,
    attempt: u32,
    /// The run's count when it began, until a stall has been noticed.
    stalls: Option<u64>,
}

/// The regions of the graph in which a source has sent one message alone.
#[derive(Default)]
struct Trials(Mutex<HashSet<Option<usize>>>);

impl RunResource for Trials {}

impl Trial {
    fn begin(cx: &StageContext) -> Option<Self> {
        let (trials, region) = (cx.resource::<Trials>(), cx.checkpoint_region());
        let is_free = trials.0.lock().insert(region);
        is_free.then(|| Self {
            stage: cx.handle(),
            trials,
            region,
            attempt: 0,
            stalls: Some(cx.stalls()),
        })
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.trials.0.lock().remove(&self.region);
    }
}

impl<A> AttemptLedger<A> {
    pub fn new(limit: usize, max_attempts: u32) -> Self {
        let (ledger, awaited, trial) = (Ledger::new(limit), None, None);
        Self { ledger, limit, max_attempts, width: limit, awaited, trial }
    }

    pub fn len(&self) -> usize {
        self.ledger.len()
    }

    /// What is under way, oldest first.
    #[cfg(feature = "kafka")]
    pub fn iter(&self) -> impl Iterator<Item = &(A, Option<Fate>)> {
        self.ledger.iter()
    }

    pub fn first_commit(&self) -> Option<u64> {
        self.ledger.first_commit()
    }

    /// How many messages it may take now. At 0 it has asked for the checkpoint that makes room.
    pub fn room(&self) -> usize {
        if self.awaited.is_some() { 0 } else { self.width.saturating_sub(self.len()) }
    }

    /// Whether a message on this attempt, from 1, may be sent now. If not, ask after a commit.
    pub fn admit(&mut self, attempt: u32, cx: &mut StageContext) -> bool {
        let goes_alone = attempt >= first_trial(self.max_attempts);
        let width = match attempt {
            _ if goes_alone => 1,
            0 | 1 => self.width,
            _ => self.width.min(GROUP),
        };
        let fits = self.awaited.is_none() && self.len() < width;
        if fits && goes_alone && self.trial.is_none() {
            self.trial = Trial::begin(cx);
        }
        if !fits || (goes_alone && self.trial.is_none()) {
            self.drain(cx);
            return false;
        }
        self.width = width;
        true
    }

    /// Whether the message that was last admitted is alone, so that its attempt may be its last. A
    /// source that keeps its own count must store this attempt before it sends the message.
    pub fn is_on_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// Why a message on this attempt is a dead message and must not be sent, if it is. That is how
    /// one ends that makes the process crash.
    pub fn exhaustion(&self, attempt: u32) -> Option<String> {
        let most = self.max_attempts;
        (attempt > most).then(|| format!("it was not acknowledged in {most} attempts"))
    }

    /// Notes a message that has been sent. `fate` has given its records their origin.
    pub fn push(&mut self, receipt: A, attempt: u32, fate: Option<Fate>, cx: &mut StageContext) {
        self.ledger.push((receipt, fate), cx);
        self.trial.iter_mut().for_each(|trial| trial.attempt = attempt);
        if self.trial.is_some() || (self.width < self.limit && self.len() >= self.width) {
            self.drain(cx);
        }
    }

    /// Notes a message that cannot be sent. [`commit`](Self::commit) gives it with `cause`.
    pub fn push_failed(&mut self, receipt: A, cause: &str, cx: &mut StageContext) {
        self.push(receipt, 0, Some(Fate::failed(cause)), cx);
        cx.request_checkpoint();
    }

    /// Admits nothing until all that has been sent has passed every stage. After a rewind that is a
    /// must: old copies are still in the pipes, and a new message would be blamed for them.
    pub fn drain(&mut self, cx: &mut StageContext) {
        self.awaited = Some(None);
        cx.request_urgent_checkpoint();
    }

    /// For `on_checkpoint`.
    pub fn mark(&mut self, checkpoint: &Checkpoint) {
        self.ledger.mark(checkpoint);
        self.awaited = self.awaited.map(|awaited| awaited.or(Some(checkpoint.id())));
    }

    /// For `on_commit`: gives what to acknowledge, oldest first. One with a cause has failed, and
    /// must first be stored as a dead message.
    pub fn commit(&mut self, id: u64, cx: &mut StageContext) -> Vec<(A, Option<String>)> {
        let passed = self.ledger.commit(id, cx);
        self.awaited.take_if(|awaited| awaited.is_some_and(|awaited| awaited <= id));
        if self.len() == 0 {
            (self.width, self.trial) = (self.limit, None);
        }
        let judge = |(receipt, fate): (A, Option<Fate>)| (receipt, fate.and_then(|it| it.settle()));
        passed.into_iter().map(judge).collect()
    }

    /// For `on_rewind` and `on_close`: gives all that is uncommitted, and what it has to answer for.
    pub fn give_back(&mut self, cx: &StageContext) -> (Vec<A>, Blame) {
        let (attempt, most) = (self.trial.take().map_or(0, |it| it.attempt), self.max_attempts);
        let blame = match cx.take_blame() {
            None => Blame::Innocent,
            Some(_) if attempt < most => Blame::Charged,
            Some(cause) => Blame::Exhausted(format!("it failed in {most} attempts: {cause}")),
        };
        self.width = self.limit;
        (self.ledger.rewind().into_iter().map(|(receipt, _)| receipt).collect(), blame)
    }

    /// Gives the message on trial, once, if a destination has kept the run waiting since it was
    /// sent. Whoever kills the process then is likely to blame, so a crash should not count.
    pub fn excuse(&mut self) -> Option<&A> {
        let Trial { stage, stalls, .. } = self.trial.as_mut()?;
        stalls.take_if(|before| *before != stage.stalls())?;
        self.ledger.oldest().map(|(receipt, _)| receipt)
    }
}
