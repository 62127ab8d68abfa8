//! The windows that are open, and what one becomes when it closes.
//!
//! A key's windows are sorted by start and fall due in that order, so the timer queue names only the key.

use std::collections::VecDeque;
use std::hash::Hash;
use std::ops::Range;
use std::time::SystemTime;

use super::time::{self, EARLIEST, NEVER, Time};
use super::timer_queue::{TimerId, TimerQueue};
use crate::StateMap;

/// A window that has closed: its key, its times, and the value folded from its items.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window<K, A> {
    key: K,
    value: A,
    pub(super) times: Option<Range<SystemTime>>,
    count: u64,
    early: bool,
    pub(super) partial: bool,
}

impl<K, A> Window<K, A> {
    /// The key of its items, or `()` without [`by_key`](super::Windows::by_key).
    pub fn key(&self) -> &K {
        &self.key
    }

    /// What was folded from its items.
    pub fn value(&self) -> &A {
        &self.value
    }

    /// Takes the value.
    pub fn into_value(self) -> A {
        self.value
    }

    /// Takes the key and the value.
    pub fn into_parts(self) -> (K, A) {
        (self.key, self.value)
    }

    /// The first time that it covers. `None` for a window by count.
    pub fn start(&self) -> Option<SystemTime> {
        self.times.as_ref().map(|times| times.start)
    }

    /// The first time after it. `None` for a window by count.
    pub fn end(&self) -> Option<SystemTime> {
        self.times.as_ref().map(|times| times.end)
    }

    /// How many items went into it: at least 1.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether it was emitted before its end, because the input ended or because of
    /// [`max_open`](super::Windows::max_open).
    pub fn is_early(&self) -> bool {
        self.early
    }

    /// Whether a shutdown or an edit has cut it short, so that it lacks items which were to come.
    pub fn is_partial(&self) -> bool {
        self.partial
    }
}

/// How items become a value.
pub(super) struct Folder<T, A> {
    /// Gets `None` with a window's first item.
    pub add: Box<dyn FnMut(Option<A>, T) -> A + Send>,
    pub merge: Option<Box<dyn FnMut(A, A) -> A + Send>>,
    /// For windows that overlap.
    pub copy: Option<fn(&T) -> T>,
}

#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Open<A> {
    pub span: Range<Time>,
    pub value: Option<A>,
    pub count: u64,
    pub timer_id: TimerId,
}

/// All that the window stage remembers.
pub(super) struct OpenWindows<K, A> {
    pub by_key: StateMap<K, VecDeque<Open<A>>>,
    pub timers: TimerQueue<K>,
    by_count: bool,
    /// A time at which a sliding window starts.
    pub origin: Time,
    /// The watermark, the clock, or the number of items taken.
    pub now: Time,
}

impl<K: Hash + Eq + Clone, A> OpenWindows<K, A> {
    pub fn new(by_count: bool) -> Self {
        let now = if by_count { 0 } else { EARLIEST };
        Self { by_key: StateMap::new(), timers: TimerQueue::default(), by_count, origin: 0, now }
    }

    pub fn len(&self) -> usize {
        self.timers.len()
    }

    /// How many items are in the windows. Of windows that overlap, it counts those that do not.
    pub fn items(&self) -> u64 {
        let of_key = |windows: &VecDeque<Open<A>>| {
            let mut covered = Time::MIN;
            let apart = windows.iter().filter(|open| {
                let is_apart = open.span.start >= covered;
                covered = if is_apart { open.span.end } else { covered };
                is_apart
            });
            apart.map(|open| open.count).sum::<u64>()
        };
        self.by_key.values().map(of_key).sum()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.timers.next_due()
    }

    /// The start of the first sliding window that covers `time`.
    pub fn first_start(&self, time: Time, size: Time, step: Time) -> Time {
        let since = time - size - self.origin;
        // Dividing 128 bits takes several times as long, and these hold five centuries.
        let into = i64::try_from(since).ok().zip(i64::try_from(step).ok());
        time - size + step
            - into.map_or_else(|| since.rem_euclid(step), |(a, b)| a.rem_euclid(b).into())
    }

    /// Adds an item to each sliding window that covers `time`.
    pub fn add_at<T>(
        &mut self,
        (key, item): (K, T),
        time: Time,
        (size, step): (Time, Time),
        folder: &mut Folder<T, A>,
    ) {
        let mut start = self.first_start(time, size, step);
        let windows = match self.by_key.get_mut(&key) {
            Some(windows) => windows,
            None => self.by_key.get_or_insert_with(key.clone(), || VecDeque::with_capacity(1)),
        };
        let first = windows.partition_point(|open| open.span.start < start);
        let mut at = first;
        while start <= time {
            if windows.get(at).is_none_or(|open| open.span.start != start) {
                let timer_id = self.timers.add(start + size, key.clone());
                windows.insert(at, Open::new(start..start + size, timer_id));
            }
            (at, start) = (at + 1, start + step);
        }
        folder.add_to_each(windows.range_mut(first..at), item);
    }

    /// Adds an item to its key's sliding windows by count. Returns the one that it fills.
    pub fn add_next<T>(
        &mut self,
        (key, item): (K, T),
        (size, step): (Time, Time),
        folder: &mut Folder<T, A>,
    ) -> Option<Window<K, A>> {
        let windows = self.by_key.get_or_insert_with(key.clone(), || VecDeque::with_capacity(1));
        if windows.back().is_none_or(|newest| Time::from(newest.count) == step) {
            windows.push_back(Open::new(0..size, self.timers.add(NEVER, key)));
        }
        folder.add_to_each(windows.iter_mut(), item);
        let full = windows.front().filter(|oldest| Time::from(oldest.count) == size)?;
        let key = self.timers.remove(full.timer_id)?;
        self.close(key, false)
    }

    /// Adds an item as a session of its own, joined with those that `span` overlaps.
    pub fn add_session<T>(
        &mut self,
        (key, item): (K, T),
        mut span: Range<Time>,
        folder: &mut Folder<T, A>,
    ) {
        let sessions = self.by_key.get_or_insert_with(key.clone(), || VecDeque::with_capacity(1));
        let at = sessions.partition_point(|open| open.span.end <= span.start);
        let (mut value, mut count) = (None, 1);
        while sessions.get(at).is_some_and(|open| open.span.start < span.end)
            && let Some(open) = sessions.remove(at)
        {
            self.timers.remove(open.timer_id);
            span = span.start.min(open.span.start)..span.end.max(open.span.end);
            count += open.count;
            // Only an item out of order can join two, and validation asks for `merge` then.
            value = match (value, open.value, &mut folder.merge) {
                (Some(earlier), Some(later), Some(merge)) => Some(merge(earlier, later)),
                (earlier, later, _) => earlier.or(later),
            };
        }
        let (value, timer_id) = (Some((folder.add)(value, item)), self.timers.add(span.end, key));
        sessions.insert(at, Open { span, value, count, timer_id });
    }

    /// Closes the window that is due first, if that is at or before `limit`.
    pub fn close_due(&mut self, limit: Time) -> Option<Window<K, A>> {
        let (timer_id, key) = self.timers.take_due(limit)?;
        self.close(key, timer_id.due > self.now)
    }

    fn close(&mut self, key: K, early: bool) -> Option<Window<K, A>> {
        let windows = self.by_key.get_mut(&key)?;
        let Open { span, value, count, .. } = windows.pop_front()?;
        if windows.is_empty() {
            self.by_key.remove(&key);
        }
        let times =
            (!self.by_count).then(|| time::to_system(span.start)..time::to_system(span.end));
        Some(Window { key, value: value?, times, count, early, partial: false })
    }
}

impl<A> Open<A> {
    fn new(span: Range<Time>, timer_id: TimerId) -> Self {
        Self { span, value: None, count: 0, timer_id }
    }
}

impl<T, A> Folder<T, A> {
    fn add_to_each<'a>(
        &mut self,
        mut windows: impl DoubleEndedIterator<Item = &'a mut Open<A>>,
        item: T,
    ) where
        A: 'a,
    {
        let mut add = |open: &mut Open<A>, item| {
            open.value = Some((self.add)(open.value.take(), item));
            open.count += 1;
        };
        let Some(last) = windows.next_back() else { return };
        if let Some(copy) = self.copy {
            windows.for_each(|open| add(open, copy(&item)));
        }
        add(last, item);
    }
}
