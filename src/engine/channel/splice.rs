//! Moving pipes between input queues and telling the stages, in one step or not at all.
//!
//! It holds all their locks at once. That is safe because a run makes one splice at a time, and
//! nothing else holds two of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::{InputQueue, Mailbox, PipeRef};
use crate::sync::Ordering;

/// `K` names what a part of the splice depends on, for when that has ended.
pub struct Splice<M, K> {
    pub moves: Vec<Move<K>>,
    pub messages: Vec<Message<M, K>>,
}

pub struct Move<K> {
    pub what: Moved<K>,
    pub to: Arc<InputQueue>,
    /// With `None`, an input queue that has ended closes the pipes.
    pub required: Option<K>,
}

pub enum Moved<K> {
    Pipe(PipeRef),
    /// All the pipes of an input queue, which must not have ended.
    Contents(Arc<InputQueue>, K),
}

pub struct Message<M, K> {
    pub to: Arc<Mailbox<M>>,
    pub content: M,
    /// With `None`, a closed mailbox does without.
    pub required: Option<K>,
}

impl<M, K> Default for Splice<M, K> {
    fn default() -> Self {
        Self { moves: Vec::new(), messages: Vec::new() }
    }
}

impl<M, K: Clone> Splice<M, K> {
    /// Calls `meanwhile` once it is sure to succeed, before any stage can see the change. The
    /// caller wakes the readers of the messages.
    pub fn apply(self, meanwhile: impl FnOnce()) -> Result<(), K> {
        let Self { moves, messages } = self;
        let sockets = distinct(moves.iter().flat_map(|Move { what, to, .. }| {
            let from = if let Moved::Contents(from, _) = what { Some(from) } else { None };
            from.into_iter().chain([to])
        }));
        let mailboxes = distinct(messages.iter().map(|message| &message.to));
        let mut plugs: BTreeMap<_, _> =
            sockets.iter().map(|queue| (Arc::as_ptr(queue), queue.plugs.lock())).collect();
        let mut mail: BTreeMap<_, _> = mailboxes
            .iter()
            .map(|mailbox| (Arc::as_ptr(mailbox), mailbox.messages.lock()))
            .collect();

        for Move { what, to, required } in &moves {
            let has_ended = |queue| plugs[&Arc::as_ptr(queue)].ended;
            match (what, required) {
                (Moved::Contents(from, key), _) if has_ended(from) => return Err(key.clone()),
                (_, Some(key)) if has_ended(to) => return Err(key.clone()),
                _ => {}
            }
        }
        let refused = messages.iter().filter(|message| mail[&Arc::as_ptr(&message.to)].is_none());
        if let Some(key) = refused.filter_map(|message| message.required.clone()).next() {
            return Err(key);
        }
        meanwhile();

        // All are emptied before any is filled, so that two input queues can swap.
        let mut unplug = |what: &Moved<K>| match what {
            Moved::Pipe(pipe) => VecDeque::from([Arc::clone(pipe)]),
            Moved::Contents(from, _) => (plugs.get_mut(&Arc::as_ptr(from)))
                .map_or_else(VecDeque::new, |plugs| std::mem::take(&mut plugs.pipes)),
        };
        let in_transit: Vec<_> = moves.iter().map(|step| unplug(&step.what)).collect();
        let mut unwanted = Vec::new();
        for (Move { to, .. }, pipes) in moves.iter().zip(in_transit) {
            match plugs.get_mut(&Arc::as_ptr(to)).filter(|plugs| !plugs.ended) {
                Some(plugs) => {
                    pipes.iter().for_each(|pipe| pipe.credit().stretch_to(plugs.stretch));
                    plugs.pipes.extend(pipes);
                    plugs.in_use = true;
                }
                None => unwanted.extend(pipes),
            }
        }
        let mut unread = Vec::new();
        for Message { to, content, .. } in messages {
            match mail.get_mut(&Arc::as_ptr(&to)).and_then(|messages| messages.as_mut()) {
                Some(messages) => {
                    messages.push_back(content);
                    to.has_mail.store(true, Ordering::Relaxed);
                }
                None => unread.push(content),
            }
        }
        sockets.iter().for_each(|queue| queue.changed.store(true, Ordering::Relaxed));
        // What follows may run the `Drop` of a user's type.
        drop((plugs, mail));
        unwanted.iter().for_each(|pipe| pipe.close());
        sockets.iter().for_each(|queue| queue.wake_reader());
        Ok(())
    }
}

fn distinct<'a, T: 'a>(all: impl Iterator<Item = &'a Arc<T>>) -> Vec<Arc<T>> {
    let mut seen = BTreeSet::new();
    all.filter(|one| seen.insert(Arc::as_ptr(one))).cloned().collect()
}
