//! The one route: the page, or its WebSocket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use tokio::sync::broadcast::error::RecvError;

use crate::guard::{Guard, random_word};
use crate::protocol::{Request, ToPage};
use crate::session::Line;

const SCRIPT: &str = include_str!(concat!(env!("OUT_DIR"), "/app.js"));
const STYLE: &str = include_str!(concat!(env!("OUT_DIR"), "/app.css"));
pub(crate) const MISSING: &str = include_str!(concat!(env!("OUT_DIR"), "/missing"));

const LARGEST_REQUEST: usize = 1 << 20;
const MOST_PENDING: usize = 16;
/// A page that takes nothing for this long is cut off. It reconnects when it wakes.
const SEND_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn router(guard: Arc<Guard>, line: Line) -> Router {
    Router::new().route("/", get(answer)).with_state((guard, line))
}

async fn answer(State((guard, line)): State<(Arc<Guard>, Line)>, mut request: Parts) -> Response {
    if let Err(refusal) = guard.admit(&request) {
        return refusal.into_response();
    }
    let Ok(upgrade) = WebSocketUpgrade::from_request_parts(&mut request, &()).await else {
        return page().unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response());
    };
    let upgrade = upgrade.max_message_size(LARGEST_REQUEST).max_frame_size(LARGEST_REQUEST);
    upgrade.on_upgrade(async move |socket| _ = converse(socket, line).await)
}

/// All in one answer, so that it works under any prefix, and nothing is served without the token.
fn page() -> io::Result<Response> {
    if !MISSING.is_empty() {
        return Ok((StatusCode::SERVICE_UNAVAILABLE, MISSING).into_response());
    }
    let nonce = random_word()?;
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let script = SCRIPT.replace("</script", "<\\/script").replace("<!--", "\\x3C!--");
    let html = format!(
        "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\"><title>teejoin studio</title>\
         <meta name=\"viewport\" content=\"width=device-width\"><link rel=\"icon\" href=\"data:,\">\
         <style>{STYLE}</style><div id=\"root\"></div><script nonce=\"{nonce}\">{script}</script></html>"
    );
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy.as_str()),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, Html(html)).into_response())
}

async fn send(socket: &mut WebSocket, text: &str) -> Option<()> {
    tokio::time::timeout(SEND_TIMEOUT, socket.send(Message::text(text))).await.ok()?.ok()
}

/// Only the latest state and metrics are sent, and samples that the page is too slow for are lost.
async fn converse(mut socket: WebSocket, line: Line) -> Option<()> {
    let (mut page, mut pending) = (line.join().await?, FuturesOrdered::new());
    for text in std::mem::take(&mut page.welcome) {
        send(&mut socket, &text).await?;
    }
    loop {
        let text = tokio::select! {
            biased;
            changed = page.state.changed() => changed.ok().map(|()| page.state.borrow_and_update().clone())?,
            Some(reply) = pending.next() => {
                if page.state.has_changed().ok()? {
                    let state = page.state.borrow_and_update().clone();
                    send(&mut socket, &state).await?;
                }
                reply
            }
            message = socket.recv(), if pending.len() < MOST_PENDING => {
                if let Message::Text(text) = message?.ok()? {
                    pending.push_back(reply_to(&line, text.to_string()));
                }
                continue;
            }
            changed = page.metrics.changed() => changed.ok().map(|()| page.metrics.borrow_and_update().clone())?,
            samples = page.samples.recv() => match samples {
                Ok(samples) => samples,
                Err(RecvError::Lagged(_)) => continue,
                Err(RecvError::Closed) => return None,
            },
        };
        send(&mut socket, &text).await?;
    }
}

async fn reply_to(line: &Line, text: String) -> Arc<str> {
    let (id, result) = match serde_json::from_str(&text) {
        Ok(Request { id, command }) => (id, line.ask(command).await),
        Err(error) => {
            let id = serde_json::from_str(&text)
                .ok()
                .and_then(|json: serde_json::Value| json["id"].as_u64());
            (id.unwrap_or(0), Err(format!("this is no request: {error}")))
        }
    };
    match result {
        Ok(answer) => ToPage::Reply { id, error: None, answer },
        Err(error) => ToPage::Reply { id, error: Some(error), answer: None },
    }
    .encode()
}
