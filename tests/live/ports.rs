//! Changing ports and pipes.

use teejoin::stages::{Distribute, Merge};

use super::*;

/// Sends each number on, and a copy to an optional output.
#[derive(Stage, Default)]
struct Copier {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    #[output(optional)]
    copy: Output<u64>,
}

impl Copier {
    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        self.copy.emit(n);
        Ok(())
    }
}

on_a_paused_clock! {
    async fn an_optional_output_is_connected_and_disconnected() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender();
        let copier = p.add("copier", Copier::default());
        numbers.to(copier.input);
        copier.out.count();
        let running = p.start().await.unwrap();
        for n in [1, 3] {
            sender.send(n).await.unwrap();
            settle().await;
            let copies = edit(&running, |e| e.output::<u64>("copier.copy").receiver().named("r")).await;
            sender.send(n + 1).await.unwrap();
            settle().await;
            edit(&running, |e| (e.disconnect("copier.copy"), e.remove("r"))).await;
            assert_eq!(copies.collect::<Vec<_>>().await, [n + 1]);
        }
        let summary = running.summary();
        assert_eq!((counts(&summary, "copier"), summary.stage("copier").unwrap().dropped()), ((4, 8), 2));
    }

    async fn a_distributor_gains_and_loses_ports_and_its_branches_drain() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender();
        let first = numbers.distribute(1, Distribute::round_robin()).remove(0).named("deal");
        let first = first.collect::<Vec<u64>>().named("first");
        let running = p.start().await.unwrap();
        let second = edit(&running, |e| e.add_output::<u64>("deal").collect::<Vec<_>>()).await;
        edit(&running, |e| e.pause("first")).await;
        (0..4).for_each(|n| sender.try_send(n).unwrap());
        settle().await;
        edit(&running, |e| (e.remove_output("deal.out[0]"), e.remove("first"))).await;
        (4..6).for_each(|n| sender.try_send(n).unwrap());
        let summary = running.shutdown(SECOND).await.unwrap();
        assert_eq!((first.get().unwrap(), second.get().unwrap()), (vec![0, 2], vec![1, 3, 4, 5]));
        assert!(summary.pipe("deal.out[0]").is_some() && summary.pipe("deal.out[1]").is_none());
    }

    async fn a_merge_whose_last_input_is_removed_waits_or_ends_as_configured() {
        for (waits, strategy) in [(true, Merge::fair()), (true, Merge::sorted()), (false, Merge::fair())] {
            let p = Pipeline::new();
            let (sender, numbers) = p.sender::<u64>();
            let merged = p.merge([numbers.named("old")], strategy).named("merge");
            let mut out = if waits { merged.keep_open() } else { merged }.receiver();
            let running = p.start().await.unwrap();
            sender.send(1).await.unwrap();
            edit(&running, |e| (e.remove("old"), e.remove_input("merge"))).await;
            assert!(sender.send(9).await.is_err());
            assert_eq!(out.recv().await, Some(1));
            settle().await;
            assert_eq!(running.has_ended(), !waits);
            if waits {
                edit(&running, |e| e.iter([2_u64]).to(e.add_input("merge"))).await;
                assert_eq!(out.recv().await, Some(2));
            }
            running.shutdown(SECOND).await.unwrap();
            assert_eq!(out.recv().await, None);
        }
    }

    async fn only_a_fair_merge_gives_a_new_input_the_place_of_a_spent_one() {
        for (strategy, input) in [(Merge::fair(), "merge.input[0]"), (Merge::priority(), "merge.input[2]")] {
            let p = Pipeline::new();
            let (_stays, numbers) = p.sender::<u64>();
            let mut out = p.merge([p.iter([1]).named("old"), numbers], strategy).named("merge").receiver();
            let running = p.start().await.unwrap();
            assert_eq!(out.recv().await, Some(1));
            edit(&running, |e| e.remove_branch("old")).await;
            edit(&running, |e| e.iter([2_u64]).named("new").to(e.add_input("merge"))).await;
            assert_eq!(out.recv().await, Some(2));
            let summary = running.summary();
            assert_eq!((summary.pipe("new").unwrap().input(), counts(&summary, "merge")), (input, (2, 2)));
        }
    }

    async fn a_capacity_changes_only_when_the_edit_is_applied() {
        let p = Pipeline::new().capacity(2);
        let _out = p.iter(0_u64..).named("in").receiver();
        let running = p.start().await.unwrap();
        let depth = async || (settle().await, running.summary().pipe("in").unwrap().depth()).1;
        running.edit().await.set_capacity("in", 50);
        assert_eq!(depth().await, 2);
        edit(&running, |e| e.set_capacity("in", 5)).await;
        assert_eq!(depth().await, 5);
        edit(&running, |e| e.set_capacity("in", 1)).await;
        assert_eq!(depth().await, 5);
    }

    async fn a_replacement_inherits_the_options_of_the_pipe() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let out = numbers.map(|n| n).named("map").capacity(2).overflow(Overflow::DropOldest).receiver();
        let running = p.start().await.unwrap();
        edit(&running, |e| e.replace_with("map", |f: Flow<u64>| f.map(|n| n * 10))).await;
        (1..=5).for_each(|n| sender.try_send(n).unwrap());
        running.shutdown(SECOND).await.unwrap();
        assert_eq!(out.collect::<Vec<_>>().await, [40, 50]);
    }

    async fn two_running_consumers_swap_their_pipes() {
        let p = Pipeline::new();
        let [(a, mut x), (b, mut y)] = [("a", "x"), ("b", "y")].map(|(source, sink)| {
            let (sender, numbers) = p.sender::<u64>();
            (sender, numbers.named(source).map(|n| n).named(sink).receiver())
        });
        let running = p.start().await.unwrap();
        settle().await;
        edit(&running, |e| {
            e.output::<u64>("a").to(e.input("y"));
            e.output::<u64>("b").to(e.input("x"));
        })
        .await;
        a.send(1).await.unwrap();
        b.send(2).await.unwrap();
        assert_eq!((x.recv().await, y.recv().await), (Some(2), Some(1)));
    }

    async fn a_branch_that_has_closed_is_started_again() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let [main, side] = numbers.broadcast();
        main.named("tee").count();
        drop(side.receiver().named("side"));
        let running = p.start().await.unwrap();
        let mut side = edit(&running, |e| (e.remove("side"), e.output::<u64>("tee.out[1]").receiver()).1).await;
        sender.send(7).await.unwrap();
        assert_eq!(side.recv().await, Some(7));
    }
}
