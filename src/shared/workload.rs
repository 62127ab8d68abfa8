//! The rule that picks a protocol.

use serde::{Deserialize, Serialize};

use super::Protocol;
use super::description::MOST_GROUPS;

/// Below this many calls a second, a trip to the store for each costs next to nothing.
const LIGHT: u64 = 100;
/// What one log is given, in calls a second that each wait for the store.
const TRIPS_PER_GROUP: u64 = 2_000;
const BUFFERED_WRITES_PER_TRIP: u64 = 50;
/// A snapshot is of a whole group.
const BYTES_PER_GROUP: u64 = 64 << 20;

/// The least that a program needs of a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Consistency {
    /// Every read sees every write that has returned.
    Atomic,
    /// Every read sees every write that has been flushed.
    Flushed,
    /// No read sees an effect before its cause.
    Causal,
}

/// How a variable will be used, by all processes together.
///
/// ```
/// use teejoin::shared::{Consistency, Protocol, Workload};
///
/// let choice = Workload::new(Consistency::Causal).reads_per_second(50_000).choose();
/// assert_eq!((choice.protocol(), choice.groups()), (Protocol::Causal, 1));
/// println!("{}", choice.reason());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Workload {
    consistency: Consistency,
    #[serde(default)]
    reads_per_second: u64,
    #[serde(default)]
    writes_per_second: u64,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    keyed: bool,
}

/// What [`Workload::choose`] advises.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub(crate) protocol: Protocol,
    pub(crate) groups: usize,
    pub(crate) reason: String,
}

impl Choice {
    /// For [`Variable::protocol`](super::Variable::protocol).
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// For [`Variable::groups`](super::Variable::groups).
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// Why, in a sentence or two.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl Workload {
    /// An idle, small variable.
    pub fn new(consistency: Consistency) -> Self {
        Self { consistency, reads_per_second: 0, writes_per_second: 0, size: 0, keyed: false }
    }

    /// Calls of `get`. A `peek` costs the store nothing.
    pub fn reads_per_second(self, reads_per_second: u64) -> Self {
        Self { reads_per_second, ..self }
    }

    /// Operations.
    pub fn writes_per_second(self, writes_per_second: u64) -> Self {
        Self { writes_per_second, ..self }
    }

    /// The bytes of the state.
    pub fn size_hint(self, bytes: u64) -> Self {
        Self { size: bytes, ..self }
    }

    /// It is a map or a set that is used a key at a time, so it can be partitioned.
    pub fn keyed(self) -> Self {
        Self { keyed: true, ..self }
    }

    /// Picks the strongest protocol that is cheap enough, and then the groups for what load is left.
    pub fn choose(&self) -> Choice {
        let (reads, writes) = (self.reads_per_second, self.writes_per_second);
        let calls = reads.saturating_add(writes);
        let (protocol, trips, mut reason) = match self.consistency {
            Consistency::Flushed if writes > LIGHT => (
                Protocol::Buffered,
                reads.saturating_add(writes.div_ceil(BUFFERED_WRITES_PER_TRIP)),
                format!("Buffered, so that {writes} writes a second go in batches."),
            ),
            Consistency::Causal if reads > LIGHT => (
                Protocol::Causal,
                writes,
                format!("Causal, so that {reads} reads a second are local."),
            ),
            Consistency::Atomic => (Protocol::Atomic, calls, "Atomic, as required.".into()),
            Consistency::Flushed | Consistency::Causal => {
                let spared =
                    if self.consistency == Consistency::Causal { "reads" } else { "writes" };
                let why =
                    format!("Atomic, since with so few {spared} a weaker protocol saves little.");
                (Protocol::Atomic, calls, why)
            }
        };
        let needed =
            trips.div_ceil(TRIPS_PER_GROUP).max(self.size.div_ceil(BYTES_PER_GROUP)).max(1);
        let groups = needed.min(if self.keyed { MOST_GROUPS as u64 } else { 1 });
        if needed > 1 {
            let size = self.size;
            reason += &format!(" {trips} trips a second and {size} bytes need {needed} groups");
            reason += match (groups < needed, self.keyed) {
                (false, _) => ".",
                (true, true) => ", more than a variable can have: expect it to fall behind.",
                (true, false) => ", but it has no keys to spread: expect it to fall behind.",
            };
        }
        Choice { protocol, groups: groups as usize, reason }
    }
}
