//! `teejoin queue`.

use teejoin::config::StoredQueue;

use crate::arguments::FileArguments;
use crate::failure::{Failure, unknown};
use crate::terminal::{grouped, print, print_document, say, table};

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// List the queues and topics in a file's stores
    List(Stores),
    /// Print the first messages as lines of JSON, and take none
    Peek {
        #[command(flatten)]
        queue: Queue,
        /// Its dead letters instead
        #[arg(long)]
        dead: bool,
        /// How many
        #[arg(long, short = 'n', value_name = "N", default_value = "10")]
        count: usize,
    },
    /// Move the dead letters back into their queue
    Replay(Queue),
    /// Delete the messages that wait
    Purge {
        #[command(flatten)]
        queue: Queue,
        /// Its dead letters instead
        #[arg(long)]
        dead: bool,
    },
}

#[derive(clap::Args)]
pub struct Stores {
    #[command(flatten)]
    file: FileArguments,
    /// Look only in this one of the file's `stores`
    #[arg(long, value_name = "NAME")]
    store: Option<String>,
}

#[derive(clap::Args)]
pub struct Queue {
    #[command(flatten)]
    stores: Stores,
    /// The queue, or for dead letters a topic
    queue: String,
}

impl Stores {
    async fn queues(&self) -> Result<Vec<StoredQueue>, Failure> {
        Ok(StoredQueue::all(&self.file.read()?, self.store.as_deref()).await?)
    }
}

impl Queue {
    async fn find(&self) -> Result<StoredQueue, Failure> {
        let (name, all) = (&self.queue, self.stores.queues().await?);
        let (mut named, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|it| it.name() == name);
        // A store lists a queue before a topic of its name.
        named.dedup_by(|one, other| one.store() == other.store());
        match named.len() {
            0 => {
                Err(Failure::refused(unknown("queue", name, others.iter().map(StoredQueue::name))))
            }
            1 => Ok(named.remove(0)),
            _ => {
                Err(Failure::refused(format_args!("several stores have `{name}`; give `--store`")))
            }
        }
    }
}

pub async fn execute(arguments: Arguments) -> Result<(), Failure> {
    let failed = |error: teejoin::config::Error| Failure::Failed(error.to_string());
    match arguments {
        Arguments::List(stores) => {
            let mut rows =
                vec![["store", "kind", "name", "messages", "dead"].map(String::from).into()];
            for queue in stores.queues().await? {
                let kind = if queue.is_topic() { "topic" } else { "queue" };
                let counts = [queue.count(false).await?, queue.count(true).await?].map(grouped);
                rows.push(
                    [&[queue.store(), kind, queue.name()].map(String::from)[..], &counts].concat(),
                );
            }
            print(table(&rows, 3))?;
        }
        Arguments::Peek { queue, dead, count } => {
            let records = queue.find().await?.peek(dead, count).await?;
            records.iter().try_for_each(|record| print_document(&record.to_string()))?;
        }
        Arguments::Replay(queue) => {
            let queue = queue.find().await?;
            let (moved, left) = (queue.replay().await.map_err(failed)?, queue.count(true).await?);
            say(format_args!("replayed: {}; dead letters now: {}", grouped(moved), grouped(left)));
        }
        Arguments::Purge { queue, dead } => {
            let queue = queue.find().await?;
            let (gone, left) = (queue.purge(dead).await.map_err(failed)?, queue.count(dead).await?);
            say(format_args!("purged: {}; left: {}", grouped(gone), grouped(left)));
        }
    }
    Ok(())
}
