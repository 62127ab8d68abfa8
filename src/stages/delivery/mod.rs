//! What the sources that acknowledge, and the sinks that wait for a destination, have in common.

#[cfg(feature = "messaging")]
mod attempts;
#[cfg(feature = "messaging")]
mod fate;
#[cfg(feature = "messaging")]
mod ledger;
#[cfg(any(
    feature = "http",
    feature = "kafka",
    feature = "nats",
    feature = "postgres",
    feature = "tcp"
))]
pub(crate) mod outage;

#[cfg(feature = "nats")]
pub(crate) use attempts::GROUP;
#[cfg(feature = "messaging")]
pub(crate) use {
    attempts::{AttemptLedger, Blame, DEFAULT_MAX_ATTEMPTS, first_trial},
    fate::Fate,
    ledger::Ledger,
};
