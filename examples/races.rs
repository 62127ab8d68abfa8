//! Two races in a stage of one's own, each found by a test and then mended. `docs/verifying.md`
//! explains the tools.
//!
//! `cargo run --example races` shows what each tool reports. `cargo test --example races` checks it.

use std::panic::catch_unwind;

use teejoin::testing::{model, simulate};

/// A race across an `await`. The simulator finds it, with the stage as it ships.
mod seats {
    use std::sync::{Arc, Mutex};
    use std::time::Duration;

    use teejoin::prelude::*;
    use teejoin::stages::Replicas;

    /// Sells each seat once. Its copies share the list of those that are sold.
    #[derive(Stage, Default)]
    struct Sell {
        #[input(on_order)]
        orders: Input<u32>,
        #[output]
        tickets: Output<u32>,
        sold: Arc<Mutex<Vec<u32>>>,
        is_mended: bool,
    }

    impl Sell {
        async fn on_order(&mut self, seat: u32) -> StageResult {
            {
                let mut sold = self.sold.lock().unwrap();
                if sold.contains(&seat) {
                    return Ok(());
                }
                // The mend: claim the seat in the same step as the check.
                sold.extend(self.is_mended.then_some(seat));
            }
            // The race: during the payment, another copy can find the seat free.
            tokio::time::sleep(Duration::from_millis(50)).await;
            self.sold.lock().unwrap().extend((!self.is_mended).then_some(seat));
            self.tickets.emit(seat);
            Ok(())
        }
    }

    pub async fn each_is_sold_once(is_mended: bool) {
        let (p, sold) = (Pipeline::new(), Arc::<Mutex<_>>::default());
        // Both orders for seat 1 usually go to one copy, so an ordinary test passes.
        let tickets = p.iter([1, 2, 1]).replicate("sell", Replicas::unordered(2), move |orders| {
            orders.through("seat", Sell { sold: Arc::clone(&sold), is_mended, ..Sell::default() })
        });
        let tickets = tickets.collect::<Vec<_>>();
        p.run().await.unwrap();
        let mut tickets = tickets.get().unwrap();
        tickets.sort_unstable();
        assert_eq!(tickets, [1, 2], "a seat was sold twice");
    }
}

/// A race between two instructions. Only loom finds it, and only on its own atomics.
mod quota {
    use std::sync::Arc;

    // In a crate of yours, import these under `#[cfg(test)]`, and std's otherwise.
    use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use teejoin::prelude::*;

    /// Lets items through while a quota lasts that several stages share.
    #[derive(Stage, Default)]
    struct Admit {
        #[input(on_item)]
        items: Input<()>,
        #[output]
        admitted: Output<()>,
        left: Arc<AtomicU32>,
        is_mended: bool,
    }

    impl Admit {
        fn on_item(&mut self, item: ()) -> StageResult {
            let is_admitted = if self.is_mended {
                self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
            } else {
                // The race: another stage can take the last place between these two.
                let has_room = self.left.load(Relaxed) > 0;
                self.left.fetch_sub(has_room.into(), Relaxed);
                has_room
            };
            if is_admitted {
                self.admitted.emit(item);
            }
            Ok(())
        }
    }

    pub async fn is_kept(is_mended: bool) {
        let (p, left) = (Pipeline::new().fusion(Fusion::Always), Arc::new(AtomicU32::new(1)));
        let counts = ["a", "b"].map(|name| {
            let admit = Admit { left: Arc::clone(&left), is_mended, ..Admit::default() };
            p.iter([()]).through(name, admit).count()
        });
        p.run().await.unwrap();
        let admitted: u64 = counts.into_iter().map(|count| count.get().unwrap()).sum();
        assert_eq!(admitted, 1, "the quota was passed");
    }
}

fn simulate_seats(is_mended: bool) {
    simulate(0..1000, async || seats::each_is_sold_once(is_mended).await);
}

fn model_quota(is_mended: bool) {
    model(async move || quota::is_kept(is_mended).await);
}

fn main() {
    for (tool, check) in [("simulator", simulate_seats as fn(bool)), ("loom", model_quota)] {
        eprintln!("== {tool}, before the mend");
        assert!(catch_unwind(|| check(false)).is_err());
        check(true);
        eprintln!("== {tool}, after the mend: it passes\n");
    }
}

#[test]
#[should_panic(expected = "a seat was sold twice")]
fn the_simulator_finds_the_race_for_a_seat() {
    simulate_seats(false);
}

#[test]
#[should_panic(expected = "the quota was passed")]
fn loom_finds_the_race_for_the_quota() {
    model_quota(false);
}

#[test]
fn the_mended_stages_pass() {
    simulate_seats(true);
    model_quota(true);
}
