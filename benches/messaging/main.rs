//! Queues and remote pipes, against the same work written by hand.

mod durable;
#[cfg(feature = "nats")]
mod remote;
#[cfg(feature = "nats")]
#[path = "../../tests/support/nats.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;

fn main() {
    let runtime = support::two_workers();
    support::header();
    if support::wanted("durable") {
        durable::run(&runtime);
    }
    #[cfg(feature = "nats")]
    if support::wanted("remote") {
        remote::run(&runtime);
    }
}
