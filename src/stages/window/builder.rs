//! Describing windows, and adding their stage.

use std::fmt;
use std::hash::Hash;
use std::time::SystemTime;

use super::Getter;
use super::open::{Folder, Window};
use super::shape::{Shape, WindowSize};
use super::stage::{Settings, Windower, WindowsCodec};
use crate::Configure;
use crate::stages::{DEFAULT_LIMIT, checkpoints};
use crate::{Flow, Target};

pub(crate) const IN_A_LOOP: &str =
    "the loop would not wait for what it keeps, nor a watermark for the loop";

/// A flow that is to be cut into windows. [`fold`](Self::fold) or [`collect`](Self::collect) adds
/// the stage.
///
/// Windows that are sized by a `Duration` follow tokio's clock and start when the stage does,
/// unless they go by [`event_time`](Self::event_time).
///
/// The stage emits a [`Window`] when it is full or its time has passed, and those still open when
/// the input ends; never an empty one. Windows leave in the order of their ends. A signal closes no
/// window. It backpressures when an output is full, and finishes with its input. It keeps one value
/// for each open window. Checkpoints pass it only with `saved`.
#[must_use = "call `fold` or `collect` to add the stage"]
pub struct Windows<T, K = ()> {
    flow: Flow<T>,
    kind: &'static str,
    pub(super) settings: Settings<T>,
    key_of: Getter<T, K>,
    copy: Option<fn(&T) -> T>,
    late: Option<Target<T>>,
}

impl<T: Send + 'static> Flow<T> {
    /// Cuts the flow into windows that follow one another, each of `size` items or that long.
    ///
    /// [`Windows`] says when the stage emits, backpressures and finishes.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let sums = p.iter(1..=5).tumbling_window(2).fold(0, |sum, n| sum + n);
    /// let sums = sums.map(|window| window.into_value()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(sums.get()?, [3, 7, 5]);
    /// # Ok(()) }
    /// ```
    pub fn tumbling_window(self, size: impl Into<WindowSize>) -> Windows<T> {
        let size = size.into();
        Windows::new(self, "tumbling_window", Shape::Sliding { size, step: size }, None)
    }

    /// Cuts the flow into windows of `size` that overlap: a new one starts every `step`.
    ///
    /// An item is folded into each window that covers it. `size` is from 1 to 100,000 times `step`.
    /// [`Windows`] says when the stage emits, backpressures and finishes.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let full = p.iter(1..=4).sliding_window(3, 1).collect().filter(|w| !w.is_early());
    /// let full = full.map(|window| window.into_value()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(full.get()?, [[1, 2, 3], [2, 3, 4]]);
    /// # Ok(()) }
    /// ```
    pub fn sliding_window<S: Into<WindowSize>>(self, size: S, step: S) -> Windows<T>
    where
        T: Clone,
    {
        let shape = Shape::Sliding { size: size.into(), step: step.into() };
        Windows::new(self, "sliding_window", shape, Some(T::clone))
    }

    /// Cuts the flow into sessions, each of which ends `gap` after its last item.
    ///
    /// A gap by count is that many items of other keys. [`Windows`] says when the stage emits,
    /// backpressures and finishes.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::{Duration, UNIX_EPOCH};
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let time = |second: &u64| UNIX_EPOCH + Duration::from_secs(*second);
    /// let p = Pipeline::new();
    /// let visits = p.iter([0, 20, 90]).session_window(Duration::from_secs(30)).event_time(time);
    /// let visits = visits.collect().map(|visit| visit.into_value()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(visits.get()?, [vec![0, 20], vec![90]]);
    /// # Ok(()) }
    /// ```
    pub fn session_window(self, gap: impl Into<WindowSize>) -> Windows<T> {
        Windows::new(self, "session_window", Shape::Session { gap: gap.into() }, None)
    }
}

impl<T: Send + 'static> Windows<T> {
    fn new(flow: Flow<T>, kind: &'static str, shape: Shape, copy: Option<fn(&T) -> T>) -> Self {
        let settings = Settings {
            shape,
            time_of: None,
            max_open: usize::MAX,
            limit: DEFAULT_LIMIT,
            #[cfg(feature = "record")]
            zone: jiff::tz::TimeZone::UTC,
        };
        Self { flow, kind, settings, key_of: Box::new(|_| ()), copy, late: None }
    }

    /// Gives each key windows of its own. A key takes memory only while it has an open window.
    pub fn by_key<K>(self, key: impl FnMut(&T) -> K + Send + 'static) -> Windows<T, K> {
        let Self { flow, kind, settings, copy, late, .. } = self;
        Windows { flow, kind, settings, key_of: Box::new(key), copy, late }
    }
}

impl<T: Send + 'static, K: Hash + Eq + Clone + Send + 'static> Windows<T, K> {
    /// Goes by the times of the items, with windows aligned to 1970-01-01 00:00 UTC.
    ///
    /// A window closes when a watermark reaches its end. Without [`Flow::watermarks`] or another
    /// source of them upstream, all stay open until the input ends.
    pub fn event_time(mut self, time: impl FnMut(&T) -> SystemTime + Send + 'static) -> Self {
        self.settings.time_of = Some(Box::new(time));
        self
    }

    /// Keeps at most this many windows open, over all keys, by emitting the one that is due first
    /// [early](Window::is_early). Later items open it anew.
    pub fn max_open(mut self, windows: usize) -> Self {
        self.settings.max_open = windows;
        self
    }

    /// Fails the run if more windows than this are open. The default is 10,000,000.
    pub fn limit(mut self, windows: usize) -> Self {
        self.settings.limit = windows;
        self
    }

    /// Has [days, weeks and months](WindowSize::days) be those of a zone such as `Europe/Oslo`, and
    /// not of UTC. Needs the feature `record`.
    #[cfg(feature = "record")]
    pub fn in_zone(mut self, name: &str) -> Self {
        match jiff::tz::TimeZone::get(name) {
            Ok(zone) => self.settings.zone = zone,
            Err(_) => {
                self.flow.stage_ref().fault(format!("its windows' zone, {name:?}, is unknown"))
            }
        }
        self
    }

    /// Also returns the flow of late items. Without it, each is an error under the stage's policy.
    ///
    /// An item is late once the watermark has reached the end of its first window, or, with
    /// sessions, has passed the item's time. It then goes into no window.
    pub fn with_late(mut self) -> (Self, Flow<T>) {
        let (target, late) = self.flow.pipeline().relay_as("late");
        self.late = Some(target);
        (self, late)
    }

    /// Folds each window's items, in the order they come, as [`Iterator::fold`] does.
    ///
    /// Sessions by event time need [`fold_and_merge`](Self::fold_and_merge).
    pub fn fold<A: Clone + Send + 'static>(
        self,
        initial: A,
        f: impl FnMut(A, T) -> A + Send + 'static,
    ) -> Flow<Window<K, A>> {
        self.add(move || initial.clone(), f, None, None)
    }

    /// [`fold`](Self::fold), with a way to merge the values of an earlier and a later session when
    /// an item out of order fills the gap between them.
    pub fn fold_and_merge<A: Clone + Send + 'static>(
        self,
        initial: A,
        f: impl FnMut(A, T) -> A + Send + 'static,
        merge: impl FnMut(A, A) -> A + Send + 'static,
    ) -> Flow<Window<K, A>> {
        self.add(move || initial.clone(), f, Some(Box::new(merge)), None)
    }

    /// Collects each window's items, all in memory, in the order they come. When two sessions
    /// merge, the earlier one's items go first.
    pub fn collect(self) -> Flow<Window<K, Vec<T>>> {
        self.add_collecting(None)
    }

    pub(super) fn add_collecting(self, codec: WindowsCodec<K, Vec<T>>) -> Flow<Window<K, Vec<T>>> {
        fn extend<T>(mut items: Vec<T>, more: impl IntoIterator<Item = T>) -> Vec<T> {
            items.extend(more);
            items
        }
        self.add(Vec::new, |items, item| extend(items, [item]), Some(Box::new(extend)), codec)
    }

    pub(super) fn add<A: Send + 'static>(
        self,
        initial: impl Fn() -> A + Send + 'static,
        mut f: impl FnMut(A, T) -> A + Send + 'static,
        merge: Option<Box<dyn FnMut(A, A) -> A + Send>>,
        codec: WindowsCodec<K, A>,
    ) -> Flow<Window<K, A>> {
        let add = Box::new(move |value: Option<A>, item| f(value.unwrap_or_else(&initial), item));
        let folder = Folder { add, merge, copy: self.copy };
        let saves = codec.is_some();
        let stage = Windower::new(self.settings, self.key_of, folder, codec);
        let ports = self.flow.pipeline().add_unnamed(self.kind, stage);
        self.flow.to(ports.input);
        ports.out.stage_ref().refuse_loops(IN_A_LOOP);
        if let Some(target) = self.late {
            ports.late.to(target);
        }
        let why = "a crash would lose its open windows. Make them `saved`, and give the pipeline \
                   `checkpoints`";
        if !saves {
            return checkpoints::unsaved(ports.out, why);
        }
        ports.out.stage_ref().sends_old_items();
        ports.out
    }
}

impl<T, K> fmt::Debug for Windows<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Windows").field("shape", &self.settings.shape).finish_non_exhaustive()
    }
}
