//! Adding, removing, replacing, pausing and addressing stages.

use super::*;

/// Adds `step` to each number, and counts them.
#[derive(Stage, Default)]
#[stage(on_start = start, on_finish = finish, on_close = close)]
#[signal(Step, on_step)]
struct Counter {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    seen: u64,
    step: u64,
    name: &'static str,
    log: Log,
}

struct Step(u64);
impl Signal for Step {}

impl Counter {
    fn new(name: &'static str, log: &Log) -> Self {
        Self { name, log: log.clone(), ..Self::default() }
    }

    fn on_item(&mut self, n: u64) -> StageResult {
        self.seen += 1;
        self.out.emit(n + self.step);
        Ok(())
    }

    fn on_step(&mut self, step: &Step) -> StageResult {
        self.step = step.0;
        Ok(())
    }

    fn start(&mut self) -> StageResult {
        self.log.note(format!("{} starts at {}", self.name, self.seen))
    }

    fn finish(&mut self) -> StageResult {
        self.log.note(format!("{} finishes at {}", self.name, self.seen))
    }

    fn close(&mut self) -> StageResult {
        self.log.note(format!("{} closes", self.name))
    }
}

on_both_runtimes! {
    async fn a_filter_changes_beside_a_counter_that_keeps_its_value() {
        for p in pipelines() {
            let (log, (sender, numbers)) = (Log::default(), p.sender());
            let evens = numbers.filter(|n| n % 2 == 0).named("filter");
            let mut out = evens.through("counter", Counter::new("counter", &log)).receiver();
            let running = p.start().await.unwrap();
            sender.send(2).await.unwrap();
            assert_eq!(out.recv().await, Some(2));

            edit(&running, |e| e.replace_with("filter", |f: Flow<u64>| f.filter(|n| n % 2 == 1))).await;
            let invalid = running.edit().await;
            invalid.remove("filter");
            assert_eq!(invalid.apply(HOUR).await.unwrap_err().kind(), ErrorKind::Invalid);

            sender.send(4).await.unwrap();
            sender.send(5).await.unwrap();
            assert_eq!(out.recv().await, Some(5));
            let summary = running.shutdown(HOUR).await.unwrap();
            assert_eq!(log.entries()[..2], ["counter starts at 0", "counter finishes at 2"]);
            assert_eq!((counts(&summary, "filter"), counts(&summary, "counter")), ((2, 1), (2, 2)));
        }
    }

    async fn a_successor_starts_after_the_old_stage_has_drained_or_handed_over() {
        for p in pipelines() {
            let (log, (sender, numbers)) = (Log::default(), p.sender());
            let mut out = numbers.through("c", Counter::new("first", &log)).receiver();
            let running = p.start().await.unwrap();
            for (name, hands_over) in [("second", false), ("third", true)] {
                sender.send(1).await.unwrap();
                assert_eq!(out.recv().await, Some(1));
                edit(&running, |e| {
                    e.replace("c", Counter::new(name, &log));
                    if hands_over {
                        e.hand_over("c", |old: &mut Counter, new: &mut Counter| new.seen = old.seen);
                    }
                })
                .await;
            }
            let expected = [
                "first starts at 0", "first finishes at 1", "first closes",
                "second starts at 0", "second closes", "third starts at 1",
            ];
            assert_eq!(log.entries(), expected);
        }
    }

    async fn a_branch_comes_and_goes_and_then_the_only_source_is_swapped() {
        for p in pipelines() {
            let (sent, received) = (Numbers::default(), Numbers::default());
            let [main, side] = sent.source(&p, "source").broadcast();
            received.sink(main.named("tee"), "main");
            side.count().named("side");
            let running = p.start().await.unwrap();
            for _ in 0..100 {
                edit(&running, |e| (e.remove("side"), e.remove_output("tee.out[1]"))).await;
                edit(&running, |e| e.add_output::<u64>("tee").count().named("side")).await;
            }
            edit(&running, |e| (e.remove("source"), sent.source(e, "source").to(e.input("tee")))).await;
            let before = sent.count();
            while received.count() <= before {
                tokio::task::yield_now().await;
            }
            running.shutdown(HOUR).await.unwrap();
            assert_eq!(received.count(), sent.count());
        }
    }

    async fn a_new_stage_joins_the_fused_run_and_one_on_a_thread_does_not() {
        let p = Pipeline::new().fusion(Fusion::Always);
        let (sent, received) = (Numbers::default(), Numbers::default());
        received.sink(sent.source(&p, "source").map(|n| n).named("a"), "sink");
        let running = p.start().await.unwrap();
        edit(&running, |e| e.replace_with("a", |f: Flow<u64>| f.map(|n| n))).await;
        edit(&running, |e| (e.remove("source"), sent.source(e, "source").to(e.input("a")))).await;
        let apart = |f: Flow<u64>| f.map(|n| n).named("apart").placed(Placement::Thread);
        edit(&running, |e| e.insert("a", apart)).await;
        let summary = running.shutdown(HOUR).await.unwrap();
        let task = |name| summary.stage(name).unwrap().task();
        assert_eq!([task("source"), task("a")], [task("sink"); 2]);
        assert_ne!(task("apart"), task("sink"));
        assert_eq!(received.count(), sent.count());
    }

    async fn an_edit_that_races_with_the_end_is_applied_whole_or_refused() {
        for length in 0..200 {
            let (p, received) = (Pipeline::new().capacity(4).fusion(Fusion::Off), Numbers::default());
            received.sink(p.iter(0..length).map(|n| n).named("map"), "sink");
            let running = p.start().await.unwrap();
            loop {
                let edit = running.edit().await;
                edit.replace_with("map", |f: Flow<u64>| f.map(|n| n));
                if let Err(refusal) = edit.apply(HOUR).await {
                    assert_eq!(refusal.kind(), ErrorKind::Unavailable, "{refusal}");
                    break;
                }
                tokio::task::yield_now().await;
            }
            running.wait().await.unwrap();
            assert_eq!(received.count(), length);
        }
    }
}

on_a_paused_clock! {
    async fn a_paused_stage_takes_a_message_and_then_the_items_that_waited() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender();
        let mut out = numbers.through("a", Counter::default()).through("b", Counter::default()).receiver();
        let running = p.start().await.unwrap();
        edit(&running, |e| e.pause("a")).await;
        sender.send(1).await.unwrap();
        settle().await;
        assert!(out.try_recv().is_err() && running.summary().stage("a").unwrap().is_paused());

        edit(&running, |e| (e.notify("a", Step(10)), e.resume("a"))).await;
        assert_eq!(out.recv().await, Some(11), "the message reaches `a` alone");

        edit(&running, |e| e.pause("b")).await;
        sender.send(2).await.unwrap();
        running.shutdown(SECOND).await.unwrap();
        assert_eq!(out.recv().await, Some(12), "a shutdown drains a paused stage");
    }

    async fn queued_items_go_to_the_new_consumer_in_order() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let mut old = numbers.named("in").receiver().named("old");
        let running = p.start().await.unwrap();
        (0..5).for_each(|n| sender.try_send(n).unwrap());
        assert_eq!(old.recv().await, Some(0));
        let new = edit(&running, |e| (e.remove("old"), e.output::<u64>("in").receiver()).1).await;
        drop(sender);
        assert_eq!(new.collect::<Vec<_>>().await, [1, 2, 3, 4]);
        assert_eq!(old.recv().await, None);
    }

    async fn a_removed_stage_drains_into_a_full_pipe_ahead_of_the_new_items() {
        let p = Pipeline::new().capacity(2);
        let (sender, numbers) = p.sender();
        let out = numbers.named("in").batch(100, HOUR).named("batch").flatten().named("flat");
        let out = out.receiver().named("out");
        let running = p.start().await.unwrap();
        for n in 0..50 {
            sender.send(n).await.unwrap();
        }
        let bypass = |e: &Edit| (e.remove("batch"), e.remove("flat"), e.connect("in", "out")).2;
        let report = edit_by(&running, SECOND, bypass).await;
        assert!(report.is_clean());
        assert_eq!(report.removed().iter().map(|s| s.name()).collect::<Vec<_>>(), ["batch", "flat"]);
        drop(sender);
        assert_eq!(out.collect::<Vec<u64>>().await, Vec::from_iter(0..50));
    }

    async fn a_whole_loop_is_replaced_while_items_go_round() {
        /// Counts each number down to a multiple of ten.
        struct Countdown;
        impl Composite for Countdown {
            type Ports = (Target<u64>, Flow<u64>);

            fn build(self, p: &Pipeline) -> Self::Ports {
                let [entry, back] = ["entry", "back"].map(|name| p.add(name, Spy::default()));
                let (done, again) = entry.out.merge(back.out).partition(|n| n % 10 == 0);
                again.map(|n| n - 1).to(back.input);
                (entry.input, done)
            }
        }
        let p = Pipeline::new();
        let (sender, numbers) = p.sender();
        let sum = numbers.through("loop", Countdown).fold(0, |sum, n| sum + n);
        let running = p.start().await.unwrap();
        for n in [19, 29, 39] {
            sender.send(n).await.unwrap();
            tokio::task::yield_now().await;
            drop(edit(&running, |e| e.replace("loop", Countdown)).await);
        }
        edit(&running, |e| e.insert("loop/entry", |f: Flow<u64>| f.map(|n| n + 100))).await;
        sender.send(5).await.unwrap();
        drop(sender);
        running.wait().await.unwrap();
        assert_eq!(sum.get().unwrap(), 160);
    }
}
