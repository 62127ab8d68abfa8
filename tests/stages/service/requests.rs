//! Request and reply: every caller gets its own answer, or the reason for none.

use futures::FutureExt;
use futures::future::join_all;
use teejoin::stages::{Calls, Request, RequestError, Requester};
use teejoin::testing::simulate;
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

type Answer = Result<u64, RequestError>;
type Requests = Flow<Request<u64, u64>>;

/// Each request comes from a task of its own.
async fn ask_all(requester: &Requester<u64, u64>, bodies: std::ops::Range<u64>) -> Vec<Answer> {
    let callers = bodies.map(|n| {
        let requester = requester.clone();
        tokio::spawn(async move { requester.request(n).await }).map(Result::unwrap)
    });
    join_all(callers).await
}

#[track_caller]
fn assert_failed(answer: &Answer, cause: &str) {
    let Err(RequestError::Failed(error)) = answer else { panic!("{answer:?} is no failure") };
    assert_mentions(error, &[cause]);
}

fn fails(request: Request<u64, u64>) -> StageResult {
    drop(request);
    // Lets a caller on another thread see the drop first.
    std::thread::sleep(MILLI);
    Err(StageError::fatal("the cause"))
}

fn panics(request: Request<u64, u64>) -> StageResult {
    std::panic::resume_unwind(Box::new(fails(request).unwrap_err().to_string()))
}

/// The ways in which a request can make the run fail.
const FAILURES: [fn(Requests); 8] = [
    |all| _ = all.try_for_each(fails),
    |all| _ = all.try_for_each(panics),
    |all| _ = all.map_async(2, async |it| panics(it)).count(),
    |all| _ = all.map_blocking(2, panics).count(),
    |all| _ = all.try_map_async(Calls::new(2), async |it| fails(it)).count(),
    |all| _ = all.try_map_async(Calls::new(2), |it| std::future::ready(fails(it))).count(),
    |all| _ = all.try_map_async(Calls::new(2).by_key(|_| 0), async |it| fails(it)).count(),
    |all| {
        let fatal = async |_| Err(StageError::fatal("the cause"));
        all.batch(1, SECOND).reply_batches(1, fatal);
    },
];

async fn assert_the_caller_learns_of_each_failure(fusion: Fusion) {
    for failure in FAILURES {
        let p = Pipeline::new().fusion(fusion);
        let (requester, requests) = p.requests();
        failure(requests);
        let running = p.start().await.unwrap();
        assert_failed(&requester.request(0).await, "the cause");
        running.wait().await.unwrap_err();
    }
}

#[test]
fn under_any_schedule_a_request_that_fails_the_run_gets_the_root_cause() {
    simulate(0..30, async || assert_the_caller_learns_of_each_failure(Fusion::Auto).await);
}

on_both_runtimes!(
    async fn a_request_that_fails_the_run_gets_the_root_cause() {
        for fusion in FUSIONS {
            assert_the_caller_learns_of_each_failure(fusion).await;
        }
    }

    async fn many_callers_each_get_their_own_answer() {
        for p in pipelines() {
            let (requester, requests) = p.requests::<u64, u64>();
            let batches = requests.map(|request| request.map(|n| n + 1)).batch(16, MILLI);
            batches.reply_batches(3, async |batch| {
                StageResult::Ok(batch.into_iter().map(|n| n * n).collect())
            });
            let running = p.start().await.unwrap();
            let answers = ask_all(&requester, 0..100).await;
            assert!(answers.into_iter().map(Result::unwrap).eq((1..=100).map(|n| n * n)));
            drop(requester);
            running.wait().await.unwrap();
        }
    }

    async fn every_caller_learns_the_root_cause_of_a_failure() {
        for p in pipelines() {
            let (requester, requests) = p.requests::<u64, u64>();
            requests.try_for_each(|_| Err("disk on fire"));
            let running = p.start().await.unwrap();
            ask_all(&requester, 0..20).await.iter().for_each(|a| assert_failed(a, "disk on fire"));
            running.wait().await.unwrap_err();
            assert_failed(&requester.request(0).await, "disk on fire");
        }
    }

    async fn a_fatal_error_or_a_panic_of_a_batch_call_reaches_every_caller() {
        for cause in ["no cure", "out of bounds"] {
            for p in pipelines() {
                let (requester, requests) = p.requests::<u64, u64>();
                requests.batch(4, MILLI).reply_batches(2, move |_| async move {
                    assert!(cause == "no cure", "{cause}");
                    Err(StageError::fatal(cause))
                });
                let running = p.start().await.unwrap();
                ask_all(&requester, 0..20).await.iter().for_each(|a| assert_failed(a, cause));
                assert_mentions(running.wait().await.unwrap_err(), &[cause]);
            }
        }
    }
);

on_a_paused_clock!(
    async fn seeded_callers_get_what_a_direct_call_of_their_batch_gives() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (p, calls) = (Pipeline::new().capacity(rng.usize(1..20)), Log::default());
            let (size, log, mut delays) = (rng.usize(1..8), calls.clone(), rng.fork());
            let (requester, requests) = p.requests::<u64, u64>();
            let batches = requests.batch(size, rng.u32(0..10) * MILLI);
            batches.reply_batches(rng.usize(1..4), move |batch| {
                assert!((1..=size).contains(&batch.len()));
                let fails = batch.iter().any(|n| n % 11 == 0);
                batch.iter().filter(|_| fails).try_for_each(|n| log.note(n)).unwrap();
                let answers = batch.iter().map(|n| n * 3).collect();
                let result = if fails { Err(format!("bad batch {batch:?}")) } else { Ok(answers) };
                sleep(delays.u32(0..20) * MILLI).map(|()| result)
            });
            let _running = p.start().await.unwrap();
            let ask = |n| {
                sleep(rng.u32(0..60) * MILLI).then({
                    let requester = &requester;
                    move |()| requester.request(n)
                })
            };
            for (n, answer) in (0..).zip(join_all((0..40).map(ask)).await) {
                let in_bad_batch = calls.entries().contains(&n.to_string());
                match answer {
                    Ok(answer) => assert_eq!((answer, in_bad_batch), (n * 3, false), "seed {seed}"),
                    Err(RequestError::Rejected(cause)) if in_bad_batch => {
                        assert_mentions(cause, &["bad batch", &n.to_string()]);
                    }
                    Err(other) => panic!("seed {seed}: request {n} got {other}"),
                }
            }
        }
    }

    async fn a_batch_with_too_few_answers_is_rejected_and_counted_and_the_run_goes_on() {
        let p = Pipeline::new();
        let (requester, requests) = p.requests::<u64, u64>();
        requests.batch(3, SECOND).reply_batches(1, async |_| StageResult::Ok(vec![7]));
        let running = p.start().await.unwrap();
        for answer in ask_all(&requester, 0..3).await {
            assert_mentions(answer.unwrap_err(), &["rejected", "3 requests got 1 answers"]);
        }
        assert_eq!(requester.request(0).await.unwrap(), 7);
        let summary = running.shutdown(SECOND).await.unwrap();
        assert_eq!(summary.stage("reply_batches#1").unwrap().errors(), 1);
    }

    async fn a_request_that_is_filtered_or_skipped_is_reported_at_once() {
        let (p, started) = (Pipeline::new(), Instant::now());
        let (requester, requests) = p.requests::<u64, u64>();
        let outcome = requests.filter(|request| *request.body() != 0).try_for_each(|request| {
            match *request.body() {
                1 => return Err("skipped"),
                2 => request.reject("not two"),
                n => request.reply(n),
            }
            Ok(())
        });
        outcome.on_error(OnError::Skip);
        let _running = p.start().await.unwrap();
        use RequestError::{Dropped, Rejected};
        let answers = ask_all(&requester, 0..4).await;
        assert!(matches!(answers[..], [Err(Dropped), Err(Dropped), Err(Rejected(_)), Ok(3)]));
        assert_eq!(started.elapsed(), Duration::ZERO);
    }

    async fn a_stuck_stage_further_down_does_not_delay_the_report_of_a_dropped_request() {
        let (p, started) = (Pipeline::new(), Instant::now());
        let (requester, requests) = p.requests::<u64, u64>();
        requests.map(|request| *request.body()).through("stuck", Then::stuck()).for_each(drop);
        let _running = p.start().await.unwrap();
        assert!(matches!(requester.request(0).await, Err(RequestError::Dropped)));
        assert_eq!(started.elapsed(), Duration::ZERO);
    }

    async fn a_dropped_request_cuts_no_batch_short_and_is_no_barrier_among_calls() {
        let (p, started) = (Pipeline::new(), Instant::now());
        let (requester, requests) = p.requests::<u64, u64>();
        let kept = requests.filter(|request| *request.body() != 0);
        let slowed =
            kept.map_async_unordered(4, |it| sleep(*it.body() as u32 * SECOND).map(|()| it));
        let sizes = async |batch: Vec<u64>| StageResult::Ok(vec![batch.len() as u64; batch.len()]);
        slowed.batch(2, HOUR).reply_batches(1, sizes);
        let _running = p.start().await.unwrap();
        let (_slow, first) = (requester.try_request(100), requester.try_request(1).unwrap());
        assert!(matches!(requester.request(0).await, Err(RequestError::Dropped)));
        assert!(matches!(tokio::join!(first, requester.request(2)), (Ok(2), Ok(2))));
        assert_eq!(started.elapsed(), 2 * SECOND);
    }

    async fn a_skipped_call_is_reported_at_once_or_behind_a_slow_one_within_a_second() {
        for (calls, wait) in [(Calls::new(2).unordered(), Duration::ZERO), (Calls::new(2), SECOND)]
        {
            let (p, started) = (Pipeline::new(), Instant::now());
            let (requester, requests) = p.requests::<u64, u64>();
            let results = requests.try_map_async(calls, async |request| {
                if *request.body() == 0 { Err("skipped") } else { sleep(HOUR).map(Ok).await }
            });
            results.on_error(OnError::Skip).for_each(drop);
            let _running = p.start().await.unwrap();
            let _slow = requester.try_request(1);
            assert!(matches!(requester.request(0).await, Err(RequestError::Dropped)));
            assert_eq!(started.elapsed(), wait);
        }
    }

    async fn requests_left_in_a_pipe_by_a_clean_end_do_not_hang() {
        let p = Pipeline::new();
        let (requester, requests) = p.requests::<u64, u64>();
        let answers = [0, 1, 2].map(|n| requester.try_request(n).unwrap());
        requests.take(1).for_each(|request| request.reply(9));
        p.run().await.unwrap();
        use RequestError::Dropped;
        assert!(matches!(join_all(answers).await[..], [Ok(9), Err(Dropped), Err(Dropped)]));
    }

    async fn a_shutdown_answers_the_requests_taken_and_refuses_the_rest() {
        let p = Pipeline::new().capacity(2);
        let (requester, requests) = p.requests::<u64, u64>();
        requests.batch(100, HOUR).reply_batches(1, async |batch| StageResult::Ok(batch));
        let taken = [1, 2].map(|n| requester.try_request(n).unwrap());
        let full = requester.try_request(3).err().unwrap();
        assert_eq!((full.is_full(), full.into_inner()), (true, 3));
        p.start().await.unwrap().shutdown(SECOND).await.unwrap();
        assert!(matches!(join_all(taken).await[..], [Ok(1), Ok(2)]));
        assert!(matches!(requester.request(4).await, Err(RequestError::Closed)));
        assert!(requester.is_closed() && !requester.try_request(5).err().unwrap().is_full());
    }

    async fn a_caller_that_gives_up_does_not_disturb_its_batch() {
        let p = Pipeline::new();
        let (requester, requests) = p.requests::<u64, u64>();
        requests.batch(2, HOUR).reply_batches(1, async |batch| StageResult::Ok(batch));
        let _running = p.start().await.unwrap();
        assert!(timeout(SECOND, requester.request(1)).await.is_err());
        assert_eq!(requester.request(2).await.unwrap(), 2);
    }

    async fn a_limit_of_zero_fails_validation_by_name_and_callers_hear_of_it() {
        let p = Pipeline::new();
        let (requester, requests) = p.requests::<u64, u64>();
        let batches = requests.batch(2, SECOND);
        batches.reply_batches(0, async |batch| StageResult::Ok(batch)).named("model");
        let early = requester.try_request(1).unwrap();
        assert_eq!(p.run().await.unwrap_err().faults().len(), 1);
        assert_failed(&early.await, "`model`: `limit`");
    }
);
