//! Asking the broker: every wait has an end, and every failure is sorted into those that may pass
//! and those that will not.

use std::fmt;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::context::traits::TimeoutProvider;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::RawMessage;
use async_nats::jetstream::{self, Context, ErrorCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Retry, StageError};

/// Why a call to the broker did not succeed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{why}")]
pub(super) struct BrokerError {
    why: String,
    passing: bool,
    /// It may pass, but the attempts are used up.
    is_given_up: bool,
    code: Option<ErrorCode>,
}

impl BrokerError {
    pub fn passing(why: impl fmt::Display) -> Self {
        Self { why: why.to_string(), passing: true, is_given_up: false, code: None }
    }

    pub fn lasting(why: impl fmt::Display) -> Self {
        Self { passing: false, ..Self::passing(why) }
    }

    pub fn too_large(why: impl fmt::Display) -> Self {
        Self { code: Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM), ..Self::lasting(why) }
    }

    /// The stream is no more.
    pub fn gone(why: impl fmt::Display) -> Self {
        Self { code: Some(ErrorCode::STREAM_NOT_FOUND), ..Self::lasting(why) }
    }

    /// No stream has answered a message. One may take its subject and have no leader.
    pub fn unheard() -> Self {
        let why = "no stream answers for the subject";
        Self { code: Some(ErrorCode::STREAM_OFFLINE), ..Self::passing(why) }
    }

    pub fn is_unheard(&self) -> bool {
        self.is(ErrorCode::STREAM_OFFLINE)
    }

    pub fn is_too_large(&self) -> bool {
        self.is(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)
    }

    /// Whether a stream has refused a message for lack of room.
    pub fn is_full(&self) -> bool {
        let limits = ["maximum messages", "maximum bytes"];
        self.is(ErrorCode::STREAM_STORE_FAILED) && limits.iter().any(|l| self.why.contains(l))
    }

    pub fn is_passing(&self) -> bool {
        self.passing
    }

    pub fn is_outage(&self) -> bool {
        self.passing || self.is_given_up
    }

    /// Whether another message was stored before one that expected to be next.
    pub fn is_lost_swap(&self) -> bool {
        // What newer servers call it while the winner is still being stored.
        const IN_FLIGHT: ErrorCode = ErrorCode(10164);
        self.is(ErrorCode::STREAM_WRONG_LAST_SEQUENCE) || self.is(IN_FLIGHT)
    }

    pub fn is(&self, code: ErrorCode) -> bool {
        self.code == Some(code)
    }

    pub fn fatal(self) -> StageError {
        StageError::fatal(self)
    }
}

impl From<&jetstream::Error> for BrokerError {
    fn from(error: &jetstream::Error) -> Self {
        // No leader, a replica that is away, or the same message id on its way through the cluster.
        const PASSING: [u64; 4] = [10009, 10118, 10119, 10158];
        let (why, code) = (error.to_string(), error.error_code());
        let passing = matches!(error.code(), 429 | 503)
            || PASSING.contains(&code.0)
            || why.contains("peer offline");
        Self { why, passing, is_given_up: false, code: Some(code) }
    }
}

/// The user's context, and how long to go on trying.
#[derive(Clone)]
pub(super) struct Link {
    pub context: Context,
    pub retry: Retry,
}

impl Link {
    pub fn new(context: &Context) -> Self {
        let (first, longest) = (Duration::from_millis(50), Duration::from_secs(2));
        Self { context: context.clone(), retry: Retry::attempts(u32::MAX).backoff(first, longest) }
    }

    pub fn timeout(&self) -> Duration {
        self.context.timeout()
    }

    /// The client queues commands while it reconnects, and its own timeouts leave that wait out.
    pub async fn bounded<T>(&self, call: impl Future<Output = T>) -> Result<T, BrokerError> {
        let limit = self.timeout();
        let answer = tokio::time::timeout(limit, call).await;
        answer.map_err(|_| BrokerError::passing(format!("no answer within {limit:?}")))
    }

    /// One attempt at a call of the JetStream API.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        api: &str,
        body: &Value,
    ) -> Result<T, BrokerError> {
        use jetstream::context::RequestErrorKind::{NoResponders, TimedOut};
        match self.bounded(self.context.request(api.to_owned(), body)).await? {
            Ok(Response::Ok(answer)) => Ok(answer),
            Ok(Response::Err { error }) => Err(BrokerError::from(&error)),
            Err(error) if error.kind() == TimedOut => Err(BrokerError::passing(error)),
            Err(error) if error.kind() == NoResponders => Err(BrokerError {
                code: Some(ErrorCode::JETSTREAM_NOT_ENABLED),
                ..BrokerError::passing("JetStream does not answer; it is starting, or not enabled")
            }),
            Err(error) => Err(BrokerError::lasting(error)),
        }
    }

    /// For `on_open`, which holds up the whole start or edit. An outage gives `None`, since the
    /// stage can wait that out.
    pub async fn unless_down<T>(
        &self,
        attempt: impl Future<Output = Result<T, BrokerError>>,
    ) -> Result<Option<T>, BrokerError> {
        if self.context.client().connection_state() != State::Connected {
            return Ok(None);
        }
        let disabled =
            [ErrorCode::JETSTREAM_NOT_ENABLED, ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT];
        match attempt.await {
            Err(error) if error.passing && !disabled.iter().any(|&code| error.is(code)) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Repeats `attempt` until it succeeds or cannot. `what` goes on from "cannot".
    pub async fn retrying<T, F: Future<Output = Result<T, BrokerError>>>(
        &self,
        what: &str,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, BrokerError> {
        let mut backoff = self.backoff();
        loop {
            match attempt().await {
                Ok(answer) => return Ok(answer),
                Err(error) => backoff.after(what, error).await?,
            }
        }
    }

    /// Calls the API until it answers.
    pub async fn call(&self, what: &str, api: &str, body: &Value) -> Result<Value, BrokerError> {
        self.retrying(what, || self.ask(api, body)).await
    }

    /// One attempt to get a stream's configuration and state.
    pub async fn ask_info(&self, stream: &str) -> Result<Value, BrokerError> {
        self.ask(&format!("STREAM.INFO.{stream}"), &json!({})).await
    }

    pub async fn info(&self, what: &str, stream: &str) -> Result<Value, BrokerError> {
        self.retrying(what, || self.ask_info(stream)).await
    }

    /// One attempt to get the message of a stream that `which` describes, if there is one.
    pub async fn get(
        &self,
        stream: &str,
        which: &Value,
    ) -> Result<Option<StreamMessage>, BrokerError> {
        let raw = match self.ask::<Value>(&format!("STREAM.MSG.GET.{stream}"), which).await {
            Err(error) if error.is(ErrorCode::NO_MESSAGE_FOUND) => return Ok(None),
            answer => serde_json::from_value::<RawMessage>(answer?["message"].take()),
        };
        raw.map_err(BrokerError::lasting)?.try_into().map(Some).map_err(BrokerError::lasting)
    }

    /// A map from each subject that fits `filter` to the number of its messages.
    pub async fn counts(
        &self,
        what: &str,
        stream: &str,
        filter: &str,
    ) -> Result<Value, BrokerError> {
        let (api, body) = (format!("STREAM.INFO.{stream}"), json!({ "subjects_filter": filter }));
        Ok(self.call(what, &api, &body).await?["state"]["subjects"].clone())
    }

    pub async fn purge(&self, what: &str, stream: &str, which: Value) -> Result<(), BrokerError> {
        self.call(what, &format!("STREAM.PURGE.{stream}"), &which).await.map(drop)
    }

    /// Says whether it was there.
    pub async fn delete_stream(&self, what: &str, stream: &str) -> Result<bool, BrokerError> {
        match self.call(what, &format!("STREAM.DELETE.{stream}"), &json!({})).await {
            Err(error) if error.is(ErrorCode::STREAM_NOT_FOUND) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// Gives the configuration of the stream, which is made from `config` if it is missing.
    pub async fn open_stream(
        &self,
        name: &str,
        subject: &str,
        replicas: usize,
        mut config: Value,
    ) -> Result<Value, BrokerError> {
        (config["name"], config["subjects"]) = (json!(name), json!([subject]));
        (config["storage"], config["num_replicas"]) = (json!("file"), json!(replicas));
        let what = format!("open the stream `{name}`");
        loop {
            let mut info = self.info(&what, name).await;
            if info.as_ref().is_err_and(|error| error.is(ErrorCode::STREAM_NOT_FOUND)) {
                info = self.call(&what, &format!("STREAM.CREATE.{name}"), &config).await;
            }
            match info {
                // Another process made it first.
                Err(error) if error.is(ErrorCode::STREAM_NAME_EXIST) => {}
                info => return Ok(info?["config"].take()),
            }
        }
    }

    pub fn backoff(&self) -> Backoff {
        Backoff { retry: self.retry, failures: 0 }
    }
}

/// Counts the failures in a row.
pub(super) struct Backoff {
    retry: Retry,
    failures: u32,
}

impl Backoff {
    /// Reports the error and waits, or gives it back if another attempt is of no use.
    pub async fn after(&mut self, what: &str, error: BrokerError) -> Result<(), BrokerError> {
        self.failures = self.failures.saturating_add(1);
        let attempts = self.failures;
        let Some(pause) = self.retry.pause_after(attempts).filter(|_| error.passing) else {
            let tries = if attempts > 1 { format!(" in {attempts} attempts") } else { "".into() };
            let why = format!("cannot {what}{tries}: {error}");
            return Err(BrokerError {
                why,
                passing: false,
                is_given_up: error.is_outage(),
                ..error
            });
        };
        tracing::warn!(error = %error, attempts, ?pause, "cannot {what}; will try again");
        tokio::time::sleep(pause).await;
        Ok(())
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// A token that no other process or call will draw.
pub(super) fn unique_token() -> String {
    use crate::messaging::random_id;
    format!("{:016x}{:016x}", random_id(), random_id())
}

/// Refuses a name that could not be one token of a subject, or a folder on the server.
pub(super) fn check_name(of: &str, name: &str) -> crate::StageResult {
    let is_bad = |c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c);
    if name.is_empty() || name.len() > 200 || name.contains(is_bad) {
        return Err(format!(
            "{name:?} cannot name {of}: use 1 to 200 bytes, with no space and none of `.*>/\\`"
        )
        .into());
    }
    Ok(())
}
