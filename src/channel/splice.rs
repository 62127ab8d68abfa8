//! Moving pipes between sockets and telling the stages, in one step or not at all.
//!
//! It holds all their locks at once. That is safe because a run makes one splice at a time, and
//! nothing else holds two of them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::{Mailbox, PipeRef, Socket};
use crate::sync::Ordering;

/// `K` names what a part of the splice depends on, for when that has ended.
pub struct Splice<M, K> {
    pub moves: Vec<Move<K>>,
    pub letters: Vec<Letter<M, K>>,
}

pub struct Move<K> {
    pub what: Cargo<K>,
    pub to: Arc<Socket>,
    /// With `None`, a socket that has ended closes the pipes.
    pub required: Option<K>,
}

pub enum Cargo<K> {
    Pipe(PipeRef),
    /// All the pipes of a socket, which must not have ended.
    Contents(Arc<Socket>, K),
}

pub struct Letter<M, K> {
    pub to: Arc<Mailbox<M>>,
    pub content: M,
    /// With `None`, a closed mailbox does without.
    pub required: Option<K>,
}

impl<M, K> Default for Splice<M, K> {
    fn default() -> Self {
        Self { moves: Vec::new(), letters: Vec::new() }
    }
}

impl<M, K: Clone> Splice<M, K> {
    /// Calls `meanwhile` once it is sure to succeed, before any stage can see the change. The
    /// caller wakes the readers of the letters.
    pub fn apply(self, meanwhile: impl FnOnce()) -> Result<(), K> {
        let Self { moves, letters } = self;
        let sockets = distinct(moves.iter().flat_map(|Move { what, to, .. }| {
            let from = if let Cargo::Contents(from, _) = what { Some(from) } else { None };
            from.into_iter().chain([to])
        }));
        let mailboxes = distinct(letters.iter().map(|letter| &letter.to));
        let mut plugs: HashMap<_, _> =
            sockets.iter().map(|socket| (Arc::as_ptr(socket), socket.plugs.lock())).collect();
        let mut mail: HashMap<_, _> = mailboxes
            .iter()
            .map(|mailbox| (Arc::as_ptr(mailbox), mailbox.letters.lock()))
            .collect();

        for Move { what, to, required } in &moves {
            let has_ended = |socket| plugs[&Arc::as_ptr(socket)].ended;
            match (what, required) {
                (Cargo::Contents(from, key), _) if has_ended(from) => return Err(key.clone()),
                (_, Some(key)) if has_ended(to) => return Err(key.clone()),
                _ => {}
            }
        }
        let refused = letters.iter().filter(|letter| mail[&Arc::as_ptr(&letter.to)].is_none());
        if let Some(key) = refused.filter_map(|letter| letter.required.clone()).next() {
            return Err(key);
        }
        meanwhile();

        // All are emptied before any is filled, so that two sockets can swap.
        let mut unplug = |what: &Cargo<K>| match what {
            Cargo::Pipe(pipe) => VecDeque::from([Arc::clone(pipe)]),
            Cargo::Contents(from, _) => (plugs.get_mut(&Arc::as_ptr(from)))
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
        for Letter { to, content, .. } in letters {
            match mail.get_mut(&Arc::as_ptr(&to)).and_then(|letters| letters.as_mut()) {
                Some(letters) => {
                    letters.push_back(content);
                    to.has_mail.store(true, Ordering::Relaxed);
                }
                None => unread.push(content),
            }
        }
        sockets.iter().for_each(|socket| socket.changed.store(true, Ordering::Relaxed));
        // What follows may run the `Drop` of a user's type.
        drop((plugs, mail));
        unwanted.iter().for_each(|pipe| pipe.close());
        sockets.iter().for_each(|socket| socket.wake_reader());
        Ok(())
    }
}

fn distinct<'a, T: 'a>(all: impl Iterator<Item = &'a Arc<T>>) -> Vec<Arc<T>> {
    let mut seen = HashSet::new();
    all.filter(|one| seen.insert(Arc::as_ptr(one))).cloned().collect()
}
