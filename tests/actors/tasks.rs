use futures::{StreamExt, stream};
use teejoin::prelude::*;
use teejoin::stages::Replicas;
use teejoin::testing::{drive, simulate, simulation};
use teejoin::{ErrorKind, Watermark};
use tokio::time::{Instant, sleep};

use crate::{SECOND, settle};

/// Waits as many seconds as its item says, one task a second. It panics at 13.
#[derive(Stage)]
#[stage(new)]
struct Wait {
    #[input(on_item)]
    input: Input<u32>,
    #[tasks(on_second)]
    seconds: Tasks<(u32, u32)>,
    #[output]
    out: Output<u32>,
}

impl Wait {
    fn up_to(limit: usize) -> Self {
        Self { seconds: Tasks::new(limit), ..Self::new() }
    }

    fn on_item(&mut self, item: u32) -> StageResult {
        self.on_second((item, item))
    }

    fn on_second(&mut self, (item, left): (u32, u32)) -> StageResult {
        match left {
            0 => self.out.emit(item),
            _ => self.seconds.spawn(async move {
                assert_ne!(item, 13);
                sleep(SECOND).await;
                (item, left - 1)
            }),
        }
        Ok(())
    }
}

struct Mark;
impl Signal for Mark {}

#[tokio::test(start_paused = true)]
async fn a_full_set_holds_back_the_input() {
    let (p, start) = (Pipeline::new(), Instant::now());
    let ends = p.iter([1; 6]).through("wait", Wait::up_to(2));
    let ends = ends.map(move |_| start.elapsed().as_secs()).collect::<Vec<_>>();
    p.run().await.unwrap();
    assert_eq!(ends.get().unwrap(), [1, 1, 2, 2, 3, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_signal_waits_for_the_tasks_before_it_and_those_that_follow_from_them() {
    let (input, mut output, run) = drive(Wait::new()).await;
    input.send_all([3, 2]);
    input.raise(Mark);
    input.send(0);
    input.close();
    output.expect([2, 3]).await;
    output.expect_signal::<Mark>().await;
    output.expect([0]).await;
    run.expect_success().await;
}

#[tokio::test(start_paused = true)]
async fn a_watermark_trails_the_tasks_and_holds_up_no_item() {
    let (input, mut output, run) = drive(Wait::new()).await;
    input.send(3);
    input.raise(Watermark::new(std::time::UNIX_EPOCH));
    input.send(0);
    output.expect([0, 3]).await;
    output.expect_signal::<Watermark>().await;
    input.close();
    run.expect_success().await;
}

#[test]
fn ordered_replicas_keep_their_order_around_tasks() {
    simulate(0..50, async || {
        let items: Vec<_> = (0..20).map(|_| simulation::random(0..4) as u32).collect();
        let p = Pipeline::new();
        let copy = |items: Flow<u32>| items.through("wait", Wait::up_to(1));
        let out = p.iter(items.clone()).replicate("set", Replicas::ordered(2), copy);
        let out = out.collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(out.get().unwrap(), items);
    });
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_task_is_the_stages() {
    let p = Pipeline::new();
    p.iter([13]).through("wait", Wait::new()).for_each(drop);
    let error = p.run().await.unwrap_err();
    assert_eq!((error.kind(), error.stage()), (ErrorKind::Panic, Some("wait")));
    assert_eq!(error.undelivered(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_abort_counts_the_tasks() {
    let p = Pipeline::new();
    p.iter([9; 5]).through("wait", Wait::up_to(3)).for_each(drop);
    let running = p.start().await.unwrap();
    settle().await;
    let error = running.shutdown(SECOND).await.unwrap_err();
    assert_eq!(error.stuck(), ["wait"]);
    assert_eq!((error.undelivered(), error.take_undelivered()), (5, vec![9_u32, 9]));
    assert_eq!(error.unrecovered(), 3);
}

/// Makes a feed, or a set of tasks, for each item.
#[derive(Stage)]
#[stage(new)]
struct Careless {
    #[input(on_item)]
    input: Input<u32>,
    #[feed(on_result)]
    results: Feed<u32>,
    #[tasks(on_result)]
    tasks: Tasks<u32>,
    #[output]
    out: Output<u32>,
    assign: fn(&mut Self, u32),
}

impl Careless {
    fn on_item(&mut self, item: u32) -> StageResult {
        (self.assign)(self, item);
        Ok(())
    }

    fn on_result(&mut self, result: u32) -> StageResult {
        self.out.emit(result);
        Ok(())
    }
}

async fn slowly(item: u32) -> u32 {
    settle().await;
    item
}

#[tokio::test(start_paused = true)]
async fn assigning_over_unfinished_work_fails_the_run() {
    type Way = fn(&mut Careless, u32);
    let ways: [(Way, _); 4] = [
        (|it, item| it.results = Feed::stream(stream::once(slowly(item))), "`results` was"),
        (|it, item| it.results = Feed::iter([item; 9000]), "`results` was"),
        (
            |it, item| {
                it.results =
                    Feed::stream(stream::repeat(item).then(slowly).filter(|_| async { true }))
            },
            "`results` was",
        ),
        (
            |it, item| {
                it.tasks = Tasks::new(5);
                it.tasks.spawn(slowly(item));
            },
            "`tasks` was",
        ),
    ];
    for (assign, text) in ways {
        let p = Pipeline::new();
        let careless = p.iter(0..50).through("careless", Careless::new(assign));
        careless.on_error(OnError::Skip).for_each(drop);
        let error = p.run().await.unwrap_err().to_string();
        assert!(error.contains(&format!("{text} assigned anew before it had ended")), "{error}");
    }
}

/// Sends each item, has another thread emit some again, and hangs at 1000.
#[derive(Stage, Default)]
struct Lending {
    #[input(on_item)]
    input: Input<u32>,
    #[output]
    out: Output<u32>,
}

impl Lending {
    async fn on_item(&mut self, item: u32) -> StageResult {
        self.out.send(item).await?;
        if item.is_multiple_of(7) {
            std::thread::scope(|scope| _ = scope.spawn(|| self.out.emit(item)));
        }
        if item == 1000 {
            std::future::pending::<()>().await;
        }
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn what_an_async_handler_sent_leaves_in_order_before_it_waits() {
    let (input, mut output, run) = drive(Lending::default()).await;
    let items = || (1..300).chain((300..=1000).filter(|item| item % 7 != 0));
    input.send_all(items());
    output
        .expect(items().flat_map(|item| vec![item; 1 + usize::from(item.is_multiple_of(7))]))
        .await;
    run.abort();
    run.expect_failure().await;
}

#[tokio::test(start_paused = true)]
async fn a_feed_can_be_replaced_on_purpose() {
    let latest = |it: &mut Careless, item| {
        it.results.replace(Feed::stream(stream::once(slowly(item))));
    };
    let (input, mut output, run) = drive(Careless::new(latest)).await;
    input.send_all([1, 2, 3]);
    output.expect([3]).await;
    input.close();
    run.expect_success().await;
}

#[derive(Stage, Default)]
#[stage(on_start = connect)]
struct Rows {
    #[tasks(on_connected)]
    connecting: Tasks<u32>,
    #[feed(on_row)]
    rows: Feed<u32>,
    #[output]
    out: Output<u32>,
}

impl Rows {
    fn connect(&mut self) -> StageResult {
        self.connecting.spawn(slowly(3));
        Ok(())
    }

    fn on_connected(&mut self, count: u32) -> StageResult {
        self.rows = Feed::iter(0..count);
        Ok(())
    }

    fn on_row(&mut self, row: u32) -> StageResult {
        self.out.emit(row);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_reads_the_feed_that_a_tasks_result_sets() {
    let p = Pipeline::new();
    let rows = p.add("rows", Rows::default()).out.collect::<Vec<_>>();
    p.run().await.unwrap();
    assert_eq!(rows.get().unwrap(), [0, 1, 2]);
}
