//! A webhook service whose tenants come and go. Each has its own order, rate limit and retries, and
//! none can hold up or bring down another. It "delivers" to standard output.
//!
//! ```sh
//! cargo run --example webhooks -- 127.0.0.1:3000
//! curl -d 'door opened' 127.0.0.1:3000/tenants/ann/events
//! curl -X PUT 127.0.0.1:3000/tenants/ann/rate/5    # a second
//! curl 127.0.0.1:3000/tenants 127.0.0.1:3000/dead
//! ```
//!
//! On Ctrl-C it drains for ten seconds, and says what became of every event that it had accepted.

mod service;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use futures::FutureExt;
use service::{Event, Report, Service, Status};
use teejoin::stages::Throttle;

async fn accept(it: State<Service>, Path(tenant): Path<String>, body: String) -> StatusCode {
    match it.events.try_send(Event { tenant, body }) {
        Ok(()) => StatusCode::ACCEPTED,
        Err(error) if error.is_full() => StatusCode::TOO_MANY_REQUESTS,
        Err(_closed) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn tenants(it: State<Service>) -> String {
    let mut lines = String::new();
    for (name, waiting) in it.tenants.backlogs() {
        let Some(tenant) = it.tenants.address(&name) else { continue };
        let status = tenant.ask(Status).await.unwrap_or_else(|error| error.to_string());
        lines += &format!("{name:?}: {status}, {waiting} waiting\n");
    }
    lines
}

async fn set_rate(it: State<Service>, Path((tenant, rate)): Path<(String, usize)>) -> StatusCode {
    let set = it.rates.set(tenant, Throttle::new(rate, Duration::from_secs(1)));
    set.map_or(StatusCode::BAD_REQUEST, |()| StatusCode::NO_CONTENT)
}

async fn dead(it: State<Service>) -> String {
    it.report.lock().unwrap().dead.iter().map(|letter| format!("{letter:?}\n")).collect()
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:3000".to_owned());
    let listener = tokio::net::TcpListener::bind(address).await?;
    let print = |event: Event| async move { println!("{event:?}") }.map(Ok).boxed();
    let service = Service::start(Arc::new(print)).await?;
    let routes = Router::new()
        .route("/tenants/{tenant}/events", post(accept))
        .route("/tenants/{tenant}/rate/{rate}", put(set_rate))
        .route("/tenants", get(tenants))
        .route("/dead", get(dead));
    eprintln!("listening on {}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes.with_state(service.clone())).into_future());
    tokio::signal::ctrl_c().await?;
    let Report { delivered, dead, undelivered } = service.shut_down(Duration::from_secs(10)).await;
    eprintln!("delivered: {delivered}\ndead: {dead:#?}\nundelivered: {undelivered:#?}");
    Ok(())
}
