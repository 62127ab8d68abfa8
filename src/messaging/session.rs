//! What one handle of a store has seen of its causal variables.
//!
//! It is a vector clock: for each log, the furthest position that this process has applied, or has
//! been told of by a write or a parcel. A read waits for its own log to get that far. Nothing else
//! waits, so logs cannot wait for each other.

use std::any::Any;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use hashlink::LinkedHashMap;

use super::error::{Error, Result};
use crate::extend::{HashMap, JoinHandle};
use crate::sync::Mutex;

/// How many logs one process may have open as causal.
const MOST_OPEN: usize = 128;
/// Past this many, the logs that are not open here and have rested longest are forgotten.
const MOST_KNOWN: usize = 256;

/// Positions, by the identity of their log.
pub(crate) type Clock = Vec<(u64, u64)>;

/// An open log.
#[async_trait]
pub(crate) trait Member: Send + Sync {
    fn is_broken(&self) -> bool;
    /// Waits for the writes that nobody is waiting for.
    async fn settle_posts(&self) -> Result<()>;
    async fn reach(&self, position: u64) -> Result<()>;
}

#[derive(Default)]
pub(crate) struct Session {
    logs: Mutex<Logs>,
    /// By the name of their logs, so that a variable has one copy here and cannot be seen to go backwards.
    variables: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Opened>>>>,
}

#[derive(Default)]
pub(crate) struct Opened {
    pub copy: Option<Weak<dyn Any + Send + Sync>>,
    /// They outlive the copy until its writes are stored.
    pub tasks: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Logs {
    known: LinkedHashMap<u64, u64>,
    open: HashMap<u64, Weak<dyn Member>>,
    /// Those under another protocol than the causal one.
    others: Vec<Weak<dyn Member>>,
}

impl Session {
    pub fn variable(&self, name: String) -> Arc<tokio::sync::Mutex<Opened>> {
        let mut variables = self.variables.lock();
        variables.retain(|_, opened| {
            Arc::strong_count(opened) > 1
                || opened.try_lock().is_ok_and(|o| !o.tasks.iter().all(JoinHandle::is_finished))
        });
        Arc::clone(variables.entry(name).or_default())
    }

    /// The next to open a variable of this name makes a new copy.
    pub fn forget(&self, name: &str) {
        self.variables.lock().remove(name);
    }

    pub fn add_other(&self, member: Weak<dyn Member>) {
        let others = &mut self.logs.lock().others;
        others.retain(|member| member.strong_count() > 0);
        others.push(member);
    }

    pub fn join(&self, log: u64, member: Weak<dyn Member>) -> Result<()> {
        let open = &mut self.logs.lock().open;
        open.retain(|_, member| member.strong_count() > 0);
        if open.len() >= MOST_OPEN {
            let why =
                format!("a store can have {MOST_OPEN} causal variables or groups open at once");
            return Err(Error::invalid(why));
        }
        open.insert(log, member);
        Ok(())
    }

    pub fn position(&self, log: u64) -> u64 {
        self.logs.lock().known.get(&log).copied().unwrap_or(0)
    }

    pub fn clock(&self) -> Clock {
        self.logs.lock().known.iter().map(|(&log, &position)| (log, position)).collect()
    }

    pub fn learn(&self, clock: impl IntoIterator<Item = (u64, u64)>) {
        let Logs { known, open, .. } = &mut *self.logs.lock();
        for (log, position) in clock {
            if known.get(&log).is_none_or(|&known| known < position) {
                known.insert(log, position);
            }
        }
        while known.len() > MOST_KNOWN
            && let Some(stale) = known.keys().copied().find(|log| !open.contains_key(log))
        {
            known.remove(&stale);
        }
    }

    /// One that is broken fails its own calls, and no others.
    fn members(&self) -> Vec<(u64, Arc<dyn Member>)> {
        let logs = self.logs.lock();
        let open = logs.open.iter().filter_map(|(&log, member)| Some((log, member.upgrade()?)));
        open.filter(|(_, member)| !member.is_broken()).collect()
    }

    /// Puts the posted writes in their place in the order, before whatever comes next.
    pub async fn settle_posts(&self) -> Result<()> {
        for (_, member) in self.members() {
            member.settle_posts().await?;
        }
        Ok(())
    }
}

#[cfg(feature = "nats")]
impl Session {
    /// All that has happened here so far, as text for a header.
    pub async fn export(&self) -> Result<String> {
        self.settle_posts().await?;
        let others: Vec<_> = self.logs.lock().others.iter().filter_map(Weak::upgrade).collect();
        for other in others.iter().filter(|other| !other.is_broken()) {
            other.settle_posts().await?;
        }
        let pairs: Vec<_> =
            self.clock().iter().map(|(log, at)| format!("{log:x}:{at:x}")).collect();
        Ok(pairs.join(","))
    }

    /// Waits until the variables here show all that the exporter had seen.
    pub async fn import(&self, text: &str) -> Result<()> {
        let pair = |pair: &str| {
            let (log, at) = pair.split_once(':')?;
            Some((u64::from_str_radix(log, 16).ok()?, u64::from_str_radix(at, 16).ok()?))
        };
        let clock: Option<Clock> = text.split_terminator(',').map(pair).collect();
        let clock = clock.ok_or_else(|| Error::invalid("its causal header is malformed"))?;
        self.learn(clock);
        for (log, member) in self.members() {
            member.reach(self.position(log)).await?;
        }
        Ok(())
    }
}
