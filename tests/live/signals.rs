//! Signals that are under way during an edit.

use teejoin::stages::{Distribute, Merge, Replicas};

use super::*;

on_a_paused_clock! {
    async fn a_join_does_not_wait_for_a_signal_on_a_lane_added_after_it() {
        for from_the_distributor in [false, true] {
            let p = Pipeline::new();
            let (sender, numbers) = p.sender::<u64>();
            let lane = numbers.distribute(1, Distribute::round_robin()).remove(0).named("deal");
            let lane = lane.map(|n| n).named("slow");
            let seen = watch(p.merge([lane], Merge::fair()).named("merge"), "spy");
            let running = p.start().await.unwrap();
            edit(&running, |e| e.pause("slow")).await;
            running.inject(Mark).await.unwrap();
            sender.send(1).await.unwrap();
            settle().await;
            let _other = edit(&running, |e| {
                let (other, lane) = match from_the_distributor {
                    true => (sender.clone(), e.add_output("deal")),
                    false => e.sender::<u64>(),
                };
                lane.map(|n| n).to(e.add_input("merge"));
                other
            })
            .await;
            edit(&running, |e| e.resume("slow")).await;
            settle().await;
            assert_eq!(seen.entries(), ["mark", "1"]);
            running.inject(Mark).await.unwrap();
            settle().await;
            assert_eq!(seen.entries(), ["mark", "1", "mark"]);
        }
    }

    async fn a_join_still_waits_for_each_lane_after_a_loop_above_it_is_removed() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let (back, again) = p.relay();
        let laps = numbers.named("in").merge(again.named("again")).named("entry");
        let (done, round) = laps.partition(|_| true);
        round.to(back);
        let [fast, slow] = done.named("exit").map(|n| n).named("after").broadcast();
        let seen = watch(fast.merge(slow.map(|n| n).named("slow")), "spy");
        let running = p.start().await.unwrap();
        edit(&running, |e| {
            ["again", "entry", "exit"].into_iter().for_each(|stage| e.remove(stage));
            e.connect("in", "after");
        })
        .await;
        settle().await;
        edit(&running, |e| e.pause("slow")).await;
        sender.send(1).await.unwrap();
        running.inject(Mark).await.unwrap();
        settle().await;
        edit(&running, |e| e.resume("slow")).await;
        settle().await;
        assert_eq!(seen.entries(), ["1", "1", "mark"]);
    }

    async fn a_join_is_replaced_while_a_signal_has_come_on_one_lane() {
        let p = Pipeline::new();
        let [(_fast, a), (slow, b)] = [(); 2].map(|()| p.sender::<u64>());
        let lanes = [a.named("a"), b.map(|n| n).named("b")];
        let seen = watch(p.merge(lanes, Merge::fair()).named("merge"), "spy");
        let running = p.start().await.unwrap();
        edit(&running, |e| e.pause("b")).await;
        running.inject(Mark).await.unwrap();
        slow.send(1).await.unwrap();
        settle().await;
        edit(&running, |e| {
            e.remove("merge");
            e.output::<u64>("a").merge(e.output("b")).to(e.input("spy"));
            e.resume("b");
        })
        .await;
        settle().await;
        assert_eq!(seen.entries(), ["mark", "1"]);
    }
}

on_both_runtimes! {
    async fn each_signal_passes_a_diamond_once_and_in_place_while_its_sides_change() {
        for p in pipelines() {
            let (sender, numbers) = p.sender::<u64>();
            let [left, right] = numbers.broadcast();
            let sides = [left.map(|n| n).named("left"), right.map(|n| n).named("right")];
            let seen = watch(p.merge(sides, Merge::fair()), "spy");
            let running = p.start().await.unwrap();
            let mut expected = Vec::new();
            for n in 0..60 {
                sender.send(n).await.unwrap();
                running.inject(Mark).await.unwrap();
                expected.extend([n.to_string(), n.to_string(), "mark".to_owned()]);
                let side = ["left", "right"][n as usize % 2];
                match n % 3 {
                    0 => drop(edit(&running, |e| e.replace(side, Then::slow())).await),
                    1 => drop(edit(&running, |e| e.replace(side, Spy::default())).await),
                    _ => edit(&running, |e| e.insert(side, |f: Flow<u64>| f.map(|n| n))).await,
                }
            }
            running.shutdown(HOUR).await.unwrap();
            assert_eq!(seen.entries(), expected);
        }
    }
}

/// Raises a [`Mark`] when it starts.
#[derive(Stage, Default)]
#[stage(on_start = start)]
struct Announcing {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    #[context]
    cx: StageContext,
}

impl Announcing {
    fn start(&mut self) -> StageResult {
        self.cx.raise(Mark);
        Ok(())
    }

    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        Ok(())
    }
}

on_a_paused_clock! {
    async fn the_signals_of_removed_stages_do_not_pile_up_until_they_fill_a_pipe() {
        // One more than the signals that a pipe holds.
        const EDITS: usize = 1025;
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let numbers = numbers.through("raise", Announcing::default());
        let replicas = Replicas::unordered(1);
        let seen = watch(numbers.replicate("set", replicas, |f| f.map(|n| n)), "spy");
        let running = p.start().await.unwrap();
        for _ in 0..EDITS {
            edit(&running, |e| e.replace("raise", Announcing::default())).await;
        }
        settle().await;
        assert_eq!(seen.entries().len(), 1 + EDITS);
        // A paused copy leaves in its pipe all that it is told of earlier signals.
        edit(&running, |e| {
            e.set_replicas("set", 2);
            e.pause("set/1");
        })
        .await;
        (0..2).for_each(|_| sender.try_send(7).unwrap());
        settle().await;
        assert_eq!(seen.entries()[1 + EDITS..], ["7"]);
    }
}

on_a_paused_clock! {
    async fn late_copies_of_the_signals_of_removed_stages_are_passed_over() {
        let p = Pipeline::new();
        let (_sender, numbers) = p.sender::<u64>();
        let [fast, slow] = numbers.through("herald", Announcing::default()).broadcast();
        let seen = watch(fast.merge(slow.map(|n| n).named("slow")), "spy");
        let running = p.start().await.unwrap();
        edit(&running, |e| e.pause("slow")).await;
        for _ in 0..50 {
            edit(&running, |e| drop(e.replace("herald", Announcing::default()))).await;
            settle().await;
        }
        edit(&running, |e| e.resume("slow")).await;
        settle().await;
        assert_eq!(seen.entries(), ["mark"; 51]);
    }
}

/// Raises a [`Mark`] behind each even number.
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
        if n.is_multiple_of(2) {
            self.cx.raise(Mark);
        }
        Ok(())
    }
}

/// A join that never reads its second input.
#[derive(Stage, Default)]
#[stage(on_start = start)]
struct OneSided {
    #[input(on_item)]
    input: Input<u64>,
    #[input(on_item)]
    unread: Input<u64>,
    #[output]
    out: Output<u64>,
}

impl OneSided {
    fn start(&mut self) -> StageResult {
        self.unread.pause();
        Ok(())
    }

    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        Ok(())
    }
}

/// A broadcast into both inputs of a [`OneSided`].
struct Lopsided;

impl teejoin::Composite for Lopsided {
    type Ports = (Target<u64>, Flow<u64>);

    fn build(self, p: &Pipeline) -> Self::Ports {
        let (input, numbers) = p.relay();
        let [read, unread] = numbers.broadcast();
        let join = p.add("join", OneSided::default());
        read.to(join.input);
        unread.to(join.unread);
        (input, join.out)
    }
}

/// A join that pauses its lane after one item, until the channel is closed.
struct Gate(tokio::sync::watch::Receiver<()>);

impl teejoin::Composite for Gate {
    type Ports = (Target<u64>, Flow<u64>);

    fn build(mut self, p: &Pipeline) -> Self::Ports {
        let (input, numbers) = p.relay();
        let lane = numbers.distribute(1, Distribute::broadcast()).remove(0).named("fork");
        let closing = futures::stream::once(async move { self.0.changed().await.is_ok() });
        let awaited = p.stream(closing).filter_map(|_| None);
        (input, p.merge([lane, awaited], Merge::sorted()).named("join"))
    }
}

/// Gives a [`Gate`] a second lane, by which signals pass its paused one.
async fn add_a_lane_for_signals(running: &RunHandle, gate: &str) {
    edit(running, |e| {
        let lane = e.add_output::<u64>(&format!("{gate}/fork")).filter(|_| false);
        lane.to(e.add_input(&format!("{gate}/join")));
    })
    .await;
}

on_a_paused_clock! {
    async fn a_set_grows_though_a_join_in_its_copies_has_paused_a_lane() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let copy = |f: Flow<u64>| f.map(|n| n).named("work").through("diamond", Lopsided);
        let numbers = numbers.through("marking", Marking::default());
        let seen = watch(numbers.replicate("set", Replicas::unordered(1), copy), "spy");
        let running = p.start().await.unwrap();
        edit(&running, |e| e.pause("set/0/work")).await;
        sender.send(0).await.unwrap();
        settle().await;
        edit(&running, |e| e.set_replicas("set", 2)).await;
        running.inject(Mark).await.unwrap();
        settle().await;
        edit(&running, |e| e.resume("set/0/work")).await;
        settle().await;
        assert_eq!(seen.entries(), ["0", "mark", "mark"]);
    }

    async fn the_results_of_an_added_copy_do_not_overtake_a_signal_in_an_older_one() {
        for injected in [false, true] {
            let p = Pipeline::new();
            let (sender, numbers) = p.sender::<u64>();
            let numbers = numbers.through("marking", Marking::default());
            let copy = |f: Flow<u64>| f.map(|n| n).named("work");
            let seen = watch(numbers.replicate("set", Replicas::unordered(1), copy), "spy");
            let running = p.start().await.unwrap();
            edit(&running, |e| e.pause("set/0/work")).await;
            sender.send(u64::from(injected)).await.unwrap();
            if injected {
                running.inject(Mark).await.unwrap();
            }
            settle().await;
            edit(&running, |e| e.set_replicas("set", 2)).await;
            sender.send(3).await.unwrap();
            settle().await;
            edit(&running, |e| e.resume("set/0/work")).await;
            settle().await;
            assert_eq!(seen.entries(), [if injected { "1" } else { "0" }, "mark", "3"]);
        }
    }

    async fn a_set_grows_while_signals_of_two_origins_are_in_its_copies() {
        // What a new copy is told of the two origins comes in any order.
        for round in 0..64 {
            let p = Pipeline::new().fusion(if round % 2 == 0 { Fusion::Off } else { Fusion::Auto });
            let (sender, numbers) = p.sender::<u64>();
            let numbers = numbers.through("marking", Marking::default());
            let has_merge = round / 2 % 2 == 1;
            let copy = move |f: Flow<u64>| {
                let work = f.map(|n| n).named("work");
                if !has_merge {
                    return work;
                }
                let [kept, dropped] = work.broadcast();
                kept.merge(dropped.filter(|_| false))
            };
            let seen = watch(numbers.replicate("set", Replicas::unordered(1), copy), "spy");
            let running = p.start().await.unwrap();
            edit(&running, |e| e.pause("set/0/work")).await;
            for step in 0..3 {
                sender.send(2 * step).await.unwrap();
                settle().await;
                running.inject(Mark).await.unwrap();
                settle().await;
                edit(&running, |e| {
                    e.set_replicas("set", 2 + step as usize);
                    e.pause(&format!("set/{}/work", 1 + step));
                })
                .await;
            }
            for copy in [3, 2, 1, 0].into_iter().cycle().skip(round / 4).take(4) {
                edit(&running, |e| e.resume(&format!("set/{copy}/work"))).await;
                settle().await;
            }
            let expected = ["0", "mark", "mark", "2", "mark", "mark", "4", "mark", "mark"];
            assert_eq!(seen.entries(), expected, "round {round}");
        }
    }

    async fn a_signal_in_a_paused_lane_is_handled_though_an_added_lane_has_brought_a_later_one() {
        let p = Pipeline::new();
        let ((sender, numbers), open) = (p.sender::<u64>(), tokio::sync::watch::Sender::new(()));
        let numbers = numbers.through("marking", Marking::default());
        let seen = watch(numbers.through("gate", Gate(open.subscribe())), "spy");
        let running = p.start().await.unwrap();
        sender.send(2).await.unwrap();
        settle().await;
        add_a_lane_for_signals(&running, "gate").await;
        sender.send(4).await.unwrap();
        settle().await;
        drop((sender, open));
        running.wait().await.unwrap();
        assert_eq!(seen.entries().iter().filter(|entry| *entry == "mark").count(), 2);
    }

    async fn an_ordered_set_ends_though_an_added_lane_has_overtaken_the_end_of_a_turn() {
        let p = Pipeline::new();
        let ((sender, numbers), open) = (p.sender::<u64>(), tokio::sync::watch::Sender::new(()));
        let closed = open.subscribe();
        let copy = move |flow: Flow<u64>| flow.through("gate", Gate(closed.clone()));
        let all = numbers.replicate("set", Replicas::ordered(2), copy).collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        sender.send(0).await.unwrap();
        settle().await;
        add_a_lane_for_signals(&running, "set/0/gate").await;
        for number in 1..6 {
            sender.send(number).await.unwrap();
            settle().await;
        }
        drop((sender, open));
        running.wait().await.unwrap();
        let mut all = all.get().unwrap();
        all.sort_unstable();
        assert_eq!(all, [0, 1, 2, 3, 4, 5]);
    }

    async fn a_join_waits_again_for_a_lane_that_gets_a_new_source() {
        let p = Pipeline::new();
        let (_sender, numbers) = p.sender::<u64>();
        let open = p.merge([p.iter([0_u64])], Merge::fair()).keep_open().named("open");
        let seen = watch(numbers.merge(open.map(|n| n).named("slow")), "spy");
        let running = p.start().await.unwrap();
        settle().await;
        let late = edit(&running, |e| {
            let (late, numbers) = e.sender::<u64>();
            numbers.to(e.add_input("open"));
            late
        })
        .await;
        settle().await;
        edit(&running, |e| e.pause("slow")).await;
        late.send(1).await.unwrap();
        running.inject(Mark).await.unwrap();
        settle().await;
        edit(&running, |e| e.resume("slow")).await;
        settle().await;
        assert_eq!(seen.entries(), ["0", "1", "mark"]);
    }
}
