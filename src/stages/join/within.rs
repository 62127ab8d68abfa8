//! Describing a join of items that are close in time.

use std::fmt;
use std::hash::Hash;
use std::time::{Duration, SystemTime};

use super::within_stage::{Reading, Settings, Within};
use crate::stages::window::IN_A_LOOP;
use crate::stages::{DEFAULT_LIMIT, checkpoints};
use crate::{Configure, Flow, Target};

/// Two flows that are to be joined by key and time. [`inner`](Self::inner) adds the stage.
#[must_use = "call `inner` to add the stage"]
pub struct JoinWithin<L, R, K> {
    flows: (Flow<L>, Flow<R>),
    late: Option<(Target<L>, Target<R>)>,
    unmatched: Option<(Target<L>, Target<R>)>,
    settings: Settings<L, R, K>,
}

impl<T: Send + 'static> Flow<T> {
    /// Pairs each item with every item of `right` that has the same key and is at most `within`
    /// earlier or later: by tokio's clock when they come, or by
    /// [`event_time`](JoinWithin::event_time).
    ///
    /// Emits a pair when its second item comes, so their order depends on how the inputs
    /// interleave. Backpressures when an output is full. Finishes when both inputs have ended. It
    /// keeps each item until the clock or the watermark is `within` past it.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::{Duration, UNIX_EPOCH};
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let time = |(_, second): &(&str, u64)| UNIX_EPOCH + Duration::from_secs(*second);
    /// let p = Pipeline::new();
    /// let orders = p.iter([("ann", 0), ("bob", 5)]);
    /// let payments = p.iter([("ann", 40), ("bob", 300)]);
    /// let join = orders.join_within(payments, Duration::from_secs(60), |o| o.0, |p| p.0);
    /// let paid = join.event_time(time, time).inner().collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(paid.get()?, [(("ann", 0), ("ann", 40))]);
    /// # Ok(()) }
    /// ```
    pub fn join_within<R, K>(
        self,
        right: Flow<R>,
        within: Duration,
        left_key: impl FnMut(&T) -> K + Send + 'static,
        right_key: impl FnMut(&R) -> K + Send + 'static,
    ) -> JoinWithin<T, R, K> {
        let settings = Settings {
            left: Reading { key_of: Box::new(left_key), time_of: None },
            right: Reading { key_of: Box::new(right_key), time_of: None },
            within,
            max_items: usize::MAX,
            limit: DEFAULT_LIMIT,
            codec: None,
            when_cut_short: None,
        };
        JoinWithin { flows: (self, right), late: None, unmatched: None, settings }
    }
}

impl<L, R, K> JoinWithin<L, R, K>
where
    L: Clone + Send + 'static,
    R: Clone + Send + 'static,
    K: Hash + Eq + Clone + Send + 'static,
{
    /// Goes by the times of the items. The stage's watermark is the earlier of its inputs', so give
    /// both [`watermarks`](Flow::watermarks). All that one side is ahead of the other is kept.
    pub fn event_time(
        mut self,
        left: impl FnMut(&L) -> SystemTime + Send + 'static,
        right: impl FnMut(&R) -> SystemTime + Send + 'static,
    ) -> Self {
        self.settings.left.time_of = Some(Box::new(left));
        self.settings.right.time_of = Some(Box::new(right));
        self
    }

    /// Keeps at most this many items, of both sides together, by dropping and counting the oldest.
    pub fn max_items(mut self, items: usize) -> Self {
        self.settings.max_items = items;
        self
    }

    /// Fails the run if it would keep more items than this. The default is 10,000,000.
    pub fn limit(mut self, items: usize) -> Self {
        self.settings.limit = items;
        self
    }

    /// Marks the items that a stop leaves unmatched before their time is up.
    #[cfg(feature = "config")]
    pub(crate) fn when_cut_short(mut self, marks: super::within_stage::Marks<L, R>) -> Self {
        self.settings.when_cut_short = Some(marks);
        self
    }

    /// Also returns the flows of the left and the right items that are older than the stage's
    /// watermark. They are never paired. Without this, each is an error under the stage's policy.
    pub fn with_late(mut self) -> (Self, Flow<L>, Flow<R>) {
        let p = self.flows.0.pipeline();
        let ((to_left, left), (to_right, right)) = (p.relay_as("late"), p.relay_as("late"));
        self.late = Some((to_left, to_right));
        (self, left, right)
    }

    /// Also returns the flows of the left and the right items that have found no partner when their
    /// time is up, or the inputs have ended. They are otherwise dropped and counted.
    pub fn with_unmatched(mut self) -> (Self, Flow<L>, Flow<R>) {
        let p = self.flows.0.pipeline();
        let ((to_left, left), (to_right, right)) =
            (p.relay_as("unmatched"), p.relay_as("unmatched"));
        self.unmatched = Some((to_left, to_right));
        (self, left, right)
    }

    /// Saves the waiting items at each checkpoint, and goes on with them in a later run or after an
    /// edit. Name the stage, since its state is stored under its name. Needs the feature `serde`.
    #[cfg(feature = "serde")]
    pub fn saved(mut self) -> Self
    where
        L: serde::Serialize + serde::de::DeserializeOwned,
        R: serde::Serialize + serde::de::DeserializeOwned,
        K: serde::Serialize + serde::de::DeserializeOwned,
    {
        self.settings.codec = Some(Box::new(super::waiting::WaitingFormat));
        self
    }

    /// Adds the stage, and returns the flow of pairs.
    pub fn inner(self) -> Flow<(L, R)> {
        let (saves, is_timed) =
            (self.settings.codec.is_some(), self.settings.left.time_of.is_some());
        let ports = self.flows.0.pipeline().add_unnamed("join_within", Within::new(self.settings));
        ports.out.stage_ref().refuse_loops(IN_A_LOOP);
        self.flows.0.to(ports.left);
        self.flows.1.to(ports.right);
        if let Some((left, right)) = self.late {
            ports.late_left.to(left);
            ports.late_right.to(right);
        }
        if let Some((left, right)) = self.unmatched {
            ports.unmatched_left.to(left);
            ports.unmatched_right.to(right);
        }
        if !saves {
            let why = "a crash would lose the items that wait for a partner. Make it `saved`";
            return checkpoints::unsaved(ports.out, why);
        }
        let stage = ports.out.stage_ref();
        stage.sends_old_items();
        stage.set_state_shape(if is_timed {
            "a join by event time"
        } else {
            "a join by the clock"
        });
        ports.out
    }
}

impl<L, R, K> fmt::Debug for JoinWithin<L, R, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinWithin")
            .field("within", &self.settings.within)
            .field("max_items", &self.settings.max_items)
            .finish_non_exhaustive()
    }
}
