//! Edits that meet a stuck stage.

use tokio::time::Instant;

use super::*;

on_a_paused_clock! {
    async fn a_sink_that_retries_for_ever_is_replaced_by_the_deadline() {
        let p = Pipeline::new().capacity(4);
        p.iter(0..100).named("in").through("sink", Then::stuck()).count().named("after");
        let running = p.start().await.unwrap();
        settle().await;
        let (began, edit) = (Instant::now(), running.edit().await);
        edit.remove("sink");
        edit.remove("after");
        let rest = edit.output::<u64>("in").collect::<Vec<_>>();
        let report = edit.apply(SECOND).await.unwrap();
        assert_eq!(began.elapsed(), SECOND);
        let [stuck] = report.aborted() else { panic!("{report:?}") };
        assert_eq!((stuck.name(), stuck.interrupted(), stuck.undelivered()), ("sink", 1, 0));
        assert!(report.unfinished().is_empty());
        running.wait().await.unwrap();
        assert_eq!(rest.get().unwrap(), Vec::from_iter(1..100));
    }

    async fn only_the_stuck_stage_is_aborted_and_what_it_held_is_reported() {
        let (p, hooks) = (Pipeline::new(), Log::default());
        let (sender, numbers) = p.sender::<u64>();
        let calls = numbers.named("in").through("before", Spy::on_hooks(&hooks));
        let calls = calls.map_async(3, |_| std::future::pending::<u64>()).named("calls");
        let _out = calls.through("after", Spy::on_hooks(&hooks)).receiver().named("out");
        let running = p.start().await.unwrap();
        (0..10).for_each(|n| sender.try_send(n).unwrap());
        settle().await;
        let report = edit_by(&running, SECOND, |e| {
            ["before", "calls", "after"].into_iter().for_each(|name| e.remove(name));
            e.connect("in", "out");
        })
        .await;
        let [stuck] = report.aborted() else { panic!("{report:?}") };
        assert_eq!((stuck.name(), stuck.holds(), stuck.undelivered()), ("calls", 3, 10));
        assert_eq!(hooks.entries(), ["finish", "close", "finish", "close"]);
        running.shutdown(SECOND).await.unwrap();
    }

    async fn a_stuck_stage_that_stays_is_named_and_takes_the_edit_later() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let slow = Then::new(|n| async move { (tokio::time::sleep(HOUR).await, Ok(n)).1 });
        let out = numbers.named("in").through("slow", slow).receiver();
        let running = p.start().await.unwrap();
        (1..=2).for_each(|n| sender.try_send(n).unwrap());
        settle().await;
        let report = edit_by(&running, SECOND, |e| e.insert("in", |f: Flow<u64>| f.map(|n| n * 10))).await;
        assert_eq!((report.unfinished(), report.aborted().len()), (&["slow".to_owned()][..], 0));
        drop(sender);
        assert_eq!(out.collect::<Vec<_>>().await, [1, 20]);
    }

    async fn the_deadline_holds_when_the_caller_stops_waiting() {
        let p = Pipeline::new();
        let all = p.iter(0..5).through("stuck", Then::stuck()).collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        settle().await;
        let edit = running.edit().await;
        edit.replace("stuck", Then::slow());
        assert!(tokio::time::timeout(MILLI, edit.apply(SECOND)).await.is_err());
        running.wait().await.unwrap();
        assert_eq!(all.get().unwrap(), [1, 2, 3, 4]);
    }

    async fn an_abort_ends_an_edit_that_waits_and_leaves_no_task() {
        let p = Pipeline::new();
        let out = p.iter(0..5).through("stuck", Then::stuck()).receiver();
        let running = p.start().await.unwrap();
        settle().await;
        let edit = running.edit().await;
        edit.replace("stuck", Then::slow());
        let (applied, ()) = tokio::join!(edit.apply(HOUR), async { (settle().await, running.abort()).1 });
        assert_eq!(applied.unwrap_err().kind(), ErrorKind::Aborted);
        assert_eq!(out.count().await, 0);
        until_no_task_is_left().await;
    }
}

on_two_workers! {
    async fn a_stage_that_blocks_its_thread_is_named_and_its_successor_waits() {
        let p = Pipeline::new();
        let (release, gate) = std::sync::mpsc::channel::<()>();
        let entered = Numbers::default();
        let note = entered.clone();
        let blocking = move |n| (note.next(), gate.recv().ok(), n).2;
        let all = p.iter(0..3).map(blocking).named("map").placed(Placement::Thread).collect::<Vec<u64>>();
        let running = p.start().await.unwrap();
        until(|| entered.count() == 1).await;
        let report = edit_by(&running, MILLI, |e| e.replace_with("map", |f: Flow<u64>| f.map(|n| n))).await;
        assert_eq!(report.unfinished(), ["map"]);
        drop(release);
        running.wait().await.unwrap();
        assert_eq!(all.get().unwrap(), [0, 1, 2]);
    }
}

/// Never returns from its first item.
#[derive(Stage)]
struct Stall {
    #[feed(on_item)]
    items: Feed<u64>,
}

impl Stall {
    async fn on_item(&mut self, _: u64) -> StageResult {
        std::future::pending().await
    }
}

on_a_paused_clock! {
    async fn what_an_aborted_stage_had_in_its_feed_is_reported() {
        let (p, (sender, items)) = (Pipeline::new(), tokio::sync::mpsc::channel(5));
        (0..5).for_each(|n| sender.try_send(n).unwrap());
        p.add("stall", Stall { items: Feed::channel(items) });
        p.stream(stream::pending::<u64>()).count();
        let running = p.start().await.unwrap();
        settle().await;
        let report = edit_by(&running, SECOND, |e| e.remove("stall")).await;
        let [stuck] = report.aborted() else { panic!("{report:?}") };
        assert_eq!((stuck.interrupted(), stuck.undelivered()), (1, 4));
    }
}
