//! The bounded queue of messages to one stage. It outlives a restart or a replacement.
//!
//! A sender that finds it full leaves its letter in a line, from which the reader moves it in. So
//! senders are served in order, and none has to run for its letter to be handled.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::letter::Letter;
use super::wait::{Wait, Waits};
use crate::engine::channel::Refusal;
use crate::engine::error::{Error, Items, RequestError};
use crate::engine::seam;
use crate::sync::{AtomicUsize, Mutex, Ordering};

pub(crate) struct Inbox {
    state: Mutex<State>,
    /// How many strong ones there are.
    pub(super) addresses: AtomicUsize,
    pub(super) waits: Arc<Waits>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Letter>,
    /// How many letters the reader took beyond its next. They count until it comes back.
    lent: usize,
    capacity: usize,
    /// By number.
    line: VecDeque<Waiting>,
    last_number: u64,
    reader: Option<Waker>,
    /// Two while a replacement waits for its turn.
    readers: usize,
    closed: bool,
    failure: Option<Error>,
}

struct Waiting {
    number: u64,
    letter: Letter,
    sender: Option<Waker>,
    _wait: Option<Wait>,
}

type Refused = (Letter, Refusal);

impl State {
    fn has_room(&self) -> bool {
        self.queue.len() + self.lent < self.capacity
    }

    /// Returns whom to wake.
    fn admit_waiting(&mut self) -> Vec<Waker> {
        let mut senders = Vec::new();
        while !self.line.is_empty() && !self.closed && self.has_room() {
            let Some(Waiting { letter, sender, .. }) = self.line.pop_front() else { break };
            self.queue.push_back(letter);
            senders.extend(sender);
        }
        senders
    }

    fn place_in_line(&self, number: u64) -> Option<usize> {
        self.line.binary_search_by_key(&number, |waiting| waiting.number).ok()
    }
}

impl Inbox {
    pub fn new(stage: Arc<str>, capacity: usize) -> Arc<Self> {
        let state = Mutex::new(State { capacity, ..State::default() });
        Arc::new(Self { state, addresses: AtomicUsize::new(0), waits: Waits::new(stage) })
    }

    #[inline]
    pub(super) fn try_post(&self, letter: Letter) -> Result<(), Refused> {
        seam::hand_over();
        let mut state = self.state.lock();
        if state.closed || !state.has_room() {
            return Err((letter, if state.closed { Refusal::Closed } else { Refusal::Full }));
        }
        state.queue.push_back(letter);
        let reader = state.reader.take();
        drop(state);
        reader.into_iter().for_each(Waker::wake);
        Ok(())
    }

    /// Waits in line. It refuses as full if the caller would wait for itself.
    pub(super) async fn post_in_turn(&self, letter: Letter) -> Result<(), Refused> {
        /// Takes back the letter of a cancelled call.
        struct InLine<'a>(&'a Inbox, u64);
        impl Drop for InLine<'_> {
            fn drop(&mut self) {
                let mut state = self.0.state.lock();
                let _withdrawn = state.place_in_line(self.1).and_then(|at| state.line.remove(at));
                drop(state);
            }
        }
        let Ok(_wait) = self.waits.begin() else { return Err((letter, Refusal::Full)) };
        let in_line = {
            let mut state = self.state.lock();
            state.last_number += 1;
            let number = state.last_number;
            state.line.push_back(Waiting { number, letter, sender: None, _wait });
            InLine(self, number)
        };
        self.change(|_| ());
        let posted = poll_fn(|cx| {
            let mut state = self.state.lock();
            let Some(place) = state.place_in_line(in_line.1) else { return Poll::Ready(None) };
            state.line[place].sender = Some(cx.waker().clone());
            if state.closed { Poll::Ready(state.line.remove(place)) } else { Poll::Pending }
        });
        posted.await.map_or(Ok(()), |waiting| Err((waiting.letter, Refusal::Closed)))
    }

    /// Makes a change, and wakes all whom it concerns.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let mut wakers = state.admit_waiting();
        wakers.extend(state.reader.take());
        if state.closed {
            wakers.extend(state.line.iter_mut().filter_map(|waiting| waiting.sender.take()));
        }
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(super) fn set_capacity(&self, capacity: usize) {
        self.change(|state| state.capacity = capacity);
    }

    pub(super) fn wake_reader(&self) {
        self.change(|_| ());
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    pub(super) fn failure_or(&self, otherwise: RequestError) -> RequestError {
        self.state.lock().failure.clone().map_or(otherwise, RequestError::Failed)
    }
}

/// A stage's end of its inbox. When the last one goes, the inbox closes.
pub(crate) struct InboxReader {
    inbox: Arc<Inbox>,
    fetched: VecDeque<Letter>,
    /// Kept here, so that its asker can be told why its handler never returned.
    pub in_hand: Option<Letter>,
    /// The next letter is for a replacement, and so must all behind it be.
    is_parked: bool,
}

impl InboxReader {
    pub fn new(inbox: &Arc<Inbox>) -> Self {
        inbox.state.lock().readers += 1;
        Self { inbox: Arc::clone(inbox), fetched: VecDeque::new(), in_hand: None, is_parked: false }
    }

    /// Whether a letter is next. If not, `waker` hears of one, and of the last address going.
    #[inline]
    pub fn poll(&mut self, waker: Option<&Waker>) -> bool {
        if self.is_parked && self.stays_parked(waker) {
            return false;
        }
        !self.fetched.is_empty() || self.fetch(waker)
    }

    #[cold]
    fn stays_parked(&mut self, waker: Option<&Waker>) -> bool {
        let mut state = self.inbox.state.lock();
        state.reader = waker.cloned().or(state.reader.take());
        self.is_parked = state.readers > 1;
        self.is_parked
    }

    /// For a letter in hand that the stage has no handler for. If the edit that would have brought one
    /// was dropped, it is refused. Returns how many told messages that has lost.
    pub fn leave_to_successor(&mut self) -> u64 {
        self.is_parked = self.has_successor();
        let Some(letter) = self.in_hand.take() else { return 0 };
        if self.is_parked {
            self.fetched.push_front(letter);
            return 0;
        }
        tracing::warn!(
            of_type = letter.name(),
            "a message was meant for a replacement that never came"
        );
        letter.refuse(RequestError::Closed).is_some().into()
    }

    #[inline]
    pub fn has_fetched(&self) -> bool {
        !self.fetched.is_empty()
    }

    fn fetch(&mut self, waker: Option<&Waker>) -> bool {
        seam::hand_over();
        let mut state = self.inbox.state.lock();
        state.lent = 0;
        let mut senders = state.admit_waiting();
        let count = state.queue.len().min(state.capacity.div_ceil(4));
        if count == state.queue.len() {
            std::mem::swap(&mut self.fetched, &mut state.queue);
        } else {
            self.fetched.extend(state.queue.drain(..count));
        }
        state.lent = count.saturating_sub(1);
        senders.append(&mut state.admit_waiting());
        if let Some(waker) = waker.filter(|_| count == 0)
            && !state.reader.as_ref().is_some_and(|reader| reader.will_wake(waker))
        {
            state.reader = Some(waker.clone());
        }
        drop(state);
        senders.into_iter().for_each(Waker::wake);
        count > 0
    }

    /// Takes the next of the letters that a poll has found into the hand.
    #[inline]
    pub fn next(&mut self) -> Option<&mut Letter> {
        self.in_hand = self.fetched.pop_front();
        self.in_hand.as_mut()
    }

    /// Tells the asker whose message is in hand that its handler has failed.
    pub fn fail_in_hand(&mut self, error: &Error) {
        self.in_hand.take().map(|letter| letter.refuse(RequestError::Failed(error.clone())));
    }

    pub fn waits(&self) -> Arc<Waits> {
        Arc::clone(&self.inbox.waits)
    }

    pub fn has_addresses(&self) -> bool {
        self.inbox.addresses.load(Ordering::Acquire) > 0
    }

    pub fn has_successor(&self) -> bool {
        self.inbox.state.lock().readers > 1
    }

    /// An earlier stage may have closed it.
    pub fn open(&self) {
        self.inbox.change(|state| (state.closed, state.failure) = (false, None));
    }

    /// Takes no more letters. Those that it has accepted can still be read.
    pub fn close(&self) {
        self.inbox.change(|state| state.closed = true);
    }

    /// Closes it, and gives askers their messages back. Returns those that were told.
    pub fn refuse_all(&mut self, failure: Option<Error>) -> Vec<Items> {
        let cause = failure.clone().map_or(RequestError::Closed, RequestError::Failed);
        self.inbox.change(|state| {
            (state.closed, state.failure) = (true, failure.or(state.failure.take()));
            self.fetched.append(&mut state.queue);
        });
        self.fetched.drain(..).filter_map(|letter| letter.refuse(cause.clone())).collect()
    }
}

impl Drop for InboxReader {
    fn drop(&mut self) {
        let mut is_last = false;
        self.inbox.change(|state| {
            state.readers -= 1;
            is_last = state.readers == 0;
            self.fetched.append(&mut state.queue);
            (state.queue, state.lent) = (std::mem::take(&mut self.fetched), 0);
        });
        if is_last && let lost @ 1.. = self.refuse_all(None).len() {
            tracing::warn!(lost, "messages were told to a stage that never started");
        }
    }
}
