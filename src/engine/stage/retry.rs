//! How often, and how soon, to try again.

use crate::engine::seam;
use std::time::Duration;

/// A limit on attempts and a backoff between them: for calls, restarts and reconnection.
///
/// The pause doubles after each failure, up to a limit, and is then shortened at random so that
/// many clients do not return at once.
///
/// ```
/// # use std::time::Duration;
/// let retry = teejoin::Retry::attempts(5).backoff(Duration::from_millis(10), Duration::from_secs(1));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Retry {
    attempts: u32,
    first: Duration,
    longest: Duration,
    jitter: f64,
}

impl Retry {
    /// At most this many attempts, the first included. The backoff is from 100 ms to 10 s, with a
    /// jitter of 0.5.
    pub fn attempts(attempts: u32) -> Self {
        let (first, longest) = (Duration::from_millis(100), Duration::from_secs(10));
        Self { attempts, first, longest, jitter: 0.5 }
    }

    /// Sets the pause after the first failure, and the longest pause.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first, longest, ..self }
    }

    /// Sets the largest share of a pause that chance takes off, from 0 to 1.
    pub fn jitter(self, share: f64) -> Self {
        Self { jitter: share, ..self }
    }

    /// Says what is wrong with the settings.
    pub fn validate(&self) -> Result<(), &'static str> {
        if self.attempts == 0 {
            Err("`attempts` must be at least 1")
        } else if self.first > self.longest {
            Err("the first pause of `backoff` must not exceed the longest")
        } else if !(0.0..=1.0).contains(&self.jitter) {
            Err("`jitter` must be from 0 to 1")
        } else {
            Ok(())
        }
    }

    /// The pause after `failures` attempts have failed, or `None` if that was the last.
    ///
    /// ```
    /// let retry = teejoin::Retry::attempts(3).jitter(0.0);
    /// let millis = [1, 2, 3].map(|failures| Some(retry.pause_after(failures)?.as_millis()));
    /// assert_eq!(millis, [Some(100), Some(200), None]);
    /// ```
    pub fn pause_after(&self, failures: u32) -> Option<Duration> {
        (failures < self.attempts).then(|| self.pause(failures))
    }

    /// The same, whatever the limit on attempts.
    pub fn pause(&self, failures: u32) -> Duration {
        let doubled = self.first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
        let pause = doubled.min(self.longest);
        let jitter = Duration::try_from_secs_f64(
            pause.as_secs_f64() * self.jitter * (seam::random() as f64 / u64::MAX as f64),
        );
        pause.saturating_sub(jitter.unwrap_or_default())
    }
}
