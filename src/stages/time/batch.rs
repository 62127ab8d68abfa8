//! Gathering items into batches. Batching without a key is batching by the key `()`.

use std::hash::Hash;
use std::time::Duration;

use hashlink::LinkedHashMap;
use tokio::time::Instant;

use super::{BatchLimits, deadline_after};
use crate::Hold;
use crate::prelude::*;
use crate::stages::{all_of, at_least_one};

/// Batches are large, so few of them wait in the pipe.
const BATCHES_IN_PIPE: usize = 2;

/// A batch that is neither empty nor full.
struct OpenBatch<T> {
    items: Vec<T>,
    bytes: usize,
    _hold: Hold,
}

#[derive(Stage)]
#[stage(on_validate = validate, before_signal = send_all, on_finish = send_all)]
#[stage(on_close = close, checkpoints = holds)]
struct Batch<T, K: Hash + Eq + Clone, U, F: FnMut(&T) -> K> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<U>,
    /// Set for the earliest deadline, or for an earlier one whose batch has gone.
    #[timer(send_due)]
    timer: Timer,
    #[context]
    cx: StageContext,
    /// In the order of their last item, so a busy key is the last to be evicted.
    open: LinkedHashMap<K, OpenBatch<T>>,
    /// The same keys, in the order of their first item.
    deadlines: LinkedHashMap<K, Instant>,
    limits: BatchLimits<T>,
    max_keys: usize,
    key: F,
    wrap: fn(K, Vec<T>) -> U,
}

impl<T: Send + 'static, K: Hash + Eq + Clone, U, F: FnMut(&T) -> K> Batch<T, K, U, F> {
    fn new(limits: BatchLimits<T>, max_keys: usize, key: F, wrap: fn(K, Vec<T>) -> U) -> Self {
        let (input, out, timer, cx, open, deadlines) = Default::default();
        Self { input, out, timer, cx, open, deadlines, limits, max_keys, key, wrap }
    }

    fn validate(&mut self) -> StageResult {
        all_of([self.limits.validate(), at_least_one("max_keys", self.max_keys)])
    }

    #[inline]
    fn on_item(&mut self, item: T) -> StageResult {
        let (key, bytes) = ((self.key)(&item), self.limits.bytes_of(&item));
        // A run of one key needs no hashing.
        let batch = match self.open.iter_mut().next_back() {
            Some((last, batch)) if *last == key => Some(batch),
            _ => self.open.to_back(&key),
        };
        match batch {
            Some(batch) if self.limits.fits(batch.bytes, bytes) => {
                batch.items.push(item);
                batch.bytes += bytes;
                if self.limits.is_full(batch.items.len(), batch.bytes) {
                    self.send(&key);
                }
            }
            Some(_) => {
                self.send(&key);
                self.begin(key, item, bytes);
            }
            None => self.begin(key, item, bytes),
        }
        Ok(())
    }

    fn begin(&mut self, key: K, item: T, bytes: usize) {
        let items = vec![item];
        if self.limits.is_full(1, bytes) {
            return self.out.emit_tallied((self.wrap)(key, items));
        }
        if self.open.len() == self.max_keys
            && let Some((idlest, batch)) = self.open.pop_front()
        {
            self.emit(idlest, batch);
        }
        let deadline = deadline_after(self.limits.timeout);
        if self.open.is_empty() {
            self.timer.at(deadline);
        }
        self.deadlines.insert(key.clone(), deadline);
        self.open.insert(key, OpenBatch { items, bytes, _hold: self.cx.hold() });
    }

    fn send(&mut self, key: &K) {
        if let Some((key, batch)) = self.open.remove_entry(key) {
            self.emit(key, batch);
        }
    }

    fn emit(&mut self, key: K, batch: OpenBatch<T>) {
        self.deadlines.remove(&key);
        if self.deadlines.is_empty() {
            self.timer.cancel();
        }
        self.out.emit_tallied_as(batch.items.len(), (self.wrap)(key, batch.items));
    }

    fn send_due(&mut self) -> StageResult {
        let now = Instant::now();
        while let Some(oldest) = self.deadlines.front_entry() {
            if *oldest.get() > now {
                self.timer.at(*oldest.get());
                break;
            }
            let (key, _) = oldest.remove_entry();
            self.send(&key);
        }
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.give_back(self.open.drain().flat_map(|(_, batch)| batch.items));
        Ok(())
    }

    fn send_all(&mut self) -> StageResult {
        while let Some((key, _)) = self.deadlines.pop_front() {
            self.send(&key);
        }
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Gathers items into batches of at most `size`. Its pipe holds 2 batches.
    ///
    /// Emits a batch when it is full, `timeout` after its first item, before a signal, and at the
    /// end; never an empty one. Backpressures when its output is full. Finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let batches = p.iter(1..=5).batch(2, Duration::from_secs(60)).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(batches.get()?, [vec![1, 2], vec![3, 4], vec![5]]);
    /// # Ok(()) }
    /// ```
    pub fn batch(self, size: usize, timeout: Duration) -> Flow<Vec<T>> {
        self.batch_with(BatchLimits::new(size, timeout))
    }

    /// [`batch`](Self::batch) with more limits, such as one in bytes. It is named like `batch`.
    ///
    /// Also emits a batch when the next item would not fit into it.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let limits = teejoin::stages::BatchLimits::new(100, Duration::from_secs(1));
    /// let words = p.iter(["tee", "and", "join"]);
    /// let batches = words.batch_with(limits.max_bytes(8, |word: &&str| word.len())).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(batches.get()?, [vec!["tee", "and"], vec!["join"]]);
    /// # Ok(()) }
    /// ```
    pub fn batch_with(self, limits: BatchLimits<T>) -> Flow<Vec<T>> {
        let stage = Batch::new(limits, 1, |_: &T| (), |(), items| items);
        self.then("batch", stage).capacity(BATCHES_IN_PIPE)
    }

    /// Gathers a batch for each key, with at most `max_keys` open at a time. Its pipe holds 2
    /// batches.
    ///
    /// Emits a batch when it reaches one of its `limits`, or when a new key needs its place and it
    /// has gone longest without an item. Emits all, oldest first, before a signal and at the end.
    /// Backpressures when its output is full. Finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let limits = teejoin::stages::BatchLimits::new(2, Duration::from_secs(1));
    /// let batches = p.iter(1..=4).batch_by_key(limits, 1_000, |n| n % 2).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(batches.get()?, [(1, vec![1, 3]), (0, vec![2, 4])]);
    /// # Ok(()) }
    /// ```
    pub fn batch_by_key<K: Hash + Eq + Clone + Send + 'static>(
        self,
        limits: BatchLimits<T>,
        max_keys: usize,
        key: impl FnMut(&T) -> K + Send + 'static,
    ) -> Flow<(K, Vec<T>)> {
        let stage = Batch::new(limits, max_keys, key, |key, items| (key, items));
        self.then("batch_by_key", stage).capacity(BATCHES_IN_PIPE)
    }
}
