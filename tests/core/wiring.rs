//! Composites, names, and wiring by name.

use crate::support::*;

/// Adds 1, and holds `depth` more of its kind.
struct Nest {
    depth: usize,
}

impl Composite for Nest {
    type Ports = (Target<u64>, Flow<u64>);

    fn build(self, p: &Pipeline) -> Self::Ports {
        let (input, flow) = p.relay::<u64>();
        let flow = if self.depth > 0 {
            flow.through("inner", Nest { depth: self.depth - 1 })
        } else {
            flow
        };
        (input, flow.map(|n| n + 1).named("add"))
    }
}

#[derive(Stage)]
struct Deal {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    hands: Group<Output<u64>>,
}

impl Deal {
    fn on_item(&mut self, n: u64) -> StageResult {
        self.hands[n as usize % 2].emit(n);
        Ok(())
    }
}

on_both_runtimes!(
    async fn composites_nest_and_prefix_the_names_of_their_stages() {
        let p = Pipeline::new();
        let all = p
            .iter([0])
            .map(|n| n)
            .through("outer", Nest { depth: 1 })
            .map(|n| n)
            .collect::<Vec<_>>();
        let summary = p.run().await.unwrap();
        assert_eq!(all.get().unwrap(), [2]);
        let names = Vec::from_iter(summary.stages().iter().map(|stage| stage.name()));
        let inside = "outer/relay#1 outer/inner/relay#1 outer/inner/add outer/add";
        assert_eq!(names.join(" "), format!("iter#1 map#1 {inside} map#2 collect#1"));
    }

    async fn names_reach_into_composites_and_groups() {
        let p = Pipeline::new();
        p.connect("numbers", "nest/relay#1");
        p.connect("nest/add.out", "deal.input");
        p.connect("deal.hands[1]", "odd");
        p.connect("deal.hands[0]", "even");
        let _ = p.iter(0..4_u64).named("numbers");
        let _ = p.add("nest", Nest { depth: 0 });
        let _ = p.add("deal", Deal { input: Input::default(), hands: Group::new(2) });
        let hands = ["even", "odd"].map(|name| p.add(name, Spy::default()).out.collect::<Vec<_>>());
        p.run().await.unwrap();
        assert_eq!(hands.map(|hand| hand.get().unwrap()), [[2, 4], [1, 3]]);
    }

    async fn the_largest_capacity_allocates_nothing_up_front() {
        let p = Pipeline::new().capacity(usize::MAX).loop_limit(usize::MAX);
        let flow = p.iter(0..1_000).map_async(usize::MAX, |n| async move { n });
        let batches = flow.batch(usize::MAX, Duration::MAX).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(batches.get().unwrap(), [Vec::from_iter(0..1_000)]);
    }
);
