//! The stage that sends batches, and its options.
//!
//! Its handler returns only when a round of batches is settled, so no checkpoint can overtake one.

use std::fmt;
use std::time::Duration;

use futures::future::try_join_all;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Request, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::attempt::{Answer, Caller, Wanted, explain};
use super::journal::{Digest, Journal, Posting, digest};
use crate::connect::batches::{Parts, Refusal, Refusals};
use crate::extend::{Saving, random};
use crate::messaging::Codec;
use crate::prelude::*;
use crate::stages::{BatchLimits, all_of, at_least_one, needs_network, not_zero};
use crate::{Checkpoint, Outcome, Retry, SavedState};

const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// How long a batch waits for others to leave with.
const ROUND_TIMEOUT: Duration = Duration::from_millis(5);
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
    caller: Caller,
    request: Result<Request, String>,
    codec: Codec<Vec<T>>,
    concurrency: usize,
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
        let delivery = Delivery {
            caller: Caller::new(client, Wanted::Status),
            request,
            codec,
            concurrency: 1,
        };
        Self { limits: BatchLimits::new(500, Duration::from_millis(100)), delivery }
    }

    /// Sets when a batch is complete: by default at 500 items, or 100 ms after its first.
    pub fn batch(self, limits: BatchLimits<T>) -> Self {
        Self { limits, ..self }
    }

    /// Sets the attempts for each request. The default is 10, or no limit below an
    /// [endless](Configure::endless) source. A `Retry-After` can lengthen a pause.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.delivery.caller.retry = Some(retry);
        self
    }

    /// Sets how many requests may be under way, 1 by default. They leave together, so the server may
    /// get them in any order, and the next ones wait until all are answered.
    pub fn concurrency(mut self, requests: usize) -> Self {
        self.delivery.concurrency = requests;
        self
    }

    /// Sets how long one attempt may take, 30 s by default. The client's own timeouts apply too.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.delivery.caller.timeout = timeout;
        self
    }
}

impl<T> fmt::Debug for Sink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink")
            .field("batch", &self.limits)
            .field("retry", &self.delivery.caller.retry)
            .field("timeout", &self.delivery.caller.timeout)
            .finish_non_exhaustive()
    }
}

#[derive(Stage)]
#[stage(on_validate = validate, on_open = open, on_finish = finish, on_close = close)]
#[stage(on_checkpoint = save, on_commit = commit, on_restore = restore, on_reset = reset)]
struct Post<T: Send, R: Send, E: Send> {
    #[input(on_round)]
    input: Input<R>,
    batches_of: fn(R) -> Vec<Vec<T>>,
    #[output(optional)]
    errors: Output<E>,
    #[context]
    cx: StageContext,
    delivery: Delivery<T>,
    parts: Parts<T>,
    refusals: Refusals<T, E>,
    journal: Journal,
}

impl<T: Send, R: Send, E: Send> Post<T, R, E> {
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
            self.delivery.caller.retry.iter().try_for_each(Retry::validate).map_err(Into::into),
            not_zero("timeout", self.delivery.caller.timeout),
            at_least_one("concurrency", self.delivery.concurrency),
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
        let why = match timeout(PROBE_TIMEOUT, self.delivery.caller.client.execute(request)).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => explain(error),
            Err(_) => format!("no answer within {PROBE_TIMEOUT:?}"),
        };
        Err(format!("cannot reach {}: {why}", self.delivery.server()).into())
    }

    async fn on_round(&mut self, round: R) -> StageResult {
        let mut batches = (self.batches_of)(round);
        self.input.tally_items(batches.iter().map(Vec::len).sum());
        self.recover().await?;
        for batch in &mut batches {
            if !self.journal.expects_items() {
                break;
            }
            let mut digests = self.delivery.digests(batch).into_iter();
            batch.retain(|_| !digests.next().flatten().is_some_and(|it| self.journal.tick_off(it)));
        }
        batches.into_iter().rev().for_each(|batch| self.parts.begin(batch));
        for refusal in self.post(self.parts.count()).await? {
            // The halves of a refused batch go one at a time, ahead of the next batch's answer.
            let others = self.parts.count() - 1;
            self.settle(refusal)?;
            while self.parts.count() > others {
                let refusal = self.post(1).await?.pop().flatten();
                self.settle(refusal)?;
            }
        }
        if self.journal.items_since_checkpoint() >= MOST_NOTED {
            self.cx.request_checkpoint();
        }
        Ok(())
    }

    /// Deals with the answer to the next part.
    fn settle(&mut self, refusal: Option<String>) -> StageResult {
        let Some(why) = refusal else {
            self.parts.delivered();
            return Ok(());
        };
        let position = self.parts.position();
        let Some(item) = self.parts.refused() else { return Ok(()) };
        let in_full = format!("cannot send item {position} to {}: {why}", self.delivery.server());
        let refusal = Refusal { item, why: format!("cannot send it: {why}"), in_full };
        (self.refusals.report)(refusal, &mut self.errors, &self.cx)
    }

    /// Repeats the requests that a crash may have cut short.
    async fn recover(&mut self) -> StageResult {
        if !self.journal.has_read_the_note() {
            let postings = self.journal.read(self.cx.note())?;
            let refusals = self.deliver(postings, Some(Instant::now())).await?;
            self.journal.settle_repeats(refusals.iter().map(Option::is_none));
        }
        Ok(())
    }

    /// Sends so many of the next parts, each under a new key. Gives the reason for each that is refused.
    async fn post(&mut self, count: usize) -> StageResult<Vec<Option<String>>> {
        let (mut postings, mut faults) = (Vec::new(), Vec::new());
        for part in self.parts.in_order().take(count) {
            let body = self.delivery.codec.encode(part);
            faults.push(body.as_ref().err().map(|error| format!("it does not encode: {error}")));
            let Ok(body) = body else { continue };
            let key = format!("\"{:016x}{:016x}\"", random(), random());
            let posting = Posting { key, body: body.into(), items: part.len() };
            if self.cx.is_saved() {
                let digests = Vec::from_iter(self.delivery.digests(part).into_iter().flatten());
                self.journal.begin(posting.clone(), &digests);
            }
            postings.push(posting);
        }
        if self.cx.is_saved() && !postings.is_empty() {
            self.cx.set_note(self.journal.note()?).await?;
        }
        let refusals = self.deliver(postings, None).await?;
        self.journal.settle(refusals.iter().map(Option::is_none));
        let mut refusals = refusals.into_iter();
        Ok(faults.into_iter().map(|fault| fault.or_else(|| refusals.next().flatten())).collect())
    }

    /// Errors are fatal, since skipping would acknowledge every batch while the server takes none.
    async fn deliver(
        &mut self,
        postings: Vec<Posting>,
        unanswered: Option<Instant>,
    ) -> StageResult<Vec<Option<String>>> {
        let (stage, caller, mut calls) = (&self.cx.handle(), &self.delivery.caller, Vec::new());
        for Posting { key, body, items } in postings {
            let mut request = copy(self.delivery.template()?)?;
            *request.body_mut() = Some(body.into_vec().into());
            request.headers_mut().insert(IDEMPOTENCY_KEY, HeaderValue::try_from(key)?);
            let what = format!("cannot send a batch of {items} to {}", self.delivery.server());
            calls.push(async move {
                Ok(match caller.call(stage, &what, request, unanswered).await? {
                    Answer::Accepted(_) => None,
                    Answer::Refused(_, why) => Some(why),
                })
            });
        }
        try_join_all(calls).await.map_err(|why: String| StageError::fatal(why))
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
    /// Gathers the items into batches, and sends each as one HTTP request, by default one at a time.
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
        match delivery.concurrency {
            0 | 1 => post_rounds(batches, |batch| vec![batch], delivery, refusals),
            most => {
                let rounds = batches.batch_with(BatchLimits::new(most, ROUND_TIMEOUT));
                post_rounds(rounds.with_markers(), |round| round, delivery, refusals)
            }
        }
    }
}

fn post_rounds<T: Send + 'static, R: Send + 'static, E: Send + 'static>(
    rounds: Flow<R>,
    batches_of: fn(R) -> Vec<Vec<T>>,
    delivery: Delivery<T>,
    refusals: Refusals<T, E>,
) -> (Outcome<()>, Flow<E>) {
    let ((input, errors, cx, journal), parts) = (Default::default(), Parts::new());
    let stage = Post { input, batches_of, errors, cx, delivery, parts, refusals, journal };
    let ports = rounds.pipeline().add_unnamed("write_http", stage);
    ports.stage_ref().set_saving(Saving::UntilCommitted);
    let outcome = Outcome::of_run(&ports);
    rounds.to(ports.input);
    (outcome, ports.errors)
}
