//! No checkpoint acknowledges an item whose work is under way or lost.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use teejoin::prelude::*;
use teejoin::testing::{simulate, simulation};
use teejoin::{Checkpoint, PerKey, Retry};
use tokio::time::sleep;

use crate::SECOND;

const ITEMS: u32 = 12;
type Done = Arc<Mutex<Vec<u32>>>;

/// A source that checks, at each commit, that all which it acknowledges is done.
#[derive(Stage)]
#[stage(new, on_start = read, on_rewind = read, on_checkpoint = note, on_commit = commit)]
struct Log {
    #[feed(on_offset)]
    offsets: Feed<u32>,
    #[output]
    out: Output<u32>,
    #[context]
    cx: StageContext,
    done: Done,
    #[stage(default)]
    position: u32,
    #[stage(default)]
    committed: u32,
    #[stage(default)]
    marks: BTreeMap<u64, u32>,
}

impl Log {
    fn read(&mut self) -> StageResult {
        (self.position, self.marks) = (self.committed, BTreeMap::new());
        self.offsets = Feed::stream(stream::iter(self.position..ITEMS).chain(stream::pending()));
        Ok(())
    }

    fn on_offset(&mut self, offset: u32) -> StageResult {
        self.position = offset + 1;
        self.out.emit(offset);
        self.cx.request_checkpoint();
        Ok(())
    }

    fn note(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.marks.insert(checkpoint.id(), self.position);
        Ok(())
    }

    fn commit(&mut self, id: u64) -> StageResult {
        self.committed = self.marks.range(..=id).next_back().map_or(self.committed, |it| *it.1);
        let done = self.done.lock().unwrap();
        assert!((0..self.committed).all(|offset| done.contains(&offset)), "{done:?}");
        if self.committed == ITEMS {
            self.cx.finish();
        }
        Ok(())
    }
}

async fn a_while() {
    sleep(Duration::from_millis(simulation::random(0..20))).await;
}

/// Its results count as done once a checkpoint has seen them in its state.
#[derive(Stage)]
#[stage(new, on_checkpoint = save)]
struct Saving {
    #[input(on_item)]
    input: Input<u32>,
    #[tasks(on_result)]
    calls: Tasks<u32>,
    saved: Done,
    #[stage(default)]
    results: Vec<u32>,
}

impl Saving {
    fn on_item(&mut self, item: u32) -> StageResult {
        self.calls.spawn(async move {
            a_while().await;
            item
        });
        Ok(())
    }

    fn on_result(&mut self, item: u32) -> StageResult {
        self.results.push(item);
        Ok(())
    }

    fn save(&mut self, _: &mut Checkpoint) -> StageResult {
        self.saved.lock().unwrap().clone_from(&self.results);
        Ok(())
    }
}

#[test]
fn a_stage_saves_its_state_after_the_tasks_before_the_checkpoint() {
    simulate(0..100, async || {
        let (p, done) = (Pipeline::new(), Done::default());
        p.add("log", Log::new(done.clone())).out.to(p.add("saving", Saving::new(done)).input);
        p.run().await.unwrap();
    });
}

/// Panics now and then, leaves its holds to other tasks, and always has a task of its timer's.
#[derive(Stage)]
#[stage(new, on_start = start, checkpoints = holds)]
struct Unsteady {
    #[input(on_item)]
    input: Input<u32>,
    #[tasks(on_ping)]
    pings: Tasks<()>,
    #[timer(ping)]
    timer: Timer,
    #[context]
    cx: StageContext,
    done: Done,
}

impl Unsteady {
    fn start(&mut self) -> StageResult {
        self.timer.every(SECOND / 10);
        Ok(())
    }

    fn on_item(&mut self, item: u32) -> StageResult {
        assert!(simulation::random(0..15) > 0, "on purpose");
        let (hold, done) = (self.cx.hold(), Arc::clone(&self.done));
        teejoin::extend::spawn(async move {
            a_while().await;
            done.lock().unwrap().push(item);
            drop(hold);
        });
        Ok(())
    }

    fn ping(&mut self) -> StageResult {
        self.pings.spawn(sleep(SECOND / 4));
        Ok(())
    }

    fn on_ping(&mut self, (): ()) -> StageResult {
        Ok(())
    }
}

#[test]
fn what_a_keys_restart_loses_is_sent_again() {
    simulate(0..200, async || {
        let (p, done) = (Pipeline::new(), Done::default());
        let offsets = p.add("log", Log::new(done.clone())).out;
        let options =
            PerKey::new(|it: &u32| it % 3, Duration::MAX, move |_| Unsteady::new(done.clone()));
        offsets
            .per_key(
                "keys",
                options.restart(Retry::attempts(1000).backoff(SECOND / 10, SECOND / 10)),
            )
            .for_each(drop);
        p.run().await.unwrap();
    });
}
