//! The clock, the meter and the idle timeout.

use teejoin::stages::Throughput;

use super::*;

fn figures((items, readings): (Flow<u64>, Flow<Throughput>)) -> Flow<(u64, u128)> {
    items.for_each(drop);
    readings.map(|reading| (reading.items(), reading.elapsed().as_millis()))
}

on_a_paused_clock! {
    async fn an_auxiliary_clock_ticks_until_the_other_sources_end() {
        let build = |p: &Pipeline| {
            arrivals(p, &[], 3_500).for_each(drop);
            p.clock(SECOND).auxiliary().map(drop)
        };
        assert_timed(build, &[(1_000, ()), (2_000, ()), (3_000, ())], 0).await;
    }

    async fn a_clock_skips_the_ticks_that_find_no_room() {
        let (p, start) = (Pipeline::new().capacity(1), Instant::now());
        let ticks = p.clock(SECOND).receiver();
        let _running = p.start().await.unwrap();
        tokio::time::sleep(10_500 * MILLI).await;
        let seconds = ticks.map(|tick| (tick - start).as_secs()).take(4);
        assert_eq!(seconds.collect::<Vec<_>>().await, [1, 2, 10, 11]);
    }

    async fn a_meter_reads_each_period_and_what_is_left_at_the_end() {
        let build = |p: &Pipeline| {
            figures(arrivals(p, &[100, 200, 2_100], 2_500).throughput(SECOND))
        };
        let expected = [(1_000, (2, 1_000)), (2_000, (0, 1_000)), (2_500, (1, 500))];
        assert_timed(build, &expected, 0).await;
    }

    async fn a_meter_reads_at_each_trigger_and_outlives_the_last() {
        let build = |p: &Pipeline| {
            let trigger = arrivals(p, &[150, 700], 700);
            figures(arrivals(p, &[100, 200, 300, 900], 1_000).throughput_on(trigger))
        };
        assert_timed(build, &[(150, (1, 150)), (700, (2, 550)), (1_000, (1, 300))], 0).await;
    }

    async fn readings_do_not_pile_up_behind_a_full_pipe() {
        let p = Pipeline::new().capacity(1);
        let (items, readings) = p.stream(stream::pending::<u64>()).throughput(SECOND);
        items.for_each(drop);
        let readings = readings.receiver();
        let _running = p.start().await.unwrap();
        tokio::time::sleep(10_500 * MILLI).await;
        let seconds = readings.map(|reading| reading.elapsed().as_secs()).take(2);
        assert_eq!(seconds.collect::<Vec<_>>().await, [1, 10]);
    }

    async fn a_meter_does_not_keep_an_endless_source_going() {
        for p in pipelines() {
            let first = metered(p.iter(0..), SECOND).take(3).collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(first.get().unwrap(), [0, 1, 2]);
        }
    }

    async fn silence_fails_the_run_one_timeout_after_the_last_item() {
        let (p, start) = (Pipeline::new(), Instant::now());
        arrivals(&p, &[900, 1_800], 9_000).idle_timeout(SECOND).for_each(drop);
        assert_mentions(p.run().await.unwrap_err(), &["idle_timeout#1", "no item came for 1s"]);
        assert_eq!(start.elapsed(), 2_800 * MILLI);
    }

    async fn a_slow_consumer_is_not_taken_for_silence() {
        for p in pipelines() {
            let all = p.iter(0..5).idle_timeout(SECOND).delay(10 * SECOND, 1).count();
            p.run().await.unwrap();
            assert_eq!(all.get().unwrap(), 5);
        }
    }
}
