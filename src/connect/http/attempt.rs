//! One attempt at a request, and whether another may follow.

use std::error::Error;
use std::time::Duration;

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, Request, Response};
use tokio::time::{Instant, timeout};

use crate::extend::system_time;

/// How much of a refusal's body an error quotes.
const QUOTED: usize = 200;
/// A connection is used again only if the body has been read, which is worth it up to this size.
const MOST_READ: usize = 64 * 1024;

pub(super) enum Verdict {
    Accepted,
    /// The same request may succeed later.
    Again {
        why: String,
        /// What the server has asked for.
        pause: Option<Duration>,
        /// The server may still be at work on this attempt.
        is_unanswered: bool,
    },
    /// The server will not take these items.
    Refused(String),
    /// No batch can get through.
    Fatal(String),
}

/// `may_overlap` says that an earlier attempt at this request may still be running.
pub(super) async fn attempt(
    client: &Client,
    request: Request,
    limit: Duration,
    may_overlap: bool,
) -> Verdict {
    let (url, began) = (request.url().clone(), Instant::now());
    let response = match timeout(limit, client.execute(request)).await {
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
    if status.is_redirection() || *response.url() != sent {
        return Verdict::Fatal("it redirects the request. Send to the final URL".into());
    }
    let pause = retry_after(response.headers());
    // The status stands, whatever becomes of the body.
    let body = timeout(limit.saturating_sub(began.elapsed()), quote(response)).await;
    if status.is_success() {
        return Verdict::Accepted;
    }
    let why = format!("it answered {status}{}", body.unwrap_or_default());
    match status.as_u16() {
        // That is the answer to an `Idempotency-Key` whose first request has not ended.
        409 if may_overlap => Verdict::Again { why, pause, is_unanswered: false },
        // Only these can be about the body. All else is the same for every request.
        400 | 409 | 413 | 422 => Verdict::Refused(why),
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

async fn quote(mut response: Response) -> String {
    let mut body = Vec::new();
    while body.len() < MOST_READ
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    let text = String::from_utf8_lossy(&body[..body.len().min(QUOTED)]);
    if text.trim().is_empty() { String::new() } else { format!(": {:?}", text.trim()) }
}

/// With its causes, which say what happened, and without the URL, which may hold a secret.
pub(super) fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
