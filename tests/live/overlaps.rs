//! Edits that are made while an earlier one waits for a drain.

use teejoin::stages::Merge;
use teejoin::{Error, Receiver, Running, Sender};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

/// Returns once the edit has been committed.
async fn begin(
    run: &RunHandle,
    deadline: Duration,
    describe: impl FnOnce(&Edit),
) -> JoinHandle<Result<EditReport, Error>> {
    let edit = run.edit().await;
    describe(&edit);
    let applying = tokio::spawn(edit.apply(deadline));
    drop(run.edit().await);
    applying
}

async fn is_clean(applying: JoinHandle<Result<EditReport, Error>>) -> bool {
    applying.await.unwrap().unwrap().is_clean()
}

/// Its `stage` will be busy for a minute with the first of the numbers 1 to 3.
async fn busy_for_a_minute() -> (Running, Sender<u64>, Receiver<u64>) {
    let p = Pipeline::new();
    let (sender, numbers) = p.sender::<u64>();
    let slow = Then::new(|n| async move { (sleep(MINUTE).await, Ok(n)).1 });
    let out = numbers
        .named("in")
        .through("stage", slow)
        .map(|n| n)
        .named("after")
        .receiver()
        .named("out");
    let running = p.start().await.unwrap();
    (1..=3).for_each(|n| sender.try_send(n).unwrap());
    settle().await;
    (running, sender, out)
}

fn times(factor: u64) -> impl FnOnce(&Edit) {
    move |e| e.replace_with("stage", |f: Flow<u64>| f.map(move |n| n * factor))
}

/// Adds each number to a total, which takes a minute.
#[derive(Stage, Default)]
struct Summing {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    total: u64,
}

impl Summing {
    async fn on_item(&mut self, n: u64) -> StageResult {
        sleep(MINUTE).await;
        self.total += n;
        Ok(self.out.send(self.total).await?)
    }
}

on_a_paused_clock! {
    async fn a_branch_comes_and_goes_while_a_hung_one_is_being_removed() {
        let p = Pipeline::new();
        let hung = p.within("hung", || p.iter(0..3).through("call", Then::stuck()));
        let mut out = p.merge([hung], Merge::fair()).named("merge").keep_open().receiver();
        let running = p.start().await.unwrap();
        settle().await;
        let began = Instant::now();
        let removal = begin(&running, HOUR, |e| e.remove_branch("hung")).await;
        for n in 10..13_u64 {
            edit(&running, |e| e.iter([n]).named("healthy").to(e.add_input("merge"))).await;
            assert_eq!(out.recv().await, Some(n));
            edit(&running, |e| e.remove_branch("healthy")).await;
        }
        assert_eq!(began.elapsed(), Duration::ZERO);
        assert_eq!(removal.await.unwrap().unwrap().aborted()[0].name(), "hung/call");
    }

    async fn a_replacement_that_has_not_started_is_replaced_and_waits_past_its_deadline() {
        let (running, sender, out) = busy_for_a_minute().await;
        let first = begin(&running, HOUR, times(10)).await;
        let second = begin(&running, SECOND, times(100)).await;
        let third = begin(&running, SECOND, times(1000)).await;
        assert!(is_clean(third).await && is_clean(second).await && is_clean(first).await);
        drop(sender);
        assert_eq!(out.collect::<Vec<_>>().await, [1, 2000, 3000]);
    }

    async fn state_is_handed_through_a_stage_that_had_not_started() {
        let p = Pipeline::new();
        let totals = p.iter(1..=3).through("sum", Summing::default()).collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        settle().await;
        let renew = |e: &Edit| {
            e.replace("sum", Summing::default());
            e.hand_over("sum", |old: &mut Summing, new: &mut Summing| new.total = old.total);
        };
        let (first, second) = (begin(&running, HOUR, renew).await, begin(&running, SECOND, renew).await);
        assert!(is_clean(second).await && is_clean(first).await);
        running.wait().await.unwrap();
        assert_eq!(totals.get().unwrap(), [1, 3, 6]);
    }

    async fn a_stage_that_takes_the_name_of_a_draining_one_starts_when_that_has_gone() {
        let (running, sender, _out) = busy_for_a_minute().await;
        let (began, log) = (Instant::now(), Log::default());
        let first = begin(&running, HOUR, |e| (e.remove("stage"), e.connect("in", "after")).1).await;
        let second = begin(&running, SECOND, |e| drop(e.iter([7]).through("stage", Spy::on_events(&log)).count())).await;
        sleep(MINUTE / 2).await;
        assert!(log.entries().is_empty());
        assert!(is_clean(second).await && is_clean(first).await && began.elapsed() < MINUTE);
        running.shutdown(SECOND).await.unwrap();
        assert!(sender.is_closed());
    }

    async fn a_removed_stage_gets_all_that_a_draining_one_has_yet_to_send_it() {
        let (running, _sender, out) = busy_for_a_minute().await;
        let first = begin(&running, HOUR, |e| (e.remove("stage"), e.connect("in", "after")).1).await;
        let second = begin(&running, SECOND, |e| ["in", "after", "out"].into_iter().for_each(|name| e.remove(name))).await;
        assert!(is_clean(second).await && is_clean(first).await);
        assert_eq!(out.collect::<Vec<_>>().await, [1, 2, 3]);
    }

    async fn a_removed_stage_that_holds_items_is_not_aborted_while_it_waits_for_an_earlier_drain() {
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        let slow = Then::new(|n| async move { (sleep(MINUTE * n as u32).await, Ok(n)).1 });
        let batches = numbers.named("in").through("slow", slow).batch(9, HOUR).named("batch");
        let out = batches.receiver().named("out");
        let running = p.start().await.unwrap();
        (0..2).for_each(|n| sender.try_send(n).unwrap());
        settle().await;
        let first = begin(&running, HOUR, |e| (e.remove("slow"), e.connect("in", "batch")).1).await;
        let second = begin(&running, SECOND, |e| ["in", "batch", "out"].into_iter().for_each(|name| e.remove(name))).await;
        assert!(is_clean(second).await && is_clean(first).await);
        assert_eq!(out.collect::<Vec<_>>().await, [[0, 1]]);
    }

    async fn a_later_edit_goes_on_when_the_stage_that_it_waits_for_is_aborted() {
        let (running, sender, out) = busy_for_a_minute().await;
        let first = begin(&running, MINUTE / 2, times(10)).await;
        let second = begin(&running, SECOND, times(100)).await;
        assert!(is_clean(second).await && !is_clean(first).await);
        drop(sender);
        assert_eq!(out.collect::<Vec<_>>().await, [200, 300]);
    }
}
