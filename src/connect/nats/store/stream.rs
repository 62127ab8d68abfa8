//! The stream of a queue or a topic: its settings, its subjects and its consumers. A queue's drops
//! a message when its consumer acknowledges it, and a topic's when all of them have.
//!
//! A message's subject in the stream is `<prefix>.<priority>.m`, and then its own.

use std::sync::Arc;

use async_nats::jetstream::ErrorCode;
use serde_json::{Value, json};

use super::super::consumer::Settlements;
use super::super::link::{BrokerError, Link};
use super::namespace::{FORMAT, JetStream, check_format, escape};
use super::parts::PartStream;
use crate::messaging::backend::{ChannelSpec, DEFAULT_MAX_BYTES, DEFAULT_MAX_MESSAGES, UNLIMITED};
use crate::messaging::{Error, Result};

#[derive(Clone)]
pub(super) struct Stream {
    pub link: Link,
    pub name: String,
    pub prefix: String,
    pub is_topic: bool,
    pub settlements: Arc<Settlements>,
    /// Counts the [trials](super::trials).
    pub attempts: PartStream,
    pub max_bytes: u64,
    /// Its name and when it was made, since two servers may have streams of one name.
    pub id: String,
}

/// What a stream holds, and may hold.
pub(super) struct Level {
    pub messages: u64,
    pub max_messages: u64,
    pub bytes: u64,
    pub max_bytes: u64,
    pub consumers: u64,
    pub by_priority: bool,
}

fn limit_in(config: &Value, name: &str) -> u64 {
    config[name].as_u64().filter(|&limit| limit > 0).unwrap_or(UNLIMITED)
}

fn as_setting(limit: u64) -> Value {
    if limit >= UNLIMITED { json!(-1) } else { json!(limit) }
}

impl Stream {
    pub async fn open(store: &JetStream, spec: &ChannelSpec) -> Result<Self> {
        let ((name, prefix), link) = (store.names("store", &spec.key), store.link.clone());
        let fresh = json!({
            "retention": if spec.is_topic { "interest" } else { "workqueue" },
            "discard": "new",
            "max_msgs": as_setting(spec.max_messages.unwrap_or(DEFAULT_MAX_MESSAGES)),
            "max_bytes": as_setting(spec.max_bytes.unwrap_or(DEFAULT_MAX_BYTES)),
            "metadata": { "teejoin_store": FORMAT },
        });
        let stored = link.open_stream(&name, &format!("{prefix}.>"), store.replicas, fresh).await?;
        check_format(&name, &stored)?;
        let (settlements, max_bytes) =
            (store.settlements_of(&name), limit_in(&stored, "max_bytes"));
        let max_bytes = spec.max_bytes.unwrap_or(max_bytes);
        let is_topic = spec.is_topic;
        let attempts = PartStream::new(&link, store.replicas, store.names("attempts", &spec.key));
        let info = link.info("look at its stream", &name).await?;
        let id = format!("{name} {}", info["created"]);
        let stream = Self { link, name, prefix, is_topic, settlements, attempts, max_bytes, id };
        stream.adjust(stored, spec).await?;
        Ok(stream)
    }

    async fn adjust(&self, stored: Value, spec: &ChannelSpec) -> Result<()> {
        let mut config = stored.clone();
        if spec.by_priority {
            config["metadata"]["teejoin_priorities"] = json!("yes");
        }
        for (setting, limit) in [("max_msgs", spec.max_messages), ("max_bytes", spec.max_bytes)] {
            let Some(limit) = limit.filter(|&limit| limit != limit_in(&stored, setting)) else {
                continue;
            };
            // The server would drop the oldest messages to meet a lower limit.
            if spec.is_for_edit && limit < limit_in(&stored, setting) {
                let why = "cannot be lowered while the pipeline runs. Start the run again";
                return Err(Error::invalid(format!("on JetStream its limit {why}")));
            }
            let level = self.level().await?;
            let held = if setting == "max_msgs" { level.messages } else { level.bytes };
            if held > limit {
                let why =
                    format!("it holds {held}, so its `{setting}` cannot be lowered to {limit} yet");
                return Err(Error::invalid(why));
            }
            config[setting] = as_setting(limit);
        }
        if config != stored {
            let api = format!("STREAM.UPDATE.{}", self.name);
            self.link.call("change its settings", &api, &config).await?;
        }
        Ok(())
    }

    pub async fn level(&self) -> Result<Level> {
        let info = self.link.info("look at its stream", &self.name).await?;
        let (config, count) = (&info["config"], |name| info["state"][name].as_u64().unwrap_or(0));
        Ok(Level {
            messages: count("messages"),
            max_messages: limit_in(config, "max_msgs"),
            bytes: count("bytes"),
            max_bytes: limit_in(config, "max_bytes"),
            consumers: count("consumer_count"),
            by_priority: config["metadata"]["teejoin_priorities"].is_string(),
        })
    }

    /// The subject in the stream, or with a pattern the filter, for messages of one priority.
    pub fn subject(&self, priority: u8, own: &str) -> String {
        let dot = if own.is_empty() { "" } else { "." };
        format!("{}.{priority}.m{dot}{own}", self.prefix)
    }

    pub fn own_subject<'a>(&self, subject: &'a str) -> &'a str {
        subject.get(self.prefix.len() + ".0.m.".len()..).unwrap_or("")
    }

    pub fn durable_name(name: &str) -> String {
        format!("durable_{}", escape(name))
    }

    pub async fn delete_consumer(&self, name: &str) -> Result<bool, BrokerError> {
        let api = format!("CONSUMER.DELETE.{}.{name}", self.name);
        match self.link.call("delete a consumer", &api, &json!({})).await {
            Err(error) if error.is(ErrorCode::CONSUMER_NOT_FOUND) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// The filters of a topic's subscribers.
    pub async fn filters(&self) -> Result<Vec<String>> {
        let (api, mut filters) = (format!("CONSUMER.LIST.{}", self.name), Vec::new());
        loop {
            let body = json!({ "offset": filters.len() });
            let page = self.link.call("list its subscribers", &api, &body).await?;
            let listed = page["consumers"].as_array().map_or(&[][..], Vec::as_slice);
            let filter = |it: &Value| it["config"]["filter_subject"].as_str().unwrap_or(">").into();
            filters.extend(listed.iter().map(filter));
            if listed.is_empty() || page["total"].as_u64() <= Some(filters.len() as u64) {
                return Ok(filters);
            }
        }
    }
}
