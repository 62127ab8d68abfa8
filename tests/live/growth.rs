//! What edits cost as the graph grows, and as they repeat. It is measured in memory.

use teejoin::stages::{Distribute, Merge};
use teejoin::{Running, Sender};

use super::*;

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

/// Runs a test of this file in a process of its own, where no other moves the figures. Returns false
/// in that process.
fn has_passed_alone(test: &str) -> bool {
    const IS_ALONE: &str = "TEEJOIN_ALONE";
    if std::env::var_os(IS_ALONE).is_some() {
        return false;
    }
    let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
    let output = alone.args(["--exact", &format!("growth::{test}")]).env(IS_ALONE, "1").output();
    assert_mentions(String::from_utf8_lossy(&output.unwrap().stdout), &["ok. 1 passed"]);
    true
}

/// Raises a signal for each item.
#[derive(Stage, Default)]
struct Marking {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    #[context]
    cx: StageContext,
}

impl Marking {
    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        self.cx.raise(Mark);
        Ok(())
    }
}

/// A chain of maps named `s0`, `s1` and so on.
async fn chain(stages: usize) -> (Running, Sender<u64>) {
    let p = Pipeline::new();
    let (sender, numbers) = p.sender::<u64>();
    (0..stages).fold(numbers, |flow, at| flow.map(|n| n).named(format!("s{at}"))).count();
    let running = p.start().await.unwrap();
    settle().await;
    (running, sender)
}

/// The least memory that one of several such edits needs, since a map now and then gets a new node.
async fn memory_for(run: &RunHandle, describe: fn(&Edit)) -> usize {
    let mut least = usize::MAX;
    for _ in 0..5 {
        HEAP.reset_peak_usage();
        let before = HEAP.current_usage();
        edit(run, describe).await;
        least = least.min(HEAP.peak_usage() - before);
        settle().await;
    }
    least
}

on_a_paused_clock! {
    async fn an_edit_needs_no_more_memory_in_a_graph_of_a_hundred_times_the_size() {
        if has_passed_alone("an_edit_needs_no_more_memory_in_a_graph_of_a_hundred_times_the_size") {
            return;
        }
        let edits: [fn(&Edit); 4] = [
            |e| drop(e.iter([1]).count()),
            |e| e.replace_with("s10", |f: Flow<u64>| f.map(|n| n)),
            |e| e.insert("s10", |f: Flow<u64>| f.map(|n| n)),
            |e| e.set_capacity("s10", 7),
        ];
        let (small, large) = (chain(20).await, chain(2000).await);
        for describe in edits {
            let needs = (memory_for(&small.0, describe).await, memory_for(&large.0, describe).await);
            assert!(needs.1 <= 2 * needs.0, "{needs:?} bytes");
        }
    }

    async fn branches_that_come_and_go_leave_no_memory_behind() {
        if has_passed_alone("branches_that_come_and_go_leave_no_memory_behind") {
            return;
        }
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let idle = numbers.distribute(1, Distribute::broadcast()).remove(0).named("tee").filter(|_| false);
        let mut out = p.merge([idle], Merge::fair()).named("merge").map(|n| n).receiver();
        let running = p.start().await.unwrap();
        let mut heap_after = async |times| {
            for n in 0..times {
                let name = format!("tenant{n}");
                let branch = |e: &Edit| e.add_output("tee").map(|n| n).through("mark", Marking::default());
                edit(&running, |e| e.within(&name, || branch(e)).to(e.add_input("merge"))).await;
                sender.send(n).await.unwrap();
                assert_eq!(out.recv().await, Some(n));
                edit(&running, |e| e.remove_branch(&name)).await;
            }
            HEAP.current_usage()
        };
        let (warm, later) = (heap_after(100).await, heap_after(2000).await);
        // What is known of removed stages' signals is dropped a few at a time.
        assert!(later <= warm + 8000, "the heap grows from {warm} to {later} bytes");
    }

    async fn a_chain_that_has_grown_in_one_place_keeps_its_order_and_refuses_a_swap() {
        let (running, sender) = chain(2).await;
        for _ in 0..300 {
            edit(&running, |e| e.insert("s0", |f: Flow<u64>| f.map(|n| n))).await;
        }
        let swap = running.edit().await;
        swap.output::<u64>("sender#1").to(swap.input("s1"));
        swap.output::<u64>("map#3").to(swap.input("count#1"));
        swap.output::<u64>("s1").to(swap.input("s0"));
        assert_mentions(swap.apply(HOUR).await.unwrap_err(), &["trade places"]);
        sender.send(1).await.unwrap();
        let summary = running.shutdown(SECOND).await.unwrap();
        assert!(summary.stages().iter().skip(1).all(|stage| stage.items_in() == 1));
    }
}
