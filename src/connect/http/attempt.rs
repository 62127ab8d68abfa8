//! One attempt at a request, and whether another may follow.

use std::error::Error;
use std::time::{Duration, SystemTime};

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, Request, Response, StatusCode};
use tokio::time::{Instant, timeout};

/// How much of a refusal's body an error quotes.
const QUOTED: usize = 200;
/// A connection is used again only if the body has been read, which is worth it up to this size.
const MOST_READ: usize = 64 * 1024;

pub(super) enum Verdict {
    Accepted,
    /// The same request may succeed later. The server may have asked for a pause.
    Again {
        why: String,
        pause: Option<Duration>,
    },
    /// The server will not take this batch.
    Refused(String),
    /// No batch can get through.
    Hopeless(String),
}

pub(super) async fn attempt(client: &Client, request: Request, limit: Duration) -> Verdict {
    let (url, began) = (request.url().clone(), Instant::now());
    let response = match timeout(limit, client.execute(request)).await {
        Ok(Ok(response)) => response,
        Ok(Err(error)) if error.is_builder() || error.is_redirect() => {
            return Verdict::Hopeless(explain(error));
        }
        Ok(Err(error)) => return Verdict::Again { why: explain(error), pause: None },
        Err(_) => {
            return Verdict::Again { why: format!("no answer within {limit:?}"), pause: None };
        }
    };
    let status = response.status();
    // reqwest follows a 301, 302 or 303 with a GET and no body, whose 200 would pass for success.
    let mut sent = url;
    sent.set_fragment(response.url().fragment());
    if status.is_redirection() || *response.url() != sent {
        return Verdict::Hopeless("it redirects the request. Send to the final URL".into());
    }
    let pause = retry_after(response.headers());
    // The status stands, whatever becomes of the body.
    let body = timeout(limit.saturating_sub(began.elapsed()), quote(response)).await;
    if status.is_success() {
        return Verdict::Accepted;
    }
    let why = format!("it answered {status}{}", body.unwrap_or_default());
    if may_pass(status) { Verdict::Again { why, pause } } else { Verdict::Refused(why) }
}

/// Whether the status tells of the server's state, and not of the request.
fn may_pass(status: StatusCode) -> bool {
    match status.as_u16() {
        408 | 425 | 429 => true,
        501 | 505 => false,
        _ => status.is_server_error(),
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
    until.duration_since(now.unwrap_or_else(SystemTime::now)).ok()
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
