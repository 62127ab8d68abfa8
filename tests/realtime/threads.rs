//! Priorities and cores, as the kernel reports them, with the privilege and without.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, sched_getaffinity, set_capabilities};
use teejoin::realtime::*;

use crate::ms;
use crate::support::*;

/// Has the kernel kill the tests if a real-time thread spins, which would starve any other watchdog.
fn arm_watchdog() {
    setrlimit(Resource::Rttime, Rlimit { current: Some(2_000_000), maximum: Some(2_000_000) })
        .unwrap();
}

fn is_privileged() -> bool {
    let has_capability = capabilities(None).unwrap().effective.contains(CapabilitySet::SYS_NICE);
    has_capability || getrlimit(Resource::Rtprio).current.is_none_or(|limit| limit >= 11)
}

fn some_core() -> usize {
    let allowed = sched_getaffinity(None).unwrap();
    (0..).find(|&core| allowed.is_set(core)).unwrap()
}

/// This thread's real-time priority, and how many cores it may use.
fn standing() -> (u32, u32) {
    let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
    let priority = stat.rsplit_once(')').unwrap().1.split_whitespace().nth(37).unwrap();
    (priority.parse().unwrap(), sched_getaffinity(None).unwrap().count())
}

/// Priority 10 where that can be had, and otherwise a reported fallback.
fn schedule() -> (Schedule, u32) {
    arm_watchdog();
    (
        Schedule::new().priority(10).cores([some_core()]).or_fall_back(),
        if is_privileged() { 10 } else { 0 },
    )
}

on_two_workers! {
    async fn a_pool_has_its_schedule_and_its_receiver_is_one_above() {
        let (p, log, (schedule, priority)) = (Pipeline::new(), Log::default(), schedule());
        let note = log.clone();
        let batching = Batching::new(9, MILLI).on(&Pool::new(2).schedule(schedule));
        let batching = batching.observe(move |_| note.note(standing().0).unwrap());
        let (sender, items) = p.sender();
        let mut out = items.map_realtime(batching, |()| standing()).named("rt").receiver();
        let running = p.start().await.unwrap();
        sender.send(()).await.unwrap();
        assert_eq!(out.recv().await, Some((priority, 1)));
        let summary = running.shutdown(HOUR).await.unwrap();
        assert_eq!(summary.stage("rt").unwrap().fallback().is_some(), priority == 0);
        assert_eq!(log.entries(), [if priority == 0 { "0" } else { "11" }]);
    }

    async fn any_stage_can_be_scheduled_and_keeps_its_timers() {
        let (p, (schedule, priority)) = (Pipeline::new(), schedule());
        let ticks = p.clock(MILLI).scheduled(schedule.clone()).take(3);
        let seen = ticks.map(|_| standing()).scheduled(schedule).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(seen.get().unwrap(), [(priority, 1); 3]);

        let p = Pipeline::new();
        let _ = p.iter(0..1).named("a").scheduled(Schedule::new()).placed(Placement::SpinningThread).count();
        let _ = p.iter(0..1).named("b").scheduled(Schedule::new().priority(0)).count();
        assert_mentions(p.run().await.unwrap_err(), &["`a`: only a stage", "`b`: the `priority` 0"]);
    }

    async fn a_stage_that_polls_until_a_lower_thread_has_run_lets_it_run() {
        let (p, (schedule, _), log) = (Pipeline::new(), schedule(), Log::default());
        let (lower, seen) = (Schedule::new().priority(9).cores([some_core()]).or_fall_back(), log.clone());
        let (begun, wait) = tokio::sync::oneshot::channel();
        let mut begun = Some(begun);
        let spin = stream::poll_fn(move |cx| {
            begun.take().map(|begun| begun.send(()));
            cx.waker().wake_by_ref();
            if seen.entries().is_empty() { std::task::Poll::Pending } else { std::task::Poll::Ready(None::<()>) }
        });
        let _ = p.stream(spin).scheduled(schedule).count();
        let _ = p.stream(stream::once(wait)).for_each(move |_| drop(log.note("ran"))).scheduled(lower);
        p.run().await.unwrap();
    }

    async fn with_its_budget_spent_a_pool_drops_to_the_background_or_if_it_fell_back_waits() {
        let (p, (schedule, priority)) = (Pipeline::new(), schedule());
        let server = Server::deferrable(Duration::from_nanos(1), HOUR).or_in_background();
        let batching = Batching::new(3, HOUR).on(&Pool::new(1).schedule(schedule).server(server));
        let mut out = p.iter(0..3).map_realtime(batching, |_| standing().0).receiver();
        let running = p.start().await.unwrap();
        assert_eq!(out.recv().await, Some(priority));
        if priority == 0 {
            assert_eq!(running.shutdown(ms(50)).await.unwrap_err().kind(), ErrorKind::Timeout);
        } else {
            assert_eq!(out.collect::<Vec<_>>().await, [0, 0]);
        }
    }

    async fn without_the_privilege_it_is_an_error_or_a_reported_fallback() {
        arm_watchdog();
        // Capabilities belong to a thread, and to those that it starts.
        let mut sets = capabilities(None).unwrap();
        sets.effective -= CapabilitySet::SYS_NICE;
        set_capabilities(None, sets).unwrap();
        let schedule = Schedule::new().priority(98);
        let run = async |schedule| {
            let p = Pipeline::new();
            let batching = Batching::new(1, HOUR).on(&Pool::new(1).schedule(schedule));
            let _ = p.iter(0..1).map_realtime(batching, |n| n).named("rt").count();
            p.run().await.map(|summary| summary.stage("rt").unwrap().fallback().map(str::to_owned))
        };
        if getrlimit(Resource::Rtprio).current.is_none_or(|limit| limit >= 99) {
            return assert_eq!(run(schedule).await.unwrap(), None);
        }
        assert_mentions(run(schedule.clone()).await.unwrap_err(), &["`rt`", "CAP_SYS_NICE", "fall_back"]);
        assert_mentions(run(schedule.or_fall_back()).await.unwrap().unwrap(), &["was refused"]);
    }
}
