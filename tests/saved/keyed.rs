use serde::{Deserialize, Serialize};
use teejoin::stages::{KeyContext, KeyHandler, KeyedState, Removal};
use tokio::time::sleep;

use super::*;

/// Counts a key's items, and reports five seconds after the first, and when it is removed.
#[derive(Serialize, Deserialize)]
pub struct Tally(u32);

type Cx<'a> = KeyContext<'a, u8, String>;

impl Tally {
    pub fn new(_: &u8) -> Self {
        Self(0)
    }
}

impl KeyHandler<u8, Event> for Tally {
    type Output = String;

    fn on_item(&mut self, _: Event, cx: &mut Cx<'_>) -> StageResult {
        self.0 += 1;
        if !cx.has_timer() {
            cx.set_timer(5 * SECOND);
        }
        Ok(())
    }

    fn on_timer(&mut self, cx: &mut Cx<'_>) -> StageResult {
        cx.emit(format!("{} timer {}", cx.key(), self.0));
        Ok(())
    }

    fn on_remove(self, why: Removal, cx: &mut Cx<'_>) -> StageResult {
        cx.emit(format!("{} {why:?} {}", cx.key(), self.0));
        Ok(())
    }
}

fn keys(events: Flow<Event>) -> KeyedState<Event, u8> {
    events.keyed_state(|event| event.0)
}

fn tally(keys: KeyedState<Event, u8>) -> Flow<String> {
    keys.saved().process(Tally::new).named("tally")
}

on_a_paused_clock! {
    async fn keys_timers_and_the_order_of_eviction_resume() {
        assert_resumes(|events| {
            tally(keys(events).event_time(time).max_keys(3).expire_after(6 * SECOND))
        })
        .await;
    }

    async fn a_timer_by_the_clock_runs_on_in_the_next_run() {
        let store = Store::memory();
        let p = Pipeline::new().checkpoints(&store, "test");
        let (sender, events) = p.sender();
        let reports = tally(keys(events)).count();
        let running = p.start().await.unwrap();
        sender.send((1, 0)).await.unwrap();
        sleep(3 * SECOND).await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(reports.get().unwrap(), 0);

        let p = Pipeline::new().checkpoints(&store, "test");
        let (_sender, events) = p.sender();
        let mut reports = tally(keys(events)).receiver();
        let (_running, resumed) = (p.start().await.unwrap(), tokio::time::Instant::now());
        assert_eq!(reports.recv().await.unwrap(), "1 timer 1");
        assert!(resumed.elapsed() < 3 * SECOND);
    }

    async fn a_key_that_expired_between_runs_goes_before_its_next_item() {
        let store = Store::memory();
        run_on_store(&store, [(1, 0)], |events| tally(keys(events))).await.unwrap();
        let p = Pipeline::new().checkpoints(&store, "test");
        let brief = keys(p.iter([(1, 0)])).expire_after(Duration::from_nanos(1));
        let reports = tally(brief).collect::<Vec<_>>();
        p.run().await.unwrap();
        let reports = reports.get().unwrap();
        assert_eq!((reports[0].as_str(), reports.len()), ("1 Expired 1", 2));
    }

    async fn a_lower_limit_evicts_down_to_it() {
        let store = Store::memory();
        run_on_store(&store, [(2, 0), (1, 0), (3, 0)], |events| tally(keys(events))).await.unwrap();
        let reports =
            run_on_store(&store, [(4, 0)], |events| tally(keys(events).max_keys(2))).await;
        assert_eq!(reports.unwrap(), ["2 Evicted 1", "1 Evicted 1"]);
    }

    async fn another_kind_of_time_is_an_error() {
        let store = Store::memory();
        run_on_store(&store, [(1, 0)], |events| tally(keys(events))).await.unwrap();
        let changed = run_on_store(&store, [], |events| tally(keys(events).event_time(time))).await;
        assert_mentions(changed.unwrap_err(), &["`tally`", "no longer fits", "by event time"]);
    }

    async fn a_shutdown_still_removes_keys_that_are_not_saved() {
        let reports =
            run_on_store(&Store::memory(), [(1, 0)], |e| keys(e).process(Tally::new)).await;
        assert_eq!(reports.unwrap(), ["1 Finished 1"]);
    }
}
