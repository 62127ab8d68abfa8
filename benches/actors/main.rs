//! The cost of a message and of a run, beside kameo and tasks that are wired by hand. An
//! argument picks a group: ask, tell or start.

mod messages;
mod start;
#[path = "../support/mod.rs"]
mod support;

use tokio::runtime::Runtime;

fn main() {
    let runtime = support::two_workers();
    support::header();
    for (name, group) in
        [("ask", messages::ask as fn(&Runtime)), ("tell", messages::tell), ("start", start::bench)]
    {
        if support::wanted(name) {
            group(&runtime);
        }
    }
}

/// Times `work` as a task, where a service's code runs. It must give `expected`.
fn in_a_task(
    runtime: &Runtime,
    items: u64,
    expected: u64,
    work: impl Future<Output = u64> + Send + 'static,
) -> f64 {
    support::timed(items, &expected, || runtime.block_on(runtime.spawn(work)).unwrap())
}
