//! Whole runs of the real stage loop: items race with a loop's end, a signal, a shutdown, an edit and
//! a checkpoint.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom::cell::UnsafeCell;
use teejoin::prelude::*;
use teejoin::testing::model;
use teejoin::{Checkpoint, ErrorKind};
use tokio::sync::oneshot;

/// No deadline passes in a model.
const GRACE: Duration = Duration::from_secs(1);

/// Entries that loom reports unless the engine orders every access. It does not see std's lock.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<(UnsafeCell<()>, Vec<u8>)>>);

impl Log {
    fn note(&self, entry: u8) {
        let (cell, entries) = &mut *self.0.lock().unwrap();
        cell.with_mut(|_| entries.push(entry));
    }

    fn entries(&self) -> Vec<u8> {
        let (cell, entries) = &*self.0.lock().unwrap();
        cell.with(|_| entries.clone())
    }
}

/// Stages share a task unless a flow says otherwise.
fn pipeline() -> Pipeline {
    Pipeline::new().fusion(Fusion::Always).capacity(1)
}

const SIGNAL: u8 = 100;
const FINISH: u8 = 200;

struct Mark;
impl Signal for Mark {}

#[derive(Stage, Default)]
#[signal(Mark, on_mark)]
#[stage(on_finish = finish)]
struct Sink {
    #[input(on_item)]
    input: Input<u8>,
    log: Log,
}

impl Sink {
    fn of(log: &Log) -> Self {
        Self { log: log.clone(), ..Self::default() }
    }

    fn on_item(&mut self, n: u8) -> StageResult {
        self.log.note(n);
        Ok(())
    }

    fn on_mark(&mut self, _: &Mark) -> StageResult {
        self.on_item(SIGNAL)
    }

    fn finish(&mut self) -> StageResult {
        self.on_item(FINISH)
    }
}

#[test]
fn items_cross_a_full_pipe_in_order_and_no_wakeup_is_lost() {
    model(async || {
        let (p, log) = (pipeline(), Log::default());
        p.iter(1..=3).map(|n| n).unfused().to(p.add("sink", Sink::of(&log)).input);
        p.run().await.unwrap();
        assert_eq!(log.entries(), [1, 2, 3, FINISH]);
    });
}

/// Sends each item round again with a lap less.
#[derive(Stage, Default)]
struct Lap {
    #[input(on_item)]
    input: Input<u8>,
    #[output]
    out: Output<u8>,
    /// Before the last lap it says so and waits, with an item that no pipe counts.
    halt: Option<(oneshot::Sender<()>, oneshot::Receiver<()>)>,
    log: Log,
}

impl Lap {
    async fn on_item(&mut self, laps: u8) -> StageResult {
        if let Some((halted, resumed)) = self.halt.take_if(|_| laps == 1) {
            halted.send(()).unwrap();
            resumed.await?;
        }
        self.log.note(laps);
        laps.checked_sub(1).into_iter().for_each(|left| self.out.emit(left));
        Ok(())
    }
}

#[test]
fn a_loop_ends_only_after_its_last_lap() {
    model(async || {
        let (p, log) = (pipeline(), Log::default());
        let [(halted, has_halted), (resume, resumed)] = [(); 2].map(|()| oneshot::channel());
        let lap = Lap { halt: Some((halted, resumed)), log: log.clone(), ..Lap::default() };
        let (back, again) = p.relay();
        p.iter([2]).merge(again).through("lap", lap).unfused().to(back);
        let running = p.start().await.unwrap();
        has_halted.await.unwrap();
        resume.send(()).unwrap();
        running.wait().await.unwrap();
        assert_eq!(log.entries(), [2, 1, 0]);
    });
}

#[test]
fn a_signal_passes_a_join_once_and_in_its_place() {
    model(async || {
        let (p, log) = (pipeline().capacity(2), Log::default());
        let [(first, a), (second, b)] = [(); 2].map(|()| p.sender());
        a.merge(b.map(|n| n).unfused()).to(p.add("sink", Sink::of(&log)).input);
        second.try_send(1).unwrap();
        let running = p.start().await.unwrap();
        running.inject(Mark).await.unwrap();
        first.try_send(2).unwrap();
        drop((first, second));
        running.wait().await.unwrap();
        assert_eq!(log.entries(), [1, SIGNAL, 2, FINISH]);
    });
}

#[test]
fn a_shutdown_delivers_every_item_that_a_sender_accepted() {
    model(async || {
        let (p, log) = (pipeline().capacity(2), Log::default());
        let (sender, numbers) = p.sender();
        numbers.to(p.add("sink", Sink::of(&log)).input);
        let running = p.start().await.unwrap();
        let sending =
            loom::thread::spawn(move || (1..=2).filter(|&n| sender.try_send(n).is_ok()).collect());
        running.shutdown(GRACE).await.unwrap();
        let accepted: Vec<u8> = sending.join().unwrap();
        assert_eq!(log.entries(), [&accepted[..], &[FINISH]].concat());
    });
}

#[test]
fn a_replacement_starts_after_the_old_stage_and_gets_the_items_that_it_left() {
    model(async || {
        let (p, log) = (pipeline(), Log::default());
        p.iter(1..=2).unfused().to(p.add("sink", Sink::of(&log)).input);
        let running = p.start().await.unwrap();
        let edit = running.edit().await;
        edit.replace("sink", Sink::of(&log));
        let applied = edit.apply(GRACE).await.map(drop).map_err(|error| error.kind());
        running.wait().await.unwrap();
        let (finishes, items): (Vec<_>, Vec<_>) =
            log.entries().into_iter().partition(|&it| it == FINISH);
        assert_eq!(items, [1, 2]);
        assert!(matches!(
            (applied, finishes.len()),
            (Ok(()), 2) | (Err(ErrorKind::Unavailable), 1)
        ));
    });
}

/// Asks for a checkpoint after its one item, and checks at the commit that the sink has it.
#[derive(Stage, Default)]
#[stage(on_start = start, on_checkpoint = mark, on_commit = commit)]
struct Acknowledging {
    #[feed(on_item)]
    items: Feed<u8>,
    #[output]
    out: Output<u8>,
    #[context]
    cx: StageContext,
    has_sent: bool,
    /// The first checkpoint behind the item.
    covering: Option<u64>,
    stored: Log,
    acknowledged: Log,
}

impl Acknowledging {
    fn start(&mut self) -> StageResult {
        self.items = Feed::iter([1]);
        Ok(())
    }

    fn on_item(&mut self, n: u8) -> StageResult {
        self.out.emit(n);
        self.has_sent = true;
        self.cx.request_checkpoint();
        Ok(())
    }

    fn mark(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        if self.has_sent {
            self.covering.get_or_insert(checkpoint.id());
        }
        Ok(())
    }

    fn commit(&mut self, id: u64) -> StageResult {
        if self.covering.is_some_and(|covering| covering <= id) {
            assert_eq!(self.stored.entries(), [1], "it is acknowledged too early");
            self.acknowledged.note(1);
        }
        Ok(())
    }
}

#[test]
fn a_commit_comes_after_all_that_was_done_with_its_items() {
    model(async || {
        let (p, source) = (pipeline(), Acknowledging::default());
        let (stored, acknowledged) = (source.stored.clone(), source.acknowledged.clone());
        p.add("source", source).out.unfused().for_each(move |n| stored.note(n));
        p.run().await.unwrap();
        assert!(!acknowledged.entries().is_empty(), "it is never acknowledged");
    });
}
