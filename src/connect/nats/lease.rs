//! A name that one live run holds.
//!
//! It is the last message on a subject: its holder's token, or nothing when it is free. Every change
//! is a compare-and-swap. The holder renews it each second, and a contender takes it once it has seen
//! it stand still. No clocks need agree, since the holder proves by a renewal that the name is still
//! its own before each step that others rely on.

use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::link::{BrokerError, Link, unique_token};
use super::publish::Outgoing;
use crate::messaging::Error;
use crate::messaging::backend::HANDOVER;
use crate::sync::{AtomicBool, Mutex, Ordering};

const RENEWAL: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// After so many polls without a renewal, which take 4 s, the holder is dead. They are counted and
/// not timed, since nobody can renew while the server is away.
const POLLS_UNTIL_DEAD: u32 = 40;
/// For this long after a renewal has left, no contender can have taken over.
const SAFE_AFTER_RENEWAL: Duration = Duration::from_secs(2);

/// Where a name is kept.
pub(super) struct LeaseSpec {
    pub link: Link,
    /// The stream's name and the start of its subjects.
    pub stream: (String, String),
    pub key: String,
    pub replicas: usize,
    /// How errors name it.
    pub what: String,
}

/// Dropping it frees the name.
pub(super) struct Lease {
    pub fence: Arc<Fence>,
    /// Taken when the name is freed.
    renewer: Mutex<Option<JoinHandle<()>>>,
    runtime: Handle,
}

/// The proof of a [`Lease`], which does not keep it.
pub(super) struct Fence {
    spec: LeaseSpec,
    token: String,
    /// Of its last message. It is locked during a swap.
    sequence: tokio::sync::Mutex<u64>,
    renewed: Mutex<Instant>,
    is_lost: AtomicBool,
}

impl LeaseSpec {
    fn subject(&self) -> String {
        format!("{}.{}", self.stream.1, self.key)
    }

    /// The place of the last message and the token in it, if there is one.
    async fn look(&self) -> Result<Option<(u64, String)>, BrokerError> {
        let last =
            self.link.get(&self.stream.0, &json!({ "last_by_subj": self.subject() })).await?;
        Ok(last.map(|last| (last.sequence, String::from_utf8_lossy(&last.payload).into_owned())))
    }

    /// Gives the new message's place, unless the last is no longer the one at `expected`.
    async fn swap(&self, expected: u64, token: &str) -> Result<Option<u64>, BrokerError> {
        let message = Outgoing::new(self.subject(), &unique_token(), token.to_owned().into());
        let message = message.header("Nats-Expected-Last-Subject-Sequence", expected);
        match self.link.send(&message).await.confirmed().await {
            Ok(sequence) => Ok(Some(sequence)),
            Err(error) if error.is_lost_swap() => Ok(None),
            Err(error) => Err(self.link.explain(&message, error).await),
        }
    }

    /// Takes the name, and waits out a holder that is dead. If the holder is one of `own`, it gives
    /// that.
    pub async fn claim(self, own: &[Arc<Lease>]) -> Result<Arc<Lease>, Error> {
        let (stream, prefix) = &self.stream;
        let config = json!({ "max_msgs_per_subject": 1 });
        self.link.open_stream(stream, &format!("{prefix}.>"), self.replicas, config).await?;
        let (token, began, mut backoff) = (unique_token(), Instant::now(), self.link.backoff());
        let (what, mut seen, mut polls) = (format!("claim {}", self.what), None, 0);
        loop {
            let (sequence, holder) = match self.look().await {
                Ok(last) => last.unwrap_or_default(),
                Err(error) => {
                    polls = 0;
                    backoff.after(&what, error).await?;
                    continue;
                }
            };
            if let Some(lease) = own.iter().find(|lease| lease.fence.token == holder) {
                return Ok(Arc::clone(lease));
            }
            let has_moved = seen.replace(sequence).is_some_and(|before| before != sequence);
            polls = if has_moved { 0 } else { polls + 1 };
            if holder.is_empty() || holder == token || polls > POLLS_UNTIL_DEAD {
                let sent = Instant::now();
                match self.swap(sequence, &token).await {
                    Ok(Some(sequence)) => return Ok(Lease::new(self, token, sequence, sent)),
                    Ok(None) => {}
                    Err(error) => backoff.after(&what, error).await?,
                }
            } else if has_moved && began.elapsed() >= HANDOVER {
                return Err(Error::in_use(&self.what));
            } else if polls == POLLS_UNTIL_DEAD * 2 / 3 {
                tracing::warn!("waiting to take over {} from a run that has died", self.what);
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl Lease {
    fn new(spec: LeaseSpec, token: String, sequence: u64, sent: Instant) -> Arc<Self> {
        let (sequence, renewed, is_lost) = (sequence.into(), Mutex::new(sent), false.into());
        let fence = Arc::new(Fence { spec, token, sequence, renewed, is_lost });
        let renewed = Arc::clone(&fence);
        let renewer = tokio::spawn(async move {
            while !renewed.is_lost.load(Ordering::Relaxed) {
                sleep(RENEWAL).await;
                // An outage is reported by those who need the name meanwhile.
                renewed.write(&renewed.token).await.ok();
            }
        });
        Arc::new(Self { fence, renewer: Mutex::new(Some(renewer)), runtime: Handle::current() })
    }

    /// Takes effect even if the future is dropped. If it fails, the next run waits a little.
    pub fn release(&self) -> impl Future<Output = ()> + Send + use<> {
        let freeing = self.renewer.lock().take().map(|renewer| {
            renewer.abort();
            let fence = Arc::clone(&self.fence);
            self.runtime.spawn(async move {
                if fence.spec.link.context.client().connection_state() == State::Connected {
                    timeout(SAFE_AFTER_RENEWAL, fence.write("")).await.ok();
                }
            })
        });
        async {
            if let Some(freeing) = freeing {
                freeing.await.ok();
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        drop(self.release());
    }
}

impl Fence {
    /// One attempt to replace its own message.
    async fn write(&self, token: &str) -> Result<(), BrokerError> {
        let mut last = self.sequence.lock().await;
        while !self.is_lost.load(Ordering::Relaxed) {
            let sent = Instant::now();
            if let Some(sequence) = self.spec.swap(*last, token).await? {
                (*last, *self.renewed.lock()) = (sequence, sent);
                return Ok(());
            }
            match self.spec.look().await? {
                None => {
                    return Err(BrokerError::gone(format!("`{}` was deleted", self.spec.stream.0)));
                }
                Some((sequence, _)) if sequence == *last => {
                    return Err(BrokerError::passing("an earlier renewal is still being stored"));
                }
                // An earlier renewal was stored, and its answer lost.
                Some((sequence, holder)) if holder == self.token => *last = sequence,
                Some(_) => self.is_lost.store(true, Ordering::Relaxed),
            }
        }
        Ok(())
    }

    /// Fails if the name is known to be another's. It asks nobody.
    pub fn check(&self) -> Result<(), Error> {
        match self.is_lost.load(Ordering::Relaxed) {
            true => Err(Error::taken_over(&self.spec.what)),
            false => Ok(()),
        }
    }

    /// Proves that the name was still its own when this was called.
    pub async fn confirm(&self) -> Result<(), Error> {
        let what = format!("keep {}", self.spec.what);
        self.spec.link.retrying(&what, || self.write(&self.token)).await?;
        self.check()
    }

    /// The same by this machine's clock, which usually spares the request.
    pub async fn confirm_unless_recent(&self) -> Result<(), Error> {
        let is_recent = self.renewed.lock().elapsed() < SAFE_AFTER_RENEWAL;
        if is_recent { self.check() } else { self.confirm().await }
    }
}
