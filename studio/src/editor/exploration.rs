//! How the studio's run departs from the file that is being written.

use std::collections::BTreeSet;

use teejoin::config::LoadOptions;
use tokio::sync::watch;

use crate::pace::{self, Pace};

pub(super) struct Exploration {
    /// Stages that are left out, since they have problems.
    pub parked: BTreeSet<String>,
    /// Sinks that drop their records.
    pub muted: BTreeSet<String>,
    /// Some sink is real, so a failed record that nothing reads must not pass for success.
    pub writes: bool,
    /// Sources acknowledge, and states are stored.
    pub commits: bool,
    always: LoadOptions,
}

impl Exploration {
    pub fn new(pace: &watch::Sender<Pace>) -> Self {
        // No program is there to take the ends of `input` and `output`.
        let always = LoadOptions::new().unfinished().leave_out_type("input").mute_type("output");
        let (parked, muted, writes, commits) = Default::default();
        Self { parked, muted, writes, commits, always: always.after_sources(pace::gates(pace)) }
    }

    pub fn options(&self) -> LoadOptions {
        let options = self.always.clone().fail_at_end(self.writes).commit(self.commits);
        let options = self.parked.iter().fold(options, LoadOptions::leave_out);
        self.muted.iter().fold(options, LoadOptions::mute)
    }
}
