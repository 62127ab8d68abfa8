//! Triggers, tables and readings must not hold the main flow back.

use std::time::SystemTime;

use teejoin::Watermark;
use teejoin::testing::Probe;

use crate::support::*;

on_a_paused_clock! {
    async fn a_silent_trigger_lets_watermarks_pass() {
        let p = Pipeline::new();
        let ((items, numbers), (_trigger, triggers)) = (p.sender::<u64>(), p.sender::<()>());
        let time = |n: &u64| SystemTime::UNIX_EPOCH + Duration::from_secs(*n);
        let (numbers, readings) = numbers.watermarks(time, Duration::ZERO).throughput_on(triggers);
        readings.count();
        let mut probe = Probe::new(numbers);
        let _running = p.start().await.unwrap();
        items.send(5).await.unwrap();
        probe.expect([5]).await;
        assert_eq!(probe.expect_signal::<Watermark>().await.time(), time(&5));
    }

    async fn an_idle_meter_finishes_when_its_items_have_no_reader() {
        let p = Pipeline::new();
        let ((items, numbers), (_trigger, triggers)) = (p.sender::<u64>(), p.sender::<()>());
        let (numbers, readings) = numbers.throughput_on(triggers);
        readings.count();
        let taken = numbers.take(1).count();
        items.try_send(1).unwrap();
        p.run().await.unwrap();
        assert_eq!(taken.get().unwrap(), 1);
    }
}
