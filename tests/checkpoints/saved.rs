//! A stage of the user's own that saves its state.

use teejoin::messaging::Store;
use teejoin::{Restart, Retry, SavedState};

use super::*;

const POISON: u64 = u64::MAX;

/// Counts its items, and emits the count.
#[derive(Stage, Default)]
#[stage(on_checkpoint = save, on_restore = restore)]
struct Count {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    count: u64,
    /// How many checkpoints it lets go by without saving.
    skips: u64,
}

impl Count {
    fn on_item(&mut self, item: u64) -> StageResult {
        if item == POISON {
            return Err("poison".into());
        }
        self.count += 1;
        self.out.emit(self.count);
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        let Some(left) = self.skips.checked_sub(1) else { return checkpoint.save(&self.count) };
        self.skips = left;
        Ok(())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.count = saved.read()?;
        Ok(())
    }
}

fn pipeline(store: &Store) -> Pipeline {
    Pipeline::new().checkpoints(store, "p")
}

async fn stored_count(store: &Store) -> u64 {
    let p = pipeline(store);
    let next = p.iter([0]).through("count", Count::default()).fold(0, |_, count| count);
    p.run().await.unwrap();
    next.get().unwrap() - 1
}

on_both_runtimes! {
    async fn a_count_is_exact_through_replacements_hand_overs_and_clean_stops() {
        let (store, world) = (Store::memory(), World::default());
        for (seed, fusion) in (0..).zip(FUSIONS) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let p = pipeline(&store).fusion(fusion).capacity(8).checkpoint_interval(MILLI);
            let counts = world.source(&p, u64::MAX, false, 40).through("count", Count::default());
            world.sink(counts.map(|count| count - 1));
            let running = p.start().await.unwrap();
            for _ in 0..60 {
                let edit = running.edit().await;
                edit.replace("count", Count::default());
                if rng.bool() {
                    edit.hand_over("count", |old: &mut Count, new: &mut Count| new.count = old.count);
                }
                assert!(edit.apply(HOUR).await.unwrap().is_clean());
            }
            running.shutdown(HOUR).await.unwrap();
            assert_eq!(world.done(), Vec::from_iter(0..world.committed()));
        }
    }
}

on_a_paused_clock! {
    async fn a_restarted_stage_goes_back_to_its_last_committed_state() {
        let store = Store::memory();
        let p = pipeline(&store);
        let (sender, items) = p.sender::<u64>();
        items.through("count", Restart::new(Retry::attempts(2), Count::default)).count();
        let running = p.start().await.unwrap();
        for items in [[0, 0, 0], [0, POISON, 0]] {
            for item in items {
                sender.send(item).await.unwrap();
            }
            tokio::time::sleep(2500 * MILLI).await;
        }
        running.shutdown(SECOND).await.unwrap();
        assert_eq!(stored_count(&store).await, 4);
    }

    async fn the_state_of_a_stage_that_an_edit_takes_away_is_deleted() {
        for (has_ended, hands_over) in [(false, false), (false, true), (true, false)] {
            let (store, world) = (Store::memory(), World::default());
            let p = pipeline(&store);
            let (_idle, others) = p.sender::<u64>();
            others.count();
            let counts = world.source(&p, 5, has_ended, NO_LIMIT).through("count", Count::default());
            world.sink(counts.map(|count| count - 1).named("map"));
            let running = p.start().await.unwrap();
            until(|| world.committed() == 5).await;
            let edit = running.edit().await;
            if has_ended {
                ["source", "count", "map", "sink"].into_iter().for_each(|name| edit.remove(name));
            } else {
                edit.replace("count", Then::slow());
            }
            if hands_over {
                edit.hand_over("count", |_: &mut Count, _: &mut Then| {});
            }
            edit.apply(SECOND).await.unwrap();
            running.shutdown(SECOND).await.unwrap();
            assert_eq!(stored_count(&store).await, 0, "{has_ended} {hands_over}");
        }
    }

    async fn the_last_state_is_stored_though_the_receiver_is_slower_than_the_stages() {
        for reads in [3, 4] {
            let store = Store::memory();
            let p = pipeline(&store);
            let mut out = p.iter(0..3).through("count", Count::default()).receiver();
            let running = p.start().await.unwrap();
            for _ in 0..reads {
                tokio::time::sleep(MILLI).await;
                out.recv().await;
            }
            running.wait().await.unwrap();
            assert_eq!(stored_count(&store).await, 3);
        }
    }

    async fn an_unread_receiver_keeps_the_last_state_from_being_stored() {
        for is_dropped in [true, false] {
            let store = Store::memory();
            let p = pipeline(&store);
            let out = p.iter(0..3).through("count", Count::default()).receiver().named("out");
            let running = p.start().await.unwrap();
            tokio::time::sleep(MILLI).await;
            if is_dropped {
                drop(out);
                running.wait().await.unwrap();
            } else {
                assert_mentions(running.shutdown(SECOND).await.unwrap_err(), &["stuck: `out`"]);
            }
            assert_eq!(stored_count(&store).await, 0);
        }
    }

    async fn a_stage_that_lets_a_checkpoint_go_by_can_save_at_the_next() {
        let (store, world) = (Store::memory(), World::default());
        let p = pipeline(&store);
        let count = Count { skips: 1, ..Count::default() };
        world.sink(world.source(&p, 5, false, NO_LIMIT).through("count", count).map(|n| n - 1));
        let running = p.start().await.unwrap();
        tokio::time::sleep(5 * SECOND).await;
        running.abort();
        assert_eq!(stored_count(&store).await, 5);
    }
}

on_two_workers! {
    async fn nothing_is_acknowledged_if_the_state_cannot_be_stored() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let (store, world) = (Store::sqlite(&path).await.unwrap(), World::default());
        let worn = "CREATE TRIGGER t BEFORE INSERT ON states BEGIN SELECT raise(FAIL, 'worn'); END";
        rusqlite::Connection::open(&path).unwrap().execute_batch(worn).unwrap();
        let p = pipeline(&store);
        let counts = world.source(&p, 5, true, NO_LIMIT).through("count", Count::default());
        world.sink(counts.map(|count| count - 1));
        assert_mentions(p.run().await.unwrap_err(), &["save a checkpoint", "worn"]);
        assert_eq!(world.committed(), 0);
    }
}
