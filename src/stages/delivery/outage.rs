//! Waiting for a destination that is down.
#![cfg_attr(not(any(feature = "http", feature = "postgres", feature = "tcp")), allow(dead_code))]

use std::fmt::Display;
use std::time::Duration;

use tokio::time::Instant;

use crate::Retry;
use crate::extend::StageHandle;

/// How often an outage that lasts is reported.
const REPORT_EVERY: Duration = Duration::from_secs(30);

/// Counts the failed attempts of one call, paces the next, and reports the wait.
pub(crate) struct Outage {
    stage: StageHandle,
    retry: Retry,
    /// The user has set the attempts, so they hold below any source.
    is_chosen: bool,
    failures: u32,
    /// When it began, and when it was last reported.
    times: Option<(Instant, Instant)>,
}

impl Outage {
    /// Without a `chosen` limit, an outage below an endless source is waited out, at the pace of
    /// `default`. A job that has an end gives up after those attempts, since it can be run again.
    pub fn new(stage: &StageHandle, chosen: Option<Retry>, default: Retry) -> Self {
        let (stage, retry) = (stage.clone(), chosen.unwrap_or(default));
        Self { stage, retry, is_chosen: chosen.is_some(), failures: 0, times: None }
    }

    /// Whether it never gives up.
    pub fn is_waited_out(&self) -> bool {
        !self.is_chosen && self.stage.is_fed_endlessly()
    }

    /// Notes a failed attempt. Gives the pause before the next, or `None` to give up.
    pub fn failed(&mut self, cause: impl Display) -> Option<Duration> {
        self.failures = self.failures.saturating_add(1);
        self.stage.note_stall();
        let pause = match self.is_waited_out() {
            true => self.retry.pause(self.failures),
            false => self.retry.pause_after(self.failures)?,
        };
        let now = Instant::now();
        if self.times.is_none_or(|(_, reported)| now - reported >= REPORT_EVERY) {
            let began = self.times.map_or(now, |(began, _)| began);
            self.times = Some((began, now));
            let seconds = (now - began).as_secs();
            tracing::warn!(%cause, seconds, "the destination is down; waiting for it");
        }
        Some(pause)
    }

    /// The failed attempts so far.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Notes a success, after which the count begins again.
    pub fn ended(&mut self) {
        self.failures = 0;
        if let Some((began, _)) = self.times.take() {
            tracing::warn!(seconds = began.elapsed().as_secs(), "the destination is back");
        }
    }
}
