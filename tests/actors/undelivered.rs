use std::future::pending;
use std::sync::{Arc, Mutex};

use teejoin::prelude::*;
use teejoin::testing::{simulate, simulation};
use tokio::sync::oneshot;

use crate::{SECOND, settle};

/// Keeps its first `keeps` items, and hangs at the next.
#[derive(Stage)]
#[stage(new, on_close = close)]
struct Hoard<T: Send + 'static> {
    #[input(on_item)]
    input: Input<T>,
    #[context]
    cx: StageContext,
    keeps: usize,
    #[stage(default)]
    kept: Vec<T>,
}

impl<T: Send + 'static> Hoard<T> {
    async fn on_item(&mut self, item: T) -> StageResult {
        if self.kept.len() == self.keeps {
            pending::<()>().await;
        }
        self.kept.push(item);
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.give_back(self.kept.drain(..));
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_gives_back_the_items_by_type_and_oldest_first() {
    let p = Pipeline::new().capacity(2);
    let (sender, numbers) = p.sender::<u32>();
    let texts = numbers.map(|number| number).capacity(1).map(|number| number.to_string());
    texts.to(p.add("hoard", Hoard::new(2)).input);
    let running = p.start().await.unwrap();
    for number in 0..8 {
        sender.send(number).await.unwrap();
    }
    let error = running.shutdown(SECOND).await.unwrap_err();
    assert_eq!((error.undelivered(), error.unrecovered()), (8, 8));
    assert_eq!(error.take_undelivered::<String>(), ["0", "1", "3", "4"]);
    assert_eq!(error.take_undelivered::<u32>(), [5, 6, 7]);
    assert_eq!((error.take_undelivered::<u32>().len(), error.unrecovered()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn items_that_nobody_wants_are_dropped_though_the_handle_lives() {
    for is_shut_down in [false, true] {
        let p = Pipeline::new();
        let (callers, answers): (Vec<_>, Vec<_>) = (0..3).map(|_| oneshot::channel::<()>()).unzip();
        p.iter(callers).to(p.add("hoard", Hoard::new(1)).input);
        let running = p.start().await.unwrap();
        settle().await;
        match is_shut_down {
            true => drop(running.shutdown(SECOND).await),
            false => running.abort(),
        }
        for answer in answers {
            answer.await.unwrap_err();
        }
    }
}

#[test]
fn every_accepted_item_is_delivered_or_given_back_wherever_an_abort_lands() {
    simulate(0..500, async || {
        let p = Pipeline::new().capacity(simulation::random(1..6) as usize);
        let (sender, numbers) = p.sender::<u32>();
        let seen = Arc::new(Mutex::new(Vec::new()));
        let delivered = Arc::clone(&seen);
        let pairs = numbers.map(|it| it).delay(SECOND / 1000, 4).batch(2, SECOND / 500);
        pairs.for_each(move |pair| seen.lock().unwrap().extend(pair));
        let running = p.start().await.unwrap();
        let (kept, accepted) = (running.keep_undelivered(), simulation::random(1..30) as u32);
        for number in 0..accepted {
            sender.send(number).await.unwrap();
        }
        running.abort();
        running.wait().await.unwrap_err();
        let mut all = delivered.lock().unwrap().clone();
        all.extend(kept.take::<Vec<u32>>().concat());
        all.extend(kept.take::<u32>());
        assert_eq!(all, Vec::from_iter(0..accepted));
    });
}
