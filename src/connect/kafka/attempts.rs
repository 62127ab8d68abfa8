//! The failed attempts of a partition's messages.
//!
//! Kafka counts no deliveries, so the counts go into the metadata of the group's offset. A crash
//! can write nothing. So while a member runs, that metadata says what a crash would cost, and it is
//! put right when the member stops or hands the partition over.
//!
//! `teejoin 13:4 269:2 | CAUSE` says that the messages before offset 13 have failed four times, the
//! last time for that cause, and the others before 269 twice.

use std::fmt::Write;

const TAG: &str = "teejoin";
/// In characters. A broker allows 4,096 bytes by default.
const LONGEST_CAUSE: usize = 500;

/// The messages before the offset have failed this often.
pub(super) type Count = (i64, u32);

#[derive(Default)]
pub(super) struct Attempts {
    counts: Vec<Count>,
    /// What a crash would add, for messages that are not on their first attempt or go alone.
    pub at_stake: Option<Count>,
    /// Why the next message has run out of attempts, if that is known.
    pub cause: Option<String>,
}

impl Attempts {
    /// Another program's metadata counts for nothing.
    pub fn read(metadata: &str) -> Self {
        let (counts, cause) = metadata.split_once(" | ").unzip();
        let Some(counts) = counts.unwrap_or(metadata).strip_prefix(TAG) else {
            return Self::default();
        };
        let count = |text: &str| {
            let (end, failures) = text.split_once(':')?;
            Some((end.parse().ok()?, failures.parse().ok()?))
        };
        let counts = counts.split(' ').filter_map(count).collect();
        Self { counts, at_stake: None, cause: cause.map(str::to_owned) }
    }

    /// `fresh` is what a crash would cost the messages on their first attempt.
    pub fn write(&self, fresh: Option<Count>) -> String {
        let mut text = String::new();
        for (end, failures) in self.counts.iter().chain(&self.at_stake).chain(&fresh) {
            let _ = write!(text, " {end}:{failures}");
        }
        if let Some(cause) = &self.cause {
            let _ = write!(text, " | {cause:.LONGEST_CAUSE$}");
        }
        if text.is_empty() { text } else { format!("{TAG}{text}") }
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// The attempt, from 1, that the message at `offset` is on.
    pub fn of(&self, offset: i64) -> u32 {
        let counts = self.counts.iter().filter(|(end, _)| offset < *end);
        counts.map(|(_, failures)| *failures).max().unwrap_or(0).saturating_add(1)
    }

    /// Notes that this attempt of the message at `offset` has failed, and so of those before it.
    pub fn charge(&mut self, offset: i64, attempt: u32) {
        if self.of(offset) <= attempt {
            self.counts.retain(|&(end, failures)| end > offset + 1 || failures > attempt);
            self.counts.push((offset + 1, attempt));
        }
    }

    /// Keeps what concerns the offsets from `first` and before `end`.
    pub fn narrow(&mut self, first: i64, end: i64) {
        for (until, failures) in std::mem::take(&mut self.counts) {
            if until.min(end) > first {
                self.charge(until.min(end) - 1, failures);
            }
        }
    }
}
