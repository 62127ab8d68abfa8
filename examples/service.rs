//! An HTTP server in front of a pipeline, which writes each event as a line to standard output.
//!
//! ```sh
//! cargo run --example service -- 127.0.0.1:3000 > events.log
//! curl -i -d 'door opened' 127.0.0.1:3000/events
//! curl -i 127.0.0.1:3000/health
//! curl 127.0.0.1:3000/metrics
//! ```
//!
//! Memory is bounded, because the only queues are the pipes. On SIGTERM or Ctrl-C it takes no more
//! events, and writes all those that it has accepted.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use teejoin::prelude::*;
use teejoin::{RunHandle, Sender};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

const QUEUED_EVENTS: usize = 256;
const LONGEST_EVENT: usize = 8 * 1024;
const GRACE: Duration = Duration::from_secs(20);

fn pipeline() -> (Pipeline, Sender<String>) {
    let p = Pipeline::new();
    let (sender, events) = p.sender();
    let batches = events.capacity(QUEUED_EVENTS).batch(64, Duration::from_millis(10));
    // A write can block, so it gets a thread of its own.
    batches.try_for_each(store).named("store").placed(Placement::Thread);
    (p, sender)
}

fn store(events: Vec<String>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all((events.join("\n") + "\n").as_bytes())?;
    out.flush()
}

async fn accept(State(events): State<Sender<String>>, event: String) -> (StatusCode, &'static str) {
    if event.contains(['\r', '\n']) {
        return (StatusCode::BAD_REQUEST, "an event must be one line\n");
    }
    match events.try_send(event) {
        Ok(()) => (StatusCode::ACCEPTED, ""),
        Err(error) if error.is_full() => (StatusCode::TOO_MANY_REQUESTS, "the queue is full\n"),
        Err(_closed) => (StatusCode::SERVICE_UNAVAILABLE, "the pipeline has stopped\n"),
    }
}

async fn health(State(run): State<RunHandle>) -> (StatusCode, String) {
    if !run.has_ended() {
        return (StatusCode::OK, "running\n".to_owned());
    }
    let why = run.wait().await.map_or_else(|error| error.to_string(), |_| "finished".to_owned());
    (StatusCode::SERVICE_UNAVAILABLE, why + "\n")
}

/// Listens from this call on, so a signal that comes before the first poll is not missed.
#[cfg(unix)]
fn stop_requested() -> io::Result<impl Future> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_requested() -> io::Result<impl Future> {
    Ok(tokio::signal::ctrl_c())
}

/// The pipeline's figures, for Prometheus to scrape.
async fn metrics(State((run, prometheus)): State<(RunHandle, PrometheusHandle)>) -> String {
    run.record_metrics("events");
    prometheus.render()
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(&address).await;
    let listener = listener.with_context(|| format!("cannot listen on `{address}`"))?;
    let stop_requested = stop_requested()?;

    let (p, events) = pipeline();
    let running = p.start().await?;
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let routes = Router::new()
        .route("/events", post(accept).with_state(events))
        .route("/metrics", get(metrics).with_state((running.handle(), prometheus)))
        .route("/health", get(health).with_state(running.handle()))
        .layer(DefaultBodyLimit::max(LONGEST_EVENT));

    eprintln!("listening on {}", listener.local_addr()?);
    let (stop_server, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, routes).with_graceful_shutdown(async {
        stopped.await.ok();
    });
    let server = tokio::spawn(server.into_future());

    stop_requested.await;
    drop(stop_server);
    // Side by side, so that a client which stalls in mid-request cannot hold the drain up.
    let (drained, _) = tokio::join!(running.shutdown(GRACE), tokio::time::timeout(GRACE, server));
    drained?;
    Ok(())
}
