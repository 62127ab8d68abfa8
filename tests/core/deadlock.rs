//! Stages that wait only on each other are reported; other waits are not.

use crate::support::*;

/// For each pushed item, pulls until the end or until its patience runs out.
#[derive(Stage, Default)]
struct Greedy {
    #[input(on_item)]
    pushed: Input<u64>,
    #[input]
    pulled: Pull<u64>,
    patience: Option<Duration>,
}

impl Greedy {
    async fn on_item(&mut self, _: u64) -> StageResult {
        let drain = async { while self.pulled.recv().await.is_some() {} };
        match self.patience {
            Some(patience) => drop(tokio::time::timeout(patience, drain).await),
            None => drain.await,
        }
        Ok(())
    }
}

/// Sends ten items to one output at each signal.
#[derive(Stage, Default)]
#[stage(before_signal = burst)]
struct Bursting {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    loud: Output<u64>,
    #[output]
    quiet: Output<u64>,
}

impl Bursting {
    async fn on_item(&mut self, item: u64) -> StageResult {
        Ok(self.quiet.send(item).await?)
    }

    async fn burst(&mut self) -> StageResult {
        for item in 0..10 {
            self.loud.send(item).await?;
        }
        Ok(())
    }
}

fn greedy_diamond(patience: Option<Duration>) -> Pipeline {
    let p = Pipeline::new().capacity(2);
    let [left, right] = p.iter(0..10).broadcast();
    let greedy = p.add("greedy", Greedy { patience, ..Greedy::default() });
    left.to(greedy.pushed);
    right.to(greedy.pulled);
    p
}

/// Zips a flow with itself, 100 items late.
fn lopsided_zip(p: &Pipeline) -> teejoin::Outcome<Vec<(u64, u64)>> {
    let [direct, late] = p.iter(0..300).broadcast();
    direct.zip(late.filter(|n| *n >= 100).named("late")).collect()
}

on_both_runtimes!(
    async fn a_lopsided_zip_names_the_full_pipe_and_the_starved_one() {
        for fusion in FUSIONS {
            let p = Pipeline::new().fusion(fusion).capacity(4);
            lopsided_zip(&p);
            let error = p.run().await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Deadlock);
            let full = "`broadcast#1.out[0] -> zip#1.left` is full";
            assert_mentions(error, &[full, "`late.out -> zip#1.right` is starved"]);
        }
    }

    async fn a_lopsided_zip_with_enough_capacity_ends() {
        let p = Pipeline::new().capacity(128);
        let pairs = lopsided_zip(&p);
        p.run().await.unwrap();
        assert_eq!(pairs.get().unwrap(), Vec::from_iter((0..).zip(100..300)));
    }

    async fn a_deadlock_is_reported_while_another_part_of_the_graph_lives() {
        let p = Pipeline::new().capacity(4);
        lopsided_zip(&p);
        p.iter(0_u64..).for_each(drop);
        assert_eq!(p.run().await.unwrap_err().kind(), ErrorKind::Deadlock);
    }

    async fn a_pull_that_can_never_be_served_is_reported() {
        let error = greedy_diamond(None).run().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Deadlock);
        assert_eq!(error.stuck(), ["broadcast#1", "greedy"]);
        assert_mentions(error, &["greedy.pushed` is full", "greedy.pulled` is starved"]);
    }

    async fn a_pull_under_a_timeout_is_not_reported() {
        let summary = greedy_diamond(Some(MILLI)).run().await.unwrap();
        assert_eq!(counts(&summary, "greedy").0, 20);
    }
);

on_a_paused_clock!(
    async fn a_deadlock_that_a_signal_causes_in_an_idle_stage_is_reported() {
        let p = Pipeline::new().capacity(2);
        let (_sender, flow) = p.sender();
        let bursting = p.add("bursting", Bursting::default());
        flow.to(bursting.input);
        let _ = bursting.loud.zip(bursting.quiet).count();
        let running = p.start().await.unwrap();
        tokio::time::sleep(HOUR).await;
        running.inject(Mark).await.unwrap();
        assert_eq!(running.wait().await.unwrap_err().kind(), ErrorKind::Deadlock);
    }

    async fn a_diamond_that_waits_for_the_outside_is_not_reported() {
        let p = Pipeline::new().capacity(1);
        let (sender, flow) = p.sender();
        let [left, right] = flow.broadcast();
        let pairs = left.zip(right).receiver();
        let running = p.start().await.unwrap();
        tokio::time::sleep(HOUR).await;
        let mut sent = 0;
        while tokio::time::timeout(HOUR, sender.send(sent)).await.is_ok() {
            sent += 1;
        }
        drop(sender);
        assert_eq!(pairs.count().await, sent);
        running.wait().await.unwrap();
    }
);
