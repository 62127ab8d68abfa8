//! Sampling pipes.

use tokio::time::Instant;

use super::*;

on_a_paused_clock! {
    async fn a_tap_keeps_its_rate_and_follows_a_stage_that_is_replaced() {
        let p = Pipeline::new();
        let ticks = stream::repeat(1_u64).then(async |n| (settle().await, n).1);
        p.stream(ticks).map(|n| n).named("map").count();
        let running = p.start().await.unwrap();
        let mut tap = running.tap("map", SECOND, u64::to_string).unwrap();
        let began = Instant::now();
        assert_eq!(tap.by_ref().take(3).collect::<Vec<_>>().await, ["1"; 3]);
        assert_eq!(began.elapsed().as_secs(), 2);

        // The tap waits on the old pipe when that is replaced.
        edit(&running, |e| e.pause("map")).await;
        assert!(tokio::time::timeout(2 * SECOND, tap.recv()).await.is_err());
        edit(&running, |e| e.replace_with("map", |f: Flow<u64>| f.map(|n| n + 1))).await;
        assert_eq!(tap.recv().await.unwrap(), "2");
        running.shutdown(SECOND).await.unwrap();
        assert_eq!((tap.recv().await, tap.recv().await), (None, None));
    }

    async fn a_tap_whose_reader_stalls_is_shown_one_item_and_holds_nothing_back() {
        let p = Pipeline::new().capacity(4);
        let (sender, numbers) = p.sender::<u64>();
        let count = numbers.named("in").count();
        let running = p.start().await.unwrap();
        let views = Numbers::default();
        let note = views.clone();
        let mut tap = running.tap("in", MILLI, move |n: &u64| (note.next(), *n).1).unwrap();
        assert!(tokio::time::timeout(SECOND, tap.recv()).await.is_err());
        for n in 0..1000 {
            sender.send(n).await.unwrap();
        }
        running.shutdown(SECOND).await.unwrap();
        assert_eq!((count.get().unwrap(), views.count(), tap.recv().await), (1000, 1, Some(0)));
    }

    async fn a_bad_tap_is_refused_or_ends_alone() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let mut out = numbers.named("in").receiver();
        let running = p.start().await.unwrap();
        assert_mentions(running.tap("in", MILLI, i8::clone).unwrap_err(), &["sends `u64`, not `i8`"]);
        assert_mentions(running.tap("on", MILLI, u64::clone).unwrap_err(), &["on", "no such stage"]);
        assert_mentions(running.tap("in", Duration::ZERO, u64::clone).unwrap_err(), &["`period`"]);
        let mut tap = running.tap("in", MILLI, |_: &u64| -> u8 { panic!("in a view") }).unwrap();
        let (sample, sent) = tokio::join!(tap.recv(), async { (settle().await, sender.send(1).await).1 });
        assert_eq!((sample, sent.is_ok(), out.recv().await), (None, true, Some(1)));
    }
}

on_a_paused_clock! {
    async fn a_burst_has_the_first_items_of_its_period_and_the_last_outlives_the_run() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u32>();
        let _ = numbers.map(|n| n).named("same").count();
        let running = p.start().await.unwrap();
        let mut tap = running.tap_bursts("same", SECOND, 3, u32::clone).unwrap();
        assert!(futures::poll!(tap.next()).is_pending());
        (1..=5).for_each(|n| sender.try_send(n).unwrap());
        assert_eq!(tap.recv().await, Some(vec![1, 2, 3]));
        assert!(futures::poll!(tap.next()).is_pending());
        sender.try_send(6).unwrap();
        running.shutdown(HOUR).await.unwrap();
        assert_eq!((tap.recv().await, tap.recv().await), (Some(vec![6]), None));
        assert!(running.tap_bursts("same", SECOND, 0, u32::clone).is_err());
    }
}
