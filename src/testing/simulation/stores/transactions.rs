//! How long the transactions of a simulated store take, and what goes wrong with them.
//!
//! A transaction belongs to the process that submits it. It is committed whole or not at all, and
//! before any `Ok` is given.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender, error::SendError};

use crate::engine::seam::spawn;
use crate::messaging::simulated::{File, Opener, Submit, Transaction};
use crate::messaging::{Error, ErrorKind};
use crate::sync::Mutex;
use crate::testing::simulation::scheduler::{ProcessId, Scheduler};
use crate::testing::simulation::temperament::any_scale;

/// As in a real store: the wait for another process's lock, and the pause before a retry.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(in super::super) struct Stores(RefCell<BTreeMap<PathBuf, File>>);

impl Stores {
    pub fn provide(slot: &mut dyn Any) {
        if let Some(slot) = slot.downcast_mut() {
            *slot = Some(Opener(open));
        }
    }

    /// Frees what a process held when it crashed.
    pub fn dismiss(&self, process: ProcessId) {
        self.0.borrow().values().for_each(|file| file.dismiss(process));
    }
}

fn open(path: &Path) -> (File, Submit) {
    let scheduler = Scheduler::current();
    let file = scheduler.stores.0.borrow_mut().entry(path.to_owned()).or_default().clone();
    let handle = Handle { opener: scheduler.process.get(), queues: Mutex::default() };
    (file, Box::new(move |transaction| handle.submit(transaction)))
}

struct Handle {
    opener: ProcessId,
    /// A test may lend its own handle to a process. Each queue has a task until it is empty.
    queues: Mutex<BTreeMap<ProcessId, UnboundedSender<Transaction>>>,
}

impl Handle {
    fn submit(&self, transaction: Transaction) {
        let Some(scheduler) = Scheduler::try_current() else { return };
        let process = scheduler.process.get();
        if [process, self.opener].iter().any(|&it| scheduler.lives.borrow().get(it) == Some(&0)) {
            return;
        }
        let mut queues = self.queues.lock();
        let sent = match queues.get(&process) {
            Some(queue) => queue.send(transaction),
            None => Err(SendError(transaction)),
        };
        if let Err(SendError(first)) = sent {
            let (queue, rest) = mpsc::unbounded_channel();
            queues.insert(process, queue);
            spawn(serve(first, rest));
        }
    }
}

async fn serve(first: Transaction, mut rest: UnboundedReceiver<Transaction>) {
    settle(first).await;
    while let Ok(next) = rest.try_recv() {
        settle(next).await;
    }
}

/// Answers a transaction. One that is retried falls behind those that were submitted after it.
async fn settle(mut transaction: Transaction) {
    if !attempt(&mut transaction).await && transaction.is_retried() {
        spawn(async move {
            tokio::time::sleep(RETRY_PAUSE).await;
            while !attempt(&mut transaction).await {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        });
    }
}

enum Fate {
    Committed,
    Failed(Error),
    /// The caller is given this error, although the write was made.
    Unconfirmed(Error),
    Crashed,
}

/// Says whether the transaction is over and done with.
async fn attempt(transaction: &mut Transaction) -> bool {
    take_a_while().await;
    match write(transaction) {
        Fate::Committed => {
            take_a_while().await;
            transaction.answer(Ok(()));
        }
        Fate::Unconfirmed(error) => {
            transaction.answer(Err(error));
            transaction.answer(Ok(()));
        }
        Fate::Failed(error) => {
            if error.is_outage() {
                tokio::time::sleep(BUSY_TIMEOUT).await;
            }
            transaction.answer(Err(error));
            return false;
        }
        Fate::Crashed => {}
    }
    true
}

fn write(transaction: &mut Transaction) -> Fate {
    let scheduler = Scheduler::current();
    let writes = transaction.writes();
    let (fails, how) = {
        let mut rng = scheduler.rng();
        (rng.f64() < scheduler.store_failure_rate.get(), rng.u8(..8))
    };
    let mut commit = || transaction.commit(scheduler.process.get(), scheduler.store_capacity.get());
    let error = |text| Error::new(ErrorKind::Unavailable, text);
    let (fate, event) = if !scheduler.spend_life() {
        let event = match writes && how < 4 && commit().is_ok() {
            true => "has committed a write that the crash leaves unanswered",
            false => "rolls back a write that the crash has torn",
        };
        (Fate::Crashed, writes.then_some(event))
    } else if fails && writes && how == 0 {
        (Fate::Failed(error("database is locked").with_outage(true)), Some("is locked"))
    } else if fails && (!writes || how < 5) {
        (Fate::Failed(error("disk I/O error")), Some("fails a transaction"))
    } else {
        match commit() {
            Err(why) => {
                scheduler.trace(format_args!("{} refuses a write: {why}", transaction.place()));
                (Fate::Failed(why), None)
            }
            Ok(()) if fails => {
                let event = "commits a write, and answers with an error";
                (Fate::Unconfirmed(error("disk I/O error")), Some(event))
            }
            Ok(()) => (Fate::Committed, writes.then_some("commits")),
        }
    };
    event.inspect(|event| scheduler.trace(format_args!("{} {event}", transaction.place())));
    fate
}

/// Up to 16 ms. Most often it is less than a timer can tell.
async fn take_a_while() {
    let time = Duration::from_micros(any_scale(&mut Scheduler::current().rng(), 14));
    match time.as_millis() {
        0 => tokio::task::yield_now().await,
        _ => tokio::time::sleep(time).await,
    }
}
