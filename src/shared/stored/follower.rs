//! Applying a log to this process's copy, and taking the snapshots that keep the log short.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures::StreamExt;
use tokio::sync::mpsc;

use super::common::Common;
use super::wire::{self, Body, Entry, Image, Ledger};
use super::writer::Confirmation;
use crate::extend::{HashMap, JoinHandle, spawn, spawn_blocking};
use crate::messaging::log::Step;
use crate::messaging::session::Clock;
use crate::messaging::{Error, ErrorKind, Result};
use crate::shared::cell::Cell;
use crate::shared::snapshot::Version;
use crate::shared::{Protocol, Storable};
use crate::sync::{AtomicU64, Ordering};

/// A snapshot is due after both so many entries and so many bytes.
const DUE_ENTRIES: u64 = 64;
const DUE_BYTES: u64 = 256 << 10;
/// What an entry counts for beside its bytes, so that small ones make a snapshot due as well.
const ENTRY_WEIGHT: u64 = 256;
/// The repeat of a client that has been forgotten would be applied again. By then this many other
/// clients have written, while it was still sending that one entry.
const MOST_CLIENTS: usize = 10_000;

pub(super) struct Follower<D: Storable> {
    common: Arc<Common>,
    cell: Arc<Cell<Version<D>>>,
    confirm: mpsc::UnboundedSender<Confirmation<D>>,
    position: u64,
    ledger: Ledger,
    /// The first states that are on their way, by client.
    pieces: HashMap<u64, Vec<u8>>,
    /// The weight of the entries since the last snapshot that this copy read or took.
    unsaved: u64,
    /// The size of that snapshot. A larger state is saved less often.
    state_size: Arc<AtomicU64>,
    saving: Option<JoinHandle<()>>,
}

impl<D: Storable> Follower<D> {
    pub fn new(
        common: Arc<Common>,
        cell: Arc<Cell<Version<D>>>,
        confirm: mpsc::UnboundedSender<Confirmation<D>>,
    ) -> Self {
        let description = &common.options.description;
        let size = description.size_hint.unwrap_or(0) / description.groups as u64;
        Self {
            common,
            cell,
            confirm,
            position: 0,
            ledger: Ledger::default(),
            pieces: HashMap::default(),
            unsaved: 0,
            state_size: Arc::new(AtomicU64::new(size)),
            saving: None,
        }
    }

    /// Returns only with what has broken the variable.
    pub async fn follow(mut self) -> Error {
        loop {
            let mut steps = Arc::clone(&self.common.log).follow(self.position);
            let error = loop {
                match steps.next().await {
                    Some(Ok(step)) => match self.take(step) {
                        Ok(()) => tokio::task::coop::consume_budget().await,
                        Err(error) => return error,
                    },
                    Some(Err(error)) => break error,
                    None => break Error::new(ErrorKind::Unavailable, "the log was cut off"),
                }
            };
            drop(steps);
            if let Err(error) = self.common.wait_out(error).await {
                return error;
            }
        }
    }

    fn take(&mut self, step: Step) -> Result<()> {
        let (Step::Entry(at, bytes) | Step::Snapshot(at, bytes)) = &step;
        self.position = *at;
        let confirmation = if let Step::Snapshot(..) = step {
            self.restore(bytes).map_err(|error| error.at(format_args!("its snapshot at {at}")))?
        } else {
            let applied = self.apply(bytes);
            let (confirmation, is_ours) =
                applied.map_err(|e| e.at(format_args!("its entry {at}")))?;
            self.consider_snapshot(bytes.len() as u64, is_ours);
            confirmation
        };
        self.common.recovered();
        self.common.advance(|now| {
            (now.position, now.identity) = (self.position, self.ledger.identity);
        });
        confirmation.into_iter().for_each(|confirmation| drop(self.confirm.send(confirmation)));
        Ok(())
    }

    /// Must come before a state is published, or a reader could act on it and leave out its causes.
    fn learn(&self, after: Clock) {
        let is_causal = self.common.options.description.protocol == Protocol::Causal;
        let own = self.ledger.identity.filter(|_| is_causal).map(|log| (log, self.position));
        self.common.store.session().learn(after.into_iter().chain(own));
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<Option<Confirmation<D>>> {
        let Image { ledger, version, after, state } = wire::unseal(bytes)?;
        (self.ledger, self.unsaved) = (ledger, 0);
        self.common.overdue.lock().take();
        self.state_size.store(bytes.len() as u64, Ordering::Relaxed);
        self.learn(after);
        self.install(state, version);
        Ok(self.ledger.clients.get(&self.common.client).map(|&(number, _)| (number, Vec::new())))
    }

    fn install(&self, part: D, version: u64) {
        self.cell.change(|old| {
            let mut next = old.clone();
            match D::__keys().filter(|_| !old.by_group.is_empty()) {
                Some(keys) => {
                    (keys.retain)(&mut next.state, &|hash| !self.common.has(hash));
                    (keys.absorb)(&mut next.state, &part);
                }
                None => next.state = part,
            }
            next.set_group(self.common.index, version);
            (Some(next), ())
        });
    }

    /// Also says whether a snapshot that falls due now is this copy's to take.
    fn apply(&mut self, bytes: &[u8]) -> Result<(Option<Confirmation<D>>, bool)> {
        // A read left it.
        if bytes.is_empty() {
            return Ok((None, true));
        }
        let Entry { client, number, log, after, body } = wire::unseal(bytes)?;
        let (clients, is_ours) = (&mut self.ledger.clients, client == self.common.client);
        if log.is_some_and(|log| Some(log) != self.ledger.identity) {
            let gone = || Error::invalid("its log has been deleted and made again");
            return if is_ours { Err(gone()) } else { Ok((None, false)) };
        }
        if clients.get(&client).is_some_and(|&(last, _)| number <= last) {
            return Ok((None, is_ours));
        }
        clients.insert(client, (number, self.position));
        if clients.len() > MOST_CLIENTS
            && let Some((&idlest, _)) = clients.iter().min_by_key(|(_, (_, position))| *position)
        {
            clients.remove(&idlest);
        }
        let mut outcomes = Vec::new();
        match body {
            Body::Start { .. } if self.ledger.identity.is_some() => {}
            Body::Start { piece, is_last } => {
                let state = self.pieces.entry(client).or_default();
                state.extend_from_slice(&piece);
                if is_last {
                    let state = wire::decode(state)?;
                    (self.ledger.identity, self.pieces) = (Some(client), HashMap::default());
                    self.learn(after);
                    self.install(state, 0);
                }
            }
            Body::Ops(ops) => {
                self.learn(after);
                outcomes = self.apply_ops(&ops)?;
            }
        }
        Ok((is_ours.then_some((number, outcomes)), is_ours))
    }

    /// Publishes the whole entry at once. An operation that panics is left out, by every copy.
    fn apply_ops(&self, ops: &[wire::Op]) -> Result<Vec<Result<Option<D::Reply>>>> {
        let index = self.common.index;
        let attempt = |old: &Version<D>, ops: &[wire::Op]| {
            catch_unwind(AssertUnwindSafe(|| {
                let (mut next, mut outcomes) = (old.clone(), Vec::with_capacity(ops.len()));
                for (if_at, op) in ops {
                    let version = next.of_group(index);
                    let op = if_at.is_none_or(|at| at == version).then(|| wire::decode(op));
                    let reply = op.transpose()?.map(|op| next.state.apply(op));
                    next.set_group(index, version + u64::from(reply.is_some()));
                    outcomes.push(Ok(reply));
                }
                Ok((next, outcomes))
            }))
        };
        let one_by_one = |old: &Version<D>| {
            let (mut next, mut outcomes) = (old.clone(), Vec::new());
            for op in ops.chunks(1) {
                match attempt(&next, op).ok().transpose()? {
                    Some((changed, outcome)) => {
                        next = changed;
                        outcomes.extend(outcome);
                    }
                    None => outcomes.push(Err(Error::invalid("the operation panicked"))),
                }
            }
            Ok((next, outcomes))
        };
        self.cell.change(|old| match attempt(old, ops).unwrap_or_else(|_| one_by_one(old)) {
            Ok((next, outcomes)) => ((next.number != old.number).then_some(next), Ok(outcomes)),
            Err(error) => (None, Err(error)),
        })
    }

    /// Every copy finds a snapshot due at the same entry, and that entry's author takes it.
    fn consider_snapshot(&mut self, bytes: u64, is_ours: bool) {
        let ledger = &mut self.ledger;
        ledger.entries += 1;
        ledger.bytes += bytes + ENTRY_WEIGHT;
        self.unsaved += bytes + ENTRY_WEIGHT;
        if ledger.entries < DUE_ENTRIES || ledger.bytes < DUE_BYTES || ledger.identity.is_none() {
            return;
        }
        (ledger.entries, ledger.bytes) = (0, 0);
        if self.unsaved < self.state_size.load(Ordering::Relaxed) {
            return;
        }
        if !self.common.progress.lock().is_open {
            *self.common.overdue.lock() = Some(Box::pin(self.snapshot()));
        } else if is_ours && self.saving.as_ref().is_none_or(JoinHandle::is_finished) {
            self.unsaved = 0;
            self.saving = Some(spawn(self.snapshot()));
        }
    }

    fn snapshot(&self) -> impl Future<Output = ()> + Send + use<D> {
        let (common, size) = (Arc::clone(&self.common), Arc::clone(&self.state_size));
        let (now, ledger, at) = (Arc::clone(&self.cell.load()), self.ledger.clone(), self.position);
        let (version, after) = (now.of_group(common.index), common.store.session().clock());
        let encode = {
            let common = Arc::clone(&common);
            move || {
                let bytes = wire::seal(&Image {
                    ledger,
                    version,
                    after,
                    state: common.part_of(&now.state),
                })?;
                // The log will be cut on the strength of it.
                wire::unseal::<Image<D>>(&bytes)?;
                Ok(bytes)
            }
        };
        async move {
            let saved = async {
                let bytes: Result<_> = spawn_blocking(encode).await.map_err(Error::invalid)?;
                let bytes = bytes?;
                size.store(bytes.len() as u64, Ordering::Relaxed);
                common.log.compact(at, bytes).await
            };
            if let Err(error) = saved.await {
                let variable = &common.options.description.name;
                tracing::warn!(variable, %error, "cannot take a snapshot, so the log grows");
            }
        }
    }
}
