//! Timers, on a paused clock.

use tokio::time::{Instant, sleep};

use crate::support::*;

/// An order for the timer, and the time that the handler takes before giving it.
type Order = (Duration, fn(&mut Timer));

/// Sends the time of each tick.
#[derive(Stage, Default)]
struct Alarm {
    #[input(on_order)]
    orders: Input<Order>,
    #[output]
    ticks: Output<Instant>,
    #[timer(on_tick)]
    timer: Timer,
}

impl Alarm {
    async fn on_order(&mut self, (delay, order): Order) -> StageResult {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        order(&mut self.timer);
        Ok(())
    }

    fn on_tick(&mut self) -> StageResult {
        self.ticks.emit(Instant::now());
        Ok(())
    }
}

/// The seconds at which the timer fires, when its stage's input ends after `seconds` and a half.
async fn ticks(orders: Vec<Order>, seconds: u32) -> Vec<u64> {
    let (p, start) = (Pipeline::new(), Instant::now());
    let orders = p.stream(stream::iter(orders).chain(stream::pending()));
    let ticks = orders.through("alarm", Alarm::default()).map(move |at| (at - start).as_secs());
    let ticks = ticks.collect();
    p.run_until(sleep(seconds * SECOND + SECOND / 2), SECOND).await.unwrap();
    ticks.get().unwrap()
}

const NOW: Duration = Duration::ZERO;

on_a_paused_clock!(
    async fn a_one_shot_timer_fires_once() {
        assert_eq!(ticks(vec![(NOW, |timer| timer.after(2 * SECOND))], 9).await, [2]);
    }

    async fn a_periodic_timer_fires_until_its_stage_ends() {
        assert_eq!(ticks(vec![(NOW, |timer| timer.every(2 * SECOND))], 7).await, [2, 4, 6]);
    }

    async fn a_timer_never_keeps_its_stage_alive() {
        assert!(ticks(vec![(NOW, |timer| timer.after(Duration::MAX))], 1).await.is_empty());
    }

    async fn a_reset_forgets_a_tick_that_was_due() {
        let orders: Vec<Order> =
            vec![(NOW, |timer| timer.after(SECOND)), (3 * SECOND, |timer| timer.after(2 * SECOND))];
        assert_eq!(ticks(orders, 9).await, [5]);
    }

    async fn cancelling_forgets_a_tick_that_was_due() {
        let orders: Vec<Order> =
            vec![(NOW, |timer| timer.every(SECOND)), (3 * SECOND, Timer::cancel)];
        assert!(ticks(orders, 9).await.is_empty());
    }

    async fn missed_ticks_are_skipped() {
        let orders: Vec<Order> = vec![(NOW, |timer| timer.every(2 * SECOND)), (7 * SECOND, |_| ())];
        assert_eq!(ticks(orders, 10).await, [7, 8, 10]);
    }

    async fn a_timer_is_served_between_slow_items() {
        let mut orders: Vec<Order> = vec![(SECOND, |_| ()); 41];
        orders[0] = (NOW, |timer| timer.every(2 * SECOND));
        assert_eq!(ticks(orders, 40).await, Vec::from_iter((2..=40).step_by(2)));
    }

    async fn a_batch_is_timed_from_its_first_item() {
        let p = Pipeline::new();
        let (sender, flow) = p.sender();
        let mut batches = flow.batch(2, 10 * SECOND).receiver();
        let _running = p.start().await.unwrap();
        for n in 0..3 {
            sleep(4 * SECOND).await;
            sender.send(n).await.unwrap();
        }
        let last_sent = Instant::now();
        assert_eq!([batches.recv().await, batches.recv().await], [Some(vec![0, 1]), Some(vec![2])]);
        assert_eq!(last_sent.elapsed().as_secs(), 10);
    }
);
