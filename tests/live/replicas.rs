//! Changing the count of replicas, by hand and by load.

use teejoin::stages::Replicas;

use super::*;

fn copies(run: &RunHandle) -> usize {
    run.summary().stages().iter().filter(|stage| stage.name().ends_with("/work")).count()
}

on_both_runtimes! {
    async fn every_kind_of_set_is_resized_under_load_and_loses_nothing() {
        let kinds = [Replicas::unordered(2), Replicas::ordered(2), Replicas::by_key(2, |n| n % 5)];
        for (kind, replicas) in kinds.into_iter().enumerate() {
            let (p, sent) = (Pipeline::new().capacity(8), Numbers::default());
            let work = |flow: Flow<u64>| flow.through("work", Then::slow());
            let all = sent.source(&p, "in").replicate("set", replicas, work).collect::<Vec<_>>();
            let running = p.start().await.unwrap();
            for count in [4, 1, 3, 2, 5, 1, 5] {
                running.inject(Mark).await.unwrap();
                edit(&running, |e| e.set_replicas("set", count)).await;
                assert_eq!(copies(&running), count);
                let before = sent.count();
                while sent.count() < before + 200 {
                    tokio::task::yield_now().await;
                }
            }
            running.shutdown(HOUR).await.unwrap();
            let mut all = all.get().unwrap();
            match kind {
                0 => all.sort_unstable(),
                1 => {}
                _ => {
                    assert!((0..5).all(|key| all.iter().filter(|n| *n % 5 == key).is_sorted()));
                    all.sort_unstable();
                }
            }
            assert_eq!(all, Vec::from_iter(0..sent.count()));
        }
    }
}

on_a_paused_clock! {
    async fn unordered_replicas_that_stay_are_not_restarted() {
        let (p, hooks) = (Pipeline::new(), Log::default());
        let (_sender, numbers) = p.sender::<u64>();
        let log = hooks.clone();
        numbers.replicate("set", Replicas::unordered(2), move |f| f.through("work", Spy::on_hooks(&log))).count();
        let running = p.start().await.unwrap();
        edit(&running, |e| e.set_replicas("set", 4)).await;
        assert!(hooks.entries().is_empty());
        edit(&running, |e| e.set_replicas("set", 3)).await;
        assert_eq!(hooks.entries(), ["finish", "close"]);
    }

    async fn an_elastic_set_follows_the_load_and_then_holds_still() {
        for replicas in [Replicas::unordered(1), Replicas::ordered(1)] {
            let p = Pipeline::new().capacity(4);
            let (sender, numbers) = p.sender::<u64>();
            let call = |n| async move { (tokio::time::sleep(100 * MILLI).await, Ok(n)).1 };
            let work = move |flow: Flow<u64>| flow.through("work", Then::new(call));
            let done = numbers.replicate("set", replicas.elastic(1..=8), work).count();
            let running = p.start().await.unwrap();
            let mut sent = 0;
            // Per second, where one replica does ten; and the counts that fit.
            for (rate, fitting) in [(40, 5..=8), (200, 8..=8), (10, 2..=2), (1, 1..=1)] {
                let mut counts = Vec::new();
                for _ in 0..30 * rate {
                    sent += u64::from(sender.try_send(0).is_ok());
                    tokio::time::sleep(SECOND / rate).await;
                    counts.push(copies(&running));
                }
                let mut late = counts.split_off(counts.len() / 2);
                late.dedup();
                assert!(late.len() == 1 && fitting.contains(&late[0]), "{rate}/s: {late:?}");
            }
            running.shutdown(HOUR).await.unwrap();
            assert_eq!(done.get().unwrap(), sent);
        }
    }

    async fn an_elastic_set_does_not_grow_for_a_slow_consumer() {
        let p = Pipeline::new().capacity(4);
        let work = |flow: Flow<u64>| flow.map(|n| n).named("work");
        let _out = p.iter(0..).replicate("set", Replicas::unordered(1).elastic(1..=8), work).receiver();
        let running = p.start().await.unwrap();
        tokio::time::sleep(10 * SECOND).await;
        assert_eq!(copies(&running), 1);
    }

    async fn a_paused_elastic_set_is_not_resized_and_so_stays_paused() {
        let (p, done) = (Pipeline::new(), Numbers::default());
        let (sender, numbers) = p.sender::<u64>();
        let work = |flow: Flow<u64>| flow.map(|n| n).named("work");
        done.sink(numbers.replicate("set", Replicas::ordered(2).elastic(1..=4), work), "out");
        let running = p.start().await.unwrap();
        edit(&running, |e| e.pause("set")).await;
        sender.send(0).await.unwrap();
        tokio::time::sleep(10 * SECOND).await;
        assert_eq!((copies(&running), done.count()), (2, 0));
    }

    async fn an_elastic_set_that_cannot_drain_does_not_keep_other_edits_waiting() {
        let p = Pipeline::new();
        let work = |flow: Flow<u64>| flow.through("work", Then::stuck());
        p.iter(0..).named("in").replicate("set", Replicas::ordered(1).elastic(1..=4), work).count();
        let running = p.start().await.unwrap();
        until(|| copies(&running) == 2).await;
        let other = edit(&running, |e| e.set_capacity("in", 1));
        tokio::time::timeout(SECOND, other).await.unwrap();
    }

    async fn bounds_that_leave_out_the_count_are_invalid() {
        let p = Pipeline::new();
        p.iter(0..1).replicate("set", Replicas::unordered(5).elastic(1..=4), |flow| flow).count();
        assert_mentions(p.run().await.unwrap_err(), &["set", "elastic(1..=4)", "include 5"]);
    }
}
