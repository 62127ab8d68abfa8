//! How often a stage, or a key's stage, may be made anew.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::Retry;
use crate::engine::seam;

#[derive(Clone, Debug)]
pub(crate) struct RestartBudget {
    pub retry: Retry,
    /// Failures longer ago than this are forgiven.
    pub span: Option<Duration>,
    failures: u32,
    /// When they were, if there is a span.
    times: VecDeque<Instant>,
}

impl RestartBudget {
    pub fn new(retry: Retry) -> Self {
        Self { retry, span: None, failures: 0, times: VecDeque::new() }
    }

    pub fn validate(&self) -> Result<(), &'static str> {
        let is_empty = self.span.is_some_and(|span| span.is_zero());
        if is_empty { Err("`within` must be more than zero") } else { self.retry.validate() }
    }

    /// Notes a failure. Returns the pause before the restart, or `None` if there is to be none.
    pub fn spend(&mut self) -> Option<Duration> {
        self.failures = self.failures.saturating_add(1);
        if let Some(span) = self.span {
            let now = seam::now();
            self.times.push_back(now);
            self.times.drain(..self.times.partition_point(|time| now - *time >= span));
            self.failures = self.times.len().try_into().unwrap_or(u32::MAX);
        }
        self.retry.pause_after(self.failures)
    }
}
