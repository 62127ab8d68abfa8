//! Queues and remote pipes, against the same work written by hand.

mod durable;
#[path = "../support/mod.rs"]
mod support;

fn main() {
    let runtime = support::two_workers();
    support::header();
    if support::wanted("durable") {
        durable::run(&runtime);
    }
}
