//! Random edits of a loaded graph.

use fastrand::Rng;
use teejoin::stages::{Distribute, Replicas};

use super::*;

/// A source, a trunk of stages that keep the order, a broadcast, and branches that come and go.
struct Model {
    rng: Rng,
    sent: Numbers,
    received: Numbers,
    /// Each with its kind.
    trunk: Vec<(String, u8)>,
    branches: Vec<String>,
    names: u32,
}

const REPLICATED: u8 = 5;

fn neutral(flow: Flow<u64>, name: &str, kind: u8) -> Flow<u64> {
    struct Batched;
    impl Composite for Batched {
        type Ports = (Target<u64>, Flow<u64>);

        fn build(self, p: &Pipeline) -> Self::Ports {
            let first = p.add("in", Spy::default());
            (first.input, first.out.batch(7, HOUR).flatten())
        }
    }
    match kind {
        0 | 1 => flow.map(|n| n).named(name),
        2 => flow.through(name, Then::new(|n| async move { Ok(n) })),
        3 => flow.map_async(4, |n| async move { n }).named(name),
        4 => flow.through(name, Batched),
        _ => flow.replicate(name, Replicas::ordered(2), |flow| flow.map(|n| n)),
    }
}

impl Model {
    /// The output that feeds the trunk's stage `at`, or past them the broadcast.
    fn output_before(&self, at: usize) -> String {
        match at.checked_sub(1).map(|before| &self.trunk[before]) {
            None => "source".to_owned(),
            Some((name, 4)) => format!("{name}/flatten#1"),
            Some((name, REPLICATED)) => format!("{name}/join"),
            Some((name, _)) => name.clone(),
        }
    }

    fn input_at(&self, at: usize) -> String {
        match self.trunk.get(at) {
            None => "tee".to_owned(),
            Some((name, 4)) => format!("{name}/in"),
            Some((name, REPLICATED)) => format!("{name}/split"),
            Some((name, _)) => name.clone(),
        }
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("s{}", self.names)
    }

    fn change(&mut self, edit: &Edit) {
        let (at, kind) = (self.rng.usize(..=self.trunk.len()), self.rng.u8(..=REPLICATED));
        let chosen = self.trunk.get(at).cloned();
        match (self.rng.u8(..10), chosen) {
            (0 | 1, Some((name, _))) => {
                edit.remove(&name);
                self.trunk.remove(at);
                edit.connect(self.output_before(at), self.input_at(at));
            }
            (2 | 3, Some((name, _))) => {
                edit.replace_with(&name, |flow| neutral(flow, &name, kind));
                self.trunk[at].1 = kind;
            }
            (4, Some((name, REPLICATED))) => edit.set_replicas(&name, self.rng.usize(1..4)),
            (4, _) => edit.set_capacity(&self.output_before(at), 1 << self.rng.u8(..8)),
            (5, _) => {
                edit.remove("sink");
                self.received.sink(edit.output("tee.out[0]"), "sink");
            }
            (6, _) => {
                edit.remove("source");
                self.sent.source(edit, "source").to(edit.input(&self.input_at(0)));
            }
            (7, _) if self.branches.len() > self.rng.usize(..3) => {
                let branch = self.rng.usize(..self.branches.len());
                edit.remove(&self.branches.remove(branch));
                edit.remove_output(&format!("tee.out[{}]", branch + 1));
            }
            (7, _) => {
                let (name, mut last) = (self.new_name(), None);
                let check = move |n| assert!(last.replace(n).is_none_or(|last: u64| last + 1 == n));
                edit.add_output("tee").for_each(check).named(&name);
                self.branches.push(name);
            }
            _ if self.trunk.len() < 8 => {
                let name = self.new_name();
                edit.insert(&self.output_before(at), |flow| neutral(flow, &name, kind));
                self.trunk.insert(at, (name, kind));
            }
            _ => {
                edit.pause("sink");
                edit.resume("sink");
            }
        }
    }
}

async fn survives_random_edits(seed: u64, fusion: Fusion) {
    let (sent, received, trunk, branches) = Default::default();
    let mut model = Model { rng: Rng::with_seed(seed), sent, received, trunk, branches, names: 0 };
    let p = Pipeline::new().fusion(fusion).capacity(16);
    let mut outputs = model.sent.source(&p, "source").distribute(1, Distribute::broadcast());
    model.received.sink(outputs.remove(0).named("tee"), "sink");
    let running = p.start().await.unwrap();
    for _ in 0..1000 {
        edit(&running, |edit| model.change(edit)).await;
        if model.rng.u8(..4) == 0 {
            running.inject(Mark).await.unwrap();
        }
        // So that every edit meets items, at all depths.
        let before = model.sent.count();
        while model.sent.count() == before && !running.has_ended() {
            tokio::task::yield_now().await;
        }
    }
    running.shutdown(HOUR).await.unwrap();
    assert_eq!(model.received.count(), model.sent.count());
    assert!(model.sent.count() >= 1000);
}

on_both_runtimes! {
    async fn a_thousand_edits_lose_repeat_and_reorder_nothing() {
        survives_random_edits(0, Fusion::Auto).await;
    }

    async fn nor_do_a_thousand_with_a_task_per_stage() {
        survives_random_edits(1, Fusion::Off).await;
    }

    async fn nor_do_a_thousand_in_runs_that_stay_fused() {
        survives_random_edits(2, Fusion::Always).await;
    }
}
