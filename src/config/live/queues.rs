//! Looking into the queues of a file's stores, and mending them.

use std::fmt;

use crate::config::{Error, PipelineFile, Resources};
use crate::messaging::backend::Lease;
use crate::messaging::inventory::Entry;
use crate::record::json::JsonParser;
use crate::record::{Record, Value};

/// A queue or a topic in one of a file's `stores`. Needs the feature `messaging`.
///
/// Where a method takes `dead`, that chooses the dead letters over the messages. Of a topic, only
/// the dead letters can be looked at or purged, since each subscriber has its own messages.
pub struct StoredQueue {
    store: String,
    entry: Entry,
}

impl StoredQueue {
    /// Those of the store named `store`, or else of all that outlast a run. The file's stages need not
    /// be valid. Nothing is created: a store that does not exist is an error.
    pub async fn all(file: &PipelineFile, store: Option<&str>) -> Result<Vec<Self>, Error> {
        let mut all = Vec::new();
        for (name, store) in Resources::read(file, None)?.stores.open_existing(store).await? {
            let entries = store.inventory().await.map_err(Error::new)?;
            all.extend(entries.into_iter().map(|entry| Self { store: name.clone(), entry }));
        }
        Ok(all)
    }

    /// The name of its store in the file.
    pub fn store(&self) -> &str {
        &self.store
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// Whether it is a topic.
    pub fn is_topic(&self) -> bool {
        self.entry.is_topic()
    }

    /// How many are not acknowledged. For a topic, by the subscriber that is furthest behind.
    pub async fn count(&self, dead: bool) -> Result<u64, Error> {
        self.entry.count(dead).await.map_err(Error::new)
    }

    /// The first `most`, as `{record, subject}`, and a dead letter also with `error` and `attempts`.
    /// None is taken, and no attempt is counted.
    pub async fn peek(&self, dead: bool, most: usize) -> Result<Vec<Record>, Error> {
        self.unless_a_topic(dead)?;
        let leases = self.entry.peek(dead, most).await.map_err(Error::new)?;
        Ok(leases.iter().map(|lease| shown(lease, dead)).collect())
    }

    /// Deletes those that wait, and gives their number.
    pub async fn purge(&self, dead: bool) -> Result<u64, Error> {
        self.unless_a_topic(dead)?;
        self.entry.drain(dead, false).await.map_err(Error::new)
    }

    /// Moves a queue's dead letters to its end, and gives their number. A damaged one stays. A crash
    /// on the way can repeat some, and loses none.
    pub async fn replay(&self) -> Result<u64, Error> {
        self.unless_a_topic(false)?;
        self.entry.drain(true, true).await.map_err(Error::new)
    }

    fn unless_a_topic(&self, dead: bool) -> Result<(), Error> {
        if dead || !self.is_topic() {
            return Ok(());
        }
        let name = self.name();
        Err(Error::new(format_args!(
            "`{name}` is a topic, whose subscribers each have messages of their own"
        )))
    }
}

fn shown(lease: &Lease, is_dead: bool) -> Record {
    let value_of = |bytes: &[u8]| match str::from_utf8(bytes) {
        Ok(text) => JsonParser::default().parse(text).unwrap_or_else(|_| text.into()),
        Err(_) => Value::Bytes(bytes.into()),
    };
    let mut record = Record::new();
    if is_dead {
        let letter = Entry::letter(lease);
        record.set("error", letter.cause());
        record.set("record", value_of(letter.bytes()));
        record.set("attempts", i64::from(letter.attempts()));
        record.set("subject", letter.subject());
        letter.subscriber().into_iter().for_each(|name| record.set("durable", name));
    } else {
        record.set("record", value_of(&lease.body));
        record.set("subject", &*lease.subject);
    }
    if lease.damaged {
        record.set("damaged", true);
    }
    record
}

impl fmt::Debug for StoredQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoredQueue").field(&self.store).field(&self.entry.name).finish()
    }
}
