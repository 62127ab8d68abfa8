//! The slots that connections take, and which of them has gone unused for too long.
//!
//! A connection is only ever asked to leave. It goes when it next finds nothing to read, so one
//! that looked quiet because the pipeline was not reading it stays.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::task::AtomicWaker;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::sync::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(all(feature = "config", feature = "http")), allow(dead_code))]
pub(crate) enum Activity {
    /// It has yet to send anything whole.
    New,
    Quiet,
    /// The body of its request is on its way.
    Sending,
    /// It waits for the pipeline, and so is never asked to leave.
    Waiting,
}

struct State {
    activity: Activity,
    since: Instant,
    is_evicted: bool,
}

/// What is known of one connection.
pub(crate) struct Client {
    state: Mutex<State>,
    /// That of the task which reads the connection.
    pub waker: AtomicWaker,
}

impl Client {
    /// Notes that it has sent something whole, or has been answered.
    pub fn set(&self, activity: Activity) {
        *self.state.lock() = State { activity, since: Instant::now(), is_evicted: false };
    }

    /// What it does, and since when.
    pub fn activity(&self) -> (Activity, Instant) {
        let state = self.state.lock();
        (state.activity, state.since)
    }

    /// For when its socket is pending.
    pub fn poll_evicted(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.waker.register(cx.waker());
        // Without budget, even a socket that has bytes is pending.
        let may_go = self.state.lock().is_evicted && tokio::task::coop::has_budget_remaining();
        if may_go { Poll::Ready(()) } else { Poll::Pending }
    }

    fn evict(&self) {
        let mut state = self.state.lock();
        state.is_evicted = state.activity != Activity::Waiting;
        drop(state);
        self.waker.wake();
    }
}

/// The connections of one listener.
#[derive(Default)]
pub(crate) struct ConnectionSlots {
    taken: Mutex<BTreeMap<u64, Arc<Client>>>,
    pub(super) freed: Notify,
}

impl ConnectionSlots {
    pub fn count(&self) -> usize {
        self.taken.lock().len()
    }

    pub fn take(self: &Arc<Self>) -> ConnectionSlot {
        let state = State { activity: Activity::New, since: Instant::now(), is_evicted: false };
        self.take_for(Arc::new(Client { state: Mutex::new(state), waker: AtomicWaker::new() }))
    }

    pub fn take_for(self: &Arc<Self>, client: Arc<Client>) -> ConnectionSlot {
        let mut taken = self.taken.lock();
        let number = taken.last_key_value().map_or(0, |(last, _)| last + 1);
        taken.insert(number, Arc::clone(&client));
        ConnectionSlot { client, number, slots: Arc::clone(self) }
    }

    /// Asks the connection to leave that is longest past what `due` allows it, if there is one.
    pub(super) fn evict_one(&self, due: impl Fn(Activity, Instant) -> Instant) {
        let (now, taken) = (Instant::now(), self.taken.lock());
        let overdue = taken.values().filter_map(|client| {
            let State { activity, since, is_evicted } = *client.state.lock();
            let due = due(activity, since);
            (due <= now && !is_evicted && activity != Activity::Waiting).then_some((due, client))
        });
        let client = overdue.min_by_key(|(due, _)| *due).map(|(_, client)| Arc::clone(client));
        drop(taken);
        client.inspect(|client| client.evict());
    }

    #[cfg(all(feature = "config", feature = "http"))]
    pub fn evict_all(&self) {
        let clients: Vec<_> = self.taken.lock().values().cloned().collect();
        clients.iter().for_each(|client| client.evict());
    }
}

/// One connection's slot, which is free again when this is dropped.
pub(crate) struct ConnectionSlot {
    pub client: Arc<Client>,
    number: u64,
    slots: Arc<ConnectionSlots>,
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.slots.taken.lock().remove(&self.number);
        self.slots.freed.notify_waiters();
    }
}
