//! A pipeline shares its runtime: it yields when busy and sleeps when idle.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use tokio::sync::Mutex;

use crate::support::*;

/// Holds a shared lock across an await in every kind of handler.
#[derive(Stage, Default)]
#[signal(Mark, on_mark)]
#[stage(on_start = start)]
struct Locker {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    #[timer(hold_lock)]
    timer: Timer,
    lock: Arc<Mutex<()>>,
}

impl Locker {
    fn start(&mut self) -> StageResult {
        self.timer.every(MILLI);
        Ok(())
    }

    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        Ok(())
    }

    async fn on_mark(&mut self, _: &Mark) -> StageResult {
        self.hold_lock().await
    }

    async fn hold_lock(&mut self) -> StageResult {
        let _held = self.lock.lock().await;
        tokio::time::sleep(MILLI).await;
        Ok(())
    }
}

on_both_runtimes!(
    async fn a_heartbeat_and_a_stop_get_through_an_endless_ready_source() {
        for fusion in FUSIONS {
            let p = Pipeline::new().fusion(fusion);
            p.iter(0_u64..).filter(|_| false).for_each(drop);
            p.stream(stream::repeat(())).filter(|()| false).for_each(drop);
            let heartbeat = tokio::spawn(async {
                for _ in 0..3 {
                    tokio::time::sleep(10 * MILLI).await;
                }
            });
            p.run_until(heartbeat, HOUR).await.unwrap();
        }
    }

    async fn stages_that_share_a_lock_end_while_signals_and_timers_arrive() {
        for fusion in FUSIONS {
            let (p, lock) = (Pipeline::new().fusion(fusion).capacity(1), Arc::new(Mutex::new(())));
            let locker = || Locker { lock: lock.clone(), ..Locker::default() };
            let (sender, flow) = p.sender();
            let out = watch(flow.through("first", locker()).through("second", locker()), "out");
            let running = p.start().await.unwrap();
            for n in 0..5 {
                sender.send(n).await.unwrap();
                running.inject(Mark).await.unwrap();
            }
            running.shutdown(HOUR).await.unwrap();
            assert_eq!(out.entries().len(), 10);
        }
    }

    async fn an_idle_pipeline_is_not_polled() {
        let (p, polls) = (Pipeline::new(), Arc::new(AtomicUsize::new(0)));
        let counter = polls.clone();
        let silent = stream::poll_fn(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
            Poll::<Option<u64>>::Pending
        });
        let [left, right] = p.stream(silent).broadcast();
        left.through("slow", Then::slow())
            .zip(right.map_async(2, |n| async move { n }))
            .batch(2, MILLI)
            .for_each(drop);
        let running = p.start().await.unwrap();
        running.ready().await.unwrap();
        tokio::time::sleep(50 * MILLI).await;
        // The feed is looked at twice before its stage goes to sleep.
        assert!(polls.load(Ordering::Relaxed) <= 4);
    }
);

on_a_paused_clock!(
    async fn an_idle_pipeline_sets_no_alarm_and_does_not_spin() {
        let p = Pipeline::new();
        let (sender, flow) = p.sender();
        let [left, right] = flow.broadcast();
        left.through("slow", Then::slow()).zip(right).batch(2, MILLI).for_each(drop);
        let _running = p.start().await.unwrap();
        sender.send(1).await.unwrap();
        // A task that spins would keep this clock from moving.
        tokio::time::sleep(SECOND).await;
        let parks = || tokio::runtime::Handle::current().metrics().worker_park_count(0);
        let before = parks();
        tokio::time::sleep(HOUR).await;
        // tokio's timer wheel wakes once for each of its levels.
        assert!(parks() - before < 10);
    }
);
