//! How a replaced stage makes way: restarts, paused and pulled inputs, and hooks that hang.

use teejoin::{Restart, Retry};

use super::*;

/// Its `on_close` never returns.
#[derive(Stage, Default)]
#[stage(on_close = close)]
struct Clinging {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
}

impl Clinging {
    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        Ok(())
    }

    async fn close(&mut self) -> StageResult {
        std::future::pending().await
    }
}

/// Keeps a zero, and pauses its input there.
#[derive(Stage, Default)]
struct Halting {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    kept: u64,
}

impl Halting {
    fn on_item(&mut self, n: u64) -> StageResult {
        if n == 0 {
            self.kept += 1;
            self.input.pause();
        } else {
            self.out.emit(n + 10 * self.kept);
        }
        Ok(())
    }
}

/// Adds a pulled number to each pushed one.
#[derive(Stage, Default)]
struct Adding {
    #[input(on_item)]
    input: Input<u64>,
    #[input]
    terms: Pull<u64>,
    #[output]
    out: Output<u64>,
}

impl Adding {
    async fn on_item(&mut self, n: u64) -> StageResult {
        let term = self.terms.recv().await.unwrap_or(0);
        Ok(self.out.send(n + term).await?)
    }
}

on_a_paused_clock! {
    async fn a_stage_that_is_stuck_in_on_close_is_aborted_and_its_successor_starts() {
        for hands_over in [false, true] {
            let p = Pipeline::new();
            let (sender, numbers) = p.sender::<u64>();
            let mut out = numbers.through("stage", Clinging::default()).receiver();
            let running = p.start().await.unwrap();
            let report = edit_by(&running, SECOND, |e| {
                e.replace("stage", Spy::default());
                if hands_over {
                    e.hand_over("stage", |_: &mut Clinging, _: &mut Spy| {});
                }
            })
            .await;
            assert_eq!((report.aborted().len(), report.unfinished()), (1, &[][..]));
            sender.send(1).await.unwrap();
            assert_eq!(out.recv().await, Some(1));
            running.shutdown(SECOND).await.unwrap();
        }
    }

    async fn a_stage_that_has_paused_its_input_hands_over_at_once() {
        let p = Pipeline::new();
        let all = p.iter(0..3).through("stage", Halting::default()).collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        settle().await;
        edit(&running, |e| {
            e.replace("stage", Halting::default());
            e.hand_over("stage", |old: &mut Halting, new: &mut Halting| new.kept = old.kept);
        })
        .await;
        running.wait().await.unwrap();
        assert_eq!(all.get().unwrap(), [11, 12]);
    }

    async fn a_pulled_input_changes_its_producer_and_its_consumer_and_loses_nothing() {
        let p = Pipeline::new().capacity(2);
        let (sender, numbers) = p.sender::<u64>();
        let add = p.add("add", Adding::default());
        numbers.to(add.input);
        p.iter(1..).map(|n| n * 10).named("terms").to(add.terms);
        let mut out = add.out.receiver();
        let running = p.start().await.unwrap();
        for n in 1..20 {
            sender.send(n).await.unwrap();
            assert_eq!(out.recv().await, Some(n * 11));
            edit(&running, |e| match n % 3 {
                0 => drop(e.replace("add", Adding::default())),
                1 => e.replace_with("terms", |f: Flow<u64>| f.map(|n| n * 10)),
                _ => e.insert("terms", |f: Flow<u64>| f.map(|n| n)),
            })
            .await;
        }
        running.shutdown(SECOND).await.unwrap();
    }

    async fn a_stage_that_waits_to_restart_is_rewired_or_replaced() {
        let steps: [fn(&Edit); 2] = [
            |e| e.insert("in", |f: Flow<u64>| f.map(|n| n)),
            |e| drop(e.replace("stage", Spy::default())),
        ];
        for step in steps {
            let p = Pipeline::new();
            let flaky = || Then::new(|n| async move { if n == 1 { Err("one".into()) } else { Ok(n) } });
            let flaky = Restart::new(Retry::attempts(2), flaky);
            let all = p.iter(0..5).named("in").through("stage", flaky).collect::<Vec<_>>();
            let running = p.start().await.unwrap();
            settle().await;
            edit(&running, step).await;
            running.wait().await.unwrap();
            assert_eq!(all.get().unwrap(), [0, 2, 3, 4]);
        }
    }
}
