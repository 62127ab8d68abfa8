//! The stage that sends batches, and its options.
//!
//! Its handler returns only when a batch is settled, so no checkpoint can overtake one.

use std::fmt;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Method, Request, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::attempt::{Verdict, attempt, explain};
use super::journal::{Digest, Journal, Posting, digest};
use crate::connect::batches::{Parts, Refusal, Refusals};
use crate::extend::{Saving, random};
use crate::messaging::Codec;
use crate::prelude::*;
use crate::stages::delivery::outage::Outage;
use crate::stages::{BatchLimits, all_of, needs_network, not_zero};
use crate::{Checkpoint, Outcome, Retry, SavedState};

const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// A longer `Retry-After` would look like a hang.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const DEFAULT_ATTEMPTS: u32 = 10;
/// How long after it was given up a server may still be at work on an attempt.
const LONGEST_OVERLAP: Duration = Duration::from_secs(300);
/// How long an edit waits to learn whether the server is there.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// It asks for a checkpoint at so many items, since each note names all since the last commit.
const MOST_NOTED: usize = 8192;

/// Where [`Flow::write_http`] sends its batches, and how.
///
/// It is made from a request without a body, as in `client.post(url).bearer_auth(token)`, so the
/// client, the method and the headers are your own.
#[must_use]
pub struct Sink<T> {
    limits: BatchLimits<T>,
    delivery: Delivery<T>,
}

struct Delivery<T> {
    client: Client,
    request: Result<Request, String>,
    codec: Codec<Vec<T>>,
    retry: Option<Retry>,
    timeout: Duration,
}

impl<T> Sink<T> {
    /// Each body is a JSON array of items, with that `Content-Type` unless `request` has one.
    pub fn new(request: RequestBuilder) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        let mut sink = Self::with_codec(request, Codec::json());
        if let Ok(request) = &mut sink.delivery.request {
            let json = HeaderValue::from_static("application/json");
            request.headers_mut().entry(CONTENT_TYPE).or_insert(json);
        }
        sink
    }

    /// Each body is what `codec` makes of a batch.
    pub fn with_codec(request: RequestBuilder, codec: Codec<Vec<T>>) -> Self {
        let (client, request) = request.build_split();
        let request =
            request.map_err(|error| format!("the request is invalid: {}", explain(error)));
        let (retry, timeout) = (None, Duration::from_secs(30));
        let delivery = Delivery { client, request, codec, retry, timeout };
        Self { limits: BatchLimits::new(500, Duration::from_millis(100)), delivery }
    }

    /// Sets when a batch is complete: by default at 500 items, or 100 ms after its first.
    pub fn batch(self, limits: BatchLimits<T>) -> Self {
        Self { limits, ..self }
    }

    /// Sets the attempts for each request. The default is 10, or no limit below an
    /// [endless](Configure::endless) source. A `Retry-After` can lengthen a pause.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.delivery.retry = Some(retry);
        self
    }

    /// Sets how long one attempt may take, 30 s by default. The client's own timeouts apply too.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.delivery.timeout = timeout;
        self
    }
}

impl<T> fmt::Debug for Sink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink")
            .field("batch", &self.limits)
            .field("retry", &self.delivery.retry)
            .field("timeout", &self.delivery.timeout)
            .finish_non_exhaustive()
    }
}

#[derive(Stage)]
#[stage(on_validate = validate, on_open = open, on_finish = finish, on_close = close)]
#[stage(on_checkpoint = save, on_commit = commit, on_restore = restore, on_reset = reset)]
struct Post<T: Send, E: Send> {
    #[input(on_batch)]
    input: Input<Vec<T>>,
    #[output(optional)]
    errors: Output<E>,
    #[context]
    cx: StageContext,
    delivery: Delivery<T>,
    parts: Parts<T>,
    refusals: Refusals<T, E>,
    journal: Journal,
}

impl<T: Send, E: Send> Post<T, E> {
    fn validate(&mut self) -> StageResult {
        let request = match &self.delivery.request {
            Err(why) => Err(why.as_str()),
            Ok(request) if request.body().is_some() => Err("the request must have no body"),
            Ok(request) if !matches!(request.url().scheme(), "http" | "https") => {
                Err("the URL must begin with `http://` or `https://`")
            }
            Ok(request) if request.headers().contains_key(IDEMPOTENCY_KEY) => Err(
                "the request must have no `Idempotency-Key`: every batch would pass for the first",
            ),
            Ok(_) => Ok(()),
        };
        all_of([
            request.map_err(Into::into),
            self.delivery.retry.iter().try_for_each(Retry::validate).map_err(Into::into),
            not_zero("timeout", self.delivery.timeout),
            needs_network().map_err(Into::into),
        ])
    }

    /// Refuses an edit if nothing is there. It sends no request unless it must.
    async fn open(&mut self) -> StageResult {
        if !self.cx.is_added_by_edit() {
            return Ok(());
        }
        self.journal.ignore_the_note_unless_restored();
        let mut request = copy(self.delivery.template()?)?;
        let url = request.url();
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let direct = TcpStream::connect((host, url.port_or_known_default().unwrap_or_default()));
        if let Ok(Ok(_)) = timeout(PROBE_TIMEOUT, direct).await {
            return Ok(());
        }
        // The client may know another way, such as a proxy.
        *request.method_mut() = Method::OPTIONS;
        let why = match timeout(PROBE_TIMEOUT, self.delivery.client.execute(request)).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => explain(error),
            Err(_) => format!("no answer within {PROBE_TIMEOUT:?}"),
        };
        Err(format!("cannot reach {}: {why}", self.delivery.server()).into())
    }

    async fn on_batch(&mut self, mut batch: Vec<T>) -> StageResult {
        self.input.tally_items(batch.len());
        self.recover().await?;
        if self.journal.expects_items() {
            let mut digests = self.delivery.digests(&mut batch).into_iter();
            batch.retain(|_| !digests.next().flatten().is_some_and(|it| self.journal.tick_off(it)));
        }
        self.parts.begin(batch);
        while let Some((items, body)) = self.encode_next() {
            let refusal = match body {
                Ok(body) => self.post(body, items).await?,
                Err(why) => Some(why),
            };
            let Some(why) = refusal else {
                self.parts.delivered();
                continue;
            };
            let position = self.parts.position();
            if let Some(item) = self.parts.refused() {
                let server = self.delivery.server();
                let in_full = format!("cannot send item {position} to {server}: {why}");
                let refusal = Refusal { item, why: format!("cannot send it: {why}"), in_full };
                (self.refusals.report)(refusal, &mut self.errors, &self.cx)?;
            }
        }
        if self.journal.items_since_checkpoint() >= MOST_NOTED {
            self.cx.request_checkpoint();
        }
        Ok(())
    }

    /// Repeats the request that a crash may have cut short.
    async fn recover(&mut self) -> StageResult {
        if !self.journal.has_read_the_note()
            && let Some(posting) = self.journal.read(self.cx.note())?
        {
            let refusal = self.deliver(posting, Some(Instant::now())).await?;
            self.journal.settle_repeat(refusal.is_none());
        }
        Ok(())
    }

    fn encode_next(&self) -> Option<(usize, Result<Vec<u8>, String>)> {
        let part = self.parts.next()?;
        let body = self.delivery.codec.encode(part);
        Some((part.len(), body.map_err(|error| format!("it does not encode: {error}"))))
    }

    /// Sends the next part under a new key.
    async fn post(&mut self, body: Vec<u8>, items: usize) -> StageResult<Option<String>> {
        let key = format!("\"{:016x}{:016x}\"", random(), random());
        let posting = Posting { key, body: body.into(), items };
        if let Some(part) = self.parts.next_mut().filter(|_| self.cx.is_saved()) {
            let digests = Vec::from_iter(self.delivery.digests(part).into_iter().flatten());
            self.journal.begin(posting.clone(), &digests);
            self.cx.set_note(self.journal.note()?).await?;
        }
        let refusal = self.deliver(posting, None).await?;
        self.journal.settle(refusal.is_none());
        Ok(refusal)
    }

    /// Gives the reason if the items are refused. Errors are fatal, since skipping would
    /// acknowledge every batch while the server takes none.
    async fn deliver(
        &mut self,
        Posting { key, body, items }: Posting,
        mut unanswered: Option<Instant>,
    ) -> StageResult<Option<String>> {
        let mut request = copy(self.delivery.template()?)?;
        *request.body_mut() = Some(body.into_vec().into());
        request.headers_mut().insert(IDEMPOTENCY_KEY, HeaderValue::try_from(key)?);
        let server = self.delivery.server();
        let Delivery { client, retry, timeout, .. } = &self.delivery;
        let failed = |why: &str| format!("cannot send a batch of {items} to {server}: {why}");
        let mut outage = Outage::new(&self.cx, *retry, Retry::attempts(DEFAULT_ATTEMPTS));
        let refusal = loop {
            let may_overlap = unanswered.is_some_and(|since| since.elapsed() < LONGEST_OVERLAP);
            let call = attempt(client, copy(&request)?, *timeout, may_overlap);
            let (why, asked) = match self.cx.noting_stalls(call).await {
                Verdict::Accepted => break None,
                Verdict::Refused(why) => break Some(why),
                Verdict::Fatal(why) => return Err(StageError::fatal(failed(&why))),
                Verdict::Again { why, pause, is_unanswered } => {
                    unanswered = is_unanswered.then(Instant::now).or(unanswered);
                    (failed(&why), pause.unwrap_or_default())
                }
            };
            if asked > LONGEST_PAUSE && !outage.is_waited_out() {
                return Err(StageError::fatal(why + ", with a `Retry-After` of over an hour"));
            }
            let Some(backoff) = outage.failed(&why) else {
                return Err(StageError::fatal(format!("{why}, at attempt {}", outage.failures())));
            };
            tokio::time::sleep(backoff.max(asked.min(LONGEST_PAUSE))).await;
        };
        outage.ended();
        Ok(refusal)
    }

    async fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        if !self.cx.is_saved() {
            return Ok(());
        }
        self.recover().await?;
        self.journal.save(checkpoint)
    }

    fn commit(&mut self, id: u64) -> StageResult {
        self.journal.commit(id);
        Ok(())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.journal.restore(saved)
    }

    fn reset(&mut self) -> StageResult {
        self.journal = Journal::default();
        Ok(())
    }

    /// A stage that takes its place must learn the last answer.
    async fn finish(&mut self) -> StageResult {
        if self.cx.is_saved() && self.cx.is_removed_by_edit() {
            self.recover().await?;
            self.cx.set_note(self.journal.note()?).await?;
        }
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.parts.items_left());
        Ok(())
    }
}

impl<T> Delivery<T> {
    fn template(&self) -> StageResult<&Request> {
        self.request.as_ref().map_err(|why| StageError::fatal(why.clone()))
    }

    /// Of each item as a batch of its own, if it encodes.
    fn digests(&self, items: &mut Vec<T>) -> Vec<Option<Digest>> {
        let (all, mut alone) = (std::mem::take(items), Vec::new());
        let of_item = |item| {
            alone.push(item);
            let body = self.codec.encode(&alone);
            items.append(&mut alone);
            body.ok().map(|body| digest(&body))
        };
        all.into_iter().map(of_item).collect()
    }

    /// For messages. The path and the query may hold a secret.
    fn server(&self) -> String {
        self.request.iter().map(|request| request.url().origin().ascii_serialization()).collect()
    }
}

fn copy(request: &Request) -> StageResult<Request> {
    request.try_clone().ok_or_else(|| StageError::fatal("the request must have no body"))
}

impl<T: Send + 'static> Flow<T> {
    /// Gathers the items into batches, and sends each as one HTTP request, one at a time.
    ///
    /// A checkpoint passes a batch once it has had a 2xx. A failed connection, a timeout, 408, 423,
    /// 425, 429, and any 5xx but 501 and 505 are [retried](Sink::retry), with the same
    /// `Idempotency-Key` and no sooner than `Retry-After` says.
    ///
    /// If the pipeline has a store, and its sources go on from the last commit, a request that a
    /// crash cuts short is repeated under its key, and the items that the server has taken are not
    /// sent again. Name the stage, since that is stored under its name.
    ///
    /// A batch that gets a 400, 409, 413 or 422 is sent again in halves, until the items at fault
    /// are found. Each is one error under the stage's policy. Any other status, or the last
    /// attempt's failure, ends the run under any policy.
    ///
    /// Backpressures while a request is under way. Finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// use teejoin::connect::http::{Sink, client};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// # let url = format!("http://{}/", listener.local_addr()?);
    /// # let (seen, mut bodies) = tokio::sync::mpsc::unbounded_channel();
    /// # let note = async move |body: String| seen.send(body).unwrap();
    /// # let app = axum::Router::new().fallback(note);
    /// # tokio::spawn(async { axum::serve(listener, app).await });
    /// let p = Pipeline::new();
    /// p.iter(1..=3).write_http(Sink::new(client()?.post(url).bearer_auth("token")));
    /// p.run().await?;
    /// assert_eq!(bodies.recv().await.as_deref(), Some("[1,2,3]"));
    /// # Ok(()) }
    /// ```
    pub fn write_http(self, sink: Sink<T>) -> Outcome<()> {
        self.write_http_with(sink, Refusals::by_policy()).0
    }

    /// Also gives the sink's `errors`.
    pub(crate) fn write_http_with<E: Send + 'static>(
        self,
        Sink { limits, delivery }: Sink<T>,
        refusals: Refusals<T, E>,
    ) -> (Outcome<()>, Flow<E>) {
        let batches = self.batch_with(limits).with_markers();
        let (input, errors, cx, journal) = Default::default();
        let stage = Post { input, errors, cx, delivery, parts: Parts::new(), refusals, journal };
        let ports = batches.pipeline().add_unnamed("write_http", stage);
        ports.stage_ref().set_saving(Saving::UntilCommitted);
        let outcome = Outcome::of_run(&ports);
        batches.to(ports.input);
        (outcome, ports.errors)
    }
}
