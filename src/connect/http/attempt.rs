//! The attempts at a request, and whether another may follow one.

use std::error::Error;
use std::time::Duration;

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, Request, Response};
use tokio::time::{Instant, timeout};

use crate::Retry;
use crate::extend::{StageHandle, system_time};
use crate::stages::delivery::outage::Outage;

/// How much of a refusal's body an error quotes.
const QUOTED: usize = 200;
/// A connection is used again only if the body has been read, which is worth it up to this size.
const MOST_READ: usize = 64 * 1024;
/// A longer `Retry-After` would look like a hang.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const DEFAULT_ATTEMPTS: u32 = 10;
/// How long after it was given up a server may still be at work on an attempt.
const LONGEST_OVERLAP: Duration = Duration::from_secs(300);

/// Sends requests until they are answered.
#[derive(Clone)]
pub(crate) struct Caller {
    pub client: Client,
    pub retry: Option<Retry>,
    /// For one attempt.
    pub timeout: Duration,
    pub wanted: Wanted,
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "config"), allow(dead_code))]
pub(crate) enum Wanted {
    Status,
    /// Of at most so many bytes. The URL is then an item's own, and so are more of the refusals.
    Body(usize),
}

#[cfg_attr(not(feature = "config"), allow(dead_code))]
pub(crate) enum Answer {
    /// With the body, if that is wanted.
    Accepted(Vec<u8>),
    /// The server will not take these items, with this status.
    Refused(u16, String),
}

impl Caller {
    pub fn new(client: Client, wanted: Wanted) -> Self {
        Self { client, retry: None, timeout: Duration::from_secs(30), wanted }
    }

    /// An error, which begins with `what`, means that no request can get through. `unanswered` is
    /// when an earlier attempt at this one was given up.
    pub async fn call(
        &self,
        stage: &StageHandle,
        what: &str,
        request: Request,
        mut unanswered: Option<Instant>,
    ) -> Result<Answer, String> {
        let mut outage = Outage::new(stage, self.retry, Retry::attempts(DEFAULT_ATTEMPTS));
        loop {
            let may_overlap = unanswered.is_some_and(|since| since.elapsed() < LONGEST_OVERLAP);
            let copy = request.try_clone().ok_or("the request cannot be repeated")?;
            let (why, asked) = match stage.noting_stalls(attempt(self, copy, may_overlap)).await {
                Verdict::Settled(answer) => {
                    outage.ended();
                    return Ok(answer);
                }
                Verdict::Fatal(why) => return Err(format!("{what}: {why}")),
                Verdict::Again { why, pause, is_unanswered } => {
                    unanswered = is_unanswered.then(Instant::now).or(unanswered);
                    (format!("{what}: {why}"), pause.unwrap_or_default())
                }
            };
            if asked > LONGEST_PAUSE && !outage.is_waited_out() {
                return Err(why + ", with a `Retry-After` of over an hour");
            }
            let Some(backoff) = outage.failed(&why) else {
                return Err(format!("{why}, at attempt {}", outage.failures()));
            };
            tokio::time::sleep(backoff.max(asked.min(LONGEST_PAUSE))).await;
        }
    }
}

enum Verdict {
    Settled(Answer),
    /// The same request may succeed later.
    Again {
        why: String,
        /// What the server has asked for.
        pause: Option<Duration>,
        /// The server may still be at work on this attempt.
        is_unanswered: bool,
    },
    /// No batch can get through.
    Fatal(String),
}

/// `may_overlap` says that an earlier attempt at this request may still be running.
async fn attempt(caller: &Caller, request: Request, may_overlap: bool) -> Verdict {
    let Caller { client, timeout: limit, wanted, .. } = caller;
    let (limit, is_own_url) = (*limit, matches!(wanted, Wanted::Body(_)));
    let (url, began) = (request.url().clone(), Instant::now());
    let mut response = match timeout(limit, client.execute(request)).await {
        Ok(Ok(response)) => response,
        Ok(Err(error)) if error.is_builder() || error.is_redirect() => {
            return Verdict::Fatal(explain(error));
        }
        Ok(Err(error)) => {
            let is_unanswered = !error.is_connect();
            return Verdict::Again { why: explain(error), pause: None, is_unanswered };
        }
        Err(_) => {
            let why = format!("no answer within {limit:?}");
            return Verdict::Again { why, pause: None, is_unanswered: true };
        }
    };
    let status = response.status();
    // reqwest follows a 301, 302 or 303 with a GET and no body, whose 200 would pass for success.
    let mut sent = url;
    sent.set_fragment(response.url().fragment());
    if (status.is_redirection() && !is_own_url) || *response.url() != sent {
        return Verdict::Fatal("it redirects the request. Send to the final URL".into());
    }
    let pause = retry_after(response.headers());
    let left = limit.saturating_sub(began.elapsed());
    if let (&Wanted::Body(most), true) = (wanted, status.is_success()) {
        let mut body = Vec::new();
        let why = match timeout(left, read(&mut response, most, &mut body)).await {
            Ok(Ok(())) if body.len() <= most => return Verdict::Settled(Answer::Accepted(body)),
            Ok(Ok(())) => {
                let why = format!("its answer is longer than `max_bytes`, {most} bytes");
                return Verdict::Settled(Answer::Refused(status.as_u16(), why));
            }
            Ok(Err(error)) => explain(error),
            Err(_) => format!("no whole answer within {limit:?}"),
        };
        return Verdict::Again { why, pause, is_unanswered: false };
    }
    // The status stands, whatever becomes of the body.
    let body = timeout(left, quote(response)).await;
    if status.is_success() {
        return Verdict::Settled(Answer::Accepted(Vec::new()));
    }
    let why = format!("it answered {status}{}", body.unwrap_or_default());
    match status.as_u16() {
        // That is the answer to an `Idempotency-Key` whose first request has not ended.
        409 if may_overlap => Verdict::Again { why, pause, is_unanswered: false },
        // Only these can be about the body. All else is the same for every request.
        code @ (400 | 409 | 413 | 422) => Verdict::Settled(Answer::Refused(code, why)),
        code @ (300..400 | 403 | 404 | 410 | 414) if is_own_url => {
            Verdict::Settled(Answer::Refused(code, why))
        }
        501 | 505 => Verdict::Fatal(why),
        // It is a gateway that has had no answer.
        502 | 504 => Verdict::Again { why, pause, is_unanswered: true },
        408 | 423 | 425 | 429 | 500.. => Verdict::Again { why, pause, is_unanswered: false },
        _ => Verdict::Fatal(why),
    }
}

/// `None` also if it is malformed.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let value = text(RETRY_AFTER).filter(|value| !value.is_empty())?;
    if value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(value.parse().map_or(Duration::MAX, Duration::from_secs));
    }
    // By the server's own clock, which may differ from ours.
    let now = text(DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    let until = httpdate::parse_http_date(value).ok()?;
    until.duration_since(now.unwrap_or_else(system_time)).ok()
}

/// Stops once it has more than `most` bytes.
async fn read(response: &mut Response, most: usize, body: &mut Vec<u8>) -> reqwest::Result<()> {
    while body.len() <= most
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(())
}

async fn quote(mut response: Response) -> String {
    let mut body = Vec::new();
    let _ = read(&mut response, MOST_READ, &mut body).await;
    let text = String::from_utf8_lossy(&body[..body.len().min(QUOTED)]);
    if text.trim().is_empty() { String::new() } else { format!(": {:?}", text.trim()) }
}

/// With its causes, which say what happened, and without the URL, which may hold a secret.
pub(super) fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
