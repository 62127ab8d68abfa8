use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use teejoin::prelude::*;
use teejoin::testing::{drive_flow, simulate, simulation};
use teejoin::{ErrorKind, PerKey, Retry, Watermark};
use tokio::time::sleep;

use crate::{SECOND, settle};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Act {
    Add(u32),
    /// Adds after so many milliseconds, in a task.
    Later(u32),
    Hang,
    Fail,
    Panic,
}
use Act::*;

type Item = (char, Act);
struct Total;
struct Report;
impl Signal for Report {}

/// Sends its key's running total, and that times -1 for a signal and when it finishes.
#[derive(Stage)]
#[stage(new, on_finish = report, checkpoints = holds)]
#[message(Total -> i64, on_total)]
#[signal(Report, on_report)]
struct Sum {
    #[input(on_item)]
    input: Input<Item>,
    #[tasks(add)]
    later: Tasks<u32>,
    #[output]
    out: Output<(char, i64)>,
    key: char,
    #[stage(default)]
    total: i64,
}

impl Sum {
    async fn on_item(&mut self, (_, act): Item) -> StageResult {
        match act {
            Add(amount) => return self.add(amount).await,
            Later(amount) => self.later.spawn(async move {
                sleep(Duration::from_millis(amount.into())).await;
                amount
            }),
            Hang => pending().await,
            Fail => return Err("refused".into()),
            Panic => panic!("on purpose"),
        }
        Ok(())
    }

    async fn add(&mut self, amount: u32) -> StageResult {
        self.total += i64::from(amount);
        Ok(self.out.send((self.key, self.total)).await?)
    }

    fn on_total(&mut self, _: Total) -> StageResult<i64> {
        Ok(self.total)
    }

    fn on_report(&mut self, _: &Report) -> StageResult {
        self.report()
    }

    fn report(&mut self) -> StageResult {
        self.out.emit((self.key, -self.total));
        Ok(())
    }
}

fn sums(idle: Duration) -> PerKey<char, Sum, Item, (char, i64)> {
    PerKey::new(|item: &Item| item.0, idle, |key| Sum::new(*key))
}

fn by_key<T>(items: impl IntoIterator<Item = (char, T)>) -> BTreeMap<char, Vec<T>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    items.into_iter().for_each(|(key, item)| keys.entry(key).or_default().push(item));
    keys
}

fn random_adds(count: usize) -> Vec<Item> {
    let key = || char::from(b'a' + simulation::random(0..4) as u8);
    (0..count).map(|_| (key(), Add(simulation::random(1..9) as u32))).collect()
}

#[test]
fn each_key_has_its_own_state_and_order_however_small_the_bounds() {
    simulate(0..400, async || {
        let size = || simulation::random(1..4) as usize;
        let (p, items) = (Pipeline::new().capacity(size()), random_adds(40));
        let options = sums(Duration::MAX).capacity(size()).budget(size() - 1);
        let out = p.iter(items.clone()).per_key("sums", options).collect::<Vec<_>>();
        p.run().await.unwrap();
        let totals = by_key(items).into_iter().map(|(key, acts)| {
            let mut totals = vec![0];
            for act in acts {
                let Add(amount) = act else { unreachable!() };
                totals.push(totals.last().unwrap() + i64::from(amount));
            }
            totals.push(-totals.last().unwrap());
            (key, totals.split_off(1))
        });
        assert_eq!(by_key(out.get().unwrap()), totals.collect());
        assert_eq!(simulation::live_tasks(), 0);
    });
}

#[test]
fn a_key_that_retires_as_its_items_and_signals_come_loses_none() {
    simulate(0..400, async || {
        let (p, items) = (Pipeline::new(), random_adds(30));
        let (sender, flow) = p.sender();
        let out = flow.per_key("sums", sums(SECOND / 500)).collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        for item in &items {
            sleep(Duration::from_millis(simulation::random(0..3))).await;
            sender.send(*item).await.unwrap();
            if simulation::random(0..4) == 0 {
                running.inject(Report).await.unwrap();
            }
        }
        running.shutdown(SECOND).await.unwrap();
        let amounts = by_key(out.get().unwrap())
            .into_iter()
            .map(|(key, totals)| (key, totals.into_iter().filter(|total| *total > 0).count()));
        assert!(amounts.eq(by_key(items).into_iter().map(|(key, acts)| (key, acts.len()))));
    });
}

#[tokio::test(start_paused = true)]
async fn an_idle_key_is_retired_and_its_address_closes() {
    let options = sums(10 * SECOND);
    let keys = options.keys();
    let (input, mut output, run) = drive_flow(|flow| flow.per_key("sums", options)).await;
    assert!(keys.address(&'a').is_none());
    input.send_all([('a', Add(2)), ('a', Later(15_000))]);
    output.expect([('a', 2)]).await;
    let address = keys.address(&'a').unwrap();
    assert_eq!(address.ask(Total).await.unwrap(), 2);
    output.expect([('a', 15_002)]).await;
    output.expect_nothing(9 * SECOND).await;
    output.expect([('a', -15_002)]).await;
    settle().await;
    assert!(keys.backlogs().is_empty() && address.ask(Total).await.unwrap_err().is_unhandled());
    input.send(('a', Add(1)));
    input.close();
    output.expect([('a', 1), ('a', -1)]).await;
    run.expect_success().await;
}

#[tokio::test(start_paused = true)]
async fn a_hung_key_holds_up_no_other_until_the_budget_is_used_up() {
    let (p, options) = (Pipeline::new(), sums(Duration::MAX).capacity(2).budget(3));
    let (keys, (sender, flow)) = (options.keys(), p.sender());
    let mut out = flow.per_key("sums", options).receiver();
    let running = p.start().await.unwrap();
    sender.send(('h', Hang)).await.unwrap();
    for amount in 1..=5 {
        sender.send(('h', Add(amount))).await.and(sender.send(('a', Add(1))).await).unwrap();
        assert_eq!(out.recv().await, Some(('a', amount.into())));
    }
    sender.send(('h', Add(6))).await.and(sender.send(('a', Add(1))).await).unwrap();
    settle().await;
    assert!(out.try_recv().is_err());
    assert_eq!(by_key(keys.backlogs())[&'h'], [5]);

    let error = running.shutdown(SECOND).await.unwrap_err();
    let waiting = (1..=6).map(|amount| ('h', Add(amount))).chain([('a', Add(1))]);
    assert_eq!(error.take_undelivered::<Item>(), waiting.collect::<Vec<_>>());
    assert_eq!((error.stuck(), error.unrecovered()), (&["sums".to_owned()][..], 1));
}

#[tokio::test(start_paused = true)]
async fn past_the_budget_the_longest_queue_sheds_its_newest_items() {
    let p = Pipeline::new();
    let ((sender, flow), (target, letters)) = (p.sender(), p.relay());
    let options = sums(Duration::MAX).capacity(1).budget(5).dead_letters(target).shed_overflow();
    let mut out = flow.per_key("sums", options).receiver();
    let mut letters = letters.receiver();
    let _running = p.start().await.unwrap();
    sender.send(('h', Hang)).await.unwrap();
    settle().await;
    (1..=7).for_each(|amount| sender.try_send(('h', Add(amount))).unwrap());
    (0..3).for_each(|_| sender.try_send(('a', Add(1))).unwrap());
    for total in 1..=3 {
        assert_eq!(out.recv().await, Some(('a', total)));
    }
    let letter = letters.recv().await.unwrap();
    assert_eq!(letter.cause().to_string(), "the queue of the key 'h' was full");
    assert_eq!(letter.into_input(), ('h', Add(7)));
    assert!(std::iter::from_fn(|| letters.try_recv().ok()).all(|it| it.input().0 == 'h'));
}

#[tokio::test(start_paused = true)]
async fn a_key_answers_while_the_output_is_full() {
    let (p, options) = (Pipeline::new().capacity(2), sums(Duration::MAX));
    let keys = options.keys();
    let _unread = p.iter([('a', Add(1)); 50]).per_key("sums", options).receiver();
    let _running = p.start().await.unwrap();
    settle().await;
    assert!((1..10).contains(&keys.address(&'a').unwrap().ask(Total).await.unwrap()));
}

#[tokio::test(start_paused = true)]
async fn a_signal_reaches_every_key_in_its_place_and_a_watermark_trails() {
    let (input, mut output, run) =
        drive_flow(|flow| flow.per_key("sums", sums(Duration::MAX))).await;
    input.send_all([('a', Later(20)), ('b', Later(10))]);
    input.raise(Report);
    input.send(('a', Later(5)));
    input.raise(Watermark::new(UNIX_EPOCH));
    input.send(('b', Add(1)));
    output.expect([('b', 10), ('b', -10), ('a', 20), ('a', -20)]).await;
    output.expect_signal::<Report>().await;
    output.expect([('b', 11), ('a', 25)]).await;
    output.expect_signal::<Watermark>().await;
    input.close();
    assert_eq!(output.read_to_end().await.len(), 2);
    run.expect_success().await;
}

#[tokio::test(start_paused = true)]
async fn without_supervision_a_keys_failure_is_the_runs() {
    for (act, kind, text) in [
        (Fail, ErrorKind::Stage, "for the key 'b', stage `sums` failed: refused"),
        (Panic, ErrorKind::Panic, "for the key 'b', stage `sums` panicked: on purpose"),
    ] {
        let p = Pipeline::new();
        p.iter([('a', Add(1)), ('b', act)]).per_key("sums", sums(SECOND)).for_each(drop);
        let error = p.run().await.unwrap_err();
        assert_eq!((error.kind(), &*error.to_string()), (kind, text));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_restarts_within_its_budget_and_then_stops_alone() {
    let (p, stopped) = (Pipeline::new(), Arc::new(Mutex::new(Vec::new())));
    let ((target, letters), notices) = (p.relay(), Arc::clone(&stopped));
    let options = sums(Duration::MAX).dead_letters(target).restart(Retry::attempts(2));
    let options = options.or_stop(move |key, cause| {
        notices.lock().unwrap().push((key, cause.kind(), cause.take_undelivered::<Item>()));
    });
    let bad = [Add(1), Fail, Add(1), Panic, Add(5), Panic, Add(7)].map(|act| ('b', act));
    let out = p.iter(bad.into_iter().chain([('a', Add(3))])).per_key("sums", options);
    let (out, letters) =
        (out.collect::<Vec<_>>(), letters.map(|it| it.input().1).collect::<Vec<_>>());
    let summary = p.run().await.unwrap();
    assert_eq!(by_key(out.get().unwrap()), [('a', vec![3, -3]), ('b', vec![1, 2, 5])].into());
    assert_eq!(letters.get().unwrap(), [Fail, Panic, Panic]);
    assert_eq!(*stopped.lock().unwrap(), [('b', ErrorKind::Panic, vec![('b', Add(7))])]);
    assert_eq!(summary.stage("sums").unwrap().restarts(), 1);
}

#[test]
fn every_item_is_handled_set_aside_or_given_back() {
    simulate(0..500, async || {
        let p = Pipeline::new().capacity(simulation::random(1..6) as usize);
        let ((sender, flow), (target, letters)) = (p.sender(), p.relay());
        let count = Arc::new(Mutex::new(0));
        let [handled, dead, stopped] = [(); 3].map(|()| {
            let count = Arc::clone(&count);
            move |items: usize| *count.lock().unwrap() += items as u64
        });
        let options = sums(SECOND / 500).capacity(2).budget(2).dead_letters(target).shed_overflow();
        let options = options.restart(Retry::attempts(2).backoff(SECOND / 1000, SECOND / 1000));
        let options = options.or_stop(move |_, cause| stopped(cause.undelivered() as usize));
        flow.per_key("sums", options).for_each(move |(_, total)| handled((total > 0).into()));
        letters.for_each(move |_| dead(1));
        let running = p.start().await.unwrap();
        for (key, add) in random_adds(30) {
            let act = [Hang, Fail, Panic, Panic, Later(2)]
                .get(simulation::random(0..20) as usize)
                .copied();
            sender.send((key, act.unwrap_or(add))).await.unwrap();
        }
        let undelivered =
            running.shutdown(SECOND).await.err().map_or(0, |error| error.undelivered());
        let cancelled = running.summary().stage("sums").unwrap().dropped();
        let accounted = *count.lock().unwrap() + undelivered;
        // A task that a restart cancels counts only as dropped.
        assert!(accounted <= 30 && accounted + cancelled >= 30, "{accounted} and {cancelled}");
    });
}

#[tokio::test]
async fn bad_options_are_faults() {
    let p = Pipeline::new();
    let options = sums(SECOND).capacity(0).shed_overflow();
    p.iter([('a', Fail)]).per_key("sums", options).for_each(drop);
    let error = p.run().await.unwrap_err();
    let faults: Vec<_> = error.faults().iter().map(|fault| fault.message()).collect();
    assert_eq!(faults, ["`capacity` must be at least 1", "`shed_overflow` needs `dead_letters`"]);
}

/// Fails as it finishes. Its `on_close` gives back its item, or hangs for the key 0.
#[derive(Stage, Default)]
#[stage(on_finish = finish, on_close = close)]
struct Awkward {
    #[input(on_item)]
    input: Input<u32>,
    #[context]
    cx: StageContext,
    item: u32,
}

impl Awkward {
    fn on_item(&mut self, item: u32) -> StageResult {
        self.item = item;
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        Err("no result".into())
    }

    async fn close(&mut self) -> StageResult {
        if self.item == 0 {
            pending::<()>().await;
        }
        self.cx.give_back([self.item]);
        Ok(())
    }
}

fn awkward() -> PerKey<u32, Awkward, u32, std::convert::Infallible> {
    PerKey::new(|item: &u32| *item, Duration::MAX, |_| Awkward::default())
}

#[tokio::test(start_paused = true)]
async fn a_key_that_fails_as_it_finishes_is_not_restarted() {
    let p = Pipeline::new();
    p.iter([1]).per_key("keys", awkward().restart(Retry::attempts(5))).for_each(drop);
    let running = p.start().await.unwrap();
    assert!(running.wait().await.unwrap_err().to_string().ends_with("no result"));
    assert_eq!(running.summary().stage("keys").unwrap().restarts(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_never_closes_costs_no_other_its_items() {
    let p = Pipeline::new();
    let (sender, items) = p.sender();
    items.per_key("keys", awkward()).for_each(drop);
    let running = p.start().await.unwrap();
    (0..3).for_each(|item| sender.try_send(item).unwrap());
    settle().await;
    let kept = running.keep_undelivered();
    running.abort();
    let error = running.wait().await.unwrap_err();
    assert_eq!(kept.take::<u32>().iter().sum::<u32>(), 3);
    assert_eq!((error.undelivered(), error.unrecovered()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_pause_reaches_the_keys() {
    let (p, options) = (Pipeline::new(), sums(Duration::MAX));
    let (keys, (sender, flow)) = (options.keys(), p.sender());
    let out = flow.per_key("sums", options).count();
    let running = p.start().await.unwrap();
    (0..200).for_each(|_| sender.try_send(('a', Later(5000))).unwrap());
    settle().await;
    for (is_paused, left) in [(true, 136), (false, 0)] {
        let edit = running.edit().await;
        if is_paused {
            edit.pause("sums")
        } else {
            edit.resume("sums")
        }
        edit.apply(SECOND).await.unwrap();
        sleep(60 * SECOND).await;
        assert_eq!(keys.backlogs(), [('a', left)]);
    }
    running.shutdown(SECOND).await.unwrap();
    assert_eq!(out.get().unwrap(), 201);
}
