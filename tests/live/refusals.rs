//! Edits that are refused, and change nothing.

use teejoin::stages::Replicas;

use super::*;

type Mistake = fn(&Edit);

const MISTAKES: &[(Mistake, &[&str])] = &[
    (|e| e.remove("nobody"), &["nobody", "no such stage"]),
    (|e| e.remove("map"), &["in", "this output is not connected", "this input is not connected"]),
    (|e| drop(e.output::<String>("map")), &["map", "sends `u64`, not `alloc::string::String`"]),
    (|e| drop(e.input::<i8>("map.input")), &["map", "takes `u64`, not `i8`"]),
    (|e| e.replace_with("map", |f: Flow<u64>| f.map(|n| n as i8)), &["takes `u64`", "sends `i8`"]),
    (|e| e.replace_with("in", |f: Flow<u64>| f), &["in", "one input and one output"]),
    (|e| drop(e.replace("in", Spy::default())), &["in", "not connected"]),
    (|e| e.insert("in", |f: Flow<u64>| f.map(|n| n).named("map")), &["two stages have this name"]),
    (
        |e| e.insert("in", |f: Flow<u64>| f.map_async(0, async |n| n)),
        &["`limit` must be at least 1"],
    ),
    (|e| e.insert("map", |f: Flow<u64>| f.named("other")), &["map", "options are fixed"]),
    (|e| e.insert("map", |f: Flow<u64>| f.overflow(Overflow::Fail)), &["only the capacity"]),
    (|e| e.set_capacity("map", 0), &["map", "`capacity` must be at least 1"]),
    (|e| e.connect("in", "out"), &["in", "connected twice"]),
    (|e| drop(e.add_output::<u64>("map")), &["map", "no group of outputs"]),
    (|e| e.remove_input("map"), &["map", "not in a group"]),
    (|e| e.remove_output("set/split.out[0]"), &["set/split", "set_replicas"]),
    (|e| e.remove_branch("set/0"), &["set/split", "set_replicas"]),
    (|e| e.remove_branch("map"), &["in", "this output is not connected"]),
    (|e| e.set_replicas("map", 2), &["map", "no such set of replicas"]),
    (|e| e.set_replicas("set", 0), &["set", "at least 1"]),
    (|e| e.set_replicas("set", 9), &["set", "bounds, 1..=4"]),
    (|e| e.notify("map", Mark), &["map", "no `#[signal]` handler", "Mark"]),
    (|e| e.pause("in"), &["in", "sender or receiver"]),
    (|e| e.hand_over("map", |_: &mut Spy, _: &mut Spy| ()), &["must follow its `replace`"]),
    (
        |e| (e.replace("map", Spy::default()), e.hand_over("map", |_: &mut Spy, _: &mut Spy| ())).1,
        &["the old stage is no", "Spy"],
    ),
    (|e| (e.pause("map"), drop(e.replace("map", Spy::default()))).1, &["also gives an order"]),
    (
        |e| {
            let [on, back] = e.output::<u64>("map").broadcast();
            on.to(e.input("set/split"));
            e.output::<u64>("in").merge(back).to(e.input("map"));
        },
        &["map", "would close a loop"],
    ),
];

on_a_paused_clock! {
    async fn each_mistake_is_named_and_the_pipeline_runs_on() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let doubled = numbers.named("in").map(|n| n * 2).named("map");
        let replicas = Replicas::ordered(2).elastic(1..=4);
        let mut out = doubled.replicate("set", replicas, |f| f.map(|n| n)).receiver().named("out");
        let running = p.start().await.unwrap();
        let graph = running.summary().to_dot();
        for (n, (mistake, words)) in (0..).zip(MISTAKES) {
            let edit = running.edit().await;
            mistake(&edit);
            let refusal = edit.apply(HOUR).await.expect_err(words[words.len() - 1]);
            assert_eq!(refusal.kind(), ErrorKind::Invalid);
            assert_mentions(refusal, words);
            sender.send(n).await.unwrap();
            assert_eq!(out.recv().await, Some(n * 2));
            assert_eq!(running.summary().to_dot(), graph);
        }
    }

    async fn the_inside_of_a_loop_is_refused_with_a_reason() {
        let p = Pipeline::new();
        let (_sender, numbers) = p.sender::<u64>();
        let back = p.add("back", Spy::default());
        let (done, again) = numbers.merge(back.out).partition(|n| *n == 0);
        again.map(|n| n - 1).named("down").to(back.input);
        done.count();
        let running = p.start().await.unwrap();
        let mistakes: [Mistake; 2] = [
            |e| e.insert("down", |f: Flow<u64>| f.map(|n| n)),
            |e| drop(e.replace("down", Spy::default())),
        ];
        for mistake in mistakes {
            let edit = running.edit().await;
            mistake(&edit);
            assert_mentions(edit.apply(HOUR).await.unwrap_err(), &["running loop", "whole loop"]);
        }
        running.shutdown(SECOND).await.unwrap();
    }

    async fn the_ends_of_an_edit_that_is_dropped_or_too_late_do_not_hang() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        numbers.count();
        let running = p.start().await.unwrap();
        let describe = |edit: &Edit| {
            let (sender, numbers) = edit.sender::<u64>();
            (sender, numbers.receiver())
        };
        let dropped = describe(&running.edit().await);
        let edit = running.edit().await;
        let late = describe(&edit);
        drop(sender);
        running.wait().await.unwrap();
        assert_eq!(edit.apply(HOUR).await.unwrap_err().kind(), ErrorKind::Unavailable);
        for (sender, mut receiver) in [dropped, late] {
            assert!(sender.send(1).await.is_err() && receiver.recv().await.is_none());
        }
    }

    async fn a_deadlock_that_an_edit_makes_is_reported() {
        let p = Pipeline::new().capacity(2);
        let (sender, numbers) = p.sender::<u64>();
        numbers.named("in").count().named("count");
        let running = p.start().await.unwrap();
        edit(&running, |e| {
            e.remove("count");
            let [all, none] = e.output::<u64>("in").broadcast();
            all.zip(none.filter(|_| false)).count();
        })
        .await;
        while sender.send(1).await.is_ok() {}
        assert_eq!(running.wait().await.unwrap_err().kind(), ErrorKind::Deadlock);
    }
}
