//! The log of a shared variable in a local store.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::Local;
use super::engine::Mode::Write;
use super::engine::{Engine, Notifiers};
use super::rules::missing;
use super::tables::{Extent, Tables};
use crate::messaging::error::{Error, ErrorKind, Result};
use crate::messaging::log::{Log, LogSpec, Step};

/// What JetStream takes, so that a variable that works here works there.
const MAX_ENTRY: usize = (1 << 20) - (4 << 10);
/// A follower reads this many entries at a time, or about this many bytes.
const BATCH: (usize, usize) = (1024, 4 << 20);

struct LocalLog {
    engine: Engine,
    notifiers: Arc<Notifiers>,
    id: i64,
    about: String,
}

fn notifiers_of(local: &Local, variable: &str) -> Arc<Notifiers> {
    Arc::clone(local.notifiers.lock().entry(format!("logs of {variable}")).or_default())
}

pub(super) async fn open(local: &Local, spec: &LogSpec) -> Result<Arc<dyn Log>> {
    let (notifiers, spec) = (notifiers_of(local, &spec.variable), spec.clone());
    let find_or_add = move |tables: &mut dyn Tables| match tables.find_log(&spec)? {
        Some(found) => Ok(found),
        None => Ok((tables.add_log(&spec)?, spec.about.clone())),
    };
    let (id, about) = local.engine.ask(find_or_add).await?;
    Ok(Arc::new(LocalLog { engine: local.engine.clone(), notifiers, id, about }))
}

pub(super) async fn forget(local: &Local, variable: &str) -> Result<bool> {
    let (notifiers, variable) = (notifiers_of(local, variable), variable.to_owned());
    let remove = move |tables: &mut dyn Tables| tables.remove_logs(&variable);
    let announce = move |found| {
        notifiers.arrival.notify_waiters();
        found
    };
    local.engine.submit(Write, remove, announce).await
}

fn extent(tables: &mut dyn Tables, log: i64) -> Result<Extent> {
    tables.extent(log)?.ok_or_else(|| Error::invalid("it has been deleted from the store"))
}

fn read(tables: &mut dyn Tables, log: i64, after: i64) -> Result<Vec<Step>> {
    let Extent { gone, snapshot, head } = extent(tables, log)?;
    if after < gone || (after == 0 && snapshot > 0) {
        let state = tables.snapshot(log, snapshot)?.ok_or_else(|| missing("its snapshot"))?;
        return Ok(vec![Step::Snapshot(snapshot as u64, state)]);
    }
    let (mut steps, mut bytes) = (Vec::new(), 0);
    for position in (after + 1..=head).take(BATCH.0) {
        let lost = || missing(&format!("entry {position} of its log"));
        let entry = tables.entry(log, position)?.ok_or_else(lost)?;
        bytes += entry.len();
        steps.push(Step::Entry(position as u64, entry));
        if bytes >= BATCH.1 {
            break;
        }
    }
    Ok(steps)
}

impl LocalLog {
    /// Waits for at least one step, and also returns the position of the last.
    async fn next_steps(&self, after: u64) -> Result<(Vec<Step>, u64)> {
        loop {
            let (id, arrival) = (self.id, self.notifiers.arrival.notified());
            let steps = self.engine.look(move |tables| read(tables, id, after as i64)).await?;
            if let Some(&(Step::Entry(last, _) | Step::Snapshot(last, _))) = steps.last() {
                return Ok((steps, last));
            }
            arrival.await;
        }
    }
}

#[async_trait]
impl Log for LocalLog {
    fn about(&self) -> &str {
        &self.about
    }

    fn max_entry(&self) -> usize {
        MAX_ENTRY
    }

    async fn append(&self, _id: &str, entry: &[u8]) -> Result<()> {
        if entry.len() > MAX_ENTRY {
            let size = entry.len();
            let text = format!("an entry of {size} bytes is over the limit of {MAX_ENTRY} bytes");
            return Err(Error::new(ErrorKind::TooLarge, text));
        }
        let (id, entry, notifiers) = (self.id, entry.to_vec(), self.notifiers.clone());
        let append = move |tables: &mut dyn Tables| {
            let old = extent(tables, id)?;
            tables.add_entry(id, old.head + 1, &entry)?;
            tables.set_extent(id, Extent { head: old.head + 1, ..old })
        };
        self.engine.submit(Write, append, move |()| notifiers.arrival.notify_waiters()).await
    }

    async fn head(&self) -> Result<u64> {
        let id = self.id;
        self.engine.look(move |tables| Ok(extent(tables, id)?.head as u64)).await
    }

    fn follow(self: Arc<Self>, after: u64) -> BoxStream<'static, Result<Step>> {
        let batches = stream::try_unfold((self, after), |(log, after)| async move {
            let (steps, last) = log.next_steps(after).await?;
            Ok::<_, Error>(Some((stream::iter(steps).map(Ok), (log, last))))
        });
        batches.try_flatten().boxed()
    }

    async fn compact(&self, at: u64, snapshot: Vec<u8>) -> Result<()> {
        let id = self.id;
        let compact = move |tables: &mut dyn Tables| {
            let old = extent(tables, id)?;
            if at > old.head as u64 {
                return Err(Error::invalid(format!("its log has no entry {at} to stop at")));
            }
            if at <= old.snapshot as u64 {
                return Ok(());
            }
            tables.set_snapshot(id, at as i64, &snapshot)?;
            tables.remove_entries(id, old.snapshot)?;
            tables.set_extent(id, Extent { gone: old.snapshot, snapshot: at as i64, ..old })
        };
        self.engine.ask(compact).await
    }
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use super::*;

    fn spec(about: &str) -> LogSpec {
        LogSpec { variable: "v".into(), part: String::new(), about: about.into(), replicas: None }
    }

    /// Two views of one store, of each kind.
    async fn pairs(folder: &tempfile::TempDir) -> [(Local, Local); 2] {
        let memory = Local::memory(false);
        let same = memory.clone();
        let file = async || Local::sqlite(folder.path().join("store")).await.unwrap();
        [(memory, same), (file().await, file().await)]
    }

    async fn first_step(log: &Arc<dyn Log>, after: u64) -> Step {
        log.clone().follow(after).next().await.unwrap().unwrap()
    }

    #[tokio::test]
    async fn a_snapshot_of_any_size_stands_in_for_what_the_one_before_covered() {
        for (one, _) in pairs(&tempfile::tempdir().unwrap()).await {
            let log = open(&one, &spec("")).await.unwrap();
            for entry in 1..=6 {
                log.append("", &[entry]).await.unwrap();
            }
            log.compact(2, Vec::new()).await.unwrap();
            assert!(matches!(first_step(&log, 0).await, Step::Snapshot(2, s) if s.is_empty()));
            let large: Vec<_> = (0..2_500_000).map(|n| (n % 251) as u8).collect();
            log.compact(5, large.clone()).await.unwrap();
            log.compact(4, Vec::new()).await.unwrap();
            assert!(matches!(first_step(&log, 1).await, Step::Snapshot(5, s) if s == large));
            assert!(matches!(first_step(&log, 2).await, Step::Entry(3, e) if e == [3]));
            assert_eq!(log.head().await.unwrap(), 6);
        }
    }

    #[tokio::test]
    async fn a_waiting_follower_learns_of_an_append_and_of_deletion() {
        for (one, other) in pairs(&tempfile::tempdir().unwrap()).await {
            let followed = open(&one, &spec("first")).await.unwrap();
            let written = open(&other, &spec("second")).await.unwrap();
            assert_eq!(written.about(), "first");
            let mut steps = followed.follow(0);
            let (step, _) = tokio::join!(steps.next(), written.append("", b""));
            assert!(matches!(step, Some(Ok(Step::Entry(1, _)))));
            let (step, found) = tokio::join!(steps.next(), forget(&other, "v"));
            assert_eq!(
                (step.unwrap().unwrap_err().kind(), found.unwrap()),
                (ErrorKind::Invalid, true)
            );
            let anew = open(&one, &spec("third")).await.unwrap();
            assert_eq!(written.append("", b"").await.unwrap_err().kind(), ErrorKind::Invalid);
            assert_eq!((anew.about(), anew.head().await.unwrap()), ("third", 0));
        }
    }
}
