//! Numbers sent to something that adds them up.

use kameo::actor::Spawn;
use teejoin::prelude::*;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};

use crate::in_a_task;
use crate::support::{Target, best, row};

const CAPACITY: usize = 1024;

struct Add(u64);

#[derive(Stage, Default, kameo::Actor)]
#[message(Add -> u64, on_add)]
struct Sum {
    total: u64,
}

impl Sum {
    fn on_add(&mut self, Add(number): Add) -> StageResult<u64> {
        self.total += number;
        Ok(self.total)
    }
}

impl kameo::message::Message<Add> for Sum {
    type Reply = u64;

    async fn handle(&mut self, add: Add, _: &mut kameo::message::Context<Self, u64>) -> u64 {
        self.on_add(add).unwrap()
    }
}

/// Shares `$count` calls of `$call` out among tasks, each with a clone of `$handle`.
macro_rules! from_tasks {
    ($tasks:expr, $count:expr, $handle:ident => $call:expr) => {{
        let (each, mut tasks) = ($count / $tasks, Vec::new());
        for _ in 0..$tasks {
            let $handle = $handle.clone();
            tasks.push(tokio::spawn(async move {
                for _ in 0..each {
                    $call;
                }
            }));
        }
        futures::future::try_join_all(tasks).await.unwrap();
    }};
}

async fn by_address(tasks: u64, count: u64, asks: bool) -> u64 {
    let (sum, _) = teejoin::spawn("sum", Sum::default()).await.unwrap();
    match asks {
        true => from_tasks!(tasks, count, sum => sum.ask(Add(1)).await.unwrap()),
        false => from_tasks!(tasks, count, sum => sum.tell(Add(1)).await.unwrap()),
    }
    sum.ask(Add(0)).await.unwrap()
}

async fn by_kameo(tasks: u64, count: u64, asks: bool) -> u64 {
    let sum = Sum::spawn_with_mailbox(Sum::default(), kameo::mailbox::bounded(CAPACITY));
    match asks {
        true => from_tasks!(tasks, count, sum => sum.ask(Add(1)).await.unwrap()),
        false => from_tasks!(tasks, count, sum => sum.tell(Add(1)).await.unwrap()),
    }
    sum.ask(Add(0)).await.unwrap()
}

async fn by_requests(tasks: u64, count: u64) -> u64 {
    let (p, mut total) = (Pipeline::new(), 0);
    let (sum, requests) = p.requests::<u64, u64>();
    requests.for_each(move |request| {
        total += request.body();
        request.reply(total);
    });
    let _running = p.start().await.unwrap();
    from_tasks!(tasks, count, sum => sum.request(1).await.unwrap());
    sum.request(0).await.unwrap()
}

async fn by_oneshots(tasks: u64, count: u64) -> u64 {
    type Question = (u64, oneshot::Sender<u64>);
    async fn ask(sum: &mpsc::Sender<Question>, number: u64) -> u64 {
        let (reply, answer) = oneshot::channel();
        sum.send((number, reply)).await.unwrap();
        answer.await.unwrap()
    }
    let (sum, mut questions) = mpsc::channel::<Question>(CAPACITY);
    tokio::spawn(async move {
        let mut total = 0;
        while let Some((number, reply)) = questions.recv().await {
            total += number;
            reply.send(total).unwrap();
        }
    });
    from_tasks!(tasks, count, sum => ask(&sum, 1).await);
    ask(&sum, 0).await
}

async fn by_sender(tasks: u64, count: u64) -> u64 {
    let p = Pipeline::new();
    let (sender, numbers) = p.sender();
    let total = numbers.fold(0, u64::wrapping_add);
    let running = p.start().await.unwrap();
    from_tasks!(tasks, count, sender => sender.send(1).await.unwrap());
    drop(sender);
    running.wait().await.and(total.get()).unwrap()
}

async fn by_mpsc(tasks: u64, count: u64) -> u64 {
    let (sender, mut numbers) = mpsc::channel(CAPACITY);
    let total = tokio::spawn(async move {
        let mut total = 0;
        while let Some(number) = numbers.recv().await {
            total += number;
        }
        total
    });
    from_tasks!(tasks, count, sender => sender.send(1_u64).await.unwrap());
    drop(sender);
    total.await.unwrap()
}

pub fn ask(runtime: &Runtime) {
    let count = 128_000;
    for tasks in [1, 64] {
        let [address, requests, kameo, bare] = best([
            &mut || in_a_task(runtime, count, count, by_address(tasks, count, true)),
            &mut || in_a_task(runtime, count, count, by_requests(tasks, count)),
            &mut || in_a_task(runtime, count, count, by_kameo(tasks, count, true)),
            &mut || in_a_task(runtime, count, count, by_oneshots(tasks, count)),
        ]);
        let case = |ours, peer| format!("{ours}, {tasks} asking / {peer}");
        row(&case("ask", "kameo"), "ns", address, kameo, Target::AtMost(0.6));
        row(&case("ask", "mpsc and oneshot"), "ns", address, bare, Target::None);
        row(&case("requests()", "kameo"), "ns", requests, kameo, Target::AtMost(1.0));
    }
}

pub fn tell(runtime: &Runtime) {
    let (tasks, count) = (4, 400_000);
    let [sender, address, mpsc, kameo] = best([
        &mut || in_a_task(runtime, count, count, by_sender(tasks, count)),
        &mut || in_a_task(runtime, count, count, by_address(tasks, count, false)),
        &mut || in_a_task(runtime, count, count, by_mpsc(tasks, count)),
        &mut || in_a_task(runtime, count, count, by_kameo(tasks, count, false)),
    ]);
    row("Sender::send, 4 sending / mpsc", "ns", sender, mpsc, Target::AtMost(1.0));
    row("tell, 4 sending / mpsc", "ns", address, mpsc, Target::AtMost(1.0));
    row("tell, 4 sending / kameo", "ns", address, kameo, Target::None);
}
