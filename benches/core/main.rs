//! The core's speed beside its peers. An argument picks a group: chain, heavy, words or latency.

mod chain;
mod heavy;
mod latency;
mod peers;
#[path = "../support/mod.rs"]
mod support;
mod words;

fn main() {
    let runtime = support::two_workers();
    support::header();
    for (name, group) in [
        ("chain", chain::bench as fn(&tokio::runtime::Runtime)),
        ("heavy", heavy::bench),
        ("words", words::bench),
        ("latency", latency::bench),
    ] {
        if support::wanted(name) {
            group(&runtime);
        }
    }
}
