//! A tower service as a stage.

use std::future::{Ready, ready};
use std::task::{Context, Poll};

use futures::FutureExt;
use teejoin::stages::Calls;
use tokio::time::{Instant, sleep};
use tower::limit::{ConcurrencyLimit, RateLimit, rate::Rate};
use tower::{Service, service_fn};

use super::{panics_on_1_and_2, steady, with_letters};
use crate::support::*;

/// Breaks after some calls, and checks that tower's calling order is kept.
#[derive(Default)]
struct Fragile {
    calls_left: u32,
    ready: bool,
    broken: bool,
}

impl Service<u64> for Fragile {
    type Response = u64;
    type Error = &'static str;
    type Future = Ready<Result<u64, &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        assert!(!self.broken, "polled after it broke");
        (self.ready, self.broken) = (true, self.calls_left == 0);
        Poll::Ready(if self.broken { Err("worn out") } else { Ok(()) })
    }

    fn call(&mut self, n: u64) -> Self::Future {
        assert!(std::mem::take(&mut self.ready), "called before it was ready");
        self.calls_left -= 1;
        ready(Ok(n))
    }
}

on_both_runtimes!(
    async fn a_broken_service_ends_the_run_and_is_not_used_again() {
        for p in pipelines() {
            let (calls, _letters) = with_letters(&p, Calls::new(8).retry(steady(3)));
            let service = Fragile { calls_left: 50, ..Fragile::default() };
            p.iter(0..).call_service(calls, service).on_error(OnError::Skip).for_each(drop);
            let error = p.run().await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Stage);
            assert_mentions(error, &["`call_service#1`", "worn out"]);
        }
    }
);

on_a_paused_clock!(
    async fn the_wait_for_a_busy_service_is_no_part_of_the_timeout() {
        for p in pipelines() {
            let echo = service_fn(|n| sleep(SECOND).map(move |()| Ok::<_, String>(n)));
            let (calls, started) = (Calls::new(8).timeout(2 * SECOND), Instant::now());
            let results = p.iter(0..20).call_service(calls, ConcurrencyLimit::new(echo, 2));
            let all = results.collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(
                (all.get().unwrap(), started.elapsed()),
                (Vec::from_iter(0..20), 10 * SECOND)
            );
        }
    }

    async fn a_service_that_panics_on_a_call_gives_a_dead_letter_and_serves_on() {
        let p = Pipeline::new();
        let (calls, letters) = with_letters(&p, Calls::new(2));
        let all = p.iter(0..4).call_service(calls, service_fn(panics_on_1_and_2));
        let all = all.collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(all.get().unwrap(), [0, 3]);
        let causes = letters.get().unwrap().into_iter().map(|letter| letter.cause().to_string());
        assert!(causes.eq(["the call panicked: made", "the call panicked: polled"]));
    }

    async fn a_retry_waits_for_the_rate_limit_of_the_service() {
        let (p, started) = (Pipeline::new(), Instant::now());
        let down = service_fn(|_| ready(Err::<(), _>("down")));
        let (calls, letters) = with_letters(&p, Calls::new(1).retry(steady(3)));
        p.iter([5]).call_service(calls, RateLimit::new(down, Rate::new(1, HOUR))).for_each(drop);
        p.run().await.unwrap();
        assert_eq!(started.elapsed(), 2 * HOUR);
        assert_eq!(letters.get().unwrap()[0].cause().to_string(), "down");
    }
);
