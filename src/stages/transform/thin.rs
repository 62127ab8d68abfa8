//! Stages that drop duplicates or keep a sample, and count what they drop.

use std::hash::Hash;

use hashlink::LinkedHashSet;

use super::checked;
use crate::prelude::*;
use crate::stages::at_least_one;

fn thin<T: Send + 'static>(
    flow: Flow<T>,
    kind: &str,
    mut keep: impl FnMut() -> bool + Send + 'static,
) -> Flow<T> {
    flow.apply(kind, move |item, out, cx| match keep() {
        true => out.emit(item),
        false => cx.count_dropped(1),
    })
}

/// Drops the items that its `memory` shows to be repeats.
#[derive(Stage)]
#[stage(on_rewind = forget)]
struct Unique<T, M: Default, F: FnMut(&mut M, &mut T) -> bool> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    memory: M,
    is_new: F,
}

impl<T, M: Default, F: FnMut(&mut M, &mut T) -> bool> Unique<T, M, F> {
    fn new(is_new: F) -> Self {
        let (input, out, cx, memory) = Default::default();
        Self { input, out, cx, memory, is_new }
    }

    #[inline(always)]
    fn on_item(&mut self, mut item: T) -> StageResult {
        if (self.is_new)(&mut self.memory, &mut item) {
            self.out.emit(item);
        } else {
            self.cx.count_dropped(1);
        }
        Ok(())
    }

    /// What it let through may have been lost further on, so the next copy is no repeat.
    fn forget(&mut self) -> StageResult {
        self.memory = M::default();
        Ok(())
    }
}

/// Accepts the first item of each run of equal keys.
fn starts_a_run<T, K: PartialEq>(
    mut key: impl FnMut(&T) -> K,
) -> impl FnMut(&mut Option<K>, &mut T) -> bool {
    move |last, item| {
        let key = Some(key(item));
        let differs = key != *last;
        if differs {
            *last = key;
        }
        differs
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Drops, and counts, each item that equals the one before it.
    ///
    /// Emits the others, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let changes = p.iter([1, 1, 2, 2, 1]).dedup().collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(changes.get()?, [1, 2, 1]);
    /// # Ok(()) }
    /// ```
    pub fn dedup(self) -> Self
    where
        T: Clone + PartialEq,
    {
        self.then("dedup", Unique::new(starts_a_run(T::clone)))
    }

    /// Drops, and counts, each item whose key equals that of the one before it.
    ///
    /// Emits the others, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let firsts = p.iter([10, 11, 20, 12]).dedup_by_key(|n| n / 10).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(firsts.get()?, [10, 20, 12]);
    /// # Ok(()) }
    /// ```
    pub fn dedup_by_key<K: PartialEq + Send + 'static>(
        self,
        key: impl FnMut(&T) -> K + Send + 'static,
    ) -> Self {
        self.then("dedup_by_key", Unique::new(starts_a_run(key)))
    }

    /// Drops, and counts, each item whose key is among the `max_keys` seen most recently. A
    /// dropped item also counts as a sight of its key.
    ///
    /// Emits the others, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let fresh = p.iter("abacb".chars()).unique_by_key(2, |c| *c).collect::<String>();
    /// p.run().await?;
    /// assert_eq!(fresh.get()?, "abcb");
    /// # Ok(()) }
    /// ```
    pub fn unique_by_key<K: Hash + Eq + Send + 'static>(
        self,
        max_keys: usize,
        mut key: impl FnMut(&T) -> K + Send + 'static,
    ) -> Self {
        let is_new = move |recent: &mut LinkedHashSet<K>, item: &mut T| {
            // Inserting a known key moves it to the back.
            let is_new = recent.insert(key(item));
            if recent.len() > max_keys {
                recent.pop_front();
            }
            is_new
        };
        checked(self.then("unique_by_key", Unique::new(is_new)), at_least_one("max_keys", max_keys))
    }

    /// Keeps the first item and every `step`th after it. The rest are counted as dropped.
    ///
    /// Emits each item kept, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let thirds = p.iter(0..7).step_by(3).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(thirds.get()?, [0, 3, 6]);
    /// # Ok(()) }
    /// ```
    pub fn step_by(self, step: usize) -> Self {
        let mut places = (0..step).cycle();
        let kept = thin(self, "step_by", move || places.next() == Some(0));
        checked(kept, at_least_one("step", step))
    }

    /// Keeps each item with a `probability` above 0 and at most 1. The rest are counted as
    /// dropped. Within one build, the same `seed` keeps the same positions on every run.
    ///
    /// Emits each item kept, backpressures when its output is full, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let kept = p.iter(0..10_000).sample(0.1, 42).count();
    /// p.run().await?;
    /// assert!((800..1_200).contains(&kept.get()?));
    /// # Ok(()) }
    /// ```
    pub fn sample(self, probability: f64, seed: u64) -> Self {
        let check = if probability > 0.0 && probability <= 1.0 {
            Ok(())
        } else {
            Err(format!("`probability` must be above 0 and at most 1, not {probability}").into())
        };
        let mut random = fastrand::Rng::with_seed(seed);
        checked(thin(self, "sample", move || random.f64() < probability), check)
    }
}
