//! The options of a whole pipeline, and those that every stage has.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Pipeline;
use crate::config::Interval;
use crate::record::Text;

/// The keys of a stage that are not its type's settings.
pub(crate) const OPTIONS: &[&str] = &[
    "type",
    "inputs",
    "on_error",
    "placement",
    "schedule",
    "replicas",
    "capacity",
    "overflow",
    "auxiliary",
    "saved",
    "reset",
];

/// Settings of the whole pipeline.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct PipelineSettings {
    /// Whether adjacent sync stages share a task.
    #[serde(default)]
    pub fusion: Fusion,
    /// How many records a pipe holds. The default is 1,024.
    pub capacity: Option<usize>,
    /// About how many bytes of records a pipe holds. The default is 4 MiB, and more for a pipe with
    /// a large `capacity` or an `overflow`.
    pub pipe_bytes: Option<NonZeroUsize>,
    /// How many records may wait in the pipe that closes a loop. The default is 100,000.
    pub loop_limit: Option<usize>,
    /// The time between checkpoints. The default is a second.
    pub checkpoint_interval: Option<Interval>,
}

impl PipelineSettings {
    /// An empty pipeline that has them.
    pub fn pipeline(&self) -> Pipeline {
        let p = Pipeline::new().fusion(self.fusion.into());
        p.draft.lock().settings.pipe_bytes = self.pipe_bytes.map(NonZeroUsize::get);
        super::footprint::bound_pipes_of_records(&p);
        let p = self.capacity.into_iter().fold(p, Pipeline::capacity);
        let p = self.loop_limit.into_iter().fold(p, Pipeline::loop_limit);
        self.checkpoint_interval.iter().map(|it| it.0).fold(p, Pipeline::checkpoint_interval)
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub(crate) struct Options {
    /// What an error does while nothing reads `errors`: `fail` the run, or `skip` the record.
    #[serde(default)]
    pub on_error: OnError,
    /// Where it runs: on the `runtime`, or on a `thread` of its own.
    #[serde(default)]
    pub placement: Placement,
    /// A real-time priority and cores, on a thread of its own.
    pub schedule: Option<Schedule>,
    /// Runs copies of it side by side.
    pub replicas: Option<Replicas>,
    /// How many records each of its pipes holds.
    pub capacity: Option<usize>,
    /// What its pipes do when they are full.
    #[serde(default)]
    pub overflow: Overflow,
    /// Marks a source to be stopped when the others have ended.
    #[serde(default)]
    pub auxiliary: bool,
    /// Whether its state goes into the store of `checkpoints`, as it does by default. `true` also
    /// keeps it from one finished job to the next.
    pub saved: Option<bool>,
    /// Any label. When it changes, the stage starts with no state.
    pub reset: Option<String>,
}

impl Options {
    /// The others are made for records.
    pub fn suit_any_item(&self) -> bool {
        self.replicas.is_none() && self.overflow == Overflow::Block
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[cfg_attr(not(feature = "realtime"), allow(dead_code))]
pub(crate) struct Schedule {
    /// The `SCHED_FIFO` priority.
    pub priority: Option<u8>,
    /// The cores that it may use, numbered from 0.
    pub cores: Option<Vec<usize>>,
    /// Runs without them, with a warning, where they cannot be had.
    #[serde(default)]
    pub fall_back: bool,
}

#[cfg(feature = "realtime")]
impl From<&Schedule> for crate::realtime::Schedule {
    fn from(Schedule { priority, cores, fall_back }: &Schedule) -> Self {
        let schedule = priority.iter().copied().fold(Self::new(), Self::priority);
        let schedule = cores.iter().cloned().fold(schedule, Self::cores);
        if *fall_back { schedule.or_fall_back() } else { schedule }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(crate) struct Replicas {
    /// How many copies there are, at first.
    pub count: usize,
    /// Lets results leave in any order, which is faster.
    #[serde(default)]
    pub unordered: bool,
    /// Sends records that agree in these fields to the same copy. Only they keep their order.
    #[serde(default)]
    pub by: Vec<Text>,
    /// Lets the count follow the load, up to this many.
    pub max: Option<usize>,
}

macro_rules! mirror {
    ($($name:ident { $first:ident $(, $other:ident)+ })+) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub(crate) enum $name {
            #[default]
            $first,
            $($other),+
        }

        impl From<$name> for crate::$name {
            fn from(choice: $name) -> Self {
                match choice {
                    $name::$first => Self::$first,
                    $($name::$other => Self::$other),+
                }
            }
        }
    )+};
}

mirror! {
    Fusion { Auto, Off, Always }
    OnError { Fail, Skip }
    Placement { Runtime, Thread, SpinningThread }
    Overflow { Block, DropNewest, DropOldest, Fail }
}
